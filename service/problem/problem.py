"""A function with its bounds and constraints, and the points at which it has been evaluated."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from service.arrays import Array
from service.kernels.objective import Objective
from service.problem.bounds import Bounds
from service.problem.constraints import Constraints
from service.problem.traits import Traits
from service.tolerances import RESOLUTION

# A Hessian is held as a matrix up to the first number of variables, or the second if that takes this little work.
ALWAYS_DENSE, MAX_DENSE, MAX_DENSE_WORK = 30, 120, 5_000_000
MAX_JACOBIAN_SIZE = 8_000_000
# A Jacobian whose rows are this many times as long as they are many is multiplied row by row.
LONG_ROW = 2000
# Where a step is sampled if it may cross a pole: as fractions of the way to the pole, and of the whole step.
_TO_POLE, _ALONG = 1 - 16.0 ** -np.arange(1, 9), np.arange(1, 10) / 10


class Order(Enum):
    GRADIENT = auto()
    GAUSS_NEWTON = auto()  # residuals, their Jacobian, and the Hessian that these give
    HESSIAN = auto()


@dataclass(slots=True)
class Point:
    x: Array
    value: float
    gradient: Array
    order: Order = Order.GRADIENT
    hessian: Array | None = None
    residuals: Array | None = None
    jacobian: Array | None = None  # a row for each variable

    def is_no_higher_than(self, other: "Point") -> bool:
        """For a step whose gain is too small for the value to show."""
        return -math.inf < self.value <= other.value + RESOLUTION * abs(other.value)


@dataclass(frozen=True)
class Problem:
    objective: Objective
    bounds: Bounds
    constraints: Constraints | None = None

    @property
    def exact(self) -> "Problem":
        """With exact derivatives, where the request asked for differences."""
        exact = self.objective.exact
        return self if exact is self.objective else dataclasses.replace(self, objective=exact)

    @functools.cached_property
    def traits(self) -> Traits:
        return Traits(self.objective.evaluator)

    @functools.cached_property
    def is_dense(self) -> bool:
        n = self.objective.size
        return n <= ALWAYS_DENSE or (n <= MAX_DENSE and n * self.objective.work <= MAX_DENSE_WORK)

    @property
    def has_jacobian(self) -> bool:
        """Whether it is a sum of squares whose Jacobian is small enough to hold."""
        return self.is_dense and 0 < self.objective.residual_count * self.objective.size <= MAX_JACOBIAN_SIZE

    def evaluate(self, x: Array, order: Order = Order.GRADIENT) -> Point:
        if order is Order.GRADIENT:
            value, gradient = self.objective.first_order(x)
            return Point(x, float(value), gradient)
        if order is Order.HESSIAN:
            value, gradient, hessian = self.objective.second_order(x)
            return Point(x, float(value), gradient, order, hessian)
        value, residuals, jacobian = self.objective.residuals(x)
        return Point(x, float(value), 2 * (jacobian @ residuals), order, 2 * _gram(jacobian), residuals, jacobian)

    def has_model(self, point: Point) -> bool:
        """Whether the point has a finite quadratic model, in the variables that are free to move."""
        if point.hessian is None:
            return False
        if math.isfinite(point.value + point.hessian.sum() + point.gradient @ point.x):
            return True
        free = ~self.bounds.active(point.x, point.gradient)
        parts = (point.value, point.x, point.gradient[free], point.hessian[np.ix_(free, free)])
        return all(np.isfinite(part).all() for part in parts)

    def crosses_pole(self, point: Point, trial: Array) -> bool:
        """Whether the way to `trial` climbs a pole, beyond which the function may fall without limit."""
        # Squares cannot fall so, and a fit often needs to cross.
        if self.objective.exact.residual_count or not self.traits.has_poles:
            return False
        here, there = self.traits.pole_distances(point.x), self.traits.pole_distances(trial)
        crossed = here * there < 0
        if not crossed.any():
            return False
        fractions = np.concatenate([(here / (here - there))[crossed].min() * _TO_POLE, _ALONG])
        return any(self.objective.value(point.x + part * (trial - point.x)) > point.value for part in fractions)


def _gram(rows: Array) -> Array:
    if rows.shape[1] < LONG_ROW * len(rows):
        return rows @ rows.T
    # On a few long rows, a matrix product spends most of its time in repacking them.
    gram = np.empty((len(rows), len(rows)))
    for i, row in enumerate(rows):
        gram[i, i:] = gram[i:, i] = rows[i:] @ row
    return gram
