"""Choose the points that the plain chain rule does not settle, and the arithmetic that does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.arrays import Array
from service.calculus.expression import TROUBLE, Quantities
from service.calculus.function import Function, ScalarFunction
from service.calculus.sides import Outcome

VALUE = Quantities("value", lambda f: [f.root])
CLOSE_TO_TROUBLE = Quantities("close to trouble", lambda f: [f.trouble_met(), f.trouble_within_reach()])
# A value that changes by more than this share from one float to the next is beside a pole.
STEADY = 1e-3
# A corner or singular point within this share of a point's size is taken to be meant as that point.
LAST_BITS = 1e-14


class Found(NamedTuple):
    """A column for each point. The first row is the value, and the rest are derivatives."""

    rows: Array
    outcomes: Array


# Finds the derivatives at some points, with the guard and with limits from either side.
Careful = Callable[[Function, Array], Found]


def settle(function: Function, x: Array, rows: Array, sure: Array, corners: Array, careful: Careful) -> Array | None:
    """Mend `rows`, from the plain chain rule, in place. Returns their outcomes, or None if none needed care."""
    if sure.all() and not corners.any() and np.isfinite(rows).all():
        return None
    outcomes = np.zeros(rows.shape, int)
    rough = np.isfinite(rows[0]) & (corners | ~np.isfinite(rows).all(axis=0))
    if (points := np.flatnonzero(rough | ~sure)).size:
        if isinstance(function, ScalarFunction):
            try:
                rows[:, points], outcomes[:, points] = _precisely(function, x[:, points], rows[0, points], careful)
            finally:
                function.release()
        else:
            rows[:, points], outcomes[:, points] = careful(function, x[:, points])
    return mark_gaps(rows, outcomes)


def mark_gaps(rows: Array, outcomes: Array) -> Array:
    """Give an outcome to each derivative that is not finite, and make it NaN, as all are where the value is missing."""
    unexplained = outcomes == Outcome.FOUND
    outcomes[unexplained & np.isnan(rows)] = Outcome.UNDETERMINED
    outcomes[unexplained & np.isinf(rows)] = Outcome.INFINITE
    rows[~(np.isfinite(rows) & np.isfinite(rows[0]))] = np.nan
    return outcomes


def _precisely(function: ScalarFunction, x: Array, values: Array, careful: Careful) -> Found:
    """`values` are those of the floats."""
    rows, outcomes = careful(function, x)
    # In floats, 10*x - 1 is 0 at 0.1, as its author means it to be. A pole, a corner or a jump there stands.
    if (rescued := np.flatnonzero(np.isfinite(rows[0]) & ~np.isfinite(values))).size:
        beside = function.evaluate(VALUE, np.nextafter(x[:, rescued], np.inf))[0]
        rows[0, rescued[~(np.abs(beside - rows[0, rescued]) <= STEADY * np.abs(beside))]] = np.nan
    if (points := _tied_in_floats(function, x, values, outcomes)).size:
        rounded, verdicts = careful(function.in_floats(), x[:, points])
        taken = np.isin(verdicts, (Outcome.CORNER, Outcome.JUMP, Outcome.INFINITE))
        taken[0] = (verdicts == Outcome.JUMP).any(axis=0) | (taken.any(axis=0) & (rounded[0] == 0))
        taken |= np.isnan(rows[0, points]) | (outcomes[:, points] == Outcome.UNDETERMINED)
        rows[:, points] = np.where(taken, rounded, rows[:, points])
        outcomes[:, points] = np.where(taken, verdicts, outcomes[:, points])
    # Where mpmath gave no value, that of the floats stands, with no derivative.
    if (lost := np.isnan(rows[0])).any():
        rows[0, lost], rows[1:, lost], outcomes[:, lost] = values[lost], np.nan, Outcome.FOUND
    return Found(rows, outcomes)


def _tied_in_floats(function: ScalarFunction, x: Array, values: Array, outcomes: Array) -> Array:
    """The points that floats put on a corner or singular point, if it is a few bits away or mpmath left it open."""
    points = np.flatnonzero(np.isfinite(values) & (function.in_floats().evaluate(TROUBLE, x)[0] > 0))
    if not points.size:
        return points
    here = x[:, points]
    steps = here * LAST_BITS * np.random.default_rng(0).uniform(0.5, 1, (len(x), 1))
    exact, close = function.evaluate(CLOSE_TO_TROUBLE, here, steps)
    chosen: Array = points[~(close <= exact) | (outcomes[:, points] == Outcome.UNDETERMINED).any(axis=0)]
    return chosen
