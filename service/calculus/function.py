"""A formula's derivatives as numbers: in float64, or for a formula of scalars to any precision that they need."""

import functools
from time import monotonic

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.calculus import floats, precise
from service.calculus.expression import Expression, Quantities
from service.calculus.precise import ExactGraph
from service.calculus.tape import Tape
from service.formula.graph import Node, walk
from service.formula.layout import Layout
from service.formula.operations import OPERATIONS
from service.formula.scalarise import scalarise
from service.kernels.compiled import Compiled
from service.kernels.evaluator import Evaluator, directions

# Six digits are promised. The bound counts one rounding for each function, and libraries make a few.
TOLERANCE = 3e-8
# Limits are extrapolated from samples, which costs some digits.
SAMPLE_TOLERANCE = 1e-13
# The share of the time left that mpmath may take. The points that it does not reach are undetermined.
PRECISE_SHARE = 0.6
# Up to this many numbers in its arrays, a formula that only picks single elements counts as one of scalars.
MAX_ELEMENTS = 1000
BYTES_PER_TAPE_NODE = 300


class Function:
    """Evaluates in float64. Points are columns, in and out."""

    # Distances for limits, as fractions of the point's size, down to 1e-44. With so few bits, they survive addition.
    OFFSETS = 5 / 64 / 4.0 ** np.arange(72)

    def __init__(self, evaluator: Evaluator, root: Node):
        self.evaluator = evaluator
        self.compiled = evaluator.compiled
        self.root = root

    def expression(self, guarded: bool) -> Expression:
        compiled = self.compiled
        return compiled.memo(
            ("expression", self.root, guarded),
            lambda: Expression(self.root, compiled.variables, list(directions(compiled).values()), guarded),
        )

    @property
    def work(self) -> int:
        """About how many element-operations one value takes."""
        return sum(node.size for node in walk([self.root]))

    def evaluate(self, quantities: Quantities, x: Array, direction: Array | None = None, guarded: bool = True) -> Array:
        key = (quantities.name, self.root, guarded)
        return self.evaluator.routine(key, lambda: quantities.build(self.expression(guarded)))(x, direction)

    def plain(self, quantities: Quantities, x: Array, direction: Array | None = None) -> tuple[Array, Array]:
        """By the plain chain rule, with whether each point has kept its digits, as far as is known."""
        return self.evaluate(quantities, x, direction, guarded=False), np.ones(x.shape[1], bool)

    def offsets(self, at_zero: Array) -> Array:
        """For each point, the shrinking distances at which to sample a limit."""
        return np.broadcast_to(self.OFFSETS, (len(at_zero), len(self.OFFSETS)))

    def sample(self, quantities: Quantities, x: Array, direction: Array) -> tuple[Array, Array, Array]:
        """Values, bounds on their errors, and whether each point is clear of the corners that the direction leaves."""

        def build(f: Expression) -> list[Node]:
            nodes = quantities.build(f)
            return [*nodes, *f.rounding_errors(nodes), f.corners_unresolved()]

        flat = self.evaluate(Quantities(f"{quantities.name}, with errors", build), x, direction)
        count = len(flat) // 2
        return flat[:count], flat[count:-1], flat[-1] == 0


class ScalarFunction(Function):
    """Bounds the error of each result, and evaluates again in mpmath where that is too large."""

    # Accurate samples need few rungs. Beside 0, floats reach much closer.
    OFFSETS = 5 / 256 / 128.0 ** np.arange(7)
    OFFSETS_AT_ZERO = 2.0 ** (-32 * np.arange(1, 8))

    def __init__(self, evaluator: Evaluator, root: Node):
        super().__init__(evaluator, root)
        self._graph = ExactGraph(OPERATIONS)
        self._exact_tapes: dict[tuple[str, bool], Tape] = {}

    def release(self) -> None:
        """Nodes point back at their graph, so only a full garbage collection would free them."""
        self._graph.clear()
        self._exact_tapes.clear()

    def in_floats(self) -> Function:
        return Function(self.evaluator, self.root)

    def evaluate(self, quantities: Quantities, x: Array, direction: Array | None = None, guarded: bool = True) -> Array:
        """NaN also stands where no precision was enough, or time ran out."""
        flat, _, sure = self._bounded(quantities, x, direction, guarded, TOLERANCE)
        self._refine(quantities, x, direction, guarded, flat, sure, accept_ties=True)
        flat[:, ~sure] = np.nan
        return flat

    def plain(self, quantities: Quantities, x: Array, direction: Array | None = None) -> tuple[Array, Array]:
        flat, _, sure = self._bounded(quantities, x, direction, False, TOLERANCE)
        return flat, sure

    def offsets(self, at_zero: Array) -> Array:
        return np.where(at_zero[:, None], self.OFFSETS_AT_ZERO, self.OFFSETS)

    def sample(self, quantities: Quantities, x: Array, direction: Array) -> tuple[Array, Array, Array]:
        flat, errors, sure = self._bounded(quantities, x, direction, True, SAMPLE_TOLERANCE)
        errors = np.where(sure, errors, 0)
        self._refine(quantities, x, direction, True, flat, sure, accept_ties=False)
        # NaN would say that the domain ends here.
        flat[:, ~sure], errors[:, ~sure] = 0, np.inf
        return flat, np.fmax(errors, EPSILON * np.abs(flat)), np.ones_like(sure)

    def _bounded(
        self, quantities: Quantities, x: Array, direction: Array | None, guarded: bool, tolerance: float
    ) -> tuple[Array, Array, Array]:
        flat = super().evaluate(quantities, x, direction, guarded)
        key = (quantities.name, self.root, guarded)
        tape = self.compiled.memo(("tape", key), self._tape, self.compiled.memo(key, list))
        return flat, *floats.error_bounds(tape, self._inputs(x, direction), flat, tolerance)

    def _tape(self, outputs: list[Node]) -> Tape:
        tape = Tape(outputs, in_floats=True)
        self.compiled.program_bytes += BYTES_PER_TAPE_NODE * len(tape.nodes)
        return tape

    def _inputs(self, x: Array, direction: Array | None) -> dict[Node, Array]:
        compiled = self.compiled
        inputs = dict(zip([*compiled.variables, *compiled.data], [*x, *self.evaluator.data], strict=True))
        if direction is not None:
            inputs.update(zip(directions(compiled).values(), direction, strict=True))
        return inputs

    @functools.cached_property
    def _stop_time(self) -> float:
        return monotonic() + PRECISE_SHARE * budget.remaining()

    def _refine(
        self,
        quantities: Quantities,
        x: Array,
        direction: Array | None,
        guarded: bool,
        flat: Array,
        sure: Array,
        accept_ties: bool,
    ) -> None:
        """Put mpmath's results into `flat` at the points that are not `sure`, and mark those that it settles."""
        points = np.flatnonzero(~sure).tolist()
        if not points or monotonic() > self._stop_time:
            return
        tape = self._exact_tape(quantities, guarded)
        budget.expect(len(points) * len(tape.nodes) * 1e-5)
        read = {node.param for node in tape.nodes if node.op == "input"}
        inputs = {node.param: array for node, array in self._inputs(x, direction).items() if node.param in read}
        for point in points:
            if monotonic() > self._stop_time:
                break
            numbers = {name: float(array[point] if array.ndim else array) for name, array in inputs.items()}
            if (results := precise.evaluate(tape, numbers, accept_ties)) is not None:
                flat[:, point], sure[point] = results, True

    def _exact_tape(self, quantities: Quantities, guarded: bool) -> Tape:
        key = (quantities.name, guarded)
        if key not in self._exact_tapes:
            graph, given = self._graph, self.expression(guarded)
            variables, along = ([graph.input(n.param) for n in nodes] for nodes in (given.variables, given.directions))
            exact = Expression(graph.adopt(self.root), variables, along, guarded)
            self._exact_tapes[key] = Tape(quantities.build(exact), in_floats=False)
        return self._exact_tapes[key]


def function_of(evaluator: Evaluator, root: Node) -> Function:
    compiled = evaluator.compiled
    scalars = compiled.memo(("of scalars", root), _of_scalars, compiled, root)
    if scalars is None:
        return Function(evaluator, root)
    if scalars is compiled:
        return ScalarFunction(evaluator, root)
    data = [np.array(number) for array in evaluator.data for number in array.flat]
    return ScalarFunction(Evaluator(scalars, data), scalars.root)


def _of_scalars(compiled: Compiled, root: Node) -> Compiled | None:
    """The formula over scalar inputs alone; None if it computes with arrays."""
    nodes = compiled.nodes if root is compiled.root else walk([root])
    if compiled.layout.all_scalars and not any(node.shape for node in nodes):
        return compiled
    inputs = [*compiled.variables, *compiled.data]
    if any(node.shape and node.args for node in nodes) or sum(node.size for node in inputs) > MAX_ELEMENTS:
        return None
    if root.shape or any(node.args and node.op not in OPERATIONS and node.op != "index" for node in nodes):
        return None
    graph = root.graph
    elements = {
        node: [graph.input(f"{node.param}[{i}]") for i in range(node.size)] if node.shape else [node] for node in inputs
    }
    variables, data = ([e for node in part for e in elements[node]] for part in (compiled.variables, compiled.data))
    layout = Layout([node.param for node in variables], [()] * len(variables), "list")
    scalar_root = scalarise(root, elements)
    return Compiled(compiled.source, scalar_root, variables, data, layout, {}) if scalar_root else None
