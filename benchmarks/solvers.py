"""Solve a problem with the service or with SciPy, each at its default settings."""

from typing import Any

import numpy as np
import scipy.optimize

from benchmarks.problems.problem import Outcome, Problem
from benchmarks.server import Server, encode


def service(server: Server, problem: Problem, **fields: Any) -> Outcome:
    request = {"function": problem.function, "init_x": problem.start, "history_every": 0, **fields}
    optional = {"data": problem.data, "bounds": problem.bounds, "constraints": problem.constraints}
    reply = server.post("/descent", encode(request | {key: part for key, part in optional.items() if part}))
    answer = reply.json()
    if reply.code != 200:
        return Outcome(False, f"{answer['status']} {reply.excerpt()}")
    errors = (answer.get("fit") or {}).get("standard_errors") or {}
    return Outcome(answer["status"] == "converged", answer["status"], answer["value"], answer["x"], errors)


def minimize(problem: Problem) -> Outcome:
    """BFGS, or L-BFGS-B where there are bounds."""
    bounds = problem.flat_bounds() if problem.bounds else None
    result = scipy.optimize.minimize(problem.in_numpy(problem.function), problem.flat_start(), bounds=bounds)
    return Outcome(result.success, result.message, result.fun, problem.layout.split(result.x))


def least_squares(problem: Problem) -> Outcome:
    residuals, split = problem.in_numpy(problem.residuals), problem.layout.split
    result = scipy.optimize.least_squares(lambda x: np.hstack(residuals(x)), problem.flat_start())
    rows, columns = result.jac.shape
    variances = 2 * result.cost / max(rows - columns, 1) * np.sum(np.linalg.pinv(result.jac) ** 2, axis=1)
    return Outcome(result.success, result.message, 2 * result.cost, split(result.x), split(np.sqrt(variances)))


def differential_evolution(problem: Problem) -> Outcome:
    function = problem.in_numpy(problem.function)
    result = scipy.optimize.differential_evolution(function, problem.flat_bounds(), rng=0)
    return Outcome(result.success, result.message, result.fun, problem.layout.split(result.x))
