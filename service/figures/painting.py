"""Paint the marks of one panel. Matplotlib gets fractions of the panel, never the request's own numbers."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from service.arrays import Array
from service.figures.chart import INK, Arrows, Band, Border, Boxes, Caption, Contours, Dots, Line, Mark, Panel

# A point farther off than this many panels is drawn at this distance, in its own direction.
FARTHEST = 1000
_SHADES = LinearSegmentedColormap.from_list("terrain", ["#a5c6e0", "#dbe9f4", "#fbfdfe"])
_CONTOUR_LINE = "#6f97b8"
_MARKERS = {"dot": "o", "ring": "o", "star": "*", "diamond": "D"}


class Painter:
    """Later marks cover earlier ones. Each method returns the mark's sample for the legend."""

    def __init__(self, axes: Axes, panel: Panel, width: float, height: float):
        self.axes = axes
        self.spans = panel.x.span, panel.y.span
        self.pixels = np.array([width, height])
        axes.set_autoscale_on(False)

    def paint(self, mark: Mark) -> Artist:
        match mark:
            case Line():
                return self._line(mark)
            case Dots():
                return self._dots(mark)
            case Arrows():
                return self._arrows(mark)
            case Boxes():
                return self._boxes(mark)
            case Band():
                return self._band(mark)
            case Contours():
                return self._contours(mark)
            case Border():
                return self._border(mark)
            case Caption():
                return self._caption(mark)

    def _place(self, x: Array, y: Array) -> Array:
        """A row for each point."""
        offsets = np.column_stack([self.spans[0].fraction(x), self.spans[1].fraction(y)]) - 0.5
        places: Array = 0.5 + offsets / np.maximum(1, np.abs(offsets).max(axis=1, keepdims=True) / FARTHEST)
        return places

    def _line(self, mark: Line) -> Artist:
        x, y = self._place(mark.x, mark.y).T
        line = Line2D(x, y, color=mark.colour, linewidth=mark.width, linestyle="--" if mark.dashed else "-", zorder=1)
        return self.axes.add_line(line)

    def _dots(self, mark: Dots) -> Artist:
        places = self._place(mark.x, mark.y)
        places = places[_inside(places)]
        # The steps of a run that has settled fall on one pixel.
        x, y = places[np.unique((places * self.pixels).round(), axis=0, return_index=True)[1]].T
        edge = {"star": INK, "ring": mark.colour}.get(mark.shape, "white" if mark.size > 5 else "none")
        dots = Line2D(x, y, linestyle="", marker=_MARKERS[mark.shape], markersize=mark.size, zorder=1)
        dots.set_markerfacecolor("none" if mark.shape == "ring" else mark.colour)
        dots.set(markeredgecolor=edge, markeredgewidth=1.5 if mark.shape == "ring" else 0.8)
        return self.axes.add_line(dots)

    def _arrows(self, mark: Arrows) -> Artist:
        tails = self._place(mark.x, mark.y)
        longest = np.maximum(np.abs(mark.dx), np.abs(mark.dy))
        widths = np.array([span.width for span in self.spans])
        moves = np.column_stack([mark.dx / longest, mark.dy / longest]) * (widths.min() / widths) * self.pixels
        # Complex numbers, in pixels, turn the outline of an arrow to its direction.
        headings = (moves[:, 0] + 1j * moves[:, 1]) / np.hypot(*moves.T)
        drawn = np.isfinite(headings) & _inside(tails)
        tip, shaft = mark.length[drawn, None] * self.pixels[1], mark.width / 2
        head = np.minimum(3 * mark.width + 3, 0.7 * tip)
        side = np.hstack([0 * tip + 1j * shaft, tip - head + 1j * shaft, tip - head + 0.45j * head])
        outlines = np.hstack([side, tip, side[:, ::-1].conj()]) * headings[drawn, None]
        self._fill(tails[drawn, None] + np.stack([outlines.real, outlines.imag], axis=-1) / self.pixels, mark.colour)
        return Line2D([], [], color=mark.colour, linewidth=mark.width, marker=">", markersize=4 + mark.width)

    def _boxes(self, mark: Boxes) -> Artist:
        left, right, bottom, top = np.broadcast_arrays(mark.left, mark.right, mark.bottom, mark.top)
        x = self.spans[0].fraction(np.column_stack([left, right, right, left]))
        y = self.spans[1].fraction(np.column_stack([bottom, bottom, top, top]))
        self._fill(np.stack([x, y], axis=-1).clip(0, 1), mark.colour)
        return Patch(color=mark.colour)

    def _band(self, mark: Band) -> Artist:
        x = self.spans[0].fraction(mark.x)
        low, high = (self.spans[1].fraction(side).clip(-1, 2) for side in (mark.low, mark.high))
        return self.axes.fill_between(x, low, high, facecolor=mark.colour, linewidth=0)

    def _fill(self, outlines: Array, colour: str) -> None:
        self.axes.add_collection(PolyCollection(list(outlines), facecolors=colour, linewidths=0), autolim=False)

    def _contours(self, mark: Contours) -> Artist:
        places = np.linspace(0, 1, len(mark.heights))
        bands = len(mark.levels) - 1
        colours = _SHADES(np.linspace(0, 1, bands) if bands > 1 else np.array([0.5]))
        filled = self.axes.contourf(places, places, mark.heights, mark.levels, colors=colours, antialiased=True)
        filled.set(edgecolor=_CONTOUR_LINE, linewidth=0.5)
        return Patch(facecolor=_SHADES(0.0), edgecolor=_CONTOUR_LINE)

    def _border(self, mark: Border) -> Artist:
        places, width = np.linspace(0, 1, len(mark.heights)), 1 if mark.veil else 2.2
        if mark.veil:
            self.axes.contourf(places, places, mark.heights, [0, np.inf], colors=mark.veil, antialiased=True)
        if (mark.heights < 0).any() and (mark.heights > 0).any():
            self.axes.contour(places, places, mark.heights, [0], colors=mark.colour, linewidths=width, zorder=1)
        if mark.veil:
            return Patch(facecolor=mark.veil, edgecolor=mark.colour)
        return Line2D([], [], color=mark.colour, linewidth=width)

    def _caption(self, mark: Caption) -> Artist:
        places = self._place(np.array([mark.x]), np.array([mark.y]))
        x, y = places[0] + np.array([0, -19 if mark.below else 11]) / self.pixels
        plate = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
        return self.axes.text(x, y, mark.text, ha="center", bbox=plate, visible=bool(_inside(places)[0]))


def _inside(places: Array) -> Array:
    inside: Array = np.abs(places - 0.5).max(axis=1) <= 0.5 + 1e-9
    return inside
