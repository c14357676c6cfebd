"""The one place where a fit calls the engine, whose verdict is the fit's status."""

import contextlib

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting.degeneracy import has_degenerated
from service.fitting.stack import Stack
from service.kernels.objective import Objective
from service.problem.bounds import Bounds
from service.problem.problem import Problem
from service.problem.scales import Scales
from service.solvers import auto
from service.verdict.endings import Ending
from service.verdict.optimality import are_regular_minima

# The search has already descended, so a run that needs more than this has no minimum to reach.
MAX_STEPS = 300
# Beyond this power of two, as for a in a*exp(k*year), the curvature by a parameter may leave the range of a float.
MAX_EXPONENT = 100


def scales_of(x: Array) -> Array:
    """A power of two for each parameter, 1 unless it is huge or tiny in most fits. Dividing by it is exact."""
    sizes = np.sort(np.where(np.isfinite(x) & (x != 0), np.abs(x), 1), axis=1)[:, x.shape[1] // 2]
    exponents = np.frexp(sizes)[1]
    return np.asarray(np.ldexp(1.0, np.where(np.abs(exponents) > MAX_EXPONENT, exponents - 1, 0)))


def _problem(objective: Objective, low: Array, high: Array) -> Problem:
    bounds = Bounds(len(low))
    bounds.close(slice(None), low, high)
    return Problem(objective, bounds)


def _travelled(x: Array) -> Scales:
    """The search has come a long way, so each parameter is judged by its size alone."""
    return Scales(x, np.abs(x))


def minimise(objective: Objective, low: Array, high: Array, start: Array) -> tuple[Array, Ending]:
    run = auto.minimise(_problem(objective, low, high), start, MAX_STEPS, scales=_travelled(start))
    return run.x, run.ending


def judge(stack: Stack, x: Array) -> tuple[Array, list[Ending]]:
    """Each fit's last point and ending. Plain minima are shown for all fits at once, and `auto` takes the rest."""
    x, endings = x.copy(), np.full(stack.count, Ending.OUT_OF_TIME)
    with contextlib.suppress(budget.OutOfTimeError):
        for part, fits in stack.chunks(stack.count):
            scales = scales_of(x[:, fits])
            problem = _problem(part.objective(scales), stack.low[:, 0] / scales, stack.high[:, 0] / scales)
            points = x[:, fits] / scales[:, None]
            endings[fits][~np.isfinite(problem.objective.value(points))] = Ending.OUTSIDE
            if problem.is_dense:
                endings[fits][are_regular_minima(problem, points, _travelled(points))] = Ending.MINIMUM
        for fit in np.flatnonzero(endings == Ending.OUT_OF_TIME).tolist():
            scales = scales_of(x[:, fit, None])
            low, high, start = stack.low[:, 0] / scales, stack.high[:, 0] / scales, x[:, fit] / scales
            own = stack.take(slice(fit, fit + 1))
            found, ending = minimise(own.objective(scales), low, high, start)
            x[:, fit] = found * scales
            endings[fit] = Ending.FLAT if ending.status == "converged" and has_degenerated(own, x[:, fit]) else ending
    return x, list(endings)
