"""Linear algebra on matrices that are dense when a problem is small, and sparse (CSR) when it is large."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from service.arrays import Array
from service.limits import LIMITS

Matrix = Any
Solve = Callable[[Array], Array]
# A sparse matrix with this share of its entries filled is factored faster as a dense one.
DENSE_SHARE = 0.1


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> Array:
    result: Array = matrix if is_dense(matrix) else matrix.toarray()
    return result


def sparse(matrix: Matrix) -> Matrix:
    from scipy.sparse import csr_array

    return csr_array(matrix)


def entries(matrix: Matrix) -> Array:
    result: Array = matrix if is_dense(matrix) else matrix.data
    return result


def is_finite(matrix: Matrix) -> bool:
    return math.isfinite(np.add.reduce(entries(matrix), axis=None))


def finite_part(values: Array) -> Array:
    """With 0 for infinity and NaN. NumPy's nan_to_num takes five times as long on a few numbers."""
    return np.where(np.isfinite(values), values, 0.0)


def nonzeros(matrix: Matrix) -> tuple[Array, Array, Array]:
    """Rows, columns and values."""
    if is_dense(matrix):
        rows, columns = matrix.nonzero()
        return rows, columns, matrix[rows, columns]
    listed = matrix.tocoo()
    used = listed.data != 0
    return listed.row[used], listed.col[used], listed.data[used]


def scaled(matrix: Matrix, rows: Array | None, columns: Array) -> Matrix:
    """diag(rows) @ matrix @ diag(columns)"""
    if is_dense(matrix):
        return (matrix if rows is None else rows[:, None] * matrix) * columns
    result = matrix.copy()
    result.data *= (1 if rows is None else np.repeat(rows, np.diff(matrix.indptr))) * columns[matrix.indices]
    return result


def row_maxima(matrix: Matrix) -> Array:
    """The largest magnitude in each row."""
    if is_dense(matrix) or not matrix.shape[0] * matrix.shape[1]:
        return np.asarray(np.maximum.reduce(np.abs(dense(matrix)), axis=1, initial=0.0))
    return np.asarray(abs(matrix).max(axis=1).toarray()).ravel()


def diagonal(values: Array, like: Matrix) -> Matrix:
    if is_dense(like):
        return np.diag(values)
    from scipy.sparse import diags_array

    return diags_array(values, format="csr")


def blocks(rows: Sequence[Sequence[Matrix]]) -> Matrix:
    if is_dense(rows[0][0]):
        return np.concatenate([np.concatenate(row, axis=1) for row in rows])
    from scipy.sparse import block_array

    return block_array(rows, format="csr")


def is_full(matrix: Matrix) -> bool:
    return is_dense(matrix) or matrix.nnz >= DENSE_SHARE * matrix.shape[0] ** 2


def saddle_point_matrix(hessian: Matrix, jacobian: Matrix, damping: float) -> Matrix:
    """[[H, J'], [J, -damping I]]"""
    count, size = jacobian.shape
    if not is_dense(hessian):
        return blocks([[hessian, jacobian.T], [jacobian, diagonal(np.full(count, -damping), hessian)]])
    matrix = np.zeros((size + count, size + count))
    matrix[:size, :size], matrix[size:, :size], matrix[:size, size:] = hessian, jacobian, jacobian.T
    if damping:
        matrix.flat[size * (size + count + 1) :: size + count + 1] = -damping
    return matrix


def solver(matrix: Matrix) -> Solve | None:
    """None if the matrix is singular."""
    try:
        if is_full(matrix):
            return np.linalg.inv(dense(matrix)).dot
        from scipy.sparse.linalg import splu

        # A low threshold lets pivots keep to the order that limits fill; callers refine what they get.
        solve: Solve = splu(matrix.tocsc(), diag_pivot_thresh=0.01).solve
    except (np.linalg.LinAlgError, RuntimeError):
        return None
    return solve


class OptimalitySystem:
    """[[H, J'], [-J, 0]], which is solved with a little damping in place of the 0. Only a dense one is assembled."""

    def __init__(self, hessian: Matrix, jacobian: Matrix, damping: float):
        self._blocks, self._damping, self._size = (hessian, jacobian), damping, jacobian.shape[1]
        self.times: Solve
        self.magnitudes: Solve  # the product with the magnitudes of its entries
        if is_dense(hessian):
            matrix = saddle_point_matrix(hessian, jacobian, 0.0)
            matrix[self._size :] *= -1
            self.times, self.magnitudes, self._damped = matrix.dot, np.abs(matrix).dot, matrix.copy()
            self._damped.ravel()[self._size * (len(matrix) + 1) :: len(matrix) + 1] = damping
        else:
            self.times = _block_product(hessian, jacobian, -1)
            self.magnitudes = _block_product(abs(hessian), abs(jacobian), 1)

    def solver(self, free: Array) -> Solve | None:
        """For the rows and columns with these ascending numbers."""
        hessian, jacobian = self._blocks
        if is_dense(hessian):
            return solver(self._damped.take(free, 0).take(free, 1))
        columns, rows = free[free < self._size], free[free >= self._size] - self._size
        solve = _equality_solver(hessian[columns][:, columns], jacobian[rows][:, columns], self._damping)
        signs = np.where(free < self._size, 1, -1)
        return solve and (lambda sides: solve(signs * sides))


def _block_product(hessian: Matrix, jacobian: Matrix, sign: int) -> Solve:
    """With [[H, J'], [sign J, 0]]. A product from the left would transpose a sparse matrix each time."""
    size, normals = jacobian.shape[1], jacobian.T
    return lambda v: np.concatenate([hessian @ v[:size] + normals @ v[size:], sign * (jacobian @ v[:size])])


def _equality_solver(hessian: Matrix, jacobian: Matrix, damping: float) -> Solve | None:
    """For a sparse saddle-point matrix with next to no damping. A row with one entry just fixes its variable."""
    count, size = jacobian.shape
    (lone,) = np.nonzero(np.diff(jacobian.indptr) == 1)
    lone = lone[jacobian.data[jacobian.indptr[lone]] != 0]
    fixed, first = np.unique(jacobian.indices[jacobian.indptr[lone]], return_index=True)
    lone = lone[first]
    slopes = jacobian.data[jacobian.indptr[lone]]
    kept = np.ones(size + count, bool)
    kept[fixed] = kept[size + lone] = False
    free, rows = kept[:size], kept[size:]
    solve_rest = solver(saddle_point_matrix(hessian[free][:, free], jacobian[rows][:, free], damping))
    times = _block_product(hessian, jacobian, 1)

    def solve(sides: Array) -> Array:
        found = np.zeros(size + count)
        found[fixed] = sides[size + lone] / slopes
        if solve_rest:
            found[kept] = solve_rest((sides - times(found))[kept])
        found[size + lone] = (sides - times(found))[fixed] / slopes
        return found

    return solve_rest and solve


def is_positive_definite(matrix: Matrix, shift: Array) -> bool:
    """Whether matrix + diag(shift) is. Rows of zeros count as positive."""
    if not is_dense(matrix):
        used = np.diff(matrix.indptr) > 0
        matrix, shift = matrix[used][:, used], shift[used]
    try:
        if is_full(matrix):
            return is_finite(np.linalg.cholesky(dense(matrix) + np.diag(shift)))
        from scipy.sparse.linalg import splu

        # With no pivoting, LU is LDL', and D has the signs of the eigenvalues.
        factors = splu((matrix + diagonal(shift, matrix)).tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    except (np.linalg.LinAlgError, RuntimeError):
        return False
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())


def split_space(normals: Array, free: Array, tolerance: float) -> tuple[Array, Array]:
    """Orthonormal bases of the moves that change only `free` variables and none of the `normals`, and of the rest."""
    size, count = len(free), int(np.count_nonzero(free))
    if len(normals) and count:
        _, singular, axes = np.linalg.svd(normals.compress(free, axis=1), full_matrices=len(normals) < count)
        basis, rank = axes[::-1].T, int(np.count_nonzero(singular > tolerance))
    else:
        basis, rank = np.eye(count)[:, ::-1], 0
    if count < size:
        among_free, basis = basis, np.zeros((size, size))
        basis[free, :count], basis[~free, count:] = among_free, np.eye(size - count)
    return basis[:, : count - rank], basis[:, count - rank :]


def pseudo_inverse(matrix: Array, tolerance: float) -> Array:
    """As NumPy's, which takes three times as long on a small matrix."""
    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    rank = np.count_nonzero(singular > tolerance * singular[0])
    return np.asarray(right[:rank].T.dot((left[:, :rank] / singular[:rank]).T))


def stiffness(normals: Matrix, free: Array) -> Matrix:
    """A positive semidefinite matrix that is 0 along the normals' constraints and in the `free` variables.

    Rows so long that they would make it too large are left out.
    """
    lengths = np.diff(normals.indptr).astype(float)
    order = np.argsort(lengths)
    kept = normals[order[np.cumsum(lengths[order] ** 2) <= LIMITS.max_matrix_entries]]
    return (kept.T @ kept + diagonal(1.0 * ~free, normals)).tocsr()
