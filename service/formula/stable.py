"""Element-wise operations as a formula's author means them: with no overflow, and no stray outer product."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from service import budget
from service.arrays import Shape
from service.formula import structure
from service.formula.graph import Node, ShapeError, describe_shape
from service.formula.operations import OPERATIONS
from service.formula.structure import Axes, reduce, spread

# A power up to this one seldom leaves the range of a float, and often has a negative base.
MAX_MODERATE_POWER = 20


def elementwise(op: str, *args: Node) -> Node:
    """An element-wise operation as a formula's author means it."""
    for arg in args:
        if arg.shape:
            _refuse_outer_product(arg.shape, args)
    rewrite = _STABLE_FORMS.get(op)
    return (rewrite and rewrite(*args)) or args[0].graph.apply(op, *args)


def _refuse_outer_product(shape: Shape, args: Sequence[Node]) -> None:
    if len(shape) == 1 and (n := shape[0]) > 1 and any(other.shape == (n, 1) for other in args):
        raise ShapeError(
            f"a {n} x 1 column with a flat vector of {n} would make a {n} x {n} matrix; send both flat, "
            "or write c[:, 0] to flatten the column, or v[None, :] to ask for the matrix"
        )


def spelt(result: Node, name: str, args: Sequence[Node], options: dict[str, Any]) -> Node:
    """Have it printed as this call. One that was made before its arguments keeps its own form."""
    if result.args and all(result.index > arg.index for arg in args):
        result.graph.spellings[result] = (name, args, options)
    return result


def _exponent_beside_one(node: Node) -> Node | None:
    """The z of 1 + exp(z)."""
    if node.op == "add":
        for one, other in (node.args, node.args[::-1]):
            if one.equals(1) and other.op == "exp":
                return other.args[0]
    return None


def _has_stable_log(a: Node) -> bool:
    row = OPERATIONS.get(a.op)
    return bool(row and row.log and row.never_negative)


def _sign(a: Node) -> Node | None:
    """Of a function such as gamma, whose stable logarithm is that of its magnitude."""
    row = OPERATIONS.get(a.op)
    return row.sign(a, *a.args) if row and row.sign else None


def _log_of_magnitude(a: Node) -> Node:
    rule = OPERATIONS[a.op].log
    assert rule
    result: Node = rule(a, *a.args)
    return result if _sign(a) else spelt(result, "log", [a], {})


def _complement(one: Node, a: Node) -> Node | None:
    row = one.equals(1) and OPERATIONS.get(a.op)
    return row.complement(a, *a.args) if row and row.complement else None


def _stable_log(a: Node) -> Node | None:
    if exponent := _exponent_beside_one(a):
        return exponent.call("softplus")
    if _has_stable_log(a):
        return _log_of_magnitude(a)
    if sign := _sign(a):
        return spelt(_log_of_magnitude(a) + sign.call("log"), "log", [a], {})
    if a.op == "where" and all(map(_has_stable_log, a.args[1:])):
        return a.args[0].call("where", *map(_log_of_magnitude, a.args[1:]))
    if a.op == "sum" and a.args[0].op == "exp":
        axis = a.param[0] if a.shape else None
        return spelt(logsumexp(a.args[0].args[0], a.param), "logsumexp", a.args[0].args, {"axis": axis})
    name, args, options = a.graph.spellings.get(a, ("", (), {}))
    if name == "softmax":
        axes = axes_of(args[0], options.get("axis"))
        shifted, _, rest = _shift(args[0], axes)
        return spelt(shifted - spread(rest.call("log1p"), shifted.shape, axes), "log", [a], {})
    return None


def _log_of_elements(a: Node) -> Node | None:
    """The stable logarithm of an array, with the same elements picked from it."""
    picks = []
    while a.op in ("index", "take", "reshape"):
        budget.check()
        picks.append(a)
        a = a.args[0]
    result = _stable_log(a)
    for pick in reversed(picks):
        result = result and a.graph.node(pick.op, (result, *pick.args[1:]), pick.shape, pick.param)
    return result


def _factors(a: Node) -> list[tuple[Node, bool]]:
    """Each with whether it divides. A product is opened only once, since definitions can square it again and again."""
    factors, pending, opened = [], [(a, False)], set()
    while pending:
        node, divides = pending.pop()
        if node.op in ("mul", "div") and node not in opened:
            budget.check()
            opened.add(node)
            pending += [(node.args[1], divides != (node.op == "div")), (node.args[0], divides)]
        else:
            factors.append((node, divides))
    return factors


def _log_of_factors(a: Node) -> Node | None:
    """In a density, the factors that may leave the range of a float become terms: log(normpdf(z)/s)."""
    factors = _factors(a)
    has_gamma = any(_sign(node) for node, _ in factors)
    bases = [node.args[0] if node.op == "pow" else node for node, _ in factors]
    if bases == [a] or not (has_gamma or any(map(_has_stable_log, bases))):
        return _log_of_elements(a)
    total, rest = a.graph.constant(0), a.graph.constant(1)
    for node, divides in factors:
        term, left = _split_factor(node, has_gamma)
        if term:
            total = total - term if divides else total + term
        if left:
            rest = left if rest.equals(1) and not divides else rest.call("div" if divides else "mul", left)
    return spelt(total + (_log_of_elements(rest) or rest.call("log")), "log", [a], {})


def _split_factor(a: Node, has_gamma: bool) -> tuple[Node | None, Node | None]:
    """A term and a factor, such that `a` is exp(term)*factor."""
    if a.op == "exp":
        return a.args[0], None
    if (sign := _sign(a)) or _has_stable_log(a):
        return _log_of_magnitude(a), sign
    if a.op == "pow":
        base, exponent = a.args
        if _has_stable_log(base):
            return exponent * _log_of_magnitude(base), None
        # Beside gamma(k), s^k overflows as well. A power of 0 is 1, also of 0.
        moderate = exponent.op == "constant" and abs(exponent.param) <= MAX_MODERATE_POWER
        if has_gamma and not moderate and not (base.op == "constant" and base.param < 0):
            return exponent.call("chain", base.call("log")), None
    return None, a


def _stable_quotient(top: Node, bottom: Node) -> Node | None:
    if exponent := _exponent_beside_one(bottom):
        if top.op == "exp" and top.args[0] is exponent:
            return exponent.call("sigmoid")
        share = (-exponent).call("sigmoid")
        return share if top.equals(1) else top.call("mul", share)
    if top.op == "exp" and len(top.shape) == 1 and bottom.op == "sum" and bottom.args[0] is top:
        return spelt(softmax(top.args[0], (0,)), "softmax", top.args, {})
    return None


def _stable_power(base: Node, exponent: Node) -> Node | None:
    if base.equals(math.e):
        return exponent.call("exp")
    return _stable_quotient(base.graph.constant(1), base) if exponent.equals(-1) else None


_STABLE_FORMS: dict[str, Callable[..., Node | None]] = {
    "log": _log_of_factors,
    "log1p": lambda a: a.args[0].call("softplus") if a.op == "exp" else None,
    "div": _stable_quotient,
    "pow": _stable_power,
    "sub": _complement,
}


def axes_of(a: Node, axis: int | None) -> Axes:
    rank = len(a.shape)
    if axis is None:
        return tuple(range(rank))
    if not -rank <= axis < rank:
        raise ShapeError(f"{describe_shape(a.shape)} has no axis {axis}")
    return (axis % rank,)


def _shift(a: Node, axes: Axes) -> tuple[Node, Node, Node]:
    """`a` less its largest element; that element; and the sum of the exponentials of the others.

    Leaving the largest out of the sum keeps the digits of the small ones, in value and in slope.
    """
    leader = structure.argmax_mask(a, axes)
    peak = reduce("sum", leader.call("chain", a), axes)
    shifted = (1 - leader) * (a - spread(peak, a.shape, axes))
    return shifted, peak, reduce("sum", (1 - leader) * shifted.call("exp"), axes)


def logsumexp(a: Node, axes: Axes) -> Node:
    _, peak, rest = _shift(a, axes)
    return peak + rest.call("log1p")


def softmax(a: Node, axes: Axes) -> Node:
    shifted, _, rest = _shift(a, axes)
    return shifted.call("exp") / (1 + spread(rest, a.shape, axes))
