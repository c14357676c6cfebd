"""The time that the job on this thread may use. Every long loop calls `check`."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from time import monotonic, thread_time
from typing import TypeVar

import numpy as np

# What a timed-out answer may still take, for work that it cannot do without.
OVERTIME_SECONDS = 0.4

T = TypeVar("T")


class OutOfTimeError(Exception):
    """The deadline passed, or the client left."""


class TooHeavyError(Exception):
    """A job that was tried in place needs a slot. Jobs have no side effects, so it can start again."""


class Budget:
    def __init__(self, deadline: float = math.inf, allowance: float = math.inf):
        """`deadline` is on the monotonic clock. `allowance` is processor time, for a job on the event loop."""
        self.deadline = deadline
        self.allowance = allowance
        self.overtime = 0.0
        self.started = self.processor_started = 0.0
        self.reporting = True
        # The latest step, value and gradient norm of a descent.
        self.progress: tuple[int, float, float] | None = None

    def cancel(self) -> None:
        self.deadline = -math.inf

    def run(self, job: Callable[[], T]) -> T:
        self.started, self.processor_started = monotonic(), thread_time()
        token = _current.set(self)
        try:
            # Values that are not finite are results here, not warnings.
            with np.errstate(all="ignore"):
                return job()
        finally:
            _current.reset(token)


_UNLIMITED = Budget()
_current: ContextVar[Budget] = ContextVar("budget", default=_UNLIMITED)


def check() -> None:
    budget = _current.get()
    now = monotonic()
    if now > budget.deadline + budget.overtime:
        raise OutOfTimeError
    # Waiting for the interpreter lock is not the job's fault, so processor time decides.
    if now - budget.started > budget.allowance < thread_time() - budget.processor_started:
        raise TooHeavyError


def expect(seconds: float) -> None:
    """Announce work of about this length, so that a heavy job leaves the event loop before it starts."""
    # Estimates are rough, and a job that outlasts its allowance wastes all of it.
    if 3 * seconds > _current.get().allowance:
        raise TooHeavyError


def remaining() -> float:
    """Seconds to the deadline."""
    return _current.get().deadline - monotonic()


def shorten_to(seconds: float) -> None:
    budget = _current.get()
    budget.deadline = min(budget.deadline, budget.started + seconds)


@contextmanager
def server_time() -> Iterator[None]:
    """For the server's own preparations: they count against its deadline, but not against a later `shorten_to`."""
    budget, began = _current.get(), monotonic()
    try:
        yield
    finally:
        budget.started += monotonic() - began


@contextmanager
def overtime(seconds: float = OVERTIME_SECONDS) -> Iterator[None]:
    """Negative `seconds` stop the block early, to leave time for what must follow it."""
    budget = _current.get()
    before, budget.overtime = budget.overtime, seconds
    try:
        yield
    finally:
        budget.overtime = before


def closing() -> AbstractContextManager[None]:
    """Overtime that counts from now, since a factorisation cannot be interrupted and may have used up the usual."""
    late = -remaining()
    return overtime(OVERTIME_SECONDS + (late if 0 < late < math.inf else 0.0))


@contextmanager
def unreported() -> Iterator[None]:
    budget = _current.get()
    before, budget.reporting = budget.reporting, False
    try:
        yield
    finally:
        budget.reporting = before


def report(step: int, value: float, gradient_norm: float) -> None:
    budget = _current.get()
    if budget.reporting:
        budget.progress = (step, value, gradient_norm)
