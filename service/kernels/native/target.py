"""What the lowering writes to: LLVM IR, or threaded code. Both take the same steps, and so give the same bits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from service.kernels.native import library
from service.kernels.native.machine import Host

# Whatever a target names a number, a vector, an integer or an address by. Never an int, which stands for itself.
Value = Any


class Target(ABC):
    """Each method works on `width` numbers at once: one, or a `block`."""

    host: Host
    block: int
    width: int

    @abstractmethod
    def set_width(self, width: int) -> None: ...

    @abstractmethod
    def argument(self, position: int, kind: str) -> Value:
        """An entry of the table that the code is given: a `ptr` or an `i64`."""

    @abstractmethod
    def integer(self, op: str, a: Value, b: Value) -> Value:
        """`op` is LLVM's name for it."""

    @abstractmethod
    def advance(self, address: Value, count: Value, scale: Value = 1) -> Value:
        """The address `count * scale` numbers further on."""

    @abstractmethod
    def loop(self, stop: Value, step: int = 1) -> AbstractContextManager[Value]:
        """Gives the index. The body runs at least once."""

    @abstractmethod
    def mask(self, index: Value, stop: Value) -> Value:
        """Which lanes of the present loop, counted from `index`, lie before `stop`."""

    @abstractmethod
    def constant(self, number: float) -> Value: ...

    @abstractmethod
    def number(self, integer: Value) -> Value: ...

    @abstractmethod
    def splat(self, scalar: Value) -> Value: ...

    @abstractmethod
    def local(self) -> Value:
        """The address of room for one value."""

    @abstractmethod
    def load(self, address: Value, stride: int = 1, mask: Value = None) -> Value:
        """Lanes lie `stride` numbers apart. The value holds only until the next store to that place."""

    @abstractmethod
    def store(self, value: Value, address: Value, stride: int = 1, mask: Value = None) -> None:
        """Unless the place is a local, the value may be written there as soon as it is computed."""

    @abstractmethod
    def apply(self, op: str, *args: Value) -> Value:
        """A row of the operation table that has no expansion."""

    @abstractmethod
    def fold(self, op: str, term: Value, totals: Sequence[Value], neutral: float, mask: Value) -> None:
        """Accumulate a block, one vector register after another."""

    @abstractmethod
    def across(self, op: str, vector: Value) -> Value:
        """One number from the lanes of a vector register."""

    @abstractmethod
    def call_ufunc(self, ufunc: Any, arrays: Sequence[Value], lengths: Sequence[int], strides: Sequence[int]) -> None:
        """Its inner loop, with strides in numbers."""

    def c_function(self, op: str, arity: int) -> int | None:
        """Its address for the present width, if the system has it."""
        return library.c_function(op, arity, self.host.vector_abi if self.width > 1 else None)

    def accumulate(self, op: str, term: Value, totals: Sequence[Value]) -> None:
        """`totals` are locals: the running total and, for a compensated sum, its rounding errors."""
        before = self.load(totals[0])
        after = self.apply(op, before, term)
        for errors in totals[1:]:
            lost = self.apply("add", self.apply("sub", before, after), term)
            self.store(self.apply("add", self.load(errors), lost), errors)
        self.store(after, totals[0])

    def total(self, totals: Sequence[Value]) -> Value:
        total, *errors = map(self.load, totals)
        for error in errors:
            # An infinite sum has no rounding error to restore.
            finite = self.constant(math.inf), self.apply("abs", total)
            total = self.apply("if_gt", *finite, self.apply("add", total, error), total)
        return total
