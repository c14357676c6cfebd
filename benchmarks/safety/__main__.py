"""python -m benchmarks.safety {hostile,crowd,burst,overload,failover,memory}"""

import argparse

from benchmarks.safety import burst, crowd, failover, hostile, memory, overload

MEASUREMENTS = {
    "hostile": hostile,
    "crowd": crowd,
    "burst": burst,
    "overload": overload,
    "failover": failover,
    "memory": memory,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.safety")
parser.add_argument("measurement", choices=MEASUREMENTS)
parser.add_argument("only", nargs="*", help="for hostile: run just the requests whose names hold one of these words")
arguments = parser.parse_args()
MEASUREMENTS[arguments.measurement].main(*arguments.only)
