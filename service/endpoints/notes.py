"""Notes on points where a value or a derivative is missing."""

import numpy as np

from service.arrays import EPSILON, Array
from service.calculus.sides import Outcome
from service.endpoints.answers import Answer
from service.errors import shorten
from service.kernels.objective import Objective

MAX_NOTES = 1000
# Naming the sub-expression takes an evaluation of its own.
MAX_DIAGNOSED = 20
MAX_LABELS = 5

_REASONS = {
    Outcome.CORNER: "does not exist: the slope differs on the two sides of a corner",
    Outcome.JUMP: "does not exist: the function jumps",
    Outcome.INFINITE: "is infinite, or too large for a float",
    Outcome.UNDETERMINED: "could not be determined",
}


def missing_notes(objective: Objective, x: Array, values: Array, outcomes: Array, many: bool) -> list[Answer]:
    """`outcomes` has a row for each of the point's numbers."""
    notes: list[Answer] = []
    points = np.flatnonzero(np.isnan(values) | outcomes.any(axis=0)).tolist()
    for point in points[:MAX_NOTES]:
        index = {"index": point} if many else {}
        if np.isnan(values[point]):
            fault = objective.fault(x[:, point]) if len(notes) < MAX_DIAGNOSED else None
            code = "overflow" if fault and fault.overflow else "undefined"
            detail = f"At this point, {fault.description}." if fault else "The function has no finite value here."
            notes.append({"code": code, "detail": detail, **index})
            continue
        for outcome, reason in _REASONS.items():
            if rows := np.flatnonzero(outcomes[:, point] == outcome).tolist():
                labels = [shorten(objective.compiled.layout.label(row)) for row in rows[:MAX_LABELS]]
                named = ", ".join(labels) + (f" and {len(rows) - len(labels)} more" if rows[MAX_LABELS:] else "")
                notes.append({"code": outcome.name.lower(), "detail": f"The derivative by {named} {reason}.", **index})
    if points[MAX_NOTES:]:
        detail = f"{len(points) - MAX_NOTES:,} more points have a null."
        if (outcomes[:, points[MAX_NOTES:]] == Outcome.UNDETERMINED).any():
            detail += " Points that need more digits than a float has are slow, so send fewer at once."
        notes.append({"code": "more_notes", "detail": detail})
    return notes


def rounding_notes(values: Array, derivatives: Array, x: Array, h: float, order: int) -> list[Answer]:
    """Differences are run as asked, but the caller should know when rounding has swamped them."""
    blur = EPSILON * np.abs(values) / np.float64(h) ** order
    swamped = (blur > 1e-3 * np.abs(derivatives).max(axis=0)) & (blur > 1e-3 * np.abs(values))
    if not swamped.any() and not (np.abs(x) * EPSILON > 1e-3 * h).any():
        return []
    detail = "With this h, rounding spoils the difference in its first three digits. Raise h, or use method exact."
    return [{"code": "rounding", "detail": detail}]
