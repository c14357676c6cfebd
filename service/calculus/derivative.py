"""Derivatives of any order of a function of one number, at many points."""

import functools
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.calculus import sides
from service.calculus.care import Found, settle
from service.calculus.expression import Expression, Quantities
from service.calculus.function import Function, function_of
from service.calculus.sides import Outcome
from service.formula.differentiate import Forward
from service.formula.graph import Node
from service.kernels.central import differences
from service.kernels.evaluator import Evaluator

POINTS_PER_LADDER = 1000
# Bounds and limits hold several copies of their points' results.
POINTS_PER_BLOCK = 100_000


@dataclass
class Derivatives:
    orders: Array  # (order, point), with the value as order 0; NaN where there is none
    outcomes: Array | None = None  # the same shape; None if nothing needed care


def tower(root: Node, variable: Node, order: int, guarded: bool = False) -> list[Node]:
    """The formula and its derivatives up to `order`."""
    forward = Forward({variable: variable.graph.constant(1)}, guarded)
    nodes = [root]
    for _ in range(order):
        nodes += forward.of(nodes[-1:])
    return nodes


def _tower(f: Expression, order: int) -> list[Node]:
    return tower(f.root, f.variables[0], order, f.guarded)


def exact_derivatives(evaluator: Evaluator, at: Array, order: int) -> Derivatives:
    function = function_of(evaluator, evaluator.compiled.root)
    quantities = Quantities(f"order {order}", lambda f: _tower(f, order) + ([f.corners_met()] if f.corners else []))
    found = Derivatives(np.empty((order + 1, len(at))))
    for block in (slice(start, start + POINTS_PER_BLOCK) for start in range(0, len(at), POINTS_PER_BLOCK)):
        x = at[None, block]
        flat, sure = function.plain(quantities, x)
        orders, corners = flat[: order + 1], flat[order + 1 :].sum(axis=0) > 0
        if (outcomes := settle(function, x, orders, sure, corners, functools.partial(_careful, order))) is not None:
            if found.outcomes is None:
                found.outcomes = np.zeros(found.orders.shape, np.int8)
            found.outcomes[:, block] = outcomes
        found.orders[:, block] = orders
    return found


def _careful(order: int, function: Function, x: Array) -> Found:
    quantities = Quantities(f"order {order} and trouble", lambda f: [*_tower(f, order), f.trouble_met()])
    flat = function.evaluate(quantities, x)
    orders, outcomes = flat[:-1], np.zeros((order + 1, x.shape[1]), int)
    troubled = np.flatnonzero(np.isfinite(orders[0]) & (flat[-1] > 0))
    for start in range(0, len(troubled), POINTS_PER_LADDER):
        part = troubled[start : start + POINTS_PER_LADDER]
        orders[:, part], outcomes[:, part] = _from_sides(function, x[:, part], orders[:, part])
    return Found(orders, outcomes)


def _from_sides(function: Function, x: Array, orders: Array) -> Found:
    order = len(orders) - 1
    ladder = sides.climb(function, Quantities(f"order {order} alone", lambda f: _tower(f, order)), x, np.ones_like(x))
    below = ladder.limit(0)
    inside = below.defined
    outcomes = np.zeros(orders.shape, int)
    for k in range(1, order + 1):
        found = ladder.limit(k)
        value, outcome = sides.join(found, inside, orders[k])
        # A jump in a derivative is a corner of the function.
        broken = sides.continuity(below, inside, orders[k - 1], Outcome.JUMP if k == 1 else Outcome.CORNER)
        outcome = np.where(broken, broken, outcome)
        outcomes[k] = np.where(outcomes[k - 1], outcomes[k - 1], outcome)
        orders[k] = np.where(outcomes[k], np.nan, value)
        below = found
    return Found(orders, outcomes)


def central_derivatives(evaluator: Evaluator, at: Array, order: int, h: float) -> Derivatives:
    """Each further order applies the same difference again. Only the first and the last are computed."""

    def of_order(k: int, x: Array) -> Array:
        return differences(lambda shifted: of_order(k - 1, shifted), x, h)[0] if k else evaluator.value(x)

    computed = {k: of_order(k, at[None]) for k in {0, 1, order}}
    orders = np.array([computed.get(k, computed[0]) for k in range(order + 1)])
    missing = ~(np.isfinite(orders) & np.isfinite(orders[0]))
    orders[missing] = np.nan
    return Derivatives(orders, Outcome.UNDETERMINED * missing)
