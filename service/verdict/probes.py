"""Look for a lower point by values alone, where derivatives cannot tell: plateaus, saddles, inflections."""

from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.problem.curvature import Curvature
from service.problem.problem import Point, Problem
from service.tolerances import RUNAWAY, SIGNIFICANT, SLIGHT, TOLERANCE

_NEAR = 4.0 ** np.arange(-24, 0)
# Lengths in units of x's own size, from rounding to the end of the floats. They crowd round 1, where x reaches zero.
LADDER = np.unique([*_NEAR, *(1 - _NEAR), *(1 + _NEAR[::4]), *2.0 ** np.arange(-1, 12), *4.0 ** np.arange(6, 16)])
LADDER = np.append(LADDER, RUNAWAY ** np.arange(1, 31))
RUNGS_PER_BATCH = 16
# The work of one rung on all the lines, and the least and greatest number of lines of each kind.
RUNG_WORK, LINE_COUNTS = 1_000_000, (4, 200)


def noise(problem: Problem, point: Point) -> float:
    """How far the computed value may be from the true one. The first-order bound is several times too large."""
    return max(4 * EPSILON * abs(point.value), problem.objective.rounding_error(point.x) / 4)


def grain(problem: Problem, point: Point) -> float:
    """How much the value changes when x itself changes by rounding. Far from the origin, that exceeds the noise."""
    x, signs = point.x, np.random.default_rng(0).choice([-1.0, 1.0], (len(point.x), 3))
    nudges = x[:, None] * (2 * SIGNIFICANT * EPSILON) * np.hstack([signs, -signs])
    changes = np.abs(problem.objective.value(problem.bounds.clip(x[:, None] + nudges)) - point.value)
    # Of two opposite nudges, one may cross a jump; and what the slope cannot explain may be one.
    changes = np.fmin(*changes.reshape(2, -1))
    if problem.traits.has_corners:
        changes = np.fmin(changes, np.abs(point.gradient) @ np.abs(nudges[:, 0]))
    return 4 * float(changes[np.isfinite(changes)].max(initial=0))


@dataclass
class Walks:
    """For each way: what was seen along it, up to where the value first rose."""

    rises: Array
    rung: Array  # where it rose
    undefined: Array  # whether that was by leaving the domain
    lowest: Array
    best: Array  # the first rung with that value
    endless: Array


def walk(problem: Problem, x: Array, value: Array | float, ways: Array, noise: Array | float) -> Walks:
    """Go up the ladder from x, which is one column or one for each way."""
    (n, count), x = ways.shape, np.broadcast_to(x, ways.shape)
    # Where values are costly, every third rung will do.
    ladder = LADDER if problem.objective.work * ways.shape[1] < 2 * RUNG_WORK else np.union1d(LADDER[::3], [1])
    values = np.full((len(ladder) + 1, count), np.inf)
    values[0], inside, noise = value, np.zeros(values.shape, bool), np.broadcast_to(noise, count)
    walking, done = np.arange(count), 0
    while walking.size and done < len(ladder):
        budget.check()
        rungs = ladder[done : done + max(1, min(RUNGS_PER_BATCH, RUNG_WORK // (n * len(walking))))]
        rows, done = slice(done + 1, done + 1 + len(rungs)), done + len(rungs)
        points = problem.bounds.clip((x[:, None, walking] + ways[:, None, walking] * rungs[:, None]).reshape(n, -1))
        finite = inside[rows, walking] = np.isfinite(points).all(axis=0).reshape(len(rungs), -1)
        values[rows, walking] = np.where(finite, problem.objective.value(points).reshape(finite.shape), np.inf)
        lowest = np.fmin.accumulate(values[: rows.stop, walking])
        level = (values[rows, walking] <= lowest[rows] + SIGNIFICANT * noise[walking]) & (lowest[rows] > -np.inf)
        walking = walking[level.all(axis=0)]
    lowest = np.fmin.accumulate(values)
    going = np.logical_and.accumulate((values <= lowest + SIGNIFICANT * noise) & (values > -np.inf))
    end, each = going.sum(axis=0), np.arange(count)
    stop = np.minimum(end, len(ladder))
    plunges = values[stop, each] == -np.inf
    rises = inside[stop, each] & ~going[stop, each] & ~plunges
    least = lowest[end - 1, each]
    rungs = np.append(0, ladder)
    best = rungs[(values <= least + noise / SIGNIFICANT).argmax(axis=0)]
    # At the end of the floats, a fall that is not slowing has no limit.
    before, last = -np.diff(lowest[np.maximum(end - [[3], [2], [1]], 0), each], axis=0)
    endless = plunges | (~rises & (last > noise) & (last > (1 - SLIGHT) * before) & (best > RUNAWAY))
    return Walks(rises, rungs[stop], rises & np.isnan(values[stop, each]), least, best, endless)


@dataclass
class Survey:
    axes: Array  # the variables along which the first lines run
    rises: Array  # for each line, how many of its two ways rise or are barred by a bound
    at_edge: bool  # of the domain
    lower: Array | None = None
    endless: bool = False


def survey(problem: Problem, point: Point, curvature: Curvature, size: Array, noise: float, grain: float) -> Survey:
    """Walk both ways along the axes, the directions of curvature, x itself and a few more lines."""
    x, objective = point.x[:, None], problem.objective
    axes, lines = _lines(problem, point, curvature, size)
    ways = np.hstack([lines, -lines])
    # Along an axis the other numbers stay exactly as they are. Any other line is rounded to the floats beside it.
    oblique = np.tile(np.arange(lines.shape[1]) >= len(axes), 2)
    least = np.where(oblique, max(noise, grain), noise)
    walks = walk(problem, x, point.value, ways, least)
    barred = (problem.bounds.blocks(np.broadcast_to(x, ways.shape), ways) | (ways == 0)).all(axis=0)
    rises = (walks.rises | barred).reshape(2, -1).sum(axis=0)
    if problem.traits.has_singularities:
        # In a ratio such as a/b, the level valley runs through the origin, and only breaks there.
        broken = walks.rises & (np.abs(walks.rung - 1) < SLIGHT)
        rises[len(axes) :] *= ~broken.reshape(2, -1)[:, len(axes) :].any(axis=0)
    found = Survey(axes, rises, bool((walks.undefined & (walks.rung < TOLERANCE)).any()))
    for way in np.argsort(walks.lowest + least, kind="stable")[: LINE_COUNTS[0]]:
        trial = problem.bounds.clip(point.x + walks.best[way] * ways[:, way])
        found.endless = bool(walks.endless[way])
        # A batch sums less exactly than one point; and far along a flat valley, rounding grows.
        gains = point.value - walks.lowest[way] > least[way]
        if gains and point.value - objective.value(trial) > objective.rounding_error(trial):
            found.lower = trial
        if found.endless or found.lower is not None:
            break
    return found


def _lines(problem: Problem, point: Point, curvature: Curvature, size: Array) -> tuple[Array, Array]:
    x, n, bounds, random = point.x, len(size), problem.bounds, np.random.default_rng(0)
    # If not all are affordable, take the variables and directions that move the function least.
    most = int(np.clip(RUNG_WORK // (problem.objective.work + n), *LINE_COUNTS))
    influence = np.where(curvature.flat, 0, np.where(curvature.held, np.inf, curvature.stiffness))[:, 0] * size
    axes = np.argsort(influence, kind="stable")[:most]
    others = np.column_stack([curvature.directions[:, :most, 0], x, bounds.project(x, point.gradient) * size**2])
    lines = [np.equal.outer(np.arange(n), axes), others / size[:, None], random.standard_normal((n, 2 * (n > 1)))]
    inward = (x == bounds.low) * 1.0 - (x == bounds.high)
    if np.count_nonzero(inward) > 1:
        # In a corner of the box, a way down may need several variables to leave their bounds together.
        lines += [inward, inward[:, None] * random.random((n, min(most, 2 * LINE_COUNTS[0])))]
    unit = np.column_stack(lines)
    unit = unit / np.abs(unit).max(axis=0)
    return axes, unit[:, np.isfinite(unit).all(axis=0)] * size[:, None]
