"""The requests that are timed against the peers. A peer enters only those that it could plausibly win."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks import formulas
from benchmarks.peers import MODULES

JAX, CASADI, SYMENGINE, NUMPY = MODULES
Request = dict[str, Any]
HEAVY, SMALL, TRAINING = "Heavy", "Small", "Training"
FAR_START = {"x": -3.0, "y": 4.0}


@dataclass(frozen=True)
class Workload:
    group: str
    name: str
    path: str
    peers: tuple[str, ...]
    draw: Callable[[Generator], Request]
    # Where each program picks its own steps, only the ends of the runs can be compared.
    self_tuning: bool = False


def _on_curve(at: Any) -> Callable[[Generator], Request]:
    return lambda random: {"function": formulas.curve(random), "at": at}


def _on_bowl(**fields: Any) -> Callable[[Generator], Request]:
    return lambda random: {"function": formulas.bowl(random), **fields}


def _fixed_steps(optimizer: str, lr: float, steps: int) -> Callable[[Generator], Request]:
    return _on_bowl(init_x=FAR_START, optimizer=optimizer, lr=lr, step_num=steps)


def _long_vector(random: Generator) -> Request:
    start = {"x": random.uniform(-2, 2, 10_000).round(4)}
    settings = {"optimizer": "momentum", "lr": 0.01, "step_num": 200, "history_every": 0}
    return {"function": formulas.chain(random), "init_x": start, **settings}


def _training(random: Generator) -> Request:
    """In order, so that every program sees the same batches."""
    settings = {"optimizer": "momentum", "lr": 0.02, "step_num": 2_000, "batch_size": 32, "shuffle": False}
    return formulas.digits_network(random, 46 * 32) | settings | {"history_every": 0}


def _auto(group: str, name: str, peers: tuple[str, ...], draw: Callable[[Generator], Request]) -> Workload:
    return Workload(group, name, "/descent", peers, draw, self_tuning=True)


RATES = [{"lr": rate} for rate in np.geomspace(1e-4, 0.1, 500)]
# The long runs use small rates so that they are still moving at their last step.
WORKLOADS = (
    Workload(
        HEAVY,
        "derivative at 20,000 points",
        "/derivative",
        (SYMENGINE, NUMPY, JAX),
        _on_curve(np.linspace(-3, 3, 20_000)),
    ),
    Workload(HEAVY, "gd, 50,000 steps, whole history", "/descent", (CASADI, JAX), _fixed_steps("gd", 5e-5, 50_000)),
    Workload(HEAVY, "Adam, 5,000 steps", "/descent", (CASADI, JAX), _fixed_steps("adam", 0.001, 5_000)),
    Workload(
        HEAVY,
        "500 rates x 1,000 steps",
        "/descent",
        (CASADI, NUMPY, JAX),
        _on_bowl(init_x=FAR_START, optimizer="gd", step_num=1_000, runs=RATES, history_every=0),
    ),
    Workload(HEAVY, "momentum, 10,000 variables, 200 steps", "/descent", (CASADI, JAX), _long_vector),
    _auto(HEAVY, "fit, 50,000 rows", (NUMPY,), lambda random: formulas.curve_fit(random, 50_000)),
    _auto(
        HEAVY,
        "logistic regression, 5,000 x 20",
        (NUMPY, JAX),
        lambda random: formulas.logistic_regression(random, 5_000, 20),
    ),
    Workload(SMALL, "derivative at one point", "/derivative", (SYMENGINE,), _on_curve(1.3)),
    Workload(SMALL, "gradient, 2 variables", "/gradient", (SYMENGINE,), _on_bowl(at=FAR_START)),
    Workload(SMALL, "gd, 100 steps", "/descent", (SYMENGINE, CASADI, JAX), _fixed_steps("gd", 0.05, 100)),
    _auto(SMALL, "auto, 2 variables", (SYMENGINE,), _on_bowl(init_x=FAR_START)),
    _auto(SMALL, "fit, 5 parameters, 200 rows", (NUMPY,), lambda random: formulas.curve_fit(random, 200)),
    Workload(TRAINING, "digits network, 2,000 mini-batches", "/descent", (NUMPY, JAX), _training),
)
