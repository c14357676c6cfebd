"""A problem with known minima, and the test of an answer to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.layout import Layout
from benchmarks.notation import NUMPY, compile_formula

SIX_DIGITS = 1e-6
ZERO = 1e-10
STANDARD_ERROR_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Outcome:
    """A solver's answer, whichever solver it was."""

    claims_success: bool
    status: str
    value: float = math.nan
    x: dict[str, Any] = field(default_factory=dict)
    standard_errors: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Problem:
    name: str
    function: str
    start: dict[str, Any]
    minima: tuple[float, ...]  # the values that count as right
    data: dict[str, Any] = field(default_factory=dict)
    bounds: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    residuals: str = ""  # for least-squares solvers: a tuple whose squares add up to the function
    certified_x: dict[str, float] = field(default_factory=dict)
    certified_errors: dict[str, float] = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        return Layout.of(self.start)

    def flat_start(self) -> np.ndarray:
        return self.layout.flatten(self.start)

    def flat_bounds(self) -> list[tuple[float | None, float | None]]:
        sides = [self.bounds.get(name, (None, None)) for name in self.start]
        return [side for side, part in zip(sides, self.start.values(), strict=True) for _ in np.ravel(part)]

    def in_numpy(self, text: str) -> Callable[[np.ndarray], Any]:
        formula, layout = compile_formula(text, NUMPY), self.layout
        data = {name: np.array(part, float) for name, part in self.data.items()}
        return lambda x: formula(layout.split(x) | data)

    def has_minimum(self, outcome: Outcome) -> bool:
        if self.certified_x:
            return _agree(outcome.x, self.certified_x, SIX_DIGITS)
        return any(abs(outcome.value - known) <= (SIX_DIGITS * abs(known) or ZERO) for known in self.minima)

    def has_standard_errors(self, outcome: Outcome) -> bool:
        return _agree(outcome.standard_errors, self.certified_errors, STANDARD_ERROR_TOLERANCE)


def _agree(got: dict[str, Any], certified: dict[str, float], tolerance: float) -> bool:
    return all(math.isclose(got.get(name) or 0, want, rel_tol=tolerance) for name, want in certified.items())
