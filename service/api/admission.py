"""Keep a worker responsive: a few slots and a short queue for heavy work, and a cap on the bytes in transit."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from time import monotonic

from service.api import metrics
from service.api.problems import overloaded
from service.budget import Budget
from service.limits import LIMITS
from service.settings import Settings


class Admission:
    """Used from the event loop alone."""

    def __init__(self, settings: Settings):
        self._settings = settings
        self._threads = ThreadPoolExecutor(settings.slots, "slot")
        self._slots = asyncio.Semaphore(settings.slots)
        self._waiting = 0
        self._held_bytes = 0

    @property
    def busy(self) -> bool:
        return self._slots.locked()

    async def run(self, budget: Budget, job: Callable[[], bytes]) -> bytes:
        """The job's result, from a slot. Its slot stays taken until its thread is done, whatever the caller does."""
        await self._take_slot()
        future = asyncio.get_running_loop().run_in_executor(self._threads, budget.run, job)
        future.add_done_callback(partial(self._free_slot, monotonic()))
        return await asyncio.shield(future)

    def _free_slot(self, taken: float, future: "asyncio.Future[bytes]") -> None:
        self._slots.release()
        metrics.SLOT_SECONDS.inc(monotonic() - taken)
        # If the client left, nobody else reads the outcome, and asyncio would log it.
        future.exception()

    async def _take_slot(self) -> None:
        if not self.busy:
            await self._slots.acquire()
            return
        if self._waiting >= self._settings.queue_length:
            raise overloaded()
        self._waiting += 1
        try:
            # The wait counts against the deadline, so it may use up only part of that.
            async with asyncio.timeout(min(self._settings.queue_seconds, LIMITS.max_seconds / 2)):
                await self._slots.acquire()
        except TimeoutError:
            raise overloaded() from None
        finally:
            self._waiting -= 1

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that claims bytes until the block ends. One request alone is never refused."""
        claimed = 0

        def claim(size: int) -> None:
            nonlocal claimed
            if self._held_bytes > claimed and self._held_bytes + size > self._settings.buffer_bytes:
                raise overloaded()
            claimed += size
            self._held_bytes += size

        try:
            yield claim
        finally:
            self._held_bytes -= claimed
