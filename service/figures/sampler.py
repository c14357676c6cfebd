"""Evaluate a request's formula, as written, for the backdrop of its figure, as finely as its cost allows."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from service import budget
from service.arrays import Array
from service.errors import RequestError
from service.kernels.objective import Objective

T = TypeVar("T")

# Element-operations in one batch of samples: roughly a tenth of a second.
WORK_PER_BATCH = 40_000_000
FEWEST_SAMPLES = 64


class Sampler:
    """An answer is worth drawing without its backdrop, so a lack of time or room gives NaN and sets `gave_up`."""

    def __init__(self, objective: Objective):
        self._objective = objective.exact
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
        return min(wanted, max(FEWEST_SAMPLES, WORK_PER_BATCH // work))

    def values(self, points: Array) -> Array:
        values = self.attempt(lambda objective: objective.value(points), np.full(points.shape[1], np.nan))
        return np.where(np.isfinite(values), self._objective.sign * values, np.nan)

    def gradients(self, points: Array) -> Array:
        """NaN where the function has no value."""
        nothing = np.full(points.shape, np.nan)
        values, gradients = self.attempt(lambda objective: objective.first_order(points), (nothing[0], nothing))
        return np.where(np.isfinite(values), self._objective.sign * gradients, np.nan)
