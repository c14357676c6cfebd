"""Large fits, and /fit over HTTP beside SciPy in this process."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from benchmarks.fitting import models
from benchmarks.server import Server, encode, serve
from benchmarks.table import print_header, print_row

DECAY = "y = a*exp(-k*t) + c"
START = {"a": 2, "k": 0.5, "c": 0.5}
REPEATS = 5
# The peer's box reaches from the true value over this to the true value times it.
BOX = 10


def _decays(groups: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng, t = np.random.default_rng(0), np.linspace(0, 10, rows)
    a, k, c = rng.uniform([1, 0.2, 0], [3, 1, 1], (groups, 3)).T[..., None]
    return t, a * np.exp(-k * t) + c + 0.02 * rng.standard_normal((groups, rows))


def _request(t: np.ndarray, y: np.ndarray, **fields: Any) -> bytes:
    data = {"t": np.tile(t, len(y)), "y": y.ravel()}
    if len(y) > 1:
        data["well"], fields["by"] = np.repeat(np.arange(len(y)), len(t)), "well"
    return encode({"model": DECAY, "data": data, **fields})


def sizes() -> None:
    print_header("With no start", "Status", "Seconds", "Peak memory, MB")
    for name, shape in {"1,000 groups of 40 rows": (1000, 40), "500,000 rows": (1, 500_000)}.items():
        with serve() as server:
            reply = server.post("/fit", _request(*_decays(*shape)))
            print_row(name, reply.json()["status"], reply.seconds, server.peak_megabytes())


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def from_a_start(server: Server) -> None:
    t, y = _decays(1000, 40)

    def model(t: np.ndarray, a: float, k: float, c: float) -> np.ndarray:
        return a * np.exp(-k * t) + c

    def jacobian(t: np.ndarray, a: float, k: float, c: float) -> np.ndarray:
        decay = np.exp(-k * t)
        return np.array([decay, -a * t * decay, np.ones(len(t))]).T

    def loop() -> list[float]:
        return [optimize.curve_fit(model, t, row, list(START.values()), jac=jacobian)[0][1] for row in y]

    body = _request(t, y, start=START, search=False)
    replies, peers = zip(*((server.post("/fit", body), _timed(loop)) for _ in range(REPEATS)), strict=True)
    np.testing.assert_allclose([group["parameters"]["k"] for group in replies[0].json()["groups"]], peers[0][1], 1e-5)
    own, peer = min(reply.seconds for reply in replies), min(seconds for seconds, _ in peers)
    print_header("1,000 fits from a start", "/fit, ms", "`curve_fit` with its Jacobian, ms", "Ratio")
    print_row("40 rows each", 1e3 * own, 1e3 * peer, peer / own)


def _evolve(case: models.Case) -> float:
    """At its fastest: it evaluates a whole population in one call."""
    truth, unit = np.array(list(case.truth.values())), case.y.std()

    def losses(points: np.ndarray) -> np.ndarray:
        misfit = (case.predict(points * truth[:, None]) - case.y[:, None]) / unit
        return np.nan_to_num((misfit**2).sum(axis=0), nan=1e300, posinf=1e300)

    box = [(1 / BOX, BOX)] * len(truth)
    start = optimize.differential_evolution(losses, box, vectorized=True, updating="deferred", polish=False, rng=0).x
    found = optimize.least_squares(lambda u: (case.predict(u * truth) - case.y) / unit, start, x_scale="jac")
    return float(2 * found.cost * unit**2)


def with_no_start(server: Server, seed: int) -> None:
    rows = []
    for case in models.cases(len(models.MODELS), seed):
        reply, limit = server.post("/fit", encode(case.request())), case.reference() * (1 + 1e-5)
        seconds, value = _timed(lambda case=case: _evolve(case))
        rows.append((reply.seconds, seconds, reply.json().get("sum_of_squares", np.inf) <= limit, value <= limit))
    own, peer, own_right, peer_right = np.array(rows).T
    print_header(f"{len(rows)} models with no start", "Right", "Median, ms", "Total, s", "Median ratio")
    print_row("/fit", int(own_right.sum()), 1e3 * np.median(own), own.sum(), 1)
    name = "`differential_evolution` in a box, then `least_squares`"
    print_row(name, int(peer_right.sum()), 1e3 * np.median(peer), peer.sum(), np.median(peer / own))
