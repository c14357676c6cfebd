"""Evaluate a request's formula, as written, for the backdrop of its figure, as finely as its cost allows."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from service import budget
from service.arrays import Array
from service.errors import RequestError
from service.formula.graph import walk
from service.kernels.objective import Objective
from service.problem.constraints import Constraints

T = TypeVar("T")

# Element-operations in one batch of samples: roughly a tenth of a second.
WORK_PER_BATCH = 40_000_000
MIN_SAMPLES = 64


class Sampler:
    """An answer is worth drawing without its backdrop, so a lack of time or room gives NaN and sets `gave_up`."""

    def __init__(self, objective: Objective, constraints: Constraints | None = None, quantity: str = "value"):
        """Equations have no function, so their `quantity` is the violation."""
        self._objective = objective.exact
        self.constraints, self.quantity = constraints, quantity
        self.gave_up = False

    def attempt(self, job: Callable[[Objective], T], otherwise: T) -> T:
        if not self.gave_up:
            try:
                return job(self._objective)
            except (budget.OutOfTimeError, RequestError):
                self.gave_up = True
        return otherwise

    def affordable(self, wanted: int) -> int:
        work = self.attempt(lambda objective: objective.work, WORK_PER_BATCH)
        if self.constraints:
            # The rows are all held at once, so they count for more than their arithmetic.
            work += sum(node.size for node in walk(self.constraints.nodes)) + 10 * self.constraints.count
        return min(wanted, max(MIN_SAMPLES, WORK_PER_BATCH // work))

    def values(self, points: Array) -> Array:
        def evaluate(objective: Objective) -> Array:
            if self.constraints and self.quantity == "violation":
                return self.constraints.violation(points)
            return objective.sign * objective.value(points)

        values = self.attempt(evaluate, np.full(points.shape[1], np.nan))
        return np.where(np.isfinite(values), values, np.nan)

    def constraint_rows(self, points: Array) -> Array | None:
        return self.attempt(lambda _: self.constraints.values(points) if self.constraints else None, None)

    def gradients(self, points: Array) -> Array:
        """NaN where the function has no value."""
        nothing = np.full(points.shape, np.nan)
        values, gradients = self.attempt(lambda objective: objective.first_order(points), (nothing[0], nothing))
        return np.where(np.isfinite(values), self._objective.sign * gradients, np.nan)
