"""The quadratic program of one step: minimise g'd + d'Bd/2 + penalty * violation(c + Jd), with d in a box.

The user's rows are elastic, so there is always a solution. PIQP finds which rows and bounds hold there, and a
linear solve on those gives it to the last digit. Near the end they stay the same, and the solve alone suffices.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.problem import matrices
from service.problem.constraints import violations
from service.problem.matrices import Matrix
from service.solvers.sqp import quadratic

# Makes the system regular when rows repeat each other; refinement takes its effect out again.
DAMPING = 1e-14
REFINEMENTS = 3
# The curvature that holds a solution near PIQP's.
ANCHORING = 1e-4
# The relative and the absolute error that a solution of the linear system may have.
ACCURACY, ROUNDING = 1e-11, 1e-15
# How often a guess of the active set is corrected before it is given up.
CORRECTIONS = 3
# Past this much work in a factorisation, PIQP begins with only this many of the corners.
HEAVY_WORK, FIRST_WORKING_SET = 2e7, 60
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
        if guess and (step := self._from_active_set(penalty, guess, np.zeros(len(self.low)))):
            return step
        rough = self._by_working_set(penalty) if self.work > HEAVY_WORK else self.interior_point(penalty)
        if step := self._from_active_set(penalty, rough, rough.move):
            return step
        # Where the solution is not unique, or nearly so, the active set is found only by staying near this one.
        hessian = self.hessian + matrices.diagonal(np.full(len(self.low), ANCHORING), self.hessian)
        anchored = dataclasses.replace(self, gradient=self.gradient - ANCHORING * rough.move, hessian=hessian)
        return anchored._from_active_set(penalty, rough, rough.move) or rough

    def _by_working_set(self, penalty: float) -> Step:
        """Most variables of a lasso end on their corners, so PIQP gets only those that pull hardest away from them."""
        jacobian, size, count = self.jacobian.sorted_indices(), len(self.low), len(self.rows)
        # Such a corner's row holds one of the user's variables, and then its own extra one.
        (corners,) = np.nonzero((np.diff(jacobian.indptr) == 2) & (np.arange(count) >= self.elastic))
        first = jacobian.indptr[corners]
        own, extra = jacobian.indices[first], jacobian.indices[first + 1]
        on_corner = -(self.rows[corners] + jacobian.data[first + 1] * self.low[extra]) / jacobian.data[first]
        uses = np.bincount(np.append(own, extra), minlength=size)
        held = (uses[own] + uses[extra] == 2) & (self.low[own] <= on_corner) & (on_corner <= self.high[own])
        while True:
            step = Step(np.zeros(size), np.zeros(count), np.ones(count, bool), np.zeros(count), np.zeros(size, int))
            step.move[own[held]], step.move[extra[held]], step.pinned[extra[held]] = (
                on_corner[held],
                self.low[extra[held]],
                -1,
            )
            free, kept = ~np.isin(np.arange(size), [own[held], extra[held]]), ~np.isin(np.arange(count), corners[held])
            self._solve_part(penalty, step, free, kept)
            slopes = self._residuals(step.move, step.multipliers)[1]
            prices = -slopes[own] / jacobian.data[first]
            step.multipliers[corners[held]] = prices[held]
            pulls = np.maximum(-prices, -slopes[extra] - prices * jacobian.data[first + 1]) * held
            if not pulls.max(initial=0.0) > ACCURACY:
                return step
            hardest = np.argsort(-pulls)[: max(FIRST_WORKING_SET, int((~held).sum()))]
            held[hardest[pulls[hardest] > 0]] = False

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

    def _from_active_set(self, penalty: float, guess: Step, move: Array) -> Step | None:
        """The exact solution, if the guess or a few corrections of it have the right active set."""
        active, broken, pinned, multipliers = guess.active, guess.broken, guess.pinned, guess.multipliers
        limit = np.where(np.arange(len(self.rows)) < self.elastic, penalty, np.inf)
        size_of_jacobian, size_of_hessian = abs(self.jacobian), abs(self.hessian)
        for _ in range(CORRECTIONS):
            budget.check()
            move = np.where(pinned > 0, self.high, np.where(pinned < 0, self.low, move))
            multipliers = np.where(active, multipliers, broken * penalty)
            free = pinned == 0
            if not self._solve_equalities(move, multipliers, active, free):
                return None
            rows, slopes = self._residuals(move, multipliers)
            length, largest = np.abs(move), np.abs(multipliers)
            row_error = ACCURACY * (size_of_jacobian @ length) + ROUNDING
            terms = np.abs(self.gradient) + size_of_hessian @ length + largest @ size_of_jacobian
            slope_error = ACCURACY * terms + ROUNDING
            entering = ~active & np.where(broken == 0, rows > row_error, broken * rows < -row_error)
            leaving = active & ~self.equal & (multipliers < -DAMPING)
            breaking = active & (largest > limit * (1 + ACCURACY)) & ~leaving
            released = (pinned * slopes > slope_error) & (self.low < self.high)
            outside = 1 * (move > self.high + ACCURACY * length) - (move < self.low - ACCURACY * length)
            if not ((entering | leaving | breaking).any() or released.any() or outside.any()):
                inexact = (active & (np.abs(rows) > row_error)).any() or (free & (np.abs(slopes) > slope_error)).any()
                return None if inexact else Step(move, multipliers, active, broken, pinned, is_exact=True)
            broken = np.where(breaking, np.sign(multipliers), np.where(entering, 0, broken))
            active = (active | entering) & ~leaving & ~breaking
            pinned = np.where(released, 0, pinned + outside)
            move, multipliers = move.clip(self.low, self.high), multipliers.clip(-limit, limit)
        return None

    def _residuals(self, move: Array, multipliers: Array) -> tuple[Array, Array]:
        return self.rows + self.jacobian @ move, self.gradient + self.hessian @ move + multipliers @ self.jacobian

    def _solve_equalities(self, move: Array, multipliers: Array, active: Array, free: Array) -> bool:
        """Corrects `move` and `multipliers` in place, so what the equations leave open stays as it was."""
        solve = matrices.equality_solver(self.hessian[free][:, free], self.jacobian[active][:, free], DAMPING)
        if not solve:
            return False
        count = int(free.sum())
        for _ in range(REFINEMENTS):
            rows, slopes = self._residuals(move, multipliers)
            correction = solve(np.concatenate([slopes[free], rows[active]]))
            move[free] -= correction[:count]
            multipliers[active] -= correction[count:]
        return bool(np.isfinite(move.sum() + multipliers.sum()))

    def interior_point(self, penalty: float) -> Step:
        """The solution to about nine digits."""
        size, count, equal = len(self.low), len(self.rows), self.equal
        # PIQP's tolerances are absolute, so a small box is magnified; rows far outside it then only need their sign.
        unit = min(1.0, float((self.high - self.low)[np.isfinite(self.high)].max(initial=0))) or 1.0
        far = FAR if unit == 1 else 10 * (1 + float(abs(self.jacobian).sum(axis=1).max(initial=0)))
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
