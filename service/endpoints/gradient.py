"""POST /gradient"""

import numpy as np

from service import budget
from service.arrays import Array
from service.calculus.gradient import gradients
from service.endpoints import notes
from service.endpoints.answers import Answer
from service.endpoints.binding import bind, flatten, gradient_formulas, undefined_at
from service.endpoints.fields import Points
from service.endpoints.requests import GradientRequest
from service.errors import RequestError
from service.formula.layout import Layout
from service.limits import enforce


def read_points(request: GradientRequest) -> tuple[Points, str]:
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


def gradient(request: GradientRequest) -> Answer:
    points, pointer = read_points(request)
    many, with_hessian = request.points is not None, "hessian" in request.include
    with bind(request, points[0], pointer) as objective:
        layout = objective.compiled.layout
        enforce("max_values", layout.size * len(points), "/points")
        if with_hessian:
            enforce("max_answer_size", layout.size**2 * len(points), "/include", "Leave out the Hessian.")
        x = _stack(layout, points)
        budget.check()
        found = gradients(objective, x, with_hessian)
        remarks = []
        if request.method == "central":
            remarks += notes.rounding_notes(found.values, found.gradients, x, request.h, 1 + with_hessian)
        if found.outcomes is not None:
            if not many and np.isnan(found.values[0]):
                raise undefined_at(objective, x[:, 0], pointer)
            remarks += notes.missing_notes(objective, x, found.values, found.outcomes, many)
        # Adding zero turns -0.0 into 0.0.
        slopes = found.gradients.T + 0.0
        answer = {
            "value": found.values + 0.0 if many else float(found.values[0]) + 0.0,
            "gradient": _for_each_point(layout, slopes, found.values) if many else layout.present(slopes[0]),
            "notes": remarks,
        }
        if found.hessians is not None:
            hessians = np.ascontiguousarray(found.hessians.T + 0.0)
            answer |= {"hessian": hessians if many else hessians[0], "variables": layout.labels()}
            if np.isnan(hessians).any():
                detail = "A second derivative that is null does not exist there, or could not be determined."
                remarks.append({"code": "hessian_incomplete", "detail": detail})
        if "formulas" in request.include:
            answer["formulas"] = gradient_formulas(objective)
    return answer


def _for_each_point(layout: Layout, slopes: Array, values: Array) -> object:
    undefined = np.isnan(values)
    if layout.form != "object" and not undefined.any():
        return layout.present(slopes)
    return [None if gap else layout.present(row) for row, gap in zip(slopes, undefined.tolist(), strict=True)]
