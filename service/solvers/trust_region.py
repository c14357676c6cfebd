"""Trust-region steps for few variables, on the Gauss-Newton or the exact Hessian (Nocedal and Wright, chapter 4).

Each variable is measured by the largest size that it has had in the stage, so units do not matter, and no
step leaps across a pole or onto a plateau just because the curvature is slight.
"""

import contextlib
import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.problem.problem import Order, Point, Problem
from service.problem.scales import Scales
from service.solvers import bfgs
from service.tolerances import HUGE, ILL_CONDITIONED

STAGE_STEPS = 100
FIRST_RADIUS = 0.3
# Actual over predicted reduction: the thresholds of algorithm 4.1.
ACCEPTABLE, POOR, GOOD = 1e-4, 0.25, 0.75
MAX_CORRECTIONS = 4
# From this many element-operations on, a Hessian costs as much as several steps without one.
COSTLY_HESSIAN = 200_000

# A stage yields its accepted points, and returns whether it came to rest.
Stage = Generator[Point, None, bool]


@dataclass
class _Model:
    """The quadratic model in its eigenvectors. Lists are quicker than arrays at this size."""

    curvatures: list[float]  # ascending
    directions: Array  # in the units of x
    slopes: list[float]

    @property
    def blur(self) -> float:
        """The curvature that may be only rounding."""
        return 8 * EPSILON * len(self.slopes) * max(-self.curvatures[0], self.curvatures[-1])

    def inverse(self) -> Array:
        """Of the Hessian, without the directions that are level."""
        curvatures = np.array(self.curvatures)
        curved = self.directions[:, curvatures > self.blur]
        inverse: Array = curved / curvatures[curvatures > self.blur] @ curved.T
        return inverse

    def predicted_reduction(self, step: list[float]) -> float:
        return -sum([(s + c * part / 2) * part for c, s, part in zip(self.curvatures, self.slopes, step, strict=True)])

    def step_within(self, radius: float, value: float) -> tuple[list[float], float]:
        """The best step within about this radius, by Moré and Sorensen's iteration; and its damping, 0 if none."""
        curvatures, slopes, blur = self.curvatures, self.slopes, self.blur
        lift = -curvatures[0] if curvatures[0] < -blur else 0.0
        if curvatures[0] < blur:
            # Curvature or slope that is only rounding would send the step far along a level valley.
            level = 16 * EPSILON * abs(value)
            slopes = [0.0 if abs(c) < blur and abs(s) < level else s for c, s in zip(curvatures, slopes, strict=True)]
        lifted = [abs(c + lift) for c in curvatures]
        shift = max(0.0, *[abs(slope) / radius - c for c, slope in zip(lifted, slopes, strict=True)])
        for _ in range(STAGE_STEPS):
            step = [-s / (c + shift) if s and c + shift else 0.0 for c, s in zip(lifted, slopes, strict=True)]
            length = math.hypot(*step)
            if length <= 1.1 * radius:
                break
            rate = sum([(part / length) ** 2 / (c + shift) for c, part in zip(lifted, step, strict=True) if part])
            shift += (length / radius - 1) / (rate or math.inf)
        if lift and not shift and length < radius:
            step[0] = radius * math.sqrt(1 - (length / radius) ** 2)
        return step, shift + lift


def descend(problem: Problem, point: Point, scales: Scales, tolerance: float) -> Stage:
    """On the Hessian that `point` has. It rests early when Newton's step is within the tolerance."""
    if not problem.has_model(point):
        return True
    region = _Region(problem, point, scales, tolerance)
    objective = problem.objective
    costly = point.order is Order.HESSIAN and not objective.plain.writes_hessian
    costly = costly and objective.size * objective.work > COSTLY_HESSIAN
    for count in range(STAGE_STEPS):
        free = ~problem.bounds.active(point.x, point.gradient) if problem.bounds.bounded else None
        model = region.diagonalise(point, free)
        if not model:
            return True
        new = None
        if count and costly and not model.step_within(region.radius, point.value)[1]:
            for later in bfgs.descend(problem, point, model.inverse(), region.scale, region.radius):
                if new:
                    yield new
                new = later
        if new:
            yield (point := problem.evaluate(new.x, point.order))
        elif new := region.step(point, model, free):
            yield (point := new)
        region.scale = np.maximum(region.scale, np.abs(point.x))
        if region.is_at_rest or point.value < -HUGE or region.scale.max() > HUGE:
            return True
    return False


class _Region:
    def __init__(self, problem: Problem, point: Point, scales: Scales, tolerance: float):
        self.problem = problem
        self.scales = scales
        self.tolerance = tolerance
        self.scale = _first_scale(point, scales)
        self.radius = FIRST_RADIUS * math.sqrt(len(point.x))
        self.is_at_rest = False

    def diagonalise(self, point: Point, free: Array | None) -> _Model | None:
        assert point.hessian is not None
        hessian, gradient, scale = point.hessian, point.gradient, self.scale
        if free is not None:
            hessian, gradient, scale = hessian[np.ix_(free, free)], gradient[free], scale[free]
        scaled = hessian * scale * scale[:, None]
        if not scaled.size or not math.isfinite(scaled.sum()):
            return None
        curvatures, vectors = np.linalg.eigh(scaled)
        slopes = (gradient * scale) @ vectors
        # Squaring the Jacobian is quick, but may lose too many digits.
        if point.jacobian is not None and curvatures[0] < ILL_CONDITIONED * curvatures[-1]:
            jacobian = (point.jacobian if free is None else point.jacobian[free]) * scale[:, None]
            # LAPACK's SVD can fail to converge even on a finite matrix.
            with contextlib.suppress(np.linalg.LinAlgError):
                left, singular, right = np.linalg.svd(jacobian.T, full_matrices=False)
                singular = np.where(singular > 4 * EPSILON * singular[0], singular, 0.0)[::-1]
                curvatures, vectors = 2 * singular**2, right[::-1].T
                slopes = 2 * singular * (point.residuals @ left)[::-1]
        directions = vectors * scale[:, None]
        if free is not None:
            directions, restricted = np.zeros((len(free), len(slopes))), directions
            directions[free] = restricted
        return _Model(curvatures.tolist(), directions, slopes.tolist())

    def step(self, point: Point, model: _Model, free: Array | None) -> Point | None:
        """Shrink the region until a step is accepted, or the stage comes to rest."""
        bounds, x = self.problem.bounds, point.x
        while True:
            budget.check()
            step, damping = model.step_within(self.radius, point.value)
            move, length, predicted = model.directions @ step, math.hypot(*step), model.predicted_reduction(step)
            trial = x + move
            self.is_at_rest = not predicted > 4 * EPSILON * abs(point.value) or not length > 2 * EPSILON
            if free is not None:
                blocked = bounds.blocks(x, move) & free
                if blocked.any() and (reduced := self.diagonalise(point, free & ~blocked)):
                    model, free = reduced, free & ~blocked
                    continue
                if not bounds.holds(trial):
                    assert point.hessian is not None
                    trial, damping = bounds.clip(trial), math.inf
                    part = (trial - x)[free]
                    predicted = -part @ (point.gradient[free] + point.hessian[np.ix_(free, free)] @ part / 2)
            if not damping and length * length < self.tolerance:
                self.is_at_rest |= bool((np.abs(move) <= self.scales.allowance(x, trial, self.tolerance)).all())
            if self.is_at_rest:
                return None
            new = self._try(point, trial, predicted)
            if new and point.jacobian is not None and point.value - new.value < GOOD * predicted and damping < math.inf:
                new = self._corrected(point, new, model, damping, point.value - GOOD * predicted)
            ratio = (point.value - new.value) / predicted if new else -1.0
            if ratio < POOR:
                self.radius = length / 4
            elif ratio > GOOD:
                self.radius = max(self.radius, 2 * length)
            if ratio > ACCEPTABLE:
                return new

    def _try(self, point: Point, trial: Array, predicted: float) -> Point | None:
        problem = self.problem
        # Most trials are accepted, so only a costly model is worth a look at the value first.
        quick = problem.objective.plain.writes_hessian or point.order is Order.GAUSS_NEWTON
        if not predicted > 0 or not (quick or point.value - problem.evaluate(trial).value > ACCEPTABLE * predicted):
            return None
        new = None if problem.crosses_pole(point, trial) else problem.evaluate(trial, point.order)
        return new if new and problem.has_model(new) else None

    def _corrected(self, point: Point, new: Point, model: _Model, damping: float, good: float) -> Point:
        """Second-order corrections bend the step along a curved valley, until the value is `good`."""
        assert point.jacobian is not None and point.residuals is not None
        move = new.x - point.x
        curvatures, longest = np.array(model.curvatures) + damping, POOR * math.hypot(*move / self.scale)
        for _ in range(MAX_CORRECTIONS):
            error = 2 * point.jacobian @ (new.residuals - point.residuals - move @ point.jacobian)
            correction = np.where(curvatures > 0, -error @ model.directions / curvatures, 0.0)
            trial = new.x + model.directions @ correction
            if new.value < good or not math.hypot(*correction) < longest or not self.problem.bounds.holds(trial):
                break
            better = self.problem.evaluate(trial, point.order)
            if not (better.value < new.value and self.problem.has_model(better)):
                break
            new = better
        return new


def _first_scale(point: Point, scales: Scales) -> Array:
    """Sizes. A number at or near 0 may instead move as far as would change the function as much as the best move."""
    size, extent = np.abs(point.x), scales.extent
    if point.hessian is None or (size.all() and (size >= extent).all()):
        return size
    curvature = np.abs(point.hessian.diagonal())
    gains = point.gradient**2 / curvature
    natural = np.sqrt(gains[np.isfinite(gains)].max(initial=0) / curvature)
    natural = np.where((natural > 0) & (natural < np.inf), natural, scales.size(point.x))
    return np.where(size > 0, np.clip(natural, size, np.maximum(size, extent)), natural)
