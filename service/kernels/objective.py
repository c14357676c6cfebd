"""The function to minimise, with its derivatives, over a flat vector. A batch axis is last, in and out.

The plain chain rule gives NaN beside a branch that is not taken. Such a result is computed again with the guard.
"""

import functools
import math

import numpy as np

from service.arrays import EPSILON, Array
from service.formula.differentiate import RoundingBound
from service.kernels.derivatives import Derivatives
from service.kernels.evaluator import Evaluator
from service.kernels.faults import Fault, find_fault
from service.tolerances import HUGE


def needs_guard(values: Array | float, derivatives: Array) -> bool:
    """Whether a derivative is NaN where the value is moderate. Overflow makes NaN too, and no guard mends that."""
    return math.isnan(derivatives.min()) and bool((np.isnan(derivatives) & (np.abs(values) < HUGE)).any())


class Objective:
    def __init__(self, evaluator: Evaluator, sign: int = 1):
        """`sign` is -1 to maximise."""
        self.evaluator = evaluator
        self.compiled = evaluator.compiled
        self.sign = sign
        self.size = evaluator.compiled.layout.size
        self.plain = Derivatives(evaluator, sign, guarded=False)

    @functools.cached_property
    def guarded(self) -> Derivatives:
        return Derivatives(self.evaluator, self.sign, guarded=True)

    @property
    def exact(self) -> "Objective":
        return self

    @functools.cached_property
    def work(self) -> int:
        """About how many element-operations one value takes."""
        return self.plain.work

    @functools.cached_property
    def residual_count(self) -> int:
        """How many squares the function sums; 0 if it is no sum of squares."""
        return sum(node.size for node in self.plain.residual_nodes())

    def value(self, x: Array) -> Array:
        value = self.evaluator.value(x)
        return value if self.sign > 0 else -value

    def first_order(self, x: Array) -> tuple[Array, Array]:
        """Value and gradient."""
        found = self.plain.first_order(x)
        return self.guarded.first_order(x) if needs_guard(*found) else found

    def gradients(self, points: Array) -> Array:
        found = self.plain.gradients(points)
        return self.first_order(points)[1] if needs_guard(0.0, found) else found

    def second_order(self, x: Array) -> tuple[Array, Array, Array]:
        """Value, gradient and Hessian."""
        value, gradient, hessian = found = self.plain.second_order(x)
        return self.guarded.second_order(x) if needs_guard(value, hessian + gradient) else found

    def hessian_product(self, x: Array, direction: Array) -> Array:
        product = self.plain.hessian_product(x, direction)
        return self.guarded.hessian_product(x, direction) if needs_guard(0.0, product) else product

    def residuals(self, x: Array) -> tuple[Array, Array, Array]:
        """At one point: value, residuals, and the Jacobian with a row for each variable."""
        value, _, jacobian = found = self.plain.residuals(x)
        return self.guarded.residuals(x) if needs_guard(value, jacobian) else found

    def rounding_error(self, x: Array) -> float:
        """A first-order bound on the rounding error of the value; 0 where there is none, as on a singular point."""
        compiled = self.compiled
        bound = self.evaluator.routine("rounding", lambda: RoundingBound(compiled.variables).of([compiled.root]))
        error = EPSILON * float(bound(x)[0])
        return error if math.isfinite(error) else 0.0

    def fault(self, x: Array) -> Fault:
        return find_fault(self.evaluator, x)
