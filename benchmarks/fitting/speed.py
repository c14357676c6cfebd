"""Large fits, and /fit over HTTP beside SciPy: both in this process on ready arrays, and behind a server of its own.

Each request names its observed column anew, so the service has nothing cached, and its time includes compiling.
"""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.fitting import models, peer
from benchmarks.server import Server, encode, serve
from benchmarks.table import print_header, print_row

PEER = ("benchmarks.fitting.peer",)
GROUP_ROUNDS, EVOLUTION_ROUNDS = 15, 3
# curve_fit stops about this many standard errors from the minimum.
AGREEMENT = 0.01


@dataclass(frozen=True)
class Plate:
    """Many curves of one model."""

    formula: str
    jacobian: list[str]
    start: dict[str, float]
    ranges: list[tuple[float, float]]  # of the true parameters
    groups: int = 1000
    rows: tuple[int, int] = (40, 40)  # the least and the most
    named: bool = False  # whether the labels are texts

    def curves(self) -> peer.Curves:
        rng = np.random.default_rng(0)
        truths = rng.uniform(*np.transpose(self.ranges), (self.groups, len(self.ranges)))
        curves = []
        for truth, rows in zip(truths, rng.integers(*self.rows, self.groups, endpoint=True), strict=True):
            x = np.linspace(0, 10, rows)
            clean = models.Case("plate", self.formula, x, x, self.start).predict(truth)
            curves.append((x, clean + 0.02 * rng.standard_normal(rows)))
        return curves

    def table(self, curves: peer.Curves) -> dict[str, Any]:
        x, y = (np.concatenate(column) for column in zip(*curves, strict=True))
        wells = np.repeat(np.arange(self.groups), [len(rows) for rows, _ in curves])
        return {"x": x, "y": y, "well": [f"W{well:04}" for well in wells] if self.named else wells}


DECAYS = Plate(
    "a*exp(-k*x) + c",
    ["(e := exp(-k*x))", "-a*x*e", "ones(len(x))"],
    {"a": 2, "k": 0.5, "c": 0.5},
    [(1, 3), (0.2, 1), (0, 1)],
)
RING_DOWNS = Plate(
    "a*exp(-k*x)*sin(w*x + p)",
    ["(s := (e := exp(-k*x))*sin(u := w*x + p))", "-a*x*s", "x*(c := a*e*cos(u))", "c"],
    {"a": 2, "k": 0.2, "w": 2, "p": 1},
    [(1, 3), (0.1, 0.3), (1.9, 2.1), (0.7, 1.3)],
)
PLATES = {
    "1,000 decays of 40 rows": DECAYS,
    "The same, with text labels": replace(DECAYS, named=True),
    "1,000 decays of 10 to 70 rows": replace(DECAYS, rows=(10, 70)),
    "100 decays of 400 rows": replace(DECAYS, groups=100, rows=(400, 400)),
    "1,000 damped sines of 40 rows": RING_DOWNS,
}


def _request(formula: str, table: dict[str, Any], number: int, **fields: Any) -> bytes:
    data = {f"y{number}" if name == "y" else name: column for name, column in table.items()}
    return encode({"model": f"y{number} = {formula}", "data": data, **fields})


def sizes() -> None:
    print_header("With no start", "Status", "Seconds", "Peak memory, MB")
    long = replace(DECAYS, groups=1, rows=(500_000, 500_000))
    for name, plate in {"1,000 groups of 40 rows": DECAYS, "500,000 rows": long}.items():
        table, fields = plate.table(plate.curves()), {"by": "well"}
        if plate.groups == 1:
            del table["well"], fields["by"]
        with serve() as server:
            reply = server.post("/fit", _request(plate.formula, table, 0, **fields))
            print_row(name, reply.json()["status"], reply.seconds, server.peak_megabytes())


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def from_a_start(server: Server) -> None:
    """Medians of rounds in which each takes its turn."""
    print_header("From a start", "/fit, ms", "`curve_fit` through HTTP, ms", "Ratio", "In process, ms", "Ratio")
    with serve(PEER) as rival:
        for index, (name, plate) in enumerate(PLATES.items()):
            rounds = range(index * GROUP_ROUNDS, (index + 1) * GROUP_ROUNDS)
            own, served, direct = 1e3 * np.median([_round(server, rival, plate, number) for number in rounds], axis=0)
            print_row(name, own, served, served / own, direct, direct / own)


def _round(server: Server, rival: Server, plate: Plate, number: int) -> tuple[float, float, float]:
    curves, task = plate.curves(), {"formula": plate.formula, "jacobian": plate.jacobian, "start": plate.start}
    table = plate.table(curves)
    own = server.post("/fit", _request(plate.formula, table, number, by="well", start=plate.start, search=False))
    served = rival.post("/groups", encode(task | {"data": table}))
    seconds, direct = _timed(functools.partial(peer.fit_each, curves=curves, **task))
    answer = own.json()
    assert answer["status"] == "converged", own.excerpt()
    found, errors = (
        np.array([[group[key][name] for name in plate.start] for group in answer["groups"]])
        for key in ("parameters", "standard_errors")
    )
    for theirs in (served.json()["parameters"], [parameters for parameters, _ in direct]):
        np.testing.assert_array_less(np.abs(found - theirs), AGREEMENT * errors)
    return own.seconds, served.seconds, seconds


def with_no_start(server: Server, seed: int) -> None:
    """Each round has every model once, with new data. An answer is right if it is as low as SciPy's from the truth."""
    cases = models.cases(EVOLUTION_ROUNDS * len(models.MODELS), seed)
    limits = np.array([case.reference() * (1 + 1e-5) for case in cases])
    with serve(PEER) as rival:
        found = np.array([_contest(server, rival, case, number) for number, case in enumerate(cases)])
    np.testing.assert_allclose(found[:, 1, 1], found[:, 2, 1], 1e-6)
    names = ["/fit", "Vectorised, through HTTP", "Vectorised, in process", "By default, in process"]
    print_header(
        f"{len(cases)} fits, beside `differential_evolution`", "Right", "Median, ms", "Total, s", "Median ratio"
    )
    for name, (seconds, values) in zip(names, found.transpose(1, 2, 0), strict=True):
        ratio = np.median(seconds / found[:, 0, 0])
        print_row(name, int((values <= limits).sum()), 1e3 * np.median(seconds), seconds.sum(), ratio)


def _contest(server: Server, rival: Server, case: models.Case, number: int) -> list[tuple[float, float]]:
    """The seconds and the sum of squares of each."""
    table = {"x": case.x, "y": case.y}
    replies = [
        server.post("/fit", _request(case.formula, table, number)),
        rival.post("/evolution", encode({"formula": case.formula, "truth": case.truth, "data": table})),
    ]
    direct = [_timed(functools.partial(peer.evolve, case, vectorized)) for vectorized in (True, False)]
    return [(reply.seconds, reply.json().get("sum_of_squares", np.inf)) for reply in replies] + direct
