"""The one layer that every request passes: its id, CORS, the API key, and afterwards its log line and metrics."""

import hmac
import random
import re
from time import perf_counter

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import log, metrics, page, problems
from service.api.admission import Admission
from service.api.endpoint import ENDPOINTS
from service.api.exchange import Exchange
from service.settings import Settings

# Probes send no key, and /docs must load the document before one can be typed in.
OPEN_PATHS = frozenset(["/health", "/openapi.json"])
# Any other path is the caller's text, which belongs in neither a log nor a label.
ROUTES = frozenset([*ENDPOINTS, *OPEN_PATHS, *page.PAGES, "/limits", "/metrics"])
# What nginx logs for a client that left before its reply began.
CLIENT_LEFT = 499
_is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch


class Gateway:
    def __init__(self, other_routes: ASGIApp, settings: Settings):
        self._other_routes = other_routes
        self._admission = Admission(settings)
        # A key read from a file ends in a line break, which no header can carry.
        self._key = settings.api_key.get_secret_value().strip().encode() if settings.api_key else None
        self._inner: ASGIApp = self._route
        if settings.cors_origins:
            self._inner = CORSMiddleware(
                self._route,
                allow_origins=settings.cors_origins,
                allow_methods=["GET", "POST"],
                allow_headers=["Authorization", "X-Request-ID"],
                expose_headers=["Retry-After", "X-Request-ID"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._other_routes(scope, receive, send)
        started, status, size, failure = perf_counter(), CLIENT_LEFT, 0, None
        request_id = _header(scope, b"x-request-id")
        if not _is_request_id(request_id):
            request_id = b"%016x" % random.getrandbits(64)

        async def send_and_note(message: Message) -> None:
            nonlocal status, size
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            else:
                size += len(message.get("body", b""))
            await send(message)

        try:
            await self._inner(scope, receive, send_and_note)
        except Exception as error:
            # It has been answered. Raised further, its message would reach the server's log.
            failure = log.describe(error)
        seconds = perf_counter() - started
        route = scope["path"] if scope["path"] in ROUTES else "other"
        metrics.count(route, status, seconds)
        log.write(request_id.decode(), scope["method"], route, status, seconds, size, failure)

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = ENDPOINTS.get(scope["path"])
        if self._key is not None and not _may_pass(scope, self._key):
            detail = "This server needs its API key. Send the header Authorization: Bearer KEY."
            problem = problems.refusal(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})
            await problem.response()(scope, receive, send)
        elif not endpoint:
            await self._other_routes(scope, receive, send)
        elif scope["method"] != "POST":
            await problems.wrong_method("POST").response()(scope, receive, send)
        else:
            # Ahead of FastAPI, whose middleware and router are a good part of a small request's time.
            await Exchange(endpoint, self._admission, scope, receive, send).serve()


def _header(scope: Scope, name: bytes) -> bytes:
    value: bytes = dict(scope["headers"]).get(name, b"")
    return value


def _may_pass(scope: Scope, key: bytes) -> bool:
    scheme, _, token = _header(scope, b"authorization").partition(b" ")
    has_key = scheme.lower() == b"bearer" and bool(key) and hmac.compare_digest(token.strip(), key)
    return has_key or scope["path"] in OPEN_PATHS or page.is_page(scope["path"])
