"""The application: the gateway, and behind it FastAPI with the routes that take no formula."""

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from service.api import metrics, openapi, page, problems
from service.api.endpoint import ENDPOINTS
from service.api.gateway import Gateway
from service.limits import LIMITS, Limits
from service.settings import SETTINGS, Settings


def create_app(settings: Settings = SETTINGS) -> ASGIApp:
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = openapi.document  # type: ignore[method-assign]
    page.mount(app)

    @app.get("/health")
    async def health() -> openapi.Health:
        return openapi.Health(status="ok")

    @app.get("/limits")
    async def limits() -> Limits:
        return LIMITS

    @app.get("/metrics")
    async def read_metrics() -> Response:
        return Response(metrics.exposition(), media_type=metrics.MEDIA_TYPE)

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        if error.status_code == 405:
            return problems.wrong_method((error.headers or {}).get("Allow", "GET")).response()
        detail = f"There is nothing at this path. POST to {', '.join(ENDPOINTS)}; /docs describes them."
        return problems.refusal(404, "no_such_route", detail).response()

    @app.exception_handler(Exception)
    async def fail(_: Request, error: Exception) -> Response:
        return problems.internal().response()

    return Gateway(app, settings)
