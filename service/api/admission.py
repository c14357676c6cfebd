"""Keep a worker responsive: a few slots for heavy work, a limit on the wait for one, and a cap on the bytes held."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any, TypeVar

from service.api import metrics
from service.api.problems import overloaded
from service.limits import LIMITS
from service.settings import Settings

# The work on a body can take 200 times its size in memory, so larger ones than this run one at a time.
LARGE_BODY = 2 * 2**20
# What a waiting request holds apart from a large body: its tasks, its headers and a small body. This bounds the queue.
WAITING_BYTES = 2**17

T = TypeVar("T")


class Admission:
    """What the requests of one worker share. Used from the event loop alone."""

    def __init__(self, settings: Settings):
        self.settings = settings
        self.threads = ThreadPoolExecutor(settings.slots, "slot")
        self.slots = asyncio.Semaphore(settings.slots)
        self.large = asyncio.Semaphore(1)
        self.held_bytes = 0


class Ticket:
    """One request's share of the bytes and the slots."""

    def __init__(self, admission: Admission):
        self._admission = admission
        self._claimed = 0
        self._slot: ExitStack | None = None
        self._running: asyncio.Future[Any] | None = None

    @property
    def has_slot(self) -> bool:
        return self._slot is not None

    @property
    def slots_full(self) -> bool:
        return self._admission.slots.locked()

    def claim(self, size: int) -> None:
        """Counts bytes until `close`. One request alone is never refused."""
        held = self._admission.held_bytes
        if held > self._claimed and held + size > self._admission.settings.buffer_bytes:
            raise overloaded()
        self._claimed += size
        self._admission.held_bytes += size

    async def take_slot(self, body_bytes: int) -> None:
        admission = self._admission
        needed = [admission.large, admission.slots] if body_bytes > LARGE_BODY else [admission.slots]
        if any(semaphore.locked() for semaphore in needed):
            self.claim(WAITING_BYTES)
        with suppress(TimeoutError), ExitStack() as held:
            # The wait counts against the deadline, so it may use up only part of that.
            async with asyncio.timeout(min(admission.settings.queue_seconds, LIMITS.max_seconds / 2)):
                for semaphore in needed:
                    await semaphore.acquire()
                    held.callback(semaphore.release)
            started = monotonic()
            held.callback(lambda: metrics.SLOT_SECONDS.inc(monotonic() - started))
            self._slot = held.pop_all()
        # Raised while the timeout is being handled, this would keep the request alive in a cycle on Python 3.12.
        if not self.has_slot:
            raise overloaded()

    def start(self, job: Callable[[], T]) -> "asyncio.Future[T]":
        """Runs the job in the slot that has been taken."""
        self._running = running = asyncio.get_running_loop().run_in_executor(self._admission.threads, job)
        # If the client left, nobody else reads the outcome, and asyncio would log it.
        running.add_done_callback(lambda done: done.exception())
        return running

    def release_slot(self) -> None:
        """A thread cannot be stopped from outside, so the slot stays taken until its job is done."""
        slot, running = self._slot, self._running
        self._slot = self._running = None
        if slot and running and not running.done():
            running.add_done_callback(lambda _: slot.close())
        elif slot:
            slot.close()

    def close(self) -> None:
        self.release_slot()
        self._admission.held_bytes -= self._claimed
