"""One model with the data of several fits, evaluated for all of them at once. The batch axis is last."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from service.arrays import Array
from service.fitting import native
from service.fitting.covariance import lengths
from service.fitting.model import NEW, SCALE, WEIGHT, Model
from service.formula.graph import Node, walk
from service.kernels.compiled import BYTES_PER_CALL, Compiled
from service.kernels.evaluator import Evaluator, directions
from service.kernels.fusion import Batch, Varies, schedule
from service.kernels.objective import Objective
from service.kernels.plan import Plan, Slots

# A batch goes in chunks of about this many rows in all, so that its arrays stay in the processor's cache.
CHUNK_ROWS = 24_000
MAX_ORDERED_PREDICTORS = 3


@dataclass(eq=False)
class Stack:
    """Each array has a last axis that runs over the fits. With a length of 1, it serves a batch of any width."""

    model: Model
    data: dict[str, Array]  # by the name of its input
    low: Array
    high: Array
    barrier: bool = False  # whether a point that breaks an inequality has no value
    planned: int = 0  # about how many points it will be evaluated at, with its parts

    def __post_init__(self) -> None:
        self.count: int = max([array.shape[-1] for array in self.data.values()])
        self._prepared: dict[Hashable, tuple[Plan, Slots, list[Array]]] = {}

    def take(self, fits: Array | slice) -> "Stack":
        if self.count == 1 == self.low.shape[1]:
            return self
        data = {name: _take(array, fits) for name, array in self.data.items()}
        part = Stack(self.model, data, _take(self.low, fits), _take(self.high, fits), self.barrier)
        part._kernels = self._kernels
        # A descent takes a new part at most of its steps, and would work this out for each.
        if "magnitude" in vars(self):
            part.magnitude = _take(self.magnitude, fits)
        return part

    def chunks(self, width: int) -> Iterator[tuple["Stack", slice]]:
        step = max(1, CHUNK_ROWS // self.model.rows)
        if width <= step:
            yield self, slice(None)
            return
        # The batch is the innermost loop, and a very short one is slower than none.
        step = 1 if step < 4 else step
        for first in range(0, width, step):
            yield self.take(slice(first, first + step)), slice(first, first + step)

    def with_rows(self, model: Model, columns: dict[str, Array]) -> "Stack":
        """For a model from `on_rows`."""
        return replace(self, model=model, data=self.data | {NEW + name: array for name, array in columns.items()})

    def sample(self, rows: Array) -> "Stack | None":
        """`rows` holds each fit's own. None if the model cannot be split into rows."""
        model = self.model.on_rows(len(rows))
        if not model:
            return None
        columns = {}
        for node in self.model.columns:
            array = self.data[node.param]
            columns[node.param] = np.take_along_axis(array, rows[:, None] if array.ndim == 3 else rows, axis=0)
        sampled = self.with_rows(model, columns)
        read = {node.param for node in walk([model.residual, *model.violations]) if node.op == "input"}
        return replace(sampled, data={name: array for name, array in sampled.data.items() if name in read})

    def pinned(self, held: Array, x: Array) -> "Stack":
        """With some parameters held at their values in `x`: a mask of them, or one for each column."""
        held = held.reshape(len(x), -1)
        return replace(self, low=np.where(held, x, self.low), high=np.where(held, x, self.high))

    def reweighted(self, weights: Array) -> "Stack":
        return replace(self, data=self.data | {WEIGHT: weights})

    @functools.cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def pinned_axes(self) -> Array:
        """A unit row for each parameter that its bounds hold fixed."""
        axes: Array = np.eye(self.model.size)[self.low[:, 0] == self.high[:, 0]]
        return axes

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.low), self.high) if self.bounded else x

    @functools.cached_property
    def weights(self) -> Array:
        weight = self.model.weight
        return self.data[weight.param] if weight else np.ones((self.model.rows, 1))

    @functools.cached_property
    def observations(self) -> Array:
        """How many each fit has: rows of weight 0 only pad it."""
        return np.broadcast_to(np.count_nonzero(self.weights, axis=0), self.count)

    @functools.cached_property
    def observed(self) -> Array:
        observed = self.model.observed or self.model.prediction.graph.constant(1)
        return np.asarray(self.rows("observed", lambda: [observed], np.ones((self.model.size, self.count)))[0])

    @functools.cached_property
    def magnitude(self) -> Array:
        """The length of the weighted observations, which rounding errors are a fraction of."""
        return lengths(self.observed * self.weights, 0)

    @functools.cached_property
    def centred(self) -> Array:
        """The residuals of the best constant."""
        squares = (self.weights / self.weights.max(axis=0)) ** 2
        mean = (squares * self.observed).sum(axis=0) / squares.sum(axis=0)
        return np.asarray((mean - self.observed) * self.weights)

    @functools.cached_property
    def spread(self) -> Array:
        """Their sum of squares."""
        return np.asarray(np.einsum("nf,nf->f", self.centred, self.centred))

    @functools.cached_property
    def abscissas(self) -> list[Array]:
        """A few predictors, the most varied first; failing those, the rows' numbers."""
        columns = [self.data[node.param] for node in self.model.predictors if len(node.shape) == 1]
        if len(columns) > 1:
            columns.sort(key=lambda column: -len(np.unique(column[:2000, 0])))
        return columns[:MAX_ORDERED_PREDICTORS] or [np.indices((self.model.rows, self.count), float)[0]]

    @functools.cached_property
    def orders(self) -> list[Array]:
        """The rows in order of each abscissa. Padding comes last."""
        return [np.where(self.weights > 0, key, np.inf).argsort(axis=0, kind="stable") for key in self.abscissas]

    def evaluate(
        self, key: Hashable, outputs: Callable[[], Sequence[Node]], x: Array, direction: Array | None = None
    ) -> Sequence[Array]:
        """Each output, in a shape that broadcasts to its own with the batch axis. `key` must name the outputs."""
        if key not in self._prepared:
            stacked = frozenset([name for name, array in self.data.items() if array.shape[-1] > 1])
            plan, fixed, varying = self.model.source.memo(
                (self.model, key, stacked), _plan, self.model, outputs, stacked, direction is not None
            )
            slots = plan.prepare([self.data[name][..., 0] for name in fixed])
            self._prepared[key] = plan, slots, [self.data[name] for name in varying]
        plan, slots, arrays = self._prepared[key]
        if arrays and x.shape[1] > self.count:
            arrays = [np.tile(array, x.shape[1] // self.count) for array in arrays]
        return plan.run(slots, [*arrays, *x, *(() if direction is None else direction)])

    def rows(self, key: Hashable, outputs: Callable[[], Sequence[Node]], x: Array) -> Array:
        """Outputs with a value for each row, as one new array of (output, row, fit)."""
        return _pack(self.evaluate(key, outputs, x), (self.model.rows, x.shape[1]))

    def part(self, x: Array, linear: bool) -> Array:
        """`Model.linear_part` or `Model.nonlinear_part`, as one new array of (output, fit, row)."""
        outputs = self.model.linear_part if linear else self.model.nonlinear_part
        if self._kernels and (found := self._kernels.run(linear, outputs, x, self._own_data)) is not None:
            return found
        return _pack_by_fit(self.evaluate(("part", linear), lambda: outputs, x), x.shape[1], self.model.rows)

    @functools.cached_property
    def _kernels(self) -> native.Kernels | None:
        return native.Kernels(self.model, self.data) if native.pays(self.model, self.planned) else None

    @functools.cached_property
    def _own_data(self) -> list[Array]:
        return self._kernels.own_data(self.data) if self._kernels else []

    def residuals(self, x: Array) -> Array:
        residuals: Array = self.part(x, linear=True)[-1].T
        return residuals

    def linearised(self, x: Array) -> tuple[Array, Array]:
        """The residuals as (fit, row), and their Jacobian with a first axis for the parameters."""
        model = self.model
        packed = np.empty((model.size + 1, x.shape[1], model.rows))
        if model.nonlinear:
            packed[model.nonlinear + ([] if model.linear else [-1])] = self.part(x, linear=False)
        if model.linear:
            packed[[*model.linear, -1]] = self.part(x, linear=True)
        if np.isnan(packed.sum()):
            residuals, *slopes = self._with_slopes(model.residual, x, guarded=True)
            packed = _pack_by_fit([*slopes, residuals], x.shape[1], model.rows)
        return packed[-1], packed[:-1]

    def violations(self, x: Array) -> Sequence[Array]:
        """Of the inequalities, and of the equations."""
        return self.evaluate("violations", lambda: self.model.violations, x)

    def with_slopes(self, node: Node, x: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """A node's values, and its derivatives with a first axis for the parameters."""
        for guarded in (False, True):
            packed = _pack(self._with_slopes(node, x, guarded), (*shape, x.shape[1]))
            if not np.isnan(packed.sum()):
                break
        return packed[0], packed[1:]

    def _with_slopes(self, node: Node, x: Array, guarded: bool) -> Sequence[Array]:
        return self.evaluate((node, guarded), lambda: [node, *self.model.slopes(node, guarded)], x)

    def objective(self, scales: Array) -> Objective:
        """The loss of the parameters over `scales`. Column j of a batch belongs to fit j modulo their number."""
        names = [SCALE + node.param for node in self.model.parameters]
        data, compiled = self.data | dict(zip(names, scales[:, None], strict=True)), self.model.scaled
        if self.count == 1:
            return Objective(Evaluator(compiled, [data[node.param][..., 0] for node in compiled.data]))
        return Objective(_StackedEvaluator(compiled, replace(self, data=data)))

    def second_order(self, x: Array, scales: Array) -> tuple[Array, Array, Array]:
        """The loss, with its gradient and Hessian by the parameters over `scales`."""
        return self.objective(scales).second_order(x / scales[:, None])


def _take(array: Array, fits: Array | slice) -> Array:
    if array.shape[-1] == 1:
        return array
    return np.ascontiguousarray(array[..., fits]) if isinstance(fits, slice) else array.take(fits, axis=-1)


def _pack(results: Sequence[Array], shape: tuple[int, ...]) -> Array:
    packed = np.empty((len(results), *shape))
    for place, result in enumerate(results):
        packed[place] = result
    return packed


def _pack_by_fit(results: Sequence[Array], width: int, rows: int) -> Array:
    packed = np.empty((len(results), width, rows))
    targets = packed.mT
    for place, result in enumerate(results):
        targets[place] = result
    return packed


def _plan(
    model: Model, outputs: Callable[[], Sequence[Node]], stacked: frozenset[str], directed: bool
) -> tuple[Plan, list[str], list[str]]:
    """With the names of the data that it reads once, and of those that it reads in each call."""
    lowered = [node.graph.lower(node) for node in outputs()]
    operands = schedule(lowered)
    arguments = [*model.parameters, *(directions(model.scaled).values() if directed else ())]
    data = [node for node in operands.keys() - set(arguments) if node.op == "input"]
    data.sort(key=lambda node: node.index)
    fixed, varying = [n for n in data if n.param not in stacked], [n for n in data if n.param in stacked]
    inputs = dict.fromkeys(fixed, Varies.NEVER) | dict.fromkeys([*varying, *arguments], Varies.BY_BATCH)
    plan = Plan(lowered, operands, inputs, Batch.LONG)
    model.source.program_bytes += BYTES_PER_CALL * (plan.length + 1) + 150 * len(inputs)
    return plan, [node.param for node in fixed], [node.param for node in varying]


class _StackedEvaluator(Evaluator):
    def __init__(self, compiled: Compiled, stack: Stack):
        super().__init__(compiled, [])
        self._stack = stack

    def routine(self, key: Hashable, outputs: Callable[[], Sequence[Node]]) -> Any:
        return _StackedRoutine(self._stack, ("loss", key), self.compiled.memo(key, outputs))


@dataclass
class _StackedRoutine:
    """Stands for a `Routine`, where each column of a batch has data of its own."""

    stack: Stack
    key: Hashable
    outputs: Sequence[Node]

    def is_native(self, _: int) -> bool:
        return False

    def __call__(self, x: Array, direction: Array | None = None) -> Array:
        results, width = self.stack.evaluate(self.key, lambda: self.outputs, x, direction), x.shape[1]
        pairs = zip(self.outputs, results, strict=True)
        return np.concatenate([np.broadcast_to(a, (*node.shape, width)).reshape(-1, width) for node, a in pairs])
