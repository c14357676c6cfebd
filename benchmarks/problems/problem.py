"""A problem with known minima, and the test of an answer to it."""

import math
import re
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
    constraints: tuple[str, ...] = ()
    margins: tuple[float, ...] = ()  # for each minimum, if not six digits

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

    def rows(self) -> dict[str, bool]:
        """The constraints as formulas that must be at least 0, each with whether it must be just that."""
        rows = {}
        for parts in (re.split("(<=|>=|==)", text) for text in self.constraints):
            for left, operator, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
                rows[f"({right}) - ({left})" if operator == "<=" else f"({left}) - ({right})"] = operator == "=="
        return rows

    def is_feasible(self, outcome: Outcome) -> bool:
        """To six digits of the larger of 1 and each row's terms."""
        x = self.layout.flatten(outcome.x)
        for text, equal in self.rows().items():
            row = self.in_numpy(text)
            value = row(x)
            violation = abs(value) if equal else -value
            if not violation <= SIX_DIGITS:
                terms = 1e8 * sum(abs(row(x - 1e-8 * move) - value) for move in np.diag(x))
                if not violation <= SIX_DIGITS * terms:
                    return False
        return True

    def has_minimum(self, outcome: Outcome) -> bool:
        if self.constraints and not (outcome.x and self.is_feasible(outcome)):
            return False
        if self.certified_x:
            return _agree(outcome.x, self.certified_x, SIX_DIGITS)
        margins = self.margins or [SIX_DIGITS * abs(known) or ZERO for known in self.minima]
        return any(abs(outcome.value - known) <= margin for known, margin in zip(self.minima, margins, strict=True))

    def has_standard_errors(self, outcome: Outcome) -> bool:
        return _agree(outcome.standard_errors, self.certified_errors, STANDARD_ERROR_TOLERANCE)

    def fault(self, outcome: Outcome, must_claim_success: bool) -> str | None:
        if not self.has_minimum(outcome):
            return "wrong, yet claimed success" if outcome.claims_success else "wrong"
        if not self.has_standard_errors(outcome):
            return "wrong standard errors"
        return "right, but not claimed" if must_claim_success and not outcome.claims_success else None


def _agree(got: dict[str, Any], certified: dict[str, float], tolerance: float) -> bool:
    return all(math.isclose(got.get(name) or 0, want, rel_tol=tolerance) for name, want in certified.items())
