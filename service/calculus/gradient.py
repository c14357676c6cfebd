"""Gradients and Hessians at given points. Each entry is a partial derivative, and exists or not by itself."""

import functools
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.calculus import sides
from service.calculus.care import Found, mark_gaps, settle
from service.calculus.expression import Expression, Quantities
from service.calculus.function import Function, function_of
from service.calculus.sides import Outcome
from service.formula.graph import Node
from service.kernels.evaluator import Evaluator
from service.kernels.objective import Objective

# Element-operations to spend on ladders at one point. Past it, all doubtful entries share one ladder.
LADDER_WORK = 30_000_000
# Numbers that the samples of one batch of ladders may hold.
LADDER_SIZE = 3_000_000


def _with_column(f: Expression) -> list[Node]:
    gradient = f.gradient()
    return [f.root, *gradient, *f.slopes(gradient)]


GRADIENT = Quantities("gradient", lambda f: [f.root, *f.gradient()])
# The gradient's slope along an axis is a column of the Hessian.
COLUMN = Quantities("column", lambda f: f.slopes(f.gradient()))
WITH_COLUMN = Quantities("gradient and its slope", _with_column)
SLOPE = Quantities("slope", lambda f: [f.root, *f.slopes([f.root])])
CORNERS = Quantities("corners", lambda f: [f.corners_met()])
MARKS = Quantities("marks", lambda f: [f.corners_met(), f.singular_points_met(), *f.touching_corners()])


@dataclass
class Gradients:
    """The last axis runs over the points. NaN stands where there is no derivative."""

    values: Array
    gradients: Array
    hessians: Array | None
    outcomes: Array | None = None  # for each entry of the gradients; None if nothing needed care
    hessian_outcomes: Array | None = None


def _split(rows: Array, n: int, outcomes: Array | None = None) -> Gradients:
    """Views of rows that hold the value, the gradient, and perhaps the Hessian."""

    def parts(array: Array) -> tuple[Array, Array | None]:
        return array[1 : n + 1], array[n + 1 :].reshape(n, n, -1) if len(array) > n + 1 else None

    return Gradients(rows[0], *parts(rows), *((None, None) if outcomes is None else parts(outcomes)))


def _along_each_axis(x: Array) -> tuple[Array, Array]:
    return np.tile(x, len(x)), np.repeat(np.eye(len(x)), x.shape[1], axis=1)


def _with_hessian(rows: Array, columns: Array) -> Array:
    """The rows that `_split` takes, from those of GRADIENT and from COLUMN along each axis."""
    n = len(columns)
    halves = columns.reshape(n, n, -1) / 2
    return np.concatenate([rows, (halves + halves.swapaxes(0, 1)).reshape(n * n, -1)])


def _rows(function: Function, x: Array, with_hessian: bool, guarded: bool = True) -> Array:
    rows = function.evaluate(GRADIENT, x, guarded=guarded)
    return _with_hessian(rows, function.evaluate(COLUMN, *_along_each_axis(x), guarded)) if with_hessian else rows


def exact_gradients(evaluator: Evaluator, root: Node, x: Array, with_hessian: bool) -> Gradients:
    function, n = function_of(evaluator, root), len(x)
    rows, sure = function.plain(GRADIENT, x)
    if with_hessian:
        columns, each_sure = function.plain(COLUMN, *_along_each_axis(x))
        rows, sure = _with_hessian(rows, columns), sure & each_sure.reshape(n, -1).all(axis=0)
    corners = np.zeros(x.shape[1], bool)
    if function.expression(guarded=False).corners:
        corners = Function.evaluate(function, CORNERS, x, guarded=False)[0] > 0
    outcomes = settle(function, x, rows, sure, corners, functools.partial(_careful, with_hessian))
    return _void_hessians(_split(rows, n, outcomes))


def central_gradients(objective: Objective, x: Array, with_hessian: bool) -> Gradients:
    found = objective.second_order(x) if with_hessian else objective.first_order(x)
    rows = np.concatenate([part.reshape(-1, x.shape[1]) for part in found])
    outcomes = mark_gaps(rows, np.zeros(rows.shape, int))
    return _void_hessians(_split(rows, len(x), outcomes))


def _void_hessians(found: Gradients) -> Gradients:
    """A second derivative needs the first by each of its variables."""
    if found.hessians is not None and found.outcomes is not None:
        gaps = np.isnan(found.hessians) | np.isnan(found.gradients)
        found.hessians[gaps | gaps.swapaxes(0, 1)] = np.nan
    return found


def _careful(with_hessian: bool, function: Function, x: Array) -> Found:
    rows = _rows(function, x, with_hessian)
    outcomes = np.zeros(rows.shape, int)
    found = _split(rows, len(x), outcomes)
    marks = function.evaluate(MARKS, x, guarded=False)
    # Unless it is known whether a point is on a corner, its derivatives are not known either.
    rows[1:, np.isnan(marks[0])] = np.nan
    if (points := np.flatnonzero(np.isfinite(found.values) & (marks[0] + marks[1] > 0))).size:
        plain = _split(_rows(function, x[:, points], with_hessian, guarded=False), len(x))
        suspects = np.isnan(marks[2:, points]) | ~np.isfinite(plain.gradients)
        if plain.hessians is not None:
            suspects |= ~np.isfinite(plain.hessians).all(axis=0)
        _take_limits(function, x, found, points, suspects)
        if found.hessians is not None and (on_corner := points[marks[0, points] > 0]).size:
            _void_mixed_entries(function, x, found.hessians, on_corner)
    return Found(rows, outcomes)


def _take_limits(function: Function, x: Array, found: Gradients, points: Array, suspects: Array) -> None:
    n, samples = len(x), 2 * len(function.OFFSETS)
    crowded = suspects.sum(axis=0) * samples * (function.work + n) > LADDER_WORK
    for column in np.flatnonzero(crowded):
        _settle_together(function, x, found, points[column], suspects[:, column])
    axes, columns = np.nonzero(suspects & ~crowded)
    width = max(1, LADDER_SIZE // (samples * 8 * n))
    # A Hessian's entries are settled after all those of the gradient, whose limits they must match.
    for step in (_settle_slopes, _settle_columns)[: 1 if found.hessians is None else 2]:
        for first in range(0, len(axes), width):
            budget.check()
            step(function, x, found, points[columns[first : first + width]], axes[first : first + width])


def _void_mixed_entries(function: Function, x: Array, hessians: Array, points: Array) -> None:
    """Along an axis, abs(x*y) stays on its corner. Off the axes, its mixed entries are seen not to settle."""
    here, n = x[:, points], len(x)
    move = np.where(here == 0, 1, np.abs(here)) * np.random.default_rng(0).uniform(0.5, 1, (n, 1))
    far, near = (
        np.abs(_rows(function, here + d * move, True)[n + 1 :].reshape(n, n, -1) - hessians[..., points])
        for d in (1e-4, 1e-12)
    )
    apart = (near > far / 2) & (near > 1e-6 * np.abs(hessians[..., points])) & ~np.eye(n, dtype=bool)[..., None]
    hessians[..., points] = np.where(apart, np.nan, hessians[..., points])


def unit_vectors(n: int, axes: Array) -> Array:
    return np.equal.outer(np.arange(n), axes).astype(float)


def _record(found: Gradients, values: sides.Limit, slopes: sides.Limit, rows: Array, points: Array) -> None:
    """Settle the gradients' entries at (rows, points)."""
    assert found.outcomes is not None
    slope, outcome = sides.join(slopes, values.defined, found.gradients[rows, points])
    # If many numbers moved at once, a jump cannot be laid to any one of them.
    jump = Outcome.JUMP if len(values.value) == len(rows) else Outcome.UNDETERMINED
    broken = sides.continuity(values, values.defined, found.values[points], jump)
    found.gradients[rows, points] = np.where(broken, np.nan, slope)
    found.outcomes[rows, points] = np.where(broken, broken, outcome)


def _settle_slopes(function: Function, x: Array, found: Gradients, points: Array, axes: Array) -> None:
    ladder = sides.climb(function, SLOPE, x[:, points], unit_vectors(len(x), axes))
    _record(found, ladder.limit(0), ladder.limit(1), axes, points)


def _settle_columns(function: Function, x: Array, found: Gradients, points: Array, axes: Array) -> None:
    assert found.hessians is not None and found.hessian_outcomes is not None
    n = len(x)
    ladder = sides.climb(function, WITH_COLUMN, x[:, points], unit_vectors(n, axes))
    inside = ladder.limit(0).defined
    broken = sides.continuity(ladder.limit(slice(1, n + 1)), inside, found.gradients[:, points], Outcome.CORNER)
    column, outcome = sides.join(ladder.limit(slice(n + 1, None)), inside, found.hessians[:, axes, points])
    found.hessians[:, axes, points] = np.where(broken, np.nan, column)
    found.hessian_outcomes[:, axes, points] = np.where(broken, broken, outcome)


def _settle_together(function: Function, x: Array, found: Gradients, point: int, suspects: Array) -> None:
    """Move every suspect at once, in no special direction. An entry that is continuous that way is kept."""
    assert found.outcomes is not None
    rows = np.flatnonzero(suspects)
    if 2 * len(function.OFFSETS) * len(x) <= LADDER_SIZE:
        direction = suspects * np.random.default_rng(0).uniform(0.5, 1, len(x))
        ladder = sides.climb(function, GRADIENT, x[:, [point]], direction[:, None])
        _record(found, ladder.limit(0), ladder.limit((1 + rows, 0)), rows, np.full_like(rows, point))
    else:
        found.gradients[rows, point], found.outcomes[rows, point] = np.nan, Outcome.UNDETERMINED
    if found.hessians is not None:
        found.hessians[np.outer(suspects, suspects), point] = np.nan
