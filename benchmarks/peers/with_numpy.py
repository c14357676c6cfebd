"""NumPy and SciPy: whole-array arithmetic, `least_squares` for fits and L-BFGS-B for linear models.

NumPy cannot differentiate, so SymEngine derives the element-wise parts, and the chain rule through sums
and matrix products is written by hand. This peer therefore accepts only the three forms of model below.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.optimize
import symengine

from benchmarks.notation import NUMPY, compile_formula
from benchmarks.peers import messages
from benchmarks.peers.messages import Answer, DerivativeRequest, DescentRequest
from benchmarks.peers.quasi_newton import run_lbfgs
from benchmarks.peers.update_rules import RULES

SUM_OF_SQUARES = re.compile(r"sum\(\((?P<residual>.*)\)\*\*2\)")
LINEAR_MODEL = re.compile(r"z = X @ w \+ b; mean\((?P<loss>.*)\) \+ sum\((?P<penalty>.*)\)")
NETWORK = re.compile(
    r"u = X @ W1 \+ b1; z = \((?P<activation>.*)\) @ W2 \+ b2; "
    r"mean\(log\(sum\(exp\(z\), axis=1\)\) - sum\(Y\*z, axis=1\)\)"
)
# NumPy's power is slow except for squares, above all on negative numbers.
SMALL_POWER = re.compile(r"\b(\w+)\*\*([34])\b(?!\.)")


@lru_cache
def _compile(text: str, names: tuple[str, ...] = (), with_value: bool = True) -> Callable:
    """Gives the value, then the partial for each name, computing what they share only once."""
    formula = symengine.sympify(text)
    results = [formula] * with_value + [formula.diff(symengine.Symbol(name)) for name in names]
    bases = {power.args[0] for result in results for power in result.atoms(symengine.Pow) if power.args[1] in (3, 4)}
    shared, results = symengine.cse([*results, *bases])
    definitions = "".join(f"{name} = {part}; " for name, part in shared)
    source = f"{definitions}({', '.join(map(str, results[: len(results) - len(bases)]))},)"
    source = SMALL_POWER.sub(lambda power: f"({'*'.join([power[1]] * int(power[2]))})", source)
    return compile_formula(source, NUMPY)


def derivative(request: DerivativeRequest) -> Answer:
    at = np.array(request.at)
    return messages.derivative_answer(at, *_compile(request.function, ("x",))({"x": at}))


def sweep(request: DescentRequest) -> Answer:
    layout, rule, rates = request.layout, RULES[request.optimizer], request.rates()
    partials = _compile(request.function, layout.names, with_value=False)
    state = rule.first_state(np.repeat(request.start()[:, None], len(rates), axis=1))
    for _ in range(request.step_num):
        state = rule.step(state, np.array(partials(layout.split(state[0]))), rates, np.sqrt)
    last = layout.split(state[0])
    (values,) = _compile(request.function)(last)
    return messages.sweep_answer(request, state[0].T, values, np.array(partials(last)).T)


def train(request: DescentRequest) -> Answer:
    """A two-layer network, by backpropagation into one flat gradient."""
    layout, rule, batches = request.layout, RULES[request.optimizer], request.batches()
    activation = _compile(NETWORK.fullmatch(request.function)["activation"], ("u",))
    gradient = np.empty(layout.size)
    slopes = layout.split(gradient)

    def backpropagate(x: np.ndarray, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        point = layout.split(x)
        hidden, steepness = activation({"u": images @ point["W1"] + point["b1"]})
        z = hidden @ point["W2"] + point["b2"]
        shares = np.exp(z - z.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        errors = (shares - labels) / len(labels)
        back = errors @ point["W2"].T * steepness
        for layer, inputs, deltas in ("1", images, back), ("2", hidden, errors):
            np.matmul(inputs.T, deltas, out=slopes["W" + layer])
            deltas.sum(axis=0, out=slopes["b" + layer])
        return shares

    state, images, labels = rule.first_state(request.start()), batches["X"], batches["Y"]
    for step in range(request.step_num):
        backpropagate(state[0], images[step % len(images)], labels[step % len(images)])
        state = rule.step(state, gradient, request.lr, np.sqrt)
    images, labels = (array.reshape(-1, array.shape[-1]) for array in (images, labels))
    value = -np.log((backpropagate(state[0], images, labels) * labels).sum(axis=1)).mean()
    return messages.point_answer(layout, request.step_num, state[0], value, gradient)


def minimize(request: DescentRequest) -> Answer:
    if fit := SUM_OF_SQUARES.fullmatch(request.function):
        return _fit_curve(request, fit["residual"])
    if model := LINEAR_MODEL.fullmatch(request.function):
        return _fit_linear_model(request, model["loss"], model["penalty"])
    raise ValueError("neither a sum of squares nor a linear model")


def _fit_curve(request: DescentRequest, residual_text: str) -> Answer:
    layout, data = request.layout, request.arrays()
    residual, partials = _compile(residual_text), _compile(residual_text, layout.names, with_value=False)
    result = scipy.optimize.least_squares(
        lambda x: residual(layout.split(x) | data)[0],
        request.start(),
        jac=lambda x: np.array(np.broadcast_arrays(*partials(layout.split(x) | data))).T,
        method="lm",
    )
    return messages.point_answer(layout, result.nfev, result.x, 2 * result.cost, 2 * result.grad)


def _fit_linear_model(request: DescentRequest, loss_text: str, penalty_text: str) -> Answer:
    layout, data = request.layout, request.arrays()
    loss, penalty, features = _compile(loss_text, ("z",)), _compile(penalty_text, ("w",)), data["X"]

    def value_and_gradient(x: np.ndarray) -> tuple[Any, np.ndarray]:
        point = layout.split(x)
        losses, slopes = loss(data | {"z": features @ point["w"] + point["b"]})
        penalties, pulls = penalty(point)
        gradient = {"w": slopes @ features / len(slopes) + pulls, "b": slopes.mean()}
        return losses.mean() + penalties.sum(), layout.flatten(gradient)

    return run_lbfgs(request, value_and_gradient)
