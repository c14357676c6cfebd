"""Corners that hold one variable each, as those of sum(abs(w)) do. Most variables of a lasso end on them."""

import numpy as np

from service.arrays import Array
from service.problem.matrices import Matrix

# A working set begins with this many of them, and then at most doubles.
FIRST_WORKING_SET = 60


class LoneCorners:
    """Each is a row with one of the user's variables and then its own extra one, both in no other corner."""

    def __init__(self, jacobian: Matrix, first_row: int):
        jacobian = jacobian[first_row:].sorted_indices()
        (rows,) = np.nonzero(np.diff(jacobian.indptr) == 2)
        uses, first = np.bincount(jacobian.indices, minlength=jacobian.shape[1]), jacobian.indptr[rows]
        is_lone = uses[jacobian.indices[first]] + uses[jacobian.indices[first + 1]] == 2
        self.rows, first = first_row + rows[is_lone], first[is_lone]
        self.own, self.extra = jacobian.indices[first], jacobian.indices[first + 1]
        self._own_slopes, self._extra_slopes = jacobian.data[first], jacobian.data[first + 1]

    def moves_onto(self, rows: Array, extra_moves: Array) -> Array:
        """Those that put the user's variables on the corners, when the extra ones move to their floors."""
        return np.asarray(-(rows[self.rows] + self._extra_slopes * extra_moves[self.extra]) / self._own_slopes)

    def multipliers(self, slopes: Array) -> Array:
        """Those that hold the variables on their corners against these slopes."""
        return np.asarray(-slopes[self.own] / self._own_slopes)

    def pulls(self, slopes: Array) -> Array:
        """How hard each variable pulls away from its corner; negative if it is pressed into it."""
        multipliers = self.multipliers(slopes)
        return np.asarray(np.maximum(-multipliers, -slopes[self.extra] - multipliers * self._extra_slopes))

    def rest(self, held: Array, size: int, count: int) -> tuple[Array, Array]:
        """Masks of the variables and of the rows that the `held` corners leave."""
        free, kept = np.ones(size, bool), np.ones(count, bool)
        free[self.own[held]] = free[self.extra[held]] = kept[self.rows[held]] = False
        return free, kept


def release_hardest(held: Array, pulls: Array) -> None:
    """Of those that are held and pull."""
    pulls = np.where(held, pulls, 0.0)
    hardest = np.argsort(-pulls)[: max(FIRST_WORKING_SET, int((~held).sum()))]
    held[hardest[pulls[hardest] > 0]] = False
