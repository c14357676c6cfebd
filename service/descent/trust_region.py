"""Second-order steps within a radius, for few variables: Gauss-Newton on residuals, or the exact Hessian.

Each variable is measured by the largest size that it has had in the stage, so units do not matter, and no
step leaps across a pole or onto a plateau just because the curvature is slight.
"""

import math
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent.path import Path

STAGE_STEPS = 100
FIRST_RADIUS = 0.3
# Actual over predicted gain: the usual thresholds (Nocedal and Wright, algorithm 4.1).
ACCEPTABLE, POOR, GOOD = 1e-4, 0.25, 0.75
# Squaring the Jacobian is quick, and loses too many digits only past this condition number.
MOST_GRAM_CONDITION = 1e10
# Past these, squares overflow; the probe decides whether the fall has an end.
FARTHEST, LOWEST = 1e140, -1e250
# A step this short, and this much shorter than the last, leaves an error that is below rounding.
FINAL_STEP, FINAL_SHRINKAGE = 1e-8, 0.01


@dataclass
class Model:
    value: float
    gradient: Array
    hessian: Array
    residuals: Array | None = None
    jacobian: Array | None = None


def _evaluate(path: Path, x: Array, least_squares: bool) -> Model | None:
    """None where the function or a derivative that matters is not finite."""
    if least_squares:
        value, residuals, jacobian = path.objective.residuals(x)
        model = Model(float(value), 2 * (jacobian @ residuals), 2 * (jacobian @ jacobian.T), residuals, jacobian)
    else:
        value, gradient, hessian = path.objective.second_order(x)
        model = Model(float(value), gradient, hessian)
    if math.isfinite(model.value + model.hessian.sum() + model.gradient.sum()):
        return model
    if not math.isfinite(model.value):
        return None
    if path.guard():
        return _evaluate(path, x, least_squares)
    free = ~path.box.blocks(x, -model.gradient)
    sound = np.isfinite(model.gradient[free]).all() and np.isfinite(model.hessian[np.ix_(free, free)]).all()
    return model if sound else None


def _first_scale(path: Path, model: Model) -> Array:
    """Sizes; a number at 0 gets the move that would change the function as much as the best move does."""
    scale = np.abs(path.x)
    if scale.all():
        return scale
    curvature = np.abs(model.hessian.diagonal())
    gains = model.gradient**2 / curvature
    natural = np.sqrt(gains[np.isfinite(gains)].max(initial=0) / curvature)
    return np.where(scale > 0, scale, np.where((natural > 0) & (natural < np.inf), natural, path.size()))


def _diagonalise(model: Model, scale: Array, free: Array | None) -> tuple[list[float], Array, list[float]]:
    """Ascending curvatures, their directions in the units of x, and the slopes along them."""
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


def _within(curvatures: list[float], slopes: list[float], radius: float, value: float) -> tuple[list[float], bool]:
    """The best step of about this radius at most, by Moré and Sorensen's iteration; and whether it is Newton's."""
    # Curvature or slope that is only rounding would send the step far along a level valley.
    blur = 8 * EPSILON * len(slopes) * max(-curvatures[0], curvatures[-1])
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


def descend(path: Path, least_squares: bool, enough: float) -> bool:
    """Take a stage of steps. True if it came to rest, or its step fell under the relative length `enough`."""
    model = _evaluate(path, path.x, least_squares)
    if model is None:
        return True
    scale = _first_scale(path, model)
    radius = FIRST_RADIUS * (math.hypot(*(path.x / scale)) if path.x.all() else math.sqrt(len(scale)))
    previous = 0.0
    for _ in range(STAGE_STEPS):
        budget.check()
        try:
            moved = _step(path, model, scale, radius, previous)
        except np.linalg.LinAlgError:
            return True
        if moved is None:
            return True
        model, radius, previous = moved
        size = np.abs(path.x)
        scale = np.maximum(scale, size)
        if previous and previous <= enough * (size / scale).min():
            return True
        if path.value < LOWEST or size.max() > FARTHEST:
            return True
    return False


def _step(path: Path, model: Model, scale: Array, radius: float, previous: float) -> tuple[Model, float, float] | None:
    """Move once. Returns the new model, the radius, and the length of a full Newton step or 0; None at rest."""
    x, box, value = path.x, path.box, model.value
    free = ~box.blocks(x, -model.gradient) if box.bounded else None
    if free is not None and not free.any():
        return None
    curvatures, directions, slopes = _diagonalise(model, scale, free)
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
        if rest or (newton and length < min(FINAL_STEP, FINAL_SHRINKAGE * previous)):
            _take_last_step(path, trial, newton)
            return None
        # A quick formula gives its derivatives with its value for little more; most trials are accepted.
        least_squares = model.jacobian is not None
        eager = least_squares or len(x) <= 3
        promising = gain > 0 and (eager or value - path.objective.value(trial) > ACCEPTABLE * gain)
        new = _evaluate(path, trial, least_squares) if promising and not path.is_behind_pole(trial) else None
        ratio = (value - new.value) / gain if new else -1.0
        if ratio < POOR:
            radius = length / 4
        elif ratio > GOOD:
            radius = max(radius, 2 * length)
        if new and ratio > ACCEPTABLE:
            path.move(trial, (new.value, new.gradient))
            return new, radius, length * newton
        budget.check()


def _take_last_step(path: Path, trial: Array, newton: bool) -> None:
    """The value can no longer show a gain, but Newton's step still gains digits of x."""
    if newton and (trial != path.x).any():
        value, gradient = path.first_order(trial)
        if value <= path.value + 64 * EPSILON * abs(path.value):
            path.move(trial, (value, gradient))
