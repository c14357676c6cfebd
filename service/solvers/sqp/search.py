"""One step of Fletcher's Sl1QP: a trust region on the merit, function + penalty * violation, in scaled units."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.arrays import EPSILON
from service.problem.program import Program, Sample
from service.problem.scaling import Linearisation, Units
from service.solvers.sqp.subproblem import Step, Subproblem
from service.tolerances import ACTIVE, NEGLIGIBLE, RESOLUTION, SIGNIFICANT, SLIGHT

# Radii are in units of each variable's length. A step of the least one changes nothing.
MIN_RADIUS, MAX_RADIUS = 1e-15, 100.0
MIN_PENALTY, MAX_PENALTY = 1.0, 1e9
# Bounds on the ratio of the actual to the predicted reduction of the merit.
ACCEPTABLE, POOR, GOOD = 0.01, 0.25, 0.75
SECOND_ORDER_CORRECTIONS = 3
# A step must gain this share of what a step for feasibility alone would.
FEASIBILITY_SHARE = 0.1


class Landing(NamedTuple):
    sample: Sample
    length: float  # infinite, unless it was the model's own minimum


@dataclass
class TrustRegion:
    """What one step leaves for the next."""

    radius: float = 1.0
    penalty: float = MIN_PENALTY
    least_penalty: float = MIN_PENALTY
    step: Step | None = None  # the last that was trusted


class Search:
    def __init__(self, program: Program, at: Linearisation, units: Units, model: Subproblem, region: TrustRegion):
        self.program, self.at, self.units, self.region = program, at, units, region
        self._unboxed = self._model = model
        self._weights = 1 / units.rows[: program.own_count]
        self._violation = self._violation_at(at.sample)
        function, rows = at.magnitudes
        self._errors = EPSILON * function, EPSILON * rows

    def run(self, last_length: float) -> Landing | None:
        """Shrink the region until a step gains. None if it is at rest."""
        region, own, is_rounding_known = self.region, self.program.own_size, False
        while region.radius > MIN_RADIUS:
            step = self._steered()
            if self._shortens(step):
                continue
            length = float(np.abs(step.move[:own]).max())
            is_inside = length < 0.99 * region.radius
            predicted = region.penalty * (self._violation - self._model.violation(step.move))
            predicted -= self._model.change(step.move)
            noise = self._noise(step)
            is_blind = predicted <= noise or length <= MIN_RADIUS
            trial, gain = self._corrected(step, -noise if is_blind else GOOD * predicted)
            if (is_blind and is_inside) or (not is_blind and gain >= ACCEPTABLE * predicted):
                region.step = step
            if is_blind and step.is_exact:
                # The merit cannot judge a gain below rounding, but Newton's steps are right while they shrink.
                is_sound = is_inside and gain >= -noise and MIN_RADIUS < length < 0.95 * last_length
                return Landing(trial, length) if is_sound and (trial.x != self.at.sample.x).any() else None
            if not is_blind and gain >= ACCEPTABLE * predicted:
                self._resize(step, length, gain / predicted)
                return Landing(trial, length if is_inside and step.is_exact else np.inf)
            if predicted < NEGLIGIBLE and not is_rounding_known:
                # Terms may cancel, and then the slopes understate rounding. A bound on it costs a routine.
                function, rows = self.program.rounding_errors(self.at.sample.x)
                self._errors, is_rounding_known = (self._errors[0] + function, self._errors[1] + rows), True
                if predicted <= self._noise(step):
                    continue
            # A rough solution gets more accurate in a smaller box.
            region.radius = length / 4 if step.is_exact or not is_inside else max(length / 4, region.radius / 1000)
        return None

    def _shortens(self, step: Step) -> bool:
        """Stops variables short of 0 if the function is undefined or singular there, as x*log(x) is. True if so.

        A smaller radius would hold up all the others, and at a bound such as 1e-30 the curvature is ruinous.
        """
        program, model, x = self.program, self._unboxed, self.at.sample.x
        crossing = (x > 0) & (x + step.move * self.units.variables < ACTIVE * x)
        crossing[program.own_size :] = False
        if program.is_quadratic or not np.count_nonzero(crossing):
            return False
        # Bounds of 0 are met by backing off the whole step.
        crossing &= program.low != 0
        if not (program.low[crossing] > 0).any() and (not crossing.any() or self._sample(step).is_finite):
            return False
        floors = (SLIGHT - 1) * x / self.units.variables
        self._unboxed = dataclasses.replace(model, low=np.where(crossing, np.maximum(model.low, floors), model.low))
        return True

    def _resize(self, step: Step, length: float, ratio: float) -> None:
        region = self.region
        if ratio < POOR:
            region.radius = length / 2
        elif not step.is_exact and length < SLIGHT * region.radius:
            region.radius = max(length / SLIGHT, region.radius / 1000)
        elif ratio >= GOOD:
            region.radius = max(region.radius, min(3 * length, MAX_RADIUS))

    def _steered(self) -> Step:
        """Raise the penalty until the step does its share for feasibility (Byrd, Nocedal and Waltz, 2008)."""
        region, model = self.region, self._unboxed
        radius = np.full(self.program.size, np.inf)
        radius[: self.program.own_size] = region.radius
        self._model = model = model.within(radius)
        # A step that meets the rows is the same for every penalty above its multipliers, so a high one is tried first.
        was_elastic = region.step and region.step.is_elastic
        penalty = region.penalty if was_elastic else min(10 * region.penalty, MAX_PENALTY)
        step = model.solve(penalty, region.step)
        if step.is_elastic:
            step = self._with_enough_penalty(step, penalty)
        if not step.is_elastic:
            # Far above the multipliers, a penalty lets only tiny steps follow a curved constraint.
            needed = float(np.abs(step.multipliers[: model.elastic]).max(initial=0.0))
            ceiling = penalty if region.penalty < needed else region.penalty
            lowered = min(ceiling, max(10 * needed, region.penalty / 2, region.least_penalty))
            region.penalty = min(max(1.5 * needed, lowered), MAX_PENALTY)
        return step

    def _with_enough_penalty(self, step: Step, penalty: float) -> Step:
        """`step` is the one for `penalty`, which may be above the region's."""
        region, model = self.region, self._model
        least = min(self._violation, model.least_violation(step))
        # The interior-point method leaves this much.
        wanted = error = 1e-9 * min(region.radius, 1.0)
        wanted += least if least <= error else self._violation - FEASIBILITY_SHARE * (self._violation - least)

        def suffices(step: Step) -> bool:
            return not (step.is_elastic and model.violation(step.move) > wanted)

        if penalty > region.penalty and suffices(step) and suffices(milder := model.solve(region.penalty, step)):
            return milder
        region.penalty = penalty
        while not suffices(step) and region.penalty < MAX_PENALTY:
            region.penalty *= 10
            step = model.solve(region.penalty, step)
        return step

    def _corrected(self, step: Step, wanted: float) -> tuple[Sample, float]:
        """Where the step lands, and its gain. If that is short, second-order corrections bend it along the rows."""
        program, model, x = self.program, self._model, self.at.sample.x
        trial = self._sample(step)
        if not trial.is_finite:
            # On a bound the function is often undefined, as x*log(x) is at 0.
            trial = program.sample(x + 0.99 * (trial.x - x))
            return trial, self._gain(trial)
        gain = self._gain(trial)
        for _ in range(0 if program.is_linearly_constrained else SECOND_ORDER_CORRECTIONS):
            if gain >= wanted:
                break
            rows = trial.rows / self.units.rows - model.jacobian @ ((trial.x - x) / self.units.variables)
            step = dataclasses.replace(model, rows=rows).solve(self.region.penalty, step)
            corrected = self._sample(step)
            if not (new_gain := self._gain(corrected)) > gain:
                break
            trial, gain = corrected, new_gain
        return trial, gain

    def _sample(self, step: Step) -> Sample:
        """A variable that lands within rounding of 0, or of a bound, is put exactly there."""
        program, x, lengths = self.program, self.at.sample.x, self.units.variables
        moved = x + step.move * lengths
        error = RESOLUTION * np.maximum(np.abs(x), SLIGHT * np.abs(step.move).max() * lengths)
        for exact in (0.0, program.low, program.high):
            moved = np.where(np.abs(moved - exact) <= error, exact, moved)
        return program.sample(moved)

    def _noise(self, step: Step) -> float:
        """The rounding error of the merit."""
        function, rows = self._errors
        own = self.program.own_count
        involved = (step.active | (step.broken != 0))[:own]
        error = function / self.units.function + self.region.penalty * float((rows[:own] * self._weights) @ involved)
        return SIGNIFICANT * error + NEGLIGIBLE**2

    def _violation_at(self, sample: Sample) -> float:
        return float(sample.violations[: len(self._weights)] @ self._weights)

    def _gain(self, trial: Sample) -> float:
        if not trial.is_finite:
            return -np.inf
        fall = (self.at.sample.value - trial.value) / self.units.function
        return fall + self.region.penalty * (self._violation - self._violation_at(trial))
