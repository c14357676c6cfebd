"""The one place where a fit calls the engine, whose verdict is the fit's status."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting.degeneracy import has_degenerated
from service.fitting.gauss_newton import GaussNewton
from service.fitting.stack import Stack
from service.kernels.objective import Objective
from service.problem.bounds import Bounds
from service.problem.constraints import Constraints, Outcome
from service.problem.problem import Problem
from service.problem.program import normals
from service.problem.scales import Scales
from service.solvers import auto
from service.solvers.iterate import Run
from service.tolerances import DEPARTURE, TOLERANCE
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


@dataclass
class Verdicts:
    x: Array
    endings: list[Ending]
    # For a fit with constraints: how they stand, and the normals of the active ones, with zeros for the others.
    outcomes: dict[int, Outcome | None] = field(default_factory=dict)
    normals: dict[int, Array] = field(default_factory=dict)


def _problem(objective: Objective, low: Array, high: Array) -> Problem:
    bounds, relations = Bounds(len(low)), list(objective.compiled.outputs)
    bounds.close(slice(None), low, high)
    return Problem(objective, bounds, Constraints(objective.evaluator, relations) if relations else None)


def problem_of(stack: Stack, scales: Array) -> Problem:
    return _problem(stack.objective(scales), stack.low[:, 0] / scales, stack.high[:, 0] / scales)


def _travelled(x: Array) -> Scales:
    """The search has come a long way, so each parameter is judged by its size alone."""
    return Scales(x, np.abs(x))


def minimise(objective: Objective, low: Array, high: Array, start: Array) -> Run:
    problem = _problem(objective, low, high)
    return auto.minimise(problem, start, MAX_STEPS, scales=None if problem.constraints else _travelled(start))


def best_run(stack: Stack, starts: Array) -> Run:
    """For one fit, from each column of `starts`. Its `x` is not scaled."""
    runs = []
    for start in starts.T:
        scales = scales_of(start[:, None])
        run = minimise(stack.objective(scales), stack.low[:, 0] / scales, stack.high[:, 0] / scales, start / scales)
        runs.append(replace(run, x=run.x * scales))
    least = min(runs, key=lambda run: (run.violation, np.nan_to_num(run.value, nan=np.inf)))
    # Of runs that are as low, one that converged and began first is best: the first start is the plainest.
    equal = [
        run for run in runs if run.violation <= least.violation and run.value <= least.value + 1e-9 * abs(least.value)
    ]
    return min(equal or [least], key=lambda run: run.ending.status != "converged")


def _plain_endings(stack: Stack, x: Array) -> Array:
    """OUT_OF_TIME for each fit that is left to `auto`."""
    endings, scales = np.full(stack.count, Ending.OUT_OF_TIME), scales_of(x)
    problem, points = problem_of(stack, scales), x / scales[:, None]
    is_plain = problem.is_dense and not problem.constraints
    if is_plain and stack.model.observed:
        # The true Hessian may be less than this model by DEPARTURE, and Newton's step longer in proportion.
        approximate = replace(problem, objective=GaussNewton(problem.objective.evaluator, stack, scales))
        regular = are_regular_minima(approximate, points, _travelled(points), (1 - DEPARTURE) * TOLERANCE)
        endings[regular] = Ending.MINIMUM
    (left,) = (endings == Ending.OUT_OF_TIME).nonzero()
    if left.size:
        problem, points = problem_of(stack.take(left), scales), points[:, left]
        endings[left[~np.isfinite(problem.objective.value(points))]] = Ending.OUTSIDE
        if is_plain:
            endings[left[are_regular_minima(problem, points, _travelled(points))]] = Ending.MINIMUM
    return endings


def judge(stack: Stack, x: Array, others: Sequence[Array] = ()) -> Verdicts:
    """Plain minima are shown for all fits at once, and `auto` takes the rest. Each of `others` is another start."""
    endings = np.full(stack.count, Ending.OUT_OF_TIME)
    found = Verdicts(x.copy(), [])
    with contextlib.suppress(budget.OutOfTimeError):
        for part, fits in stack.chunks(stack.count):
            endings[fits] = _plain_endings(part, x[:, fits])
        for fit in np.flatnonzero(endings == Ending.OUT_OF_TIME).tolist():
            own = stack.take(slice(fit, fit + 1))
            starts = [x[:, fit], *(other[:, fit] for other in others if np.isfinite(other[:, fit]).all())]
            run = best_run(own, np.array(starts).T)
            found.x[:, fit], found.outcomes[fit] = run.x, run.outcome
            if run.outcome and stack.model.relations:
                scales = scales_of(run.x[:, None])
                every = normals(problem_of(own, scales), run.x / scales, np.ones(len(run.outcome.active), bool))
                found.normals[fit] = np.where(run.outcome.active[:, None], every / scales, 0.0)
            # On a constraint, such as k = l, a loss of rank may be just what was asked for.
            free = not (run.outcome and run.outcome.active.any())
            degenerate = run.ending.status == "converged" and free and has_degenerated(own, run.x)
            endings[fit] = Ending.FLAT if degenerate else run.ending
    return replace(found, endings=list(endings))


def refit(stack: Stack, x: Array) -> tuple[Array, Array]:
    """Each column's minimum under the constraints, with its value as the search counts it, or infinity."""
    runs = []
    for column in range(x.shape[1]):
        budget.check()
        runs.append(best_run(stack.take(slice(column, column + 1)), x[:, column, None]))
    values = np.array([np.inf if run.violation else run.value for run in runs])
    return np.array([run.x for run in runs]).T, values * (1 if stack.model.observed else 2)
