"""The solver for update rules: a batch of runs that share a rule advances as one array."""

import dataclasses
import math
from time import monotonic

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels import unrolled
from service.kernels.objective import needs_guard
from service.kernels.stepping import Block, Rule, Settings, Stepper
from service.problem.bounds import Bounds
from service.problem.problem import Problem
from service.tolerances import RESOLUTION
from service.verdict.trace import HEAD, TAIL

# A block holds at most this many numbers of x. It takes about this long, since one that time cuts short is lost.
BLOCK_SIZE, BLOCK_SECONDS = 150_000, 0.01
# If runs may stop early, the first block has about this many steps in all.
FIRST_WATCHED_BLOCK = 1024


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
        recorded: bool = False,
        may_stop: bool = False,
    ):
        """Steps that are neither recorded nor tested against a tolerance can go by without their values."""
        objective, bounds, runs = problem.objective, problem.bounds, starts.shape[1]
        self.objective = objective
        self.sign = objective.sign
        self.starts = starts
        self.steps = steps
        self.may_stop = may_stop
        self.position = np.zeros(runs, int)  # the step at which each run's state stands
        state = np.concatenate([starts, np.zeros((len(starts) * rule.per_variable + rule.per_run, runs))])
        # A branch that is not taken often holds NaN.
        derivatives = objective.guarded if problem.traits.has_jumps else objective.plain
        arguments = (derivatives, rule, settings, (bounds.low, bounds.high) if bounds.bounded else None, state)
        self.plain = _Newton(*arguments, bounds=bounds) if rule.second_order else Stepper(*arguments)
        self.may_skip = not (recorded or may_stop or rule.second_order) and objective is objective.exact
        self.stepper: Stepper | None = None
        self.count = self.max_count = max(1, BLOCK_SIZE // starts.size)

    def init(self) -> Block:
        values, gradients = self.objective.first_order(self.starts)
        return Block(self.starts[None], values[None], gradients[None])

    def advance(self, most: int) -> tuple[Array, Block]:
        stepper = self.stepper = self.stepper or self._choose_stepper()
        if self.may_skip and self.position.max() >= HEAD:
            return self._skip(stepper)
        began, state, first = monotonic(), stepper.state.copy(), self.position
        block = stepper.take(min(HEAD if self.may_skip else self.count, self.count, most))
        guarded = self.objective.guarded
        if self.plain.derivatives is not guarded and needs_guard(block.values[:, None], block.gradients):
            # The guard changes last bits, so it takes over at the very step that needs it.
            row = next(
                row for row, pair in enumerate(zip(block.values, block.gradients, strict=True)) if needs_guard(*pair)
            )
            if not row:
                self.plain, self.stepper = dataclasses.replace(self.plain, derivatives=guarded, state=state), None
                return self.advance(most)
            stepper.state = state
            block = stepper.take(row)
        self.position = first + len(block.values)
        if monotonic() - began < BLOCK_SECONDS / 4:
            self.count = min(4 * self.count, self.max_count)
        return first, block

    def _choose_stepper(self) -> Stepper:
        stepper, runs = self.plain, len(self.position)
        if self.objective is self.objective.exact and not stepper.rule.second_order:
            stepper = unrolled.quickest(stepper, self.steps)
        self.count = min(self.max_count, TAIL if self.max_count > 4 * TAIL else 2)
        if stepper.step_seconds:
            self.max_count = max(self.count, min(self.max_count, int(BLOCK_SECONDS / stepper.step_seconds)))
            wanted = FIRST_WATCHED_BLOCK // runs if self.may_stop else self.max_count
            self.count = min(self.max_count, max(self.count, wanted))
        # A lone run's leaps are longer if it does not skip, which outweighs its values.
        self.may_skip &= self.steps >= 2 * TAIL and (runs > 1 or not stepper.step_seconds)
        return stepper

    def _skip(self, stepper: Stepper) -> tuple[Array, Block]:
        """Leap towards the tail. A run that fails waits at its last sound landing, and the tail finds its last step."""
        n, ahead = len(self.starts), self.position == self.position.max()
        unseen = self.steps + 1 - TAIL - int(self.position.max())
        length = unseen // math.ceil(unseen / (TAIL - 2))
        landings = stepper.skip(length, min(unseen // length, max(1, self.max_count // length)))
        states = np.concatenate([stepper.state[:, None], landings], axis=1)
        x = states[:n].reshape(n, -1)
        values, gradients = self.objective.first_order(x)
        sound = np.isfinite(values + x.sum(axis=0)).reshape(-1, len(ahead))
        reached = np.logical_and.accumulate(sound[1:] & ahead).sum(axis=0)
        last = reached * len(ahead) + np.arange(len(ahead))
        stepper.state = states.reshape(len(states), -1)[:, last]
        self.position = self.position + reached * length
        self.may_skip = reached.max() == landings.shape[1] and unseen - reached.max() * length >= length
        return self.position, Block(x[None, :, last], values[None, last], gradients[None, :, last])


@dataclasses.dataclass
class _Newton(Stepper):
    bounds: Bounds = dataclasses.field(kw_only=True)

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        value, gradient, hessian = self.derivatives.second_order(x)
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
