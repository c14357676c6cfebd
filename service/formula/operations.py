"""The table of element-wise operations. Parser, differentiator, assembler, printer and tests all read it.

Each partial derivative is written in the form that keeps its digits at extreme arguments.
"""

import math
import operator
from typing import Any

import numpy as np

from service.formula.graph import Node, Operation, Rule

LARGEST_EXPANDED_POWER = 32


def where(condition: Node, chosen: Node | float, otherwise: Node | float) -> Node:
    return condition.call("where", chosen, otherwise)


def _expand_power(_: Node, base: Node, exponent: Node) -> Node | None:
    """Multiplications, which are many times faster than the general power."""
    power, apply = exponent.param, base.graph.apply
    if exponent.equals(0.5):
        return apply("sqrt", base)
    if exponent.op != "constant" or not power.is_integer() or not 0 < abs(power) <= LARGEST_EXPANDED_POWER:
        return None
    result = base
    for bit in bin(int(abs(power)))[3:]:
        result = apply("mul", result, result)
        if bit == "1":
            result = apply("mul", result, base)
    return result if power > 0 else 1 / result


def _power_by_base(_: Node, base: Node, exponent: Node) -> Node:
    power: Node | float = exponent.param if exponent.op == "constant" else exponent
    return base ** (power - 1) * power


def _power_singularity(_: Node, base: Node, exponent: Node) -> Node | None:
    whole = exponent.op == "constant" and exponent.param.is_integer() and exponent.param >= 0
    return None if whole else base


def _expand_where(_: Node, condition: Node, chosen: Node, otherwise: Node) -> Node:
    if condition.op in ("gt", "ge", "eq", "ne"):
        return condition.args[0].call("if_" + condition.op, condition.args[1], chosen, otherwise)
    return condition.call("if_ne", 0, chosen, otherwise)


def _decay(a: Node) -> Node:
    """exp(-|a|), shared by sigmoid(a), sigmoid(-a) and softplus(a)."""
    return (-(a.args[0] if a.op == "neg" else a).call("abs")).call("exp")


def _inverse_root(a: Node) -> Node:
    return 1 / ((1 - a) * (1 + a)).call("sqrt")


def _over_squared_length(top: Node, y: Node, x: Node) -> Node:
    length = y.call("hypot", x)
    return top / length / length


def _itself(_: Node, a: Node) -> Node:
    return a


def _difference(_: Node, a: Node, b: Node) -> Node:
    return a - b


def _from_one(_: Node, a: Node) -> Node:
    return 1 - a.call("abs")


def _from_whole(out: Node, a: Node) -> Node:
    return a - out


def _function(names: str, *partials: Rule | None, **columns: Any) -> Operation:
    """A function that NumPy and numexpr both know by the last of its names."""
    spellings = tuple(names.split())
    return Operation(spellings, numpy=getattr(np, spellings[-1]), opcode=spellings[-1], partials=partials, **columns)


def _logarithm(names: str, partial: Rule, singular: Rule = _itself) -> Operation:
    return _function(names, partial, singular=singular, slope_outside=True, vectorised=True)


def _piecewise(names: str, *partials: Rule | None, corner: Rule) -> Operation:
    return _function(names, *partials, corner=corner, polynomial=True)


def _arithmetic(symbol: str, function: Rule, opcode: str, *partials: Rule) -> Operation:
    return Operation(symbol=symbol, numpy=function, opcode=opcode, partials=partials, polynomial=True)


def _comparison(symbol: str, name: str) -> Operation:
    return Operation(
        symbol=symbol,
        numpy=getattr(operator, name),
        expand=lambda _, a, b: a.call("if_" + name, b, 1, 0),
        partials=(None, None),
        corner=_difference,
        polynomial=True,
    )


OPERATIONS: dict[str, Operation] = {
    "add": _arithmetic("+", operator.add, "add", lambda *_: 1, lambda *_: 1),
    "sub": _arithmetic("-", operator.sub, "sub", lambda _, a, b: int(a is not b), lambda _, a, b: -int(a is not b)),
    "mul": _arithmetic("*", operator.mul, "mul", lambda _, a, b: b, lambda _, a, b: a),
    "neg": _arithmetic("-", operator.neg, "neg", lambda *_: -1),
    "div": Operation(
        symbol="/",
        numpy=np.divide,
        opcode="div",
        partials=(lambda _, a, b: 1 / b, lambda out, a, b: -(out / b)),
        singular=lambda _, a, b: b,
    ),
    "pow": Operation(
        ("pow", "power"),
        symbol="**",
        numpy=np.power,
        opcode="pow",
        expand=_expand_power,
        partials=(_power_by_base, lambda out, a, b: out * a.call("log")),
        singular=_power_singularity,
        vectorised=True,
    ),
    "gt": _comparison(">", "gt"),
    "ge": _comparison(">=", "ge"),
    "eq": _comparison("==", "eq"),
    "ne": _comparison("!=", "ne"),
    "sin": _function("sin", lambda _, a: a.call("cos")),
    "cos": _function("cos", lambda _, a: -a.call("sin")),
    "tan": _function("tan", lambda out, a: 1 + out**2, singular=lambda _, a: a.call("cos"), vectorised=True),
    "asin": _function("asin arcsin", lambda _, a: _inverse_root(a), singular=_from_one, vectorised=True),
    "acos": _function("acos arccos", lambda _, a: -_inverse_root(a), singular=_from_one, vectorised=True),
    "atan": _function("atan arctan", lambda _, a: 1 / (1 + a**2), vectorised=True),
    "sinh": _function("sinh", lambda _, a: a.call("cosh"), vectorised=True),
    "cosh": _function("cosh", lambda _, a: a.call("sinh"), vectorised=True),
    "tanh": _function("tanh", lambda _, a: a.call("sech2"), vectorised=True),
    "asinh": _function("asinh arcsinh", lambda _, a: 1 / a.call("hypot", 1), vectorised=True),
    "acosh": _function(
        "acosh arccosh",
        lambda _, a: 1 / (a - 1).call("sqrt") / (a + 1).call("sqrt"),
        singular=_from_one,
        vectorised=True,
    ),
    "atanh": _logarithm("atanh arctanh", lambda _, a: 1 / ((1 - a) * (1 + a)), singular=_from_one),
    "atan2": _function(
        "atan2 arctan2",
        lambda _, y, x: _over_squared_length(x, y, x),
        lambda _, y, x: -_over_squared_length(y, y, x),
        corner=lambda _, y, x: where(x.call("gt", 0), 1, y),
        singular=lambda _, y, x: y.call("hypot", x),
        vectorised=True,
    ),
    "exp": _function("exp", lambda out, a: out, vectorised=True),
    "expm1": _function("expm1", lambda _, a: a.call("exp"), vectorised=True),
    "log": _logarithm("ln log", lambda _, a: 1 / a),
    "log2": _logarithm("log2", lambda _, a: 1 / math.log(2) / a),
    "log10": _logarithm("log10", lambda _, a: 1 / math.log(10) / a),
    "log1p": _logarithm("log1p", lambda _, a: 1 / (1 + a), singular=lambda _, a: 1 + a),
    "sqrt": _function("sqrt", lambda out, a: 0.5 / out, singular=_itself),
    "cbrt": Operation(("cbrt",), numpy=np.cbrt, partials=(lambda out, a: 1 / (3 * out**2),), singular=_itself),
    "hypot": _function("hypot", lambda out, a, b: a / out, lambda out, a, b: b / out, singular=lambda out, *_: out),
    "abs": _piecewise("abs fabs absolute", lambda _, a: a.call("sign"), corner=_itself),
    "sign": _piecewise("sign", None, corner=_itself),
    "floor": _piecewise("floor", None, corner=_from_whole),
    "ceil": _piecewise("ceil", None, corner=_from_whole),
    "maximum": _piecewise(
        "maximum", lambda _, a, b: a.call("gt", b), lambda _, a, b: b.call("ge", a), corner=_difference
    ),
    "minimum": _piecewise(
        "minimum", lambda _, a, b: b.call("gt", a), lambda _, a, b: a.call("ge", b), corner=_difference
    ),
    "where": Operation(
        ("where",),
        numpy=np.where,
        expand=_expand_where,
        partials=(None, lambda _, c, a, b: where(c, 1, 0), lambda _, c, a, b: where(c, 0, 1)),
        # A comparison reports its own jump; any other condition jumps at zero.
        corner=lambda _, c, a, b: None if c.op in ("gt", "ge", "eq", "ne") else c,
        polynomial=True,
    ),
    "sigmoid": Operation(
        ("sigmoid", "expit"),
        expand=lambda _, a: where(a.call("ge", 0), 1, _decay(a)) / (1 + _decay(a)),
        partials=(lambda out, a: out * (-a).call("sigmoid"),),
    ),
    "softplus": Operation(
        ("softplus",),
        expand=lambda _, a: a.call("maximum", 0) + _decay(a).call("log1p"),
        partials=(lambda _, a: a.call("sigmoid"),),
    ),
    # The rest have no name in a formula.
    "sech2": Operation(
        expand=lambda _, a: 1 / a.call("cosh") ** 2, partials=(lambda out, a: -2 * (out * a.call("tanh")),)
    ),
    # A product in which zero beats infinity and NaN, for the chain rule through a branch not taken.
    "chain": Operation(
        expand=lambda _, a, b: where(a.call("eq", 0), 0, where(b.call("eq", 0), 0, a.call("mul", b))),
        partials=(lambda _, a, b: b, lambda _, a, b: a),
    ),
    # Keeps the operators from tidying its argument together with what uses it.
    "copy": Operation(opcode="copy", expand=_itself),
    # if_gt(a, b, c, d) is c where a > b, else d. Comparisons and `where` expand to these.
    **{"if_" + name: Operation(opcode=name) for name in ("gt", "ge", "eq", "ne")},
}
