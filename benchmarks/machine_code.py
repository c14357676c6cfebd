"""What compiled loops cost through HTTP: long runs with different functions, and memory over many kernels."""

import argparse
from statistics import median

from benchmarks.server import encode, serve
from benchmarks.table import print_header, print_row

FUNCTIONS = ("sin", "erf", "cbrt", "erfc", "normcdf", "lgamma", "j0")
OUTER = ("sin", "cos", "tanh", "atan", "softplus", "sigmoid", "asinh")
STEPS = 200_000


def functions() -> None:
    print_header("Function", f"ms for {STEPS:,} steps", "Over sin")
    with serve() as server:
        times = {}
        for name in FUNCTIONS:
            formula = f"(x - 2)^2 + (y - 1)^2 + {name}(x + y)/4"
            body = encode({"function": formula, "init_x": [4, 3], "lr": 1e-5, "step_num": STEPS, "history_every": 0})
            times[name] = median(server.post("/descent", body).seconds for _ in range(15))
            print_row(name, 1000 * times[name], times[name] / times["sin"])


def memory(formulas: int) -> None:
    """Each run is long enough to be compiled after it began as threaded code. Every other request is a sweep."""
    print_header("Compiled formulas", "Failed", "Peak MB")
    with serve() as server:
        print_row(0, 0, server.peak_megabytes())
        failed = 0
        for count in range(1, formulas + 1):
            terms = [f"{OUTER[(count + k) % len(OUTER)]}(x + {k}.{count})" for k in range(1 + count % 3)]
            request = {"function": f"x**2 + {'*'.join(terms)}", "init_x": 5, "optimizer": "adam", "lr": 1e-6}
            request |= {"step_num": STEPS // 2, "history_every": 0, "runs": [{}] * (1 + count % 2 * 7)}
            failed += server.post("/descent", encode(request)).code != 200
            if count % (formulas // 10) == 0:
                print_row(count, failed, server.peak_megabytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.machine_code", description=__doc__)
    parser.add_argument("measurement", choices=["functions", "memory"])
    parser.add_argument("--formulas", type=int, default=50_000, help="for memory (default 50,000)")
    arguments = parser.parse_args()
    if arguments.measurement == "functions":
        functions()
    else:
        memory(arguments.formulas)
