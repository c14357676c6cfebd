"""What the loop keeps of a batch of runs for their verdict. The last axis runs over the runs."""

import numpy as np

from service.arrays import Array
from service.kernels.stepping import Block
from service.problem.scales import Scales

# The first steps show how far each variable strays on the way down. The last values, and the very last
# points, show whether a run grows or swings.
HEAD, TAIL, TAIL_POINTS = 8, 32, 4


class Stop:
    """Why a run ended. Not an enum, which NumPy is slow to compare with."""

    STEPS, NOT_FINITE, TOLERANCE, TIME, REST = range(5)


class Trace:
    def __init__(self, start: Block):
        """`start` has one row."""
        self.start_x, self.start_value, self.start_gradient = start.x[0], start.values[0], start.gradients[0]
        self.x, self.value, self.gradient = self.start_x.copy(), self.start_value.copy(), self.start_gradient.copy()
        self.second_value = self.start_value
        self.stop = np.full(len(self.value), Stop.STEPS)
        self.steps = np.zeros(len(self.value), int)
        self.scales = Scales.at(self.start_x)
        self.memory = None if start.memory is None else start.memory[0].copy()
        self.beyond = self.x.copy()  # the point that was not finite, or whose value was not
        self.tail_x, self.tail_values, self.tail_norms = start.x[:0], start.values[:0], start.values[:0]

    def advance(self, block: Block, first: int, kept: Array) -> None:
        """Each run keeps so many of the block's rows, of which the first is at this step."""
        # Picking a row for each run is many times slower than taking one row for all.
        together = kept.min() == len(block.values)
        runs = slice(None) if together else kept.nonzero()[0]
        last = len(block.values) - 1 if together else kept[runs] - 1
        self.steps[runs] = first + last
        self.value[runs] = block.values[last, runs]
        for own, rows in (self.x, block.x), (self.gradient, block.gradients), (self.memory, block.memory):
            if own is not None and rows is not None:
                own[:, runs] = rows[last] if together else rows[last, :, runs].T

    def revalue(self, values: Array, gradients: Array) -> None:
        """Replace the last mini-batch's numbers by those of all the rows, unless some other row is undefined there."""
        sound = np.isfinite(values)
        self.value, self.gradient = np.where(sound, values, self.value), np.where(sound, gradients, self.gradient)
        self.stop[~sound], self.beyond[:, ~sound] = Stop.NOT_FINITE, self.x[:, ~sound]

    def extend_head(self, block: Block, first: int) -> None:
        rows = slice(HEAD - first)
        strayed = np.where((block.values[rows] <= self.start_value)[:, None], np.abs(block.x[rows] - self.start_x), 0)
        self.scales.reach = np.fmax(self.scales.reach, np.fmax.reduce(strayed))
        if first <= 1 < first + len(block.values):
            self.second_value = block.values[1 - first]

    def extend_tail(self, block: Block, norms: Array, kept: Array) -> None:
        self.tail_x = _extended(self.tail_x, block.x, kept, TAIL_POINTS)
        self.tail_norms = _extended(self.tail_norms, norms, kept, TAIL_POINTS)
        if block.skipped is not None:
            self.tail_values = _extended(self.tail_values, last := block.skipped[-TAIL:], len(last) * (kept > 0), TAIL)
        self.tail_values = _extended(self.tail_values, block.values, kept, TAIL)


def _extended(tail: Array, rows: Array, kept: Array, length: int) -> Array:
    if (kept == len(rows)).all():
        return np.concatenate([tail, rows[-length:]])[-length:]
    joined = np.concatenate([tail, rows])
    positions = np.maximum(len(tail) + kept + np.arange(-min(length, len(joined)), 0)[:, None], 0)
    return np.take_along_axis(joined, positions if rows.ndim == 2 else positions[:, None], axis=0)
