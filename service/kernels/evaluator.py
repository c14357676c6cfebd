"""A compiled formula with one request's data: evaluates any list of nodes at a point or a batch of points."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from service import budget
from service.arrays import Array
from service.formula.graph import Node
from service.kernels.assembler import Operands, Program
from service.kernels.compiled import BYTES_PER_CALL, Compiled
from service.kernels.fusion import LONG_ARRAY, Batch, Varies, schedule
from service.kernels.native import costs, kernel
from service.kernels.native.lowering import Port
from service.kernels.plan import Plan, Slots
from service.kernels.scalars import ScalarProgram, as_one_program
from service.limits import enforce

# A batch goes in chunks that hold about this many numbers, and so stay near the processor's cache.
CHUNK_SIZE = 400_000
# The batch axis is the innermost loop; shorter than this, one point at a time is quicker.
NARROWEST_CHUNK = 6
# One program of scalars repeats its work for each result. For more of them in a batch, a plan repays its making.
MAX_PROGRAM_RESULTS = 2048
# A plan takes about this share of a kernel's time to make. A term of a product takes this much longer point by point.
PLAN_SHARE, REREADING_SECONDS = 0.5, 1e-10
# How often a routine over arrays is taken to be called in a request, unless its maker knows better.
DEFAULT_CALLS = 2


class Routine:
    """Computes its outputs, flattened and joined into one vector. Batch axes are last, in and out."""

    def __init__(self, evaluator: "Evaluator", key: Hashable, outputs: Sequence[Node]):
        self._compiled = evaluator.compiled
        self._data = evaluator.data
        self._key = key
        self.expected_calls = DEFAULT_CALLS  # a guess, made from sizes
        self._outputs = outputs
        self._has_arrays = any(node.shape for node in outputs)
        self._sizes = [node.size for node in outputs] if self._has_arrays else [1] * len(outputs)
        self.size = sum(self._sizes)
        self._prepared: dict[tuple[int, int, Batch], tuple[Plan, Slots]] = {}
        self._calls: dict[tuple[int, ...], kernel.Call | None] = {}
        self._at_point: tuple[Program, list[Array]] | None = None  # of scalars: its program, and the inputs after x
        self._scheduled: tuple[list[Node], Operands] | None = None

    def __call__(self, x: Array, direction: Array | None = None) -> Array:
        if self._at_point and x.ndim == 1:
            program, others = self._at_point
            return program(*x.tolist(), *others).ravel()
        batch_shape = x.shape[1:] if direction is None else x.shape[1:] or direction.shape[1:]
        if self._compiled.all_scalars and math.prod(batch_shape) * self.size <= MAX_PROGRAM_RESULTS:
            directed = direction is not None
            if whole := self._compiled.memo((self._key, directed), self._compile_whole, directed):
                # Like a light plan, one point is evaluated even when time has run out.
                if batch_shape:
                    budget.check()
                others = [*self._data, *whole.constants]
                self._at_point = None if directed else (whole.program, others)
                flat = whole.program(*x, *(() if direction is None else direction), *others)
                return flat.reshape(self.size, *batch_shape)
        if not batch_shape:
            return self._single(x, direction)
        (count,) = batch_shape
        enforce("max_working_size", self.size * count, "/function", "Send fewer points, or smaller arrays.")
        out = np.empty((self.size, count))
        if count >= costs.MIN_LANES and self._run_natively(x, direction, out):
            return out
        if count > 1:
            batch = Batch.SHORT if count < LONG_ARRAY else Batch.LONG
            plan, slots = self._prepare(x.ndim, 0 if direction is None else direction.ndim, batch)
            budget.expect(plan.work * count * 1e-9)
            # Each chunk makes every call and reads all the data, which may cost more than the cache saves.
            worthwhile = 2000 * plan.length + 4 * sum([array.size for array in self._data])
            width = max(CHUNK_SIZE, min(worthwhile, 10 * CHUNK_SIZE)) // plan.held_per_point
            if width >= NARROWEST_CHUNK:
                for start in range(0, count, width):
                    part = slice(start, start + width)
                    arguments = self._arguments(_columns(x, part), direction is not None and _columns(direction, part))
                    self._pack(plan.run(slots, arguments), out[:, part])
                return out
        for column in range(count):
            budget.check()
            out[:, column] = self._single(
                _columns(x, column), None if direction is None else _columns(direction, column)
            )
        return out

    def _single(self, x: Array, direction: Array | None) -> Array:
        variant = (1, int(direction is not None), Batch.SHORT)
        if variant not in self._prepared and self._run_natively(x, direction, out := np.empty(self.size)):
            return out
        plan, slots = self._prepare(*variant)
        results = plan.run(slots, self._arguments(x, direction is not None and direction))
        return np.concatenate(results, axis=None) if self._has_arrays else np.array(results)

    def _run_natively(self, x: Array, direction: Array | None, out: Array) -> bool:
        """Fill `out` by machine code, if the sizes say that making it pays."""
        count, given = out.size // self.size, [x] if direction is None else [x, direction]
        if not self.is_native(count):
            return False
        cost = self._cost()
        # A batch goes in vector lanes, unless each point's own arrays fill those.
        in_lanes = count > 1 and cost.widest <= costs.MAX_LANE_ARRAY
        # For many directions at one point, a plan makes the point's own matrix products only once.
        if count > 1 and not in_lanes and x.ndim == 1 and cost.products:
            return False
        ranks = tuple([array.ndim if in_lanes else 1 for array in given])
        if ranks not in self._calls:
            made = self._compiled.memo((self._key, "kernel", ranks), self._compile_kernel, *ranks)
            self._calls[ranks] = kernel.Call(made, self._data) if made else None
        if not (call := self._calls[ranks]):
            return False
        budget.expect(cost.seconds * count)
        budget.check()
        if count == 1 or in_lanes:
            call([*[np.ascontiguousarray(array, float)[None] for array in given], out[None]], batch=count)
        else:
            rows = np.empty((count, self.size))
            call([*[np.ascontiguousarray(np.atleast_2d(array.T), float) for array in given], rows], repeats=count)
            out[:] = rows.T
        return True

    def is_native(self, count: int) -> bool:
        """Whether machine code would repay its making on a batch of this many points."""
        cost = self._cost()
        calls = 1 if self._compiled.all_scalars else self.expected_calls
        # A plan also copies its results into one vector; but it multiplies a matrix with all the points at once.
        saved = (cost.elements + self.size) * costs.SAVED_SECONDS - (count > 1) * cost.products * REREADING_SECONDS
        return saved * count * calls >= (1 - PLAN_SHARE) * cost.build_seconds and cost.fits

    def _cost(self) -> costs.Cost:
        return self._compiled.memo((self._key, "cost"), self._estimate)

    def _estimate(self) -> costs.Cost:
        return costs.estimate(self._schedule()[1], len(self._outputs), self._compiled.data)

    def _compile_kernel(self, point_rank: int, direction_rank: int = 0) -> kernel.Kernel | None:
        compiled, batched = self._compiled, 2 in (point_rank, direction_rank)
        inputs = [Port(compiled.variables, point_rank == 2, not batched)]
        if direction_rank:
            inputs.append(Port(list(directions(compiled).values()), direction_rank == 2, not batched))
        outputs, operands = self._schedule()
        return kernel.build(compiled, inputs, [Port(outputs, batched, not batched)], operands, batched)

    def _arguments(self, x: Array, direction: Array | bool) -> Sequence[Array]:
        split = self._compiled.layout.split
        arguments: Sequence[Array] = split(x) if isinstance(direction, bool) else [*split(x), *split(direction)]
        return arguments

    def _pack(self, results: Sequence[Array], out: Array) -> None:
        row = 0
        for result, size in zip(results, self._sizes, strict=True):
            out[row : row + size] = result.reshape(size, -1) if result.ndim > 2 else result
            row += size

    def _prepare(self, point_rank: int, direction_rank: int, batch: Batch) -> tuple[Plan, Slots]:
        variant = (point_rank, direction_rank, batch)
        prepared = self._prepared.get(variant)
        if not prepared:
            plan = self._compiled.memo((self._key, variant), self._compile, *variant)
            prepared = self._prepared[variant] = (plan, plan.prepare(self._data))
        return prepared

    def _compile(self, point_rank: int, direction_rank: int, batch: Batch) -> Plan:
        compiled = self._compiled
        inputs = dict.fromkeys(compiled.data, Varies.NEVER) | dict.fromkeys(compiled.variables, Varies(point_rank))
        if direction_rank:
            inputs |= dict.fromkeys(directions(compiled).values(), Varies(direction_rank))
        plan = Plan(*self._schedule(), inputs, batch)
        compiled.program_bytes += BYTES_PER_CALL * (plan.length + 1) + 150 * len(inputs)
        return plan

    def _compile_whole(self, directed: bool) -> ScalarProgram | None:
        compiled = self._compiled
        inputs = [*compiled.variables, *(directions(compiled).values() if directed else ()), *compiled.data]
        outputs, operands = self._schedule()
        whole = as_one_program(inputs, outputs, operands)
        compiled.program_bytes += BYTES_PER_CALL + (150 * len(whole.constants) + 8 * len(operands) if whole else 0)
        return whole

    def _schedule(self) -> tuple[list[Node], Operands]:
        if not self._scheduled:
            outputs = list(map(self._compiled.root.graph.lower, self._outputs))
            self._scheduled = outputs, schedule(outputs)
        return self._scheduled


def _columns(array: Array, part: int | slice) -> Array:
    return array if array.ndim == 1 else np.ascontiguousarray(array[:, part])


def directions(compiled: Compiled) -> dict[Node, Node]:
    """For each variable, the input that holds its part of a routine's `direction`."""
    return {node: node.graph.input(f"{node.param}'", node.shape) for node in compiled.variables}


class Evaluator:
    def __init__(self, compiled: Compiled, data: Sequence[Array]):
        self.compiled = compiled
        self.data = data
        # How often a solver is taken to ask for derivatives. The more variables, the more steps it needs.
        self.solver_calls = 10 + min(compiled.layout.size, 1000) // 20
        self.steps_in_lanes = False  # whether a sweep of this request has had machine code
        self._routines: dict[Hashable, Routine] = {}

    def replace_data(self, arrays: Mapping[int, Array]) -> None:
        """With others of the same shapes, by position. Routines that were handed out keep the old ones."""
        self.data = [arrays.get(position, array) for position, array in enumerate(self.data)]
        self._routines = {}

    def routine(self, key: Hashable, outputs: Callable[[], Sequence[Node]]) -> Routine:
        """`key` must name the outputs, for as long as the formula is cached."""
        routine = self._routines.get(key)
        if not routine:
            routine = self._routines[key] = Routine(self, key, self.compiled.memo(key, outputs))
        return routine

    def value(self, x: Array) -> Array:
        result: Array = self.routine("value", lambda: [self.compiled.root])(x)[0]
        return result
