"""A batch of fits' values and local quadratic models, with the linear parameters solved for.

This is Golub and Pereyra's variable projection, with Kaufman's Jacobian. A value is a sum of squares, or -2 times
a log-likelihood, so that both are on the scale of chi-squared.
"""

from typing import NamedTuple

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.fitting.covariance import lengths
from service.fitting.stack import Stack

# A column is left out when no more than this part of it is new. Constant columns, such as powers of a date, may be
# nearly parallel; others would be steered until only their rounding errors differ, and fit the noise with those.
MIN_NEW_PART_CONSTANT, MIN_NEW_PART = 1e-14, 1e-9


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
    one = _squares if stack.model.observed else _likelihood
    parts = [one(part, x[:, fits].copy()) for part, fits in stack.chunks(x.shape[1])]
    if len(parts) == 1:
        return parts[0]
    return Local(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def rounding(stack: Stack, values: Array) -> Array:
    """About how far rounding blurs these values."""
    if not stack.model.observed:
        return np.asarray(16 * EPSILON * (np.abs(values) + stack.model.rows))
    blur: Array = 4 * EPSILON * stack.magnitude
    return np.asarray(blur * (np.sqrt(values) + 8 * blur) + 16 * EPSILON * values)


def _or_infinite(stack: Stack, values: Array, x: Array) -> Array:
    allowed = np.isfinite(values + 0 * x.sum(axis=0))
    return np.where(allowed & (stack.violations(x)[0] == 0) if stack.barrier else allowed, values, np.inf)


def _dot(a: Array, b: Array) -> Array:
    products: Array = np.einsum("...nf,nf->...f", a, b)
    return products


def _squares(stack: Stack, x: Array) -> Local:
    model = stack.model
    if not model.nonlinear:
        return Local(*project(stack, x), x[:0], x[:0, None][:, :0])
    if model.linear:
        values, residuals, basis = _solve(stack, x)
        columns = stack.rows("nonlinear", lambda: [model.jacobian[at] for at in model.nonlinear], x)
    else:
        packed = stack.rows("jacobian", lambda: [model.residual, *model.jacobian], x)
        residuals, columns, basis = packed[0], packed[1:], packed[:0]
        values = _dot(residuals, residuals)
    before = np.einsum("knf,knf->kf", columns, columns)
    if np.isnan(before).any():
        # Such as the slope of x^b by b in a row with x = 0, which is 0 times infinity.
        np.copyto(columns, 0.0, where=~np.isfinite(columns))
        before = np.einsum("knf,knf->kf", columns, columns)
    for unit in basis:
        columns -= _dot(columns, unit)[:, None] * unit
    if len(columns) > 3:
        rows_last = np.ascontiguousarray(columns.transpose(2, 0, 1))
        curvature = (rows_last @ rows_last.mT).transpose(1, 2, 0)
    else:
        curvature = np.einsum("inf,jnf->ijf", columns, columns)
    new = MIN_NEW_PART**2 * before < curvature.diagonal().T
    gradient = _dot(columns, residuals)
    if not new.all():
        gradient, curvature = np.where(new, gradient, 0.0), np.where(new & new[:, None], curvature, 0.0)
    return Local(x, _or_infinite(stack, values, x), gradient, curvature)


def _likelihood(stack: Stack, x: Array) -> Local:
    value, gradient, hessian = stack.second_order(x, np.ones(len(x)))
    sound = np.isfinite(hessian.sum(axis=(0, 1)) + gradient.sum(axis=0))
    values = _or_infinite(stack, np.where(sound, 2 * value, np.inf), x)
    return Local(x, values, np.where(sound, gradient, 0.0), np.where(sound, hessian, 0.0))


def _solve(stack: Stack, x: Array) -> tuple[Array, Array, Array]:
    """Put the best linear parameters into `x`. Returns the values, residuals and a unit basis of the free columns."""
    model = stack.model
    linear = model.linear
    x[linear] = 0
    columns = stack.rows("linear", lambda: [*(model.jacobian[at] for at in linear), model.residual], x)
    least = [MIN_NEW_PART if model.couplings[at] else MIN_NEW_PART_CONSTANT for at in linear]
    if not stack.bounded:
        x[linear], squares = _least_squares(columns, least)
        return squares, columns[-1], columns[:-1]
    # Those that leave their bounds are held there, and the rest are solved for again.
    low, high = stack.low[linear], stack.high[linear]
    held = np.broadcast_to(low == high, x[linear].shape)
    values = np.where(held, low, 0.0)
    while True:
        work = columns.copy()
        if held.any():
            work[-1] += np.einsum("knf,kf->nf", columns[:-1], np.where(held, values, 0.0))
            work[:-1] *= ~held[:, None]
        multiples, squares = _least_squares(work, least)
        solved = np.where(held, values, multiples)
        x[linear] = values = np.clip(solved, low, high)
        outside = (solved < low) | (solved > high)
        if not outside.any():
            return squares, work[-1], work[:-1]
        held = held | outside


def _least_squares(columns: Array, least: list[float]) -> tuple[Array, Array]:
    """The multiples of the columns that best cancel the last, by modified Gram-Schmidt, and the squares left.

    It leaves the residuals in the last column, and a unit basis in the others.
    """
    count = len(least)
    triangle = np.zeros((count, count + 1, columns.shape[2]))
    norms = lengths(columns, 1)
    for k in range(count):
        budget.check()
        unit, rest = columns[k], columns[k + 1 :]
        norm = lengths(unit, 0) if k else norms[0]
        triangle[k, k] = inverse = np.where(norm > least[k] * norms[k], 1 / norm, 0.0)
        unit *= inverse
        triangle[k, k + 1 :] = shares = _dot(rest, unit)
        rest -= shares[:, None] * unit
    multiples = -triangle[:, count]
    for k in reversed(range(count)):
        multiples[k] *= triangle[k, k]
        multiples[:k] -= triangle[:k, k] * multiples[k]
    # A huge term swallows the observations, and may then cancel exactly. That is no perfect fit.
    return multiples, np.maximum(_dot(columns[-1], columns[-1]), (EPSILON * norms[-1]) ** 2)
