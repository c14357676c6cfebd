"""Where a Hessian is costly, go on from one by gradients alone: BFGS (Nocedal and Wright, algorithm 6.1).

There is no line search. A step that misbehaves is not taken, and the caller then computes a new Hessian.
"""

import math
from collections.abc import Iterator

import numpy as np

from service import budget
from service.arrays import Array
from service.problem.problem import Point, Problem
from service.tolerances import RESOLUTION, SLIGHT, TOLERANCE

MAX_STEPS = 100
# The least part of its predicted reduction that a step must bring.
MIN_RATIO = 0.25


def descend(problem: Problem, point: Point, inverse: Array, scale: Array, radius: float) -> Iterator[Point]:
    """Start where Newton's step, by this inverse Hessian, is within the radius."""
    for _ in range(MAX_STEPS):
        budget.check()
        step = -inverse @ point.gradient
        trial, relative = point.x + step, step / scale
        # An estimated step may be too short, so it goes well inside what the verdict asks.
        if (np.abs(step) <= SLIGHT * TOLERANCE * np.maximum(np.abs(point.x), SLIGHT * scale)).all():
            return
        if (
            not relative @ relative <= radius**2
            or not problem.bounds.holds(trial)
            or problem.crosses_pole(point, trial)
        ):
            return
        new = problem.evaluate(trial)
        change = new.gradient - point.gradient
        curvature = step @ change
        allowed = point.value + MIN_RATIO * (point.gradient @ step) / 2 + RESOLUTION * abs(point.value)
        if not (-math.inf < new.value <= allowed and 0 < curvature < math.inf):
            return
        yield (point := new)
        image = inverse @ change / curvature
        half = step[:, None] * ((1 + change @ image) / (2 * curvature) * step - image)
        inverse += half + half.T
