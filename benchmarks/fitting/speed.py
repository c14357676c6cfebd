"""Large fits, and /fit over HTTP beside SciPy in this process."""

import functools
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
REPEATS = 15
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


def _evolve(case: models.Case, vectorized: bool) -> float:
    """With `vectorized` it is at its fastest, since one call evaluates a whole population."""
    truth, unit = np.array(list(case.truth.values())), case.y.std()

    def losses(points: np.ndarray) -> np.ndarray:
        misfit = (case.predict((points.T * truth).T).T - case.y) / unit
        return np.nan_to_num((misfit**2).sum(axis=-1), nan=1e300, posinf=1e300)

    box = [(1 / BOX, BOX)] * len(truth)
    options = {"vectorized": True, "updating": "deferred"} if vectorized else {}
    start = optimize.differential_evolution(losses, box, polish=False, rng=0, **options).x
    found = optimize.least_squares(lambda u: (case.predict(u * truth) - case.y) / unit, start, x_scale="jac")
    return float(2 * found.cost * unit**2)


def with_no_start(server: Server, seed: int) -> None:
    """Each model is new to the server, so its time includes parsing and compiling."""
    cases = models.cases(len(models.MODELS), seed)
    limits = np.array([case.reference() * (1 + 1e-5) for case in cases])
    replies = [server.post("/fit", encode(case.request())) for case in cases]
    own = np.array([(reply.seconds, reply.json().get("sum_of_squares", np.inf)) for reply in replies]).T
    solvers = {"/fit": own}
    for name, vectorized in {"vectorised": True, "by default": False}.items():
        found = [_timed(functools.partial(_evolve, case, vectorized)) for case in cases]
        solvers[f"`differential_evolution` in a box, {name}, then `least_squares`"] = np.array(found).T
    print_header(f"{len(cases)} models with no start", "Right", "Median, ms", "Total, s", "Median ratio")
    for name, (seconds, values) in solvers.items():
        print_row(
            name, int((values <= limits).sum()), 1e3 * np.median(seconds), seconds.sum(), np.median(seconds / own[0])
        )
