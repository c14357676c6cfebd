"""Ways on from a point where steps have come to rest, and that is no regular minimum."""

import collections
from collections.abc import Iterator

import numpy as np

from service.arrays import Array
from service.problem.problem import Order, Point
from service.problem.scales import Scales
from service.solvers import trust_region
from service.tolerances import GROWTH, ILL_CONDITIONED, SLIGHT, TOLERANCE
from service.verdict import subdifferential
from service.verdict.evidence import Evidence

# A degenerate point is tried again from this far off, relative to its size, if a step costs no more than this.
RESTART_OFFSET, RESTARTS, MAX_RESTART_WORK = 0.03, 6, 20_000
# Other starts are the origin, and the given one with each number multiplied or divided by up to these.
RESTART_SPREADS = (2, 10, 100)


def snapped(evidence: Evidence) -> Iterator[Array]:
    """Points that are no higher, with numbers set to 0 or to a bound that steps would only creep up on."""
    problem, point, step = evidence.problem, evidence.point, evidence.curvature.step[:, 0]
    x, bounds = point.x, problem.bounds
    ahead = np.where(step > 0, bounds.high, bounds.low)
    nearest = np.where(bounds.high - x < x - bounds.low, bounds.high, bounds.low)
    trials = [
        bounds.clip(np.where(np.abs(x) < share * evidence.scales.extent, 0.0, x)) for share in (SLIGHT, TOLERANCE)
    ]
    trials.append(np.where(np.abs(nearest - x) < TOLERANCE * np.abs(x), nearest, x))
    trials.append(np.where(np.isfinite(ahead) & (np.abs(step) > TOLERANCE * np.abs(x)), ahead, x))
    for trial in trials:
        if (trial != x).any():
            value = problem.objective.value(trial)
            if -np.inf < value <= point.value + problem.objective.rounding_error(x):
                yield trial


def is_on_corner(evidence: Evidence) -> bool:
    """A slope with no way down marks a corner too, such as the tip of a norm."""
    if len(evidence.point.x) > subdifferential.MAX_VARIABLES:
        return False
    traits = evidence.problem.traits
    return traits.has_corners or (
        traits.has_singularities
        and _is_cheap(evidence)
        and evidence.survey.lower is None
        and not evidence.is_stationary
    )


def may_lie_far_out(evidence: Evidence) -> bool:
    """Whether the point is in a valley, and has large numbers."""
    in_valley = abs(evidence.curvature.least[0]) < ILL_CONDITIONED**0.5 and not evidence.problem.traits.is_quadratic
    return in_valley and _is_cheap(evidence) and bool((evidence.point.x**2 > GROWTH).any())


def from_nearby(evidence: Evidence) -> Point | None:
    """From a degenerate saddle, the way down may be curved or narrow, so that no straight probe finds it."""
    x = evidence.point.x
    offsets = RESTART_OFFSET * evidence.scales.size(x) * _opposite_pairs(len(x))
    return next(_lower_ends(evidence, x + offsets, Order.HESSIAN), None)


def from_other_starts(evidence: Evidence, order: Order) -> Point | None:
    """A run that ends on a plateau, or in a valley with no end, may have taken a wrong turn early."""
    start = evidence.scales.start
    pairs = _opposite_pairs(len(start))
    others = np.where(start == 0, 1.0, start) * np.vstack([0 * start, *(spread**pairs for spread in RESTART_SPREADS)])
    return min(_lower_ends(evidence, others, order), key=lambda end: end.value, default=None)


def _opposite_pairs(n: int) -> Array:
    half = np.random.default_rng(0).uniform(-1, 1, (RESTARTS // 2, n))
    return np.vstack([half, -half])


def _lower_ends(evidence: Evidence, starts: Array, order: Order) -> Iterator[Point]:
    problem = evidence.problem
    for x in map(problem.bounds.clip, starts if starts.shape[1] > 1 and _is_cheap(evidence) else ()):
        steps = trust_region.descend(problem, problem.evaluate(x, order), Scales.at(x), TOLERANCE)
        for end in collections.deque(steps, 1):
            gain = evidence.point.value - end.value
            if evidence.noise < gain < np.inf and gain > problem.objective.rounding_error(end.x):
                yield end


def _is_cheap(evidence: Evidence) -> bool:
    return evidence.curvature.is_dense and len(evidence.point.x) * evidence.problem.objective.work <= MAX_RESTART_WORK
