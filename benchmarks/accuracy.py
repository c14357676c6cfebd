"""Score the service and other solvers, all at their default settings, on problems with known answers."""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import constrained_solvers, solvers
from benchmarks.problems import constrained, general, mgh, multimodal, nist
from benchmarks.problems.problem import Outcome, Problem
from benchmarks.server import serve
from benchmarks.table import print_header, print_row

Solver = Callable[[Problem], Outcome]


@dataclass(frozen=True)
class ProblemSet:
    load: Callable[[Path], list[Problem]]
    peers: tuple[Solver, ...]
    request_fields: dict[str, Any] = field(default_factory=dict)
    must_claim_success: bool = True


SETS = {
    "nist": ProblemSet(nist.read_problems, (solvers.least_squares,), {"include": ["fit"]}),
    # Some of these minima lie at infinity, where a solver is right not to claim one.
    "mgh": ProblemSet(lambda _: mgh.PROBLEMS, (solvers.least_squares, solvers.minimize), must_claim_success=False),
    "general": ProblemSet(lambda _: general.PROBLEMS, (solvers.minimize,)),
    "global": ProblemSet(lambda _: multimodal.PROBLEMS, (solvers.differential_evolution,), {"starts": 1000}),
    "constrained": ProblemSet(constrained.read_problems, (constrained_solvers.ipopt, constrained_solvers.slsqp)),
}


def score(set_name: str, problems: list[Problem], solver_name: str, solve: Solver) -> list[str]:
    """Prints the solver's row, and returns a line for each problem that it missed."""
    misses, false_claims, slowest = [], 0, 0.0
    for problem in problems:
        started = time.perf_counter()
        outcome = solve(problem)
        slowest = max(slowest, time.perf_counter() - started)
        false_claims += outcome.claims_success and not problem.has_minimum(outcome)
        if reason := problem.fault(outcome, SETS[set_name].must_claim_success):
            values = f"value {outcome.value:.10g}, best known {problem.minima[0]:.10g}"
            misses.append(f"- {set_name}, {solver_name}, {problem.name}: {reason}; {values}; {outcome.status}")
    solved = len(problems) - len(misses)
    share = f"{solved} of {len(problems)} ({solved / len(problems):.0%})"
    print_row(set_name, solver_name, share, int(false_claims), slowest)
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--nist", type=Path, metavar="FOLDER", help="holds NIST's nonlinear regression files")
    parser.add_argument("--constrained", type=Path, metavar="FOLDER", help="holds *-constrained.json files")
    parser.add_argument("--only", choices=SETS, help="score one set")
    parser.add_argument("--verbose", action="store_true", help="list each miss")
    arguments = parser.parse_args()
    names = (
        [arguments.only]
        if arguments.only
        else [name for name in SETS if name != "constrained" or arguments.constrained]
    )
    if "constrained" in names and not (arguments.constrained and any(arguments.constrained.glob("*-constrained.json"))):
        parser.error("--constrained must name a folder of *-constrained.json files")
    if "nist" in names and not (arguments.nist and any(arguments.nist.glob("*.dat"))):
        parser.error("--nist must name a folder of .dat files, unless --only names another set")

    # Overflow at a trial point is part of these problems, and SciPy warns of each.
    warnings.simplefilter("ignore", RuntimeWarning)
    misses = []
    with serve() as server:
        print_header("Set", "Solver", "Solved", "Wrong, yet claimed success", "Slowest, s")
        for name in names:
            problem_set = SETS[name]
            problems = problem_set.load(arguments.constrained if name == "constrained" else arguments.nist)
            misses += score(name, problems, "service", partial(solvers.service, server, **problem_set.request_fields))
            for peer in problem_set.peers:
                misses += score(name, problems, f"`{peer.__name__}`", peer)
    if arguments.verbose:
        print("", *misses, sep="\n")


if __name__ == "__main__":
    main()
