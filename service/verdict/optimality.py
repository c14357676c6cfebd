"""The test for a regular minimum, for a batch of points.

The function must curve up in every free direction, Newton's step must be within the tolerance for every variable,
and the slope must change as predicted beyond that step. The last is Kantorovich's condition, sampled: it shows that
the predicted minimum exists. The objective is always called with all the batch's columns, or whole copies of them.
"""

from collections.abc import Callable

import numpy as np

from service.arrays import EPSILON, Array
from service.problem import curvature as curvatures
from service.problem.curvature import Curvature
from service.problem.problem import Problem
from service.problem.scales import Scales
from service.tolerances import DEPARTURE, ILL_CONDITIONED, NULL_CURVATURE, OVERSHOOT, RESOLUTION, TOLERANCE


def are_regular_minima(problem: Problem, x: Array, scales: Scales, tolerance: float = TOLERANCE) -> Array:
    """False proves nothing: a degenerate or ill-conditioned minimum takes a run of `auto` to show."""
    curvature = curvatures.at_points(problem, x)
    regular: Array = (distance(curvature, scales, tolerance) <= 1) & is_steady(problem, curvature)
    return regular


def resolution(curvature: Curvature) -> Array:
    """The least change in each number that is more than rounding: of itself, of those tied to it, or of the value."""
    by_value = np.sqrt(np.abs(curvature.value)) / curvature.stiffness * ~curvature.flat
    least: Array = RESOLUTION * (np.fmax(curvature.coupled, np.abs(curvature.x)) + by_value)
    return least


def distance(curvature: Curvature, scales: Scales, tolerance: float) -> Array:
    """Newton's step over what the tolerance allows, for the variable that has farthest to go."""
    x, step = curvature.x, curvature.step
    allowed = scales.allowance(x, x + step, tolerance)
    # A run that starts on a minimum has no way to travel. It has arrived if the value cannot show a gain.
    allowed = np.where(
        curvature.gain <= EPSILON * np.abs(curvature.value), np.fmax(allowed, tolerance * abs(x)), allowed
    )
    ratios: Array = np.where(step == 0, 0.0, np.abs(step) / (allowed + resolution(curvature))).max(axis=0)
    return np.where(np.isnan(ratios), np.inf, ratios)


def is_steady(problem: Problem, curvature: Curvature) -> Array:
    """Whether each point lies in a smooth bowl that holds past the minimum that it predicts."""
    steady = curvature.least > ILL_CONDITIONED
    if not steady.any():
        return steady
    if curvature.is_dense:
        steady &= matches(response(curvature, problem.objective.gradients))
    else:
        steady &= _responds_along_step(problem, curvature)
    return steady & is_smooth(problem, curvature)


def response(curvature: Curvature, gradients: Callable[[Array], Array]) -> Array:
    """The Hessian at the predicted minimum, by differences of gradients; NaN if the slope there is not as predicted.

    It is laid out as (point, row, column), in axes in which the model's own Hessian is the identity.
    """
    x, free, stiffness = curvature.x, ~curvature.held[:, None], curvature.stiffness
    n, count = x.shape
    axes = curvature.directions / np.sqrt(np.maximum(curvature.eigenvalues, NULL_CURVATURE))
    slopes = (axes * np.where(free, curvature.gradient[:, None], 0.0)).sum(axis=0)
    least = (np.abs(curvature.directions) * (stiffness**2 * _least_move(curvature))[:, None]).sum(axis=0)
    lengths = np.copysign(np.maximum(OVERSHOOT * np.abs(slopes), least), -slopes)
    moves = axes * lengths
    to_minimum = moves.sum(axis=1, keepdims=True) / OVERSHOOT
    offsets = np.concatenate([to_minimum, to_minimum + moves], axis=1)
    sampled = gradients((x[:, None] + offsets * free).reshape(n, -1)).reshape(n, n + 1, count)
    changes = np.where(free, sampled - curvature.gradient[:, None], offsets * stiffness[:, None] ** 2)
    turned = axes.T @ changes.transpose(2, 0, 1)
    follows = np.abs(turned[..., 0] - lengths.T / OVERSHOOT).max(axis=1) < DEPARTURE * np.abs(lengths).max(axis=0)
    return np.where(follows[:, None, None], (turned[..., 1:] - turned[..., :1]) / lengths.T[:, None], np.nan)


def matches(response: Array) -> Array:
    near: Array = np.abs(response - np.eye(response.shape[1])).sum(axis=2).max(axis=1) < DEPARTURE
    return near


def is_smooth(problem: Problem, curvature: Curvature) -> Array:
    """Whether every corner and jump lies well beyond the predicted minimum, and x is on no singular bound."""
    x, traits, smooth = curvature.x, problem.traits, np.ones(len(curvature.gain), bool)
    if curvature.held.any() and traits.has_singularities:
        smooth &= traits.singular_distances(x).all(axis=0)
    if traits.has_corners:
        move = _past_minimum(curvature)
        move = np.where(problem.bounds.blocks(x, move), -move, move)
        here, there = traits.corner_distances(x), traits.corner_distances(problem.bounds.clip(x + move))
        smooth &= (np.abs(there - here) < DEPARTURE * np.abs(here)).all(axis=0)
    return smooth


def _least_move(curvature: Curvature) -> Array:
    least = resolution(curvature)
    return np.where(least > 0, least, RESOLUTION)


def _past_minimum(curvature: Curvature) -> Array:
    move: Array = np.copysign(np.maximum(OVERSHOOT * np.abs(curvature.step), _least_move(curvature)), curvature.step)
    return move


def _responds_along_step(problem: Problem, curvature: Curvature) -> bool:
    """Without a matrix, all the variables move at once, and each one's slope must follow."""
    objective, x, held = problem.objective, curvature.x[:, 0], curvature.held[:, 0]
    move = np.where(held, 0.0, _past_minimum(curvature)[:, 0])
    predicted = objective.hessian_product(x, move)
    error = np.abs(objective.first_order(x + move)[1] - curvature.gradient[:, 0] - predicted)
    return bool(((error < DEPARTURE * curvature.stiffness[:, 0] ** 2 * np.abs(move)) | held).all())
