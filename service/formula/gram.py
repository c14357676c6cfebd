"""Reorder the Hessian products of a model such as f(X @ w + b), so that no long vector depends on the direction.

Xᵀ(d * (X v)) becomes (Xᵀ diag(d) X) v, whose matrix is computed once for a whole batch of directions. That squares
the condition of X, as any Hessian does, so a lone product keeps the first form.
"""

import functools
from collections.abc import Iterable, Sequence

from service.formula.differentiate import depending_on
from service.formula.graph import Node, walk
from service.formula.operations import OPERATIONS
from service.formula.structure import broadcast, matmul, total
from service.limits import LIMITS

# With fewer rows, the passes that are saved take less time than the reordering does.
MIN_ROWS = 500
# Each pair of terms has a matrix product of its own.
MAX_TERMS = 8

# A long vector as a sum: for each `X @ v` or number that is linear in the direction, its weights.
Terms = dict[Node, Node]


def with_gram_matrices(products: Sequence[Node], directions: Iterable[Node]) -> list[Node]:
    """`products` must be linear in the `directions`. What does not have the form above stays as it is."""
    order = walk(products)
    linear = depending_on(order, directions)
    if not any(_is_predictor(node, linear) for node in order):
        return list(products)
    terms: dict[Node, Terms] = {}
    new: dict[Node, Node] = {}
    for node in [node for node in order if node in linear and node.args]:
        graph, args = node.graph, tuple(new.get(arg, arg) for arg in node.args)
        if node.op in ("sum", "matmul") and node.args[-1] in terms and node.size <= MIN_ROWS:
            left = args[0] if node.op == "matmul" else None
            if summed := _summed(left, terms[node.args[-1]], args[-1], new):
                new[node] = summed
                continue
        new[node] = (
            graph.apply(node.op, *args) if node.op in OPERATIONS else graph.node(node.op, args, node.shape, node.param)
        )
        if _is_predictor(node, linear):
            terms[node] = {node: graph.constant(1)}
        elif (
            len(node.shape) == 1 and node.size >= MIN_ROWS and 0 < len(own := _terms(node, terms, linear)) <= MAX_TERMS
        ):
            terms[node] = own
    return [new.get(node, node) for node in products]


def _is_predictor(node: Node, linear: set[Node]) -> bool:
    if node.op != "matmul" or len(node.args[0].shape) != 2 or len(node.shape) != 1:
        return False
    return node.args[1] in linear and node.size >= max(MIN_ROWS, node.args[1].size)


def _terms(node: Node, terms: dict[Node, Terms], linear: set[Node]) -> Terms:
    """From those of its arguments; empty if it is no such sum."""
    one = node.graph.constant(1)
    parts = [terms.get(arg) if arg.shape else {arg: one} for arg in node.args if arg in linear]
    first, last = parts[0], parts[-1]
    if not first or not last:
        return {}
    if node.op in ("add", "sub") and len(parts) == 2:
        sign = 1 if node.op == "add" else -1
        return first | {term: weights * sign + first.get(term, 0) for term, weights in last.items()}
    if node.op == "mul" and len(parts) == 1:
        return {term: weights * node.args[node.args[0] in linear] for term, weights in first.items()}
    if node.op == "div" and node.args[1] not in linear:
        return {term: weights / node.args[1] for term, weights in first.items()}
    if node.op in ("neg", "broadcast"):
        return {term: -weights if node.op == "neg" else weights for term, weights in first.items()}
    return {}


def _summed(left: Node | None, terms: Terms, vector: Node, new: dict[Node, Node]) -> Node | None:
    """`left @ vector`, or with no `left` the vector's sum. None if a product would pass the limit."""
    parts = []
    for term, given in terms.items():
        weights = broadcast(given, vector.shape)
        if not term.shape:
            parts.append((matmul(left, weights) if left else total(weights)) * new.get(term, term))
            continue
        matrix, direction = new[term].args
        if left and left.size * direction.size > LIMITS.max_multiplications:
            return None
        parts.append(matmul(matmul(left * weights if left else weights, matrix), direction))
    return functools.reduce(Node.__add__, parts)
