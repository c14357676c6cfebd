"""What the evidence shows about a point at which `auto` can find no way on."""

import numpy as np

from service.problem.curvature import at_point, unused
from service.problem.problem import Order
from service.tolerances import (
    GROWTH,
    ILL_CONDITIONED,
    IMPRECISE,
    NEGATIVE_CURVATURE,
    NULL_CURVATURE,
    RUNAWAY,
    SETTLED,
    SIGNIFICANT,
    SLIGHT,
    UNCOUPLED,
)
from service.verdict.endings import Ending
from service.verdict.evidence import Evidence
from service.verdict.subdifferential import Corner


def conclude(evidence: Evidence) -> Ending:
    if evidence.is_proven:
        return Ending.MINIMUM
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
    if traits.has_jumps and evidence.corner is Corner.JUMP:
        return Ending.AT_JUMP
    # A subnormal number has only run out of floats.
    if evidence.survey.lower is not None or ((x != 0) & (np.abs(x) < np.finfo(float).tiny)).any():
        return Ending.STUCK
    # On a bound, a direction that curves down may lead only out of the box.
    curves_up = least > -NEGATIVE_CURVATURE or ((x == bounds.low) | (x == bounds.high)).any()
    stationary = curves_up and evidence.is_stationary
    if not stationary and evidence.corner is not Corner.MINIMUM:
        return Ending.STUCK
    if stationary and _floor_slopes(evidence):
        return Ending.STUCK
    if stationary and _is_imprecise(evidence):
        return Ending.STUCK if evidence.has_run_off else Ending.IMPRECISE
    if _has_merged_terms(evidence):
        return Ending.RAN_OFF
    if _is_on_plateau(evidence):
        return Ending.FLAT
    # A valley along an axis shows as a plateau. Any other couples the variables, and may lead to infinity.
    attained = traits.is_piecewise_polynomial and not (stationary and evidence.curvature.gain)
    if attained or least > UNCOUPLED or len(x) == 1 or not (evidence.has_run_off or evidence.trail.has_plunged()):
        return Ending.MINIMUM
    return Ending.STUCK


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


def _floor_slopes(evidence: Evidence) -> bool:
    """Far down a valley with no end, rounding stops every step, but the slope along the valley remains."""
    found = evidence.curvature
    if evidence.problem.objective.residual_count or not found.is_dense:
        return False
    level = found.directions[:, np.abs(found.eigenvalues[:, 0]) <= NULL_CURVATURE, 0]
    slope = np.abs(np.where(found.held, 0.0, found.gradient)[:, 0] @ level).sum()
    size = np.abs(found.stiffness * found.x * ~found.flat).max()
    return bool(slope * size > SLIGHT * abs(evidence.point.value) + SIGNIFICANT * evidence.noise)


def _has_merged_terms(evidence: Evidence) -> bool:
    """Two like terms can merge and cancel, tending to a limit that no finite parameters reach.

    A redundant parameter leaves the Jacobian singular everywhere. Here it is singular only where the terms cancel.
    """
    problem, point = evidence.problem, evidence.point
    if not problem.has_jacobian or abs(evidence.curvature.least[0]) > ILL_CONDITIONED or evidence.is_exact_fit:
        return False
    if evidence.noise <= SETTLED * abs(point.value):
        return False
    # The terms no longer cancel there, so a long move may leave the domain.
    moves = np.outer([0, 1, -1, SLIGHT, -SLIGHT], np.random.default_rng(0).uniform(-1, 1, len(point.x)))
    points = [problem.evaluate(x, Order.GAUSS_NEWTON) for x in map(problem.bounds.clip, point.x * 2**moves)]
    here, *apart = (at_point(problem, each).least[0] for each in points)
    return bool(max(apart) > GROWTH * max(here, NULL_CURVATURE))


def _is_imprecise(evidence: Evidence) -> bool:
    """Whether the Hessian is singular only by rounding, or the value has lost its digits to such cancelling."""
    eigenvalues, value = np.abs(evidence.curvature.eigenvalues[:, 0]), evidence.point.value
    if eigenvalues.min() > ILL_CONDITIONED:
        return False
    grain, null = evidence.grain, eigenvalues <= NULL_CURVATURE
    if abs(value) <= SIGNIFICANT * grain:
        # An exact fit is all rounding too, but far below the value at the origin, which is the size of the data.
        objective, origin = evidence.problem.objective, np.zeros(len(evidence.point.x))
        size = np.fmax(abs(objective.value(origin)), 0 if evidence.problem.traits.is_quadratic else -value)
        return bool(SIGNIFICANT * objective.rounding_error(origin) < size < RUNAWAY * grain)
    # A redundant variable leaves a gap below the other curvatures. Powers of dates fall off steadily.
    return grain > IMPRECISE * abs(value) or bool(null.any() and (eigenvalues[~null] < ILL_CONDITIONED).any())
