"""Write threaded code: a list of calls to handlers that are compiled already, so that a new kernel needs no LLVM.

Vectors become blocks of hundreds of numbers, which hides the cost of going from one instruction to the next.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from service.arrays import Array, Shape
from service.kernels.native import handlers, machine
from service.kernels.native.handlers import SLOT_WORDS, Handler
from service.kernels.native.library import C_FUNCTIONS
from service.kernels.native.target import Target, Value
from service.kernels.native.writer import ufunc_sizes

# A dozen blocks of this many numbers fit the processor's first cache.
BLOCK = 256
# Numbers in a cache line, which holds any vector register.
LINE = 8

Instruction = tuple[Handler, "tuple[Slot, ...]"]


class _Loop(NamedTuple):
    head: list[Instruction]  # integers and addresses, which change only with the index
    body: list[Instruction]


class Slot:
    __slots__ = ("depth", "is_block", "is_temporary", "word")

    def __init__(self, word: int, depth: int, is_block: bool):
        self.word = word  # its position in the code's memory
        self.depth = depth  # of the loop in which it is set
        self.is_block = is_block  # or else one number, or one vector that stands for a block
        self.is_temporary = False  # a result that has no place yet


class ThreadedWriter(Target):
    def __init__(self, host: machine.Host, block: int = BLOCK):
        self.host = host
        self.block = block
        self.width = 1
        self._loops = [_Loop([], [])]
        self._words: list[int] = []
        self._integers: dict[int, Slot] = {}
        self._arguments: dict[int, Slot] = {}
        self._constants: dict[Slot, float] = {}
        self._locals: set[Slot] = set()
        # Slots that will hold the address of an instruction, or of a place in the workspace.
        self._jumps: dict[Slot, Instruction] = {}
        self._offsets: dict[Slot, int] = {}
        self._size = 0
        self._owners: list[Array] = []
        # Outside a loop over blocks, there is one vector.
        self._length = self._slot_of(host.width)

    def set_width(self, width: int) -> None:
        self.width = width

    def _slot(self, content: int = 0, depth: int | None = None, is_block: bool = True) -> Slot:
        self._words += (content, -is_block)
        return Slot(len(self._words) - SLOT_WORDS, len(self._loops) - 1 if depth is None else depth, is_block)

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
        depth = len(self._loops) - 1
        for slot in slots:
            # An inner loop reads it again and again, so its room cannot be used for anything else.
            if slot.is_temporary and slot.depth < depth:
                self._place(slot)
        self._loops[depth].body.append((handler, slots))

    def _hoisted(self, handler: Handler, *integers: Value) -> Slot:
        """Computed in the outermost loop that it can be."""
        slots = list(map(self._slot_of, integers))
        result = self._slot(depth=max([slot.depth for slot in slots]))
        self._loops[result.depth].head.append((handler, (result, *slots)))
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
        self._loops.append(loop := _Loop([], []))
        counter, length = (self._slot(), self._slot_of(step), self._slot_of(stop)), self._length
        if step > 1:
            self._length = self._hoisted((handlers.block_length,), *counter)
        yield counter[0]
        self._emit((handlers.repeat,), *counter, first := self._slot())
        instructions, self._length = loop.head + self._loops.pop().body, length
        self._jumps[first] = instructions[0]
        self._loops[-1].body.extend(instructions)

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
        elif value.is_temporary and value.depth == len(self._loops) - 1 and address not in self._locals:
            # It is computed straight into its place.
            value.word, value.is_temporary = address.word, False
        else:
            self._compute(handlers.COPY, address, [value])

    def _compute(self, op: str, result: Slot, args: Sequence[Slot]) -> None:
        arity = len(args)
        if op in C_FUNCTIONS and (address := self.c_function(op, arity)):
            op, args = handlers.CALL, [*args, self._slot_of(address)]
        if self.width == 1:
            self._emit((handlers.on_numbers, op, arity), result, *args)
        else:
            self._emit((handlers.on_blocks, op, arity), self._length, result, *args)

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

    def _place_temporaries(self, instructions: list[Instruction]) -> None:
        """A block holds its room from its first mention to its last. A number keeps its own."""
        named = [slot for _, slots in instructions for slot in slots if slot.is_temporary]
        last = {slot: mention for mention, slot in enumerate(named)}
        free: list[int] = []
        for mention, slot in enumerate(named):
            if slot not in self._offsets and slot.is_block and free:
                self._offsets[slot] = free.pop()
            elif slot not in self._offsets:
                self._place(slot)
            if slot.is_block and last[slot] == mention:
                free.append(self._offsets[slot])

    def finish(self) -> "ThreadedCode":
        """Its memory holds the slots, and then the instructions."""
        instructions = [*self._loops[0].head, *self._loops[0].body, ((handlers.stop,), ())]
        addresses = handlers.addresses(self.host, {handler for handler, _ in instructions})
        self._place_temporaries(instructions)
        workspace, words = aligned((self._size,)), self._words
        memory = np.empty(len(words) + sum([1 + len(slots) for _, slots in instructions]), np.int64)
        base, start, places = workspace.ctypes.data, memory.ctypes.data, {}
        for instruction in instructions:
            places[id(instruction)] = start + 8 * len(words)
            words.append(addresses[instruction[0]])
            for slot in instruction[1]:
                words.append(start + 8 * slot.word)
        for slot, offset in self._offsets.items():
            words[slot.word] = base + 8 * offset
        for slot, instruction in self._jumps.items():
            words[slot.word] = places[id(instruction)]
        for slot, number in self._constants.items():
            workspace[self._offsets[slot] : self._offsets[slot] + LINE] = number
        memory[:] = words
        first = functools.partial(machine.function(addresses[instructions[0][0]]), places[id(instructions[0])])
        arguments = {position: slot.word for position, slot in self._arguments.items()}
        return ThreadedCode(first, len(instructions), memory, arguments, [workspace, *self._owners])


class ThreadedCode:
    """It keeps its working values in itself, so it serves one thread at a time."""

    def __init__(
        self, start: Callable[[], None], length: int, memory: Array, arguments: dict[int, int], others: list[Array]
    ):
        """`arguments` maps the table's entries to words of `memory`. The code also points into the `others`."""
        self.length = length
        self.size_in_bytes = sum([array.nbytes for array in (memory, *others)])
        self._start, self._memory, self._others = start, memory, others
        self._positions, self._words = np.array([list(arguments), list(arguments.values())])

    def __call__(self, table: Array) -> None:
        self._memory[self._words] = table[self._positions]
        self._start()


def aligned(shape: Shape, make: Callable[[int], Array] = np.empty) -> Array:
    """An array that starts on a cache line, where vectors load and store faster."""
    size = math.prod(shape)
    numbers = make(size + LINE)
    return numbers[-numbers.ctypes.data // 8 % LINE :][:size].reshape(shape)
