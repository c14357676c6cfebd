"""The API key, CORS, request ids and the log."""

import json

import pytest
from fastapi.testclient import TestClient
from pydantic import ValidationError

from service.api import metrics
from service.api.app import create_app
from service.api.endpoint import Endpoint
from service.settings import Settings

REQUEST = {"function": "secret_name**2", "at": 987654321}
ORIGIN = "https://school.example"


@pytest.fixture(scope="module")
def guarded():
    return TestClient(create_app(Settings(api_key="sesame\n", cors_origins=f"https://other.example, {ORIGIN}")))


@pytest.mark.parametrize("authorization", [b"", b"sesame", b"Basic sesame", b"Bearer"])
def test_a_missing_key_is_asked_for(guarded, authorization):
    reply = guarded.post("/derivative", json=REQUEST, headers={"Authorization": authorization})
    assert (reply.status_code, reply.headers["www-authenticate"]) == (401, 'Bearer realm="descent-service"')
    assert reply.json()["errors"][0]["code"] == "unauthorized"
    assert "Authorization: Bearer KEY" in reply.json()["detail"]


@pytest.mark.parametrize("authorization", [b"Bearer sesam", b"Bearer s\xe9same"])
def test_a_wrong_key_is_called_wrong(guarded, authorization):
    reply = guarded.post("/derivative", json=REQUEST, headers={"Authorization": authorization})
    assert reply.status_code == 401
    assert reply.headers["www-authenticate"] == 'Bearer realm="descent-service", error="invalid_token"'
    assert "not this server's" in reply.json()["detail"]


@pytest.mark.parametrize("authorization", ["Bearer sesame", "bearer  sesame"])
def test_the_key_admits(guarded, authorization):
    assert guarded.post("/derivative", json=REQUEST, headers={"Authorization": authorization}).status_code == 200


@pytest.mark.parametrize("path", ["/health", "/", "/docs", "/openapi.json", "/static/docs.js"])
def test_probes_and_pages_need_no_key(guarded, path):
    assert guarded.get(path).status_code == 200


@pytest.mark.parametrize(("path", "status"), [("/limits", 401), ("/metrics", 401), ("/static/%2e%2e/metrics", 404)])
def test_everything_else_needs_the_key(guarded, path, status):
    assert guarded.get(path).status_code == status


def test_a_preflight_needs_no_key(guarded):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    reply = guarded.options("/descent", headers={"Origin": ORIGIN, **asked})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, ORIGIN)


@pytest.mark.parametrize(("origin", "allowed"), [(ORIGIN, ORIGIN), ("https://stranger.example", None)])
def test_only_a_listed_origin_may_read_a_reply(guarded, origin, allowed):
    reply = guarded.post("/derivative", json=REQUEST, headers={"Origin": origin})
    assert reply.headers.get("access-control-allow-origin") == allowed


@pytest.mark.parametrize("spelling", [ORIGIN + "/", ORIGIN + ":443", "HTTPS://School.Example"])
def test_an_origin_matches_however_it_is_spelt(spelling):
    reply = TestClient(create_app(Settings(cors_origins=spelling))).get("/health", headers={"Origin": ORIGIN})
    assert reply.headers["access-control-allow-origin"] == ORIGIN


@pytest.mark.parametrize("origin", ["school.example", "localhost:3000", ORIGIN + "/app", "https://*.example"])
def test_an_origin_that_could_never_match_is_refused(origin):
    with pytest.raises(ValidationError, match="not an origin"):
        Settings(cors_origins=origin)


def test_a_fault_carries_the_cors_header_and_a_request_id(guarded, monkeypatch):
    monkeypatch.setattr(Endpoint, "render", None)
    reply = guarded.post("/derivative", json=REQUEST, headers={"Origin": ORIGIN, "Authorization": "Bearer sesame"})
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (500, ORIGIN)
    assert reply.headers["x-request-id"]


def test_no_origin_is_allowed_by_default(client):
    assert "access-control-allow-origin" not in client.get("/health", headers={"Origin": ORIGIN}).headers


@pytest.mark.parametrize(("given", "kept"), [("trace-1.a_b", True), ('say "hi"', False), ("x" * 65, False)])
def test_a_callers_request_id_is_kept_if_it_is_plain(client, given, kept):
    assert (client.get("/health", headers={"X-Request-ID": given}).headers["x-request-id"] == given) is kept


@pytest.mark.parametrize(
    ("path", "function", "route", "status"),
    [
        ("/derivative?secret", "secret_name**2", "/derivative", 200),
        ("/derivative", "secret(x)", "/derivative", 422),
        ("/secret", "x", "other", 404),
    ],
)
def test_a_request_logs_one_line_without_its_content(client, capfd, path, function, route, status):
    reply = client.post(path, json=REQUEST | {"function": function})
    output = "".join(capfd.readouterr())
    line = json.loads(output)
    assert (line["request_id"], line["route"], line["status"]) == (reply.headers["x-request-id"], route, status)
    assert line["bytes"] == len(reply.content)
    assert "secret" not in output
    assert "987654321" not in output


@pytest.mark.parametrize(("method", "path"), [("POST", "/derivative"), ("GET", "/metrics")])
def test_a_fault_gives_a_problem_and_logs_its_place_but_not_its_message(client, capfd, monkeypatch, method, path):
    def broken(*_):
        raise KeyError(REQUEST["function"])

    monkeypatch.setattr(Endpoint, "render", broken)
    monkeypatch.setattr(metrics, "exposition", broken)
    reply = client.request(method, path, json=REQUEST)
    output = "".join(capfd.readouterr())
    assert (reply.status_code, reply.headers["content-type"]) == (500, "application/problem+json")
    assert json.loads(output)["failure"]["type"] == "KeyError"
    assert json.loads(output)["failure"]["stack"][-1].endswith(" broken")
    assert "secret" not in output + reply.text
