"""The functions that a formula can call."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from service import budget
from service.formula import structure
from service.formula.graph import Node, ShapeError, describe_shape
from service.formula.operations import OPERATIONS
from service.formula.stable import axes_of, elementwise, logsumexp, softmax, spelt
from service.formula.structure import Axes, reduce

# The name under which a list is spelt.
LIST = "[]"
# Of a Bessel function, or of a derivative that is a function of its own.
MAX_ORDER = 100
_NORMAL_KEYWORDS = {"mean": 1, "sd": 2, "loc": 1, "scale": 2}


def is_condition(node: Node) -> bool:
    """Whether it is a comparison, or a chain or product of them."""
    factors, seen = [node], {node}
    for factor in factors:
        if factor.op == "mul":
            budget.check()
            factors += set(factor.args) - seen
            seen.update(factor.args)
        elif factor.op not in ("gt", "ge", "eq", "ne"):
            return False
    return True


def _one_axis(name: str, a: Node, axis: int | None) -> Axes:
    if len(a.shape) == 2 and axis is None:
        raise ShapeError(f"{name} of a matrix is ambiguous; add axis=1 for each row, or axis=0 for each column")
    return axes_of(a, axis)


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
    return spelt(structure.reshape(structure.concatenate(items), (len(items), *shape)), LIST, items, {})


def _log(a: Node, base: Node | None = None) -> Node:
    if not base:
        return elementwise("log", a)
    if base.equals(2) or base.equals(10):
        return elementwise(f"log{base.param:g}", a)
    return elementwise("div", elementwise("log", a), elementwise("log", base))


def _normal_in_r(op: str, x: Node, mean: Node | None = None, deviation: Node | None = None, **options: int) -> Node:
    if options.get("lower.tail", True):
        result = _normal(op, x, mean, deviation)
    else:
        result = _normal(op, -x, mean and -mean, deviation)
    return elementwise("log", result) if options.get("log") or options.get("log.p") else result


def _normal(op: str, x: Node, mean: Node | None = None, deviation: Node | None = None) -> Node:
    """normcdf, normpdf or norminv, with the further arguments of R and MATLAB."""
    if not mean:
        return elementwise(op, x)
    deviation = deviation or x.graph.constant(1)
    # Undefined unless it is positive, as in R, MATLAB and SciPy.
    deviation = deviation.call("add", deviation.call("log").call("mul", 0))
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
        axes = axes_of(a, axis)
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
        name: Function(functools.partial(_normal_in_r, op), 1, 3, options, composite=True, keywords=_NORMAL_KEYWORDS)
        for op, options in {"normcdf": ("log", "log.p", "lower.tail"), "normpdf": ("log",), "norminv": ()}.items()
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
    "logsumexp": _reduction(logsumexp),
    "softmax": Function(
        lambda a, axis=None: softmax(a, _one_axis("softmax", a, axis)), options=("axis",), composite=True
    ),
    "dot": Function(_dot, 2, 2),
    "cumsum": Function(_cumsum, options=("axis",)),
    "diff": Function(_diff, options=("axis",), composite=True),
    "len": Function(_len),
    "length": Function(_length),
    "concat": Function(_concat, 1, math.inf, composite=True),
    "array": Function(lambda a: a),
    # Printed derivatives of array formulas need these four.
    "argmax_mask": Function(lambda a, axis=None: structure.argmax_mask(a, axes_of(a, axis)), options=("axis",)),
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
    return spelt(result, name, args, options) if function.composite else result
