"""Search for the best fit with no start: draw many candidates, descend the promising ones, and vary the best.

All the fits of a stack are searched at once. Effort is counted in work, never in time, so that one request always
gives one answer.
"""

from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.fitting import covariance, residuals
from service.fitting.draws import draw
from service.fitting.levenberg import NEGLIGIBLE_DAMPING, RUNAWAY, Descended, descend
from service.fitting.model import Model
from service.fitting.projection import margin, project
from service.fitting.stack import Stack

POOL_SIZE = 4
# The first candidates of a round descend whatever their values: the start, and later the best with terms swapped.
FORCED = 2
# For each fit in each round. They shrink towards the least as the rows of all fits together grow.
CANDIDATES, MIN_CANDIDATES, CANDIDATES_PER_DESCENT, MIN_DESCENTS = 800, 64, 20, 8
# For each nonlinear parameter or angle. Most models need no more than this first, smaller round.
FIRST_CANDIDATES = 120
# Element-operations for the values of one round's candidates, and of all rounds'.
ROUND_WORK, TOTAL_WORK = 12_000_000, 300_000_000
# Fits are searched in blocks whose candidates hold about this many numbers, since each has a copy of its data.
BLOCK_SIZE = 2_000_000
SHORT_STEPS, LONG_STEPS, MAX_ROUNDS = 10, 50, 24
# Of the rounds with no gain, one in this many starts afresh.
RESTART = 3
# Values that differ by less than this fraction belong to one minimum.
SAME_VALUE = 1e-6
# The same for descents that were stopped early.
SAME_VALLEY = 1e-3
# Residuals whose serial correlation is this many standard deviations above noise hint at a better fit.
SUSPICIOUS = 1.5
# So many descents at one minimum show that it is easy to reach.
MIN_VOTES = 3
# Of these sizes, a model needs no second round if the first leaves no doubt, and no rival within this factor.
EASY_SIZES, FAR = (3, 4), 10
# A parameter is well determined if it lies this many standard errors from 0.
SHARP = 20


@dataclass
class Pool:
    """The best distinct minima that are known for each fit, the best first. It is valid whenever time runs out."""

    x: Array  # (parameter, rank, fit)
    value: Array
    settled: Array

    @classmethod
    def of(cls, x: Array, value: Array) -> "Pool":
        values = np.full((POOL_SIZE, len(value)), np.inf)
        values[0] = value
        return cls(np.repeat(x[:, None], POOL_SIZE, axis=1), values, np.zeros(values.shape, bool))

    def add(self, stack: Stack, fits: Array, found: Descended) -> None:
        """`found` has the same number of points for each of `fits`, whose stack this is; the fit varies fastest."""
        x = np.concatenate([found.x.reshape(len(self.x), -1, len(fits)), self.x[..., fits]], axis=1)
        value = np.concatenate([found.value.reshape(-1, len(fits)), self.value[:, fits]])
        settled = np.concatenate([found.settled.reshape(-1, len(fits)), self.settled[:, fits]])
        # A likelihood can rise without limit, as when one part of a mixture shrinks on a row. That is no estimate.
        regular = settled & np.isfinite(value)
        eligible = np.where(regular.any(axis=0), regular, value > RUNAWAY)
        ranked = np.where(eligible | bool(stack.model.observed), value, np.inf)
        best = _distinct(stack, ranked, SAME_VALUE)[:POOL_SIZE], np.arange(len(fits))
        self.x[..., fits], self.value[:, fits], self.settled[:, fits] = x[:, *best], ranked[best], settled[best]


def _distinct(stack: Stack, values: Array, fraction: float) -> Array:
    """For each column, the rows from the least value up, and then those that only repeat a value."""
    order, columns = values.argsort(axis=0, kind="stable"), np.arange(values.shape[1])
    ordered = values[order, columns]
    repeats = np.zeros(order.shape, bool)
    repeats[1:] = ~(ordered[1:] - ordered[:-1] > margin(stack, ordered[:-1], fraction)) | np.isinf(ordered[1:])
    distinct: Array = order[repeats.argsort(axis=0, kind="stable"), columns]
    return distinct


def search(stack: Stack, pool: Pool, start: Array, rng: np.random.Generator) -> None:
    """Improve `pool`. `start` is (parameter, 1), with NaN where there is no hint."""
    model = stack.model
    fits, idle, going, spent = np.arange(stack.count), np.zeros(stack.count), np.ones(stack.count, bool), 0
    for number in range(MAX_ROUNDS):
        # A likelihood's Hessian costs more than a Jacobian.
        work = model.work * len(fits) * (1 if model.observed else 2)
        most = CANDIDATES if number else min(CANDIDATES, FIRST_CANDIDATES * _size(model))
        count = min(max(ROUND_WORK // work, MIN_CANDIDATES), most)
        width = max(1, BLOCK_SIZE // (count * (model.rows * len(model.columns) + len(model.nodes))))
        for block in [fits[first : first + width] for first in range(0, len(fits), width)]:
            active, before = stack.take(block), pool.value[0, block]
            candidates = _candidates(
                active, pool, block, start, count, rng, number, idle[block] % RESTART == RESTART - 1
            )
            votes = _descend_best(active, pool, block, candidates, rng)
            values = pool.value[0, block]
            improved = number > 0 and values < before - margin(active, values, SAME_VALLEY)
            improved &= pool.settled[0, block] | bool(model.observed)
            idle[block] = np.where(improved, 0, idle[block] + 1)
            going[block] = idle[block] < _patience(active, pool, block, votes, is_first=not number)
        (fits,) = going.nonzero()
        spent += work * count
        if not fits.size or spent > TOTAL_WORK:
            return


def _size(model: Model) -> int:
    """A frequency has as many minima as there are rows, so it counts twice."""
    return len(model.nonlinear) + len(model.angles)


def expected_points(model: Model) -> int:
    """About how many a search evaluates for each fit."""
    return _size(model) * (FIRST_CANDIDATES if _size(model) <= max(EASY_SIZES) else CANDIDATES)


def _patience(stack: Stack, pool: Pool, fits: Array, votes: Array, is_first: bool) -> Array:
    """After how many rounds with no gain each search ends."""
    model, size = stack.model, _size(stack.model)
    x, doubtful = pool.x[:, 0, fits], ~pool.settled[0, fits]
    if model.observed:
        found = stack.residuals(x)
        like_noise = residuals.serial_correlation(stack, found)[1] < SUSPICIOUS
        doubtful |= ~(like_noise & residuals.explains_half(stack, found))
    # Where many descents agree, there is little left to find.
    patience: Array = np.where(doubtful, 1 + size, max(1, size - 1)) + (votes < MIN_VOTES) * (1 + doubtful)
    # With constraints it goes on, since they need the other minima as starts.
    if is_first and model.observed and not model.relations and size in EASY_SIZES:
        is_alone = pool.value[1, fits] > FAR * pool.value[0, fits]
        if (easy := ~doubtful & is_alone & (votes > size)).any():
            patience[easy & _is_sharp(stack, x)] = 1
    return patience


def _is_sharp(stack: Stack, x: Array) -> Array:
    """Where the data leave a nonlinear parameter vague, quite different values often fit as well."""
    found, slopes = stack.linearised(x)
    unscaled = covariance.from_jacobian(slopes.transpose(1, 2, 0), stack.pinned_axes)
    scatter = np.sqrt(np.vecdot(found, found) / (stack.observations - unscaled.rank))
    return np.asarray((SHARP * scatter * unscaled.errors.T <= np.abs(x))[stack.model.nonlinear].all(axis=0))


def _candidates(
    stack: Stack,
    pool: Pool,
    fits: Array,
    start: Array,
    count: int,
    rng: np.random.Generator,
    number: int,
    afresh: Array,
) -> Array:
    """(parameter, candidate, fit). The first round draws afresh; later ones also keep parts of the best fits.

    Those would crowd out all others, so the fits marked `afresh` keep nothing.
    """
    model, shape = stack.model, (count, len(fits))
    kept = np.full((model.size, *shape), np.nan)
    misfit = stack.centred
    if number:
        parents = pool.x[..., fits][:, (POOL_SIZE * rng.random(count) ** 3).astype(int)]
        kept = np.where(_redrawn(stack, count, rng)[..., None] | afresh, np.nan, parents)
        if model.observed and number % 3:
            misfit = np.where(afresh, misfit, np.nan_to_num(stack.residuals(pool.x[:, 0, fits])))
    hinted = kept[:, : count // 8]
    hinted[...] = np.where(np.isnan(start[..., None]) | (rng.random(hinted.shape) < 0.2), hinted, start[..., None])
    members = np.tile(np.arange(len(fits)), count)
    x = draw(stack, members, kept.reshape(model.size, -1), misfit, rng, number > 1).reshape(kept.shape)
    if not number:
        x[:, 0], x[:, 1] = pool.x[:, 0, fits], np.nan_to_num(start)
        return x
    # Small changes cross the ridges between close minima, and one group's fit is a good guess for another's.
    few = count // 16
    nudges = rng.standard_normal((model.size, few, len(fits))) * 10 ** rng.uniform(-3, 0, (few, 1))
    x[:, -few:] = np.where(afresh, x[:, -few:], parents[:, -few:] * np.exp(nudges))
    # Unlike terms, such as a Gaussian and a Lorentzian, may each have taken the other's peak.
    for candidate, swap in enumerate(rng.permutation(len(model.swaps))[:FORCED]):
        one, other = model.swaps[swap]
        x[:, candidate] = pool.x[:, 0, fits]
        x[one + other, candidate] = x[other + one, candidate]
    if pool.x.shape[2] > 1:
        x[:, -2 * few : -few] = pool.x[:, 0, rng.integers(pool.x.shape[2], size=(few, len(fits)))]
    return x


def _redrawn(stack: Stack, count: int, rng: np.random.Generator) -> Array:
    """Which parameters each candidate draws anew: all, those of one term or two, or any few."""
    model = stack.model
    terms = np.zeros((model.size, len(model.terms)), bool)
    for column, term in enumerate(model.terms):
        terms[term, column] = True
    one, other = terms[:, rng.integers(len(model.terms), size=(2, count))].swapaxes(0, 1)
    few = rng.random((model.size, count)) < 0.3
    few[rng.choice(model.nonlinear, count), np.arange(count)] = True
    redrawn: Array = np.choose(rng.integers(5, size=count), [one, one, one | other, few, few | True])
    return redrawn


def _descend_best(stack: Stack, pool: Pool, fits: Array, x: Array, rng: np.random.Generator) -> Array:
    """Returns how many descents reached each fit's best value."""
    size, count, width = x.shape
    columns = np.arange(width)

    def repeated(times: int) -> Stack:
        return stack.take(np.tile(columns, times))

    every = repeated(count)
    points, values = project(every, every.clip(x.reshape(size, -1)))
    order = _distinct(stack, values.reshape(count, width), SAME_VALLEY)
    descents = max(count // CANDIDATES_PER_DESCENT, MIN_DESCENTS)
    # The best values are often those of one broad, poor minimum, so half the descents start from lesser ones.
    half, is_squares = descents // 2, bool(stack.model.observed)
    lesser = half + rng.choice((count // 3 if is_squares else 3 * count // 4) - half, half, replace=False)
    chosen = np.concatenate([np.repeat(np.arange(FORCED)[:, None], width, axis=1), order[:half], order[lesser]])
    starts = points[:, (chosen * width + columns).ravel()]
    # A likelihood's lowest values may be those of runs with no end, so none is dropped half way.
    steps, tolerance = (SHORT_STEPS, 1e-5) if is_squares else (LONG_STEPS, 1e-9)
    found = descend(repeated(len(chosen)), starts, steps, tolerance, races=width * is_squares)
    values = found.value.reshape(-1, width)
    if is_squares:
        chosen = _distinct(stack, values, SAME_VALLEY)[: max(descents // 6, 2)]
        starts = found.x[:, (chosen * width + columns).ravel()]
        found = descend(repeated(len(chosen)), starts, LONG_STEPS, 1e-9, NEGLIGIBLE_DAMPING, races=width)
    pool.add(stack, fits, found)
    best = pool.value[0, fits]
    votes: Array = (np.abs(values - best) <= margin(stack, best, SAME_VALLEY)).sum(axis=0)
    return votes
