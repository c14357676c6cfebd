"""From a request to the bytes of its figure."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from service import budget
from service.endpoints.answers import Answer, EndpointFunction, Result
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
# No figure is quick enough for the event loop.
LEAST_SECONDS = 0.02


@contextmanager
def _charted(endpoint: EndpointFunction, request: FormulaRequest | FitRequest) -> Iterator[tuple[Result, Chart]]:
    request = with_history(request) if isinstance(request, DescentRequest) else request
    with endpoint(request) as result:
        # The endpoint may have run to its deadline.
        with budget.overtime():
            chart = _CHARTS[type(result)](result, request.view or View())
        yield result, chart


def chart_of(endpoint: EndpointFunction, request: FormulaRequest | FitRequest) -> Chart:
    with _charted(endpoint, request) as (_, chart):
        return chart


def _load_draw() -> Callable[[Chart, View, str], bytes]:
    """Matplotlib would double a worker's start-up time, and many workers never draw.

    It loads before the work, so that the server's deadline covers it.
    """
    budget.expect(LEAST_SECONDS)
    with budget.server_time():
        from service.figures.drawing import draw
    return draw


def render(file_type: Literal["svg", "png"], endpoint: EndpointFunction, request: FormulaRequest | FitRequest) -> bytes:
    draw = _load_draw()
    return draw(chart_of(endpoint, request), request.view or View(), file_type)


@contextmanager
def illustrated(endpoint: EndpointFunction, request: FormulaRequest | FitRequest) -> Iterator[Answer]:
    """The JSON answer, with the figure of the same run."""
    draw = _load_draw()
    with _charted(endpoint, request) as (result, chart):
        yield result.as_json() | {"figure": draw(chart, request.view or View(), "svg").decode()}
