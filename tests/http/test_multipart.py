"""A form, as `curl -F` sends, gives the answer of the same request in JSON."""

import gc
import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest

from benchmarks.safety.requests import FORM_TYPE, form
from service.api.endpoint import ENDPOINTS
from service.limits import LIMITS

MODEL = "y = a*t + b"
T, Y = [0, 1, 2, 3, 4, 5, 6, 7], [1.1, 2.9, 5.2, 6.8, 9.3, 10.9, 13.2, 14.8]
SITES = ["Zürich", "Besançon €"]
TABLE = "t (µs),y,site\r\n" + "".join(f"{t},{y},{SITES[t % 2]}\r\n" for t, y in zip(T, Y, strict=True))


def post_form(client, fields=(), data=TABLE):
    parts = [(name, (None, text)) for name, text in [("model", MODEL), *fields]]
    return client.post("/fit", files=[*parts, ("data", ("table.csv", data))])


def code(reply):
    return reply.status_code, reply.json()["errors"][0]["code"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_is_read_as_excel_saves_it(client, encoding):
    groups = post_form(client, [("by", "site")], TABLE.encode(encoding)).json()["groups"]
    assert [group["group"] for group in groups] == SITES
    assert list(groups[0]["parameters"].values()) == pytest.approx(np.polyfit(T[::2], Y[::2], 1))


@pytest.mark.parametrize(
    ("fields", "as_json"),
    [
        ([("sigma", "0.2"), ("confidence", ".9")], {"sigma": 0.2, "confidence": 0.9}),
        ([("sigma", "0.1*y")], {"sigma": "0.1*y"}),
        ([("search", "False"), ("start", '{"a": 1, "b": 1}')], {"search": False, "start": {"a": 1, "b": 1}}),
        ([("include", "residuals")], {"include": ["residuals"]}),
        ([("include", '["residuals"]')], {"include": ["residuals"]}),
        ([("include", "residuals"), ("include", "profile")], {"include": ["residuals", "profile"]}),
        ([("by", "site"), ("shared", "a,b")], {"by": "site", "shared": ["a", "b"]}),
        ([("predict", '{"t": [9]}')], {"predict": {"t": [9]}}),
        ([("predict", "t\n9\n"), ("weights", "")], {"predict": {"t": [9]}}),
    ],
)
def test_a_field_is_plain_or_json(client, fields, as_json):
    reply = post_form(client, fields)
    assert reply.status_code == 200
    assert reply.json() == client.post("/fit", json={"model": MODEL, "data": TABLE, **as_json}).json()


def test_data_may_be_a_json_file_and_predict_a_table(client):
    files = {"data": json.dumps({"t": T, "y": Y}).encode("utf-16"), "predict": b"t\n10\n"}
    answer = client.post("/fit", data={"model": MODEL}, files=files).json()
    assert answer["prediction"]["value"] == pytest.approx(np.polyval(np.polyfit(T, Y, 1), [10]))


def workbook():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (workbook(), "workbook"),
        (gzip.compress(TABLE.encode()), "archive"),
        ("t,y,город\n1,2,Москва\n".encode("cp1251"), "CSV UTF-8"),
        ("t,y,場所\n1,2,東京都\n".encode("shift_jis"), "CSV UTF-8"),
        (TABLE.encode() + b"8,17,\xfc\r\n", "CSV UTF-8"),
        (TABLE.encode("utf-16")[:-1], "CSV UTF-8"),
        (b"t,y\n1,2\x00\n", "zero byte"),
        (b"", "is empty"),
        (b"measurements.csv", "put @ before"),
        (b'{"t": [1, NaN]}', "not JSON"),
    ],
    ids=["xlsx", "gzip", "Cyrillic", "Japanese", "mixed", "cut UTF-16", "NUL", "empty", "no @", "bad JSON"],
)
def test_a_file_that_would_be_misread_is_refused(client, data, words):
    reply = post_form(client, data=data)
    assert (reply.status_code, reply.json()["errors"][0]["pointer"]) == (422, "/data")
    assert words in reply.json()["detail"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ([("model", "y = a")], "repeated_field"),
        ([("sigmas", "1")], "unknown_field"),
        ([("start", "{a: 1}")], "not_json"),
        ([("confidence", "95%")], "float_type"),
        ([("include", "residuals")] * 1000, "limit_exceeded"),
    ],
)
def test_a_bad_field_is_refused(client, fields, cause):
    assert code(post_form(client, fields)) == (422, cause)


def test_json_in_a_form_is_counted_before_it_is_decoded(client, monkeypatch):
    monkeypatch.setattr(LIMITS, "max_parts", 100)
    reply = post_form(client, [("start", json.dumps([[1]] * 60)), ("bounds", json.dumps([[1]] * 60))])
    assert "(max_parts)" in reply.json()["detail"]


def test_a_form_keeps_to_the_body_limit(client, monkeypatch):
    monkeypatch.setattr(LIMITS, "max_body_bytes", len(TABLE))
    assert code(post_form(client)) == (413, "limit_exceeded")


@pytest.mark.parametrize(
    ("parameter", "body"),
    [
        ("", b"--b--\r\n"),
        ("; boundary=b", b'--b\r\nContent-Disposition: form-data; name="data"\r\n\r\nt,y\r\n1,2\r\n'),
        ("; boundary=b", b"--b\r\nsecret header\r\n\r\n\r\n--b--\r\n"),
        ("; boundary=b", b'{"model": "secret"}'),
    ],
    ids=["no boundary", "cut short", "a bad header", "JSON"],
)
def test_a_broken_form_is_a_400_and_is_not_logged(client, caplog, parameter, body):
    reply = client.post("/fit", content=body, headers={"Content-Type": "multipart/form-data" + parameter})
    assert code(reply) == (400, "not_multipart")
    assert not caplog.records


def test_a_form_is_freed_without_a_garbage_collection():
    body = form(model=MODEL.encode(), data=b"1,2\n" * 10**6)
    gc.disable()
    tracemalloc.start()
    try:
        ENDPOINTS["/fit"].read(body, FORM_TYPE)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < len(body) / 2 < peak


def test_the_form_is_in_the_openapi_document(client):
    content = client.get("/openapi.json").json()["paths"]["/fit"]["post"]["requestBody"]["content"]
    assert content["multipart/form-data"]["schema"]["properties"]["data"]["format"] == "binary"
