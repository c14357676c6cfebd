"""Curvature from Hessian-vector products alone, for problems too large for a matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels.objective import Objective
from service.tolerances import ILL_CONDITIONED

# Well under a random load's share in any one direction, so that none stays unseen.
RESIDUAL = 1e-6
MAX_ROUNDS = 12
ROUGH_PROBES, FINE_PROBES = 3, 10
# A row whose length is within this factor of 1 needs no further rough round.
BALANCED = 30
# Within this factor of the typical scale, a difference is more likely the estimate's noise than real.
SCALE_NOISE = 1.5


@dataclass
class Solution:
    solution: Array
    solved: bool
    residual: float  # its length
    least: float  # curvature along any direction that was tried
    softest: Array  # that direction


def conjugate_gradients(
    product: Callable[[Array], Array], load: Array, iterations: int, floor: float = ILL_CONDITIONED
) -> Solution:
    """Solves with a matrix whose diagonal is about 1. Stops at the first direction whose curvature is under `floor`."""
    unit = np.abs(load).max()
    solution, least, softest = np.zeros(len(load)), 1.0, load
    if not 0 < unit < np.inf:
        return Solution(solution, bool(unit == 0), unit, least, solution)
    direction = residual = load / unit
    first = squared = residual @ residual
    # If the matrix is singular, the residual falls to what rounding left outside its range, and then grows.
    best, smallest = solution, first
    for _ in range(iterations):
        budget.check()
        pushed = product(direction)
        energy = direction @ pushed
        curvature = energy / (direction @ direction)
        if not curvature >= least:
            least, softest = np.nan_to_num(curvature), direction
        if least < floor:
            break
        solution = solution + squared / energy * direction
        residual = residual - squared / energy * pushed
        previous, squared = squared, residual @ residual
        if squared < smallest:
            best, smallest = solution, squared
        if squared <= RESIDUAL**2 * first:
            break
        direction = residual + squared / previous * direction
    # Half the digits still make a usable step.
    return Solution(best * unit, bool(smallest <= RESIDUAL * first), unit * smallest**0.5, least, softest)


def equilibrate(objective: Objective, x: Array, held: Array) -> Array:
    """Scales that give each row of the Hessian a length near 1; 0 for a row of zeros.

    Ruiz's iteration, with row lengths estimated from random signs: roughly at first, and then well.
    """
    random = np.random.default_rng(0)

    def row_lengths(stiffness: Array, probes: int) -> Array:
        weights = np.where(held | (stiffness == 0), 0.0, 1 / stiffness)
        rows = np.zeros(len(x))
        for _ in range(probes):
            budget.check()
            # Unequal sizes keep the terms of a row from cancelling exactly.
            signs = random.uniform(-0.1, 0.1, len(x))
            rows += np.abs(objective.hessian_product(x, weights * (signs + np.sign(signs))))
        return np.where(np.isfinite(rows), rows * weights / probes, 0.0)

    stiffness = np.ones(len(x))
    for _ in range(MAX_ROUNDS):
        rows = row_lengths(stiffness, ROUGH_PROBES)
        rows = np.where((rows > 1 / BALANCED) & (rows < BALANCED), 1.0, rows)
        stiffness = stiffness * np.sqrt(rows)
        if np.all((rows == 0) | (rows == 1)):
            break
    stiffness = stiffness * np.sqrt(row_lengths(stiffness, FINE_PROBES))
    if not stiffness.any():
        return stiffness
    ratio = stiffness / np.median(stiffness[stiffness > 0])
    evened: Array = stiffness / np.clip(ratio, 1 / SCALE_NOISE, SCALE_NOISE)
    return evened
