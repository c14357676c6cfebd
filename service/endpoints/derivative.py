"""POST /derivative"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import orjson

from service.arrays import Array
from service.calculus.derivative import central_derivatives, exact_derivatives, tower
from service.endpoints import notes
from service.endpoints.answers import Answer
from service.endpoints.binding import bind, undefined_at
from service.endpoints.fields import Point
from service.endpoints.requests import DerivativeRequest
from service.errors import RequestError
from service.formula.printing import to_text
from service.formula.tidy import tidy
from service.kernels.objective import Objective
from service.limits import enforce

_A_NUMBER = np.array(0.0)


@dataclass
class DerivativeResult:
    """Each array has a number for each point, and NaN where there is none."""

    request: DerivativeRequest
    objective: Objective
    many: bool  # `at` was a list
    at: Array
    values: Array
    slopes: Array
    derivatives: Array  # of the order that was asked for
    notes: list[Answer]
    formulas: Answer | None

    def as_json(self) -> Answer:
        columns = [self.at, self.values, self.slopes, self.derivatives]
        at, value, slope, derivative = columns if self.many else [column.item() for column in columns]
        intercept = value - slope * at
        if self.many and self.request.order == 1:
            # Writing numbers takes longer than computing them, so the repeated list is written once.
            slope = derivative = orjson.Fragment(orjson.dumps(slope, option=orjson.OPT_SERIALIZE_NUMPY))
        answer = {
            "value": value,
            "derivative": derivative,
            "tangent": {"slope": slope, "intercept": intercept},
            "notes": self.notes,
        }
        if self.formulas:
            answer["formulas"] = self.formulas
        return answer


def _read_at(request: DerivativeRequest) -> tuple[Point, Array]:
    """A point of the form that the formula takes, and the number or numbers to evaluate at."""
    at = request.at
    form, numbers = (dict.fromkeys(at, _A_NUMBER), list(at.values())) if isinstance(at, dict) else (_A_NUMBER, [at])
    if len(numbers) > 1 or numbers[0].ndim > 1:
        detail = "A derivative has one variable. Put other names in data, or ask /gradient for several."
        raise RequestError("several_variables", detail, "/at")
    return form, numbers[0]


@contextmanager
def derivative(request: DerivativeRequest) -> Iterator[DerivativeResult]:
    order = request.order
    enforce("max_order", order, "/order")
    form, numbers = _read_at(request)
    at, many = numbers.ravel(), numbers.ndim > 0
    enforce("max_values", len(at), "/at")
    with bind(request, form, "/at") as objective:
        if request.method == "exact":
            found, remarks = exact_derivatives(objective.evaluator, at, order), []
        else:
            found = central_derivatives(objective.evaluator, at, order, request.h)
            remarks = notes.rounding_notes(found.orders[0], found.orders[order:], at, request.h, order)
        if found.outcomes is not None:
            if not many and np.isnan(found.orders[0, 0]):
                raise undefined_at(objective, at, "/at")
            outcomes = np.where(found.outcomes[order:], found.outcomes[order:], found.outcomes[1:2])
            remarks += notes.missing_notes(objective, at[None], found.orders[0], outcomes, many)
        formulas = None
        if "formulas" in request.include:
            nodes = tower(objective.compiled.root, objective.compiled.variables[0], order)
            formulas = {"function": to_text(nodes[0]), "derivative": to_text(tidy(nodes[-1]))}
        # Adding zero turns -0.0 into 0.0.
        orders = found.orders + 0.0
        yield DerivativeResult(request, objective, many, at, orders[0], orders[1], orders[order], remarks, formulas)
