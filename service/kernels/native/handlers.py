"""The machine code behind each kind of instruction of threaded code. A worker compiles each once, when first needed.

An instruction is its handler's address, then the addresses of its slots. A slot is two words: an integer or an
address, and for a block a mask for its index, which is 0 if one vector stands for the whole block. Each handler ends
by jumping to that of the next instruction.
"""

import functools
import threading
from collections.abc import Callable, Collection
from typing import Any

from service import budget
from service.kernels.native import machine
from service.kernels.native.writer import Writer

SLOT_WORDS = 2
# Operations beside those of the table. One handler calls any C function, whose address is in a further slot.
COPY, CALL = "<copy>", "<call>"
# Measured: compiling one.
HANDLER_SECONDS = 2e-3

# One of the functions below, with the arguments that it takes after the frame.
Handler = tuple[Any, ...]


class Frame(Writer):
    """Writes one handler, which is given its instruction as the table. Slots are counted from 0."""

    def __init__(self, host: machine.Host):
        super().__init__(host)
        self.slots = 0

    def slot(self, position: int) -> str:
        """The next instruction is taken to follow the last slot that a handler names."""
        self.slots = max(self.slots, position + 1)
        return self.argument(1 + position, "ptr")

    def read(self, position: int, kind: str = "ptr") -> str:
        return self.emit(f"load {kind}, ptr {self.slot(position)}")

    def write(self, position: int, value: str, kind: str) -> None:
        self.line(f"store {kind} {value}, ptr {self.slot(position)}")

    def operand(self, position: int) -> Callable[[str, str | None], str]:
        """Loads a block's vector, given its index and mask."""
        address, moving = self.read(position), self.emit(f"load i64, ptr {self.advance(self.slot(position), 1)}")
        return lambda index, mask: self.load(self.advance(address, self.integer("and", index, moving)), 1, mask)

    def each_vector(self, body: Callable[[str, str | None], None]) -> None:
        """Of a block whose length is in slot 0. Only the last vector has a mask, which is slow on some processors."""
        length = self.read(0, "i64")
        whole = self.integer("and", length, -self.width)
        with self.if_less(0, whole), self.loop(whole, self.width) as index:
            body(index, None)
        with self.if_less(whole, length):
            body(whole, self.mask(whole, length))


def _operation(frame: Frame, op: str, last_slot: int) -> Callable[[list[str]], str]:
    if op == CALL:
        return functools.partial(frame.call, frame.read(last_slot))
    return lambda args: args[0] if op == COPY else frame.apply(op, *args)


def on_numbers(frame: Frame, op: str, arity: int) -> None:
    """Slots: the result, then the arguments."""
    args = [frame.load(frame.read(1 + arg)) for arg in range(arity)]
    frame.store(_operation(frame, op, 1 + arity)(args), frame.read(0))


def on_blocks(frame: Frame, op: str, arity: int) -> None:
    """Slots: the length, the result, then the arguments."""
    frame.set_width(frame.block)
    result, operands = frame.read(1), [frame.operand(2 + arg) for arg in range(arity)]
    operation = _operation(frame, op, 2 + arity)

    def body(index: str, mask: str | None) -> None:
        frame.store(operation([load(index, mask) for load in operands]), frame.advance(result, index), 1, mask)

    frame.each_vector(body)


def fold(frame: Frame, op: str, count: int, neutral: float) -> None:
    """Slots: the length, the terms, then the totals. These are copied to locals, which stay in registers."""
    frame.set_width(frame.block)
    terms, totals = frame.operand(1), {frame.local(): frame.read(2 + total) for total in range(count)}
    for local, address in totals.items():
        frame.store(frame.load(address), local)
    frame.each_vector(lambda index, mask: frame.fold(op, terms(index, mask), list(totals), neutral, mask))
    for local, address in totals.items():
        frame.store(frame.load(local), address)


def across(frame: Frame, op: str) -> None:
    """Slots: the result, and a vector."""
    frame.set_width(frame.block)
    total = frame.across(op, frame.load(frame.read(1)))
    frame.set_width(1)
    frame.store(total, frame.read(0))


def splat(frame: Frame, of_integer: bool) -> None:
    """Slots: the vector, and a number or an integer."""
    frame.set_width(frame.block)
    frame.store(frame.number(frame.read(1, "i64")) if of_integer else frame.load(frame.read(1), 0), frame.read(0))


def move(frame: Frame) -> None:
    """Slots: the length, the target, its stride, the source, and its stride."""
    target, target_stride, source, source_stride = map(frame.read, range(1, 5), ["ptr", "i64"] * 2)
    with frame.loop(frame.read(0, "i64")) as index:
        frame.store(
            frame.load(frame.advance(source, index, source_stride)), frame.advance(target, index, target_stride)
        )


def integer(frame: Frame, op: str) -> None:
    """Slots: the result, and two integers."""
    frame.write(0, frame.integer(op, frame.read(1, "i64"), frame.read(2, "i64")), "i64")


def advance(frame: Frame) -> None:
    """Slots: the result, an address, a count and a scale."""
    frame.write(0, frame.advance(frame.read(1), frame.read(2, "i64"), frame.read(3, "i64")), "ptr")


def block_length(frame: Frame) -> None:
    """Slots: the result, then a loop's index, step and stop."""
    left = frame.integer("sub", frame.read(3, "i64"), frame.read(1, "i64"))
    frame.write(0, frame.emit(f"call i64 @llvm.smin.i64(i64 {left}, i64 {frame.read(2, 'i64')})"), "i64")


def repeat(frame: Frame) -> None:
    """Slots: a loop's index, step and stop, and its first instruction. The index is left at 0 for the next time."""
    index = frame.integer("add", frame.read(0, "i64"), frame.read(1, "i64"))
    with frame.if_less(index, frame.read(2, "i64")):
        frame.write(0, index, "i64")
        frame.jump(frame.read(3))
    frame.write(0, "0", "i64")


def call_ufunc(frame: Frame, ufunc: Any) -> None:
    """Slots: the addresses of the lengths and of the strides, then the arrays."""
    frame.call_inner_loop(ufunc, [frame.read(2 + array) for array in range(ufunc.nargs)], frame.read(0), frame.read(1))


def stop(frame: Frame) -> None:
    """It has no slots, and is the one handler that returns."""


_ADDRESSES: dict[machine.Host, dict[Handler, int]] = {}
_OWNERS: list[object] = []
_LOCK = threading.Lock()


def addresses(host: machine.Host, wanted: Collection[Handler]) -> dict[Handler, int]:
    """Those that are missing are compiled together. The operation table bounds how many there can be."""
    known = _ADDRESSES.setdefault(host, {})
    if missing := [handler for handler in wanted if handler not in known]:
        budget.expect(HANDLER_SECONDS * (1 + len(missing)))
        with budget.server_time(), _LOCK:
            frames = {handler: _write(host, handler) for handler in missing if handler not in known}
            text = "\n".join(frame.text(f"handler{number}") for number, frame in enumerate(frames.values()))
            code = machine.Code(text, host, optimised=True)
            _OWNERS.extend([code, *(frame.owners for frame in frames.values())])
            known.update({handler: code.address(f"handler{number}") for number, handler in enumerate(frames)})
    return known


def _write(host: machine.Host, handler: Handler) -> Frame:
    frame = Frame(host)
    handler[0](frame, *handler[1:])
    if frame.slots:
        frame.jump(frame.advance("%table", 1 + frame.slots))
    return frame
