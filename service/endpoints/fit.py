"""POST /fit"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from service import budget
from service.arrays import Array
from service.endpoints.binding import bind_texts
from service.endpoints.fit_prediction import read_new_rows
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_result import Batch, FitResult
from service.endpoints.fit_table import Data, listed, read_data
from service.endpoints.requests import DescentRequest
from service.endpoints.setups import read_bounds
from service.errors import RequestError, pointer_to, shorten
from service.fitting.best_fit import Strategy
from service.fitting.estimates import Method, estimate
from service.fitting.model import WEIGHT, read_model
from service.fitting.stack import Stack
from service.formula.differentiate import depending_on
from service.formula.graph import Node, describe_shape, walk
from service.formula.layout import Layout
from service.formula.special import load_scipy
from service.formula.texts import Text
from service.formula.tokens import plain_name
from service.kernels.compiled import Compiled
from service.kernels.evaluator import Evaluator
from service.kernels.faults import find_fault
from service.limits import LIMITS, NUMBERS_PER_NAME, enforce
from service.problem.bounds import Bounds

# No fit is quick enough for the event loop.
LEAST_SECONDS = 0.01
# Groups are padded to a common length with rows of weight 0, if that at most multiplies their rows by this.
MAX_PADDING = 2


@contextmanager
def fit(request: FitRequest) -> Iterator[FitResult]:
    _refuse_conflicts(request)
    budget.expect(LEAST_SECONDS)
    with budget.server_time():
        load_scipy()
    texts = _texts(request)
    data = read_data(request, texts)
    point = _point(request, data)
    with ExitStack() as borrowed:
        with (
            _advising_on_vectors(),
            bind_texts(texts, _arrays(data, _complete_rows(data)), point, "/start") as evaluator,
        ):
            layout = evaluator.compiled.layout
            weights = _root_weights(request, data, evaluator)
            can_pad = _check_formulas(request, data, evaluator)
        method = _method(request, layout, point)
        new_rows = read_new_rows(request, data)
        stacks = []
        bounds = read_bounds(DescentRequest.model_construct(function="", bounds=request.bounds), layout)
        free = int((bounds.low < bounds.high).sum())
        for groups, rows, real in _batches(request, data, weights, layout, can_pad, free):
            source = borrowed.enter_context(bind_texts(texts, _arrays(data, rows[:, 0]), point, "/start")).compiled
            stacks.append((groups, rows, _stack(request, data, source, bounds, rows, weights[rows] * real)))
        if request.time_limit:
            budget.shorten_to(request.time_limit)
        with budget.overtime(-_finishing_seconds(request, [stack for *_, stack in stacks])):
            batches = [Batch(groups, rows, estimate(stack, method)) for groups, rows, stack in stacks]
            for batch in batches:
                batch.add_profiles(request)
        with budget.overtime():
            if not request.by:
                _refuse_undefined(request, batches[0])
            result = FitResult.of(request, data, layout, batches, new_rows)
        yield result


@contextmanager
def _advising_on_vectors() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if "a number have no matrix product" in error.detail or "is one number here" in error.detail:
            error.detail += ' A vector parameter takes its length from start, as in {"w": [0, 0, 0]}.'
        raise


def _finishing_seconds(request: FitRequest, stacks: list[Stack]) -> float:
    """A generous estimate of the time for the statistics and the answer, which the search must leave."""
    seconds = sum([stack.count * (1e-4 + 1e-8 * stack.model.work * (1 + stack.model.size)) for stack in stacks])
    return min(seconds, (request.time_limit or LIMITS.max_seconds) / 2)


def _refuse_conflicts(request: FitRequest) -> None:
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
        (robust and "profile" in request.include, "include", "The huber loss has no likelihood to profile."),
    ]
    for applies, name, detail in conflicts:
        if applies:
            raise RequestError("not_applicable", detail, f"/{name}")


def _texts(request: FitRequest) -> list[Text]:
    if request.model is not None:
        texts = [Text(request.model, "/model", "model")]
    else:
        texts = [Text(request.log_likelihood or "", "/log_likelihood", "expression")]
    for pointer, given in (("/sigma", request.sigma), ("/weights", request.weights)):
        texts += [] if given is None else [Text(str(given), pointer, "expression")]
    enforce("max_runs", len(request.derived), "/derived")
    for name, source in request.derived.items():
        enforce("max_name_bytes", len(name.encode()), "/derived", "Shorten it.")
        texts.append(Text(source, pointer_to("/derived", name), "expression"))
    return texts


def _point(request: FitRequest, data: Data) -> dict[str, Array]:
    """The start of each parameter; NaN where there is none."""
    for pointer, given in (("/start", request.start), ("/shared", request.shared)):
        if unknown := [name for name in given if plain_name(name) not in data.parameters]:
            detail = f"{shorten(unknown[0])} is not a parameter. Those are {listed(data.parameters)}."
            raise RequestError("unknown_name", detail, pointer)
    hints = {plain_name(name): value for name, value in request.start.items()}
    return {name: hints.get(name, np.array(np.nan)) for name in data.parameters}


def _complete_rows(data: Data) -> Array:
    if not data.complete.any():
        raise RequestError("no_rows", f"No row has a number in each of {listed(data.columns)}.", "/data")
    return np.flatnonzero(data.complete)


def _arrays(data: Data, rows: Array) -> dict[str, Array]:
    return data.constants | {name: column[rows] for name, column in data.columns.items()}


def _on_all_rows(data: Data, evaluator: Evaluator, node: Node, pointer: str, what: str) -> Array:
    """The value in each complete row of a node that may read only data."""
    compiled, rows = evaluator.compiled, int(data.complete.sum())
    if node in depending_on(walk([node]), compiled.variables):
        detail = f"{what} must read only data, not parameters. To fit those too, write a log_likelihood."
        raise RequestError("not_applicable", detail, pointer)
    if node.shape not in ((), (rows,)):
        raise RequestError("shape", f"{what} gives {describe_shape(node.shape)}, not a number for each row.", pointer)
    return np.broadcast_to(evaluator.routine(node, lambda: [node])(np.ones(compiled.layout.size)), rows)


def _root_weights(request: FitRequest, data: Data, evaluator: Evaluator) -> Array:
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


def _check_formulas(request: FitRequest, data: Data, evaluator: Evaluator) -> bool:
    """Returns whether groups of different lengths can be laid side by side."""
    compiled, rows = evaluator.compiled, int(data.complete.sum())
    (pointer, output), size = next(iter(compiled.outputs.items())), compiled.layout.size
    enforce("max_answer_size", size * size, "/start", "Fit fewer parameters.")
    enforce("max_array_size", size * rows, "/data", "Send fewer rows, or fit fewer parameters.")
    enforce("max_multiplications", 10 * size * size * (rows + 4 * size), "/data", "Fit fewer parameters.")
    model = read_model(compiled, rows, weighted=False)
    if model.observed:
        _on_all_rows(data, evaluator, output.sides[0], pointer, "The left side")
    if model.prediction.shape != (rows,) and (model.observed or model.prediction.shape):
        detail = f"The formula gives {describe_shape(model.prediction.shape)}, not a number for each of {rows:,} rows."
        raise RequestError("shape", detail, pointer)
    derived = [compiled.outputs[pointer_to("/derived", name)].value for name in request.derived]
    summarising = not depending_on(walk(derived), model.columns).isdisjoint(derived)
    # A count of the rows is a constant in the graph, where it cannot be told from any other.
    counting = any("len(" in text.source.lower().replace(" ", "") for text in _texts(request))
    if request.shared and (counting or summarising or not model.is_elementwise):
        detail = "With shared, the formulas must read each row by itself. Send summaries such as mean(x) as columns."
        raise RequestError("not_applicable", detail, "/shared")
    return model.is_elementwise and not summarising and not counting


def _method(request: FitRequest, layout: Layout, point: dict[str, Array]) -> Method:
    start = np.concatenate(list(point.values()), axis=None)[:, None]
    strategy = Strategy(start, request.search, np.random.default_rng(request.seed))
    common = set(map(plain_name, request.shared))
    shared = np.repeat([name in common for name in layout.names], [value.size for value in point.values()])
    robust, known_sigma = request.loss == "huber", request.sigma is not None
    return Method(strategy, shared if common else None, robust, known_sigma, request.confidence)


def _batches(
    request: FitRequest, data: Data, weights: Array, layout: Layout, can_pad: bool, least: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Groups that are fitted side by side; their rows in the table, as (row, group); and which are not padding.

    A group with fewer than `least` rows cannot be fitted by itself, and is left out.
    """
    (used,) = weights.nonzero()
    used = used[data.groups[used].argsort(kind="stable")]
    sizes = np.bincount(data.groups[used])
    if request.by:
        enforce("max_runs", len(data.labels), "/by", "Send fewer groups.")
        each = layout.size * (layout.size + 4) + NUMBERS_PER_NAME * (len(request.derived) + 2)
        enforce("max_answer_size", len(data.labels) * each, "/by", "Send fewer groups.")
    least = least if request.by and request.model and not request.shared else 1
    firsts, left = sizes.cumsum() - sizes, sizes >= max(least, 1)
    if not left.any():
        raise RequestError("no_rows", f"No group has as many rows as the model has parameters, {least}.", "/by")
    while left.any():
        longest = int(sizes[left].max())
        shortest = 1 if request.shared else math.ceil(longest / MAX_PADDING) if can_pad else longest
        (groups,) = (left & (sizes >= shortest)).nonzero()
        enforce("max_array_size", longest * len(groups) * layout.size, "/by", "Send fewer or more even groups.")
        left[groups], places = False, np.arange(longest)[:, None]
        yield groups, used[firsts[groups] + places % sizes[groups]], places < sizes[groups]


def _stack(request: FitRequest, data: Data, source: Compiled, bounds: Bounds, rows: Array, weights: Array) -> Stack:
    weighted = request.loss == "huber" or not (weights == 1).all()
    arrays = {name: constant[None] for name, constant in data.constants.items()}
    arrays |= {name: np.ascontiguousarray(np.moveaxis(column[rows], 1, -1)) for name, column in data.columns.items()}
    model = read_model(source, len(rows), weighted)
    return Stack(model, arrays | ({WEIGHT: weights} if weighted else {}), bounds.low[:, None], bounds.high[:, None])


def _refuse_undefined(request: FitRequest, batch: Batch) -> None:
    estimates = batch.estimates
    if np.isfinite(estimates.values[0]):
        return
    stack, x = estimates.stack, np.nan_to_num(estimates.x[:, 0], nan=1, posinf=1, neginf=1)
    source, finite = stack.model.source, np.isfinite(stack.observed[:, 0])
    output = next(iter(source.outputs.values()))
    with budget.overtime():
        evaluator = Evaluator(source, [stack.data[node.param][..., 0] for node in source.data])
        fault = find_fault(evaluator, x, None if finite.all() else output.sides[0])
    if not finite.all():
        detail = f"The left side has no finite value in row {batch.rows[finite.argmin(), 0]} (counting from 0)."
        detail += " Leave that row out, or fit the model without this transformation."
    elif request.search:
        detail = f"No parameters were found at which the formula is finite. At the start, {fault.description}."
    else:
        detail = f"At the start, {fault.description}. Choose another start, or allow the search."
    raise RequestError("overflow" if fault.overflow else "undefined", detail, fault.pointer, fault.position)
