"""The application: its routes, and the OpenAPI document that describes them."""

from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from service import __version__
from service.api import forms, problems
from service.api.admission import Admission
from service.api.exchange import Endpoint, Exchange
from service.endpoints.derivative import derivative
from service.endpoints.descent import descent
from service.endpoints.gradient import gradient
from service.endpoints.requests import DerivativeRequest, DescentRequest, GradientRequest
from service.limits import LIMITS, Limits
from service.settings import SETTINGS, Settings

ENDPOINTS = {
    "/derivative": Endpoint(derivative, DerivativeRequest, forms.COMMON_FORMS),
    "/gradient": Endpoint(gradient, GradientRequest, forms.COMMON_FORMS),
    "/descent": Endpoint(descent, DescentRequest, forms.DESCENT_FORMS),
}


class _Route:
    def __init__(self, endpoint: Endpoint, admission: Admission):
        self.endpoint, self.admission = endpoint, admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(self.endpoint, self.admission, scope, receive, send).serve()


def create_app(settings: Settings = SETTINGS) -> Any:
    app = FastAPI(title="descent-service", version=__version__)
    admission = Admission(settings)
    for path, endpoint in ENDPOINTS.items():
        app.router.routes.append(Route(path, _Route(endpoint, admission), methods=["POST"]))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/limits")
    async def limits() -> Limits:
        return LIMITS

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return problems.refusal(error.status_code, "no_such_route", error.detail, error.headers).response()

    return app
