"""POST /descent"""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from service import budget
from service.descent.box import Box
from service.descent.history import EXTRA_COLUMNS, Thinning
from service.descent.runs import Problem, Setup, best_of, run_all
from service.descent.search import search
from service.descent.verdict import Run
from service.endpoints.answers import Answer
from service.endpoints.binding import bind, gradient_formulas, undefined_at
from service.endpoints.descent_result import DescentResult, LocalMinimum, RunRecord
from service.endpoints.requests import DescentRequest
from service.endpoints.setups import first_start, read_box, read_setups, start_pointer
from service.errors import RequestError, shorten
from service.fitting.sum_of_squares import Fit, statistics
from service.kernels.objective import Objective
from service.limits import NUMBERS_PER_NAME, enforce


@contextmanager
def descent(request: DescentRequest) -> Iterator[DescentResult]:
    count = len(request.runs) if request.runs else 1
    enforce("max_steps", request.step_num or 0, "/step_num")
    enforce("max_runs", request.starts or count, "/starts" if request.starts else "/runs")
    if request.runs and request.starts:
        raise RequestError(
            "runs_with_starts", "Send runs to compare settings, or starts to search; not both.", "/starts"
        )
    if not request.tolerance and (request.lr or request.runs or request.optimizer not in (None, "auto")):
        budget.expect((request.step_num or 0) * (2e-7 + count * 2e-8))
    with bind(request, *first_start(request), sign=-1 if request.maximize else 1) as objective:
        layout = objective.compiled.layout
        if (request.starts or count) > 1:
            each = max(layout.size, NUMBERS_PER_NAME * len(layout.names) if layout.form == "object" else 0)
            enforce("max_answer_size", (request.starts or count) * each, "/starts" if request.starts else "/runs")
        setups, box = read_setups(request, layout), read_box(request, layout)
        with budget.overtime():
            _check_starts(request, objective, box, setups)
            if "fit" in request.include:
                _check_fit(objective.exact)
            formulas = gradient_formulas(objective) if "formulas" in request.include else None
        # With runs, the best one's history appears twice.
        thinning = Thinning(request.history_every, (layout.size + EXTRA_COLUMNS) * (count + bool(request.runs)))
        problem = Problem(objective, box, request.step_num, request.tolerance, thinning)
        minima, sign = [], objective.sign
        if request.starts:
            best, found = search(problem, setups[0], request.starts, request.seed)
            runs = [best]
            minima = [LocalMinimum(m.run.x, sign * m.run.value + 0.0, m.count) for m in found]
        else:
            runs = run_all(problem, setups)
            if not math.isfinite(runs[0].value):
                raise undefined_at(objective, runs[0].x, start_pointer(request, 0))
        records = [_record(run, setup, sign) for run, setup in zip(runs, setups, strict=True)]
        result = DescentResult(request, objective, box, records, best_of(runs), minima, formulas=formulas)
        if "fit" in request.include:
            result.fit, result.notes = _fit(objective.exact, runs[result.best], box)
        yield result


def _check_starts(request: DescentRequest, objective: Objective, box: Box, setups: list[Setup]) -> None:
    distinct = {id(setup.start): index for index, setup in reversed(list(enumerate(setups)))}
    indices = sorted(distinct.values())
    starts = np.array([setups[index].start for index in indices]).T
    if box.bounded and (outside := box.clip(starts) != starts).any():
        column, row = np.argwhere(outside.T)[0]
        label = shorten(objective.compiled.layout.label(row))
        detail = (
            f"{label} starts at {starts[row, column]:g}, outside [{box.low[row]:g}, {box.high[row]:g}]. Start inside."
        )
        raise RequestError("outside_bounds", detail, start_pointer(request, indices[column]))
    # A lone run of auto evaluates its start by other routines, which spares compiling this one.
    if len(setups) == 1 and setups[0].optimizer == "auto" and not request.starts:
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


def _fit(objective: Objective, run: Run, box: Box) -> tuple[Fit | None, list[Answer]]:
    pinned = box.low == box.high
    try:
        with budget.overtime():
            found = statistics(objective, run.x, np.eye(objective.size)[pinned])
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
            (box.blocks(run.x, -run.gradient) & ~pinned).any(),
            "The standard errors take no account of the bounds.",
        ),
        "penalty": (found.penalised, "Some squares are a penalty: they narrow the errors, but are no observations."),
        "no_freedom": (found.degrees_of_freedom < 1, "Standard errors need more residuals than variables."),
    }
    return found, [{"code": code, "detail": detail} for code, (applies, detail) in cautions.items() if applies]


def _record(run: Run, setup: Setup, sign: int) -> RunRecord:
    message, gradient, history = run.ending.message(sign < 0), run.gradient, run.history
    if run.suggested_lr:
        message += f" Try {run.suggested_lr:g}."
    if sign < 0:
        gradient, history = 0.0 - gradient, history and dataclasses.replace(history, value=0.0 - history.value)
    return RunRecord(
        status=run.ending.status,
        message=message,
        optimizer=setup.optimizer,
        lr=setup.settings.get("lr"),
        steps=run.steps,
        x=run.x,
        value=sign * run.value + 0.0,
        gradient=gradient,
        history=history,
        suggested_lr=run.suggested_lr,
    )
