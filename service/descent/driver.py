"""Drive a batch of fixed-step runs: record them, watch the clock, and stop each at its own step.

Steps come in blocks. Nothing that is recorded or decided depends on where a block ends.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import numpy as np

from service import budget
from service.arrays import Array
from service.descent import leaping
from service.descent.history import Recorder, lengths
from service.descent.leaping import Leaper
from service.descent.stepping import Block, Stepper

# The last steps of a run, which show whether it grows or swings.
TAIL = 32
BLOCK_SIZE = 150_000  # numbers of x
BLOCK_SECONDS = 0.01
LONGEST_SKIP = TAIL - 2
# In steps of all its runs. With a tolerance, most runs stop early.
FIRST_GAUGED_BLOCK = 1024

# Takes points, and the runs they belong to. Returns each one's distance to the minimum over the tolerance.
Gauge = Callable[[Array, Array], Array]


class Stop:
    """Why a run ended. Not an enum, which NumPy is slow to compare with."""

    STEPS, NOT_FINITE, TOLERANCE, TIME = range(4)


@dataclass
class Trace:
    """What the verdict needs to know. The last axis runs over the runs."""

    start: Block
    stop: Array
    steps: Array
    x: Array
    value: Array
    gradient: Array
    beyond: Array  # the point that was not finite, or whose value was not
    # Of the runs that took all their steps:
    tail_values: Array
    tail_norms: Array
    tail_x: Array
    tail_gradients: Array


def drive(stepper: Stepper, steps: int, recorder: Recorder, gauge: Gauge | None, fast: bool = True) -> Trace:
    """Without `fast`, every step is taken and looked at by itself."""
    if fast:
        stepper = leaping.quickest(stepper, steps)
        unwatched = not (recorder.active or gauge or stepper.rule.second_order) and steps >= leaping.FEWEST_STEPS
        # A lone run's leaps are longer if it does not skip, which outweighs its values.
        if unwatched and (stepper.state.shape[1] > 1 or not isinstance(stepper, Leaper)):
            start = stepper.state.copy()
            driver = _Driver(stepper, steps, recorder, gauge)
            trace = driver.run(skipping=True)
            # After a false alarm, as from a branch that is not taken, a run is left short of its steps.
            if not driver.lag[trace.stop == Stop.STEPS].any():
                return trace
            stepper.state = start
    return _Driver(stepper, steps, recorder, gauge).run(skipping=False)


class _Driver:
    def __init__(self, stepper: Stepper, steps: int, recorder: Recorder, gauge: Gauge | None):
        self.stepper = stepper
        self.steps = steps
        self.recorder = recorder
        self.gauge = gauge
        n, runs = stepper.objective.size, stepper.state.shape[1]
        x = stepper.state[:n].copy()
        start = Block(x, *stepper.objective.first_order(x))
        self.trace = Trace(
            start,
            np.full(runs, Stop.STEPS),
            np.zeros(runs, int),
            x.copy(),
            start.values.copy(),
            start.gradients.copy(),
            x.copy(),
            tail_values=np.empty((0, runs)),
            tail_norms=np.empty((0, runs)),
            tail_x=np.empty((0, n, runs)),
            tail_gradients=np.empty((0, n, runs)),
        )
        self.active = np.ones(runs, bool)
        # The step of the next block's first point. After a skip, a run that failed is taken up further back.
        self.position = 0
        self.lag = np.zeros(runs, int)
        # A run is next gauged when its gradient norm falls below the one, or its step reaches the other.
        self.due_norm = np.full(runs, np.inf)
        self.due_step = np.zeros(runs, int)

    def run(self, skipping: bool) -> Trace:
        stepper = self.stepper
        most = max(1, BLOCK_SIZE // self.trace.x.size)
        count = min(most, 2 if most < 100 else TAIL)
        if isinstance(stepper, Leaper):
            # A block that time cuts short is lost.
            most = max(count, min(most, int(BLOCK_SECONDS / stepper.step_seconds)))
            count = min(most, max(count, FIRST_GAUGED_BLOCK // len(self.active))) if self.gauge else most
        try:
            if skipping:
                self.skip(max(1, most // LONGEST_SKIP))
            while self.active.any() and self.position <= self.steps:
                budget.check()
                began = monotonic()
                self.absorb(stepper.take(min(count, self.steps + 1 - self.position)))
                if monotonic() - began < BLOCK_SECONDS / 4:
                    count = min(4 * count, most)
        except budget.OutOfTimeError:
            self.trace.stop[self.active] = Stop.TIME
        return self.trace

    def skip(self, most: int) -> None:
        """Leap to the tail. A run that fails waits at its last sound landing, and the tail finds its last step."""
        stepper, trace = self.stepper, self.trace
        n, unseen = len(trace.x), self.steps + 1 - TAIL
        length = unseen // math.ceil(unseen / LONGEST_SKIP)
        while (left := (unseen - self.position) // length) and not self.lag.all():
            budget.check()
            landings = stepper.skip(length, min(left, most))
            x, count = landings[:n].reshape(n, -1), landings.shape[1]
            values, gradients = stepper.objective.first_order(x)
            sound = np.isfinite(values + x.sum(axis=0)).reshape(count, -1) & (self.lag == 0)
            reached = np.logical_and.accumulate(sound).sum(axis=0)
            (runs,) = reached.nonzero()
            last = (reached[runs] - 1) * len(reached) + runs
            stepper.state[:, runs] = landings.reshape(len(landings), -1)[:, last]
            trace.x[:, runs], trace.value[runs], trace.gradient[:, runs] = x[:, last], values[last], gradients[:, last]
            trace.steps += reached * length
            self.position += count * length
            self.lag = self.position - trace.steps
            self.report(trace.value.argmin())

    def report(self, run: int | np.integer) -> None:
        trace = self.trace
        value = self.stepper.objective.sign * trace.value[run]
        budget.report(int(trace.steps[run]), value, np.sqrt(trace.gradient[:, run] @ trace.gradient[:, run]))

    def absorb(self, block: Block) -> None:
        trace, count = self.trace, len(block.values)
        norms = lengths(block.gradients)
        # For each run, how many of the block's points it keeps.
        kept = np.where(self.active, count, 0)
        stop = trace.stop.copy()
        if not np.isfinite(block.values.sum() + block.x.sum()):
            sound = np.isfinite(block.values) & np.isfinite(block.x).all(axis=1)
            failing = np.flatnonzero(self.active & ~sound.all(axis=0))
            kept[failing] = sound[:, failing].argmin(axis=0)
            stop[failing] = Stop.NOT_FINITE
            trace.beyond[:, failing] = block.x[kept[failing], :, failing].T
        if self.gauge:
            self.apply_tolerance(self.gauge, block, norms, kept, stop)
        (runs,) = kept.nonzero()
        last = kept[runs] - 1
        trace.stop = stop
        trace.steps[runs] = self.position + last - self.lag[runs]
        trace.x[:, runs] = block.x[last, :, runs].T
        trace.value[runs] = block.values[last, runs]
        trace.gradient[:, runs] = block.gradients[last, :, runs].T
        rows = kept.max()
        self.recorder.add(block.x[:rows], block.values[:rows], norms[:rows])
        self.position += count
        self.active = stop == Stop.STEPS
        if self.position + TAIL > self.steps:
            trace.tail_values = np.concatenate([trace.tail_values, block.values[-TAIL:]])[-TAIL:]
            trace.tail_norms = np.concatenate([trace.tail_norms, norms[-TAIL:]])[-TAIL:]
        if self.position + 3 > self.steps:
            trace.tail_x = np.concatenate([trace.tail_x, block.x[-3:]])[-3:]
            trace.tail_gradients = np.concatenate([trace.tail_gradients, block.gradients[-2:]])[-2:]
        if runs.size:
            self.report(runs[trace.value[runs].argmin()])

    def apply_tolerance(self, gauge: Gauge, block: Block, norms: Array, kept: Array, stop: Array) -> None:
        """Gauging is dear, so it waits until the gradient, which falls with the distance, says it may pass."""
        box = self.stepper.box
        if box.bounded:
            norms = lengths(box.project(_side_by_side(block.x), _side_by_side(block.gradients))).reshape(norms.shape)
        rows = np.arange(len(norms))[:, None]
        seen = np.full(len(kept), -1)
        while True:
            due = ((norms < self.due_norm) | (rows + self.position >= self.due_step)) & (rows > seen) & (rows < kept)
            runs = np.flatnonzero(due.any(axis=0))
            if not runs.size:
                return
            at = seen[runs] = due[:, runs].argmax(axis=0)
            excess = gauge(block.x[at, :, runs].T, runs)
            self.due_norm[runs] = norms[at, runs] / np.sqrt(np.where(np.isfinite(excess), np.clip(excess, 1.1, 1e4), 4))
            self.due_step[runs] = (self.position + at) * 3 // 2 + 1
            kept[runs[excess <= 1]] = at[excess <= 1] + 1
            stop[runs[excess <= 1]] = Stop.TOLERANCE


def _side_by_side(points: Array) -> Array:
    return points.swapaxes(0, 1).reshape(points.shape[1], -1)
