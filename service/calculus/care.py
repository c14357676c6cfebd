"""Choose the points that the plain chain rule does not settle, and the arithmetic that does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.arrays import Array
from service.calculus.expression import TROUBLE, Quantities
from service.calculus.function import Function, ScalarFunction
from service.calculus.sides import Outcome

VALUE = Quantities("value", lambda f: [f.root])
# A value that changes by more than this share from one float to the next is beside a pole.
STEADY = 1e-3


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
    rows, outcomes = careful(function, x)
    # In floats, 10*x - 1 is 0 at 0.1, as its author means it to be. A pole, a corner or a jump there stands.
    if (rescued := np.flatnonzero(np.isfinite(rows[0]) & ~np.isfinite(values))).size:
        beside = function.evaluate(VALUE, np.nextafter(x[:, rescued], np.inf))[0]
        rows[0, rescued[~(np.abs(beside - rows[0, rescued]) <= STEADY * np.abs(beside))]] = np.nan
    in_floats = function.in_floats()
    if (tied := np.flatnonzero(np.isfinite(values) & (in_floats.evaluate(TROUBLE, x)[0] > 0))).size:
        exactly = function.evaluate(TROUBLE, x[:, tied])[0] > 0
        unsettled = (outcomes[:, tied] == Outcome.UNDETERMINED).any(axis=0)
        if (tied := tied[~exactly | unsettled]).size:
            rounded, verdicts = careful(in_floats, x[:, tied])
            broken = np.isin(verdicts, (Outcome.CORNER, Outcome.JUMP, Outcome.INFINITE)) & np.isnan(rounded)
            broken[0] = broken.any(axis=0)
            taken = broken | np.isnan(rows[0, tied]) | (outcomes[:, tied] == Outcome.UNDETERMINED)
            rows[:, tied] = np.where(taken, rounded, rows[:, tied])
            outcomes[:, tied] = np.where(taken, verdicts, outcomes[:, tied])
    # Where mpmath gave no value, that of the floats stands, with no derivative.
    np.copyto(rows[0], values, where=np.isnan(rows[0]))
    return Found(rows, outcomes)
