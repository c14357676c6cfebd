"""The OpenAPI document, made from the endpoints' models. `scripts/openapi` writes it to `openapi/`."""

import functools
from typing import Any, Literal

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from service import __version__
from service.api import forms, metrics, problems
from service.api.endpoint import ENDPOINTS, Endpoint
from service.api.problems import Problem
from service.limits import Limits

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_PROBLEMS = {
    400: "The body is not JSON",
    401: "The server has an API key, and the request lacks it",
    406: "`Accept` allows none of this endpoint's media types",
    408: "The body took too long to arrive",
    413: "The body is too large",
    422: "The request cannot be run, or passes a limit",
    503: "The server is overloaded",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait", "schema": {"type": "integer"}}}


class Health(BaseModel):
    status: Literal["ok"]


@functools.cache
def document() -> Json:
    requests: list[tuple[type[BaseModel], JsonSchemaMode]] = [
        (model, "validation")
        for endpoint in ENDPOINTS.values()
        for model in (endpoint.request_model, endpoint.answer_model)
    ]
    others: list[tuple[type[BaseModel], JsonSchemaMode]] = [
        (model, "serialization") for model in (Health, Limits, Problem)
    ]
    _, schemas = models_json_schema(requests + others, ref_template=_SCHEMAS + "{model}")
    default_limits = {name: field.default for name, field in Limits.model_fields.items()}
    sample = 'descent_requests_total{route="/descent",status="200"} 1.0\n'
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "descent-service",
            "version": __version__,
            "description": "Send a formula as text, and get its derivative, its gradient or a descent to its minimum.",
            "license": {"name": "MIT", "identifier": "MIT"},
        },
        "paths": {
            **{path: {"post": _post(path[1:], endpoint)} for path, endpoint in ENDPOINTS.items()},
            "/health": _get("health", "Check that the server is up", _json(Health, example={"status": "ok"}), False),
            "/limits": _get("limits", "List this server's limits", _json(Limits, example=default_limits)),
            "/metrics": _get("metrics", "Read Prometheus metrics", {metrics.MEDIA_TYPE: _text(example=sample)}),
        },
        # The empty alternative is for a server that has no key.
        "security": [{"apiKey": []}, {}],
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer", "description": "`DESCENT_API_KEY`"}},
        },
    }


def _json(model: type[BaseModel], media_type: str = forms.JSON, **more: object) -> Json:
    return {media_type: {"schema": {"$ref": _SCHEMAS + model.__name__}, **more}}


def _text(**more: object) -> Json:
    return {"schema": {"type": "string"}, **more}


def _problem(status: int) -> Json:
    response = {"description": _PROBLEMS[status], "content": _json(Problem, problems.MEDIA_TYPE)}
    return response | ({"headers": _RETRY_AFTER} if status == 503 else {})


def _post(name: str, endpoint: Endpoint) -> Json:
    example = endpoint.request_model.model_json_schema()["examples"][0]
    content = {
        media_type: {"schema": {"type": "string", "format": "binary"}} if media_type == "image/png" else _text()
        for media_type in endpoint.renderers
    }
    answer = {"description": "The answer, as `Accept` asks", "content": content | _json(endpoint.answer_model)}
    return {
        "operationId": name,
        "summary": endpoint.summary,
        "tags": ["calculus"],
        "requestBody": {"required": True, "content": _json(endpoint.request_model, example=example)},
        "responses": {"200": answer, **{str(status): _problem(status) for status in _PROBLEMS}},
    }


def _get(name: str, summary: str, content: Json, needs_key: bool = True) -> Json:
    responses = {"200": {"description": "OK", "content": content}} | ({"401": _problem(401)} if needs_key else {})
    operation = {"operationId": name, "summary": summary, "tags": ["operations"], "responses": responses}
    return {"get": operation | ({} if needs_key else {"security": []})}
