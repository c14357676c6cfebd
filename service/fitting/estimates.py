"""How well a stack of fits knows its parameters, and how well each fits."""

import itertools
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.fitting import covariance, engine, huber, joint, profile, residuals
from service.fitting.best_fit import FINAL_STEPS, Strategy
from service.fitting.covariance import Covariance
from service.fitting.engine import Verdicts
from service.fitting.levenberg import descend
from service.fitting.projection import project
from service.fitting.search import Pool
from service.fitting.stack import Stack
from service.formula.graph import Node, walk
from service.formula.special import load_scipy

# Residuals are in long runs if neighbours are this correlated, and that is this many deviations above noise.
RUN_CORRELATION, RUN_DEVIATIONS = 0.25, 3


@dataclass
class Method:
    strategy: Strategy
    shared: Array | None  # a mask of the parameters
    robust: bool
    known_sigma: bool
    confidence: float


class Estimates:
    """`x` has the batch axis last, like the stack. The statistics have it first."""

    def __init__(self, stack: Stack, method: Method, verdicts: Verdicts, pool: Pool | None):
        self.stack, self.method, self.verdicts, self._pool = stack, method, verdicts, pool
        self.x, self.endings = verdicts.x + 0.0, verdicts.endings
        self.rows = stack.observations
        self.is_least_squares = bool(stack.model.observed)
        self.has_known_scatter = not method.robust and (method.known_sigma or not self.is_least_squares)
        unscaled, self.rank = self._covariance()
        self.freedom = self._pooled(self.rows) - self.rank
        if self.has_known_scatter:
            self.scatter = np.ones(stack.count)
        elif method.robust:
            self.scatter = huber.scatter(stack, self.residuals, self.rank, method.shared is not None)
        else:
            self.scatter = np.sqrt(self._pooled(self.values) / self.freedom)
        self.scatter = np.where(self.has_known_scatter | (self.freedom > 0), self.scatter, np.nan)
        self.covariance = unscaled.times(self.scatter)
        self.errors = self.covariance.errors
        self.quantile = _quantile(method.confidence, self.freedom + (np.inf if self.has_known_scatter else 0))

    def _pooled(self, array: Array) -> Array:
        """For a joint fit, the sum over its groups in place of each one's own."""
        return array if self.method.shared is None else np.full(len(array), array.sum())

    def _covariance(self) -> tuple[Covariance, Array]:
        """For a scatter of 1, with the rank. It also sets `values`, and `residuals` for least squares."""
        stack, x = self.stack, self.x
        fixed = stack.pinned_axes
        if normals := self.verdicts.normals:
            none = np.zeros_like(next(iter(normals.values())))
            fixed = np.array([np.vstack([fixed, normals.get(fit, none)]) for fit in range(stack.count)])
        if self.is_least_squares:
            found_residuals, slopes = stack.linearised(x)
            self.residuals, self.values = found_residuals.T, np.vecdot(found_residuals, found_residuals)
        else:
            self.values = project(stack, x)[1]
        if self.method.shared is not None:
            found, rank = joint.joint_covariance(stack, self.method.shared, x, fixed)
            return found, np.full(stack.count, rank)
        if self.is_least_squares:
            found = covariance.from_jacobian(slopes.transpose(1, 2, 0), fixed)
        else:
            sizes = engine.scales_of(x)
            found = covariance.from_information(stack.second_order(x, sizes)[2].T, fixed)
            found.scales /= sizes
        return found, found.rank

    def is_shared(self, pointer: str) -> bool:
        """Whether a text of the request reads only shared parameters."""
        model = self.stack.model
        own = itertools.compress(model.parameters, ~np.asarray(self.method.shared))
        return set(own).isdisjoint(walk(model.adopt([model.source.outputs[pointer].value])))

    def intervals(self, values: Array, errors: Array) -> Array:
        """For arrays of (fit, quantity), with a last axis for the low and the high end."""
        reach = np.where(errors == 0, 0, errors * self.quantile[:, None])
        return np.stack([values - reach, values + reach], axis=-1)

    def propagate(self, stack: Stack, node: Node) -> tuple[Array, Array]:
        """A node's values and standard errors, as (fit, element). `stack` may hold other rows."""
        values, slopes = stack.with_slopes(node, self.x, node.shape)
        count = self.stack.count
        values, slopes = values.reshape(-1, count).T, slopes.reshape(len(slopes), -1, count).T
        return values, np.where(np.isfinite(values), self.covariance.propagate(slopes), np.nan)

    def goodness(self, together: bool = False) -> dict[str, Array]:
        """The statistics of each whole fit, by their names in the answer; with `together`, of the joint one."""
        total = self._pooled if together else np.asarray
        found, likelihood = {}, -total(self.values) / 2
        if self.is_least_squares:
            spread = self._total_spread() if together else self.stack.spread
            found = {"sum_of_squares": total(self.values), "r_squared": 1 - total(self.values) / spread}
            variance = 1 if self.has_known_scatter else self._pooled(self.values) / self._pooled(self.rows)
            weights = np.log(np.where(self.stack.weights > 0, self.stack.weights, 1)).sum(axis=0)
            likelihood = total(weights - (self.rows * np.log(2 * np.pi * variance) + self.values / variance) / 2)
        whole = together or self.method.shared is None
        if self.is_least_squares and self.has_known_scatter and whole:
            found["p_value"] = np.where(self.freedom > 0, load_scipy().chdtrc(self.freedom, total(self.values)), np.nan)
        likelihood = np.full(self.stack.count, np.nan) if self.method.robust else likelihood
        counted = self.rank if whole else np.nan
        aic, bic = 2 * counted - 2 * likelihood, counted * np.log(total(self.rows)) - 2 * likelihood
        return found | {"log_likelihood": likelihood, "aic": aic, "bic": bic}

    def _total_spread(self) -> Array:
        weights, observed = np.broadcast_arrays(self.stack.weights**2, self.stack.observed)
        spread: Array = (weights * (observed - np.average(observed, weights=weights)) ** 2).sum()
        return spread

    def outliers(self) -> Array:
        """A mask of (row, fit)."""
        return (
            np.abs(huber.standardised(self.stack, self.residuals, self.method.shared is not None)[0]) > huber.OUTLYING
        )

    def on_bound(self) -> Array:
        stack = self.stack
        found: Array = (((self.x <= stack.low) | (self.x >= stack.high)) & (stack.low < stack.high)).T
        return found

    def in_runs(self) -> Array:
        """Which fits leave residuals in long runs."""
        found = self.residuals
        if self.method.robust:
            scale = huber.standardised(self.stack, found, self.method.shared is not None)[1]
            found = np.clip(found, -huber.OUTLYING * scale, huber.OUTLYING * scale)
        correlation, deviations = residuals.serial_correlation(self.stack, found)
        return (correlation > RUN_CORRELATION) & (deviations > RUN_DEVIATIONS)

    def like_constant(self) -> Array:
        """Which fits are no better than a constant, by an F test."""
        spread, extra = self.stack.spread, np.maximum(self.covariance.rank - 1, 1)
        freedom = self.rows - self.covariance.rank
        ratio = np.maximum(spread - self.values, 0) / extra / (self.values / freedom)
        # With few rows the test has no power, yet a curve that explains nearly all is no poor fit.
        explained = (self.values < 0.1 * spread) | residuals.is_exact(self.stack, np.minimum(self.values, spread))
        # A search finds the best of many bumps in pure noise, so it must pass a stricter test.
        level = 0.005 if self.stack.model.nonlinear else 0.05
        found: Array = (load_scipy().fdtrc(extra, freedom, ratio) > level) & ~explained & (not self.method.robust)
        return found

    def rivals(self) -> tuple[Array, Array]:
        """For each fit, whether another minimum lies within its confidence region yet outside its intervals; and it."""
        pool, fits = self._pool, np.arange(self.stack.count)
        if not pool:
            return fits < 0, self.x
        rise = (pool.value[1:] - pool.value[0]) / (self.quantile * self.scatter) ** 2
        far = (np.abs(pool.x[:, 1:] - self.x[:, None]) > (self.errors.T * self.quantile)[:, None]).any(axis=0)
        # A fit that ran off has no intervals to speak of, and a rival may be the only true minimum.
        stopped = np.array([ending.status != "converged" for ending in self.endings])
        close = pool.settled[1:] & (rise > 1e-4) & (rise < 1)
        close &= stopped | (far & ~self.covariance.undetermined.any(axis=1))
        if self.is_least_squares:
            close &= ~residuals.is_exact(self.stack, self.values)
        return close.any(axis=0), pool.x[:, 1 + close.argmax(axis=0), fits]

    def profile_intervals(self) -> Array:
        """(fit, parameter, end). Of a joint fit, only the shared parameters are profiled."""
        stack, shared = self.stack, self.method.shared
        wanted = np.ones((stack.count, stack.model.size, 2), bool)
        if shared is not None:
            wanted[1:], wanted[:, ~shared] = False, False
        fit, parameter, side = wanted.nonzero()

        def refit(searches: Array, values: Array, x: Array) -> tuple[Array, Array]:
            held = np.arange(stack.model.size)[:, None] == parameter[searches]
            if shared is None:
                x = np.where(held, values, x)
                pinned = stack.take(fit[searches]).pinned(held, x)
                return engine.refit(pinned, x) if stack.model.relations else descend(pinned, x, FINAL_STEPS, 1e-13)[:2]
            pins = [np.where(mask[:, None], value, self.x) for mask, value in zip(held.T, values, strict=True)]
            found = [
                joint.descend_jointly(stack.pinned(m, p), shared, p, FINAL_STEPS)
                for m, p in zip(held.T, pins, strict=True)
            ]
            return x, np.array([value for _, value in found])

        guess = self.intervals(self.x.T, self.errors)[wanted]
        bound = np.where(side, stack.high[parameter, 0], stack.low[parameter, 0])
        least, rise = self._pooled(self.values)[fit], ((self.quantile * self.scatter) ** 2)[fit]
        ends = np.full(wanted.shape, np.nan)
        ends[wanted] = profile.find_ends(refit, self.x[:, fit], self.x[parameter, fit], guess, bound, least, rise)
        if self.is_least_squares and not self.has_known_scatter:
            # The rise that exact data allow is lost in rounding, and so is any difference from the plain interval.
            exact = residuals.is_exact(stack, self._pooled(self.values))[fit]
            ends[wanted] = np.where(exact, guess, ends[wanted])
        return ends


def _quantile(confidence: float, freedom: Array) -> Array:
    """Student's, which with infinite freedom is the normal one."""
    distinct, places = np.unique(freedom, return_inverse=True)
    quantiles: Array = -load_scipy().stdtrit(distinct, (1 - confidence) / 2)[places]
    return quantiles
