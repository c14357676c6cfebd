"""The table of element-wise operations. Parser, differentiator, evaluators, printer and tests all read it.

Each partial derivative is written in the form that keeps its digits at extreme arguments. Irrational
constants are built from nodes, so that an exact graph can hold them at any precision.
"""

import math
import operator
from typing import Any

import numpy as np

from service.formula.graph import Node, Operation, Rule
from service.formula.special_operations import SPECIAL_FUNCTIONS

LARGEST_EXPANDED_POWER = 32
# Past this, cosh(a) is exp(|a|)/2 to the last bit.
COSH_IS_EXP = 20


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


def _expand_log_cosh(_: Node, a: Node) -> Node:
    size = a.call("abs")
    return where(size.call("gt", COSH_IS_EXP), size - math.log(2), (2 * (a / 2).call("sinh") ** 2).call("log1p"))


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
    """Also small just short of the next whole number, where rounding may have missed a jump."""
    return (a - out) * (1 - (a - out).call("abs"))


def _log_slope(base: int) -> Rule:
    return lambda _, a: 1 / a.graph.constant(base).call("log") / a


def _degree(a: Node) -> Node:
    return a.graph.constant(math.pi) / 180


def _composite(names: str, expand: Rule, partial: Rule, **columns: Any) -> Operation:
    return Operation(tuple(names.split()), expand=expand, partials=(partial,), **columns)


def _smooth(names: str, partial: Rule, **columns: Any) -> Operation:
    return _function(names, partial, vectorised=True, monotone=True, **columns)


def _function(names: str, *partials: Rule | None, **columns: Any) -> Operation:
    """A function that NumPy and numexpr both know by the last of its names."""
    spellings = tuple(names.split())
    return Operation(spellings, numpy=getattr(np, spellings[-1]), opcode=spellings[-1], partials=partials, **columns)


def _piecewise(names: str, *partials: Rule | None, corner: Rule, **columns: Any) -> Operation:
    return _function(names, *partials, corner=corner, polynomial=True, **columns)


def _plainly(function: Rule) -> Rule:
    """For a Python function that takes mpmath's numbers as they are."""
    return lambda _, *args: function(*args)


def _arithmetic(symbol: str, function: Rule, opcode: str, *partials: Rule) -> Operation:
    return Operation(
        symbol=symbol, numpy=function, mpmath=_plainly(function), opcode=opcode, partials=partials, polynomial=True
    )


def _comparison(symbol: str, name: str) -> Operation:
    return Operation(
        symbol=symbol,
        numpy=getattr(operator, name),
        mpmath=_plainly(getattr(operator, name)),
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
        mpmath=_plainly(operator.truediv),
        opcode="div",
        partials=(lambda _, a, b: 1 / b, lambda out, a, b: -(out / b)),
        singular=lambda _, a, b: b,
    ),
    "pow": Operation(
        ("pow", "power"),
        symbol="**",
        numpy=np.power,
        mpmath=_plainly(operator.pow),
        opcode="pow",
        expand=_expand_power,
        partials=(_power_by_base, lambda out, a, b: out * a.call("log")),
        singular=_power_singularity,
        monotone=True,
        vectorised=True,
    ),
    "gt": _comparison(">", "gt"),
    "ge": _comparison(">=", "ge"),
    "eq": _comparison("==", "eq"),
    "ne": _comparison("!=", "ne"),
    "sin": _function("sin", lambda _, a: a.call("cos")),
    "cos": _function("cos", lambda _, a: -a.call("sin")),
    "tan": _smooth("tan", lambda out, a: 1 + out**2, singular=lambda _, a: a.call("cos")),
    "asin": _smooth("asin arcsin", lambda _, a: _inverse_root(a), singular=_from_one),
    "acos": _smooth("acos arccos", lambda _, a: -_inverse_root(a), singular=_from_one),
    "atan": _smooth("atan arctan", lambda _, a: 1 / (1 + a**2)),
    "sinh": _smooth("sinh", lambda _, a: a.call("cosh")),
    "cosh": _smooth("cosh", lambda _, a: a.call("sinh"), never_negative=True, log=lambda _, a: a.call("log_cosh")),
    "tanh": _smooth("tanh", lambda _, a: a.call("sech2")),
    "asinh": _smooth("asinh arcsinh", lambda _, a: 1 / a.call("hypot", 1)),
    "acosh": _smooth("acosh arccosh", lambda _, a: 1 / (a - 1).call("sqrt") / (a + 1).call("sqrt"), singular=_from_one),
    "atanh": _smooth("atanh arctanh", lambda _, a: 1 / ((1 - a) * (1 + a)), singular=_from_one),
    "atan2": _function(
        "atan2 arctan2",
        lambda _, y, x: _over_squared_length(x, y, x),
        lambda _, y, x: -_over_squared_length(y, y, x),
        corner=lambda _, y, x: where(x.call("gt", 0), 1, y),
        singular=lambda _, y, x: y.call("hypot", x),
        vectorised=True,
    ),
    "exp": _smooth("exp", lambda out, a: out, never_negative=True),
    "expm1": _smooth("expm1", lambda _, a: a.call("exp")),
    "log": _smooth("ln log", lambda _, a: 1 / a, singular=_itself),
    "log2": _smooth("log2", _log_slope(2), singular=_itself, mpmath=lambda mp, a: mp.log(a, 2)),
    "log10": _smooth("log10", _log_slope(10), singular=_itself),
    "log1p": _smooth("log1p", lambda _, a: 1 / (1 + a), singular=lambda _, a: 1 + a),
    "sqrt": _function("sqrt", lambda out, a: 0.5 / out, singular=_itself, never_negative=True, monotone=True),
    "cbrt": Operation(
        ("cbrt",),
        numpy=np.cbrt,
        mpmath=lambda mp, a: mp.sign(a) * mp.cbrt(abs(a)),
        monotone=True,
        partials=(lambda out, a: 1 / (3 * out**2),),
        singular=_itself,
    ),
    "hypot": _function(
        "hypot",
        lambda out, a, b: a / out,
        lambda out, a, b: b / out,
        singular=lambda out, *_: out,
        never_negative=True,
        monotone=True,
    ),
    "abs": _piecewise(
        "abs fabs absolute",
        lambda _, a: a.call("sign"),
        corner=_itself,
        mpmath=_plainly(abs),
        vectorised=True,
        never_negative=True,
        monotone=True,
    ),
    "sign": _piecewise("sign", None, corner=_itself),
    "floor": _piecewise("floor", None, corner=_from_whole),
    "ceil": _piecewise("ceil", None, corner=_from_whole),
    "maximum": _piecewise(
        "maximum",
        lambda _, a, b: a.call("gt", b),
        lambda _, a, b: b.call("ge", a),
        corner=_difference,
        mpmath=_plainly(max),
        monotone=True,
    ),
    "minimum": _piecewise(
        "minimum",
        lambda _, a, b: b.call("gt", a),
        lambda _, a, b: a.call("ge", b),
        corner=_difference,
        mpmath=_plainly(min),
        monotone=True,
    ),
    "where": Operation(
        ("where",),
        numpy=np.where,
        mpmath=lambda _, c, a, b: a if c else b,
        expand=_expand_where,
        partials=(None, lambda _, c, a, b: where(c, 1, 0), lambda _, c, a, b: where(c, 0, 1)),
        # A comparison reports its own jump; any other condition jumps at zero.
        corner=lambda _, c, a, b: None if c.op in ("gt", "ge", "eq", "ne") else c,
        polynomial=True,
    ),
    "sigmoid": _composite(
        "sigmoid expit",
        lambda _, a: where(a.call("ge", 0), 1, _decay(a)) / (1 + _decay(a)),
        lambda out, a: out * (-a).call("sigmoid"),
        numpy=lambda a: np.exp(np.minimum(a, 0)) / (1 + np.exp(-np.abs(a))),
        never_negative=True,
        monotone=True,
        log=lambda _, a: -(-a).call("softplus"),
        complement=lambda _, a: (-a).call("sigmoid"),
    ),
    "softplus": _composite(
        "softplus",
        lambda _, a: a.call("maximum", 0) + _decay(a).call("log1p"),
        lambda _, a: a.call("sigmoid"),
        numpy=lambda a: np.logaddexp(0, a),
        mpmath=lambda mp, a: mp.log1p(mp.exp(a)),
        never_negative=True,
        monotone=True,
    ),
    "sec": _composite(
        "sec",
        lambda _, a: 1 / a.call("cos"),
        lambda out, a: out * a.call("tan"),
        numpy=lambda a: 1 / np.cos(a),
        singular=lambda _, a: a.call("cos"),
    ),
    "csc": _composite(
        "csc cosec",
        lambda _, a: 1 / a.call("sin"),
        lambda out, a: -(out * a.call("cot")),
        numpy=lambda a: 1 / np.sin(a),
        singular=lambda _, a: a.call("sin"),
    ),
    "cot": _composite(
        "cot",
        lambda _, a: 1 / a.call("tan"),
        lambda _, a: -(a.call("csc") ** 2),
        numpy=lambda a: 1 / np.tan(a),
        singular=lambda _, a: a.call("sin"),
    ),
    "deg2rad": _composite(
        "deg2rad radians",
        lambda _, a: a * _degree(a),
        lambda _, a: _degree(a),
        numpy=np.deg2rad,
        mpmath=lambda mp, a: mp.radians(a),
        polynomial=True,
    ),
    "rad2deg": _composite(
        "rad2deg degrees",
        lambda _, a: a / _degree(a),
        lambda _, a: 1 / _degree(a),
        numpy=np.rad2deg,
        mpmath=lambda mp, a: mp.degrees(a),
        polynomial=True,
    ),
    **SPECIAL_FUNCTIONS,
    # The rest have no name in a formula.
    "sech2": _composite(
        "",
        lambda _, a: 1 / a.call("cosh") ** 2,
        lambda out, a: -2 * (out * a.call("tanh")),
        numpy=lambda a: 1 / np.cosh(a) ** 2,
        mpmath=lambda mp, a: mp.sech(a) ** 2,
        monotone=True,
        printed=lambda _, a: a.call("cosh") ** -2,
    ),
    "log_cosh": _composite(
        "",
        _expand_log_cosh,
        lambda _, a: a.call("tanh"),
        numpy=lambda a: np.where(np.abs(a) > COSH_IS_EXP, np.abs(a) - math.log(2), np.log1p(2 * np.sinh(a / 2) ** 2)),
        mpmath=lambda mp, a: mp.log1p(2 * mp.sinh(a / 2) ** 2),
        never_negative=True,
        monotone=True,
        printed=lambda _, a: a.call("cosh").call("log"),
    ),
    # A product in which zero beats infinity and NaN, for the chain rule through a branch not taken.
    "chain": Operation(
        numpy=lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
        mpmath=lambda _, a, b: a * b if a and b else 0,
        expand=lambda _, a, b: where(a.call("eq", 0), 0, where(b.call("eq", 0), 0, a.call("mul", b))),
        partials=(lambda _, a, b: b, lambda _, a, b: a),
    ),
    # Keeps the operators from tidying its argument together with what uses it.
    "copy": Operation(opcode="copy", expand=_itself),
    # if_gt(a, b, c, d) is c where a > b, else d. Comparisons and `where` expand to these.
    **{"if_" + name: Operation(opcode=name) for name in ("gt", "ge", "eq", "ne")},
}
