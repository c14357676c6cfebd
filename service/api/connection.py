"""Uvicorn's HTTP connection, with bounds on what a client can make it hold. Uvicorn itself sets none of these."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 2**16
MAX_PIPELINED = 256
# A client that does not take the piece of its answer that is waiting, within this time, is dropped.
STALL_SECONDS = 30.0


class BoundedConnection(HttpToolsProtocol):
    # Received since the parser last handed anything over: an unfinished request line, headers or trailers.
    _pending_bytes = 0
    _stall: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:
        self._pending_bytes += len(data)
        super().data_received(data)
        if self._pending_bytes > MAX_HEADER_BYTES or len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = self.loop.call_later(STALL_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall:
            self._stall.cancel()
