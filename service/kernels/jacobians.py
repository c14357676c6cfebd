"""Sparse Jacobians of array formulas, by carrying a matrix through the graph.

A batch of directions costs the work of a value for each variable, which is too much for thousands of them. Here
each node has a matrix with a row for each of its elements, and the cost follows the entries that are not zero.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from service import budget
from service.arrays import Array
from service.formula.differentiate import depending_on
from service.formula.graph import Node, walk
from service.formula.operations import OPERATIONS
from service.formula.structure import STRUCTURES, kept_shape
from service.kernels.evaluator import Evaluator
from service.limits import enforce

# Each element of these is one element of the argument, or 0.
_MOVES = frozenset(["index", "reshape", "transpose", "broadcast", "scatter", "take"])
_REMEDY = "Use fewer variables, or couple fewer of them."

Sparse = Any


class SparseJacobian:
    def __init__(self, evaluator: Evaluator, key: Hashable, outputs: Sequence[Node], variables: Sequence[Node]):
        """`variables` are the first of the evaluator's, and `key` names the outputs."""
        order = walk(outputs)
        varying = depending_on(order, variables)
        self._outputs, self._variables = outputs, variables
        self._size = sum(node.size for node in variables)
        # For each node, its varying arguments, each with the nodes whose values the chain rule needs.
        self._terms = {
            node: [
                (position, factors)
                for position, arg in enumerate(node.args)
                if arg in varying and (factors := _factors(node, position)) is not None
            ]
            for node in order
            if node.args and node in varying
        }
        self._last_reader = {arg: node for node in self._terms for arg in node.args if arg not in outputs}
        needed = [factor for terms in self._terms.values() for _, factors in terms for factor in factors]
        self._needed = list(dict.fromkeys([outputs[0].graph.constant(0), *needed]))
        self._routine = evaluator.routine(("factors", key), lambda: self._needed)

    def __call__(self, x: Array) -> Sparse:
        parts = np.split(self._routine(x), np.cumsum([node.size for node in self._needed[:-1]], dtype=int))
        values = {node: part.reshape(node.shape) for node, part in zip(self._needed, parts, strict=True)}
        matrices, start = {}, 0
        for node in self._variables:
            matrices[node] = sparse.eye_array(node.size, self._size, k=start, format="csr")
            start += node.size
        for node, terms in self._terms.items():
            budget.check()
            for position, factors in terms:
                if (incoming := matrices.get(node.args[position])) is not None:
                    term = _carry(node, position, [values[factor] for factor in factors], incoming)
                    matrices[node] = matrices[node] + term if node in matrices else term
            for arg in node.args:
                if self._last_reader.get(arg) is node:
                    matrices.pop(arg, None)
        rows = [
            matrices[node] if node in matrices else sparse.csr_array((node.size, self._size)) for node in self._outputs
        ]
        enforce("max_matrix_entries", sum(part.nnz for part in rows), "/function", _REMEDY)
        return sparse.vstack(rows, format="csr")


def _factors(node: Node, position: int) -> list[Node] | None:
    """None if the node counts as constant in that argument."""
    if node.op in OPERATIONS:
        rule = OPERATIONS[node.op].partials[position]
        return rule and [node.graph.lift(rule(node, *node.args))]
    row = STRUCTURES[node.op]
    if row.weights:
        return [row.weights(node, node.args[position])]
    return [*node.args[:position], *node.args[position + 1 :]] if row.transposes else None


def _carry(node: Node, position: int, factors: list[Array], incoming: Sparse) -> Sparse:
    """The part of a node's matrix that comes through one argument."""
    arg = node.args[position]
    if node.op in OPERATIONS:
        if arg.size == node.size and not factors[0].shape and factors[0]:
            return incoming if factors[0] == 1 else incoming * float(factors[0])
        return _combine(node.size, _positions(node), _positions(arg), factors[0], incoming)
    row = STRUCTURES[node.op]
    if node.op == "sum" or row.weights:
        targets = _positions(node).reshape(kept_shape(arg.shape, node.param))
        return _combine(node.size, targets, _positions(arg), factors[0] if factors else np.ones(()), incoming)
    if node.op in _MOVES:
        indices = [factor.astype(int) for factor in factors]
        kernel = row.kernel(node, *[False] * len(node.args))
        sources = np.asarray(kernel(_positions(arg) + 1.0, *indices)).astype(int)
        return _combine(node.size, _positions(node), sources - 1, 1.0 * (sources > 0), incoming)
    if node.op == "accumulate":
        targets = _positions(node)[tuple(factor.astype(int) for factor in factors)]
        return _combine(node.size, targets, _positions(arg), np.ones(()), incoming)
    columns = np.flatnonzero(np.bincount(incoming.indices))
    enforce("max_matrix_entries", node.size * len(columns), "/function", _REMEDY)
    block = incoming[:, columns]
    if node.op == "matmul" and len(arg.shape) == 1 and block.nnz <= 2 * arg.size:
        product = (factors[0] if position else factors[0].T).reshape(node.size, arg.size) @ block
    else:
        enforce("max_matrix_entries", arg.size * len(columns), "/function", _REMEDY)
        kernel = row.kernel(node, *(index == position for index in range(len(node.args))))
        batch = block.toarray().reshape(*arg.shape, len(columns))
        product = kernel(*factors[:position], batch, *factors[position:]).reshape(node.size, len(columns))
    filled = product != 0
    starts = np.append(0, np.cumsum(filled.sum(axis=1)))
    parts = product[filled], np.broadcast_to(columns, filled.shape)[filled], starts
    return sparse.csr_array(parts, shape=(node.size, incoming.shape[1]))


def _positions(node: Node) -> Array:
    return np.arange(node.size).reshape(node.shape)


def _combine(size: int, targets: Array, sources: Array, weights: Array, incoming: Sparse) -> Sparse:
    """Add each source row, times its weight, to its target row. A weight of 0 beats infinity and NaN."""
    targets, sources, weights = np.broadcast_arrays(targets, sources, weights)
    used = weights != 0
    sources = sources[used]
    enforce("max_matrix_entries", int(np.diff(incoming.indptr)[sources].sum()), "/function", _REMEDY)
    return sparse.csr_array((weights[used], (targets[used], sources)), shape=(size, incoming.shape[0])) @ incoming
