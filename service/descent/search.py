"""Global search: descend from many starts in a box, and list the distinct minima."""

import contextlib
import dataclasses
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.descent import auto
from service.descent.box import Box
from service.descent.history import NO_HISTORY
from service.descent.runs import Problem, Setup, best_of, run_all
from service.descent.verdict import Ending, Run
from service.kernels.objective import Objective

# Half the starts cover the box. The rest come in batches round the best so far, with these half-widths in turn.
HALF_WIDTHS = (1, 1 / 4, 1 / 16, 1 / 64, 1 / 128) * 2
FEWEST_ADAPTIVE_STARTS = 40
ROUGH_STEPS = 40
# Fractions of the box: a first step short enough to stay in its basin, and how close two ends can be and count as one.
FIRST_STEP, NEAR = 0.005, 0.01
# A start is first the best of this many points, since a value costs far less than a descent.
CANDIDATES = 8
MOST_REFINED = 60


@dataclass
class Minimum:
    run: Run
    count: int


def spread(count: int, n: int, random: np.random.Generator) -> Array:
    """Points of the unit cube from Roberts' additive low-discrepancy sequence, at a random offset."""
    if n > 30:
        return random.random((n, count))
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (n + 1))
    points: Array = (random.random((n, 1)) + root ** -np.arange(1.0, n + 1)[:, None] * np.arange(count)) % 1
    return points


def _rough_descent(objective: Objective, box: Box, x: Array) -> tuple[Array, Array]:
    """Barzilai and Borwein's steps for the whole batch; a step that does not gain is taken back and shortened."""
    width = (box.high - box.low)[:, None]
    value, gradient = objective.first_order(x)
    value = np.where(np.isfinite(value), value, np.inf)
    rate = FIRST_STEP / np.abs(gradient * width).max(axis=0)
    for _ in range(ROUGH_STEPS):
        budget.check()
        trial = box.clip(x - rate * gradient * width**2)
        new_value, new_gradient = objective.first_order(trial)
        gains = (new_value < value) & np.isfinite(new_value + trial.sum(axis=0))
        move = trial - x
        secant = np.nan_to_num((move / width) ** 2).sum(axis=0) / (move * (new_gradient - gradient)).sum(axis=0)
        rate = np.where(gains, np.where(secant > 0, np.minimum(secant, 100 * rate), 3 * rate), rate / 4)
        x, value = np.where(gains, trial, x), np.where(gains, new_value, value)
        gradient = np.where(gains, new_gradient, gradient)
    return x, value


def _near(
    objective: Objective, box: Box, centre: Array, half_width: float, count: int, random: np.random.Generator
) -> Array:
    n, total = len(centre), count * CANDIDATES
    width = (box.high - box.low)[:, None]
    if half_width == 1:
        # Across the whole box, one coordinate at a time: the others may be right already.
        changed = np.arange(n)[:, None] == random.integers(n, size=total)
        points = np.where(changed, box.low[:, None] + width * random.random((n, total)), centre[:, None])
    else:
        points = box.clip(centre[:, None] + half_width * width * random.uniform(-1, 1, (n, total)))
    values = np.nan_to_num(objective.value(points), nan=np.inf).reshape(count, CANDIDATES)
    chosen: Array = points[:, np.arange(count) * CANDIDATES + values.argmin(axis=1)]
    return chosen


def _blend(centre: Array, value: float, ends: Array, values: Array) -> Array:
    """The centre with every one-coordinate change that gained, since such gains often add up."""
    blend = centre.copy()
    for end in np.argsort(-values):
        if values[end] < value:
            changed = np.abs(ends[:, end] - centre).argmax()
            blend[changed] = ends[changed, end]
    return blend


def search(problem: Problem, setup: Setup, count: int, seed: int) -> tuple[Run, list[Minimum]]:
    """The best run, and the distinct minima, best first."""
    box, random = problem.box, np.random.default_rng(seed)
    adaptive = count // 2 if setup.optimizer == "auto" and count >= FEWEST_ADAPTIVE_STARTS else 0
    covering = spread(count - adaptive - 1, len(setup.start), random)
    starts = box.clip(np.column_stack([setup.start, box.low[:, None] + (box.high - box.low)[:, None] * covering]))
    if setup.optimizer != "auto":
        return _search_by_rule(problem, setup, starts)
    objective = Objective(problem.objective.evaluator, problem.objective.sign, problem.objective.has_corners)
    ends, values = starts[:, :1], np.array([float(objective.value(setup.start))])
    try:
        ends, values = _rough_descent(objective, box, starts)
        blend = None
        for half_width, batch in zip(HALF_WIDTHS, np.array_split(range(adaptive), len(HALF_WIDTHS)), strict=True):
            if len(batch):
                fresh = _near(objective, box, ends[:, values.argmin()], half_width, len(batch), random)
                if blend is not None:
                    fresh[:, 0] = blend
                new_ends, new_values = _rough_descent(objective, box, fresh)
                blend = (
                    _blend(ends[:, values.argmin()], values.min(), new_ends, new_values) if half_width == 1 else None
                )
                starts, ends, values = (
                    np.hstack([starts, fresh]),
                    np.hstack([ends, new_ends]),
                    np.append(values, new_values),
                )
    except budget.OutOfTimeError:
        pass
    return _refine(problem, starts, ends, values)


def _refine(problem: Problem, starts: Array, ends: Array, values: Array) -> tuple[Run, list[Minimum]]:
    """Run `auto` on from the lowest end of each group of ends."""
    waiting = np.isfinite(values)
    found: list[Minimum] = []
    late = False
    while waiting.any() and len(found) < MOST_REFINED and not late:
        lowest = np.where(waiting, values, np.inf).argmin()
        with budget.overtime(), budget.unreported():
            path = problem.path_from(starts[:, lowest])
            # A start may lie next to 0, where only the box says what a small number is.
            path.extent = np.maximum(path.extent, NEAR * (problem.box.high - problem.box.low))
            if path.most_steps and (ends[:, lowest] != starts[:, lowest]).any():
                path.move(ends[:, lowest])
        run = auto.minimise(path, problem.tolerance)
        late = run.ending is Ending.OUT_OF_TIME
        group = waiting & (_joined(problem, ends, values, ends[:, lowest]) | _joined(problem, ends, values, run.x))
        group[lowest] = True
        waiting &= ~group
        found.append(Minimum(run, int(group.sum())))
        best = best_of([minimum.run for minimum in found])
        for minimum in found[:best] + found[best + 1 :]:
            minimum.run.history = None
    return _conclude(problem, found, late)


def _search_by_rule(problem: Problem, setup: Setup, starts: Array) -> tuple[Run, list[Minimum]]:
    defined = starts.T[np.isfinite(problem.objective.value(starts))]
    setups = [dataclasses.replace(setup, start=start) for start in defined]
    runs = run_all(dataclasses.replace(problem, thinning=NO_HISTORY), setups)
    late = any(run.ending is Ending.OUT_OF_TIME for run in runs)
    if problem.thinning.every != 0:
        best = best_of(runs)
        (again,) = run_all(problem, [setups[best]])
        runs[best] = runs[best] if again.ending is Ending.OUT_OF_TIME else again
    return _conclude(problem, [Minimum(run, 1) for run in runs], late)


def _joined(problem: Problem, points: Array, values: Array, point: Array) -> Array:
    """Which points are near this one, with no ridge between."""
    box = problem.box
    apart = np.abs(points - point[:, None])
    joined: Array = (apart <= max(NEAR, 4 * (problem.tolerance or 0)) * (box.high - box.low)[:, None]).all(axis=0)
    # Points that differ only by rounding may have any value between them.
    doubtful = joined & (apart > 1e-6 * np.abs(point)[:, None] + 1e-12 * (box.high - box.low)[:, None]).any(axis=0)
    if doubtful.any():
        with contextlib.suppress(budget.OutOfTimeError), budget.overtime():
            higher = np.maximum(values[doubtful], problem.objective.value(point))
            # Not the midpoint, which is often a third minimum.
            between = problem.objective.value(0.382 * points[:, doubtful] + 0.618 * point[:, None])
            joined[doubtful] = between <= higher + 1e-12 * np.abs(higher)
    return joined


def _conclude(problem: Problem, found: list[Minimum], late: bool) -> tuple[Run, list[Minimum]]:
    # A run that falls without limit is the finding here, not a failure to rank last.
    unbounded = [minimum.run for minimum in found if minimum.run.ending is Ending.UNBOUNDED]
    best = found[best_of([minimum.run for minimum in found])].run
    best = min([best, *unbounded], key=lambda run: run.value)
    converged = sorted((m for m in found if m.run.ending.status == "converged"), key=lambda m: m.run.value)
    points, counts = np.array([m.run.x for m in converged]).T, np.array([m.count for m in converged])
    values = np.array([m.run.value for m in converged])
    distinct: list[Minimum] = []
    while counts.any() and len(distinct) < MOST_REFINED:
        index = int((counts > 0).argmax())
        first = converged[index].run
        same = _joined(problem, points, values, first.x)
        same[index] = True
        distinct.append(Minimum(first, int(counts[same].sum())))
        counts[same] = 0
    return dataclasses.replace(best, ending=Ending.OUT_OF_TIME) if late else best, distinct
