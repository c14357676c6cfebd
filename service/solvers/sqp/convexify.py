"""Make the Hessian of the Lagrangian positive definite, changing as little as possible along the constraints."""

import numpy as np

from service import budget
from service.arrays import Array
from service.problem import matrices
from service.problem.matrices import Matrix

# Past this many variables, eigenvalues cost far more than a step; the second is for a Hessian with few zeros.
MAX_DECOMPOSED, MAX_FULL_DECOMPOSED = 400, 1000
# The curvature that is added across the constraints is at most this many times the largest there is.
MAX_STIFFENING = 100.0


def convexify(hessian: Matrix, floor: Array, normals: Matrix, free: Array) -> Matrix:
    """`floor` is added to the diagonal. `normals` are the active rows, and `free` the variables off their bounds."""
    if matrices.is_positive_definite(hessian, floor / 2):
        return hessian + matrices.diagonal(floor, hessian)
    if len(floor) > (MAX_FULL_DECOMPOSED if matrices.is_full(hessian) else MAX_DECOMPOSED):
        return _shifted(hessian, floor, normals, free)
    flipped = _flipped(matrices.dense(hessian), matrices.dense(normals), free) + np.diag(floor)
    return flipped if matrices.is_dense(hessian) else matrices.sparse(flipped)


def _flipped(hessian: Array, normals: Array, free: Array) -> Array:
    """Negative curvature changes sign. Along the constraints nothing else changes, which keeps Newton's rate."""
    along, across = matrices.split_space(normals, free, 1e-8)
    curvatures, axes = np.linalg.eigh(along.T @ hessian @ along)
    along, roots = along @ axes, np.sqrt(np.abs(curvatures))
    coupling = across.T @ hessian @ along
    largest = np.sqrt(MAX_STIFFENING * np.abs(hessian).max())
    coupling /= np.maximum(roots, np.linalg.norm(coupling, axis=0) / largest) + 1e-300
    # A block Cholesky factor, whose last block is the root of the flipped Schur complement.
    remainder, axes = np.linalg.eigh(across.T @ hessian @ across - coupling @ coupling.T)
    factor = np.concatenate([along * roots + across @ coupling, across @ axes * np.sqrt(np.abs(remainder))], axis=1)
    result: Array = factor @ factor.T
    return result


def _shifted(hessian: Matrix, floor: Array, normals: Matrix, free: Array) -> Matrix:
    """Stiff across the constraints, plus the least multiple of the identity that then suffices."""
    bound = float((abs(hessian) @ np.ones(len(floor))).max())
    stiff = hessian + matrices.stiffness(normals, free) * (2 * bound)
    for shift in bound * np.append(0, np.logspace(-7, 0, 15)):
        budget.check()
        if matrices.is_positive_definite(stiff, floor / 2 + shift):
            break
    return stiff + matrices.diagonal(floor + shift, hessian)
