"""Graphs that tell whether a point lies on a corner or a singular point of the formula."""

import functools

from service.formula.differentiate import pull_back
from service.formula.graph import Node
from service.formula.structure import broadcast, total
from service.kernels.objective import Objective


def _count(objective: Objective, hits: list[Node]) -> Node:
    return functools.reduce(Node.__add__, map(total, hits), objective.root.graph.constant(0))


def corners_met(objective: Objective) -> Node:
    return _count(objective, [spot.call("eq", 0) for spot in objective.trouble_spots("corner")])


def singular_points_met(objective: Objective) -> Node:
    return _count(objective, [spot.call("eq", 0) for spot in objective.trouble_spots("singular")])


def corners_unresolved(objective: Objective) -> Node:
    """Corners that the direction leaves, though rounding still puts the point on them."""
    spots = objective.trouble_spots("corner")
    slopes = objective.along_direction().of(spots)
    hits = [spot.call("eq", 0) * slope.call("ne", 0) for spot, slope in zip(spots, slopes, strict=True)]
    return _count(objective, hits)


def touching_corners(objective: Objective) -> list[Node]:
    """Shaped like the gradient: NaN for each number that a corner at this point depends on."""
    graph = objective.root.graph
    nan = graph.apply("div", graph.constant(0), graph.constant(0))
    seeds = {
        spot: broadcast(spot.call("eq", 0).call("where", nan, 0), spot.shape)
        for spot in objective.trouble_spots("corner")
    }
    if not seeds:
        return [broadcast(graph.constant(0), node.shape) for node in objective.compiled.variables]
    return pull_back(seeds, objective.compiled.variables)
