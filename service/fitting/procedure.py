"""Fit a stack of tables as the request asks: search, reweight if robust, and let the engine judge."""

import contextlib
import functools
from dataclasses import replace

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting import engine, huber, joint
from service.fitting.best_fit import best_fit, with_effort
from service.fitting.engine import Verdicts
from service.fitting.estimates import Estimates, Method
from service.fitting.levenberg import EXACT, NEGLIGIBLE_DAMPING, descend
from service.fitting.search import Pool
from service.fitting.stack import Stack
from service.verdict.endings import Ending

# With more groups than this, constrained fits start only from each one's best free and best feasible points.
FEW_GROUPS = 10


def estimate(stack: Stack, method: Method) -> Estimates:
    stack = with_effort(stack, method.strategy.search)
    searched = huber.without_spikes(stack) if method.robust else stack
    shared, pool = method.shared, None
    if shared is None:
        pool = best_fit(searched, method.strategy)
        x = pool.x[:, 0].copy()
    else:
        x = joint.best_joint_fit(searched, shared, method.strategy)
    verdicts = Verdicts(x, [Ending.OUT_OF_TIME] * stack.count)
    with contextlib.suppress(budget.OutOfTimeError):
        if pool and stack.model.relations:
            verdicts = engine.judge(searched, x, _other_starts(searched, method, pool))
        if method.robust:
            x = verdicts.x
            verdicts = Verdicts(x, [Ending.OUT_OF_TIME] * stack.count)
            weighted, at_rest = huber.iterate(stack, x, functools.partial(_refit, shared), shared is not None)
            verdicts = _judge(weighted, shared, x)
            for fit in np.flatnonzero(~at_rest).tolist():
                verdicts.endings[fit] = Ending.CAPPED
        elif not stack.model.relations:
            verdicts = _judge(stack, shared, x)
    with budget.overtime():
        return Estimates(stack, method, verdicts, None if method.robust or stack.model.relations else pool)


def _other_starts(stack: Stack, method: Method, pool: Pool) -> list[Array]:
    """Where the best free fit breaks a constraint, the best that meets them may be in another valley. NaN is none."""
    inequalities, equations = (np.broadcast_to(part, stack.count) > 0 for part in stack.violations(pool.x[:, 0]))
    # A likelihood may have a maximum only by its constraints, and then the free fit is no start at all.
    starts = [np.where(pool.settled[0], np.nan, stack.clip(method.strategy.first(stack.count)))]
    if not method.strategy.search or not stack.model.nonlinear:
        return starts
    ranks = range(1, len(pool.value) if stack.count <= FEW_GROUPS else 1)
    starts += [np.where((inequalities | equations) & (pool.value[r] < np.inf), pool.x[:, r], np.nan) for r in ranks]
    if inequalities.any():
        inside = best_fit(replace(stack, barrier=True), method.strategy)
        starts.append(np.where(inequalities & (inside.value[0] < np.inf), inside.x[:, 0], np.nan))
    return starts


def _judge(stack: Stack, shared: Array | None, x: Array) -> Verdicts:
    if shared is None:
        return engine.judge(stack, x)
    x, ending = joint.judge_jointly(stack, shared, x)
    return Verdicts(x, [ending] * stack.count)


def _refit(shared: Array | None, stack: Stack, x: Array) -> Array:
    if shared is not None:
        return joint.descend_jointly(stack, shared, x, 6)[0]
    return engine.refit(stack, x)[0] if stack.model.relations else descend(stack, x, 3, EXACT, NEGLIGIBLE_DAMPING).x
