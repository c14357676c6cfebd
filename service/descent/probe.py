"""Look for a lower point by values alone, where derivatives cannot tell: plateaus, saddles, inflections."""

from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent.curvature import Local
from service.descent.path import Path

_NEAR = 4.0 ** np.arange(-24, 0)
# In units of x's own size. The rungs crowd round 1, where a number that heads for zero gets there.
LADDER = np.concatenate(
    [
        _NEAR,
        [0.5],
        1 - _NEAR[::-1],
        [1],
        1 + _NEAR[4::4],
        2.0 ** np.arange(1, 12),
        4.0 ** np.arange(6, 16),
        1e10 ** np.arange(1, 31),
    ]
)
# Where a value takes this many operations, the ladder has fewer rungs.
DEAR_VALUE = 100_000
SPARSE_LADDER = np.concatenate([LADDER[LADDER < 1][::3], [1], LADDER[LADDER > 1][::3]])
RUNGS_PER_BATCH = 12
BATCH_SIZE = 2_000_000
# A rise or fall counts from this many times the noise.
SIGNIFICANT = 8
INWARD_LINES = 8
SURVEY_WORK, FEWEST_LINES, MOST_LINES = 1_000_000, 4, 200


def _noise(path: Path) -> float:
    """How much the value changes by rounding alone."""
    x, value = path.x, path.value
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(x), 3))
    nudged = path.objective.value(path.box.clip(x[:, None] * (1 + 16 * EPSILON * np.hstack([signs, -signs]))))
    # Of two opposite nudges, one may cross a jump.
    changes = np.fmin(*np.abs(nudged - value).reshape(2, -1))
    if path.objective.has_corners:
        # What the slope cannot explain is a jump, not noise.
        changes = np.fmin(changes, 64 * EPSILON * np.abs(path.gradient * x).sum())
    seen = 4 * (EPSILON * abs(value) + changes[np.isfinite(changes)].max(initial=0))
    # Near 0, a relative nudge is too small to stir the rounding of the other terms.
    return max(float(seen), path.objective.rounding_error(x) / 4)


@dataclass
class Survey:
    noise: float
    # For each line, those along `axes` first: how many of its two ways rise, or are barred by a bound.
    rises: Array
    axes: Array
    at_edge: bool
    lower: Array | None = None
    endless: bool = False


def survey(path: Path, local: Local) -> Survey:
    """Walk both ways along the axes, the eigenvectors, x itself and a few more lines, until the value rises."""
    x, size, n = path.x, path.size(), len(path.x)
    # If not all are affordable, take the variables and directions that move the function least.
    most = int(np.clip(SURVEY_WORK // (path.objective.work + n), FEWEST_LINES, MOST_LINES))
    influence = np.where(local.frozen & ~local.flat, np.inf, ~local.flat * local.stiffness * size[:, None])[:, 0]
    axes = np.argsort(influence, kind="stable")[:most]
    others = [local.directions[:, :most, 0], x, path.box.project(x, path.gradient) * size**2]
    generic = np.random.default_rng(0).standard_normal((n, 2 * (n > 1)))
    inward = (x == path.box.low) * 1.0 - (x == path.box.high)
    if np.count_nonzero(inward) > 1:
        # In a corner of the box, a way down may need several variables to leave their bounds together.
        shares = np.column_stack([np.ones(n), np.random.default_rng(0).random((n, min(most, INWARD_LINES)))])
        generic = np.column_stack([generic, inward[:, None] * shares])
    lines = np.column_stack([np.equal.outer(np.arange(n), axes), np.column_stack(others) / size[:, None], generic])
    lines = lines / np.abs(lines).max(axis=0)
    lines = lines[:, np.isfinite(lines).all(axis=0)] * size[:, None]
    walk = _Walk(path, np.hstack([lines, -lines]), _noise(path))
    walk.run()
    rises = walk.risen.reshape(2, -1).sum(axis=0)
    # In a ratio such as a/b, the level valley runs through the origin, and only breaks there.
    if path.objective.trouble_spots("singular"):
        rises[len(axes) :] *= ~walk.broke_at_zero.reshape(2, -1)[:, len(axes) :].any(axis=0)
    result = Survey(walk.noise, rises, axes, walk.at_edge)
    for way in np.argsort(walk.lowest, kind="stable")[:4]:
        point, gain = path.box.clip(x + walk.best[way] * walk.ways[:, way]), path.value - walk.lowest[way]
        result.endless = bool(walk.endless[way])
        # A batch sums less exactly than one point; and far along a flat valley, rounding grows.
        if gain > walk.noise and path.value - path.objective.value(point) > path.objective.rounding_error(point):
            result.lower = point
        if result.endless or result.lower is not None:
            break
    return result


class _Walk:
    def __init__(self, path: Path, ways: Array, noise: float):
        self.path = path
        self.ways = ways
        self.noise = noise
        count = ways.shape[1]
        points = np.broadcast_to(path.x[:, None], ways.shape)
        self.risen = (path.box.blocks(points, ways) | (ways == 0)).all(axis=0)
        self.walking = ~self.risen
        self.lowest = np.full(count, path.value)
        self.best = np.zeros(count)
        self.gains = np.zeros((2, count))  # of the last two rungs
        self.endless = np.zeros(count, bool)
        self.broke_at_zero = np.zeros(count, bool)
        self.at_edge = False

    def run(self) -> None:
        x, position = self.path.x, 0
        ladder = LADDER if self.path.objective.work < DEAR_VALUE else SPARSE_LADDER
        while self.walking.any() and position < len(ladder):
            budget.check()
            active = np.flatnonzero(self.walking)
            rungs = ladder[position : position + max(1, min(RUNGS_PER_BATCH, BATCH_SIZE // (len(x) * len(active))))]
            position += len(rungs)
            points = self.path.box.clip(
                (x[:, None, None] + self.ways[:, None, active] * rungs[:, None]).reshape(len(x), -1)
            )
            values = self.path.objective.value(points).reshape(len(rungs), -1)
            outside = np.reshape(~np.isfinite(points).all(axis=0), values.shape)
            for rung, row, ended in zip(rungs, values, outside, strict=True):
                going = self.walking[active]
                self.finish(active[going & ended])
                self.absorb(rung, active[going & ~ended], row[going & ~ended])
        self.finish(np.flatnonzero(self.walking))

    def absorb(self, rung: float, ways: Array, values: Array) -> None:
        gain = self.lowest[ways] - values
        self.endless[ways] = values == -np.inf
        falls = (gain > self.noise / SIGNIFICANT) & np.isfinite(values)
        self.lowest[ways[falls]], self.best[ways[falls]] = values[falls], rung
        self.gains[:, ways] = self.gains[1, ways], np.where(falls, gain, 0)
        self.at_edge |= rung < 1e-6 and bool(np.isnan(values).any())
        self.risen[ways] = ~(gain >= -SIGNIFICANT * self.noise)
        self.broke_at_zero[ways] = self.risen[ways] & (abs(rung - 1) < 1e-3)
        self.walking[ways] = ~self.risen[ways] & ~self.endless[ways]

    def finish(self, ways: Array) -> None:
        """At the end of the floats, a fall that is not slowing has no limit."""
        self.walking[ways] = False
        before, last = self.gains[:, ways]
        # On the low rungs, any slope gains more at each than at the one before.
        self.endless[ways] = (last > self.noise) & (last > 0.999 * before) & (self.best[ways] > 1e10)
