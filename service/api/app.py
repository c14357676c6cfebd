"""The FastAPI application: its middleware, routes and error handlers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware import Middleware
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware

from service import __version__
from service.api import openapi, page, problems, reference, routes
from service.api.admission import Admission
from service.api.endpoint import ENDPOINTS
from service.api.middleware import AccessLog, LingeringClose, PathPrefix, RequireKey
from service.kernels.self_check import check_numexpr
from service.settings import SETTINGS, Settings


class Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        openapi.complete(document)
        return document


def create_app(settings: Settings = SETTINGS) -> FastAPI:
    app = Application(
        title="descent-service",
        version=__version__,
        description=reference.INTRODUCTION,
        license_info={"name": "MIT", "identifier": "MIT"},
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        lifespan=_lifespan,
        middleware=_middleware(settings),
        exception_handlers={problems.ProblemError: _refuse, HTTPException: _refuse_route},
    )
    app.state.admission = Admission(settings)
    for path, endpoint in ENDPOINTS.items():
        routes.add_formula_route(app, path, endpoint)
    routes.add_operations_routes(app)
    page.mount(app)
    return app


@asynccontextmanager
async def _lifespan(_: FastAPI) -> AsyncIterator[None]:
    check_numexpr()
    yield


def _middleware(settings: Settings) -> list[Middleware]:
    """The outermost comes first."""
    stack = [Middleware(PathPrefix, settings.root_path)] if settings.root_path else []
    stack += [Middleware(AccessLog), Middleware(LingeringClose)]
    if settings.cors_origins:
        cors = Middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "X-Request-ID"],
            expose_headers=["Retry-After", "X-Request-ID"],
        )
        stack.append(cors)
    if settings.api_key is not None:
        stack.append(Middleware(RequireKey, settings.api_key.get_secret_value()))
    # FastAPI's own is outside all of these, where a 500 would get no request id and no CORS header.
    return [*stack, Middleware(ServerErrorMiddleware, handler=_fail)]


async def _refuse(_: Request, problem: problems.ProblemError) -> Response:
    return problem.response()


async def _refuse_route(_: Request, error: HTTPException) -> Response:
    if error.status_code == 405:
        return problems.wrong_method((error.headers or {}).get("Allow", "GET")).response()
    detail = f"There is nothing at this path. POST to {', '.join(ENDPOINTS)}; /docs describes them."
    return problems.refusal(404, "no_such_route", detail).response()


async def _fail(_: Request, error: Exception) -> Response:
    return problems.internal().response()
