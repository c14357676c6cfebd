"""Two replicas behind nginx, one of which gets SIGKILL halfway through a load."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.safety.load import ENDLESS, SMALL, is_right_for_endless, is_right_for_small, repeat, tally
from benchmarks.safety.proxy import nginx_before
from benchmarks.server import encode, serve
from benchmarks.table import print_header, print_row

ROUNDS = 5
SECONDS = 4
SMALL_CLIENTS, LONG_CLIENTS = 8, 4
LONG = encode(ENDLESS | {"time_limit": 0.3})


def main() -> None:
    print_header("Round", "Request", "Right", "503", "Lost or wrong")
    for number in range(1, ROUNDS + 1):
        with (
            serve() as doomed,
            serve() as survivor,
            nginx_before(doomed.connection.port, survivor.connection.port) as port,
            ThreadPoolExecutor(SMALL_CLIENTS + LONG_CLIENTS) as pool,
        ):
            small = [pool.submit(repeat, port, "/derivative", SMALL, SECONDS) for _ in range(SMALL_CLIENTS)]
            long = [pool.submit(repeat, port, "/descent", LONG, SECONDS) for _ in range(LONG_CLIENTS)]
            time.sleep(SECONDS / 2)
            doomed.process.kill()
            for name, clients, is_right in [("small", small, is_right_for_small), ("long", long, is_right_for_endless)]:
                print_row(number, name, *tally([reply for client in clients for reply in client.result()], is_right))
