"""From a request to the bytes of its figure."""

from collections.abc import Callable
from typing import Any, Literal

from service import budget
from service.endpoints.answers import Answer
from service.endpoints.requests import DerivativeRequest, DescentRequest, FormulaRequest, GradientRequest
from service.endpoints.view import View
from service.figures import derivative, descent, gradient
from service.figures.chart import Chart

_CHARTS: dict[type, Callable[..., Chart]] = {
    DerivativeRequest: derivative.chart,
    GradientRequest: gradient.chart,
    DescentRequest: descent.chart,
}


def chart_of(endpoint: Callable[[Any], Answer], request: FormulaRequest) -> Chart:
    return _CHARTS[type(request)](endpoint, request, request.view or View())


def render(file_type: Literal["svg", "png"], endpoint: Callable[[Any], Answer], request: FormulaRequest) -> bytes:
    # Matplotlib would double a worker's start-up time, and many workers never draw. It loads before the work, so
    # that the server's deadline covers it.
    with budget.server_time():
        from service.figures.drawing import draw

    return draw(chart_of(endpoint, request), request.view or View(), file_type)
