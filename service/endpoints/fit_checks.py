"""Refuse a fit that cannot be run, with the cause and a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from service import budget
from service.arrays import Array
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_result import Batch
from service.endpoints.fit_table import Data, listed
from service.errors import RequestError
from service.fitting.model import read_model
from service.formula.differentiate import depending_on
from service.formula.graph import Node, describe_shape, walk
from service.kernels.evaluator import Evaluator
from service.kernels.faults import find_fault
from service.limits import enforce

Stacking = Literal["any", "equally long", "none"]


def refuse_conflicts(request: FitRequest) -> None:
    if (request.model is None) == (request.log_likelihood is None):
        code = "missing" if request.model is None else "not_applicable"
        raise RequestError(code, 'Send either a model, such as "y = a*x + b", or a log_likelihood.', "/model")
    enforce("max_seconds", request.time_limit or 0, "/time_limit")
    has_sigma, has_weights, robust = request.sigma is not None, request.weights is not None, request.loss == "huber"
    needing_model = {
        "sigma": has_sigma,
        "weights": has_weights,
        "loss": robust,
        "predict": request.predict is not None,
        "include": "residuals" in request.include,
    }
    conflicts = [
        (given and request.model is None, name, "A log_likelihood has no residuals or prediction. Leave this out.")
        for name, given in needing_model.items()
    ] + [
        (has_sigma and has_weights, "weights", "Send sigma for known errors, or weights for relative ones; not both."),
        (
            bool(request.shared) and not request.by,
            "shared",
            "Parameters are shared by groups. Name their column in by.",
        ),
        (bool(request.shared and request.constraints), "constraints", "With shared, limit the parameters by bounds."),
        (robust and "profile" in request.include, "include", "The huber loss has no likelihood to profile."),
    ]
    for applies, name, detail in conflicts:
        if applies:
            raise RequestError("not_applicable", detail, f"/{name}")


def _on_all_rows(data: Data, evaluator: Evaluator, node: Node, pointer: str, what: str) -> Array:
    """The value in each complete row of a node that may read only data."""
    compiled, rows = evaluator.compiled, int(data.complete.sum())
    if node in depending_on(walk([node]), compiled.variables):
        detail = f"{what} must read only data, not parameters. To fit those too, write a log_likelihood."
        raise RequestError("not_applicable", detail, pointer)
    if node.shape not in ((), (rows,)):
        raise RequestError("shape", f"{what} gives {describe_shape(node.shape)}, not a number for each row.", pointer)
    return np.broadcast_to(evaluator.routine(node, lambda: [node])(np.ones(compiled.layout.size)), rows)


def root_weights(request: FitRequest, data: Data, evaluator: Evaluator) -> Array:
    """What multiplies each row's residual; 0 where it is no observation."""
    weights = data.complete.astype(float)
    for name in ("sigma", "weights"):
        if output := evaluator.compiled.outputs.get(f"/{name}"):
            values = _on_all_rows(data, evaluator, output.value, f"/{name}", name)
            weights[data.complete] = roots = 1 / values if name == "sigma" else np.sqrt(values)
            if (wrong := ~(np.isfinite(roots) & np.isfinite(values) & (values >= 0))).any():
                row, least = np.flatnonzero(data.complete)[wrong][0], "above 0" if name == "sigma" else "0 or more"
                detail = (
                    f"{name} is {values[wrong][0]:g} in row {row} (counting from 0). It must be finite and {least}."
                )
                raise RequestError("bad_weight", detail, f"/{name}")
    if not weights.any():
        raise RequestError("no_rows", "Every row has weight 0.", "/weights")
    return weights


def check_formulas(request: FitRequest, data: Data, evaluator: Evaluator) -> Stacking:
    """Returns which groups can be laid side by side."""
    compiled, rows = evaluator.compiled, int(data.complete.sum())
    (pointer, output), size = next(iter(compiled.outputs.items())), compiled.layout.size
    enforce("max_answer_size", size * size, "/start", "Fit fewer parameters.")
    enforce("max_array_size", size * rows, "/data", "Send fewer rows, or fit fewer parameters.")
    enforce("max_multiplications", 10 * size * size * (rows + 4 * size), "/data", "Fit fewer parameters.")
    model = read_model(compiled, rows, weighted=False)
    if model.observed:
        _on_all_rows(data, evaluator, output.sides[0], pointer, "The left side")
    if model.observed and not model.predictors:
        detail = f"The prediction reads no column, so {listed(data.parameters)} would all be parameters."
        raise RequestError("no_predictor", f"{detail} The table has {listed(data.table.names)}.", pointer)
    if model.prediction.shape != (rows,) and (model.observed or model.prediction.shape):
        detail = f"The formula gives {describe_shape(model.prediction.shape)}, not a number for each of {rows:,} rows."
        raise RequestError("shape", detail, pointer)
    others = [output for key, output in compiled.outputs.items() if key.startswith(("/derived", "/constraints"))]
    derived = [side for output in others for side in output.sides]
    summarising = not depending_on(walk(derived), model.columns).isdisjoint(derived)
    if request.shared and (data.counts_rows or summarising or not model.is_elementwise):
        detail = "With shared, the formulas must read each row by itself. Send summaries such as mean(x) as columns."
        raise RequestError("not_applicable", detail, "/shared")
    # An index must be the same for a whole batch.
    if any(node.op == "indices" for node in walk([model.residual, *derived])):
        return "none"
    return "any" if model.is_elementwise and not summarising and not data.counts_rows else "equally long"


def refuse_undefined(request: FitRequest, batch: Batch) -> None:
    estimates = batch.estimates
    if np.isfinite(estimates.values[0]):
        return
    stack, x = estimates.stack, np.nan_to_num(estimates.x[:, 0], nan=1, posinf=1, neginf=1)
    source, finite = stack.model.source, np.isfinite(stack.observed[:, 0])
    output = next(iter(source.outputs.values()))
    with budget.overtime():
        evaluator = Evaluator(source, [stack.data[node.param][..., 0] for node in source.data])
        fault = find_fault(evaluator, x, None if finite.all() else output.sides[0], batch.rows[:, 0])
    if not finite.all():
        detail = f"The left side has no finite value in row {batch.rows[finite.argmin(), 0]} (counting from 0)."
        detail += " Leave that row out, or fit the model without this transformation."
    elif request.search:
        detail = f"No parameters were found at which the formula is finite. At the start, {fault.description}."
    else:
        detail = f"At the start, {fault.description}. Choose another start, or allow the search."
    raise RequestError("overflow" if fault.overflow else "undefined", detail, fault.pointer, fault.position)


@contextmanager
def advising_on_vectors() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if error.code in ("shape", "ambiguous") and re.search(r"\b(a|one) number\b", error.detail):
            error.detail += ' A vector parameter takes its length from start, as in {"w": [0, 0, 0]}.'
        raise
