"""The quadratic program of one step: minimise g'd + d'Bd/2 + penalty * violation(c + Jd), with d in a box.

The user's rows are elastic, so there is always a solution. A linear solve on the rows and bounds that hold there gives
it to the last digit. They are those of the last step or a few pivots from them; failing that, PIQP finds them.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.problem import matrices
from service.problem.constraints import violations
from service.problem.matrices import Matrix
from service.solvers.sqp import quadratic
from service.solvers.sqp.active_set import ACCURACY, ROUNDING, Conditions
from service.solvers.sqp.lone_corners import LoneCorners, release_hardest

# The curvature that holds a solution near PIQP's.
ANCHORING = 1e-4
# Past this much work in a factorisation, PIQP begins with only some of the corners.
HEAVY_WORK = 2e7
# Sides farther off than this cannot be reached, and PIQP would complain of them.
FAR = 1e20


@dataclass
class Step:
    move: Array
    multipliers: Array
    active: Array  # rows that hold with equality
    broken: Array  # +1 or -1 for rows that are left violated on that side
    pinned: Array  # +1 or -1 for variables on that side of the box
    is_exact: bool = False

    @property
    def is_elastic(self) -> bool:
        return bool(np.count_nonzero(self.broken))


@dataclass
class Subproblem:
    gradient: Array
    hessian: Matrix  # positive definite
    rows: Array
    jacobian: Matrix
    equal: Array
    elastic: int  # how many of the first rows
    low: Array
    high: Array
    work: float  # multiplications in one factorisation

    def within(self, radius: Array) -> "Subproblem":
        return dataclasses.replace(self, low=np.maximum(self.low, -radius), high=np.minimum(self.high, radius))

    def violation(self, move: Array) -> float:
        return float(violations(self.rows + self.jacobian @ move, self.equal)[: self.elastic].sum())

    def change(self, move: Array) -> float:
        return float(move @ (self.gradient + 0.5 * (self.hessian @ move)))

    def solve(self, penalty: float, guess: Step | None) -> Step:
        size, count, is_dense = len(self.low), len(self.rows), matrices.is_dense(self.hessian)
        if is_dense and not guess:
            guess = Step(self.low, np.zeros(count), self.equal | (self.rows > 0), np.zeros(count), np.zeros(size))
        if guess and (step := self._from_active_set(penalty, guess, np.zeros(size), by_pivots=is_dense)):
            return step
        rough = self._by_working_set(penalty) if self.work > HEAVY_WORK else self.interior_point(penalty)
        if step := self._from_active_set(penalty, rough, rough.move):
            return step
        # Where the solution is not unique, or nearly so, the active set is found only by staying near this one.
        hessian = self.hessian + matrices.diagonal(np.full(len(self.low), ANCHORING), self.hessian)
        anchored = dataclasses.replace(self, gradient=self.gradient - ANCHORING * rough.move, hessian=hessian)
        return anchored._from_active_set(penalty, rough, rough.move) or rough

    def least_violation(self, guess: Step) -> float:
        """Within the box. That is a linear program, to which pivots need a trace of curvature added."""
        alone, step = dataclasses.replace(self, gradient=0 * self.gradient, hessian=0 * self.hessian), None
        if matrices.is_dense(self.hessian):
            curvatures = np.diag(ACCURACY / np.maximum(self.high - self.low, ROUNDING))
            step = dataclasses.replace(alone, hessian=curvatures)._from_active_set(
                1.0, guess, guess.move, by_pivots=True
            )
        return self.violation((step or alone.interior_point(1.0)).move)

    def _by_working_set(self, penalty: float) -> Step:
        """Most variables of a lasso end on their corners, so PIQP gets only those that pull hardest away from them."""
        size, count, corners = len(self.low), len(self.rows), LoneCorners(self.jacobian, self.elastic)
        own, extra, onto = corners.own, corners.extra, corners.moves_onto(self.rows, self.low)
        held = (self.low[own] <= onto) & (onto <= self.high[own])
        while True:
            step = Step(np.zeros(size), np.zeros(count), np.ones(count, bool), np.zeros(count), np.zeros(size, int))
            step.move[own[held]], step.move[extra[held]] = onto[held], self.low[extra[held]]
            step.pinned[extra[held]] = -1
            self._solve_part(penalty, step, *corners.rest(held, size, count))
            slopes = self._residuals(step.move, step.multipliers)[1]
            step.multipliers[corners.rows[held]] = corners.multipliers(slopes)[held]
            pulls = corners.pulls(slopes)
            if not pulls[held].max(initial=0.0) > ACCURACY:
                return step
            release_hardest(held, pulls)

    def _solve_part(self, penalty: float, step: Step, free: Array, kept: Array) -> None:
        """Completes `step` in the `free` variables and the `kept` rows, which include the elastic ones."""
        if free.any():
            rows, slopes = self._residuals(step.move, step.multipliers)
            hessian, jacobian = self.hessian[free][:, free], self.jacobian[kept][:, free]
            box, work = (self.low[free], self.high[free]), self.work * float(free.mean()) ** 2
            part = Subproblem(slopes[free], hessian, rows[kept], jacobian, self.equal[kept], self.elastic, *box, work)
            found = part.interior_point(penalty)
            step.move[free], step.pinned[free] = found.move, found.pinned
            step.multipliers[kept], step.active[kept], step.broken[kept] = found.multipliers, found.active, found.broken

    def _from_active_set(self, penalty: float, guess: Step, move: Array, by_pivots: bool = False) -> Step | None:
        """The exact solution, if the guess or a few corrections of it have the right active set."""
        size = len(move)
        high = np.concatenate([self.high, np.full(len(self.rows), penalty)])
        high[size + self.elastic :] = np.inf
        low = np.concatenate([self.low, np.where(self.equal, -penalty, 0.0)])
        sides = np.concatenate([guess.pinned, np.where(guess.active | (guess.broken != 0), guess.broken, -1)])
        conditions = Conditions(self.hessian, self.jacobian, np.concatenate([self.gradient, -self.rows]), low, high)
        found = conditions.solve(np.concatenate([move, guess.multipliers]), sides, by_pivots)
        if not found:
            return None
        unknowns, sides = found
        rows = sides[size:]
        return Step(unknowns[:size], unknowns[size:], rows == 0, rows * (self.equal | (rows > 0)), sides[:size], True)

    def _residuals(self, move: Array, multipliers: Array) -> tuple[Array, Array]:
        return self.rows + self.jacobian @ move, self.gradient + self.hessian @ move + multipliers @ self.jacobian

    def interior_point(self, penalty: float) -> Step:
        """The solution to about nine digits."""
        size, count, equal = len(self.low), len(self.rows), self.equal
        # PIQP's tolerances are absolute, so a small box is magnified; rows far outside it then only need their sign.
        unit = min(1.0, float((self.high - self.low)[np.isfinite(self.high)].max(initial=0))) or 1.0
        far = FAR if unit == 1 else min(FAR, 10 * (1 + float(abs(self.jacobian).sum(axis=1).max(initial=0))))
        rows, low, high = ((part / unit).clip(-far, far) for part in (self.rows, self.low, self.high))
        low[low == -FAR], high[high == FAR] = -np.inf, np.inf
        weight = max(1.0, penalty / 100)
        slack_rows = np.concatenate([np.arange(self.elastic), np.flatnonzero(equal)])
        slacks = len(slack_rows)
        signs = np.where(np.arange(slacks) < self.elastic, -1.0, 1.0)
        result = quadratic.solve(
            *quadratic.with_slacks(self.hessian * (unit / weight), self.jacobian, slack_rows, signs, self.work),
            costs=np.concatenate([self.gradient, np.full(slacks, penalty)]) / weight,
            sides=-rows,
            equal=equal,
            box=(np.concatenate([low, np.zeros(slacks)]), np.concatenate([high, np.full(slacks, np.inf)])),
            work=self.work,
        )
        solution, lower = result.x, result.z_bl
        multipliers, active, broken = np.zeros(count), equal.copy(), np.zeros(count)
        multipliers[equal], multipliers[~equal] = result.y, result.z_u
        if not np.isfinite(solution.sum() + multipliers.sum()):
            solution, multipliers = np.zeros(size + slacks), np.zeros(count)
        # Of a slack and its multiplier, the one that is heading for 0 is the smaller.
        active[~equal] = result.z_u > result.s_u
        move, used = solution[:size], solution[size:] > lower[size:]
        broken[slack_rows[used]] = -signs[used]
        pinned = np.where(lower[:size] > move - low, -1, 1 * (result.z_bu[:size] > high - move))
        pinned[self.low == self.high] = -1
        return Step(
            (move * unit).clip(self.low, self.high), multipliers * weight, active & (broken == 0), broken, pinned
        )
