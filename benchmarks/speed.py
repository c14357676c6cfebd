"""Time whole HTTP requests to the service and to its peers, and check that their answers agree.

Each round draws a new formula and sends it to every server in turn, then sends it again a few times.
So the two timings cover the same formulas, and a noisy moment falls on all servers alike.
"""

import argparse
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.server import Reply, Server, encode, serve
from benchmarks.table import print_header, print_row
from benchmarks.workloads import WORKLOADS, Workload

SERVICE = "service"
KINDS = NEW, REPEATED = "New formula", "Repeated formula"
REPEATS = 3
SAME_ARITHMETIC = 1e-8
# SciPy stops when the value settles, which leaves about half as many digits in x.
SAME_MINIMUM = {"value": 1e-7, "x": 1e-3}


@dataclass
class Measurement:
    milliseconds: dict[str, dict[str, list[float]]] = field(
        default_factory=lambda: {kind: defaultdict(list) for kind in KINDS}
    )
    faults: list[str] = field(default_factory=list)


def differences(got: Any, expected: Any, tolerance: float, path: str) -> Iterator[str]:
    """The paths in `expected` at which `got` has other numbers."""
    if isinstance(expected, dict) and isinstance(got, dict):
        for key, part in expected.items():
            yield from differences(got.get(key), part, tolerance, f"{path}.{key}")
    elif got is None or np.shape(got) != np.shape(expected):
        yield path
    elif isinstance(expected, list) and isinstance(expected[0], dict):
        for index, part in enumerate(expected):
            yield from differences(got[index], part, tolerance, f"{path}.{index}")
    elif not np.allclose(np.array(got, float), np.array(expected, float), rtol=tolerance, atol=tolerance):
        yield path


def disagreements(workload: Workload, replies: dict[str, Reply]) -> Iterator[str]:
    if failed := {name: reply for name, reply in replies.items() if reply.code != 200}:
        yield from (f"{name} answered {reply.code}: {reply.excerpt()}" for name, reply in failed.items())
        return
    ours = replies[SERVICE].json()
    for peer in workload.peers:
        theirs = replies[peer].json()
        # Rounding decides which of the runs that reached the minimum is the best.
        exact = {key: SAME_ARITHMETIC for key in theirs if key != "best"}
        for key, tolerance in (SAME_MINIMUM if workload.self_tuning else exact).items():
            if path := next(differences(ours.get(key), theirs[key], tolerance, key), None):
                yield f"{peer} differs in {path}"


def measure(workload: Workload, servers: dict[str, Server], rounds: int) -> Measurement:
    random, measurement = np.random.default_rng(zlib.crc32(workload.name.encode())), Measurement()
    names = [SERVICE, *workload.peers]
    for round_number in range(rounds + 1):
        request = workload.draw(random)
        body = encode(request)
        names = names[1:] + names[:1]  # whoever goes first finds the processor's caches cold
        turns = [
            (kind, {name: servers[name].post(workload.path, body) for name in names})
            for kind in (NEW, *[REPEATED] * REPEATS)
        ]
        for _, replies in turns[0], turns[-1]:
            faults = disagreements(workload, replies)
            measurement.faults += [f"{workload.name}: {fault} for {request['function']}" for fault in faults]
        # Round 0 pays for imports and other first uses, which a running server does not.
        for kind, replies in turns if round_number else ():
            for name, reply in replies.items():
                measurement.milliseconds[kind][name].append(1000 * reply.seconds)
    return measurement


def print_table(kind: str, measurements: dict[Workload, Measurement]) -> None:
    print(f"\n{kind}: median ms. A ratio over 1 means that the service is faster.\n")
    print_header("Workload", "Service", "Fastest peer", "Its name", "Ratio", "Other peers")
    for group in dict.fromkeys(workload.group for workload in measurements):
        ratios = []
        for workload in [workload for workload in measurements if workload.group == group]:
            measurement = measurements[workload]
            medians = {name: median(times) for name, times in measurement.milliseconds[kind].items()}
            ours = medians.pop(SERVICE)
            fastest, *slower = sorted(medians, key=medians.__getitem__)
            ratios.append(medians[fastest] / ours)
            others = ", ".join(f"{name} {medians[name]:.1f}" for name in slower)
            label = workload.name + " (answers differ)" * bool(measurement.faults)
            print_row(label, ours, medians[fastest], fastest, ratios[-1], others)
        if len(ratios) > 1:
            print_row(f"**{group}, geometric mean**", "", "", "", geometric_mean(ratios), "")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="of the workloads' names")
    parser.add_argument("--rounds", type=int, default=21, help="formulas for each workload (default 21)")
    arguments = parser.parse_args()
    workloads = [workload for workload in WORKLOADS if arguments.only.lower() in workload.name.lower()]
    if not workloads:
        parser.error(f"--only matches none of: {'; '.join(workload.name for workload in WORKLOADS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    with ExitStack() as stack:
        servers = {SERVICE: stack.enter_context(serve())}
        for peer in sorted({peer for workload in workloads for peer in workload.peers}):
            servers[peer] = stack.enter_context(serve(("benchmarks.peers", peer)))
        measurements = {workload: measure(workload, servers, arguments.rounds) for workload in workloads}
    for kind in KINDS:
        print_table(kind, measurements)
    faults = dict.fromkeys(fault for measurement in measurements.values() for fault in measurement.faults)
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
