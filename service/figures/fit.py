"""The chart of /fit: the data and the curve over the residuals, beside the parameters."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.endpoints.fit_result import FitResult, Group
from service.endpoints.view import View
from service.errors import RequestError, shorten
from service.figures import likelihood
from service.figures.axis import Axis, Span, number
from service.figures.backdrop import broken_at_jumps
from service.figures.chart import ACCENT, GREY, INK, RUN_COLOURS, Band, Chart, Dots, Line, Panel, in_words
from service.figures.scatter import MAX_DOTS, MAX_LARGE_DOTS, data_axis, data_dots, fit_heights, sample_rows

CURVE_SAMPLES = 600
MAX_ERROR_BARS = 200
MAX_LISTED = 80
# Pixels. On a narrower page the parameters follow the verdict.
MIN_SIDEBAR_PAGE = 720


@dataclass
class Series:
    """A group's rows, in the units of the data."""

    group: Group
    colour: str
    name: str  # empty without `by`
    x: Array
    observed: Array
    residuals: Array  # weighted as in the fit
    sigma: Array  # 0 where it is not known


def chart(result: FitResult, view: View) -> Chart:
    request, groups = result.request, result.groups[: len(RUN_COLOURS)]
    names = [_group_name(group, request.by) for group in groups]
    title = request.model or f"log-likelihood: {request.log_likelihood}"
    panels = _panels(result, groups, names, view) if request.model else likelihood.panels(result, groups, names, view)
    drawn = Chart(title, _verdict(result, len(groups)), panels, shared_x=bool(request.model))
    lines = _parameter_lines(result, groups, names)
    if view.width >= MIN_SIDEBAR_PAGE:
        drawn.sidebar = lines
    else:
        drawn.subtitle += "; " + ", ".join(text for text, _ in lines)
    return drawn


def _group_name(group: Group, by: str | None) -> str:
    if not by:
        return ""
    return shorten(group.label, 30) if isinstance(group.label, str) else f"{shorten(by, 16)} {group.label}"


def _verdict(result: FitResult, shown: int) -> str:
    rows, count = sum(len(group.rows) for group in result.groups), len(result.data.labels)
    converged = sum(group.status == "converged" for group in result.groups)
    text = f"{converged:,} of {count:,} group{'s' * (count > 1)} converged" if count else result.groups[0].status
    text += f", {rows:,} row{'s' * (rows > 1)}" + f", the first {shown} are drawn" * (shown < len(result.groups))
    notes = [*(note for group in result.groups for note in group.notes), *result.data.table.notes]
    codes = dict.fromkeys(note["code"] for note in notes)
    return in_words(f"{text}; notes: {', '.join(codes)}" if codes else text)


def _parameter_lines(result: FitResult, groups: list[Group], names: list[str]) -> list[tuple[str, str]]:
    labels, shared = result.labels[:MAX_LISTED], groups[0].shared
    common = np.full(len(labels), not result.request.by) if shared is None else shared[:MAX_LISTED]

    def listed(group: Group, chosen: Array) -> list[tuple[str, str]]:
        texts = [(labels[at], with_error(group.values[at], group.errors[at])) for at in np.flatnonzero(chosen)]
        return [(f"{shorten(label, 16)} = {text}", INK) for label, text in texts]

    lines = listed(groups[0], common)
    for group, name, colour in zip(groups, names, RUN_COLOURS, strict=False):
        if not common.all():
            status = f" ({in_words(group.status)})" * (group.status != "converged")
            lines += [(name + status, colour), *listed(group, ~common)]
    return lines


def with_error(value: float, error: float) -> str:
    """The error to two digits, and the value to the same place: 9.95 ± 0.12, or (1.50 ± 0.25)e−9."""
    if not math.isfinite(value):
        return "none"
    # An exact fit has errors of the size of rounding.
    if not abs(value) * 1e-11 < error < math.inf:
        return number(value, 6) + " ± ?" * (not math.isfinite(error))
    place = math.floor(math.log10(float(f"{error:.1e}"))) - 1
    size = math.floor(math.log10(max(abs(value), error)))
    exponent = size * (not -4 < size < 6 and size > -300)
    digits = min(max(exponent - place, 0), 15)
    text = " ± ".join(f"{round(float(part), -place) / 10.0**exponent:z.{digits}f}" for part in (value, error))
    return (f"({text})e{exponent}" if exponent else text).replace("-", "−")


def _panels(result: FitResult, groups: list[Group], names: list[str], view: View) -> list[Panel]:
    """Against the predictor if there is just one, and otherwise against the fitted values."""
    predictors = groups[0].predictors
    predictor = next((name for name, column in predictors.items() if len(predictors) == column.ndim == 1), None)
    every = [_series(*given, predictor) for given in zip(groups, RUN_COLOURS, names, strict=False)]
    x, y = _axes(result, every, predictor, view)
    curves = [_curve(series, predictor, x, bool(view.x)) for series in every] if predictor else []
    if not view.y:
        ends = np.concatenate([series.observed + side * series.sigma for series in every for side in (-1, 0, 1)])
        lines = np.concatenate([curve[1:].ravel() for curve in curves] or [ends[:0]])
        y = dataclasses.replace(y, span=fit_heights(y.place(ends), y.place(lines)))
    upper, lower = Panel(x, y), _residual_panel(x, every, result.request.weights is not None)
    for series in every:
        _add_data(series, upper, lower, len(every), sum(len(other.x) for other in every))
    for series, curve in zip(every, curves, strict=False):
        _add_curve(series, curve, upper, result.request.confidence)
    if not predictor:
        diagonal = x.value_at(x.span.spread(100))
        upper.marks.append(Line(x.place(diagonal), y.place(diagonal), GREY, "observed = fitted", 1.3, dashed=True))
    return [upper, lower]


def _series(group: Group, colour: str, name: str, predictor: str | None) -> Series:
    observed, fitted, sigma = np.asarray(group.observed), group.fitted, group.sigma
    x, residuals = group.predictors[predictor] if predictor else fitted, (observed - fitted) * group.root_weights
    return Series(group, colour, name, x, observed, residuals, np.zeros(len(x)) if sigma is None else sigma)


def _axes(result: FitResult, every: list[Series], predictor: str | None, view: View) -> tuple[Axis, Axis]:
    places, observed = np.hstack([[series.x, series.observed] for series in every])
    label = result.heading(result.observed_text or "")
    if predictor:
        x = data_axis(places, _predictor_label(result, predictor), view.x)
    else:
        x = data_axis(np.append(places, observed), f"fitted {label}", view.x)
    y = data_axis(observed, label, view.y)
    # Logarithms of both make a power law straight. A decay is better known on linear axes.
    return x, y if x.scale == "log" and y.zero is None else Axis(Span.holding(observed).unless(view.y), label)


def _predictor_label(result: FitResult, name: str) -> str:
    origin = result.data.table.origins.get(result.data.sources[name])
    if origin is None:
        return result.heading(name)
    since = str(np.datetime_as_string(origin, "auto")).removeprefix("1970-01-01T").replace("T", " ")
    return f"{result.heading(name)} (days from {since})"


def _curve(series: Series, predictor: str, x: Axis, whole_axis: bool) -> Array:
    """Rows of positions, values, and the two ends of the band, which are NaN if the model holds only at the data."""
    seen = x.place(series.x[series.x > 0] if x.scale == "log" else series.x)
    places = (x.span if whole_axis else Span.holding(seen, 0)).spread(CURVE_SAMPLES)
    try:
        if found := series.group.curve({predictor: x.value_at(places)}):
            return np.array([places, *found])
    except (budget.OutOfTimeError, RequestError):
        pass
    rows = sample_rows(series.x, CURVE_SAMPLES)
    return np.array([x.place(series.x[rows]), series.group.fitted[rows], *np.full((2, len(rows)), np.nan)])


def _add_curve(series: Series, curve: Array, panel: Panel, confidence: float) -> None:
    """The band lies under the data, and the line over them."""
    y, (places, values, low, high) = panel.y, curve
    line = broken_at_jumps(places, y.place(values), y.span)
    panel.marks.append(Line(*line, series.colour, "" if series.name else "fit"))
    if np.isfinite(low).any():
        # On a log axis, a band that reaches zero leaves by the foot of the panel.
        low = np.where(np.isfinite(low), np.fmax(y.place(low), y.span.low), np.nan)
        label = f"{100 * confidence:g}% confidence band"
        panel.marks.insert(0, Band(places, low, y.place(high), series.colour + "30", label))


def _residual_panel(x: Axis, every: list[Series], weighted: bool) -> Panel:
    residuals = np.concatenate([series.residuals for series in every])
    label = "residual / σ" if every[0].sigma.any() else "residual · √w" if weighted else "residual"
    y = Axis(Span.holding(np.append(residuals, -residuals), 0.1), label)
    return Panel(x, y, [Line(x.span.spread(2), np.zeros(2), ACCENT if len(every) == 1 else GREY, width=1.2)])


def _add_data(series: Series, upper: Panel, lower: Panel, count: int, total: int) -> None:
    """`count` series with `total` rows share the panels."""
    # An even sample would hide the worst row, which sets the frame.
    rows = np.union1d(sample_rows(series.x, MAX_DOTS // count), np.nan_to_num(np.abs(series.residuals)).argmax())
    x, observed, sigma = upper.x.place(series.x[rows]), series.observed[rows], series.sigma[rows]
    dots = data_dots(x, upper.y.place(observed), len(series.x))
    if series.name:
        label = series.name + dots.label.removeprefix("data")
        dots = Dots(dots.x, dots.y, series.colour, label, 6.5 if total <= 2 * MAX_LARGE_DOTS else 3)
    if sigma.any():
        few = sample_rows(x, MAX_ERROR_BARS // count)
        ends = upper.y.place(observed[few, None] + sigma[few, None] * [-1, 1])
        strokes = np.column_stack([np.fmax(ends, upper.y.span.low), np.full(len(few), np.nan)])
        upper.marks.append(Line(x[few].repeat(3), strokes.ravel(), dots.colour, "" if series.name else "± σ", 1))
    upper.marks.append(dots)
    lower.marks.append(Dots(x, series.residuals[rows], dots.colour, size=min(dots.size, 5)))
