"""Global search: descend from many starts in a box, and list the distinct minima."""

import contextlib
import dataclasses
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.problem.problem import ALWAYS_DENSE, Problem
from service.problem.scales import Scales
from service.solvers import auto
from service.solvers.history import NO_HISTORY
from service.solvers.iterate import Run
from service.solvers.runs import Schedule, Setup, best_of, run_all
from service.tolerances import RESOLUTION, SETTLED, SLIGHT, TOLERANCE
from service.verdict.assess import of_search
from service.verdict.endings import Ending

# Half the starts cover the box. The rest come in batches round the best so far, with these half-widths in turn.
HALF_WIDTHS = (1, 1 / 4, 1 / 16, 1 / 64, 1 / 128) * 2
MIN_ADAPTIVE_STARTS = 40
ROUGH_STEPS = 40
# As a fraction of the box: short enough to stay in its basin.
FIRST_STEP = 0.005
# A start is first the best of this many points, since a value costs far less than a descent.
CANDIDATES = 8
MAX_MINIMA = 60


@dataclass
class Minimum:
    run: Run
    count: int  # of the starts that led here


@dataclass
class Search:
    best: Run
    minima: list[Minimum]  # distinct, best first
    lost: int  # how many starts reached no minimum
    unlisted: int  # how many led elsewhere after the list was full


def spread(count: int, n: int, random: np.random.Generator) -> Array:
    """Points of the unit cube from Roberts' additive low-discrepancy sequence, at a random offset."""
    # In many dimensions, its first points lie in a few planes.
    if n > ALWAYS_DENSE:
        return random.random((n, count))
    root = np.roots([1, *[0] * (n - 1), -1, -1]).real.max()
    points: Array = (random.random((n, 1)) + root ** -np.arange(1.0, n + 1)[:, None] * np.arange(count)) % 1
    return points


def _rough_descent(problem: Problem, x: Array) -> tuple[Array, Array]:
    """Barzilai and Borwein's steps for the whole batch; a step that does not gain is taken back and shortened."""
    objective, box = problem.objective, problem.bounds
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
        rate = np.where(gains, np.where(secant > 0, np.minimum(secant, rate / SLIGHT), 3 * rate), rate / 4)
        x, value = np.where(gains, trial, x), np.where(gains, new_value, value)
        gradient = np.where(gains, new_gradient, gradient)
    return x, value


def _near(problem: Problem, centre: Array, half_width: float, count: int, random: np.random.Generator) -> Array:
    objective, box = problem.objective, problem.bounds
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


def search(problem: Problem, schedule: Schedule, setup: Setup, count: int, seed: int) -> Search:
    box, random = problem.bounds, np.random.default_rng(seed)
    adaptive = (
        count // 2 if setup.optimizer == "auto" and not problem.constraints and count >= MIN_ADAPTIVE_STARTS else 0
    )
    covering = spread(count - adaptive - 1, len(setup.starts), random)
    starts = box.clip(np.column_stack([setup.starts, box.low[:, None] + (box.high - box.low)[:, None] * covering]))
    if setup.optimizer != "auto":
        found, unrefined = _run_by_rule(problem, schedule, setup, starts), 0
    elif problem.constraints:
        found, unrefined = _run_constrained(problem, schedule, starts), 0
    else:
        found, unrefined = _refine(problem, schedule, *_rough_search(problem.exact, starts, adaptive, random))
    runs = [minimum.run for minimum in found]
    best = runs[_answer(runs)]
    best = dataclasses.replace(best, ending=of_search(best.ending, [run.ending for run in runs]))
    converged = [minimum for minimum in found if minimum.run.ending.status == "converged"]
    minima = _distinct(problem, schedule, converged)
    arrived = unrefined + sum(minimum.count for minimum in converged)
    return Search(best, minima, count - arrived, arrived - sum(minimum.count for minimum in minima))


def _rough_search(problem: Problem, starts: Array, adaptive: int, random: np.random.Generator) -> tuple[Array, ...]:
    """All the starts, with their ends and the values there; as many as time allows."""
    with budget.overtime():
        ends, values = starts[:, :1], problem.objective.value(starts[:, 0])[None]
    with contextlib.suppress(budget.OutOfTimeError):
        ends, values = _rough_descent(problem, starts)
        for half_width, batch in zip(HALF_WIDTHS, np.array_split(range(adaptive), len(HALF_WIDTHS)), strict=True):
            if len(batch):
                fresh = _near(problem, ends[:, values.argmin()], half_width, len(batch), random)
                new_ends, new_values = _rough_descent(problem, fresh)
                starts, ends = np.hstack([starts, fresh]), np.hstack([ends, new_ends])
                values = np.append(values, new_values)
    return starts, ends, values


def _refine(
    problem: Problem, schedule: Schedule, starts: Array, ends: Array, values: Array
) -> tuple[list[Minimum], int]:
    """Run `auto` on from the lowest end of each group of ends. Also counts the ends that a full list left out."""
    waiting, steps = np.isfinite(values), schedule.steps_for("auto")
    found: list[Minimum] = []
    while waiting.any() and len(found) < MAX_MINIMA:
        lowest = np.where(waiting, values, np.inf).argmin()
        start, end = starts[:, lowest], ends[:, lowest]
        # A start may lie next to 0, where only the box says what a small number is.
        scales = Scales(start, SLIGHT * (problem.bounds.high - problem.bounds.low))
        via = end if steps and (end != start).any() else None
        run = auto.minimise(problem, start, steps, schedule.tolerance, schedule.thinning, scales, via)
        group = _joined(problem, schedule, ends, values, end) | _joined(problem, schedule, ends, values, run.x)
        group[lowest] = True
        found.append(Minimum(run, int((group & waiting).sum())))
        waiting &= ~group
        # Only the answer needs its history.
        kept = _answer([minimum.run for minimum in found])
        for minimum in found[:kept] + found[kept + 1 :]:
            minimum.run.history = None
        if run.ending is Ending.OUT_OF_TIME:
            return found, 0
    return found, int(waiting.sum())


def _run_constrained(problem: Problem, schedule: Schedule, starts: Array) -> list[Minimum]:
    """Rough steps would ignore the constraints, so each start has a whole run."""
    found: list[Minimum] = []
    best = None
    for start in starts.T:
        run = auto.minimise(problem, start, schedule.steps_for("auto"), None, schedule.thinning, Scales.at(start))
        if np.isfinite(run.value) or run.ending is Ending.OUT_OF_TIME:
            found.append(Minimum(run, 1))
            # Only the answer needs its history.
            pair = [best or run, run]
            best = pair[_answer(pair)]
            for other in pair:
                other.history = other.history if other is best else None
        if run.ending is Ending.OUT_OF_TIME:
            break
    return found


def _run_by_rule(problem: Problem, schedule: Schedule, setup: Setup, starts: Array) -> list[Minimum]:
    """All go without a history, and the one that will be the answer runs again with it."""
    with budget.overtime():
        defined = starts[:, np.isfinite(problem.objective.value(starts))]
    runs = run_all(problem, dataclasses.replace(schedule, thinning=NO_HISTORY), [setup.repeated_from(defined)])
    if schedule.thinning.every != 0:
        best = _answer(runs)
        (again,) = run_all(problem, schedule, [setup.repeated_from(defined[:, [best]])])
        if again.history and again.ending is Ending.OUT_OF_TIME:
            run = runs[best]
            run.history = again.history.ending_at(run.steps, run.x, run.value, run.gradient)
        else:
            runs[best] = again
    return [Minimum(run, 1) for run in runs]


def _answer(runs: list[Run]) -> int:
    """A run that falls without limit is the finding here, not a failure to rank last."""
    unbounded = [index for index, run in enumerate(runs) if run.ending is Ending.UNBOUNDED]
    return min([best_of(runs), *unbounded], key=lambda index: runs[index].value)


def _joined(problem: Problem, schedule: Schedule, points: Array, values: Array, point: Array) -> Array:
    """Which points are near this one, with no ridge between."""
    apart, width = np.abs(points - point[:, None]), (problem.bounds.high - problem.bounds.low)[:, None]
    joined: Array = (apart <= max(SLIGHT, 4 * (schedule.tolerance or 0)) * width).all(axis=0)
    if problem.constraints:
        # The function shows no ridge between two roots, or two corners of the feasible set.
        return np.asarray(
            (apart <= SLIGHT**2 * np.minimum(np.abs(point)[:, None], width) + TOLERANCE * width).all(axis=0)
        )
    # Points that differ only by rounding may have any value between them.
    doubtful = joined & (apart > TOLERANCE * np.minimum(np.abs(point)[:, None], width) + RESOLUTION * width).any(axis=0)
    if doubtful.any():
        with contextlib.suppress(budget.OutOfTimeError), budget.overtime():
            higher = np.maximum(values[doubtful], problem.objective.value(point))
            # The golden section, since the midpoint is often a third minimum.
            between = problem.objective.value(point[:, None] + (points[:, doubtful] - point[:, None]) * 0.382)
            joined[doubtful] = between <= higher + SETTLED * np.abs(higher)
    return joined


def _distinct(problem: Problem, schedule: Schedule, found: list[Minimum]) -> list[Minimum]:
    found = sorted(found, key=lambda minimum: minimum.run.value)
    points, counts = np.array([m.run.x for m in found]).T, np.array([m.count for m in found])
    values = np.array([m.run.value for m in found])
    distinct: list[Minimum] = []
    while counts.any() and len(distinct) < MAX_MINIMA:
        index = int((counts > 0).argmax())
        same = _joined(problem, schedule, points, values, found[index].run.x)
        same[index] = True
        distinct.append(Minimum(found[index].run, int(counts[same].sum())))
        counts[same] = 0
    return distinct
