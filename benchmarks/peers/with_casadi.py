"""CasADi: one step as a function, repeated by `mapaccum` or `fold`, and over rates by `map`."""

from functools import lru_cache

import casadi
import numpy as np

from benchmarks.layout import Layout
from benchmarks.notation import compile_formula, vocabulary
from benchmarks.peers import messages
from benchmarks.peers.messages import Answer, DescentRequest
from benchmarks.peers.update_rules import RULES

FUNCTIONS = vocabulary(casadi) | {"sum": casadi.sum1}
# Scalar graphs run faster, but their size grows with the number of variables; matrix graphs' does not.
MAX_SCALAR_VARIABLES = 100
STATE_ONLY, POINT_ONLY, STATE_AND_POINT = slice(1), slice(1, None), slice(None)


@lru_cache
def _step(text: str, layout: Layout, optimizer: str) -> tuple[list, list]:
    """From a state and a rate to the next state, then the present x, value and gradient."""
    symbols, rule = casadi.SX if layout.size <= MAX_SCALAR_VARIABLES else casadi.MX, RULES[optimizer]
    state = [symbols.sym("state", layout.size) for _ in range(1 + rule.memories)]
    x, rate = state[0], symbols.sym("rate")
    value = compile_formula(text, FUNCTIONS)(layout.split(x))
    gradient = casadi.gradient(value, x)
    following = casadi.vertcat(*rule.step(tuple(state), gradient, rate, casadi.sqrt))
    return [casadi.vertcat(*state), rate], [following, x, value, gradient]


def _function(text: str, layout: Layout, optimizer: str, wanted: slice) -> casadi.Function:
    inputs, outputs = _step(text, layout, optimizer)
    return casadi.Function("step", inputs, outputs[wanted], {"cse": True})


@lru_cache
def _with_history(text: str, layout: Layout, optimizer: str, steps: int) -> casadi.Function:
    return _function(text, layout, optimizer, STATE_AND_POINT).mapaccum(steps + 1)


@lru_cache
def _advance_and_report(text: str, layout: Layout, optimizer: str, steps: int, runs: int) -> list[casadi.Function]:
    advance, report = (_function(text, layout, optimizer, wanted) for wanted in (STATE_ONLY, POINT_ONLY))
    return [advance.fold(steps).map(runs), report.map(runs)] if runs else [advance, report]


def _call(function: casadi.Function, *arguments: np.ndarray) -> list[np.ndarray]:
    """Calls through buffers, since converting to and from CasADi's own matrices costs more than the run."""
    results = [np.empty(function.size_out(index)[::-1]) for index in range(function.n_out())]
    buffer, evaluate = function.buffer()
    for index, argument in enumerate(arguments):
        buffer.set_arg(index, memoryview(argument))
    for index, result in enumerate(results):
        buffer.set_res(index, memoryview(result))
    evaluate()
    return results


def _first_state(request: DescentRequest) -> np.ndarray:
    return np.concatenate(RULES[request.optimizer].first_state(request.start()))


def descend(request: DescentRequest) -> Answer:
    key, state = (
        (request.function, request.layout, request.optimizer, request.step_num),
        _first_state(request),
    )
    rates = np.full(request.step_num + 1, request.lr)
    if request.history_every:
        _, points, values, gradients = _call(_with_history(*key), state, rates)
        return messages.path_answer(request.layout, points.T, values.ravel(), gradients.T)
    # On a long vector, building a `fold` takes far longer than looping here.
    advance, report = _advance_and_report(*key, 0)
    buffer, evaluate = advance.buffer()
    following = np.empty_like(state)
    buffer.set_arg(0, memoryview(state))
    buffer.set_arg(1, memoryview(rates))
    buffer.set_res(0, memoryview(following))
    for _ in range(request.step_num):
        evaluate()
        state[:] = following
    x, value, gradient = _call(report, state, rates)
    return messages.point_answer(request.layout, request.step_num, x[0], value.item(), gradient[0])


def sweep(request: DescentRequest) -> Answer:
    steps, rates = request.step_num, request.rates()
    advance, report = _advance_and_report(request.function, request.layout, request.optimizer, steps, len(rates))
    (states,) = _call(advance, np.tile(_first_state(request), len(rates)), np.repeat(rates, steps))
    points, values, gradients = _call(report, states, rates)
    return messages.sweep_answer(request, points, values.ravel(), gradients)
