"""The latency of small requests while 16 clients keep one worker busy. They ignore Retry-After."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.safety.load import ENDLESS, SMALL, is_right_for_endless, is_right_for_small, repeat, tally
from benchmarks.server import encode, serve
from benchmarks.table import print_header, print_row

CLIENTS = 16
SECONDS = 25
PROBE_PAUSE = 0.01
# Too small to change the answer. Compiling them is pure Python, which gives up the interpreter only when made to.
TERMS = "+".join(f"sin({k}*x[0])" for k in range(10_000))
HEAVY = {
    "5,000 variables": ENDLESS,
    "225,000 variables (0.9 MB)": ENDLESS | {"init_x": [1.0] * 225_000},
    "10,000 terms": ENDLESS | {"function": f"sum(x**2) + 1e-300*({TERMS})", "init_x": [1.0]},
}


def main() -> None:
    print_header("Descent", "Request", "Right", "503", "Other", "Median ms", "99% ms", "Slowest ms")
    for kind, request in HEAVY.items():
        with serve() as server, ThreadPoolExecutor(CLIENTS + 2) as pool:
            port, body = server.connection.port, encode(request)
            heavy = [pool.submit(repeat, port, "/descent", body, SECONDS) for _ in range(CLIENTS)]
            health = pool.submit(repeat, port, "/health", None, SECONDS, PROBE_PAUSE)
            small = pool.submit(repeat, port, "/derivative", SMALL, SECONDS, PROBE_PAUSE)
            for name, replies, is_right in [
                ("`/health`", health.result(), lambda reply: reply.code == 200),
                ("small `/derivative`", small.result(), is_right_for_small),
                ("heavy `/descent`", [reply for client in heavy for reply in client.result()], is_right_for_endless),
            ]:
                times = np.percentile([1000 * reply.seconds for reply in replies], [50, 99, 100])
                print_row(kind, name, *tally(replies, is_right), *times)
