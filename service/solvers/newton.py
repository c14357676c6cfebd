"""Newton's steps from the verdict's own curvature, which stays accurate where a trust region's does not."""

import numpy as np

from service.arrays import EPSILON, Array
from service.problem.problem import Point
from service.solvers.trust_region import ACCEPTABLE
from service.tolerances import NEGATIVE_CURVATURE, RESOLUTION, SIGNIFICANT, SLIGHT, TOLERANCE
from service.verdict.evidence import Evidence

# At a degenerate minimum each step gains only a fixed share. Without a matrix, each is a long solve.
MAX_STEPS, MAX_MATRIX_FREE_STEPS = 100, 3
BACKTRACKING = 4.0 ** -np.arange(4)


def step(evidence: Evidence, last_gain: float) -> Point | None:
    """A step that lowers the value; or one that the value is too coarse to show, while such steps shrink."""
    problem, point, curvature = evidence.problem, evidence.point, evidence.curvature
    move, gain = curvature.step[:, 0], curvature.gain[0]
    if curvature.least[0] < -NEGATIVE_CURVATURE or not np.isfinite(move).all():
        return None
    for length in BACKTRACKING:
        x = problem.bounds.clip(point.x + length * move)
        if (x == point.x).all() or problem.crosses_pole(point, x):
            return None
        new = problem.evaluate(x, point.order)
        if not np.isfinite(new.gradient[~problem.bounds.active(x, new.gradient)].sum() + new.value):
            continue
        if point.value - new.value > max(ACCEPTABLE * length * gain, RESOLUTION * abs(point.value)):
            # A long step can land where rounding alone lowers the value.
            return new if point.value - new.value > problem.objective.rounding_error(x) or _is_short(evidence) else None
        if gain <= SIGNIFICANT * evidence.grain:
            trusted = curvature.is_dense and (curvature.least[0] > RESOLUTION or evidence.is_steady)
            shrinking = gain < (1 - SLIGHT) * last_gain and (trusted or _is_short(evidence))
            return new if shrinking and new.value <= point.value + evidence.noise else None
    return None


def _is_short(evidence: Evidence) -> bool:
    return bool((np.abs(evidence.curvature.step[:, 0]) <= SLIGHT * evidence.scales.extent).all())


def finish(evidence: Evidence) -> tuple[Point, bool]:
    """Gain the last digits of a regular minimum, keeping the curvature that was tested; and whether none are left."""
    problem, point, curvature = evidence.problem, evidence.point, evidence.curvature
    free, move, last_gain = ~curvature.held[:, 0], curvature.step[:, 0], np.inf
    inverse: Array | None = None
    if curvature.is_dense:
        axes = curvature.directions[..., 0] / np.sqrt(curvature.eigenvalues[:, 0])
        inverse = axes @ np.linalg.solve(evidence.response[0], axes.T) * free[:, None]
    while True:
        slope = np.where(free, point.gradient, 0.0)
        move = move if inverse is None else -inverse @ slope
        gain = abs(float(slope @ move)) / 2
        if (np.abs(move) <= 2 * EPSILON * np.abs(point.x)).all():
            return point, True
        if not gain < last_gain / 4:
            break
        # Steps would only creep up on a minimum at 0.
        x = np.where(np.abs(point.x + move) <= TOLERANCE**0.5 * np.abs(point.x), 0.0, point.x + move)
        new = problem.evaluate(problem.bounds.clip(x), evidence.quickest_order)
        if not (new.is_no_higher_than(point) or new.value <= point.value + evidence.noise):
            break
        point, last_gain = new, gain if inverse is not None else 0.0
    return point, gain <= EPSILON * abs(point.value) or bool((np.abs(move) <= RESOLUTION * np.abs(point.x)).all())
