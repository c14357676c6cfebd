"""The chart of /gradient: contours with downhill arrows for two variables, and otherwise bars."""

import math

import numpy as np

from service.arrays import Array
from service.endpoints.gradient import GradientResult
from service.endpoints.view import View
from service.errors import shorten
from service.figures import framing
from service.figures.axis import Axis, Span, number
from service.figures.backdrop import contour_panel, grid
from service.figures.chart import ACCENT, BLUE, INK, Arrows, Boxes, Caption, Chart, Dots, Panel, name_point, panel_shape
from service.figures.sampler import Sampler
from service.figures.trails import evenly
from service.formula.layout import Layout

MAX_ARROWS, PIXELS_PER_ARROW = 400, 2200
MAX_POINTS = 400
MAX_BARS = 300
# Pixels that a bar needs for its number.
CAPTION_ROOM = 85


def chart(result: GradientResult, view: View) -> Chart:
    request, layout, points, values = result.request, result.layout, result.points, result.values
    shown = evenly(len(points), MAX_POINTS) if layout.size == 2 else [int(np.isfinite(values).argmax())]
    x, slopes = points[shown], result.gradients[shown]
    subtitle = f"value {number(values[shown[0]])}"
    if layout.size != 2:
        which = f"At point {shown[0]} of {len(points):,}: {subtitle}" if len(points) > 1 else subtitle.capitalize()
        return Chart(request.function, which, [_bars(layout, slopes[0], view)])
    panel = _field(Sampler(result.objective), layout, x, slopes, view)
    if len(points) > 1:
        return Chart(request.function, f"Downhill from {len(points):,} points", [panel])
    found = f"gradient ({number(slopes[0, 0])}, {number(slopes[0, 1])})"
    return Chart(request.function, f"At {name_point(layout.labels(), x[0])}: {subtitle}, {found}", [panel])


def _field(sampler: Sampler, layout: Layout, x: Array, slopes: Array, view: View) -> Panel:
    if np.ptp(x, axis=0).any():
        extent = np.array([[span.low, span.high] for span in (Span.holding(column, 0.2) for column in x.T)]).T
    else:
        extent = framing.surroundings(sampler, x[0], slopes[0])
    shape = panel_shape(view, 1)
    panel = contour_panel(sampler, extent, layout.labels(), view, shape)
    wanted = min(MAX_ARROWS, int(view.width * view.height / PIXELS_PER_ARROW))
    # A gradient costs about four values.
    rows = max(3, round(math.sqrt(sampler.affordable(4 * wanted) / 4 / shape)))
    columns = max(3, round(rows * shape))
    places = grid(panel.x.span.widened(1 - 1 / columns), panel.y.span.widened(1 - 1 / rows), columns, rows)
    downhill = -sampler.gradients(places)
    steepness = np.hypot(*downhill)
    if (sloping := np.isfinite(steepness) & (steepness > 0)).any():
        # In proportion to the slope, but neither across the next arrow nor too short to have a direction.
        lengths = np.clip(steepness / np.quantile(steepness[sloping], 0.85), 0.3, 1) * 0.75 / rows
        panel.marks.append(Arrows(places[0], places[1], downhill[0], downhill[1], lengths, INK + "b0", "downhill"))
    few = len(x) <= 10
    length = np.full(len(x), 0.17 if few else 0.06)
    label = f"downhill from the point{'s' * (len(x) > 1)}" if np.nan_to_num(slopes).any() else ""
    panel.marks.append(Arrows(x[:, 0], x[:, 1], -slopes[:, 0], -slopes[:, 1], length, ACCENT, label, 4 if few else 2))
    panel.marks.append(Dots(x[:, 0], x[:, 1], ACCENT, size=10 if few else 4))
    return panel


def _bars(layout: Layout, slopes: Array, view: View) -> Panel:
    """Past `MAX_BARS`, a bar covers the range of several neighbours."""
    count = len(slopes)
    edges = np.linspace(0, count, min(count, MAX_BARS) + 1).astype(int)
    missing = ~np.isfinite(slopes)
    known = np.where(missing, 0, slopes)
    bottom = np.minimum(np.minimum.reduceat(known, edges[:-1]), 0)
    top = np.maximum(np.maximum.reduceat(known, edges[:-1]), 0)
    gap = 0.15 if count <= MAX_BARS / 3 else 0
    left, right = edges[:-1] - 0.5 + gap, edges[1:] - 0.5 - gap

    def name_of(position: int) -> str:
        return shorten(layout.label(position), 14) if 0 <= position < count else ""

    x = Axis(Span(-0.5, count - 0.5).widened(max(1, 3 / count)).unless(view.x), "", "whole", name_of)
    y = Axis(Span.holding(np.append(bottom, top), 0.1).unless(view.y), "partial derivative")
    panel = Panel(x, y, [Boxes(left, right, bottom, 0 * top, BLUE), Boxes(left, right, 0 * top, top, ACCENT)])
    if missing.any():
        places = ((left + right) / 2)[np.logical_or.reduceat(missing, edges[:-1])]
        label = f"no derivative ({missing.sum():,} of {count:,})"
        panel.marks.append(Dots(places, np.zeros(len(places)), INK, label, 8, "ring"))
    if count * CAPTION_ROOM <= view.width:
        panel.marks += [Caption(i, known[i], number(slopes[i]), known[i] < 0) for i in range(count)]
    return panel
