"""A request's constraints as rows, each a number that must be 0, or at most 0."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.formula.differentiate import depending_on
from service.formula.graph import Node, broadcast_shapes, walk
from service.formula.structure import broadcast
from service.formula.texts import Output
from service.kernels.evaluator import Evaluator
from service.limits import enforce

MAX_BATCH_SIZE = 1_000_000


@dataclass(frozen=True)
class Standing:
    """How one constraint stands at a point. Each field has the constraint's shape."""

    active: Array
    slack: Array
    multiplier: Array


@dataclass(frozen=True)
class Outcome:
    """What the verdict found, with an entry for each row."""

    active: Array
    unmet: Array
    multipliers: Array | None  # of the Lagrangian, function + multipliers @ rows; only a minimum has them


class Constraints:
    def __init__(self, evaluator: Evaluator, pointers: Sequence[str]):
        """`pointers` name the relations among the evaluator's texts."""
        self.evaluator = evaluator
        self.pointers = tuple(pointers)
        self._relations = [evaluator.compiled.outputs[pointer] for pointer in pointers]
        self._links = evaluator.compiled.memo(self.pointers, lambda: [_links(each) for each in self._relations])
        self.nodes = [node for links in self._links for node in links]
        self._sizes = [node.size for node in self.nodes]
        self.count = sum(self._sizes)
        enforce("max_constraint_rows", self.count, "/constraints", "Limits on single variables can go in bounds.")
        self.equalities = [operator == "==" for each in self._relations for operator in each.operators]
        self.equal = np.array(self.equalities, bool).repeat(self._sizes)

    @property
    def regular_nodes(self) -> list[Node]:
        """Rows that hold at the same points. An equation r^2 = 0 has no slope at its root, so it is given as r = 0."""
        return [_base(node) if equal else node for node, equal in zip(self.nodes, self.equalities, strict=True)]

    def values(self, x: Array) -> Array:
        """The rows at a point, or at a batch of points."""
        compiled = self.evaluator.compiled
        # With the function first, this is the solver's routine too. For scalars, compiling costs more than running.
        nodes = (compiled.root, *self.nodes) if compiled.all_scalars else tuple(self.nodes)
        return self.evaluator.routine(nodes, lambda: nodes)(x)[len(nodes) - len(self.nodes) :]

    def violation(self, x: Array) -> Array:
        """The largest, at a point or at each of a batch."""
        if x.ndim == 2 and x.shape[1] > 1 and x.shape[1] * self.count > MAX_BATCH_SIZE:
            return np.concatenate([self.violation(half) for half in np.array_split(x, 2, axis=1)])
        return np.asarray(violations(self.values(x).T, self.equal).max(axis=-1))

    def owners(self, rows: Array) -> list[int]:
        """The constraints that the rows of a mask belong to."""
        sizes = [sum(node.size for node in links) for links in self._links]
        return sorted(set(np.repeat(np.arange(len(sizes)), sizes)[rows].tolist()))

    def standings(self, rows: Array, active: Array, multipliers: Array) -> list[Standing]:
        slacks = np.where(active, 0.0, np.where(self.equal, -np.abs(rows), -rows))
        found, start = [], 0
        for relation, links in zip(self._relations, self._links, strict=True):
            part, shape = slice(start, start + len(links) * links[0].size), (len(links), *links[0].shape)
            start = part.stop
            signs = _signs(relation, self.evaluator.compiled.variables)
            slack = slacks[part].reshape(shape).min(axis=0)
            multiplier = (signs @ multipliers[part].reshape(len(links), -1)).reshape(shape[1:])
            found.append(
                Standing(*map(np.asarray, (active[part].reshape(shape).any(axis=0), slack + 0.0, multiplier + 0.0)))
            )
        return found


def violations(rows: Array, equal: Array) -> Array:
    found: Array = np.maximum(rows, 0.0)
    return np.abs(rows, out=found, where=equal)


def _signs(relation: Output, variables: Sequence[Node]) -> Array:
    """How each link's multiplier counts in the constraint's. In a chain only outer sides do, constant ones first."""
    signs = np.array([1.0 if operator == ">=" else -1.0 for operator in relation.operators])
    if len(signs) > 1:
        varying = depending_on(walk(relation.sides), variables)
        left, right = relation.sides[0] in varying, relation.sides[-1] in varying
        signs[1:-1] = 0
        # The outer side of the first link is its left one.
        signs[0] *= 0 if left and not right else -1
        signs[-1] *= 0 if right and not left else 1
    return signs


def _base(node: Node) -> Node:
    while node.op == "abs" or (node.op == "pow" and node.args[1].op == "constant" and node.args[1].param >= 2):
        node = node.args[0]
    return node


def _links(relation: Output) -> list[Node]:
    """A node for each comparison in a chain, all of one shape."""
    shape = functools.reduce(broadcast_shapes, [side.shape for side in relation.sides])
    return [
        broadcast(right - left if operator == ">=" else left - right, shape)
        for operator, (left, right) in zip(relation.operators, itertools.pairwise(relation.sides), strict=True)
    ]
