"""The formula endpoints, each as a function from a request's body to its answer's."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, ValidationError

from service import budget
from service.api import forms, problems
from service.api.problems import ProblemError, refusal
from service.endpoints.answers import Answer, DerivativeAnswer, DescentAnswer, GradientAnswer
from service.endpoints.derivative import derivative
from service.endpoints.descent import descent
from service.endpoints.gradient import gradient
from service.endpoints.requests import DerivativeRequest, DescentRequest, GradientRequest
from service.errors import RequestError
from service.limits import LIMITS, enforce


@dataclass(frozen=True)
class Endpoint:
    summary: str
    function: Callable[[Any], Answer]
    request_model: type[BaseModel]
    answer_model: type[BaseModel]
    renderers: Mapping[str, forms.Renderer]

    def answer(self, body: bytes, media_type: str) -> bytes:
        try:
            return self.renderers[media_type](self.function, self.request_model.model_validate(_decode(body)))
        except ValidationError as error:
            raise problems.invalid(error) from None
        except RequestError as error:
            raise ProblemError(422, [error]) from None
        except budget.OutOfTimeError:
            detail = "Time ran out (time_limit, up to max_seconds). Send a shorter formula or less data."
            raise ProblemError(422, [RequestError("time_limit", detail, "/time_limit")]) from None
        except MemoryError:
            raise problems.overloaded() from None


ENDPOINTS = {
    "/derivative": Endpoint(
        "Differentiate a formula of one variable", derivative, DerivativeRequest, DerivativeAnswer, forms.COMMON_FORMS
    ),
    "/gradient": Endpoint(
        "Find a formula's gradient, and its Hessian", gradient, GradientRequest, GradientAnswer, forms.COMMON_FORMS
    ),
    "/descent": Endpoint("Descend to a formula's minimum", descent, DescentRequest, DescentAnswer, forms.DESCENT_FORMS),
}


def _decode(body: bytes) -> object:
    # Decoding and validating cannot be interrupted, so count first. Each thing takes up two bytes or more.
    if len(body) > 2 * min(LIMITS.max_values, LIMITS.max_parts):
        codes = np.frombuffer(body, np.uint8)
        commas, *openings = (int(np.count_nonzero(codes == mark)) for mark in b",:[{")
        enforce("max_values", commas, "")
        enforce("max_parts", sum(openings), "", "Send many numbers as a few long lists.")
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        if error.msg.startswith("Not enough memory"):
            raise MemoryError from None
        detail = f"The body is not JSON in UTF-8: {error}. Put names and text in double quotes; NaN is not allowed."
        raise refusal(400, "not_json", detail) from None
