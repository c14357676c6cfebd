"""The functions that a formula can call, and the forms that are rewritten so that they cannot overflow."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from service.arrays import Shape
from service.formula import structure
from service.formula.graph import Node, ShapeError, describe_shape
from service.formula.operations import OPERATIONS
from service.formula.structure import Axes, reduce, spread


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


def _exponent_beside_one(node: Node) -> Node | None:
    """The z of 1 + exp(z)."""
    if node.op == "add":
        for one, other in (node.args, node.args[::-1]):
            if one.equals(1) and other.op == "exp":
                return other.args[0]
    return None


def _stable_log(a: Node) -> Node | None:
    if exponent := _exponent_beside_one(a):
        return exponent.call("softplus")
    if a.op == "sigmoid":
        return -(-a.args[0]).call("softplus")
    if a.op == "sum" and a.args[0].op == "exp":
        axis = a.param[0] if a.shape else None
        return call("logsumexp", [a.args[0].args[0]], {"axis": axis})
    if a.op in ("index", "reshape") and (inner := _stable_log(a.args[0])):
        return a.graph.node(a.op, (inner,), a.shape, a.param)
    name, args, options = a.graph.spellings.get(a, ("", (), {}))
    if name == "softmax":
        axes = _axes(args[0], options.get("axis"))
        shifted, _, rest = _shift(args[0], axes)
        result = shifted - spread(rest.call("log1p"), shifted.shape, axes)
        a.graph.spellings[result] = ("log", [a], {})
        return result
    return None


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
    "log": _stable_log,
    "log1p": lambda a: a.args[0].call("softplus") if a.op == "exp" else None,
    "div": _stable_quotient,
    "pow": _stable_power,
    "sub": lambda a, b: (-b.args[0]).call("sigmoid") if a.equals(1) and b.op == "sigmoid" else None,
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


def _softmax(a: Node, axis: int | None = None) -> Node:
    if len(a.shape) == 2 and axis is None:
        raise ShapeError("softmax of a matrix is ambiguous; add axis=1 for each row, or axis=0 for each column")
    axes = _axes(a, axis)
    shifted, _, rest = _shift(a, axes)
    return shifted.call("exp") / (1 + spread(rest, a.shape, axes))


def _product(a: Node, axes: Axes) -> Node:
    """Multiplied in halves, so that derivatives of any order need no division and pass through zeros."""
    for axis in reversed(axes):
        whole = ((None, None, None),) * axis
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
    if place.op != "index" or values.shape not in ((), place.shape):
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
    # Printed derivatives of array formulas need these four.
    "argmax_mask": Function(lambda a, axis=None: structure.argmax_mask(a, _axes(a, axis)), options=("axis",)),
    "zeros": Function(lambda *sizes: structure.broadcast(sizes[0].graph.constant(0), _shape_from(sizes)), 1, 2),
    "reshape": Function(_reshape, 1, 3),
    "scatter": Function(_scatter, 2, 2),
}


def call(name: str, args: Sequence[Node], options: dict[str, Any]) -> Node:
    function = FUNCTIONS[name]
    result = function.build(*args, **options)
    if function.composite and result.args and all(result.index > arg.index for arg in args):
        result.graph.spellings[result] = (name, args, options)
    return result
