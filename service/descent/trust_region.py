"""Second-order steps within a radius, for few variables: Gauss-Newton on residuals, or the exact Hessian.

Each variable is measured by the largest size that it has had in the stage, so units do not matter, and no
step leaps across a pole or onto a plateau just because the curvature is slight.
"""

import math

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent import quasi_newton
from service.descent.path import Model, Order, Path

STAGE_STEPS = 100
FIRST_RADIUS = 0.3
# Actual over predicted gain: the usual thresholds (Nocedal and Wright, algorithm 4.1).
ACCEPTABLE, POOR, GOOD = 1e-4, 0.25, 0.75
# A whole first step may be this many times the radius, and change each curvature by this factor.
BOLDEST, STEADY_CURVATURE = 100, 2
# Squaring the Jacobian is quick, and loses too many digits only past this condition number.
MOST_GRAM_CONDITION = 1e10
# Past these, squares overflow; the probe decides whether the fall has an end.
FARTHEST, LOWEST = 1e140, -1e250

# Ascending curvatures, their directions in the units of x, and the slopes along them.
Diagonal = tuple[list[float], Array, list[float]]


def _first_scale(path: Path, model: Model) -> Array:
    """Sizes; a number at 0 gets the move that would change the function as much as the best move does."""
    scale = np.abs(path.x)
    if scale.all():
        return scale
    curvature = np.abs(model.hessian.diagonal())
    gains = model.gradient**2 / curvature
    natural = np.sqrt(gains[np.isfinite(gains)].max(initial=0) / curvature)
    return np.where(scale > 0, scale, np.where((natural > 0) & (natural < np.inf), natural, path.size()))


def _diagonalise(model: Model, scale: Array, free: Array | None) -> Diagonal:
    hessian, gradient = model.hessian, model.gradient
    if free is not None:
        hessian, gradient, scale = hessian[np.ix_(free, free)], gradient[free], scale[free]
    scaled = hessian * scale * scale[:, None]
    if not math.isfinite(scaled.sum()):
        raise np.linalg.LinAlgError
    curvatures, vectors = np.linalg.eigh(scaled)
    slopes = (gradient * scale) @ vectors
    if model.jacobian is not None and curvatures[0] * MOST_GRAM_CONDITION < curvatures[-1]:
        jacobian = (model.jacobian if free is None else model.jacobian[free]) * scale[:, None]
        left, singular, right = np.linalg.svd(jacobian.T, full_matrices=False)
        singular = np.where(singular > 4 * EPSILON * singular[0], singular, 0.0)[::-1]
        curvatures, vectors, slopes = (2 * singular**2, right[::-1].T, 2 * singular * (model.residuals @ left)[::-1])
    directions = vectors * scale[:, None]
    if free is not None:
        directions, restricted = np.zeros((len(free), len(slopes))), directions
        directions[free] = restricted
    return curvatures.tolist(), directions, slopes.tolist()


def _blur(curvatures: list[float]) -> float:
    """The curvature that may be only rounding."""
    return 8 * EPSILON * len(curvatures) * max(-curvatures[0], curvatures[-1])


def _inverse(curvatures: list[float], directions: Array) -> Array:
    """Of the Hessian, without the directions that are level."""
    curved = np.array(curvatures) > _blur(curvatures)
    inverse: Array = directions[:, curved] / np.array(curvatures)[curved] @ directions[:, curved].T
    return inverse


def _within(curvatures: list[float], slopes: list[float], radius: float, value: float) -> tuple[list[float], bool]:
    """The best step of about this radius at most, by Moré and Sorensen's iteration; and whether it is Newton's."""
    # Curvature or slope that is only rounding would send the step far along a level valley.
    blur = _blur(curvatures)
    negative = curvatures[0] < -blur
    if curvatures[0] < blur:
        level = 16 * EPSILON * abs(value)
        slopes = [0.0 if abs(c) < blur and abs(s) < level else s for c, s in zip(curvatures, slopes, strict=True)]
    lifted = [c - curvatures[0] for c in curvatures] if negative else [abs(c) for c in curvatures]
    shift = max(0.0, *[abs(slope) / radius - c for c, slope in zip(lifted, slopes, strict=True)])
    for _ in range(30):
        step = [-slope / (c + shift) if slope and c + shift else 0.0 for c, slope in zip(lifted, slopes, strict=True)]
        length = math.hypot(*step)
        if length <= 1.1 * radius:
            break
        rate = sum([(part / length) ** 2 / (c + shift) for c, part in zip(lifted, step, strict=True) if part])
        shift += (length / radius - 1) / (rate or math.inf)
    if negative and not shift and length < radius:
        step[0] = radius * math.sqrt(1 - (length / radius) ** 2)
    return step, not shift and not negative


def _try_full_step(path: Path, model: Model, diagonal: Diagonal, radius: float) -> bool:
    """A function that is nearly quadratic need not creep: take Newton's step whole, if its gain is as predicted."""
    curvatures, directions, slopes = diagonal
    step = [-slope / c for c, slope in zip(curvatures, slopes, strict=True)] if curvatures[0] > 0 else []
    if not radius < math.hypot(*step) < BOLDEST * radius:
        return False
    move = directions @ step
    trial, gain = path.x + move, -model.gradient @ move / 2
    if not path.box.holds(trial) or path.is_behind_pole(trial):
        return False
    new = path.evaluate(trial, model.order)
    if not new or not abs((model.value - new.value) / gain - 1) < 1 - GOOD:
        return False
    # The value alone can agree by chance, as when the step lands on a plateau.
    ratios = (new.hessian.diagonal() / model.hessian.diagonal()).tolist()
    if steady := all(1 / STEADY_CURVATURE < ratio < STEADY_CURVATURE for ratio in ratios):
        path.move(trial, new)
    return steady


def descend(path: Path, order: Order, enough: float) -> bool:
    """Take a stage of steps. True if it came to rest, or its next step is under the relative length `enough`."""
    model = path.model(order)
    if model is None:
        return True
    scale = _first_scale(path, model)
    radius: float | None = FIRST_RADIUS * math.sqrt(len(scale))
    for count in range(STAGE_STEPS):
        budget.check()
        try:
            radius = radius and _step(path, order, scale, radius, enough, first=not count)
        except np.linalg.LinAlgError:
            return True
        size = np.abs(path.x)
        scale = np.maximum(scale, size)
        if not radius or path.value < LOWEST or size.max() > FARTHEST:
            return True
    return False


def _step(path: Path, order: Order, scale: Array, radius: float, enough: float, first: bool) -> float | None:
    """Move once, and return the next radius; None at rest."""
    model = path.model(order)
    assert model
    x, box, value = path.x, path.box, model.value
    free = ~box.blocks(x, -model.gradient) if box.bounded else None
    if free is not None and not free.any():
        return None
    curvatures, directions, slopes = _diagonalise(model, scale, free)
    if first and _try_full_step(path, model, (curvatures, directions, slopes), radius):
        return radius
    if order is Order.SECOND and path.objective.has_dear_hessian and not first:
        _, newton = _within(curvatures, slopes, radius, value)
        if newton and quasi_newton.coast(path, _inverse(curvatures, directions), scale, radius):
            return radius
    while True:
        step, newton = _within(curvatures, slopes, radius, value)
        move = directions @ step
        trial = x + move
        length = math.hypot(*step)
        gain = -sum([(slope + c * part / 2) * part for c, slope, part in zip(curvatures, slopes, step, strict=True)])
        rest = not gain > 4 * EPSILON * abs(value) or not length > 2 * EPSILON
        if free is not None:
            blocked = box.blocks(x, move) & free
            if blocked.any() and (free & ~blocked).any():
                free = free & ~blocked
                curvatures, directions, slopes = _diagonalise(model, scale, free)
                continue
            trial = box.clip(trial)
            if (trial != x + move).any():
                part, newton = (trial - x)[free], False
                gain = -part @ (model.gradient[free] + model.hessian[np.ix_(free, free)] @ part / 2)
        if newton and length * length < enough:
            size = np.where(np.abs(trial) <= 0.01 * np.abs(x), path.extent, np.abs(x))
            if (np.abs(move) <= enough * size).all():
                return None
        if rest:
            # The value can no longer show a gain, but Newton's step still gains digits of x.
            if newton and (trial != x).any():
                path.move_unless_worse(trial)
            return None
        # Most trials are accepted, so a dear model is all that is worth a look at the value first.
        promising = gain > 0 and (order == path.order or value - path.objective.value(trial) > ACCEPTABLE * gain)
        new = path.evaluate(trial, order) if promising and not path.is_behind_pole(trial) else None
        ratio = (value - new.value) / gain if new else -1.0
        if ratio < POOR:
            radius = length / 4
        elif ratio > GOOD:
            radius = max(radius, 2 * length)
        if new and ratio > ACCEPTABLE:
            path.move(trial, new)
            return radius
        budget.check()
