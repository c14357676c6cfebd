"""Of fits that are equally good, choose the one nearest to the start, or else the plainest.

Models hide symmetries: a width's sign, a phase's turns, the order of like terms. They are
found by trying such changes and keeping those that leave the value as it was.
"""

import itertools

import numpy as np

from service.arrays import Array
from service.fitting.levenberg import descend
from service.fitting.model import MAX_PAIRED
from service.fitting.periodic import phases
from service.fitting.projection import margin, project
from service.fitting.search import LONG_STEPS, SAME_VALUE, Pool
from service.fitting.stack import Stack

MAX_PASSES = 8


def plainest(stack: Stack, pool: Pool, start: Array) -> Array:
    """`start` is (parameter, 1), with NaN where there is no hint."""
    x, size = pool.x[:, 0].copy(), stack.model.size
    limit = pool.value[0] + margin(stack, pool.value[0], SAME_VALUE)
    fits = np.flatnonzero(np.isfinite(limit))
    # The pool keeps one point for each value, so it may have dropped the one that lies beside the start.
    hinted = [] if np.isnan(start).all() else [descend(stack, np.where(np.isnan(start), x, start), LONG_STEPS, 1e-9).x]
    for _ in range(MAX_PASSES):
        if not fits.size:
            break
        active, columns = stack.take(fits), np.arange(len(fits))
        turns, homes = phases(active, x[:, fits])
        variants = np.hstack(_variants(active, x[:, fits], start, turns, homes) + [near[:, fits] for near in hinted])
        members = np.tile(columns, variants.shape[1] // len(fits))
        every = active.take(members)
        variants, values = project(every, every.clip(variants))
        (equal,) = (values <= limit[fits][members]).nonzero()
        costs: Array = np.full(len(values), np.inf)
        own = members[equal]
        costs[equal] = _cost(every.take(equal), variants[:, equal], start, turns[:, own], homes[:, own])
        costs = costs.reshape(-1, len(fits))
        best = costs.argmin(axis=0)
        changed = costs[best, columns] < costs[0] - 1e-10
        x[:, fits[changed]] = variants.reshape(size, -1, len(fits))[:, best, columns][:, changed]
        fits = fits[changed]
    return x


def _variants(stack: Stack, x: Array, start: Array, turns: Array, homes: Array) -> list[Array]:
    model, hint = stack.model, np.where(np.isnan(start), homes, start)

    def changed(base: Array, rows: list[int], values: Array) -> Array:
        variant = base.copy()
        variant[rows] = np.where(np.isnan(values), base[rows], values)
        return variant

    singles = [[at] for at in model.nonlinear]
    pairs = [list(pair) for pair in itertools.combinations(model.nonlinear[:MAX_PAIRED], 2)]
    variants = [x] + [changed(x, rows, -x[rows]) for rows in singles + pairs + model.terms]
    variants += [changed(x, rows, np.where(np.isnan(start), 1, start)[rows]) for rows in singles]
    swaps = [([one], [other]) for one, other in pairs] + model.swaps
    variants += [changed(x, one + other, x[other + one]) for one, other in swaps]
    for at in np.flatnonzero(np.isfinite(turns).any(axis=1)).tolist():
        for base in [x, *(changed(x, rows, -x[rows]) for rows in singles + pairs if at in rows or len(rows) == 1)]:
            for shift in (0, 0.5):
                whole = np.rint((base[at] - hint[at]) / turns[at] - shift) + shift
                variants.append(changed(base, [at], base[at] - whole * turns[at]))
    return variants


def _cost(stack: Stack, x: Array, start: Array, turns: Array, homes: Array) -> Array:
    """By weight: constraints, the way from the start, frequencies, signs, numbers left at 1, size and order."""
    model, is_phase = stack.model, np.isfinite(turns)
    distance = np.abs(x - start) / np.where(is_phase, np.abs(x - start) + turns, np.abs(x) + np.abs(start))
    cost: Array = 1e5 * np.nansum(distance, axis=0)
    if model.relations:
        cost += 1e8 * sum(stack.violations(x))
    for angle in model.row_angles:
        cost += 300 * np.log1p(np.ptp(stack.with_slopes(angle, x, angle.shape)[0], axis=0))
    negative = (x < 0) & ~is_phase
    cost += (
        10 * negative.sum(axis=0) + 10 * negative[model.nonlinear].sum(axis=0) - (x[model.nonlinear] == 1).sum(axis=0)
    )
    cost += 1e-3 * np.log(np.abs(x - homes) + 1e-300).sum(axis=0)
    for one, other in model.swaps:
        cost += 1e-6 * (x[one[0]] > x[other[0]])
    return cost
