"""Send each hostile request to a fresh worker whose address space is capped, and then a small request."""

import resource
import select
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse

import orjson

from benchmarks.safety.load import SMALL, is_right_for_small, repeat
from benchmarks.safety.requests import FORM_TYPE, HOSTILE
from benchmarks.safety.training import TRAINING
from benchmarks.server import HOST, PATIENCE_SECONDS, Reply, Server, encode, serve
from benchmarks.table import print_header, print_row

MEMORY_CAP = 2 * 10**9
PROBE_PAUSE = 0.05
CHUNK = b"10000\r\n" + b" " * 0x10000 + b"\r\n"


def post_endless_body(port: int) -> Reply:
    """Sends chunks until there is a reply to read."""
    with socket.create_connection((HOST, port), PATIENCE_SECONDS) as connection:
        started = time.perf_counter()
        connection.sendall(b"POST /descent HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n")
        while not select.select([connection], [], [], 0)[0] and time.perf_counter() - started < PATIENCE_SECONDS:
            connection.sendall(CHUNK)
        with HTTPResponse(connection) as response:
            response.begin()
            return Reply(time.perf_counter() - started, response.status, response.read())


def _outcome(reply: Reply) -> str:
    answer = orjson.loads(reply.body)
    if reply.code == 200:
        return f"200 {answer.get('status', '')}".strip()
    return f"{reply.code} {answer['errors'][0]['code']}"


def _send(server: Server, path: str, request: object) -> Reply:
    if request is None:
        return post_endless_body(server.connection.port)
    if isinstance(request, bytes) and request.startswith(b"--"):
        return server.post(path, request, FORM_TYPE)
    return server.post(path, request if isinstance(request, bytes) else encode(request))


def _send_and_probe(server: Server, path: str, request: object) -> tuple[Reply, float]:
    """The reply, and the longest that `/health` took meanwhile. One call that holds the interpreter stalls it."""
    slowest = 0.0
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(_send, server, path, request)
        while not sending.done():
            probes = repeat(server.connection.port, "/health", None, PROBE_PAUSE, PROBE_PAUSE)
            slowest = max([slowest, *(probe.seconds for probe in probes)])
    return sending.result(), slowest


@contextmanager
def capped_worker() -> Iterator[Server]:
    with serve() as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        yield server


def next_request(server: Server) -> str:
    return "works" if is_right_for_small(server.post("/derivative", SMALL)) else "FAILS"


def main(*words: str) -> None:
    print_header("Request", "Reply", "Bytes", "Seconds", "Peak MB", "Slowest `/health`", "Next request")
    for name, (path, make) in (HOSTILE | TRAINING | {"an endless chunked body": ("/descent", lambda: None)}).items():
        if words and not any(word in name for word in words):
            continue
        with capped_worker() as server:
            try:
                reply, stall = _send_and_probe(server, path, make())
                after = next_request(server)
                print_row(name, _outcome(reply), len(reply.body), reply.seconds, server.peak_megabytes(), stall, after)
            except (OSError, HTTPException) as error:
                print_row(name, f"NO REPLY: {type(error).__name__}", "", "", "", "", "")
