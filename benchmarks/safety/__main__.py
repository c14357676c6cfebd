"""python -m benchmarks.safety {hostile,crowd,overload,failover,memory}"""

import argparse

from benchmarks.safety import crowd, failover, hostile, memory, overload

MEASUREMENTS = {"hostile": hostile, "crowd": crowd, "overload": overload, "failover": failover, "memory": memory}

parser = argparse.ArgumentParser(prog="python -m benchmarks.safety")
parser.add_argument("measurement", choices=MEASUREMENTS)
parser.add_argument("only", nargs="*", help="for hostile: run just the requests whose names hold one of these words")
arguments = parser.parse_args()
MEASUREMENTS[arguments.measurement].main(*arguments.only)
