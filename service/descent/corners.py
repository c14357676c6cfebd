"""Settle on a minimum at which the function has a corner, and show that it is one."""

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent.path import Path

MOST_VARIABLES = 400
DILATION = 3.0
FIRST_NUDGE = 1e-4
MOST_STRIDES = 200
# Slopes are sampled this close to the point, relative to its size; their hull must come this close to zero.
HULL_RADIUS, HULL_GAP = 1e-8, 1e-6


def settle(path: Path, noise: float) -> None:
    """Shor's r-algorithm: subgradient steps in a space that is stretched along each change of the gradient."""
    n, box, origin = len(path.x), path.box, path.x
    # A number that is almost 0 may only be caught on a corner, so it keeps some of the size that it had.
    scale = np.maximum(path.size(), FIRST_NUDGE * path.extent)
    barrier = np.nan_to_num(np.abs(path.gradient * scale), posinf=0).max() or 1.0
    best = path.x, path.value, path.gradient

    def slope_at(z: Array) -> Array:
        nonlocal best
        point = origin + scale * z
        inside = box.clip(point)
        value, gradient = path.first_order(inside)
        if -np.inf < value < best[1] and np.isfinite(inside).all():
            best = inside, value, gradient
        # Outside the box, the function goes on as its value at the wall plus a steep ramp.
        slope: Array = np.where(point == inside, gradient * scale, np.sign(point - inside) * barrier)
        return slope if np.isfinite(value) else np.full(n, np.nan)

    z = FIRST_NUDGE * np.random.default_rng(0).standard_normal(n)
    slope, space, stride = slope_at(z), np.eye(n), 10 * FIRST_NUDGE
    for iteration in range(100 * n + 600):
        budget.check()
        direction = space @ _unit(slope @ space)
        if not np.isfinite(direction).all():
            break
        before, new = z, slope
        for strides in range(1, MOST_STRIDES):
            new = slope_at(z - stride * direction)
            if not np.isfinite(new).all():
                stride /= 2
                continue
            z = z - stride * direction
            stride *= 1.2 if strides > 2 else 1
            if new @ direction <= 0:
                stride *= 0.95 if strides == 1 else 1
                break
        stretch = _unit((new - slope) @ space)
        if not np.isfinite(stretch).all() or np.abs(z - before).max() < EPSILON:
            break
        space += np.outer((1 / DILATION - 1) * (space @ stretch), stretch)
        slope = new
        # One step of the history for each sweep through the dimensions.
        if iteration % n == 0 and best[1] < path.value - noise:
            path.move(best[0], best[1:])
    if best[1] < path.value - noise:
        path.move(best[0], best[1:])


def _unit(vector: Array) -> Array:
    vector = vector / np.abs(vector).max()
    result: Array = vector / np.sqrt(vector @ vector)
    return result


def is_minimum(path: Path, noise: float) -> bool:
    """Whether zero is in the convex hull of the slopes around the point, by Wolfe's nearest-point method."""
    x, box, n = path.x, path.box, len(path.x)
    scale = np.maximum(path.size(), FIRST_NUDGE * path.extent)
    random = np.random.default_rng(0)

    def sample(direction: Array, radius: float = HULL_RADIUS) -> tuple[float, Array]:
        value, gradient = path.first_order(box.clip(x + radius * scale * direction))
        return value, gradient * scale

    # A real corner keeps its slopes however close one looks; and unlike a pole, it is deep beside the noise.
    generic = _unit(random.standard_normal(n))
    jumps = [
        np.abs(sample(generic, radius)[1] - sample(-generic, radius)[1]).max()
        for radius in (HULL_RADIUS, 100 * HULL_RADIUS)
    ]
    depth = max(sample(generic, 1e-3)[0], sample(-generic, 1e-3)[0]) - path.value
    if n == 1 and path.objective.has_corners and depth > 1000 * noise:
        # With one variable there are only two ways, and the probe has tried both; this covers a jump too.
        return True
    if not (jumps[0] > 0.1 * jumps[1] and depth > 1000 * noise):
        return False
    slopes, weights = sample(generic)[1][None], np.ones(1)
    steepest = np.abs(slopes).max()
    # The slopes of a cusp have no bound, and would hide a gentle fall along it.
    typical = (max(sample(generic, 0.1)[0], sample(-generic, 0.1)[0]) - path.value) / 0.1
    walls = np.diag((x >= box.high) - 1.0 * (x <= box.low))[(x >= box.high) | (x <= box.low)]
    for _ in range(40 * n + 40):
        budget.check()
        nearest = weights @ slopes
        if not np.isfinite(nearest).all():
            return False
        if np.abs(np.where(box.blocks(x, -nearest), 0, nearest)).max() <= HULL_GAP * min(
            steepest, 10 * max(typical, depth)
        ):
            return True
        # The nudge keeps samples off the corner itself, where a slope is only a convention.
        new = sample(_unit(np.where(box.blocks(x, -nearest), 0, -nearest)) + 1e-3 * _unit(random.standard_normal(n)))[1]
        steepest = max(steepest, np.abs(new).max())
        # A bound pushes back with any force: a point far out along its normal stands for that.
        candidates = np.vstack([new, nearest + walls * 2 * n * steepest])
        slopes, weights = _nearest_to_zero(
            np.vstack([slopes, candidates[(candidates @ nearest).argmin()]]), np.append(weights, 0)
        )
    return False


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
