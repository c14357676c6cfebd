"""What /fit found, which its JSON, CSV and figure are made from."""

import contextlib
import functools
from dataclasses import dataclass, field

import numpy as np

from service import budget
from service.arrays import Array
from service.endpoints.answers import Answer
from service.endpoints.fit_prediction import at_rows
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_table import Data
from service.fitting.estimates import Estimates
from service.fitting.tables import Label
from service.formula.layout import Layout
from service.formula.printing import to_text
from service.limits import enforce
from service.verdict.endings import Status


@dataclass
class Batch:
    """Groups that were fitted side by side."""

    groups: Array  # their places among the labels
    rows: Array  # (row, group): places in the table, which repeat where a group is padded
    estimates: Estimates
    profiles: Array | None = None  # None also where time ran out

    def add_profiles(self, request: FitRequest) -> None:
        if "profile" in request.include:
            size = len(self.estimates.x)
            enforce("max_working_size", 2 * size * size * size * len(self.groups), "/include", "Leave profile out.")
            with contextlib.suppress(budget.OutOfTimeError):
                self.profiles = self.estimates.profile_intervals()

    @functools.cached_property
    def intervals(self) -> Array:
        return self.estimates.intervals(self.estimates.x.T, self.estimates.errors)

    @functools.cached_property
    def fitted(self) -> Array:
        stack = self.estimates.stack
        fitted: Array = stack.rows("prediction", lambda: [stack.model.prediction], self.estimates.x)[0]
        return fitted


@dataclass(slots=True)
class Group:
    """One fit. Its arrays over rows hold only the observations that were fitted."""

    label: Label | None
    status: Status
    answer: Answer
    batch: Batch
    index: int

    @property
    def rows(self) -> Array:
        """Their places in the table."""
        return self._own(self.batch.rows)

    @property
    def values(self) -> Array:
        estimates = self.batch.estimates
        return np.where(np.isfinite(estimates.values[self.index]), estimates.x[:, self.index], np.nan)

    @property
    def notes(self) -> list[Answer]:
        notes: list[Answer] = self.answer["notes"]
        return notes

    @property
    def shared(self) -> Array | None:
        """A mask of the parameters."""
        return self.batch.estimates.method.shared

    @property
    def root_weights(self) -> Array:
        return self._own(self.batch.estimates.stack.weights)

    @property
    def errors(self) -> Array:
        errors: Array = self.batch.estimates.errors[self.index]
        return errors

    @property
    def intervals(self) -> Array:
        intervals: Array = self.batch.intervals[self.index]
        return intervals

    @property
    def predictors(self) -> dict[str, Array]:
        """For a likelihood, every column that it reads."""
        stack = self.batch.estimates.stack
        return {node.param: self._own(stack.data[node.param]) for node in stack.model.predictors}

    @property
    def observed(self) -> Array | None:
        """The left side; None for a likelihood."""
        estimates = self.batch.estimates
        return self._own(estimates.stack.observed) if estimates.is_least_squares else None

    @property
    def fitted(self) -> Array:
        """For a likelihood, the logarithm of each row's."""
        return self._own(self.batch.fitted)

    @property
    def sigma(self) -> Array | None:
        estimates = self.batch.estimates
        return 1 / self._own(estimates.stack.weights) if estimates.method.known_sigma else None

    def curve(self, predictors: dict[str, Array]) -> tuple[Array, Array, Array] | None:
        """The prediction at other rows, with the low and high ends of its interval; None if the model has none."""
        estimates, own = self.batch.estimates, slice(self.index, self.index + 1)
        stack = at_rows(estimates.stack.take(own), predictors) if estimates.is_least_squares else None
        if not stack:
            return None
        values, slopes = stack.with_slopes(stack.model.prediction, estimates.x[:, own], (stack.model.rows,))
        reach = estimates.covariance[own].propagate(slopes.T)[0] * estimates.quantile[self.index]
        return values[:, 0], values[:, 0] - reach, values[:, 0] + reach

    def _own(self, array: Array) -> Array:
        return array[: self.batch.estimates.rows[self.index], ..., min(self.index, array.shape[-1] - 1)]


@dataclass
class FitResult:
    request: FitRequest
    data: Data
    layout: Layout
    groups: list[Group]  # without `by`, just one; a group with too few rows is left out
    answer: Answer = field(repr=False)

    @property
    def labels(self) -> list[str]:
        """Of the parameters' numbers."""
        return self.layout.labels()

    @property
    def observed_text(self) -> str | None:
        observed = self.groups[0].batch.estimates.stack.model.observed
        return to_text(observed) if observed else None

    def heading(self, name: str) -> str:
        """A column's header as it was written, with its unit. Any other text is returned as it is."""
        return self.data.table.heading(self.data.sources[name]) if name in self.data.sources else name

    def as_json(self) -> Answer:
        return self.answer
