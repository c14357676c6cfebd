"""Write numexpr's byte code. This is the only module that imports numexpr, and it never passes it text.

numexpr's own compiler goes through `eval` and expands shared nodes into a tree. Its interpreter checks each
program as it is made. A program object must be used by one thread at a time, or it corrupts the heap.

A program has one output, so several results leave it as lanes: every lane computes all of them, and mask
inputs pick a different one for each. Constants are inputs too, since numexpr spends 8 KB on each of its own.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numexpr
import numpy as np
from numexpr import interpreter

from service.arrays import Array
from service.formula.graph import Node
from service.formula.operations import OPERATIONS

numexpr.set_num_threads(1)

MOST_LANES = 64
MOST_INPUTS = 63 - 6  # numexpr's limit, less the masks of the most lanes
MOST_REGISTERS = 255

Operands = Mapping[Node, tuple[Node, ...]]
Program = Callable[..., Array]

_OPCODES = {name.decode(): code for name, code in interpreter.opcodes.items()}
_FUNCTIONS = {name.decode(): code for name, code in interpreter.funccodes.items()}
_WHERE = _OPCODES["where_dbdd"]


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
    lane = np.arange(lanes).reshape((lanes, 1) if batched else lanes)
    return tuple((lane >> bit & 1).astype(bool) for bit in range((lanes - 1).bit_length()))


class _Writer:
    """Registers are the output, the masks, the inputs, one flag, then temporaries."""

    def __init__(self, inputs: Sequence[Node], operands: Operands, lanes: int, batched: bool):
        self.masks = _masks(lanes, batched)
        self.operands = operands
        self.registers = {node: register for register, node in enumerate(inputs, 1 + len(self.masks))}
        self.signature = b"b" * len(self.masks) + b"d" * len(inputs)
        self.flag = self.last = 1 + len(self.signature)
        self.free: list[int] = []

    def allocate(self) -> int:
        if self.free:
            return self.free.pop()
        self.last += 1
        return self.last

    def compute(self, nodes: Sequence[Node], keep: Collection[Node], targets: Mapping[Node, int]) -> list[int]:
        """Code for `nodes`, in order. Registers of those not in `keep` are reused after their last use."""
        registers = self.registers
        code: list[int] = []
        last_use = {arg: node for node in nodes for arg in self.operands[node]}
        own: set[Node] = set()
        for node in nodes:
            args = self.operands[node]
            sources = [registers[arg] for arg in args]
            for arg in args:
                if arg in own and last_use[arg] is node:
                    own.remove(arg)
                    self.free.append(registers[arg])
            target = registers[node] = targets[node] if node in targets else self.allocate()
            if node not in keep:
                own.add(node)
            code += ENCODERS[node.op](self.flag, target, *sources)
        return code

    def copy(self, targets: Sequence[int], sources: Sequence[int]) -> list[int]:
        return [byte for pair in zip(targets, sources, strict=True) for byte in ENCODERS["copy"](0, *pair)]

    def select(self, results: list[int], target: int) -> list[int]:
        """Code that leaves result k in lane k of `target`, halving the candidates with each mask."""
        code: list[int] = []
        for mask in range(1, 1 + len(self.masks)):
            for even, odd in zip(results[::2], results[1::2], strict=False):
                code += (_WHERE, even if len(results) > 2 else target, mask, odd, 0, even, 0, 0)
            results = results[::2]
        return code

    def finish(self, *parts: tuple[list[int], int]) -> Program:
        """The program made of these pieces of code, each with its number of repeats."""
        if self.last >= MOST_REGISTERS:
            raise TooLargeError
        code = b"".join([bytes(part) * repeats for part, repeats in parts])
        temporaries = b"b" + b"d" * (self.last - self.flag)
        program: Program = interpreter.NumExpr(self.signature, temporaries, code, [], None)
        return functools.partial(program, *self.masks) if self.masks else program


def assemble(
    inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node], operands: Operands, batched: bool
) -> Program:
    """A program that computes `nodes` in order. Several outputs must be scalars, and come as rows."""
    writer = _Writer(inputs, operands, len(outputs), batched)
    if len(outputs) == 1:
        return writer.finish((writer.compute(nodes, outputs, {outputs[0]: 0}), 1))
    code = writer.compute(nodes, set(outputs), {})
    return writer.finish((code + writer.select([writer.registers[node] for node in outputs], 0), 1))


def assemble_loop(
    updates: Mapping[Node, Node], parameters: Sequence[Node], operands: Operands, repeats: int
) -> Program:
    """A program that replaces each state by its update, `repeats` times.

    It takes the states, then the parameters, each with a batch axis or none, and returns the states as rows.
    """
    states = list(updates)
    if len(states) + len(parameters) > MOST_INPUTS or any(
        args and n.op not in ENCODERS for n, args in operands.items()
    ):
        raise TooLargeError
    writer = _Writer([*states, *parameters], operands, (len(states) + 1) // 2, batched=True)
    held = [writer.allocate() for _ in states]
    start = writer.copy(held, [writer.registers[state] for state in states])
    writer.registers.update(zip(states, held, strict=True))
    moving = set(states)
    for node, args in operands.items():
        if not moving.isdisjoint(args):
            moving.add(node)
    fixed = [node for node, args in operands.items() if args and node not in moving]
    start += writer.compute(fixed, set(fixed), {})
    step = [node for node, args in operands.items() if args and node in moving]
    # An update overwrites its state at once, unless something later in the step still reads that.
    last_read = {arg: position for position, node in enumerate(step) for arg in operands[node]}
    late = [state for state, update in updates.items() if step.index(update) < last_read.get(state, 0)]
    in_place = {update: writer.registers[state] for state, update in updates.items() if state not in late}
    body = writer.compute(step, set(updates.values()), in_place)
    body += writer.copy(
        *([writer.registers[node] for node in nodes] for nodes in (late, map(updates.__getitem__, late)))
    )
    # Each lane repeats all the work, so two states share one, as the parts of a complex number.
    real, imaginary = held[::2], held[1::2] or held
    end = writer.select(real, real[0]) + writer.select(imaginary, imaginary[0])
    program = writer.finish((start, 1), (body, repeats), ([*end, _OPCODES["complex_cdd"], 0, real[0], imaginary[0]], 1))

    def run(*arguments: Array) -> Array:
        pairs = program(*arguments).view(float).reshape(len(real), -1, 2)
        return pairs.swapaxes(1, 2).reshape(2 * len(real), -1)[: len(states)]

    return run
