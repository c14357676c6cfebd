"""SciPy's fits as an expert would write them for speed, in this process or served on loopback.

The peer is spared all that it can be: its client works out the Jacobian and the box, nothing is validated, and formulas
go straight to `eval`. It must never listen beyond loopback.
"""

import argparse
from typing import Any

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response
from scipy import optimize

from benchmarks.fitting import models
from benchmarks.peers.serving import base_app, listen, respond

# The box reaches from the true value over this to the true value times it.
BOX = 10

Curves = list[tuple[np.ndarray, np.ndarray]]


def fit_each(formula: str, jacobian: list[str], start: dict[str, float], curves: Curves) -> Curves:
    """The parameters and their covariance for each (x, y). `jacobian` may name shared parts with `:=`."""
    head, names = f"lambda x, {', '.join(start)}: ", models.FUNCTIONS | {"array": np.array, "ones": np.ones}
    model, slopes = (eval(head + body, names) for body in (formula, f"array([{', '.join(jacobian)}])"))  # noqa: S307
    first = np.array(list(start.values()), float)
    return [optimize.curve_fit(model, x, y, first, jac=slopes, col_deriv=True, check_finite=False) for x, y in curves]


def evolve(case: models.Case, vectorized: bool) -> float:
    """The sum of squares. With `vectorized` it is at its fastest, since one call evaluates a whole population."""
    truth, unit = np.array(list(case.truth.values())), case.y.std()

    def losses(points: np.ndarray) -> np.ndarray:
        misfit = (case.predict((points.T * truth).T).T - case.y) / unit
        return np.nan_to_num((misfit**2).sum(axis=-1), nan=1e300, posinf=1e300)

    box = [(1 / BOX, BOX)] * len(truth)
    options = {"vectorized": True, "updating": "deferred"} if vectorized else {}
    start = optimize.differential_evolution(losses, box, polish=False, rng=0, **options).x
    found = optimize.least_squares(lambda u: (case.predict(u * truth) - case.y) / unit, start, x_scale="jac")
    return float(2 * found.cost * unit**2)


def _groups(request: dict[str, Any]) -> dict[str, Any]:
    data = request["data"]
    labels, places = np.unique(data["well"], return_inverse=True)
    order, ends = places.argsort(kind="stable"), np.bincount(places).cumsum().tolist()
    x, y = np.array(data["x"], float)[order], np.array(data["y"], float)[order]
    curves = [(x[first:end], y[first:end]) for first, end in zip([0, *ends], ends, strict=False)]
    found = fit_each(request["formula"], request["jacobian"], request["start"], curves)
    parameters, covariances = (np.array(part) for part in zip(*found, strict=True))
    return {"groups": labels.tolist(), "parameters": parameters, "covariances": covariances}


def _evolution(request: dict[str, Any]) -> dict[str, Any]:
    x, y = (np.array(request["data"][name], float) for name in "xy")
    return {"sum_of_squares": evolve(models.Case("request", request["formula"], x, y, request["truth"]), True)}


def create_app() -> FastAPI:
    app = base_app()

    @app.post("/groups")
    async def groups(request: Request) -> Response:
        return respond(_groups(orjson.loads(await request.body())))

    @app.post("/evolution")
    async def evolution(request: Request) -> Response:
        return respond(_evolution(orjson.loads(await request.body())))

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    np.seterr(all="ignore")
    listen(create_app(), parser.parse_args().port)
