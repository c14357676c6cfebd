"""Where a self-tuning run stands. Its methods propose points; this records them and decides when to stop."""

import numpy as np

from service import budget
from service.arrays import Array
from service.descent.box import Box
from service.descent.history import Recorder, lengths
from service.descent.verdict import Ending, Run
from service.kernels.objective import Objective

BUFFER_WORK = 1_000_000
BUFFER_ROWS = 32
# Past this, the trail holds the largest of x's numbers instead of all of them.
LONGEST_TRAIL_POINT = 200
APPROACH = 1 - 16.0 ** -np.arange(1, 9)


class OutOfStepsError(Exception):
    pass


class Path:
    def __init__(self, objective: Objective, box: Box, start: Array, most_steps: int, recorder: Recorder):
        self.objective = objective
        self.box = box
        self.most_steps = most_steps
        self.steps = -1
        self.extent = np.abs(start)  # the largest size that each number has had
        self.trail: list[tuple[float, Array]] = []
        self._recorder = recorder
        self._buffer: list[tuple[Array, float, Array]] = []
        self.move(start)

    def first_order(self, x: Array) -> tuple[float, Array]:
        value, gradient = self.objective.first_order(x)
        if np.isfinite(value) and not np.isfinite(gradient).all() and self.guard():
            return self.first_order(x)
        return float(value), gradient

    def guard(self) -> bool:
        """Switch to derivatives that pass NaN in unused branches; False if there is nothing to switch to."""
        objective = self.objective
        if objective.guarded or objective is not objective.exact:
            return False
        self.objective = Objective(objective.evaluator, objective.sign, guarded=True)
        return True

    def move(self, x: Array, known: tuple[float, Array] | None = None) -> None:
        """Step to `x`, whose value and gradient may be `known`."""
        if self.steps >= self.most_steps:
            raise OutOfStepsError
        self.value, self.gradient = known or self.first_order(x)
        self.x = x
        self.steps += 1
        size = np.abs(x)
        self.extent = np.maximum(self.extent, size)
        self.trail.append((self.value, size if len(x) <= LONGEST_TRAIL_POINT else size.max(keepdims=True)))
        self._buffer.append((x, self.value, self.gradient))
        if len(self._buffer) == BUFFER_ROWS or len(self._buffer) * self.objective.work > BUFFER_WORK:
            self._flush()

    def is_behind_pole(self, trial: Array) -> bool:
        """Whether the way to `trial` climbs a pole. Beyond one lies another branch, not the minimum that is wanted."""
        objective = self.objective
        if not objective.may_hide_poles:
            return False
        here, there = objective.singular_distances(self.x), objective.singular_distances(trial)
        crossed = here * there < 0
        if not crossed.any():
            return False
        first = (here / (here - there))[crossed].min()
        fractions = np.concatenate([first * APPROACH, np.linspace(0.1, 0.9, 9)])
        return any(objective.value(self.x + part * (trial - self.x)) > self.value for part in fractions)

    def size(self) -> Array:
        """A length for each number: its size; at 0, the size it has had; failing that, 1."""
        return np.where(self.x != 0, np.abs(self.x), np.where(self.extent > 0, self.extent, 1.0))

    def finish(self, ending: Ending) -> Run:
        history = None
        if self._recorder.active:
            self._flush()
            history = self._recorder.history(0, self.steps, self.x, self.value, self._norm)
        return Run(ending, self.steps, self.x, self.value, self.gradient, history)

    def _flush(self) -> None:
        if self._buffer:
            x, values, gradients = (np.array(column)[..., None] for column in zip(*self._buffer, strict=True))
            self._buffer.clear()
            norms = lengths(gradients, 1)
            self._norm = float(norms[-1, 0])
            self._recorder.add(x, values, norms)
            budget.report(self.steps, self.objective.sign * self.value, self._norm)
