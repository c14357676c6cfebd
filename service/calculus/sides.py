"""Settle a derivative at a troublesome point by its limits from either side.

A derivative exists if all the lower orders are continuous at the point and its own two limits agree. Limits
come from a ladder of shrinking distances, followed down for as long as rounding lets it be trusted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from service.arrays import EPSILON, Array

RATIO = 16.0
# The first distance is no round number, so that the ladder itself meets no corner.
DISTANCES = 0.0718281828 / RATIO ** np.arange(36)
# Each rung is also sampled just beside itself: a smooth function bends by JITTER**2 there, rounding by more.
JITTER = 2.0**-16
OFFSETS = np.array([-1.0, 1.0])[:, None, None] * DISTANCES[:, None] * (1 + JITTER * np.array([-1.0, 0.0, 1.0]))
SAMPLES = OFFSETS.size
# A limit that is less sure than this, relative to the values that lead to it, is not reported.
LEAST_ACCURACY = 1e-6


class Outcome(IntEnum):
    FOUND = 0
    CORNER = 1
    JUMP = 2
    INFINITE = 3
    UNDETERMINED = 4


@dataclass
class Limit:
    value: Array
    error: Array
    scale: Array  # of the samples nearest the point
    defined: Array  # whether the function lives on this side
    infinite: Array


def ladder(evaluate: Callable[[Array, Array], Array], x: Array, direction: Array, reach: Array) -> tuple[Array, Array]:
    """Samples beside each point, as (quantity, point, side, rung, jitter), and which rungs are usable.

    The last quantity of `evaluate` counts the corners that rounding has put a sample back on.
    """
    moves = (direction * reach)[..., None] * OFFSETS.ravel()
    points = x[..., None] + moves
    along = np.broadcast_to(direction[..., None], points.shape)
    flat = evaluate(points.reshape(len(x), -1), along.reshape(len(x), -1))
    samples = flat.reshape(len(flat), x.shape[1], *OFFSETS.shape)
    # A rung must be far enough out for its distance to survive the addition.
    moved = (np.abs(moves) >= 64 * EPSILON * np.abs(x)[..., None]) | (moves == 0)
    usable = moved.all(axis=0).reshape(samples.shape[1:]) & (samples[-1] == 0)
    return samples[:-1], usable.all(axis=-1)


def _pick(rungs: Array, position: Array) -> Array:
    return np.take_along_axis(rungs, np.maximum(position, 0)[..., None], -1)[..., 0]


def _extrapolate(far: Array, middle: Array, near: Array) -> Array:
    """Aitken's limit, which is exact for a power of the distance."""
    ratio = (near - middle) / (middle - far)
    return np.where(np.abs(ratio) < 0.9, near + (near - middle) * ratio / (1 - ratio), near)


def limit(samples: Array, usable: Array) -> Limit:
    """The limit along the last two axes, (rung, jitter)."""
    rungs = samples[..., 1]
    bend = np.abs(samples[..., 0] - rungs + (samples[..., 2] - rungs))
    change = np.abs(np.diff(rungs, axis=-1, prepend=np.inf))
    finite = usable & np.isfinite(samples).all(axis=-1)
    clean = finite & ~((bend > change / RATIO**2) & (bend > 256 * EPSILON * np.abs(rungs)))
    # The trusted stretch ends where the first run of three clean rungs does.
    three = clean[..., 2:] & clean[..., 1:-1] & clean[..., :-2]
    begun = np.logical_or.accumulate(three, axis=-1)
    last = 1 + np.logical_and.accumulate(three | ~begun, axis=-1).sum(axis=-1)
    trusted = begun[..., -1]
    before, far, middle, near = (_pick(rungs, last - back) for back in (3, 2, 1, 0))
    value = _extrapolate(far, middle, near)
    rounding = 4 * _pick(bend, last) + 256 * EPSILON * np.abs(near)
    step = np.abs(near - middle)
    shrinking = (step < 0.9 * np.abs(middle - far)) | (step <= rounding)
    error = np.fmin(step, np.abs(value - _extrapolate(before, far, middle))) + rounding
    growing = trusted & ~shrinking & (np.abs(near) > np.abs(middle)) & (np.abs(middle) > np.abs(far))
    overflowing = (usable & np.isinf(rungs)).any(axis=-1) & ~(trusted & shrinking)
    return Limit(
        value=np.where(step <= rounding, near, value),
        error=np.where(trusted & shrinking, error, np.inf),
        scale=np.fmax(np.abs(near), np.fmin(np.abs(far), np.abs(before))),
        defined=np.asarray((usable & ~np.isnan(rungs))[..., 2:].any(axis=-1)),
        infinite=growing | overflowing,
    )


def _sides(found: Limit, inside: Array) -> tuple[Array, Array]:
    """Values and errors with the side last; at the edge of the domain, the inner side stands for both."""
    value, error = (np.where(inside, array, array[..., ::-1]) for array in (found.value, found.error))
    return value, np.where(inside.any(axis=-1, keepdims=True), error, np.inf)


def is_continuous(found: Limit, inside: Array, at_point: Array) -> Array:
    value, error = _sides(found, inside)
    slack = 4 * error + 256 * EPSILON * np.abs(at_point)[..., None]
    continuous: Array = ((np.abs(value - at_point[..., None]) <= slack) & np.isfinite(error)).all(axis=-1)
    return continuous


def join(found: Limit, inside: Array, at_point: Array) -> tuple[Array, Array]:
    """The two-sided limit or NaN, and its Outcome. `at_point` is preferred if it fits, as it has every digit."""
    value, error = _sides(found, inside)
    scale = np.where(inside, found.scale, 0).max(axis=-1)
    slack = 4 * error.sum(axis=-1)
    middle = value.mean(axis=-1)
    result = np.where(np.abs(middle - at_point) <= slack, at_point, np.where(np.abs(middle) <= slack, 0.0, middle))
    outcome = np.select(
        [
            (found.infinite & inside).any(axis=-1),
            ~np.isfinite(slack),
            np.abs(value[..., 0] - value[..., 1]) > slack,
            (slack > LEAST_ACCURACY * np.abs(result)) & ((result != 0) | (slack > scale)) & (slack > 0),
        ],
        [Outcome.INFINITE, Outcome.UNDETERMINED, Outcome.CORNER, Outcome.UNDETERMINED],
        Outcome.FOUND,
    )
    return np.where(outcome == Outcome.FOUND, result, np.nan), outcome
