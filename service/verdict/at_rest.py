"""What the evidence shows about a point at which `auto` can find no way on."""

import numpy as np

from service.problem.curvature import unused
from service.tolerances import (
    GROWTH,
    ILL_CONDITIONED,
    IMPRECISE,
    NEGATIVE_CURVATURE,
    NULL_CURVATURE,
    RUNAWAY,
    SIGNIFICANT,
    SLIGHT,
    UNCOUPLED,
)
from service.verdict.endings import Ending
from service.verdict.evidence import Evidence
from service.verdict.subdifferential import Corner


def conclude(evidence: Evidence) -> Ending:
    if evidence.is_regular:
        return Ending.IMPRECISE if _is_imprecise(evidence) else Ending.MINIMUM
    if evidence.survey.endless:
        return Ending.UNBOUNDED
    ending = _degenerate(evidence)
    if ending in (Ending.MINIMUM, Ending.FLAT):
        return ending
    if evidence.trail.has_plunged():
        return Ending.UNBOUNDED
    if ending is not Ending.STUCK:
        return ending
    if evidence.problem.traits.is_quadratic:
        return Ending.IMPRECISE if evidence.curvature.least[0] < ILL_CONDITIONED else ending
    return Ending.RAN_OFF if evidence.has_run_off else ending


def _degenerate(evidence: Evidence) -> Ending:
    """For a corner, or a point whose Hessian is singular or changes fast."""
    x, traits, bounds = evidence.point.x, evidence.problem.traits, evidence.problem.bounds
    least = evidence.curvature.least[0]
    if evidence.survey.at_edge:
        return Ending.AT_EDGE
    # A subnormal number has only run out of floats.
    if evidence.survey.lower is not None or ((x != 0) & (np.abs(x) < np.finfo(float).tiny)).any():
        return Ending.STUCK
    # On a bound, a direction that curves down may lead only out of the box.
    curves_up = least > -NEGATIVE_CURVATURE or ((x == bounds.low) | (x == bounds.high)).any()
    stationary = curves_up and evidence.is_stationary
    if traits.has_jumps and evidence.corner is Corner.JUMP and not _is_level_bottom(evidence):
        return Ending.AT_JUMP
    if not stationary and evidence.corner is not Corner.MINIMUM:
        return Ending.STUCK
    if _still_falls(evidence):
        return Ending.STUCK
    if stationary and _is_imprecise(evidence):
        return Ending.STUCK if evidence.has_run_off else Ending.IMPRECISE
    if _is_on_plateau(evidence):
        return Ending.FLAT
    # A valley along an axis shows as a plateau. Any other couples the variables, and may lead to infinity.
    attained = traits.is_piecewise_polynomial and not (stationary and evidence.curvature.gain)
    if attained or least > UNCOUPLED or len(x) == 1 or not (evidence.has_run_off or evidence.trail.has_plunged()):
        return Ending.MINIMUM
    return Ending.STUCK


def _is_level_bottom(evidence: Evidence) -> bool:
    """Whether the piece that holds the point has its own minimum there, so that no edge can offer more."""
    return bool(evidence.curvature.least[0] > UNCOUPLED and evidence.is_close)


def _is_on_plateau(evidence: Evidence) -> bool:
    """Each line must rise both ways, or lie along a level valley; an axis may be level only if it is unused."""
    problem, survey, x = evidence.problem, evidence.survey, evidence.point.x
    level = np.zeros(len(x), bool)
    level[survey.axes] = survey.rises[: len(survey.axes)] == 0
    level &= ~unused(problem, x, level)
    if problem.traits.is_piecewise_polynomial and not problem.traits.has_jumps:
        # Such a function cannot saturate, so its floors are real; but a floor has a wall somewhere.
        return bool(level.any() and not survey.rises.any() and problem.traits.has_corners)
    return bool((survey.rises == 1).any() or level.any())


def _still_falls(evidence: Evidence) -> bool:
    """Far down a valley with no end, rounding stops every step; but the floor still slopes, or rounding is all."""
    objective, start, found = evidence.problem.objective, evidence.scales.start, evidence.curvature
    fall, noise = objective.value(start) - evidence.point.value, evidence.grain
    if noise > IMPRECISE * fall > 0 and noise > GROWTH * objective.rounding_error(start):
        return True
    if not (found.is_dense and evidence.is_stationary):
        return False
    level = found.directions[:, np.abs(found.eigenvalues[:, 0]) <= NULL_CURVATURE, 0]
    slope = np.abs(np.where(found.held, 0.0, found.gradient)[:, 0] @ level).sum()
    size = np.abs(found.stiffness * found.x * ~found.flat).max()
    return bool(slope * size > SLIGHT * abs(evidence.point.value) + SIGNIFICANT * noise)


def _is_imprecise(evidence: Evidence) -> bool:
    """Whether the Hessian is singular only by rounding, or the value has lost its digits to such cancelling."""
    eigenvalues, value = np.abs(evidence.curvature.eigenvalues[:, 0]), evidence.point.value
    if eigenvalues.min() > ILL_CONDITIONED:
        return False
    noise, null = evidence.grain, eigenvalues <= NULL_CURVATURE
    # An exact fit is all noise too, but far below the value at the origin, which is the size of the data.
    if abs(value) <= SIGNIFICANT * noise:
        objective, origin = evidence.problem.objective, np.zeros(len(evidence.point.x))
        if not SIGNIFICANT * objective.rounding_error(origin) < abs(objective.value(origin)) < RUNAWAY * noise:
            return False
    # A redundant variable leaves a gap below the other curvatures. Powers of dates fall off steadily.
    return noise > IMPRECISE * abs(value) or bool(null.any() and (eigenvalues[~null] < ILL_CONDITIONED).any())
