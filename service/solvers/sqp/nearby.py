"""Descents from round a point that curvature cannot prove to be a minimum: a saddle, a valley, a cusp or a corner."""

import itertools
from collections.abc import Iterator

import numpy as np

from service.arrays import EPSILON, Array
from service.problem.program import Program, Sample
from service.problem.scaling import Linearisation
from service.solvers.sqp.descent import Descent
from service.solvers.sqp.restoration import is_feasible, restored
from service.tolerances import FEASIBLE, HUGE, RESOLUTION, SIGNIFICANT, SLIGHT, STATIONARY, TOLERANCE
from service.verdict import kkt
from service.verdict.kkt import Evidence

# How far off they begin, relative to each variable's length.
NUDGE = 0.03
# A descent has come back if this share of that is left. Steps can jam on a corner, so there it must be exact.
RETURNED = 0.1
MAX_STEPS, DOUBLINGS = 100, 30
# So many variables that rest at 0 with no slope are also nudged at these multiples of their lengths.
MAX_RESCALED, OTHER_SCALES = 4, (1e-6, 1e-3, 1e3, 1e6)
# A variable that has grown this many times, and that they do not bring back, is on its way to infinity.
RUN_OFF = 1e4


def lower_point(descent: Descent, evidence: Evidence) -> Sample | None:
    """A feasible one. If there is none, `evidence` gains what was seen."""
    program, here = descent.program, descent.at.sample
    own = program.own_size
    x, lengths = here.x[:own], _lengths(descent)
    shares = np.random.default_rng(0).uniform(-0.7, 0.7, (1 if evidence.is_stationary else 3, own))
    moves = list((shares + 0.3 * np.sign(shares)) * lengths)
    moves[:0] = [move[:own] for move in evidence.downhill]
    noise, size = program.rounding_errors(here.x)[0], abs(here.value)
    wanted = here.value - FEASIBLE * size - SIGNIFICANT * noise
    ends = []
    for move in (side * move for move in moves for side in (NUDGE, -NUDGE)):
        reach, sample = np.maximum(lengths, np.abs(move)), program.sample(reflected(program, x + move))
        if evidence.is_stationary:
            # From off the constraints, the steps back could lead both trials to the same side of an inflection.
            sample = restored(program, sample.x, reach)
        if not sample.is_finite:
            continue
        size = max(size, abs(sample.value))
        trial = Descent(program, Linearisation.at(program, sample), (reach, descent.origin))
        trial.multipliers = evidence.multipliers
        inside = [at.sample for at in (trial.at, *trial.steps(MAX_STEPS)) if not at.sample.violations.any()]
        if not kkt.standing(program, trial.at).is_feasible:
            trial.move_to(restored(program, trial.at.sample.x, lengths))
        if kkt.standing(program, trial.at).is_feasible:
            ends.append(trial.at.sample.x[:own])
            wanted -= _unearned_gain(trial)
            inside.append(trial.at.sample)
        if inside and (lowest := min(inside, key=lambda each: each.value)).value < wanted:
            return lowest
    wanted = min(wanted, here.value - SLIGHT * TOLERANCE * abs(here.value))
    for other, reach in _at_other_scales(descent, evidence):
        sample = restored(program, other, reach)
        if sample.value < wanted and is_feasible(program, sample):
            return sample
    # Beside a pole, steps stop only for want of floats.
    if noise > TOLERANCE * size or np.abs(descent.at.gradient).max() > HUGE:
        return None
    drifts = (np.abs(np.reshape(ends, (-1, own)) - x) - RESOLUTION * np.abs(x)) / lengths
    evidence.is_searched = bool(ends)
    evidence.is_attracting = len(ends) > 2 and bool(
        (drifts <= (STATIONARY if program.is_rough else RETURNED * NUDGE)).all()
    )
    has_grown = (descent.sizes > RUN_OFF * descent.first_lengths) & np.isinf(program.high - program.low)[:own]
    evidence.has_run_off = bool(((drifts > SLIGHT * NUDGE) & has_grown).any())
    evidence.has_run_off &= not program.is_quadratic
    return None


def _lengths(descent: Descent) -> Array:
    """A variable that crept up on 0 has shrunk its length on the way, until nudges by that would show nothing."""
    known, is_zero = descent.known_lengths, descent.at.sample.x[: descent.program.own_size] == 0
    return np.where(is_zero, np.maximum(known, descent.first_lengths), known)


def past_singularity(descent: Descent, evidence: Evidence) -> Sample | None:
    """Multipliers that come of rounding prove nothing. A point nearby that is lower by more than that rounding."""
    if not (evidence.is_singular and evidence.is_proven and (found := lower_point(descent, evidence))):
        return None
    here, terms = descent.at.sample, descent.at.magnitudes[1]
    blur = here.violations + FEASIBLE * terms + descent.program.rounding_errors(here.x)[1]
    return found if found.value < here.value - SIGNIFICANT * np.abs(descent.multipliers) @ blur else None


def plainly_lower(descent: Descent) -> Sample | None:
    """A point straight downhill that breaks no row. A saturated one, such as tanh(x) <= 1, only seems to bind."""
    program, at, own = descent.program, descent.at, descent.program.own_size
    if program.is_linearly_constrained or program.equal.any() or not program.has_objective:
        return None
    move, lower = -TOLERANCE * np.sign(at.gradient[:own]) * descent.known_lengths, None
    for _ in range(DOUBLINGS):
        sample = program.sample(at.sample.x[:own] + move)
        wanted = at.sample.value + min(float(at.gradient[:own] @ move) / 2, -RESOLUTION * at.magnitudes[0])
        if not sample.value < wanted or sample.violations[: program.own_count].any():
            break
        move, lower = 2 * move, sample
    return lower


def _at_other_scales(descent: Descent, evidence: Evidence) -> Iterator[tuple[Array, Array]]:
    """Points to try, with their lengths, for variables at or near 0, where lengths are only guesses."""
    program, at, lengths = descent.program, descent.at, _lengths(descent)
    if program.is_quadratic or not evidence.is_stationary:
        return
    x = at.sample.x[: program.own_size]
    if (is_tiny := (x != 0) & (np.abs(x) < TOLERANCE * lengths)).any():
        yield np.where(is_tiny, x / 2, x), np.where(is_tiny, np.abs(x), lengths)
    slopes = (np.abs(at.gradient) + np.abs(evidence.multipliers) @ abs(at.jacobian))[: len(x)]
    for variable, factor in itertools.product(np.flatnonzero((x == 0) & (slopes == 0))[:MAX_RESCALED], OTHER_SCALES):
        reach = np.where(np.arange(len(x)) == variable, factor * lengths, lengths)
        for side in (NUDGE, -NUDGE):
            yield x + side * reach * (np.arange(len(x)) == variable), reach


def _unearned_gain(descent: Descent) -> float:
    """What rounding, or a violation within its tolerance, may have taken off the value."""
    function, rows = descent.at.magnitudes
    return float(2 * np.abs(descent.multipliers) @ (descent.at.sample.violations + EPSILON * rows) + EPSILON * function)


def reflected(program: Program, x: Array) -> Array:
    """Back inside the bounds, rather than on them, where slopes often vanish."""
    low, high = program.low[: len(x)], program.high[: len(x)]
    return np.where(x < low, 2 * low - x, np.where(x > high, 2 * high - x, x))
