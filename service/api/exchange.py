"""One request to a formula endpoint, from its first byte to its answer's last."""

import asyncio
import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope, Send

from service import budget
from service.api import forms, problems
from service.api.admission import Admission
from service.api.problems import ProblemError, refusal
from service.budget import Budget
from service.endpoints.answers import Answer
from service.errors import RequestError
from service.limits import LIMITS, enforce

# A request this small is first tried on the event loop, for this much processor time: less if slots are full.
SMALL_BODY = 32_000
IN_PLACE_SECONDS, IN_PLACE_SECONDS_WHEN_BUSY = 0.008, 0.003
PROGRESS_SECONDS = 0.25
# A larger answer goes out in pieces, as fast as the client reads, and for no longer than this.
PIECE_BYTES = 2**20
SENDING_SECONDS = 60


class ClientLeftError(Exception):
    pass


@dataclass(frozen=True)
class Endpoint:
    function: Callable[[Any], Answer]
    model: type[BaseModel]
    renderers: Mapping[str, forms.Renderer]

    def answer(self, body: bytes, media_type: str) -> bytes:
        try:
            return self.renderers[media_type](self.function, self.model.model_validate(_decode(body)))
        except ValidationError as error:
            raise problems.invalid(error) from None
        except RequestError as error:
            raise ProblemError(422, [error]) from None
        except budget.OutOfTimeError:
            detail = "Time ran out (time_limit, up to max_seconds). Send a shorter formula or less data."
            raise ProblemError(422, [RequestError("time_limit", detail, "/time_limit")]) from None


def _decode(body: bytes) -> object:
    # Decoding cannot be interrupted, so count first. A number costs a comma, and at most a bracket or two more.
    if len(body) > 2 * LIMITS.max_values:
        enforce("max_values", max(body.count(b","), (body.count(b"[") + body.count(b"{")) // 2), "")
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        detail = f"The body is not JSON in UTF-8: {error}. Put names and text in double quotes; NaN is not allowed."
        raise refusal(400, "not_json", detail) from None


class Exchange:
    def __init__(self, endpoint: Endpoint, admission: Admission, scope: Scope, receive: Receive, send: Send):
        self.endpoint = endpoint
        self.admission = admission
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.receive = receive
        self.send = send
        self.streaming = False

    async def serve(self) -> None:
        with self.admission.holding() as claim:
            try:
                accept = self.headers.get(b"accept", b"").decode("latin-1")
                media_type = forms.negotiate(accept, tuple(self.endpoint.renderers))
                content = await self.compute(await self.read_body(claim), media_type)
                if len(content) > PIECE_BYTES:
                    claim(len(content))
                await self.reply(200, media_type, content)
            except ProblemError as problem:
                await self.reply(problem.status, problems.MEDIA_TYPE, problem.document(), problem.headers)
            except ClientLeftError:
                pass

    async def read_body(self, claim: Callable[[int], None]) -> bytes:
        self.refuse_if_too_large(int(self.headers.get(b"content-length", 0)))
        pieces, size = [], 0
        try:
            async with asyncio.timeout(LIMITS.max_seconds):
                while True:
                    message = await self.receive()
                    if message["type"] == "http.disconnect":
                        raise ClientLeftError
                    pieces.append(message.get("body", b""))
                    size += len(pieces[-1])
                    self.refuse_if_too_large(size)
                    if size > SMALL_BODY:
                        claim(len(pieces[-1]))
                    if not message.get("more_body"):
                        return b"".join(pieces)
        except TimeoutError:
            detail = f"The body did not arrive within {LIMITS.max_seconds:g} seconds (max_seconds)."
            raise refusal(408, "body_too_slow", detail, {"Connection": "close"}) from None

    def refuse_if_too_large(self, size: int) -> None:
        if size > LIMITS.max_body_bytes:
            detail = f"The body is past the limit of {LIMITS.max_body_bytes:,} bytes (max_body_bytes)."
            raise refusal(413, "limit_exceeded", detail)

    async def compute(self, body: bytes, media_type: str) -> bytes:
        def job() -> bytes:
            return self.endpoint.answer(body, media_type)

        deadline = monotonic() + LIMITS.max_seconds
        if len(body) <= SMALL_BODY and media_type == forms.JSON:
            try:
                return Budget(deadline, IN_PLACE_SECONDS_WHEN_BUSY if self.admission.busy else IN_PLACE_SECONDS).run(
                    job
                )
            except budget.TooHeavyError:
                pass
        allowed = Budget(deadline)
        work = asyncio.ensure_future(self.admission.run(allowed, job))
        # The body has been read, so the only message left is that the client has gone.
        left = asyncio.ensure_future(self.receive())
        try:
            while not work.done():
                pause = PROGRESS_SECONDS if media_type == forms.NDJSON else None
                await asyncio.wait([work, left], timeout=pause, return_when=asyncio.FIRST_COMPLETED)
                if left.done():
                    raise ClientLeftError
                if pause and allowed.progress and not (work.done() and work.exception()):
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
        line = orjson.dumps({"step": step, "value": float(value), "gradient_norm": float(gradient_norm)})
        await self.send({"type": "http.response.body", "body": line + b"\n", "more_body": True})

    async def start(self, status: int, media_type: str, extra: Mapping[str, str]) -> None:
        charset = "; charset=utf-8" if media_type.startswith("text/") else ""
        headers = [(b"content-type", (media_type + charset).encode()), (b"vary", b"Accept")]
        headers += [(name.lower().encode(), value.encode()) for name, value in extra.items()]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def reply(self, status: int, media_type: str, content: bytes, extra: Mapping[str, str] | None = None) -> None:
        """Once a stream has begun, the answer or the problem is its last line."""
        if not self.streaming:
            await self.start(status, media_type, {"Content-Length": str(len(content)), **(extra or {})})
        if len(content) <= PIECE_BYTES:
            await self.send({"type": "http.response.body", "body": content})
            return
        try:
            async with asyncio.timeout(SENDING_SECONDS):
                for first in range(0, len(content), PIECE_BYTES):
                    piece, more = content[first : first + PIECE_BYTES], first + PIECE_BYTES < len(content)
                    await self.send({"type": "http.response.body", "body": piece, "more_body": more})
        except TimeoutError:
            raise ClientLeftError from None
