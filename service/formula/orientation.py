"""Refuse a row of data against a column, which broadcasts to a square that nobody asked for."""

from service.errors import RequestError, shorten
from service.formula.cursor import Inputs
from service.formula.graph import Node, walk
from service.formula.operations import OPERATIONS


def refuse_row_against_column(inputs: Inputs) -> None:
    """An axis that the formula makes itself, with an index, `.T` or the like, is taken as meant."""
    from_data = {node for node in inputs.data.values() if _is_line(node)}
    if not from_data:
        return
    as_sent = from_data | set(inputs.variables.values())
    for node in walk(inputs.spans):
        lines = [arg for arg in node.args if arg in as_sent and _is_line(arg)]
        if not lines or not (node.op in OPERATIONS or node.op == "matmul"):
            continue
        if _is_line(node):
            as_sent.add(node)
            from_data.update([node] if from_data.intersection(node.args) else [])
        elif node.op != "matmul" and from_data.intersection(lines) and _cross(lines):
            raise _refusal(node, inputs)


def _is_line(node: Node) -> bool:
    return len(node.shape) == 2 and node.shape.count(1) == 1


def _cross(lines: list[Node]) -> bool:
    return any(line.shape[::-1] == other.shape for line in lines for other in lines)


def _refusal(node: Node, inputs: Inputs) -> RequestError:
    n = node.shape[0]
    # A node inside a rewritten form has no place of its own; the next that was written holds it.
    written = min((other for other in inputs.spans if other.index >= node.index), key=lambda other: other.index)
    text, start, stop = inputs.spans[written]
    detail = (
        f"In {shorten(text.source[start:stop])}: a 1 x {n} row with a {n} x 1 column would make a {n} x {n} matrix. "
        "Send both as flat lists, or write row[:, :] to ask for the matrix."
    )
    return RequestError("shape", detail, text.pointer, start)
