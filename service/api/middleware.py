"""What every request passes on its way to a route. Each is plain ASGI middleware, so that streams go through."""

import asyncio
import hmac
import random
import re
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, perf_counter

from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import log, metrics, page, problems
from service.api.endpoint import ENDPOINTS
from service.limits import LIMITS

# Probes send no key, and /docs must load the document before one can be typed in.
OPEN_PATHS = frozenset(["/health", "/openapi.json"])
# Any other path is the caller's text, which belongs in neither a log nor a label.
ROUTES = frozenset([*ENDPOINTS, *OPEN_PATHS, *page.PAGES, "/limits", "/metrics"])
# What nginx logs for a client that left before its reply began.
CLIENT_LEFT = 499
# How long a refused client may pause in sending the rest of its body.
LINGER_SECONDS = 2.0
_CHALLENGE = 'Bearer realm="descent-service"'
_END = {"type": "http.response.body", "body": b"", "more_body": False}
_is_request_id = re.compile(r"[\w.-]{1,64}", re.ASCII).fullmatch


@dataclass
class PathPrefix:
    """Sets `root_path`. ASGI wants it at the start of `path` too, and some proxies strip it while others do not."""

    app: ASGIApp
    prefix: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["path"] if scope["path"].startswith(self.prefix + "/") else self.prefix + scope["path"]
            scope = {**scope, "root_path": self.prefix, "path": path}
        await self.app(scope, receive, send)


@dataclass
class AccessLog:
    """Gives a request its id, and afterwards its log line and metrics."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status, size, failure, unfinished = perf_counter(), CLIENT_LEFT, 0, None, False
        path, request_id = _route_path(scope), Headers(scope=scope).get("x-request-id", "")
        if not _is_request_id(request_id):
            request_id = f"{random.getrandbits(64):016x}"

        async def send_and_note(message: Message) -> None:
            nonlocal status, size, unfinished
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            else:
                size += len(message.get("body", b""))
                unfinished = message.get("more_body", False)
            await send(message)

        try:
            await self.app(scope, receive, send_and_note)
        except Exception as error:
            # It has been answered, if only by the last line of a stream. Raised further, its message would be logged.
            failure = log.describe(error)
            # Its frames hold the whole request, in a cycle that only a full garbage collection would free.
            error.__traceback__ = None
            if unfinished:
                await send(_END)
        seconds = perf_counter() - started
        route = path if path in ROUTES else "other"
        metrics.count(route, status, seconds)
        log.write(request_id, scope["method"], route, status, seconds, size, failure)


@dataclass
class LingeringClose:
    """After an early reply, discards the rest of the body before closing.

    Closing with bytes unread resets the connection, and the client may lose the reply (RFC 9112, 9.6).
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        unread = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers

        async def receive_and_note() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            if not unread or message.get("more_body"):
                await send(message)
            elif message["type"] == "http.response.start":
                await send({**message, "headers": [*message["headers"], (b"connection", b"close")]})
            else:
                await send({**message, "more_body": True})
                deadline = monotonic() + LIMITS.max_seconds
                with suppress(TimeoutError):
                    while unread and monotonic() < deadline:
                        await asyncio.wait_for(receive_and_note(), LINGER_SECONDS)
                await send(_END)

        await self.app(scope, receive_and_note, send_and_linger)


class RequireKey:
    """Not a FastAPI dependency, which would run only after a stranger's body had been read and decoded."""

    def __init__(self, app: ASGIApp, key: str):
        self.app = app
        # A key read from a file ends in a line break, which no header can carry.
        self._key = key.strip().encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (path := _route_path(scope)) in OPEN_PATHS or page.is_page(path):
            return await self.app(scope, receive, send)
        scheme, token = get_authorization_scheme_param(Headers(scope=scope).get("authorization"))
        if scheme.lower() != "bearer" or not token:
            detail = "This server needs its API key. Send the header Authorization: Bearer KEY."
            challenge = _CHALLENGE
        elif not hmac.compare_digest(token.encode("latin-1"), self._key):
            detail = "The API key that was sent is not this server's."
            challenge = _CHALLENGE + ', error="invalid_token"'
        else:
            return await self.app(scope, receive, send)
        problem = problems.refusal(401, "unauthorized", detail, {"WWW-Authenticate": challenge})
        await problem.response()(scope, receive, send)


def _route_path(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path
