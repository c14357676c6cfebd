"""A problem as a nonlinear program: minimise a function, with rows that are 0 or at most 0, within bounds.

Convex corners become extra variables and rows, after the user's own. Every sample holds the extra variables at
their true values, so its value and its first rows are exactly the user's function and constraints.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.formula import corners, differentiate, hinges
from service.formula.degree import degrees
from service.formula.differentiate import Forward, RoundingBound
from service.formula.graph import Node, walk
from service.formula.layout import Layout
from service.formula.operations import OPERATIONS
from service.formula.structure import STRUCTURES, kept_shape, total
from service.kernels.compiled import Compiled
from service.kernels.evaluator import Evaluator, Routine, directions
from service.kernels.objective import Objective
from service.limits import enforce
from service.problem import matrices
from service.problem.constraints import violations
from service.problem.matrices import Matrix
from service.problem.problem import Problem

# Past this many variables and rows together, matrices are sparse.
MAX_DENSE_SIZE = 250
# What carrying a sparse matrix through one node costs, in element-operations.
SPARSE_NODE_WORK = 200_000
# Where a derivative does not exist, it is taken this far off, relative to the size of each variable.
SINGULAR_OFFSET = 1e-12


@dataclass
class Sample:
    x: Array  # the user's variables, then the extra ones
    value: float
    rows: Array
    violations: Array

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value) and matrices.is_finite(np.concatenate([self.rows, self.x]))


class _Form:
    """The nodes of a program. They depend on no values, so they are cached with the formula."""

    def __init__(self, compiled: Compiled, roots: Sequence[Node], chosen: Sequence[Node]):
        (self.root, *lifted), self.corners = corners.lift(roots, chosen)
        self.rows = [*lifted, *(corner.row for corner in self.corners)]
        self.variables = [*compiled.variables, *(corner.variable for corner in self.corners)]
        self.true_rows = [*roots[1:], *(corner.row_value for corner in self.corners)]
        self.degree, *self.row_degrees = degrees([self.root, *self.rows], self.variables)
        self.nodes = walk([self.root, *self.rows])
        # Linear rows add nothing to the Hessian.
        curved = [(index, row) for index, row in enumerate(self.rows) if self.row_degrees[index] > 1]
        self.weights = {row.graph.input(f"multiplier {index}", row.shape): row for index, row in curved}
        self.curved = (np.array(self.row_degrees) > 1).repeat(np.array([row.size for row in self.rows], int))

    def lagrangian_gradient(self, guarded: bool) -> list[Node]:
        lagrangian = sum((total(weight * row) for weight, row in self.weights.items()), self.root)
        return differentiate.gradient(lagrangian, self.variables, guarded)

    @functools.cached_property
    def has_corners(self) -> bool:
        """Whether any is left."""
        if not any((OPERATIONS.get(node.op) or STRUCTURES[node.op]).corner for node in self.nodes if node.args):
            return False
        return any(differentiate.trouble_spots(node, self.variables, "corner") for node in (self.root, *self.rows))


class Program:
    def __init__(self, problem: Problem, regular: bool = False):
        """With `regular`, rows keep their corners, and take the form that is best for finding their roots."""
        self.problem = problem
        objective, constraints, bounds = problem.objective, problem.constraints, problem.bounds
        compiled, self._evaluator = objective.compiled, objective.evaluator
        if regular and constraints:
            roots, chosen = [objective.plain.root, *constraints.regular_nodes], tuple[Node, ...]()
        else:
            roots, chosen = convex_corners(problem)
        self._form = form = compiled.memo(("program", *roots, chosen), _Form, compiled, roots, chosen)
        extra = [np.full(corner.variable.size, corner.floor) for corner in form.corners]
        self.low = np.concatenate([bounds.low, *extra])
        self.size, self.own_size = len(self.low), objective.size
        self.high = np.concatenate([bounds.high, np.full(self.size - self.own_size, np.inf)])
        self.count, self.own_count = len(form.curved), constraints.count if constraints else 0
        self.equal = np.zeros(self.count, bool)
        self.equal[: self.own_count] = constraints.equal if constraints else False
        self.is_sparse = self.size + self.count > MAX_DENSE_SIZE
        self.is_linearly_constrained = not form.weights
        self.is_quadratic = self.is_linearly_constrained and form.degree <= 2
        self.has_objective = form.degree > 0
        if self.is_sparse:
            budget.expect(1.0)
        self.met_singularity = False
        self._matrix_functions: dict[tuple[str, bool], Callable[[Array], Matrix]] = {}
        self._weighed = 0, 0.0  # the entries of the last matrices whose factorisation was weighed, and its work
        self._constants: dict[str, Matrix] = {}

    @property
    def is_rough(self) -> bool:
        """Whether derivatives may be only a convention."""
        return self.met_singularity or self._form.has_corners

    @functools.cached_property
    def feasibility(self) -> "Program":
        """The user's constraints alone, with no function and no extra variables."""
        base = self._evaluator.compiled
        nothing = Evaluator(base.with_root("nothing", lambda: base.root.graph.constant(0)), self._evaluator.data)
        return Program(dataclasses.replace(self.problem, objective=Objective(nothing)), regular=True)

    @functools.cached_property
    def corner_variables(self) -> Array:
        """For each extra row, the extra variable that it defines."""
        found, start = [], self.own_size
        for corner in self._form.corners:
            shape = corner.variable.shape
            if corner.value.op in ("max", "min"):
                shape = kept_shape(corner.row.shape, corner.value.param)
            numbers = start + np.arange(corner.variable.size).reshape(shape)
            found.append(np.broadcast_to(numbers, corner.row.shape))
            start += corner.variable.size
        return np.concatenate(found, axis=None)

    def sample(self, x: Array) -> Sample:
        """At the user's part of `x`, kept within the bounds."""
        x = self.problem.bounds.clip(x[: self.own_size])
        flat = self._values(x)
        rows, value = flat[1 : 1 + self.count], self.problem.objective.sign * float(flat[0])
        return Sample(np.concatenate([x, flat[1 + self.count :]]), value, rows, violations(rows, self.equal))

    @functools.cached_property
    def _values(self) -> Routine:
        form, evaluator = self._form, self._evaluator
        nodes = (evaluator.compiled.root, *form.true_rows, *(each.value for each in form.corners))
        return evaluator.routine(nodes, lambda: nodes)

    def slopes(self, x: Array) -> tuple[Array, Matrix]:
        """The function's gradient, and the Jacobian of the rows."""
        form = self._form
        if not self.is_sparse:
            both = self._jacobian("slopes", lambda _: [form.root, *form.rows], x, form.degree <= 1 and not form.weights)
            return both[0], both[1:]
        gradient = self._finite(self._gradient, x)
        if not form.rows:
            return gradient, matrices.sparse(np.empty((0, self.size)))
        return gradient, self._jacobian("rows", lambda _: form.rows, x, self.is_linearly_constrained)

    def hessian(self, x: Array, multipliers: Array) -> Matrix:
        """That of the Lagrangian, function + multipliers @ rows."""
        form = self._form
        if not self.has_objective or (self.is_quadratic and form.degree <= 1):
            zeros = np.zeros(self.size)
            return matrices.diagonal(zeros, None if self.is_sparse else zeros)
        at = np.concatenate([x, multipliers[form.curved]])
        return self._jacobian("hessian", form.lagrangian_gradient, at, self.is_quadratic)

    def hessian_block(self, x: Array, variables: Array) -> Array:
        """Among the variables with these ascending numbers, where all rows are linear."""
        form, block = self._form, np.zeros((len(variables), len(variables)))
        # As a rule the extra variables enter linearly, and then symmetry gives their columns.
        is_linear = degrees([form.root], [corner.variable for corner in form.corners])[0] <= 1
        count = int(variables.searchsorted(self.own_size)) if is_linear else len(variables)
        enforce("max_matrix_entries", self.size * count, "/function", "Use fewer variables.")
        axes = np.zeros((self.size, count))
        axes[variables[:count], np.arange(count)] = 1
        block[:, :count] = self._along_directions("hessian", form.lagrangian_gradient, False)(x, axes)[variables]
        block[:count, count:] = block[count:, :count].T
        return block

    def factor_work(self, hessian: Matrix | None, jacobian: Matrix) -> float:
        """About how many multiplications one factorisation of a step's equations takes. Too many are refused."""
        if not self.is_sparse:
            return (self.size + self.count) ** 3 / 3
        hessian = matrices.diagonal(np.ones(self.size), jacobian) if hessian is None else hessian
        if hessian.nnz + jacobian.nnz > 1.2 * self._weighed[0]:
            from service.problem.fill import factor_work

            self._weighed = (
                hessian.nnz + jacobian.nnz,
                factor_work(matrices.saddle_point_matrix(hessian, jacobian, 1.0)),
            )
            pointer = "/constraints" if self.own_count else "/function"
            enforce(
                "max_factor_work", round(self._weighed[1]), pointer, "Use fewer variables, or couple fewer of them."
            )
        return self._weighed[1]

    def rounding_errors(self, x: Array) -> tuple[float, Array]:
        """First-order bounds, for the function and for each row."""
        roots, variables = (
            [self.problem.objective.plain.root, *self._form.true_rows],
            self.problem.objective.compiled.variables,
        )
        bound = self._evaluator.routine((self._form, "rounding"), lambda: RoundingBound(variables).of(roots))
        errors = matrices.finite_part(EPSILON * bound(x[: self.own_size]))
        return float(errors[0]), errors[1:]

    def _evaluator_of(self, name: str) -> Evaluator:
        """One whose point holds the extra variables too, and for the Hessian the multipliers."""
        inputs = [*self._form.variables, *(self._form.weights if name == "hessian" else ())]
        base = self._evaluator.compiled
        if len(inputs) == len(base.variables):
            return self._evaluator

        def widened() -> Compiled:
            layout = Layout([node.param for node in inputs], [node.shape for node in inputs], "object")
            return Compiled(base.source, self._form.root, inputs, base.data, layout, {})

        return Evaluator(base.memo((self._form, len(inputs)), widened), self._evaluator.data)

    @functools.cached_property
    def _lifted(self) -> Evaluator:
        return self._evaluator_of("gradient")

    def _gradient(self, x: Array, guarded: bool) -> Array:
        form, key = self._form, (self._form, "gradient", guarded)
        return self._lifted.routine(key, lambda: differentiate.gradient(form.root, form.variables, guarded))(x)

    def _jacobian(self, name: str, outputs: Callable[[bool], list[Node]], x: Array, constant: bool) -> Matrix:
        def compute(at: Array, guarded: bool) -> Matrix:
            if (name, guarded) not in self._matrix_functions:
                self._matrix_functions[name, guarded] = self._matrix_function(name, outputs, guarded)
            return self._matrix_functions[name, guarded](at)

        if name in self._constants:
            return self._constants[name]
        matrix = self._finite(compute, x)
        if constant:
            self._constants[name] = matrix
        return matrix

    def _matrix_function(
        self, name: str, outputs: Callable[[bool], list[Node]], guarded: bool
    ) -> Callable[[Array], Matrix]:
        """By a batch of directions, or by sparse matrices, whichever is less work."""
        form, evaluator, key = self._form, self._evaluator_of(name), (self._form, name, guarded)
        if self.is_sparse and self.size * sum(node.size for node in form.nodes) > SPARSE_NODE_WORK * len(form.nodes):
            from service.kernels.jacobians import SparseJacobian

            return SparseJacobian(evaluator, key, outputs(guarded), form.variables)
        routine = self._along_directions(name, outputs, guarded)
        enforce("max_matrix_entries", routine.size * self.size, "/function", "Use arrays, or fewer variables.")
        axes = np.eye(evaluator.compiled.layout.size, self.size)
        return lambda x: matrices.sparse(routine(x, axes)) if self.is_sparse else routine(x, axes)

    def _along_directions(self, name: str, outputs: Callable[[bool], list[Node]], guarded: bool) -> Routine:
        form, evaluator = self._form, self._evaluator_of(name)
        seeds = directions(evaluator.compiled)
        return evaluator.routine(
            (form, name, guarded),
            lambda: Forward({node: seeds[node] for node in form.variables}, guarded).of(outputs(guarded)),
        )

    def _finite(self, derivative: Callable[[Array, bool], Matrix], x: Array) -> Matrix:
        """Retry past NaN in unused branches, and then just beside a point that has no derivative."""
        result = derivative(x, self.met_singularity)
        if matrices.is_finite(result):
            return result
        self.met_singularity = True
        size = self.size
        offset = SINGULAR_OFFSET * np.where(x[:size] == 0, 1.0, np.abs(x[:size])) * np.linspace(1, 2, size)
        for side in (0, 1, -1):
            beside = np.clip(x[:size] + side * np.where(x[:size] < self.high, offset, -offset), self.low, self.high)
            result = derivative(np.concatenate([beside, x[size:]]), True)
            if matrices.is_finite(result):
                break
        return result


def normals(problem: Problem, x: Array, rows: Array) -> Array:
    """The gradients of the constraints' rows that a mask selects."""
    program = Program(problem).feasibility
    return matrices.dense(program.slopes(x)[1][rows])


def convex_corners(problem: Problem) -> tuple[list[Node], tuple[Node, ...]]:
    """The function and the rows with their corners restated, and the corners in those that can be lifted."""
    objective, constraints, evaluator = problem.objective, problem.constraints, problem.objective.evaluator
    compiled, roots = evaluator.compiled, [objective.plain.root, *(constraints.nodes if constraints else ())]
    restated = compiled.memo(("hinges", *roots), _with_hinges, roots, compiled.variables)
    if not restated:
        return roots, ()
    trends: dict[Node, int] = {}
    for node, equal in zip(restated, [False, *(constraints.equalities if constraints else ())], strict=True):
        trends[node] = 0 if equal else trends.get(node, 1)

    def sign_of(node: Node) -> int:
        values = node.param
        if node.op != "constant":
            values = evaluator.routine(("data", node), lambda: [node])(np.zeros(objective.size))
        return 1 if np.min(values) >= 0 else -int(np.max(values) <= 0)

    chosen = corners.convex_corners(trends, compiled.variables, sign_of)
    return restated if chosen else roots, chosen


def _with_hinges(roots: list[Node], variables: list[Node]) -> list[Node] | None:
    """None if they can hold no corner."""
    order = walk(roots)
    if any(map(hinges.may_hide_corner, order)):
        return hinges.restate(roots, variables)
    return roots if any(node.op in corners.BENDS for node in order) else None
