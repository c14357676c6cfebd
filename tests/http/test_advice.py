"""What a refusal tells someone whose body cannot be read."""

import gzip

import pytest

TEXT = '{"function": "µ**2", "at": 1}'


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (gzip.compress(TEXT.encode(), mtime=0), "gzip"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.encode("utf-16-be"), "UTF-16"),
        (TEXT.encode("utf-32"), "UTF-32"),
        (TEXT.encode("latin-1"), "Latin-1"),
        (b"", "empty"),
        (b"'{function: x, at: 1}'", "Windows command prompt"),
        (b"--boundary\r\n", "multipart"),
        (b"{function: x, at: 1}", "double quotes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_is_not_json_is_told_its_own_fault(client, body, advice):
    reply = client.post("/derivative", content=body)
    assert (reply.status_code, reply.json()["errors"][0]["code"]) == (400, "not_json")
    assert advice in reply.json()["detail"]
    assert ("double quotes" in reply.json()["detail"]) is (advice == "double quotes")


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"at": None}, "at: Send a number here, not null."),
        ({"at": [1, None]}, "at/1: Send a number here, not null."),
        ({"at": True}, "at: Send a number here, not true or false."),
        ({"at": "1.5e3"}, "at: Send a number here, without quotes."),
        ({"at": "pi"}, "at: Send a number here, not text."),
        ({"at": 1, "order": None}, "order: Send a whole number here, not null."),
        ({"at": 1, "order": 1.5}, "order: Send a whole number here."),
    ],
)
def test_only_a_quoted_number_is_told_to_drop_its_quotes(client, fields, detail):
    assert client.post("/derivative", json={"function": "x", **fields}).json()["detail"] == detail
