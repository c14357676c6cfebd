"""A short formula of scalars as one numexpr program, for a point or a short batch alike.

It needs no plan, which would take longer to make than all else in a small request.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.arrays import Array
from service.formula.graph import Node
from service.kernels.assembler import ENCODERS, Operands, Program, TooLargeError, assemble

# Each output is a lane that repeats all of the work, and a program cannot be interrupted.
MAX_OUTPUTS, MAX_NODES = 16, 400


class ScalarProgram(NamedTuple):
    program: Program  # takes the inputs, then the constants
    constants: list[Array]


def as_one_program(inputs: Sequence[Node], outputs: Sequence[Node], operands: Operands) -> ScalarProgram | None:
    """`inputs` must be scalars. None if the outputs do not fit."""
    if len(outputs) > MAX_OUTPUTS or len(operands) > MAX_NODES:
        return None
    nodes, constants = [], []
    for node in operands:
        if node.op in ENCODERS:
            nodes.append(node)
        elif node.op == "constant":
            constants.append(node)
        elif node.args:
            return None
    try:
        program = assemble([*inputs, *constants], nodes, outputs, operands, batched=True)
    except TooLargeError:
        return None
    return ScalarProgram(program, [np.array(node.param) for node in constants])
