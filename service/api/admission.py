"""Keep a worker responsive: a few slots and a short queue for heavy work, and a cap on the bytes in transit."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from time import monotonic

from service.api import metrics
from service.api.problems import overloaded
from service.budget import Budget
from service.limits import LIMITS
from service.settings import Settings

# The work on a body can take 200 times its size in memory, so larger ones than this run one at a time.
LARGE_BODY = 2 * 2**20


class Admission:
    """Used from the event loop alone."""

    def __init__(self, settings: Settings):
        self._settings = settings
        self._threads = ThreadPoolExecutor(settings.slots, "slot")
        self._slots = asyncio.Semaphore(settings.slots)
        self._large = asyncio.Semaphore(1)
        self._waiting = 0
        self._held_bytes = 0

    @property
    def busy(self) -> bool:
        return self._slots.locked()

    async def run(self, budget: Budget, job: Callable[[], bytes], body_bytes: int) -> bytes:
        """The job's result, from a slot. Its slot stays taken until its thread is done, whatever the caller does."""
        held = await self._take([self._large, self._slots] if body_bytes > LARGE_BODY else [self._slots])
        started = monotonic()
        held.callback(lambda: metrics.SLOT_SECONDS.inc(monotonic() - started))

        def finish(future: "asyncio.Future[bytes]") -> None:
            held.close()
            # If the client left, nobody else reads the outcome, and asyncio would log it.
            future.exception()

        future = asyncio.get_running_loop().run_in_executor(self._threads, budget.run, job)
        future.add_done_callback(finish)
        return await asyncio.shield(future)

    async def _take(self, needed: list[asyncio.Semaphore]) -> ExitStack:
        """Takes all of them or none. Closing the result gives them back."""
        if self._waiting >= self._settings.queue_length and any(semaphore.locked() for semaphore in needed):
            raise overloaded()
        self._waiting += 1
        try:
            with ExitStack() as held:
                # The wait counts against the deadline, so it may use up only part of that.
                async with asyncio.timeout(min(self._settings.queue_seconds, LIMITS.max_seconds / 2)):
                    for semaphore in needed:
                        await semaphore.acquire()
                        held.callback(semaphore.release)
                return held.pop_all()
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
