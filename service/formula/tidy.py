"""Collect like terms and factors in a derivative, for reading. Evaluation never uses the result."""

import functools
import math

from service import budget
from service.formula.graph import Graph, Node, walk
from service.formula.operations import OPERATIONS
from service.formula.structure import broadcast

Factors = tuple[tuple[Node, float], ...]  # bases with whole exponents
Terms = dict[Factors, float]  # each product with its coefficient

# Longer sums and products are kept whole, so that the work stays linear.
MAX_TERMS = 24
MAX_FACTORS = 12


def tidy(root: Node) -> Node:
    forms: dict[Node, Terms] = {}
    for node in walk([root]):
        budget.check()
        _terms(node, forms)
    return broadcast(_sum(root.graph, forms[root]), root.shape)


def _terms(node: Node, forms: dict[Node, Terms]) -> Terms:
    """Recurses only into the few new nodes of a printed form, as the walk has been through all the others."""
    if node not in forms:
        terms = _collect(node, [_terms(arg, forms) for arg in node.args], forms)
        if not all(1e-150 < abs(coefficient) < 1e150 for coefficient in terms.values()) and node.args:
            terms = _atom(_rebuild(node, forms))
        elif len(terms) > MAX_TERMS or any(len(factors) > MAX_FACTORS for factors in terms):
            terms = _atom(_sum(node.graph, terms))
        forms[node] = terms
    return forms[node]


def _atom(node: Node) -> Terms:
    if node.op == "constant":
        return {(): node.param} if node.param else {}
    return {((node, 1.0),): 1.0}


def _collect(node: Node, args: list[Terms], forms: dict[Node, Terms]) -> Terms:
    graph = node.graph
    if node in graph.spellings or not args:
        return _atom(node)
    if node.op in ("add", "sub", "neg"):
        terms = {} if node.op == "neg" else dict(args[0])
        for factors, coefficient in args[-1].items():
            terms[factors] = terms.get(factors, 0) + (coefficient if node.op == "add" else -coefficient)
        return {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    if node.op in ("mul", "chain"):
        return _multiply(graph, args[0], args[1], 1)
    if node.op == "div" and args[1]:
        return _multiply(graph, args[0], args[1], -1)
    if node.op in OPERATIONS and (printed := OPERATIONS[node.op].printed):
        return _terms(printed(node, *node.args), forms)
    exponent = node.args[-1]
    if node.op == "pow" and args[0] and exponent.op == "constant" and exponent.param in range(-16, 17):
        return _multiply(graph, {(): 1.0}, args[0], exponent.param)
    return _atom(_rebuild(node, forms))


def _rebuild(node: Node, forms: dict[Node, Terms]) -> Node:
    graph = node.graph
    args = tuple(_sum(graph, forms[arg]) for arg in node.args)
    if node.op in OPERATIONS:
        return graph.apply(node.op, *args)
    whole = tuple(broadcast(new, old.shape) for new, old in zip(args, node.args, strict=True))
    return graph.node(node.op, whole, node.shape, node.param)


def _single(graph: Graph, terms: Terms) -> tuple[Factors, float]:
    if len(terms) > 1:
        return ((_sum(graph, terms), 1.0),), 1.0
    return next(iter(terms.items()))


def _multiply(graph: Graph, left: Terms, right: Terms, power: float) -> Terms:
    """left * right**power"""
    if not left or not right:
        return {}
    (first, coefficient), (second, scale) = _single(graph, left), _single(graph, right)
    exponents = dict(first)
    for base, exponent in second:
        exponents[base] = exponents.get(base, 0) + exponent * power
    factors = sorted(((base, n) for base, n in exponents.items() if n), key=lambda factor: factor[0].index)
    if abs(math.log10(abs(scale)) * power) > 150:
        return {(): math.inf}
    return {tuple(factors): coefficient / scale if power == -1 else coefficient * scale**power}


def _sum(graph: Graph, terms: Terms) -> Node:
    result = None
    for factors, coefficient in terms.items():
        if result is None:
            result = _product(graph, factors, coefficient)
        else:
            result = result.call("add" if coefficient > 0 else "sub", _product(graph, factors, abs(coefficient)))
    return result or graph.constant(0)


def _product(graph: Graph, factors: Factors, coefficient: float) -> Node:
    above = [base**exponent for base, exponent in factors if exponent > 0]
    below = [base**-exponent for base, exponent in factors if exponent < 0]
    if factors and abs(coefficient) < 1 and (1 / coefficient).is_integer() and abs(coefficient) > 1e-3:
        below.insert(0, graph.constant(abs(1 / coefficient)))
        coefficient = math.copysign(1, coefficient)
    if above and abs(coefficient) == 1:
        above[0] = above[0] if coefficient > 0 else graph.apply("neg", above[0])
    else:
        above.insert(0, graph.constant(coefficient))
    multiply = functools.partial(graph.apply, "mul")
    top = functools.reduce(multiply, above)
    return top.call("div", functools.reduce(multiply, below)) if below else top
