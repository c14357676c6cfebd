"""The exception for a request that cannot be run."""


class RequestError(Exception):
    """Says what is wrong, where, and what to send instead."""

    def __init__(self, code: str, detail: str, pointer: str = "/function", position: int | None = None):
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.pointer = pointer
        self.position = position


def shorten(text: str, length: int = 60) -> str:
    """A piece of the caller's text, cut to a length that is safe to quote in a message."""
    return text if len(text) <= length else text[: length - 1] + "…"


def pointer_to(base: str, *keys: str | int) -> str:
    """A JSON pointer (RFC 6901)."""
    return base + "".join("/" + shorten(str(key)).replace("~", "~0").replace("/", "~1") for key in keys)
