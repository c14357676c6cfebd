"""The training fields of /descent: a rate as a formula, mini-batches, tracked formulas, and a state to resume from."""

import contextlib
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from service import budget
from service.endpoints.binding import bind_texts, objective_of
from service.endpoints.descent_result import DescentResult
from service.endpoints.requests import DescentRequest
from service.endpoints.state import read_state, write_state
from service.errors import RequestError, pointer_to, shorten
from service.formula.graph import describe_shape, walk
from service.formula.texts import Text
from service.formula.tokens import plain_name
from service.kernels.objective import Objective
from service.kernels.training import Minibatches, RateSchedule
from service.limits import enforce
from service.solvers.iterate import Run
from service.solvers.runs import DEFAULT_STEPS, Setup

# Tracked points go in batches of about this much work, of which only the last is lost if time runs out.
TRACKED_WORK = 2_000_000


def prepare(
    request: DescentRequest, objective: Objective, setups: Sequence[Setup], stack: ExitStack
) -> Minibatches | None:
    """Give each setup its schedule and state. These and the mini-batches may be used until `stack` closes."""
    _refuse_unusable(request, setups)
    _check_track(request, objective)
    count = DEFAULT_STEPS if request.step_num is None else request.step_num
    schedules: dict[tuple[str, int], RateSchedule] = {}
    length = 0
    for index, (setup, run) in enumerate(zip(setups, request.runs or [request], strict=True)):
        state, rate = run.state or request.state, run.lr or request.lr
        if not (state or isinstance(rate, str)) or (setup.optimizer == "auto" and not run.state):
            continue
        base = f"/runs/{index}" if request.runs else ""
        if state:
            place = f"{base}/state" if run.state else "/state"
            setup.step, setup.memory = state.step, read_state(state, setup.optimizer, objective, place)
        if isinstance(rate, str):
            place = f"{base}/lr" if run.lr else "/lr"
            if (key := (rate, setup.step)) not in schedules:
                enforce("max_formula_length", length := length + len(rate), place)
                schedules[key] = _bind_schedule(rate, range(setup.step, setup.step + count), place, stack)
            setup.rate_schedule = schedules[key]
    return _bind_minibatches(request, objective, stack)


def complete(result: DescentResult, runs: Sequence[Run], setups: Sequence[Setup]) -> None:
    """Add the states, the scheduled rates and the tracked formulas."""
    request, objective = result.request, result.objective
    if "state" in request.include:
        for record, run, setup in zip(result.runs, runs, setups, strict=True):
            if setup.optimizer != "auto":
                record.state = write_state(setup.optimizer, setup.step + run.steps, run.memory, objective)
    for record, setup in zip(result.runs, setups, strict=True):
        if setup.rate_schedule and record.history:
            with contextlib.suppress(budget.OutOfTimeError), budget.overtime():
                record.rates = setup.rate_schedule.evaluator.value(setup.step + record.history.step[None] * 1.0)
    if request.track and not _track(result):
        detail = "Time ran out before track was evaluated at every row; those left are null. Raise history_every."
        result.notes.append({"code": "unfinished_track", "detail": detail})


def _refuse_unusable(request: DescentRequest, setups: Sequence[Setup]) -> None:
    given = {"batch_size": request.batch_size, "state": request.state, "include": "state" in request.include}
    for field in [field for field, value in given.items() if value]:
        if all(setup.optimizer == "auto" for setup in setups):
            what = "sees all the rows at each step" if field == "batch_size" else "keeps no state, and goes on from x"
            detail = f"auto {what}. Leave that out, or choose an optimizer such as sgd or adam."
            raise RequestError("not_applicable", detail, f"/{field}")
    if request.state and request.starts:
        raise RequestError("not_applicable", "A state belongs to one run, and starts begin afresh.", "/state")
    if not request.batch_size and (request.batch_data or (request.shuffle and "shuffle" in request.model_fields_set)):
        field = "batch_data" if request.batch_data else "shuffle"
        raise RequestError("not_applicable", f"{field} needs a batch_size.", f"/{field}")


def _bind_schedule(formula: str, steps: range, pointer: str, stack: ExitStack) -> RateSchedule:
    try:
        evaluator = stack.enter_context(bind_texts([Text(formula, pointer)], {}, {"step": np.zeros(())}, pointer))
    except RequestError as error:
        if error.code not in ("unknown_name", "not_a_number"):
            raise
        # The usual remedies, such as a value in data, do not serve a rate.
        cause = error.detail.partition(". ")[0]
        detail = f"{cause}. A rate is one number and may read only step, which counts from 0, as in 0.1*0.99^step."
        raise RequestError(error.code, detail, pointer, error.position) from None
    return RateSchedule(evaluator, steps, pointer)


def _bind_minibatches(request: DescentRequest, objective: Objective, stack: ExitStack) -> Minibatches | None:
    """None if each step sees all the rows. The formula is read again for each size, since `mean` depends on it."""
    if not request.batch_size:
        return None
    names = _batched_names(request, objective)
    size, rows = request.batch_size, len(request.data[names[0]])
    if size >= rows:
        return None
    chosen = set(names)
    layout, objectives = objective.compiled.layout, {}
    point = {name: np.zeros(shape) for name, shape in zip(layout.names, layout.shapes, strict=True)}
    # A batch of one row would broadcast against an array that was left whole, and hide the mistake.
    for length in {size, rows % size or size, 2 if size == 1 else size}:
        data = {name: array[:length] if name in chosen else array for name, array in request.data.items()}
        try:
            evaluator = stack.enter_context(bind_texts(request.texts()[:1], data, point, "/init_x"))
        except RequestError as error:
            listed = shorten(", ".join(names), 80)
            detail = f"With {length:,} of the {rows:,} rows of {listed}: {error.detail} "
            remedy = "batch_data must name every array that has a row for each example, and no other."
            raise RequestError(error.code, detail + remedy, error.pointer, error.position) from None
        objectives[length] = objective_of(request, evaluator, objective.sign)
    arrays = {position: array for position, (name, array) in enumerate(request.data.items()) if name in chosen}
    return Minibatches(arrays, size, objectives, request.seed if request.shuffle else None)


def _batched_names(request: DescentRequest, objective: Objective) -> list[str]:
    compiled = objective.compiled
    read = set(compiled.nodes)
    lengths = {
        name: node.shape[0]
        for name, node in zip(request.data, compiled.data, strict=True)
        if node.shape and node in read
    }
    if not request.batch_data:
        if not lengths:
            raise RequestError(
                "not_applicable", "batch_size needs data that the function reads by rows.", "/batch_size"
            )
        longest = max(lengths.values())
        return [name for name, length in lengths.items() if length == longest]
    spelled = {plain_name(name): name for name in lengths}
    names = []
    for index, given in enumerate(request.batch_data):
        pointer = f"/batch_data/{index}"
        if plain_name(given) not in spelled:
            known = shorten(", ".join(lengths) or "none", 80)
            detail = f"{shorten(given)} is not an array of data that the function reads. It reads {known}."
            raise RequestError("unknown_name", detail, pointer)
        names.append(name := spelled[plain_name(given)])
        if lengths[name] != lengths[names[0]]:
            detail = f"{name} has {lengths[name]:,} rows, and {names[0]} {lengths[names[0]]:,}. These must be equal."
            raise RequestError("shape", detail, pointer)
    return list(dict.fromkeys(names))


def _check_track(request: DescentRequest, objective: Objective) -> None:
    if request.track and request.history_every == 0:
        detail = "track is given at the rows of the history, and history_every 0 keeps none. Raise it, or leave it out."
        raise RequestError("not_applicable", detail, "/history_every")
    for name in request.track:
        pointer = pointer_to("/track", name)
        enforce("max_name_bytes", len(name.encode()), pointer, "Shorten it.")
        if (node := objective.compiled.outputs[pointer].value).size > 1:
            detail = f"This gives {describe_shape(node.shape)}, not one number. Wrap it in sum(...) or mean(...)."
            raise RequestError("not_a_number", detail, pointer)


def _track(result: DescentResult) -> bool:
    """Whether time allowed every row. Each run's last is taken first."""
    names, compiled = list(result.request.track), result.objective.compiled
    nodes = [compiled.outputs[pointer_to("/track", name)].value for name in names]
    histories = [run.known_steps().x for run in result.runs]
    points, ends = np.concatenate(histories), np.cumsum([len(rows) for rows in histories])
    table = np.full((len(names), len(points)), np.nan)
    for run, part in zip(result.runs, np.split(table, ends[:-1], axis=1), strict=True):
        run.track = dict(zip(names, part, strict=True))
    order = np.concatenate([ends - 1, np.delete(np.arange(len(points)), ends - 1)])
    with contextlib.suppress(budget.OutOfTimeError), budget.overtime():
        routine = result.objective.evaluator.routine("track", lambda: nodes)
        width = max(1, TRACKED_WORK // sum([node.size for node in walk(nodes)]))
        for first in range(0, len(order), width):
            rows = order[first : first + width]
            table[:, rows] = routine(np.ascontiguousarray(points[rows].T))
        return True
    return False
