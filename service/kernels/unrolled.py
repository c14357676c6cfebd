"""Take many steps on a few variables in one numexpr call, with the same bits as one step at a time.

Short arrays are first written out, which can change the order of a sum, and so the last bits.
"""

import math

import numpy as np

from service.arrays import Array
from service.formula.graph import Node
from service.formula.layout import Layout
from service.formula.scalarise import element_count, scalarise
from service.kernels.assembler import Loop, TooLargeError, lanes_for
from service.kernels.compiled import Compiled
from service.kernels.derivatives import Derivatives
from service.kernels.evaluator import Evaluator
from service.kernels.fusion import schedule
from service.kernels.stepping import Block, Stepper, alarm

# Below this, compiling a loop costs more than it saves.
FEWEST_STEPS = 40
# About what an ordinary step costs beside its arithmetic: once, and for each node of the formula.
STEP_SECONDS, CALL_SECONDS = 15e-6, 1.5e-6
# From this many lanes on, a step outweighs its call, so that filling in behind leaps gains nothing.
MANY_LANES = 100
MAX_SCALARISED_NODES = 150


class Unrolled(Stepper):
    def __init__(self, derivatives: Derivatives, plain: Stepper):
        """`derivatives` are those of the plain stepper, written with scalars alone."""
        super().__init__(derivatives, plain.rule, plain.settings, plain.limits, plain.state)
        size, runs = self.state.shape
        self.fills_in = lanes_for(size) * runs < MANY_LANES
        self.step_seconds = self.loop(alarmed=False)[0].step_seconds(runs) * (1 + self.fills_in)
        self.moving = np.arange(runs)  # the runs that a skip may still change

    def take(self, count: int) -> Block:
        """Leap ahead; step on from every landing at once, as one batch; then evaluate all the points together."""
        n, (size, runs) = self.derivatives.size, self.state.shape
        length = math.isqrt(count) if self.fills_in else count
        leaps = -(-count // length)
        loop, parameters = self.loop(alarmed=False)
        landings = loop.run(self.state, parameters, length, leaps - 1).reshape(size, -1)
        tiled = [np.tile(value, leaps) if value.ndim else value for value in parameters]
        states = loop.run(landings, tiled, 1, length).reshape(size, length + 1, leaps, runs)
        self.state = states[:, count - (leaps - 1) * length, -1].copy()
        x = states[:n, :-1].swapaxes(1, 2).reshape(n, -1)[:, : count * runs]
        values, gradients = self.derivatives.first_order(x)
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
            self.moving = moving[changed & np.isfinite(found[: self.derivatives.size, -1]).all(axis=0)]
        return landings

    def loop(self, alarmed: bool) -> tuple[Loop, list[Array]]:
        """If `alarmed`, a run that may have left the domain on the way lands on NaN."""
        derivatives = self.derivatives
        signal = alarm(derivatives) if alarmed else derivatives.root.graph.constant(0)
        key = ("loop", self.rule.update, derivatives.sign, derivatives.guarded, bool(self.limits), signal)
        loop, constants = derivatives.compiled.memo(key, self._compile, signal)
        bounds = [np.array(bound) for side in self.limits or () for bound in side]
        settings = [self.settings[name] for name in sorted(self.settings)]
        return loop, [*settings, *bounds, *derivatives.evaluator.data, *constants]

    def _compile(self, signal: Node) -> tuple[Loop, list[Array]]:
        derivatives, rule = self.derivatives, self.rule
        graph, variables = derivatives.root.graph, derivatives.compiled.variables
        n = len(variables)
        settings = {name: graph.input(f"<{name}>") for name in sorted(self.settings)}
        bounds = [graph.input(f"<bound {i}>") for i in range(2 * n * bool(self.limits))]
        memory = [graph.input(f"<memory {i}>") for i in range(n * rule.per_variable + rule.per_run)]
        shared = memory[n * rule.per_variable :]
        updates = {state: state for state in (*variables, *memory)}
        for i, (x, slope) in enumerate(zip(variables, derivatives.gradient_nodes(), strict=True)):
            own = [*memory[i : n * rule.per_variable : n], *shared]
            # Behind a copy, the slope is not tidied together with the rule, which would change its last bit.
            change, *remembered = rule.update(settings, slope.call("copy"), *own)
            updates[x] = (x - change).clip(bounds[i], bounds[n + i]) if bounds else x - change
            updates.update(zip(own, remembered, strict=True))
        updates[variables[0]] += signal
        updates = {state: graph.lower(update) for state, update in updates.items()}
        # With the slopes first, nothing reads x after its update.
        operands = schedule([*map(graph.lower, [*derivatives.gradient_nodes(), signal]), *updates.values()])
        constants = [node for node in operands if node.op == "constant"]
        loop = Loop(updates, [*settings.values(), *bounds, *derivatives.compiled.data, *constants], operands)
        derivatives.compiled.program_bytes += 2000 + 150 * len(constants) + 12 * len(operands)
        return loop, [np.array(node.param) for node in constants]


def quickest(stepper: Stepper, steps: int) -> Stepper:
    """An unrolled stepper in place of this one, if its problem fits one program and gains by that."""
    if steps < FEWEST_STEPS:
        return stepper
    derivatives = _scalarised(stepper.derivatives)
    if not derivatives:
        return stepper
    try:
        unrolled = Unrolled(derivatives, stepper)
    except TooLargeError:
        return stepper
    # Arrays written out have many lanes, and each lane repeats the work on all their elements.
    seconds = unrolled.step_seconds or 0.0
    calls = len(stepper.derivatives.compiled.nodes)
    ordinary = STEP_SECONDS + calls * CALL_SECONDS + seconds / lanes_for(len(stepper.state))
    return unrolled if seconds < ordinary else stepper


def _scalarised(derivatives: Derivatives) -> Derivatives | None:
    """The same function of scalars alone, with the same bits in any batch; None if that is too long."""
    given = derivatives.compiled
    only_scalars = given.memo("only scalars", _has_only_scalars, given)
    compiled = given if only_scalars else given.memo("scalarised", _written_out, given)
    if compiled is None:
        return None
    data = [np.array(number) for array in derivatives.evaluator.data for number in array.flat]
    return Derivatives(Evaluator(compiled, data, always_fused=True), derivatives.sign, derivatives.guarded)


def _has_only_scalars(compiled: Compiled) -> bool:
    nodes = compiled.nodes
    return compiled.all_scalars and len(nodes) <= MAX_SCALARISED_NODES and not any(node.shape for node in nodes)


def _written_out(compiled: Compiled) -> Compiled | None:
    inputs = [*compiled.variables, *compiled.data]
    if max(element_count(compiled.root), sum(node.size for node in inputs)) > MAX_SCALARISED_NODES:
        return None
    graph = compiled.root.graph
    elements = {
        node: [graph.input(f"{node.param}[{i}]") for i in range(node.size)] if node.shape else [node] for node in inputs
    }
    root = scalarise(compiled.root, elements)
    if root is None:
        return None
    variables, data = ([e for node in nodes for e in elements[node]] for nodes in (compiled.variables, compiled.data))
    layout = Layout([node.param for node in variables], [()] * len(variables), "list")
    return Compiled(compiled.source, root, variables, data, layout, {})
