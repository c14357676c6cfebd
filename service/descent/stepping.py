"""Take fixed steps for a batch of runs, one at a time."""

from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.descent.box import Box
from service.descent.rules import Rule, Settings
from service.kernels.objective import Objective


@dataclass
class Block:
    """Consecutive steps, as (step, run) and (step, variable, run)."""

    x: Array
    values: Array
    gradients: Array


@dataclass
class Stepper:
    objective: Objective
    rule: Rule
    settings: Settings  # each is one number, or one for each run
    box: Box
    state: Array  # a column for each run: x, then the rule's memory

    def take(self, count: int) -> Block:
        """The present point and those that follow it, `count` in all."""
        objective, box = self.objective, self.box
        settings, x, memory = self._unpack()
        n, runs = objective.size, self.state.shape[1]
        points, gradients, values = np.empty((count, *x.shape)), np.empty((count, *x.shape)), np.empty((count, runs))
        first_order, update = objective.first_order, self.rule.update
        for row in range(count):
            points[row] = x
            if self.rule.second_order:
                values[row], gradients[row], hessian = objective.second_order(x)
                slope = _newton_step(hessian, gradients[row], box.blocks(x, -gradients[row]))
            else:
                values[row], slope = first_order(x)
                gradients[row] = slope
            change, *memory = update(settings, slope, *memory)
            x = box.clip(x - change)
        self.state = _pack(x, memory)
        return Block(points.reshape(count, n, runs), values, gradients.reshape(count, n, runs))

    def skip(self, length: int, most: int) -> Array:
        """States that lie ahead, `length` steps apart, as (state, landing, run): here one, and never over `most`.

        No values are computed. A run that may have left the domain has NaN in it.
        """
        settings, x, memory = self._unpack()
        alarms: Array | float = 0.0
        for _ in range(length):
            alarm, slope = self.objective.gradient_with_alarm(x)
            alarms = alarms + alarm
            change, *memory = self.rule.update(settings, slope, *memory)
            x = self.box.clip(x - change)
        return _pack(x + alarms, memory)[:, None]

    def _unpack(self) -> tuple[Settings, Array, list[Array]]:
        n, state = self.objective.size, self.state
        settings = {name: value if value.ndim else float(value) for name, value in self.settings.items()}
        # A lone run goes without the batch axis, which has quicker programs.
        if state.shape[1] == 1:
            state = state[:, 0]
        split = n * (1 + self.rule.per_variable)
        x, *memory = *state[:split].reshape(-1, n, *state.shape[1:]), *state[split:]
        return settings, x, memory


def _pack(x: Array, memory: list[Array]) -> Array:
    return np.concatenate([x, *memory], axis=None).reshape(-1, x.size // len(x))


def _newton_step(hessian: Array, gradient: Array, frozen: Array) -> Array:
    n = len(gradient)
    free = ~frozen.reshape(n, -1).T
    matrices = np.where(free[:, None] & free[..., None], hessian.reshape(n, n, -1).T, np.eye(n))
    slopes = np.where(free, gradient.reshape(n, -1).T, 0.0)[..., None]
    budget.expect(matrices.size * n * 1e-10)
    budget.check()
    try:
        steps = np.linalg.solve(matrices, slopes)
    except np.linalg.LinAlgError:
        # No step is defined along a direction with no curvature; a trace of damping leaves it out.
        damping = 1e-14 * np.abs(matrices).max(axis=(1, 2), keepdims=True)
        curved = np.abs(matrices).sum(axis=2, keepdims=True) != 0
        singular = (np.linalg.slogdet(matrices)[0] == 0)[:, None, None]
        steps = np.linalg.solve(matrices + np.eye(n) * (singular * damping + ~curved), slopes * curved)
    return steps[..., 0].T.reshape(gradient.shape)
