"""The exact solution of a step's quadratic program, from a guess of its active set.

The moves and the multipliers are one vector of unknowns in a box: a multiplier lies between 0, or minus the penalty,
and the penalty. An unknown inside the box has a residual of 0, and one on a side is pressed against it. The residual
of a move is the slope of the Lagrangian, and that of a multiplier is minus its row.
"""

import math
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.problem import matrices
from service.problem.matrices import Matrix

# Makes the system regular when rows repeat each other; refinement takes its effect out again.
DAMPING = 1e-14
REFINEMENTS = 3
# The relative and the absolute error that a solution of the linear system may have.
ACCURACY, ROUNDING = 1e-11, 1e-15
# How often a guess is corrected before it is given up: in all its faults at once, or by a pivot for each.
CORRECTIONS, MAX_PIVOTS = 3, 10


@dataclass
class Conditions:
    """Those of Karush, Kuhn and Tucker, as a linear complementarity problem."""

    hessian: Matrix
    jacobian: Matrix
    offsets: Array  # the residuals where all unknowns are 0
    low: Array
    high: Array

    def solve(self, unknowns: Array, sides: Array, by_pivots: bool) -> tuple[Array, Array] | None:
        """`sides` is +1 or -1 for each unknown on that side of the box. Returns both, corrected.

        Pivots follow the straight path from the guess and change one side at a time, so they cannot cycle.
        """
        low, high, size = self.low, self.high, self.jacobian.shape[1]
        system = matrices.OptimalitySystem(self.hessian, self.jacobian, DAMPING)
        least_error, can_move, path = ACCURACY * np.abs(self.offsets) + ROUNDING, low < high, None
        for left in range(MAX_PIVOTS if by_pivots else CORRECTIONS, 0, -1):
            budget.check()
            is_free = sides == 0
            start = np.where(is_free, unknowns, np.where(sides > 0, high, low))
            unknowns = self._stationary(system, start.copy(), is_free.nonzero()[0])
            residuals, sizes = self.offsets + system.times(unknowns), np.abs(unknowns)
            if not math.isfinite(sizes.dot(sizes)):
                return None
            errors, margins = ACCURACY * system.magnitudes(sizes) + least_error, ACCURACY * sizes
            margins[size:] += DAMPING
            inside = np.minimum(np.maximum(unknowns, low), high)
            (faults,) = ((np.abs(unknowns - inside) > margins) | ((sides * residuals > errors) & can_move)).nonzero()
            if not len(faults):
                return None if np.count_nonzero(is_free & (np.abs(residuals) > errors)) else (unknowns, sides)
            if by_pivots:
                if len(faults) >= 2 * left:
                    return None
                # A point of the path holds each free unknown, and lies past a side by the residual that presses on it.
                path = np.minimum(np.maximum(start, low), high) + sides if path is None else path
                way = unknowns - np.where(is_free, 0.0, residuals) - path
                shares = ((inside - path) / way)[faults]
                first = shares.argmin()
                path, faults = path + shares[first] * way, faults[first]
            sides = sides.copy()
            sides[faults] = np.sign(unknowns[faults] - inside[faults])
            unknowns = inside if path is None else np.minimum(np.maximum(path, low), high)
        return None

    def _stationary(self, system: matrices.OptimalitySystem, unknowns: Array, free: Array) -> Array:
        """Corrects the `free` unknowns in place, so what the equations leave open stays as it was."""
        solve = system.solver(free)
        if not solve:
            return unknowns * np.nan
        for _ in range(REFINEMENTS):
            unknowns[free] -= solve((self.offsets + system.times(unknowns))[free])
        return unknowns
