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
# PIQP's dense solver is the faster up to this many variables and slacks, and on full matrices by this factor.
MAX_DENSE_UNKNOWNS, DENSE_SPEEDUP = 200, 4
# PIQP cannot be interrupted, so it gets only as many iterations as fit in the time that is left.
MAX_ITERATIONS, WORK_PER_SECOND = 60, 2e9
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
            if not self._solve_equalities(move, multipliers, active, pinned == 0):
                return None
            rows, slopes = self._residuals(move, multipliers)
            length, largest = np.abs(move), np.abs(multipliers)
            row_error = ACCURACY * (size_of_jacobian @ length) + ROUNDING
            slope_error = (
                ACCURACY * (np.abs(self.gradient) + size_of_hessian @ length + largest @ size_of_jacobian) + ROUNDING
            )
            entering = ~active & np.where(broken == 0, rows > row_error, broken * rows < -row_error)
            leaving = active & ~self.equal & (multipliers < -DAMPING)
            breaking = active & (largest > limit * (1 + ACCURACY)) & ~leaving
            released = (pinned * slopes > slope_error) & (self.low < self.high)
            outside = 1 * (move > self.high + ACCURACY * length) - (move < self.low - ACCURACY * length)
            if not ((entering | leaving | breaking).any() or (released | (outside != 0)).any()):
                solved = (np.abs(rows) <= row_error)[active].all() and (np.abs(slopes) <= slope_error)[
                    pinned == 0
                ].all()
                return Step(move, multipliers, active, broken, pinned, is_exact=True) if solved else None
            broken = np.where(breaking, np.sign(multipliers), np.where(entering, 0, broken))
            active = (active | entering) & ~leaving & ~breaking
            pinned = np.where(released, 0, pinned + outside)
            move, multipliers = np.clip(move, self.low, self.high), np.clip(multipliers, -limit, limit)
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
        import piqp

        size, count, equal = len(self.low), len(self.rows), self.equal
        # PIQP's tolerances are absolute, so a small box is magnified; rows far outside it then only need their sign.
        unit = min(1.0, float(np.max(np.where(np.isfinite(self.high), self.high - self.low, 0.0)))) or 1.0
        far = FAR if unit == 1 else 10 * (1 + float((abs(self.jacobian) @ np.ones(size)).max(initial=0)))
        rows, low, high = (np.clip(part / unit, -far, far) for part in (self.rows, self.low, self.high))
        low, high = np.where(low > -FAR, low, -np.inf), np.where(high < FAR, high, np.inf)
        weight = max(1.0, penalty / 100)
        slack_rows = np.concatenate([np.arange(self.elastic), np.flatnonzero(equal)])
        slacks = len(slack_rows)
        signs = np.where(np.arange(slacks) < self.elastic, -1.0, 1.0)
        unknowns = size + slacks
        is_dense = unknowns <= MAX_DENSE_UNKNOWNS and matrices.is_dense(self.hessian)
        is_dense |= (
            not matrices.is_dense(self.hessian) and unknowns**2 * (unknowns / 3 + count) < DENSE_SPEEDUP * self.work
        )
        hessian, matrix = _with_slacks(self.hessian * (unit / weight), self.jacobian, slack_rows, signs, is_dense)
        solver = piqp.DenseSolver() if is_dense else piqp.SparseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-10
        solver.settings.max_iter = int(np.clip(budget.remaining() * WORK_PER_SECOND / self.work, 1, MAX_ITERATIONS))
        arrange = np.asfortranarray if is_dense else lambda part: part.tocsc()
        solver.setup(
            arrange(hessian),
            np.concatenate([self.gradient, np.full(slacks, penalty)]) / weight,
            arrange(matrix[equal]),
            -rows[equal],
            arrange(matrix[~equal]),
            None,
            -rows[~equal],
            np.concatenate([low, np.zeros(slacks)]),
            np.concatenate([high, np.full(slacks, np.inf)]),
        )
        solver.solve()
        budget.check()
        result = solver.result
        solution, lower = np.nan_to_num(result.x), result.z_bl
        move, multipliers, active, broken = solution[:size], np.zeros(count), equal.copy(), np.zeros(count)
        multipliers[equal], multipliers[~equal] = result.y, result.z_u
        # Of a slack and its multiplier, the one that is heading for 0 is the smaller.
        active[~equal] = result.z_u > result.s_u
        used = solution[size:] > lower[size:]
        broken[slack_rows[used]] = -signs[used]
        pinned = np.where(lower[:size] > move - low, -1, 1 * (result.z_bu[:size] > high - move))
        pinned[self.low == self.high] = -1
        move = np.clip(move * unit, self.low, self.high)
        return Step(move, np.nan_to_num(multipliers) * weight, active & (broken == 0), broken, pinned)


def _with_slacks(hessian: Matrix, jacobian: Matrix, rows: Array, signs: Array, is_dense: bool) -> tuple[Matrix, Matrix]:
    """Both matrices, with a column for a slack in each of these rows."""
    (count, size), slacks = jacobian.shape, len(rows)
    if is_dense:
        padded, matrix = np.zeros((size + slacks, size + slacks)), np.zeros((count, size + slacks))
        padded[:size, :size], matrix[:, :size] = matrices.dense(hessian), matrices.dense(jacobian)
        matrix[rows, size + np.arange(slacks)] = signs
        return padded, matrix
    from scipy import sparse

    upper = sparse.triu(hessian, format="csc")
    upper.resize(size + slacks, size + slacks)
    columns = sparse.csr_array((signs, (rows, np.arange(slacks))), shape=(count, slacks))
    return upper, sparse.hstack([sparse.csr_array(jacobian), columns], format="csr")
