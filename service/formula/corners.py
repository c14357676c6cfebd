"""Write corners as smooth constraints on extra variables, wherever a solver gains by pressing against them.

max(a, b) is b + u, with u >= 0 and u >= a - b. That holds at a minimum if the corner is convex: if the
function, and every inequality that holds it, rises with it. abs and min are the same, and the largest element of
an array is a t with t >= each element. Solvers keep each extra variable at its true value, so a corner that is
wrongly lifted costs steps, but cannot change an answer.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from service.formula.differentiate import depending_on
from service.formula.graph import Node, walk
from service.formula.structure import STRUCTURES, broadcast, spread

# +1 for the corners that are convex, -1 for the concave.
BENDS = {"abs": 1, "maximum": 1, "max": 1, "minimum": -1, "min": -1}
_RISING = frozenset(["add", "maximum", "minimum", "max", "min", "exp", "softplus"])
# These also rise, but where a lone corner is 0 they have no finite slope, or leave no corner.
_RISING_FROM_ZERO = frozenset(["sqrt", "log", "log1p", "pow"])
_TOTALS = frozenset(["sum", "add", "max", "matmul"])

# +1 if a node that holds only data is never negative, -1 if it is never positive, and else 0.
SignOf = Callable[[Node], int]


class Corner(NamedTuple):
    variable: Node
    value: Node  # of the variable, from the original ones
    row: Node  # at most 0
    row_value: Node  # from the original variables
    floor: float  # the variable's lower bound


def convex_corners(trends: Mapping[Node, int], variables: Sequence[Node], sign_of: SignOf) -> tuple[Node, ...]:
    """`trends` is +1 for each root that should be low, and 0 for one that must keep its value."""
    order = walk(trends)
    varying = depending_on(order, variables)
    cornered = depending_on(order, [node for node in order if node.op in BENDS and node in varying])
    found, trend = [], dict(trends)
    for node in reversed(order):
        if node not in cornered:
            continue
        if trend[node] == BENDS.get(node.op):
            found.append(node)
        for position, arg in enumerate(node.args):
            if arg in cornered:
                passed = trend[node] and trend[node] * _slope_sign(node, position, varying, sign_of)
                trend[arg] = passed if trend.get(arg, passed) == passed else 0
    return tuple(reversed(found))


def _slope_sign(node: Node, position: int, varying: set[Node], sign_of: SignOf) -> int:
    """Whether a node rises (+1) or falls (-1) with one argument; 0 if it may do either."""
    if node.op in ("mul", "matmul") or (node.op == "div" and position == 0):
        other = node.args[1 - position]
        return 0 if other in varying else sign_of(other)
    if node.op in ("sub", "neg"):
        return -1 if position == len(node.args) - 1 else 1
    if node.op in _RISING_FROM_ZERO:
        power = node.args[-1]
        rises = node.op != "pow" or (power.op == "constant" and power.param > 0)
        return int(rises and position == 0 and node.args[0].op in _TOTALS)
    return int(node.op in _RISING or (node.op in STRUCTURES and bool(STRUCTURES[node.op].transposes)))


def lift(roots: Sequence[Node], corners: Sequence[Node]) -> tuple[list[Node], list[Corner]]:
    """The roots with each corner written in terms of a new variable."""
    lifted: dict[Node, Node] = {}
    found: list[Corner] = []
    chosen = set(corners)
    for node in walk(roots) if corners else ():
        if node in chosen:
            args = tuple(lifted[arg] for arg in node.args)
            lifted[node], corner = _lift(node, args, node.graph.input(f"corner {len(found)}", node.shape))
            found.append(corner)
        else:
            lifted[node] = rebuilt(node, lifted)
    return [lifted.get(root, root) for root in roots], found


def rebuilt(node: Node, replaced: Mapping[Node, Node]) -> Node:
    """The same operation on the replacements of its arguments."""
    args = tuple(replaced[arg] for arg in node.args)
    if args == node.args:
        return node
    return (
        node.graph.node(node.op, args, node.shape, node.param)
        if node.op in STRUCTURES
        else node.graph.apply(node.op, *args)
    )


def _lift(node: Node, args: tuple[Node, ...], variable: Node) -> tuple[Node, Corner]:
    bend = BENDS[node.op]
    if node.op in STRUCTURES:
        rows = [
            (array - spread(extreme, array.shape, node.param)) * bend
            for array, extreme in ((args[0], variable), (node.args[0], node))
        ]
        return variable, Corner(variable, node, rows[0], rows[1], float("-inf"))
    (base, excess), (_, true_excess) = _base_and_excess(node, args), _base_and_excess(node, node.args)
    value = broadcast(true_excess.call("maximum", 0), node.shape)
    return base + variable * bend, Corner(variable, value, excess - variable, true_excess - value, 0.0)


def _base_and_excess(node: Node, args: tuple[Node, ...]) -> tuple[Node, Node]:
    first, second = (args[0], -args[0]) if node.op == "abs" else args
    if first.op == "constant":
        first, second = second, first
    return second, (first - second) * BENDS[node.op]
