"""Derivatives by central differences, (f(x+h) - f(x-h)) / 2h, computed as the textbook computes them."""

from collections.abc import Callable

import numpy as np

from service.arrays import Array
from service.kernels.derivatives import Derivatives
from service.kernels.objective import Objective

# Numbers in one batch of shifted points.
BATCH_SIZE = 1_000_000


def differences(function: Callable[[Array], Array], x: Array, h: float) -> Array:
    """The slope along each axis of `x`, as a new axis just before the batch axis of `function`'s result."""
    points = x.reshape(len(x), -1)
    n, count = points.shape
    slopes = []
    width = max(1, BATCH_SIZE // (2 * points.size))
    for first in range(0, n, width):
        axes = np.arange(first, min(first + width, n))
        shifted = np.tile(points[:, None, None, :], (1, 2, len(axes), 1))
        shifted[axes, 0, axes - first] += h
        shifted[axes, 1, axes - first] -= h
        values = function(shifted.reshape(n, -1))
        values = values.reshape(*values.shape[:-1], 2, len(axes), count)
        slopes.append((values[..., 0, :, :] - values[..., 1, :, :]) / (2 * h))
    joined = np.concatenate(slopes, axis=-2)
    return joined if x.ndim == 2 else joined[..., 0]


class _Differences(Derivatives):
    symbolic = False

    def __init__(self, exact: Objective, h: float):
        super().__init__(exact.evaluator, exact.sign, guarded=False)
        self._value = exact.value
        self._h = h

    def first_order(self, x: Array) -> tuple[Array, Array]:
        return self._value(x), self._gradient(x)

    def second_order(self, x: Array) -> tuple[Array, Array, Array]:
        hessian = differences(self._gradient, x, self._h)
        return *self.first_order(x), (hessian + hessian.swapaxes(0, 1)) / 2

    def _gradient(self, x: Array) -> Array:
        return differences(self._value, x, self._h)


class CentralObjective(Objective):
    def __init__(self, exact: Objective, h: float):
        super().__init__(exact.evaluator, exact.sign)
        self._exact = exact
        self.h = h
        self.plain = self.guarded = _Differences(exact, h)
        self.residual_count = 0

    @property
    def exact(self) -> Objective:
        return self._exact
