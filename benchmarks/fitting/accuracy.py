"""How often /fit finds the best fit with no start, and how often its intervals hold the truth."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

from benchmarks.fitting import models
from benchmarks.problems import nist
from benchmarks.server import Server, encode
from benchmarks.table import print_header, print_row

SAME_FIT = 1e-5
SIMULATIONS = 1000


def _from_ones(case: models.Case) -> float:
    try:
        return 2 * optimize.least_squares(lambda p: case.predict(p) - case.y, np.ones(len(case.truth))).cost
    except (ValueError, np.linalg.LinAlgError):
        return np.inf


def blind(server: Server, count: int, seed: int) -> None:
    """A fit is right if it converges, no higher than SciPy gets from the true parameters."""
    seconds, misses, silent, peer = [], [], 0, 0
    for case in models.cases(count, seed):
        reply, limit = server.post("/fit", encode(case.request())), case.reference() * (1 + SAME_FIT)
        answer = reply.json()
        seconds.append(reply.seconds)
        peer += bool(_from_ones(case) <= limit)
        if answer["status"] != "converged" or answer["sum_of_squares"] > limit:
            codes = [note["code"] for note in answer.get("notes", ())]
            silent += not codes
            misses.append(f"- {case.name}: {answer['status']}, {', '.join(codes) or 'no note'}")
    print_header("Fits", "Right", "Missed with no note", "Median, ms", "Slowest, ms", "SciPy from ones, right")
    print_row(count, count - len(misses), silent, 1e3 * np.median(seconds), 1e3 * max(seconds), peer)
    print("", *misses, sep="\n")


def certified(server: Server, folder: Path) -> None:
    problems, right = nist.read_problems(folder)[::2], 0
    for problem in problems:
        model = problem.residuals[1:-2].replace(" - ", " = ", 1)
        answer = server.post("/fit", encode({"model": model, "data": problem.data})).json()
        if answer["status"] == "converged" and answer["sum_of_squares"] <= problem.minima[0] * (1 + 1e-6) + 1e-20:
            right += 1
        else:
            print(f"- {problem.name}: {answer['status']}")
    print(f"NIST with no start: {right} of {len(problems)}")


def coverage(server: Server, seed: int) -> None:
    rng, t = np.random.default_rng(seed), np.linspace(0, 10, 20)
    sigma, ages = 0.02 + 0.01 * t, np.linspace(20, 70, 200)
    decay = 2 * np.exp(-0.4 * t) + 0.5

    def noisy(clean: np.ndarray, scatter: Any) -> Callable[[], dict[str, np.ndarray]]:
        return lambda: {"t": t, "y": clean + scatter * rng.standard_normal(len(t)), "sd": sigma}

    def outcomes() -> dict[str, np.ndarray]:
        return {"t": ages, "y": 1.0 * (rng.random(len(ages)) < 1 / (1 + np.exp(4 - 0.09 * ages)))}

    line, curve, logit = "y = a + b*t", "y = a*exp(-k*t) + c", "z = a + b*t; y*z - log(1 + exp(z))"
    studies = {
        "A line": ({"model": line}, noisy(1 + 2 * t, 0.3), {"a": 1, "b": 2}),
        "A decay": ({"model": curve}, noisy(decay, 0.05), {"a": 2, "k": 0.4, "c": 0.5}),
        "Known sigmas": ({"model": curve, "sigma": "sd"}, noisy(decay, sigma), {"a": 2, "k": 0.4, "c": 0.5}),
        "A likelihood": ({"log_likelihood": logit}, outcomes, {"a": -4, "b": 0.09}),
    }
    print_header("Study", f"95% intervals that hold the truth, of {SIMULATIONS:,}")
    for name, (fields, simulate, truth) in studies.items():
        found = [server.post("/fit", encode(fields | {"data": simulate()})).json() for _ in range(SIMULATIONS)]
        held = {
            p: np.mean([a["intervals"][p][0] < value < a["intervals"][p][1] for a in found])
            for p, value in truth.items()
        }
        print_row(name, ", ".join(f"{parameter} {share:.1%}" for parameter, share in held.items()))
