"""Predictions of a fit at new rows."""

from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_table import Data, by_case, check_lengths, listed
from service.errors import RequestError, shorten
from service.fitting import rewrite
from service.fitting.estimates import Estimates
from service.fitting.headers import column_name
from service.fitting.stack import Stack
from service.fitting.tables import Label, read_table
from service.formula.graph import describe_shape
from service.limits import enforce


@dataclass
class NewRows:
    columns: dict[str, Array]
    labels: list[Label | None] | None  # each row's group, if it is not for all


def read_new_rows(request: FitRequest, data: Data) -> NewRows | None:
    if request.predict is None:
        return None
    wanted = [*data.sources.values(), *([request.by] if request.by else [])]
    table = read_table(request.predict, "/predict", wanted, data.table.origins)
    found = {name: by_case(source, table.names) for name, source in data.sources.items()}
    # Where the data have both t and T, the one cannot stand for the other.
    found = {name: own for name, own in found.items() if own == data.sources[name] or own not in data.sources.values()}
    arrays = {name: table.numbers(own) for name, own in found.items() if own}
    for name in arrays.keys() & data.constants.keys():
        if (arrays.pop(name) != data.constants[name]).any():
            detail = (
                f"{shorten(name)} is one number in data, so it is part of the model. To vary it, send it as a column."
            )
            raise RequestError("not_applicable", detail, "/predict")
    if not arrays:
        detail = f"predict has none of the model's columns, which are {listed(data.columns)}."
        raise RequestError("missing", detail, "/predict")
    by = request.by and by_case(column_name(request.by), table.names)
    codes, labels = table.labels(by) if by else (np.zeros(0, int), [])
    lists = {name: array for name, array in arrays.items() if array.shape} | ({by: codes} if by else {})
    check_lengths(lists or {"": codes}, "/predict")
    count = max(map(len, lists.values()), default=1)
    enforce("max_answer_size", 6 * count * max(1, len(data.labels)), "/predict", "Ask for fewer rows.")
    enforce("max_array_size", count * max(1, len(data.labels)) * len(data.parameters), "/predict")
    for name, array in arrays.items():
        shape = (count, *data.columns[name].shape[1:])
        if array.shape not in ((), shape):
            detail = f"{shorten(name)} is {describe_shape(array.shape)}; its rows must be like those in data."
            raise RequestError("shape", detail, "/predict")
        arrays[name] = np.broadcast_to(array, shape)
    return NewRows(arrays, [labels[code] if code >= 0 else None for code in codes.tolist()] if by else None)


def at_rows(stack: Stack, columns: dict[str, Array]) -> Stack | None:
    """The same rows for every fit. A column that is not given is NaN. None if a row depends on its neighbours."""
    model = stack.model.on_rows(len(next(iter(columns.values()))))
    if not model:
        return None
    pairs = zip(stack.model.columns, model.columns, strict=True)
    arrays = {old.param: columns.get(old.param, np.full(new.shape, np.nan))[..., None] for old, new in pairs}
    return stack.with_rows(model, arrays)


def predict(estimates: Estimates, columns: dict[str, Array]) -> dict[str, Array]:
    """The fields of `prediction`, each with a first axis for the fits."""
    old = estimates.stack.model
    stack = at_rows(estimates.stack, columns)
    if not stack:
        detail = "A row of this model depends on the other rows, so it cannot be evaluated on new ones."
        raise RequestError("not_applicable", detail, "/predict")
    pairs = dict(zip(old.columns, stack.model.columns, strict=True))
    if missing := [
        node.param for node in old.columns if pairs[node] in stack.model.predictors and node.param not in columns
    ]:
        raise RequestError("missing", f"predict lacks {listed(missing)}, which the model reads.", "/predict")
    values, errors = estimates.propagate(stack, stack.model.prediction)
    scatter = estimates.scatter[:, None]
    for pointer, power in (("/sigma", 1), ("/weights", -0.5)):
        if output := old.source.outputs.get(pointer):
            nodes = rewrite.on_other_rows([output.value], pairs)
            given = stack.rows(pointer, lambda nodes=nodes: nodes, estimates.x)[0].T if nodes else np.nan  # type: ignore[misc]
            scatter = scatter * np.where(given > 0, given, np.nan) ** power
    return {
        "value": values,
        "standard_error": errors,
        "interval": estimates.intervals(values, errors),
        "observation_interval": estimates.intervals(values, np.hypot(errors, scatter)),
    }
