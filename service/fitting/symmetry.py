"""Of fits that are equally good, choose the one nearest to the start, or else the plainest.

Models hide symmetries: a width's sign, a phase's turns, the order of like terms. They are
found by trying such changes and keeping those that leave the value as it was.
"""

import itertools

import numpy as np

from service.arrays import Array
from service.fitting.periodic import phase_turns
from service.fitting.projection import project
from service.fitting.search import Pool, margin
from service.fitting.stack import Stack

EQUAL_VALUE = 1e-9
MAX_PASSES = 8
# Changes of two parameters at once grow as the square of their number.
MAX_PAIRED = 12


def plainest(stack: Stack, pool: Pool, start: Array) -> Array:
    """`start` is (parameter, 1), with NaN where there is no hint."""
    x, size = pool.x[:, 0].copy(), stack.model.size
    limit = pool.value[0] + margin(stack, pool.value[0], EQUAL_VALUE)
    fits = np.flatnonzero(np.isfinite(limit))
    for _ in range(MAX_PASSES):
        if not fits.size:
            break
        active, columns = stack.take(fits), np.arange(len(fits))
        turns = phase_turns(active, x[:, fits])
        variants = np.hstack(_variants(active, x[:, fits], start, turns))
        members = np.tile(columns, variants.shape[1] // len(fits))
        every = active.take(members)
        variants, values = project(every, every.clip(variants))
        (equal,) = (values <= limit[fits][members]).nonzero()
        costs: Array = np.full(len(values), np.inf)
        costs[equal] = _cost(every.take(equal), variants[:, equal], start, np.isfinite(turns)[:, members[equal]])
        costs = costs.reshape(-1, len(fits))
        best = costs.argmin(axis=0)
        changed = costs[best, columns] < costs[0] - 1e-10
        x[:, fits[changed]] = variants.reshape(size, -1, len(fits))[:, best, columns][:, changed]
        fits = fits[changed]
    return x


def _variants(stack: Stack, x: Array, start: Array, turns: Array) -> list[Array]:
    model, hint = stack.model, np.nan_to_num(start)

    def changed(base: Array, rows: list[int], values: Array) -> Array:
        variant = base.copy()
        variant[rows] = np.where(np.isnan(values), base[rows], values)
        return variant

    singles = [[at] for at in model.nonlinear]
    pairs = [list(pair) for pair in itertools.combinations(model.nonlinear[:MAX_PAIRED], 2)]
    variants = [x] + [changed(x, rows, -x[rows]) for rows in singles + pairs + model.terms]
    variants += [changed(x, rows, np.where(np.isnan(start), 1, start)[rows]) for rows in singles]
    swaps = [([one], [other]) for one, other in pairs] + list(itertools.combinations(model.terms[:MAX_PAIRED], 2))
    for one, other in swaps:
        one, other = [at for at in one if at not in other], [at for at in other if at not in one]
        if len(one) == len(other):
            variants.append(changed(x, one + other, x[other + one]))
    for at in np.flatnonzero(np.isfinite(turns).any(axis=1)).tolist():
        turn = turns[at]
        for shift in (0, 0.5):
            whole = np.rint((x[at] - hint[at]) / turn - shift) + shift
            variants.append(changed(x, [at], x[at] - whole * turn))
        variants += [changed(half, rows, -half[rows]) for half in variants[-1:] for rows in singles]
    return variants


def _cost(stack: Stack, x: Array, start: Array, is_phase: Array) -> Array:
    """In order of weight: the way from the start, frequencies, signs, numbers that were left at 1, size and order."""
    model = stack.model
    distance = np.abs(x - start) / (np.abs(x) + np.abs(start) + np.where(is_phase, np.pi, 0))
    cost: Array = 1e5 * np.nansum(distance, axis=0)
    for angle in model.row_angles:
        cost += 300 * np.log1p(np.ptp(stack.with_slopes(angle, x, angle.shape)[0], axis=0))
    negative = (x < 0) & ~is_phase
    cost += 10 * negative.sum(axis=0) + 10 * negative[model.nonlinear].sum(axis=0) - (x == 1).sum(axis=0)
    cost += 1e-3 * np.log(np.abs(x) + 1e-300).sum(axis=0)
    for one, other in itertools.combinations(model.terms[:MAX_PAIRED], 2):
        for first, second in itertools.islice(((a, b) for a, b in zip(one, other, strict=False) if a != b), 1):
            cost += 1e-6 * (x[first] > x[second])
    return cost
