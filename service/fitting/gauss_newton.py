"""A stack's sum of squares with 2JᵀJ for its Hessian, which needs nothing compiled beyond the search's Jacobian.

The test for a regular minimum compares its Hessian with differences of exact gradients. A point therefore passes with
this one only if the true Hessian is close to it, as it is wherever the residuals are small or like noise.
"""

import numpy as np

from service.arrays import Array
from service.fitting.projection import gram
from service.fitting.stack import CHUNK_ROWS, Stack
from service.kernels.evaluator import Evaluator
from service.kernels.objective import Objective


class GaussNewton(Objective):
    """Of the parameters over `scales`. Column j of a batch belongs to fit j modulo their number."""

    def __init__(self, evaluator: Evaluator, stack: Stack, scales: Array):
        super().__init__(evaluator)
        self._stack, self._scales = stack, scales[:, None]

    def _linearised(self, x: Array) -> tuple[Array, Array]:
        residuals, jacobian = self._stack.linearised(x * self._scales)
        jacobian *= self._scales[..., None]
        return residuals, jacobian

    def gradients(self, points: Array) -> Array:
        stack, gradients = self._stack, np.empty(points.shape)
        step = stack.count * max(1, CHUNK_ROWS // (stack.count * stack.model.rows))
        for first in range(0, points.shape[1], step):
            gradients[:, first : first + step] = 2 * np.vecdot(*self._linearised(points[:, first : first + step]))
        return gradients

    def second_order(self, x: Array) -> tuple[Array, Array, Array]:
        residuals, jacobian = self._linearised(x.reshape(len(x), -1))
        value, gradient = np.vecdot(residuals, residuals), 2 * np.vecdot(jacobian, residuals)
        # A sum that has overflowed has no minimum, whatever its slope.
        hessian = np.where(np.isfinite(value), 2 * gram(jacobian), np.nan)
        return value.reshape(x.shape[1:]), gradient.reshape(x.shape), hessian.reshape(len(x), *x.shape)
