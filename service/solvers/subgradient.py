"""Shor's r-algorithm, for corners: subgradient steps in a space that is stretched along each change of the gradient."""

from collections.abc import Iterator

import numpy as np

from service import budget
from service.arrays import EPSILON, Array, unit
from service.problem.problem import Point, Problem

# The parameters that Shor recommends: the dilation, and how a stride grows in a long search and shrinks in a short one.
DILATION, GROWTH, SHRINKAGE = 3.0, 1.2, 0.95
FIRST_STRIDE = 1e-3
MAX_STRIDES = 200
ITERATIONS_PER_VARIABLE = 100


def descend(problem: Problem, point: Point, scale: Array, noise: float) -> Iterator[Point]:
    """Yields the best point so far, at most once for each sweep through the dimensions."""
    n, origin, best = len(scale), point.x, point
    barrier = np.nan_to_num(np.abs(point.gradient * scale), posinf=0).max() or 1.0

    def slope_at(z: Array) -> Array:
        nonlocal best
        x = origin + scale * z
        inside = problem.evaluate(problem.bounds.clip(x))
        if -np.inf < inside.value < best.value and np.isfinite(inside.x).all():
            best = inside
        # Outside the bounds, the function goes on as its value at the wall plus a steep ramp.
        slope: Array = np.where(x == inside.x, inside.gradient * scale, np.sign(x - inside.x) * barrier)
        return slope if np.isfinite(inside.value) else np.full(n, np.nan)

    z = FIRST_STRIDE * unit(np.random.default_rng(0).standard_normal(n)) / DILATION
    slope, space, stride = slope_at(z), np.eye(n), FIRST_STRIDE
    for iteration in range(ITERATIONS_PER_VARIABLE * (n + 6)):
        budget.check()
        direction = space @ unit(slope @ space)
        if not np.isfinite(direction).all():
            break
        before, new = z, slope
        for strides in range(1, MAX_STRIDES):
            new = slope_at(z - stride * direction)
            if not np.isfinite(new).all():
                stride /= 2
                continue
            z = z - stride * direction
            stride *= GROWTH if strides > 2 else 1
            if new @ direction <= 0:
                stride *= SHRINKAGE if strides == 1 else 1
                break
        stretch = unit((new - slope) @ space)
        if not np.isfinite(stretch).all() or np.abs(z - before).max() < EPSILON:
            break
        space += np.outer((1 / DILATION - 1) * (space @ stretch), stretch)
        slope = new
        if iteration % n == 0 and best.value < point.value - noise:
            yield (point := best)
    if best.value < point.value - noise:
        yield best
