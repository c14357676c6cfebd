"""The formula endpoints. A row here becomes a route, with its OpenAPI description, admission, log and metrics."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from service.api import forms, multipart
from service.api.body import read_json
from service.endpoints.answers import DerivativeAnswer, DescentAnswer, EndpointFunction, GradientAnswer
from service.endpoints.derivative import derivative
from service.endpoints.descent import descent
from service.endpoints.fit import fit
from service.endpoints.fit_request import FitAnswer, FitRequest
from service.endpoints.gradient import gradient
from service.endpoints.jacobian import JacobianAnswer, JacobianRequest, jacobian
from service.endpoints.requests import DerivativeRequest, DescentRequest, GradientRequest
from service.endpoints.table import TableAnswer, TableRequest, table


@dataclass(frozen=True)
class Endpoint:
    summary: str
    function: EndpointFunction
    request_model: type[BaseModel]
    answer_model: type[BaseModel]
    renderers: Mapping[str, forms.Renderer]
    # The fields that may be sent as files. If there are any, the endpoint takes a multipart form as well as JSON.
    files: tuple[str, ...] = ()

    def read(self, body: bytes, content_type: str = forms.JSON) -> BaseModel:
        if self.files and multipart.is_form(content_type):
            return self.request_model.model_validate(multipart.read_form(body, content_type, self.request_model))
        return self.request_model.model_validate(read_json(body))

    def render(self, request: BaseModel, media_type: str) -> bytes:
        return self.renderers[media_type](self.function, request)


ENDPOINTS = {
    "/derivative": Endpoint(
        "Differentiate a formula of one variable", derivative, DerivativeRequest, DerivativeAnswer, forms.COMMON_FORMS
    ),
    "/gradient": Endpoint(
        "Find a formula's gradient, and its Hessian", gradient, GradientRequest, GradientAnswer, forms.COMMON_FORMS
    ),
    "/jacobian": Endpoint(
        "Find the Jacobian of a vector", jacobian, JacobianRequest, JacobianAnswer, {forms.JSON: forms.as_json}
    ),
    "/descent": Endpoint("Descend to a formula's minimum", descent, DescentRequest, DescentAnswer, forms.DESCENT_FORMS),
    "/fit": Endpoint("Fit a model to a table", fit, FitRequest, FitAnswer, forms.FIT_FORMS, files=("data", "predict")),
    "/table": Endpoint(
        "See how /fit reads a table", table, TableRequest, TableAnswer, {forms.JSON: forms.as_json}, files=("data",)
    ),
}
