"""Suggest a rate for plain gradient descent."""

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent import auto, curvature
from service.descent.box import Box
from service.kernels.objective import Objective

POWER_ITERATIONS = 8
TRIAL_STEPS = 12
MOST_TRIALS = 40
# For this many starts, the curvature at the minimum that each leads to is looked up as well.
MOST_EXPLORED, EXPLORING_STEPS, EXPLORING_WORK = 4, 300, 100_000


def _largest_curvature(objective: Objective, x: Array) -> Array:
    if objective.has_quick_hessian:
        hessians = np.nan_to_num(curvature.second_order(objective, x)[1].T, posinf=0, neginf=0)
        largest: Array = np.abs(np.linalg.eigvalsh(hessians)).max(axis=1)
        return largest
    vector = np.broadcast_to(1 + 0.9 * np.sin(np.arange(len(x)) ** 2.0)[:, None], x.shape)
    length = np.sqrt((vector * vector).sum(axis=0))
    for _ in range(POWER_ITERATIONS):
        vector = objective.hessian_product(x, vector / length)
        length = np.sqrt((vector * vector).sum(axis=0))
    return np.where(np.isfinite(length), length, 0.0)


def _two_digits(rates: Array) -> Array:
    return np.array([float(f"{rate:.1e}") for rate in rates.tolist()])


def suggest(objective: Objective, box: Box, starts: Array) -> Array:
    """For each start, the reciprocal of the sharpest curvature, cut until it is seen to descend; NaN if none does.

    Descent is stable below twice that reciprocal, which leaves room for sharper curvature on the way.
    """
    sharpest = _largest_curvature(objective, starts)
    hopeless = np.zeros(len(sharpest), bool)
    if starts.shape[1] <= MOST_EXPLORED and objective.work <= EXPLORING_WORK:
        ends = [auto.explore(objective, box, start, EXPLORING_STEPS) for start in starts.T]
        hopeless = np.array([end.ending.status in ("diverged", "stalled") for end in ends])
        reached = np.array([end.ending.status == "converged" for end in ends])
        sharpest = np.maximum(sharpest, reached * _largest_curvature(objective, np.array([end.x for end in ends]).T))
    first_value, first_gradient = objective.first_order(starts)
    # With no curvature to go by, cross a tenth of the way to the origin.
    fallback = 0.1 * np.abs(starts).max(axis=0) / np.abs(first_gradient).max(axis=0)
    rates = _two_digits(np.where(sharpest > 0, 1 / sharpest, fallback))
    for _ in range(MOST_TRIALS):
        x, value, gradient = starts, first_value, first_gradient
        descends = np.ones(len(rates), bool)
        for _ in range(TRIAL_STEPS):
            budget.check()
            x = box.clip(x - rates * gradient)
            previous, (value, gradient) = value, objective.first_order(x)
            descends &= value <= previous + 64 * EPSILON * (np.abs(previous) + np.abs(first_value))
        if (descends | ~np.isfinite(rates)).all():
            break
        rates = np.where(descends, rates, _two_digits(rates / 3))
    return np.where(descends & ~hopeless & (rates > 0) & np.isfinite(rates), rates, np.nan)
