"""Gradients and Hessians at given points. Each entry is a partial derivative, and exists or not by itself."""

from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.calculus import sides, spots
from service.calculus.sides import Outcome
from service.formula.graph import Node
from service.kernels.objective import Objective

# Element-operations to spend on ladders at one point. Past it, all doubtful entries share one ladder.
LADDER_WORK = 30_000_000
# Numbers that the samples of one batch of ladders may hold.
LADDER_SIZE = 3_000_000


@dataclass
class Gradients:
    """The last axis runs over the points. NaN stands where there is no derivative."""

    values: Array
    gradients: Array
    hessians: Array | None
    outcomes: Array | None = None  # for each entry of the gradients; None if nothing needed care


def _evaluate(objective: Objective, x: Array, with_hessian: bool) -> Gradients:
    return Gradients(*objective.second_order(x)) if with_hessian else Gradients(*objective.first_order(x), None)


def _unsound(found: Gradients) -> Array:
    unsound: Array = ~np.isfinite(found.gradients)
    return unsound if found.hessians is None else unsound | ~np.isfinite(found.hessians).all(axis=0)


def gradients(objective: Objective, x: Array, with_hessian: bool) -> Gradients:
    found = _evaluate(objective, x, with_hessian)
    doubtful = _unsound(found)
    on_corner = np.zeros(x.shape[1], bool)
    if objective is objective.exact and objective.has_corners:
        on_corner = objective.routine("corners", lambda: [spots.corners_met(objective)])(x)[0] > 0
    defined = np.isfinite(found.values)
    if defined.all() and not doubtful.any() and not on_corner.any():
        return found
    found.outcomes = np.zeros(x.shape, int)
    points = np.flatnonzero(defined & (on_corner | doubtful.any(axis=0)))
    if objective is objective.exact and points.size:
        _take_care(objective, x, found, points, on_corner[points], doubtful[:, points])
    unexplained = (found.outcomes == Outcome.FOUND) & defined
    found.outcomes[unexplained & np.isnan(found.gradients)] = Outcome.UNDETERMINED
    found.outcomes[unexplained & np.isinf(found.gradients)] = Outcome.INFINITE
    found.values[~defined] = np.nan
    missing = ~(np.isfinite(found.gradients) & defined)
    found.gradients[missing] = np.nan
    if found.hessians is not None:
        gaps = ~np.isfinite(found.hessians) | missing
        found.hessians[gaps | gaps.swapaxes(0, 1)] = np.nan
    return found


def _take_care(
    objective: Objective, x: Array, found: Gradients, points: Array, on_corner: Array, doubtful: Array
) -> None:
    guarded = objective.with_guard()
    again = _evaluate(guarded, x[:, points], found.hessians is not None)
    found.gradients[:, points] = again.gradients
    if found.hessians is not None:
        found.hessians[..., points] = again.hessians
    marks = objective.routine(
        "trouble", lambda: [spots.singular_points_met(objective), *spots.touching_corners(objective)]
    )(x[:, points])
    suspects = (doubtful & (on_corner | (marks[0] > 0))) | np.isnan(marks[1:])
    n = len(x)
    crowded = suspects.sum(axis=0) * sides.SAMPLES * (objective.work + n) > LADDER_WORK
    for column in np.flatnonzero(crowded):
        _settle_together(guarded, x, found, points[column], suspects[:, column])
    axes, columns = np.nonzero(suspects & ~crowded)
    width = max(1, LADDER_SIZE // (sides.SAMPLES * 8 * n))
    # A Hessian's entries are settled after all those of the gradient, whose limits they must match.
    for settle in (_settle_slopes, _settle_columns)[: 1 if found.hessians is None else 2]:
        for first in range(0, len(axes), width):
            budget.check()
            settle(guarded, x, found, points[columns[first : first + width]], axes[first : first + width])
    if found.hessians is not None and on_corner.any():
        _void_mixed_entries(guarded, x, found.hessians, points[on_corner])


def _void_mixed_entries(guarded: Objective, x: Array, hessians: Array, points: Array) -> None:
    """Along an axis, abs(x*y) stays on its corner. Off the axes, its mixed entries are seen not to settle."""
    here = x[:, points]
    move = np.where(here == 0, 1, np.abs(here)) * np.random.default_rng(0).uniform(0.5, 1, (len(x), 1))
    far, near = (np.abs(guarded.second_order(here + d * move)[2] - hessians[..., points]) for d in (1e-4, 1e-12))
    apart = (near > far / 2) & (near > 1e-6 * np.abs(hessians[..., points])) & ~np.eye(len(x), dtype=bool)[..., None]
    hessians[..., points] = np.where(apart, np.nan, hessians[..., points])


def _climb(guarded: Objective, x: Array, direction: Array, second: bool = False) -> sides.Ladder:
    """Beside each point: the value, the gradient, and if `second`, the gradient's slope in this direction."""

    def quantities() -> list[Node]:
        gradient = guarded.gradient_nodes()
        return [guarded.root, *gradient, *(guarded.along_direction().of(gradient) if second else [])]

    return sides.climb(guarded, "the Hessian" if second else "the gradient", quantities, x, direction)


def _unit_vectors(n: int, axes: Array) -> Array:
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


def _settle_slopes(guarded: Objective, x: Array, found: Gradients, points: Array, axes: Array) -> None:
    def quantities() -> list[Node]:
        return [guarded.root, *guarded.along_direction().of([guarded.root])]

    ladder = sides.climb(guarded, "one slope", quantities, x[:, points], _unit_vectors(len(x), axes))
    _record(found, ladder.limit(0), ladder.limit(1), axes, points)


def _settle_columns(guarded: Objective, x: Array, found: Gradients, points: Array, axes: Array) -> None:
    assert found.hessians is not None
    n = len(x)
    ladder = _climb(guarded, x[:, points], _unit_vectors(n, axes), second=True)
    inside = ladder.limit(0).defined
    broken = sides.continuity(ladder.limit(slice(1, n + 1)), inside, found.gradients[:, points], Outcome.CORNER)
    column, _ = sides.join(ladder.limit(slice(n + 1, None)), inside, found.hessians[:, axes, points])
    found.hessians[:, axes, points] = np.where(broken, np.nan, column)


def _settle_together(guarded: Objective, x: Array, found: Gradients, point: int, suspects: Array) -> None:
    """Move every suspect at once, in no special direction. An entry that is continuous that way is kept."""
    assert found.outcomes is not None
    rows = np.flatnonzero(suspects)
    if sides.SAMPLES * len(x) <= LADDER_SIZE:
        direction = suspects * np.random.default_rng(0).uniform(0.5, 1, len(x))
        ladder = _climb(guarded, x[:, [point]], direction[:, None])
        _record(found, ladder.limit(0), ladder.limit((1 + rows, 0)), rows, np.full_like(rows, point))
    else:
        found.gradients[rows, point], found.outcomes[rows, point] = np.nan, Outcome.UNDETERMINED
    if found.hessians is not None:
        found.hessians[np.outer(suspects, suspects), point] = np.nan
