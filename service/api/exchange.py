"""One request to a formula endpoint, from its first byte to its answer's last."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic

import orjson
from starlette.types import Receive, Scope, Send

from service import budget
from service.api import forms, problems
from service.api.admission import Admission
from service.api.endpoint import Endpoint
from service.api.problems import ProblemError, refusal
from service.budget import Budget
from service.limits import LIMITS

# A request this small is first tried on the event loop, for this much processor time: less if slots are full.
SMALL_BODY = 32_000
IN_PLACE_SECONDS, IN_PLACE_SECONDS_WHEN_BUSY = 0.016, 0.003
PROGRESS_SECONDS = 0.25
# A larger answer goes out in pieces, as fast as the client reads.
PIECE_BYTES = 2**20
LINGER_SECONDS = 0.5


class ClientLeftError(Exception):
    pass


class Exchange:
    def __init__(self, endpoint: Endpoint, admission: Admission, scope: Scope, receive: Receive, send: Send):
        self.endpoint = endpoint
        self.admission = admission
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.receive = receive
        self.send = send
        self.more_body = True
        self.streaming = False

    async def serve(self) -> None:
        with self.admission.holding() as claim:
            try:
                body = await self.read_body(claim)
                accept = self.headers.get(b"accept", b"").decode("latin-1")
                media_type = forms.negotiate(accept, tuple(self.endpoint.renderers))
                content = await self.compute(body, media_type)
                if len(content) > PIECE_BYTES:
                    claim(len(content))
            except ProblemError as problem:
                # Its frames hold the whole request, in a cycle that only a full garbage collection would free.
                await self.refuse(problem.with_traceback(None))
            except ClientLeftError:
                pass
            except Exception:
                await self.refuse(problems.internal())
                raise
            else:
                await self.reply(200, media_type, content)

    async def next_piece(self) -> bytes:
        message = await self.receive()
        if message["type"] == "http.disconnect":
            raise ClientLeftError
        self.more_body = message.get("more_body", False)
        piece: bytes = message.get("body", b"")
        return piece

    async def read_body(self, claim: Callable[[int], None]) -> bytes:
        _refuse_if_too_large(int(self.headers.get(b"content-length", 0)))
        # Not a list of pieces, which would cost far more than their bytes if each were one byte long.
        body = bytearray()
        try:
            async with asyncio.timeout(LIMITS.max_seconds):
                while self.more_body:
                    piece = await self.next_piece()
                    body += piece
                    if len(body) > SMALL_BODY:
                        claim(len(piece))
                    _refuse_if_too_large(len(body))
        except TimeoutError:
            detail = f"The body did not arrive within {LIMITS.max_seconds:g} seconds (max_seconds)."
            raise refusal(408, "body_too_slow", detail) from None
        return bytes(body)

    async def compute(self, body: bytes, media_type: str) -> bytes:
        job = partial(self.endpoint.answer, body, media_type)
        deadline = monotonic() + LIMITS.max_seconds
        if len(body) <= SMALL_BODY and media_type == forms.JSON:
            allowance = IN_PLACE_SECONDS_WHEN_BUSY if self.admission.busy else IN_PLACE_SECONDS
            with suppress(budget.TooHeavyError):
                return Budget(deadline, allowance).run(job)
        allowed = Budget(deadline)
        work = asyncio.ensure_future(self.admission.run(allowed, job, len(body)))
        return await self.watch(work, allowed, PROGRESS_SECONDS if media_type == forms.NDJSON else None)

    async def watch(self, work: "asyncio.Task[bytes]", allowed: Budget, progress_every: float | None) -> bytes:
        """Waits for the work, and stops it if the client leaves."""
        # The body has been read, so the only message left is that the client has gone.
        left = asyncio.ensure_future(self.receive())
        try:
            while not work.done():
                await asyncio.wait([work, left], timeout=progress_every, return_when=asyncio.FIRST_COMPLETED)
                if left.done():
                    raise ClientLeftError
                if progress_every and allowed.progress and not (work.done() and work.exception()):
                    latest, allowed.progress = allowed.progress, None
                    await self.send_progress(*latest)
            return work.result()
        finally:
            allowed.cancel()
            left.cancel()
            if not work.cancel():
                work.exception()

    async def send_progress(self, step: int, value: float, gradient_norm: float) -> None:
        """Only the latest step is ever held, so a slow reader just gets fewer lines."""
        if not self.streaming:
            self.streaming = True
            await self.start(200, forms.NDJSON, {"X-Accel-Buffering": "no"})
        line = orjson.dumps({"step": int(step), "value": float(value), "gradient_norm": float(gradient_norm)})
        await self.send_piece(line + b"\n", more=True)

    async def start(self, status: int, media_type: str, extra: Mapping[str, str]) -> None:
        charset = "; charset=utf-8" if media_type.startswith("text/") else ""
        headers = [(b"content-type", (media_type + charset).encode()), (b"vary", b"Accept")]
        headers += [(name.lower().encode(), value.encode()) for name, value in extra.items()]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def send_piece(self, piece: bytes, more: bool) -> None:
        await self.send({"type": "http.response.body", "body": piece, "more_body": more})

    async def reply(self, status: int, media_type: str, content: bytes, extra: Mapping[str, str] | None = None) -> None:
        """Once a stream has begun, the answer or the problem is its last line."""
        if not self.streaming:
            await self.start(status, media_type, {"Content-Length": str(len(content)), **(extra or {})})
        for first in range(0, len(content) or 1, PIECE_BYTES):
            last = first + PIECE_BYTES
            await self.send_piece(content[first:last], more=last < len(content) or self.more_body)

    async def refuse(self, problem: ProblemError) -> None:
        closing = {"Connection": "close"} if self.more_body else {}
        await self.reply(problem.status, problems.MEDIA_TYPE, problem.document(), {**problem.headers, **closing})
        if closing:
            # Closing with bytes unread resets the connection, and the client may lose the reply (RFC 9112, 9.6).
            with suppress(TimeoutError, ClientLeftError):
                async with asyncio.timeout(LINGER_SECONDS):
                    while self.more_body:
                        await self.next_piece()
            await self.send_piece(b"", more=False)


def _refuse_if_too_large(size: int) -> None:
    if size > LIMITS.max_body_bytes:
        detail = f"The body is past the limit of {LIMITS.max_body_bytes:,} bytes (max_body_bytes)."
        raise refusal(413, "limit_exceeded", detail)
