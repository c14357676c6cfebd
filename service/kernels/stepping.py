"""Apply an update rule to a batch of runs, one NumPy step at a time. Quicker back ends extend this."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from service.arrays import Array
from service.formula import differentiate
from service.formula.graph import Node
from service.formula.structure import total
from service.kernels.derivatives import Derivatives

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Rule:
    update: Callable[..., tuple[Any, ...]]
    lr: float = 0.01
    options: Mapping[str, float] = field(default_factory=dict)
    per_variable: int = 0  # parts of the memory that are shaped like x
    per_run: int = 0  # further parts, which are one number each
    second_order: bool = False  # it is given Newton's step in place of the gradient


@dataclass
class Block:
    """Consecutive steps, as (step, run) and (step, variable, run)."""

    x: Array
    values: Array
    gradients: Array


@dataclass
class Stepper:
    derivatives: Derivatives
    rule: Rule
    settings: Settings  # each is one number, or one for each run
    limits: tuple[Array, Array] | None  # the low and high bounds
    state: Array  # a column for each run: x, then the rule's memory
    # About how long a step of all the runs takes, where that is known.
    step_seconds: float | None = None

    def take(self, count: int) -> Block:
        """The present point and those that follow it, `count` in all."""
        settings, x, memory = self._unpack()
        n, runs = len(x), self.state.shape[1]
        points, gradients, values = np.empty((count, *x.shape)), np.empty((count, *x.shape)), np.empty((count, runs))
        for row in range(count):
            points[row] = x
            values[row], gradients[row], direction = self.evaluate(x)
            change, *memory = self.rule.update(settings, direction, *memory)
            x = self._clip(x - change)
        self.state = _pack(x, memory)
        return Block(points.reshape(count, n, runs), values, gradients.reshape(count, n, runs))

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        """The value, the gradient, and what the rule is given."""
        value, gradient = self.derivatives.first_order(x)
        return value, gradient, gradient

    def skip(self, length: int, most: int) -> Array:
        """States that lie ahead, `length` steps apart, as (state, landing, run): here one, and never over `most`.

        No values are computed. A run that may have left the domain has NaN in it.
        """
        settings, x, memory = self._unpack()
        derivatives = self.derivatives
        routine = derivatives.routine("alarmed gradient", lambda: [alarm(derivatives), *derivatives.gradient_nodes()])
        alarms: Array | float = 0.0
        for _ in range(length):
            flat = routine(x)
            alarms = alarms + flat[0]
            change, *memory = self.rule.update(settings, flat[1:], *memory)
            x = self._clip(x - change)
        return _pack(x + alarms, memory)[:, None]

    def _clip(self, x: Array) -> Array:
        if not self.limits:
            return x
        low, high = self.limits
        clipped: Array = np.minimum(np.maximum(x.T, low), high).T
        return clipped

    def _unpack(self) -> tuple[Settings, Array, list[Array]]:
        n, state = self.derivatives.size, self.state
        settings = {name: value if value.ndim else float(value) for name, value in self.settings.items()}
        # A lone run goes without the batch axis, which has quicker programs.
        if state.shape[1] == 1:
            state = state[:, 0]
        split = n * (1 + self.rule.per_variable)
        x, *memory = *state[:split].reshape(-1, n, *state.shape[1:]), *state[split:]
        return settings, x, memory


def _pack(x: Array, memory: list[Array]) -> Array:
    return np.concatenate([x, *memory], axis=None).reshape(-1, x.size // len(x))


def alarm(derivatives: Derivatives) -> Node:
    """Zero, or NaN where the value is undefined though the gradient may not show it. Cheaper than the value."""
    root, variables = derivatives.root, derivatives.compiled.variables

    def build() -> Node:
        rough = differentiate.trouble_spots(root, variables, "corner")
        nodes = [root] if rough else differentiate.partial_functions(root, variables)
        together = functools.reduce(Node.__add__, map(total, nodes), root.graph.constant(0))
        return together.call("sub", together)

    return derivatives.compiled.memo(("alarm", derivatives.sign), build)
