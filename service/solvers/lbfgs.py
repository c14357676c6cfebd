"""L-BFGS with bounds, for many variables (Nocedal and Wright, chapter 7)."""

import math

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.problem import krylov
from service.problem.problem import Point, Problem
from service.problem.scales import Scales
from service.solvers.trust_region import FIRST_RADIUS, Stage
from service.tolerances import HUGE, SETTLED, SLIGHT

STAGE_STEPS = 1000
MEMORY = 10
# The Wolfe conditions' usual constants.
SUFFICIENT_DECREASE, SUFFICIENT_CURVATURE = 1e-4, 0.9
MAX_TRIALS = 60


class _Memory:
    """The last steps and the gradient's changes, as the rows of a ring.

    The two loops of the usual recursion are triangular solves (Byrd, Nocedal and Schnabel, 1994). Keeping that
    triangle's inverse turns them into a few matrix products.
    """

    def __init__(self, metric: Array):
        self.metric = metric
        self.steps, self.changes = np.zeros((2, MEMORY, len(metric)))
        self.products = np.zeros(MEMORY)
        self.inverse = np.zeros((MEMORY, MEMORY))
        self.factor = 0.0
        self.count = 0

    def add(self, step: Array, change: Array, product: float) -> None:
        row, inverse = self.count % MEMORY, self.inverse
        self.count += 1
        self.steps[row], self.changes[row], self.products[row] = step, change, product
        inverse[row] = inverse[:, row] = 0
        inverse[:, row] = inverse @ (self.steps @ change) / -product
        inverse[row, row] = 1 / product
        self.factor = product / (change @ (self.metric * change))

    def direction(self, slope: Array) -> Array:
        shares = self.inverse @ (self.steps @ slope)
        direction: Array = (shares @ self.changes - slope) * self.metric * self.factor
        direction -= (self.products * shares + self.changes @ direction) @ self.inverse @ self.steps
        return direction


def descend(problem: Problem, point: Point, scales: Scales, tolerance: float) -> Stage:
    """It rests early when its step is well within the tolerance. Conjugate gradients supply the last digits."""
    bounds, size = problem.bounds, scales.size(point.x)
    metric = _metric(problem, point.x, size)
    units = 1 / np.sqrt(metric)
    memory, extent = _Memory(metric), (scales.extent * units).max()
    for _ in range(STAGE_STEPS):
        x, slope = point.x, bounds.project(point.x, point.gradient)
        if memory.count:
            direction = memory.direction(slope)
            if bounds.bounded:
                direction[bounds.active(x, point.gradient) | bounds.blocks(x, direction)] = 0
        else:
            direction = -metric * slope
            direction *= FIRST_RADIUS * (scales.size(x) * units).max() / np.abs(direction * units).max()
        gain = -slope @ direction
        if not math.isfinite(gain) or (memory.count and 0 < gain <= 4 * EPSILON * abs(point.value)):
            return True
        new = _line_search(problem, point, direction, slope) if gain > 0 else None
        if not new:
            if not memory.count:
                return True
            memory = _Memory(metric)
            continue
        step, change = new.x - x, new.gradient - point.gradient
        change = np.where(step == 0, 0.0, change) if bounds.bounded else change
        yield (point := new)
        if 0 < (product := step @ change) < math.inf:
            memory.add(step, change, product)
        extent = max(extent, np.abs(point.x * units).max())
        shortest = max(SETTLED, SLIGHT * tolerance) * extent
        if np.abs(step * units).max() <= shortest or point.value < -HUGE or extent > HUGE:
            return True
    return False


def _metric(problem: Problem, x: Array, size: Array) -> Array:
    """An estimate of the inverse Hessian's diagonal, up to a factor."""
    stiffness = krylov.equilibrate(problem.objective, x, np.zeros(len(x), bool))
    known = stiffness > 0
    if not known.any():
        return np.square(size / float(size.max()))
    metric: Array = np.where(known, np.median(stiffness[known]) / stiffness, 1.0) ** 2
    return metric


def _line_search(problem: Problem, point: Point, direction: Array, slope: Array) -> Point | None:
    """A point along the clipped line that meets the Wolfe conditions, or failing that, one that is lower."""
    bounds, best = problem.bounds, None
    low, high, length = 0.0, math.inf, 1.0
    for _ in range(MAX_TRIALS):
        budget.check()
        trial = bounds.clip(point.x + length * direction)
        move = trial - point.x
        predicted = slope @ move
        if not predicted < -EPSILON * abs(point.value) and not bounds.bounded and high < math.inf:
            break
        new = problem.evaluate(trial)
        final = bounds.project(trial, new.gradient) @ move
        gains = new.value < point.value + SUFFICIENT_DECREASE * min(predicted, 0)
        if gains and math.isfinite(new.value + final + predicted) and not problem.crosses_pole(point, trial):
            best = new
            if final >= SUFFICIENT_CURVATURE * predicted or high < math.inf:
                break
            low, length = length, 4 * length
        elif best:
            break
        else:
            high = length
            vertex = predicted / (2 * (predicted - (new.value - point.value)))
            length = low + (high - low) * (min(max(vertex, 0.1), 0.5) if math.isfinite(vertex) else 0.1)
    return best
