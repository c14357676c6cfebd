"""Show how the service's time and memory grow when a request becomes ten times as large. Needs Linux."""

import argparse
import sys
from statistics import median

import numpy as np

from benchmarks.features import FEATURES, Feature
from benchmarks.server import Reply, Server, encode, serve
from benchmarks.table import print_header, print_row

ROUNDS = 5
ENOUGH_SECONDS = 2


def send_rounds(server: Server, feature: Feature, size: int) -> list[Reply]:
    replies: list[Reply] = []
    while len(replies) < ROUNDS and sum(reply.seconds for reply in replies) < ENOUGH_SECONDS:
        # Seeded by the round, so that both sizes meet the same formulas.
        request = feature.draw(np.random.default_rng(len(replies)), size)
        replies.append(server.post(feature.path, encode(request)))
    if refused := next((reply for reply in replies if reply.code != 200), None):
        print(f"{feature.name.format(size)}: {refused.excerpt()}", file=sys.stderr)
    return replies


def measure(feature: Feature) -> None:
    """Peak memory never falls, so each feature has a fresh server, and the smaller size goes first."""
    sizes, milliseconds, megabytes, statuses = (feature.size, 10 * feature.size), [], [], []
    with serve() as server:
        for size in sizes:
            replies = send_rounds(server, feature, size)
            milliseconds.append(1000 * median(reply.seconds for reply in replies))
            megabytes.append(server.peak_megabytes())
            statuses.append(", ".join(sorted({reply.json().get("status", "ok") for reply in replies})))
    name = feature.name.format(" / ".join(f"{size:,}" for size in sizes))
    print_row(name, *milliseconds, milliseconds[1] / milliseconds[0], *megabytes, " / ".join(statuses))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="of the features' names")
    only = parser.parse_args().only.lower()
    features = [feature for feature in FEATURES if only in feature.name.lower()]
    if not features:
        parser.error(f"--only matches none of: {'; '.join(feature.name.format('N') for feature in FEATURES)}")

    with serve() as server:
        print(f"Ready in {server.ready_seconds:.2f} s, and idle at {server.peak_megabytes():.0f} MB.\n")
    print_header("Feature", "Median ms", "At 10x", "Growth", "Peak MB", "At 10x", "Status")
    for feature in features:
        measure(feature)


if __name__ == "__main__":
    main()
