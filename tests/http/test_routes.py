"""The routes that take no formula, and the paths and methods that do not exist."""

import httpx
import pytest

from service.limits import LIMITS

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
    assert "/derivative, /gradient, /descent" in reply.json()["detail"]


@pytest.mark.parametrize(("method", "path", "allowed"), [("GET", "/descent", "POST"), ("POST", "/health", "GET")])
def test_a_wrong_method_names_the_right_one(client, method, path, allowed):
    reply = client.request(method, path)
    assert (reply.status_code, reply.headers["content-type"]) == (405, "application/problem+json")
    assert allowed in reply.headers["allow"]
    assert allowed in reply.json()["detail"]
