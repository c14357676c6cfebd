"""A formula as nodes, and the graphs that tell whether a point lies on one of its corners or singular points."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from service.arrays import EPSILON
from service.formula import differentiate
from service.formula.differentiate import Forward, RoundingBound
from service.formula.graph import Node
from service.formula.structure import broadcast, total


@dataclass(frozen=True)
class Expression:
    root: Node
    variables: Sequence[Node]
    directions: Sequence[Node]  # for each variable, the input that holds its part of a direction
    guarded: bool

    @functools.cached_property
    def corners(self) -> list[Node]:
        return differentiate.trouble_spots(self.root, self.variables, "corner")

    def gradient(self) -> list[Node]:
        return differentiate.gradient(self.root, self.variables, self.guarded)

    def slopes(self, nodes: Sequence[Node]) -> list[Node]:
        """Their derivatives along the direction."""
        return Forward(dict(zip(self.variables, self.directions, strict=True)), self.guarded).of(nodes)

    def rounding_errors(self, nodes: Sequence[Node]) -> list[Node]:
        return [EPSILON * bound for bound in RoundingBound([*self.variables, *self.directions]).of(nodes)]

    @functools.cached_property
    def singular_points(self) -> list[Node]:
        return differentiate.trouble_spots(self.root, self.variables, "singular")

    def trouble_met(self) -> Node:
        return self.corners_met() + self.singular_points_met()

    def trouble_within_reach(self) -> Node:
        """Corners and singular points that a step as long as the direction would meet."""
        spots = self.corners + self.singular_points
        pairs = zip(spots, self.slopes(spots), strict=True)
        return self._count([slope.call("abs").call("ge", spot.call("abs")) for spot, slope in pairs])

    def corners_met(self) -> Node:
        return self._count([spot.call("eq", 0) for spot in self.corners])

    def singular_points_met(self) -> Node:
        return self._count([spot.call("eq", 0) for spot in self.singular_points])

    def corners_unresolved(self) -> Node:
        """Corners that the direction leaves, though rounding still puts the point on them."""
        slopes = self.slopes(self.corners)
        triples = zip(self.corners, slopes, self.rounding_errors(slopes), strict=True)
        return self._count([spot.call("eq", 0) * slope.call("abs").call("gt", error) for spot, slope, error in triples])

    def touching_corners(self) -> list[Node]:
        """Shaped like the gradient: NaN for each number that a corner at this point depends on."""
        graph = self.root.graph
        nan = graph.apply("div", graph.constant(0), graph.constant(0))
        seeds = {spot: broadcast(spot.call("eq", 0).call("where", nan, 0), spot.shape) for spot in self.corners}
        if not seeds:
            return [broadcast(graph.constant(0), node.shape) for node in self.variables]
        return differentiate.pull_back(seeds, self.variables)

    def _count(self, hits: list[Node]) -> Node:
        return functools.reduce(Node.__add__, map(total, hits), self.root.graph.constant(0))


class Quantities(NamedTuple):
    """Nodes to evaluate, which can be built in the formula's own graph or in an exact one."""

    name: str
    build: Callable[[Expression], list[Node]]


TROUBLE = Quantities("trouble", lambda f: [f.trouble_met()])
