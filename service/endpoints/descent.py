"""POST /descent"""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from service import budget
from service.endpoints import constraints, training
from service.endpoints.answers import Answer
from service.endpoints.binding import bind, gradient_formulas, undefined_at
from service.endpoints.descent_result import DescentResult, LocalMinimum, RunRecord
from service.endpoints.requests import DescentRequest
from service.endpoints.setups import first_start, read_bounds, read_setups, start_pointer
from service.errors import RequestError, shorten
from service.fitting.sum_of_squares import Fit, statistics
from service.kernels.objective import Objective
from service.limits import NUMBERS_PER_NAME, enforce
from service.problem.problem import Problem
from service.problem.program import normals
from service.solvers.history import EXTRA_COLUMNS, HistoryTooLargeError, Thinning
from service.solvers.iterate import Run
from service.solvers.multistart import Search, search
from service.solvers.runs import Schedule, Setup, best_of, run_all
from service.tolerances import SETTLED, SIGNIFICANT


@contextmanager
def descent(request: DescentRequest) -> Iterator[DescentResult]:
    count = len(request.runs) if request.runs else 1
    enforce("max_steps", request.step_num or 0, "/step_num")
    enforce("max_runs", request.starts or count, "/starts" if request.starts else "/runs")
    if request.runs and request.starts:
        raise RequestError(
            "runs_with_starts", "Send runs to compare settings, or starts to search; not both.", "/starts"
        )
    with bind(request, *first_start(request), sign=-1 if request.maximize else 1) as objective, ExitStack() as stack:
        layout = objective.compiled.layout
        if "variables" in request.include:
            enforce("max_answer_size", NUMBERS_PER_NAME * layout.size, "/include", "Leave out variables.")
        if (request.starts or count) > 1:
            each = max(layout.size, NUMBERS_PER_NAME * len(layout.names) if layout.form == "object" else 0)
            enforce("max_answer_size", (request.starts or count) * each, "/starts" if request.starts else "/runs")
        setups, bounds = read_setups(request, layout), read_bounds(request.bounds, layout, closed=bool(request.starts))
        with budget.overtime():
            problem = Problem(objective, bounds, constraints.read(objective.evaluator, request.constraints))
            _check_starts(request, problem, setups)
            if "fit" in request.include:
                _check_fit(objective.exact)
            minibatches = training.prepare(request, objective, setups, stack)
            formulas = gradient_formulas(objective) if "formulas" in request.include else None
        columns = layout.size + EXTRA_COLUMNS + len(request.track) + bool(request.constraints)
        # With runs, the best one's history appears twice.
        thinning = Thinning(request.history_every, columns * (count + bool(request.runs)))
        schedule = Schedule(request.step_num, request.tolerance, thinning, minibatches, "state" in request.include)
        try:
            found = search(problem, schedule, setups[0], request.starts, request.seed) if request.starts else None
            runs = [found.best] if found else run_all(problem, schedule, setups)
        except HistoryTooLargeError as error:
            remedy = "Raise history_every, or leave it out to have the history thinned to fit."
            enforce("max_answer_size", error.args[0], "/history_every", remedy)
            raise
        if not math.isfinite(runs[0].value):
            raise undefined_at(objective, runs[0].x, start_pointer(request, 0))
        result = DescentResult(
            request, objective, bounds, _records(runs, setups, objective), best_of(runs), formulas=formulas
        )
        _add_constraints(result, problem, runs)
        training.complete(result, runs, setups)
        if found:
            result.minima = _minima(found, objective)
            result.notes += _search_notes(found, request.starts or 0)
        if "fit" in request.include:
            result.fit, notes = _fit(problem.exact, runs[result.best])
            result.notes += notes
        yield result


def _minima(found: Search, objective: Objective) -> list[LocalMinimum]:
    minima = [LocalMinimum(m.run.x, objective.sign * m.run.value + 0.0, m.count) for m in found.minima]
    ceiling = math.inf
    with suppress(budget.OutOfTimeError), budget.overtime():
        for minimum, run in zip(minima, [m.run for m in found.minima], strict=True):
            # A value is uncertain by its rounding, and by what the slope would still gain over the error in x.
            size = abs(run.value) + np.abs(run.gradient * run.x).sum()
            doubt = SIGNIFICANT * objective.exact.rounding_error(run.x) + SETTLED * size
            if run.value - doubt > ceiling:
                break
            minimum.best, ceiling = True, min(ceiling, run.value + doubt)
    for minimum in minima[:1]:
        minimum.best = True
    return minima


def _search_notes(found: Search, starts: int) -> list[Answer]:
    notes = []
    if found.lost:
        detail = f"{found.lost:,} of the {starts:,} starts never arrived at a minimum, so the list may lack some."
        notes.append({"code": "unfinished_starts", "detail": detail})
    if found.unlisted:
        detail = f"The list holds only the best {len(found.minima)} minima; {found.unlisted:,} starts led elsewhere."
        notes.append({"code": "more_minima", "detail": detail})
    return notes


def _add_constraints(result: DescentResult, problem: Problem, runs: list[Run]) -> None:
    result.constraints = rows = problem.constraints
    if not rows:
        return
    with budget.closing():
        for record, run in zip(result.runs, runs, strict=True):
            record.constraints = constraints.as_json(rows, run.x, run.outcome, problem.objective.sign)
            record.violation = rows.violation(run.history.x.T) if run.history else None
            if run.outcome and run.ending.status == "infeasible":
                record.message += " " + constraints.conflict(
                    rows, result.request.constraints, problem.bounds, run.x, run.outcome
                )


def _check_starts(request: DescentRequest, problem: Problem, setups: list[Setup]) -> None:
    objective, bounds = problem.objective, problem.bounds
    positions = [position for setup in setups for position in setup.positions]
    starts = np.hstack([setup.starts for setup in setups])[:, np.argsort(positions)] if setups[1:] else setups[0].starts
    # Of the runs that inherit the start, the first stands for all.
    inherits = np.array([run.init_x is None for run in request.runs or [request]])
    indices = np.flatnonzero(~inherits | (inherits.cumsum() == 1)).tolist()
    starts = starts[:, indices]
    if bounds.bounded and (outside := bounds.clip(starts) != starts).any():
        column, row = np.argwhere(outside.T)[0]
        label = shorten(objective.compiled.layout.label(row))
        allowed = f"[{bounds.low[row]:g}, {bounds.high[row]:g}]"
        detail = f"{label} starts at {starts[row, column]:g}, outside {allowed}. Start inside."
        raise RequestError("outside_bounds", detail, start_pointer(request, indices[column]))
    if problem.constraints:
        each = 3 * problem.constraints.count + NUMBERS_PER_NAME * len(request.constraints)
        enforce("max_answer_size", each * (len(positions) - 1), "/runs")
        for column, index in enumerate(indices):
            constraints.check_defined(problem.constraints, starts[:, column], start_pointer(request, index))
    # A lone run fails at once if its start does, so it needs no look beforehand.
    if len(positions) == 1 and not request.starts:
        return
    defined = np.isfinite(objective.first_order(starts)[0])
    if not defined.all():
        column = int(defined.argmin())
        raise undefined_at(objective, starts[:, column], start_pointer(request, indices[column]))


def _check_fit(objective: Objective) -> None:
    if not objective.residual_count:
        detail = "fit needs a sum or mean of squares, such as sum((y - model)**2). Write it so, or leave fit out."
        raise RequestError("not_a_fit", detail, "/include")
    n, remedy = objective.size, "Leave fit out."
    enforce("max_answer_size", n * n, "/include", remedy)
    enforce("max_array_size", n * objective.residual_count, "/include", remedy)
    enforce("max_multiplications", 4 * n * n * (objective.residual_count + 4 * n), "/include", remedy)


def _fit(problem: Problem, run: Run) -> tuple[Fit | None, list[Answer]]:
    objective, bounds = problem.objective, problem.bounds
    pinned = bounds.low == bounds.high
    try:
        with budget.overtime():
            fixed = np.eye(objective.size)[pinned]
            if problem.constraints:
                active = run.outcome.active if run.outcome else problem.constraints.equal
                fixed = np.vstack([fixed, normals(problem, run.x, active)])
            found = statistics(objective, run.x, fixed)
    except budget.OutOfTimeError:
        found = None
    if not found:
        detail = "There are no statistics: time ran out, a weight is negative, or a residual has no finite slope."
        return None, [{"code": "no_fit", "detail": detail}]
    cautions = {
        "not_converged": (
            run.ending.status != "converged",
            "The statistics are those of the last point, not of a minimum.",
        ),
        "on_bound": (
            (bounds.active(run.x, run.gradient) & ~pinned).any(),
            "The standard errors take no account of the bounds.",
        ),
        "on_constraint": (
            bool(problem.constraints and run.outcome and (run.outcome.active & ~problem.constraints.equal).any()),
            "An inequality is active, and the errors take it for an equation.",
        ),
        "penalty": (found.penalised, "Some squares are a penalty: they narrow the errors, but are no observations."),
        "no_freedom": (found.degrees_of_freedom < 1, "Standard errors need more residuals than variables."),
    }
    return found, [{"code": code, "detail": detail} for code, (applies, detail) in cautions.items() if applies]


def _records(runs: list[Run], setups: list[Setup], objective: Objective) -> list[RunRecord]:
    records = {}
    for setup in setups:
        rates = setup.settings["lr"].tolist() if setup.settings else [None] * len(setup.positions)
        for position, rate in zip(setup.positions, rates, strict=True):
            records[position] = _record(runs[position], setup.optimizer, rate, objective)
    return [records[position] for position in range(len(runs))]


def _record(run: Run, optimizer: str, rate: float | None, objective: Objective) -> RunRecord:
    sign, status = objective.sign, run.ending.status
    message = run.ending.message(sign < 0)
    if run.suggested_lr:
        message += f" Try lr {run.suggested_lr:g}."
    elif status == "stalled" and objective.exact.residual_count and objective.compiled.data:
        message += " To fit a model to data, /fit needs no start."
    value, gradient, history = sign * run.value + 0.0, run.gradient, run.history
    if sign < 0:
        gradient, history = 0.0 - gradient, history and dataclasses.replace(history, value=0.0 - history.value)
    return RunRecord(status, message, optimizer, rate, run.steps, run.x, value, gradient, history, run.suggested_lr)
