"""Where a Hessian is dear, go on from one by gradients alone: BFGS (Nocedal and Wright, algorithm 6.1).

There is no line search. A step that misbehaves is not taken, and the caller then computes a new Hessian.
"""

import math

import numpy as np

from service import budget
from service.arrays import Array
from service.descent.path import ROUNDING, Path

MOST_STEPS = 100
# The least part of its predicted gain that a step must bring.
LEAST_RATIO = 0.25
# Relative to the size of x: well inside what the verdict asks, since an estimated step may be too short.
FINAL_STEP = 1e-8


def coast(path: Path, inverse: Array, scale: Array, radius: float) -> bool:
    """Start where Newton's step, by this inverse Hessian, is within the radius. True if it moved."""
    first = path.steps
    for _ in range(MOST_STEPS):
        budget.check()
        x, slope = path.x, path.gradient
        step = -inverse @ slope
        trial, relative = x + step, step / scale
        if (np.abs(step) <= FINAL_STEP * np.maximum(np.abs(x), 1e-3 * scale)).all():
            break
        if not relative @ relative <= radius**2 or not path.box.holds(trial) or path.is_behind_pole(trial):
            break
        value, gradient = path.first_order(trial)
        change = gradient - slope
        bend = step @ change
        allowed = path.value + LEAST_RATIO * (slope @ step) / 2 + ROUNDING * abs(path.value)
        if not (-math.inf < value <= allowed and 0 < bend < math.inf):
            break
        path.move(trial, (value, gradient))
        image = inverse @ change / bend
        half = step[:, None] * ((1 + change @ image) / (2 * bend) * step - image)
        inverse += half + half.T
    return path.steps > first
