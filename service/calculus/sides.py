"""Settle a derivative at a troublesome point by its limits from either side.

A derivative exists if all the lower orders are continuous at the point and its own two limits agree. Limits
come from a ladder of shrinking distances, on which each sample carries a bound on its rounding error.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from service.arrays import EPSILON, Array
from service.calculus.expression import Quantities
from service.calculus.function import Function

SIDES = np.array([[-1.0], [1.0]])
# A sequence whose steps shrink more slowly than this is not taken to converge.
SLOWEST_SHRINKAGE = 0.99
# A limit that is less sure than this, relative to its size, is not reported.
LEAST_ACCURACY = 1e-6
# An error within this factor of the rounding far from the point owes nothing to cancellation near it.
PLAIN_ROUNDING = 100


class Outcome(IntEnum):
    FOUND = 0
    CORNER = 1
    JUMP = 2
    INFINITE = 3
    UNDETERMINED = 4


@dataclass
class Limit:
    """The last axis is the side."""

    value: Array
    error: Array
    scale: Array  # beside which an error counts, if the limit is 0
    defined: Array  # whether the function lives on this side
    infinite: Array


@dataclass
class Ladder:
    """Samples and their rounding errors, as (quantity, point, side, rung)."""

    samples: Array
    noise: Array
    usable: Array  # (point, side, rung)

    def limit(self, which: object) -> Limit:
        """The limits of the quantities at this index."""
        return _limit(self.samples[which], self.noise[which], self.usable)  # type: ignore[call-overload]


def climb(function: Function, quantities: Quantities, x: Array, direction: Array) -> Ladder:
    """Sample the quantities beside each point, along the numbers for which `direction` is not 0."""
    offsets = function.offsets(at_zero=np.count_nonzero(x * direction, axis=0) == 0)
    moves = (direction * np.ldexp(1.0, np.frexp(x)[1]))[..., None, None] * SIDES * offsets[:, None]
    here = x[..., None, None]
    along = np.broadcast_to(direction[..., None, None], moves.shape).reshape(len(x), -1)
    samples, noise, resolved = function.sample(quantities, (here + moves).reshape(len(x), -1), along)
    moved = ((np.abs(moves) >= 16 * EPSILON * np.abs(here)) | (moves == 0)).all(axis=0)
    shape = moves.shape[1:]
    return Ladder(samples.reshape(-1, *shape), noise.reshape(-1, *shape), moved & resolved.reshape(shape))


def _from_the_end(ufunc: np.ufunc, rungs: Array) -> Array:
    """Each rung combined with all the finer ones."""
    return ufunc.accumulate(rungs[..., ::-1], axis=-1)[..., ::-1]


def _limit(samples: Array, noise: Array, usable: Array) -> Limit:
    """Lepski's rule: of the estimates that agree with every finer one, take the surest."""
    rungs = np.where(usable, samples, np.nan)
    near, steps = rungs[..., 2:], np.diff(rungs, axis=-1)
    step, ratio = steps[..., 1:], steps[..., 1:] / steps[..., :-1]
    blur = 2 * (noise[..., 2:] + noise[..., 1:-1])
    settled = np.abs(step) <= blur
    shrinking = np.abs(ratio) < SLOWEST_SHRINKAGE
    # Aitken's extrapolation, which is exact for a power of the distance.
    gain = np.where(shrinking & ~settled, ratio / (1 - ratio), 0.0)
    estimates = near + gain * step
    errors = np.abs(np.diff(estimates, axis=-1, prepend=np.inf)) + blur * (1 + np.abs(gain)) ** 2
    # While the samples still move and do not slow down, no coarser rung has seen the limit.
    restless = (np.abs(step) > blur) & (np.abs(ratio) >= SLOWEST_SHRINKAGE)
    agrees = (estimates - errors <= _from_the_end(np.fmin, estimates + 4 * errors)) & (
        estimates + errors >= _from_the_end(np.fmax, estimates - 4 * errors)
    )
    errors = np.where(agrees & ~_from_the_end(np.logical_or, restless) & np.isfinite(errors), errors, np.inf)
    best = errors.argmin(axis=-1)[..., None]
    value, error, scale = (np.take_along_axis(a, best, -1)[..., 0] for a in (estimates, errors, np.abs(near)))
    growing = restless & (ratio > 0) & (step * near > 0)
    wavering = restless & ~growing & np.isfinite(near)
    # The first rungs may lie beyond the end of the domain, or beyond a bend.
    close = slice(min(8, rungs.shape[-1] // 2), None)
    return Limit(
        value,
        error,
        np.fmax(np.fmax(scale, np.abs(near[..., 0])), PLAIN_ROUNDING * noise[..., 0] / LEAST_ACCURACY),
        defined=np.asarray((~np.isnan(rungs[..., close])).any(axis=-1)),
        infinite=np.isinf(error) & restless.any(axis=-1) & ~wavering[..., close].any(axis=-1),
    )


def _sides(found: Limit, inside: Array) -> tuple[Array, Array]:
    """Values and errors; at the edge of the domain, the inner side stands for both."""
    value, error = (np.where(inside, array, array[..., ::-1]) for array in (found.value, found.error))
    return value, np.where(inside.any(axis=-1, keepdims=True), error, np.inf)


def continuity(found: Limit, inside: Array, at_point: Array, broken: Outcome) -> Array:
    """FOUND where both limits are the value at the point, and `broken` where one is seen not to be."""
    value, error = _sides(found, inside)
    apart = np.abs(value - at_point[..., None]) > 4 * error + 16 * EPSILON * np.abs(at_point)[..., None]
    unsure = ~np.isfinite(error).all(axis=-1) | np.isnan(at_point)
    return np.select([(apart | found.infinite & inside).any(axis=-1), unsure], [broken, Outcome.UNDETERMINED])


def join(found: Limit, inside: Array, at_point: Array) -> tuple[Array, Array]:
    """The two-sided limit or NaN, and its Outcome. `at_point` is preferred if it fits, as it has every digit."""
    value, error = _sides(found, inside)
    middle = value.mean(axis=-1)
    slack = 2 * error.sum(axis=-1) + 16 * EPSILON * np.abs(middle)
    result = np.where(np.abs(middle - at_point) <= slack, at_point, np.where(np.abs(middle) <= slack, 0.0, middle))
    size = np.where(result == 0, np.where(inside, found.scale, 0).max(axis=-1), np.abs(result))
    outcome = np.select(
        [
            (found.infinite & inside).any(axis=-1),
            ~np.isfinite(slack),
            np.abs(value[..., 0] - value[..., 1]) > slack,
            (slack > LEAST_ACCURACY * size) & (size > 0),
        ],
        [Outcome.INFINITE, Outcome.UNDETERMINED, Outcome.CORNER, Outcome.UNDETERMINED],
    )
    return np.where(outcome == Outcome.FOUND, result, np.nan), outcome
