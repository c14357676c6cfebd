"""Write out a formula over short arrays element by element, so that each number has an error bound of its own."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from service.formula.graph import Node, walk
from service.formula.operations import OPERATIONS
from service.formula.structure import STRUCTURES


def scalarise(root: Node, elements: Mapping[Node, list[Node]]) -> Node | None:
    """`root` in terms of the given elements of its inputs; None if it needs an operation on whole arrays."""
    graph = root.graph
    values: dict[Node, Any] = {}
    for node in walk([root]):
        args = [values[arg] for arg in node.args]
        result: Any
        if not args:
            result = np.array(elements.get(node, [node]), object).reshape(node.shape)
        elif node.op in OPERATIONS:
            result = np.frompyfunc(functools.partial(graph.apply, node.op), len(args), 1)(*args)
        elif node.op == "sum":
            result = np.frompyfunc(functools.partial(graph.apply, "add"), 2, 1).reduce(_flat(args[0], node), 0)
        elif node.op in ("index", "reshape", "transpose"):
            result = STRUCTURES[node.op].kernel(node, False)(args[0])
        elif node.op == "matmul":
            result = args[0] @ args[1]
        else:
            return None
        values[node] = np.asarray(result, object)
    scalar: Node = values[root].item()
    return scalar


def _flat(array: Any, node: Node) -> Any:
    """The array with the axis to sum over first."""
    return np.moveaxis(array, node.param[0], 0) if node.shape else array.ravel()
