"""Serve one solver of constrained problems on loopback: python -m benchmarks.constrained_server NAME --port PORT."""

import argparse
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI, Response
from pydantic import BaseModel

from benchmarks.constrained_solvers import PEERS
from benchmarks.peers.__main__ import OrjsonRoute
from benchmarks.problems.problem import Outcome, Problem
from benchmarks.server import HOST, encode


class ConstrainedRequest(BaseModel):
    function: str
    init_x: dict[str, float]
    constraints: tuple[str, ...]
    bounds: dict[str, tuple[float | None, float | None]] = {}


def create_app(solve: Callable[[Problem], Outcome]) -> FastAPI:
    """The routes are async and compute in place: with one client, a hop to a thread would only cost time."""
    app = FastAPI()
    app.router.route_class = OrjsonRoute

    @app.get("/health")
    async def health() -> Response:
        return Response()

    @app.post("/descent")
    async def descent(request: ConstrainedRequest) -> Response:
        found = solve(
            Problem("", request.function, request.init_x, (), bounds=request.bounds, constraints=request.constraints)
        )
        answer = {"status": "converged" if found.claims_success else found.status, "value": found.value, "x": found.x}
        return Response(encode(answer), media_type="application/json")

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PEERS)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    app = create_app(PEERS[arguments.name])
    uvicorn.run(app, host=HOST, port=arguments.port, loop="uvloop", http="httptools", access_log=False)
