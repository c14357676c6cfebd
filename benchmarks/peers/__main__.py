"""Serve one peer on loopback: python -m benchmarks.peers NAME --port PORT."""

import argparse
from collections.abc import Awaitable, Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute

from benchmarks.peers import MODULES
from benchmarks.peers.messages import DerivativeRequest, DescentRequest, GradientRequest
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


def create_app(peer: ModuleType) -> FastAPI:
    """The routes are async and compute in place: with one client, a hop to a thread would only cost time."""
    app = FastAPI()
    app.router.route_class = OrjsonRoute

    def respond(answer: dict[str, Any]) -> Response:
        return Response(encode(answer), media_type="application/json")

    @app.get("/health")
    async def health() -> Response:
        return respond({"status": "ok"})

    @app.post("/derivative")
    async def derivative(request: DerivativeRequest) -> Response:
        return respond(peer.derivative(request))

    @app.post("/gradient")
    async def gradient(request: GradientRequest) -> Response:
        return respond(peer.gradient(request))

    @app.post("/descent")
    async def descent(request: DescentRequest) -> Response:
        if request.batch_size:
            return respond(peer.train(request))
        if request.runs:
            return respond(peer.sweep(request))
        return respond(peer.minimize(request) if request.optimizer == "auto" else peer.descend(request))

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODULES)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    app = create_app(import_module(f"benchmarks.peers.{MODULES[arguments.name]}"))
    uvicorn.run(app, host=HOST, port=arguments.port, loop="uvloop", http="httptools", access_log=False)
