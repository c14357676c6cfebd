"""Write numexpr's byte code. This is the only module that imports numexpr, and it never passes it text.

numexpr's own compiler goes through `eval` and expands shared nodes into a tree. Its interpreter checks each
program as it is made. A program object must be used by one thread at a time, or it corrupts the heap.

A program has one output, so several results leave it as lanes: every lane computes all of them, and mask
inputs pick a different one for each. Constants are inputs too, since numexpr spends 8 KB on each of its own.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numexpr
import numpy as np
from numexpr import interpreter

from service.arrays import Array
from service.formula.graph import Node
from service.formula.operations import OPERATIONS

numexpr.set_num_threads(1)
numexpr.set_vml_num_threads(1)

MAX_LANES = 64
MAX_INPUTS = 63 - 6  # numexpr's limit, less the masks of the most lanes
MAX_REGISTERS = 255

Operands = Mapping[Node, tuple[Node, ...]]
Program = Callable[..., Array]

_OPCODES = {name.decode(): code for name, code in interpreter.opcodes.items()}
_FUNCTIONS = {name.decode(): code for name, code in interpreter.funccodes.items()}
_WHERE, _COPY = _OPCODES["where_dbdd"], _OPCODES["copy_dd"]


class TooLargeError(Exception):
    """The program needs more inputs or registers than numexpr has."""


def _encoder(name: str) -> Callable[..., tuple[int, ...]]:
    """Instructions are four bytes: opcode, target, two sources. A third source goes in the next four."""
    if code := _OPCODES.get(f"{name}_ddd", 0):
        return lambda _, target, a, b: (code, target, a, b)
    if code := _OPCODES.get(f"{name}_dd", 0):
        return lambda _, target, a: (code, target, a, 0)
    if code := _OPCODES.get(f"{name}_bdd", 0):
        return lambda flag, target, a, b, c, d: (code, flag, a, b, _WHERE, target, flag, c, 0, d, 0, 0)
    unary, binary = _OPCODES["func_ddn"], _OPCODES["func_dddn"]
    if (function := _FUNCTIONS.get(f"{name}_dd", -1)) >= 0:
        return lambda _, target, a: (unary, target, a, function)
    function = _FUNCTIONS[f"{name}_ddd"]
    return lambda _, target, a, b: (binary, target, a, b, 0, function, 0, 0)


ENCODERS = {op: _encoder(row.opcode) for op, row in OPERATIONS.items() if row.opcode}


@functools.cache
def _masks(lanes: int, batched: bool) -> tuple[Array, ...]:
    """Beside a batch, even one lane has a mask, which gives the result its axis of lanes."""
    lane = np.arange(lanes).reshape((lanes, 1) if batched else lanes)
    return tuple((lane >> bit & 1).astype(bool) for bit in range(max(batched, (lanes - 1).bit_length())))


class _Writer:
    """Registers are the output, the masks, the inputs, one flag, then temporaries."""

    def __init__(self, inputs: Sequence[Node], operands: Operands, masks: Sequence[Array]):
        if len(inputs) > MAX_INPUTS:
            raise TooLargeError
        self.masks = masks
        self.operands = operands
        self.signature = b"b" * len(masks) + b"d" * len(inputs)
        self.flag = self.last = 1 + len(self.signature)
        # The nodes that keep their registers to the end of the program.
        self.registers = dict(zip(inputs, range(self.flag - len(inputs), self.flag), strict=True))

    def reserve(self, count: int) -> list[int]:
        self.last += count
        return list(range(self.last + 1 - count, self.last + 1))

    def compute(self, nodes: Sequence[Node]) -> list[int]:
        """Code for `nodes`, in order. It is written backwards, so a register is taken at its value's last use."""
        operands, flag, kept = self.operands, self.flag, self.registers
        registers = kept.copy()
        free: list[int] = []
        instructions = []
        for node in reversed(nodes):
            target = registers[node]
            if node not in kept:
                free.append(target)
            fields = [flag, target]
            for arg in operands[node]:
                if arg not in registers:
                    if not free:
                        self.last += 1
                        free.append(self.last)
                    registers[arg] = free.pop()
                fields.append(registers[arg])
            instructions.append(ENCODERS[node.op](*fields))
        return list(itertools.chain.from_iterable(reversed(instructions)))

    def copy(self, targets: Sequence[int], nodes: Iterable[Node]) -> list[int]:
        code: list[int] = []
        for target, node in zip(targets, nodes, strict=True):
            if target != self.registers[node]:
                code += (_COPY, target, self.registers[node], 0)
        return code

    def select(self, results: list[int], target: int) -> list[int]:
        """Code that leaves result k in lane k of `target`, halving the candidates with each mask."""
        code: list[int] = []
        for mask in range(1, 1 + len(self.masks)):
            for even, odd in zip(results[::2], results[1::2], strict=False):
                code += (_WHERE, even if len(results) > 2 else target, mask, odd, 0, even, 0, 0)
            results = results[::2]
        return code

    def finish(self) -> tuple[bytes, bytes]:
        """The types of the inputs and of the temporaries, if numexpr has that many registers."""
        if self.last >= MAX_REGISTERS:
            raise TooLargeError
        return self.signature, b"b" + b"d" * (self.last - self.flag)


def _program(types: tuple[bytes, bytes], code: bytes, masks: Sequence[Array]) -> Program:
    program: Program = interpreter.NumExpr(*types, code, [], None)
    if numexpr.use_vml:
        # Without this, a build on MKL skips or garbles its functions.
        program = functools.partial(program, ex_uses_vml=True)
    return functools.partial(program, *masks) if masks else program


def assemble(
    inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node], operands: Operands, batched: bool
) -> Program:
    """A program that computes `nodes` in order. Several outputs must be scalars, and come as rows."""
    several = len(outputs) > 1
    writer = _Writer(inputs, operands, _masks(len(outputs), batched) if several else ())
    held = writer.reserve(len(outputs)) if several else [0]
    # An output that is an input, or is listed twice, is copied.
    writer.registers = dict(zip(outputs, held, strict=True)) | writer.registers
    code = writer.compute(nodes) + writer.copy(held, outputs) + writer.select(held, 0)
    return _program(writer.finish(), bytes(code), writer.masks)
