"""The verdict on a batch of runs: the only place that decides a status. It always asks the exact derivatives."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels.objective import Objective
from service.problem import curvature as curvatures
from service.problem.problem import Problem
from service.problem.scales import Scales
from service.tolerances import RESOLUTION, RUNAWAY, SIGNIFICANT, SLIGHT, TOLERANCE
from service.verdict import at_rest, kkt, optimality, trajectory
from service.verdict.endings import Ending
from service.verdict.evidence import Evidence
from service.verdict.trace import Stop, Trace

# One batch of points may hold this many numbers of Hessians, or take this much work for a value.
BATCH_SIZE = 200_000

# Runs `auto` from a point for a few steps, and returns the evidence where it ends.
Explore = Callable[[Problem, Array, Scales], Evidence | None]


@dataclass
class Judge:
    problem: Problem
    explore: Explore
    tolerance: float = TOLERANCE
    newton: bool = False  # the runs take Newton's steps, which climb as readily as they descend
    sampled: Objective | None = None  # the function of all the rows, if each step saw only a mini-batch
    _explored: dict[bytes, Ending] = field(default_factory=dict)

    def assess(self, trace: Trace, evidence: Evidence | kkt.Evidence | None) -> list[Ending]:
        """`evidence` is that of a self-tuning run. A run whose verdict is not reached in time has none."""
        endings = np.full(len(trace.stop), Ending.OUT_OF_TIME)
        endings[trace.stop == Stop.TOLERANCE] = Ending.MINIMUM
        try:
            for run in np.flatnonzero(trace.stop == Stop.NOT_FINITE).tolist():
                endings[run] = self._failure(trace, run)
            if trace.stop[0] == Stop.REST and evidence:
                endings[0] = at_rest.conclude(evidence) if isinstance(evidence, Evidence) else kkt.conclude(evidence)
            elif evidence or self.problem.constraints:
                endings[trace.stop == Stop.STEPS] = Ending.CAPPED
            else:
                self._judge_completed(trace, endings)
                self._blame_rate(trace, endings)
            if self.problem.bounds.bounded and not self.problem.constraints:
                endings[(endings == Ending.MINIMUM) & self._gains_beyond_bounds(trace)] = Ending.ON_BOUND
        except budget.OutOfTimeError:
            pass
        result: list[Ending] = endings.tolist()
        return result

    def distances(self, x: Array, scales: Scales) -> Array:
        """Each point's distance to a minimum over what the tolerance allows; at most 1 only if that is shown."""
        distances, endings = self._test(x, scales.including(x), np.zeros(x.shape[1], bool))
        return np.where(endings == Ending.MINIMUM, 0.0, np.maximum(distances, 1 + SLIGHT))

    def _judge_completed(self, trace: Trace, endings: Array) -> None:
        (runs,) = (trace.stop == Stop.STEPS).nonzero()
        if not runs.size:
            return
        far = trajectory.is_far_from_rest(trace, runs, self.tolerance)
        found = np.full(len(runs), Ending.ON_THE_WAY)
        if (near := runs[~far]).size:
            x, move = trace.x[:, near], trace.tail_x[-1][:, near] - trace.tail_x[-2:][0][:, near]
            scales = trace.scales[near].including(x)
            resting = (SLIGHT * np.abs(move) <= self.tolerance * scales.extent).all(axis=0)
            found[~far] = self._test(x, scales, resting)[1]
        if (moving := found != Ending.MINIMUM).any():
            describe = trajectory.describe_sampled if self.sampled else trajectory.describe
            described = np.array(describe(self.problem, trace, runs[moving]))
            # A run that swings across a level point is not at rest there.
            swings = (described == Ending.OSCILLATING) | (described == Ending.OVERSHOOTING)
            found[moving] = np.where(swings | (found[moving] == Ending.ON_THE_WAY), described, found[moving])
        endings[runs] = found
        if self.newton and not self.sampled:
            self._blame_newton(trace, runs, endings)

    def _test(self, x: Array, scales: Scales, resting: Array) -> tuple[Array, Array]:
        """Distances over the tolerance, and for each point its ending if it is at rest, else ON_THE_WAY."""
        problem, count = self.problem, x.shape[1]
        distances, endings = np.empty(count), np.full(count, Ending.ON_THE_WAY)
        width = max(1, BATCH_SIZE // (len(x) * max(len(x), problem.objective.work))) if problem.is_dense else 1
        for first in range(0, count, width):
            budget.check()
            part = slice(first, first + width)
            if not problem.is_dense and (rough := self._least_distance(x[:, first], scales[first])) > 1:
                distances[first] = rough
                continue
            own, curvature = scales[part], curvatures.at_points(problem, x[:, part])
            distances[part] = optimality.distance(curvature, own, self.tolerance)
            # At a degenerate minimum, Newton's step is only a part of the distance, and does not head for 0.
            allowed = self.tolerance * own.reach + optimality.resolution(curvature)
            level = (distances[part] <= 1) | (np.abs(curvature.step) <= allowed).all(axis=0)
            doubtful = level | (resting[part] & (problem.traits.has_corners | (curvature.least <= RESOLUTION)))
            if doubtful.any():
                steady = optimality.is_steady(problem, curvature)
                endings[part][steady & (distances[part] <= 1)] = Ending.MINIMUM
                for column in np.flatnonzero(doubtful & ~steady).tolist():
                    ending = self._compare(x[:, first + column], own[column])
                    endings[first + column] = ending if level[column] or ending is Ending.MINIMUM else Ending.ON_THE_WAY
        return distances, endings

    def _least_distance(self, x: Array, scales: Scales) -> float:
        """By the step to the lowest point along the gradient, which is never longer than Newton's and far cheaper."""
        objective = self.problem.objective
        slope = self.problem.bounds.project(x, objective.first_order(x)[1])
        if not 0 < slope @ slope < np.inf:
            return 0.0
        allowed = self.tolerance * np.linalg.norm(scales.extent + np.abs(x))
        if self.problem.traits.has_corners:
            # Curvature says nothing of a corner ahead, but a lower value well beyond the tolerance does.
            ahead = self.problem.bounds.clip(x - SIGNIFICANT * allowed * slope / np.linalg.norm(slope))
            here = objective.value(x)
            lower = objective.value(ahead) < here - RESOLUTION * abs(here)
            return SIGNIFICANT / 2 if lower and np.linalg.norm(ahead - x) > 2 * allowed else 0.0
        return float((slope @ slope) ** 1.5 / abs(slope @ objective.hessian_product(x, slope)) / allowed)

    def _compare(self, x: Array, scales: Scales) -> Ending:
        """Judge a point that derivatives cannot, by where `auto` goes from it."""
        key = x.tobytes() + scales.reach.tobytes()
        if key not in self._explored:
            found = self.explore(self.problem, x, scales)
            self._explored[key] = self._by_outcome(x, scales, found) if found else Ending.ON_THE_WAY
        return self._explored[key]

    def _by_outcome(self, x: Array, scales: Scales, found: Evidence) -> Ending:
        objective, here, ending = self.problem.objective, self.problem.evaluate(x), at_rest.conclude(found)
        end = found.survey.lower if ending is Ending.UNBOUNDED and found.survey.lower is not None else found.point.x
        way, gain = end - x, here.value - objective.value(end)
        rounding = objective.rounding_error(x)
        # However close a minimum is, x is not on it if a jump lies between.
        if ending is Ending.MINIMUM and not gain > SIGNIFICANT * (np.abs(here.gradient) @ np.abs(way) + rounding):
            allowed = scales.allowance(x, end, self.tolerance) + RESOLUTION * np.abs(x)
            return Ending.MINIMUM if gain <= 0 or (np.abs(way) <= allowed).all() else Ending.ON_THE_WAY
        if not gain > rounding:
            return ending if ending.status == "stalled" else Ending.STUCK
        # Far out on a tail the slope rounds to zero too. Only a level point bends away, and alike on both sides.
        move = way * min(1.0, SLIGHT / np.abs(way / np.maximum(scales.size(x), scales.extent)).max())
        back, half, whole = (here.value - objective.value(x + part * move) for part in (-1, 0.5, 1))
        bends = whole > 3 * half and not 2 * abs(back) < whole
        return Ending.SADDLE if bends or (whole and self.problem.traits.has_corners) else Ending.FLAT

    def _failure(self, trace: Trace, run: int) -> Ending:
        budget.check()
        objective, beyond = self.problem.objective, trace.beyond[:, run]
        value, first = trace.value[run], trace.start_value[run]
        huge = abs(value) > RUNAWAY**3 * abs(first) > 0
        if not huge and not np.isfinite(trace.gradient[:, run]).all():
            return Ending.NO_SLOPE
        if not huge and np.isfinite(beyond).all() and not objective.fault(beyond).overflow:
            return Ending.OUTSIDE
        sinking = value < min(0, first) and (huge or objective.value(beyond) == -np.inf)
        return Ending.UNBOUNDED if sinking else Ending.OVERFLOW

    def _blame_rate(self, trace: Trace, endings: Array) -> None:
        """A run that fell away, or onto a plateau, leapt too far if `auto` finds a minimum short of where it went."""
        astray = ((endings == Ending.UNBOUNDED) | (endings == Ending.FLAT)) & (trace.x != trace.start_x).any(axis=0)
        # Only for one start, which is the lesson's case and keeps the cost to one run.
        if astray.any() and (trace.start_x == trace.start_x[:, :1]).all() and self.problem.is_dense:
            start = trace.start_x[:, 0]
            found = self.explore(self.problem, start, Scales.at(start))
            if found and at_rest.conclude(found) is Ending.MINIMUM:
                farther = np.abs(trace.x.T - start).max(axis=1) > np.abs(found.point.x - start).max()
                endings[astray & farther] = Ending.OVERLEAPT

    def _blame_newton(self, trace: Trace, runs: Array, endings: Array) -> None:
        """Newton's step leads uphill where the function curves down along it."""
        for run in runs.tolist():
            if endings[run] is Ending.SADDLE and trace.value[run] > trace.start_value[run]:
                endings[run] = Ending.NEWTON_SADDLE
        if len(trace.tail_x) > 1:
            before, rose = trace.tail_x[-2], trace.tail_values[-1] > trace.tail_values[-2]
            move = trace.x - before
            uphill = rose & ((move * self.problem.objective.first_order(before)[1]).sum(axis=0) > 0)
            endings[uphill & [ending.status == "max_steps" for ending in endings]] = Ending.NEWTON_CLIMBED

    def _gains_beyond_bounds(self, trace: Trace) -> Array:
        """False where the function ends at its bound, as sqrt(x) does at 0, or the bounds only pin a variable."""
        bounds, x = self.problem.bounds, trace.x
        pressed = bounds.active(x, trace.gradient) & (bounds.low != bounds.high)[:, None]
        if not pressed.any():
            return np.zeros(x.shape[1], bool)
        with budget.overtime():
            outside = np.where(pressed, x - TOLERANCE * np.sign(trace.gradient) * trace.scales.size(x), x)
            gains: Array = pressed.any(axis=0) & np.isfinite(self.problem.objective.value(outside))
        return gains


def of_search(best: Ending, endings: list[Ending]) -> Ending:
    """A search that time cut short may have missed a better minimum, whatever its best run shows."""
    return Ending.OUT_OF_TIME if Ending.OUT_OF_TIME in endings else best
