"""JAX: each request is one jitted call, with `scan` over steps and `vmap` over points and rates."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.layout import Layout
from benchmarks.notation import compile_formula, vocabulary
from benchmarks.peers import messages
from benchmarks.peers.messages import Answer, DerivativeRequest, DescentRequest
from benchmarks.peers.quasi_newton import run_lbfgs
from benchmarks.peers.update_rules import RULES, State

jax.config.update("jax_enable_x64", True)
# Every result is needed at once, so handing the call to another thread only adds latency.
jax.config.update("jax_cpu_enable_async_dispatch", False)
FUNCTIONS = vocabulary(jnp)


@lru_cache
def _slopes(text: str) -> Callable:
    formula = compile_formula(text, FUNCTIONS)
    return jax.jit(jax.vmap(jax.value_and_grad(lambda x: formula({"x": x}))))


@lru_cache
def _objective(text: str, layout: Layout) -> Callable:
    formula = compile_formula(text, FUNCTIONS)
    return jax.jit(jax.value_and_grad(lambda x, data: formula(layout.split(x) | data)))


@lru_cache
def _loop(text: str, layout: Layout, optimizer: str, steps: int, history: bool, many_rates: bool) -> Callable:
    objective, rule = _objective(text, layout), RULES[optimizer]

    def run(start: jax.Array, rate: jax.Array, data: dict[str, jax.Array]) -> tuple[jax.Array, ...]:
        def step(state: State, _: None) -> tuple[State, Any]:
            value, gradient = objective(state[0], data)
            return rule.step(state, gradient, rate, jnp.sqrt), (
                state[0],
                value,
                gradient,
            ) if history else None

        if history:
            return jax.lax.scan(step, rule.first_state(start), length=steps + 1)[1]
        x = jax.lax.scan(step, rule.first_state(start), length=steps)[0][0]
        return x, *objective(x, data)

    return jax.jit(jax.vmap(run, in_axes=(None, 0, None)) if many_rates else run)


@lru_cache
def _training(text: str, optimizer: str, steps: int) -> Callable:
    """Each array of weights keeps its own state, which is quicker than slicing a flat vector."""
    formula, rule = compile_formula(text, FUNCTIONS), RULES[optimizer]
    objective = jax.value_and_grad(lambda point, data: formula(point | data))

    def run(start: dict[str, jax.Array], rate: jax.Array, batches: dict[str, jax.Array]) -> tuple[Any, ...]:
        def step(index: jax.Array, states: dict[str, State]) -> dict[str, State]:
            batch = {name: array[index % len(array)] for name, array in batches.items()}
            _, slopes = objective({name: state[0] for name, state in states.items()}, batch)
            return {name: rule.step(state, slopes[name], rate, jnp.sqrt) for name, state in states.items()}

        states = jax.lax.fori_loop(0, steps, step, {name: rule.first_state(x) for name, x in start.items()})
        point = {name: state[0] for name, state in states.items()}
        return point, *objective(point, {name: array.reshape(-1, *array.shape[2:]) for name, array in batches.items()})

    return jax.jit(run)


def train(request: DescentRequest) -> Answer:
    layout, loop = request.layout, _training(request.function, request.optimizer, request.step_num)
    point, value, gradient = loop(layout.split(request.start()), request.lr, request.batches())
    return messages.point_answer(layout, request.step_num, layout.flatten(point), value, layout.flatten(gradient))


def _run(request: DescentRequest, rates: Any) -> list[np.ndarray]:
    settings = request.optimizer, request.step_num, bool(request.history_every), bool(request.runs)
    loop = _loop(request.function, request.layout, *settings)
    return [np.asarray(part) for part in loop(request.start(), rates, request.arrays())]


def derivative(request: DerivativeRequest) -> Answer:
    at = np.array(request.at)
    return messages.derivative_answer(at, *map(np.asarray, _slopes(request.function)(at)))


def descend(request: DescentRequest) -> Answer:
    x, value, gradient = _run(request, request.lr)
    if request.history_every:
        return messages.path_answer(request.layout, x.T, value, gradient.T)
    return messages.point_answer(request.layout, request.step_num, x, value, gradient)


def sweep(request: DescentRequest) -> Answer:
    return messages.sweep_answer(request, *_run(request, request.rates()))


def minimize(request: DescentRequest) -> Answer:
    objective, data = _objective(request.function, request.layout), jax.device_put(request.arrays())
    return run_lbfgs(request, lambda x: tuple(map(np.asarray, objective(x, data))))
