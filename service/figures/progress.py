"""A panel of the value, or of another quantity, against the step."""

from collections.abc import Callable

import numpy as np

from service.arrays import Array
from service.endpoints.view import View
from service.figures.axis import Axis, Span
from service.figures.chart import Dots, Panel
from service.figures.trails import Trail, framed

# Numbers that differ by more than this factor are shown by their exponents.
WIDE_RANGE = 300
MAX_DOTTED_STEPS = 40
# A run that changed its value and its slope by less than these fractions is drawn level: magnified, it would look
# like a good descent. The value alone cannot tell, since a constant in the formula makes any gain a small fraction.
CRAWL, SAME_SLOPE = 1e-5, 0.01


def progress_panel(trails: list[Trail], label: str, read: Callable[[Trail], Array], view: View | None = None) -> Panel:
    """With a `view`, this is the panel that it frames."""
    numbers = np.concatenate([read(trail) for trail in framed(trails)] + [read(trail)[:1] for trail in trails])
    numbers = numbers[np.isfinite(numbers)]
    if all(map(_far_from_done, trails)) and numbers.size and np.ptp(numbers) < CRAWL * abs(numbers[0]):
        numbers = np.append(numbers, 0)
    y, place = _vertical_axis(numbers, label)
    if view and view.y:
        y, place = Axis(Span.between(*view.y), label), np.asarray
    last, stride = max(int(trail.step[-1]) for trail in trails), max(trail.stride for trail in trails)
    steps = Span.holding(np.array([0, max(last, 1)]), 0.03).unless(view.x if view else None)
    panel = Panel(Axis(steps, "step" if stride == 1 else f"step (1 in {stride:,} kept)", "whole"), y)
    for trail in trails:
        heights = place(read(trail))
        panel.marks += trail.marks(trail.step, heights, 2, len(trail.step) <= MAX_DOTTED_STEPS)
        if not trail.faint:
            panel.marks.append(Dots(trail.step[-1:], heights[-1:], trail.colour, size=6))
    return panel


def _far_from_done(trail: Trail) -> bool:
    return trail.status == "max_steps" and bool(np.ptp(trail.gradient_norm) <= SAME_SLOPE * trail.gradient_norm[0])


def _vertical_axis(numbers: Array, label: str) -> tuple[Axis, Callable[[Array], Array]]:
    """An axis that suits the numbers, and the position of a number on it."""
    positive = numbers[numbers > 0]
    if positive.size and numbers.min() >= 0 and positive.max() / WIDE_RANGE > positive.min():
        exponents = np.log10(positive)
        zero = float(exponents.min() - 0.15 * np.ptp(exponents))

        def exponent(values: Array) -> Array:
            return np.where(values <= 0, zero, np.log10(values))

        return Axis(Span.holding(exponent(numbers)), label, "log", zero=None if numbers.all() else zero), exponent
    if numbers.size and np.abs(numbers).max() / WIDE_RANGE**2 > max(abs(numbers[0]), 1):
        return Axis(Span.holding(_signed_exponent(numbers)), label, "signed log"), _signed_exponent
    return Axis(Span.holding(numbers), label), np.asarray


def _signed_exponent(values: Array) -> Array:
    """Like log10 far from zero on either side, and smooth through it."""
    exponents: Array = np.arcsinh(values / 2) / np.log(10)
    return exponents
