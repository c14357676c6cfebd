"""Lower a graph to loops. This is the only lowering: derivatives and update rules arrive here as nodes.

A kernel repeats its graph, each time on the next part of its ports' memory. Vectors run either along the arrays of
one point or, `in_lanes`, across a batch of points. Every offset follows from shapes, which NumPy checks here.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from service.arrays import Array, Shape
from service.formula.graph import Node
from service.formula.operations import OPERATIONS
from service.formula.structure import kept_shape, numpy_key
from service.kernels.assembler import Operands
from service.kernels.native.library import UnsupportedError
from service.kernels.native.loops import REDUCTIONS, VIEWS, Loop, arrange, is_elementwise
from service.kernels.native.target import Target, Value

# The table that a kernel is given starts with these; then each port has an address, a stride and a period mask.
REPEATS, LANES, BATCH, SCRATCH, PORTS = range(5)
PORT_ENTRIES = 3
# Shorter arrays are quicker one number at a time.
MIN_VECTOR_LENGTH = 4
# A longer sum carries its rounding errors along, which makes it as accurate as NumPy's pairwise one.
MAX_PLAIN_SUM = 256


class Port(NamedTuple):
    """A block of memory that holds these nodes, flattened, one after another."""

    nodes: Sequence[Node]
    batched: bool = False  # it has the batch axis, last
    moving: bool = False  # its address changes with each repeat


class _Place(NamedTuple):
    """Where a node's elements are, counted in `scale` numbers from `address`."""

    address: Value
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    scale: Value = 1  # over 1 if each element is a vector of lanes
    masked: bool = False  # the last vector of lanes may run past the batch

    def view(self, node: Node) -> "_Place":
        """The part that an index, a scatter, a reshape or a transpose selects."""
        whole: Array = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        if node.op == "reshape":
            try:
                part = whole.reshape(node.shape, copy=False)
            except ValueError:
                raise UnsupportedError from None
        else:
            part = whole.T if node.op == "transpose" else whole[(*numpy_key(node.param), ...)]
        offset = self.offset + part.ctypes.data - whole.ctypes.data
        return self._replace(offset=offset, shape=part.shape, strides=part.strides)


def _dense(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Lowering:
    def __init__(
        self, writer: Target, inputs: Sequence[Port], outputs: Sequence[Port], operands: Operands, in_lanes: bool
    ):
        """`operands` is the schedule of the outputs. The table lists the inputs first."""
        self.writer = writer
        self.scratch_size = 0  # in numbers, which must start as zeros
        self._in_lanes = in_lanes
        self._lanes = writer.block if in_lanes else 1
        self._operands = dict(operands)
        self._places: dict[Node, _Place] = {}
        self._scalars: dict[Node, Value] = {}
        self._lane_mask: Value = None
        # Of the loop being written: its shape, the indices of its axes, and the axis that vectors run along.
        self._shape: Shape = ()
        self._indices: dict[int, Value] = {}
        self._vector_axis: int | None = None
        self._mask: Value = None
        self._values: dict[Node, Value] = {}
        self._scratch = writer.argument(SCRATCH, "ptr")
        with ExitStack() as stack:
            repeat = stack.enter_context(writer.loop(writer.argument(REPEATS, "i64")))
            writer.set_width(self._lanes)
            lane: Value = 0
            if in_lanes:
                count = writer.argument(LANES, "i64")
                lane = stack.enter_context(writer.loop(count, self._lanes))
                self._lane_mask = writer.mask(lane, count)
            for number, port in enumerate([*inputs, *outputs]):
                self._connect(number, port, repeat, lane, is_output=number >= len(inputs))
            loops = arrange(self._operands)
            self._allocate(loops)
            for loop in loops:
                self._write(loop)

    def _connect(self, number: int, port: Port, repeat: Value, lane: Value, is_output: bool) -> None:
        if not is_output and not any(node in self._operands for node in port.nodes):
            return
        writer, entry = self.writer, PORTS + PORT_ENTRIES * number
        address = writer.argument(entry, "ptr")
        if port.moving:
            turn = writer.integer("and", repeat, writer.argument(entry + 2, "i64"))
            address = writer.advance(address, turn, writer.argument(entry + 1, "i64"))
        batched = port.batched and self._in_lanes
        address, scale = (writer.advance(address, lane), writer.argument(BATCH, "i64")) if batched else (address, 1)
        offsets = itertools.accumulate([node.size for node in port.nodes], initial=0)
        for node, offset in zip(port.nodes, offsets, strict=False):
            if is_output:
                # A node of its own, since a value may be an input too, or be given twice.
                value, node = node, Node(node.graph, "output", (node,), node.shape, None, -1)
                self._operands[node] = (value,)
            self._places[node] = _Place(address, offset, node.shape, _dense(node.shape), scale, batched)

    def _allocate(self, loops: list[Loop]) -> None:
        """Give a place to each node that is read outside its loop, and then to the views of those."""
        home = {node: loop for loop in loops for node in loop.nodes}
        stored = {node: None for node in home if not is_elementwise(node)}
        for node, args in self._operands.items():
            for arg in args:
                if arg in home and (node.op in VIEWS or (arg.shape and home[arg] is not home[node])):
                    stored[arg] = None
        for node in stored:
            self._places[node] = _Place(
                self._scratch, self.scratch_size // self._lanes, node.shape, _dense(node.shape), self._lanes
            )
            self.scratch_size += -(-node.size * self._lanes // 8) * 8
        for node, args in self._operands.items():
            if node.op in VIEWS:
                if args[0] not in self._places:
                    raise UnsupportedError
                self._places[node] = self._places[args[0]].view(node)

    def _write(self, loop: Loop) -> None:
        if loop.nodes[0].op == "matmul":
            self._multiply(loop.nodes[0])
            return
        axes = [axis for axis, length in enumerate(loop.shape) if length > 1]
        along = not self._in_lanes and axes and loop.shape[axes[-1]] >= MIN_VECTOR_LENGTH
        self.writer.set_width(self.writer.block if along else self._lanes)
        self._shape, self._indices, self._vector_axis, self._mask = loop.shape, {}, axes[-1] if along else None, None
        self._values = {} if loop.shape else self._scalars
        self._nest(loop, axes, {})

    def _nest(self, loop: Loop, axes: list[int], totals: dict[Node, list[Value]]) -> None:
        """The loops over these axes. `totals` has the accumulators of the reductions that are under way."""
        writer = self.writer
        reductions = [node for node in loop.nodes if node.op in REDUCTIONS and node not in totals]
        own = {node: self._begin(node) for node in reductions if axes and set(axes) <= set(node.param)}
        if axes:
            axis, length = axes[0], self._shape[axes[0]]
            step = writer.width if axis == self._vector_axis else 1
            with writer.loop(length, step) as index:
                self._indices[axis] = index
                self._mask = writer.mask(index, length) if length % step else None
                self._nest(loop, axes[1:], totals | own)
            del self._indices[axis]
            self._mask = None
        else:
            for node in loop.nodes:
                self._compute(node, totals.get(node))
        for node, accumulators in own.items():
            self._finish(node, accumulators)

    def _compute(self, node: Node, accumulators: list[Value] | None) -> None:
        args = [self._read(arg) for arg in self._operands[node]]
        if accumulators:
            self._accumulate(node, args[0], accumulators)
        elif node.op in REDUCTIONS:
            self._reduce_in_place(node, args[0])
        elif node.op == "scatter":
            self._store(args[0], self._places[node].view(node))
        else:
            value = self._values[node] = self.writer.apply(node.op, *args) if node.op in OPERATIONS else args[0]
            if node in self._places:
                self._store(value, self._places[node])

    def _read(self, node: Node) -> Value:
        if node.op == "constant":
            return self.writer.constant(node.param)
        if node not in self._values:
            scalar = self._scalars.get(node)
            if scalar:
                self._values[node] = scalar if self._in_lanes else self.writer.splat(scalar)
            else:
                self._values[node] = self.writer.load(*self._locate(self._places[node]))
        return self._values[node]

    def _store(self, value: Value, place: _Place) -> None:
        self.writer.store(value, *self._locate(place))

    def _locate(self, place: _Place) -> tuple[Value, int, Value]:
        """The address of the present element, the stride between lanes, and their mask. Shapes broadcast."""
        writer, missing = self.writer, len(self._shape) - len(place.shape)
        axes = [axis for axis in self._indices if axis >= missing and place.shape[axis - missing] > 1]
        strides = {axis: place.strides[axis - missing] for axis in axes}
        address = writer.advance(place.address, place.offset, place.scale)
        for axis, stride in strides.items():
            if isinstance(place.scale, int):
                address = writer.advance(address, self._indices[axis], stride * place.scale)
            else:
                address = writer.advance(address, writer.integer("mul", self._indices[axis], stride), place.scale)
        if self._in_lanes:
            return address, int(place.scale != 1), self._lane_mask if place.masked else None
        return address, 0 if self._vector_axis is None else strides.get(self._vector_axis, 0), self._mask

    def _kept(self, node: Node) -> _Place:
        """A reduction's place, with an axis of length 1 for each that it removed."""
        shape = kept_shape(self._shape, node.param)
        return self._places[node]._replace(shape=shape, strides=_dense(shape))

    def _begin(self, node: Node) -> list[Value]:
        writer = self.writer
        terms = math.prod(self._shape) // node.size // (1 if self._vector_axis is None else writer.host.width)
        accumulators = [writer.local() for _ in range(1 + (node.op == "sum" and terms > MAX_PLAIN_SUM))]
        for accumulator in accumulators:
            writer.store(writer.constant(REDUCTIONS[node.op][1]), accumulator)
        return accumulators

    def _accumulate(self, node: Node, term: Value, accumulators: list[Value]) -> None:
        op, neutral = REDUCTIONS[node.op]
        if self._vector_axis is None:
            self.writer.accumulate(op, term, accumulators)
        else:
            self.writer.fold(op, term, accumulators, neutral, self._mask)

    def _finish(self, node: Node, accumulators: list[Value]) -> None:
        writer, width = self.writer, self.writer.width
        total = writer.total(accumulators)
        if self._vector_axis is not None:
            total = writer.across(REDUCTIONS[node.op][0], total)
            writer.set_width(1)
        self._store(total, self._kept(node))
        writer.set_width(width)

    def _reduce_in_place(self, node: Node, term: Value) -> None:
        """Down the columns of a matrix, or along an axis of length 1."""
        writer, place = self.writer, self._locate(self._kept(node))
        for axis in self._indices.keys() & node.param:
            combined = writer.apply(REDUCTIONS[node.op][0], writer.load(*place), term)
            term = writer.apply("if_eq", writer.number(self._indices[axis]), writer.constant(0), term, combined)
        writer.store(term, *place)

    def _multiply(self, node: Node) -> None:
        """By NumPy's own loop, which calls BLAS. It takes a vector as a matrix of one row or column."""
        left, right, result = places = [self._places[part] for part in (*self._operands[node], node)]
        rows, columns = (len(place.shape) == 2 for place in (left, right))
        lengths = [1, left.shape[0] if rows else 1, right.shape[0], right.shape[1] if columns else 1]
        strides = [0] * (3 + (not rows)) + [*left.strides, *right.strides] + [0] * (not columns)
        strides += [0] * (not rows) + [*result.strides] + [0] * (not columns)
        arrays = [self.writer.advance(place.address, place.offset) for place in places]
        self.writer.call_ufunc(np.matmul, arrays, lengths, strides)
