"""A graph as machine code, and the checked call into it."""

import functools
import math
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from service import budget
from service.arrays import Array
from service.formula.graph import Node
from service.kernels.assembler import Operands
from service.kernels.compiled import BYTES_PER_CALL, Compiled
from service.kernels.fusion import Batch, Varies, schedule
from service.kernels.native import costs, machine
from service.kernels.native.library import UnsupportedError
from service.kernels.native.loops import Program, simplify
from service.kernels.native.lowering import LANES, MIN_VECTOR_LENGTH, PORT_ENTRIES, REPEATS, Lowering, Port
from service.kernels.native.threaded import BLOCK, ThreadedWriter, aligned
from service.kernels.native.writer import Writer
from service.kernels.plan import Plan

# Compiling cannot be interrupted, so a longer kernel stays threaded.
MAX_INSTRUCTIONS = 15_000
MAX_SCRATCH_SIZE = 8_000_000
# A kernel returns about this often, for the deadline and for progress.
SLICE_SECONDS = 0.005
# The share of threaded code's time that compiling saves, one number at a time and in vectors.
SCALAR_SAVING, VECTOR_SAVING = 0.6, 0.25
# A kernel's pace is known once it has run for this share of the time that would repay compiling.
PACE_SHARE = 0.1
# In lanes each array is held for a whole block, so long arrays get shorter blocks, down to this.
MIN_BLOCK = 32
# An engine with its pages of code and constants, and an instruction with the part of the graph that is kept for it.
BYTES_PER_KERNEL, BYTES_PER_INSTRUCTION = 40_000, 120

# Takes a table of counts and addresses.
Code = Callable[[Array], None]


class Constants:
    """The inputs that a request fixes: the data that a program reads, its counters, and work on the data alone."""

    def __init__(self, compiled: Compiled, data: Sequence[Node], program: Program):
        read = program.operands.keys() & data
        self._positions = [position for position, node in enumerate(compiled.data) if node in read]
        self._counters = list(dict.fromkeys(program.counters))
        self.nodes = [*[compiled.data[position] for position in self._positions], *self._counters, *program.invariants]
        self._plan: Plan | None = None
        if hoisted := list(program.invariants.values()):
            self._plan = Plan(hoisted, schedule(hoisted), dict.fromkeys(compiled.data, Varies.NEVER), Batch.SHORT)
            compiled.program_bytes += BYTES_PER_CALL * self._plan.length

    def arrays(self, data: Sequence[Array]) -> list[Array]:
        plan, counters = self._plan, [np.arange(node.size) for node in self._counters]
        arrays = [*[data[position] for position in self._positions], *counters]
        arrays += plan.run(plan.prepare(data), ()) if plan else ()
        if [array.size for array in arrays] != [node.size for node in self.nodes]:
            raise ValueError("the data do not have the shapes that the kernel was made for")
        return [np.ascontiguousarray(array, float) for array in arrays]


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
        self.cost = cost = costs.estimate(operands, sum([len(port.nodes) for port in outputs]), data)
        if not cost.fits or (in_lanes and cost.seconds * host.width > costs.MAX_SECONDS):
            raise UnsupportedError
        self.ports = [*inputs, *outputs]
        self.in_lanes = in_lanes
        self.host = host
        program = simplify([node for port in outputs for node in port.nodes], operands, data, in_lanes)
        self.constants = Constants(compiled, data, program)
        results = iter(program.outputs)
        self._lower = functools.partial(
            Lowering,
            inputs=[*[Port([node]) for node in self.constants.nodes], *inputs],
            outputs=[port._replace(nodes=[next(results) for _ in port.nodes]) for port in outputs],
            operands=program.operands,
            in_lanes=in_lanes,
        )
        block = max(MIN_BLOCK, BLOCK >> (cost.widest // MIN_BLOCK).bit_length()) if in_lanes else BLOCK
        # Compiled code has narrower blocks, so it needs no more.
        self.scratch_size = self._lower(writer := ThreadedWriter(host, block)).scratch_size
        if self.scratch_size > MAX_SCRATCH_SIZE:
            raise UnsupportedError
        threaded = writer.finish()
        compiled.program_bytes += BYTES_PER_KERNEL + BYTES_PER_INSTRUCTION * threaded.length + threaded.size_in_bytes
        self._code: Code = threaded
        self._owners: tuple[object, ...] = ()  # of compiled code, and of what it points to
        self.seconds_run, self.points_run = 0.0, 0
        # How long it must run for compiling to pay; infinite if it is too large for that, or compiled already.
        saving = VECTOR_SAVING if in_lanes or cost.widest >= MIN_VECTOR_LENGTH else SCALAR_SAVING
        self._break_even = cost.compile_seconds / saving if threaded.length <= MAX_INSTRUCTIONS else math.inf

    def seconds(self, points: int) -> float:
        """An estimate for so many at once."""
        instructions = self.cost.operations * (1 if self.in_lanes else points)
        return points * (self.cost.seconds + costs.ARITHMETIC_SECONDS) + instructions * costs.INSTRUCTION_SECONDS

    def code(self, ahead: int) -> Code:
        """For so many more points. Both kinds of code give the same bits, so a clock may choose."""
        timed = self.seconds_run > PACE_SHARE * self._break_even
        if timed and self.seconds_run * (1 + ahead / self.points_run) > self._break_even:
            self._compile()
        return self._code

    def _compile(self) -> None:
        budget.expect(self.cost.compile_seconds / 2)
        self._lower(writer := Writer(self.host))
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
        self._constants = kernel.constants.arrays(data)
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
