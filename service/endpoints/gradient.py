"""POST /gradient"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.calculus.gradient import central_gradients, exact_gradients
from service.endpoints import notes
from service.endpoints.answers import Answer
from service.endpoints.binding import bind, flatten, gradient_formulas, undefined_at
from service.endpoints.fields import Points
from service.endpoints.requests import GradientRequest
from service.errors import RequestError
from service.formula.layout import Layout
from service.kernels.objective import Objective
from service.limits import NUMBERS_PER_NAME, enforce


@dataclass
class GradientResult:
    """The first axis of each array runs over the points. NaN stands where there is no value or derivative."""

    request: GradientRequest
    objective: Objective
    points: Array
    values: Array
    gradients: Array
    hessians: Array | None
    notes: list[Answer]
    formulas: Answer | None

    @property
    def layout(self) -> Layout:
        return self.objective.compiled.layout

    def as_json(self) -> Answer:
        layout, many = self.layout, self.request.points is not None
        answer = {
            "value": self.values if many else self.values.item(),
            "gradient": self._each_gradient() if many else layout.present(self.gradients[0]),
            "notes": self.notes,
        }
        if self.hessians is not None:
            hessians = np.ascontiguousarray(self.hessians)
            answer["hessian"] = hessians if many else hessians[0]
        if self.hessians is not None or "variables" in self.request.include:
            answer["variables"] = layout.labels()
        if self.formulas:
            answer["formulas"] = self.formulas
        return answer

    def _each_gradient(self) -> object:
        layout, undefined = self.layout, np.isnan(self.values)
        if layout.form != "object" and not undefined.any():
            return layout.present(self.gradients)
        rows = zip(self.gradients, undefined.tolist(), strict=True)
        return [None if gap else layout.present(row) for row, gap in rows]


def _read_points(request: GradientRequest) -> tuple[Points, str]:
    """The points, and the pointer to the first."""
    if request.at is not None and request.points is None:
        return [request.at], "/at"
    if request.at is None and request.points is not None:
        return request.points, "/points/0"
    raise RequestError("at_or_points", "Send either at, with one point, or points, with a list of them.", "/at")


def _stack(layout: Layout, points: Points) -> Array:
    """The points as columns."""
    if isinstance(points, list):
        return np.array([flatten(layout, point, f"/points/{i}") for i, point in enumerate(points)]).T
    return points.T


@contextmanager
def gradient(request: GradientRequest) -> Iterator[GradientResult]:
    points, pointer = _read_points(request)
    many, with_hessian = request.points is not None, "hessian" in request.include
    with bind(request, points[0], pointer) as objective:
        layout = objective.compiled.layout
        enforce("max_values", layout.size * len(points), "/points")
        if "variables" in request.include:
            enforce("max_answer_size", NUMBERS_PER_NAME * layout.size, "/include", "Leave out variables.")
        if with_hessian:
            enforce("max_answer_size", layout.size**2 * len(points), "/include", "Leave out the Hessian.")
        x = _stack(layout, points)
        budget.check()
        if request.method == "exact":
            found, remarks = exact_gradients(objective.evaluator, objective.compiled.root, x, with_hessian), []
        else:
            found = central_gradients(objective, x, with_hessian)
            remarks = notes.rounding_notes(found.values, found.gradients, x, request.h, 1 + with_hessian)
        if found.outcomes is not None:
            if not many and np.isnan(found.values[0]):
                raise undefined_at(objective, x[:, 0], pointer)
            remarks += notes.missing_notes(objective, x, found.values, found.outcomes, many)
        if found.hessians is not None and np.isnan(found.hessians).any():
            detail = "A second derivative that is null does not exist there, or could not be determined."
            remarks.append({"code": "hessian_incomplete", "detail": detail})
        formulas = gradient_formulas(objective) if "formulas" in request.include else None
        # Adding zero turns -0.0 into 0.0.
        values, slopes = found.values + 0.0, found.gradients.T + 0.0
        hessians = None if found.hessians is None else found.hessians.T + 0.0
        yield GradientResult(request, objective, x.T, values, slopes, hessians, remarks, formulas)
