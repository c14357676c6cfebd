"""What the figures of a fit share: axes that suit the data, the data as dots, and the frame round a fitted curve."""

from collections.abc import Sequence

import numpy as np

from service.arrays import Array
from service.figures import framing
from service.figures.axis import ZERO_GAP, Axis, Span
from service.figures.chart import GREY, INK, Dots
from service.figures.trails import evenly

MAX_DOTS, MAX_LARGE_DOTS = 1000, 99
# A log axis has a tick at each power of ten, so it needs this ratio between its ends.
MIN_LOG_RATIO = 100


def data_axis(values: Array, label: str, chosen: Sequence[float] | None, margin: float = 0.03) -> Axis:
    """Logarithmic if the values span decades and lie more evenly that way. A zero, such as a control, gets a tick."""
    positive = values[values > 0]
    low, high = chosen or (positive.min(initial=np.inf), positive.max(initial=0))
    if values.min() >= 0 and 0 < low <= high / MIN_LOG_RATIO and _more_even_as_exponents(positive):
        exponents = np.log10([low, high])
        if chosen:
            return Axis(Span.between(*exponents), label, "log")
        zero = None if values.all() else float(exponents[0] - max(0.15 * np.ptp(exponents), ZERO_GAP))
        return Axis(Span.holding(np.append(exponents, [] if zero is None else zero), margin), label, "log", zero=zero)
    return Axis(Span.holding(values, margin).unless(chosen), label)


def _more_even_as_exponents(positive: Array) -> bool:
    distinct = np.unique(positive)
    even = np.linspace(0, 1, len(distinct))

    def unevenness(places: Array) -> float:
        return float(np.abs(Span.holding(places, 0).fraction(places) - even).mean())

    return len(distinct) > 2 and unevenness(np.log10(distinct)) < unevenness(distinct)


def sample_rows(x: Array, most: int = MAX_DOTS) -> Array:
    return np.argsort(x)[evenly(len(x), most)]


def data_dots(x: Array, y: Array, total: int) -> Dots:
    """A sample of `total` rows."""
    colour, size = (INK, 7) if len(x) <= MAX_LARGE_DOTS else (GREY, 2.5)
    return Dots(x, y, colour, "data" if len(x) == total else f"data ({len(x):,} of {total:,})", size)


def fit_heights(observed: Array, curves: Array) -> Span:
    """Holds the data, and as much of the curves as stays near them."""
    seen = Span.holding(observed, 0.15)
    return framing.heights(np.clip(curves, seen.low, seen.high).ravel(), observed)
