"""Take many steps on a few variables in one numexpr call, with the same bits as one step at a time.

Short arrays are first written out, which can change the order of a sum, and so the last bits.
"""

import math

import numpy as np

from service.arrays import Array
from service.descent.stepping import Block, Stepper
from service.formula.graph import Node
from service.kernels.assembler import Loop, TooLargeError, lanes_for
from service.kernels.fusion import schedule
from service.kernels.objective import Objective

# Below this, compiling a loop costs more than it saves.
FEWEST_STEPS = 40
# About what an ordinary step costs beside its arithmetic: once, and for each node of the formula.
STEP_SECONDS, CALL_SECONDS = 15e-6, 1.5e-6
# From this many lanes on, a step outweighs its call, so that filling in behind leaps gains nothing.
MANY_LANES = 100


class Leaper(Stepper):
    def __init__(self, objective: Objective, plain: Stepper):
        """`objective` is that of the plain stepper, written with scalars alone."""
        super().__init__(objective, plain.rule, plain.settings, plain.box, plain.state)
        size, runs = self.state.shape
        self.fills_in = lanes_for(size) * runs < MANY_LANES
        self.step_seconds = self.loop(alarmed=False)[0].step_seconds(runs) * (1 + self.fills_in)
        self.moving = np.arange(runs)  # the runs that a skip may still change

    def take(self, count: int) -> Block:
        """Leap ahead; step on from every landing at once, as one batch; then evaluate all the points together."""
        n, (size, runs) = self.objective.size, self.state.shape
        length = math.isqrt(count) if self.fills_in else count
        leaps = -(-count // length)
        loop, parameters = self.loop(alarmed=False)
        landings = loop.run(self.state, parameters, length, leaps - 1).reshape(size, -1)
        tiled = [np.tile(value, leaps) if value.ndim else value for value in parameters]
        states = loop.run(landings, tiled, 1, length).reshape(size, length + 1, leaps, runs)
        self.state = states[:, count - (leaps - 1) * length, -1].copy()
        x = states[:n, :-1].swapaxes(1, 2).reshape(n, -1)[:, : count * runs]
        values, gradients = self.objective.first_order(x)
        x, gradients = (part.reshape(n, count, runs).swapaxes(0, 1) for part in (x, gradients))
        return Block(x, values.reshape(count, runs), gradients)

    def skip(self, length: int, most: int) -> Array:
        try:
            loop, parameters = self.loop(alarmed=True)
        except TooLargeError:
            return super().skip(length, most)
        landings = self.state[:, None].repeat(most, axis=1)
        if (moving := self.moving).size:
            own = [value[moving] if value.ndim else value for value in parameters]
            found = loop.run(self.state[:, moving], own, length, most)
            landings[..., moving] = found[:, 1:]
            # A run that lands where it took off will do so for ever, and one that has lost x is over.
            changed = (found[:, -1] != found[:, -2]).any(axis=0)
            self.moving = moving[changed & np.isfinite(found[: self.objective.size, -1]).all(axis=0)]
        return landings

    def loop(self, alarmed: bool) -> tuple[Loop, list[Array]]:
        """If `alarmed`, a run that may have left the domain on the way lands on NaN."""
        objective, box = self.objective, self.box
        alarm = objective.alarm_node() if alarmed else objective.root.graph.constant(0)
        key = ("loop", self.rule.update, objective.sign, objective.guarded, box.bounded, alarm)
        loop, constants = objective.compiled.memo(key, self._compile, alarm)
        bounds = map(np.array, (*box.low, *box.high)) if box.bounded else ()
        settings = [self.settings[name] for name in sorted(self.settings)]
        return loop, [*settings, *bounds, *objective.evaluator.data, *constants]

    def _compile(self, alarm: Node) -> tuple[Loop, list[Array]]:
        objective, rule = self.objective, self.rule
        graph, variables = objective.root.graph, objective.compiled.variables
        n = len(variables)
        settings = {name: graph.input(f"<{name}>") for name in sorted(self.settings)}
        bounds = [graph.input(f"<bound {i}>") for i in range(2 * n * self.box.bounded)]
        memory = [graph.input(f"<memory {i}>") for i in range(n * rule.per_variable + rule.per_run)]
        shared = memory[n * rule.per_variable :]
        updates = {state: state for state in (*variables, *memory)}
        for i, (x, slope) in enumerate(zip(variables, objective.gradient_nodes(), strict=True)):
            own = [*memory[i : n * rule.per_variable : n], *shared]
            # Behind a copy, the slope is not tidied together with the rule, which would change its last bit.
            change, *remembered = rule.update(settings, slope.call("copy"), *own)
            updates[x] = (x - change).clip(bounds[i], bounds[n + i]) if bounds else x - change
            updates.update(zip(own, remembered, strict=True))
        updates[variables[0]] += alarm
        updates = {state: graph.lower(update) for state, update in updates.items()}
        # With the slopes first, nothing reads x after its update.
        operands = schedule([*map(graph.lower, [*objective.gradient_nodes(), alarm]), *updates.values()])
        constants = [node for node in operands if node.op == "constant"]
        loop = Loop(updates, [*settings.values(), *bounds, *objective.compiled.data, *constants], operands)
        objective.compiled.program_bytes += 2000 + 150 * len(constants) + 12 * len(operands)
        return loop, [np.array(node.param) for node in constants]


def quickest(stepper: Stepper, steps: int) -> Stepper:
    """A leaper in place of this stepper, if its problem fits one program and gains by that."""
    if steps < FEWEST_STEPS or stepper.rule.second_order:
        return stepper
    objective = stepper.objective.scalarised()
    if not objective:
        return stepper
    try:
        leaper = Leaper(objective, stepper)
    except TooLargeError:
        return stepper
    # Arrays written out have many lanes, and each lane repeats the work on all their elements.
    calls = len(stepper.objective.compiled.nodes)
    ordinary = STEP_SECONDS + calls * CALL_SECONDS + leaper.step_seconds / lanes_for(len(stepper.state))
    return leaper if leaper.step_seconds < ordinary else stepper
