"""Show that a least-squares fit is at a minimum, without compiling its Hessian.

In axes in which the Gauss-Newton curvature is the identity, the gradient's response to a small move is the
true Hessian. If that is near the identity too, the function curves up all round, and steadily.
"""

import math

import numpy as np

from service import budget
from service.arrays import Array
from service.descent.path import Order, Path

# Worse conditioned than this, a difference of gradients has too few digits.
LEAST_EIGENVALUE = 1e-7
# The move is this many times the tolerance, so that it passes the minimum that the step predicts.
REACH = 4
MOST_DEPARTURE = 0.5


def certain_inverse(path: Path, tolerance: float) -> Array | None:
    """The inverse Hessian, if a minimum lies within `tolerance` of x's size. None proves nothing."""
    model, x = path.model(Order.SQUARES), path.x
    if not model or path.order is not Order.SQUARES or not x.all():
        return None
    stiffness = np.sqrt(model.hessian.diagonal())
    if not (stiffness.all() and np.isfinite(stiffness).all()):
        return None
    eigenvalues, vectors = np.linalg.eigh(model.hessian / stiffness / stiffness[:, None])
    if eigenvalues[0] < LEAST_EIGENVALUE:
        return None
    axes = vectors / np.sqrt(eigenvalues) / stiffness[:, None]
    lengths = REACH * tolerance / np.abs(axes / x[:, None]).max(axis=0)
    responses = []
    for axis, length in zip(axes.T, lengths, strict=True):
        budget.check()
        point = x + length * axis
        if not path.box.holds(point):
            return None
        _, residuals, jacobian = path.objective.residuals(point)
        responses.append((2 * (jacobian @ residuals) - model.gradient) @ axes / length)
    hessian = np.array(responses)
    if not math.hypot(*(hessian - np.eye(len(x))).flat) < MOST_DEPARTURE:
        return None
    inverse: Array = axes @ np.linalg.solve(hessian, axes.T)
    return inverse if (np.abs(inverse @ model.gradient) <= tolerance * np.abs(x)).all() else None
