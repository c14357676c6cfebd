"""Apply an update rule to a batch of runs, one NumPy step at a time. `native.steps` extends this with machine code."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from service.arrays import Array
from service.kernels.derivatives import Derivatives
from service.kernels.training import Training

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Rule:
    update: Callable[..., tuple[Any, ...]]
    lr: float = 0.01
    options: Mapping[str, float] = field(default_factory=dict)
    per_variable: tuple[str, ...] = ()  # parts of the memory that are shaped like x
    per_run: tuple[str, ...] = ()  # further parts, which are one number each
    never_negative: tuple[str, ...] = ()  # of those parts
    second_order: bool = False  # it is given Newton's step in place of the gradient

    def memory_size(self, size: int) -> int:
        return size * len(self.per_variable) + len(self.per_run)


@dataclass
class Block:
    """Consecutive steps, as (step, run) and (step, variable, run)."""

    x: Array
    values: Array
    gradients: Array
    memory: Array | None = None  # the rule's, as it was before each step
    skipped: Array | None = None  # the values of the steps just before these, if those were not recorded


class Stretch(NamedTuple):
    """Consecutive steps on one compiled formula."""

    length: int
    derivatives: Derivatives
    rates: Array  # as (step, run); one row or column stands for all
    rows: Mapping[int, Array]  # each step's mini-batch, by the array's position in the data


@dataclass
class Stepper:
    derivatives: Derivatives
    rule: Rule
    settings: Settings  # each is one number, or one for each run
    limits: tuple[Array, Array] | None  # the low and high bounds
    state: Array  # a column for each run: x, then the rule's memory
    training: Training
    step: int  # of the state, counted from the start of the first request

    def has_kernel(self) -> bool:
        """Whether machine code takes its steps, on all the data."""
        return False

    def take(self, count: int) -> Block:
        """The present point and those that follow it, `count` in all."""
        n = self.derivatives.size
        states, values, gradients = self._advance(count, record=True)
        return Block(states[:, :n], values, gradients, states[:, n:])

    def skip(self, count: int) -> Array:
        """The same steps, of which only the values are kept."""
        return self._advance(count, record=False)[1]

    def rewind(self, block: Block, count: int) -> Block:
        """Go back to this row of the block just taken, and give the rows before it."""
        assert block.memory is not None
        self.state = np.concatenate([block.x[count], block.memory[count]])
        self.step -= len(block.values) - count
        return Block(block.x[:count], block.values[:count], block.gradients[:count], block.memory[:count])

    def _advance(self, count: int, record: bool) -> Sequence[Array]:
        state, parts = self.state, []
        for stretch in self._stretches(count):
            states, values, gradients = self.run(stretch, state, record)
            state = states[-1]
            parts.append((states[:-1], values, gradients) if record else (values[:0], values, values[:0]))
        self.state, self.step = state.copy(), self.step + count
        return parts[0] if len(parts) == 1 else [np.concatenate(column) for column in zip(*parts, strict=True)]

    def _stretches(self, count: int) -> Iterator[Stretch]:
        schedules, minibatches = self.training.schedules, self.training.minibatches
        rates = self.settings["lr"].reshape(1, -1)
        if schedules:
            rates = np.broadcast_to(rates, (count, len(schedules))).copy()
            for run, schedule in enumerate(schedules):
                if schedule:
                    rates[:, run] = schedule.rates(self.step, count)
        if not minibatches:
            yield Stretch(count, self.derivatives, rates, {})
            return
        done = 0
        for length, objective, rows in minibatches.draw(self.step, count):
            derivatives = objective.guarded if self.derivatives.guarded else objective.plain
            yield Stretch(length, derivatives, rates[done : done + length] if schedules else rates, rows)
            done += length

    def run(self, stretch: Stretch, state: Array, record: bool) -> tuple[Array, Array, Array]:
        """States, from this one to that after the last step; values; and gradients.

        Without `record`, only the values and the last state are sound.
        """
        count, derivatives, rates, rows = stretch
        n, runs = derivatives.size, state.shape[1]
        settings = {name: value if value.ndim else float(value) for name, value in self.settings.items()}
        # A lone run goes without the batch axis, which has quicker programs.
        tail = (runs,) * (runs > 1)
        split = n * (1 + len(self.rule.per_variable))
        places = [*[slice(first, first + n) for first in range(0, split, n)], *range(split, len(state))]
        x, *memory = [state.reshape(-1, *tail)[place] for place in places]
        path, values, gradients = [], np.empty((count, *tail)), []
        for row in range(count):
            if rows:
                derivatives.evaluator.replace_data({position: array[row] for position, array in rows.items()})
            if self.training.schedules:
                settings["lr"] = rates[row] if tail else rates[row, 0]
            values[row], gradient, direction = self.evaluate(derivatives, x)
            if record:
                path.append((x, *memory))
                gradients.append(gradient)
            change, *memory = self.rule.update(settings, direction, *memory)
            x = self._clip(x - change)
        parts = [np.array(part).reshape(len(part), -1, runs) for part in zip(*path, (x, *memory), strict=True)]
        return np.concatenate(parts, axis=1), values.reshape(count, runs), np.array(gradients).reshape(-1, n, runs)

    def evaluate(self, derivatives: Derivatives, x: Array) -> tuple[Array, Array, Array]:
        """The value, the gradient, and what the rule is given."""
        value, gradient = derivatives.first_order(x)
        return value, gradient, gradient

    def _clip(self, x: Array) -> Array:
        if not self.limits:
            return x
        low, high = self.limits
        clipped: Array = np.minimum(np.maximum(x.T, low), high).T
        return clipped
