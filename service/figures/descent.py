"""The chart of /descent: where the runs went, beside how the value fell."""

import functools
from operator import attrgetter

import numpy as np

from service.arrays import Array
from service.endpoints.descent_result import DescentResult
from service.endpoints.requests import DescentRequest
from service.endpoints.view import View
from service.errors import shorten
from service.figures import framing
from service.figures.axis import LARGEST, Span, number
from service.figures.backdrop import contour_panel, curve_panel, fence
from service.figures.chart import (
    GOLD,
    GREY,
    INK,
    MAX_NAMED_NUMBERS,
    TITLE_HEIGHT,
    Caption,
    Chart,
    Dots,
    Mark,
    Panel,
    in_words,
    name_point,
    panel_shape,
)
from service.figures.feasible import constraint_marks
from service.figures.fitted import fit_panel
from service.figures.progress import progress_panel
from service.figures.sampler import Sampler
from service.figures.trails import Trail, framed, trails_of

# Room beyond the end of a run, as a fraction of the way travelled, so that a minimum is seen from all sides.
ROOM = 0.35
# The least width and height in pixels of a panel after the first, with its labels.
SMALL_PANEL = (240, 150)


def chart(result: DescentResult, view: View) -> Chart:
    request, trails = result.request, trails_of(result)
    has_function = bool(request.function.strip())
    quantity = "value" if has_function else "violation"
    sampler = Sampler(result.objective, result.constraints, quantity)
    if not has_function:
        for trail in trails:
            trail.value = _other("violation", trail)
    first = None
    if len(request.data) > 1:
        first = sampler.attempt(lambda objective: fit_panel(objective, trails, view), None)
    # The fitted curve, if one is drawn, already names the run.
    if first and len(trails) == 1 and any(mark.label.endswith(trails[0].label) for mark in first.marks):
        trails[0].label = ""
    if not first and result.layout.size <= 2:
        first = _path_panel(sampler, result, trails, view)
    panels = [
        *([first] if first else []),
        progress_panel(trails, quantity, attrgetter("value"), None if first else view),
    ]
    room = view.width / SMALL_PANEL[0] if view.height > view.width else (view.height - TITLE_HEIGHT) / SMALL_PANEL[1]
    violated = has_function and any(run.violation is not None and run.violation.any() for run in result.runs)
    names = ["violation"] * violated + [f"track {name}" for name in request.track]
    for name in names[: int(room) + 1 - len(panels)]:
        panels.append(progress_panel(trails, name.removeprefix("track "), functools.partial(_other, name)))
    if len(panels) == 1 and has_function:
        panels.append(progress_panel(trails, "gradient norm", attrgetter("gradient_norm")))
    return Chart(_title(request), _verdict(result), panels)


def _other(name: str, trail: Trail) -> Array:
    return trail.others.get(name, trail.value * np.nan)


def _title(request: DescentRequest) -> str:
    constraints = ", ".join(shorten(text, 200) for text in request.constraints[:20])
    return " subject to ".join(filter(str.strip, [request.function, constraints]))


def _verdict(result: DescentResult) -> str:
    request, layout, run = result.request, result.layout, result.best_run
    text = f"{in_words(run.status)} after {run.steps:,} step{'s' * (run.steps != 1)}"
    if count := len(request.runs or []) or request.starts:
        text = f"Best of {count:,} {'run' if request.runs else 'start'}{'s' * (count > 1)}: {text}"
    if request.function.strip():
        text += f", value {number(run.value)}"
    if layout.size <= MAX_NAMED_NUMBERS:
        text += f" at {name_point(layout.labels(), run.x)}"
    return text


def _path_panel(sampler: Sampler, result: DescentResult, trails: list[Trail], view: View) -> Panel:
    """Steps on the curve for one variable, and over contours for two."""
    request, layout, bounds, sign = result.request, result.layout, result.bounds, result.objective.sign
    minima = np.array([[*found.x, found.value] for found in result.minima])
    extent = np.array([bounds.low, bounds.high]) if request.starts else _extent(sampler, result, trails)
    paths = [(trail.x[:, 0], trail.x[:, 1] if layout.size == 2 else trail.value) for trail in trails]
    if layout.size == 2:
        panel = contour_panel(sampler, extent, layout.labels(), view, panel_shape(view, 2), sign)
    else:
        marked = [trail.value[: trail.early_rows] for trail in framed(trails)] + [trail.value[:1] for trail in trails]
        values = np.concatenate([*marked, minima[:, -1] if minima.size else []])
        known = np.hstack([*map(np.array, paths), minima.reshape(-1, 2).T])
        panel = curve_panel(sampler, Span.holding(extent), layout.label(0), known, values, view, GREY)
    panel.marks += constraint_marks(sampler, panel, layout.size)
    panel.marks += fence(panel, bounds.low, bounds.high)
    for trail, path in zip(trails, paths, strict=True):
        panel.marks += trail.marks(*path)
    for trail, (x, y) in zip(trails, paths, strict=True):
        if not trail.faint:
            if trail.step[0] == 0:
                panel.marks.append(Dots(x[:1], y[:1], INK, "start", 11, "ring"))
            label = "end" if len(trails) == 1 and trail.status != "diverged" else ""
            panel.marks.append(Dots(x[-1:], y[-1:], trail.colour, label, 7.5, "diamond"))
    if len(trails) == 1 and not request.starts:
        panel.marks += _first_step(panel, trails[0], *paths[0])
    if minima.size:
        panel.marks += _stars(result, minima)
    return panel


def _stars(result: DescentResult, minima: Array) -> list[Mark]:
    best = np.array([found.best for found in result.minima])
    word, one, many = ("highest", "maximum", "maxima") if result.request.maximize else ("lowest", "minimum", "minima")
    label = f"{word} {many if best.sum() > 1 else one}"
    if not result.request.function.strip():
        label = "solutions" if best.sum() > 1 else "solution"
    others = [] if best.all() else [Dots(minima[~best, 0], minima[~best, 1], "#ffffff", f"other {many}", 11, "star")]
    return [*others, Dots(minima[best, 0], minima[best, 1], GOLD, label, 17, "star")]


def _first_step(panel: Panel, trail: Trail, x: Array, y: Array) -> list[Mark]:
    """A long first step is named, since a path that runs back over itself does not show its order."""
    if len(x) < 2 or np.hypot(np.ptp(panel.x.span.fraction(x[:2])), np.ptp(panel.y.span.fraction(y[:2]))) < 0.25:
        return []
    return [Dots(x[1:2], y[1:2], trail.colour, size=7), Caption(x[1], y[1], f"step {trail.step[1]:,}")]


def _extent(sampler: Sampler, result: DescentResult, trails: list[Trail]) -> Array:
    """Points, as rows, that the frame must hold."""
    bounds, sign, shown = result.bounds, result.objective.sign, framed(trails)
    points = np.vstack([trail.x[: trail.early_rows] for trail in shown] + [trail.x[:1] for trail in trails])
    # A run that diverges is framed round its start, where the minimum that it overshoots lies.
    goals = [(trail, trail.x[0 if trail.status == "diverged" else -1]) for trail in shown]
    best = min(shown, key=lambda trail: sign * trail.value[-1])
    if best.status in ("max_steps", "time_limit", "undefined"):
        # A run that stopped short is shown with the bottom, or the edge, that it was heading for.
        downhill = framing.unit(-sign * best.slope)
        if np.isfinite(distance := framing.reach(sampler, best.x[-1], downhill).turn):
            goals.append((best, bounds.clip(best.x[-1] + distance * downhill)))
    points = np.clip(np.vstack([points, *(goal for _, goal in goals)]), -LARGEST, LARGEST)
    travelled = np.ptp(points, axis=0)
    if (travelled <= 1e-6 * np.abs(points).max(axis=0)).all() and (best.status != "converged" or not travelled.any()):
        return framing.surroundings(sampler, points[0], best.slope)
    ways = [(goal, np.ptp(np.vstack([trail.x[: trail.early_rows], goal]), axis=0)) for trail, goal in goals]
    room = [goal + side * ROOM * way for goal, way in ways for side in (-1, 1)]
    middle = points.min(axis=0) + travelled / 2
    sides = np.array([bounds.low, bounds.high])
    near_bounds = np.where(np.abs(sides - middle) <= 1.5 * travelled, sides, middle)
    return np.vstack([points, *room, *near_bounds, middle - 0.53 * travelled, middle + 0.53 * travelled])
