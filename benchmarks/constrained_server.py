"""Serve one solver of constrained problems on loopback: python -m benchmarks.constrained_server NAME --port PORT."""

import argparse
from collections.abc import Callable

from fastapi import FastAPI, Response
from pydantic import BaseModel

from benchmarks.constrained_solvers import PEERS
from benchmarks.peers.serving import base_app, listen, respond
from benchmarks.problems.problem import Outcome, Problem


class ConstrainedRequest(BaseModel):
    function: str
    init_x: dict[str, float]
    constraints: tuple[str, ...]
    bounds: dict[str, tuple[float | None, float | None]] = {}


def create_app(solve: Callable[[Problem], Outcome]) -> FastAPI:
    app = base_app()

    @app.post("/descent")
    async def descent(request: ConstrainedRequest) -> Response:
        found = solve(
            Problem("", request.function, request.init_x, (), bounds=request.bounds, constraints=request.constraints)
        )
        answer = {"status": "converged" if found.claims_success else found.status, "value": found.value, "x": found.x}
        return respond(answer)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PEERS)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    listen(create_app(PEERS[arguments.name]), arguments.port)
