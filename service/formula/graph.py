"""An array-valued expression graph that merges equal nodes and folds constants as it is built.

`Graph.apply` keeps what it is given, so it never hides a point where a formula is undefined. The operators
of `Node` also tidy (`0*a` is 0), and serve derivatives and update rules.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from service import budget
from service.arrays import Shape
from service.limits import enforce

NODES_BETWEEN_CHECKS = 256
# A constant that has shrunk to this share of its terms has lost too many digits to be folded.
CANCELLED = 1e-5
_EXACT_IF_SHORT = frozenset(["add", "sub", "mul", "div", "pow", "sqrt", "abs", "floor", "ceil"])
Rule = Callable[..., Any]


@dataclass(frozen=True)
class Operation:
    """One element-wise operation. Rules take the result first, then the arguments."""

    names: tuple[str, ...] = ()  # how a formula calls it
    symbol: str = ""  # how it is printed between its arguments
    numpy: Rule | None = None
    mpmath: Rule | None = None  # takes an mpmath context first; not needed if mpmath has the row's key as a function
    scipy: str = ""  # the function of scipy.special that `numpy` calls, with the same arguments
    opcode: str = ""  # numexpr's instruction or function
    expand: Rule | None = None  # the same value from simpler operations, or None to keep it
    printed: Rule | None = None  # for an operation with no name: the same value from those that have one
    partials: tuple[Rule | None, ...] = ()  # one for each argument; None is zero
    corner: Rule | None = None  # zero wherever the operation has a corner or a jump
    singular: Rule | None = None  # zero wherever its value or slope is infinite
    vectorised: bool = False  # NumPy is several times faster than numexpr on long arrays
    polynomial: bool = False  # piecewise, at least: where it is flat, that is no effect of rounding
    never_negative: bool = False
    monotone: bool = False  # on each side of 0, between singular points
    rounding: Rule | None = None  # the error of `numpy` in units of epsilon, if it may be far more than the result
    log: Rule | None = None  # the logarithm of its magnitude, in a form that does not overflow
    sign: Rule | None = None  # goes with `log`, unless it is never negative
    complement: Rule | None = None  # 1 minus it, in a form that does not cancel


class Node:
    __slots__ = ("args", "graph", "index", "op", "param", "shape", "size")

    def __init__(self, graph: Graph, op: str, args: tuple[Node, ...], shape: Shape, param: Any, index: int):
        self.graph = graph
        self.op = op
        self.args = args
        self.shape = shape
        self.size = math.prod(shape) if shape else 1
        self.param = param
        self.index = index  # greater than that of every argument

    def equals(self, number: float) -> bool:
        return self.op == "constant" and self.param == number

    def call(self, op: str, *others: Node | float) -> Node:
        return self.graph.apply(op, self, *map(self.graph.lift, others))

    def clip(self, low: Node, high: Node) -> Node:
        return self.call("maximum", low).call("minimum", high)

    def __neg__(self) -> Node:
        return self._scaled(-1)

    def __add__(self, other: Node | float) -> Node:
        other = self.graph.lift(other)
        if other.equals(0):
            return self
        if self.equals(0):
            return other
        if other.op == "neg":
            return self.graph.apply("sub", self, other.args[0])
        return self.graph.apply("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        other = self.graph.lift(other)
        if other.equals(0):
            return self
        return -other if self.equals(0) else self.graph.apply("sub", self, other)

    def __mul__(self, other: Node | float) -> Node:
        """Constant factors are merged, since the chain rule piles them up."""
        graph = self.graph
        if not isinstance(other, Node):
            return self._scaled(other)
        if other.op == "constant":
            return self._scaled(other.param)
        if self.op == "constant":
            return other._scaled(self.param)
        (first, left, below_left), (second, right, below_right) = self._factored(), other._factored()
        if (below_left and below_right) or not _is_moderate(first * second):
            return graph.apply("mul", self, other)
        if below_left or below_right:
            return graph.apply("div", *((right, left) if below_left else (left, right)))._scaled(first * second)
        if first == 1 or second == 1:
            return graph.apply("mul", self, other)
        return graph.apply("mul", left, right)._scaled(first * second)

    def _factored(self) -> tuple[float, Node, bool]:
        """(c, a, False) for c*a, and (c, a, True) for c/a."""
        if self.op == "neg":
            return -1, self.args[0], False
        if self.op in ("mul", "div") and self.args[0].op == "constant":
            return self.args[0].param, self.args[1], self.op == "div"
        return 1, self, False

    def _scaled(self, factor: float) -> Node:
        graph = self.graph
        if factor == 1:
            return self
        if factor == 0:
            return graph.constant(0)
        if self.op == "constant" and math.isfinite(self.param * factor):
            return graph.constant(self.param * factor)
        own, rest, below = self._factored()
        if own != 1 and not _is_moderate(own * factor):
            return graph.apply("mul", graph.constant(factor), self)
        if not below and abs(own * factor) == 1:
            return rest if own * factor == 1 else graph.apply("neg", rest)
        return graph.apply("div" if below else "mul", graph.constant(own * factor), rest)

    def __truediv__(self, other: Node | float) -> Node:
        other = self.graph.lift(other)
        return self if other.equals(1) or self.equals(0) else self.graph.apply("div", self, other)

    def __pow__(self, other: Node | float) -> Node:
        other = self.graph.lift(other)
        if other.equals(0):
            return self.graph.constant(1)
        return self if other.equals(1) else self.graph.apply("pow", self, other)

    def __radd__(self, other: float) -> Node:
        return self.graph.constant(other) + self

    def __rsub__(self, other: float) -> Node:
        return self.graph.constant(other) - self

    def __rmul__(self, other: float) -> Node:
        return self * other

    def __rtruediv__(self, other: float) -> Node:
        return self.graph.constant(other) / self


def _is_moderate(factor: float) -> bool:
    """Whether a factor can be applied earlier or later with little risk of leaving the range of a float."""
    return 1e-40 < abs(factor) < 1e40


def is_short(value: float) -> bool:
    """Whether it has so few bits that the sum or product of two such numbers is exact."""
    return abs(value) <= 2**16 and value * 256 % 1 == 0


class ShapeError(Exception):
    """Arguments that do not go together. The parser adds the place."""


class Graph:
    def __init__(self, operations: Mapping[str, Operation]):
        self.operations = operations
        self.nodes: dict[object, Node] = {}
        # The call that a composite node stands for, as (name, arguments, options), for printing and matching.
        self.spellings: dict[Node, tuple[str, Sequence[Node], dict[str, Any]]] = {}
        self.lowered: dict[Node, Node] = {}
        # The operation that a rounded constant was folded from, so that it can be had at a higher precision.
        self.origins: dict[Node, tuple[str, tuple[Node, ...]]] = {}

    def node(self, op: str, args: tuple[Node, ...], shape: Shape, param: Any = None) -> Node:
        key = (op, args, shape, param)
        return self.nodes.get(key) or self._add(key, op, args, shape, param)

    def constant(self, value: float) -> Node:
        # 0.0 equals -0.0, yet they are different constants.
        key = value or repr(float(value))
        return self.nodes.get(key) or self._add(key, "constant", (), (), float(value))

    def input(self, name: str, shape: Shape = ()) -> Node:
        return self.node("input", (), shape, name)

    def lift(self, value: Node | float) -> Node:
        return value if isinstance(value, Node) else self.constant(value)

    def apply(self, op: str, *args: Node) -> Node:
        """The element-wise operation `op`, with NumPy's broadcasting."""
        key = (op, args)
        known = self.nodes.get(key)
        if known:
            return known
        shape: Shape = ()
        constant = True
        for arg in args:
            if arg.op != "constant":
                constant = False
                if arg.shape and arg.shape != shape:
                    shape = broadcast_shapes(shape, arg.shape) if shape else arg.shape
        return (self.fold(op, args) if constant else None) or self._add(key, op, args, shape, None)

    def fold(self, op: str, args: tuple[Node, ...]) -> Node | None:
        """The constant that an operation on constants gives, or None if it has to stay a node."""
        function = self.operations[op].numpy
        value = float(function(*[arg.param for arg in args])) if function else math.nan
        # An error can name what is not finite, and a rounding bound can see what cancels.
        cancels = op in ("add", "sub", "log") and abs(value) < CANCELLED * (1 if op == "log" else abs(args[0].param))
        if not math.isfinite(value) or (cancels and any(arg in self.origins for arg in args)):
            return None
        exact = op == "neg" or (op in _EXACT_IF_SHORT and is_short(value) and all(is_short(a.param) for a in args))
        if exact and self.origins.keys().isdisjoint(args):
            return self.constant(value)
        # A node of its own, since it differs from the float of the same value.
        result = self._add((op, args), "constant", (), (), value)
        self.origins[result] = (op, args)
        return result

    def is_rounded(self, constant: Node) -> bool:
        """Whether it may stand for a number that is no float."""
        return constant in self.origins or not is_short(constant.param)

    def lower(self, node: Node) -> Node:
        """A node of the same value whose own operation needs no more expanding."""
        known = self.lowered.get(node)
        if known:
            return known
        lowered = node
        while (row := self.operations.get(lowered.op)) and row.expand:
            expansion: Node | None = row.expand(lowered, *lowered.args)
            if not expansion:
                break
            lowered = self.lowered.get(expansion, expansion)
        self.lowered[node] = lowered
        return lowered

    def clear(self) -> None:
        for table in (self.nodes, self.spellings, self.lowered, self.origins):
            table.clear()

    def _add(self, key: object, op: str, args: tuple[Node, ...], shape: Shape, param: Any) -> Node:
        index = len(self.nodes)
        if index % NODES_BETWEEN_CHECKS == NODES_BETWEEN_CHECKS - 1:
            budget.check()
            enforce("max_operations", index, "/function", "Send a shorter formula, or ask for a lower order.")
        node = Node(self, op, args, shape, param, index)
        if shape:
            enforce("max_array_size", node.size, "/function")
        self.nodes[key] = node
        return node


def broadcast_shapes(first: Shape, second: Shape) -> Shape:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        raise ShapeError(
            f"{describe_shape(first)} cannot be combined with {describe_shape(second)}; give them equal lengths"
        ) from None


def describe_shape(shape: Shape) -> str:
    if len(shape) == 2:
        return f"a {shape[0]} x {shape[1]} matrix"
    return f"a vector of {shape[0]}" if shape else "a number"


def walk(roots: Iterable[Node]) -> list[Node]:
    """Every node that the roots depend on, each after its arguments."""
    seen = set(roots)
    found = list(seen)
    for node in found:
        for arg in node.args:
            if arg not in seen:
                seen.add(arg)
                found.append(arg)
    if len(found) > NODES_BETWEEN_CHECKS:
        budget.check()
    return sorted(found, key=attrgetter("index"))
