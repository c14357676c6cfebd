"""Bodies that are small for the work or the answer that they would make."""

import pytest

from service.limits import LIMITS


@pytest.mark.parametrize(
    ("limit", "fields"),
    [
        ("max_parts", {"runs": [{}] * 101}),
        ("max_parts", {"data": {f"v{k}": 1 for k in range(101)}}),
        ("max_parts", {"data": {"a": [[1]] * 101}}),
        ("max_values", {"data": {"a": ["not a number"] * 101}}),
    ],
)
def test_a_body_is_counted_before_it_is_decoded(client, monkeypatch, limit, fields):
    monkeypatch.setattr(LIMITS, limit, 100)
    reply = client.post("/descent", json={"function": "x**2", "init_x": 1, **fields})
    assert reply.status_code == 422
    assert f"({limit})" in reply.json()["detail"]


def test_a_name_too_long_to_repeat_in_an_answer_is_refused(client):
    reply = client.post("/gradient", json={"function": "1", "at": {"a" * 10**6: [1] * 1400}, "include": ["hessian"]})
    assert reply.status_code == 422
    assert "(max_name_bytes)" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("accept", "fields"),
    [
        ("application/json", {"init_x": {f"v{k}": 1 for k in range(200)}, "runs": [{}] * 10_000}),
        ("text/csv", {"init_x": [1] * 300_000}),
    ],
)
def test_names_count_towards_the_size_of_an_answer(client, accept, fields):
    reply = client.post("/descent", json={"function": "1", **fields}, headers={"Accept": accept})
    assert reply.status_code == 422
    assert "(max_answer_size)" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"[" * 100_000 + b"]" * 100_000, 400),
        (b'{"function": "x", "at": [%s1]}' % (b'"a",' * 200_000), 422),
        (b'{"function": "%s", "at": 1}' % (b"(" * 100_000), 422),
        (b'{"function": "9**9**9**9", "at": 1}', 422),
    ],
    ids=["deep JSON", "bad items", "open brackets", "a tower"],
)
def test_a_hostile_body_gets_a_short_refusal(client, body, status):
    reply = client.post("/gradient", content=body)
    assert reply.status_code == status
    assert len(reply.content) < 1000
