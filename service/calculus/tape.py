"""Running error analysis of a graph of scalars: a first-order bound on the rounding error of each output.

One tape serves floats, ranges of floats and mpmath's numbers. Errors are in units of the arithmetic's epsilon.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from service import budget
from service.formula.graph import NODES_BETWEEN_CHECKS, Node, walk
from service.formula.operations import OPERATIONS

# A corner or a pole within this many rounding errors may lie on either side, and then no bound holds.
SPOT_MARGIN = 8
# Nor does one hold for a function whose argument is off by more than this share of 1 + |argument|.
LINEAR_SHARE = 0.01

Values = Mapping[Node, Any]


class Step(NamedTuple):
    node: Node
    carried: list[tuple[Node, Node | None]]  # the arguments with an error, each with the partial by it, or None for ±1
    rounding: Node | None  # as large as the operation's own error; None if it has none


class Bound(NamedTuple):
    errors: list[Any]  # of the outputs
    nonlinear: Any  # whether an argument is too uncertain for a first-order bound
    tied: Any  # whether a corner or singular point may be met, and is met as far as the digits go
    near: Any  # whether one may be met, though the digits miss it


class Tape:
    def __init__(self, outputs: Sequence[Node]):
        self.outputs = outputs
        self.computed = walk(outputs)
        spots = [spot for node in self.computed if node.args for spot in _spots(node)]
        self.constants: list[Node] = []  # those that were rounded
        self.steps: list[Step] = []
        inexact: set[Node] = set()
        for node in walk([*outputs, *spots]) if spots else self.computed:
            if not node.args:
                if node.op != "input" and node.graph.is_rounded(node):
                    self.constants.append(node)
                    inexact.add(node)
            elif step := _step(node, inexact):
                self.steps.append(step)
                inexact.add(node)
        self.spots = [spot for spot in dict.fromkeys(spots) if spot in inexact]
        needed = [*outputs, *spots]
        for _, carried, rounding in self.steps:
            needed += [partial for _, partial in carried if partial]
            needed += [rounding] if rounding else []
        self.nodes = walk(needed)

    def values(self, leaf: Callable[[Node], Any], functions: Mapping[str, Callable[..., Any]]) -> Values:
        values: dict[Node, Any] = {}
        for count, node in enumerate(self.nodes, 1):
            values[node] = functions[node.op](*[values[arg] for arg in node.args]) if node.args else leaf(node)
            if not count % NODES_BETWEEN_CHECKS:
                budget.check()
        return values

    def bound(self, size: Values, least: Values, epsilon: Any, underflow: float) -> Bound:
        """`size` and `least` bound each node's magnitude. `underflow` is the error of a result that is too small."""
        error = {node: size[node] for node in self.constants}
        nonlinear = tied = near = False
        for count, (node, carried, rounding) in enumerate(self.steps, 1):
            op, args = node.op, node.args
            total = size[rounding] if rounding else 0
            for arg, partial in carried:
                total = total + (size[partial] * error[arg] if partial else error[arg])
            if op in ("mul", "chain"):
                if len(carried) == 2:
                    total = total + epsilon * error[args[0]] * error[args[1]]
                if underflow:
                    total = total + underflow * ((size[args[0]] > 0) & (size[args[1]] > 0))
            elif rounding and op not in ("add", "sub"):
                for arg, _ in carried:
                    off = epsilon * error[arg]
                    # Where the slope is 0, as for a power or a cosine at 0, a higher term is all there is.
                    if op == "pow" and args[1].op == "constant" and args[1].param > 1:
                        total = total + error[arg] * off ** (args[1].param - 1)
                    elif op != "div":
                        nonlinear = nonlinear | (off > LINEAR_SHARE * (1 + least[arg]))
                        total = total + size[node] * error[arg] * off / (1 + off)
                if underflow:
                    total = total + underflow * (size[args[0]] > 0)
            error[node] = total
            if not count % NODES_BETWEEN_CHECKS:
                budget.check()
        for spot in self.spots:
            unsure = least[spot] < SPOT_MARGIN * (epsilon * error[spot])
            tied, near = tied | (unsure & (size[spot] == 0)), near | (unsure & (size[spot] != 0))
        return Bound([error.get(node, 0) for node in self.outputs], nonlinear, tied, near)


def _spots(node: Node) -> list[Node]:
    row = OPERATIONS[node.op]
    return [spot for rule in (row.corner, row.singular) if rule and (spot := rule(node, *node.args))]


def _step(node: Node, inexact: set[Node]) -> Step | None:
    """None if the node is exact."""
    op, args = node.op, node.args
    row = OPERATIONS[op]
    if op == "sub" and args[0] is args[1]:
        return None
    carried: list[tuple[Node, Node | None]] = []
    for arg, rule in zip(args, row.partials, strict=True):
        if rule and arg in inexact:
            partial = rule(node, *args)
            carried.append((arg, partial if isinstance(partial, Node) else None))
    # A piecewise operation only picks among numbers that it is given.
    if op == "neg" or (row.corner and row.polynomial):
        return Step(node, carried, None) if carried else None
    return Step(node, carried, row.rounding(node, *args) if row.rounding else node)
