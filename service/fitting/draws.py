"""Draw candidates for the parameters, in whatever units the data have, by walking down the model's graph.

Three rules say what a node should be at a random row: the argument of a function is about 1, the two sides of a
sum are alike or cancel, and the prediction is near the observation. Each passes a target down to its arguments,
until it reaches a parameter.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting.model import PERIODIC, Model
from service.fitting.periodic import spectral_peaks
from service.fitting.stack import Stack
from service.formula.graph import Node
from service.formula.operations import OPERATIONS

_SUMS = frozenset(["add", "sub", "gt", "ge", "eq", "ne", "maximum", "minimum", "hypot", "atan2"])
_POWERS = {"neg": 1.0, "abs": 1.0, "sqrt": 0.5, "cbrt": 1 / 3}
_LOGARITHMS = frozenset(["log", "log2", "log10"])
# Models are mostly written so that their parameters are positive.
NEGATIVE_SHARE = 0.2
# This share of the numbers ignores its target, in case the rules mislead.
WILD_SHARE = 0.04


class Target(NamedTuple):
    """For each candidate; NaN where nothing is known."""

    size: Array
    level: Array  # the value itself, which comes before the size
    is_angle: bool = False  # the size is that of the change over all the rows


def draw(stack: Stack, fits: Array, kept: Array, misfit: Array, rng: np.random.Generator, shuffle: bool) -> Array:
    """A candidate for each of `fits`, which has the numbers in `kept` wherever they are not NaN.

    `misfit` is (row, fit), and says where the data are least explained. `shuffle` varies the order of the walk.
    """
    return _Walk(stack, fits, kept, misfit, rng, shuffle).run()


def _looseness(model: Model) -> dict[Node, int]:
    """How many parameters in each node have no scale unless the node is given a target."""
    loose = dict.fromkeys(model.parameters, 1)
    for node in model.nodes:
        counts = [loose[arg] for arg in node.args]
        if node.op in _SUMS:
            loose[node] = min(counts)
        elif node.op in ("mul", "div", "where", *_POWERS, *_LOGARITHMS) or _exponent(node) or node.op not in OPERATIONS:
            loose[node] = min(model.size, loose.get(node, sum(counts)))
        else:
            loose[node] = 0
    return loose


def _exponent(node: Node) -> float | None:
    return node.args[1].param if node.op == "pow" and node.args[1].op == "constant" else _POWERS.get(node.op)


def _data_nodes(model: Model) -> list[Node]:
    """The largest parts of the graph that read no parameter."""
    found = {arg for node in model.nodes if model.reads[node] for arg in node.args if not model.reads[arg]}
    return sorted((node for node in found if node.shape in ((), (model.rows,))), key=lambda node: node.index)


class _Walk:
    """Values are (4, candidate): at a random row, at a row to focus on, and at both ends of the main predictor."""

    def __init__(self, stack: Stack, fits: Array, kept: Array, misfit: Array, rng: np.random.Generator, shuffle: bool):
        self.stack, self.fits, self.kept, self.misfit, self.rng, self.shuffle = stack, fits, kept, misfit, rng, shuffle
        self.model = model = stack.model
        self.count = len(fits)
        self.nothing = np.full(self.count, np.nan)
        self.loose = model.source.memo((model, "looseness"), _looseness, model)
        self.positions = {node: position for position, node in enumerate(model.parameters)}
        self.undrawn = (1 << model.size) - 1
        self.x = np.ones(kept.shape)
        self.rows = self.choose_rows()
        self.values: dict[Node, Array] = {}
        if known := model.source.memo((model, "data nodes"), _data_nodes, model):
            for node, array in zip(known, stack.evaluate("data", lambda: known, self.x[:, : stack.count]), strict=True):
                self.values[node] = self.at_rows(array) if node.shape else np.broadcast_to(array, stack.count)[fits]
        self.pending: list[Callable[[], None]] = []

    def run(self) -> Array:
        level = self.at_rows(self.stack.observed)[0] if self.model.observed else self.nothing
        self.visit(self.model.prediction, Target(np.abs(level), level))
        needed = sum([1 << position for position in self.model.nonlinear])
        while self.pending and self.undrawn & needed:
            budget.check()
            self.pending.pop()()
        return self.x

    def at_rows(self, array: Array) -> Array:
        found: Array = array[self.rows, self.fits if array.shape[1] > 1 else 0]
        return found

    def choose_rows(self) -> Array:
        order, last = self.stack.orders[0], self.stack.observations[self.fits] - 1
        anywhere = (self.rng.random((6, self.count)) * (last + 1)).astype(int)
        # The worst of a few rows is likely to be where a peak or an edge belongs.
        worst = np.abs(self.misfit[order[anywhere[2:], self.fits], self.fits]).argmax(axis=0)
        focus = np.where(self.chance(0.5), anywhere[1], anywhere[2 + worst, np.arange(self.count)])
        offset = ((last + 1.0) ** self.rng.random(self.count)).astype(int) * np.where(self.chance(0.5), 1, -1)
        row = np.where(self.chance(0.5), anywhere[0], np.clip(focus + offset, 0, last))
        rows: Array = order[np.array([row, focus, 0 * last, last]), self.fits]
        return rows

    def chance(self, share: float) -> Array:
        return self.rng.random(self.count) < share

    def between(self, low: float, high: float) -> Array:
        return np.exp(self.rng.uniform(np.log(low), np.log(high), self.count))

    def value(self, root: Node) -> Array:
        """Of a node whose parameters are drawn. NaN beyond an operation on whole arrays."""
        values, pending = self.values, [root]
        while pending:
            node = pending[-1]
            row = OPERATIONS.get(node.op)
            if node in values:
                pending.pop()
            elif not row:
                values[node] = np.array(node.param) if node.op == "constant" else self.nothing
            elif missing := [arg for arg in node.args if arg not in values]:
                pending += missing
            elif row.numpy:
                values[node] = np.asarray(row.numpy(*[values[arg] for arg in node.args]), float)
            else:
                expansion = row.expand and row.expand(node, *node.args)
                values[node] = self.value(expansion) if expansion else self.nothing
        return values[root]

    def visit(self, node: Node, target: Target) -> None:
        self.pending.append(functools.partial(self.assign, node, target))

    def assign(self, node: Node, target: Target) -> None:
        if not self.model.reads[node] & self.undrawn:
            return
        if not node.args:
            self.set_parameter(node, target)
        elif exponent := _exponent(node):
            level = -target.level if node.op == "neg" else target.level
            self.visit(node.args[0], _root(target._replace(level=level), exponent, node.op != "abs"))
        elif node.op in _SUMS or node.op in ("mul", "div"):
            first, second = self.order(node)
            self.pending.append(
                functools.partial(self.balance if node.op in _SUMS else self.divide, node, second, target)
            )
            passed = target._replace(level=self.nothing) if node.op in _SUMS else Target(self.nothing, self.nothing)
            self.visit(node.args[first], passed)
        elif node.op == "pow":
            self.assign_power(node, target)
        elif node.op == "where":
            for arg in node.args[:0:-1]:
                self.visit(arg, target)
            self.visit(node.args[0], Target(self.nothing, self.nothing))
        elif len(node.args) > 1 and node.op in OPERATIONS:
            self.assign_alike(node)
        else:
            for arg in reversed(node.args):
                self.visit(arg, self.for_argument(node, target))

    def order(self, node: Node) -> tuple[int, int]:
        """First the side that can find its own scale, since it then gives the other one."""
        reads = [self.model.reads[arg] & self.undrawn for arg in node.args]
        if self.shuffle and all(reads) and self.rng.random() < 0.25:
            return (0, 1) if self.rng.random() < 0.5 else (1, 0)
        left, right = ((bool(bits), self.loose[arg], not arg.shape) for arg, bits in zip(node.args, reads, strict=True))
        return (0, 1) if left <= right else (1, 0)

    def for_argument(self, node: Node, target: Target) -> Target:
        if node.op in PERIODIC:
            return Target(2 * np.pi * self.cycles(), self.nothing, is_angle=True)
        if node.op in ("exp", "expm1"):
            return Target(self.between(0.1, 30), np.where(self.chance(0.7), np.log(np.abs(target.level)), np.nan))
        if node.op in _LOGARITHMS:
            return Target(np.where(self.chance(0.5), self.between(0.01, 100), np.nan), self.nothing)
        return Target(self.between(0.1, 30), self.nothing)

    @functools.cached_property
    def peaks(self) -> Array:
        return spectral_peaks(self.stack, self.misfit)

    def peak(self) -> Array:
        """One of them for each candidate; mostly a strong one."""
        return np.asarray(self.peaks[(len(self.peaks) * self.rng.random(self.count) ** 2).astype(int), self.fits])

    def cycles(self) -> Array:
        """Over all the rows: up to the sampling limit, and often where the misfit has most power."""
        limit = np.maximum(self.stack.observations[self.fits] / 2, 1)
        share = self.rng.random(self.count)
        blind = np.where(self.chance(0.6), 0.1 * (10 * limit) ** share, limit * share)
        seen = self.peak()
        if len(self.model.row_angles) > 1:
            # Sines that multiply, or modulate one another, show as sums and differences of their frequencies.
            other = self.peak()
            mixed = np.choose(
                self.rng.integers(3, size=self.count), [(seen + other) / 2, (seen - other) / 2, seen - other]
            )
            seen = np.where(self.chance(0.4), mixed, seen)
        # The square of a sine has twice its frequency.
        seen = (seen + self.rng.normal(0, 0.15, self.count)) * np.where(self.chance(0.2), 0.5, 1)
        return np.where(self.chance(0.5), blind, np.abs(seen))

    def divide(self, node: Node, position: int, target: Target) -> None:
        """Give one side of a product or a quotient its target, from the other's value."""
        arg, known = node.args[position], self.value(node.args[1 - position])
        factor = 1 / known if node.op == "div" and position == 0 else known
        typical = here = factor[0] if factor.ndim == 2 else factor
        if factor.ndim == 2 and not arg.shape:
            # In exp(k*year), what must be about 1 is the change over the rows.
            by_change = target.is_angle or self.chance(0.4)
            typical = np.where(by_change, factor.max(axis=0) - factor.min(axis=0), here)
        passed = Target(target.size / np.abs(typical), target.level / here, target.is_angle)
        self.visit(arg, _root(passed, -1) if node.op == "div" and position == 1 else passed)

    def balance(self, node: Node, position: int, target: Target) -> None:
        """The same for a sum, a difference or a comparison."""
        arg, known = node.args[position], self.value(node.args[1 - position])
        here = known[0] if known.ndim == 2 else known
        cancelling, share = here, 0.15
        if known.ndim == 2 and not arg.shape:
            # A place among the data, as in x - x0, or somewhat beyond them.
            spread = (known.max(axis=0) - known.min(axis=0)) * self.between(0.003, 3)
            cancelling = known[1] + spread * self.rng.standard_normal(self.count)
            share = {"add": 0.4, "sub": 0.7}.get(node.op, 0.95)
        level = np.where(self.chance(share), -cancelling if node.op == "add" else cancelling, np.nan)
        if node.op in ("add", "sub"):
            needed = target.level - here if node.op == "add" else here + target.level * (1 - 2 * position)
            level = np.where(self.chance(0.6) & ~np.isnan(needed), needed, level)
        size = np.abs(here) * np.exp(1.7 * self.rng.standard_normal(self.count))
        # An angle's parts need not be alike, and nothing is like 0.
        own = ~(size > 0) | (target.is_angle and bool(arg.shape)) | (self.chance(0.2) & (target.size > 0))
        if target.is_angle and not arg.shape and known.ndim == 2:
            level = self.rng.uniform(-np.pi, np.pi, self.count)
        self.visit(arg, Target(np.where(own, target.size, size), level, target.is_angle))

    def assign_power(self, node: Node, target: Target) -> None:
        base, exponent = node.args

        def assign_base() -> None:
            power = self.value(exponent)
            size = np.where(np.isnan(target.size), self.between(0.05, 20), target.size)
            self.visit(base, _root(Target(size, np.abs(target.level)), power[0] if power.ndim == 2 else power, False))

        self.pending.append(assign_base)
        if base.shape or self.model.reads[base]:
            self.visit(exponent, Target(np.exp(self.rng.normal(0.2, 0.9, self.count)), self.nothing))
        else:
            rate = np.log(self.value(base))
            level = np.where(self.chance(0.7), np.log(np.abs(target.level)) / rate, np.nan)
            self.visit(exponent, Target(self.between(0.1, 30) / np.abs(rate), level))

    def assign_alike(self, node: Node) -> None:
        """The arguments of a function such as voigt(x - m, sigma, gamma) often have one unit."""

        def assign_others() -> None:
            first = self.value(node.args[0])
            size = np.abs(first[0] if first.ndim == 2 else first)
            size = np.where(self.chance(0.8) & (size > 0), size, 1)
            for arg in node.args[1:]:
                self.visit(arg, Target(size * self.between(0.1, 3), self.nothing))

        self.pending.append(assign_others)
        self.visit(node.args[0], Target(self.between(0.1, 30), self.nothing))

    @functools.cached_property
    def units(self) -> Array:
        """For a parameter with no target: 1, the observation, or a predictor's value or span, or their inverses."""
        columns = [self.at_rows(self.stack.data[node.param]) for node in self.model.predictors if len(node.shape) == 1]
        sizes = [size for column in columns[:4] for size in (np.abs(column[0]), np.ptp(column, axis=0) / 5)]
        units = np.array([*sizes, *(1 / size for size in sizes), np.abs(self.at_rows(self.stack.observed)[0])])
        return np.where((units > 0) & (units < np.inf), units, 1)

    def set_parameter(self, node: Node, target: Target) -> None:
        position = self.positions[node]
        wild = np.exp(self.rng.standard_normal(self.count) * np.where(self.chance(0.8), 1.5, 9))
        unit = self.units[self.rng.integers(len(self.units), size=self.count), np.arange(self.count)]
        wild *= np.where(self.chance(0.5), unit, 1)
        tame = ~self.chance(WILD_SHARE)
        size = np.where(tame & (target.size > 0) & (target.size < np.inf), target.size, wild)
        signed = np.where(self.chance(NEGATIVE_SHARE), -size, size)
        x = np.where(tame & np.isfinite(target.level), target.level, signed)
        if self.stack.bounded:
            sides = (np.broadcast_to(side[position], self.stack.count) for side in (self.stack.low, self.stack.high))
            x = self.within(x, *(side[self.fits] for side in sides))
        self.x[position] = self.values[node] = np.where(np.isnan(self.kept[position]), x, self.kept[position])
        self.undrawn &= ~(1 << position)

    def within(self, x: Array, low: Array, high: Array) -> Array:
        x = np.where((x < low) | (x > high), -x, x)
        share = self.rng.random(self.count)
        spread = np.where(self.chance(0.5) & (low > 0), low * (high / low) ** share, low + (high - low) * share)
        inside = np.where(np.isfinite(spread), spread, np.where(np.isfinite(low), low + np.abs(x), high - np.abs(x)))
        return np.where((x < low) | (x > high) | (np.isfinite(spread) & self.chance(0.2)), inside, x)


def _root(target: Target, exponent: Array | float, signed: bool = True) -> Target:
    """The target of u, from that of u to this power."""
    level = np.abs(target.level) ** (1 / exponent)
    odd = signed and exponent % 2 == 1
    return Target(target.size ** (1 / exponent), np.copysign(level, target.level) if odd else level, target.is_angle)
