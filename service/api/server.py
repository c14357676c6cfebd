"""Run the application in one or more worker processes."""

import gc
import math
import os
import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import uvicorn
from starlette.types import ASGIApp

from service.api.connection import BoundedConnection
from service.limits import LIMITS

# Longer than a proxy keeps an idle connection, so that it never sends on one that we have just closed.
KEEP_ALIVE_SECONDS = 75
SPARE_BYTES = 2**24


def run(host: str, port: int, workers: int) -> None:
    with ExitStack() as stack:
        if workers > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(TemporaryDirectory(prefix="descent-metrics-"))
        uvicorn.run(
            f"{__name__}:create_worker",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http=BoundedConnection,
            ws="none",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            # Time for a body to arrive, for its work, and for its answer to leave.
            timeout_graceful_shutdown=math.ceil(2 * LIMITS.max_seconds) + 5,
        )


def create_worker() -> ASGIApp:
    gc.disable()
    # Imported here, so that the process that only supervises workers stays small.
    from service.api.app import create_app

    app = create_app()
    # What exists by now lives for ever, so collections need not walk it.
    gc.freeze()
    # Long formulas and large bodies make objects by the million, and take a third less time with rarer collections.
    gc.set_threshold(20_000)
    gc.enable()
    # Once a block this large has been freed, glibc keeps up to twice as much spare memory. Otherwise it hands back
    # the arrays of every step, and each step faults them in again.
    bytes(SPARE_BYTES)
    # The event loop waits this long for the interpreter, each time it wakes beside a busy slot.
    sys.setswitchinterval(0.0005)
    return app
