"""A compiled list of calls that computes some nodes from the inputs."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from service import budget
from service.arrays import Array
from service.formula.graph import Node
from service.formula.operations import OPERATIONS
from service.formula.structure import STRUCTURES
from service.kernels.assembler import Operands, assemble
from service.kernels.fusion import Batch, Piece, Varies, partition
from service.limits import enforce

# Under this much work a call is over so soon that it need not watch the clock or free memory as it goes.
LIGHT_WORK = 100_000
# What a call costs, in element-operations of about a nanosecond.
CALL_WORK = 1000
# Alone, these are quicker in NumPy, and give the same bits.
_EXACT = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative}

Slots = list[Any]


class Step(NamedTuple):
    function: Callable[..., Any]
    fetch: Callable[[Slots], Sequence[Any]]
    target: int | slice
    expired: list[int]


def _fetcher(slots: Sequence[int]) -> Callable[[Slots], Sequence[Any]]:
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1))


def _with_batch_axis(array: Array) -> Array:
    return array[..., None]


class Plan:
    """Holds no request's values: `prepare` returns slots that do, and `run` works on a copy of them."""

    def __init__(self, outputs: Sequence[Node], operands: Operands, inputs: Mapping[Node, Varies], batch: Batch):
        """`operands` is the schedule of the lowered `outputs`. `inputs` lists the data, then a call's arguments."""
        self._varies = varies = dict(inputs)
        self._slot_of = {node: slot for slot, node in enumerate(inputs)}
        self._slots: Slots = [None] * len(inputs)
        self._arguments = slice(sum(how == Varies.NEVER for how in inputs.values()), len(inputs))
        for node, args in operands.items():
            if args:
                varies[node] = max([varies[arg] for arg in args])
            elif node.op == "constant":
                varies[node] = Varies.NEVER
                self._slot_of[node] = len(self._slots)
                self._slots.append(np.array(node.param))
        self._setup: list[Step] = []
        self._steps: list[Step] = []
        self._widened: dict[Node, int] = {}
        self._last_readers: tuple[dict[int, Step], dict[int, Step]] = ({}, {})  # in the set-up; in a call
        self._sizes: dict[int, int] = {}
        self.work = 0
        self._batched_slots: set[int] = set()
        for piece in partition(operands, outputs, varies, batch):
            self._add(piece, operands)
        self.batched = Varies.BY_BATCH in inputs.values()
        output_slots = [self._read(node, self.batched) for node in outputs]
        self._outputs = _fetcher(output_slots)
        self._release_slots(set(output_slots))
        enforce("max_working_size", self._most_held(self._sizes), "/function", "Send smaller arrays.")
        self.held_per_point = self._most_held({slot: self._sizes[slot] for slot in self._batched_slots})
        self.length = len(self._setup) + len(self._steps)
        self._watchful = self.batched or self.work + CALL_WORK * self.length > LIGHT_WORK
        del self._varies, self._slot_of, self._widened, self._last_readers, self._sizes, self._batched_slots

    def prepare(self, data: Sequence[Array]) -> Slots:
        budget.expect(self.work * 1e-9)
        slots = self._slots.copy()
        slots[: len(data)] = data
        _run_watchfully(self._setup, slots)
        return slots

    def run(self, prepared: Slots, arguments: Any) -> Sequence[Any]:
        slots = prepared.copy()
        slots[self._arguments] = arguments
        if self._watchful:
            _run_watchfully(self._steps, slots)
        else:
            for function, fetch, target, _ in self._steps:
                slots[target] = function(*fetch(slots))
        return self._outputs(slots)

    def _add(self, piece: Piece, operands: Operands) -> None:
        last = piece.nodes[-1]
        how = self._varies[last]
        batched = how == Varies.BY_BATCH
        inputs: Sequence[Node] = operands[last]
        function: Any
        if last.op in STRUCTURES:
            function = STRUCTURES[last.op].kernel(last, *(self._varies[arg] == Varies.BY_BATCH for arg in inputs))
            batched = False
        elif not piece.fused:
            function = OPERATIONS[last.op].numpy
        elif len(piece.nodes) == 1 and last.op in _EXACT:
            function = _EXACT[last.op]
        else:
            inside = set(piece.nodes)
            inputs = list({arg: None for node in piece.nodes for arg in operands[node] if arg not in inside})
            function = assemble(inputs, piece.nodes, piece.outputs, operands, batched)
        first = self._emit(function, [self._read(node, batched) for node in inputs], how, len(piece.outputs))
        for slot, node in enumerate(piece.outputs, first):
            self._slot_of[node] = slot
        size = last.size
        if size > 1 or how == Varies.BY_BATCH:
            self._sizes[first] = size
        if how == Varies.BY_BATCH:
            self._batched_slots.add(first)
        self.work += sum(arg.size for arg in inputs) if last.op in STRUCTURES else size * len(piece.nodes)

    def _emit(self, function: Callable[..., Any], sources: list[int], how: Varies, results: int = 1) -> int:
        first = len(self._slots)
        self._slots += [None] * results
        step = Step(function, _fetcher(sources), first if results == 1 else slice(first, first + results), [])
        (self._setup if how == Varies.NEVER else self._steps).append(step)
        self._last_readers[how != Varies.NEVER].update(dict.fromkeys(sources, step))
        if not first % 1024:
            budget.check()
        return first

    def _read(self, node: Node, batched: bool) -> int:
        """The slot of `node`; beside a batch, an array needs the batch axis too."""
        how = self._varies[node]
        if not batched or not node.shape or how == Varies.BY_BATCH:
            return self._slot_of[node]
        if node not in self._widened:
            self._widened[node] = self._emit(_with_batch_axis, [self._slot_of[node]], how)
        return self._widened[node]

    def _release_slots(self, outputs: set[int]) -> None:
        """Free each array after its last reader."""
        last_reader = self._last_readers[0] | self._last_readers[1]
        for slot in self._sizes.keys() - outputs:
            last_reader[slot].expired.append(slot)

    def _most_held(self, sizes: Mapping[int, int]) -> int:
        """The most numbers that these slots hold at once."""
        held = most = 1
        for step in self._setup + self._steps if sizes else ():
            if isinstance(step.target, int):
                held += sizes.get(step.target, 0)
            most = max(most, held)
            for slot in step.expired:
                held -= sizes.get(slot, 0)
        return most


def _run_watchfully(steps: list[Step], slots: Slots) -> None:
    for function, fetch, target, expired in steps:
        budget.check()
        slots[target] = function(*fetch(slots))
        for slot in expired:
            slots[slot] = None
