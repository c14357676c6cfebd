"""The one loop. Solvers propose blocks of steps; this records them, watches the clock, and stops each run.

Nothing that is recorded or decided depends on where a block ends.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels.stepping import Block
from service.problem.constraints import Outcome
from service.solvers.history import NO_HISTORY, History, Recorder, Thinning, lengths
from service.verdict import kkt
from service.verdict.assess import Judge
from service.verdict.endings import Ending
from service.verdict.evidence import Evidence
from service.verdict.trace import HEAD, TAIL, Stop, Trace


class Solver(Protocol):
    """Advances a batch of runs. It keeps no history and decides no status."""

    sign: int  # of the function as it was written, for progress reports

    def init(self) -> Block:
        """The starts, as one row."""

    def advance(self, most: int) -> tuple[int, Block]:
        """The step number of the first row, and up to `most` rows. The first block begins at the starts."""

    @property
    def is_at_rest(self) -> bool:
        """Whether it has no more steps to offer."""

    @property
    def evidence(self) -> Evidence | kkt.Evidence | None:
        """For a solver that chooses its own steps: what it knows of its last point."""


@dataclass(slots=True)
class Run:
    """Values and gradients are those of the function that was minimised."""

    ending: Ending
    steps: int
    x: Array
    value: float
    gradient: Array
    history: History | None = None
    suggested_lr: float | None = None
    memory: Array | None = None  # an update rule's, at the last point
    outcome: Outcome | None = None  # of the constraints, if the run came to rest
    violation: float = 0.0  # their largest, or 0 if they are met


class Iteration:
    def __init__(self, solver: Solver, max_steps: int, thinning: Thinning = NO_HISTORY, stop_by: Judge | None = None):
        """With `stop_by`, a run stops as soon as that judge finds it within its tolerance."""
        self.solver = solver
        self.max_steps = max_steps
        self.recorder = Recorder(thinning)
        self.stop_by = stop_by
        with budget.overtime():
            self.trace = Trace(solver.init())
        # The convergence test needs a Hessian, so it runs only when |g| < due_norm, or from step due_step.
        self.due_norm = np.full(len(self.trace.stop), np.inf)
        self.due_step = np.zeros(len(self.trace.stop), int)

    def run(self) -> Trace:
        trace, solver = self.trace, self.solver
        left = np.full(len(trace.stop), self.max_steps + 1)  # rows that each run has yet to take
        try:
            while left.any():
                budget.check()
                self._absorb(*solver.advance(int(left.max())), left > 0)
                if solver.is_at_rest:
                    trace.stop[trace.stop == Stop.STEPS] = Stop.REST
                left = np.where(trace.stop == Stop.STEPS, self.max_steps - trace.steps, 0)
        except budget.OutOfTimeError:
            trace.stop[left > 0] = Stop.TIME
        return trace

    def results(self, judge: Judge) -> list[Run]:
        trace, recorder = self.trace, self.recorder
        histories: list[History | None] = [None] * len(trace.stop)
        if recorder.active:
            ends = zip(trace.steps.tolist(), trace.x.T, trace.value.tolist(), lengths(trace.gradient), strict=True)
            histories = [recorder.history(run, *end) for run, end in enumerate(ends)]
        if judge.sampled:
            with budget.overtime():
                trace.revalue(*judge.sampled.first_order(trace.x))
        endings = judge.assess(trace, self.solver.evidence)
        x, gradients = np.ascontiguousarray(trace.x.T), np.ascontiguousarray(trace.gradient.T)
        return list(map(Run, endings, trace.steps.tolist(), x, trace.value.tolist(), gradients, histories))

    def _absorb(self, first: int, block: Block, active: Array) -> None:
        trace, norms = self.trace, lengths(block.gradients)
        kept = min(self.max_steps + 1 - first, len(norms)) * active
        if not np.isfinite(block.values.sum() + block.x.sum()):
            sound = np.isfinite(block.values) & np.isfinite(block.x).all(axis=1)
            failing = np.flatnonzero(~sound.all(axis=0) & (sound.argmin(axis=0) < kept))
            kept[failing] = sound[:, failing].argmin(axis=0)
            trace.stop[failing] = Stop.NOT_FINITE
            trace.beyond[:, failing] = block.x[kept[failing], :, failing].T
        if first < HEAD:
            trace.extend_head(block, first)
        if self.stop_by:
            self._apply_tolerance(self.stop_by, first, block, norms, kept)
        trace.advance(block, first, kept)
        rows = kept.max()
        self.recorder.add(first, block.x[:rows], block.values[:rows], norms[:rows])
        if trace.steps.max() + TAIL > self.max_steps:
            trace.extend_tail(block, norms, kept)
        if rows:
            best = np.where(kept > 0, trace.value, np.inf).argmin()
            budget.report(int(trace.steps[best]), self.solver.sign * trace.value[best], norms[kept[best] - 1, best])

    def _apply_tolerance(self, judge: Judge, first: int, block: Block, norms: Array, kept: Array) -> None:
        bounds, trace = judge.problem.bounds, self.trace
        if bounds.bounded:
            x, gradients = (part.swapaxes(0, 1).reshape(len(trace.x), -1) for part in (block.x, block.gradients))
            norms = lengths(bounds.project(x, gradients)).reshape(norms.shape)
        rows, tested = np.arange(len(norms))[:, None], np.full(len(kept), -1)
        while True:
            due: Array = ((norms < self.due_norm) | (rows + first >= self.due_step)) & (rows > tested) & (rows < kept)
            runs = np.flatnonzero(due.any(axis=0))
            if not runs.size:
                return
            at = tested[runs] = due[:, runs].argmax(axis=0)
            scales = trace.scales[runs]
            scales.reach *= first + at >= HEAD
            distances = judge.distances(block.x[at, :, runs].T, scales)
            # The gradient falls with the distance, so wait until it has gone half the way, in ratio.
            self.due_norm[runs] = norms[at, runs] / np.sqrt(np.clip(distances, 1.1, 1e4))
            self.due_step[runs] = (first + at) * 3 // 2 + 1
            kept[runs[distances <= 1]] = at[distances <= 1] + 1
            trace.stop[runs[distances <= 1]] = Stop.TOLERANCE
