"""Find corners that are written without abs or max, such as the quantile loss r*(tau - (r < 0)).

Whatever is one multiple of r where r > 0, and another where r < 0, is restated with max(r, 0).
"""

from collections.abc import Sequence
from typing import NamedTuple

from service.formula.corners import rebuilt
from service.formula.differentiate import depending_on
from service.formula.graph import Node, walk
from service.formula.structure import broadcast


class _Sides(NamedTuple):
    """`above` * r^degree where r > 0, and `below` * r^degree where r < 0. Both factors hold only data."""

    degree: int
    above: Node
    below: Node


def restate(roots: Sequence[Node], variables: Sequence[Node]) -> list[Node]:
    order = walk(roots)
    varying = depending_on(order, variables)
    one, zero = roots[0].graph.constant(1), roots[0].graph.constant(0)
    known: dict[Node, tuple[Node, _Sides]] = {}
    tests = [node for node in order if node.op in ("gt", "ge") and node in varying]
    for test in tests:
        left, right = test.args
        for r, sign in ((left - right, 1), (right - left, -1)):
            if r in varying:
                _, slope = known.setdefault(r, (r, _Sides(1, one, one)))
                is_above = (sign > 0) == (slope.above is one)
                known.setdefault(-r, (known[r][0], _Sides(1, -slope.above, -slope.above)))
                known[test] = known[r][0], _Sides(0, one, zero) if is_above else _Sides(0, zero, one)
    tested = depending_on(order, tests)
    restated: dict[Node, Node] = {}
    for node in order:
        if node in varying and node not in known and (found := _combined(node, known, varying)):
            known[node] = r, (degree, above, below) = found
            if degree == 1 and node in tested:
                r = restated.get(r, r)
                restated[node] = broadcast(below * r + (above - below) * r.call("maximum", 0), node.shape)
                continue
        restated[node] = _as_abs(rebuilt(node, restated))
    return [restated[root] for root in roots]


def may_hide_corner(node: Node) -> bool:
    return node.op in ("gt", "ge") or _is_root_of_square(node)


def _is_root_of_square(node: Node) -> bool:
    return node.op == "sqrt" and node.args[0].op == "pow" and node.args[0].args[1].equals(2)


def _as_abs(node: Node) -> Node:
    return node.args[0].args[0].call("abs") if _is_root_of_square(node) else node


def _combined(node: Node, known: dict[Node, tuple[Node, _Sides]], varying: set[Node]) -> tuple[Node, _Sides] | None:
    deciding = {known[arg][0] if arg in known else None for arg in node.args if arg in varying}
    if len(deciding) != 1 or (r := deciding.pop()) is None:
        return None
    parts = [known[arg][1] if arg in varying else _Sides(0, arg, arg) for arg in node.args]
    degrees = [part.degree for part in parts]
    if node.op == "abs":
        return r, _Sides(degrees[0], parts[0].above.call("abs"), parts[0].below.call("abs") * (-1) ** degrees[0])
    if node.op == "mul" or (node.op == "div" and not degrees[1]):
        degree = sum(degrees)
    elif node.op in ("add", "sub", "neg") or (node.op == "where" and not degrees[0]):
        # 0 is a multiple of any power.
        terms = {part.degree for part in parts[node.op == "where" :] if part != (0, *[node.graph.constant(0)] * 2)}
        if len(terms) != 1:
            return None
        degree = terms.pop()
    else:
        return None
    above, below = (node.graph.apply(node.op, *factors) for factors in list(zip(*parts, strict=True))[1:])
    return (r, _Sides(degree, above, below)) if degree <= 1 else None
