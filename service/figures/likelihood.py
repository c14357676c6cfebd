"""The panels of a fit by likelihood, which has no observed side to draw a curve through."""

import numpy as np

from service.arrays import Array
from service.endpoints.fit_result import FitResult, Group
from service.endpoints.view import View
from service.errors import shorten
from service.figures.axis import Axis, Span
from service.figures.chart import GREY, RUN_COLOURS, Boxes, Dots, Line, Panel
from service.figures.scatter import MAX_DOTS, MAX_LARGE_DOTS, sample_rows

MAX_BINS = 40
MAX_PARAMETERS = 60
# The area under a density between the ends of its sample. Outside this, the formula has left out some terms.
MIN_AREA, MAX_AREA = 0.6, 1.15


def panels(result: FitResult, groups: list[Group], names: list[str], view: View) -> list[Panel]:
    if density := _density_panel(result, groups, names, view):
        return [density]
    estimates = _estimate_panel(result, groups, names, view)
    # A formula for the whole table has the same value in every row.
    return [estimates, _row_panel(groups)] if np.ptp(groups[0].fitted) > 0 else [estimates]


def _density_panel(result: FitResult, groups: list[Group], names: list[str], view: View) -> Panel | None:
    """A histogram under the fitted density, if the formula is the logarithm of one."""
    (name, column), *others = groups[0].predictors.items()
    if others or column.ndim > 1 or not np.ptp(groups[0].fitted) > 0:
        return None
    panel, heights = Panel(Axis(Span(0, 1), ""), Axis(Span(0, 1), "")), [np.zeros(1)]
    edges = _bin_edges(np.concatenate([group.predictors[name] for group in groups]), len(groups))
    for group, label, colour in zip(groups, names, RUN_COLOURS, strict=False):
        sample = group.predictors[name]
        places, rows = np.unique(sample, return_index=True)
        density = np.exp(group.fitted[rows])
        if not MIN_AREA < np.trapezoid(density, places) < MAX_AREA:
            return None
        shares = np.histogram(sample, edges)[0] / len(sample) / np.diff(edges)
        shade = colour + "38" if label else GREY + "60"
        panel.marks.insert(0, Boxes(edges[:-1], edges[1:], np.zeros(1), shares, shade, "" if label else "data"))
        # Even in rank, and the whole of the sparse tails.
        shown = np.union1d(sample_rows(places), np.searchsorted(places, Span.holding(places, 0).spread(300)[:-1]))
        panel.marks.append(Line(places[shown], density[shown], colour, label or "fitted density, at the data"))
        heights += [shares, np.minimum(density, 2 * shares.max())]
    panel.x = Axis(Span.holding(edges, 0.03).unless(view.x), result.heading(name))
    panel.y = Axis(Span.between(0, 1.06 * np.concatenate(heights).max()).unless(view.y), "density")
    return panel


def _bin_edges(sample: Array, groups: int) -> Array:
    """Counts get bins of a whole width, centred so that none holds more possible values than another."""
    span, count = Span.between(sample.min(), sample.max()), int(np.clip(np.sqrt(len(sample) / groups), 5, MAX_BINS))
    if (sample % 1).any() or np.abs(sample).max() > 1e12:
        return span.spread(count + 1)
    width = np.ceil(span.width / 2 / count)
    edges: Array = np.arange(sample.min() - 0.5, sample.max() + width, width)
    return edges


def _estimate_panel(result: FitResult, groups: list[Group], names: list[str], view: View) -> Panel:
    """In standard errors, since parameters have units of their own. An interval clear of 0 shows an effect."""
    labels, quantile = result.labels[:MAX_PARAMETERS], f"{100 * result.request.confidence:g}% interval"
    count = len(labels)

    def name_of(position: int) -> str:
        return shorten(labels[position], 14) if 0 <= position < count else ""

    x = Axis(Span(-0.5, count - 0.5).unless(view.x), "", "whole", name_of)
    marks: list[Line | Dots] = [Line(x.span.spread(2), np.zeros(2), GREY, width=1.2)]
    for index, (group, name, colour) in enumerate(zip(groups, names, RUN_COLOURS, strict=False)):
        places = np.arange(count) + 0.6 * ((index + 0.5) / len(groups) - 0.5)
        errors = np.where(group.errors > 0, group.errors, np.nan)[:count]
        strokes = np.column_stack([group.intervals[:count] / errors[:, None], np.full(count, np.nan)])
        marks.append(Line(places.repeat(3), strokes.ravel(), colour, "" if name else quantile))
        marks.append(Dots(places, group.values[:count] / errors, colour, name or "estimate", 7))
    heights = Span.holding(np.concatenate([mark.y for mark in marks])).unless(view.y)
    return Panel(x, Axis(heights, "estimate / standard error"), [*marks])


def _row_panel(groups: list[Group]) -> Panel:
    """The lowest rows are those that the model explains worst."""
    marks, size = [], 5 if sum(len(group.rows) for group in groups) <= MAX_LARGE_DOTS else 2.5
    for group, colour in zip(groups, RUN_COLOURS, strict=False):
        shown = np.union1d(sample_rows(group.rows, MAX_DOTS // len(groups)), group.fitted.argmin())
        marks.append(Dots(group.rows[shown], group.fitted[shown], colour, size=size))
    rows, values = np.hstack([[mark.x, mark.y] for mark in marks])
    return Panel(Axis(Span.holding(rows), "row", "whole"), Axis(Span.holding(values), "log-likelihood"), [*marks])
