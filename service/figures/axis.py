"""An axis: its range, and its ticks. Any finite range works, so that Matplotlib only ever sees fractions of one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from service.arrays import Array

# Ranges stay within this, so that a width or a margin cannot overflow.
LARGEST = 1e307
# Any narrower, as a fraction of its ends, and a range would show little but rounding.
NARROWEST = 1e-13
SMALLEST = 1e-300
# Decades, at least, between the zero of a log axis of data and its smallest other value.
ZERO_GAP = 0.6
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

# On the two logarithmic scales, positions are exponents.
Scale = Literal["linear", "whole", "log", "signed log"]


@dataclass(frozen=True)
class Span:
    low: float
    high: float

    @staticmethod
    def between(low: float, high: float) -> "Span":
        """The range, widened if it is too narrow to draw."""
        low, high = (min(max(float(end), -LARGEST), LARGEST) for end in (low, high))
        size = max(abs(low), abs(high))
        if high - low > max(NARROWEST * size, SMALLEST):
            return Span(low, high)
        margin = size / 2 if size > SMALLEST else 1
        return Span(low - margin, high + margin)

    @staticmethod
    def holding(numbers: Array, margin: float = 0.06) -> "Span":
        finite = numbers[np.isfinite(numbers)]
        return (Span.between(finite.min(), finite.max()) if finite.size else Span(-1, 1)).widened(1 + 2 * margin)

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return self.low + self.width / 2

    def widened(self, factor: float) -> "Span":
        return Span.between(self.middle - self.width / 2 * factor, self.middle + self.width / 2 * factor)

    def unless(self, chosen: Sequence[float] | None) -> "Span":
        """This range, unless the caller chose one."""
        return Span.between(*chosen) if chosen else self

    def spread(self, count: int) -> Array:
        return np.linspace(self.low, self.high, count)

    def fraction(self, numbers: Array) -> Array:
        return np.clip((numbers - self.low) / self.width, -LARGEST, LARGEST)


@dataclass(frozen=True)
class Axis:
    span: Span
    label: str
    scale: Scale = "linear"
    name_of: Callable[[int], str] | None = None  # names the whole numbers, under bars
    zero: float | None = None  # where zero is drawn on a log scale, which has no place of its own for it

    def place(self, values: Array) -> Array:
        """The positions of values; NaN for those that a log scale cannot show."""
        if self.scale != "log":
            return values
        zero = np.nan if self.zero is None else self.zero
        return np.where(values == 0, zero, np.log10(values))

    def value_at(self, positions: Array) -> Array:
        """NaN beside the zero of a log scale, which is no part of that scale."""
        if self.scale != "log":
            return positions
        start = -np.inf if self.zero is None else self.zero + ZERO_GAP / 2
        return np.where(positions < start, np.nan, 10.0**positions)

    def ticks(self, most: int) -> dict[float, str]:
        """At most about this many round positions, each with its text."""
        span = self.span
        power = 10.0 ** math.floor(math.log10(span.width / most))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if span.width / (power * factor) <= most)
        if self.scale != "linear":
            step = max(step, 1)
        places = [count * step for count in range(math.ceil(span.low / step), math.floor(span.high / step) + 1)]
        digits = math.floor(math.log10(max(abs(span.low), abs(span.high), step))) - math.floor(math.log10(step)) + 1
        ticks = {place: self._text(place, digits) for place in places}
        if self.zero is None:
            return ticks
        return {self.zero: "0"} | {place: text for place, text in ticks.items() if place > self.zero + step / 2}

    def _text(self, place: float, digits: int) -> str:
        if self.name_of:
            return self.name_of(round(place))
        if self.scale == "log":
            return _power_of_ten(place)
        if self.scale == "signed log":
            return "−" * (place < 0) + _power_of_ten(abs(place)) if place else "0"
        return number(place, digits)


def _power_of_ten(exponent: float) -> str:
    return {0: "1", 1: "10"}.get(round(exponent)) or "10" + str(round(exponent)).translate(_SUPERSCRIPTS)


def number(value: float, digits: int = 4) -> str:
    """As a person would write it: 1200, −0.5, 1e−9."""
    if not math.isfinite(value):
        return "none"
    if abs(value) < 1e6:
        # These are written without an exponent, and a zero in place of a whole digit would be a false one.
        digits = max(digits, len(f"{abs(value):.0f}"))
    mantissa, _, exponent = f"{value + 0.0:.{digits}g}".partition("e")
    return (f"{mantissa}e{int(exponent)}" if exponent else mantissa).replace("-", "−")
