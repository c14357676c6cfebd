"""Kernels for `a[g]`, where the index is data. A batch axis is last, and indices never have one."""

import math

import numpy as np

from service.arrays import Array
from service.errors import RequestError, pointer_to, shorten
from service.formula.graph import Node, Rule, walk
from service.formula.layout import subscript


def indices_kernel(node: Node, _: bool) -> Rule:
    """Data as integers below `node.param`. The graph knows no values, so each request's are checked here."""

    def checked(values: Array) -> Array:
        values = np.asarray(values)
        bad = ~((values >= 0) & (values < node.param) & (values == np.floor(values)))
        if bad.any():
            raise _bad_index(node, values, int(bad.argmax()))
        return values.astype(np.intp)

    return checked


def _bad_index(node: Node, values: Array, element: int) -> RequestError:
    written, length = node.args[0], node.param
    source = next((part.param for part in walk([written]) if part.op == "input"), None)
    name = shorten(written.param) if written.op == "input" else f"an index made from {shorten(source or 'a list')}"
    where = f" in element {subscript(element, values.shape)}" if values.shape else ""
    detail = (
        f"An index must be a whole number from 0 to {length - 1}, but {name} holds {values.flat[element]:.15g}{where}."
    )
    if values.min() >= 1 and values.max() == length and values.flat[element] == length:
        detail += " If it counts from 1, subtract 1 from it."
    elif values.flat[element] >= length:
        detail += f" The array that it indexes has a length of {length}."
    return RequestError("bad_index", detail, pointer_to("/data", source) if source else "/function")


def take_kernel(node: Node, *_: bool) -> Rule:
    if len(node.args) == 2:
        return lambda a, rows: np.take(a, rows, 0)
    return lambda a, rows, columns: a[rows, columns]


def accumulate_kernel(node: Node, *_: bool) -> Rule:
    """The transpose of `take`: values with equal indices add up. `bincount` is several times as fast as `add.at`."""
    indexed = node.shape[: len(node.args) - 1]

    def accumulate(values: Array, *indices: Array) -> Array:
        cells = np.asarray(indices[0] if len(indices) == 1 else np.ravel_multi_index(indices, indexed))
        rest = np.shape(values)[cells.ndim :]
        if rest:
            cells = cells[..., None] * math.prod(rest) + np.arange(math.prod(rest))
        return np.bincount(cells.ravel(), np.ravel(values), math.prod(indexed + rest)).reshape(indexed + rest)

    return accumulate
