"""What second derivatives say about a batch of points: how far a minimum is, and whether it is a plain one.

Each variable is measured by its own curvature, so no test here depends on the units of x or of the function.
"""

from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.descent import krylov
from service.descent.box import Box
from service.kernels.objective import Objective

# With a unit diagonal, rounding blurs eigenvalues by about 1e-15; below this, Newton's step is not believed.
LEAST_REGULAR_EIGENVALUE = 1e-10
EIGENVALUE_FLOOR = 1e-13
# The least relative move of the steadiness test: far enough that the gradient's change is above rounding.
LEAST_MOVE = 1e-11
# Across two Newton steps, the curvature of x**3 or exp(-x) changes by far more than this fraction.
STEADINESS = 0.25
# A dense Hessian is affordable up to this many variables, or the larger number if the formula is quick.
FEW_VARIABLES, MOST_DENSE_VARIABLES, MOST_DENSE_WORK = 30, 120, 5_000_000
KRYLOV_WORK, FEWEST_ITERATIONS, MOST_ITERATIONS = 200_000_000, 500, 10_000


@dataclass
class Local:
    """The last axis runs over the points."""

    step: Array  # Newton's, with negative curvature taken as positive
    promised: Array  # the gain that this step predicts
    eigenvalues: Array  # ascending, with a unit diagonal; for many variables, only the least
    stiffness: Array  # the root of each variable's curvature
    flat: Array  # those that have none; their stiffness is given as 1
    frozen: Array  # pressed on a bound, or unused
    directions: Array  # (variable, direction, point): the eigenvectors, or those that were found doubtful
    gradient: Array
    hessian: Array | None = None

    @property
    def least(self) -> Array:
        least: Array = self.eigenvalues[0]
        return least


def is_small(objective: Objective) -> bool:
    n = objective.size
    return n <= FEW_VARIABLES or (n <= MOST_DENSE_VARIABLES and n * objective.work <= MOST_DENSE_WORK)


def second_order(objective: Objective, x: Array) -> tuple[Array, Array]:
    """Gradients and Hessians at a batch of points."""
    _, gradient, hessian = objective.second_order(x[:, 0] if x.shape[1] == 1 else x)
    if not objective.guarded and not np.isfinite(hessian).all():
        return second_order(objective.with_guard(), x)
    return gradient.reshape(x.shape), hessian.reshape(len(x), *x.shape)


def unused(objective: Objective, x: Array, flat: Array) -> Array:
    """Of the flat numbers, those that the value ignores: it stays finite when they are all NaN."""
    if not flat.any():
        return flat
    ignored: Array = flat & np.isfinite(objective.value(np.where(flat, np.nan, x)))
    return ignored


def examine(objective: Objective, x: Array, box: Box, dense: bool, known: tuple[Array, Array] | None = None) -> Local:
    """`known` may hold the gradients and Hessians."""
    if not dense:
        parts = [_examine_large(objective, column, box) for column in x.T]
        return Local(*(np.stack(field, axis=-1) for field in zip(*parts, strict=True)))
    gradient, hessian = known or second_order(objective, x)
    budget.expect(hessian.size * len(x) * 1e-9)
    stiffness = np.sqrt(np.abs(hessian.diagonal().T))
    flat = ~((stiffness > 0) & (stiffness < np.inf))
    frozen = box.blocks(x, -gradient) | unused(objective, x, flat & (gradient == 0))
    stiffness = np.where(flat, 1.0, stiffness)
    scaled = _restricted(hessian, stiffness, frozen)
    sound = np.isfinite(scaled).all(axis=(1, 2), keepdims=True)
    eigenvalues, vectors = np.linalg.eigh(np.where(sound, scaled, 0.0))
    slopes = (np.where(frozen, 0.0, gradient / stiffness).T[:, None] @ vectors)[:, 0]
    parts_of_step = slopes / np.maximum(np.abs(eigenvalues), EIGENVALUE_FLOOR)
    step = -(vectors @ parts_of_step[..., None])[..., 0].T / stiffness
    promised = (slopes * parts_of_step).sum(axis=1) / 2
    if flat.any():
        sloping = flat & ~frozen & (gradient != 0)
        step[sloping], promised[sloping.any(axis=0)] = np.inf, np.inf
    directions = vectors.transpose(1, 2, 0) / stiffness[:, None]
    return Local(step, promised, eigenvalues.T, stiffness, flat, frozen, directions, gradient, hessian)


def _restricted(hessian: Array, stiffness: Array, frozen: Array) -> Array:
    """Scaled, with the batch axis first, and the identity in place of frozen rows and columns."""
    scaled: Array = (hessian / stiffness / stiffness[:, None]).T
    if frozen.any():
        return np.where((frozen | frozen[:, None]).T, np.eye(len(frozen)), scaled)
    return scaled


def _examine_large(objective: Objective, x: Array, box: Box) -> tuple[Array, ...]:
    _, gradient = objective.first_order(x)
    frozen = box.blocks(x, -gradient)
    stiffness = krylov.equilibrate(objective, x, frozen)
    flat = ~(stiffness > 0) & ~frozen
    iterations = int(np.clip(KRYLOV_WORK // objective.work, FEWEST_ITERATIONS, MOST_ITERATIONS))
    frozen = frozen | unused(objective, x, flat & (gradient == 0))
    weights = np.where(flat | frozen, 0.0, 1 / stiffness)

    def product(vector: Array) -> Array:
        result: Array = weights * np.where(frozen, 0.0, objective.hessian_product(x, weights * vector))
        return result

    slope = np.where(frozen, 0.0, gradient)
    newton = krylov.conjugate_gradients(product, -weights * slope, iterations)
    # Curvature that the gradient has no part in, as on a saddle's ridge, shows under a random load.
    load = np.random.default_rng(0).standard_normal(len(x)) * (weights > 0)
    hidden = krylov.conjugate_gradients(product, load, iterations)
    least = 0.0 if (flat & ~frozen).any() else min(newton.least, hidden.least)
    solved = newton.solved and not slope[flat].any()
    # What was not solved for is charged at the least curvature there could be.
    unsolved = 0.0 if newton.solved else newton.residual**2 / EIGENVALUE_FLOOR
    promised = np.inf if slope[flat].any() else (unsolved - slope @ (weights * newton.solution)) / 2
    directions = np.stack([weights * newton.softest, weights * hidden.softest, flat & ~frozen], axis=1)
    step = weights * newton.solution if solved else np.full(len(x), np.inf)
    stiffness = np.where(weights > 0, stiffness, 1.0)
    return step, np.array(promised), np.array([least]), stiffness, flat, frozen, directions, gradient


def sizes(local: Local, x: Array, extent: Array, tolerance: float) -> Array:
    """What each number's distance is a fraction of: its size, or for a minimum at 0, the way travelled."""
    way = (local.stiffness * extent * ~local.frozen).max(axis=0) / local.stiffness
    heads_for_zero = np.abs(x + local.step) <= min(0.01, tolerance**0.5) * np.abs(x)
    # A number that is only rounding beside the others has no direction to head in.
    result: Array = np.where(heads_for_zero, np.maximum(way, extent), np.maximum(np.abs(x), 1e-14 * way / tolerance))
    return result


def distance(local: Local, size: Array) -> Array:
    """The largest relative part of Newton's step."""
    result: Array = np.where(local.step == 0, 0.0, np.abs(local.step) / size).max(axis=0)
    return result


def is_steady(objective: Objective, x: Array, box: Box, local: Local, size: Array) -> Array:
    """Whether the quadratic model still holds past the minimum that it predicts; if so, that minimum is real.

    This is Kantorovich's condition, sampled. The gradient must change as predicted too: in a saturated
    formula it has rounded to zero while the curvature has not. A predicted change that underflows shows nothing.
    """
    reach = np.maximum(2 * np.abs(local.step), LEAST_MOVE * np.where(size > 0, size, 1e-30))
    move = np.where(local.frozen, 0.0, np.copysign(reach, local.step))
    move = box.clip(x + np.where(box.blocks(x, move), -move, move)) - x
    if local.hessian is None:
        columns = zip(x.T, move.T, local.stiffness.T, local.frozen.T, strict=True)
        return np.array([_is_steady_large(objective, *column) for column in columns])
    moved_gradient, moved_hessian = second_order(objective, x + move)
    terms = np.where(move == 0, 0.0, local.hessian * move)
    follows = np.abs(moved_gradient - local.gradient - terms.sum(axis=1)) < STEADINESS * np.abs(terms).sum(axis=1)
    # The change of curvature, in axes in which the curvature is the identity.
    here, there = (_restricted(hessian, local.stiffness, local.frozen) for hessian in (local.hessian, moved_hessian))
    vectors = (local.directions * local.stiffness[:, None]).transpose(2, 0, 1)
    turned = vectors.swapaxes(1, 2)
    roots = np.sqrt((turned @ here @ vectors).diagonal(axis1=1, axis2=2))
    change = turned @ (there - here) @ vectors / roots[:, None] / roots[..., None]
    steady: Array = (follows | local.frozen).all(axis=0) & (np.abs(change).sum(axis=2).max(axis=1) <= STEADINESS)
    return steady


def _is_steady_large(objective: Objective, x: Array, move: Array, stiffness: Array, frozen: Array) -> bool:
    here, there = (np.where(frozen, 0.0, objective.hessian_product(point, move)) for point in (x, x + move))
    change = np.where(frozen, 0.0, objective.first_order(x + move)[1] - objective.first_order(x)[1])
    allowed = STEADINESS * (np.abs(here) + stiffness**2 * np.abs(move))
    along = frozen.all() or abs(move @ (there - here)) < STEADINESS * (move @ here)
    return bool(along and (np.abs(change - here) <= allowed).all() and (np.abs(there - here) <= allowed).all())


def certify(objective: Objective, x: Array, box: Box, local: Local, size: Array, tolerance: float) -> Array:
    """Which points are within `tolerance` of their `sizes` from a minimum at which the function curves up all round."""
    close: Array = (local.least > LEAST_REGULAR_EIGENVALUE) & (distance(local, size) <= tolerance)
    return close & is_steady(objective, x, box, local, size) if close.any() else close
