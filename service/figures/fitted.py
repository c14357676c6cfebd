"""The data and the fitted curve, for a formula that sums the squares of (observed - model of one predictor)."""

import functools
import operator
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.endpoints.view import View
from service.figures.axis import Axis, Span
from service.figures.backdrop import broken_at_jumps
from service.figures.chart import GREY, Line, Panel
from service.figures.scatter import data_axis, data_dots, fit_heights, sample_rows
from service.figures.trails import Trail, evenly
from service.formula import squares
from service.formula.differentiate import depending_on
from service.formula.graph import Node, walk
from service.formula.printing import to_text
from service.kernels.evaluator import Evaluator
from service.kernels.objective import Objective

CURVE_SAMPLES = 300
MAX_TERMS = 200


@dataclass
class Fit:
    predictor: Node
    observed: Node
    model: Node
    pointwise: bool  # each element of the model is the same function of its own element of the predictor


def fit_panel(objective: Objective, trails: list[Trail], view: View) -> Panel | None:
    """None if the formula is no such fit."""
    compiled = objective.compiled
    fit = compiled.memo("drawn fit", lambda: _recognise(compiled.root, compiled.variables, compiled.data))
    if not fit:
        return None
    start = trails[-1].x[0]
    given = objective.evaluator.data[compiled.data.index(fit.predictor)]
    observed = objective.evaluator.routine("drawn observations", lambda: [fit.observed])(start)
    x = data_axis(given, fit.predictor.param, view.x)
    # A run that diverged has fitted nothing.
    named = [trail for trail in trails if not trail.faint and trail.status != "diverged"]
    places, curves = _curves(objective, fit, x, [start, *(trail.x[-1] for trail in named)])
    y = fit_heights(observed, curves[1:, (places >= given.min()) & (places <= given.max())]).unless(view.y)
    places, rows = x.place(places), sample_rows(given)
    panel = Panel(x, Axis(y, to_text(fit.observed)), [data_dots(x.place(given[rows]), observed[rows], len(given))])
    lines = []
    if trails[-1].step[0] == 0:
        lines.append(Line(*broken_at_jumps(places, curves[0], y), GREY, "model at the start", 1.3, dashed=True))
    for trail, curve in zip(named, curves[1:], strict=True):
        name = trail.label if len(trails) > 1 else f"fitted by {trail.label}"
        lines.append(Line(*broken_at_jumps(places, curve, y), trail.colour, name))
    panel.marks += [line for line in lines if _enters(line, y)]
    return panel


def _enters(line: Line, y: Span) -> bool:
    before, after = line.y[:-1], line.y[1:]
    return bool(((np.minimum(before, after) <= y.high) & (np.maximum(before, after) >= y.low)).any())


def _curves(objective: Objective, fit: Fit, x: Axis, points: list[Array]) -> tuple[Array, Array]:
    """Places along the predictor, and the model there for each point."""
    compiled, data = objective.compiled, list(objective.evaluator.data)
    slot, length = compiled.data.index(fit.predictor), fit.predictor.size
    # The graph is made for the data's length, so a finer curve takes several stand-ins of that length.
    even = x.value_at(x.span.spread(-(-CURVE_SAMPLES // length) * length))
    stand_ins = even.reshape(-1, length) if fit.pointwise else data[slot][None]
    shown = np.argsort(stand_ins, axis=None)[evenly(stand_ins.size, 2 * CURVE_SAMPLES)]
    pieces = []
    for stand_in in stand_ins:
        data[slot] = stand_in
        model = Evaluator(compiled, data).routine("drawn model", lambda: [fit.model])
        pieces.append([model(point) for point in points])
    return stand_ins.ravel()[shown], np.hstack(pieces)[:, shown]


def _recognise(root: Node, variables: list[Node], data: list[Node]) -> Fit | None:
    arrays = {node for node in data if node.size > 1}
    # Other squares, such as a penalty on the variables, do not stop it from being a fit.
    residuals = (squares.residuals(root, variables) or []) if len(arrays) > 1 else []
    on_data = depending_on(walk(residuals), list(arrays))
    residuals = [node for node in residuals if node in on_data]
    if len(residuals) != 1 or len(residuals[0].shape) != 1:
        return None
    varying = depending_on(walk(residuals), variables)
    terms = _signed_terms(_unweighted(residuals[0], varying))
    predictors = arrays.intersection(walk([term for term, _ in terms if term in varying]))
    if len(predictors) != 1:
        return None
    (predictor,) = predictors
    on_others = depending_on(walk(residuals), list(arrays - predictors))
    measured = [(term, sign) for term, sign in terms if term in on_others]
    if not measured:
        return None
    side = measured[0][1]
    observed = _total(measured, side)
    model = _total([(term, sign) for term, sign in terms if term not in on_others], -side)
    if not predictor.shape == observed.shape == model.shape == residuals[0].shape:
        return None
    along = depending_on(walk([model]), [predictor])
    pointwise = all(
        node.op in root.graph.operations and all(arg in along or arg.size == 1 for arg in node.args)
        for node in along - predictors
    )
    return Fit(predictor, observed, model, pointwise)


def _unweighted(residual: Node, varying: set[Node]) -> Node:
    while residual.op in ("mul", "div", "neg"):
        inner = [arg for arg in residual.args if arg in varying]
        if len(inner) != 1 or (residual.op == "div" and inner[0] is residual.args[1]):
            break
        residual = inner[0]
    return residual


def _signed_terms(node: Node) -> list[tuple[Node, int]]:
    terms: list[tuple[Node, int]] = []
    pending = [(node, 1)]
    while pending:
        node, sign = pending.pop()
        if node.op in ("add", "sub") and len(terms) + len(pending) < MAX_TERMS:
            pending += [(node.args[1], sign if node.op == "add" else -sign), (node.args[0], sign)]
        else:
            terms.append((node, sign))
    return terms


def _total(terms: list[tuple[Node, int]], side: int) -> Node:
    return functools.reduce(operator.add, [term if sign == side else -term for term, sign in terms])
