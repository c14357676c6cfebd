"""What /descent found. Values and gradients are those of the formula as written, also for a climb."""

from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from service.arrays import Array
from service.endpoints.answers import Answer
from service.endpoints.requests import DescentRequest
from service.fitting.sum_of_squares import Fit
from service.formula.layout import Layout
from service.kernels.objective import Objective
from service.problem.bounds import Bounds
from service.problem.constraints import Constraints
from service.solvers.history import History
from service.verdict.endings import Status


@dataclass(slots=True)
class RunRecord:
    status: Status
    message: str
    optimizer: str
    lr: float | str | None  # a schedule is given by its formula
    steps: int
    x: Array
    value: float
    gradient: Array
    history: History | None
    suggested_lr: float | None
    track: dict[str, Array] | None = None  # a number for each row of the history
    rates: Array | None = None  # a schedule's, likewise
    state: Answer | None = None
    constraints: list[Answer] | None = None  # how each stands at x
    violation: Array | None = None  # the largest, for each row of the history

    def known_steps(self) -> History:
        """The history; for a run that kept none, its last step alone."""
        return self.history or History(
            step=np.array([self.steps]),
            x=self.x[None],
            value=np.array([self.value]),
            gradient_norm=np.hypot.reduce(np.abs(self.gradient), keepdims=True),
        )

    def as_json(self, layout: Layout, history_rows: int | None, x: Any, gradient: Any) -> Answer:
        """`x` and `gradient` are its own, in the point's form."""
        answer: Answer = {
            "status": self.status,
            "message": self.message,
            "optimizer": self.optimizer,
            "steps": self.steps,
            "x": x,
            "value": self.value,
            "gradient": gradient,
            "history": self.history and self._history_json(self.history, layout, history_rows),
        }
        if self.constraints:
            answer["constraints"] = self.constraints
        if self.state:
            answer["state"] = self.state
        if self.lr is not None:
            answer["lr"] = self.lr
        if self.suggested_lr:
            answer["suggested_lr"] = self.suggested_lr
        return answer

    def _history_json(self, history: History, layout: Layout, max_rows: int | None) -> Answer | None:
        if max_rows == 0:
            return None
        rows = _sample(len(history.step), max_rows)
        answer: Answer = {
            "step": history.step[rows],
            "x": layout.present(history.x[rows]),
            "value": history.value[rows],
            "gradient_norm": history.gradient_norm[rows],
        }
        if self.track:
            answer["track"] = {name: values[rows] for name, values in self.track.items()}
        if self.violation is not None:
            answer["violation"] = self.violation[rows]
        return answer


def _sample(count: int, max_rows: int | None) -> Array | slice:
    """The first rows, where a stride would hide an oscillation, and then an even sample that ends with the last."""
    if max_rows is None or count <= max_rows:
        return slice(None)
    first = max_rows // 2
    rest = max_rows - first
    return np.concatenate([np.arange(first), first - 1 + np.arange(1, rest + 1) * (count - first) // rest])


@dataclass
class LocalMinimum:
    x: Array
    value: float
    count: int  # of the starts that led here
    best: bool = False  # its value cannot be told from the best


@dataclass
class DescentResult:
    request: DescentRequest
    objective: Objective
    bounds: Bounds
    runs: list[RunRecord]  # one for each of the request's `runs`, or else just one
    best: int = 0
    minima: list[LocalMinimum] = field(default_factory=list)
    fit: Fit | None = None
    formulas: Answer | None = None
    constraints: Constraints | None = None
    notes: list[Answer] = field(default_factory=list)

    @property
    def layout(self) -> Layout:
        return self.objective.compiled.layout

    @property
    def best_run(self) -> RunRecord:
        return self.runs[self.best]

    def as_json(self) -> Answer:
        layout = self.layout
        points = layout.present_each([run.x for run in self.runs])
        gradients = layout.present_each([run.gradient for run in self.runs])
        runs = list(
            map(RunRecord.as_json, self.runs, repeat(layout), repeat(self.request.history_rows), points, gradients)
        )
        answer = runs[self.best] | {"notes": self.notes}
        if self.formulas:
            answer["formulas"] = self.formulas
        if self.request.starts:
            answer["minima"] = [vars(minimum) | {"x": layout.present(minimum.x)} for minimum in self.minima]
        if self.request.runs:
            answer |= {"runs": runs, "best": self.best}
        if "variables" in self.request.include:
            answer["variables"] = layout.labels()
        if "fit" in self.request.include:
            answer |= _fit_json(self.fit, layout) if self.fit else {"fit": None}
        return answer


def _fit_json(fit: Fit, layout: Layout) -> Answer:
    labels = layout.labels()
    statistics = {
        "standard_errors": layout.present(fit.standard_errors),
        "correlations": np.ascontiguousarray(fit.correlations),
        "variables": labels,
        "degrees_of_freedom": fit.degrees_of_freedom,
        "undetermined": [labels[row] for row in np.flatnonzero(fit.undetermined)],
    }
    return {"fit": statistics, "variables": labels}


def with_history(request: DescentRequest) -> DescentRequest:
    """A figure or a table is of the history, so it has one even if the JSON is to hold none."""
    if request.history_every != 0:
        return request
    return request.model_copy(update={"history_every": None, "history_rows": 0})
