"""The forms that an answer can take."""

import functools
from collections.abc import Callable
from typing import Any

import orjson

from service.api.spreadsheet import history_csv, parameters_csv
from service.endpoints.answers import EndpointFunction
from service.figures.render import illustrated, render

JSON = "application/json"
NDJSON = "application/x-ndjson"
_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE

# Takes an endpoint's function and its request model, and returns the body.
Renderer = Callable[[EndpointFunction, Any], bytes]


def as_json(endpoint: EndpointFunction, request: Any) -> bytes:
    with endpoint(request) as result:
        return orjson.dumps(result.as_json(), option=_OPTIONS)


def as_json_with_figure(endpoint: EndpointFunction, request: Any) -> bytes:
    """With the figure only if `include` names it."""
    if "figure" not in request.include:
        return as_json(endpoint, request)
    with illustrated(endpoint, request) as answer:
        return orjson.dumps(answer, option=_OPTIONS)


COMMON_FORMS: dict[str, Renderer] = {
    JSON: as_json_with_figure,
    "image/svg+xml": functools.partial(render, "svg"),
    "image/png": functools.partial(render, "png"),
}
DESCENT_FORMS: dict[str, Renderer] = {**COMMON_FORMS, NDJSON: as_json_with_figure, "text/csv": history_csv}
FIT_FORMS: dict[str, Renderer] = {**COMMON_FORMS, "text/csv": parameters_csv}
