"""Newton's method on the optimality conditions of a fixed active set, which ends most small runs.

Such a step needs no quadratic program and no convex model, so it costs a fraction of one in the trust region. The
steps are tried ahead, and count only if they converge quadratically to a regular minimum that is lower in merit.
"""

from typing import NamedTuple

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.problem import matrices
from service.problem.program import Program
from service.problem.scaling import LEEWAY, Linearisation, Units
from service.solvers.sqp.search import MIN_RADIUS, TrustRegion
from service.tolerances import FLAT, SIGNIFICANT

# Each step may be this share of the one before. Beside a singular point, where the rate is linear, they soon fail.
CONTRACTIONS = (1.0, 1.0, 0.4, 0.2, 0.1, 0.01, 0.01)
# A Newton step under this length may be the last.
LAST_STEP = 1e-7


class Finish(NamedTuple):
    points: list[Linearisation]
    multipliers: Array


def finish(program: Program, at: Linearisation, hessian: Array, units: Units, region: TrustRegion) -> Finish | None:
    """With the active set of the last trusted step; before any, with the equations and the violated rows."""
    sides = _pressed_sides(program, at, region)
    active = region.step.active if region.step else program.equal | (at.sample.rows > 0)
    moving, count = program.size - np.count_nonzero(sides), np.count_nonzero(active)
    if count > moving or not moving:
        return None
    equations = _Equations(program, units, sides == 0, active)
    found = _iterate(program, at, hessian, equations, region.radius)
    if not found:
        return None
    end, multipliers = found.points[-1] if found.points else at, found.multipliers
    penalties = np.maximum(region.penalty * units.function / units.rows, 2 * np.abs(multipliers))
    is_minimum = (
        not np.count_nonzero(end.sample.violations[~active])
        and not np.count_nonzero(sides * (end.gradient + multipliers.dot(end.jacobian)) > 0)
        and equations.has_inertia_of_minimum()
        and _is_no_higher(end, at, penalties)
    )
    return Finish(found.points, multipliers * program.has_objective) if is_minimum else None


class _Equations:
    """Those of Newton's step in the free variables and the multipliers of the active rows, in scaled units."""

    def __init__(self, program: Program, units: Units, free: Array, active: Array):
        self.is_signed = active & ~program.equal
        (self._chosen,) = np.concatenate([free, active]).nonzero()
        self._size, self._moving, self._total = len(free), np.count_nonzero(free), len(free) + len(active)
        self._scales = np.concatenate([units.variables, units.function / units.rows])[self._chosen]
        self._weights = self._scales / -units.function
        self._scaling = self._matrix = self._scales[:, None] * self._scales / units.function
        # With no function, this curvature gives the shortest step that meets the rows.
        self._shortness = None if program.has_objective else np.diag(units.variables**-2)

    def solve(self, at: Linearisation, hessian: Array) -> tuple[Array, Array, float]:
        """The move, the multipliers, and the scaled length of the move."""
        chosen, unknowns = self._chosen, np.zeros(self._total)
        whole = matrices.saddle_point_matrix(hessian if self._shortness is None else self._shortness, at.jacobian, 0.0)
        self._matrix = whole.take(chosen, 0).take(chosen, 1) * self._scaling
        found = np.linalg.solve(self._matrix, np.concatenate([at.gradient, at.sample.rows])[chosen] * self._weights)
        unknowns[chosen] = found * self._scales
        return unknowns[: self._size], unknowns[self._size :], float(np.abs(found[: self._moving]).max())

    def has_inertia_of_minimum(self) -> bool:
        """A positive eigenvalue for each variable, and a negative one for each row: it curves up along the rows."""
        eigenvalues = np.linalg.eigvalsh(self._matrix).tolist()
        flat, rows = FLAT * max(-eigenvalues[0], eigenvalues[-1]), len(eigenvalues) - self._moving
        return bool(eigenvalues[rows] > flat and (not rows or eigenvalues[rows - 1] < -flat))


def _iterate(
    program: Program, at: Linearisation, hessian: Array, equations: _Equations, radius: float
) -> Finish | None:
    """None unless the steps shrink to nothing, within the bounds and with multipliers of the right sign."""
    points: list[Linearisation] = []
    longest, last_length = radius, np.inf
    for contraction in CONTRACTIONS:
        budget.check()
        try:
            move, multipliers, length = equations.solve(at, hessian)
        except np.linalg.LinAlgError:
            break
        if not length <= max(longest, MIN_RADIUS) or np.count_nonzero(equations.is_signed & (multipliers < 0)):
            break
        if length <= MIN_RADIUS:
            return Finish(points, multipliers)
        sample = program.sample(x := at.sample.x + move)
        # A sample is kept within the bounds, so it differs from a point that has left them.
        if np.count_nonzero(sample.x != x) or not sample.is_finite:
            break
        points.append(at := Linearisation.at(program, sample))
        if is_last(length, last_length):
            return Finish(points, multipliers)
        hessian, longest, last_length = program.hessian(sample.x, multipliers), contraction * length, length
    return None


def is_last(length: float, last_length: float) -> bool:
    """Whether steps shrink so fast that the next would be lost in rounding."""
    is_fast = length < LAST_STEP and LEEWAY * length < last_length < np.inf
    return is_fast and length * (length / last_length) ** 2 < EPSILON


def _pressed_sides(program: Program, at: Linearisation, region: TrustRegion) -> Array:
    """+1 or -1 for each variable that stays on its high or low bound."""
    x, pressure = at.sample.x, region.step.pinned if region.step else -at.gradient
    return 1 * ((pressure > 0) & (x >= program.high)) - ((pressure < 0) & (x <= program.low))


def _is_no_higher(end: Linearisation, start: Linearisation, penalties: Array) -> bool:
    """In the merit function, to within rounding."""
    function, rows = end.magnitudes
    change = end.sample.violations - start.sample.violations - SIGNIFICANT * EPSILON * rows
    return bool(end.sample.value - start.sample.value + penalties.dot(change) <= SIGNIFICANT * EPSILON * function)
