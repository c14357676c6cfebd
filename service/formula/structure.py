"""Operations that move or reduce the elements of arrays. NumPy runs these.

A batch of points is one more axis at the end, which leaves axis numbers, indices and broadcasting as they are.
Every kernel here accepts that axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.arrays import Array, Shape
from service.formula import lookup
from service.formula.graph import Node, Rule, ShapeError, broadcast_shapes, describe_shape
from service.limits import enforce

SHORT_ROW = 32

Axes = tuple[int, ...]
# An index with each slice as (start, stop, step), since slices cannot be hashed before Python 3.12.
KeyPart = int | tuple[int | None, int | None, int | None] | None
Key = tuple[KeyPart, ...]
WHOLE: KeyPart = (None, None, None)


def numpy_key(key: Key) -> tuple[Any, ...]:
    return tuple(slice(*part) if isinstance(part, tuple) else part for part in key)


def broadcast(a: Node, shape: Shape) -> Node:
    return a if a.shape == shape else a.graph.node("broadcast", (a,), shape)


def reshape(a: Node, shape: Shape) -> Node:
    return a if a.shape == shape else a.graph.node("reshape", (a,), shape)


def transpose(a: Node) -> Node:
    if a.op == "transpose":
        return a.args[0]
    return a.graph.node("transpose", (a,), a.shape[::-1]) if len(a.shape) == 2 else a


def index(a: Node, key: Key) -> Node:
    try:
        shape = np.broadcast_to(0, a.shape)[numpy_key(key)].shape
    except (IndexError, ValueError, OverflowError):
        raise ShapeError(f"this index does not fit {describe_shape(a.shape)}; indices count from 0") from None
    if 0 in shape:
        raise ShapeError(f"this slice of {describe_shape(a.shape)} is empty")
    if len(shape) > 2:
        raise ShapeError("an array has at most two axes")
    return a.graph.node("index", (a,), shape, key)


def select(a: Node, parts: Sequence[KeyPart | Node]) -> Node:
    """NumPy's a[...], where a part may also be data."""
    arrays = [part for part in parts if isinstance(part, Node)]
    picked = tuple(WHOLE if isinstance(part, Node) else part for part in parts)
    if not arrays:
        return index(a, picked)
    if None in parts:
        raise ShapeError("an index of data cannot stand beside None; index twice, as in a[g][:, None]")
    if len(parts) > len(a.shape) or set(picked) != {WHOLE}:
        a = index(a, picked)
    by_column = isinstance(parts[0], tuple)
    result = _take(transpose(a) if by_column else a, arrays)
    return transpose(result) if by_column else result


def _take(a: Node, arrays: Sequence[Node]) -> Node:
    shape = broadcast_shapes(arrays[0].shape, arrays[-1].shape) + a.shape[len(arrays) :]
    if len(shape) > 2:
        raise ShapeError("an array has at most two axes")
    indices = [
        a.graph.node("indices", (array,), array.shape, length) for array, length in zip(arrays, a.shape, strict=False)
    ]
    return a.graph.node("take", (a, *indices), shape)


def scatter(values: Node, place: Node) -> Node:
    """Zeros shaped like the array that `place` indexes, with `values` added at that index."""
    array, *indices = place.args
    op = "accumulate" if indices else "scatter"
    return values.graph.node(op, (broadcast(values, place.shape), *indices), array.shape, place.param)


def concatenate(parts: Sequence[Node]) -> Node:
    """Numbers and vectors as one vector. Each half is placed among zeros, so the work is n log n."""
    if len(parts) == 1:
        return reshape(parts[0], (parts[0].size,))
    middle = len(parts) // 2
    low, high = (half[0] if len(half) == 1 else concatenate(half) for half in (parts[:middle], parts[middle:]))
    graph, shape = low.graph, (low.size + high.size,)
    first = graph.node("scatter", (low,), shape, ((None, low.size, None) if low.shape else 0,))
    second = graph.node("scatter", (high,), shape, ((low.size, None, None) if high.shape else low.size,))
    return graph.apply("add", first, second)


def cumsum(a: Node, axis: int) -> Node:
    return a.graph.node("cumsum", (a,), a.shape, (axis,))


def _cumsum_from_the_end(node: Node, g: Node) -> Node:
    (axis,) = node.param
    backwards = (*(WHOLE,) * axis, (None, None, -1))
    return index(cumsum(index(g, backwards), axis), backwards)


def reduce(op: str, a: Node, axes: Axes) -> Node:
    if not axes:
        return a.call("abs") if op == "norm" else a
    shape = tuple(length for axis, length in enumerate(a.shape) if axis not in axes)
    return a.graph.node(op, (a,), shape, axes)


def total(a: Node) -> Node:
    return reduce("sum", a, tuple(range(len(a.shape))))


def spread(reduced: Node, shape: Shape, axes: Axes) -> Node:
    """A reduction's result, shaped to broadcast against the array that it came from."""
    return reshape(reduced, (reduced.size, 1)) if len(shape) == 2 and axes == (1,) and reduced.shape else reduced


def sum_to(a: Node, full: Shape, shape: Shape) -> Node:
    """Undo the broadcasting of `shape` to `full`."""
    if shape == full:
        return a
    padded = (1,) * (len(full) - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(full) if padded[axis] != length or not shape)
    return reshape(reduce("sum", broadcast(a, full), axes), shape)


def matmul(a: Node, b: Node) -> Node:
    if not a.shape or not b.shape or a.shape[-1] != b.shape[0]:
        raise ShapeError(
            f"{describe_shape(a.shape)} and {describe_shape(b.shape)} have no matrix product; "
            "the inner lengths must agree, and * multiplies element by element"
        )
    enforce("max_multiplications", a.size * b.size // b.shape[0], "/function")
    return a.graph.node("matmul", (a, b), a.shape[:-1] + b.shape[1:])


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def _outer(a: Node, b: Node) -> Node:
    return matmul(reshape(a, (a.size, 1)), reshape(b, (1, b.size)))


def _matmul_left(node: Node, g: Node) -> Node:
    a, b = node.args
    if len(b.shape) == 2:
        return matmul(g, transpose(b))
    return _outer(g, b) if len(a.shape) == 2 else g * b


def _matmul_right(node: Node, g: Node) -> Node:
    a, b = node.args
    if len(a.shape) == 2:
        return matmul(transpose(a), g)
    return _outer(a, g) if len(b.shape) == 2 else g * a


def _matmul_kernel(node: Node, left_batched: bool, right_batched: bool) -> Rule:
    left_rank, right_rank = (len(arg.shape) for arg in node.args)
    if not left_batched and (right_rank == 1 or not right_batched):
        return np.matmul
    if not left_batched:
        return lambda a, b: np.tensordot(a, b, 1)
    if not right_batched:
        return lambda a, b: b.T @ a
    left, right = "ij"[2 - left_rank :], "jk"[:right_rank]
    subscripts = f"{left}z,{right}z->{left[:-1]}{right[1:]}z"
    return lambda a, b: np.einsum(subscripts, a, b)


def _placing_kernel(node: Node, batched: bool) -> Rule:
    key = numpy_key(node.param) if node.op == "scatter" else ...

    def place(a: Array) -> Array:
        out = np.zeros(node.shape + a.shape[-1:] if batched else node.shape)
        out[key] = a
        return out

    return place


def _index_kernel(node: Node, _: bool) -> Rule:
    key = numpy_key(node.param)
    return lambda a: a[key]


def _norm(a: Array, axes: Axes) -> Any:
    plain = np.sqrt(np.add.reduce(a * a, axes))
    if np.all((plain > 1e-140) & (plain < 1e140)):
        return plain
    # The squares left the range of a float.
    peak = np.maximum.reduce(np.abs(a), axes, keepdims=True)
    peak = np.where((peak > 0) & np.isfinite(peak), peak, 1.0)
    return np.sqrt(np.add.reduce((a / peak) ** 2, axes)) * peak.squeeze(axes)


def argmax_mask(a: Node, axes: Axes) -> Node:
    """1 at the first largest element along the axes, else 0. It counts as a constant, with no corner."""
    return a.graph.node("argmax_mask", (a,), a.shape, axes) if axes else a.graph.constant(1)


def _argmax_mask(a: Array, axes: Axes) -> Array:
    rows = a.reshape(-1, *a.shape[2:]) if len(axes) == 2 else a
    mask = np.zeros(rows.shape)
    np.put_along_axis(mask, rows.argmax(axes[0], keepdims=True), 1, axes[0])
    return mask.reshape(a.shape)


def _attained(out: Node, a: Node) -> Node:
    return a.call("eq", spread(out, a.shape, out.param))


def _extreme_weights(out: Node, a: Node) -> Node:
    attained = _attained(out, a)
    return attained / spread(reduce("sum", attained, out.param), a.shape, out.param)


def _extreme_ties(out: Node, a: Node) -> Node:
    attained = _attained(out, a)
    tied = spread(reduce("sum", attained, out.param), a.shape, out.param).call("gt", 1)
    return (attained * tied).call("where", a - spread(out, a.shape, out.param), 1)


@dataclass(frozen=True)
class Structure:
    # Takes the node and, for each argument, whether it has the batch axis; returns the NumPy function.
    kernel: Callable[..., Rule]
    # For an operation that is linear in each argument: its transpose, from the node and the result's adjoint.
    transposes: tuple[Callable[[Node, Node], Node], ...] = ()
    # For any other reduction: the partial derivative by each element. With neither, it counts as constant.
    weights: Rule | None = None
    corner: Rule | None = None
    singular: Rule | None = None
    polynomial: bool = True


def _reducing(function: Rule) -> Callable[..., Rule]:
    return lambda node, _: lambda a: function(a, node.param)


def _sum_kernel(node: Node, batched: bool) -> Rule:
    shape = node.args[0].shape
    if node.param == (1,) and shape[1] <= SHORT_ROW:
        # Along short rows this is several times faster, and pairwise summation has nothing to add.
        return lambda a: np.einsum("ij...->i...", a)
    if batched and len(shape) == 1:
        # Three times as fast on a narrow batch; down a column, neither way sums pairwise.
        return lambda a: np.einsum("ij->j", a)
    return lambda a: np.add.reduce(a, node.param)


STRUCTURES: dict[str, Structure] = {
    "broadcast": Structure(_placing_kernel, (lambda node, g: sum_to(g, node.shape, node.args[0].shape),)),
    "reshape": Structure(
        lambda node, batched: lambda a: np.reshape(a, node.shape + a.shape[-1:] if batched else node.shape),
        (lambda node, g: reshape(g, node.args[0].shape),),
    ),
    "transpose": Structure(lambda *_: lambda a: a.swapaxes(0, 1), (lambda _, g: transpose(g),)),
    "index": Structure(_index_kernel, (lambda node, g: scatter(g, node),)),
    "scatter": Structure(_placing_kernel, (lambda node, g: index(g, node.param),)),
    "indices": Structure(lookup.indices_kernel),
    "take": Structure(lookup.take_kernel, (lambda node, g: scatter(g, node),)),
    "accumulate": Structure(
        lookup.accumulate_kernel, (lambda node, g: g.graph.node("take", (g, *node.args[1:]), node.args[0].shape),)
    ),
    "cumsum": Structure(lambda node, _: lambda a: np.cumsum(a, node.param[0]), (_cumsum_from_the_end,)),
    "matmul": Structure(_matmul_kernel, (_matmul_left, _matmul_right)),
    "sum": Structure(_sum_kernel, (lambda node, g: spread(g, node.args[0].shape, node.param),)),
    "max": Structure(_reducing(np.maximum.reduce), weights=_extreme_weights, corner=_extreme_ties),
    "min": Structure(_reducing(np.minimum.reduce), weights=_extreme_weights, corner=_extreme_ties),
    "norm": Structure(
        _reducing(_norm),
        weights=lambda out, a: a / spread(out, a.shape, out.param),
        singular=lambda out, _: out,
        polynomial=False,
    ),
    "argmax_mask": Structure(_reducing(_argmax_mask)),
}
