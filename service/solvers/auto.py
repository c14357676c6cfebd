"""The self-tuning solver: descend, then show that the point is a minimum or find a way on from it.

Its methods are generators of accepted points. This module chooses among them by the evidence at each point of rest.
"""

import collections
import itertools
import math
from collections.abc import Generator, Iterator

import numpy as np

from service import budget
from service.arrays import Array
from service.problem.problem import Order, Point, Problem
from service.problem.scales import Scales
from service.solvers import escape, lbfgs, newton, subgradient, trust_region
from service.solvers.history import NO_HISTORY, Thinning
from service.solvers.iterate import Iteration, Run
from service.solvers.sqp import solver as sqp
from service.solvers.stream import Stream
from service.tolerances import NEARLY_SETTLED, TOLERANCE
from service.verdict import at_rest
from service.verdict.assess import Judge
from service.verdict.endings import Ending
from service.verdict.evidence import Evidence, Trail
from service.verdict.subdifferential import Corner
from service.verdict.trace import Stop

DEFAULT_STEPS = 10_000
EXPLORING_STEPS = 500
# It gives up after this many rounds that do not halve the value, and tries other starts half way there.
MAX_SLOW_ROUNDS = 30
MAX_MATRIX_VARIABLES = 1000

# The message for these is of more use than another start.
_AT_WALL = (Ending.AT_EDGE, Ending.AT_JUMP)


def minimise(
    problem: Problem,
    start: Array,
    max_steps: int = DEFAULT_STEPS,
    tolerance: float | None = None,
    thinning: Thinning = NO_HISTORY,
    scales: Scales | None = None,
    via: Array | None = None,
) -> Run:
    """`scales` may say how far each variable has come already. `via` is a first step that was found elsewhere."""
    if problem.constraints:
        return sqp.minimise(problem, start, max_steps, thinning, Judge(problem.exact, explore), scales is None)
    # Even with no time left, a run answers from its start.
    with budget.overtime():
        solver = Auto(problem, start, scales or Scales.at(start), max_steps, tolerance, via)
    solver.may_restart = scales is None
    iteration = Iteration(solver, max_steps, thinning)
    iteration.run()
    return iteration.results(Judge(problem.exact, explore))[0]


def explore(problem: Problem, start: Array, scales: Scales) -> Evidence | None:
    """A short run that is no part of the answer. None if it does not come to rest."""
    solver = Auto(problem, start, scales, EXPLORING_STEPS)
    with budget.unreported():
        stop = Iteration(solver, EXPLORING_STEPS).run().stop[0]
    if stop == Stop.TIME:
        raise budget.OutOfTimeError
    return solver.evidence if stop == Stop.REST else None


class Auto(Stream):
    def __init__(
        self,
        problem: Problem,
        start: Array,
        scales: Scales,
        max_steps: int,
        tolerance: float | None = None,
        via: Array | None = None,
    ):
        objective = problem.objective
        self.problem = problem
        self.scales = scales
        self.max_steps = max_steps
        self.tolerance = tolerance
        self.trail = Trail()
        self.may_restart = False  # from elsewhere, if it stalls
        # The models to descend on, in turn.
        last = Order.HESSIAN if problem.is_dense else Order.GRADIENT
        self.orders = [Order.GAUSS_NEWTON, last] if problem.has_jacobian else [last]
        self._evidence: Evidence | None = None
        self._tried: set[bytes] = set()
        self._steps = -1
        super().__init__(objective, self._follow(self._rounds(start, via)))

    @property
    def evidence(self) -> Evidence:
        if not self._evidence:
            exact, point = self.problem.exact, self.point
            if exact is not self.problem or point.order not in self.orders:
                with budget.overtime():
                    point = exact.evaluate(point.x, self.orders[-1])
            self._evidence = Evidence(exact, point, self.scales, self.tolerance, self.trail)
        return self._evidence

    def _follow(self, points: Iterator[Point]) -> Iterator[Point]:
        for point in points:
            self.point, self._evidence = point, None
            self.scales = self.scales.including(point.x)
            self.trail.add(point)
            self._steps += 1
            yield point

    def _rounds(self, start: Array, via: Array | None) -> Iterator[Point]:
        yield self.problem.evaluate(start, self.orders[0])
        if via is not None:
            yield self.problem.evaluate(via, self.orders[0])
        if (yield from sqp.past_corners(self.problem.exact, self.point)):
            return self._note_proof()
        # The first round may stop at the tolerance. If its end fails the test, the others go on to rounding, exactly.
        if not math.isfinite(self.point.value) or (yield from self._descend(self.tolerance or TOLERANCE)):
            return
        self.problem, slow_rounds = self.problem.exact, 0
        if self.problem.traits.is_quadratic:
            if len(start) > MAX_MATRIX_VARIABLES and (yield from sqp.sparse_quadratic(self.problem, self.point)):
                return self._note_proof()
            self._switch_to_matrix()
        while True:
            before = self.point.value
            if (yield from self._descend(0.0)) or slow_rounds == MAX_SLOW_ROUNDS or not (yield from self._escape()):
                return
            slow_rounds += not before - self.point.value > abs(before) / 2
            if slow_rounds == MAX_SLOW_ROUNDS // 2:
                yield from self._restart()

    def _note_proof(self) -> None:
        self._evidence = Evidence(self.problem.exact, self.point, self.scales, None, self.trail, is_proven=True)

    def _descend(self, enough: float) -> Generator[Point, None, bool]:
        """True if it ends on a regular minimum."""
        problem = self.problem
        for order in self.orders:
            if self.point.order is not order:
                self.point, self._evidence = problem.evaluate(self.point.x, order), None
            if order is Order.GRADIENT:
                rested = yield from lbfgs.descend(problem, self.point, self.scales, enough * bool(self.tolerance))
            elif problem is problem.exact and problem.traits.is_quadratic and (yield from self._polish()):
                return True
            else:
                rested = yield from trust_region.descend(problem, self.point, self.scales, enough)
            # Conjugate gradients remember more than L-BFGS, and finish a stiff quadratic.
            if (rested or order is Order.GRADIENT) and (yield from self._polish()):
                return True
        return False

    def _polish(self) -> Generator[Point, None, bool]:
        """Newton's steps go on where a trust region cannot see the way. True if they end on a regular minimum."""
        gain = math.inf
        for _ in range(newton.MAX_STEPS if self.evidence.curvature.is_dense else newton.MAX_MATRIX_FREE_STEPS):
            budget.check()
            evidence = self.evidence
            if evidence.is_close and evidence.is_steady:
                if self.tolerance or self._steps >= self.max_steps or self.problem is not evidence.problem:
                    return True
                last, evidence.is_finished = newton.finish(evidence)
                if last is evidence.point:
                    return evidence.is_regular
                yield last
                if evidence.is_finished:
                    # These steps only gained digits inside the bowl that was tested, so its evidence stands.
                    self._evidence = evidence
                    return True
            elif point := newton.step(evidence, gain):
                gain = min(gain, evidence.curvature.gain[0])
                yield point
            else:
                return evidence.point.order is self.orders[-1] and evidence.is_regular
        return False

    def _escape(self) -> Generator[Point, None, bool]:
        """Look for a way on from a point that is no regular minimum. False if there is none."""
        evidence, problem, steps = self.evidence, self.problem, self._steps
        for x in escape.snapped(evidence):
            if x.tobytes() not in self._tried:
                self._tried.add(x.tobytes())
                yield problem.evaluate(x, self.orders[0])
                return True
        survey = evidence.survey
        if survey.lower is not None:
            yield problem.evaluate(survey.lower, self.orders[0])
        if survey.endless:
            self._evidence = evidence
            return False
        if escape.is_on_corner(evidence):
            yield from subgradient.descend(problem, self.point, self.scales.corner_size(self.point.x), evidence.noise)
        elif survey.lower is None and (lower := escape.from_nearby(evidence)):
            yield lower
        # Steps along the edge of a condition gain a little for ever.
        if self._steps > steps and not (problem.traits.has_jumps and self.evidence.corner is Corner.JUMP):
            return True
        ending = at_rest.conclude(self.evidence)
        if ending is Ending.STUCK and self._switch_to_matrix():
            return True
        if ending is Ending.MINIMUM and self.may_restart and escape.may_lie_far_out(self.evidence):
            return (yield from self._approach_anew())
        return ending.status == "stalled" and ending not in _AT_WALL and (yield from self._restart())

    def _approach_anew(self) -> Generator[Point, None, bool]:
        """A run that began far down an endless valley has no trail that shows it. One from near the origin has."""
        evidence, self.may_restart = self.evidence, False
        start = self.problem.bounds.clip(np.clip(self.point.x, -1, 1))
        other = Auto(self.problem, start, Scales.at(start), DEFAULT_STEPS)
        collections.deque(itertools.islice(other._points, DEFAULT_STEPS // 10), 0)
        gain, share = self.point.value - other.point.value, NEARLY_SETTLED * abs(self.point.value)
        if gain > share + evidence.grain:
            self.scales, self.trail = other.scales, other.trail
            yield other.point
            return True
        evidence.is_far_out = bool(gain > -share and other.trail.has_run_off(can_saturate=False))
        return False

    def _switch_to_matrix(self) -> bool:
        """Where L-BFGS cannot finish, as on ill-conditioned data, a whole Hessian still can."""
        if Order.HESSIAN in self.orders or len(self.point.x) > MAX_MATRIX_VARIABLES or self.problem.traits.has_corners:
            return False
        self.orders, self._evidence = [Order.HESSIAN], None
        return True

    def _restart(self) -> Generator[Point, None, bool]:
        lower = self.may_restart and escape.from_other_starts(self.evidence, self.orders[0])
        self.may_restart = False
        if lower:
            self.scales = Scales.at(self.scales.start)
            yield lower
        return bool(lower)
