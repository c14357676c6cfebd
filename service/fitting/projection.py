"""A batch of fits' values and local quadratic models, with the linear parameters solved for.

This is Golub and Pereyra's variable projection, with Kaufman's Jacobian. A value is a sum of squares, or -2 times
a log-likelihood, so that both are on the scale of chi-squared. Columns are held as (column, fit, row), since a sum
over the rows is several times faster along the last axis.
"""

from typing import NamedTuple

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.fitting.model import Model
from service.fitting.stack import Stack

# A column is left out when no more than this part of it is new. Constant columns, such as powers of a date, may be
# nearly parallel; others would be steered until only their rounding errors differ, and fit the noise with those.
MIN_NEW_PART_CONSTANT, MIN_NEW_PART = 1e-14, 1e-9
# A column whose squares add up to more than this, or to less than its inverse, is rescaled to keep products in range.
MAX_SQUARES = 1e200
# With more columns than this, one matrix product for each fit is quicker than a dot product for each pair.
FEW_COLUMNS = 8


class Local(NamedTuple):
    x: Array
    value: Array  # infinite where there is none
    gradient: Array  # half of it, by the nonlinear parameters
    curvature: Array  # (parameter, parameter, fit); half of it


def project(stack: Stack, x: Array) -> tuple[Array, Array]:
    """`x` with the best linear parameters, and the values there."""
    x, values = x.copy(), np.empty(x.shape[1])
    for part, fits in stack.chunks(x.shape[1]):
        if stack.model.observed:
            values[fits] = _solve(part, x[:, fits])[0]
        else:
            values[fits] = 2 * part.evaluate("loss", lambda: [stack.model.loss], x[:, fits])[0]
    return x, _or_infinite(stack, values, x)


def linearise(stack: Stack, x: Array) -> Local:
    """It puts the best linear parameters into `x`."""
    one = _squares if stack.model.observed else _likelihood
    parts = [one(part, x[:, fits]) for part, fits in stack.chunks(x.shape[1])]
    if len(parts) == 1:
        return parts[0]
    return Local(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def rounding(stack: Stack, values: Array) -> Array:
    """About how far rounding blurs these values."""
    if not stack.model.observed:
        return np.asarray(16 * EPSILON * (np.abs(values) + stack.model.rows))
    blur: Array = 4 * EPSILON * stack.magnitude
    return np.asarray(blur * (np.sqrt(values) + 8 * blur) + 16 * EPSILON * values)


def margin(stack: Stack, values: Array, fraction: float) -> Array:
    """By how much a value must differ from these to count as another."""
    margins = fraction * (values if stack.model.observed else stack.model.rows) + 100 * rounding(stack, values)
    return np.where(margins < np.inf, margins, 0.0)


def _or_infinite(stack: Stack, values: Array, x: Array) -> Array:
    allowed = np.isfinite(values) & np.isfinite(np.add.reduce(x))
    return np.where(allowed & (stack.violations(x)[0] == 0) if stack.barrier else allowed, values, np.inf)


def gram(columns: Array) -> Array:
    """The dot product of each pair of columns, as (column, column, fit)."""
    if len(columns) <= FEW_COLUMNS:
        return np.asarray(np.vecdot(columns[:, None], columns))
    matrices = columns.swapaxes(0, 1)
    return np.asarray((matrices @ matrices.mT).T)


def _squares(stack: Stack, x: Array) -> Local:
    model = stack.model
    if not model.nonlinear:
        return Local(*project(stack, x), x[:0], x[:0, None][:, :0])
    if model.linear:
        values, basis, inverses = _solve(stack, x)
        columns, residuals = stack.part(x, linear=False), basis[-1]
    else:
        basis = stack.part(x, linear=False)
        columns, residuals, inverses = basis[:-1], basis[-1], x[:0]
        values = np.vecdot(residuals, residuals)
    before = np.vecdot(columns, columns)
    if np.count_nonzero(np.isnan(before)):
        # Such as the slope of x^b by b in a row with x = 0, which is 0 times infinity.
        np.copyto(columns, 0.0, where=~np.isfinite(columns))
        before = np.vecdot(columns, columns)
    for k in range(len(inverses)):
        columns -= (np.vecdot(columns, basis[k]) * inverses[k])[..., None] * basis[k]
    gradient, curvature = np.vecdot(columns, residuals), gram(columns)
    new = MIN_NEW_PART**2 * before < curvature.diagonal().T
    if np.count_nonzero(new) < new.size:
        gradient, curvature = np.where(new, gradient, 0.0), np.where(new & new[:, None], curvature, 0.0)
    return Local(x, _or_infinite(stack, values, x), gradient, curvature)


def _likelihood(stack: Stack, x: Array) -> Local:
    value, gradient, hessian = stack.second_order(x, np.ones(len(x)))
    sound = np.isfinite(hessian.sum(axis=(0, 1)) + gradient.sum(axis=0))
    values = _or_infinite(stack, np.where(sound, 2 * value, np.inf), x)
    return Local(x, values, np.where(sound, gradient, 0.0), np.where(sound, hessian, 0.0))


def _solve(stack: Stack, x: Array) -> tuple[Array, Array, Array]:
    """Put the best linear parameters into `x`.

    Returns the values; an orthogonal basis of the free columns, and then the residuals; and 1/|b|² for each b of it.
    """
    model = stack.model
    linear, least = model.source.memo((model, "least new parts"), _least_new_parts, model)
    x[linear] = 0
    columns = stack.part(x, linear=True)
    if not stack.bounded:
        x[linear], squares, inverses = _least_squares(columns, least)
        return squares, columns, inverses
    # Those that leave their bounds are held there, and the rest are solved for again.
    low, high = stack.low[linear], stack.high[linear]
    held = np.broadcast_to(low == high, x[linear].shape)
    values = np.where(held, low, 0.0)
    while True:
        work = columns.copy()
        if held.any():
            work[-1] += np.einsum("kfn,kf->fn", columns[:-1], np.where(held, values, 0.0))
            work[:-1] *= ~held[..., None]
        multiples, squares, inverses = _least_squares(work, least)
        solved = np.where(held, values, multiples)
        x[linear] = values = np.clip(solved, low, high)
        outside = (solved < low) | (solved > high)
        if not outside.any():
            return squares, work, inverses
        held = held | outside


def _least_new_parts(model: Model) -> tuple[Array, Array]:
    """The places of the linear parameters, and the share of each one's squares that must be new."""
    parts = [MIN_NEW_PART if model.couplings[at] else MIN_NEW_PART_CONSTANT for at in model.linear]
    return np.array(model.linear, int), np.array(parts)[:, None] ** 2


def _least_squares(columns: Array, least: Array) -> tuple[Array, Array, Array]:
    """The multiples of the columns that best cancel the last, by modified Gram-Schmidt, and the squares left.

    It leaves the residuals in the last column and an orthogonal basis in the others, and also returns 1 over the
    squares of each of those: 0 for one that is left out.
    """
    count, squares = len(least), np.vecdot(columns, columns)
    sizes, peaks = squares[:-1], None
    extreme = (sizes > MAX_SQUARES) | (sizes < 1 / MAX_SQUARES)
    if np.count_nonzero(extreme):
        own = columns[:-1][extreme]
        peaks = np.maximum(np.abs(own).max(axis=1), np.finfo(float).tiny)
        own /= peaks[:, None]
        columns[:-1][extreme], sizes[extreme] = own, np.vecdot(own, own)
    floors, inverses = least * sizes, np.zeros(sizes.shape)
    triangle = np.empty((count, *squares.shape))
    for k in range(count):
        budget.check()
        column, rest = columns[k], columns[k + 1 :]
        size = np.vecdot(column, column) if k else sizes[0]
        np.reciprocal(size, out=inverses[k], where=size > floors[k])
        triangle[k, k + 1 :] = shares = np.vecdot(rest, column) * inverses[k]
        rest -= shares[..., None] * column
    multiples = -triangle[:, count]
    for k in range(count - 1, 0, -1):
        multiples[:k] -= triangle[:k, k] * multiples[k]
    if peaks is not None:
        multiples[extreme] /= peaks
    # A huge term swallows the observations, and may then cancel exactly. That is no perfect fit.
    return multiples, np.maximum(np.vecdot(columns[-1], columns[-1]), EPSILON**2 * squares[-1]), inverses
