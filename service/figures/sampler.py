"""Evaluate a request's formula for the backdrop of its figure, as finely as its cost allows."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import numpy as np

from service import budget
from service.arrays import Array
from service.endpoints.binding import bind
from service.endpoints.fields import Point
from service.endpoints.requests import FormulaRequest
from service.errors import RequestError
from service.formula.layout import Layout
from service.kernels.objective import Objective

T = TypeVar("T")

# Element-operations in one batch of samples: roughly a tenth of a second.
WORK_PER_BATCH = 40_000_000
FEWEST_SAMPLES = 64


class Sampler:
    """An answer is worth drawing without its backdrop, so a lack of time or room gives NaN and sets `gave_up`."""

    def __init__(self, objective: Objective | None):
        self._objective = objective
        self.gave_up = objective is None

    def attempt(self, job: Callable[[Objective], T], otherwise: T) -> T:
        if self._objective and not self.gave_up:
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
        return np.where(np.isfinite(values), values, np.nan)

    def gradients(self, points: Array) -> Array:
        """NaN where the function has no value."""
        nothing = np.full(points.shape, np.nan)
        values, gradients = self.attempt(lambda objective: objective.first_order(points), (nothing[0], nothing))
        return np.where(np.isfinite(values), gradients, np.nan)


@contextmanager
def sampling(request: FormulaRequest, point: Point, pointer: str) -> Iterator[Sampler]:
    """For use after the endpoint has run, perhaps to its deadline."""
    with budget.overtime(), ExitStack() as stack:
        objective = None
        with suppress(budget.OutOfTimeError):
            objective = stack.enter_context(bind(request, point, pointer)).exact
        yield Sampler(objective)


def layout_of(request: FormulaRequest, point: Point, pointer: str) -> Layout:
    """Ask before the endpoint runs: afterwards, no time may be left to read the formula again."""
    with bind(request, point, pointer) as objective:
        return objective.compiled.layout


def flat_rows(presented: object, count: int) -> Array:
    """`count` points, given in the form of an answer, as one row each."""
    parts = presented.values() if isinstance(presented, dict) else [presented]
    return np.hstack([np.asarray(part, float).reshape(count, -1) for part in parts])
