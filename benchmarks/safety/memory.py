"""A worker's memory over 50,000 distinct formulas, spread over the three endpoints."""

from benchmarks.server import encode, serve
from benchmarks.table import print_header, print_row

FORMULAS = 50_000
OUTER = ["sin", "cos", "tanh", "atan", "softplus", "sigmoid", "asinh"]
FIELDS = [("/derivative", {"at": 0.5}), ("/gradient", {"at": 0.5}), ("/descent", {"init_x": 0.5, "lr": 0.01})]


def main() -> None:
    print_header("Formulas", "Failed", "Peak MB")
    with serve() as server:
        print_row(0, 0, server.peak_megabytes())
        failed = 0
        for count in range(1, FORMULAS + 1):
            path, fields = FIELDS[count % len(FIELDS)]
            name = f"v{count}"
            terms = [f"{OUTER[(count + k) % len(OUTER)]}({name} + {k}.{count})" for k in range(1 + count % 5)]
            failed += server.post(path, encode({"function": f"{name}**2 + {'*'.join(terms)}", **fields})).code != 200
            if count % (FORMULAS // 10) == 0:
                print_row(count, failed, server.peak_megabytes())
