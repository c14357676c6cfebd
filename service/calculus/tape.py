"""Running error analysis of a graph of scalars: a first-order bound on the rounding error of each output.

One tape serves floats, ranges of floats and mpmath's numbers. Errors are in units of the arithmetic's epsilon.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from service import budget
from service.formula.graph import NODES_BETWEEN_CHECKS, Node, walk
from service.formula.operations import OPERATIONS

# A corner or a pole within this many rounding errors may lie on either side, and then no bound holds.
SPOT_MARGIN = 8
# Nor does one hold for a function whose argument is off by more than this share of 1 + |argument|.
LINEAR_SHARE = 0.01
# Most of any tape. Their bounds are written out, which is several times faster than building their partials.
ARITHMETIC = frozenset(["add", "sub", "neg", "mul"])

Values = Mapping[Node, Any]


class Bound(NamedTuple):
    errors: list[Any]  # of the outputs
    nonlinear: Any  # whether an argument is too uncertain for a first-order bound
    tied: Any  # whether a corner or singular point may be met, and is met as far as the digits go
    near: Any  # whether one may be met, though the digits miss it


class Tape:
    def __init__(self, outputs: Sequence[Node], in_floats: bool):
        self._in_floats = in_floats
        self.outputs = outputs
        self.computed = walk(outputs)
        self.nodes = dict.fromkeys(self.computed)  # all that need a value, each after its arguments
        spots = [spot for node in self.computed if node.args and node.op not in ARITHMETIC for spot in _spots(node)]
        for spot in spots:
            self._include(spot)
        self._constants: list[Node] = []  # those that were rounded
        self._steps: list[Node] = []  # the operations that have an error
        # For any but ARITHMETIC: a node as large as its own error, and the partial by each argument that has one.
        self._rules: dict[Node, tuple[Node | None, list[tuple[Node, Node]]]] = {}
        self._inexact: set[Node] = set()
        for node in list(self.nodes):
            if node.args:
                if self._has_error(node):
                    self._steps.append(node)
                    self._inexact.add(node)
            elif node.op != "input" and node.graph.is_rounded(node):
                self._constants.append(node)
                self._inexact.add(node)
        self.spots = [spot for spot in dict.fromkeys(spots) if spot in self._inexact]

    def _include(self, node: Node) -> Node:
        """A rule builds only a few nodes on those that are here, so this does not recurse far."""
        if node not in self.nodes:
            for arg in node.args:
                self._include(arg)
            self.nodes[node] = None
        return node

    def _has_error(self, node: Node) -> bool:
        op, args, inexact = node.op, node.args, self._inexact
        if op in ARITHMETIC:
            return args[0] in inexact if op == "neg" else op != "sub" or args[0] is not args[1]
        row = OPERATIONS[op]
        partials = [
            (arg, self._include(rule(node, *args)))
            for arg, rule in zip(args, row.partials, strict=True)
            if rule and arg in inexact
        ]
        # A piecewise operation only picks among the numbers that it is given.
        own = None if row.corner and row.polynomial else node
        if row.rounding and self._in_floats:
            own = self._include(row.rounding(node, *args))
        self._rules[node] = own, partials
        return bool(own or partials)

    def values(self, leaf: Callable[[Node], Any], functions: Mapping[str, Callable[..., Any]]) -> Values:
        values: dict[Node, Any] = {}
        for node in _watchfully(self.nodes):
            args = node.args
            if len(args) == 2:
                values[node] = functions[node.op](values[args[0]], values[args[1]])
            else:
                values[node] = functions[node.op](*[values[arg] for arg in args]) if args else leaf(node)
        return values

    def bound(self, size: Values, least: Callable[[Node], Any], epsilon: Any, underflow: float) -> Bound:
        """`size` and `least` bound a node's magnitude. `underflow` is the error of a result that is too small."""
        errors = {node: size[node] for node in self._constants}
        error = errors.get
        nonlinear = tied = near = False
        for node in _watchfully(self._steps):
            op, a, b = node.op, node.args[0], node.args[-1]
            if op in ("mul", "chain"):
                total = size[node] + underflow * ((size[a] > 0) & (size[b] > 0))
                if a in errors:
                    total = total + errors[a] * (size[b] + epsilon * errors[b] if b in errors else size[b])
                errors[node] = total + size[a] * errors[b] if b in errors else total
            elif op in ARITHMETIC:
                errors[node] = errors[a] if op == "neg" else size[node] + error(a, 0) + error(b, 0)
            else:
                own, partials = self._rules[node]
                total = size[own] + underflow * (size[a] > 0) if own else 0
                for arg, partial in partials:
                    slope, off = size[partial], epsilon * errors[arg]
                    # Where the slope is 0, as for a power or a cosine at 0, a higher term is all there is.
                    if op == "pow" and arg is a and b.op == "constant" and b.param > 1:
                        slope = slope + off ** (b.param - 1)
                    elif own and op != "div":
                        scale = 1 + least(arg)
                        slope = slope + size[node] * (off / scale) / scale
                        nonlinear = nonlinear | (off > LINEAR_SHARE * scale)
                    total = total + slope * errors[arg]
                errors[node] = total
        for spot in self.spots:
            unsure = least(spot) < SPOT_MARGIN * (epsilon * errors[spot])
            tied, near = tied | (unsure & (size[spot] == 0)), near | (unsure & (size[spot] != 0))
        return Bound([error(node, 0) for node in self.outputs], nonlinear, tied, near)


def _spots(node: Node) -> list[Node]:
    row = OPERATIONS[node.op]
    return [spot for rule in (row.corner, row.singular) if rule and (spot := rule(node, *node.args))]


def _watchfully(nodes: Collection[Node]) -> Iterable[Node]:
    return nodes if len(nodes) < NODES_BETWEEN_CHECKS else _with_checks(nodes)


def _with_checks(nodes: Iterable[Node]) -> Iterator[Node]:
    for count, node in enumerate(nodes):
        if not count % NODES_BETWEEN_CHECKS:
            budget.check()
        yield node
