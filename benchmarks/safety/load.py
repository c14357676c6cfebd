"""Clients that repeat a request, and requests whose right answers are known."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException

from benchmarks.server import HOST, PATIENCE_SECONDS, Reply, encode

SMALL = encode({"function": "x**2", "at": 10})
# Too many variables for the fused loop to finish its steps in time.
ENDLESS = {"function": "sum(x**2)", "init_x": [1.0] * 5000, "lr": 1e-9, "step_num": 10**7, "history_every": 0}


def is_right_for_small(reply: Reply) -> bool:
    return reply.json().get("derivative") == 20


def is_right_for_endless(reply: Reply) -> bool:
    """Each step multiplies x by 1 - 2 lr, however many there was time for."""
    answer = reply.json()
    return reply.code == 200 and math.isclose(answer["x"][0], (1 - 2e-9) ** answer["steps"], rel_tol=1e-9)


def repeat(port: int, path: str, body: bytes | None, seconds: float, pause: float = 0.0) -> list[Reply]:
    """Sends one request after another for this long. A request that is lost has the code 0."""
    replies, end = [], time.perf_counter() + seconds
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)) as connection:
        while (started := time.perf_counter()) < end:
            try:
                connection.request("POST" if body else "GET", path, body)
                response = connection.getresponse()
                code, content = response.status, response.read()
            except (OSError, HTTPException):
                connection.close()
                code, content = 0, b""
            replies.append(Reply(time.perf_counter() - started, code, content))
            time.sleep(pause)
    return replies


def tally(replies: list[Reply], is_right: Callable[[Reply], bool]) -> tuple[int, int, int]:
    """How many are right answers, 503s, and anything else."""
    right, refused = sum(map(is_right, replies)), sum(reply.code == 503 for reply in replies)
    return right, refused, len(replies) - right - refused
