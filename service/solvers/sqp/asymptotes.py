"""Tell a point that meets the constraints from one so far out on an asymptote that rounding hides the gap.

A smooth row that is 0 along a stretch of a line is 0 along all of it. So one that holds at a point and beyond it, but
not on the way there, as exp(-x) = 0 does at 800, holds only by rounding.
"""

import numpy as np

from service import budget
from service.arrays import Array
from service.problem import matrices
from service.problem.constraints import violations
from service.problem.program import Program
from service.problem.scaling import LEEWAY, Linearisation
from service.solvers.sqp.restoration import restored
from service.tolerances import ACTIVE, FEASIBLE, SLIGHT, TOLERANCE
from service.verdict import kkt
from service.verdict.kkt import Evidence

# Shares of the way to the point. The first lies beyond it, and is no simple ratio, at which periodic rows would hold.
SHARES = np.array([1.1371, 0.1, 1e-3, 0.0])


def expose(evidence: Evidence, start: Array, lengths: Array) -> Evidence:
    """Marks the rows that hold only by rounding as unmet."""
    program = evidence.program
    if evidence.is_feasible and (unmet := _beside_poles(evidence)).any():
        return Evidence(program, evidence.at, unmet, evidence.active & ~unmet, 0 * unmet)
    if evidence.is_feasible and (found := _way_back(evidence, start)):
        inner, rows = found
        # The rows may have true solutions on the way, if other variables give.
        sample = restored(program.feasibility, inner, lengths)
        again = kkt.standing(program.feasibility, Linearisation.at(program.feasibility, sample))
        if not again.is_feasible and program.is_linearly_constrained:
            return kkt.standing(program, Linearisation.at(program, program.sample(sample.x)))
        if not again.is_feasible or _way_back(again, start):
            unmet = np.append(rows, np.zeros(program.count - len(rows), bool))
            return Evidence(program, evidence.at, unmet, evidence.active & ~unmet, 0 * unmet, is_asymptotic=True)
    return evidence


def _beside_poles(evidence: Evidence) -> Array:
    """Rows whose huge slope excuses a huge violation. Away from a root a row grows, but away from a pole it falls."""
    program, sample = evidence.program, evidence.at.sample
    if program.is_linearly_constrained or not sample.violations.any():
        return np.zeros(program.count, bool)
    move = LEEWAY * FEASIBLE * sample.x * (1 + np.arange(program.size) / max(program.size - 1, 1))
    nearby = np.maximum(*(np.abs(program.sample(sample.x + side * move).rows) for side in (1, -1)))
    return np.asarray((nearby > 0) & (nearby < SLIGHT * sample.violations))


def _way_back(evidence: Evidence, start: Array) -> tuple[Array, Array] | None:
    """A point that breaks active rows, and those rows, on a line whose other direction keeps them active."""
    program, constraints = evidence.program, evidence.program.problem.constraints
    own, active = program.own_size, evidence.active[: program.own_count]
    if not constraints or not active.any():
        return None
    x, terms = evidence.at.sample.x[:own], evidence.at.magnitudes[1][: len(active)]
    # Along the whole way from the start, and from 0; then by one variable at a time.
    ways = np.array([x - start, x])
    if not program.is_sparse and not program.is_linearly_constrained:
        ways = np.concatenate([ways, (ways[:, None] * np.eye(own)).reshape(-1, own)])
    points = (x - ways) + SHARES[:, None, None] * ways
    rows = constraints.values(points.reshape(-1, own).T).T.reshape(*points.shape[:2], -1)
    is_inside = ((program.low[:own] <= points) & (points <= program.high[:own])).all(axis=2, keepdims=True)
    gaps = matrices.finite_part(violations(rows, constraints.equal)) * active * is_inside
    is_level = np.abs(rows[0]) <= 2 * ACTIVE * terms + TOLERANCE * gaps[1:].max(axis=0)
    least = np.abs(rows[0]) * (np.arange(len(ways)) >= 2)[:, None]
    suspects = (is_level | ~active).all(axis=1) & (gaps[1:] > 2 * least).any(axis=(0, 2))
    for way in np.flatnonzero(suspects):
        budget.check()
        if program.feasibility.is_rough:
            break
        if (_standing(program, points[0, way]).active | ~active).all():
            for inner in points[1:, way][gaps[1:, way].any(axis=1)]:
                there = _standing(program, inner)
                is_plain = there.at.sample.violations > TOLERANCE * np.nan_to_num(there.at.magnitudes[1])
                if (unmet := there.unmet & active & is_plain).any():
                    return inner, unmet
    return None


def _standing(program: Program, x: Array) -> Evidence:
    rows = program.feasibility
    return kkt.standing(rows, Linearisation.at(rows, rows.sample(x)))
