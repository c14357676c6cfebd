"""Seeded requests shaped like people's: offsets up to 1e9, minima at 0, scales 1e6 apart, dates, conditions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

BOWLS = ["U**2", "U**2", "U**2", "U**4 + U**2", "U**4", "log(1 + U**2)", "sqrt(1 + U**2)", "exp(U) - U", "abs(U)"]
BOWLS += ["-exp(-U**2)", "1 - cos(U)", "(U**2 - 1)**2"]
SLOPES = ["exp(-U)", "U**3", "tanh(U)", "U", "-U**2", "log(1 + exp(U))", "exp(-U**2)"]
COUPLINGS = ["(A - B)**2", "(A + 2*B)**2", "10*(B - A**2)**2", "(A*B)**2", "abs(A - B)"]
REGIONS = ["A + B >= 1", "2*A + B >= 1.5", "A**2 + B**2 >= 1", "A >= 0.5", "A*B >= 0.5", "A + B >= -1"]
OPTIMIZERS = ["gd", "gd", "gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "newton"]


@dataclass
class Everyday:
    kind: str
    request: dict[str, Any]
    # A judge moves x by these columns; a move of length 1 changes the function by about its own size.
    axes: np.ndarray
    # The least change of the value that counts.
    slight: float
    data: dict[str, Any] = field(default_factory=dict)


def draw(seed: int) -> Everyday:
    random = np.random.default_rng(seed)
    return [_terms, _terms, _terms, _dates][seed % 4](random)


def _pick(random: Generator, options: list[Any]) -> Any:
    return options[random.integers(len(options))]


def _terms(random: Generator) -> Everyday:
    """A function of order 1 in natural variables, written in variables with offsets and units."""
    kind = _pick(random, ["bowl", "bowl", "bowl", "slope", "condition"])
    n = int(random.integers(2 if kind == "condition" else 1, 5))
    centres = np.array([_pick(random, [0, 0, 0, 1, -37.5, 2000, 1e6, 1.7e9]) for _ in range(n)])
    units = np.maximum([_pick(random, [1, 1, 1e-3, 1e3, 60]) for _ in range(n)], np.abs(centres) / 1.7e9)
    weights = [_pick(random, [1, 1, 1, 1e-3, 1e3]) for _ in range(n)]
    shapes = [_pick(random, SLOPES if kind == "slope" and i == 0 else BOWLS) for i in range(n)]
    terms = [
        f"{weight}*({shape.replace('U', f'u{i}')})"
        for i, (weight, shape) in enumerate(zip(weights, shapes, strict=True))
    ]
    if n > 1 and random.random() < 0.5:
        terms.append(_pick(random, COUPLINGS).replace("A", f"u{n - 2}").replace("B", f"u{n - 1}"))
    text = " + ".join([*terms, str(_pick(random, [0, 0, 5, 1000]))])
    # Some variables start on their minimum.
    natural = random.uniform(-3, 3, n).round(2) * (random.random(n) > 0.2)
    if kind == "condition":
        region = _pick(random, REGIONS).replace("A", "u0").replace("B", "u1")
        text = _pick(random, [f"where({region}, {text}, 1e9)", f"({text} - 1e5)*({region})", f"{text} - 50*({region})"])
        natural[:2] = random.uniform(1, 3, 2).round(2)
    definitions = "".join(f"u{i} = (x{i} - {centres[i]})/{units[i]}; " for i in range(n))
    start = centres + units * natural
    request: dict[str, Any] = {"function": definitions + text, "init_x": {f"x{i}": start[i] for i in range(n)}}
    if random.random() < 0.15:
        request["bounds"] = {"x0": [start[0] - units[0] * random.uniform(0, 2), None]}
    if random.random() < 0.55:
        request |= _fixed_steps(random, float((np.array(weights) / units**2).max()), float(units.min()))
    return Everyday(kind, request, np.diag(units), 1e-9 * min(weights))


def _fixed_steps(random: Generator, curvature: float, unit: float) -> dict[str, Any]:
    optimizer = _pick(random, OPTIMIZERS)
    natural = {"newton": 1.0, "adagrad": unit, "rmsprop": unit / 10, "adam": unit / 10}.get(optimizer, 0.3 / curvature)
    rate = float(f"{natural * _pick(random, [1, 1, 1, 0.3, 0.1, 1e-3, 1e-8, 3, 10]):.2g}")
    settings = {"optimizer": optimizer, "lr": rate, "step_num": _pick(random, [1, 2, 10, 30, 100, 300, 2000])}
    return settings | ({"tolerance": 1e-5} if random.random() < 0.2 else {})


def _dates(random: Generator) -> Everyday:
    """A model that is linear in powers of calendar years or Unix time, by least squares or by likelihood."""
    origin, span = _pick(
        random, [(1960, 60), (2000, 20), (2015, 10), (1.7e9, 3e7), (1.7e9, 86_400), (1.7e9, 3600), (1.7e9, 240)]
    )
    kind = _pick(random, ["polynomial", "polynomial", "logistic", "Poisson"])
    degree, rows = int(random.integers(1, 6 if kind == "polynomial" else 3)), 40
    t = origin + np.linspace(0, span, rows).round(2)
    middle, half = origin + span / 2, span / 2
    trend = np.polyval(random.uniform(-1, 1, degree + 1), (t - middle) / half)
    model = "z = " + " + ".join(["c0", *(f"c{k}*t**{k}" for k in range(1, degree + 1))])
    loss, y = {
        "polynomial": ("sum((y - z)**2)", (20 + 5 * trend + random.normal(0, 0.3, rows)).round(2)),
        "logistic": ("sum(log(1 + exp(z)) - y*z)", 1.0 * (trend > random.logistic(size=rows))),
        "Poisson": ("sum(exp(z) - y*z)", 1.0 * random.poisson(np.exp(1 + trend))),
    }[kind]
    first = _pick(random, [0, 1]) if kind == "polynomial" else 0
    request = {"function": f"{model}; {loss}", "init_x": {f"c{k}": first for k in range(degree + 1)}}
    # Column k holds the coefficients of the centred power k.
    centred = np.polynomial.Polynomial([-middle / half, 1 / half])
    axes = np.column_stack([np.pad((centred**k).coef, (0, degree - k)) for k in range(degree + 1)])
    return Everyday(kind, request | {"data": {"t": t.tolist(), "y": y.tolist()}}, axes, 1e-3, {"t": t, "y": y})
