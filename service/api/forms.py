"""The forms that an answer can take, and which of them a client asks for."""

import functools
from collections.abc import Callable
from typing import Any

import orjson

from service.api.problems import refusal
from service.api.spreadsheet import as_csv
from service.endpoints.answers import EndpointFunction
from service.figures.render import render

JSON = "application/json"
NDJSON = "application/x-ndjson"

# Takes an endpoint's function and its request model, and returns the body.
Renderer = Callable[[EndpointFunction, Any], bytes]


def as_json(endpoint: EndpointFunction, request: Any) -> bytes:
    with endpoint(request) as result:
        return orjson.dumps(result.as_json(), option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


COMMON_FORMS: dict[str, Renderer] = {
    JSON: as_json,
    "image/svg+xml": functools.partial(render, "svg"),
    "image/png": functools.partial(render, "png"),
}
DESCENT_FORMS: dict[str, Renderer] = {**COMMON_FORMS, NDJSON: as_json, "text/csv": as_csv}


@functools.lru_cache(maxsize=64)
def negotiate(accept: str, offered: tuple[str, ...]) -> str:
    """The offered type that `Accept` rates highest (RFC 9110, 12.5.1); among equals, one it names, then the first."""
    ratings = {}
    for item in (accept or "*/*").lower().replace(" ", "").split(","):
        pattern, _, parameters = item.partition(";")
        quality = parameters.rpartition("q=")[2] if "q=" in parameters else "1"
        ratings[pattern] = float(quality) if quality.replace(".", "", 1).isdecimal() else 0.0

    def rating(media_type: str) -> tuple[float, bool]:
        patterns = (media_type, media_type.partition("/")[0] + "/*", "*/*")
        return next((ratings[pattern] for pattern in patterns if pattern in ratings), 0.0), media_type in ratings

    best = max(offered, key=rating)
    if not rating(best)[0]:
        raise refusal(406, "not_acceptable", f"This endpoint answers as {', '.join(offered)}. Accept one of those.")
    return best
