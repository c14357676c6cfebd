"""Where a self-tuning run stands. Its methods propose points; this records them and decides when to stop."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent.box import Box
from service.descent.history import Recorder, lengths
from service.descent.verdict import Ending, Run
from service.kernels.objective import Objective

BUFFER_WORK = 1_000_000
BUFFER_ROWS = 32
# Past this, the trail holds the largest of x's numbers instead of all of them.
LONGEST_TRAIL_POINT = 200
LONGEST_TRAIL = 2000
# A Jacobian whose rows are this many times as long as they are many is multiplied row by row.
LONG_ROW = 2000
# A value that rises by no more than this fraction may only seem to.
ROUNDING = 1024 * EPSILON
APPROACH = 1 - 16.0 ** -np.arange(1, 9)


class OutOfStepsError(Exception):
    pass


class Order(Enum):
    FIRST = auto()
    SQUARES = auto()  # the Gauss-Newton Hessian, from residuals
    SECOND = auto()


@dataclass
class Model:
    value: float
    gradient: Array
    order: Order
    hessian: Array
    residuals: Array | None = None
    jacobian: Array | None = None


def _gram(rows: Array) -> Array:
    if rows.shape[1] < LONG_ROW * len(rows):
        return rows @ rows.T
    # On a few long rows, a matrix product spends most of its time in repacking them.
    gram = np.empty((len(rows), len(rows)))
    for i, row in enumerate(rows):
        gram[i, i:] = gram[i:, i] = rows[i:] @ row
    return gram


class Path:
    def __init__(self, objective: Objective, box: Box, start: Array, most_steps: int, recorder: Recorder):
        self.objective = objective
        self.box = box
        self.most_steps = most_steps
        self.steps = -1
        self.x = start
        self._model: Model | None = None
        self.extent = np.abs(start)  # the largest size that each number has had
        self.trail: list[tuple[float, Array]] = []
        self._recorder = recorder
        self._buffer: list[tuple[Array, float, Array]] = []
        # What to evaluate at a new point: if the steps need a quick model anyway, the gradient comes from that.
        self.order = Order.FIRST
        if objective is objective.exact and objective.has_quick_jacobian:
            self.order = Order.SQUARES
        elif objective is objective.exact and objective.has_quick_hessian:
            self.order = Order.SECOND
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
        self.objective = objective.with_guard()
        return True

    def evaluate(self, x: Array, order: Order) -> Model | None:
        """None where the function, or a derivative that matters, is not finite."""
        if order is Order.SQUARES:
            value, residuals, jacobian = self.objective.residuals(x)
            model = Model(float(value), 2 * (jacobian @ residuals), order, 2 * _gram(jacobian), residuals, jacobian)
        else:
            value, gradient, hessian = self.objective.second_order(x)
            model = Model(float(value), gradient, order, hessian)
        if math.isfinite(model.value + model.hessian.sum() + model.gradient @ x):
            return model
        if not math.isfinite(model.value) or not np.isfinite(x).all():
            return None
        if self.guard():
            return self.evaluate(x, order)
        free = ~self.box.blocks(x, -model.gradient)
        sound = np.isfinite(model.gradient[free]).all() and np.isfinite(model.hessian[np.ix_(free, free)]).all()
        return model if sound else None

    def model(self, order: Order) -> Model | None:
        """At the present point."""
        if not self._model or self._model.order is not order:
            self._model = self.evaluate(self.x, order)
        return self._model

    def use_exact_derivatives(self) -> bool:
        """False if it already does."""
        switched = self.objective is not self.objective.exact
        self.objective, self._model = self.objective.exact, None if switched else self._model
        return switched

    def _look(self, x: Array) -> Model | tuple[float, Array]:
        return (self.order is not Order.FIRST and self.evaluate(x, self.order)) or self.first_order(x)

    def move_unless_worse(self, x: Array) -> bool:
        """For a step whose gain is below rounding."""
        if not np.isfinite(x).all():
            return False
        known = self._look(x)
        no_worse = (known.value if isinstance(known, Model) else known[0]) <= self.value + ROUNDING * abs(self.value)
        if no_worse:
            self.move(x, known)
        return no_worse

    def move(self, x: Array, known: Model | tuple[float, Array] | None = None) -> None:
        """Step to `x`, whose model, or value and gradient, may be `known`."""
        if self.steps >= self.most_steps:
            raise OutOfStepsError
        known = known or self._look(x)
        self._model = known if isinstance(known, Model) else None
        self.value, self.gradient = (known.value, known.gradient) if isinstance(known, Model) else known
        self.x = x
        self.steps += 1
        size = np.abs(x)
        self.extent = np.maximum(self.extent, size)
        self.trail.append((self.value, size if len(x) <= LONGEST_TRAIL_POINT else size.max(keepdims=True)))
        if len(self.trail) > LONGEST_TRAIL:
            del self.trail[2:-1:2]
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
            norms = lengths(gradients)
            self._norm = float(norms[-1, 0])
            self._recorder.add(x, values, norms)
            budget.report(self.steps, self.objective.sign * self.value, self._norm)
