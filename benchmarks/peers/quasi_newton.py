"""SciPy's L-BFGS-B, for the peers that supply a value and a gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from benchmarks.peers.messages import Answer, DescentRequest, path_answer, point_answer

# About six digits of x, the accuracy at which the service says "converged". The defaults give four.
TOLERANCES = {"ftol": 1e-13, "gtol": 1e-7}


def run_lbfgs(request: DescentRequest, value_and_gradient: Callable[[np.ndarray], tuple[Any, Any]]) -> Answer:
    def solve(objective: Callable, callback: Callable | None = None) -> scipy.optimize.OptimizeResult:
        return scipy.optimize.minimize(
            objective, request.start(), jac=True, method="L-BFGS-B", options=TOLERANCES, callback=callback
        )

    if not request.history_every:
        result = solve(value_and_gradient)
        return point_answer(request.layout, result.nit, result.x, result.fun, result.jac)

    trials, accepted = [], [0]

    def record(x: np.ndarray) -> tuple[Any, Any]:
        trials.append((x.copy(), *value_and_gradient(x)))
        return trials[-1][1:]

    solve(record, lambda _: accepted.append(len(trials) - 1))
    points, values, gradients = map(np.array, zip(*(trials[index] for index in accepted), strict=True))
    return path_answer(request.layout, points.T, values, gradients.T)
