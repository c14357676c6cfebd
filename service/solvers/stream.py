"""The part of a self-tuning solver that the loop sees: it hands on a generator's points in blocks."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from service import budget
from service.kernels.objective import Objective
from service.kernels.stepping import Block
from service.problem.problem import Point
from service.verdict.trace import TAIL

# A block takes at most about this much work, so that progress is reported.
BLOCK_WORK = 1_000_000


class Stream:
    def __init__(self, objective: Objective, points: Iterator[Point]):
        """The first of the `points` is the start."""
        self.sign = objective.sign
        self.is_at_rest = False
        self._points = points
        self._block_length = min(TAIL, 1 + BLOCK_WORK // objective.work)
        self._ahead: list[Point] = []
        self._handed_on = 0

    def init(self) -> Block:
        self._ahead.append(next(self._points))
        return _as_block(self._ahead)

    def advance(self, most: int) -> tuple[int, Block]:
        count, first = min(most, self._block_length), self._handed_on
        # The loop finds that out too, once it has recorded the points so far.
        with contextlib.suppress(budget.OutOfTimeError):
            # One more point than the block takes shows whether the block ends at rest.
            for point in itertools.islice(self._points, count + 1 - len(self._ahead)):
                self._ahead.append(point)
            self.is_at_rest = len(self._ahead) <= count
        points, self._ahead = self._ahead[:count], self._ahead[count:]
        self._handed_on += len(points)
        return first, _as_block(points)


def _as_block(points: list[Point]) -> Block:
    x, values, gradients = np.array([p.x for p in points]), [p.value for p in points], [p.gradient for p in points]
    return Block(x[..., None], np.array(values)[:, None], np.array(gradients)[..., None])
