"""The other starts of a run that has reached no minimum. They are seeded, so a request always gets the same ones."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from service.arrays import Array
from service.problem.program import Program
from service.problem.scaling import LEEWAY
from service.solvers.sqp.nearby import reflected
from service.verdict.kkt import Evidence

# The spreads round the first start, relative to each variable's length.
SPREADS = (0.1, 1.0, 1.0, 3.0, 10.0, 0.3, 3.0, 1.0, 100.0, 10.0, 30.0, 1e4, 300.0)
# A lone equation is bisected, so these serve it too.
FAR_SPREADS = (1e6, 1e12)
# Then come these shares of the start, which may have been far too large, and spreads round the best point so far.
SHRINKINGS, HOPS = (0.1, 0.01, 1e-4, 1e-9), (0.1, 0.03, 0.3, 0.1, 0.01, 0.3)
# Last come spreads round 0, for up to this many variables. Among more, a draw is too unlikely to help.
FRESH_SPREADS, MAX_FRESH_VARIABLES = (1.0, 3.0, 1.0, 10.0, 30.0) * 4, 20
BISECTIONS = 50


def other_starts(
    program: Program, start: Array, lengths: Array, best: Callable[[], Evidence]
) -> Iterator[tuple[Array, Array]]:
    """Each with its lengths. Those of zeros were guessed from slopes, which may be what failed, so 1 is tried too."""
    yield start, lengths
    random, size = np.random.default_rng(0), len(start)
    for spread, own in zip(
        SPREADS + FAR_SPREADS * (program.own_count == 1),
        itertools.cycle([np.where(np.abs(start) < lengths / LEEWAY, 1.0, lengths), lengths]),
    ):
        offset = spread * own * random.standard_normal(size)
        yield reflected(program, start + offset), own
        yield reflected(program, start - offset), own
    for share in SHRINKINGS if start.any() else ():
        yield reflected(program, share * start), share * lengths
    for spread in HOPS:
        yield reflected(program, best().at.sample.x[:size] + spread * lengths * random.standard_normal(size)), lengths
    # All of those inherit the signs or the sizes of a start that may be far off. The nearest point knows sizes better.
    for spread in FRESH_SPREADS if size <= MAX_FRESH_VARIABLES else ():
        if best().is_feasible:
            return
        own = spread * np.maximum(np.minimum(np.abs(best().at.sample.x[:size]), lengths), 1.0)
        yield reflected(program, own * random.standard_normal(size)), own
        # Most quantities are positive, which few draws of free signs are throughout.
        yield reflected(program, own * random.uniform(0.5, 1.5, size)), own


def bisected(program: Program, start: Array, x: Array) -> Array:
    """Where a lone equation changes sign between `start` and `x`; else `x`. It needs no slope, as on a plateau."""
    rows = program.feasibility
    if not (rows.count == 1 and rows.equal[0]):
        return x
    side = np.sign(rows.sample(start).rows[0])
    for _ in range(BISECTIONS if side * rows.sample(x).rows[0] < 0 else 0):
        middle = (start + x) / 2
        start, x = (middle, x) if side * rows.sample(middle).rows[0] > 0 else (start, middle)
    return x
