"""The fixed-step update rules, as `torch.optim` defines them.

Each is plain arithmetic: given arrays it takes a step, and given graph nodes it yields the step as a graph.
A rule takes the settings, the gradient, and its memory, which starts at zero. It returns what to subtract
from x, and the new memory.
"""

from typing import Any

from service.kernels.stepping import Rule, Settings

Update = tuple[Any, ...]


def gd(s: Settings, g: Any) -> Update:
    return (s["lr"] * g,)


def momentum(s: Settings, g: Any, velocity: Any) -> Update:
    velocity = s["momentum"] * velocity + g
    return s["lr"] * velocity, velocity


def nesterov(s: Settings, g: Any, velocity: Any) -> Update:
    """Sutskever's form, which needs the gradient at x alone."""
    velocity = s["momentum"] * velocity + g
    return s["lr"] * (g + s["momentum"] * velocity), velocity


def adagrad(s: Settings, g: Any, squares: Any) -> Update:
    squares = squares + g * g
    return s["lr"] * g / (squares**0.5 + s["eps"]), squares


def rmsprop(s: Settings, g: Any, squares: Any) -> Update:
    """`eps` stands outside the root; TensorFlow has it inside."""
    squares = s["decay"] * squares + (1 - s["decay"]) * (g * g)
    return s["lr"] * g / (squares**0.5 + s["eps"]), squares


def adam(s: Settings, g: Any, m: Any, v: Any, weight1: Any, weight2: Any) -> Update:
    """Kingma and Ba (2015). The weights are their 1 - beta**t, kept as running averages of 1."""
    beta1, beta2 = s["beta1"], s["beta2"]
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * (g * g)
    weight1 = beta1 * weight1 + (1 - beta1)
    weight2 = beta2 * weight2 + (1 - beta2)
    return s["lr"] / weight1 * m / ((v / weight2) ** 0.5 + s["eps"]), m, v, weight1, weight2


RULES = {
    "gd": Rule(gd),
    "momentum": Rule(momentum, options={"momentum": 0.9}, per_variable=("velocity",)),
    "nesterov": Rule(nesterov, options={"momentum": 0.9}, per_variable=("velocity",)),
    "adagrad": Rule(adagrad, options={"eps": 1e-10}, per_variable=("squares",), never_negative=("squares",)),
    "rmsprop": Rule(
        rmsprop, options={"decay": 0.99, "eps": 1e-8}, per_variable=("squares",), never_negative=("squares",)
    ),
    "adam": Rule(
        adam,
        0.001,
        {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8},
        per_variable=("m", "v"),
        per_run=("weight1", "weight2"),
        never_negative=("v", "weight1", "weight2"),
    ),
    "newton": Rule(gd, 1.0, second_order=True),
}
