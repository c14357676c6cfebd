"""Lay a chart out on a page, and write it as SVG or PNG.

The layout is plain arithmetic in pixels: Matplotlib's own would draw everything twice.
"""

import dataclasses
import gc
import io
import os
import threading
import warnings
from typing import Any

# Notebooks export a backend that may not be installed here, and Matplotlib would then fail to load. None is needed.
os.environ.pop("MPLBACKEND", None)

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from service.endpoints.view import View
from service.errors import shorten
from service.figures.axis import Axis
from service.figures.chart import GREY, INK, LEGEND_ROW, PANEL_MARGINS, TITLE_HEIGHT, Chart, Contours, Panel, cells
from service.figures.painting import Painter

PIXELS_PER_INCH = 96
TEXT_POINTS, TITLE_POINTS = 10.5, 14
# The width of a digit in pixels, for each point of its size; few letters are wider.
LETTER_WIDTH = 0.85
LETTER = LETTER_WIDTH * TEXT_POINTS
EDGE = 14
# Pixels under a panel that leaves its horizontal axis to the next, and for each line of a sidebar.
PANEL_GAP, SIDEBAR_ROW = 18, 20
_WIDER_FONTS = {"Noto Sans CJK JP", "Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS"}
_METADATA: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "png": {"Software": None},
}

# Matplotlib's caches and Python's warning filters are shared between threads.
_LOCK = threading.Lock()

matplotlib.rcdefaults()
matplotlib.rcParams.update(
    {
        "text.parse_math": False,
        "svg.fonttype": "none",
        # With this, the same request gives the same bytes.
        "svg.hashsalt": "descent",
        "font.family": ["sans-serif", *sorted(_WIDER_FONTS.intersection(fontManager.get_font_names()))],
        "font.sans-serif": ["DejaVu Sans", "Verdana"],
        "font.size": TEXT_POINTS,
        "text.color": INK,
        "axes.edgecolor": GREY,
    }
)


def draw(chart: Chart, view: View, file_type: str) -> bytes:
    with _LOCK, warnings.catch_warnings():
        # A PNG shows a box for such a letter, and an SVG leaves it to the viewer's fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        content = _saved(chart, view, file_type)
    # Artists refer to each other and to the pixel buffer, and the collector counts objects and not their bytes.
    gc.collect(1)
    return content


def _saved(chart: Chart, view: View, file_type: str) -> bytes:
    figure = Figure((view.width / PIXELS_PER_INCH, view.height / PIXELS_PER_INCH), PIXELS_PER_INCH)
    _compose(figure, chart, view)
    file = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if file_type == "png" else {}
    dots = PIXELS_PER_INCH * view.scale
    figure.savefig(file, format=file_type, dpi=dots, metadata=_METADATA[file_type], **options)
    return file.getvalue()


def _fitted(text: str, pixels: float, points: float = TEXT_POINTS) -> str:
    """On one line, without what XML cannot hold, and short enough for its room."""
    line = "; ".join(" ".join(part.split()).rstrip(";") for part in text[:2000].splitlines() if part.strip())
    return shorten("".join(filter(str.isprintable, line)), max(4, int(pixels / (LETTER_WIDTH * points))))


def _wrapped(text: str, pixels: float) -> list[str]:
    """Lines that end at a comma or a colon where they can."""
    lines = [""]
    for phrase in text.replace(", ", ",\0").replace(": ", ":\0").replace(" at ", "\0at ").split("\0"):
        # Words are narrower than digits.
        if lines[-1] and (len(lines[-1]) + len(phrase)) * LETTER * 0.88 > pixels:
            lines.append("")
        lines[-1] += " " + phrase
    return [_fitted(line, pixels / 0.85) for line in lines[:3]]


def _compose(figure: Figure, chart: Chart, view: View) -> None:
    width, height = view.width, view.height
    room, middle = width - 2 * EDGE, 0.5
    title = _fitted(chart.title, room, TITLE_POINTS)
    figure.text(middle, 1 - 28 / height, title, size=TITLE_POINTS, weight="bold", ha="center")
    subtitle = _wrapped(chart.subtitle, room)
    for row, line in enumerate(subtitle):
        figure.text(middle, 1 - (52 + 19 * row) / height, line, ha="center")
    labels = list(dict.fromkeys(mark.label for panel in chart.panels for mark in panel.marks if mark.label))
    legend_columns = _legend_columns(labels, room)
    legend_rows = -(-len(labels) // legend_columns)
    # On a small page, the panels matter more than their key.
    legend_rows *= legend_rows * LEGEND_ROW < height / 3
    top, bottom = height - TITLE_HEIGHT - 19 * (len(subtitle) - 1), LEGEND_ROW * legend_rows + 10
    samples = _add_panels(figure, chart, view, width - _add_sidebar(figure, chart, view, top, bottom), top, bottom)
    if legend_rows:
        texts = [_fitted(label, (room - 40) / 0.85) for label in labels]
        handles = [samples[label] for label in labels]
        spacing = {"handlelength": 1.6, "handletextpad": 0.5, "columnspacing": 1.4, "borderaxespad": 0.1}
        figure.legend(handles, texts, loc="lower center", ncols=legend_columns, frameon=False, **spacing)


def _legend_columns(labels: list[str], room: float) -> int:
    """As many as fit. Matplotlib fills one column after another."""
    widths = np.array([len(label) * LETTER * 0.84 + 50 for label in labels])
    for columns in range(len(labels), 1, -1):
        if sum(column.max() for column in np.array_split(widths, columns)) <= room:
            return -(-len(labels) // -(-len(labels) // columns))
    return 1


def _add_sidebar(figure: Figure, chart: Chart, view: View, top: float, bottom: float) -> float:
    """Returns its width."""
    rows = int((top - bottom) / SIDEBAR_ROW) - 1
    lines = chart.sidebar if len(chart.sidebar) <= rows else [*chart.sidebar[: rows - 1], ("…", INK)]
    width = min(max((0.9 * LETTER * len(text) + EDGE for text, _ in lines), default=0), view.width / 3)
    for row, (text, colour) in enumerate(lines, 1):
        place = 1 - width / view.width, (top - SIDEBAR_ROW * row) / view.height
        figure.text(*place, _fitted(text, (width - EDGE) / 0.89), color=colour)
    return width


def _add_panels(figure: Figure, chart: Chart, view: View, width: float, top: float, bottom: float) -> dict[str, Artist]:
    """Returns a sample of each labelled mark."""
    boxes = np.array(cells(view, len(chart.panels), chart.shared_x)) * np.tile([width, top - bottom], 2)
    bare = [chart.shared_x and panel is not chart.panels[-1] for panel in chart.panels]
    heights = np.maximum(boxes[:, 3] - np.where(bare, PANEL_GAP, PANEL_MARGINS[1]), 16)
    # With fewer than five, the axis of the residuals may show only its zero.
    counts = np.maximum(5 if chart.shared_x else 3, heights // 38).astype(int).tolist()
    ticks = [panel.y.ticks(count) for panel, count in zip(chart.panels, counts, strict=True)]
    letters = [max(map(len, texts.values()), default=0) for texts in ticks]
    samples: dict[str, Artist] = {}
    for index, (x, y, cell_width, _) in enumerate(boxes):
        left = min(42 + LETTER * (max(letters) if chart.shared_x else letters[index]), cell_width / 2)
        under = (PANEL_GAP if bare[index] else PANEL_MARGINS[1]) - 8
        frame = x + left, bottom + y + under, cell_width - left - 22, heights[index]
        samples = _add_panel(figure, chart.panels[index], frame, left, ticks[index], bare[index]) | samples
    return samples


def _add_panel(
    figure: Figure, panel: Panel, frame: tuple[float, ...], left: float, y_ticks: dict[float, str], bare: bool
) -> dict[str, Artist]:
    """`frame` is in pixels, with a margin of `left` beside it. A `bare` panel has no text along its foot."""
    x, y, width, height = frame
    if panel.to_scale:
        shape = panel.x.span.width / panel.y.span.width
        spare_width, spare_height = max(0, width - height * shape), max(0, height - width / shape)
        x, y, width, height = x + spare_width / 2, y + spare_height / 2, width - spare_width, height - spare_height
    page_width, page_height = figure.bbox.size
    axes = figure.add_axes((x / page_width, y / page_height, width / page_width, height / page_height))
    # Ticks are drawn here as lines and text, in a third of the time that Matplotlib's take.
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.xaxis.set_visible(False)
    axes.yaxis.set_visible(False)
    gridded = not any(isinstance(mark, Contours) for mark in panel.marks)
    across, x_ticks = panel.x, _ticks_across(panel.x, width)
    if bare:
        across, x_ticks = dataclasses.replace(across, label=""), dict.fromkeys(x_ticks, "")
    _label_axis(axes, across, x_ticks, (width, height), 42, gridded and not panel.x.name_of)
    _label_axis(axes, panel.y, y_ticks, (height, width), left - 22, gridded, upright=True)
    painter = Painter(axes, panel, width, height)
    painted = [(mark.label, painter.paint(mark)) for mark in panel.marks]
    return dict(reversed(painted))


def _ticks_across(axis: Axis, width: float) -> dict[float, str]:
    """As many as have room for their text."""
    for most in range(max(2, int(width / (30 if axis.name_of else 52))), 1, -1):
        ticks = axis.ticks(most)
        if len(ticks) * (LETTER * max(map(len, ticks.values()), default=0) + 12) <= width:
            break
    return ticks


def _label_axis(
    axes: Axes,
    axis: Axis,
    ticks: dict[float, str],
    size: tuple[float, float],
    label_offset: float,
    gridded: bool,
    upright: bool = False,
) -> None:
    """`size` is the panel's in pixels, along the axis and across it."""
    order = slice(None, None, -1 if upright else 1)
    length, depth = size
    places = axis.span.fraction(np.array(list(ticks)))
    for reach, colour in [(-4 / depth, GREY), *([(1, "#e6e9ed")] if gridded else [])]:
        strokes = np.repeat(places, 3), np.tile([0, reach, np.nan], len(places))
        axes.plot(*strokes[order], color=colour, linewidth=0.8, clip_on=False, zorder=0, scalex=False, scaley=False)
    beside: dict[str, Any] = {"ha": "right", "va": "center_baseline"} if upright else {"ha": "center"}
    for place, text in zip(places, ticks.values(), strict=True):
        x, y = [place, -(8 if upright else 20) / depth][order]
        axes.text(x, y, _fitted(text, 200), **beside)
    x, y = [0.5, -label_offset / depth][order]
    label = _fitted(axis.label, max(length, 145))
    axes.text(x, y, label, ha="center", rotation=90 * upright, rotation_mode="anchor", size=TEXT_POINTS + 1)
