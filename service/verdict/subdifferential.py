"""The test for a minimum on a corner: zero must lie in the convex hull of the slopes round the point."""

from enum import Enum, auto

import numpy as np

from service import budget
from service.arrays import Array, unit
from service.problem.problem import Point, Problem
from service.tolerances import HULL_RADIUS, IMPRECISE, SIGNIFICANT, SLIGHT, TOLERANCE

# The hull takes about as many samples as there are variables, and a linear solve for each.
MAX_VARIABLES = 400
MAX_SAMPLES_PER_VARIABLE = 40


class Corner(Enum):
    MINIMUM = auto()
    JUMP = auto()  # the slopes on its far side say nothing about the way along its edge
    UNPROVEN = auto()


class _JumpError(Exception):
    pass


def test(problem: Problem, point: Point, scale: Array, noise: float) -> Corner:
    x, bounds, n = point.x, problem.bounds, len(scale)
    random = np.random.default_rng(0)
    generic = unit(random.standard_normal(n))

    def depth(radius: float) -> float:
        both = bounds.clip(x[:, None] + radius * np.outer(scale * generic, [1, -1]))
        return float(problem.objective.value(both).max()) - point.value

    def slope(direction: Array, radius: float = HULL_RADIUS) -> Array:
        near = problem.evaluate(bounds.clip(x + radius * scale * direction))
        scaled: Array = near.gradient * scale
        explained = radius * (np.abs(scaled).sum() + np.nansum(np.abs(point.gradient * scale))) + noise
        if problem.traits.has_jumps and abs(near.value - point.value) > SIGNIFICANT * explained:
            raise _JumpError
        return scaled

    # Unlike a pole, a real corner is deep beside the noise.
    deep = IMPRECISE * depth(SLIGHT) > noise
    if n == 1 and problem.traits.has_corners and deep:
        # With one variable there are only two ways, and the probes have tried both; this covers a jump too.
        return Corner.MINIMUM
    try:
        # A real corner keeps its slopes however close one looks.
        near, far = (np.abs(slope(generic, r) - slope(-generic, r)) for r in (HULL_RADIUS, TOLERANCE))
        if n > MAX_VARIABLES or not (deep and SIGNIFICANT * near.max() > far.max()):
            return Corner.UNPROVEN
        # The slopes of a cusp have no bound, and would hide a gentle fall along it.
        typical = depth(SLIGHT) / SLIGHT
        # So would one variable's large jump in slope, unless all that share the corner are scaled alike.
        scale = scale * np.where(SIGNIFICANT * near > far, near.max() / near, 1.0)
        slopes, weights = slope(generic)[None], np.ones(1)
        steepest = np.abs(slopes).max()
        walls = np.diag((x >= bounds.high) - 1.0 * (x <= bounds.low))[(x >= bounds.high) | (x <= bounds.low)]
        for _ in range(MAX_SAMPLES_PER_VARIABLE * (n + 1)):
            budget.check()
            nearest = weights @ slopes
            if not np.isfinite(nearest).all():
                break
            if np.abs(free := bounds.project(x, nearest)).max() <= TOLERANCE * min(steepest, SIGNIFICANT * typical):
                return Corner.MINIMUM
            # The nudge keeps samples off the corner itself, where a slope is only a convention.
            new = slope(unit(-free) + IMPRECISE * unit(random.standard_normal(n)))
            steepest = max(steepest, np.abs(new).max())
            # A bound pushes back with any force: a point far out along its normal stands for that.
            candidates = np.vstack([new, nearest + walls * 2 * n * steepest])
            slopes = np.vstack([slopes, candidates[(candidates @ nearest).argmin()]])
            slopes, weights = _nearest_to_zero(slopes, np.append(weights, 0))
    except _JumpError:
        return Corner.JUMP
    return Corner.UNPROVEN


def _nearest_to_zero(points: Array, weights: Array) -> tuple[Array, Array]:
    """Wolfe's minor cycle: the corners and weights of the nearest point of their hull, from a point in it."""
    while np.isfinite(points).all():
        shares = np.linalg.lstsq((points[1:] - points[0]).T, -points[0], rcond=None)[0]
        affine = np.append(1 - shares.sum(), shares)
        if (affine > 0).all():
            return points, affine
        ratios = np.where(affine <= 0, np.nan_to_num(weights / (weights - affine)), np.inf)
        weights = weights + ratios.min() * (affine - weights)
        kept = np.arange(len(points)) != ratios.argmin()
        points, weights = points[kept], weights[kept]
    return points, weights
