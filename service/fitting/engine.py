"""The one place where a fit calls the engine, whose verdict is the fit's status."""

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting.projection import project
from service.fitting.stack import Stack
from service.kernels.objective import Objective
from service.problem.bounds import Bounds
from service.problem.problem import Problem
from service.solvers import auto
from service.verdict.endings import Ending

# The search has already descended, so a run that needs more than this has no minimum to reach.
MAX_STEPS = 300
# Beyond this power of two, as for a in a*exp(k*year), the curvature by a parameter may leave the range of a float.
MAX_EXPONENT = 100


def scales_of(x: Array) -> Array:
    """A power of two for each parameter, 1 unless it is huge or tiny in most fits. Dividing by it is exact."""
    sizes = np.sort(np.where(np.isfinite(x) & (x != 0), np.abs(x), 1), axis=1)[:, x.shape[1] // 2]
    exponents = np.frexp(sizes)[1]
    return np.asarray(np.ldexp(1.0, np.where(np.abs(exponents) > MAX_EXPONENT, exponents - 1, 0)))


def minimise(objective: Objective, low: Array, high: Array, start: Array) -> tuple[Array, Ending]:
    box = Bounds(len(start))
    box.close(slice(None), low, high)
    try:
        run = auto.minimise(Problem(objective, box), start, MAX_STEPS)
    except budget.OutOfTimeError:
        return start, Ending.OUT_OF_TIME
    return run.x, run.ending


def judge(stack: Stack, x: Array) -> tuple[Array, list[Ending]]:
    """Each fit's last point and ending."""
    x, endings = x.copy(), [Ending.OUTSIDE] * stack.count
    for fit in np.flatnonzero(np.isfinite(project(stack, x)[1])).tolist():
        scales = scales_of(x[:, fit, None])
        objective = stack.take(slice(fit, fit + 1)).objective(scales)
        found, endings[fit] = minimise(
            objective, stack.low[:, 0] / scales, stack.high[:, 0] / scales, x[:, fit] / scales
        )
        x[:, fit] = found * scales
    return x, endings
