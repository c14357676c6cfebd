"""Uvicorn's HTTP connection, with bounds on what a client can make it hold. Uvicorn itself sets none of these."""

import asyncio

import httptools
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
        self._unset_keepalive_if_required()
        try:
            while data:
                data = self._feed(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        if self._pending_bytes > MAX_HEADER_BYTES or len(self.pipeline) > MAX_PIPELINED:
            self.transport.abort()

    def _feed(self, data: bytes) -> bytes:
        """Parses `data`, and returns what must be parsed again.

        Java and `curl --http2` offer to upgrade, on which the parser skips the body. The offer may be ignored
        (RFC 9110, 7.8), so the request is read again without it.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            method = self.parser.get_method()
            if method == b"CONNECT":
                raise httptools.HttpParserError from None
            lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            head = b"%s %s HTTP/%s\r\n" % (method, self.url, self.parser.get_http_version().encode())
            self.parser = httptools.HttpRequestParser(self)
            return b"".join([head, *lines, b"\r\n", data[upgrade.args[0] :]])
        return b""

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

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
