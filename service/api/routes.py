"""The FastAPI routes: one for each formula endpoint, and those for operators."""

from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from service.api import metrics, openapi
from service.api.admission import Ticket
from service.api.endpoint import ENDPOINTS, Endpoint
from service.api.exchange import Exchange
from service.budget import TooHeavyError
from service.limits import LIMITS, Limits


class Health(BaseModel):
    status: Literal["ok"]


class AdmittedRoute(APIRoute):
    """Runs FastAPI's handler under admission: a light request at once, and a heavy one when it has a slot."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(ENDPOINTS[self.path], Ticket(scope["app"].state.admission), scope, receive)
        # The ticket counts the answer's bytes until the last has been sent.
        with closing(exchange), suppress(ClientDisconnect):
            await super().handle({**scope, "exchange": exchange}, receive, send)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def admit(request: Request) -> Response:
            exchange: Exchange = request["exchange"]
            await exchange.receive_body()
            if exchange.may_run_in_place:
                with suppress(TooHeavyError):
                    return await handler(await exchange.validated(request))
            # It waits as bytes and is decoded again, since its model can be 200 times as large.
            await exchange.take_slot()
            try:
                return await handler(await exchange.validated(request))
            finally:
                exchange.ticket.release_slot()

        return admit


def add_formula_route(app: FastAPI, path: str, endpoint: Endpoint) -> None:
    async def answer(body: endpoint.request_model, request: Request) -> Response:  # type: ignore[name-defined]
        exchange: Exchange = request["exchange"]
        return await exchange.respond(body)

    app.router.add_api_route(
        path,
        answer,
        methods=["POST"],
        name=path[1:],
        summary=endpoint.summary,
        tags=["calculus"],
        response_model=endpoint.answer_model,
        response_description="The answer, as `Accept` asks",
        responses=openapi.responses(endpoint),
        openapi_extra=openapi.request_body(endpoint),
        strict_content_type=False,
        route_class_override=AdmittedRoute,
    )


def add_operations_routes(app: FastAPI) -> None:
    guarded = openapi.problem_responses(401)

    @app.get("/health", summary="Check that the server is up", tags=["operations"], openapi_extra={"security": []})
    async def health() -> Health:
        return Health(status="ok")

    @app.get("/limits", summary="List this server's limits", tags=["operations"], responses=guarded)
    async def limits() -> Limits:
        return LIMITS

    @app.get(
        "/metrics",
        name="metrics",
        summary="Read Prometheus metrics",
        tags=["operations"],
        responses=guarded,
        response_class=PlainTextResponse,
    )
    async def read_metrics() -> Response:
        return Response(metrics.exposition(), media_type=metrics.MEDIA_TYPE)
