"""The self-tuning optimizer: descend, then show that the point is a minimum or find a way on from it."""

import math

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.descent import corners, curvature, gauss_newton, limited_memory, probe, trust_region
from service.descent.box import Box
from service.descent.curvature import Local
from service.descent.history import Recorder, Thinning
from service.descent.path import Order, OutOfStepsError, Path
from service.descent.verdict import Ending, Run
from service.kernels.objective import MOST_JACOBIAN_SIZE, Objective

DEFAULT_STEPS = 10_000
MOST_ROUNDS = 30
# A Newton step this short is taken as the last: it leaves an error of about its square.
CERTAIN = 1e-7
# The fraction of the size of x by which a point that stopped for another reason is judged.
DEFAULT_TOLERANCE = 1e-6
# If the limited-memory method cannot finish, a matrix of this many variables still can, slowly.
MOST_RESCUED_VARIABLES = 1000
# The r-algorithm takes about 100 gradients for each variable; on a smooth function it is a long shot.
LONG_SHOT_WORK = 20_000
NEARLY_ZERO = 1e-9


def minimise(path: Path, tolerance: float | None = None) -> Run:
    try:
        ending = _Search(path, tolerance or 0.0).run() if math.isfinite(path.value) else Ending.OUTSIDE
    except OutOfStepsError:
        ending = Ending.CAPPED
    except budget.OutOfTimeError:
        ending = Ending.OUT_OF_TIME
    if ending is Ending.MINIMUM and path.box.bounded and path.box.blocks(path.x, -path.gradient).any():
        ending = Ending.ON_BOUND
    return path.finish(ending)


def explore(objective: Objective, box: Box, start: Array, steps: int, extent: Array | None = None) -> Run:
    """A run that is not part of the answer: it keeps no history, and ends the request if time runs out."""
    with budget.unreported():
        path = Path(objective, box, start, steps, Recorder(Thinning(0, 1)))
        if extent is not None:
            path.extent = extent
        run = minimise(path)
    if run.ending is Ending.OUT_OF_TIME:
        raise budget.OutOfTimeError
    return run


class _Search:
    def __init__(self, path: Path, tolerance: float):
        self.path = path
        self.tolerance = max(tolerance, CERTAIN)
        # Stages stop at this relative step, until a point where one stopped fails its test.
        self.enough = self.tolerance
        self.dense = curvature.is_small(path.objective)
        self.local: Local | None = None

    def run(self) -> Ending:
        path = self.path
        for _ in range(MOST_ROUNDS):
            certain = self.descend()
            if certain and not path.objective.has_corners:
                return Ending.MINIMUM
            if self.enough and not certain and self.dense:
                self.enough = 0
                continue
            # Differences can take the run no further, and only exact derivatives can judge it.
            if path.use_exact_derivatives():
                continue
            ending = self.look_around(certain)
            if ending is Ending.STUCK and not self.dense and len(path.x) <= MOST_RESCUED_VARIABLES:
                self.dense = not path.objective.has_corners
                ending = None if self.dense else ending
            if ending:
                return self.unless_unbounded(ending)
        return self.unless_unbounded(Ending.RAN_OFF if self.ran_off() else Ending.STUCK)

    def descend(self) -> bool:
        """True if it ends on a regular minimum."""
        path = self.path
        self.local = None
        if not self.dense:
            while not limited_memory.descend(path, self.enough * (self.enough > CERTAIN)):
                # Conjugate gradients remember more than ten steps, and finish a stiff quadratic.
                if not path.objective.has_corners:
                    self.take(self.examine().step[:, 0])
                    self.local = None
            return self.certify() or self.polish()
        squares = 0 < path.objective.residual_count * len(path.x) <= MOST_JACOBIAN_SIZE
        if squares and trust_region.descend(path, Order.SQUARES, self.enough):
            step = gauss_newton.certain_step(path, self.tolerance)
            if step is not None:
                self.finish_with(step)
            if step is not None or self.certify():
                return True
        self.local = None
        return trust_region.descend(path, Order.SECOND, self.enough) and self.certify()

    def examine(self) -> Local:
        path = self.path
        if not self.local:
            model = path.model(Order.SECOND) if self.dense and path.objective is path.objective.exact else None
            known = (model.gradient[:, None], model.hessian[..., None]) if model else None
            self.local = curvature.examine(path.objective.exact, path.x[:, None], path.box, self.dense, known)
        return self.local

    def certify(self) -> bool:
        path, local = self.path, self.examine()
        x, extent = path.x[:, None], path.extent[:, None]
        certain = bool(curvature.certify(path.objective.exact, x, path.box, local, extent, self.tolerance)[0])
        if certain:
            self.finish_with(local.step[:, 0])
        return certain

    def finish_with(self, step: Array) -> None:
        path = self.path
        if self.tolerance == CERTAIN and path.steps < path.most_steps and path.objective is path.objective.exact:
            self.take(step, EPSILON)

    def take(self, step: Array, shortest: float = 0.0) -> bool:
        """Take a Newton step, unless it is under this relative length or makes things worse."""
        path = self.path
        worthwhile = np.isfinite(step).all() and (np.abs(step) > shortest * np.abs(path.x)).any()
        return bool(worthwhile) and path.move_unless_worse(path.box.clip(path.x + step))

    def polish(self) -> bool:
        """Newton's steps go on where a line search can no longer see a gain."""
        for _ in range(3):
            if not self.take(self.examine().step[:, 0], CERTAIN):
                return False
            self.local = None
            if self.certify():
                return True
        return False

    def look_around(self, certain: bool) -> Ending | None:
        """The verdict, or None after moving to a lower point."""
        path = self.path
        if not certain:
            self.snap_to_zero()
        found = probe.survey(path, self.examine())
        if found.lower is not None:
            path.move(found.lower)
        if found.endless:
            return Ending.UNBOUNDED
        if certain and found.lower is None:
            return Ending.MINIMUM
        n, objective = len(path.x), path.objective
        long_shot = found.lower is None and n * objective.work <= LONG_SHOT_WORK
        if n <= corners.MOST_VARIABLES and (objective.has_corners or long_shot):
            steps = path.steps
            corners.settle(path, found.noise)
            if path.steps > steps:
                return None
        return None if found.lower is not None else self.judge(found)

    def snap_to_zero(self) -> None:
        """A minimum at exactly 0 could be approached for hundreds of orders of magnitude."""
        path = self.path
        trial = path.box.clip(np.where(np.abs(path.x) < NEARLY_ZERO * path.extent, 0.0, path.x))
        if (trial != path.x).any() and -np.inf < path.objective.value(trial) <= path.value:
            path.move(trial)
            self.local = None

    def judge(self, found: probe.Survey) -> Ending:
        """Nothing lower was found. Is that because this is a minimum?"""
        path, local = self.path, self.examine()
        if found.at_edge:
            return Ending.AT_EDGE
        # On a bound, a direction that curves down may lead only out of the box.
        curves_up = local.least[0] > -1e-6 or ((path.x == path.box.low) | (path.x == path.box.high)).any()
        stationary = curves_up and local.promised[0] <= probe.SIGNIFICANT * found.noise
        if not stationary and not (len(path.x) <= corners.MOST_VARIABLES and corners.is_minimum(path, found.noise)):
            return Ending.RAN_OFF if self.ran_off() else Ending.STUCK
        # A piecewise polynomial cannot saturate, so where it is flat, it is truly so.
        if path.objective.is_piecewise_polynomial and (not stationary or not local.promised[0]):
            return Ending.MINIMUM
        if self.is_on_plateau(found):
            return Ending.FLAT
        return Ending.RAN_OFF if self.ran_off() else Ending.MINIMUM

    def is_on_plateau(self, found: probe.Survey) -> bool:
        """Each line must rise both ways, or lie along a level valley; an axis may be level only if unused."""
        path = self.path
        level_axes = np.zeros(len(path.x), bool)
        level_axes[found.axes] = found.rises[: len(found.axes)] == 0
        ignored = curvature.unused(path.objective, path.x, level_axes)
        return bool((found.rises == 1).any() or (level_axes & ~ignored).any())

    def ran_off(self) -> bool:
        """Whether x kept growing after the value had all but settled, as it does in a valley with no end."""
        path = self.path
        values = np.array([value for value, _ in path.trail])
        sizes = np.array([size for _, size in path.trail])
        now = sizes[-1]
        left = values - path.value
        settled = left <= 1e-11 * abs(path.value)
        large = now >= 0.1 * sizes.max(axis=0)
        if (large & (now > 1.01 * sizes[settled.argmax()])).any() and settled.argmax() < len(values) - 2:
            return True
        grown = large & (now > 1000 * sizes[(sizes > 0).argmax(axis=0), np.arange(len(now))])
        return bool((grown & (now > 10 * sizes[(left <= 1e-4 * left[0]).argmax()])).any())

    def unless_unbounded(self, ending: Ending) -> Ending:
        """A fall along a curve, or into a pole, has no straight line that shows it to be endless."""
        early = max(abs(value) for value, _ in self.path.trail[:2])
        fallen = ending.status == "stalled" and ending is not Ending.FLAT and self.path.value < -1e10 * early
        return Ending.UNBOUNDED if fallen else ending
