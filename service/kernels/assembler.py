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

from service import budget
from service.arrays import Array
from service.formula.graph import Node
from service.formula.operations import OPERATIONS

numexpr.set_num_threads(1)
numexpr.set_vml_num_threads(1)

MOST_LANES = 64
MOST_INPUTS = 63 - 6  # numexpr's limit, less the masks of the most lanes
MOST_REGISTERS = 255
# About what an instruction costs by itself, and for each number that it works on.
INSTRUCTION_SECONDS, LANE_SECONDS = 3e-9, 5e-10
# A sine, an exponential or the like costs about this many additions.
FUNCTION_WORK = 12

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
_LIBRARY_CALLS = frozenset(op for op, row in OPERATIONS.items() if f"{row.opcode}_dd" in _FUNCTIONS or row.vectorised)


@functools.cache
def _masks(lanes: int, batched: bool) -> tuple[Array, ...]:
    """Beside a batch, even one lane has a mask, which gives the result its axis of lanes."""
    lane = np.arange(lanes).reshape((lanes, 1) if batched else lanes)
    return tuple((lane >> bit & 1).astype(bool) for bit in range(max(batched, (lanes - 1).bit_length())))


class _Writer:
    """Registers are the output, the masks, the complex inputs, the real ones, one flag, then temporaries."""

    def __init__(self, inputs: Sequence[Node], operands: Operands, masks: Sequence[Array] = (), pairs: int = 0):
        if pairs + len(inputs) > MOST_INPUTS:
            raise TooLargeError
        self.masks = masks
        self.operands = operands
        self.signature = b"b" * len(masks) + b"c" * pairs + b"d" * len(inputs)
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

    def unpair(self, held: list[int]) -> list[int]:
        """Code that puts the two parts of each complex input into the next two of these registers."""
        code: list[int] = []
        for source, (real, imaginary) in enumerate(zip(held[::2], held[1::2], strict=True), 1 + len(self.masks)):
            code += (_OPCODES["real_dc"], real, source, 0, _OPCODES["imag_dc"], imaginary, source, 0)
        return code

    def pair(self, held: list[int]) -> list[int]:
        """Code that returns these registers, two to a lane."""
        code = self.select(held[::2], held[0]) + self.select(held[1::2], held[1])
        return [*code, _OPCODES["complex_cdd"], 0, held[0], held[1]]

    def finish(self) -> tuple[bytes, bytes]:
        """The types of the inputs and of the temporaries, if numexpr has that many registers."""
        if self.last >= MOST_REGISTERS:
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


def lanes_for(states: int) -> int:
    """Each lane repeats all the work, so in a loop two states share one, as the parts of a complex number."""
    return (states + 1) // 2


def _fixed_and_moving(states: Iterable[Node], operands: Operands) -> tuple[list[Node], list[Node]]:
    """The operations that a loop does once, and those that it does in every step."""
    changing = set(states)
    fixed: list[Node] = []
    moving: list[Node] = []
    for node, args in operands.items():
        if args and node.op not in ENCODERS:
            raise TooLargeError
        if not changing.isdisjoint(args):
            changing.add(node)
            moving.append(node)
        elif args:
            fixed.append(node)
    return fixed, moving


class Loop:
    """The code of one step, which replaces every state by its update. A program repeats its bytes."""

    def __init__(self, updates: Mapping[Node, Node], parameters: Sequence[Node], operands: Operands):
        fixed, step = _fixed_and_moving(updates, operands)
        self._lanes = lanes_for(len(updates))
        self._work = len(step) + FUNCTION_WORK * sum([node.op in _LIBRARY_CALLS for node in step])
        self._masks = _masks(self._lanes, batched=True)
        writer = _Writer(parameters, operands, self._masks, self._lanes)
        held, registers = writer.reserve(2 * self._lanes), writer.registers
        registers.update(zip(updates, held, strict=False))
        # An update overwrites its state at once, unless something later in the step still reads that.
        last_read = {arg: position for position, node in enumerate(step) for arg in operands[node]}
        late = [state for state, update in updates.items() if step.index(update) < last_read.get(state, 0)]
        registers.update({update: registers[state] for state, update in updates.items() if state not in late})
        lasting = [*[node for node in fixed if node in last_read], *[updates[state] for state in late]]
        registers.update(zip(lasting, writer.reserve(len(lasting)), strict=True))
        self._start = bytes(writer.unpair(held) + writer.compute(fixed))
        self._step = bytes(writer.compute(step) + writer.copy(held[: len(updates)], updates.values()))
        self._end = bytes(writer.pair(held))
        self._types = writer.finish()

    def step_seconds(self, runs: int) -> float:
        """An estimate."""
        return len(self._step) / 4 * INSTRUCTION_SECONDS + self._work * self._lanes * runs * LANE_SECONDS

    def run(self, states: Array, parameters: Sequence[Array], repeats: int, calls: int) -> Array:
        """From (state, run) to (state, call, run): the start, then the states after each call of `repeats` steps.

        A parameter is one number, or one for each run.
        """
        count, runs = states.shape
        budget.expect(calls * repeats * self.step_seconds(runs))
        padded = np.zeros((runs, 2 * self._lanes))
        padded[:, :count] = states.T
        results = [padded.view(complex).T]
        program = _program(self._types, self._start + self._step * repeats * (calls > 0) + self._end, self._masks)
        for _ in range(calls):
            budget.check()
            results.append(program(*results[-1], *parameters))
        parts = np.array(results).view(float).reshape(calls + 1, -1, runs, 2)
        return parts.transpose(1, 3, 0, 2).reshape(-1, calls + 1, runs)[:count]
