"""Copies of a model's graph that read other inputs: scalars for its vector parameters, or other rows of data."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from service.formula import structure
from service.formula.graph import Node, walk
from service.formula.operations import OPERATIONS

_WHOLE_AXIS = (None, None, None)
_REDUCTIONS = ("sum", "max", "min", "norm")


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Each replacement has the shape of the node that it replaces, or the node is only used element by element."""
    copies = dict(replacements)
    for node in walk(roots):
        if node not in copies:
            args = tuple([copies[arg] for arg in node.args])
            if args == node.args:
                copies[node] = node
            elif node.op in OPERATIONS:
                copies[node] = node.graph.apply(node.op, *args)
            else:
                copies[node] = node.graph.node(node.op, args, node.shape, node.param)
    return [copies[root] for root in roots]


def from_scalars(roots: Sequence[Node], elements: Mapping[Node, list[Node]]) -> dict[Node, Node]:
    """Replacements that build each array from its elements, so that `p[0]` is as plain as `a`."""
    replacements = {}
    for array, scalars in elements.items():
        places = [structure.index(array, place) for place in np.ndindex(array.shape)]
        replacements[array] = functools.reduce(Node.__add__, map(structure.scatter, scalars, places))
    for node in walk(roots):
        if node.op == "index" and not node.shape and node.args[0] in elements:
            position = np.arange(node.args[0].size).reshape(node.args[0].shape)[structure.numpy_key(node.param)]
            replacements[node] = elements[node.args[0]][position]
    return replacements


def on_other_rows(roots: Sequence[Node], columns: Mapping[Node, Node]) -> list[Node] | None:
    """`roots` for other columns; None if a row depends on its neighbours.

    A summary such as `mean(x)` or `x[0]` goes on reading the old columns, since it is part of what was fitted.
    """
    copies: dict[Node, Node | None] = dict(columns)
    rows = next(iter(columns.values())).shape[0]
    for node in walk(roots):
        moved = [arg in copies for arg in node.args]
        if not any(moved) or not node.shape or (node.op in _REDUCTIONS and 0 in node.param):
            continue
        args = [copy for arg in node.args if (copy := copies.get(arg, arg))]
        if len(args) < len(moved) or not _acts_on_each_row(node, moved):
            copies[node] = None
        elif node.op in OPERATIONS:
            copies[node] = node.graph.apply(node.op, *args)
        else:
            copies[node] = node.graph.node(node.op, tuple(args), (rows, *node.shape[1:]), node.param)
    found = [copy for root in roots if (copy := copies.get(root, root))]
    return found if len(found) == len(roots) else None


def _acts_on_each_row(node: Node, has_rows: list[bool]) -> bool:
    if node.op in OPERATIONS:
        spanning = [len(arg.shape) == len(node.shape) and arg.shape[0] == node.shape[0] for arg in node.args]
        return spanning == has_rows or node.shape[0] == 1
    if node.op == "matmul":
        return has_rows == [True, False] and len(node.args[0].shape) == 2
    if node.op == "index":
        return bool(node.param[0] == _WHOLE_AXIS)
    if node.op == "reshape":
        return node.shape[0] == node.args[0].shape[0]
    if node.op == "take":
        return not has_rows[0] and all(has_rows[1:])
    return node.op in (*_REDUCTIONS, "indices")
