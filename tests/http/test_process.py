"""What only a real server shows: sockets, signals, settings and several workers."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from unittest.mock import Mock
from urllib.parse import urlsplit

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from uvicorn import Config
from uvicorn.server import ServerState

from benchmarks.safety.hostile import post_endless_body
from benchmarks.safety.load import ENDLESS, SMALL
from benchmarks.server import HOST, serve
from service.api.app import create_app
from service.api.connection import BoundedConnection

STREAM = {"Accept": "application/x-ndjson"}


def test_sigterm_finishes_the_request_in_flight():
    with serve() as running:
        running.connection.close()
        url = f"http://{HOST}:{running.connection.port}/descent"
        request = ENDLESS | {"init_x": [1.0] * 10_000, "time_limit": 1.5}
        with httpx.stream("POST", url, json=request, headers=STREAM) as reply:
            lines = map(json.loads, reply.iter_lines())
            assert "gradient_norm" in next(lines)
            running.process.terminate()
            assert list(lines)[-1]["status"] == "time_limit"
        running.process.wait(30)


def test_metrics_add_up_over_workers():
    with serve(("service", "--workers", "2")) as running, httpx.Client(headers={"Connection": "close"}) as caller:
        running.connection.close()
        url = f"http://{HOST}:{running.connection.port}"
        try:
            for _ in range(200):
                caller.post(f"{url}/derivative", content=SMALL)
            # A request is counted just after its reply, so the first look may be one short.
            pages = [caller.get(f"{url}/metrics").text for _ in range(20)]
        finally:
            running.process.terminate()
            running.process.wait(30)
    samples = [sample for family in text_string_to_metric_families(pages[-1]) for sample in family.samples]
    assert [s.value for s in samples if s.labels == {"route": "/derivative", "status": "200"}] == [200]


@pytest.mark.parametrize(("name", "value"), [("DESCENT_SLOTS", "0"), ("DESCENT_MAX_SECONDS", "inf")])
def test_a_bad_setting_is_named(name, value):
    command = [sys.executable, "-m", "service", "--port", "0"]
    ended = subprocess.run(command, env=os.environ | {name: value}, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert f"error: {name}: Input should be" in ended.stderr


def test_an_endless_body_is_refused(server):
    assert post_endless_body(urlsplit(server).port).code == 413


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"GET /", b"a"),
        (b"GET /health HTTP/1.1\r\n", b"a: b\r\n"),
        (b"POST /descent HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", b"a: b\r\n"),
        (b"", b"GET /health HTTP/1.1\r\n\r\n"),
    ],
    ids=["path", "headers", "trailers", "pipeline"],
)
def test_a_connection_that_never_ends_its_requests_is_dropped(server, start, repeated):
    with socket.create_connection((HOST, urlsplit(server).port), 30) as connection, pytest.raises(ConnectionError):
        connection.sendall(start + repeated * (30 * 2**20 // len(repeated)))


@pytest.mark.parametrize("resumes", [False, True])
def test_a_client_is_dropped_if_it_stops_reading(monkeypatch, resumes):
    async def pause(transport):
        connection = BoundedConnection(Config(create_app(), log_config=None, ws="none"), ServerState(), {})
        connection.connection_made(transport)
        connection.pause_writing()
        if resumes:
            connection.resume_writing()
        await asyncio.sleep(0.01)

    monkeypatch.setattr("service.api.connection.STALL_SECONDS", 0)
    transport = Mock(get_extra_info=Mock(return_value=None))
    asyncio.run(pause(transport))
    assert transport.abort.called is not resumes


def test_an_offer_to_upgrade_is_ignored(server):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQCAAAAAAIAAAAA"}
    with httpx.Client(base_url=server, headers=offer) as caller:
        for at in (1, 2):
            assert caller.post("/derivative", json={"function": "x**2", "at": at}).json()["derivative"] == 2 * at
        assert caller.get("/health").status_code == 200


def test_a_server_started_from_a_notebook_draws(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    with serve() as running:
        running.connection.close()
        url = f"http://{HOST}:{running.connection.port}/derivative"
        assert httpx.post(url, content=SMALL, headers={"Accept": "image/png"}, timeout=60).content[1:4] == b"PNG"


def test_a_client_that_sends_8_mb_before_it_reads_gets_its_refusal(monkeypatch):
    monkeypatch.setenv("DESCENT_API_KEY", "sesame")
    key = {"Authorization": "Bearer sesame"}
    with serve() as running:
        running.connection.close()
        for path, headers, status in [("/descent", {}, 401), ("/nowhere", key, 404), ("/health", key, 405)]:
            with closing(HTTPConnection(HOST, running.connection.port, timeout=30)) as connection:
                connection.request("POST", path, b" " * 8_000_000, headers | {"Connection": "close"})
                assert json.load(connection.getresponse())["status"] == status


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_numexpr_that_computes_wrongly_stops_the_server(tmp_path, workers):
    (tmp_path / "sitecustomize.py").write_text("import numpy; numpy.allclose = lambda *_, **__: False")
    command = [sys.executable, "-m", "service", "--port", "0", "--workers", workers]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert "startup complete" not in ended.stderr
    assert "SelfCheckError" in ended.stderr
