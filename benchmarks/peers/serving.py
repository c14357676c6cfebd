"""What every peer's server shares.

Their routes are async and compute in place: with one client, a hop to a thread would only cost time.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute

from benchmarks.server import HOST, encode


class OrjsonRequest(Request):
    async def json(self) -> Any:
        return orjson.loads(await self.body())


class OrjsonRoute(APIRoute):
    """The standard library's decoder would otherwise dominate the requests that carry data."""

    def get_route_handler(self) -> Callable[[Request], Awaitable[Response]]:
        handle = super().get_route_handler()

        async def handle_with_orjson(request: Request) -> Response:
            return await handle(OrjsonRequest(request.scope, request.receive))

        return handle_with_orjson


def respond(answer: dict[str, Any]) -> Response:
    return Response(encode(answer), media_type="application/json")


def base_app() -> FastAPI:
    app = FastAPI()
    app.router.route_class = OrjsonRoute

    @app.get("/health")
    async def health() -> Response:
        return respond({"status": "ok"})

    return app


def listen(app: FastAPI, port: int) -> None:
    uvicorn.run(app, host=HOST, port=port, loop="uvloop", http="httptools", access_log=False)
