"""Real nginx, with the shipped configuration."""

import json
import os
import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import httpx
import pytest

from benchmarks.safety.load import ENDLESS, SMALL
from benchmarks.safety.proxy import nginx_before
from benchmarks.server import HOST, serve
from service.api.problems import Problem
from service.limits import LIMITS

pytestmark = pytest.mark.skipif(not (shutil.which("nginx") or os.environ.get("CI")), reason="nginx is not installed")


@pytest.fixture
def cluster():
    """Two replicas, and a client of the proxy before them."""
    with serve() as first, serve() as second, nginx_before(first.connection.port, second.connection.port) as port:
        first.connection.close()
        second.connection.close()
        with httpx.Client(base_url=f"http://{HOST}:{port}", timeout=30) as proxy:
            yield proxy, first.process, second.process


@contextmanager
def proxy_before(*ports):
    with nginx_before(*ports) as port, httpx.Client(base_url=f"http://{HOST}:{port}", timeout=30) as proxy:
        yield proxy


@pytest.fixture
def busy_port():
    """A replica that answers every POST with a 503."""

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self, status=200):
            self.send_response(status)
            self.end_headers()

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET(503)

    with HTTPServer((HOST, 0), Busy) as replica:
        threading.Thread(target=replica.serve_forever).start()
        yield replica.server_port
        replica.shutdown()


def assert_is_readable_problem(reply):
    assert Problem.model_validate_json(reply.content).status == reply.status_code
    assert reply.headers["access-control-allow-origin"] == "*"
    assert reply.headers["x-request-id"]


def test_posts_are_answered_until_the_last_replica_dies(cluster):
    proxy, first, second = cluster
    first.kill()
    assert [proxy.post("/derivative", content=SMALL).json()["derivative"] for _ in range(6)] == [20] * 6
    second.kill()
    second.wait()
    reply = proxy.post("/derivative", content=SMALL)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert_is_readable_problem(reply)


def test_progress_arrives_while_the_descent_still_runs(cluster):
    proxy, *replicas = cluster
    with proxy.stream("POST", "/descent", json=ENDLESS, headers={"Accept": "application/x-ndjson"}) as reply:
        lines = reply.iter_lines()
        assert "gradient_norm" in json.loads(next(lines))
        for replica in replicas:
            replica.kill()
        # Had nginx held the lines back until the answer, the rest would still arrive.
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)


def test_the_body_limit_is_the_services_own(cluster):
    proxy, *_ = cluster
    assert proxy.post("/derivative", content=SMALL.ljust(LIMITS.max_body_bytes)).status_code == 200
    reply = proxy.post("/derivative", content=SMALL.ljust(LIMITS.max_body_bytes + 1))
    assert (reply.status_code, reply.headers["content-type"]) == (413, "application/problem+json")
    assert_is_readable_problem(reply)
    assert "retry-after" not in reply.headers


def test_a_503_goes_to_the_other_replica(server, busy_port):
    with proxy_before(busy_port, urlsplit(server).port) as proxy:
        for body in (SMALL, SMALL.ljust(10**6)):
            assert [proxy.post("/derivative", content=body).status_code for _ in range(6)] == [200] * 6


def test_busy_replicas_still_get_light_requests(busy_port):
    with proxy_before(busy_port, busy_port) as proxy:
        assert (proxy.post("/descent", content=SMALL).status_code, proxy.get("/health").status_code) == (503, 200)


def test_a_header_too_long_for_nginx_gets_a_problem_with_the_callers_id(server):
    with proxy_before(urlsplit(server).port) as proxy:
        reply = proxy.get("/health", headers={"X-Request-ID": "trace-1", "Cookie": "a" * 20_000})
    assert (reply.status_code, reply.headers["x-request-id"]) == (400, "trace-1")
    assert_is_readable_problem(reply)


def test_a_history_is_compressed(server):
    with proxy_before(urlsplit(server).port) as proxy:
        reply = proxy.post("/descent", json={"function": "x**2", "init_x": 1, "lr": 1e-4, "step_num": 5000})
    assert len(reply.json()["history"]["x"]) == 5001
    assert reply.num_bytes_downloaded < 0.6 * len(reply.content)


def test_only_ten_large_bodies_wait_on_disk_and_the_rest_are_served_too(server):
    body = SMALL.ljust(10**6)
    head = b"POST /derivative HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n" % len(body)
    with nginx_before(urlsplit(server).port) as port, ExitStack() as stack:
        uploads = [stack.enter_context(socket.create_connection((HOST, port), 30)) for _ in range(14)]
        for upload in uploads:
            upload.sendall(head + body[:-1])
        # A replica refuses this by its headers. It can do so only if nginx does not wait for the whole body.
        with socket.create_connection((HOST, port), 5) as extra, HTTPResponse(extra) as reply:
            extra.sendall(head.replace(b"/derivative", b"/nowhere"))
            reply.begin()
            assert reply.status == 404
        for upload in uploads:
            upload.sendall(body[-1:])
            with HTTPResponse(upload) as reply:
                reply.begin()
                assert json.loads(reply.read())["derivative"] == 20
