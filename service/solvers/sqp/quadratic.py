"""Convex quadratic programs, by PIQP's interior-point method. This is the only module that imports PIQP."""

from typing import Any

import numpy as np

from service import budget
from service.arrays import Array
from service.problem import matrices
from service.problem.matrices import Matrix

# The dense solver is the faster up to this many variables and slacks, and on full matrices by this factor.
MAX_DENSE_UNKNOWNS, DENSE_SPEEDUP = 200, 4
# PIQP cannot be interrupted, so it gets only as many iterations as fit in the time that is left.
MAX_ITERATIONS, WORK_PER_SECOND = 60, 2e9
# Tighter than its default, which leaves the active set of a degenerate program in doubt.
TOLERANCE = 1e-10


def solve(
    hessian: Matrix, matrix: Matrix, costs: Array, sides: Array, equal: Array, box: tuple[Array, Array], work: float
) -> Any:
    """PIQP's result for min costs'x + x'Hx/2 in the box, where each row of the matrix is its side, or at most that."""
    import piqp

    is_dense = matrices.is_dense(hessian)
    solver = piqp.DenseSolver() if is_dense else piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = TOLERANCE
    solver.settings.max_iter = int(max(1, min(budget.remaining() * WORK_PER_SECOND / max(work, 1), MAX_ITERATIONS)))
    hessian, equations, limits = (
        np.asfortranarray(part) if is_dense else part.tocsc() for part in (hessian, matrix[equal], matrix[~equal])
    )
    solver.setup(hessian, costs, equations, sides[equal], limits, None, sides[~equal], *box)
    solver.solve()
    budget.check()
    return solver.result


def with_slacks(hessian: Matrix, jacobian: Matrix, rows: Array, signs: Array, work: float) -> tuple[Matrix, Matrix]:
    """Both matrices, with a column for a slack in each of these rows; dense, if that solves faster."""
    (count, size), slacks = jacobian.shape, len(rows)
    unknowns = size + slacks
    is_full = unknowns**2 * (unknowns / 3 + count) < DENSE_SPEEDUP * work
    if unknowns <= MAX_DENSE_UNKNOWNS if matrices.is_dense(hessian) else is_full:
        padded, matrix = np.zeros((unknowns, unknowns)), np.zeros((count, unknowns))
        padded[:size, :size], matrix[:, :size] = matrices.dense(hessian), matrices.dense(jacobian)
        matrix[rows, size + np.arange(slacks)] = signs
        return padded, matrix
    from scipy import sparse

    upper = sparse.triu(hessian, format="csc")
    upper.resize(unknowns, unknowns)
    columns = sparse.csr_array((signs, (rows, np.arange(slacks))), shape=(count, slacks))
    return upper, sparse.hstack([sparse.csr_array(jacobian), columns], format="csr")
