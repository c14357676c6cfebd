from collections.abc import Callable

import pytest

from service.api.endpoint import ENDPOINTS
from service.budget import Budget
from service.figures.chart import Chart
from service.figures.render import chart_of


@pytest.fixture
def chart() -> Callable[..., Chart]:
    """What the figure of a request shows, before it is drawn."""

    def make(path, **fields):
        endpoint = ENDPOINTS[path]
        return Budget().run(lambda: chart_of(endpoint.function, endpoint.request_model.model_validate(fields)))

    return make
