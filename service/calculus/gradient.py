"""Gradients and Hessians at given points. Each entry is a partial derivative, and exists or not by itself."""

from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.calculus import sides, spots
from service.calculus.sides import Outcome
from service.kernels.objective import Objective

# Element-operations to spend on ladders at one point. Past it, all doubtful entries share one ladder.
LADDER_WORK = 30_000_000
# Numbers that the samples of one batch of ladders may hold.
LADDER_SIZE = 6_000_000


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
    guarded = Objective(objective.evaluator, guarded=True)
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
    width = max(1, LADDER_SIZE // (sides.SAMPLES * 4 * n))
    for start in range(0, len(axes), width):
        _settle_axes(guarded, x, found, points[columns[start : start + width]], axes[start : start + width])
    if found.hessians is not None and axes.size:
        _settle_hessians(guarded, x, found, points[columns], axes, width)


def _samples(guarded: Objective, x: Array, direction: Array, reach: Array, second: bool) -> tuple[Array, Array]:
    """Beside each point: the value, the gradient, and if `second`, the gradient's slope in this direction."""
    gradient = guarded.gradient_nodes()
    routine = guarded.routine(
        f"sides of the gradient {second}",
        lambda: [
            guarded.root,
            *gradient,
            *(guarded.along_direction().of(gradient) if second else []),
            spots.corners_unresolved(guarded),
        ],
    )
    return sides.ladder(routine, x, direction, reach)


def _along_axes(guarded: Objective, x: Array, axes: Array, second: bool) -> tuple[Array, Array]:
    direction = (np.arange(len(x))[:, None] == axes).astype(float)
    position = x[axes, np.arange(len(axes))]
    return _samples(guarded, x, direction, np.where(position == 0, 1, np.abs(position)), second)


def _settle_axes(guarded: Objective, x: Array, found: Gradients, points: Array, axes: Array) -> None:
    samples, usable = _along_axes(guarded, x[:, points], axes, False)
    values = sides.limit(samples[0], usable)
    slopes = sides.limit(samples[1 + axes, np.arange(len(axes))], usable)
    slope, outcome = sides.join(slopes, values.defined, found.gradients[axes, points])
    broken = np.where(values.defined.any(axis=-1), Outcome.JUMP, Outcome.UNDETERMINED)
    outcome = np.where(sides.is_continuous(values, values.defined, found.values[points]), outcome, broken)
    found.gradients[axes, points] = np.where(outcome, np.nan, slope)
    assert found.outcomes is not None
    found.outcomes[axes, points] = outcome


def _settle_hessians(guarded: Objective, x: Array, found: Gradients, points: Array, axes: Array, width: int) -> None:
    assert found.hessians is not None
    n = len(x)
    for start in range(0, len(axes), width):
        these, along = points[start : start + width], axes[start : start + width]
        samples, usable = _along_axes(guarded, x[:, these], along, True)
        inside = sides.limit(samples[0], usable).defined
        continuous = sides.is_continuous(sides.limit(samples[1 : n + 1], usable), inside, found.gradients[:, these])
        column, _ = sides.join(sides.limit(samples[n + 1 :], usable), inside, found.hessians[:, along, these])
        found.hessians[:, along, these] = np.where(continuous, column, np.nan)


def _settle_together(guarded: Objective, x: Array, found: Gradients, point: int, suspects: Array) -> None:
    """Move every suspect at once, in no special direction. An entry that is continuous that way is kept."""
    assert found.outcomes is not None
    slope, outcome = np.nan, Outcome.UNDETERMINED
    if 2 * sides.SAMPLES * len(x) <= 4 * LADDER_SIZE:
        here = x[:, point]
        direction = suspects * np.random.default_rng(0).uniform(0.5, 1, len(x)) * np.where(here == 0, 1, np.abs(here))
        samples, usable = _samples(guarded, here[:, None], direction[:, None], np.ones(1), False)
        values = sides.limit(samples[0], usable)
        if sides.is_continuous(values, values.defined, found.values[[point]])[0]:
            slopes = sides.limit(samples[1:, 0][suspects], usable)
            slope, outcome = sides.join(slopes, values.defined, found.gradients[suspects, point])  # type: ignore[assignment]
    found.gradients[suspects, point] = slope
    found.outcomes[suspects, point] = outcome
    if found.hessians is not None:
        found.hessians[np.outer(suspects, suspects), point] = np.nan
