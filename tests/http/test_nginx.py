"""Real nginx, with the shipped configuration."""

import json
import os
import shutil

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
    with serve() as first, serve() as second, nginx_before(first, second) as port:
        first.connection.close()
        second.connection.close()
        with httpx.Client(base_url=f"http://{HOST}:{port}", timeout=30) as proxy:
            yield proxy, first.process, second.process


def test_posts_are_answered_until_the_last_replica_dies(cluster):
    proxy, first, second = cluster
    first.kill()
    assert [proxy.post("/derivative", content=SMALL).json()["derivative"] for _ in range(6)] == [20] * 6
    second.kill()
    second.wait()
    reply = proxy.post("/derivative", content=SMALL)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert Problem.model_validate_json(reply.content).status == 503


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
    assert Problem.model_validate_json(reply.content).errors[0].code == "limit_exceeded"
