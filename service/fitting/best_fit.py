"""From a stack of tables to each one's best fit: search, choose among equals, and descend on all the rows."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting import residuals
from service.fitting.levenberg import EXACT, NEGLIGIBLE_DAMPING, descend
from service.fitting.periodic import unwound, without_aliases
from service.fitting.projection import project
from service.fitting.search import POOL_SIZE, Pool, expected_points, search
from service.fitting.stack import Stack
from service.fitting.symmetry import plainest

# Long data are searched on a sample of the first size, and on the second if that leaves a pattern in the residuals.
SAMPLE_SIZES = (400, 6000)
CLEAR_PATTERN = 3
FINAL_STEPS = 200
# The last descent, the verdict and the statistics usually evaluate a fit about this often.
FINAL_POINTS = 12


@dataclass
class Strategy:
    start: Array  # (parameter, 1), with NaN where there is no hint
    search: bool
    rng: np.random.Generator

    def first(self, count: int) -> Array:
        """For each of so many fits, the start with 1 where there is no hint."""
        return np.repeat(np.where(np.isnan(self.start), 1.0, self.start), count, axis=1)


def with_effort(stack: Stack, searched: bool) -> Stack:
    """The same, told how often it will be evaluated. A search of long data runs on a sample."""
    each = FINAL_POINTS + (expected_points(stack.model) if searched and _is_short(stack, SAMPLE_SIZES[0]) else 0)
    return replace(stack, planned=stack.count * each)


def best_fit(stack: Stack, strategy: Strategy, first: Array | None = None) -> Pool:
    """The pool's first point is the fit, and the others its rivals. Out of time, it holds the best so far."""
    first = stack.clip(strategy.first(stack.count) if first is None else first)
    pool = Pool.of(first, np.full(stack.count, np.inf))
    with contextlib.suppress(budget.OutOfTimeError):
        if strategy.search and stack.model.nonlinear:
            _search(stack, pool, strategy)
        found = descend(stack, pool.x[:, 0], FINAL_STEPS, EXACT, NEGLIGIBLE_DAMPING if strategy.search else None)
        # A likelihood that ran off is left where it was, for the engine's more careful steps.
        moved = found.settled | bool(stack.model.observed)
        pool.x[:, 0, moved], pool.value[0, moved] = found.x[:, moved], found.value[moved]
        pool.settled[0] = found.settled
    # Even with no time at all, the answer has the best linear parameters.
    if (pool.value[0] == np.inf).any():
        with budget.overtime():
            pool.x[:, 0], pool.value[0] = project(stack, pool.x[:, 0])
    return pool


def _search(stack: Stack, pool: Pool, strategy: Strategy) -> None:
    fits = np.arange(stack.count)
    for size in SAMPLE_SIZES:
        sample = _sample(stack, size, strategy.rng)
        if size == SAMPLE_SIZES[0]:
            pool.x[:, 0], pool.value[0] = project(sample, pool.x[:, 0])
            search(sample, pool, strategy.start, strategy.rng)
        else:
            every = sample.take(np.tile(fits, POOL_SIZE))
            found = descend(every, pool.x.reshape(len(pool.x), -1), FINAL_STEPS // 10, 1e-9)
            pool.value[:] = np.inf
            pool.add(sample, fits, found)
            if _is_doubtful(sample, pool).any():
                search(sample, pool, strategy.start, strategy.rng)
        if sample is stack:
            break
    if stack.model.row_angles:
        pool.x[:, 0] = without_aliases(stack, unwound(sample, pool.x[:, 0], strategy.start), strategy.start)
        pool.value[0] = project(sample, pool.x[:, 0])[1]
    pool.x[:, 0] = plainest(sample, pool, strategy.start)


def _is_doubtful(stack: Stack, pool: Pool) -> Array:
    if not stack.model.observed:
        return np.asarray(~pool.settled[0])
    found = stack.residuals(pool.x[:, 0])
    pattern = residuals.serial_correlation(stack, found)[1]
    # A wave that is fast for the sample leaves no pattern in it.
    hidden = bool(stack.model.angles) & ~residuals.explains_half(stack, found)
    return np.asarray(~pool.settled[0] | ~(np.abs(pattern) < CLEAR_PATTERN) | hidden)


def _is_short(stack: Stack, size: int) -> bool:
    return bool(stack.observations.min() < 1.5 * size)


def _sample(stack: Stack, size: int, rng: np.random.Generator) -> Stack:
    """One row from each of `size` equal stretches of the main predictor, at random so that no frequency is aliased."""
    if _is_short(stack, size):
        return stack
    places = (np.arange(size) + rng.random(size))[:, None] / size * stack.observations
    places[0], places[-1] = 0, stack.observations - 1
    sample = stack.sample(np.take_along_axis(stack.orders[0], places.astype(int), axis=0))
    return with_effort(sample, searched=True) if sample else stack
