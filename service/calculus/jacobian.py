"""The Jacobian of several outputs at one point. Each entry exists or not by itself, as in a gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service import budget
from service.arrays import Array
from service.calculus import sides
from service.calculus.care import VALUE, mark_gaps
from service.calculus.expression import TROUBLE, Quantities
from service.calculus.function import Function, function_of
from service.calculus.gradient import LADDER_SIZE, SLOPE, exact_gradients, unit_vectors
from service.calculus.sides import Outcome
from service.formula import structure
from service.formula.graph import Node, walk
from service.formula.layout import Layout
from service.kernels.compiled import Compiled
from service.kernels.evaluator import Evaluator

# A row has a graph of its own, and costs about as much as this many columns.
COLUMNS_PER_ROW = 20
TOUCHING = Quantities("touching", lambda f: f.touching_corners())


class Jacobian(NamedTuple):
    """A row for each output. NaN stands where there is no value or derivative."""

    values: Array
    matrix: Array
    outcomes: Array  # for each entry of the matrix


def jacobian(evaluator: Evaluator, outputs: Sequence[Node], x: Array) -> Jacobian:
    """`outputs` are numbers or vectors, and `x` is one point."""
    parts = []
    for output in outputs:
        if not output.shape:
            parts.append(_row(evaluator, output, x))
        elif output.size * COLUMNS_PER_ROW < len(x):
            parts += [_row(evaluator, structure.index(output, (i,)), x) for i in range(output.size)]
        else:
            parts.append(_by_columns(Function(evaluator, output), x))
    return Jacobian(*map(np.concatenate, zip(*parts, strict=True)))


def _row(evaluator: Evaluator, output: Node, x: Array) -> Jacobian:
    budget.check()
    function = function_of(evaluator, output)
    whole = function.compiled
    narrow = evaluator.compiled.memo(("row", output), _narrowed, whole, function.root)
    places = dict(zip(whole.variables, whole.layout.slices, strict=True))
    columns = np.r_[tuple(places[node] for node in narrow.variables)]
    found = exact_gradients(Evaluator(narrow, function.evaluator.data), narrow.root, x[columns, None], False)
    row = Jacobian(found.values, np.zeros((1, len(x))), np.zeros((1, len(x)), int))
    row.matrix[:, columns] = found.gradients.T
    if found.outcomes is not None:
        row.outcomes[:, columns] = found.outcomes.T
    return row


def _narrowed(compiled: Compiled, root: Node) -> Compiled:
    """A function of the variables that it reads, which in a large system of equations are few."""
    read = set(walk([root]))
    variables = [node for node in compiled.variables if node in read] or compiled.variables[:1]
    layout = Layout([node.param for node in variables], [node.shape for node in variables], "object")
    return Compiled(compiled.source, root, variables, compiled.data, layout, compiled.spans)


def _by_columns(function: Function, x: Array) -> Jacobian:
    m, n, point = function.root.size, len(x), x[:, None]
    values = function.evaluate(VALUE, point)[:, 0]
    matrix, outcomes = _columns(function, x, np.arange(n), guarded=False), np.zeros((m, n), int)
    suspects = ~np.isfinite(matrix[np.isfinite(values)]).all(axis=0)
    if suspects.any():
        matrix[:, suspects] = _columns(function, x, np.flatnonzero(suspects), guarded=True)
    if function.evaluate(TROUBLE, point)[0, 0] > 0:
        axes = np.flatnonzero(suspects | np.isnan(function.evaluate(TOUCHING, point, guarded=False)[:, 0]))
        width = max(1, LADDER_SIZE // (16 * len(function.OFFSETS) * (m + n)))
        for part in (axes[first : first + width] for first in range(0, len(axes), width)):
            ladder = sides.climb(function, SLOPE, np.repeat(point, len(part), axis=1), unit_vectors(n, part))
            beside = ladder.limit(slice(m))
            slopes, outcome = sides.join(ladder.limit(slice(m, None)), beside.defined, matrix[:, part])
            broken = sides.continuity(beside, beside.defined, values[:, None], Outcome.JUMP)
            matrix[:, part], outcomes[:, part] = np.where(broken, np.nan, slopes), np.where(broken, broken, outcome)
    rows = np.vstack([values, matrix.T])
    outcomes = mark_gaps(rows, np.vstack([np.zeros(m, int), outcomes.T]))
    return Jacobian(rows[0], rows[1:].T, outcomes[1:].T)


def _columns(function: Function, x: Array, axes: Array, guarded: bool) -> Array:
    m, width = function.root.size, max(1, LADDER_SIZE // len(x))
    parts = (unit_vectors(len(x), axes[first : first + width]) for first in range(0, len(axes), width))
    return np.hstack([function.evaluate(SLOPE, x, directions, guarded)[m:] for directions in parts])
