"""The quadratic model at a point or a batch of points: Newton's step, and the directions of curvature.

Each variable is measured by its own curvature (Jacobi scaling), so nothing here depends on units.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.problem import krylov
from service.problem.problem import Point, Problem
from service.tolerances import ILL_CONDITIONED, NULL_CURVATURE, RESOLUTION

# Conjugate gradients may take this much work, within these numbers of iterations.
KRYLOV_WORK, KRYLOV_ITERATIONS = 200_000_000, (500, 10_000)
# For each variable, so many more before a point is called a minimum. One would do, but for rounding.
HIDDEN_ITERATIONS = 4


@dataclass
class Curvature:
    """Every array has a last axis that runs over the points."""

    is_dense: bool  # whether it comes from a matrix, with all its eigenvectors
    x: Array
    value: Array
    gradient: Array
    held: Array  # the numbers that are pressed on a bound, or that the formula does not use
    flat: Array  # those with no curvature; their stiffness is given as 1
    stiffness: Array  # the root of the Hessian's diagonal
    coupled: Array  # |H| |x| over that diagonal: the size of the numbers whose rounding reaches each
    eigenvalues: Array  # ascending; without a matrix, only an estimate of the least
    directions: Array  # (variable, direction, point): the eigenvectors in the units of x, or a few soft directions
    step: Array  # Newton's, with negative curvature taken as positive
    gain: Array  # the reduction that this step predicts

    @property
    def least(self) -> Array:
        least: Array = self.eigenvalues[0]
        return least


def at_points(problem: Problem, x: Array) -> Curvature:
    """For a batch, which without a matrix must be of one point."""
    if not problem.is_dense:
        return _matrix_free(problem, problem.evaluate(x[:, 0]))
    n, count = x.shape
    value, gradient, hessian = problem.objective.second_order(x[:, 0] if count == 1 else x)
    return _decompose(problem, x, value.reshape(count), gradient.reshape(n, count), hessian.reshape(n, n, count))


def at_point(problem: Problem, point: Point) -> Curvature:
    """From the point's own Hessian if it has one, and accurate even where that is ill-conditioned."""
    if point.hessian is None:
        return _matrix_free(problem, point)
    parts = (point.x, np.array(point.value), point.gradient, point.hessian)
    found = _decompose(problem, *(part[..., None] for part in parts))
    return _refine(problem, point, found) if abs(found.least[0]) < ILL_CONDITIONED and found.gain < np.inf else found


def unused(problem: Problem, x: Array, flat: Array) -> Array:
    """Of the flat numbers, those that the value ignores: it stays finite when they are all NaN."""
    if not flat.any():
        return flat
    # A comparison with NaN is false, and so would hide a number that only decides a condition.
    unknown, traits = np.where(flat, np.nan, x), problem.traits
    ignored: Array = flat & np.isfinite(problem.objective.value(unknown))
    return ignored & ~np.isnan(traits.corner_distances(unknown)).any(axis=0) if traits.has_corners else ignored


def _decompose(problem: Problem, x: Array, value: Array, gradient: Array, hessian: Array) -> Curvature:
    budget.expect(hessian.size * len(x) * 1e-9)
    stiffness = np.sqrt(np.abs(hessian.diagonal().T))
    flat = ~((stiffness > 0) & (stiffness < np.inf))
    held = problem.bounds.active(x, gradient) | unused(problem, x, flat & (gradient == 0))
    stiffness = np.where(flat, 1.0, stiffness)
    scaled = (hessian / stiffness / stiffness[:, None]).T
    if held.any():
        scaled = np.where((held | held[:, None]).T, np.eye(len(x)), scaled)
    scaled = np.where(np.isfinite(scaled).all(axis=(1, 2), keepdims=True), scaled, 0.0)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    slopes = (np.where(held, 0.0, gradient / stiffness).T[:, None] @ vectors)[:, 0]
    parts = slopes / np.maximum(np.abs(eigenvalues), RESOLUTION)
    step, gain = -(vectors @ parts[..., None])[..., 0].T / stiffness, (slopes * parts).sum(axis=1) / 2
    step[held] = 0
    if flat.any():
        sloping = flat & ~held & (gradient != 0)
        step[sloping], gain[sloping.any(axis=0)] = np.inf, np.inf
    coupled = (np.abs(scaled) @ (stiffness * np.abs(x)).T[..., None])[..., 0].T / stiffness
    directions = vectors.transpose(1, 2, 0) / stiffness[:, None]
    return Curvature(True, x, value, gradient, held, flat, stiffness, coupled, eigenvalues.T, directions, step, gain)


def _refine(problem: Problem, point: Point, rough: Curvature) -> Curvature:
    """Forming a Hessian squares the condition of the data, as with powers of dates. Products with a vector do not.

    So the soft directions are made conjugate to the others, and the curvature among them is taken again.
    """
    free = ~rough.held
    eigenvalues, basis = rough.eigenvalues[:, 0].copy(), rough.directions[..., 0] * free

    def between(left: Array, right: Array) -> Array:
        budget.expect(problem.objective.work * right.shape[1] * 1e-9)
        if point.jacobian is None:
            return left.T @ np.where(free, problem.objective.hessian_product(point.x, right), 0.0)
        rows = np.where(free, point.jacobian, 0.0)
        products: Array = 2 * (left.T @ rows) @ (right.T @ rows).T
        return products

    for threshold in (ILL_CONDITIONED, ILL_CONDITIONED**2):
        if (soft := np.abs(eigenvalues) < threshold).any():
            stiff = basis[:, ~soft]
            conjugate = basis[:, soft] - stiff @ (between(stiff, basis[:, soft]) / eigenvalues[~soft, None])
            inner = between(conjugate, conjugate)
            if not np.isfinite(inner).all():
                return rough
            eigenvalues[soft], vectors = np.linalg.eigh(inner)
            basis[:, soft] = conjugate @ vectors
    slopes = np.where(free[:, 0], point.gradient, 0.0) @ basis
    parts = np.where(np.abs(eigenvalues) > NULL_CURVATURE, slopes / np.abs(eigenvalues), 0.0)
    order = np.argsort(eigenvalues)
    return dataclasses.replace(
        rough,
        eigenvalues=eigenvalues[order, None],
        directions=np.where(free, basis, rough.directions[..., 0])[:, order, None],
        step=-(basis @ parts)[:, None],
        gain=np.array([slopes @ parts / 2]),
    )


def _matrix_free(problem: Problem, point: Point) -> Curvature:
    objective, x, gradient = problem.objective, point.x, point.gradient
    held = problem.bounds.active(x, gradient)
    stiffness = krylov.equilibrate(objective, x, held)
    flat = ~(stiffness > 0) & ~held
    held = held | unused(problem, x, flat & (gradient == 0))
    weights = np.where(flat | held, 0.0, 1 / stiffness)

    def product(vector: Array) -> Array:
        result: Array = weights * np.where(held, 0.0, objective.hessian_product(x, weights * vector))
        return result

    iterations = int(np.clip(KRYLOV_WORK // objective.work, *KRYLOV_ITERATIONS))
    slope = np.where(held, 0.0, gradient)
    newton = krylov.conjugate_gradients(product, -weights * slope, iterations)
    # Curvature that the gradient has no part in, as on a saddle's ridge, shows under a random load.
    load = np.random.default_rng(0).standard_normal(len(x)) * (weights > 0)
    # A chain shows its softest direction only after as many iterations as it has links, so a claim must wait for those.
    patience = iterations + HIDDEN_ITERATIONS * len(x) * newton.solved
    hidden = krylov.conjugate_gradients(product, load, patience, EPSILON)
    least = 0.0 if (flat & ~held).any() else min(newton.least, hidden.least)
    # What was not solved for is charged at the least curvature there could be.
    unsolved = 0.0 if newton.solved else newton.residual**2 / RESOLUTION
    is_unknown = slope[flat].any() or (newton.solved and not hidden.solved and hidden.least >= ILL_CONDITIONED)
    gain = np.inf if is_unknown else (unsolved - slope @ (weights * newton.solution)) / 2
    step = weights * newton.solution if newton.solved and gain < np.inf else np.full(len(x), np.inf)
    directions = np.stack([weights * newton.softest, weights * hidden.softest, flat & ~held], axis=1)
    stiffness = np.where(weights > 0, stiffness, 1.0)
    coupled = np.abs(x) + weights * np.abs(product(load * stiffness * x))
    parts = (x, point.value, gradient, held, flat, stiffness, coupled, [least], directions, step, gain)
    return Curvature(False, *(np.asarray(part)[..., None] for part in parts))
