"""Requests for the service's other features, each at a size that can be multiplied by ten."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks import formulas
from benchmarks.workloads import FAR_START, Request


@dataclass(frozen=True)
class Feature:
    name: str  # with a place for the size
    path: str
    size: int  # the smaller one
    draw: Callable[[Generator, int], Request]


def _curve_at_points(**fields: Any) -> Callable[[Generator, int], Request]:
    return lambda random, size: {"function": formulas.curve(random), "at": np.linspace(-3, 3, size), **fields}


def _chain(point_field: str, **fields: Any) -> Callable[[Generator, int], Request]:
    def draw(random: Generator, size: int) -> Request:
        return {
            "function": formulas.chain(random),
            point_field: {"x": random.uniform(0.6, 2, size)},
            **fields,
        }

    return draw


def _many_points(random: Generator, size: int) -> Request:
    return {"function": formulas.bowl(random), "points": random.uniform(-3, 3, (size, 2))}


def _many_steps(random: Generator, size: int) -> Request:
    settings = {"lr": 2 / size, "step_num": size, "history_every": 0}
    return {"function": formulas.bowl(random), "init_x": FAR_START, **settings}


def _mixed_runs(random: Generator, size: int) -> Request:
    optimizers = random.choice(["gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"], size).tolist()
    runs = [{"optimizer": optimizer, "lr": random.uniform(0.001, 0.05)} for optimizer in optimizers]
    return {"function": formulas.bowl(random), "init_x": FAR_START, "step_num": 100, "runs": runs}


def _many_starts(random: Generator, size: int) -> Request:
    function = f"{formulas.bowl(random)} + 4*sin(3*x)*cos(4*y)"
    bounds = {"x": [-5, 5], "y": [-5, 5]}
    return {"function": function, "init_x": FAR_START, "bounds": bounds, "starts": size, "history_every": 0}


def _many_terms(random: Generator, size: int) -> Request:
    terms = (formulas.bump(random, formulas.TWO_VARIABLES) for _ in range(size))
    return {"function": "+".join(terms).replace(" ", ""), "at": FAR_START}


def _named_variables(point_field: str, **fields: Any) -> Callable[[Generator, int], Request]:
    def draw(random: Generator, size: int) -> Request:
        links = (formulas.bump(random, (f"v{i} - {{k}}*v{(i + 1) % size}",)) for i in range(size))
        function = " + ".join(f"(v{i} - 1)**2 + {link}" for i, link in enumerate(links))
        return {
            "function": function,
            point_field: {f"v{i}": random.uniform(-2, 2) for i in range(size)},
            **fields,
        }

    return draw


def _rosenbrock(random: Generator, size: int) -> Request:
    function = "sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)"
    return {"function": function, "init_x": {"x": np.resize([-1.2, 1], size)}, "history_every": 0}


def _ill_conditioned(random: Generator, size: int) -> Request:
    data = {"d": np.geomspace(1, 1000, size), "c": random.normal(size=size)}
    return {
        "function": "sum(d*(x - c)**2)",
        "data": data,
        "init_x": {"x": np.zeros(size)},
        "history_every": 0,
    }


def _softmax_regression(random: Generator, size: int) -> Request:
    features, classes = random.normal(size=(size, 20)).round(4), 5
    scores = features @ random.normal(0, 0.5, (20, classes)) + random.gumbel(size=(size, classes))
    return {
        "function": "Z = X @ W + b; mean(logsumexp(Z, axis=1) - sum(Y*Z, axis=1)) + 1e-4*sum(W**2)",
        "data": {"X": features, "Y": np.eye(classes)[scores.argmax(axis=1)]},
        "init_x": {"W": np.zeros((20, classes)), "b": np.zeros(classes)},
        "history_every": 0,
    }


def _training(random: Generator, size: int) -> Request:
    settings = {"optimizer": "adam", "lr": "0.01*0.999^step", "batch_size": 32, "step_num": size, "include": ["state"]}
    track = {"accuracy": "mean(sum(Y*argmax_mask(Z, axis=1), axis=1))"}
    return _softmax_regression(random, 1_000) | settings | {"track": track, "history_every": size // 100}


def _decays(random: Generator, size: int) -> dict[str, Any]:
    t = np.tile(np.linspace(0, 10, 40), size // 40)
    return {"t": t.round(3), "y": (5 * np.exp(-0.4 * t) + 1 + random.normal(0, 0.05, size)).round(3)}


def _fit(random: Generator, size: int, **fields: Any) -> Request:
    return {"model": f"y = a*exp(-k*t) + {random.uniform(1, 2):.4f}*c", "data": _decays(random, size), **fields}


def _fit_from_text(random: Generator, size: int) -> Request:
    request = _fit(random, size)
    return request | {"data": "t,y\n" + "\n".join(f"{t},{y}" for t, y in zip(*request["data"].values(), strict=True))}


def _groups(**fields: Any) -> Callable[[Generator, int], Request]:
    def draw(random: Generator, size: int) -> Request:
        request = _fit(random, 40 * size, by="g", **fields)
        request["data"]["g"] = np.arange(40 * size) // 40
        return request

    return draw


def _probit(random: Generator, size: int) -> Request:
    x = random.normal(size=size).round(3)
    text = f"log(normcdf((2*y - 1)*(a + {random.uniform(1, 2):.4f}*b*x)))"
    return {"log_likelihood": text, "data": {"x": x, "y": 1.0 * (x + 0.3 > random.normal(size=size))}}


def _on_vector(function: str, point_field: str = "init_x", **fields: Any) -> Callable[[Generator, int], Request]:
    """`function` reads the variable x and the data y, and has a place for a number that makes it new."""

    def draw(random: Generator, size: int) -> Request:
        data = {"y": random.normal(size=size).cumsum().round(3), "g": random.integers(size, size=size)}
        text = function.format(f"{random.uniform(1, 2):.4f}")
        return {"function": text, point_field: {"x": np.zeros(size)}, "data": data, **fields}

    return draw


def _equations(random: Generator, size: int) -> Request:
    rows = [f"diff(diff(x)) == {random.uniform(1, 2):.4f}*sinh(x[1:-1])/{size**2}", "x[0] == 0", "x[-1] == 1"]
    return {"constraints": rows, "init_x": {"x": np.zeros(size)}, "history_every": 0}


def _lost_digits(random: Generator, size: int) -> Request:
    return {"function": f"(exp({random.uniform(1, 2):.4f}*x) - 1)/x", "at": np.geomspace(1e-14, 1e-10, size)}


def _latex(random: Generator, size: int) -> Request:
    terms = (rf"\frac{{\sin({factor:.4f} x)}}{{{k + 1} + x^{{2}}}}" for k, factor in enumerate(random.random(size)))
    return {"function": " + ".join(terms), "at": 0.7}


NO_HISTORY = {"history_every": 0}
BOUNDED = {"bounds": {"x": [0.6, 2]}, "history_every": 0}
FEATURES = (
    Feature("Hessian, {} variables", "/gradient", 50, _chain("at", include=["hessian"])),
    Feature("order 6, {} points", "/derivative", 1_000, _curve_at_points(order=6)),
    Feature("central derivative, {} points", "/derivative", 10_000, _curve_at_points(method="central")),
    Feature("central gradient, {} variables", "/gradient", 100, _chain("at", method="central")),
    Feature("gradient at {} points", "/gradient", 2_000, _many_points),
    Feature("newton, {} variables", "/descent", 30, _chain("init_x", optimizer="newton")),
    Feature("auto with bounds, {} variables", "/descent", 1_000, _chain("init_x", **BOUNDED)),
    Feature("gd with bounds, {} variables", "/descent", 1_000, _chain("init_x", lr=0.1, step_num=200, **BOUNDED)),
    Feature("gd without history, {} steps", "/descent", 100_000, _many_steps),
    Feature("{} runs of mixed optimizers", "/descent", 50, _mixed_runs),
    Feature("training with a schedule and tracking, {} mini-batches", "/descent", 2_000, _training),
    Feature("{} starts", "/descent", 100, _many_starts),
    Feature("gradient of {} terms", "/gradient", 500, _many_terms),
    Feature("gradient, {} named variables", "/gradient", 30, _named_variables("at")),
    Feature("auto, {} named variables", "/descent", 30, _named_variables("init_x", history_every=0)),
    Feature(
        "logistic regression, {} x 20",
        "/descent",
        4_000,
        lambda random, size: formulas.logistic_regression(random, size, 20),
    ),
    Feature("chained Rosenbrock, {} variables", "/descent", 100, _rosenbrock),
    Feature("quadratic of condition 1,000, {} variables", "/descent", 10_000, _ill_conditioned),
    Feature("fit, {} rows", "/descent", 20_000, formulas.curve_fit),
    Feature("softmax regression, {} x 20", "/descent", 500, _softmax_regression),
    Feature("/fit with no start, {} rows", "/fit", 20_000, _fit),
    Feature("/fit from text, {} rows", "/fit", 20_000, _fit_from_text),
    Feature("/fit by Huber's loss, {} rows", "/fit", 2_000, partial(_fit, loss="huber")),
    Feature("/fit with profiles, {} rows", "/fit", 2_000, partial(_fit, include=["profile"])),
    Feature("/fit, {} groups", "/fit", 100, _groups()),
    Feature("/fit, {} groups with a shared rate", "/fit", 100, _groups(shared=["k"])),
    Feature("/fit, probit on {} rows", "/fit", 2_000, _probit),
    Feature(
        "{} ordered variables",
        "/descent",
        200,
        _on_vector("{}*sum((x - y)^2)", constraints=["diff(x) >= 0"], **NO_HISTORY),
    ),
    Feature("{} equations", "/descent", 200, _equations),
    Feature(
        "total variation, {} points", "/descent", 500, _on_vector("sum((x - y)^2) + {}*sum(abs(diff(x)))", **NO_HISTORY)
    ),
    Feature("Jacobian, {} variables", "/jacobian", 50, _on_vector("cumsum(erf({}*x + y))", "at")),
    Feature("gradient through {} indices", "/gradient", 10_000, _on_vector("{}*sum((x[g] - y)^2)", "at")),
    Feature("{} points that need mpmath", "/derivative", 200, _lost_digits),
    Feature("{} terms of LaTeX", "/derivative", 100, _latex),
)
