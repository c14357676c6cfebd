"""What a formula's graph shows without evaluating it: corners, jumps, poles, and whether it can saturate."""

import functools

from service.arrays import Array
from service.formula import differentiate
from service.formula.degree import degrees
from service.formula.graph import Node
from service.formula.operations import OPERATIONS
from service.formula.signs import signed_factors
from service.kernels.evaluator import Evaluator


class Traits:
    def __init__(self, evaluator: Evaluator):
        self._evaluator = evaluator
        self._compiled = evaluator.compiled

    @functools.cached_property
    def has_corners(self) -> bool:
        """Or jumps."""
        return bool(self._spots("corner"))

    @functools.cached_property
    def has_jumps(self) -> bool:
        """An operation that can jump has a corner, and no slope by the argument that decides."""
        if not self.has_corners:
            return False
        varying = differentiate.depending_on(self._compiled.nodes, self._compiled.variables)
        rows = [(OPERATIONS[node.op], node.args) for node in varying if node.op in OPERATIONS]
        pairs = [pair for row, args in rows if row.corner for pair in zip(row.partials, args, strict=True)]
        return any(partial is None and arg in varying for partial, arg in pairs)

    @functools.cached_property
    def has_singularities(self) -> bool:
        return bool(self._spots("singular"))

    @functools.cached_property
    def has_poles(self) -> bool:
        return bool(self._poles())

    @functools.cached_property
    def is_piecewise_polynomial(self) -> bool:
        """If so, it cannot saturate: where it is flat, that is no effect of rounding."""
        return differentiate.is_piecewise_polynomial(self._compiled.root, self._compiled.variables)

    @functools.cached_property
    def is_quadratic(self) -> bool:
        """As linear least squares are. If such a function has a lower bound, it reaches it."""
        return degrees([self._compiled.root], self._compiled.variables)[0] <= 2

    def corner_distances(self, x: Array) -> Array:
        """Numbers, such as the argument of abs, that are zero on a corner or a jump."""
        return self._evaluator.routine("corner distances", lambda: self._spots("corner"))(x)

    def singular_distances(self, x: Array) -> Array:
        """Numbers that are zero where the value or a slope is infinite, so that derivatives are only a convention."""
        return self._evaluator.routine("singular distances", lambda: self._spots("singular"))(x)

    def pole_distances(self, x: Array) -> Array:
        """Numbers, such as denominators, that change sign where a step crosses a pole."""
        return self._evaluator.routine("pole distances", self._poles)(x)

    def _spots(self, column: str) -> list[Node]:
        compiled = self._compiled
        return compiled.memo(("spots", column), differentiate.trouble_spots, compiled.root, compiled.variables, column)

    def _poles(self) -> list[Node]:
        return self._compiled.memo("poles", lambda: signed_factors(self._spots("singular")))
