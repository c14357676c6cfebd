"""L-BFGS with bounds, for many variables (Nocedal and Wright, chapter 7)."""

import math

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent import krylov
from service.descent.path import Path
from service.descent.trust_region import FARTHEST, FIRST_RADIUS, LOWEST

STAGE_STEPS = 1000
MEMORY = 10
SUFFICIENT_GAIN, SUFFICIENT_FLATTENING = 1e-4, 0.9
MOST_TRIALS = 60
# Newton's step by conjugate gradients supplies the last digits more cheaply.
FINAL_STEP = 1e-11


def _metric(path: Path) -> Array:
    """An estimate of the inverse Hessian's diagonal, up to a factor."""
    stiffness = krylov.equilibrate(path.objective.exact, path.x, np.zeros(len(path.x), bool))
    known = stiffness > 0
    if not known.any():
        return np.square(path.size() / float(path.size().max()))
    metric: Array = np.where(known, np.median(stiffness[known]) / stiffness, 1.0) ** 2
    return metric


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


def _search(path: Path, direction: Array, slope: Array) -> tuple[Array, float, Array] | None:
    """A point along the clipped line that meets the Wolfe conditions, or failing that, one that is lower."""
    low, high, length = 0.0, math.inf, 1.0
    best = None
    for _ in range(MOST_TRIALS):
        budget.check()
        trial = path.box.clip(path.x + length * direction)
        move = trial - path.x
        predicted = slope @ move
        if not predicted < -EPSILON * abs(path.value) and not path.box.bounded and high < math.inf:
            break
        value, gradient = path.first_order(trial)
        projected = path.box.project(trial, gradient)
        final = projected @ move
        gains = value < path.value + SUFFICIENT_GAIN * min(predicted, 0) and math.isfinite(value + final + predicted)
        if gains and not path.is_behind_pole(trial):
            best = trial, value, gradient
            if final >= SUFFICIENT_FLATTENING * predicted or high < math.inf:
                break
            low, length = length, 4 * length
        elif best:
            break
        else:
            high = length
            vertex = predicted / (2 * (predicted - (value - path.value)))
            length = low + (high - low) * (min(max(vertex, 0.1), 0.5) if math.isfinite(vertex) else 0.1)
    return best


def descend(path: Path, enough: float) -> bool:
    """Take a stage of steps. True if it came to rest, or its step fell under the relative length `enough`."""
    metric = _metric(path)
    units = 1 / np.sqrt(metric)
    memory = _Memory(metric)
    box = path.box
    for _ in range(STAGE_STEPS):
        x, slope = path.x, box.project(path.x, path.gradient)
        if memory.count:
            direction = memory.direction(slope)
            if box.bounded:
                direction[box.blocks(x, -path.gradient) | box.blocks(x, direction)] = 0
        else:
            direction = -metric * slope
            direction *= FIRST_RADIUS * (path.size() * units).max() / np.abs(direction * units).max()
        gain = -slope @ direction
        if not math.isfinite(gain) or (memory.count and 0 < gain <= 4 * EPSILON * abs(path.value)):
            return True
        found = _search(path, direction, slope) if gain > 0 else None
        if not found:
            if not memory.count:
                return True
            memory = _Memory(metric)
            continue
        trial, value, gradient = found
        step = trial - x
        change = np.where(step == 0, 0.0, gradient - path.gradient) if box.bounded else gradient - path.gradient
        path.move(trial, (value, gradient))
        if 0 < (product := step @ change) < math.inf:
            memory.add(step, change, product)
        reach = (path.extent * units).max()
        if np.abs(step * units).max() <= max(FINAL_STEP, enough / 100) * reach or value < LOWEST or reach > FARTHEST:
            return True
    return False
