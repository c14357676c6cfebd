"""Derivatives of any order of a function of one number, at many points."""

import math
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.calculus import sides, spots
from service.calculus.sides import Outcome
from service.formula.differentiate import Forward
from service.formula.graph import Node
from service.kernels.central import differences
from service.kernels.objective import Objective

POINTS_PER_LADDER = 1000


@dataclass
class Derivatives:
    orders: Array  # (order, point), with the value as order 0; NaN where there is none
    outcomes: Array | None = None  # the same shape; None if nothing needed care


def tower(objective: Objective, order: int) -> list[Node]:
    """The formula and its derivatives up to `order`."""
    (variable,) = objective.compiled.variables
    forward = Forward({variable: variable.graph.constant(1)}, objective.guarded)
    nodes = [objective.root]
    for _ in range(order):
        nodes += forward.of(nodes[-1:])
    return nodes


def exact_derivatives(objective: Objective, at: Array, order: int) -> Derivatives:
    def outputs() -> list[Node]:
        return tower(objective, order) + ([spots.corners_met(objective)] if objective.has_corners else [])

    flat = objective.routine(f"order {order}", outputs)(at[None])
    orders, corners = flat[: order + 1], flat[order + 1 :]
    if math.isfinite(orders.sum()) and not corners.any():
        return Derivatives(orders)
    on_corner = corners.sum(axis=0) > 0
    doubtful = np.flatnonzero(np.isfinite(orders[0]) & (on_corner | ~np.isfinite(orders).all(axis=0)))
    outcomes = np.zeros(orders.shape, int)
    if doubtful.size:
        guarded = objective.with_guard()
        routine = guarded.routine(
            f"order {order}", lambda: [*tower(guarded, order), spots.singular_points_met(guarded)]
        )
        flat = routine(at[None, doubtful])
        orders[1:, doubtful] = flat[1:-1]
        outcomes[:, doubtful] = np.where(
            np.isinf(flat[:-1]), Outcome.INFINITE, Outcome.UNDETERMINED * np.isnan(flat[:-1])
        )
        troubled = doubtful[on_corner[doubtful] | (flat[-1] > 0)]
        for start in range(0, len(troubled), POINTS_PER_LADDER):
            part = troubled[start : start + POINTS_PER_LADDER]
            orders[:, part], outcomes[:, part] = _from_sides(guarded, at[part], orders[:, part])
    orders[~(np.isfinite(orders) & np.isfinite(orders[0]))] = np.nan
    return Derivatives(orders, outcomes)


def _from_sides(guarded: Objective, at: Array, orders: Array) -> tuple[Array, Array]:
    order = len(orders) - 1
    ladder = sides.climb(guarded, f"order {order}", lambda: tower(guarded, order), at[None], np.ones((1, len(at))))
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
    return orders, outcomes


def central_derivatives(objective: Objective, at: Array, order: int, h: float) -> Derivatives:
    """Each further order applies the same difference again. Only the first and the last are computed."""

    def of_order(k: int, x: Array) -> Array:
        return differences(lambda shifted: of_order(k - 1, shifted), x, h)[0] if k else objective.value(x)

    computed = {k: of_order(k, at[None]) for k in {0, 1, order}}
    orders = np.array([computed.get(k, computed[0]) for k in range(order + 1)])
    missing = ~(np.isfinite(orders) & np.isfinite(orders[0]))
    orders[missing] = np.nan
    return Derivatives(orders, Outcome.UNDETERMINED * missing)
