"""What the routes declare for the OpenAPI document beyond their models. `scripts/openapi` writes it to `openapi/`."""

import json
from typing import Any

from service.api import forms, multipart, problems, reference
from service.api.endpoint import Endpoint

Json = dict[str, Any]
Responses = dict[int | str, Json]

_PROBLEMS = {
    400: "The body cannot be decoded",
    401: "The server has an API key, and the request lacks it",
    406: "`Accept` allows none of this endpoint's media types",
    408: "The body took too long to arrive",
    413: "The body is too large",
    422: "The request cannot be run, or passes a limit",
    503: "The server is overloaded",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait", "schema": {"type": "integer"}}}
_TEXT, _BINARY = {"type": "string"}, {"type": "string", "format": "binary"}


def problem_responses(*statuses: int) -> Responses:
    return {
        status: {"description": _PROBLEMS[status], "model": problems.Problem}
        | ({"headers": _RETRY_AFTER} if status == 503 else {})
        for status in statuses
    }


def responses(endpoint: Endpoint) -> Responses:
    others = [media_type for media_type in endpoint.renderers if media_type != forms.JSON]
    content = {media_type: {"schema": _BINARY if media_type == "image/png" else _TEXT} for media_type in others}
    return {200: {"content": content}, **problem_responses(*_PROBLEMS)}


def request_body(endpoint: Endpoint) -> Json:
    content: Json = {}
    if endpoint.files:
        schema = endpoint.request_model.model_json_schema(ref_template="#/components/schemas/{model}")
        fields = schema["properties"] | dict.fromkeys(endpoint.files, _BINARY)
        form = {"type": "object", "title": schema["title"] + "Form", "required": schema.get("required", [])}
        content[multipart.MEDIA_TYPE] = {"schema": form | {"properties": fields}}
    return {"requestBody": {"content": content}}


def complete(document: Json) -> None:
    """Adds what a route cannot declare: the media type of its problems, and the key that middleware checks."""
    for path in document["paths"].values():
        for operation in path.values():
            for status, response in operation["responses"].items():
                if status != "200":
                    (content,) = response["content"].values()
                    response["content"] = {problems.MEDIA_TYPE: content}
    _add_reference(document)
    scheme = {"type": "http", "scheme": "bearer", "description": "`DESCENT_API_KEY`"}
    document["components"]["securitySchemes"] = {"apiKey": scheme}
    # The empty alternative is for a server that has no key.
    document["security"] = [{"apiKey": []}, {}]


def _add_reference(document: Json) -> None:
    """Not through the routes, since FastAPI drops each `null` from what they declare."""
    answers = json.loads(reference.ANSWERS.read_bytes())
    for path, topic in reference.TOPICS.items():
        operation = document["paths"][path]["post"]
        operation["description"] = reference.description(path)
        for part, values in (
            (operation["requestBody"], topic.examples),
            (operation["responses"]["200"], answers[path]),
        ):
            part["content"][forms.JSON]["examples"] = {title: {"value": value} for title, value in values.items()}
