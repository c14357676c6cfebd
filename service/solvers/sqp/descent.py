"""Trust-region steps until they gain no more, in units that follow the point."""

from collections.abc import Iterator

import numpy as np

from service.arrays import Array
from service.problem import matrices
from service.problem.matrices import Matrix
from service.problem.program import Program, Sample
from service.problem.scaling import LEEWAY, Linearisation, Units, balanced_lengths, first_lengths, within_bounds
from service.solvers.sqp import newton
from service.solvers.sqp.convexify import convexify
from service.solvers.sqp.search import MAX_PENALTY, Search, TrustRegion
from service.solvers.sqp.subproblem import Subproblem
from service.tolerances import HUGE, RESOLUTION, SLIGHT

# In units of each variable's length. The model of a quadratic program holds at any distance.
FIRST_RADIUS, QUADRATIC_RADIUS = 1.0, 1e3
STEPS_PER_SCALING = 10
# After this many steps in a row that cannot meet even the linearised rows, restoration does better.
MAX_ELASTIC_STEPS = 8
# Curvature that is added to each variable, relative to its own terms, so that flat directions stay put.
CURVATURE_FLOOR = 1e-9
# With no function, this curvature makes each step the shortest that meets the rows.
SHORTNESS = 1e-3
# Steps under this length must keep shrinking.
CREEPING = 1e-11
# A variable that has grown this many times is on its way to infinity.
ENDLESS = 1e60


class Descent:
    """Its state outlasts `steps`, so that a caller can move it and go on."""

    def __init__(self, program: Program, start: Linearisation, scale: tuple[Array, Array] | None = None):
        """`scale` holds each variable's length and origin."""
        self.program, self.at = program, start
        self.multipliers = np.zeros(program.count)
        self.lengths, self.origin = scale or first_lengths(program, start)
        self.first_lengths = self.extent = self.lengths
        self.region, self.function_unit = TrustRegion(), 0.0
        self.is_at_rest = self.has_strayed = False

    @property
    def sizes(self) -> Array:
        return np.asarray(np.abs(self.at.sample.x[: self.program.own_size] - self.origin))

    @property
    def known_lengths(self) -> Array:
        """For a verdict. Lengths from slopes are huge where a function levels off, so the run's extent caps them."""
        return np.asarray(np.maximum(np.minimum(self.lengths, self.extent), self.sizes))

    @property
    def has_run_away(self) -> bool:
        return bool((self.extent > ENDLESS * self.first_lengths).any())

    def move_to(self, sample: Sample) -> Linearisation:
        return self._arrive(Linearisation.at(self.program, sample))

    def _arrive(self, at: Linearisation) -> Linearisation:
        self.at = at
        self.extent = np.maximum(self.extent, self.sizes)
        return at

    def forget_multipliers(self) -> None:
        self.multipliers, self.region = 0 * self.multipliers, TrustRegion(least_penalty=self.region.least_penalty)

    def rebalance(self, locally: bool) -> None:
        """Forget the lengths that the run has had, which may be what holds it up."""
        if locally:
            self.lengths, self.origin = first_lengths(self.program, self.at)
        else:
            self.lengths, self.origin = balanced_lengths(self.program, self.at), 0 * self.origin

    def steps(self, limit: int) -> Iterator[Linearisation]:
        program, region = self.program, self.region
        region.radius = QUADRATIC_RADIUS if program.is_quadratic else FIRST_RADIUS
        self.is_at_rest, last_length, elastic_steps, sizes = True, np.inf, 0, self.sizes
        for count in range(limit):
            hessian = program.hessian(self.at.sample.x, self.multipliers)
            if not (self.at.is_finite and matrices.is_finite(hessian)) or self.has_run_away:
                return
            before, sizes = sizes, self.sizes
            if count % STEPS_PER_SCALING == 0 or self._has_outgrown_lengths(before, sizes):
                units = self._rescaled(hessian, may_shrink=count > 0)
            if finish := self._may_finish and newton.finish(program, self.at, hessian, units, region):
                self.multipliers = finish.multipliers
                yield from map(self._arrive, finish.points)
                return
            trusted = region.step
            landing = Search(program, self.at, units, self._model(units, hessian), region).run(last_length)
            if region.step and region.step is not trusted:
                self.multipliers = region.step.multipliers * units.function / units.rows
            if not landing:
                return
            yield self.move_to(landing.sample)
            length = landing.length
            if newton.is_last(length, last_length) or last_length / 2 < length < CREEPING:
                return
            last_length, elastic_steps = length, elastic_steps + 1 if self._is_elastic else 0
            if elastic_steps == MAX_ELASTIC_STEPS:
                self.has_strayed = True
                break
        self.is_at_rest = False

    @property
    def _may_finish(self) -> bool:
        program = self.program
        # An extra variable follows its corner, so Newton's steps cannot hold it on a bound.
        return not (program.is_sparse or program.size > program.own_size or self._is_elastic)

    @property
    def _is_elastic(self) -> bool:
        return bool(self.region.step and self.region.step.is_elastic)

    def _has_outgrown_lengths(self, before: Array, sizes: Array) -> bool:
        small = self.lengths / LEEWAY
        return bool(((sizes > 10 * self.lengths) | ((sizes > 0) & (sizes < small) & (before > 10 * small))).any())

    def _rescaled(self, hessian: Matrix, may_shrink: bool) -> Units:
        program, region, sizes, kept = self.program, self.region, self.sizes, self.lengths
        # A variable that only passes through 0 keeps the length at which it matters.
        if may_shrink and (sizes < kept / 3).any():
            kept = np.where(sizes > 0, np.minimum(kept / 3, 10 * balanced_lengths(program, self.at)), kept)
        self.lengths = within_bounds(program, np.maximum(sizes, kept))
        # The multipliers of violated rows are the penalty, so measuring by their curvature would feed on itself.
        units = Units.of(program, self.at, self.lengths, None if self._is_elastic else hessian)
        self._adopt(units)
        multipliers = self.multipliers * units.rows / units.function
        needed = 2 * np.abs(multipliers[: program.own_count]).max(initial=0.0)
        region.penalty = min(max(min(needed, 10 * region.penalty), region.least_penalty), MAX_PENALTY)
        if region.step:
            region.step.multipliers = multipliers
        return units

    def _adopt(self, units: Units) -> None:
        """A variable whose length the units have cut short is measured from where it is."""
        own = self.program.own_size
        lengths, x = units.variables[:own], self.at.sample.x[:own]
        if np.count_nonzero(is_short := lengths < self.lengths):
            self.origin = np.where(is_short & (lengths < self.sizes), x, self.origin)
            if not self.function_unit:
                self.first_lengths = self.extent = lengths
        self.lengths, self.function_unit = lengths, units.function

    def _model(self, units: Units, hessian: Matrix) -> Subproblem:
        program, at, last, x = self.program, self.at, self.region.step, self.at.sample.x
        gradient, jacobian, hessian = units.gradient(at.gradient), units.jacobian(at.jacobian), units.hessian(hessian)
        floor = np.full(program.size, SHORTNESS)
        if program.has_objective:
            terms = np.abs(gradient) + SLIGHT * abs(hessian).sum(axis=1)
            # Smaller multipliers may be only noise.
            terms += (np.abs(last.multipliers) * (np.abs(last.multipliers) > RESOLUTION)) @ abs(jacobian) if last else 0
            floor = CURVATURE_FLOOR * np.where(terms > 1 / HUGE, np.minimum(terms, 1), 1)
        free = last.pinned == 0 if last else np.ones(program.size, bool)
        free |= (program.low < x) & (x < program.high)
        program.factor_work(hessian, jacobian)
        hessian = convexify(hessian, floor, jacobian[last.active if last else program.equal], free)
        low, high = (program.low - x) / units.variables, (program.high - x) / units.variables
        rows = at.sample.rows / units.rows
        work = program.factor_work(hessian, jacobian)
        return Subproblem(gradient, hessian, rows, jacobian, program.equal, program.own_count, low, high, work)
