"""Measure /fit through HTTP, with default settings."""

import argparse
import warnings
from pathlib import Path

from benchmarks.fitting import accuracy, models, speed
from benchmarks.server import encode, serve

# The search was developed on other seeds.
HELD_OUT_SEED = 9002


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fitting", description=__doc__)
    parser.add_argument("what", choices=["blind", "nist", "coverage", "size", "groups", "evolution"])
    parser.add_argument("--count", type=int, default=500, help="of blind fits")
    parser.add_argument("--seed", type=int, default=HELD_OUT_SEED)
    parser.add_argument("--nist", type=Path, metavar="FOLDER", help="holds NIST's nonlinear regression files")
    arguments = parser.parse_args()
    if arguments.what == "nist" and not arguments.nist:
        parser.error("--nist must name a folder of .dat files")
    if arguments.what == "size":
        return speed.sizes()
    # Overflow at a trial point is part of these problems, and SciPy warns of each.
    warnings.simplefilter("ignore", RuntimeWarning)
    with serve() as server:
        # The first fit loads SciPy.
        server.post("/fit", encode(models.cases(1, 0)[0].request()))
        {
            "blind": lambda: accuracy.blind(server, arguments.count, arguments.seed),
            "nist": lambda: accuracy.certified(server, arguments.nist),
            "coverage": lambda: accuracy.coverage(server, arguments.seed),
            "groups": lambda: speed.from_a_start(server),
            "evolution": lambda: speed.with_no_start(server, arguments.seed),
        }[arguments.what]()


if __name__ == "__main__":
    main()
