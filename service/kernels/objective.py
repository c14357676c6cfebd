"""The function to minimise, with its derivatives, over a flat vector. A batch axis is last, in and out."""

import functools
import math
from collections.abc import Callable

import numpy as np

from service.arrays import EPSILON, Array
from service.formula import differentiate, squares
from service.formula.differentiate import Forward, RoundingBound
from service.formula.graph import Node
from service.formula.layout import Layout
from service.formula.scalarise import element_count, scalarise
from service.formula.signs import signed_factors
from service.formula.structure import total
from service.kernels.compiled import Compiled
from service.kernels.evaluator import Evaluator, Routine, directions
from service.kernels.faults import Fault, find_fault

# Up to this many scalar variables, each column of a matrix can be a graph of its own. That compiles more
# slowly than a batch of directions, and runs faster on long data.
MOST_WRITTEN_COLUMNS = 16
MOST_JACOBIAN_SIZE = 8_000_000
LONG_DATA = 20_000
# From this many element-operations on, a Hessian costs as much as several steps without one.
DEAR_HESSIAN = 200_000
MOST_SCALARISED_NODES = 150


class Objective:
    def __init__(self, evaluator: Evaluator, sign: int = 1, guarded: bool = False):
        """`sign` is -1 to maximise. `guarded` differentiates through branches that hold NaN, more slowly."""
        self.evaluator = evaluator
        self.compiled = compiled = evaluator.compiled
        self.sign = sign
        self.guarded = guarded
        self.size = compiled.layout.size
        self.root = compiled.root if sign > 0 else compiled.root.graph.apply("neg", compiled.root)
        self._has_few_scalars = compiled.layout.all_scalars and self.size <= MOST_WRITTEN_COLUMNS
        self.has_quick_hessian = self._has_few_scalars and self.size <= 3

    @property
    def has_dear_hessian(self) -> bool:
        return not self.has_quick_hessian and self.size * self.work > DEAR_HESSIAN

    @property
    def has_jacobian(self) -> bool:
        """Whether it is a sum of squares whose Jacobian is small enough to hold."""
        return 0 < self.residual_count * self.size <= MOST_JACOBIAN_SIZE

    @property
    def has_quick_jacobian(self) -> bool:
        return self._has_few_scalars and self.has_jacobian

    @property
    def exact(self) -> "Objective":
        return self

    @functools.cached_property
    def has_corners(self) -> bool:
        return bool(self.trouble_spots("corner"))

    @property
    def is_rough(self) -> bool:
        """Whether derivatives may be only a convention: on a corner, or where the guard took 0 times infinity for 0."""
        return self.has_corners or self.evaluator.needed_guard

    def with_guard(self) -> "Objective":
        self.evaluator.needed_guard = True
        return Objective(self.evaluator, self.sign, guarded=True)

    @functools.cached_property
    def is_piecewise_polynomial(self) -> bool:
        return differentiate.is_piecewise_polynomial(self.root, self.compiled.variables)

    @functools.cached_property
    def work(self) -> int:
        """About how many element-operations one value takes."""
        return self.compiled.memo("work", lambda: sum(node.size for node in self.compiled.nodes))

    def trouble_spots(self, column: str) -> list[Node]:
        compiled = self.compiled
        return compiled.memo(column, lambda: differentiate.trouble_spots(compiled.root, compiled.variables, column))

    def routine(self, name: str, outputs: Callable[[], list[Node]]) -> Routine:
        return self.evaluator.routine((name, self.sign, self.guarded), outputs)

    def gradient_nodes(self) -> list[Node]:
        return self.compiled.memo(
            ("gradient nodes", self.sign, self.guarded),
            lambda: differentiate.gradient(self.root, self.compiled.variables, self.guarded),
        )

    def value(self, x: Array) -> Array:
        value = self.evaluator.value(x)
        return value if self.sign > 0 else -value

    def first_order(self, x: Array) -> tuple[Array, Array]:
        """Value and gradient."""
        flat = self.routine("gradient", lambda: [self.root, *self.gradient_nodes()])(x)
        return flat[0], flat[1:]

    def alarm_node(self) -> Node:
        """Zero, or NaN where the value is undefined though the gradient may not show it. Cheaper than the value."""
        return self.compiled.memo(("alarm", self.sign), self._alarm_node)

    def _alarm_node(self) -> Node:
        zero = self.root.graph.constant(0)
        nodes = [self.root] if self.has_corners else differentiate.partial_functions(self.root, self.compiled.variables)
        together = functools.reduce(Node.__add__, map(total, nodes), zero)
        return together.call("sub", together)

    def gradient_with_alarm(self, x: Array) -> tuple[Array, Array]:
        flat = self.routine("gradient with alarm", lambda: [self.alarm_node(), *self.gradient_nodes()])(x)
        return flat[0], flat[1:]

    def second_order(self, x: Array) -> tuple[Array, Array, Array]:
        """Value, gradient and Hessian."""
        n = self.size
        if self.has_quick_hessian or (self._has_few_scalars and self.work > LONG_DATA):
            flat = self.routine("hessian", self._hessian_nodes)(x)
            return flat[0], flat[1 : n + 1], flat[_symmetric_positions(n)]
        if x.ndim == 1:
            hessian = self.hessian_product(x, np.eye(n))
        else:
            count = x.shape[1]
            hessian = self.hessian_product(np.tile(x, n), np.repeat(np.eye(n), count, axis=1)).reshape(n, n, count)
        return *self.first_order(x), (hessian + hessian.swapaxes(0, 1)) / 2

    def hessian_product(self, x: Array, direction: Array) -> Array:
        routine = self.routine("hessian product", lambda: self.along_direction().of(self.gradient_nodes()))
        return routine(x, direction)

    def along_direction(self) -> Forward:
        return Forward(directions(self.compiled), self.guarded)

    @functools.cached_property
    def residual_count(self) -> int:
        """How many squares the function sums; 0 if it is no sum of squares."""
        return sum(node.size for node in self._residual_nodes())

    def residuals(self, x: Array) -> tuple[Array, Array, Array]:
        """Value, residuals, and the Jacobian with a row for each variable."""
        count, residuals = self.residual_count, self._residual_nodes
        if self._has_few_scalars:
            flat = self.routine("jacobian", lambda: [self.root, *residuals(), *self._columns(residuals())])(x)
            return flat[0], flat[1 : count + 1], flat[count + 1 :].reshape(self.size, count)
        flat = self.routine("residuals", lambda: [self.root, *residuals()])(x)
        products = self.routine("jacobian product", lambda: self.along_direction().of(residuals()))
        return flat[0], flat[1:], products(x, np.eye(self.size)).T

    @functools.cached_property
    def may_hide_poles(self) -> bool:
        """Whether a step could land beyond a pole, where the function falls without limit. Squares cannot fall so."""
        return not self.residual_count and bool(self._pole_nodes())

    def _pole_nodes(self) -> list[Node]:
        return self.compiled.memo("poles", lambda: signed_factors(self.trouble_spots("singular")))

    def singular_distances(self, x: Array) -> Array:
        """Numbers, such as denominators, that change sign where a step crosses a singular point."""
        return self.evaluator.routine("singular distances", self._pole_nodes)(x)

    def rounding_error(self, x: Array) -> float:
        """A first-order bound on the rounding error of the value; 0 where there is none, as on a singular point."""
        bound = self.routine("rounding", lambda: RoundingBound(self.compiled.variables).of([self.root]))
        error = EPSILON * float(bound(x)[0])
        return error if math.isfinite(error) else 0.0

    def fault(self, x: Array) -> Fault:
        return find_fault(self.evaluator, x)

    def scalarised(self) -> "Objective | None":
        """The same function of scalars alone, with the same bits in any batch; None if that is too long."""
        compiled: Compiled | None = self.compiled
        if not self.compiled.memo("only scalars", lambda: _has_only_scalars(self.compiled)):
            compiled = self.compiled.memo("scalarised", lambda: _scalarised(self.compiled))
        if compiled is None:
            return None
        data = [np.array(number) for array in self.evaluator.data for number in array.flat]
        return Objective(Evaluator(compiled, data, always_fused=True), self.sign, self.guarded)

    def _residual_nodes(self) -> list[Node]:
        compiled = self.compiled
        return compiled.memo(("squares", self.sign), lambda: squares.residuals(self.root, compiled.variables) or [])

    def _by(self, variable: Node) -> Forward:
        return Forward({variable: variable.graph.constant(1)}, self.guarded)

    def _columns(self, nodes: list[Node]) -> list[Node]:
        return [column for variable in self.compiled.variables for column in self._by(variable).of(nodes)]

    def _hessian_nodes(self) -> list[Node]:
        gradient = self.gradient_nodes()
        rows = [self._by(variable).of(gradient[row:]) for row, variable in enumerate(self.compiled.variables)]
        return [self.root, *gradient, *(entry for row in rows for entry in row)]


@functools.cache
def _symmetric_positions(n: int) -> Array:
    """Where each entry of the Hessian stands after the value, the gradient and the upper triangle."""
    positions = np.zeros((n, n), int)
    positions[np.triu_indices(n)] = np.arange(n * (n + 1) // 2) + 1 + n
    return np.maximum(positions, positions.T)


def _has_only_scalars(compiled: Compiled) -> bool:
    nodes = compiled.nodes
    return compiled.all_scalars and len(nodes) <= MOST_SCALARISED_NODES and not any(node.shape for node in nodes)


def _scalarised(compiled: Compiled) -> Compiled | None:
    inputs = [*compiled.variables, *compiled.data]
    if max(element_count(compiled.root), sum(node.size for node in inputs)) > MOST_SCALARISED_NODES:
        return None
    graph = compiled.root.graph
    elements = {
        node: [graph.input(f"{node.param}[{i}]") for i in range(node.size)] if node.shape else [node] for node in inputs
    }
    root = scalarise(compiled.root, elements)
    if root is None:
        return None
    variables, data = ([e for node in nodes for e in elements[node]] for nodes in (compiled.variables, compiled.data))
    layout = Layout([node.param for node in variables], [()] * len(variables), "list")
    return Compiled(compiled.source, root, variables, data, layout, {})
