"""The chart of /derivative: the curve, the point and its tangent."""

import numpy as np

from service.arrays import Array
from service.endpoints.derivative import DerivativeResult
from service.endpoints.view import View
from service.figures import framing
from service.figures.axis import Axis, Span, number
from service.figures.backdrop import broken_at_jumps, curve_panel
from service.figures.chart import ACCENT, Chart, Dots, Line, Panel, name_point
from service.figures.sampler import Sampler
from service.figures.trails import evenly

MAX_TANGENTS = 8
MAX_POINTS = 800
MAX_DOTS = 60


def chart(result: DerivativeResult, view: View) -> Chart:
    request, sampler, total = result.request, Sampler(result.objective), len(result.at)
    name = result.objective.compiled.layout.label(0)
    shown = np.argsort(result.at)[evenly(total, MAX_POINTS)]
    at, values, slopes, derivatives = np.array([result.at, result.values, result.slopes, result.derivatives])[:, shown]
    few = len(at) <= MAX_TANGENTS
    extent = at if at[0] < at[-1] else framing.surroundings(sampler, at[:1], np.ones(1))
    x = Span.holding(extent, 0.25 if few and extent is at else 0.02)
    panel = curve_panel(sampler, x, name, np.array([at, values]), values if few else values[:0], view)
    what = "derivative" if request.order == 1 else f"order-{request.order} derivative"
    if few:
        half_length = panel.x.span.width * (1 if len(at) == 1 else 0.12)
        for place, value, slope in zip(at, values, slopes, strict=True):
            if np.isfinite(slope):
                ends = np.array([-half_length, half_length])
                panel.marks.append(Line(place + ends, value + slope * ends, ACCENT, "tangent"))
    if len(at) <= MAX_DOTS:
        panel.marks.append(Dots(at, values, ACCENT, size=9 if few else 5))
    if total > 1:
        panels = [panel] if few else [panel, _derivative_panel(panel.x, at, derivatives, what)]
        count = np.isfinite(slopes if few else result.derivatives).sum()
        where = f"{count:,} of " * int(count < total) + f"{total:,} points"
        return Chart(request.function, f"{'Tangents' if few else what.capitalize()} at {where}", panels)
    found = f"{what} {number(derivatives[0])}" if np.isfinite(derivatives[0]) else f"no {what}"
    return Chart(request.function, f"At {name_point([name], at)}: value {number(values[0])}, {found}", [panel])


def _derivative_panel(x: Axis, at: Array, derivatives: Array, what: str) -> Panel:
    y = framing.heights(derivatives, derivatives[:0])
    if len(at) <= MAX_DOTS:
        return Panel(x, Axis(y, what), [Dots(at, derivatives, ACCENT, what, 5)])
    return Panel(x, Axis(y, what), [Line(*broken_at_jumps(at, derivatives, y), ACCENT, what)])
