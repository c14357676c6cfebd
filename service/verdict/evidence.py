"""What is known about the point where a self-tuning run stands. Each part is found when it is first asked for.

`auto` steers by this, and `assess` then reads the same object, so nothing is computed twice.
"""

import functools
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.problem import curvature
from service.problem.curvature import Curvature
from service.problem.problem import Order, Point, Problem
from service.problem.scales import Scales
from service.tolerances import GROWTH, NEARLY_SETTLED, NULL_CURVATURE, RUNAWAY, SETTLED, SIGNIFICANT, SLIGHT, TOLERANCE
from service.verdict import optimality, probes, subdifferential

# Past this many rows a trail is thinned, and past this many variables a row holds only the largest.
MAX_TRAIL = 1000
# From this many element-operations on, a routine for the gradient alone repays its making.
COSTLY_JACOBIAN = 800_000


class Trail:
    """The values and sizes along a run."""

    def __init__(self) -> None:
        self._rows: list[tuple[float, Array]] = []

    def add(self, point: Point) -> None:
        size = np.abs(point.x)
        self._rows.append((point.value, size if len(size) <= MAX_TRAIL else size.max(keepdims=True)))
        if len(self._rows) > MAX_TRAIL:
            del self._rows[2:-1:2]

    def has_plunged(self) -> bool:
        """A fall along a curve, or into a pole, has no straight line that shows it to be endless."""
        return self._rows[-1][0] < -RUNAWAY * max(abs(value) for value, _ in self._rows[:2])

    def has_run_off(self, can_saturate: bool) -> bool:
        """Whether a variable is on its way to infinity, as in a valley with no end."""
        values, sizes = (np.array(column) for column in zip(*self._rows, strict=True))
        now, first = sizes[-1], sizes[(sizes > 0).argmax(axis=0), np.arange(sizes.shape[1])]

        def size_when_settled(share: float) -> Array:
            step = (values - values[-1] <= share * abs(values[-1])).argmax()
            return np.where((step < len(values) - 2) & (sizes[step] > 0), sizes[step], np.inf)

        # It still grew when the value had come to rounding.
        creeping = now > (1 + SLIGHT) * size_when_settled(SETTLED)
        # Rounding may stop it sooner: then it grew a thousandfold, and severalfold while the value kept four digits.
        receding = (now**2 > GROWTH * first**2) & (now > SIGNIFICANT * size_when_settled(NEARLY_SETTLED))
        # One long step can land far out on a plateau.
        stranded = can_saturate & (sizes[0] > 0) & (now > GROWTH * first)
        return bool(((creeping | receding | stranded) & (SIGNIFICANT * now >= sizes.max(axis=0))).any())


@dataclass
class Evidence:
    problem: Problem  # with exact derivatives
    point: Point  # with a Hessian, if the problem is small enough for one
    scales: Scales
    tolerance: float | None  # None asks for every digit
    trail: Trail
    # Set by the solver: Newton's steps went on from this regular minimum to rounding, or multipliers prove a corner.
    is_finished: bool = False
    is_proven: bool = False
    is_far_out: bool = False  # another run, from near the origin, ran off towards this value

    @functools.cached_property
    def curvature(self) -> Curvature:
        return curvature.at_point(self.problem, self.point)

    @functools.cached_property
    def is_close(self) -> bool:
        return bool(optimality.distance(self.curvature, self.scales[None], self.tolerance or TOLERANCE)[0] <= 1)

    @functools.cached_property
    def response(self) -> Array:
        return optimality.response(self.curvature, self._gradients)

    @functools.cached_property
    def is_steady(self) -> bool:
        found = self.curvature
        if not found.is_dense:
            return bool(optimality.is_steady(self.problem, found)[0])
        convex = found.least[0] > NULL_CURVATURE and found.gain[0] < np.inf
        return bool(convex and optimality.matches(self.response)[0] and optimality.is_smooth(self.problem, found))

    @functools.cached_property
    def noise(self) -> float:
        return probes.noise(self.problem, self.point)

    @functools.cached_property
    def grain(self) -> float:
        """The least change of the value that a step in all the variables can resolve."""
        return max(self.noise, probes.grain(self.problem, self.point))

    @property
    def is_stationary(self) -> bool:
        """Whether Newton's step promises no more than rounding, or is no use because squares cannot fall below 0."""
        if self.curvature.gain[0] <= SIGNIFICANT * self.grain:
            return True
        return self.problem.has_jacobian and self.is_exact_fit

    @functools.cached_property
    def is_exact_fit(self) -> bool:
        residuals = self.problem.objective.residuals(self.point.x)[1]
        return bool(residuals @ residuals <= self.grain)

    @property
    def is_regular(self) -> bool:
        """In a steady bowl, and as near its bottom as was asked, or as rounding allows."""
        is_near = self.is_finished or (self.tolerance and self.is_close) or self.is_stationary
        return bool(is_near) and self.is_steady

    @property
    def has_run_off(self) -> bool:
        traits = self.problem.traits
        can_saturate = not traits.is_piecewise_polynomial
        return self.is_far_out or (not traits.is_quadratic and self.trail.has_run_off(can_saturate))

    @functools.cached_property
    def survey(self) -> probes.Survey:
        size = self.scales.size(self.point.x)
        return probes.survey(self.problem, self.point, self.curvature, size, self.noise, self.grain)

    @functools.cached_property
    def corner(self) -> subdifferential.Corner:
        return subdifferential.test(self.problem, self.point, self.scales.corner_size(self.point.x), self.grain)

    @property
    def quickest_order(self) -> Order:
        """For more gradients: the point's own routine where that is quick, which spares compiling another."""
        plain, order = self.problem.objective.plain, self.point.order
        quick = plain.writes_jacobian if order is Order.GAUSS_NEWTON else plain.writes_hessian
        return order if quick and plain.work < COSTLY_JACOBIAN else Order.GRADIENT

    def _gradients(self, points: Array) -> Array:
        objective, order = self.problem.objective, self.quickest_order
        if order is not Order.GAUSS_NEWTON:
            return objective.second_order(points)[1] if order is Order.HESSIAN else objective.gradients(points)
        return np.array([2 * (jacobian @ residuals) for _, residuals, jacobian in map(objective.residuals, points.T)]).T
