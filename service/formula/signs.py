"""Which parts of a formula can change sign."""

from service.formula.graph import Node, walk
from service.formula.operations import OPERATIONS


def _never_negative(roots: list[Node]) -> set[Node]:
    found: set[Node] = set()
    for node in walk(roots):
        if (
            (node.op in OPERATIONS and OPERATIONS[node.op].never_negative)
            or node.op == "norm"
            or (node.op == "constant" and node.param >= 0)
            or (node.op == "pow" and node.args[1].op == "constant" and node.args[1].param % 2 == 0)
            or (node.op in ("add", "mul", "div", "sum") and found.issuperset(node.args))
        ):
            found.add(node)
    return found


def signed_factors(nodes: list[Node]) -> list[Node]:
    """The factors through which these nodes can reach zero. Two may change sign at once, so each is listed."""
    factors, seen = [], set(nodes)
    pending = list(nodes)
    while pending:
        node = pending.pop()
        parts = node.args if node.op in ("mul", "div") else node.args[:1] if node.op in ("pow", "abs") else ()
        factors += [] if parts else [node]
        pending += [part for part in dict.fromkeys(parts) if part not in seen]
        seen.update(parts)
    unsigned = _never_negative(factors)
    return [factor for factor in factors if factor not in unsigned and factor.op != "constant"]
