"""The statistics of a function that its author wrote as a sum of squares, from s²(JᵀJ)⁻¹."""

from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.fitting import covariance
from service.formula.differentiate import depending_on
from service.formula.graph import Node, walk
from service.formula.structure import broadcast
from service.kernels.objective import Objective


@dataclass
class Fit:
    standard_errors: Array
    correlations: Array
    degrees_of_freedom: int
    undetermined: Array
    penalised: bool


def statistics(objective: Objective, x: Array, fixed: Array) -> Fit | None:
    """None where the residuals have no finite derivatives. `x` cannot move along the rows of `fixed`."""
    _, residuals, jacobian = objective.residuals(x)
    if not (np.isfinite(jacobian).all() and np.isfinite(residuals).all()):
        return None
    terms = objective.plain.residual_nodes()
    varying = depending_on(walk(terms), objective.compiled.variables)
    penalties = np.repeat(_penalties(objective, terms, varying), [term.size for term in terms])
    weighted = objective.plain.routine("has weight", lambda: _have_weight(terms, varying))(x) != 0
    observations = residuals[weighted & ~penalties]
    unscaled = covariance.from_jacobian(jacobian.T[None], fixed)
    freedom = len(observations) - int(unscaled.rank[0])
    scatter = np.sqrt(observations @ observations / freedom) if freedom > 0 else np.nan
    errors = unscaled.times(np.array([scatter])).errors
    return Fit(errors[0], unscaled.correlations[0], freedom, unscaled.undetermined[0], bool(penalties.any()))


def _penalties(objective: Objective, terms: list[Node], varying: set[Node]) -> list[bool]:
    """Which terms compare the variables with nothing that was measured."""
    order = walk(terms)
    reading = depending_on(order, [node for node in objective.compiled.data if node.shape])
    offset = {node for node in order if node.op in ("add", "sub") and not varying.issuperset(node.args)}
    shifted = depending_on(order, offset)
    at_zero = objective.plain.routine("terms", lambda: terms)(np.zeros(objective.size))
    vanishing = ~np.logical_or.reduceat(at_zero != 0, np.cumsum([0, *(term.size for term in terms[:-1])]))
    has_table = not reading.isdisjoint(terms)
    found = [
        (has_table and term not in reading) or (vanishes and term not in shifted)
        for term, vanishes in zip(terms, vanishing.tolist(), strict=True)
    ]
    return [False] * len(terms) if all(found) else found


def _have_weight(terms: list[Node], varying: set[Node]) -> list[Node]:
    """For each term, 0 where a constant factor of all of it is 0: such a row is no observation."""
    factors: dict[Node, set[Node]] = {}
    for node in walk(terms):
        found = [factors[arg] for arg in node.args]
        if node.op == "mul":
            factors[node] = found[0] | found[1]
        elif node.op in ("add", "sub"):
            factors[node] = {factor for factor in found[0] & found[1] if factor.shape}
        elif node.op in ("div", "neg", "broadcast"):
            factors[node] = found[0]
        elif node.op == "where" and node.args[2].equals(0) and node.args[0] not in varying:
            factors[node] = found[1] | {node.args[0]}
        else:
            factors[node] = set() if node in varying else {node}
    masks = []
    for term in terms:
        mask = term.graph.constant(1)
        for factor in factors[term]:
            mask = mask * factor.call("ne", 0)
        masks.append(broadcast(mask, term.shape))
    return masks
