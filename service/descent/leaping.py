"""Take many steps on a few variables in one numexpr call, with the same bits as one step at a time."""

import math
from collections.abc import Callable

import numpy as np

from service.arrays import Array
from service.descent.stepping import Block, Stepper
from service.kernels.assembler import Loop, TooLargeError, assemble_loop
from service.kernels.fusion import schedule

LONGEST_LEAP = 128

# Takes a state and a number of leaps. Returns that state and each landing, as (state, landing, run).
Leap = Callable[[Array, int], Array]


def balanced_length(steps: int) -> int:
    """Balances the calls that leap against the passes that fill in, which cost about six times as much."""
    return int(min(LONGEST_LEAP, 2 ** round(math.log2(steps / 6) / 2)))


def make_leap(stepper: Stepper, length: int, alarmed: bool) -> tuple[Stepper, Leap] | None:
    """A leap, and the stepper that agrees with it; None if the problem does not fit one program.

    If `alarmed`, a run that may have left the domain on the way lands on NaN.
    """
    objective, box = stepper.objective.scalarised(), stepper.box
    if objective is None:
        return None
    twin = Stepper(objective, stepper.rule, stepper.settings, box, stepper.state)
    key = ("leap", twin.rule.update, objective.sign, objective.guarded, box.bounded, length, alarmed)
    try:
        loop, constants = objective.compiled.memo(key, _compile, twin, length, alarmed)
    except TooLargeError:
        return None
    bounds = map(np.array, (*box.low, *box.high)) if box.bounded else ()
    parameters = (
        *(twin.settings[name] for name in sorted(twin.settings)),
        *bounds,
        *objective.evaluator.data,
        *constants,
    )
    return twin, lambda state, leaps: loop(state, parameters, leaps)


def _compile(stepper: Stepper, length: int, alarmed: bool) -> tuple[Loop, list[Array]]:
    objective, rule = stepper.objective, stepper.rule
    graph, variables = objective.root.graph, objective.compiled.variables
    n = len(variables)
    settings = {name: graph.input(f"<{name}>") for name in sorted(stepper.settings)}
    bounds = [graph.input(f"<bound {i}>") for i in range(2 * n * stepper.box.bounded)]
    memory = [graph.input(f"<memory {i}>") for i in range(n * rule.per_variable + rule.per_run)]
    shared = memory[n * rule.per_variable :]
    updates = {state: state for state in (*variables, *memory)}
    for i, (x, slope) in enumerate(zip(variables, objective.gradient_nodes(), strict=True)):
        own = [*memory[i : n * rule.per_variable : n], *shared]
        # Behind a copy, the slope is not tidied together with the rule, which would change its last bit.
        change, *remembered = rule.update(settings, slope.call("copy"), *own)
        updates[x] = (x - change).clip(bounds[i], bounds[n + i]) if bounds else x - change
        updates.update(zip(own, remembered, strict=True))
    if alarmed:
        updates[variables[0]] += objective.alarm_node()
    updates = {state: graph.lower(update) for state, update in updates.items()}
    # With the slopes first, nothing reads x after its update.
    first = [*objective.gradient_nodes(), *([objective.alarm_node()] if alarmed else [])]
    operands = schedule([*map(graph.lower, first), *updates.values()])
    constants = [node for node in operands if node.op == "constant"]
    parameters = [*settings.values(), *bounds, *objective.compiled.data, *constants]
    loop = assemble_loop(updates, parameters, operands, length)
    objective.compiled.program_bytes += 2000 + 24 * len(operands) * length
    return loop, [np.array(node.param) for node in constants]


def take_by_leaps(stepper: Stepper, leap: Leap, length: int, count: int) -> Block:
    """Leap ahead, then fill in behind every landing at once, as one batch. The state ends on a landing."""
    leaps, runs = -(-count // length), stepper.state.shape[1]
    landings = leap(stepper.state, leaps)
    stepper.state = landings[:, -1]
    settings = {name: np.tile(value, leaps) if value.ndim else value for name, value in stepper.settings.items()}
    starts = np.ascontiguousarray(landings[:, :-1]).reshape(len(landings), -1)
    block = Stepper(stepper.objective, stepper.rule, settings, stepper.box, starts).take(length)

    def in_order(column: Array) -> Array:
        return column.reshape(length, -1, leaps, runs).transpose(2, 0, 1, 3).reshape(length * leaps, -1, runs)[:count]

    return Block(in_order(block.x), in_order(block.values)[:, 0], in_order(block.gradients))
