"""numexpr's byte code is a private interface, so each installation is checked before it serves."""

import numpy as np

from service.arrays import Array
from service.formula.graph import Graph, Node
from service.formula.operations import OPERATIONS
from service.kernels.assembler import assemble
from service.kernels.fusion import schedule

# Both arguments of each operation, on either side of 0, 1 and each other.
_ARGUMENTS = np.array([[0.3, 1.5, -0.6, 2.0], [1.25, 0.5, 3.0, 2.0]])


class SelfCheckError(Exception):
    """This build of numexpr computes wrong numbers from our programs."""


def check_numexpr() -> None:
    """Compare each operation that numexpr runs with NumPy, at one point and in a batch."""
    graph = Graph(OPERATIONS)
    inputs = [graph.input("a"), graph.input("b"), graph.input("c")]
    arguments = [*_ARGUMENTS, -_ARGUMENTS[1]]
    for op, row in OPERATIONS.items():
        if row.numpy and (row.opcode or row.expand):
            count = len(row.partials)
            with np.errstate(all="ignore"):
                expected = np.array([arguments[0], row.numpy(*arguments[:count])], float)
            _compare(op, inputs, [inputs[0], graph.lower(graph.apply(op, *inputs[:count]))], arguments, expected)


def _compare(op: str, inputs: list[Node], outputs: list[Node], arguments: list[Array], expected: Array) -> None:
    operands = schedule(outputs)
    constants = [node for node in operands if node.op == "constant"]
    nodes = [node for node, args in operands.items() if args]
    program = assemble([*inputs, *constants], nodes, outputs, operands, batched=True)
    for points in (0, slice(None)):
        got = program(*[np.array(argument[points]) for argument in arguments], *[np.array(c.param) for c in constants])
        if not np.allclose(got.ravel(), expected[:, points].ravel(), rtol=1e-12, atol=0, equal_nan=True):
            raise SelfCheckError(
                f"This build of numexpr computes {op} wrongly, so no answer could be trusted. "
                "Install the version in requirements.lock with pip."
            )
