"""Carry out the runs of a request. Those with the same update rule advance together, as one array."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels.training import Minibatches, RateSchedule, Training
from service.problem.problem import Problem
from service.solvers import auto, rate
from service.solvers.fixed_step import FixedStep
from service.solvers.history import NO_HISTORY, Thinning
from service.solvers.iterate import Iteration, Run
from service.solvers.rules import RULES
from service.tolerances import TOLERANCE
from service.verdict.assess import Judge

DEFAULT_STEPS = 10


@dataclass(slots=True)
class Setup:
    optimizer: str
    start: Array
    settings: Mapping[str, float]  # lr and every option
    rate_schedule: RateSchedule | None = None  # in place of lr
    step: int = 0  # steps taken in earlier requests
    memory: Array | None = None  # the rule's, after those


@dataclass(frozen=True)
class Schedule:
    """When the runs of a request stop, which rows their steps see, and what is kept of them."""

    steps: int | None = None
    tolerance: float | None = None
    thinning: Thinning = NO_HISTORY
    minibatches: Minibatches | None = None
    keeps_memory: bool = False

    def steps_for(self, optimizer: str) -> int:
        default = auto.DEFAULT_STEPS if optimizer == "auto" else DEFAULT_STEPS
        return default if self.steps is None else self.steps


def run_all(problem: Problem, schedule: Schedule, setups: Sequence[Setup]) -> list[Run]:
    groups: dict[tuple[str, int], list[int]] = {}
    for index, setup in enumerate(setups):
        groups.setdefault((setup.optimizer, setup.step), []).append(index)
    if groups.keys() != {("auto", 0)} and not schedule.tolerance:
        schedule.thinning.refuse_if_past(schedule.steps_for("gd"))
    runs: dict[int, Run] = {}
    try:
        for (optimizer, _), indices in groups.items():
            if runs:
                budget.check()
            if optimizer != "auto":
                runs.update(zip(indices, _run_batch(problem, schedule, [setups[i] for i in indices]), strict=True))
                continue
            for index in indices:
                budget.check()
                steps = schedule.steps_for("auto")
                runs[index] = auto.minimise(problem, setups[index].start, steps, schedule.tolerance, schedule.thinning)
    except budget.OutOfTimeError:
        # As one batch, those that never began are answered from their starts in a single call.
        waiting = [index for index in range(len(setups)) if index not in runs]
        unconstrained = Problem(problem.objective, problem.bounds)
        starts = [Setup("gd", setups[index].start, {"lr": 0.0}) for index in waiting]
        runs.update(zip(waiting, _run_batch(unconstrained, schedule, starts), strict=True))
        for index in waiting:
            runs[index].memory = setups[index].memory
            runs[index].violation = np.inf if problem.constraints else 0.0
    return [runs[index] for index in range(len(setups))]


def best_of(runs: Sequence[Run]) -> int:
    """The lowest value among those that meet the constraints, with failed runs last and ties to the first."""
    ranks = [(run.violation, run.ending.status in ("diverged", "undefined"), run.value) for run in runs]
    return min(range(len(runs)), key=ranks.__getitem__)


def _run_batch(problem: Problem, schedule: Schedule, setups: Sequence[Setup]) -> list[Run]:
    optimizer, tolerance = setups[0].optimizer, schedule.tolerance
    rule, steps = RULES[optimizer], schedule.steps_for(optimizer)
    budget.expect(steps * (2e-7 + len(setups) * problem.objective.work * 1e-9) * (not tolerance))
    starts = np.ascontiguousarray(np.array([setup.start for setup in setups]).T)
    columns = {name: [setup.settings[name] for setup in setups] for name in setups[0].settings}
    settings = {name: np.array(column if len(set(column)) > 1 else column[0]) for name, column in columns.items()}
    training = _training(schedule, setups, rule.memory_size(len(starts)))
    sampled = problem.objective if schedule.minibatches else None
    judge = Judge(problem.exact, auto.explore, tolerance or TOLERANCE, rule.second_order, sampled)
    wanted_every = 1 if tolerance or schedule.thinning.every is None else schedule.thinning.every
    solver = FixedStep(problem, rule, settings, starts, steps, wanted_every, training)
    iteration = Iteration(solver, steps, schedule.thinning, judge if tolerance else None)
    memory = iteration.run().memory
    runs = iteration.results(judge)
    if schedule.keeps_memory and memory is not None:
        for run, column in zip(runs, memory.T, strict=True):
            run.memory = column
    is_plain = optimizer == "gd" and not (training.schedules or training.minibatches)
    if is_plain and any(run.ending.status != "converged" for run in runs):
        with contextlib.suppress(budget.OutOfTimeError):
            rates = rate.suggest(problem, iteration, [run.ending for run in runs], np.array(columns["lr"]))
            for index in np.flatnonzero(rates > 0).tolist():
                runs[index].suggested_lr = float(rates[index])
    return runs


def _training(schedule: Schedule, setups: Sequence[Setup], memory_size: int) -> Training:
    rates = [setup.rate_schedule for setup in setups]
    memory = np.zeros((memory_size, len(setups)))
    for run, setup in enumerate(setups):
        if setup.memory is not None:
            memory[:, run] = setup.memory
    return Training(rates if any(rates) else (), schedule.minibatches, setups[0].step, memory, schedule.keeps_memory)
