"""Many short fits sent to one worker at the same moment, each too large to be tried on the event loop."""

import math
import socket
import time
from contextlib import ExitStack
from http.client import HTTPResponse

from benchmarks.safety.load import tally
from benchmarks.server import HOST, PATIENCE_SECONDS, Reply, encode, serve
from benchmarks.table import print_header, print_row

CLIENTS = [100, 300]
TIMES = [k / 333 for k in range(1000)]
FIT = encode(
    {
        "function": "sum((y - a*exp(-k*t))**2)",
        "data": {"t": TIMES, "y": [3 * math.exp(-2 * t) for t in TIMES]},
        "init_x": {"a": 1, "k": 1},
    }
)


def post_at_once(port: int, clients: int) -> list[Reply]:
    request = b"POST /descent HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s" % (len(FIT), FIT)
    replies = []
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_connection((HOST, port), PATIENCE_SECONDS)) for _ in range(clients)
        ]
        started = time.perf_counter()
        for connection in sockets:
            connection.sendall(request)
        for connection in sockets:
            with HTTPResponse(connection) as response:
                response.begin()
                replies.append(Reply(time.perf_counter() - started, response.status, response.read()))
    return replies


def is_right(reply: Reply) -> bool:
    return reply.code == 200 and math.isclose(reply.json()["x"]["k"], 2, rel_tol=1e-6)


def main() -> None:
    print_header("Clients", "Right", "503", "Other", "Seconds for all")
    with serve() as server:
        for clients in CLIENTS:
            replies = post_at_once(server.connection.port, clients)
            print_row(clients, *tally(replies, is_right), replies[-1].seconds)
