"""Time problems with constraints or corners, through HTTP, beside other solvers.

Every request has a new formula, and every peer's time includes its set-up. For small problems the peers are timed
twice: behind a server of their own, and in this process, where they pay for no HTTP.
"""

import argparse
import dataclasses
import re
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import casadi
import numpy as np
import scipy.optimize
from sklearn.linear_model import Lasso, QuantileRegressor

from benchmarks.constrained_problems import SMALL
from benchmarks.constrained_solvers import PEERS, QUIET
from benchmarks.problems.problem import Outcome, Problem
from benchmarks.server import Server, encode, serve
from benchmarks.table import print_header, print_row

Timed = Callable[[Problem], tuple[float, Outcome]]
SERVICE = "Service"


def renamed(problem: Problem, number: int) -> Problem:
    """With other names for its variables, so that no server has seen its formulas."""
    names = re.compile(rf"\b({'|'.join(problem.start)})\b")
    function, *constraints = (names.sub(rf"\1_{number}", text) for text in (problem.function, *problem.constraints))
    start, bounds = (
        {f"{name}_{number}": part for name, part in each.items()} for each in (problem.start, problem.bounds)
    )
    return dataclasses.replace(problem, function=function, start=start, bounds=bounds, constraints=tuple(constraints))


def ask(server: Server, problem: Problem) -> tuple[float, Outcome]:
    request = {"function": problem.function, "init_x": problem.start, "constraints": problem.constraints}
    reply = server.post("/descent", encode(request | {"bounds": problem.bounds, "history_every": 0}))
    answer = reply.json()
    outcome = Outcome(answer["status"] == "converged", answer["status"], answer.get("value"), answer.get("x"))
    return reply.seconds, outcome


def timed(job: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = job(*arguments)
    return time.perf_counter() - started, result


def measure(problem: Problem, solvers: dict[str, Timed], numbers: range) -> tuple[dict[str, float], set[str]]:
    """Each solver's median milliseconds, and those that missed the minimum. They take turns, in a rotating order."""
    times, wrong, names = defaultdict(list), set(), list(solvers)
    for number in numbers:
        fresh, names = renamed(problem, number), names[1:] + names[:1]
        # A solver that is wrong does not count, and may take half a second.
        runs = {name: solvers[name](fresh) for name in names if name not in wrong or len(times[name]) < 4}
        for name, (seconds, outcome) in runs.items():
            times[name].append(1000 * seconds)
            if not (outcome.claims_success and fresh.has_minimum(outcome)):
                wrong.add(name)
    # The first round pays for imports, which a running server does not.
    return {name: statistics.median(times[name][1:]) for name in solvers}, wrong


def time_small(title: str, solvers: dict[str, Timed], numbers: range) -> None:
    print(f"{title}: median ms. The ratio is to the fastest peer that is right; over 1, the service is faster.\n")
    print_header("Problem", *solvers, "Ratio")
    ratios = []
    for problem in SMALL:
        medians, wrong = measure(problem, solvers, numbers)
        if SERVICE in wrong:
            raise SystemExit(f"The service missed the minimum of: {problem.name}")
        right = [medians[name] for name in PEERS if name not in wrong]
        ratios += [min(right) / medians[SERVICE]] if right else []
        cells = [f"{median:.3g}, wrong" if name in wrong else median for name, median in medians.items()]
        print_row(problem.name, *cells, ratios[-1] if right else "")
    print_row("**Geometric mean**", *[""] * len(solvers), statistics.geometric_mean(ratios))
    print()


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
        # As with the peers, imports are not timed. A trailing space makes this another formula.
        server.post("/descent", encode(request | {"function": request["function"] + " ", "history_every": 0}))
        reply, (peer_seconds, peer_value) = server.post("/descent", encode(request | {"history_every": 0})), timed(peer)
        answer = reply.json()
        if answer["status"] != "converged":
            raise SystemExit(f"{name}: {reply.excerpt()}")
        print_row(name, reply.seconds, peer_name, peer_seconds, f"{answer['value'] / peer_value - 1:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.constrained", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21, help="formulas for each small problem (default 21)")
    parser.add_argument("--only", choices=("small", "large"))
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    warnings.simplefilter("ignore", RuntimeWarning)
    count = arguments.rounds + 1
    with serve() as server, ExitStack() as stack:
        if arguments.only != "large":
            service = {SERVICE: partial(ask, server)}
            peers = {name: stack.enter_context(serve(("benchmarks.constrained_server", name))) for name in PEERS}
            served = {name: partial(ask, peer) for name, peer in peers.items()}
            time_small("All through HTTP", service | served, range(count))
            in_process = {name: partial(timed, peer) for name, peer in PEERS.items()}
            time_small("The peers in this process", service | in_process, range(count, 2 * count))
        if arguments.only != "small":
            time_large(server)


if __name__ == "__main__":
    main()
