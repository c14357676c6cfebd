"""The self-tuning optimizer: descend, then show that the point is a minimum or find a way on from it."""

import math
from collections.abc import Callable

import numpy as np

from service import budget
from service.arrays import Array
from service.descent import conclusion, corners, curvature, gauss_newton, limited_memory, probe, trust_region
from service.descent.box import Box
from service.descent.curvature import Local
from service.descent.history import NO_HISTORY, Recorder
from service.descent.path import Order, OutOfStepsError, Path
from service.descent.verdict import Ending, Run
from service.kernels.objective import Objective

DEFAULT_STEPS = 10_000
MOST_ROUNDS = 30
# A Newton step this short is taken as the last: it leaves an error of about its square.
CERTAIN = 1e-7
# The fraction of the size of x by which a point that stopped for another reason is judged.
DEFAULT_TOLERANCE = 1e-6
# If the limited-memory method cannot finish, a matrix of this many variables still can, slowly.
MOST_RESCUED_VARIABLES = 1000
# A degenerate point is tried again from this far off, relative to its size, if steps cost no more than this.
RESTART_OFFSET, RESTARTS, RESTART_WORK = 0.03, 6, 20_000
# Newton's steps that are taken unseen by the value, for few variables and for many.
MOST_POLISHES, MOST_DEAR_POLISHES = 60, 3
LAST_DIGITS = 1e-14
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
        path = Path(objective, box, start, steps, Recorder(NO_HISTORY))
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
        self.snapped: set[bytes] = set()

    def run(self) -> Ending:
        path = self.path
        for _ in range(MOST_ROUNDS):
            certain = self.descend()
            if certain and not path.objective.is_rough:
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
                return conclusion.unless_unbounded(path, ending)
        return conclusion.give_up(path)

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
        if path.objective.has_jacobian and trust_region.descend(path, Order.SQUARES, self.enough):
            inverse = gauss_newton.certain_inverse(path, self.tolerance)
            if inverse is not None:
                self.finish(lambda slope: -inverse @ slope)
            if inverse is not None or self.certify():
                return True
        self.local = None
        return trust_region.descend(path, Order.SECOND, self.enough) and (self.certify() or self.polish())

    def examine(self) -> Local:
        path = self.path
        if not self.local:
            model = path.model(Order.SECOND) if self.dense and path.objective is path.objective.exact else None
            known = (model.gradient[:, None], model.hessian[..., None]) if model else None
            self.local = curvature.examine(path.objective.exact, path.x[:, None], path.box, self.dense, known)
        return self.local

    def certify(self) -> bool:
        path, local = self.path, self.examine()
        x = path.x[:, None]
        size = curvature.sizes(local, x, path.extent[:, None], self.tolerance)
        certain = bool(curvature.certify(path.objective.exact, x, path.box, local, size, self.tolerance)[0])
        if certain and self.dense:
            axes, free = local.directions[..., 0], ~local.frozen[:, 0]
            self.finish(lambda slope: -axes @ (np.where(free, slope, 0) @ axes / local.eigenvalues[:, 0]))
        elif certain:
            self.finish(lambda _: local.step[:, 0])
        return certain

    def finish(self, newton_step: Callable[[Array], Array]) -> None:
        """Gain the last digits, keeping the curvature that was certified."""
        path, last = self.path, np.inf
        while self.tolerance == CERTAIN and path.steps < path.most_steps and path.objective is path.objective.exact:
            step = newton_step(path.gradient)
            length = (np.abs(step) / np.maximum(np.abs(path.x), LAST_DIGITS * path.extent + 1e-300)).max()
            if not LAST_DIGITS < length < last / 2 or not self.take(step):
                return
            last = length

    def take(self, step: Array) -> bool:
        """Take a Newton step, unless it makes things worse."""
        path = self.path
        return bool(np.isfinite(step).all()) and path.move_unless_worse(path.box.clip(path.x + step))

    def polish(self) -> bool:
        """Newton's steps go on, while they shrink, where the value can no longer show a gain."""
        path, last = self.path, np.inf
        for _ in range(MOST_POLISHES if self.dense else MOST_DEAR_POLISHES):
            local = self.examine()
            length = (np.abs(local.step[:, 0]) / np.maximum(path.extent, 1e-300)).max()
            convex = not self.dense or local.least[0] > curvature.LEAST_REGULAR_EIGENVALUE
            if not (convex and LAST_DIGITS < length < 0.99 * last and self.take(local.step[:, 0])):
                return False
            self.local, last = None, (np.abs(local.step[:, 0]) / np.maximum(path.extent, 1e-300)).max()
            if self.certify():
                return True
        return False

    def look_around(self, certain: bool) -> Ending | None:
        """The verdict, or None after moving to a lower point."""
        path = self.path
        if self.snap():
            return None
        found = probe.survey(path, self.examine())
        steps = path.steps
        if found.lower is not None:
            path.move(found.lower)
        if found.endless:
            return Ending.UNBOUNDED
        if certain and found.lower is None:
            return Ending.MINIMUM
        n, objective = len(path.x), path.objective
        cheap = found.lower is None and self.dense and n * objective.work <= RESTART_WORK
        # A slope with no way down is the mark of a corner too, such as the tip of a norm.
        sloping = cheap and self.examine().promised[0] > probe.SIGNIFICANT * found.noise
        if (objective.is_rough or sloping) and n <= corners.MOST_VARIABLES:
            corners.settle(path, found.noise)
        elif cheap and n > 1:
            self.restart_nearby(found.noise)
        return None if path.steps > steps else conclusion.after_probe(path, self.examine(), found)

    def snap(self) -> bool:
        """Go straight to 0, or to a bound, where steps would only creep up on it. True if it moved."""
        path, box = self.path, self.path.box
        step = self.examine().step[:, 0]
        ahead = np.where(step > 0, box.high, box.low)
        creeping = np.isfinite(ahead) & (np.abs(step) > DEFAULT_TOLERANCE * np.abs(path.x))
        small = np.abs(path.x) < NEARLY_ZERO * path.extent
        for trial in (box.clip(np.where(small, 0.0, path.x)), np.where(creeping, ahead, path.x)):
            fresh = trial.tobytes() not in self.snapped and (trial != path.x).any()
            if fresh and -np.inf < path.objective.value(trial) <= path.value + path.objective.rounding_error(path.x):
                self.snapped.add(trial.tobytes())
                path.move(trial)
                return True
        return False

    def restart_nearby(self, noise: float) -> None:
        """From a degenerate saddle, the way down may be curved or narrow, so that no straight probe finds it."""
        path = self.path
        offsets = RESTART_OFFSET * path.size() * np.random.default_rng(0).uniform(-1, 1, (RESTARTS // 2, len(path.x)))
        for offset in (*offsets, *-offsets):
            with budget.unreported():
                trial = Path(
                    path.objective, path.box, path.box.clip(path.x + offset), DEFAULT_STEPS, Recorder(NO_HISTORY)
                )
                trust_region.descend(trial, Order.SECOND, CERTAIN)
            gain = path.value - trial.value
            if noise < gain < np.inf and gain > path.objective.rounding_error(trial.x):
                path.move(trial.x)
                return
