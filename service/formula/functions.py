"""The functions that a formula can call, and the forms that are rewritten so that they cannot overflow."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from service.arrays import Shape
from service.formula import structure
from service.formula.graph import Node, ShapeError, describe_shape
from service.formula.operations import OPERATIONS
from service.formula.structure import Axes, reduce, spread

# The name under which a list is spelt.
LIST = "[]"
# Of a Bessel function, or of a derivative that is a function of its own.
MAX_ORDER = 100
_NORMAL_KEYWORDS = {"mean": 1, "sd": 2, "loc": 1, "scale": 2}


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


def is_condition(node: Node) -> bool:
    """Whether it is a comparison, or a chain or product of them."""
    factors, seen = [node], {node}
    for factor in factors:
        if factor.op == "mul":
            factors += set(factor.args) - seen
            seen.update(factor.args)
        elif factor.op not in ("gt", "ge", "eq", "ne"):
            return False
    return True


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


def _complement(one: Node, a: Node) -> Node | None:
    row = one.equals(1) and OPERATIONS.get(a.op)
    return row.complement(a, *a.args) if row and row.complement else None


def _stable_log(a: Node) -> Node | None:
    if exponent := _exponent_beside_one(a):
        return exponent.call("softplus")
    if (row := OPERATIONS.get(a.op)) and row.log:
        return _spelt(row.log(a, *a.args), "log", [a], {})
    if a.op == "sum" and a.args[0].op == "exp":
        axis = a.param[0] if a.shape else None
        return call("logsumexp", [a.args[0].args[0]], {"axis": axis})
    name, args, options = a.graph.spellings.get(a, ("", (), {}))
    if name == "softmax":
        axes = _axes(args[0], options.get("axis"))
        shifted, _, rest = _shift(args[0], axes)
        return _spelt(shifted - spread(rest.call("log1p"), shifted.shape, axes), "log", [a], {})
    return None


def _log_of_elements(a: Node) -> Node | None:
    """The stable logarithm of an array, with the same elements picked from it."""
    picks = []
    while a.op in ("index", "take", "reshape"):
        picks.append(a)
        a = a.args[0]
    result = _stable_log(a)
    for pick in reversed(picks):
        result = result and a.graph.node(pick.op, (result, *pick.args[1:]), pick.shape, pick.param)
    return result


def _log_of_factors(a: Node) -> Node | None:
    """A positive factor that may underflow, as in log(normpdf(z)/s), becomes a term of its own."""
    splits = []
    while a.op in ("mul", "div") and any(map(_has_stable_log, a.args)):
        side = int(_has_stable_log(a.args[1]))
        splits.append((a, side))
        a = a.args[1 - side]
    result = _log_of_elements(a)
    for node, side in reversed(splits):
        terms = (result or a.call("log"), elementwise("log", node.args[side]))
        result = a.graph.apply("add" if node.op == "mul" else "sub", *(terms if side else terms[::-1]))
    return result


def _stable_quotient(top: Node, bottom: Node) -> Node | None:
    if exponent := _exponent_beside_one(bottom):
        if top.op == "exp" and top.args[0] is exponent:
            return exponent.call("sigmoid")
        share = (-exponent).call("sigmoid")
        return share if top.equals(1) else top.call("mul", share)
    if top.op == "exp" and len(top.shape) == 1 and bottom.op == "sum" and bottom.args[0] is top:
        return call("softmax", top.args, {})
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


def _axes(a: Node, axis: int | None) -> Axes:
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


def _logsumexp(a: Node, axes: Axes) -> Node:
    _, peak, rest = _shift(a, axes)
    return peak + rest.call("log1p")


def _one_axis(name: str, a: Node, axis: int | None) -> Axes:
    if len(a.shape) == 2 and axis is None:
        raise ShapeError(f"{name} of a matrix is ambiguous; add axis=1 for each row, or axis=0 for each column")
    return _axes(a, axis)


def _cumsum(a: Node, axis: int | None = None) -> Node:
    axes = _one_axis("cumsum", a, axis)
    return structure.cumsum(a, *axes) if axes else a


def _diff(a: Node, axis: int | None = None) -> Node:
    axes = _one_axis("diff", a, axis)
    if not axes or a.shape[axes[0]] < 2:
        raise ShapeError("diff gives the differences of an array of two or more; for a derivative, use /derivative")
    whole = (structure.WHOLE,) * axes[0]
    return structure.index(a, (*whole, (1, None, None))).call("sub", structure.index(a, (*whole, (None, -1, None))))


def _len(a: Node) -> Node:
    if not a.shape:
        raise ShapeError("a number has no length")
    return a.graph.constant(a.shape[0])


def _length(a: Node) -> Node:
    if len(a.shape) == 2:
        raise ShapeError("R and MATLAB differ on the length of a matrix; write len(W) for its rows")
    return a.graph.constant(a.size)


def _concat(*parts: Node) -> Node:
    if any(len(part.shape) == 2 for part in parts):
        raise ShapeError("concat joins numbers and vectors; reshape a matrix to a vector first")
    return structure.concatenate(parts)


def make_list(items: Sequence[Node]) -> Node:
    """Numbers as a vector, or vectors as the rows of a matrix."""
    shape = items[0].shape
    if len(shape) == 2 or any(item.shape != shape for item in items):
        raise ShapeError("a list holds numbers, or vectors of one length; write concat(a, b) to join them end to end")
    return _spelt(structure.reshape(structure.concatenate(items), (len(items), *shape)), LIST, items, {})


def _log(a: Node, base: Node | None = None) -> Node:
    if not base:
        return elementwise("log", a)
    if base.equals(2) or base.equals(10):
        return elementwise(f"log{base.param:g}", a)
    return elementwise("div", elementwise("log", a), elementwise("log", base))


def _normal(op: str, x: Node, mean: Node | None = None, deviation: Node | None = None, *, log: bool = False) -> Node:
    """normcdf, normpdf or norminv, with the further arguments of R and MATLAB."""
    if log:
        return elementwise("log", _normal(op, x, mean, deviation))
    if not mean:
        return elementwise(op, x)
    deviation = deviation or x.graph.constant(1)
    if op == "norminv":
        return elementwise("add", mean, elementwise("mul", deviation, elementwise(op, x)))
    standard = elementwise(op, elementwise("div", elementwise("sub", x, mean), deviation))
    return elementwise("div", standard, deviation) if op == "normpdf" else standard


def _normal_in_spreadsheet(x: Node, *others: Node) -> Node:
    """NORM.DIST and NORM.S.DIST, whose last argument chooses the distribution or the density."""
    *parameters, cumulative = others or [x.graph.constant(1)]
    if cumulative.op != "constant" or len(parameters) == 1:
        raise ShapeError("the last argument must be TRUE or FALSE")
    return _normal("normcdf" if cumulative.param else "normpdf", x, *parameters)


def _with_orders(op: str, orders: slice, lowest: int = 0) -> "Function":
    def build(*args: Node) -> Node:
        if not all(order.op == "constant" and order.param in range(lowest, MAX_ORDER + 1) for order in args[orders]):
            raise ShapeError(
                f"the order of {op} must be a whole number from {lowest} to {MAX_ORDER}, written in the formula"
            )
        return elementwise(op, *args)

    return Function(build, len(OPERATIONS[op].partials), len(OPERATIONS[op].partials))


def _truth(a: Node) -> Node:
    return a if is_condition(a) else a.call("ne", 0)


def _softmax(a: Node, axis: int | None = None) -> Node:
    axes = _one_axis("softmax", a, axis)
    shifted, _, rest = _shift(a, axes)
    return shifted.call("exp") / (1 + spread(rest, a.shape, axes))


def _product(a: Node, axes: Axes) -> Node:
    """Multiplied in halves, so that derivatives of any order need no division and pass through zeros."""
    for axis in reversed(axes):
        whole = (structure.WHOLE,) * axis
        leftovers = []
        while a.shape[axis] > 1:
            half, odd = divmod(a.shape[axis], 2)
            if odd:
                leftovers.append(structure.index(a, (*whole, -1)))
            low, high = ((*whole, (start, start + half, None)) for start in (0, half))
            a = structure.index(a, low) * structure.index(a, high)
        a = functools.reduce(Node.__mul__, leftovers, structure.index(a, (*whole, 0)))
    return a


def _mean(a: Node, axes: Axes) -> Node:
    return reduce("sum", a, axes) / math.prod(a.shape[axis] for axis in axes)


def _dot(a: Node, b: Node) -> Node:
    return structure.matmul(a, b) if a.shape and b.shape else elementwise("mul", a, b)


def _shape_from(lengths: Sequence[Node]) -> tuple[int, ...]:
    if not all(length.op == "constant" and length.param.is_integer() and length.param > 0 for length in lengths):
        raise ShapeError("lengths must be positive whole numbers, written in the formula")
    return tuple(int(length.param) for length in lengths)


def _reshape(a: Node, *lengths: Node) -> Node:
    shape = _shape_from(lengths)
    if math.prod(shape) != a.size:
        raise ShapeError(f"{describe_shape(a.shape)} does not fill {describe_shape(shape)}")
    return structure.reshape(a, shape)


def _scatter(values: Node, place: Node) -> Node:
    if place.op not in ("index", "take") or values.shape not in ((), place.shape):
        raise ShapeError("scatter takes values and an index of their shape, as in scatter(v, x[1:])")
    return structure.scatter(values, place)


@dataclass(frozen=True)
class Function:
    build: Callable[..., Node]
    fewest: int = 1
    most: float = 1
    options: tuple[str, ...] = ()
    # Built from several nodes, and printed by its name all the same.
    composite: bool = False
    # The names that R or SciPy give its arguments, with their positions.
    keywords: Mapping[str, int] = field(default_factory=dict)


def _reduction(body: str | Callable[[Node, Axes], Node], pairwise: str = "") -> Function:
    def build(a: Node, *others: Node, axis: int | None = None, keepdims: bool = False) -> Node:
        if others:
            if axis is not None or keepdims:
                raise ShapeError("axis= and keepdims= go with a single array")
            return functools.reduce(functools.partial(elementwise, pairwise), others, a)
        axes = _axes(a, axis)
        result = reduce(body, a, axes) if isinstance(body, str) else body(a, axes)
        return structure.reshape(result, structure.kept_shape(a.shape, axes)) if keepdims else result

    return Function(build, 1, math.inf if pairwise else 1, ("axis", "keepdims"), not isinstance(body, str))


FUNCTIONS: dict[str, Function] = {
    **{
        name: Function(functools.partial(elementwise, op), len(row.partials), len(row.partials))
        for op, row in OPERATIONS.items()
        for name in row.names
    },
    **{
        name: Function(functools.partial(_normal, op), 1, 3, ("log",) * (op != "norminv"), keywords=_NORMAL_KEYWORDS)
        for op in ("normcdf", "normpdf", "norminv")
        for name in OPERATIONS[op].names
    },
    "normsdist": Function(_normal_in_spreadsheet, 1, 2),
    "normdist": Function(_normal_in_spreadsheet, 4, 4),
    "polygamma": _with_orders("polygamma", slice(1)),
    "jv": _with_orders("jv", slice(1), -MAX_ORDER),
    "iv": _with_orders("iv", slice(1), -MAX_ORDER),
    "voigt_derivative": _with_orders("voigt_derivative", slice(3, 5)),
    "log": Function(_log, 1, 2, keywords={"base": 1}),
    "and": Function(
        lambda *tests: functools.reduce(functools.partial(elementwise, "mul"), map(_truth, tests)), 2, math.inf
    ),
    "or": Function(
        lambda *tests: functools.reduce(functools.partial(elementwise, "maximum"), map(_truth, tests)), 2, math.inf
    ),
    "not": Function(lambda a: a.call("eq", 0)),
    "square": Function(lambda a: a**2),
    "relu": Function(lambda a: a.call("maximum", 0), composite=True),
    "clip": Function(
        lambda a, low, high: elementwise("minimum", elementwise("maximum", a, low), high), 3, 3, composite=True
    ),
    "sum": _reduction("sum"),
    "mean": _reduction(_mean),
    "prod": _reduction(_product),
    "max": _reduction("max", pairwise="maximum"),
    "min": _reduction("min", pairwise="minimum"),
    "norm": _reduction("norm"),
    "logsumexp": _reduction(_logsumexp),
    "softmax": Function(_softmax, options=("axis",), composite=True),
    "dot": Function(_dot, 2, 2),
    "cumsum": Function(_cumsum, options=("axis",)),
    "diff": Function(_diff, options=("axis",), composite=True),
    "len": Function(_len),
    "length": Function(_length),
    "concat": Function(_concat, 1, math.inf, composite=True),
    "array": Function(lambda a: a),
    # Printed derivatives of array formulas need these four.
    "argmax_mask": Function(lambda a, axis=None: structure.argmax_mask(a, _axes(a, axis)), options=("axis",)),
    "zeros": Function(lambda *sizes: structure.broadcast(sizes[0].graph.constant(0), _shape_from(sizes)), 1, 2),
    "reshape": Function(_reshape, 1, 3),
    "scatter": Function(_scatter, 2, 2),
}
# As spreadsheets, R and textbooks call them.
_OTHER_NAMES = {
    **{"if": "where", "ifelse": "where", "pmax": "maximum", "pmin": "minimum", "plogis": "sigmoid"},
    **{"average": "mean", "product": "prod", "log_2": "log2", "log_10": "log10", "log_e": "ln"},
}
FUNCTIONS |= {other: FUNCTIONS[name] for other, name in _OTHER_NAMES.items()}


def call(name: str, args: Sequence[Node], options: dict[str, Any]) -> Node:
    function = FUNCTIONS[name]
    result = function.build(*args, **options)
    return _spelt(result, name, args, options) if function.composite else result


def _spelt(result: Node, name: str, args: Sequence[Node], options: dict[str, Any]) -> Node:
    """Have it printed as this call. One that was made before its arguments keeps its own form."""
    if result.args and all(result.index > arg.index for arg in args):
        result.graph.spellings[result] = (name, args, options)
    return result
