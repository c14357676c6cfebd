"""The solver for update rules: a batch of runs that share a rule advances as one array."""

import contextlib
import dataclasses
from time import perf_counter

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels.derivatives import Derivatives
from service.kernels.evaluator import DEFAULT_CALLS
from service.kernels.native.steps import NativeStepper
from service.kernels.stepping import Block, Rule, Settings, Stepper
from service.kernels.training import NO_TRAINING, BadRateError, Training
from service.problem.bounds import Bounds
from service.problem.problem import Problem
from service.tolerances import HUGE, RESOLUTION
from service.verdict.trace import HEAD, TAIL_POINTS

# A block holds at most this many numbers of x. It takes about this long, since one that time cuts short is lost.
BLOCK_SIZE, BLOCK_SECONDS = 150_000, 0.01
# The first block is no larger than these; later ones grow as the clock allows, more slowly if runs may stop early.
FIRST_BLOCK_WORK, FIRST_BLOCK_STEPS, MAX_GROWTH, EARLY_GROWTH = 1_000_000, 128, 128, 16
# Skipping steps saves more than the extra block costs, if they hold this many numbers of x. Their values are kept.
MIN_SKIPPED, MAX_SKIPPED_VALUES = 20_000, 600_000


class FixedStep:
    is_at_rest = False
    evidence = None

    def __init__(
        self,
        problem: Problem,
        rule: Rule,
        settings: Settings,
        starts: Array,
        steps: int,
        wanted_every: int = 0,
        training: Training = NO_TRAINING,
        may_stop_early: bool = False,
    ):
        """Blocks hold the first steps, the last, and each multiple of `wanted_every`. Others may be left out.

        If the runs `may_stop_early`, at any step, then all steps are kept, and blocks grow slowly.
        """
        objective, bounds, (n, runs) = problem.objective, problem.bounds, starts.shape
        self.objective = objective
        self.sign = objective.sign
        self.starts = starts
        self.steps = steps
        self.wanted_every = 1 if may_stop_early else wanted_every or steps + 1
        self.max_growth = EARLY_GROWTH if may_stop_early else MAX_GROWTH
        self.position = 0  # the step at which the stepper stands
        self.next_skip = HEAD
        self.failed = np.zeros(runs, bool)
        memory = np.zeros((rule.memory_size(n), runs)) if training.memory is None else training.memory
        limits = (bounds.low, bounds.high) if bounds.bounded else None
        parts = (objective.plain, rule, settings, limits, np.concatenate([starts, memory]), training, training.step)
        self.stepper = _Newton(*parts, bounds) if rule.second_order else NativeStepper(*parts, steps)
        # Steps in machine code have a kernel of their own, which leaves only the start and the verdict.
        objective.evaluator.solver_calls = steps if rule.second_order else DEFAULT_CALLS
        self.max_count = max(1, BLOCK_SIZE // starts.size)
        evaluations = runs * (n if rule.second_order or not objective.plain.symbolic else 1)
        self.count = min(max(2, FIRST_BLOCK_WORK // (evaluations * objective.work)), FIRST_BLOCK_STEPS)

    def init(self) -> Block:
        starts = self.starts
        # A kernel that will take the steps spares making a routine for the start. If time is up, the routine is sooner.
        with contextlib.suppress(budget.OutOfTimeError), budget.overtime(0):
            budget.check()
            if self.stepper.has_kernel():
                block = dataclasses.replace(self.stepper).take(1)
                if np.isfinite(block.values.sum() + block.gradients.sum()):
                    return block
        values, gradients = self.objective.first_order(starts)
        return Block(starts[None], values[None], gradients[None], self.stepper.state[None, len(starts) :])

    def advance(self, most: int) -> tuple[int, Block]:
        stepper, began = self.stepper, perf_counter()
        state, step, before = stepper.state, stepper.step, self.position
        try:
            block = self._after_skip(most) or self._guarded(stepper.take(min(most, self._block_length())))
        except BadRateError as error:
            # It is a fault only if the runs get that far.
            if error.step == step:
                raise
            stepper.state, stepper.step, self.position = state, step, before
            return self.advance(error.step - step)
        first = self.position
        self.position += len(block.values)
        growth = BLOCK_SECONDS / max(2 * (perf_counter() - began), BLOCK_SECONDS / self.max_growth)
        self.count = max(self.count, int((self.position - before) * growth))
        return first, block

    def _after_skip(self, most: int) -> Block | None:
        """Let steps go by unrecorded. None do if a run fails among them, since its last step must be found."""
        stepper, count = self.stepper, min(self._skippable(self.position), most - 1)
        if not count:
            return None
        before = stepper.state, stepper.step, self.position
        values = stepper.skip(count)
        self.position += count
        block = stepper.take(min(most - count, self._block_length()))
        # The block's first point must be sound too, so that the last sound one is always in a block.
        if not (self.failed | np.isfinite(values.sum(axis=0) + block.values[0] + block.x[0].sum(axis=0))).all():
            stepper.state, stepper.step, self.position = before
            self.next_skip = self.position + count + 1
            return None
        block = self._guarded(block)
        block.skipped = values
        return block

    def _guarded(self, block: Block) -> Block:
        """The block just taken, up to the first step that needs the guard, since the guard can change the last bits."""
        stepper, guarded, count = self.stepper, self.objective.guarded, len(block.values)
        if np.isfinite(block.values.sum() + block.gradients.sum() + block.x[-1].sum()):
            return block
        sound = np.isfinite(block.values) & np.isfinite(block.x).all(axis=1) & ~self.failed
        going = np.logical_and.accumulate(sound)
        lost = going & np.isnan(block.gradients).any(axis=1) & (np.abs(block.values) < HUGE)
        if stepper.derivatives is not guarded and lost.any():
            count, stepper.derivatives = int(lost.any(axis=1).argmax()), guarded
            block = stepper.rewind(block, count)
            if not count:
                return self._guarded(stepper.take(1))
        self.failed = ~going[count - 1]
        return block

    def _skippable(self, position: int) -> int:
        """How many steps from this one on need not be looked at, if they are enough to be worth skipping."""
        unwanted = min(-position % self.wanted_every, self.steps + 1 - TAIL_POINTS - position)
        if position < self.next_skip or unwanted * self.starts.size < MIN_SKIPPED:
            return 0
        return min(unwanted, self.count, max(1, MAX_SKIPPED_VALUES // len(self.failed)))

    def _block_length(self) -> int:
        """A block ends where a skip can begin."""
        length = min(self.count, self.max_count)
        wanted = self.position + -self.position % self.wanted_every
        end = self.next_skip if self.position < self.next_skip else wanted + 1
        if self._skippable(self.position):
            return 1
        return min(length, end - self.position) if self._skippable(end) else length


@dataclasses.dataclass
class _Newton(Stepper):
    bounds: Bounds

    def evaluate(self, derivatives: Derivatives, x: Array) -> tuple[Array, Array, Array]:
        value, gradient, hessian = derivatives.second_order(x)
        n = len(gradient)
        free = ~self.bounds.active(x, gradient).reshape(n, -1).T
        matrices = np.where(free[:, None] & free[..., None], hessian.reshape(n, n, -1).T, np.eye(n))
        slopes = np.where(free, gradient.reshape(n, -1).T, 0.0)[..., None]
        budget.expect(matrices.size * n * 1e-10)
        budget.check()
        try:
            steps = np.linalg.solve(matrices, slopes)
        except np.linalg.LinAlgError:
            # No step is defined along a direction with no curvature; a trace of damping leaves it out.
            damping = RESOLUTION * np.abs(matrices).max(axis=(1, 2), keepdims=True)
            curved = np.abs(matrices).sum(axis=2, keepdims=True) != 0
            singular = (np.linalg.slogdet(matrices)[0] == 0)[:, None, None]
            steps = np.linalg.solve(matrices + np.eye(n) * (singular * damping + ~curved), slopes * curved)
        return value, gradient, steps[..., 0].T.reshape(gradient.shape)
