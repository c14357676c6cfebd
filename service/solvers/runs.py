"""Carry out the runs of a request. Those with the same update rule advance together, as one array."""

import contextlib
from collections.abc import Container, Mapping, Sequence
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
# In machine code: a step with its row of the history, and an element-operation.
STEP_SECONDS, WORK_SECONDS = 1e-7, 1e-10


@dataclass
class Setup:
    """Of the runs that share an optimizer and a step number. Each array's last axis runs over them."""

    optimizer: str
    positions: Sequence[int]  # among the runs of the request
    starts: Array
    settings: Mapping[str, Array]  # lr and every option
    step: int = 0  # steps taken in earlier requests
    memory: Array | None = None  # the rule's, after those
    rate_schedules: Sequence[RateSchedule | None] = ()  # if any run has one in place of lr

    def repeated_from(self, starts: Array) -> "Setup":
        """This lone run, afresh from each of these."""
        count = starts.shape[1]
        settings = {name: column.repeat(count) for name, column in self.settings.items()}
        return Setup(self.optimizer, range(count), starts, settings, rate_schedules=[*self.rate_schedules] * count)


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
    """In the order of their positions."""
    if any(setup.optimizer != "auto" for setup in setups) and not schedule.tolerance:
        schedule.thinning.refuse_if_past(schedule.steps_for("gd"))
    runs: dict[int, Run] = {}
    with contextlib.suppress(budget.OutOfTimeError):
        for setup in setups:
            if runs:
                budget.check()
            if setup.optimizer != "auto":
                runs.update(zip(setup.positions, _run_batch(problem, schedule, setup), strict=True))
                continue
            for position, start in zip(setup.positions, setup.starts.T.copy(), strict=True):
                budget.check()
                steps = schedule.steps_for("auto")
                runs[position] = auto.minimise(problem, start, steps, schedule.tolerance, schedule.thinning)
    if len(runs) < sum([len(setup.positions) for setup in setups]):
        runs |= _never_begun(problem, schedule, setups, runs.keys())
    return [runs[position] for position in range(len(runs))]


def _never_begun(problem: Problem, schedule: Schedule, setups: Sequence[Setup], done: Container[int]) -> dict[int, Run]:
    """As one batch, they are answered from their starts in a single call."""
    waiting = {at: (setup, column) for setup in setups for column, at in enumerate(setup.positions) if at not in done}
    starts = np.column_stack([setup.starts[:, column] for setup, column in waiting.values()])
    idle = Setup("gd", list(waiting), starts, {"lr": np.zeros(len(waiting))})
    runs = _run_batch(Problem(problem.objective, problem.bounds), schedule, idle)
    for run, (setup, column) in zip(runs, waiting.values(), strict=True):
        run.memory = None if setup.memory is None else setup.memory[:, column]
        run.violation = np.inf if problem.constraints else 0.0
    return dict(zip(waiting, runs, strict=True))


def best_of(runs: Sequence[Run]) -> int:
    """The lowest value among those that meet the constraints, with failed runs last and ties to the first."""
    ranks = [(run.violation, run.ending.status in ("diverged", "undefined"), run.value) for run in runs]
    return min(range(len(runs)), key=ranks.__getitem__)


def _run_batch(problem: Problem, schedule: Schedule, setup: Setup) -> list[Run]:
    optimizer, tolerance, starts = setup.optimizer, schedule.tolerance, np.ascontiguousarray(setup.starts)
    rule, steps = RULES[optimizer], schedule.steps_for(optimizer)
    budget.expect(steps * (STEP_SECONDS + starts.shape[1] * problem.objective.work * WORK_SECONDS) * (not tolerance))
    settings = {
        name: column if (column != column[0]).any() else np.array(column[0]) for name, column in setup.settings.items()
    }
    training = Training(setup.rate_schedules, schedule.minibatches, setup.step, setup.memory, schedule.keeps_memory)
    sampled = problem.objective if schedule.minibatches else None
    judge = Judge(problem.exact, auto.explore, tolerance or TOLERANCE, rule.second_order, sampled)
    wanted_every = 1 if schedule.thinning.every is None else schedule.thinning.every
    solver = FixedStep(problem, rule, settings, starts, steps, wanted_every, training, bool(tolerance))
    iteration = Iteration(solver, steps, schedule.thinning, judge if tolerance else None)
    memory = iteration.run().memory
    runs = iteration.results(judge)
    if schedule.keeps_memory and memory is not None:
        for run, column in zip(runs, memory.T, strict=True):
            run.memory = column
    is_plain = optimizer == "gd" and not (training.schedules or training.minibatches)
    if is_plain and any(run.ending.status != "converged" for run in runs):
        with contextlib.suppress(budget.OutOfTimeError):
            endings = np.fromiter([run.ending for run in runs], object)
            rates = rate.suggest(problem, iteration, endings, setup.settings["lr"])
            for index in np.flatnonzero(rates > 0).tolist():
                runs[index].suggested_lr = float(rates[index])
    return runs
