"""Errors as RFC 9457 problem documents. They never echo more than a few words of the request."""

import re
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails
from starlette.responses import Response

from service.budget import OutOfTimeError
from service.endpoints.fields import TAGS
from service.errors import RequestError, pointer_to

MEDIA_TYPE = "application/problem+json"
MAX_ERRORS = 5
RETRY_AFTER_SECONDS = 1

T = TypeVar("T")

_is_json_number = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?").fullmatch
_PLAINER = {
    "float_type": "Send a number here",
    "int_type": "Send a whole number here",
    "missing": "This field is required",
    "model_type": "Send a JSON object here",
    "dict_type": "Send a JSON object here",
    "list_type": "Send a list here",
}


class Cause(BaseModel):
    code: str = Field(description="A stable word for programs to test")
    pointer: str = Field(description="JSON pointer to the field")
    detail: str
    position: int | None = Field(None, description="The 0-based code point in the formula as sent")


class Problem(BaseModel):
    """An error, as in RFC 9457."""

    title: str
    status: int
    detail: str
    errors: list[Cause]


class ProblemError(Exception):
    def __init__(self, status: int, causes: Sequence[RequestError], headers: Mapping[str, str] | None = None):
        self.status = status
        self.causes = causes
        self.headers = headers or {}

    def document(self) -> bytes:
        errors: list[dict[str, Any]] = [
            {"code": cause.code, "pointer": cause.pointer, "detail": cause.detail}
            | ({} if cause.position is None else {"position": cause.position})
            for cause in self.causes
        ]
        title = HTTPStatus(self.status).phrase
        problem = {"title": title, "status": self.status, "detail": errors[0]["detail"], "errors": errors}
        return orjson.dumps(problem, option=orjson.OPT_APPEND_NEWLINE)

    def response(self) -> Response:
        return Response(self.document(), self.status, self.headers, MEDIA_TYPE)


def refusal(status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> ProblemError:
    """A problem with the request as a whole."""
    return ProblemError(status, [RequestError(code, detail, "")], headers)


def overloaded() -> ProblemError:
    detail = "The server is busy with other heavy requests. Send this one again shortly."
    return refusal(503, "overloaded", detail, {"Retry-After": str(RETRY_AFTER_SECONDS)})


def internal() -> ProblemError:
    detail = "The service failed, through a fault of its own. Please report it, with this reply's X-Request-ID header."
    return refusal(500, "internal_error", detail)


def wrong_method(allowed: str) -> ProblemError:
    detail = f"This path takes {allowed}. /docs describes each endpoint."
    return refusal(405, "wrong_method", detail, {"Allow": allowed})


def translating(job: Callable[[], T]) -> T:
    """The job's result. Whatever way it has of refusing a request becomes a `ProblemError`."""
    try:
        return job()
    except ValidationError as error:
        raise ProblemError(422, list(map(_cause, error.errors(include_url=False)[:MAX_ERRORS]))) from None
    except RequestError as error:
        raise ProblemError(422, [error]) from None
    except OutOfTimeError:
        detail = "Time ran out (time_limit, up to max_seconds). Send a shorter formula or less data."
        raise ProblemError(422, [RequestError("time_limit", detail, "/time_limit")]) from None
    except MemoryError:
        raise overloaded() from None


def _cause(error: ErrorDetails) -> RequestError:
    keys = [key for key in error["loc"] if key not in TAGS]
    if error["type"] == "unknown_field":
        keys.append(error["ctx"]["field"])
    pointer = pointer_to("", *keys)
    message = _PLAINER.get(error["type"], error["msg"]).removesuffix(".")
    if error["type"] in ("float_type", "int_type"):
        message += _in_place_of_a_number(error["input"])
    return RequestError(error["type"], f"{pointer[1:] or 'The body'}: {message}{'.' * (message[-1] != '?')}", pointer)


def _in_place_of_a_number(given: object) -> str:
    if given is None:
        return ", not null"
    if isinstance(given, bool):
        return ", not true or false"
    if isinstance(given, str):
        return ", without quotes" if _is_json_number(given.strip()) else ", not text"
    return ""
