"""The whole method: descend, mend what is left violated, and look for a way on from a doubtful point."""

from collections.abc import Generator

import numpy as np

from service.arrays import EPSILON
from service.problem import matrices
from service.problem.program import Program, Sample
from service.problem.scaling import LEEWAY, Linearisation, Units
from service.solvers.sqp import asymptotes, nearby
from service.solvers.sqp.descent import ENDLESS, Descent
from service.solvers.sqp.restoration import is_feasible, restored
from service.solvers.sqp.starts import bisected, other_starts
from service.tolerances import FEASIBLE, RESOLUTION, RUNAWAY, SIGNIFICANT, STATIONARY, TOLERANCE
from service.verdict import kkt
from service.verdict.kkt import Evidence

MAX_ROUNDS, STEPS_PER_ROUND = 200, 50
# It gives up after this many rounds that end at rest with no verdict, or that restoration cannot mend.
MAX_IDLE_ROUNDS, MAX_FAILED_RESTORATIONS = 15, 2
# A variable under these fractions of the size that it has had is tried at 0.
NEARLY_ZERO = np.array([1e-5, 1e-9, 100 * EPSILON, 0.0])
# How many other starts that prove feasible are descended from, and for how many rounds.
MAX_RESTARTS, RESTART_ROUNDS = 4, 3
RESTART_PENALTY = 100.0

Steps = Generator[Linearisation, None, Evidence]


def solve(program: Program, start: Linearisation, may_restart: bool) -> Steps:
    """Yields each accepted point after the start, and returns the evidence about the last."""
    descent = Descent(program, start)
    evidence = yield from _settle(descent, MAX_ROUNDS)
    if evidence.has_plunged or not may_restart:
        return evidence
    # Linear constraints have no false valleys, so only a run that could not leave its start has others to try.
    if program.is_linearly_constrained and (evidence.is_minimum or (evidence.at.sample.x != start.sample.x).any()):
        return evidence
    # A run that could not reach the constraints by its own steps, or that a cusp of them trapped, may do far better.
    is_sound = evidence.is_proven and not descent.has_strayed
    if evidence.is_minimum and (is_sound or not program.has_objective or not start.sample.violations.any()):
        return evidence
    other = _from_other_starts(descent, start, evidence)
    if other is not evidence:
        yield other.at
    return other


def _settle(descent: Descent, rounds: int) -> Steps:
    program, first = descent.program, descent.at
    failures = idle = 0
    last_feasible = None
    for _ in range(rounds):
        before = descent.at.sample
        yield from descent.steps(STEPS_PER_ROUND)
        # Only the third idle round needs to know whether a descent that came to rest is stagnant too.
        is_stagnant = (idle >= 2 or not descent.is_at_rest) and _is_stagnant(descent, before)
        descent.is_at_rest |= is_stagnant
        snapped = snapped_to_limits(descent) if descent.is_at_rest else None
        evidence = _examine(descent, snapped or descent.at)
        if snapped and not evidence.is_stationary and (plain := _examine(descent, descent.at)).is_stationary:
            evidence = plain
        elif snapped:
            descent.at = snapped
            yield snapped
        if not evidence.is_feasible:
            sample = _mended(descent, before)
            if (sample.x != descent.at.sample.x).any():
                yield descent.move_to(sample)
                if not descent.is_at_rest:
                    descent.forget_multipliers()
                evidence = _examine(descent, descent.at)
            failures += not evidence.is_feasible
        last_feasible = descent.at if evidence.is_feasible else last_feasible
        if evidence.is_minimum and (
            lower := nearby.plainly_lower(descent) or nearby.past_singularity(descent, evidence)
        ):
            yield descent.move_to(lower)
            continue
        is_resting = evidence.is_stationary or (is_stagnant and idle >= 2)
        if evidence.is_minimum or descent.has_run_away or failures == MAX_FAILED_RESTORATIONS:
            break
        if evidence.is_feasible and is_resting:
            if not (lower := nearby.lower_point(descent, evidence)):
                break
            yield descent.move_to(lower)
        elif descent.is_at_rest:
            descent.rebalance(locally=idle % 2 == 0)
        if (idle := idle + descent.is_at_rest) == MAX_IDLE_ROUNDS:
            break
    if evidence.at is not descent.at:
        evidence = kkt.standing(program, descent.at)
    evidence.has_run_off |= descent.has_run_away
    # Constraints that have been met are not in conflict, wherever the run went afterwards.
    if not evidence.is_feasible and (earlier := kkt.standing(program, last_feasible or first)).is_feasible:
        evidence = earlier
    evidence = asymptotes.expose(evidence, first.sample.x[: program.own_size], descent.first_lengths)
    if evidence.at is not descent.at:
        yield evidence.at
        return evidence
    evidence.has_plunged = evidence.is_feasible and _has_plunged(descent, first)
    return evidence


def _is_stagnant(descent: Descent, before: Sample) -> bool:
    """Whether a whole round has left the point, or a feasible point's value, all but as it was."""
    now, own = descent.at.sample, descent.program.own_size
    # Lengths shrink with a variable that creeps up on 0, as at a cusp, so alone they would never end that.
    least_move = np.maximum(STATIONARY * descent.known_lengths, descent.extent / ENDLESS)
    if (np.abs(now.x - before.x)[:own] <= least_move).all():
        return True
    least_gain = FEASIBLE * (abs(now.value) + descent.function_unit)
    is_level = descent.program.has_objective and abs(now.value - before.value) <= least_gain
    return is_level and kkt.standing(descent.program, descent.at).is_feasible


def _has_plunged(descent: Descent, first: Linearisation) -> bool:
    """Whether the function fell hugely, or still falls apace with a variable that ran away."""
    at = descent.at
    fall, pace = first.sample.value - at.sample.value, float(np.abs(at.gradient) @ np.abs(at.sample.x))
    return fall > RUNAWAY * first.magnitudes[0] > 0 or (descent.has_run_away and 0 < TOLERANCE * fall < pace)


def _examine(descent: Descent, at: Linearisation) -> Evidence:
    if descent.is_at_rest or not descent.program.has_objective:
        return kkt.examine(descent.program, at, descent.multipliers, descent.known_lengths)
    return kkt.standing(descent.program, at)


def _mended(descent: Descent, before: Sample) -> Sample:
    """By restoration; failing that, from a little way back, since a step may land where a row has no slope."""
    program, x = descent.program, descent.at.sample.x
    nearest = restored(program, x, descent.first_lengths)
    if is_feasible(program, nearest):
        return nearest
    other = restored(program, x + (before.x - x) / LEEWAY, descent.first_lengths)
    return other if is_feasible(program, other) else nearest


def snapped_to_limits(descent: Descent) -> Linearisation | None:
    """With exact zeros, where steps would only creep up on them, and exactly on the limits of single variables."""
    program, sample = descent.program, descent.at.sample
    own = program.own_size
    x = sample.x[:own].copy()
    row, column, slope = matrices.nonzeros(descent.at.jacobian[:, :own])
    moves = sample.rows[row] / slope
    lone = (np.bincount(row)[row] == 1) & (np.abs(moves) <= RESOLUTION * np.abs(x[column]))
    x[column[lone]] -= moves[lone]
    trials = np.where(np.abs(x) < NEARLY_ZERO[:, None] * descent.extent, 0.0, x)
    for each in {each.tobytes(): each for each in trials[(trials != sample.x[:own]).any(axis=1)]}.values():
        trial = program.sample(each)
        function, rows = descent.at.magnitudes
        error = EPSILON * function + np.abs(descent.multipliers) @ (sample.violations + EPSILON * rows)
        is_no_worse = trial.value <= sample.value + SIGNIFICANT * error
        if (
            is_no_worse
            and trial.is_finite
            and kkt.standing(program, at := Linearisation.at(program, trial)).is_feasible
        ):
            return at
    return None


def _from_other_starts(first: Descent, start: Linearisation, best: Evidence) -> Evidence:
    """A minimum that is no higher than `best`; failing that, a feasible point; failing that, the nearest to one."""
    program = first.program
    weights, restarts = 1 / Units.of(program, start, first.first_lengths).rows, 0
    seen = None  # a feasible point that was no more than a start
    origin = start.sample.x[: program.own_size]
    starts = other_starts(program, origin, first.first_lengths, lambda: best)
    for count, (x, lengths) in enumerate(starts):
        sample = restored(program, bisected(program, origin, x), lengths)
        if not sample.is_finite:
            continue
        found = asymptotes.expose(kkt.standing(program, Linearisation.at(program, sample)), origin, lengths)
        if found.is_feasible and not best.is_feasible:
            best = seen = found
        # Restoration can be held up, as by a corner, where the function's own steps are not.
        if found.is_feasible or (count < MAX_RESTARTS and program.has_objective and program.sample(x).is_finite):
            at = found.at if found.is_feasible else Linearisation.at(program, program.sample(x))
            descent = Descent(program, at, (lengths, first.origin))
            # The first run may have strayed too far from the constraints.
            descent.region.least_penalty = RESTART_PENALTY
            found = _outcome(_settle(descent, RESTART_ROUNDS))
            restarts += found.is_feasible
        if found.is_feasible and (not best.is_feasible or _is_better(found, best, best is seen)):
            best = found
        elif not best.is_feasible:
            new, old = (np.linalg.norm(each.at.sample.violations * weights) for each in (found, best))
            best = found if new < 0.999 * old else best
        if best.is_minimum or restarts == MAX_RESTARTS:
            break
    return best


def _is_better(found: Evidence, best: Evidence, is_mere_start: bool) -> bool:
    if best.is_minimum:
        return found.is_minimum and found.at.sample.value < best.at.sample.value - TOLERANCE * abs(best.at.sample.value)
    return found.at.sample.value <= best.at.sample.value or (found.is_minimum and is_mere_start)


def _outcome(steps: Steps) -> Evidence:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        evidence: Evidence = stop.value
        return evidence
