"""The messages and notes of a fit."""

import numpy as np

from service.arrays import Array
from service.endpoints.answers import Answer
from service.endpoints.fit_table import listed
from service.fitting.estimates import Estimates
from service.verdict.endings import Ending

EXTREME = 1e280

_RUNS = "The residuals lie in long runs, so the model misses a pattern in the data, and the errors are too small."
_OUT_OF_RANGE = (
    "At the end of the range of a float: {}. If a predictor lies far from 0, centre it: write (t - 2000) in place of t."
)
_NO_BEST = "The fit keeps improving as some parameters grow or vanish, so the data give it no finite best."
_MESSAGES = {
    "converged": "Reached the best fit that the search found.",
    "max_steps": f"The fit did not come to rest. {_NO_BEST} Simplify the model, or add bounds.",
    "diverged": "The fit improves without limit, so there is no estimate. Check the formula's signs, or add bounds.",
    "undefined": "The formula or its slope has no finite value on these rows. Check them for zeros and negatives.",
    "infeasible": "No parameters were found that meet the constraints; these are the nearest. Check or relax them.",
    "time_limit": "Time ran out; this is the best fit so far. To go on, send its parameters as start.",
    "stalled": "This cannot be shown to be a best fit: the data may not determine every parameter. "
    "Simplify the model, or add bounds.",
    Ending.RAN_OFF: f"{_NO_BEST} Simplify the model, or add bounds.",
    Ending.IMPRECISE: Ending.IMPRECISE.message(maximize=False),
    Ending.AT_EDGE: "The best values lie at the edge of the formula's domain. Add bounds to keep just inside it.",
}


def message(ending: Ending, searched: bool) -> str:
    if ending.status == "converged" and not searched:
        return "Reached the best fit near the start."
    return _MESSAGES.get(ending) or _MESSAGES.get(ending.status) or _MESSAGES["stalled"]


def note(code: str, detail: str) -> Answer:
    return {"code": code, "detail": detail}


def dropped_note(rows: list[int]) -> list[Answer]:
    if not rows:
        return []
    which = f"row{'s' * (len(rows) > 1)} {listed(map(str, rows))}"
    return [note("dropped_rows", f"Rows with a gap were left out: {which} (counting from 0).")]


def cautions(estimates: Estimates, labels: list[str]) -> list[list[Answer]]:
    """For each fit, why it is doubtful."""
    notes: list[list[Answer]] = [[] for _ in estimates.endings]
    sound, names = np.isfinite(estimates.values), np.array(labels)

    def add(code: str, applies: Array | np.bool, detail: str, parameters: Array | None = None) -> None:
        for fit in np.flatnonzero(applies & sound).tolist():
            notes[fit].append(
                note(code, detail if parameters is None else detail.format(listed(names[parameters[fit]])))
            )

    stopped = np.array([ending.status != "converged" for ending in estimates.endings])
    add("not_converged", stopped, "The statistics are those of the last point, not of a best fit.")
    undetermined, on_bound = estimates.covariance.undetermined, estimates.on_bound()
    add(
        "undetermined", undetermined.any(axis=1), "The data cannot pin down {}: other values fit as well.", undetermined
    )
    add("on_bound", on_bound.any(axis=1), "On a bound: {}. The standard errors take no account of it.", on_bound)
    sizes = np.abs(estimates.x.T)
    extreme = (sizes > EXTREME) | ((sizes < 1 / EXTREME) & (sizes > 0))
    add("out_of_range", stopped & extreme.any(axis=1), _OUT_OF_RANGE, extreme)
    add("no_freedom", np.isnan(estimates.scatter), "Standard errors need more rows than parameters.")
    if estimates.is_least_squares:
        constant = estimates.like_constant()
        add("poor_fit", constant, "The model fits no better than a constant.")
        add("poor_fit", estimates.in_runs() & ~constant, _RUNS)
    has_rival, rivals = estimates.rivals()
    for fit in np.flatnonzero(has_rival & sound).tolist():
        values = listed([f"{label} = {value:.4g}" for label, value in zip(labels, rivals[:, fit], strict=True)])
        notes[fit].append(note("other_fits", f"Different parameters fit nearly as well: {values}."))
    return notes
