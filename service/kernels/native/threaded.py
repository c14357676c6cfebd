"""Write threaded code: a list of calls to handlers that are compiled already, so that a new kernel needs no LLVM.

Vectors become blocks of hundreds of numbers, which hides the cost of going from one instruction to the next.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from service.arrays import Array
from service.kernels.native import handlers, machine
from service.kernels.native.handlers import INSTRUCTION_WORDS, SLOT_WORDS, Handler
from service.kernels.native.target import Target, Value
from service.kernels.native.writer import ufunc_sizes

# A dozen blocks of this many numbers fit the processor's first cache.
BLOCK = 256
# Numbers in a cache line, which holds any vector register.
LINE = 8

Instruction = tuple[Handler, "tuple[Slot, ...]"]


class _Loop:
    def __init__(self, depth: int):
        self.depth = depth
        self.head: list[Instruction] = []  # integers and addresses, which change only with the index
        self.body: list[Instruction] = []


class Slot:
    __slots__ = ("index", "is_block", "is_temporary", "loop")

    def __init__(self, index: int, loop: _Loop, is_block: bool):
        self.index = index
        self.loop = loop  # in which it is set
        self.is_block = is_block  # or else one vector that stands for a block, or one number
        self.is_temporary = False  # a result that has no place yet


class ThreadedWriter(Target):
    def __init__(self, host: machine.Host, block: int = BLOCK):
        self.host = host
        self.block = block
        self.width = 1
        self._loops = [_Loop(0)]
        self._words: list[int] = []
        self._integers: dict[int, Slot] = {}
        self._arguments: dict[int, Slot] = {}
        self._constants: dict[Slot, float] = {}
        self._locals: set[Slot] = set()
        # Slots that will hold the address of an instruction, or of a place in the workspace.
        self._jumps: dict[Slot, Instruction] = {}
        self._offsets: dict[Slot, int] = {}
        self._size = 0
        self._owners: list[object] = []
        # Outside a loop over blocks, there is one vector.
        self._length = self._slot_of(host.width)

    def set_width(self, width: int) -> None:
        self.width = width

    def _slot(self, word: int = 0, depth: int = -1, is_block: bool = True) -> Slot:
        self._words += (word, -is_block)
        return Slot(len(self._words) // SLOT_WORDS - 1, self._loops[depth], is_block)

    def _slot_of(self, integer: Value) -> Slot:
        if isinstance(integer, Slot):
            return integer
        if integer not in self._integers:
            self._integers[integer] = self._slot(integer, 0)
        return self._integers[integer]

    def _place(self, slot: Slot) -> Slot:
        """Give it room of its own."""
        self._offsets[slot], slot.is_temporary = self._size, False
        self._size += self.block if slot.is_block else LINE
        return slot

    def _result(self, is_block: bool) -> Slot:
        slot = self._slot(is_block=is_block)
        slot.is_temporary = True
        return slot

    def _emit(self, handler: Handler, *slots: Slot) -> None:
        loop = self._loops[-1]
        for slot in slots:
            # An inner loop reads it again and again, so its room cannot be used for anything else.
            if slot.is_temporary and slot.loop is not loop:
                self._place(slot)
        loop.body.append((handler, slots))

    def _hoisted(self, handler: Handler, *integers: Value) -> Slot:
        """Computed in the outermost loop that it can be."""
        slots = list(map(self._slot_of, integers))
        result = self._slot(depth=max([slot.loop.depth for slot in slots]))
        result.loop.head.append((handler, (result, *slots)))
        return result

    def argument(self, position: int, kind: str) -> Slot:
        if position not in self._arguments:
            self._arguments[position] = self._slot(depth=0)
        return self._arguments[position]

    def integer(self, op: str, a: Value, b: Value) -> Slot:
        return self._hoisted((handlers.integer, op), a, b)

    def advance(self, address: Value, count: Value, scale: Value = 1) -> Value:
        return address if count == 0 or scale == 0 else self._hoisted((handlers.advance,), address, count, scale)

    @contextmanager
    def loop(self, stop: Value, step: int = 1) -> Iterator[Slot]:
        self._loops.append(loop := _Loop(len(self._loops)))
        counter, length = (self._slot(), self._slot_of(step), self._slot_of(stop)), self._length
        if step > 1:
            self._length = self._hoisted((handlers.block_length,), *counter)
        yield counter[0]
        self._emit((handlers.repeat,), *counter, first := self._slot())
        instructions, self._length = loop.head + self._loops.pop().body, length
        self._jumps[first] = instructions[0]
        self._loops[-1].body += instructions

    def mask(self, index: Value, stop: Value) -> None:
        """Each instruction is given its block's length instead."""

    def constant(self, number: float) -> Slot:
        slot = self._place(self._slot(is_block=False))
        self._constants[slot] = number
        return slot

    def number(self, integer: Value) -> Slot:
        self._emit((handlers.splat, True), result := self._place(self._slot(is_block=False)), integer)
        return result

    def splat(self, scalar: Value) -> Value:
        if self.width == 1:
            return scalar
        self._emit((handlers.splat, False), result := self._place(self._slot(is_block=False)), scalar)
        return result

    def local(self) -> Slot:
        self._locals.add(slot := self._place(self._slot(is_block=self.width > 1)))
        return slot

    def load(self, address: Value, stride: int = 1, mask: Value = None) -> Value:
        if self.width == 1 or stride == 1:
            return address
        if stride == 0:
            return self.splat(address)
        result = self._result(is_block=True)
        self._emit((handlers.move,), self._length, result, self._slot_of(1), address, self._slot_of(stride))
        return result

    def store(self, value: Value, address: Value, stride: int = 1, mask: Value = None) -> None:
        if self.width > 1 and stride != 1:
            strides = self._slot_of(stride), self._slot_of(int(value.is_block))
            self._emit((handlers.move,), self._length, address, strides[0], value, strides[1])
        elif value.is_temporary and value.loop is self._loops[-1] and address not in self._locals:
            # It is computed straight into its place.
            value.index, value.is_temporary = address.index, False
        else:
            self._compute("", address, [value])

    def _compute(self, op: str, result: Slot, args: Sequence[Slot]) -> None:
        if self.width == 1:
            self._emit((handlers.on_numbers, op, len(args)), result, *args)
        else:
            self._emit((handlers.on_blocks, op, len(args)), self._length, result, *args)

    def apply(self, op: str, *args: Value) -> Slot:
        self._compute(op, result := self._result(self.width > 1), args)
        return result

    def fold(self, op: str, term: Value, totals: Sequence[Value], neutral: float, mask: Value) -> None:
        self._emit((handlers.fold, op, len(totals), neutral), self._length, term, *totals)

    def across(self, op: str, vector: Value) -> Slot:
        self._emit((handlers.across, op), result := self._result(is_block=False), vector)
        return result

    def call_ufunc(self, ufunc: Any, arrays: Sequence[Value], lengths: Sequence[int], strides: Sequence[int]) -> None:
        sizes, *addresses = ufunc_sizes(lengths, strides)
        self._owners.append(sizes)
        self._emit((handlers.call_ufunc, ufunc), *map(self._slot_of, addresses), *arrays)

    def _share_room(self, instructions: list[Instruction]) -> None:
        """A block holds its room from its first mention to its last. A number keeps its own."""
        uses: dict[Slot, int] = {}
        named = [slot for _, slots in instructions for slot in slots if slot.is_temporary]
        for slot in named:
            uses[slot] = uses.get(slot, 0) + 1
        free: list[int] = []
        for slot in named:
            if slot not in self._offsets:
                self._offsets[slot] = free.pop() if free and slot.is_block else self._offsets[self._place(slot)]
            uses[slot] -= 1
            if slot.is_block and not uses[slot]:
                free.append(self._offsets[slot])

    def finish(self) -> "ThreadedCode":
        instructions = [*self._loops[0].head, *self._loops[0].body, ((handlers.stop,), ())]
        addresses = handlers.addresses(self.host, {handler for handler, _ in instructions})
        self._share_room(instructions)
        workspace, words = aligned(self._size), self._words
        memory = np.empty(len(words) + INSTRUCTION_WORDS * len(instructions), np.int64)
        base, start = workspace.ctypes.data, memory.ctypes.data
        for slot, offset in self._offsets.items():
            words[SLOT_WORDS * slot.index] = base + 8 * offset
        for slot, number in self._constants.items():
            workspace[self._offsets[slot] : self._offsets[slot] + LINE] = number
        entry, places = start + 8 * len(words), {}
        for instruction in instructions:
            handler, slots = instruction
            places[id(instruction)] = start + 8 * len(words)
            words += [addresses[handler], *[start + 8 * SLOT_WORDS * slot.index for slot in slots]]
            words += [0] * (INSTRUCTION_WORDS - 1 - len(slots))
        for slot, instruction in self._jumps.items():
            words[SLOT_WORDS * slot.index] = places[id(instruction)]
        memory[:] = words
        arguments = {position: SLOT_WORDS * slot.index for position, slot in self._arguments.items()}
        # Slots and loops point at each other, so only a garbage collection would free them.
        for _, slots in instructions:
            for slot in slots:
                slot.loop.head = slot.loop.body = []
        return ThreadedCode(memory, workspace, addresses[instructions[0][0]], entry, arguments, self._owners)


class ThreadedCode:
    """It keeps its working values in itself, so it serves one thread at a time."""

    def __init__(
        self, memory: Array, workspace: Array, handler: int, entry: int, arguments: dict[int, int], owners: object
    ):
        self.length = (memory.ctypes.data + memory.nbytes - entry) // (8 * INSTRUCTION_WORDS)
        self.size_in_bytes = memory.nbytes + workspace.nbytes
        self._memory, self._owners = memory, (workspace, owners)
        self._first, self._entry = machine.function(handler), entry
        self._positions, self._words = np.array([list(arguments), list(arguments.values())])

    def __call__(self, table: Array) -> None:
        self._memory[self._words] = table[self._positions]
        self._first(self._entry)


def aligned(size: int) -> Array:
    """Zeros that start on a cache line, where vectors load faster."""
    zeros = np.zeros(size + LINE)
    return zeros[-zeros.ctypes.data // 8 % LINE :]
