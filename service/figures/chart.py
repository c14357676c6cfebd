"""What a figure shows, as plain data in the units of the request. A mark with a label is listed in the legend."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from service.arrays import Array
from service.endpoints.view import View
from service.errors import shorten
from service.figures.axis import Axis, number

INK, GREY, BLUE, GOLD = "#1c2733", "#7b8794", "#2b6c9e", "#ffd23f"
# After Okabe and Ito's palette, which stays distinct for colour-blind readers.
RUN_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#b0479a", "#e69f00", "#222222", "#56b4e9", "#8c6d31")
ACCENT = RUN_COLOURS[0]

# Pixels: round a panel for its ticks and labels, and above and below all panels for the title and the legend.
PANEL_MARGINS, TITLE_HEIGHT, LEGEND_ROW = (88, 58), 64, 22
FIRST_SHARE, UPPER_SHARE = 0.58, 0.68
MAX_NAMED_NUMBERS = 3


@dataclass
class Line:
    x: Array
    y: Array
    colour: str
    label: str = ""
    width: float = 2
    dashed: bool = False


@dataclass
class Dots:
    x: Array
    y: Array
    colour: str
    label: str = ""
    size: float = 4
    shape: Literal["dot", "ring", "star", "diamond"] = "dot"


@dataclass
class Arrows:
    """Each points along (dx, dy), and is `length` times the panel's height long."""

    x: Array
    y: Array
    dx: Array
    dy: Array
    length: Array
    colour: str
    label: str = ""
    width: float = 1.3


@dataclass
class Boxes:
    left: Array
    right: Array
    bottom: Array
    top: Array
    colour: str
    label: str = ""


@dataclass
class Band:
    x: Array
    low: Array
    high: Array
    colour: str
    label: str = ""


@dataclass
class Contours:
    heights: Array  # (y, x), spread evenly over the whole panel
    levels: Array
    label: str


@dataclass
class Border:
    """The line where heights are 0. With a `veil`, that colour covers where they are above it."""

    heights: Array  # as for contours
    colour: str
    label: str
    veil: str = ""


@dataclass
class Caption:
    """Stands above a point, or below it."""

    x: float
    y: float
    text: str
    below: bool = False
    label: str = ""


Mark = Line | Dots | Arrows | Boxes | Band | Contours | Border | Caption


@dataclass
class Panel:
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)
    to_scale: bool = False  # a unit is as long on one axis as on the other


@dataclass
class Chart:
    title: str
    subtitle: str
    panels: list[Panel]
    shared_x: bool = False  # the second panel lies under the first, and carries their one horizontal axis
    sidebar: list[tuple[str, str]] = field(default_factory=list)  # lines of text, each with its colour


def cells(view: View, count: int, shared_x: bool = False) -> list[tuple[float, float, float, float]]:
    """The left, bottom, width and height of each panel, as fractions of the room for all."""
    if count == 1:
        return [(0, 0, 1, 1)]
    if shared_x:
        return [(0, 1 - UPPER_SHARE, 1, UPPER_SHARE), (0, 0, 1, 1 - UPPER_SHARE)]
    rest, share = 1 - FIRST_SHARE, 1 / (count - 1)
    if view.height > view.width:
        return [(0, rest, 1, FIRST_SHARE), *((share * index, 0, share, rest) for index in range(count - 1))]
    return [(0, 0, FIRST_SHARE, 1), *((FIRST_SHARE, 1 - share * index, rest, share) for index in range(1, count))]


def panel_shape(view: View, count: int) -> float:
    """About the width of the first panel over its height."""
    _, _, width, height = cells(view, count)[0]
    height *= view.height - TITLE_HEIGHT - LEGEND_ROW * (4 if view.height > view.width else 1.5)
    return (width * view.width - PANEL_MARGINS[0]) / (height - PANEL_MARGINS[1])


def in_words(code: str) -> str:
    """A status, or the code of a note."""
    return code.replace("_", " ")


def name_point(labels: Sequence[str], x: Array) -> str:
    """Such as "x = 1, y = 2"."""
    return ", ".join(f"{shorten(label, 16)} = {number(value)}" for label, value in zip(labels, x, strict=True))
