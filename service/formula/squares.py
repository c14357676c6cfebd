"""Recognise a weighted sum of squares, however it is written."""

from collections.abc import Sequence

from service.formula.differentiate import depending_on
from service.formula.graph import Node, walk
from service.formula.structure import broadcast

# Shared terms are listed once for each use, which could otherwise grow exponentially.
MAX_TERMS = 20_000


def residuals(root: Node, variables: Sequence[Node]) -> list[Node] | None:
    """Nodes whose squares sum to `root` plus a constant. Weights come from data, so a negative one gives NaN."""
    varying = depending_on(walk([root]), variables)
    found: list[Node] = []
    # Each term is a node, summed over all its elements after multiplying by a constant weight.
    pending = [(root, root.graph.constant(1))]
    for _ in range(MAX_TERMS):
        if not pending:
            return found or None
        node, weight = pending.pop()
        if node not in varying:
            continue
        if node.op == "matmul" and not node.shape and not weight.shape:
            node = node.args[0].call("mul", node.args[1])
            varying.add(node)
        if node.op == "mul" and (pair := _weighted_pair(node, varying)):
            node, weight = pair[0].call("pow", 2), weight * pair[1]
        if base := _base_of_square(node):
            if weight.op == "constant" and weight.param < 0:
                return None
            # As model less data, it needs no change of sign in each column of the Jacobian.
            flipped = base.op == "sub" and base.args[0] not in varying
            found.append((-base if flipped else base) * weight.call("sqrt"))
        elif terms := _terms(node, weight, varying):
            pending += terms
        else:
            return None
    return None


def _base_of_square(node: Node) -> Node | None:
    if node.op == "pow" and node.args[1].op == "constant" and node.args[1].param > 0 == node.args[1].param % 2:
        base, half = node.args[0], float(node.args[1].param) / 2
        if base.op == "abs" or (base.op == "norm" and half == 1 and not base.shape):
            base = base.args[0]
        return base**half
    return None


def _terms(node: Node, weight: Node, varying: set[Node]) -> list[tuple[Node, Node]]:
    if node.op == "sum" and not weight.shape:
        return [(node.args[0], weight)]
    if node.op == "neg":
        return [(node.args[0], -weight)]
    if node.op not in ("add", "sub", "mul", "div"):
        return []
    left, right = node.args
    if any(arg in varying and arg.shape != node.shape for arg in node.args):
        weight = broadcast(weight, node.shape)
    if node.op in ("add", "sub"):
        return [(right, weight if node.op == "add" else -weight), (left, weight)]
    if right not in varying:
        return [(left, weight * right if node.op == "mul" else weight / right)]
    if node.op == "mul" and left not in varying:
        return [(right, weight * left)]
    return []


def _weighted_pair(product: Node, varying: set[Node]) -> tuple[Node, Node] | None:
    """The r and w of r*r, (w*r)*r, (r*w)*r and the like."""
    for one, other in (product.args, product.args[::-1]):
        if one is other:
            return one, one.graph.constant(1)
        if other.op == "mul" and one in other.args:
            weight = other.args[other.args[0] is one]
            if weight not in varying:
                return one, weight
    return None
