"""Prometheus metrics. Several workers share theirs through the files in PROMETHEUS_MULTIPROC_DIR."""

import functools
import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

MEDIA_TYPE = "text/plain; version=0.0.4"

_REGISTRY = CollectorRegistry()
_REQUESTS = Counter("descent_requests", "Requests that have ended", ["route", "status"], registry=_REGISTRY)
_SECONDS = Histogram(
    "descent_request_seconds",
    "Time from a request's headers to the end of its reply",
    ["route"],
    buckets=[0.0005, 0.002, 0.01, 0.05, 0.25, 1, 2.5, 5, 10, 15],
    registry=_REGISTRY,
)
# A counter, since a gauge of busy slots would stay up for ever after a worker was killed.
SLOT_SECONDS = Counter("descent_slot_seconds", "Time that heavy requests have held a slot", registry=_REGISTRY)


@functools.cache
def _series(route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, status), _SECONDS.labels(route)


def count(route: str, status: int, seconds: float) -> None:
    requests, durations = _series(route, status)
    requests.inc()
    durations.observe(seconds)


def exposition() -> bytes:
    shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
    return generate_latest(MultiProcessCollector(None) if shared else _REGISTRY)  # type: ignore[no-untyped-call]
