"""POST /descent"""

import math

import numpy as np

from service import budget
from service.arrays import Array
from service.descent import fit
from service.descent.box import Box
from service.descent.history import EXTRA_COLUMNS, Thinning
from service.descent.runs import Problem, Setup, best_of, run_all
from service.descent.search import search
from service.descent.verdict import Run
from service.endpoints.answers import Answer
from service.endpoints.binding import bind, gradient_formulas, undefined_at
from service.endpoints.requests import DescentRequest
from service.endpoints.setups import first_start, read_box, read_setups, start_pointer
from service.errors import RequestError, shorten
from service.formula.layout import Layout
from service.kernels.objective import Objective
from service.limits import NUMBERS_PER_NAME, enforce


def descent(request: DescentRequest) -> Answer:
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
        extras: Answer = {"notes": []}
        with budget.overtime():
            _check_starts(request, objective, box, setups)
            if "fit" in request.include:
                _check_fit(objective.exact)
            if "formulas" in request.include:
                extras["formulas"] = gradient_formulas(objective)
        # With runs, the best one's history appears twice.
        thinning = Thinning(request.history_every, (layout.size + EXTRA_COLUMNS) * (count + bool(request.runs)))
        problem = Problem(objective, box, request.step_num, request.tolerance, thinning)
        if request.starts:
            best, minima = search(problem, setups[0], request.starts, request.seed)
            answer = _present(best, setups[0], layout, objective.sign)
            extras["minima"] = [
                {
                    "x": layout.present(found.run.x),
                    "value": objective.sign * found.run.value + 0.0,
                    "count": found.count,
                }
                for found in minima
            ]
        else:
            runs = run_all(problem, setups)
            if not math.isfinite(runs[0].value):
                raise undefined_at(objective, runs[0].x, start_pointer(request, 0))
            results = [_present(run, setup, layout, objective.sign) for run, setup in zip(runs, setups, strict=True)]
            index = best_of(runs)
            best, answer = runs[index], results[index]
            extras |= {"runs": results, "best": index} if request.runs else {}
        if "fit" in request.include:
            extras |= _fit(objective.exact, best, box)
    return answer | extras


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


def _fit(objective: Objective, run: Run, box: Box) -> Answer:
    try:
        with budget.overtime():
            found = fit.statistics(objective, run.x)
    except budget.OutOfTimeError:
        found = None
    if not found:
        detail = "There are no statistics: time ran out, a weight is negative, or a residual has no finite slope."
        return {"fit": None, "notes": [{"code": "no_fit", "detail": detail}]}
    layout = objective.compiled.layout
    labels = layout.labels()
    cautions = {
        "not_converged": (
            run.ending.status != "converged",
            "The statistics are those of the last point, not of a minimum.",
        ),
        "on_bound": (box.blocks(run.x, -run.gradient).any(), "The standard errors take no account of the bounds."),
        "no_freedom": (found.degrees_of_freedom < 1, "Standard errors need more residuals than variables."),
    }
    return {
        "fit": {
            "standard_errors": layout.present(found.standard_errors),
            "correlations": np.ascontiguousarray(found.correlations),
            "variables": labels,
            "degrees_of_freedom": found.degrees_of_freedom,
            "undetermined": [labels[row] for row in np.flatnonzero(found.undetermined)],
        },
        "variables": labels,
        "notes": [{"code": code, "detail": detail} for code, (applies, detail) in cautions.items() if applies],
    }


def _as_written(numbers: Array, sign: int) -> Array:
    return numbers if sign > 0 else 0.0 - numbers


def _present(run: Run, setup: Setup, layout: Layout, sign: int) -> Answer:
    history = run.history
    result = {
        "status": run.ending.status,
        "message": run.ending.message(sign < 0),
        "optimizer": setup.optimizer,
        "steps": run.steps,
        "x": layout.present(run.x),
        "value": sign * run.value + 0.0,
        "gradient": layout.present(_as_written(run.gradient, sign)),
        "history": history
        and {
            "step": history.step,
            "x": layout.present(history.x),
            "value": _as_written(history.value, sign),
            "gradient_norm": history.gradient_norm,
        },
    }
    if "lr" in setup.settings:
        result["lr"] = setup.settings["lr"]
    if run.suggested_lr:
        result |= {"suggested_lr": run.suggested_lr, "message": f"{result['message']} Try {run.suggested_lr:g}."}
    return result
