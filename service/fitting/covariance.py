"""The covariance of fitted parameters, for a batch of fits. The batch axis is first, as in `numpy.linalg`.

It is kept as a square root in scaled parameters, so a standard error keeps its digits where the variance
would cancel or leave the range of a float.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from service import budget
from service.arrays import Array

# With unit columns, rounding leaves singular values near 1e-16; a parabola over a day of Unix time reaches 1e-11.
MIN_SINGULAR_VALUE = 1e-13
# The same for a matrix with a unit diagonal, whose eigenvalues are the squares but are blurred as much.
MIN_EIGENVALUE = 1e-13
# A quantity with at least this share in a direction that the data cannot see is undetermined.
MIN_NULL_SHARE = 1e-6


@dataclass
class Covariance:
    root: Array  # (fit, direction, parameter): rootᵀroot is the covariance of the parameters times their scales
    null: Array  # likewise: unit directions that the data cannot see, and zeros
    scales: Array  # (fit, parameter)
    rank: Array  # how many parameters the data determine

    def __getitem__(self, fits: slice | Array) -> "Covariance":
        return Covariance(self.root[fits], self.null[fits], self.scales[fits], self.rank[fits])

    def times(self, scatter: Array) -> "Covariance":
        """For residuals with this standard deviation."""
        # A fixed parameter has error 0 even where the scatter is unknown.
        return replace(self, root=np.where(self.root == 0, 0.0, self.root * scatter[:, None, None]))

    @functools.cached_property
    def undetermined(self) -> Array:
        return np.asarray(np.einsum("fdp,fdp->fp", self.null, self.null) > MIN_NULL_SHARE**2)

    @property
    def errors(self) -> Array:
        return np.where(self.undetermined, np.nan, lengths(self.root, 1) / self.scales)

    @property
    def correlations(self) -> Array:
        units = self.root / np.where(self.undetermined, np.nan, lengths(self.root, 1))[:, None]
        correlations: Array = np.clip(units.mT @ units, -1, 1)
        diagonal = np.einsum("fii->fi", correlations)
        diagonal /= diagonal
        return correlations

    @property
    def matrix(self) -> Array:
        root = self.root / np.where(self.undetermined, np.nan, self.scales)[:, None]
        matrix: Array = root.mT @ root
        return matrix

    def propagate(self, gradients: Array) -> Array:
        """Standard errors of quantities with these gradients, (fit, quantity, parameter), by the delta method."""
        scaled = gradients / self.scales[:, None]
        unseen = lengths(scaled @ self.null.mT, 2) > MIN_NULL_SHARE * lengths(scaled, 2)
        return np.where(unseen, np.nan, lengths(scaled @ self.root.mT, 2))


def lengths(array: Array, axis: int) -> Array:
    """Euclidean norms, also of numbers whose squares would leave the range of a float."""
    array = array.transpose(*range(axis), *range(axis + 1, array.ndim), axis)
    plain: Array = np.sqrt(np.vecdot(array, array))
    if np.count_nonzero((plain > 1e-140) & (plain < 1e140)) == plain.size:
        return plain
    peak = np.abs(array).max(axis=-1, initial=0)
    scaled = array / np.where(peak > 0, peak, 1)[..., None]
    norms: Array = np.sqrt(np.vecdot(scaled, scaled)) * peak
    return norms


def from_jacobian(jacobian: Array, fixed: Array) -> Covariance:
    """(JᵀJ)⁻¹, for J of shape (fit, row, parameter). The parameters cannot move along the rows of `fixed`."""
    count, rows, size = jacobian.shape
    budget.expect(jacobian.size * size * 1e-9)
    norms = lengths(jacobian, 1)
    sound: Array = np.isfinite(norms.sum(axis=1))
    scales = np.where((norms > 0) & sound[:, None], norms, 1.0)
    triangle = np.zeros((count, size, size))
    triangle[sound, :rows] = np.linalg.qr(jacobian / scales[:, None], mode="r")[sound]
    # With unit columns, the least singular value is over a third of the determinant. An inverse is far quicker.
    if not fixed.size and (np.abs(np.einsum("fii->fi", triangle)).prod(axis=1) > 3 * MIN_SINGULAR_VALUE).all():
        return Covariance(np.linalg.inv(triangle).mT, np.zeros(triangle.shape), scales, np.full(count, size))
    free = _free_space(fixed, scales)
    _, singular, vectors = np.linalg.svd(triangle @ free)
    return _invert(singular, vectors, singular > MIN_SINGULAR_VALUE, scales, free)


def from_information(information: Array, fixed: Array) -> Covariance:
    """The inverse of each matrix, such as a negative log-likelihood's Hessian. Where it curves down, none is known."""
    budget.expect(information.size * information.shape[1] * 4e-9)
    information = np.where(np.isfinite(information).all(axis=(1, 2), keepdims=True), information, 0.0)
    scales = np.sqrt(np.abs(np.einsum("fii->fi", information)))
    scales[scales == 0] = 1
    free = _free_space(fixed, scales)
    eigenvalues, vectors = np.linalg.eigh(free @ (information / scales[:, None] / scales[..., None]) @ free)
    return _invert(np.sqrt(np.abs(eigenvalues)), vectors.mT, eigenvalues > MIN_EIGENVALUE, scales, free)


def _free_space(fixed: Array, scales: Array) -> Array:
    """The projection on the scaled directions in which the parameters can move."""
    identity = np.eye(scales.shape[1])
    if not fixed.size:
        return identity
    normals = fixed / scales[:, None]
    normals = np.nan_to_num(normals / lengths(normals, 2)[..., None])
    free = identity - np.linalg.pinv(normals) @ normals
    return np.where(np.abs(free) < MIN_SINGULAR_VALUE / 100, 0.0, free)


def _invert(singular: Array, vectors: Array, seen: Array, scales: Array, free: Array) -> Covariance:
    vectors = vectors @ free
    root = vectors / np.where(seen, singular, np.inf)[..., None]
    return Covariance(root, vectors * ~seen[..., None], scales, seen.sum(axis=1))
