"""SymEngine: parse, differentiate and `Lambdify`, with a NumPy loop or SciPy on top."""

from functools import lru_cache

import numpy as np
import symengine

from benchmarks.peers import messages
from benchmarks.peers.messages import Answer, DerivativeRequest, DescentRequest, GradientRequest
from benchmarks.peers.quasi_newton import run_lbfgs
from benchmarks.peers.update_rules import RULES


@lru_cache
def _compile(text: str, names: tuple[str, ...]) -> symengine.Lambdify:
    """Gives the value, then each partial. The LLVM backend takes longer to compile than these jobs to run."""
    formula, symbols = symengine.sympify(text), [symengine.Symbol(name) for name in names]
    return symengine.Lambdify(symbols, [formula, *map(formula.diff, symbols)], backend="lambda")


def _evaluate(compiled: symengine.Lambdify, x: np.ndarray) -> tuple[float, np.ndarray]:
    results = np.empty(1 + len(x))
    compiled.unsafe_real(x, results)
    return results[0], results[1:]


def derivative(request: DerivativeRequest) -> Answer:
    compiled = _compile(request.function, ("x",))
    if isinstance(request.at, float):
        value, (slope,) = _evaluate(compiled, np.array([request.at]))
        return messages.derivative_answer(request.at, value, slope)
    at = np.array(request.at)
    return messages.derivative_answer(at, *np.ascontiguousarray(compiled(at).reshape(-1, 2).T))


def gradient(request: GradientRequest) -> Answer:
    compiled = _compile(request.function, tuple(request.at))
    value, partials = _evaluate(compiled, np.array(list(request.at.values())))
    return {"value": value, "gradient": dict(zip(request.at, partials.tolist(), strict=True))}


def descend(request: DescentRequest) -> Answer:
    compiled, rule = _compile(request.function, request.layout.names), RULES[request.optimizer]
    state, rate = rule.first_state(request.start()), request.lr
    points, results = [], np.empty((request.step_num + 1, 1 + request.layout.size))
    for row in results:
        points.append(state[0])
        compiled.unsafe_real(state[0], row)
        state = rule.step(state, row[1:], rate, np.sqrt)
    return messages.path_answer(request.layout, np.array(points).T, results[:, 0], results[:, 1:].T)


def minimize(request: DescentRequest) -> Answer:
    compiled = _compile(request.function, request.layout.names)
    return run_lbfgs(request, lambda x: _evaluate(compiled, x))
