"""Serve one peer on loopback: python -m benchmarks.peers NAME --port PORT."""

import argparse
from importlib import import_module
from types import ModuleType

from fastapi import FastAPI, Response

from benchmarks.peers import MODULES
from benchmarks.peers.messages import DerivativeRequest, DescentRequest, GradientRequest
from benchmarks.peers.serving import base_app, listen, respond


def create_app(peer: ModuleType) -> FastAPI:
    app = base_app()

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
    listen(app, arguments.port)
