"""Write one function of LLVM IR: arithmetic on numbers or vectors, memory access, calls and loops.

Nothing that a user typed reaches the text: values are numbered, and constants are in hexadecimal. There are no
fast-math flags, so the results do not depend on how hard LLVM optimises.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from service.arrays import Array
from service.kernels.native import library
from service.kernels.native.machine import Host
from service.kernels.native.target import Target

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "ceil": "ceil"}
_PREDICATES = {"if_gt": "ogt", "if_ge": "oge", "if_eq": "oeq", "if_ne": "une"}
_EXTREMES = {"maximum": "ogt", "minimum": "olt"}
# The operations that take a few instructions. Any other is a call.
INLINE = frozenset({*_ARITHMETIC, *_INTRINSICS, *_PREDICATES, *_EXTREMES, "neg", "sign"})


class Writer(Target):
    """Values are names in the text, and a block is one vector register."""

    def __init__(self, host: Host):
        self.host = host
        self.block = host.width
        self.owners: list[object] = []  # of what the code points to
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._label = "entry"
        self._count = 0
        self.set_width(1)

    def set_width(self, width: int) -> None:
        self.width = width
        self.type, self._flags = (f"<{width} x {kind}>" if width > 1 else kind for kind in ("double", "i1"))
        self._suffix = f"v{width}f64" if width > 1 else "f64"

    def text(self, name: str = "kernel") -> str:
        # LLVM declares an intrinsic where it is first called.
        head = f"define void @{name}(ptr %table) nounwind {{\nentry:"
        return "\n".join([head, *self._entry, *self._lines, "ret void\n}"])

    def emit(self, instruction: str, at_entry: bool = False) -> str:
        self._count += 1
        name = f"%v{self._count}"
        (self._entry if at_entry else self._lines).append(f"{name} = {instruction}")
        return name

    def line(self, instruction: str) -> None:
        """One that has no value."""
        self._lines.append(instruction)

    def integer(self, op: str, a: int | str, b: int | str) -> str:
        return self.emit(f"{op} i64 {a}, {b}")

    def argument(self, position: int, kind: str) -> str:
        address = self.emit(f"getelementptr i64, ptr %table, i64 {position}", at_entry=True)
        return self.emit(f"load {kind}, ptr {address}", at_entry=True)

    def local(self) -> str:
        return self.emit(f"alloca {self.type}", at_entry=True)

    @contextmanager
    def loop(self, stop: int | str, step: int = 1) -> Iterator[str]:
        self._count += 1
        label, before = f"loop{self._count}", self._label
        self._lines += [f"br label %{label}", f"{label}:", ""]
        phi, index, self._label = len(self._lines) - 1, f"%{label}.index", label
        yield index
        following = self.emit(f"add i64 {index}, {step}")
        more = self.emit(f"icmp slt i64 {following}, {stop}")
        self._lines[phi] = f"{index} = phi i64 [0, %{before}], [{following}, %{self._label}]"
        self._label = f"{label}.end"
        self._lines += [f"br i1 {more}, label %{label}, label %{self._label}", f"{self._label}:"]

    @contextmanager
    def if_less(self, a: int | str, b: int | str) -> Iterator[None]:
        less = self.emit(f"icmp slt i64 {a}, {b}")
        self._label = label = f"if{self._count}"
        self._lines += [f"br i1 {less}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self._label = f"{label}.end"
        self._lines += [f"br label %{self._label}", f"{self._label}:"]

    def jump(self, table: str) -> None:
        """Go on in the function whose address this table starts with. What follows is never reached."""
        function = self.emit(f"load ptr, ptr {table}")
        self._label = f"after{self._count}"
        self._lines += [f"musttail call void {function}(ptr {table})", "ret void", f"{self._label}:"]

    def number(self, integer: str) -> str:
        return self.splat(self.emit(f"sitofp i64 {integer} to double"))

    def constant(self, number: float) -> str:
        bits = "0x" + struct.pack(">d", number).hex()
        return f"splat (double {bits})" if self.width > 1 else bits

    def splat(self, scalar: str, kind: str = "double") -> str:
        if self.width == 1:
            return scalar
        vector = f"<{self.width} x {kind}>"
        first = self.emit(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer")

    def _multiples(self, step: int) -> str:
        return f"<{self.width} x i64> <{', '.join(f'i64 {lane * step}' for lane in range(self.width))}>"

    def mask(self, index: str, stop: int | str) -> str:
        left = self.splat(self.emit(f"sub i64 {stop}, {index}"), "i64")
        return self.emit(f"icmp slt {self._multiples(1)}, {left}")

    def advance(self, address: str, count: int | str, scale: int | str = 1) -> str:
        if count == 0 or scale == 0:
            return address
        if isinstance(count, int) and isinstance(scale, int):
            count *= scale
        elif scale != 1:
            count = self.emit(f"mul i64 {count}, {scale}")
        return self.emit(f"getelementptr double, ptr {address}, i64 {count}")

    def _access(self, address: str, stride: int, mask: str | None) -> tuple[str, str]:
        """The end of a masked intrinsic's name, and its arguments for the place and the mask."""
        flags = f"{self._flags} {mask or 'splat (i1 true)'}"
        if stride == 1:
            return f"{self._suffix}.p0", f"ptr align 8 {address}, {flags}"
        addresses = self.emit(f"getelementptr double, ptr {address}, {self._multiples(stride)}")
        return f"{self._suffix}.v{self.width}p0", f"<{self.width} x ptr> align 8 {addresses}, {flags}"

    def load(self, address: str, stride: int = 1, mask: str | None = None) -> str:
        """Lanes that are masked off touch no memory."""
        if self.width == 1 or stride == 0:
            # Else LLVM's quick instruction selector may fold it into an instruction that reads 16 bytes, as for AVX2.
            return self.splat(self.emit(f"load volatile double, ptr {address}"))
        if stride == 1 and not mask:
            return self.emit(f"load {self.type}, ptr {address}, align 8")
        suffix, place = self._access(address, stride, mask)
        name = "load" if stride == 1 else "gather"
        # The filler keeps idle lanes off the slow paths of library functions.
        return self.emit(f"call {self.type} @llvm.masked.{name}.{suffix}({place}, {self.type} {self.constant(0.5)})")

    def store(self, value: str, address: str, stride: int = 1, mask: str | None = None) -> None:
        if self.width == 1 or (stride == 1 and not mask):
            self._lines.append(f"store {self.type} {value}, ptr {address}, align 8")
            return
        suffix, place = self._access(address, stride, mask)
        name = "store" if stride == 1 else "scatter"
        self._lines.append(f"call void @llvm.masked.{name}.{suffix}({self.type} {value}, {place})")

    def select(self, flags: str, chosen: str, otherwise: str) -> str:
        return self.emit(f"select {self._flags} {flags}, {self.type} {chosen}, {self.type} {otherwise}")

    def choose(self, predicate: str, a: str, b: str, chosen: str, otherwise: str) -> str:
        return self.select(self.emit(f"fcmp {predicate} {self.type} {a}, {b}"), chosen, otherwise)

    def fold(self, op: str, term: str, totals: Sequence[str], neutral: float, mask: str | None) -> None:
        self.accumulate(op, self.select(mask, term, self.constant(neutral)) if mask else term, totals)

    def across(self, op: str, vector: str) -> str:
        """They are combined in halves."""
        width, half = self.width, self.width
        while half := half // 2:
            lanes = ", ".join(f"i32 {lane ^ half}" for lane in range(width))
            swapped = self.emit(f"shufflevector {self.type} {vector}, {self.type} poison, <{width} x i32> <{lanes}>")
            vector = self.apply(op, vector, swapped)
        return self.emit(f"extractelement {self.type} {vector}, i32 0")

    def apply(self, op: str, *args: str) -> str:
        kind, a = self.type, args[0]
        if op in _ARITHMETIC:
            return self.emit(f"{_ARITHMETIC[op]} {kind} {a}, {args[1]}")
        if op == "neg":
            return self.emit(f"fneg {kind} {a}")
        if op in _INTRINSICS:
            return self.emit(f"call {kind} @llvm.{_INTRINSICS[op]}.{self._suffix}({kind} {a})")
        if op in _PREDICATES:
            return self.choose(_PREDICATES[op], *args)
        if op in _EXTREMES:
            return self.choose("uno", a, a, a, self.choose(_EXTREMES[op], *args, *args))
        if op == "sign":
            zero = self.constant(0)
            negative = self.choose("olt", a, zero, self.constant(-1), self.choose("oeq", a, zero, zero, a))
            return self.choose("ogt", a, zero, self.constant(1), negative)
        if address := self.c_function(op, len(args)):
            return self.call(_pointer(address), args)
        places = [self.local() for _ in range(len(args) + 1)]
        for arg, place in zip(args, places, strict=False):
            self.store(arg, place)
        self.call_ufunc(library.ufunc_of(op), places, [self.width], [1] * len(places))
        return self.load(places[-1])

    def call(self, function: str, args: Sequence[str]) -> str:
        return self.emit(f"call {self.type} {function}({', '.join(f'{self.type} {arg}' for arg in args)})")

    def call_ufunc(self, ufunc: Any, arrays: Sequence[str], lengths: Sequence[int], strides: Sequence[int]) -> None:
        sizes, *addresses = ufunc_sizes(lengths, strides)
        self.owners.append(sizes)
        self.call_inner_loop(ufunc, arrays, *map(_pointer, addresses))

    def call_inner_loop(self, ufunc: Any, arrays: Sequence[str], lengths: str, strides: str) -> None:
        loop = library.inner_loop(ufunc)
        self.owners.append(loop.owner)
        table = self.emit(f"alloca ptr, i32 {len(arrays)}", at_entry=True)
        for position, array in enumerate(arrays):
            self._lines.append(f"store ptr {array}, ptr {self.advance(table, position)}")
        arguments = _pointer(loop.context), table, lengths, strides, _pointer(loop.auxiliary)
        self.emit(f"call i32 {_pointer(loop.function)}({', '.join(f'ptr {argument}' for argument in arguments)})")


def ufunc_sizes(lengths: Sequence[int], strides: Sequence[int]) -> tuple[Array, int, int]:
    """As an inner loop takes them: their memory, and the address of each."""
    sizes = np.array([*lengths, *(8 * stride for stride in strides)], np.int64)
    return sizes, sizes.ctypes.data, sizes.ctypes.data + 8 * len(lengths)


def _pointer(address: int) -> str:
    return f"inttoptr (i64 {address} to ptr)"
