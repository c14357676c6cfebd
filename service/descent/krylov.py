"""Curvature from Hessian-vector products alone, for problems too large for a matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels.objective import Objective

MOST_ITERATIONS = 600
# Well under a random load's share in any one direction, so that none stays unseen.
RESIDUAL = 1e-6
USABLE_RESIDUAL = 1e-3
NO_CURVATURE = 1e-11
MOST_ROUNDS = 12
PROBES = 3


@dataclass
class Solution:
    solution: Array
    solved: bool
    least: float  # curvature along any direction that was tried
    softest: Array  # that direction


def conjugate_gradients(product: Callable[[Array], Array], load: Array) -> Solution:
    """Solves with a matrix whose diagonal is about 1. Stops at the first direction that does not curve up."""
    unit = np.abs(load).max()
    solution, least, softest = np.zeros(len(load)), 1.0, load
    if not 0 < unit < np.inf:
        return Solution(solution, bool(unit == 0), least, solution)
    direction = residual = load / unit
    first = squared = residual @ residual
    for _ in range(MOST_ITERATIONS):
        budget.check()
        pushed = product(direction)
        energy = direction @ pushed
        curvature = energy / (direction @ direction)
        if not curvature >= least:
            least, softest = np.nan_to_num(curvature), direction
        if least < NO_CURVATURE:
            break
        solution += squared / energy * direction
        residual = residual - squared / energy * pushed
        previous, squared = squared, residual @ residual
        if squared <= RESIDUAL**2 * first:
            break
        direction = residual + squared / previous * direction
    return Solution(solution * unit, bool(squared <= USABLE_RESIDUAL**2 * first), least, softest)


def equilibrate(objective: Objective, x: Array, frozen: Array) -> Array:
    """Scales that give each row of the Hessian a length near 1; 0 for a row of zeros.

    Ruiz's iteration, with row lengths estimated from random signs.
    """
    random = np.random.default_rng(0)
    stiffness = np.ones(len(x))
    for _ in range(MOST_ROUNDS):
        weights = np.where(frozen | (stiffness == 0), 0.0, 1 / stiffness)
        rows = np.zeros(len(x))
        for _ in range(PROBES):
            budget.check()
            # Unequal sizes keep the terms of a row from cancelling exactly.
            signs = random.uniform(-0.1, 0.1, len(x))
            rows += np.abs(objective.hessian_product(x, weights * (signs + np.sign(signs)))) * weights
        rows = np.where(np.isfinite(rows), rows / PROBES, 0.0)
        stiffness = stiffness * np.sqrt(rows)
        if np.all((rows == 0) | ((rows > 1 / 30) & (rows < 8))):
            break
    return stiffness
