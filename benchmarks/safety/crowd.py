"""The hostile requests that take the most memory, each from several clients at once, to one capped worker."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.safety.hostile import capped_worker, next_request
from benchmarks.safety.load import repeat
from benchmarks.safety.requests import HOSTILE
from benchmarks.server import encode
from benchmarks.table import print_header, print_row

CLIENTS = 6
# Shorter than any reply takes, so each client sends once.
SECONDS = 0.01
LARGEST = [
    "a million named variables",
    "2 million `points`",
    "a million `runs`",
    "order 10 at 2 million points",
    "`auto` on 2 million variables",
    "20 long names in 10,000 `runs`",
    "a fit of a million rows",
    "a joint fit of 10,000 groups",
]


def main() -> None:
    print_header("Request", "Replies", "Slowest, seconds", "Peak MB", "Next request")
    with capped_worker() as server, ThreadPoolExecutor(CLIENTS) as pool:
        for name in LARGEST:
            path, make = HOSTILE[name]
            body = encode(make())
            clients = [pool.submit(repeat, server.connection.port, path, body, SECONDS) for _ in range(CLIENTS)]
            replies = [reply for client in clients for reply in client.result()]
            codes, slowest = sorted(str(reply.code) for reply in replies), max(reply.seconds for reply in replies)
            print_row(name, " ".join(codes), slowest, server.peak_megabytes(), next_request(server))
