"""Constraints on a curve or a map of contours: a veil over what is infeasible, and a line for each equality."""

import math

import numpy as np

from service.arrays import Array
from service.figures.axis import LARGEST
from service.figures.backdrop import CURVE_SAMPLES, GRID_SAMPLES, calmed, grid
from service.figures.chart import INK, Border, Boxes, Line, Mark, Panel
from service.figures.sampler import Sampler

MAX_EQUALITIES = 8
INFEASIBLE, EQUALITY = "#b8a89888", "#009e73"


def constraint_marks(sampler: Sampler, panel: Panel, variables: int) -> list[Mark]:
    if not sampler.constraints:
        return []
    x, y, equal = panel.x.span, panel.y.span, sampler.constraints.equal
    side = sampler.affordable(CURVE_SAMPLES) if variables == 1 else math.isqrt(sampler.affordable(GRID_SAMPLES))
    rows = sampler.constraint_rows(x.spread(side)[None] if variables == 1 else grid(x, y, side, side))
    if rows is None:
        return []
    rows = np.clip(rows, -LARGEST, LARGEST).reshape(-1, *[side] * variables)
    # Where an inequality has no value, it is not met.
    excess = rows[~equal].max(axis=0, initial=-LARGEST)
    excess = np.where(np.isnan(excess), LARGEST, excess)
    equalities = [_without_poles(row) for row in rows[equal][:MAX_EQUALITIES]]
    return _on_curve(panel, excess, equalities) if variables == 1 else _on_map(excess, equalities)


def _without_poles(row: Array) -> Array:
    """NaN where the sign changes through infinity: the size grows towards that place from both sides."""
    row = row.copy()
    for line in (row, row.T):
        size, sign = np.abs(line), np.sign(line)
        pole = (sign[1:-2] * sign[2:-1] < 0) & (size[1:-2] > size[:-3]) & (size[2:-1] > size[3:])
        line[1:-2][pole] = np.nan
    return row


def _on_map(excess: Array, equalities: list[Array]) -> list[Mark]:
    zero = np.zeros(1)
    marks: list[Mark] = [Border(calmed(excess, zero), INK, "infeasible", INFEASIBLE)] if excess.max() > 0 else []
    crossing = [row for row in equalities if (row > 0).any() and (row < 0).any()]
    return marks + [Border(calmed(row, zero), EQUALITY, "equality holds") for row in crossing]


def _on_curve(panel: Panel, excess: Array, equalities: list[Array]) -> list[Mark]:
    places, y = panel.x.span.spread(len(excess)), panel.y.span
    marks: list[Mark] = []
    starts, stops = np.flatnonzero(np.diff(excess > 0, prepend=False, append=False)).reshape(-1, 2).T
    if len(starts):
        marks.append(
            Boxes(places[starts], places[stops - 1], np.array(y.low), np.array(y.high), INFEASIBLE, "infeasible")
        )
    for row in equalities:
        if len(roots := places[:-1][np.sign(row[:-1]) * np.sign(row[1:]) <= 0]):
            strokes = np.tile([y.low, y.high, np.nan], len(roots))
            marks.append(Line(roots.repeat(3), strokes, EQUALITY, "equality holds"))
    return marks
