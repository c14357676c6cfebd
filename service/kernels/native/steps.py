"""Fixed steps in machine code: the gradient and the update rule, as one graph that a kernel repeats."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from service import budget
from service.arrays import Array, Shape
from service.formula.graph import Node
from service.kernels.derivatives import Derivatives
from service.kernels.fusion import schedule
from service.kernels.native import costs, kernel
from service.kernels.native.kernel import Call, Kernel
from service.kernels.native.lowering import Port
from service.kernels.native.threaded import aligned
from service.kernels.stepping import Stepper, Stretch

# Fewer steps never repay compiling.
MIN_STEPS = 20
# What a step through numexpr costs beside its arithmetic: once, and for each operation of a formula over arrays.
STEP_SECONDS, CALL_SECONDS = 6e-6, 1e-6


class _Graph(NamedTuple):
    inputs: list[Port]  # the state, the rate, the options, the bounds, and each array of a mini-batch
    outputs: list[Port]  # the next state, the value and the gradient


@dataclass
class NativeStepper(Stepper):
    """A formula that has no machine code, or whose run is too short to repay it, takes ordinary steps."""

    planned_steps: int
    _calls: dict[Derivatives, Call | None] = field(default_factory=dict)

    def has_kernel(self) -> bool:
        return not self.training.minibatches and bool(self._call(self.derivatives, ()))

    def _call(self, derivatives: Derivatives, batched_data: tuple[int, ...]) -> Call | None:
        if derivatives not in self._calls:
            runs = self.state.shape[1]
            made = self._kernel(derivatives, batched_data, runs)
            planned = self.planned_steps * runs
            self._calls[derivatives] = Call(made, derivatives.evaluator.data, planned) if made else None
        return self._calls[derivatives]

    def run(self, stretch: Stretch, state: Array, record: bool) -> tuple[Array, Array, Array]:
        count, derivatives, rates, rows = stretch
        (size, runs), n = state.shape, derivatives.size
        call = self._call(derivatives, tuple(rows))
        if not call:
            return super().run(stretch, state, record)
        in_lanes = call.kernel.in_lanes

        def empty(*shape: int, make: Callable[[Shape], Array] = np.empty) -> Array:
            """The axis of runs comes last; unless they go in lanes, each has memory of its own."""
            return make((*shape, runs)) if in_lanes else make((runs, *shape)).transpose(1, 2, 0)

        states, gradients = empty(count + 1 if record else 2, size, make=aligned), empty(count if record else 1, n)
        values, steps, options = empty(count, 1), empty(len(rates), 1), empty(1, len(self.rule.options))
        states[0], steps[:, 0] = state, rates
        for position, name in enumerate(self.rule.options):
            options[0, position] = self.settings[name]
        before, after = (states[:-1], states[1:]) if record else (states, states[::-1])
        shared = [np.concatenate(self.limits or [np.empty(0)])[None], *rows.values()]
        for run in [slice(None)] if in_lanes else range(runs):
            budget.check()
            own = [array[..., run] for array in (before, steps, options, after, values, gradients)]
            call([*own[:3], *shared, *own[3:]], count, runs if in_lanes else 1)
        return states if record else states[count % 2, None], values[:, 0], gradients

    def _kernel(self, derivatives: Derivatives, batched_data: tuple[int, ...], runs: int) -> Kernel | None:
        compiled, evaluator = derivatives.compiled, derivatives.evaluator
        steps = math.inf if self.training.may_be_split else self.planned_steps
        if steps < MIN_STEPS or not derivatives.symbolic:
            return None
        # A short run of scalars would notice the time that the estimate takes; its step has a few dozen operations.
        is_short = steps * runs * STEP_SECONDS < 2 * costs.BUILD_SECONDS
        if compiled.all_scalars and is_short and not evaluator.steps_in_lanes:
            return None
        moving = [compiled.data[position] for position in batched_data]
        fixed = [*set(compiled.data).difference(moving)]
        key = (derivatives.sign, derivatives.guarded, batched_data)
        outputs = _lowered(derivatives)
        cost = compiled.memo(("step cost", key), lambda: costs.estimate(schedule(outputs), len(outputs), fixed))
        calls = 0 if compiled.all_scalars else cost.operations
        saved = STEP_SECONDS + calls * CALL_SECONDS + cost.elements * runs * costs.SAVED_SECONDS
        if (steps * saved < cost.build_seconds and not evaluator.steps_in_lanes) or not cost.fits:
            return None

        def build(in_lanes: bool) -> Kernel | None:
            step = self._graph(derivatives, moving)
            operands = schedule([node for port in step.outputs for node in port.nodes])
            return kernel.build(compiled, step.inputs, step.outputs, operands, in_lanes)

        # A run that follows a sweep, such as the trial of a suggested rate, shares its kernel.
        wide = evaluator.steps_in_lanes or (runs >= costs.MIN_LANES and cost.widest <= costs.MAX_LANE_ARRAY)
        for in_lanes in (True, False) if wide else (False,):
            if made := compiled.memo(("steps", key, self.rule.update, bool(self.limits), in_lanes), build, in_lanes):
                evaluator.steps_in_lanes = in_lanes
                return made
        return None

    def _graph(self, derivatives: Derivatives, moving: list[Node]) -> _Graph:
        rule, graph, variables = self.rule, derivatives.root.graph, derivatives.compiled.variables

        def shaped_like_x(part: str) -> list[Node]:
            return [graph.input(f"<{part} of {node.param}>", node.shape) for node in variables]

        settings = {name: graph.input(f"<{name}>") for name in ("lr", *rule.options)}
        memory = [shaped_like_x(part) for part in rule.per_variable]
        shared = [graph.input(f"<{part}>") for part in rule.per_run]
        low, high = (shaped_like_x(side) if self.limits else [] for side in ("low", "high"))
        value, *gradient = _lowered(derivatives)
        updates: dict[Node, Node] = {}
        for i, (x, slope) in enumerate(zip(variables, gradient, strict=True)):
            own = [*[part[i] for part in memory], *shared]
            # Behind a copy, the slope is not tidied together with the rule, which would change its last bit.
            change, *remembered = rule.update(settings, slope.call("copy"), *own)
            updates[x] = (x - change).clip(low[i], high[i]) if self.limits else x - change
            updates.update(zip(own, remembered, strict=True))
        state = [*variables, *[node for part in memory for node in part], *shared]
        rate, *options = settings.values()
        inputs = [Port(state, True, True), Port([rate], True, True), Port(options, True), Port(low + high)]
        outputs = [graph.lower(updates[node]) for node in state], [value], gradient
        return _Graph(
            inputs + [Port([node], moving=True) for node in moving], [Port(nodes, True, True) for nodes in outputs]
        )


def _lowered(derivatives: Derivatives) -> list[Node]:
    return list(map(derivatives.root.graph.lower, [derivatives.root, *derivatives.gradient_nodes()]))
