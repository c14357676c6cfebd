"""Fletcher's Sl1QP: trust-region steps on the merit function + penalty * violation, until they gain no more."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from service.arrays import EPSILON, Array
from service.problem import matrices
from service.problem.program import Program, Sample
from service.problem.scaling import Linearisation, Units, balanced_lengths, first_lengths, within_bounds
from service.solvers.sqp.convexify import convexify
from service.solvers.sqp.subproblem import Step, Subproblem
from service.tolerances import SLIGHT

# In units of each variable's length. The model of a quadratic program holds at any distance.
FIRST_RADIUS, MAX_RADIUS, QUADRATIC_RADIUS = 1.0, 100.0, 1e3
MIN_PENALTY, MAX_PENALTY = 1.0, 1e9
# Bounds on the ratio of the actual to the predicted reduction of the merit.
ACCEPTABLE, GOOD = 0.01, 0.75
SECOND_ORDER_CORRECTIONS = 3
STEPS_PER_SCALING = 10
# A step must gain this share of what a step for feasibility alone would.
SHARE = 0.1
# After this many steps in a row that cannot meet even the linearised rows, restoration does better.
MAX_ELASTIC_STEPS = 8
# Curvature that is added to each variable, relative to its own terms, so that flat directions stay put.
CURVATURE_FLOOR = 1e-9
# A step this short leaves an error of about its square. One of the second length changes nothing.
LAST_STEP, NO_STEP = 1e-9, 1e-15
# A sum that has cancelled to this fraction of its terms is 0.
CANCELLED = 1e-13
# A variable that has grown this many times is on its way to infinity.
ENDLESS = 1e60


class Descent:
    """Its state outlasts `steps`, so that a caller can move it and go on."""

    def __init__(self, program: Program, start: Linearisation, lengths: Array | None = None):
        self.program = program
        self.at = start
        self.multipliers = np.zeros(program.count)
        self.lengths = first_lengths(program, self.at) if lengths is None else lengths
        self.first_lengths = self.extent = self.lengths
        self.units = Units.of(program, self.at, self.lengths)
        self.penalty, self.radius = MIN_PENALTY, FIRST_RADIUS
        self.is_at_rest = False
        self._last: Step | None = None

    @property
    def has_run_away(self) -> bool:
        return bool((self.extent > ENDLESS * self.first_lengths).any())

    def has_plunged(self, fall: float, huge: float) -> bool:
        """Whether the function has fallen by more than `huge`, or still falls apace with a variable that ran away."""
        return fall > huge > 0 or (self.has_run_away and 0 < SLIGHT**3 * fall < self.units.function)

    def move_to(self, sample: Sample) -> Linearisation:
        self.at = Linearisation.at(self.program, sample)
        self.extent = np.maximum(self.extent, np.abs(sample.x[: self.program.own_size]))
        return self.at

    def rebalance(self) -> None:
        """Forget the lengths that the run has had, which may be what holds it up."""
        self.lengths = balanced_lengths(self.program, self.at)

    def steps(self, limit: int) -> Iterator[Linearisation]:
        self.radius = QUADRATIC_RADIUS if self.program.is_quadratic else FIRST_RADIUS
        own, last_length = self.program.own_size, np.inf
        self.is_at_rest, elastic_steps = True, 0
        for count in range(limit):
            if not self.at.is_finite or self.has_run_away:
                return
            grown = (np.abs(self.at.sample.x[:own]) > 10 * self.lengths).any()
            model = self._model(rescale=bool(grown) or count % STEPS_PER_SCALING == 0, shrink=count > 0)
            found = model and self._search(model, last_length)
            if not found:
                return
            sample, length = found
            yield self.move_to(sample)
            if length < LAST_STEP and 1000 * length < last_length < np.inf:
                return
            last_length = length
            elastic_steps = elastic_steps + 1 if self._last and self._last.broken.any() else 0
            if elastic_steps == MAX_ELASTIC_STEPS:
                break
        self.is_at_rest = False

    def _model(self, rescale: bool, shrink: bool) -> Subproblem | None:
        program, at = self.program, self.at
        if program.has_objective:
            hessian = program.hessian(at.sample.x, self.multipliers)
        else:
            hessian = matrices.diagonal(np.zeros(program.size), at.jacobian)
        if not np.isfinite(matrices.entries(hessian).sum()):
            return None
        if rescale:
            size = np.abs(at.sample.x[: program.own_size])
            kept = np.where((size > 0) & shrink, self.lengths / 3, self.lengths)
            self.lengths = within_bounds(program, np.maximum(size, kept))
            self.units = Units.of(
                program, at, self.lengths, None if self._last and self._last.broken.any() else hessian
            )
            needed = 2 * np.abs(self._scaled_multipliers()[: program.own_count]).max(initial=0.0)
            self.penalty = float(np.clip(min(needed, 10 * self.penalty), MIN_PENALTY, MAX_PENALTY))
        units, last = self.units, self._last
        gradient, jacobian, hessian = units.gradient(at.gradient), units.jacobian(at.jacobian), units.hessian(hessian)
        terms = (
            np.abs(gradient) + np.abs(self._scaled_multipliers()) @ abs(jacobian) + abs(hessian) @ np.ones(program.size)
        )
        floor = CURVATURE_FLOOR * np.where(terms > CANCELLED, np.minimum(terms, 1), 1)
        if not program.has_objective:
            floor = np.full(program.size, 1e-3)
        x = at.sample.x
        free = (program.low < x) & (x < program.high) | (last.pinned == 0 if last else True)
        hessian = convexify(hessian, floor, jacobian[last.active if last else program.equal], free)
        low, high = (program.low - x) / units.variables, (program.high - x) / units.variables
        rows = at.sample.rows / units.rows
        return Subproblem(gradient, hessian, rows, jacobian, program.equal, program.own_count, low, high)

    def _scaled_multipliers(self) -> Array:
        result: Array = self.multipliers * self.units.rows / self.units.function
        return result

    def _search(self, whole: Subproblem, last_length: float) -> tuple[Sample, float] | None:
        """Shrink the trust region until a step gains; returns where it lands, and its length."""
        own, here = self.program.own_size, self.at.sample
        function, rows = self.at.magnitudes()
        while self.radius > NO_STEP:
            radius = np.where(np.arange(self.program.size) < own, self.radius, np.inf)
            model = dataclasses.replace(whole, low=np.maximum(whole.low, -radius), high=np.minimum(whole.high, radius))
            step = self._steered(model)
            length = float(np.abs(step.move[:own]).max())
            involved = (step.active | (step.broken != 0))[: model.elastic]
            row_sizes = (rows / self.units.rows)[: model.elastic] @ involved
            noise = 10 * EPSILON * (function / self.units.function + self.penalty * row_sizes)
            predicted = self.penalty * (self._violation(here) - model.violation(step.move)) - model.change(step.move)
            trial = self._sample(step)
            gain = self._gain(trial)
            is_inside = length < 0.99 * self.radius
            # The merit cannot judge a step that gains less than rounding, but Newton's are right while they shrink.
            is_blind = predicted <= noise or length <= NO_STEP
            wanted = -noise if is_blind else GOOD * predicted
            if gain < wanted:
                trial, gain = self._corrected(model, step, trial, gain, wanted)
            if is_blind and step.is_exact:
                if is_inside:
                    self._keep(step)
                is_sound = is_inside and gain >= wanted and NO_STEP < length < 0.95 * last_length
                return (trial, length) if is_sound else None
            if not is_blind and gain >= ACCEPTABLE * predicted:
                self._keep(step)
                if gain < 0.25 * predicted:
                    self.radius = length / 2
                elif not step.is_exact and length < 0.01 * self.radius:
                    self.radius = max(100 * length, self.radius / 1000)
                elif gain >= wanted:
                    self.radius = max(self.radius, min(3 * length, MAX_RADIUS))
                return trial, length if is_inside and step.is_exact else np.inf
            # A rough solution gets more accurate in a smaller box.
            self.radius = length / 4 if step.is_exact or not is_inside else max(length / 4, self.radius / 1000)
            if is_blind and is_inside:
                self._keep(step)
        return None

    def _keep(self, step: Step) -> None:
        self._last = step
        self.multipliers = step.multipliers * self.units.function / self.units.rows

    def _steered(self, model: Subproblem) -> Step:
        """Raise the penalty until the step does its share for feasibility (Byrd, Nocedal and Waltz, 2008)."""
        last = self._last
        guess = last and dataclasses.replace(last, multipliers=self._scaled_multipliers())
        step = model.solve(self.penalty, guess)
        now = self._violation(self.at.sample)
        if step.broken.any():
            alone = dataclasses.replace(model, gradient=0 * model.gradient, hessian=0 * model.hessian)
            least = min(now, model.violation(alone.interior_point(1.0).move))
            negligible = 1e-9 * min(self.radius, 1.0)
            wanted = negligible + (least if least <= negligible else now - SHARE * (now - least))
            while step.broken.any() and model.violation(step.move) > wanted and self.penalty < MAX_PENALTY:
                self.penalty *= 10
                step = model.solve(self.penalty, step)
        needed = np.abs(step.multipliers[: model.elastic][step.active[: model.elastic]]).max(initial=0.0)
        if not step.broken.any():
            self.penalty = min(
                max(1.5 * needed, min(self.penalty, max(10 * needed, self.penalty / 2, MIN_PENALTY))), MAX_PENALTY
            )
        return step

    def _corrected(
        self, model: Subproblem, step: Step, trial: Sample, gain: float, wanted: float
    ) -> tuple[Sample, float]:
        """Second-order corrections: solve again with the rows' curvature along the step taken into account."""
        program, here = self.program, self.at.sample
        if not trial.is_finite:
            # On a bound the function is often undefined, as x*log(x) is at 0.
            trial = program.sample(here.x + 0.99 * (trial.x - here.x))
            return trial, self._gain(trial)
        for _ in range(0 if program.is_linearly_constrained else SECOND_ORDER_CORRECTIONS):
            rows = trial.rows / self.units.rows - model.jacobian @ ((trial.x - here.x) / self.units.variables)
            step = dataclasses.replace(model, rows=rows).solve(self.penalty, step)
            corrected = self._sample(step)
            if not self._gain(corrected) > gain:
                break
            trial, gain = corrected, self._gain(corrected)
            if gain >= wanted:
                break
        return trial, gain

    def _sample(self, step: Step) -> Sample:
        program, x = self.program, self.at.sample.x
        moved = x + step.move * self.units.variables
        error = CANCELLED * np.maximum(np.abs(x), np.abs(step.move).max() * self.units.variables / 100)
        for exact in (0.0, program.low, program.high):
            moved = np.where(np.abs(moved - exact) <= error, exact, moved)
        return program.sample(moved)

    def _violation(self, sample: Sample) -> float:
        own = self.program.own_count
        return float(sample.violations[:own] @ (1 / self.units.rows[:own]))

    def _gain(self, trial: Sample) -> float:
        """The fall of the merit."""
        here = self.at.sample
        if not trial.is_finite:
            return -np.inf
        return (here.value - trial.value) / self.units.function + self.penalty * (
            self._violation(here) - self._violation(trial)
        )
