"""Random formulas and data. Structure varies as well as constants, so that no cache can know the next one.

Each objective has one minimum and no sensitive path, so that different programs must agree on the answer.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.notation import NUMPY, compile_formula

# Smooth everywhere, with a second derivative no lower than -2.
BUMPS = (
    *("sin({})", "cos({})", "tanh({})", "atan({})", "exp(-({})**2)", "log(1 + ({})**2)"),
    *("sqrt(1 + ({})**2)", "1/(1 + ({})**2)", "({})**2", "({})**4/50"),
)
ONE_VARIABLE = ("{k}*x", "x - {k}", "{k}*x + {c}", "{k}*x**2 - {c}", "x/(1 + {k}*x**2)")
TWO_VARIABLES = (
    "{k}*x",
    "{k}*y",
    "x - {k}",
    "y + {k}",
    "{k}*x + {c}*y",
    "{k}*x - {c}*y",
    "{k}*(x - y) + {c}",
)
NEIGHBOURS = ("x[1:] - {k}*x[:-1]", "{k}*x[2:] + {c}*x[:-2]", "{k}*(x[1:] - x[:-1]) + {c}", "x - {k}")
# Two parameters each, and unlike enough for the data to tell the parts apart.
TRENDS = ("a*exp(-b*t)", "a/(1 + b*t)", "a*t/(b + t)", "a*tanh(b*t)", "a*exp(-b*t**2)", "a/(1 + b*t**2)")
PEAKS = ("c*exp(-d*(t - {m})**2)", "c/(1 + d*(t - {m})**2)", "c*(t - {m})*exp(-d*(t - {m})**2)", "c*sin(d*t)")
LOGISTIC_LOSSES = (
    "log(1 + exp(z)) - y*z",
    "(1 - y)*z + log(1 + exp(-z))",
    "log(1 + exp((1 - 2*y)*z))",
    "{k}*y*log(1 + exp(-z)) + (1 - y)*log(1 + exp(z))",
    "log(1 + exp(z)) - (0.9*y + {k}/10)*z",
)
ACTIVATIONS = ("tanh({k}*u)", "1/(1 + exp(-4*{k}*u))", "log(1 + exp({k}*u))", "u/sqrt(1 + {k}*u**2)", "atan({k}*u)")


def _number(random: Generator, low: float, high: float) -> float:
    return round(random.uniform(low, high), 4)


def _pick(random: Generator, templates: tuple[str, ...]) -> str:
    constants = {"k": _number(random, 0.3, 0.9), "c": _number(random, 0.3, 0.9), "m": _number(random, 4, 6)}
    return random.choice(templates).format(**constants)


def bump(random: Generator, arguments: tuple[str, ...]) -> str:
    return f"{_number(random, 0.05, 0.2)}*{random.choice(BUMPS).format(_pick(random, arguments))}"


def curve(random: Generator) -> str:
    first, second, third = (bump(random, ONE_VARIABLE) for _ in range(3))
    return f"{first} {random.choice(['+', '-', '*'])} {second} + {_pick(random, ('x', 'x**2', 'x**3'))}*{third}"


def bowl(random: Generator) -> str:
    """Two variables. The squares curve more than the bumps can undo, so it is convex."""
    squares = (f"{_number(random, 1, 2)}*({name} - {_number(random, 0.2, 1)})**2" for name in "xy")
    return " + ".join([*squares, bump(random, TWO_VARIABLES), bump(random, TWO_VARIABLES)])


def chain(random: Generator) -> str:
    """A vector `x` of any length, with neighbours coupled; convex for the same reason as the bowl."""
    terms = (
        f"{_number(random, 1, 2)}*(x - {_number(random, 0.2, 1)})**2",
        *(bump(random, NEIGHBOURS) for _ in "12"),
    )
    return " + ".join(f"sum({term})" for term in terms)


def curve_fit(random: Generator, rows: int) -> dict[str, Any]:
    """Five parameters, from a start up to 10% off: any further and a sine's frequency has other minima."""
    known_background = bump(random, ("{k}*t/5", "t/5 - {k}", "{k}*t/5 + {c}"))
    model = f"{_pick(random, TRENDS)} + {_pick(random, PEAKS)} + offset + {known_background}"
    truth = {name: _number(random, 1, 2) for name in ("a", "b", "c", "d", "offset")}
    t = np.linspace(0, 10, rows)
    y = compile_formula(model, NUMPY)(truth | {"t": t}) + random.normal(0, 0.05, rows)
    return {
        "function": f"sum((y - ({model}))**2)",
        "data": {"t": t.round(6), "y": y.round(6)},
        "init_x": {name: value * _number(random, 0.9, 1.1) for name, value in truth.items()},
        "history_every": 0,
    }


def logistic_regression(random: Generator, rows: int, columns: int) -> dict[str, Any]:
    features = random.normal(size=(rows, columns)).round(4)
    labels = features @ random.normal(0, 0.5, columns) + 0.3 > random.logistic(size=rows)
    penalty = f"({_number(random, 0.5, 1)}*w**2 + {bump(random, ('{k}*w', 'w - {k}', '{k}*w + {c}'))})/1000"
    return {
        "function": f"z = X @ w + b; mean({_pick(random, LOGISTIC_LOSSES)}) + sum({penalty})",
        "data": {"X": features, "y": labels.astype(int)},
        "init_x": {"w": np.zeros(columns), "b": 0},
        "history_every": 0,
    }


def digits_network(random: Generator, rows: int) -> dict[str, Any]:
    """A 64-50-10 network on the first rows of scikit-learn's digits."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    layers = f"u = X @ W1 + b1; z = ({_pick(random, ACTIVATIONS)}) @ W2 + b2"
    weights = {"W1": random.normal(0, 0.1, (64, 50)).round(4), "W2": random.normal(0, 0.1, (50, 10)).round(4)}
    return {
        "function": f"{layers}; mean(log(sum(exp(z), axis=1)) - sum(Y*z, axis=1))",
        "data": {"X": images[:rows] / 16, "Y": np.eye(10, dtype=int)[labels[:rows]]},
        "init_x": weights | {"b1": np.zeros(50), "b2": np.zeros(10)},
    }
