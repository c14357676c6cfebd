"""The function itself, behind the marks: a curve or a map of contours, with its undefined parts and its bounds."""

import math
from collections.abc import Sequence

import numpy as np

from service.arrays import Array
from service.endpoints.view import View
from service.figures import framing
from service.figures.axis import LARGEST, Axis, Span
from service.figures.chart import BLUE, INK, Boxes, Caption, Contours, Line, Mark, Panel
from service.figures.sampler import Sampler

CURVE_SAMPLES = 801
GRID_SAMPLES = 161**2
LEVELS = 13
MAX_CROSSINGS = 40_000
UNDEFINED, VEIL = "#d9d4cc", "#ffffffb8"


def curve_panel(
    sampler: Sampler, x: Span, name: str, known: Array, marked: Array, view: View, colour: str = BLUE
) -> Panel:
    """The curve passes through `known`, a row of places over a row of values. `marked` values must be in view."""
    x = x.unless(view.x)
    places = x.spread(sampler.affordable(CURVE_SAMPLES))
    values = sampler.values(places[None])
    y = framing.heights(values, marked).unless(view.y)
    panel = Panel(Axis(x, name), Axis(y, sampler.quantity))
    if sampler.gave_up:
        return _without_backdrop(panel)
    starts, stops = np.flatnonzero(np.diff(np.isnan(values), prepend=False, append=False)).reshape(-1, 2).T
    # A single missing sample is a pole or a hole, which the break in the curve shows.
    if (wide := stops - starts > 1).any():
        panel.marks.append(_no_value(places[starts[wide]], places[stops[wide] - 1], y))
    label = "function" if sampler.quantity == "value" else sampler.quantity
    panel.marks.append(Line(*_through(known, *broken_at_jumps(places, values, y)), colour, label))
    return panel


def _through(known: Array, places: Array, values: Array) -> tuple[Array, Array]:
    """A dip can be narrower than the samples. Points join after the gaps are found, which needs even spacing."""
    known = known[:, np.argsort(known[0])]
    slots = np.searchsorted(np.fmax.accumulate(places), known[0])
    drawn = np.pad(np.isfinite(values), 1)
    joins = drawn[slots] & drawn[slots + 1] & np.isfinite(known[1])
    return np.insert(places, slots[joins], known[0, joins]), np.insert(values, slots[joins], known[1, joins])


def _without_backdrop(panel: Panel) -> Panel:
    panel.marks.append(Caption(panel.x.span.middle, panel.y.span.low, "the function was too costly to draw"))
    return panel


def _no_value(left: Array, right: Array, y: Span) -> Boxes:
    return Boxes(left, right, np.array(y.low), np.array(y.high), UNDEFINED, "no finite value")


def broken_at_jumps(places: Array, values: Array, y: Span) -> tuple[Array, Array]:
    """The samples, with a gap wherever a line between two would cross a jump or a pole."""
    rises = np.diff(y.fraction(values))
    before, after = np.append(np.nan, rises[:-1]), np.append(rises[1:], np.nan)
    jump = (np.abs(rises) > 0.02) & (np.abs(rises) > 8 * np.maximum(np.abs(before), np.abs(after)))
    pole = (np.abs(rises) > 1) & (rises * before < 0) & (rises * after < 0)
    gaps = np.flatnonzero(jump | pole) + 1
    return np.insert(places, gaps, np.nan), np.insert(values, gaps, np.nan)


def contour_panel(
    sampler: Sampler, points: Array, names: Sequence[str], view: View, shape: float, sign: int = 1
) -> Panel:
    """A map that holds the points (rows). Its levels crowd towards the best value: the lowest if `sign` is 1."""
    x, y, to_scale = framing.plane(sampler, points, shape)
    x, y = x.unless(view.x), y.unless(view.y)
    panel = Panel(Axis(x, names[0]), Axis(y, names[1]), to_scale=to_scale and not (view.x or view.y))
    side = math.isqrt(sampler.affordable(GRID_SAMPLES))
    values = sampler.values(grid(x, y, side, side)).reshape(side, side)
    if sampler.gave_up:
        return _without_backdrop(panel)
    if np.isnan(values).mean() > 2 / side:
        panel.marks.append(_no_value(np.array([x.low]), np.array([x.high]), y))
    if not np.isnan(values).all():
        heights = np.clip(sign * values, -LARGEST, LARGEST)
        levels = _levels(heights)
        panel.marks.append(Contours(calmed(heights, levels), levels, f"darker is {'lower' if sign > 0 else 'higher'}"))
    return panel


def calmed(heights: Array, levels: Array) -> Array:
    """Fewer samples of a function that ripples faster than the grid, whose contours would take megabytes."""
    while True:
        bands = np.searchsorted(levels, heights)
        if sum(np.abs(np.diff(bands, axis=axis)).sum() for axis in (0, 1)) <= MAX_CROSSINGS:
            return heights
        heights = heights[::2, ::2]


def _levels(heights: Array) -> Array:
    """By the area below them, not by height, so that a flat valley shows beside steep walls.

    The area grows as a square, which makes the rings of a bowl evenly spaced.
    """
    levels: Array = np.unique(np.nanquantile(heights, np.linspace(0, 1, LEVELS + 1) ** 2))
    # The lowest band must hold a level floor too, and a constant function needs a band.
    return np.append(levels[0] - (np.ptp(levels) or abs(levels[0]) or 1), levels[len(levels) > 2 :])


def grid(x: Span, y: Span, columns: int, rows: int) -> Array:
    return np.array(np.meshgrid(x.spread(columns), y.spread(rows))).reshape(2, -1)


def fence(panel: Panel, low: Array, high: Array) -> list[Mark]:
    """Dashed lines on the bounds of the panel's one or two variables, and a veil over what lies outside."""
    x, y = panel.x.span.widened(1.1), panel.y.span.widened(1.1)
    left, right = np.clip([low[0], high[0]], x.low, x.high)
    bottom, top = np.clip([low[1], high[1]], y.low, y.high) if len(low) > 1 else (y.low, y.high)
    if (left, right, bottom, top) == (x.low, x.high, y.low, y.high):
        return []
    outside = [
        (x.low, left, y.low, y.high),
        (right, x.high, y.low, y.high),
        (left, right, y.low, bottom),
        (left, right, top, y.high),
    ]
    corners = np.array([left, right, right, left, left]), np.array([bottom, bottom, top, top, bottom])
    lefts, rights, bottoms, tops = np.array(outside).T
    return [Boxes(lefts, rights, bottoms, tops, VEIL), Line(*corners, INK, "bounds", 1.2, dashed=True)]
