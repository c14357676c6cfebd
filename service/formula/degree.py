"""Whether a formula is linear or quadratic in its variables."""

import math
from collections.abc import Sequence

from service.formula.graph import Node, walk
from service.formula.structure import STRUCTURES


def degrees(roots: Sequence[Node], variables: Sequence[Node]) -> list[float]:
    """An upper bound on the degree of each root as a polynomial; infinite if it may be none."""
    known: dict[Node, float] = dict.fromkeys(variables, 1)
    for node in walk(roots):
        if node not in known:
            parts = [known[arg] for arg in node.args]
            known[node] = _degree(node, parts) if any(parts) else 0
    return [known[root] for root in roots]


def _degree(node: Node, parts: list[float]) -> float:
    if node.op in ("mul", "matmul"):
        return sum(parts)
    if node.op == "pow" and (power := node.args[1]).op == "constant" and power.param > 0 and power.param.is_integer():
        return parts[0] * float(power.param)
    is_linear = node.op in ("add", "sub", "neg") or (node.op in STRUCTURES and STRUCTURES[node.op].transposes)
    return max(parts) if is_linear or (node.op == "div" and not parts[1]) else math.inf
