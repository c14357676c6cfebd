"""Take fixed steps for a batch of runs: one at a time in NumPy, or many in one numexpr call."""

import math
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.descent.box import Box
from service.descent.rules import Rule, Settings
from service.kernels.assembler import Program, TooLargeError, assemble_loop
from service.kernels.fusion import schedule
from service.kernels.objective import Objective

# Below this, compiling a leap costs more than it saves.
FEWEST_STEPS_TO_LEAP = 40
LONGEST_LEAP = 128


@dataclass
class Block:
    """Consecutive steps, as (step, run) and (step, variable, run)."""

    x: Array
    values: Array
    gradients: Array


class Stepper:
    """`state` has a column for each run: x, then the rule's memory. Settings have a number for each run."""

    def __init__(self, objective: Objective, rule: Rule, settings: Settings, box: Box, state: Array):
        self.objective = objective
        self.rule = rule
        self.settings = settings
        self.box = box
        self.state = state

    def take(self, count: int) -> Block:
        """The present point and those that follow it, `count` in all."""
        n, rule, box = self.objective.size, self.rule, self.box
        runs = self.state.shape[1]
        # A lone run goes without the batch axis, which has quicker programs.
        state = self.state[:, 0] if runs == 1 else self.state
        settings = {name: float(value[0]) for name, value in self.settings.items()} if runs == 1 else self.settings
        split = n * (1 + rule.per_variable)
        x, *memory = *state[:split].reshape(-1, n, *state.shape[1:]), *state[split:]
        points, gradients, values = (np.empty((count, *x.shape)), np.empty((count, *x.shape)), np.empty((count, runs)))
        first_order, update = self.objective.first_order, rule.update
        for row in range(count):
            points[row] = x
            if rule.second_order:
                values[row], gradients[row], hessian = self.objective.second_order(x)
                slope = _newton_step(hessian, gradients[row], box.blocks(x, -gradients[row]))
            else:
                values[row], slope = first_order(x)
                gradients[row] = slope
            change, *memory = update(settings, slope, *memory)
            x = box.clip(x - change)
        self.state = np.concatenate([np.reshape(part, (-1, runs)) for part in (x, *memory)])
        return Block(points.reshape(count, n, runs), values, gradients.reshape(count, n, runs))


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


class Leaper:
    """Takes `length` steps in one call, with the same bits as the stepper, and keeps none of them."""

    def __init__(self, stepper: Stepper, length: int):
        """Raises TooLargeError unless the stepper's scalar objective and rule fit one program."""
        self.length = length
        objective, box = stepper.objective, stepper.box
        key = ("leap", stepper.rule.update, objective.sign, objective.guarded, box.bounded, length)
        self._program, constants = objective.compiled.memo(key, lambda: _compile_leap(stepper, length))
        settings = [stepper.settings[name] for name in sorted(stepper.settings)]
        bounds = map(np.array, (*box.low, *box.high)) if box.bounded else ()
        self._parameters = (*settings, *bounds, *objective.evaluator.data, *constants)

    def leap(self, state: Array) -> Array:
        """The state `length` steps on. A run whose value stopped being finite has NaN in it."""
        return self._program(*state, *self._parameters)


def _compile_leap(stepper: Stepper, length: int) -> tuple[Program, list[Array]]:
    objective, rule = stepper.objective, stepper.rule
    graph, variables = objective.root.graph, objective.compiled.variables
    n = len(variables)
    settings = {name: graph.input(f"<{name}>") for name in sorted(stepper.settings)}
    bounds = [graph.input(f"<bound {i}>") for i in range(2 * n * stepper.box.bounded)]
    memory = [graph.input(f"<memory {i}>") for i in range(n * rule.per_variable + rule.per_run)]
    shared = memory[n * rule.per_variable :]
    updates = dict.fromkeys([*variables, *memory], objective.root)
    for i, (x, slope) in enumerate(zip(variables, objective.gradient_nodes(), strict=True)):
        own = [*memory[i : n * rule.per_variable : n], *shared]
        # Behind a copy, the slope is not tidied together with the rule, which would change its last bit.
        change, *remembered = rule.update(settings, slope.call("copy"), *own)
        updates[x] = (x - change).clip(bounds[i], bounds[n + i]) if bounds else x - change
        updates.update(zip(own, remembered, strict=True))
    # This adds zero, or NaN for good once the value is not finite.
    updates[variables[0]] += objective.root.call("sub", objective.root)
    updates = {state: graph.lower(update) for state, update in updates.items()}
    operands = schedule(list(updates.values()))
    constants = [node for node in operands if node.op == "constant"]
    parameters = [*settings.values(), *bounds, *objective.compiled.data, *constants]
    program = assemble_loop(updates, parameters, operands, length)
    objective.compiled.program_bytes += 2000 + 24 * len(operands) * length
    return program, [np.array(node.param) for node in constants]


def leap_length(steps: int) -> int:
    """Balances the calls that leap against the passes that fill in, which cost about eight times as much."""
    return int(min(LONGEST_LEAP, 2 ** round(math.log2(steps / 8) / 2)))


def make_leaper(stepper: Stepper, length: int) -> tuple[Stepper, Leaper] | None:
    """A leaper, and the stepper that agrees with it bit for bit; None if the problem is too large."""
    objective = None if stepper.rule.second_order else stepper.objective.scalarised()
    if objective is None:
        return None
    twin = Stepper(objective, stepper.rule, stepper.settings, stepper.box, stepper.state)
    try:
        return twin, Leaper(twin, length)
    except TooLargeError:
        return None


def take_by_leaps(stepper: Stepper, leaper: Leaper, count: int) -> Block:
    """At least `count` points: leap ahead, then fill in behind every landing at once, as one batch."""
    landings = [stepper.state]
    for _ in range(-(-count // leaper.length)):
        landings.append(leaper.leap(landings[-1]))
    stepper.state = landings.pop()
    settings = {name: np.tile(value, len(landings)) for name, value in stepper.settings.items()}
    filler = Stepper(stepper.objective, stepper.rule, settings, stepper.box, np.concatenate(landings, axis=1))
    block = filler.take(leaper.length)

    def in_order(column: Array) -> Array:
        by_landing = column.reshape(*column.shape[:-1], len(landings), -1)
        return np.moveaxis(by_landing, -2, 0).reshape(-1, *column.shape[1:-1], by_landing.shape[-1])[:count]

    return Block(in_order(block.x), in_order(block.values), in_order(block.gradients))
