"""POST /fit"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from service import budget
from service.arrays import Array
from service.endpoints import constraints
from service.endpoints.binding import bind_texts
from service.endpoints.fit_answer import write_result
from service.endpoints.fit_checks import (
    Stacking,
    advising_on_vectors,
    check_formulas,
    refuse_conflicts,
    refuse_undefined,
    root_weights,
)
from service.endpoints.fit_prediction import read_new_rows
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_result import Batch, FitResult
from service.endpoints.fit_table import Data, listed, read_data
from service.endpoints.setups import read_bounds
from service.errors import RequestError, pointer_to, shorten
from service.fitting.best_fit import Strategy
from service.fitting.estimates import Method
from service.fitting.model import WEIGHT, read_model
from service.fitting.procedure import estimate
from service.fitting.stack import Stack
from service.formula.layout import Layout
from service.formula.special import load_scipy
from service.formula.texts import Text
from service.formula.tokens import plain_name
from service.kernels.compiled import Compiled
from service.limits import LIMITS, NUMBERS_PER_NAME, enforce
from service.problem.bounds import Bounds

# No fit is quick enough for the event loop.
LEAST_SECONDS = 0.01
# Groups are padded to a common length with rows of weight 0, if that at most multiplies their rows by this.
MAX_PADDING = 2


@contextmanager
def fit(request: FitRequest) -> Iterator[FitResult]:
    refuse_conflicts(request)
    budget.expect(LEAST_SECONDS)
    with budget.server_time():
        load_scipy()
    texts = _texts(request)
    data = read_data(request, texts)
    point = _point(request, data)
    with ExitStack() as borrowed:
        with (
            advising_on_vectors(),
            bind_texts(texts, _arrays(data, _complete_rows(data)), point, "/start") as evaluator,
        ):
            layout = evaluator.compiled.layout
            weights = root_weights(request, data, evaluator)
            stacking = check_formulas(request, data, evaluator)
        method = _method(request, layout, point)
        new_rows = read_new_rows(request, data)
        stacks = []
        bounds = read_bounds(request.bounds, layout)
        free = int((bounds.low < bounds.high).sum())
        for groups, rows, real in _batches(request, data, weights, layout, stacking, free):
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
                refuse_undefined(request, batches[0])
            result = write_result(request, data, layout, batches, new_rows)
        yield result


def _finishing_seconds(request: FitRequest, stacks: list[Stack]) -> float:
    """A generous estimate of the time for the statistics and the answer, which the search must leave."""
    seconds = sum([stack.count * (1e-4 + 1e-8 * stack.model.work * (1 + stack.model.size)) for stack in stacks])
    return min(seconds, (request.time_limit or LIMITS.max_seconds) / 2)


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
    return texts + constraints.texts(request.constraints)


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


def _method(request: FitRequest, layout: Layout, point: dict[str, Array]) -> Method:
    start = np.concatenate(list(point.values()), axis=None)[:, None]
    strategy = Strategy(start, request.search, np.random.default_rng(request.seed))
    common = set(map(plain_name, request.shared))
    shared = np.repeat([name in common for name in layout.names], [value.size for value in point.values()])
    robust, known_sigma = request.loss == "huber", request.sigma is not None
    return Method(strategy, shared if common else None, robust, known_sigma, request.confidence)


def _batches(
    request: FitRequest, data: Data, weights: Array, layout: Layout, stacking: Stacking, least: int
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
        shortest = 1 if request.shared else math.ceil(longest / MAX_PADDING) if stacking == "any" else longest
        (groups,) = (left & (sizes >= shortest)).nonzero()
        groups = groups[:1] if stacking == "none" else groups
        enforce("max_array_size", longest * len(groups) * layout.size, "/by", "Send fewer or more even groups.")
        left[groups], places = False, np.arange(longest)[:, None]
        yield groups, used[firsts[groups] + places % sizes[groups]], places < sizes[groups]


def _stack(request: FitRequest, data: Data, source: Compiled, bounds: Bounds, rows: Array, weights: Array) -> Stack:
    weighted = request.loss == "huber" or not (weights == 1).all()
    arrays = {name: constant[None] for name, constant in data.constants.items()}
    arrays |= {name: np.ascontiguousarray(np.moveaxis(column[rows], 1, -1)) for name, column in data.columns.items()}
    model = read_model(source, len(rows), weighted)
    return Stack(model, arrays | ({WEIGHT: weights} if weighted else {}), bounds.low[:, None], bounds.high[:, None])
