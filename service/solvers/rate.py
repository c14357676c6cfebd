"""Suggest a rate for plain gradient descent. Each has been run, for as many steps as the rate that it replaces."""

import numpy as np

from service import budget
from service.arrays import Array
from service.problem.problem import Problem
from service.problem.scales import Scales
from service.solvers import auto
from service.solvers.fixed_step import FixedStep
from service.solvers.iterate import Iteration
from service.solvers.rules import RULES
from service.tolerances import RESOLUTION, SLIGHT
from service.verdict import at_rest
from service.verdict.endings import Ending
from service.verdict.trace import Stop

POWER_ITERATIONS = 8
MAX_TRIALS = 8
# Up to this much work, the curvature at the minimum that the start leads to is looked up as well.
MAX_EXPLORING_WORK = 100_000

_TOO_LARGE = np.array(
    [
        *(Ending.ZIGZAGGING, Ending.CLIMBED, Ending.OSCILLATING, Ending.OVERSHOOTING),
        *(Ending.OVERLEAPT, Ending.OVERFLOW, Ending.OUTSIDE),
    ]
)


def suggest(problem: Problem, iteration: Iteration, endings: Array, rates: Array) -> Array:
    """For each run, a rate that ends lower, if its own was too large or a hundred times too small; else NaN."""
    trace = iteration.trace
    change = np.abs(trace.gradient - trace.start_gradient).max(axis=0)
    slow = (2 * change < np.abs(trace.start_gradient).max(axis=0)) & (trace.steps > 0)
    slow &= (endings == Ending.ON_THE_WAY) | (endings == Ending.CRAWLING)
    # On a large model, the search for a rate would take several times as long as a short run did.
    slow &= problem.objective.work <= MAX_EXPLORING_WORK or iteration.max_steps >= 10 * POWER_ITERATIONS
    large = (endings[:, None] == _TOO_LARGE).any(axis=1)
    suggestions = np.full(len(rates), np.nan)
    (runs,) = (slow | large).nonzero()
    if not runs.size:
        return suggestions
    starts = trace.start_x[:, runs]
    shared = (starts == starts[:, :1]).all()
    starts = starts[:, :1] if shared else starts
    arrived = (endings == Ending.MINIMUM) & (trace.start_x == starts[:, :1]).all(axis=0)
    minimum = trace.x[:, np.where(arrived, rates, np.inf).argmin()] if arrived.any() else None
    tried, values = _first_guess(problem.exact, starts, shared, minimum), np.full(starts.shape[1], np.nan)
    for _ in range(MAX_TRIALS):
        wanted = np.where(large[runs], tried > 0, rates[runs] < SLIGHT * tried)
        waiting = np.isnan(values) & (wanted.any() if shared else wanted)
        if not waiting.any():
            break
        values[waiting] = _trial(problem, iteration, starts[:, waiting], tried[waiting])
        tried = np.where(np.isnan(values), _two_digits(tried / 4), tried)
    better = (values < trace.value[runs]) & np.where(large[runs], tried < rates[runs], rates[runs] < SLIGHT * tried)
    suggestions[runs] = np.where(better, tried, np.nan)
    return suggestions


def _first_guess(problem: Problem, starts: Array, shared: bool, minimum: Array | None) -> Array:
    """The reciprocal of the sharpest curvature. Descent is stable below twice that, which leaves some room.

    `minimum` is where another run from the same start has arrived, if any has.
    """
    sharpest = _largest_curvature(problem, starts)
    if shared and problem.objective.work <= MAX_EXPLORING_WORK:
        if minimum is None and (end := auto.explore(problem, starts[:, 0], Scales.at(starts[:, 0]))):
            if at_rest.conclude(end) is not Ending.MINIMUM:
                return np.array([np.nan])
            minimum = end.point.x
        if minimum is not None:
            sharpest = np.maximum(sharpest, _largest_curvature(problem, minimum[:, None]))
    if sharpest.all():
        return _two_digits(1 / sharpest)
    # With no curvature to go by, cross a tenth of the way to the origin.
    fallback = np.abs(starts).max(axis=0) / np.abs(problem.objective.first_order(starts)[1]).max(axis=0) / 10
    return _two_digits(np.where(sharpest > 0, 1 / sharpest, fallback))


def _largest_curvature(problem: Problem, x: Array) -> Array:
    objective = problem.objective
    if objective.plain.writes_hessian:
        hessians = np.nan_to_num(objective.second_order(x)[2].T, posinf=0, neginf=0)
        largest: Array = np.abs(np.linalg.eigvalsh(hessians)).max(axis=1)
        return largest
    vector = np.broadcast_to(np.random.default_rng(0).standard_normal((len(x), 1)), x.shape)
    for _ in range(POWER_ITERATIONS):
        vector = objective.hessian_product(x, vector / np.linalg.norm(vector, axis=0))
    return np.asarray(np.nan_to_num(np.linalg.norm(vector, axis=0), posinf=0))


def _two_digits(rates: Array) -> Array:
    return np.array([float(f"{rate:.1e}") for rate in rates.tolist()])


def _trial(problem: Problem, like: Iteration, starts: Array, rates: Array) -> Array:
    """The last value at each rate; NaN unless the run is still going down then, or has arrived."""
    lr = {"lr": rates if len(rates) > 1 else np.array(rates[0])}
    solver = FixedStep(problem, RULES["gd"], lr, starts, like.max_steps, may_stop_early=bool(like.stop_by))
    with budget.unreported():
        trace = Iteration(solver, like.max_steps, stop_by=like.stop_by).run()
    if (trace.stop == Stop.TIME).any():
        raise budget.OutOfTimeError
    rounding = RESOLUTION * (np.abs(trace.value) + np.abs(trace.start_value))
    descends = (trace.stop == Stop.STEPS) & (np.diff(trace.tail_values, axis=0) <= rounding).all(axis=0)
    return np.where(
        (descends & (trace.value < trace.start_value)) | (trace.stop == Stop.TOLERANCE), trace.value, np.nan
    )
