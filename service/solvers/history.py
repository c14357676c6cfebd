"""Keep the steps of a batch of runs, evenly thinned to a size."""

import functools
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.limits import LIMITS
from service.tolerances import HUGE

# Beside x, a row holds the step, the value and the gradient norm.
EXTRA_COLUMNS = 3
SHORT_VECTOR = 8


@dataclass
class History:
    step: Array
    x: Array
    value: Array
    gradient_norm: Array

    def ending_at(self, step: int, x: Array, value: float, gradient: Array) -> "History":
        """The rows before this step, and then the step itself."""
        earlier, last = self.step < step, (step, x, value, lengths(gradient[:, None])[0])
        columns = zip((self.step, self.x, self.value, self.gradient_norm), last, strict=True)
        return History(*(np.concatenate([column[earlier], [end]]) for column, end in columns))


def lengths(vectors: Array) -> Array:
    """Euclidean lengths along the axis before the last, also where the squares leave the range of a float."""
    # Either way, the order of the sum does not depend on how the numbers lie in memory.
    if vectors.shape[-2] <= SHORT_VECTOR:
        squares = functools.reduce(np.add, (vectors * vectors).swapaxes(0, -2))
    else:
        vectors = np.ascontiguousarray(vectors)
        squares = np.einsum("...ij,...ij->...j", vectors, vectors)
    result: Array = np.sqrt(squares)
    if not (result.min() > 1 / HUGE and result.max() < HUGE):
        extreme = ~((result > 1 / HUGE) & (result < HUGE))
        result[extreme] = np.hypot.reduce(np.abs(vectors.swapaxes(-1, -2)[extreme]), axis=1)
    return result


class HistoryTooLargeError(Exception):
    """Its argument is how many numbers the history would hold."""


@dataclass(frozen=True)
class Thinning:
    every: int | None  # None: every step that fits. 0: no history.
    numbers_per_step: int  # over all the runs of a request

    def refuse_if_past(self, steps: int) -> None:
        if self.every:
            rows = -(-steps // self.every) + 1
            if rows > 2 and rows * self.numbers_per_step > LIMITS.max_answer_size:
                raise HistoryTooLargeError(rows * self.numbers_per_step)


NO_HISTORY = Thinning(every=0, numbers_per_step=1)


class Recorder:
    """Blocks come in order from step 0, as (step, run) for numbers and (step, variable, run) for x.

    Only steps that it would not keep may be missing between them.
    """

    def __init__(self, thinning: Thinning):
        self.thinning = thinning
        self.active = thinning.every != 0
        self.stride = min(thinning.every or 1, LIMITS.max_steps)
        self._blocks: list[tuple[Array, ...]] = []
        # One more row is the last step, wherever that falls.
        self._max_rows = max(1, LIMITS.max_answer_size // thinning.numbers_per_step - 1)

    def add(self, first: int, x: Array, values: Array, norms: Array) -> None:
        last = first + len(values) - 1
        if not self.active:
            return
        self.thinning.refuse_if_past(last)
        while not self.thinning.every and last // self.stride + 1 > self._max_rows:
            self.stride *= 2
            self._blocks = [tuple(column[::2].copy() for column in self._joined())] if self._blocks else []
        kept = slice(-first % self.stride, None, self.stride)
        if len(values[kept]):
            self._blocks.append(
                tuple(column[kept].copy() if self.stride > 1 else column for column in (x, values, norms))
            )

    def history(self, run: int, steps: int, x: Array, value: float, norm: float) -> History | None:
        """The rows of one run, which ended at this step and point."""
        if not self.active:
            return None
        kept = np.arange(0, steps + self.stride, self.stride)
        kept[-1] = steps
        columns = [x[None], np.array([value]), np.array([norm])]
        if steps:
            earlier = [column[: len(kept) - 1, ..., run] for column in self._joined()]
            columns = [np.concatenate(pair) for pair in zip(earlier, columns, strict=True)]
        return History(kept, *columns)

    def _joined(self) -> tuple[Array, ...]:
        if len(self._blocks) > 1:
            self._blocks = [tuple(np.concatenate(column) for column in zip(*self._blocks, strict=True))]
        return self._blocks[0]
