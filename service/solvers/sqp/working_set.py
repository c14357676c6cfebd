"""Solve a lasso or the like in the few variables that leave their corners, without the Hessian of all the others.

A minimum in those variables is one of the whole function, if each of the others is pressed into its corner.
"""

from collections import deque
from collections.abc import Generator

import numpy as np

from service.arrays import Array
from service.problem import matrices
from service.problem.matrices import Matrix
from service.problem.program import MAX_DENSE_SIZE, Program, Sample
from service.problem.scaling import Linearisation, first_lengths
from service.solvers.sqp import method
from service.solvers.sqp.descent import Descent
from service.solvers.sqp.lone_corners import LoneCorners, release_hardest
from service.tolerances import TOLERANCE
from service.verdict import kkt

# With less work than this for each variable, the Hessian is sparse or small, and costs little.
MIN_WORK_PER_VARIABLE = 30
# It gives way to the whole program past this share or this number of the variables, or after this many sets.
MAX_SHARE, MAX_VARIABLES, MAX_SETS = 0.5, 600, 40


class Part(Program):
    """A program with linear rows, in some of its variables. The others stay as they are in `x`."""

    def __init__(self, whole: Program, x: Array, free: Array, kept: Array):
        super().__init__(whole.problem)
        self._whole, self._x, self._free, self._kept = whole, x, np.flatnonzero(free), kept
        self.low, self.high, self.equal = whole.low[free], whole.high[free], whole.equal[kept]
        self.size, self.own_size, self.count = len(self.low), int(free[: whole.own_size].sum()), len(self.equal)
        self.is_sparse = self.size + self.count > MAX_DENSE_SIZE
        self.corner_variables = np.searchsorted(self._free, whole.corner_variables[kept])
        self._rows, self._hessian = self._stored(whole.slopes(x)[1][kept][:, free]), None

    @property
    def is_rough(self) -> bool:
        return self._whole.is_rough

    def minimum(self) -> tuple[Array, bool]:
        """Where a descent ends, in all variables, and whether that is proven to be a minimum in these."""
        start = Linearisation.at(self, self.sample(self._x[self._free]))
        descent = Descent(self, start, self._first_lengths(start))
        deque(descent.steps(method.STEPS_PER_ROUND), 0)
        end = method.snapped_to_limits(descent) or descent.at
        evidence = kkt.examine(self, end, descent.multipliers, descent.known_lengths, proof_only=True)
        return self._widened(end.sample.x), evidence.is_proven

    def _first_lengths(self, at: Linearisation) -> tuple[Array, Array]:
        """The last set left slopes of next to 0, which give huge lengths, so curvature caps them."""
        x, (lengths, origin) = at.sample.x, first_lengths(self, at)
        curvatures = np.abs(self.hessian(x, np.zeros(self.count)).diagonal())
        caps = np.fmax(np.sqrt(at.magnitudes[0] / curvatures), np.abs(x))[: self.own_size]
        return np.where(caps > 0, np.minimum(lengths, caps), lengths), origin

    def _widened(self, x: Array) -> Array:
        full = self._x.copy()
        full[self._free[: len(x)]] = x
        return full

    def sample(self, x: Array) -> Sample:
        found = self._whole.sample(self._widened(x))
        return Sample(found.x[self._free], found.value, found.rows[self._kept], found.violations[self._kept])

    def slopes(self, x: Array) -> tuple[Array, Matrix]:
        return self._whole.slopes(self._widened(x))[0][self._free], self._rows

    def hessian(self, x: Array, multipliers: Array) -> Matrix:
        if self._hessian is None or not self.is_quadratic:
            self._hessian = self._stored(self._whole.hessian_block(self._widened(x), self._free))
        return self._hessian

    def rounding_errors(self, x: Array) -> tuple[float, Array]:
        function, rows = self._whole.rounding_errors(self._widened(x))
        return function, rows[self._kept]

    def _stored(self, matrix: Matrix) -> Matrix:
        return matrices.sparse(matrix) if self.is_sparse else matrices.dense(matrix)


def descend(program: Program, at: Linearisation) -> Generator[Linearisation, None, tuple[Linearisation, bool]]:
    """For corners with no constraints. Yields the end of each set; returns the last, and whether it is a minimum."""
    is_heavy = program.is_sparse and program.problem.objective.work >= MIN_WORK_PER_VARIABLE * program.own_size
    if not (is_heavy and program.is_linearly_constrained and at.is_finite):
        return at, False
    corners = LoneCorners(at.jacobian, 0)
    x, held, is_proven = at.sample.x.copy(), np.ones(len(corners.rows), bool), False
    x[corners.own] += corners.moves_onto(at.sample.rows, program.low - x)
    if len(held) and (cornered := program.sample(x)).value < at.sample.value:
        yield (at := Linearisation.at(program, cornered))
    for _ in range(MAX_SETS):
        is_on_corner = (at.sample.rows[corners.rows] == 0) & (at.sample.x == program.low)[corners.extra]
        pulls = corners.pulls(at.gradient) + TOLERANCE * np.abs(at.gradient[corners.extra])
        is_pressed = is_on_corner & (pulls < 0)
        if (is_proven and is_pressed[held].all()) or is_pressed.sum() == program.own_size:
            return at, not program.is_rough
        held = is_pressed | (held & is_on_corner)
        release_hardest(held, pulls)
        if not 0 < program.own_size - held.sum() <= min(MAX_SHARE * program.own_size, MAX_VARIABLES):
            break
        x, is_proven = Part(program, at.sample.x, *corners.rest(held, program.size, program.count)).minimum()
        if (x != at.sample.x).any():
            yield (at := Linearisation.at(program, program.sample(x)))
        if not is_proven:
            break
    return at, False
