"""The latency of small requests while 16 clients keep one worker busy. They ignore Retry-After."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.safety.load import ENDLESS, SMALL, is_right_for_endless, is_right_for_small, repeat, tally
from benchmarks.server import encode, serve
from benchmarks.table import print_header, print_row

CLIENTS = 16
SECONDS = 25
PROBE_PAUSE = 0.01
HEAVY = {
    "1 KB": ENDLESS,
    "0.9 MB": ENDLESS | {"init_x": [1.0] * 225_000},
}


def main() -> None:
    print_header("Heavy body", "Request", "Right", "503", "Other", "Median ms", "99% ms", "Slowest ms")
    for size, request in HEAVY.items():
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
                print_row(size, name, *tally(replies, is_right), *times)
