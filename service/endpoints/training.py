"""The training fields of /descent: a rate as a formula, mini-batches, tracked formulas, and a state to resume from."""

import contextlib
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from service import budget
from service.arrays import Array
from service.endpoints.binding import bind_texts, objective_of
from service.endpoints.descent_result import DescentResult
from service.endpoints.requests import DescentRequest, RunSettings
from service.endpoints.state import read_state, write_state
from service.errors import RequestError, pointer_to, shorten
from service.formula.graph import describe_shape, walk
from service.formula.texts import Text
from service.formula.tokens import plain_name
from service.kernels.objective import Objective
from service.kernels.training import Minibatches, RateSchedule
from service.limits import enforce
from service.solvers.iterate import Run
from service.solvers.rules import RULES
from service.solvers.runs import DEFAULT_STEPS, Setup

# Tracked points go in batches of about this much work, of which only the last is lost if time runs out.
TRACKED_WORK = 2_000_000


def prepare(
    request: DescentRequest, objective: Objective, setups: Sequence[Setup], stack: ExitStack
) -> Minibatches | None:
    """Give each setup its schedules and memory. These and the mini-batches may be used until `stack` closes."""
    _refuse_unusable(request, setups)
    _check_track(request, objective)
    runs, schedules = request.runs or [request], _Schedules(request, stack)
    for setup in setups:
        chosen = [runs[position] for position in setup.positions]
        if setup.optimizer == "auto":
            _refuse_states(chosen, setup.positions)
            continue
        if request.state or any(run.state for run in chosen):
            setup.memory = _read_memory(request, setup, objective)
        if str in {type(run.lr or request.lr) for run in chosen}:
            setup.rate_schedules = [schedules.of(position, setup.step) for position in setup.positions]
    return _bind_minibatches(request, objective, stack)


def _refuse_states(runs: Sequence[RunSettings], positions: Sequence[int]) -> None:
    for run, position in zip(runs, positions, strict=True):
        if run.state:
            detail = "auto keeps no state, and goes on from x. Leave that out, or choose the state's optimizer."
            raise RequestError("not_applicable", detail, f"/runs/{position}/state")


def _inherited(request: DescentRequest, position: int, field: str) -> tuple[Any, str]:
    """A run's own value, or else the top level's; and its pointer."""
    own = request.runs and getattr(request.runs[position], field)
    return (own, f"/runs/{position}/{field}") if own else (getattr(request, field), f"/{field}")


def _read_memory(request: DescentRequest, setup: Setup, objective: Objective) -> Array:
    memory = np.zeros((RULES[setup.optimizer].memory_size(objective.size), len(setup.positions)))
    for column, position in enumerate(setup.positions):
        state, pointer = _inherited(request, position, "state")
        if state:
            memory[:, column] = read_state(state, setup.optimizer, objective, pointer)
    return memory


class _Schedules:
    """Runs with the same formula and first step share one."""

    def __init__(self, request: DescentRequest, stack: ExitStack):
        self._request = request
        self._stack = stack
        self._bound: dict[tuple[str, int], RateSchedule] = {}
        self._length = 0

    def of(self, position: int, step: int) -> RateSchedule | None:
        rate, pointer = _inherited(self._request, position, "lr")
        if isinstance(rate, str) and (rate, step) not in self._bound:
            self._length += len(rate)
            enforce("max_formula_length", self._length, pointer)
            count = DEFAULT_STEPS if self._request.step_num is None else self._request.step_num
            self._bound[rate, step] = _bind_schedule(rate, range(step, step + count), pointer, self._stack)
        return self._bound.get((rate, step))


def complete(result: DescentResult, runs: Sequence[Run], setups: Sequence[Setup]) -> None:
    """Add the states, the scheduled rates and the tracked formulas."""
    request, objective = result.request, result.objective
    for setup in setups:
        if "state" in request.include and setup.optimizer != "auto":
            for position in setup.positions:
                step, memory = setup.step + runs[position].steps, runs[position].memory
                if result.runs[position].status == "time_limit":
                    result.runs[position].message += " Send its state too."
                result.runs[position].state = write_state(setup.optimizer, step, memory, objective)
        for position, schedule in zip(setup.positions, setup.rate_schedules, strict=False):
            record = result.runs[position]
            if schedule:
                record.lr = schedule.formula
            if schedule and record.history:
                with contextlib.suppress(budget.OutOfTimeError), budget.overtime():
                    record.rates = schedule.evaluator.value(setup.step + record.history.step[None] * 1.0)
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
