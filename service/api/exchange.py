"""One request to a formula endpoint: its body, its jobs, and the reply that carries its answer."""

import asyncio
import gc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import cached_property, partial
from time import monotonic
from typing import Any, TypeVar

import orjson
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from service.api import forms, problems
from service.api.admission import Ticket
from service.api.endpoint import Endpoint
from service.api.negotiation import negotiate
from service.api.problems import ProblemError, refusal
from service.budget import Budget
from service.limits import LIMITS

# A request this small is first tried on the event loop, for this much processor time: less if slots are full.
SMALL_BODY = 32_000
IN_PLACE_SECONDS, IN_PLACE_SECONDS_WHEN_BUSY = 0.016, 0.003
PROGRESS_SECONDS = 0.25
# A larger answer goes out in pieces, as fast as the client reads.
PIECE_BYTES = 2**20
_VARY = {"Vary": "Accept"}

T = TypeVar("T")


class ValidatedRequest(Request):
    """Hands FastAPI a model that is validated already, since FastAPI would decode and validate on the event loop."""

    def __init__(self, scope: Scope, model: BaseModel):
        # Under a content type other than JSON's, as `curl -d` sends, FastAPI would not ask for `json`.
        super().__init__({**scope, "headers": []})
        self._model = model

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> BaseModel:
        return self._model


class FinishedStream(StreamingResponse):
    """Needs no task to watch for the client's leaving, since no work is left to stop."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.stream_response(send)


class Exchange:
    """Jobs run on the event loop, where a heavy one raises `TooHeavyError`, until `take_slot` has been called."""

    def __init__(self, endpoint: Endpoint, ticket: Ticket, scope: Scope, receive: Receive):
        self.endpoint = endpoint
        self.ticket = ticket
        self._request = Request(scope, receive)
        self._body = b""
        self._budget = Budget()
        self._tasks: list[asyncio.Future[Any]] = []

    @cached_property
    def media_type(self) -> str:
        return negotiate(",".join(self._request.headers.getlist("accept")), tuple(self.endpoint.renderers))

    @property
    def may_run_in_place(self) -> bool:
        return self.media_type == forms.JSON and len(self._body) <= SMALL_BODY

    async def receive_body(self) -> None:
        _refuse_if_too_large(int(self._request.headers.get("content-length", 0)))
        # Not a list of pieces, which would cost far more than their bytes if each were one byte long.
        body, complete = bytearray(), False
        with suppress(TimeoutError):
            async with asyncio.timeout(LIMITS.max_seconds), aclosing(self._request.stream()) as pieces:
                async for piece in pieces:
                    body += piece
                    if len(body) > SMALL_BODY:
                        self.ticket.claim(len(piece))
                    _refuse_if_too_large(len(body))
            complete = True
        if not complete:
            detail = f"The body did not arrive within {LIMITS.max_seconds:g} seconds (max_seconds)."
            raise refusal(408, "body_too_slow", detail)
        self._body = bytes(body)
        allowance = IN_PLACE_SECONDS_WHEN_BUSY if self.ticket.slots_full else IN_PLACE_SECONDS
        self._budget = Budget(monotonic() + LIMITS.max_seconds, allowance)

    async def take_slot(self) -> None:
        self._budget = Budget(self._budget.deadline)
        await self._result(self._task(self.ticket.take_slot(len(self._body))))

    async def validated(self, request: Request) -> ValidatedRequest:
        read = partial(self.endpoint.read, self._body, self._request.headers.get("content-type", ""))
        return ValidatedRequest(request.scope, await self._run(read))

    async def respond(self, request: BaseModel) -> Response:
        job = partial(self.endpoint.render, request, self.media_type)
        if self.media_type != forms.NDJSON:
            return self._response(await self._run(job))
        work = self._start(job)
        # Until there is progress to report, a refusal can still have its own status.
        if first := await self._progress(work):
            headers = _VARY | {"X-Accel-Buffering": "no"}
            return StreamingResponse(self._lines(first, work), headers=headers, media_type=forms.NDJSON)
        return self._response(work.result())

    def close(self) -> None:
        self._budget.cancel()
        while self._tasks:
            task = self._tasks.pop()
            if not task.cancel() and not task.cancelled():
                task.exception()
        self.ticket.close()

    async def _run(self, job: Callable[[], T]) -> T:
        if self.ticket.has_slot:
            return await self._result(self._start(job))
        # A collection of a heavy job's objects would use up a light job's allowance, and send it to the queue.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return self._budget.run(partial(problems.translating, job))
        finally:
            if collecting:
                gc.enable()

    def _start(self, job: Callable[[], T]) -> "asyncio.Future[T]":
        return self.ticket.start(partial(self._budget.run, partial(problems.translating, job)))

    def _task(self, awaitable: Awaitable[T]) -> "asyncio.Future[T]":
        self._tasks.append(task := asyncio.ensure_future(awaitable))
        return task

    @cached_property
    def _disconnect(self) -> "asyncio.Future[Any]":
        # The body has been read, so the only message left is that the client has gone.
        return self._task(self._request.receive())

    async def _wait(self, work: "asyncio.Future[Any]", timeout: float | None = None) -> None:
        await asyncio.wait([work, self._disconnect], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._disconnect.done():
            raise ClientDisconnect

    async def _result(self, work: "asyncio.Future[T]") -> T:
        await self._wait(work)
        return work.result()

    async def _progress(self, work: "asyncio.Future[bytes]") -> bytes | None:
        """The next line, or None once the work is done. Only the latest step is held, so a slow reader gets fewer."""
        while not work.done():
            await self._wait(work, PROGRESS_SECONDS)
            if self._budget.progress and not (work.done() and work.exception()):
                (step, value, gradient_norm), self._budget.progress = self._budget.progress, None
                line = {"step": int(step), "value": float(value), "gradient_norm": float(gradient_norm)}
                return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)
        return None

    async def _lines(self, line: bytes | None, work: "asyncio.Future[bytes]") -> AsyncIterator[bytes | memoryview]:
        """Once a stream has begun, the answer or the problem is its last line."""
        while line:
            yield line
            line = await self._progress(work)
        try:
            last = self._held(work.result())
        except ProblemError as problem:
            # Its frames hold the whole request, in a cycle that only a full garbage collection would free.
            last = problem.with_traceback(None).document()
        except Exception:
            yield problems.internal().document()
            raise
        async for piece in _pieces(last):
            yield piece

    def _held(self, content: bytes) -> bytes:
        if len(content) > PIECE_BYTES:
            self.ticket.claim(len(content))
        return content

    def _response(self, content: bytes) -> Response:
        if len(content) <= PIECE_BYTES:
            return Response(content, headers=_VARY, media_type=self.media_type)
        headers = _VARY | {"Content-Length": str(len(content))}
        return FinishedStream(_pieces(self._held(content)), headers=headers, media_type=self.media_type)


async def _pieces(content: bytes) -> AsyncIterator[memoryview]:
    for first in range(0, len(content), PIECE_BYTES):
        yield memoryview(content)[first : first + PIECE_BYTES]


def _refuse_if_too_large(size: int) -> None:
    if size > LIMITS.max_body_bytes:
        detail = f"The body is past the limit of {LIMITS.max_body_bytes:,} bytes (max_body_bytes)."
        raise refusal(413, "limit_exceeded", detail)
