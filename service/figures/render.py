"""From a request to the bytes of its figure."""

from collections.abc import Callable
from typing import Any, Literal

from service import budget
from service.endpoints.answers import EndpointFunction
from service.endpoints.derivative import DerivativeResult
from service.endpoints.descent_result import DescentResult, with_history
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_result import FitResult
from service.endpoints.gradient import GradientResult
from service.endpoints.requests import DescentRequest, FormulaRequest
from service.endpoints.view import View
from service.figures import derivative, descent, fit, gradient
from service.figures.chart import Chart

_CHARTS: dict[type, Callable[[Any, View], Chart]] = {
    DerivativeResult: derivative.chart,
    GradientResult: gradient.chart,
    DescentResult: descent.chart,
    FitResult: fit.chart,
}


def chart_of(endpoint: EndpointFunction, request: FormulaRequest | FitRequest) -> Chart:
    request = with_history(request) if isinstance(request, DescentRequest) else request
    # The endpoint may have run to its deadline.
    with endpoint(request) as result, budget.overtime():
        return _CHARTS[type(result)](result, request.view or View())


def render(file_type: Literal["svg", "png"], endpoint: EndpointFunction, request: FormulaRequest | FitRequest) -> bytes:
    # Matplotlib would double a worker's start-up time, and many workers never draw. It loads before the work, so
    # that the server's deadline covers it.
    with budget.server_time():
        from service.figures.drawing import draw

    return draw(chart_of(endpoint, request), request.view or View(), file_type)
