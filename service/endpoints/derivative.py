"""POST /derivative"""

import numpy as np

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
from service.limits import enforce

_A_NUMBER = np.array(0.0)


def read_at(request: DerivativeRequest) -> tuple[Point, Array]:
    """A point of the form that the formula takes, and the number or numbers to evaluate at."""
    at = request.at
    form, numbers = (dict.fromkeys(at, _A_NUMBER), list(at.values())) if isinstance(at, dict) else (_A_NUMBER, [at])
    if len(numbers) > 1 or numbers[0].ndim > 1:
        detail = "A derivative has one variable. Put other names in data, or ask /gradient for several."
        raise RequestError("several_variables", detail, "/at")
    return form, numbers[0]


def derivative(request: DerivativeRequest) -> Answer:
    order = request.order
    enforce("max_order", order, "/order")
    form, numbers = read_at(request)
    at, many = numbers.ravel(), numbers.ndim > 0
    enforce("max_values", len(at), "/at")
    with bind(request, form, "/at") as objective:
        if request.method == "exact":
            found, remarks = exact_derivatives(objective, at, order), []
        else:
            found = central_derivatives(objective, at, order, request.h)
            remarks = notes.rounding_notes(found.orders[0], found.orders[order:], at, request.h, order)
        if found.outcomes is not None:
            if not many and np.isnan(found.orders[0, 0]):
                raise undefined_at(objective, at, "/at")
            outcomes = np.where(found.outcomes[order:], found.outcomes[order:], found.outcomes[1:2])
            remarks += notes.missing_notes(objective, at[None], found.orders[0], outcomes, many)
        # Adding zero turns -0.0 into 0.0.
        orders = found.orders + 0.0 if many else (found.orders[:, 0] + 0.0).tolist()
        answer = {
            "value": orders[0],
            "derivative": orders[order],
            "tangent": {"slope": orders[1], "intercept": orders[0] - orders[1] * (at if many else float(numbers))},
            "notes": remarks,
        }
        if "formulas" in request.include:
            nodes = tower(objective.exact, order)
            answer["formulas"] = {"function": to_text(nodes[0]), "derivative": to_text(tidy(nodes[-1]))}
    return answer
