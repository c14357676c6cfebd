"""Huber's robust loss, by iteratively reweighted least squares (Huber, Robust Statistics, 1981, chapter 7)."""

from collections.abc import Callable

import numpy as np

from service.arrays import Array
from service.fitting.residuals import EXACT_FIT
from service.fitting.stack import Stack

# 95% as efficient as least squares on normal errors.
TUNING = 1.345
# The median of the absolute value of a standard normal variable.
NORMAL_MEDIAN = 0.6744897501960817
OUTLYING = 3
MAX_ITERATIONS, TOLERANCE = 500, 1e-9


def standardised(stack: Stack, residuals: Array, pooled: bool) -> tuple[Array, Array]:
    """The residuals over their scale, and that scale. With `pooled`, all fits have one."""
    sizes, counts = np.where(stack.weights > 0, np.abs(residuals), np.inf), stack.observations
    least = EXACT_FIT * stack.magnitude / np.sqrt(counts) + np.finfo(float).tiny
    if pooled:
        sizes, counts, least = sizes.reshape(-1, 1), counts.sum(keepdims=True), least.max()
    middle = np.take_along_axis(np.sort(sizes, axis=0), np.array([(counts - 1) // 2, counts // 2]), axis=0)
    scale = np.maximum(middle.mean(axis=0) / NORMAL_MEDIAN, least)
    return residuals / scale, scale


def _weights(stack: Stack, residuals: Array, pooled: bool) -> Array:
    weights: Array = np.sqrt(np.fmin(1, TUNING / np.abs(standardised(stack, residuals, pooled)[0])))
    return weights


def without_spikes(stack: Stack) -> Stack:
    """For the search: rows far from the median of their neighbours count for little, so no peak is spent on one."""
    if len(stack.model.predictors) > 1:
        return stack
    order, last = stack.orders[0], stack.observations - 1
    ordered, places = np.take_along_axis(stack.observed, order, axis=0), np.arange(stack.model.rows)[:, None]
    window = [np.take_along_axis(ordered, np.clip(places + shift, 0, last), axis=0) for shift in range(-2, 3)]
    misfit, change = np.empty(ordered.shape), np.empty(ordered.shape)
    np.put_along_axis(misfit, order, ordered - np.median(window, axis=0), axis=0)
    np.put_along_axis(change, order, window[3] - window[2], axis=0)
    # Most rows of a steep curve are their own median, so the scale is that of the steps between rows.
    scale = standardised(stack, change * stack.weights, pooled=False)[1]
    return stack.reweighted(stack.weights * np.fmin(1, TUNING * scale / np.abs(misfit * stack.weights)))


def iterate(stack: Stack, x: Array, refit: Callable[[Stack, Array], Array], pooled: bool) -> tuple[Stack, Array]:
    """Improve `x` in place. Returns the last weighted squares, and which fits' weights have come to rest."""
    weights = _weights(stack, stack.residuals(x), pooled)
    for _ in range(MAX_ITERATIONS):
        x[:] = refit(stack.reweighted(stack.weights * weights), x)
        previous, weights = weights, _weights(stack, stack.residuals(x), pooled)
        at_rest = np.abs(weights - previous).max(axis=0) <= TOLERANCE
        if at_rest.all():
            break
    return stack.reweighted(stack.weights * weights), at_rest


def scatter(stack: Stack, residuals: Array, rank: Array, pooled: bool) -> Array:
    """What stands for the standard deviation in the covariance: Huber's first form, with his small-sample factor."""
    scores, scale = standardised(stack, residuals, pooled)
    axis = None if pooled else 0
    count = (np.broadcast_to(stack.weights, residuals.shape) > 0).sum(axis=axis)
    inside = ((np.abs(scores) <= TUNING) & (stack.weights > 0)).sum(axis=axis) / count
    squares = (np.clip(scores, -TUNING, TUNING) ** 2).sum(axis=axis)
    factor = 1 + rank / count * (1 - inside) / inside
    result: Array = factor * scale * np.sqrt(squares / (count - rank)) / inside
    return result
