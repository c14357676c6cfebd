"""Carry out the runs of a request. Those with the same update rule advance together, as one array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.descent import auto, rate
from service.descent.box import Box
from service.descent.driver import Stop, Trace, drive
from service.descent.history import Recorder, Thinning, lengths
from service.descent.judge import Judge
from service.descent.path import Path
from service.descent.rules import RULES
from service.descent.stepping import Stepper
from service.descent.verdict import Ending, Run
from service.kernels.objective import Objective

DEFAULT_STEPS = 10
# A rate this many times under the suggested one is far too small.
CRAWLING = 100
# These may be the fault of the function or of the rate.
_ASTRAY = (Ending.UNBOUNDED, Ending.FLAT)
_TOO_LARGE = (Ending.ZIGZAGGING, Ending.OSCILLATING, Ending.OVERSHOOTING, Ending.OVERFLOW, Ending.OUTSIDE)


@dataclass(slots=True)
class Setup:
    optimizer: str
    start: Array
    settings: Mapping[str, float]  # lr and every option


@dataclass
class Problem:
    """What all the runs of a request share."""

    objective: Objective
    box: Box
    steps: int | None
    tolerance: float | None
    thinning: Thinning
    fast: bool = True

    def steps_for(self, optimizer: str) -> int:
        default = auto.DEFAULT_STEPS if optimizer == "auto" else DEFAULT_STEPS
        return default if self.steps is None else self.steps

    def path_from(self, start: Array) -> Path:
        return Path(self.objective, self.box, start, self.steps_for("auto"), Recorder(self.thinning))


def run_all(problem: Problem, setups: Sequence[Setup]) -> list[Run]:
    groups: dict[str, list[int]] = {}
    for index, setup in enumerate(setups):
        groups.setdefault(setup.optimizer, []).append(index)
    if groups.keys() != {"auto"} and not problem.tolerance:
        problem.thinning.refuse_if_past(problem.steps_for("gd"))
    runs: dict[int, Run] = {}
    try:
        for optimizer, indices in groups.items():
            if optimizer != "auto":
                runs.update(zip(indices, _run_batch(problem, optimizer, [setups[i] for i in indices]), strict=True))
                continue
            for index in indices:
                budget.check()
                runs[index] = auto.minimise(problem.path_from(setups[index].start), problem.tolerance)
    except budget.OutOfTimeError:
        waiting = [index for index in range(len(setups)) if index not in runs]
        with budget.overtime():
            runs.update(zip(waiting, _not_begun(problem, [setups[index] for index in waiting]), strict=True))
    return [runs[index] for index in range(len(setups))]


def best_of(runs: Sequence[Run]) -> int:
    """The lowest value, with failed runs last and ties to the first."""
    return min(range(len(runs)), key=lambda i: (runs[i].ending.status in ("diverged", "undefined"), runs[i].value))


def _not_begun(problem: Problem, setups: Sequence[Setup]) -> list[Run]:
    starts = np.array([setup.start for setup in setups]).T
    values, gradients = problem.objective.first_order(starts)
    recorder = Recorder(problem.thinning)
    return [
        Run(Ending.OUT_OF_TIME, 0, x, value, gradient, recorder.history(0, 0, x, value, norm))
        for x, value, gradient, norm in zip(starts.T, values.tolist(), gradients.T, lengths(gradients), strict=True)
    ]


def _run_batch(
    problem: Problem, optimizer: str, setups: Sequence[Setup], objective: Objective | None = None
) -> list[Run]:
    objective, rule = objective or problem.objective, RULES[optimizer]
    steps, count = problem.steps_for(optimizer), len(setups)
    budget.expect(steps * (2e-7 + count * objective.work * 1e-9) * (not problem.tolerance))
    starts = np.ascontiguousarray(np.array([setup.start for setup in setups]).T)
    columns = {name: [setup.settings[name] for setup in setups] for name in setups[0].settings}
    settings = {name: np.array(column if len(set(column)) > 1 else column[0]) for name, column in columns.items()}
    memory = np.zeros((len(starts) * rule.per_variable + rule.per_run, count))
    stepper = Stepper(objective, rule, settings, problem.box, np.concatenate([starts, memory]))
    recorder = Recorder(problem.thinning)
    judge = Judge(objective, problem.box, starts, problem.tolerance)
    trace = drive(stepper, steps, recorder, judge.gauge if problem.tolerance else None, problem.fast)
    if objective is objective.exact and not objective.guarded and _lost_slope(trace):
        return _run_batch(problem, optimizer, setups, objective.with_guard())
    x, gradients = np.ascontiguousarray(trace.x.T), np.ascontiguousarray(trace.gradient.T)
    runs = list(map(Run, judge.endings(trace), trace.steps.tolist(), x, trace.value.tolist(), gradients))
    if recorder.active:
        for index, (run, norm) in enumerate(zip(runs, lengths(trace.gradient), strict=True)):
            run.history = recorder.history(index, run.steps, run.x, run.value, norm)
    if optimizer == "gd" and any(run.ending.status != "converged" for run in runs):
        _advise(objective.exact, problem.box, trace, columns["lr"], runs)
    return runs


def _lost_slope(trace: Trace) -> bool:
    """NaN in a gradient may come only from a branch that is not taken. Overflow makes NaN too, at huge values."""
    lost = np.isnan(trace.gradient)
    return bool(lost.any() and (lost & (np.abs(trace.value) < 1e100) & (trace.stop != Stop.TIME)).any())


def _advise(objective: Objective, box: Box, trace: Trace, rates: list[float], runs: list[Run]) -> None:
    start = trace.start
    unchanged = np.abs(trace.gradient - start.gradients).max(axis=0) < 0.5 * np.abs(start.gradients).max(axis=0)
    has_moved = (trace.x != start.x).any(axis=0).tolist()
    doubtful = [
        index
        for index, (run, slow, moved) in enumerate(zip(runs, unchanged.tolist(), has_moved, strict=True))
        if run.ending in _TOO_LARGE
        or (run.ending in _ASTRAY and not slow and moved)
        or (run.ending is Ending.ON_THE_WAY and slow and run.steps)
    ]
    if not doubtful:
        return
    starts = start.x[:, doubtful]
    shared = bool((starts == starts[:, :1]).all())
    try:
        suggestions = np.broadcast_to(rate.suggest(objective, box, starts[:, :1] if shared else starts), len(doubtful))
    except budget.OutOfTimeError:
        return
    for index, suggestion in zip(doubtful, suggestions.tolist(), strict=True):
        run, given = runs[index], rates[index]
        if run.ending is Ending.ON_THE_WAY and given * CRAWLING < suggestion:
            run.ending, run.suggested_lr = Ending.CRAWLING, suggestion
        elif run.ending in _TOO_LARGE and suggestion < given:
            run.suggested_lr = suggestion
        elif run.ending in _ASTRAY and suggestion < given and shared and objective.work <= rate.EXPLORING_WORK:
            run.ending, run.suggested_lr = Ending.OVERLEAPT, suggestion
