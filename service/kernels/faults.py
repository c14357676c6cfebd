"""Find the sub-expression that makes a formula's value infinite or NaN."""

from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.errors import shorten
from service.formula.graph import Node, walk
from service.formula.layout import subscript
from service.formula.operations import OPERATIONS
from service.formula.structure import numpy_key
from service.formula.texts import Text
from service.kernels.evaluator import Evaluator


@dataclass(frozen=True)
class Fault:
    overflow: bool  # otherwise, the point is outside the domain
    description: str
    position: int | None
    pointer: str  # of the text that the position is in


def find_fault(evaluator: Evaluator, x: Array, root: Node | None = None, rows: Array | None = None) -> Fault:
    """Why `root`, by default the function, is not finite at `x`. `rows` numbers the elements as in a table."""
    compiled = evaluator.compiled
    root = root or compiled.root
    nodes = walk([root])
    flat = evaluator.routine(("every node", root), lambda: nodes)(x)
    ends = np.cumsum([node.size for node in nodes]).tolist()
    values = {node: flat[end - node.size : end].reshape(node.shape) for node, end in zip(nodes, ends, strict=True)}

    node, element = root, int(np.argmin(np.isfinite(values[root])))
    written, written_element = node, element
    while True:
        if node in compiled.spans:
            written, written_element = node, element
        cause = next((pair for pair in _sources(node, element, values) if not np.isfinite(_at(values, *pair))), None)
        if cause is None:
            break
        node, element = cause

    arguments = [_at(values, *pair) for pair in _sources(node, element, values)] if node.op in OPERATIONS else []
    # A pole is met at an argument of 0, or at a whole number up to 1; any other infinity is a number too large.
    integral = node.op not in ("div", "pow") and any(argument <= 1 and argument.is_integer() for argument in arguments)
    at_pole = node.op in OPERATIONS and OPERATIONS[node.op].singular and (0 in arguments or integral)
    overflow = node.op not in OPERATIONS or bool(np.isinf(_at(values, node, element)) and not at_pole)
    whole = Text(compiled.source, next(iter(compiled.outputs), "/function"))
    text, start, stop = compiled.spans.get(written, (whole, 0, len(whole.source)))
    where = f" in element {subscript(written_element, written.shape)}" if written.shape else ""
    if rows is not None and written.shape == rows.shape:
        where = f" in row {rows[written_element]}, counting from 0"
    what = "overflows" if overflow else "is undefined"
    given = " and ".join(f"{argument:.6g}" for argument in arguments)
    operands = f" (given {given})" if given and written is node else ""
    return Fault(overflow, f"{shorten(text.source[start:stop], 80)} {what}{where}{operands}", start, text.pointer)


def _at(values: dict[Node, Array], node: Node, element: int) -> float:
    return float(values[node].flat[element])


def _sources(node: Node, element: int, values: dict[Node, Array]) -> list[tuple[Node, int]]:
    """The arguments, each with the element that is likeliest to have spoilt this one."""
    if node.op in OPERATIONS:
        sources = [(arg, int(np.broadcast_to(_positions(arg), node.shape).flat[element])) for arg in node.args]
        if node.op == "where":
            return [sources[1 if _at(values, *sources[0]) else 2]]
        return sources
    if node.op == "index":
        return [(node.args[0], int(_positions(node.args[0])[numpy_key(node.param)].flat[element]))]
    return [(arg, int(np.argmin(np.isfinite(values[arg])))) for arg in node.args]


def _positions(node: Node) -> Array:
    return np.arange(node.size).reshape(node.shape)
