"""One line of JSON on standard output for each request. It never holds a formula or data."""

import sys
import traceback
from datetime import UTC, datetime

import orjson

INNERMOST_FRAMES = 15


def describe(error: Exception) -> dict[str, object]:
    """An exception without its message, which may quote the request."""
    frames = traceback.extract_tb(error.__traceback__, -INNERMOST_FRAMES)
    return {"type": type(error).__name__, "stack": [f"{at.filename}:{at.lineno} {at.name}" for at in frames]}


def write(
    request_id: str, method: str, route: str, status: int, seconds: float, size: int, failure: dict[str, object] | None
) -> None:
    line = {
        "time": datetime.now(UTC),
        "request_id": request_id,
        "method": method,
        "route": route,
        "status": status,
        "ms": round(seconds * 1000, 2),
        "bytes": size,
        "failure": failure,
    }
    # One write, so that the lines of several workers do not mix. The logging module costs several times as much.
    sys.stdout.buffer.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
    sys.stdout.buffer.flush()
