"""A formula's derivatives over a flat vector, as routines. A batch axis is last, in and out."""

import functools
from collections.abc import Callable

import numpy as np

from service.arrays import Array
from service.formula import differentiate, squares
from service.formula.differentiate import Forward
from service.formula.gram import with_gram_matrices
from service.formula.graph import Node
from service.kernels.evaluator import Evaluator, Routine, directions

# Up to this many scalar variables, each column of a matrix can be a graph of its own. That compiles more slowly than
# a batch of directions and runs faster, so a Hessian is written out only for very few variables or for long data.
MAX_WRITTEN_COLUMNS = 16
FEW_VARIABLES = 3
LONG_DATA = 20_000


class Derivatives:
    symbolic = True  # the gradient is that of `gradient_nodes`

    def __init__(self, evaluator: Evaluator, sign: int, guarded: bool):
        """`sign` is -1 to maximise. `guarded` differentiates through branches that hold NaN, more slowly."""
        self.evaluator = evaluator
        self.compiled = compiled = evaluator.compiled
        self.sign = sign
        self.guarded = guarded
        self.size = compiled.layout.size
        self.root = compiled.root if sign > 0 else compiled.root.graph.apply("neg", compiled.root)
        self.writes_jacobian = compiled.layout.all_scalars and self.size <= MAX_WRITTEN_COLUMNS
        self.writes_hessian = self.writes_jacobian and self.size <= FEW_VARIABLES

    @property
    def work(self) -> int:
        """About how many element-operations one value takes."""
        return self.compiled.memo("work", lambda: sum(node.size for node in self.compiled.nodes))

    def routine(self, name: str, outputs: Callable[[], list[Node]]) -> Routine:
        routine = self.evaluator.routine((name, self.sign, self.guarded), outputs)
        routine.expected_calls = self.evaluator.solver_calls
        return routine

    def gradient_nodes(self) -> list[Node]:
        return self.compiled.memo(
            ("gradient nodes", self.sign, self.guarded),
            lambda: differentiate.gradient(self.root, self.compiled.variables, self.guarded),
        )

    def residual_nodes(self) -> list[Node]:
        """Those whose squares the function sums; none if it is no sum of squares."""
        compiled = self.compiled
        return compiled.memo(("squares", self.sign), lambda: squares.residuals(self.root, compiled.variables) or [])

    def first_order(self, x: Array) -> tuple[Array, Array]:
        flat = self._first_order()(x)
        return flat[0], flat[1:]

    def _first_order(self) -> Routine:
        return self.routine("gradient", lambda: [self.root, *self.gradient_nodes()])

    def gradients(self, points: Array) -> Array:
        """A batch over arrays has a plan of its own, which need not compute the values. A kernel serves for both."""
        if self.compiled.all_scalars or not self.symbolic or self._first_order().is_native(points.shape[1]):
            return self.first_order(points)[1]
        return self.routine("gradients", self.gradient_nodes)(points)

    def second_order(self, x: Array) -> tuple[Array, Array, Array]:
        n = self.size
        if self.writes_hessian or (self.writes_jacobian and self.work > LONG_DATA):
            flat = self.routine("hessian", self._hessian_nodes)(x)
            return flat[0], flat[1 : n + 1], flat[_symmetric_positions(n)]
        if x.ndim == 1:
            hessian = self.routine("hessian columns", self._column_nodes)(x, np.eye(n))
        else:
            count = x.shape[1]
            hessian = self.hessian_product(np.tile(x, n), np.repeat(np.eye(n), count, axis=1)).reshape(n, n, count)
        return *self.first_order(x), (hessian + hessian.swapaxes(0, 1)) / 2

    def hessian_product(self, x: Array, direction: Array) -> Array:
        return self.routine("hessian product", self._product_nodes)(x, direction)

    def residuals(self, x: Array) -> tuple[Array, Array, Array]:
        residuals = self.residual_nodes
        if self.writes_jacobian:
            flat = self.routine("jacobian", lambda: [self.root, *residuals(), *self._columns(residuals())])(x)
            rows = flat[1:].reshape(self.size + 1, -1, *x.shape[1:])
            return flat[0], rows[0], rows[1:]
        flat = self.routine("residuals", lambda: [self.root, *residuals()])(x)
        products = self.routine("jacobian product", lambda: self._along_direction().of(residuals()))
        return flat[0], flat[1:], products(x, np.eye(self.size)).T

    def _along_direction(self) -> Forward:
        return Forward(directions(self.compiled), self.guarded)

    def _product_nodes(self) -> list[Node]:
        return self._along_direction().of(self.gradient_nodes())

    def _column_nodes(self) -> list[Node]:
        return with_gram_matrices(self._product_nodes(), directions(self.compiled).values())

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
