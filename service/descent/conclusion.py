"""The verdict on a point from which no probe found a way down."""

import numpy as np

from service.descent import corners, curvature
from service.descent.curvature import Local
from service.descent.path import Path
from service.descent.probe import SIGNIFICANT, Survey
from service.descent.verdict import Ending

# Nearer to 0 than this, a number has only run out of floats.
SMALLEST = 1e-300
# The least eigenvalue of the Hessian with a unit diagonal, and Newton's step relative to the sizes so far.
UNCOUPLED, LONGEST_STEP = 0.01, 1e-5


def after_probe(path: Path, local: Local, found: Survey) -> Ending:
    n, objective = len(path.x), path.objective
    if found.at_edge:
        return Ending.AT_EDGE
    if ((path.x != 0) & (np.abs(path.x) < SMALLEST)).any():
        return Ending.STUCK
    # On a bound, a direction that curves down may lead only out of the box.
    curves_up = local.least[0] > -1e-6 or ((path.x == path.box.low) | (path.x == path.box.high)).any()
    stationary = curves_up and local.promised[0] <= SIGNIFICANT * found.noise
    if not stationary and not (n <= corners.MOST_VARIABLES and corners.is_minimum(path, found.noise)):
        return give_up(path)
    # A piecewise polynomial cannot saturate, so where it is flat, it is truly so.
    if objective.is_piecewise_polynomial and (not stationary or not local.promised[0]):
        return Ending.MINIMUM
    if _is_on_plateau(path, found):
        return Ending.FLAT
    # A valley along an axis shows as a plateau; any other couples the variables.
    if n == 1 or local.least[0] > UNCOUPLED:
        return Ending.MINIMUM
    # The value may be too noisy to show a gain where the derivatives still point on.
    regular = stationary and local.least[0] > curvature.LEAST_REGULAR_EIGENVALUE
    if _ran_off(path) or (regular and (np.abs(local.step[:, 0]) > LONGEST_STEP * path.extent).any()):
        return give_up(path)
    return Ending.MINIMUM


def give_up(path: Path) -> Ending:
    return unless_unbounded(path, Ending.RAN_OFF if _ran_off(path) else Ending.STUCK)


def unless_unbounded(path: Path, ending: Ending) -> Ending:
    """A fall along a curve, or into a pole, has no straight line that shows it to be endless."""
    early = max(abs(value) for value, _ in path.trail[:2])
    fallen = ending.status == "stalled" and ending is not Ending.FLAT and path.value < -1e10 * early
    return Ending.UNBOUNDED if fallen else ending


def _is_on_plateau(path: Path, found: Survey) -> bool:
    """Each line must rise both ways, or lie along a level valley; an axis may be level only if unused."""
    level_axes = np.zeros(len(path.x), bool)
    level_axes[found.axes] = found.rises[: len(found.axes)] == 0
    ignored = curvature.unused(path.objective, path.x, level_axes)
    return bool((found.rises == 1).any() or (level_axes & ~ignored).any())


def _ran_off(path: Path) -> bool:
    """Whether x kept growing after the value had all but settled, as it does in a valley with no end."""
    values = np.array([value for value, _ in path.trail])
    sizes = np.array([size for _, size in path.trail])
    now = sizes[-1]
    left = values - path.value
    settled = left <= 1e-11 * abs(path.value)
    large = now >= 0.1 * sizes.max(axis=0)
    then = sizes[settled.argmax()]
    if (large & (then > 0) & (now > 1.01 * then)).any() and settled.argmax() < len(values) - 2:
        return True
    grown = large & (now > 1000 * sizes[(sizes > 0).argmax(axis=0), np.arange(len(now))])
    return bool((grown & (now > 10 * sizes[(left <= 1e-4 * left[0]).argmax()])).any())
