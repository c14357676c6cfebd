"""The verdict on a batch of fixed-step runs. Plain cases are settled for all at once, and the rest by `auto`."""

import numpy as np

from service import budget
from service.arrays import Array
from service.descent import auto, curvature
from service.descent.box import Box
from service.descent.driver import Stop, Trace
from service.descent.verdict import Ending
from service.kernels.objective import Objective

# One batch holds at most this many numbers of Hessians, and runs.
BATCH_SIZE, MOST_JUDGED = 200_000, 1000
EXPLORING_STEPS = 500
# At a degenerate minimum, such as that of x**8, Newton's step is only this small a part of the distance.
NEAR = 10
RAY = 10.0 ** np.concatenate([np.arange(0, 6, 0.25), np.arange(6, 300, 12)])


class Judge:
    """Always asks the exact derivatives, whichever the run followed."""

    def __init__(self, objective: Objective, box: Box, starts: Array, tolerance: float | None):
        self.objective = objective.exact
        self.box = box
        self.starts = starts
        self.tolerance = tolerance or auto.DEFAULT_TOLERANCE
        self.dense = curvature.is_small(self.objective)
        self._explored: dict[bytes, Ending] = {}

    def gauge(self, x: Array, runs: Array) -> Array:
        """Each point's distance to a minimum over the tolerance; at most 1 only if that is shown."""
        extent, result = self._extent(x, runs), np.empty(len(runs))
        for part in self._batches(len(runs)):
            excess, endings, _ = self._assess(x[:, part], extent[:, part])
            result[part] = np.where([ending is Ending.MINIMUM for ending in endings], 0.0, np.maximum(excess, 1.01))
        return result

    def _batches(self, count: int) -> list[slice]:
        width = min(MOST_JUDGED, max(1, BATCH_SIZE // self.objective.size**2)) if self.dense else 1
        return [slice(first, first + width) for first in range(0, count, width)]

    def _assess(
        self, x: Array, extent: Array, resting: Array | bool = False
    ) -> tuple[Array, list[Ending | None], Array]:
        """Distances over the tolerance, the ending of each point that is at rest, and which curve up all round."""
        budget.check()
        objective, box, tolerance = self.objective, self.box, self.tolerance
        if not self.dense and (rough := self._rough_distance(x[:, 0], extent[:, 0])) > NEAR * tolerance:
            return np.array([rough / tolerance]), [None], np.array([rough < np.inf])
        local = curvature.examine(objective, x, box, self.dense)
        size = curvature.sizes(local, x, extent, tolerance)
        certain = curvature.certify(objective, x, box, local, size, tolerance)
        if certain.all() and not objective.is_rough:
            return np.zeros(len(certain)), [Ending.MINIMUM] * len(certain), certain
        excess = curvature.distance(local, size) / tolerance
        convex = local.least > curvature.LEAST_REGULAR_EIGENVALUE
        endings: list[Ending | None] = [Ending.MINIMUM if sure else None for sure in certain.tolist()]
        near = curvature.distance(local, extent) <= tolerance
        doubtful = near & ~certain
        if objective.is_rough:
            doubtful |= certain | resting
        elif (doubtful & convex).any():
            # A steady bowl that is merely not yet reached needs no closer look.
            doubtful &= ~(convex & curvature.is_steady(objective, x, box, local, np.abs(x)))
        for column in doubtful.nonzero()[0]:
            ending = self._explore(x[:, column], extent[:, column])
            endings[column] = ending if ending is Ending.MINIMUM or near[column] else None
        return excess, [None if ending is Ending.ON_THE_WAY else ending for ending in endings], convex

    def _extent(self, x: Array, runs: Array | slice) -> Array:
        start = self.starts[:, runs]
        extent: Array = np.maximum(np.maximum(np.abs(start), np.abs(x)), np.abs(x - start))
        return extent

    def _rough_distance(self, x: Array, extent: Array) -> float:
        """The step to the lowest point along the gradient, which is never longer than Newton's."""
        slope = self.box.project(x, self.objective.first_order(x)[1])
        length = np.sqrt(slope @ slope)
        if not 0 < length < np.inf:
            return 0.0
        bend = slope @ self.objective.hessian_product(x, slope / length) / length
        distance = float(length / abs(bend) / np.sqrt(extent @ extent))
        return np.inf if bend <= 0 and distance > NEAR * self.tolerance else distance

    def _explore(self, x: Array, extent: Array) -> Ending:
        key = x.tobytes() + extent.tobytes()
        if key not in self._explored:
            run = auto.explore(self.objective, self.box, x, EXPLORING_STEPS, extent)
            self._explored[key] = self._compare(x, extent, run.x, run.value, run.ending)
        return self._explored[key]

    def _compare(self, x: Array, extent: Array, found: Array, value: float, ending: Ending) -> Ending:
        moved = np.abs(found - x)
        size = np.where(np.abs(found) <= 0.01 * moved, extent, np.abs(x))
        gain = self.objective.value(x) - value
        # However close a minimum is, x is not on it if a jump lies between.
        rounding = self.objective.rounding_error(x)
        explained = NEAR * (np.abs(self.objective.first_order(x)[1]) @ moved + rounding)
        if ending.status == "converged" and not gain > explained:
            if (moved <= self.tolerance * size).all() or gain <= 0:
                return Ending.MINIMUM
            if (moved <= 100 * NEAR * self.tolerance * extent).all():
                return Ending.ON_THE_WAY
        if not gain > rounding:
            return ending if ending.status == "stalled" else Ending.STUCK
        # Far out on a tail the slope rounds to zero too, but there is no saddle.
        nearby = self.box.clip(x + (found - x) * min(1.0, 0.01 / (moved / np.where(extent > 0, extent, 1)).max()))
        return Ending.FLAT if self.objective.value(nearby) == self.objective.value(x) else Ending.SADDLE

    def endings(self, trace: Trace) -> list[Ending]:
        stops = trace.stop.tolist()
        endings = [Ending.MINIMUM if stop == Stop.TOLERANCE else Ending.OUT_OF_TIME for stop in stops]
        try:
            for run in [run for run, stop in enumerate(stops) if stop == Stop.NOT_FINITE]:
                endings[run] = self._failure(trace, run)
            (runs,) = (trace.stop == Stop.STEPS).nonzero()
            if runs.size and len(trace.tail_x) == 3 and not self.box.bounded and not self.objective.is_rough:
                far = self._far_to_go(trace)[runs]
                for run in runs[far].tolist():
                    endings[run] = Ending.ON_THE_WAY
                runs = runs[~far]
            for part in self._batches(len(runs)):
                for run, ending in zip(runs[part].tolist(), self._completed(trace, runs[part]), strict=True):
                    endings[run] = ending
        except budget.OutOfTimeError:
            pass
        if self.box.bounded:
            for run in np.flatnonzero(self.box.blocks(trace.x, -trace.gradient).any(axis=0)).tolist():
                endings[run] = Ending.ON_BOUND if endings[run] is Ending.MINIMUM else endings[run]
        return endings

    def _far_to_go(self, trace: Trace) -> Array:
        """Which runs go straight down, and are far from the lowest point on their line. These need no Hessian."""
        move = trace.tail_x[-1] - trace.tail_x[-2]
        before, slope = (trace.tail_gradients * move).sum(axis=1)
        moves_left = slope / (before - slope)
        far: Array = (before < slope) & (moves_left > 1)
        # In every variable, since one that heads for 0 may be measured by the extent of another.
        far &= (moves_left * np.abs(move) > NEAR**2 * self.tolerance * self._extent(trace.x, slice(None))).all(axis=0)
        # A slope that does not ease may never end.
        norms = trace.tail_norms
        return (
            far & (norms[1:] < norms[:-1]).all(axis=0) & _goes_straight_down(trace, slice(None)) if far.any() else far
        )

    def _failure(self, trace: Trace, run: int) -> Ending:
        budget.check()
        beyond, value = trace.beyond[:, run], trace.value[run]
        huge = abs(value) > 1e30 * abs(trace.start.values[run]) > 0
        if not huge and not np.isfinite(trace.gradient[:, run]).all():
            return Ending.NO_SLOPE
        if not huge and np.isfinite(beyond).all() and not self.objective.fault(beyond).overflow:
            return Ending.OUTSIDE
        sinking = value < min(0, trace.start.values[run]) and (huge or self.objective.value(beyond) == -np.inf)
        return Ending.UNBOUNDED if sinking else Ending.OVERFLOW

    def _completed(self, trace: Trace, runs: Array) -> list[Ending]:
        x, tail = trace.x[:, runs], trace.tail_x[..., runs]
        values, norms = trace.tail_values[:, runs], trace.tail_norms[:, runs]
        move = tail[-1] - tail[max(0, len(tail) - 2)]
        extent = self._extent(x, runs)
        resting = (np.abs(move) <= NEAR * self.tolerance * extent).all(axis=0)
        _, endings, convex = self._assess(x, extent, resting)
        half = len(values) // 2
        if not half or endings.count(Ending.MINIMUM) == len(runs) or (convex & _goes_straight_down(trace, runs)).all():
            return [ending or Ending.ON_THE_WAY for ending in endings]
        rises, previous_move = values[1:] > values[:-1], tail[-2] - tail[0]
        turning = (move * previous_move).sum(axis=0) < 0
        first, last = trace.start.values[runs], values[-1]
        earlier, later = slice(-2 * half, -half), slice(-half, None)
        growth = norms[later].max(axis=0) / norms[earlier].max(axis=0)
        # To first order, how much the function can change between the start and the origin.
        span = np.abs(first) + np.abs(trace.start.gradients[:, runs] * self.starts[:, runs]).sum(axis=0)
        climbing = values[later].max(axis=0) - first > 1.02 * np.maximum(values[earlier].max(axis=0) - first, 0)
        growing = (last > first) & ((climbing & (growth > 1.01)) | ((last - first > 1e6 * span) & (span > 0)))
        # One long rise may be momentum's overshoot; to swing, the value must turn upward several times.
        rising = (rises[1:] & ~rises[:-1]).sum(axis=0) >= 3
        gaining = values[later].min(axis=0) < values[earlier].min(axis=0) - 0.1 * np.ptp(values, axis=0)
        swinging = ((turning & (growth > 0.999)) | (rising & (growth > 0.9))) & ~gaining
        falling = ~convex & ~growing & ~swinging & (last < values[-2]) & (growth >= 1)
        falling[falling] = self._falls_for_ever(x[:, falling], move[:, falling]) if falling.any() else False
        frozen = ~move.any(axis=0) & ~convex
        # It turns back at nearly its last pace; after a gentler turn, it is soon there.
        zigzagging = turning & ((move * move).sum(axis=0) > 0.5 * (previous_move**2).sum(axis=0)) & ~resting
        signs = {
            Ending.OVERSHOOTING: growing,
            Ending.OSCILLATING: swinging,
            Ending.UNBOUNDED: falling,
            Ending.STUCK: frozen,
            Ending.ZIGZAGGING: zigzagging & (half > 1),
            Ending.ON_THE_WAY: np.ones_like(frozen),
        }
        choices, chosen = list(signs), np.array(list(signs.values())).argmax(axis=0).tolist()
        return [
            ending if ending and (choice or ending is Ending.MINIMUM) else choices[choice]
            for ending, choice in zip(endings, chosen, strict=True)
        ]

    def _falls_for_ever(self, x: Array, move: Array) -> Array:
        falling = np.ones(x.shape[1], bool)
        previous = self.objective.value(x)
        for length in RAY:
            budget.check()
            values = self.objective.value(self.box.clip(x + length * move))
            falling &= (values < previous) | (previous < -1e100)
            previous = np.fmin(values, previous)
            if not falling.any():
                break
        return falling


def _goes_straight_down(trace: Trace, runs: Array | slice) -> Array:
    """Which runs show no sign of swinging or growing: the value never rose in the tail, and the last step went on."""
    tail, values = trace.tail_x[..., runs], trace.tail_values[:, runs]
    onward = ((tail[-1] - tail[-2]) * (tail[-2] - tail[0])).sum(axis=0) >= 0
    straight: Array = onward & (values[1:] <= values[:-1]).all(axis=0) & (values[-1] <= trace.start.values[runs])
    return straight
