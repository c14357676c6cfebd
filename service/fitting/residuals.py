"""What the residuals of a batch of fits say about them."""

import numpy as np

from service.arrays import Array
from service.fitting.stack import Stack

# Residuals below this fraction of the observations are those of exact data, and their pattern means nothing.
EXACT_FIT = 1e-9


def is_exact(stack: Stack, sums_of_squares: Array) -> Array:
    exact: Array = np.sqrt(sums_of_squares) <= EXACT_FIT * stack.magnitude
    return exact


def explains_half(stack: Stack, residuals: Array) -> Array:
    explained: Array = 2 * (residuals**2).sum(axis=0) <= stack.spread
    return explained


def serial_correlation(stack: Stack, residuals: Array) -> tuple[Array, Array]:
    """The largest correlation of neighbours along any predictor, and how many standard deviations it is above noise.

    It is 1 - d/2 for Durbin and Watson's d. Fitting lowers it by about 1/n for each parameter.
    """
    count, total = stack.observations, np.einsum("nf,nf->f", residuals, residuals)
    real = np.arange(1, len(residuals))[:, None] < count
    steps = [np.diff(np.take_along_axis(residuals, order, axis=0), axis=0) * real for order in stack.orders]
    correlation = 1 - np.min([np.einsum("nf,nf->f", step, step) for step in steps], axis=0) / total / 2
    correlation = np.where(is_exact(stack, total), -1, correlation)
    return correlation, (correlation + np.minimum((stack.model.size - 1) / count, 0.4)) * np.sqrt(count)
