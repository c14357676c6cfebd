"""Describe fixed-step runs that took all their steps and are at no minimum, by what their histories show."""

import numpy as np

from service.arrays import Array
from service.problem.problem import Problem
from service.tolerances import GROWTH, NEARLY_SETTLED, RESOLUTION, RUNAWAY, SIGNIFICANT, SLIGHT
from service.verdict import probes
from service.verdict.endings import Ending
from service.verdict.trace import TAIL_POINTS, Trace


def is_far_from_rest(trace: Trace, runs: Array, tolerance: float) -> Array:
    """Which runs have a variable that took a step longer than the tolerance, and goes on at nearly that pace."""
    if len(trace.tail_x) < 3:
        return np.zeros(len(runs), bool)
    before, last = np.diff(trace.tail_x[-3:, :, runs], axis=0)
    long = np.abs(last) > tolerance * (trace.scales.extent + np.abs(trace.x))[:, runs]
    far: Array = (long & (2 * np.abs(last) > np.abs(before))).any(axis=0)
    # In a level valley or on a floor, momentum coasts on over minima.
    far &= (trace.tail_values[-1, runs] != trace.tail_values[-2, runs]) & (trace.tail_norms[-1, runs] > 0)
    return far


def describe(problem: Problem, trace: Trace, runs: Array) -> list[Ending]:
    values, norms = trace.tail_values[:, runs], trace.tail_norms[:, runs]
    if len(values) < 2:
        return [Ending.ON_THE_WAY] * len(runs)
    first, last = trace.start_value[runs], values[-1]
    moves = np.diff(trace.tail_x[..., runs], axis=0)
    rounding = RESOLUTION * np.abs(last)
    rises = values[1:] > values[:-1] + rounding
    steepening = ~rises[-1] & (norms[-1] >= (1 - RESOLUTION) * norms[-2])
    signs = {
        Ending.UNBOUNDED: _falls_for_ever(problem, trace, runs, moves[-1], steepening),
        Ending.CRAWLING: _has_barely_moved(problem, trace, runs),
        Ending.CLIMBED: last > first + rounding,
        Ending.ON_THE_WAY: np.ones(len(runs), bool),
    }
    # It takes three steps to show a pattern.
    if len(moves) == TAIL_POINTS - 1:
        lengths = (moves * moves).sum(axis=1)
        turning = ((moves[1:] * moves[:-1]).sum(axis=1) < 0).all(axis=0)
        lengthening = (lengths[1:] > lengths[:-1]).all(axis=0) | (lengths[-1] == np.inf)
        growing = lengthening & rises[-1] & (last >= values.max(axis=0)) & (last > first)
        # One long rise may be momentum's overshoot; to swing, the value must turn upward several times.
        swinging = (turning & (2 * lengths[-1] > lengths[-2])) | ((rises[1:] & ~rises[:-1]).sum(axis=0) >= len(moves))
        gaining = _is_gaining(values, np.abs((trace.gradient[:, runs] * moves[-1]).sum(axis=0)))
        first_change = np.abs(trace.second_value[runs] - first)
        signs = {
            Ending.OVERSHOOTING: (growing & turning) | ((last - first > RUNAWAY * first_change) & (first_change > 0)),
            Ending.OSCILLATING: swinging & ~gaining,
            # After a gentler turn, it is soon there.
            Ending.ZIGZAGGING: turning & (2 * lengths[-1] > lengths[-2]) & (last < values[-3]) & (last < first),
        } | signs
    endings = list(signs)
    return [endings[choice] for choice in np.array(list(signs.values())).argmax(axis=0).tolist()]


def describe_sampled(_: Problem, trace: Trace, runs: Array) -> list[Ending]:
    """Mini-batches swing from step to step by their nature, so only the values over all the rows tell anything."""
    first, last = trace.start_value[runs], trace.value[runs]
    span = np.abs(first) + np.abs(trace.second_value[runs] - first)
    signs = [last - first > GROWTH * span, last > first + RESOLUTION * np.abs(first)]
    return [
        Ending.OVERSHOOTING if grew else Ending.CLIMBED if rose else Ending.TRAINING
        for grew, rose in zip(*signs, strict=True)
    ]


def _is_gaining(values: Array, swing: Array) -> Array:
    """Whether the later half of the tail is lower than the earlier, by more than chance and a trace of one swing."""
    half = len(values) // 2
    earlier, later = values[-2 * half : -half], values[-half:]
    gain = np.maximum(earlier.min(axis=0) - later.min(axis=0), earlier.max(axis=0) - later.max(axis=0))
    gaining: Array = gain > np.ptp(values[-2 * half :], axis=0) / SIGNIFICANT + NEARLY_SETTLED * swing
    return gaining


def _has_barely_moved(problem: Problem, trace: Trace, runs: Array) -> Array:
    """The slope is all but unchanged, and a hundred times the whole run would still go downhill."""
    start, slope = trace.start_x[:, runs], trace.start_gradient[:, runs]
    barely: Array = np.abs(trace.gradient[:, runs] - slope).max(axis=0) < SLIGHT * np.abs(slope).max(axis=0)
    # A swing can come back to the slope that it began with.
    barely &= (np.abs(trace.x - trace.tail_x[-2]) <= np.abs(trace.x - trace.start_x)).all(axis=0)[runs]
    if barely.any():
        moved = (trace.x[:, runs] - start)[:, barely]
        ahead = problem.objective.first_order(start[:, barely] + moved / SLIGHT)[1]
        barely[barely] = (ahead * moved).sum(axis=0) <= 0
    return barely


def _falls_for_ever(problem: Problem, trace: Trace, runs: Array, move: Array, steepening: Array) -> Array:
    falling = steepening & move.any(axis=0)
    if falling.any():
        chosen = runs[falling]
        x, value, way = trace.x[:, chosen], trace.value[chosen], move[:, falling]
        way = way / np.abs(way / trace.scales[chosen].size(x)).max(axis=0)
        falling[falling] = probes.walk(problem, x, value, way, RESOLUTION * np.abs(value)).endless
    return falling
