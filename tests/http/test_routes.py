"""Routing: FastAPI's routes, a path prefix, `Accept`, and the paths and methods that do not exist."""

import httpx
import pytest
from fastapi import FastAPI
from fastapi.routing import APIRoute
from fastapi.testclient import TestClient

from service.api.app import create_app
from service.api.endpoint import ENDPOINTS
from service.limits import LIMITS
from service.settings import Settings

TEXTBOOK = {"function": "x0**2 + x1**2", "init_x": [-3, 4], "lr": 0.1, "step_num": 100}


def test_health(client):
    assert client.get("/health").json() == {"status": "ok"}


def test_a_real_server_answers_the_textbook_request(server):
    assert len(httpx.post(f"{server}/descent", json=TEXTBOOK).json()["history"]["x"]) == 101


def test_limits_are_served_as_they_are_set(client, monkeypatch):
    monkeypatch.setattr(LIMITS, "max_steps", 7)
    assert client.get("/limits").json() == LIMITS.model_dump()


@pytest.mark.parametrize("path", ["/gradients", "/descent/", "/static/missing.js"])
def test_an_unknown_path_lists_the_endpoints(client, path):
    reply = client.get(path)
    assert (reply.status_code, reply.headers["content-type"]) == (404, "application/problem+json")
    assert all(endpoint in reply.json()["detail"] for endpoint in ENDPOINTS)


@pytest.mark.parametrize(("method", "path", "allowed"), [("GET", "/descent", "POST"), ("POST", "/health", "GET")])
def test_a_wrong_method_names_the_right_one(client, method, path, allowed):
    reply = client.request(method, path)
    assert (reply.status_code, reply.headers["content-type"]) == (405, "application/problem+json")
    assert allowed in reply.headers["allow"]
    assert allowed in reply.json()["detail"]


@pytest.mark.parametrize("path", ENDPOINTS)
def test_an_endpoint_is_a_fastapi_route_with_its_models(client, path):
    (route,) = [route for route in client.app.routes if isinstance(route, APIRoute) and route.path == path]
    assert route.body_field.field_info.annotation is ENDPOINTS[path].request_model
    assert route.response_model is ENDPOINTS[path].answer_model


@pytest.mark.parametrize("prefix", ["/maths", "/a/b", "/descent"])
@pytest.mark.parametrize("stripped", [False, True])
def test_a_root_path_holds_whether_or_not_the_proxy_strips_it(prefix, stripped):
    app = create_app(Settings(root_path=prefix + "/", api_key="sesame"))
    proxied = TestClient(app, base_url="http://test" + ("" if stripped else prefix))
    assert proxied.get("/openapi.json").json()["servers"] == [{"url": prefix}]
    assert {proxied.get(path).status_code for path in ("/", "/docs", "/health", "/static/docs.js")} == {200}
    assert proxied.post("/descent", json=TEXTBOOK).status_code == 401
    assert proxied.post("/descent", json=TEXTBOOK, headers={"Authorization": "Bearer sesame"}).json()["steps"] == 100


def test_it_can_be_mounted_in_another_application():
    outer = FastAPI()
    outer.mount("/maths", create_app())
    assert TestClient(outer).post("/maths/descent", json=TEXTBOOK).json()["steps"] == 100


def test_docs_with_a_last_slash_leads_to_docs_under_any_prefix(client):
    location = client.get("/docs/", follow_redirects=False).headers["location"]
    assert httpx.URL("http://test/maths/docs/").join(location) == "http://test/maths/docs"


@pytest.mark.parametrize(
    ("lines", "media_type"),
    [
        ([], "application/json"),
        ([" , "], "application/json"),
        (["application/json;q=0.9;charset=utf-8"], "application/json"),
        (["Application/JSON ; charset=utf-8 ; Q=0.9"], "application/json"),
        (["text/html,\ttext/csv"], "text/csv"),
        (["text/csv", "text/html"], "text/csv"),
        (["text/html", "text/csv"], "text/csv"),
        (['text/csv;note="a,b;q=0"'], "text/csv"),
        (["text/csv;freq=0"], "text/csv"),
        (["text/html, image/gif, *; q=.2, */*; q=.2"], "application/json"),
        (["*/*, text/csv"], "text/csv"),
        (["application/*;q=0.1, text/*;q=0.2"], "text/csv"),
        (["application/json;q=0"], "application/problem+json"),
        (["text/html"], "application/problem+json"),
    ],
)
def test_accept_chooses_the_form(client, lines, media_type):
    reply = client.post("/descent", json=TEXTBOOK, headers=[("Accept", line) for line in lines])
    assert reply.headers["content-type"].partition(";")[0] == media_type
