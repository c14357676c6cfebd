"""The constraints of a request: reading them, and saying how they stand at the end of a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from service.arrays import Array
from service.errors import RequestError, shorten
from service.formula.texts import Text
from service.kernels.evaluator import Evaluator
from service.kernels.faults import find_fault
from service.limits import enforce
from service.problem.bounds import Bounds
from service.problem.constraints import Constraints, Outcome

MAX_NAMED = 5


def texts(sources: Sequence[str]) -> list[Text]:
    enforce("max_constraints", len(sources), "/constraints", "Write many of one form as one of arrays: A @ x <= b.")
    return [Text(source, f"/constraints/{index}", "relation") for index, source in enumerate(sources)]


def read(evaluator: Evaluator, sources: Sequence[str]) -> Constraints | None:
    return Constraints(evaluator, [text.pointer for text in texts(sources)]) if sources else None


def check_defined(constraints: Constraints, x: Array, pointer: str) -> None:
    """A start need not meet the constraints, but they must have values there."""
    undefined = ~np.isfinite(constraints.values(x))
    if undefined.any():
        node = constraints.nodes[
            np.searchsorted(np.cumsum([n.size for n in constraints.nodes]), undefined.argmax() + 1)
        ]
        fault = find_fault(constraints.evaluator, x, node)
        detail = f"At this point, {fault.description}. Choose another in {pointer[1:]}."
        raise RequestError("overflow" if fault.overflow else "undefined", detail, fault.pointer, fault.position)


def as_json(constraints: Constraints, x: Array, outcome: Outcome | None, sign: int) -> list[dict[str, Any]]:
    """Multipliers are null unless the run converged."""
    rows = constraints.values(x)
    active = outcome.active if outcome else rows == 0
    known = outcome.multipliers if outcome else None
    multipliers = np.full(len(rows), np.nan) if known is None else sign * known
    return [
        {"active": each.active[()], "slack": each.slack[()], "multiplier": each.multiplier[()]}
        for each in constraints.standings(rows, active, multipliers)
    ]


def conflict(constraints: Constraints, sources: Sequence[str], bounds: Bounds, x: Array, outcome: Outcome) -> str:
    """A sentence that names the constraints which the nearest point still breaks."""
    broken = constraints.owners(outcome.unmet)
    names = [f"{index} ({shorten(sources[index], 50)})" for index in broken[:MAX_NAMED]]
    names += [f"{len(broken) - MAX_NAMED:,} more"] * (len(broken) > MAX_NAMED)
    within = " within the bounds" * bool(((x <= bounds.low) | (x >= bounds.high)).any())
    if len(names) == 1:
        return f"Constraint {names[0]} could not be met{within}."
    return f"Constraints {', '.join(names[:-1])} and {names[-1]} could not be met together{within}."
