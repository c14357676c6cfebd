"""A compiled graph, what it costs to make and to run, and the checked call into it."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from service import budget
from service.arrays import Array
from service.formula.graph import Node
from service.formula.operations import OPERATIONS
from service.kernels.assembler import Operands
from service.kernels.compiled import BYTES_PER_CALL, Compiled
from service.kernels.fusion import Batch, Varies, schedule
from service.kernels.native import machine
from service.kernels.native.library import C_FUNCTIONS, UnsupportedError
from service.kernels.native.loops import REDUCTIONS, VIEWS, simplify
from service.kernels.native.lowering import LANES, MIN_VECTOR_LENGTH, PORT_ENTRIES, REPEATS, Lowering, Port
from service.kernels.native.threaded import BLOCK, ThreadedWriter, aligned
from service.kernels.native.writer import INLINE, Writer
from service.kernels.plan import Plan

# Neither compiling nor one repeat can be interrupted. These keep each under about half a second at worst.
MAX_OPERATIONS, MAX_INSTRUCTIONS = 2000, 15_000
MAX_SECONDS = 0.01
MAX_SCRATCH_SIZE = 8_000_000
# A kernel returns about this often, for the deadline and for progress.
SLICE_SECONDS = 0.005
# Measured inside a request: making a kernel as threaded code, and compiling it; once, and for each operation.
BUILD_SECONDS, BUILD_OPERATION_SECONDS = 3.5e-4, 8e-6
COMPILE_SECONDS, COMPILE_OPERATION_SECONDS = 1.5e-3, 3e-5
# The share of threaded code's time that compiling saves, one number at a time and in vectors.
SCALAR_SAVING, VECTOR_SAVING = 0.6, 0.25
# A kernel's pace is known once it has run for this share of the time that would repay compiling.
PACE_SHARE = 0.1
# Measured, for one number in a vector: arithmetic, a function of the C library, any other, and a term of a product.
ARITHMETIC_SECONDS, FUNCTION_SECONDS, SPECIAL_SECONDS, PRODUCT_SECONDS = 1e-10, 1.5e-9, 5e-8, 5e-11
# What an operation costs however few its numbers are.
INSTRUCTION_SECONDS = 1e-9
# What machine code saves over numexpr on an element-wise result, and how many of those a function counts as.
SAVED_SECONDS, FUNCTION_ELEMENTS = 4e-10, 5
# A narrower batch would leave most lanes idle.
MIN_LANES = 4
# Longer arrays fill the vectors by themselves, and several points of them would not fit the processor's cache.
MAX_LANE_ARRAY = 256
# In lanes each array is held for a whole block, so long arrays get shorter blocks, down to this.
MIN_BLOCK = 32
# An engine with its pages of code and constants, and an instruction with the part of the graph that is kept for it.
BYTES_PER_KERNEL, BYTES_PER_INSTRUCTION = 40_000, 120

# Takes a table of counts and addresses.
Code = Callable[[Array], None]


class Cost(NamedTuple):
    """Estimates from shapes alone, so that a request always takes the same back end."""

    operations: int
    elements: int  # element-wise results
    seconds: float  # of one point, in machine code
    widest: int  # numbers in the largest result
    products: int  # terms of matrix products

    @property
    def build_seconds(self) -> float:
        return BUILD_SECONDS + self.operations * BUILD_OPERATION_SECONDS

    @property
    def fits(self) -> bool:
        return self.operations <= MAX_OPERATIONS and self.seconds <= MAX_SECONDS


def estimate(operands: Operands, outputs: int, data: Sequence[Node]) -> Cost:
    """Work on the data alone is left out."""
    fixed = set(data)
    operations, elements, seconds, widest, products = outputs, 0, 0.0, 1, 0
    for node, args in operands.items():
        operations += bool(args)
        if node.op == "constant" or (args and fixed.issuperset(args)):
            fixed.add(node)
        elif args and node.op not in VIEWS:
            size = node.size
            widest = max(widest, size, args[0].size if node.op in REDUCTIONS else 0)
            if node.op == "matmul":
                products += size * args[1].shape[0]
            elif node.op in INLINE or node.op not in OPERATIONS:
                seconds += max(size, args[0].size) * ARITHMETIC_SECONDS
            else:
                seconds += size * (FUNCTION_SECONDS if node.op in C_FUNCTIONS else SPECIAL_SECONDS)
            elements += size * (FUNCTION_ELEMENTS if node.op in C_FUNCTIONS else 1)
    return Cost(operations, elements, seconds + products * PRODUCT_SECONDS, widest, products)


class Kernel:
    """Belongs to one cache entry. It starts as threaded code, and is compiled if it runs long enough to repay that."""

    def __init__(
        self,
        compiled: Compiled,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        operands: Operands,
        host: machine.Host,
        in_lanes: bool,
    ):
        """The formula's data are further inputs, except those that a port holds. `outputs` must be lowered."""
        given = {node for port in inputs for node in port.nodes}
        data = [node for node in compiled.data if node not in given]
        self.cost = estimate(operands, sum([len(port.nodes) for port in outputs]), data)
        if not self.cost.fits or (in_lanes and self.cost.seconds * host.width > MAX_SECONDS):
            raise UnsupportedError
        self.ports = [*inputs, *outputs]
        self.in_lanes = in_lanes
        self.host = host
        program = simplify([node for port in outputs for node in port.nodes], operands, data, in_lanes)
        self._data = [position for position, node in enumerate(compiled.data) if node in program.operands]
        self._data = [position for position in self._data if compiled.data[position] not in given]
        self._counters = list(dict.fromkeys(program.counters))
        self._invariants: Plan | None = None
        if hoisted := list(program.invariants.values()):
            fixed = dict.fromkeys(compiled.data, Varies.NEVER)
            self._invariants = Plan(hoisted, schedule(hoisted), fixed, Batch.SHORT)
        constants = [*[compiled.data[position] for position in self._data], *self._counters, *program.invariants]
        results = iter(program.outputs)
        outputs = [port._replace(nodes=[next(results) for _ in port.nodes]) for port in outputs]
        self.constant_sizes = [node.size for node in constants]
        self._lowered = [*[Port([node]) for node in constants], *inputs], outputs, program.operands, in_lanes
        block = max(MIN_BLOCK, BLOCK >> (self.cost.widest // MIN_BLOCK).bit_length()) if in_lanes else BLOCK
        # Compiled code has narrower blocks, so it needs no more.
        self.scratch_size = Lowering(writer := ThreadedWriter(host, block), *self._lowered).scratch_size
        if self.scratch_size > MAX_SCRATCH_SIZE:
            raise UnsupportedError
        threaded = writer.finish()
        self._code: Code = threaded
        self._compile_seconds = COMPILE_SECONDS + self.cost.operations * COMPILE_OPERATION_SECONDS
        # How long it must run for compiling to pay; infinite if it is too large for that, or compiled already.
        scalar = not in_lanes and self.cost.widest < MIN_VECTOR_LENGTH
        self._break_even = self._compile_seconds / (SCALAR_SAVING if scalar else VECTOR_SAVING)
        if threaded.length > MAX_INSTRUCTIONS:
            self._break_even = math.inf
        self.seconds_run, self.points_run = 0.0, 0
        calls = self._invariants.length if self._invariants else 0
        compiled.program_bytes += BYTES_PER_KERNEL + BYTES_PER_INSTRUCTION * threaded.length + BYTES_PER_CALL * calls
        compiled.program_bytes += threaded.size_in_bytes

    def constants(self, data: Sequence[Array]) -> list[Array]:
        plan = self._invariants
        counters = [np.arange(node.size) for node in self._counters]
        arrays = [*[data[position] for position in self._data], *counters]
        arrays += plan.run(plan.prepare(data), ()) if plan else ()
        return [np.ascontiguousarray(array, float) for array in arrays]

    def seconds(self, points: int) -> float:
        """An estimate for so many at once."""
        calls = 1 if self.in_lanes else points
        return points * (self.cost.seconds + ARITHMETIC_SECONDS) + calls * self.cost.operations * INSTRUCTION_SECONDS

    def code(self, ahead: int) -> Code:
        """For so many more points. Both kinds of code give the same bits, so a clock may choose."""
        timed = self.seconds_run > PACE_SHARE * self._break_even
        if timed and self.seconds_run * (1 + ahead / self.points_run) > self._break_even:
            self._compile()
        return self._code

    def _compile(self) -> None:
        budget.expect(self._compile_seconds / 2)
        Lowering(writer := Writer(self.host), *self._lowered)
        code = machine.Code(writer.text(), self.host, optimised=False)
        function = machine.function(code.address("kernel"))
        self._owners = code, writer.owners
        self._code, self._break_even = lambda table: function(table.ctypes.data), math.inf


def build(
    compiled: Compiled, inputs: Sequence[Port], outputs: Sequence[Port], operands: Operands, in_lanes: bool
) -> Kernel | None:
    """None if this graph, or this host, has no machine code."""
    host = machine.host()
    try:
        return Kernel(compiled, inputs, outputs, operands, host, in_lanes) if host else None
    except UnsupportedError:
        return None


class Call:
    """A kernel with one request's data."""

    def __init__(self, kernel: Kernel, data: Sequence[Array], planned: int = 0):
        """`planned` is how many points it is expected to take, in all its calls."""
        self.kernel = kernel
        self._planned = planned
        self._constants = kernel.constants(data)
        if [array.size for array in self._constants] != kernel.constant_sizes:
            raise ValueError("the data do not have the shapes that the kernel was compiled for")
        self._scratch = aligned((kernel.scratch_size,), np.zeros)
        self._code: Code | None = None  # that last used it
        self._head = [self._scratch.ctypes.data]
        self._head += [entry for array in self._constants for entry in (array.ctypes.data, 0, 0)]
        self._sizes = [sum([node.size for node in port.nodes]) for port in kernel.ports]

    def __call__(self, arrays: Sequence[Array], repeats: int = 1, batch: int = 1) -> None:
        """An array for each port, as (row, number) or (row, number, batch).

        It has a row for each repeat; or one row, which all use; or two, which they take in turn.
        """
        kernel, table = self.kernel, [0, 0, batch, *self._head]
        for array, port, size in zip(arrays, kernel.ports, self._sizes, strict=True):
            rows, row = len(array), array[0]
            sound = array.dtype == float and row.flags.c_contiguous and row.size == size * batch**port.batched
            if not sound or not (rows == 1 or (port.moving and rows in (2, repeats))):
                raise ValueError("an array does not fit its port")
            table += (array.ctypes.data, array.strides[0] // 8, -1 if rows > 2 else rows - 1)
        self._run_in_slices(np.array(table, np.int64), repeats, batch)

    def _run_in_slices(self, table: Array, repeats: int, batch: int) -> None:
        kernel = self.kernel
        ahead = max(self._planned, repeats * batch)
        self._planned -= repeats * batch
        points = max(1, int(SLICE_SECONDS * batch / kernel.seconds(batch)))
        if repeats * batch <= points:
            table[:2] = repeats, batch
            self._run(table, ahead)
            return
        ports = table[len(table) - PORT_ENTRIES * len(kernel.ports) :].reshape(-1, PORT_ENTRIES)
        addresses, strides, masks = ports.T.copy()
        batched = np.array([port.batched for port in kernel.ports])
        lanes = min(batch, -(-points // kernel.host.width) * kernel.host.width)
        turns = max(1, points // lanes)
        for repeat in range(0, repeats, turns):
            # A slice that starts on the second of two rows goes back to the first.
            ports[:, 1] = np.where(masks == 1, 1 - 2 * (repeat % 2), 1) * strides
            for lane in range(0, batch, lanes):
                if repeat or lane:
                    budget.check()
                table[:2] = min(turns, repeats - repeat), min(lanes, batch - lane)
                ports[:, 0] = addresses + 8 * ((repeat & masks) * strides + lane * batched)
                self._run(table, ahead - repeat * batch)

    def _run(self, table: Array, ahead: int) -> None:
        kernel, code = self.kernel, self.kernel.code(ahead)
        # The two kinds of code lay out the scratch differently, and a scatter counts on its zeros.
        if self._code not in (None, code):
            self._scratch.fill(0)
        self._code, began = code, perf_counter()
        code(table)
        kernel.seconds_run += perf_counter() - began
        kernel.points_run += int(table[REPEATS] * table[LANES])
