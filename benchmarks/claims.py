"""Check each answer to everyday requests with a judge that shares no code with the service.

No `converged` may have a lower point nearby, and every message must agree with its own history.
"""

import argparse
import collections
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.optimize

from benchmarks.notation import NUMPY, compile_formula
from benchmarks.problems.everyday import Everyday, draw
from benchmarks.server import encode, serve
from benchmarks.table import print_header, print_row

Answer = dict[str, Any]
# In natural units. A point nearer than the first is within the tolerance. The others are what counts as nearby.
NEAREST, RADII = 1e-3, (0.05, 0.01)


def has_lower_point(problem: Everyday, answer: Answer) -> bool:
    """A true minimum may have a jump beside it. Any other point has lower ones however close one looks."""
    return all(_is_lower_within(problem, answer, radius) for radius in RADII)


def _is_lower_within(problem: Everyday, answer: Answer, farthest: float) -> bool:
    """By random samples and then Nelder and Mead's search, in extended precision."""
    formula, names = compile_formula(problem.request["function"], NUMPY), list(answer["x"])
    data = {name: np.array(column, np.longdouble) for name, column in problem.data.items()}
    x = np.array(list(answer["x"].values()), np.longdouble)
    low = problem.request.get("bounds", {}).get("x0", [-np.inf])[0]

    def value(move: np.ndarray) -> np.longdouble:
        point = x + problem.axes.astype(np.longdouble) @ move
        inside = np.abs(move).max() <= farthest and point[0] >= low
        return formula(dict(zip(names, point, strict=True)) | data) if inside else np.longdouble(np.inf)

    n, random = len(x), np.random.default_rng(0)
    here = value(np.zeros(n))
    moves = np.vstack([np.eye(n), -np.eye(n), random.uniform(-1, 1, (10 * n, n))])
    start = min((radius * move for radius in (2 * NEAREST, farthest / 2) for move in moves), key=value)
    simplex = start + NEAREST * np.vstack([np.zeros(n), np.eye(n)])
    options = {"initial_simplex": simplex, "maxfev": 100 * n, "xatol": NEAREST / 100, "fatol": 0}
    found = scipy.optimize.minimize(
        lambda move: float(value(move) - here), start, method="Nelder-Mead", options=options
    )
    slight = problem.slight * (max(1, abs(here)) if problem.data else 1) + 1e-12 * abs(here)
    return bool(found.fun < -slight and np.abs(found.x).max() > NEAREST)


def disagreements(request: Answer, answer: Answer, ask: Callable[[Answer], Answer]) -> Iterator[str]:
    message, values = answer["message"], np.array(answer["history"]["value"])
    path = np.array(list(answer["history"]["x"].values())).T
    moves = np.diff(path[-4:], axis=0)
    turns = len(moves) == 3 and bool(((moves[1:] * moves[:-1]).sum(axis=1) < 0).all())
    norms = answer["history"]["gradient_norm"]
    if "barely moved" in message and abs(norms[-1] - norms[0]) > 0.05 * norms[0]:
        yield "barely moved, yet its slope changed"
    if "a little closer" in message and not (turns and values[-1] < values[-3]):
        yield "gets closer, yet does not"
    if answer["status"] == "oscillating" and not (turns or (np.diff(values[-32:]) > 0).sum() >= 3):
        yield "oscillating, yet does not swing"
    if "lands farther away" in message and not (answer["steps"] >= 3 and values[-1] > values[0]):
        yield "diverged, yet did not grow"
    if "worse value" in message and not values[-1] > values[0]:
        yield "ended worse, yet did not"
    if "Raise step_num" in message and values[-1] > values[0] + 1e-9 * abs(values[0]):
        yield "on its way, yet it climbed"
    if "suggested_lr" in answer and not ask(request | {"lr": answer["suggested_lr"]})["value"] < answer["value"]:
        yield "the suggested rate ends no lower"


def faults(problem: Everyday, answer: Answer, ask: Callable[[Answer], Answer]) -> list[str]:
    with np.errstate(all="ignore"):
        found = list(disagreements(problem.request, answer, ask))
        if answer["status"] == "converged" and has_lower_point(problem, answer):
            found.append("converged, yet there is a lower point nearby")
    if problem.kind == "polynomial" and answer["status"] != "converged" and "Centre" not in answer["message"]:
        found.append("linear least squares ended without the advice to centre")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.claims", description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with serve() as server:

        def ask(request: Answer) -> Answer:
            return server.post("/descent", encode(request)).json()

        for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
            problem = draw(seed)
            answer = ask(problem.request)
            found = faults(problem, answer, ask) if "x" in answer else [answer["status"]]
            row = f"{problem.kind}, {'fixed steps' if 'lr' in problem.request else 'auto'}"
            counts[row].update(requests=1, converged=answer["status"] == "converged", faults=bool(found))
            for fault in found:
                print(f"seed {seed}: {fault}")
    print_header("Problems", "Requests", "Converged", "Faults")
    for row, count in sorted(counts.items()):
        print_row(row, count["requests"], count["converged"], count["faults"])


if __name__ == "__main__":
    main()
