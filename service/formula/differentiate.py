"""Derivatives as more graph: reverse mode for gradients, forward mode for directions and higher orders.

A tangent or adjoint may have a smaller shape than its node and stand for its broadcast. `guarded` lets a
zero beat infinity and NaN in the chain rule, which is right everywhere but on a singular point itself.
"""

from collections.abc import Iterable, Mapping, Sequence

from service.formula import structure
from service.formula.graph import Node, Rule, walk
from service.formula.operations import OPERATIONS
from service.formula.structure import STRUCTURES, broadcast, spread


def _chain(partial: Node | float, incoming: Node, guarded: bool) -> Node:
    if not guarded or not isinstance(partial, Node) or partial.op == "constant":
        return incoming * partial
    if partial.op in ("mul", "div") and partial.args[0].op != "constant":
        first, second = partial.args
        partial = first.call("chain", second if partial.op == "mul" else 1 / second)
    return incoming * partial if incoming.op == "constant" else incoming.call("chain", partial)


def _through(node: Node, position: int, rule: Rule, incoming: Node, guarded: bool) -> Node:
    """`incoming` times an element-wise node's partial derivative by one argument."""
    if node.op == "where":
        # Selecting, not multiplying, drops whatever the other branch holds.
        return node.args[0].call("where", *((incoming, 0) if position == 1 else (0, incoming)))
    return _chain(rule(node, *node.args), incoming, guarded)


class Forward:
    """Derivatives along one direction. It remembers them, so each further order reuses the last."""

    def __init__(self, seeds: Mapping[Node, Node], guarded: bool = False):
        self.tangents: dict[Node, Node | None] = dict(seeds)
        self.guarded = guarded

    def of(self, roots: Sequence[Node]) -> list[Node]:
        tangents = self.tangents
        for node in walk(roots):
            if node not in tangents:
                tangent = self._tangent(node) if node.args else None
                tangents[node] = None if tangent is None or tangent.equals(0) else tangent
        return [broadcast(self.tangents[root] or root.graph.constant(0), root.shape) for root in roots]

    def _tangent(self, node: Node) -> Node | None:
        result: Node | None = None
        for position, arg in enumerate(node.args):
            incoming = self.tangents[arg]
            term = incoming and self._term(node, position, incoming)
            if term:
                result = result + term if result else term
        return result

    def _term(self, node: Node, position: int, incoming: Node) -> Node | None:
        if node.op in OPERATIONS:
            rule = OPERATIONS[node.op].partials[position]
            return rule and _through(node, position, rule, incoming, self.guarded)
        row, arg = STRUCTURES[node.op], node.args[position]
        if row.weights:
            weighted = _chain(row.weights(node, arg), incoming, self.guarded)
            return structure.reduce("sum", broadcast(weighted, arg.shape), node.param)
        if not row.transposes:
            return None
        args = (*node.args[:position], broadcast(incoming, arg.shape), *node.args[position + 1 :])
        return node.graph.node(node.op, args, node.shape, node.param)


class RoundingBound(Forward):
    """A first-order bound on each node's rounding error, in units of epsilon. Inputs and constants are exact."""

    def __init__(self, variables: Sequence[Node]):
        super().__init__({variable: variable.graph.constant(0) for variable in variables}, guarded=True)

    def _tangent(self, node: Node) -> Node | None:
        if all(self.tangents[arg] is None for arg in node.args):
            return None
        carried = super()._tangent(node)
        own = _without_cancelling(node).call("abs")
        return carried + own if carried else own

    def _term(self, node: Node, position: int, incoming: Node) -> Node | None:
        term = super()._term(_without_cancelling(node), position, incoming)
        # NaN is a partial that does not exist, as by the exponent of a negative base, and no error follows from it.
        return term and term.call("eq", term).call("where", term.call("abs"), 0)


def _without_cancelling(node: Node) -> Node:
    """A sum rounds by the size of its terms, however small it is itself; so it is taken of their magnitudes."""
    if node.op not in ("sum", "matmul", "cumsum"):
        return node
    return node.graph.node(node.op, tuple(arg.call("abs") for arg in node.args), node.shape, node.param)


def pull_back(seeds: Mapping[Node, Node], variables: Sequence[Node], guarded: bool = False) -> list[Node]:
    """For each variable, the seeds' adjoints carried back to it."""
    order = walk(seeds)
    varying = depending_on(order, variables)
    adjoints = dict(seeds)
    for node in reversed(order):
        adjoint = adjoints.get(node)
        if adjoint is None or adjoint.equals(0):
            continue
        for position, arg in enumerate(node.args):
            if arg in varying and (term := _adjoint_term(node, position, adjoint, guarded)):
                adjoints[arg] = adjoints[arg] + term if arg in adjoints else term
    return [broadcast(adjoints.get(node) or node.graph.constant(0), node.shape) for node in variables]


def _adjoint_term(node: Node, position: int, adjoint: Node, guarded: bool) -> Node | None:
    arg = node.args[position]
    if node.op in OPERATIONS:
        rule = OPERATIONS[node.op].partials[position]
        return rule and structure.sum_to(_through(node, position, rule, adjoint, guarded), node.shape, arg.shape)
    row = STRUCTURES[node.op]
    if not row.weights and not row.transposes:
        return None
    whole = broadcast(adjoint, node.shape)
    if row.weights:
        return _chain(row.weights(node, arg), spread(whole, arg.shape, node.param), guarded)
    return row.transposes[position](node, whole)


def gradient(root: Node, variables: Sequence[Node], guarded: bool = False) -> list[Node]:
    return pull_back({root: root.graph.constant(1)}, variables, guarded)


def depending_on(order: Iterable[Node], variables: Iterable[Node]) -> set[Node]:
    """The variables, and every node in `order` (a walk) that changes with them."""
    varying = set(variables)
    for node in order:
        if not varying.isdisjoint(node.args):
            varying.add(node)
    return varying


def trouble_spots(root: Node, variables: Sequence[Node], column: str) -> list[Node]:
    """Nodes that are zero where the formula has a "corner", or is "singular", as the variables move."""
    marked = []
    for node in walk([root]):
        if node.args:
            rule = getattr(OPERATIONS.get(node.op) or STRUCTURES[node.op], column)
            if rule and (spot := rule(node, *node.args)):
                marked.append(spot)
    if not marked:
        return []
    varying = depending_on(walk(marked), variables)
    return [spot for spot in dict.fromkeys(marked) if spot in varying]


def is_piecewise_polynomial(root: Node, variables: Sequence[Node]) -> bool:
    order = walk([root])
    varying = depending_on(order, variables)
    for node in order:
        if node.args and node in varying:
            row = OPERATIONS.get(node.op) or STRUCTURES[node.op]
            # Whole powers, and division by a constant, have no singular point that moves.
            whole = node.op in ("pow", "div") and row.singular and row.singular(node, *node.args) not in varying
            if not row.polynomial and not (whole and node.args[1] not in varying):
                return False
    return True
