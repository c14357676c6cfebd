"""From batches of estimates to the result of /fit, with its JSON."""

import functools
import itertools
from collections import Counter
from typing import Any

import numpy as np

from service.arrays import Array
from service.endpoints import constraints
from service.endpoints.answers import Answer
from service.endpoints.fit_notes import cautions, dropped_note, message, note
from service.endpoints.fit_prediction import NewRows, predict
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_result import Batch, FitResult, Group
from service.endpoints.fit_table import Data, listed
from service.errors import pointer_to
from service.fitting import engine
from service.fitting.estimates import Estimates
from service.formula.layout import Layout
from service.limits import enforce
from service.verdict.endings import Ending

_NO_ROWS = "This group has fewer complete rows than the model has parameters, so it was not fitted."


def write_result(
    request: FitRequest, data: Data, layout: Layout, batches: list[Batch], new: NewRows | None
) -> FitResult:
    writer = _Writer(request, data, layout, new)
    found = {place: group for batch in batches for place, group in writer.groups(batch).items()}
    groups = [found[place] for place in sorted(found)]
    if request.by:
        answers = [found[p].answer if p in found else writer.empty(p) for p in range(len(data.labels))]
        answer = writer.summary(answers, batches)
    else:
        answer = groups[0].answer
        answer["notes"] += data.table.notes
    return FitResult(request, data, layout, groups, answer)


def _records(fields: dict[str, list[Any]]) -> list[Answer]:
    """From a list for each key to an object for each place. Filling in copies is twice as fast as zipping."""
    blank = dict.fromkeys(fields)
    records = [blank.copy() for _ in next(iter(fields.values()))]
    for key, values in fields.items():
        for record, value in zip(records, values, strict=True):
            record[key] = value
    return records


class _Writer:
    """Writes a batch's answers field by field, since converting whole arrays is many times faster."""

    def __init__(self, request: FitRequest, data: Data, layout: Layout, new: NewRows | None):
        self.request, self.data, self.layout, self.new = request, data, layout, new
        self.labels, self.columns = layout.labels(), [data.sources[name] for name in data.columns]
        self.dropped: dict[int, list[int]] = {}
        for row in np.flatnonzero(~data.complete).tolist():
            self.dropped.setdefault(int(data.groups[row]), []).append(row)
        self.fitted, self.residuals = np.full((2, len(data.complete)), np.nan)

    def by_name(self, array: Array) -> list[Answer]:
        """From (fit, parameter, ...)."""
        layout, (count, _, *ends) = self.layout, array.shape
        pairs = zip(layout.slices, layout.shapes, strict=True)
        parts = [array[:, part].reshape(count, *shape, *ends).tolist() for part, shape in pairs]
        return _records(dict(zip(layout.names, parts, strict=True)))

    def groups(self, batch: Batch) -> dict[int, Group]:
        estimates, places, count = batch.estimates, batch.groups.tolist(), len(batch.groups)
        dropped = [self.dropped.get(place, []) for place in places]
        names = [self.data.labels[place] for place in places] if self.request.by else [None]
        usual = message(Ending.MINIMUM, self.request.search)
        messages = [usual if end is Ending.MINIMUM else message(end, self.request.search) for end in estimates.endings]
        undetermined: list[list[str]] = [[] for _ in places]
        for fit, parameter in np.argwhere(estimates.covariance.undetermined).tolist():
            undetermined[fit].append(self.labels[parameter])
        fields: dict[str, list[Any]] = {"group": names} if self.request.by else {}
        fields |= {
            "status": [ending.status for ending in estimates.endings],
            "message": messages,
            "notes": [a + dropped_note(b) for a, b in zip(cautions(estimates, self.labels), dropped, strict=True)],
            "parameters": self.by_name(np.where(np.isfinite(estimates.values), estimates.x, np.nan).T),
            "standard_errors": self.by_name(estimates.errors),
            "intervals": self.by_name(batch.intervals),
            "variables": [self.labels] * count,
            "covariance": estimates.covariance.matrix.tolist(),
            "undetermined": undetermined,
            "columns": [self.columns] * count,
            "rows": estimates.rows.tolist(),
            "dropped_rows": dropped,
            "degrees_of_freedom": estimates.freedom.tolist(),
        }
        fields |= {name: values.tolist() for name, values in estimates.goodness().items()}
        fields |= self.extras(batch, names, fields["notes"])
        groups = map(Group, names, fields["status"], _records(fields), [batch] * count, range(count))
        return dict(zip(places, groups, strict=True))

    def extras(self, batch: Batch, names: list[Any], notes: list[list[Answer]]) -> dict[str, list[Any]]:
        request, estimates, fields = self.request, batch.estimates, {}
        if estimates.method.robust:
            fields["outliers"] = [
                rows[mask].tolist() for rows, mask in zip(batch.rows.T, estimates.outliers().T, strict=True)
            ]
        if request.constraints:
            fields["constraints"] = [self.constraints(estimates, fit, notes[fit]) for fit in range(len(names))]
        if request.derived:
            fields["derived"] = _records({name: self.derived(estimates, name) for name in request.derived})
        if self.new:
            fields["prediction"] = self.predictions(estimates, self.new, names, notes)
        if "residuals" in request.include:
            self.fitted[batch.rows], self.residuals[batch.rows] = batch.fitted, estimates.stack.observed - batch.fitted
            own = [self.members[place] for place in batch.groups.tolist()]
            fields |= {
                "fitted": [self.fitted[rows] for rows in own],
                "residuals": [self.residuals[rows] for rows in own],
            }
        if batch.profiles is not None:
            fields["profile_intervals"] = self.by_name(batch.profiles)
        elif "profile" in request.include:
            for own_notes in notes:
                own_notes.append(note("no_profile", "Time ran out before the profile intervals were found."))
        return fields

    @functools.cached_property
    def members(self) -> list[Array]:
        """Each group's rows in the table."""
        groups = self.data.groups
        return np.split(groups.argsort(kind="stable"), np.bincount(groups + 1).cumsum())[1:]

    def constraints(self, estimates: Estimates, fit: int, notes: list[Answer]) -> list[Answer]:
        scales, outcome = engine.scales_of(estimates.x[:, fit, None]), estimates.verdicts.outcomes.get(fit)
        problem, x = engine.problem_of(estimates.stack.take(slice(fit, fit + 1)), scales), estimates.x[:, fit] / scales
        assert problem.constraints
        if outcome and estimates.endings[fit].status == "infeasible":
            detail = constraints.conflict(problem.constraints, self.request.constraints, problem.bounds, x, outcome)
            notes.append(note("infeasible", detail))
        elif outcome and (outcome.active & ~problem.constraints.equal).any():
            notes.append(note("on_constraint", "An inequality is active, and the errors take it for an equation."))
        return constraints.as_json(problem.constraints, x, outcome, 1 if estimates.is_least_squares else -1)

    def derived(self, estimates: Estimates, name: str) -> list[Answer]:
        model, pointer = estimates.stack.model, pointer_to("/derived", name)
        (node,) = model.adopt([model.source.outputs[pointer].value])
        count = estimates.stack.count
        enforce("max_answer_size", node.size * count * max(model.size, 4 * len(self.request.derived)), pointer)
        values, errors = estimates.propagate(estimates.stack, node)
        arrays = {"value": values, "standard_error": errors, "interval": estimates.intervals(values, errors)}
        return _records({key: a.reshape(count, *node.shape, *a.shape[2:]).tolist() for key, a in arrays.items()})

    def predictions(
        self, estimates: Estimates, new: NewRows, names: list[Any], notes: list[list[Answer]]
    ) -> list[Answer]:
        found, answers = predict(estimates, new.columns), []
        labels = None if new.labels is None else np.array(list(map(str, new.labels)))
        unknown = np.isnan(found["observation_interval"][..., 0]) & np.isfinite(found["interval"][..., 0])
        for index, name in enumerate(names):
            rows = slice(None) if labels is None else labels == str(name)
            answers.append({key: np.ascontiguousarray(array[index, rows]) for key, array in found.items()})
            if unknown[index, rows].any():
                detail = "An observation_interval needs, in predict, the columns that sigma or weights reads."
                notes[index].append(note("no_observation_interval", detail))
        return answers

    def empty(self, place: int) -> Answer:
        dropped = self.dropped.get(place, [])
        answer: Answer = {"group": self.data.labels[place], "status": "undefined", "message": _NO_ROWS}
        unknown = self.by_name(np.full((1, self.layout.size), np.nan))[0]
        answer |= {"notes": [note("undetermined", _NO_ROWS), *dropped_note(dropped)], "undetermined": self.labels}
        answer |= {"parameters": unknown, "standard_errors": unknown}
        return answer | {"columns": self.columns, "rows": 0, "dropped_rows": dropped}

    def summary(self, answers: list[Answer], batches: list[Batch]) -> Answer:
        """The top level of an answer with groups."""
        dropped = np.flatnonzero(~self.data.complete).tolist()
        failed = [answer for answer in answers if answer["status"] != "converged"]
        codes = Counter([code for answer in answers for code in {found["code"]: 1 for found in answer["notes"]}])
        del codes["dropped_rows"]
        notes = [note(code, f"In {n:,} of {len(answers):,} groups; see their notes.") for code, n in codes.items()]
        top: Answer = {"status": "converged", "message": "Every group reached its best fit."}
        if failed:
            which = listed([str(answer["group"]) for answer in failed], 5)
            top = {
                "status": Counter([answer["status"] for answer in failed]).most_common(1)[0][0],
                "message": f"{len(failed):,} of {len(answers):,} groups did not converge: {which}. See their messages.",
            }
        top |= {"notes": notes + dropped_note(dropped) + self.data.table.notes}
        top |= {"columns": self.columns, "rows": sum([answer["rows"] for answer in answers]), "dropped_rows": dropped}
        if self.request.shared:
            top |= self.joint(batches[0].estimates, [answer for answer in answers if answer["rows"]])
        if self.request.loss == "huber":
            top["outliers"] = sorted([row for answer in answers for row in answer.get("outliers", ())])
        if "residuals" in self.request.include:
            top |= {"fitted": self.fitted, "residuals": self.residuals}
        return top | {"groups": answers}

    def joint(self, estimates: Estimates, answers: list[Answer]) -> Answer:
        """What all groups have in common."""
        first, layout, shared = answers[0], self.layout, np.asarray(estimates.method.shared)
        names = [name for name, part in zip(layout.names, layout.slices, strict=True) if shared[part.start]]
        labels = list(itertools.compress(self.labels, shared))
        keys = [key for key in ("parameters", "standard_errors", "intervals", "profile_intervals") if key in first]
        top = {key: first[key] for key in ("status", "message", "degrees_of_freedom")}
        top |= {key: {name: first[key][name] for name in names} for key in keys}
        top |= {
            "variables": labels,
            "covariance": estimates.covariance[:1].matrix[0][shared][:, shared].tolist(),
            "undetermined": [label for label in first["undetermined"] if label in labels],
        }
        for answer in answers:
            answer.pop("profile_intervals", None)
        if common := [name for name in self.request.derived if estimates.is_shared(pointer_to("/derived", name))]:
            top["derived"] = {name: first["derived"][name] for name in common}
        return top | {name: float(values[0]) for name, values in estimates.goodness(together=True).items()}
