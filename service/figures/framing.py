"""Choose the part of a function to show, from the points of interest and from how it bends round them."""

from typing import NamedTuple

import numpy as np

from service.arrays import Array
from service.figures.axis import LARGEST, Span
from service.figures.sampler import Sampler

PROBES = 200
# Changes under this fraction of the value may be rounding.
NOISE = 1e-11
# A curve this many times steeper than at the point would flatten the tangent.
STEEPER = 10
# Past this ratio between the changes along two axes, they are taken to have different units.
LOPSIDED = 1000


class Reach(NamedTuple):
    """Distances along a ray; infinite for what does not happen."""

    turn: float = np.inf  # to where the function first turns or ends
    wall: float = np.inf  # to where it has become far steeper


def reach(sampler: Sampler, point: Array, direction: Array) -> Reach:
    size = min(float(np.abs(point).max()), LARGEST / 100)
    nearest = max(min(1e-6 * size, 1e-3), 1e-12 * size) if size > 1e-100 else 1e-6
    distances = np.append(0, np.geomspace(nearest, 30 * max(size, 1), sampler.affordable(4 * PROBES) // 4))
    values = sampler.values(point[:, None] + direction[:, None] * distances)
    changes, noise = np.diff(values), NOISE * np.abs(values[1:])
    moving = np.flatnonzero(np.abs(changes) > noise)[:2]
    if len(moving) < 2:
        return Reach()
    first, second = moving
    turned = np.isnan(changes) | (changes * np.sign(changes[first]) < -noise)
    slopes = np.abs(values[1:] - values[0]) / distances[1:]
    # From a level start, any curve steepens at once, which says nothing of its size.
    steep = (slopes > STEEPER * slopes[first]) & (slopes[second] < 1.01 * slopes[first])
    return Reach(*(distances[first + 1 : -1][event[first + 1 :]].min(initial=np.inf) for event in (turned, steep)))


def unit(vector: Array) -> Array:
    """The vector at length 1; the first axis if it has no direction."""
    scaled = vector / np.abs(vector).max()
    direction: Array = scaled / np.linalg.norm(scaled) if np.isfinite(scaled).all() else np.eye(len(vector))[0]
    return direction


def surroundings(sampler: Sampler, point: Array, slope: Array) -> Array:
    """Two opposite corners, as rows, of a view that shows the shape of the function near one point."""
    direction = unit(slope)
    ahead, behind = reach(sampler, point, direction), reach(sampler, point, -direction)
    (near, far), wall = sorted([ahead.turn, behind.turn]), min(ahead.wall, behind.wall)
    if np.isfinite(far):
        radius = min(1.25 * (near + far), 20 * near)
    elif near < 2 * wall:
        point = point + 0.4 * near * (direction if near == ahead.turn else -direction)
        radius = 1.2 * near
    else:
        radius = min(1.5 * wall, max(1.5 * float(np.abs(point).max()), 3))
    return np.array([point - radius, point + radius])


def plane(sampler: Sampler, points: Array, shape: float) -> tuple[Span, Span, bool]:
    """Ranges that hold the points (rows) in a panel of this shape, and whether the two are to one scale."""
    x, y = (Span.holding(column) for column in points.T)
    extents = np.ptp(np.clip(points, -LARGEST, LARGEST), axis=0)
    height = min(1.12 * max(extents[0] / shape, extents[1]), LARGEST / 100)
    square = [Span.between(s.middle - w / 2, s.middle + w / 2) for s, w in ((x, height * shape), (y, height))]
    if not np.isclose(square[0].width / square[1].width, shape, rtol=0.01):
        return x, y, False
    if extents.max() > 4 * extents.min():
        across = np.array([square[0].spread(9), np.full(9, y.middle)])
        upward = np.array([np.full(9, x.middle), square[1].spread(9)])
        changes = np.ptp(sampler.values(np.hstack([across, upward])).reshape(2, 9), axis=1)
        if not changes.max() <= LOPSIDED * changes.min() and extents.min() > 0:
            return x, y, False
    return square[0], square[1], True


def heights(curve: Array, marked: Array) -> Span:
    """A range for a curve, that holds its summits and the marked values, and does not follow a pole or a wall."""
    curve, marked = (np.clip(values[np.isfinite(values)], -LARGEST, LARGEST) for values in (curve, marked))
    if not curve.size:
        return Span.holding(marked)
    usual = np.append(np.quantile(curve, [0.16, 0.84]), marked)
    room = 0.5 * np.ptp(usual) or np.inf
    clipped = np.clip(curve, usual.min() - room, usual.max() + room)
    return Span.holding(np.concatenate([clipped, marked, _summits(curve)]))


def _summits(curve: Array) -> Array:
    """The values at which the curve turns smoothly, up or down. With its top cut off, a bump looks like a pole."""
    inner, rises = curve[1:-1], np.diff(curve)
    turns = np.sign(rises[:-1]) != np.sign(rises[1:])
    # Beside a pole, the next sample has lost much of the height.
    rounded = np.maximum(np.abs(rises[:-1]), np.abs(rises[1:])) < np.abs(inner - np.median(curve)) / 3
    summits: Array = inner[turns & rounded]
    return summits
