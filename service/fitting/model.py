"""A model as the search needs it: scalar parameters, a node for each row, and what its graph says about them."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from service.fitting import rewrite
from service.formula import structure
from service.formula.differentiate import Forward, depending_on, trouble_spots
from service.formula.graph import Node, walk
from service.formula.layout import Layout
from service.formula.operations import OPERATIONS
from service.formula.texts import Output
from service.kernels.compiled import Compiled

# Inputs of the fit's own. With a space, no name in a formula can clash with them.
WEIGHT, SCALE, NEW = "root weight", "scale of ", "new "
PERIODIC = ("sin", "cos", "tan")
# Changes of two terms or parameters at once grow as the square of their number.
MAX_PAIRED = 12


@dataclass(eq=False)
class Model:
    """Depends on names and shapes, never on values, so it is cached with the parsed formula."""

    source: Compiled
    parameters: list[Node]
    rows: int
    prediction: Node  # or the log-likelihood, of each row or of all
    observed: Node | None  # None for a likelihood
    weight: Node | None  # multiplies a residual, so it is 1/sigma
    columns: list[Node]  # the inputs with a row for each row
    replacements: dict[Node, Node] = field(default_factory=dict)  # from the parsed formula's variables to scalars

    @property
    def size(self) -> int:
        return len(self.parameters)

    @functools.cached_property
    def residual(self) -> Node:
        """For a likelihood, the negative logarithm."""
        plain = self.prediction - self.observed if self.observed else -self.prediction
        return plain * self.weight if self.weight else plain

    @functools.cached_property
    def loss(self) -> Node:
        return structure.total(self.residual**2 if self.observed else self.residual)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return walk([self.residual, self.prediction])

    @functools.cached_property
    def work(self) -> int:
        """About how many element-operations one value takes."""
        return sum([node.size for node in self.nodes if node.args])

    @functools.cached_property
    def reads(self) -> dict[Node, int]:
        """For each node, a bit for each parameter that it depends on."""
        return self._reads([self.residual, self.prediction])

    def _reads(self, roots: Sequence[Node]) -> dict[Node, int]:
        bits = {node: 1 << position for position, node in enumerate(self.parameters)}
        for node in walk(roots):
            bits[node] = functools.reduce(int.__or__, [bits[arg] for arg in node.args], bits.get(node, 0))
        return bits

    def slopes(self, node: Node, guarded: bool = False) -> list[Node]:
        """The derivative by each parameter. Each may have a smaller shape than `node`."""
        zero, slopes = node.graph.constant(0), []
        for parameter in self.parameters:
            forward = Forward({parameter: node.graph.constant(1)}, guarded)
            forward.of([node])
            slopes.append(forward.tangents[node] or zero)
        return slopes

    @functools.cached_property
    def jacobian(self) -> list[Node]:
        return self.slopes(self.residual)

    @functools.cached_property
    def couplings(self) -> list[int]:
        """For each parameter, a bit for each that its column of the Jacobian depends on."""
        reads = self._reads(self.jacobian)
        return [reads[column] for column in self.jacobian]

    @functools.cached_property
    def linear(self) -> list[int]:
        """A large set of parameters in which the residuals are jointly linear; those with a constant column first."""
        if not self.observed:
            return []
        # A parameter that moves a jump has no slope, yet is not linear.
        corners = trouble_spots(self.residual, self.parameters, "corner")
        reads, couplings = self._reads(corners) if corners else {}, self.couplings
        excluded = functools.reduce(int.__or__, [reads[corner] for corner in corners], 0)
        eligible = [at for at in range(self.size) if not (couplings[at] | excluded) >> at & 1]
        rivals = sum([1 << at for at in eligible])
        chosen, taken = [], 0
        for at in sorted(eligible, key=lambda at: ((couplings[at] & rivals).bit_count(), couplings[at] > 0)):
            if not couplings[at] & taken:
                chosen.append(at)
                taken |= 1 << at
        return chosen

    @functools.cached_property
    def nonlinear(self) -> list[int]:
        return sorted(set(range(self.size)) - set(self.linear))

    @functools.cached_property
    def linear_part(self) -> list[Node]:
        """The Jacobian's columns of the linear parameters, and then the residual."""
        return [*[self.jacobian[at] for at in self.linear], self.residual]

    @functools.cached_property
    def nonlinear_part(self) -> list[Node]:
        """The other columns, and the residual if no parameter is linear.

        Compiling is much of a small fit's time, so these two parts serve the search, the verdict and the statistics.
        """
        return [*[self.jacobian[at] for at in self.nonlinear], *([] if self.linear else [self.residual])]

    @functools.cached_property
    def terms(self) -> list[list[int]]:
        """Nonlinear parameters that belong together: those of one summand, or of one linear parameter's column."""
        masks, pending = [self.couplings[at] for at in self.linear], [self.prediction]
        for node in pending:
            if node.op in ("add", "sub"):
                pending += [arg for arg in node.args if self.reads[arg]][: len(self.nodes) - len(pending)]
            else:
                masks.append(self.reads[node])
        found = {tuple([at for at in self.nonlinear if mask >> at & 1]) for mask in masks}
        return [list(term) for term in sorted(found) if term]

    @functools.cached_property
    def swaps(self) -> list[tuple[list[int], list[int]]]:
        """Parameters that two terms could exchange: what the one has and the other lacks, where that is as much."""
        pairs = itertools.combinations(self.terms[:MAX_PAIRED], 2)
        own = [([at for at in one if at not in other], [at for at in other if at not in one]) for one, other in pairs]
        return [(one, other) for one, other in own if len(one) == len(other)]

    @functools.cached_property
    def angles(self) -> list[Node]:
        """The arguments of periodic functions that move with the parameters."""
        found = [node.args[0] for node in self.nodes if node.op in PERIODIC and self.reads[node]]
        return list(dict.fromkeys(found))

    @functools.cached_property
    def row_angles(self) -> list[Node]:
        return [angle for angle in self.angles if angle.shape == (self.rows,)]

    @functools.cached_property
    def predictors(self) -> list[Node]:
        read = set(walk([self.prediction]))
        return [column for column in self.columns if column in read]

    @functools.cached_property
    def is_elementwise(self) -> bool:
        """Whether each row reads only its own numbers, so that rows can be repeated or laid side by side."""
        by_row = depending_on(self.nodes, self.columns)
        return all(not node.args or node.op in OPERATIONS for node in by_row)

    @functools.cached_property
    def scaled(self) -> Compiled:
        """The loss as the engine minimises it: of each parameter over its scale, which is data."""
        graph = self.prediction.graph
        scales = {node: node.call("mul", graph.input(SCALE + node.param)) for node in self.parameters}
        outputs = {
            pointer: Output(tuple(rewrite.substitute(sides, scales)), operators)
            for pointer, (sides, operators) in self.relations.items()
        }
        return self.compile(rewrite.substitute([self.loss], scales)[0], self.parameters, outputs)

    @functools.cached_property
    def relations(self) -> dict[str, Output]:
        """The constraints, by pointer."""
        _, *others = self.source.outputs.items()
        return {key: Output(tuple(self.adopt(sides)), operators) for key, (sides, operators) in others if operators}

    @functools.cached_property
    def violations(self) -> list[Node]:
        """How far the inequalities are broken, and the equations; each row counts up to 1, in any units."""
        totals = [self.prediction.graph.constant(0)] * 2
        for sides, operators in self.relations.values():
            for operator, (left, right) in zip(operators, itertools.pairwise(sides), strict=True):
                excess = {"<=": left - right, ">=": right - left, "==": (left - right).call("abs")}[operator]
                share = excess / (left.call("abs") + right.call("abs"))
                totals[operator == "=="] += structure.total(excess.call("gt", 0).call("where", share, 0))
        return totals

    def compile(self, root: Node, variables: list[Node], outputs: dict[str, Output]) -> Compiled:
        """A function of these variables, and of all other inputs as data."""
        sides = [side for output in outputs.values() for side in output.sides]
        inputs = [node for node in walk([root, *sides]) if node.op == "input"]
        data = sorted(set(inputs) - set(variables), key=lambda node: node.index)
        layout = Layout([node.param for node in variables], [node.shape for node in variables], "object")
        source = self.source
        return source.memo((self, root), Compiled, source.source, root, variables, data, layout, source.spans, outputs)

    def adopt(self, nodes: Sequence[Node]) -> list[Node]:
        """Other nodes of the parsed formula, in terms of the scalar parameters."""
        return rewrite.substitute(nodes, self.replacements) if self.replacements else list(nodes)

    def on_rows(self, rows: int) -> "Model | None":
        """The same model of other columns, which are named with NEW; None if a row depends on its neighbours."""
        return self.source.memo((self, rows), self._on_rows, rows)

    def _on_rows(self, rows: int) -> "Model | None":
        graph = self.prediction.graph
        columns = {old: graph.input(NEW + old.param, (rows, *old.shape[1:])) for old in self.columns}
        absent = graph.constant(0)
        copies = rewrite.on_other_rows([self.prediction, self.observed or absent, self.weight or absent], columns)
        if not copies or not copies[0].shape:
            return None
        observed, weight = self.observed and copies[1], self.weight and copies[2]
        new = list(columns.values())
        return replace(self, rows=rows, prediction=copies[0], observed=observed, weight=weight, columns=new)


def read_model(source: Compiled, rows: int, weighted: bool) -> Model:
    """Of the first text. Every array in the data is a column."""
    return source.memo(("model", weighted), _read_model, source, rows, weighted)


def _read_model(source: Compiled, rows: int, weighted: bool) -> Model:
    graph, labels = source.root.graph, source.layout.labels()
    parts = zip(source.variables, source.layout.slices, strict=True)
    elements = {node: [graph.input(label) for label in labels[part]] for node, part in parts if node.shape}
    every_side = [side for output in source.outputs.values() for side in output.sides]
    replacements = rewrite.from_scalars(every_side, elements)
    parameters = [scalar for node in source.variables for scalar in elements.get(node, [node])]
    *observed, prediction = rewrite.substitute(next(iter(source.outputs.values())).sides, replacements)
    if not observed and prediction.op == "sum" and prediction.args[0].shape == (rows,):
        prediction = prediction.args[0]
    weight = graph.input(WEIGHT, (rows,)) if weighted else None
    columns = [node for node in [*source.data, weight] if node and node.shape]
    return Model(source, parameters, rows, prediction, observed[0] if observed else None, weight, columns, replacements)
