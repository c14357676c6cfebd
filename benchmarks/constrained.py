"""Time problems with constraints or corners, through HTTP, beside other solvers in this process.

Every request has a new formula, and every peer's time includes its set-up.
"""

import argparse
import dataclasses
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import casadi
import numpy as np
import scipy.optimize
from sklearn.linear_model import Lasso, QuantileRegressor

from benchmarks.constrained_solvers import QUIET, ipopt, slsqp, slsqp_by_differences
from benchmarks.problems.problem import Problem
from benchmarks.server import Server, encode, serve
from benchmarks.table import print_header, print_row

SMALL = [
    Problem(
        "A can", "2*pi*r**2 + 2*pi*r*h", {"r": 3, "h": 10}, (553.5810445932084,), constraints=("pi*r**2*h >= 1000",)
    ),
    Problem(
        "A linear program",
        "-3*x - 5*y",
        {"x": 1, "y": 1},
        (-36,),
        constraints=("0 <= x <= 4", "0 <= 2*y <= 12", "3*x + 2*y <= 18"),
    ),
    Problem(
        "Hock and Schittkowski 71",
        "a*d*(a + b + c) + c",
        {"a": 1, "b": 5, "c": 5, "d": 1},
        (17.0140173,),
        bounds=dict.fromkeys("abcd", (1, 5)),
        constraints=("a*b*c*d >= 25", "a**2 + b**2 + c**2 + d**2 == 40"),
    ),
    Problem(
        "A pressure vessel",
        "0.6224*a*R*L + 1.7781*b*R**2 + 3.1661*a**2*L + 19.84*a**2*R",
        {"a": 1, "b": 1, "R": 50, "L": 100},
        (5885.332773616457,),
        bounds={"a": (0.0625, 6), "b": (0.0625, 6), "R": (10, 200), "L": (10, 200)},
        constraints=("a >= 0.0193*R", "b >= 0.00954*R", "pi*R**2*L + 4/3*pi*R**3 >= 1296000"),
    ),
    Problem("Goal seek", "0", {"r": 0.05}, (0,), constraints=("1000*(1 + r)**10 == 2000",)),
]
_SPACES = itertools.count(1)


def ask(server: Server, request: dict[str, Any]) -> tuple[float, float]:
    """Seconds, and the value. Trailing spaces keep the formula out of the cache."""
    fresh = {"function": request["function"] + " " * next(_SPACES), "history_every": 0}
    reply = server.post("/descent", encode(request | fresh))
    answer = reply.json()
    if answer["status"] != "converged":
        raise SystemExit(f"{request['function']}: {reply.excerpt()}")
    return reply.seconds, answer["value"]


def timed(job: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = job(*arguments)
    return time.perf_counter() - started, result


def time_small(server: Server, repeats: int) -> None:
    print_header("Milliseconds", "Service", "IPOPT", "SLSQP", "SLSQP by differences")
    for problem in SMALL:
        fields = dataclasses.asdict(problem)
        request = {"init_x": problem.start} | {name: fields[name] for name in ("function", "bounds", "constraints")}
        cells: list[str | float] = [1000 * statistics.median(ask(server, request)[0] for _ in range(repeats))]
        for peer in (ipopt, slsqp, slsqp_by_differences):
            runs = [timed(peer, problem) for _ in range(repeats)]
            median = 1000 * statistics.median(seconds for seconds, _ in runs)
            cells.append(median if problem.has_minimum(runs[0][1]) else f"{median:.3g}, wrong")
        print_row(problem.name, *cells)


def large_problems() -> Iterator[tuple[str, dict[str, Any], str, Callable[[], float]]]:
    """Each with its request, and a peer that returns the least value."""
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 1000))
    y = x[:, :30] @ random.normal(size=30) + random.normal(size=500)

    def lasso() -> float:
        w = Lasso(0.1, fit_intercept=False, tol=1e-10).fit(x, y).coef_
        return np.mean((y - x @ w) ** 2) / 2 + 0.1 * np.abs(w).sum()

    request = {"function": "mean((y - X @ w)^2)/2 + 0.1*sum(abs(w))", "data": {"X": x, "y": y}}
    yield "Lasso, 500 x 1,000", request | {"init_x": {"w": np.zeros(1000)}}, "scikit-learn", lasso

    x = random.normal(size=(10_000, 20))
    y = x.sum(axis=1) + random.standard_t(3, 10_000)

    def quantile() -> float:
        r = y - QuantileRegressor(quantile=0.9, alpha=0, fit_intercept=False).fit(x, y).predict(x)
        return np.sum(r * (0.9 - (r < 0)))

    request = {"function": "r = y - X @ w; sum(r*(0.9 - (r < 0)))", "data": {"X": x, "y": y}}
    yield "Quantile regression, 10,000 x 20", request | {"init_x": {"w": np.zeros(20)}}, "scikit-learn", quantile

    y = np.repeat(random.normal(size=10), 50) + random.normal(0, 0.3, 500)

    def total_variation() -> float:
        differences = np.diff(np.eye(500), axis=0).T
        w = y - differences @ scipy.optimize.lsq_linear(differences, y, (-2, 2), tol=1e-14).x
        return np.sum((w - y) ** 2) / 2 + 2 * np.abs(np.diff(w)).sum()

    request = {"function": "sum((w - y)^2)/2 + 2*sum(abs(diff(w)))", "data": {"y": y}, "init_x": {"w": y}}
    yield "Total variation, 500", request, "SciPy, on the dual", total_variation

    factors, returns = random.normal(size=(500, 30)), random.uniform(0, 0.2, 500)
    covariance, start = factors @ factors.T / 300 + np.diag(random.uniform(0.01, 0.1, 500)), np.full(500, 0.002)

    def portfolio() -> float:
        w = casadi.MX.sym("w", 500)
        model = {"x": w, "f": casadi.bilin(covariance, w, w), "g": casadi.vertcat(casadi.sum1(w), returns[None] @ w)}
        solver = casadi.nlpsol("solver", "ipopt", model, QUIET | {"ipopt.tol": 1e-13, "ipopt.bound_relax_factor": 0})
        return float(solver(x0=start, lbx=0, lbg=[1, 0.15], ubg=[1, np.inf])["f"])

    request = {"function": "w @ S @ w", "data": {"S": covariance, "mu": returns}, "init_x": {"w": start}}
    constraints = ["sum(w) == 1", "mu @ w >= 0.15", "w >= 0"]
    yield "Long-only portfolio, 500", request | {"constraints": constraints}, "IPOPT", portfolio


def time_large(server: Server) -> None:
    print_header("Problem", "Service, s", "Peer", "Peer, s", "Service's value less the peer's, relative")
    for name, request, peer_name, peer in large_problems():
        (seconds, value), (peer_seconds, peer_value) = ask(server, request), timed(peer)
        print_row(name, seconds, peer_name, peer_seconds, f"{value / peer_value - 1:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.constrained", description=__doc__)
    parser.add_argument("--repeats", type=int, default=21, help="of each small problem")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    with serve() as server:
        time_small(server, arguments.repeats)
        print()
        time_large(server)


if __name__ == "__main__":
    main()
