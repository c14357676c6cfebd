"""Evaluate a formula of scalars in mpmath, with as many bits as its rounding bound asks for.

The numbers of a request are taken as the floats that they are, but for pi and e. What the formula computes from
them, even from constants alone, is exact.
"""

import importlib
import math
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from service import budget
from service.arrays import Array
from service.calculus.floats import NEGLIGIBLE
from service.calculus.tape import Tape
from service.formula.graph import Graph, Node, is_short
from service.formula.operations import OPERATIONS
from service.formula.special_operations import SPECIAL_FUNCTIONS

IMPORT_SECONDS = 0.1
# The second is enough to show that a result is 0, as far as a float can tell. The last serves sin(x)/x at 1e-300.
PRECISIONS = (256, 1280, 4096, 12288)
# A call of mpmath cannot be interrupted, and its special functions take seconds at more bits than this.
MAX_SPECIAL_PRECISION = 1280
# So do exp(a) and its like, where the exponent of `a` is past this.
MAX_MAGNITUDE = 1100
TOLERANCE = 1e-18

_local = threading.local()


class ExactGraph(Graph):
    """Folds and merges only what is exact. Any other constant is a leaf of its own kind, which no rule looks into."""

    def constant(self, value: float) -> Node:
        return super().constant(value) if is_short(value) else self.node("number", (), (), float(value))

    def fold(self, op: str, args: tuple[Node, ...]) -> Node | None:
        function = self.operations[op].numpy if op in ("add", "sub", "mul", "neg") else None
        return function and self.constant(function(*[arg.param for arg in args]))

    def is_rounded(self, constant: Node) -> bool:
        return constant.param in (math.pi, math.e)

    def adopt(self, root: Node) -> Node:
        """The same formula in this graph, with its constants unfolded."""
        origins = root.graph.origins
        recipes: dict[Node, tuple[str, tuple[Node, ...]]] = {}
        pending = [root]
        while pending:
            if (node := pending.pop()) not in recipes:
                recipes[node] = origins.get(node, (node.op, node.args))
                pending += recipes[node][1]
        copies: dict[Node, Node] = {}
        for node in sorted(recipes, key=lambda node: node.index):
            op, args = recipes[node]
            if op == "pow" and args[1].op == "constant" and args[1].param.is_integer():
                # A power that is whole in floats is meant to be, and is defined for a negative base.
                copies[node] = self.apply(op, copies[args[0]], self.constant(args[1].param))
            elif args:
                copies[node] = self.apply(op, *[copies[arg] for arg in args])
            else:
                copies[node] = self.input(node.param) if op == "input" else self.constant(node.param)
        return copies[root]


def evaluate(tape: Tape, inputs: Mapping[str, float], accept_ties: bool) -> Array | None:
    """The outputs to the last bit of a float, or None if no precision that can be afforded shows them.

    A tie that holds at every precision cannot be proved, and is taken as exact only with `accept_ties`.
    """
    mp, functions = _arithmetic()
    special = any(node.op in SPECIAL_FUNCTIONS for node in tape.computed)
    precisions = [bits for bits in PRECISIONS if bits <= MAX_SPECIAL_PRECISION or not special]

    def leaf(node: Node) -> Any:
        if node.op == "input":
            return mp.mpf(inputs[node.param])
        return +mp.pi if node.param == math.pi else +mp.e if node.param == math.e else mp.mpf(node.param)

    for bits in precisions:
        budget.check()
        mp.prec = bits
        try:
            values = tape.values(leaf, functions)
        except (OverflowError, mp.NoConvergence):
            continue
        mp.prec = 53
        # What is not finite reaches the result, or is dropped whole; either way it passes on no error.
        gaps = [node for node, value in values.items() if not mp.isfinite(value)]
        size = {node: abs(value) for node, value in values.items()} | dict.fromkeys(gaps, mp.zero)
        least = size | dict.fromkeys(gaps, mp.inf)
        epsilon = mp.ldexp(1, -bits)
        bound = tape.bound(size, least.__getitem__, epsilon, 0)
        if bound.nonlinear or bound.near or (bound.tied and not (accept_ties and bits == precisions[-1])):
            continue
        # Most entries of a long gradient may be one and the same 0.
        errors = dict(zip(tape.outputs, bound.errors, strict=True))
        rounded = {node: _rounded(values[node], epsilon * error) for node, error in errors.items()}
        if None not in rounded.values():
            return np.array([rounded[node] for node in tape.outputs])
    return None


def _rounded(value: Any, error: Any) -> float | None:
    if error > TOLERANCE * abs(value) and error > TOLERANCE * NEGLIGIBLE:
        return None
    return 0.0 if error > abs(value) else float(value)


def _arithmetic() -> tuple[Any, dict[str, Callable[..., Any]]]:
    """A context holds the precision, so each thread has its own."""
    if not hasattr(_local, "context"):
        if "mpmath" not in sys.modules:
            budget.expect(IMPORT_SECONDS)
        mp = importlib.import_module("mpmath").MPContext()
        _local.functions = {op: _function(mp, op) for op, row in OPERATIONS.items() if row.numpy}
        _local.context = mp
    return _local.context, _local.functions


def _function(mp: Any, op: str) -> Callable[..., Any]:
    """The operation, with IEEE's results at poles and outside the domain."""
    row = OPERATIONS[op]
    rule, in_floats = row.mpmath or (lambda _, *args: getattr(mp, op)(*args)), row.numpy
    assert in_floats
    if op in ("add", "sub", "mul", "neg"):
        return in_floats
    if op in ("where", "chain"):
        return lambda *args: mp.convert(rule(mp, *args))
    takes_any_size = row.polynomial or op in ("div", "sqrt", "cbrt", "hypot", "log", "log2", "log10", "log1p")

    def apply(*args: Any) -> Any:
        if not all(map(mp.isfinite, args)):
            return mp.mpf(float(in_floats(*map(float, args))))
        if not takes_any_size:
            budget.check()
            if max(map(mp.mag, args[op == "pow" :])) > MAX_MAGNITUDE:
                raise OverflowError
        try:
            result = mp.convert(rule(mp, *args))
        except (ZeroDivisionError, ValueError):
            result = float(in_floats(*map(float, args)))
            if math.isfinite(result):
                raise OverflowError from None
            return mp.mpf(result)
        return result if isinstance(result, mp.mpf) else mp.nan

    return apply
