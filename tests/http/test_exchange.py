"""Bodies, slots and streams, driven through ASGI so that each test decides when a client sends, reads or leaves."""

import asyncio
import gc
import json
import threading
import tracemalloc

import pytest

from service import budget
from service.api import admission, exchange, middleware
from service.api.app import create_app
from service.api.endpoint import Endpoint
from service.endpoints.requests import DescentRequest
from service.limits import LIMITS
from service.settings import Settings

SMALL = b'{"function": "x**2", "at": 10}'
NDJSON = b"application/x-ndjson"
HEAVY = DescentRequest(function="heavy")

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def short_linger(monkeypatch):
    monkeypatch.setattr(middleware, "LINGER_SECONDS", 0.01)


class Call:
    def __init__(self, app, body, more=False, accept=b"*/*", path="/descent"):
        self.incoming, self.sent, self.reading = asyncio.Queue(), [], asyncio.Event()
        self.reading.set()
        self.put(body, more)
        headers = [(b"accept", accept), (b"transfer-encoding", b"chunked")]
        scope = {"type": "http", "method": "POST", "path": path, "query_string": b"", "headers": headers}
        self.task = asyncio.create_task(app(scope, self.incoming.get, self.take))

    def put(self, body, more=False):
        self.incoming.put_nowait({"type": "http.request", "body": body, "more_body": more})

    def leave(self):
        self.incoming.put_nowait({"type": "http.disconnect"})

    async def take(self, message):
        await self.reading.wait()
        self.sent.append(message)

    async def status(self):
        await asyncio.wait_for(self.task, 30)
        assert not self.sent[-1].get("more_body")
        return self.sent[0]["status"]

    def header(self, name):
        return dict(self.sent[0]["headers"]).get(name)

    def lines(self):
        return [json.loads(line) for line in b"".join(message["body"] for message in self.sent[1:]).splitlines()]


async def until(condition):
    async with asyncio.timeout(15):
        while not condition():
            await asyncio.sleep(0.002)


class HeavyJob:
    """Stands in for the work of a body that begins `heavy`: it holds its slot until it is let go."""

    def __init__(self):
        self.running = self.steps = 0
        self.finish = threading.Event()
        self.error = None

    def __call__(self):
        budget.expect(1)
        self.running += 1
        try:
            while not self.finish.wait(0.001):
                self.steps += 1
                budget.report(self.steps, 1.0, 2.0)
                budget.check()
        finally:
            self.running -= 1
        if self.error:
            raise self.error
        return b'{"status": "done"}\n'


@pytest.fixture
def heavy(monkeypatch):
    job, read, render = HeavyJob(), Endpoint.read, Endpoint.render
    monkeypatch.setattr(exchange, "PROGRESS_SECONDS", 0.005)
    monkeypatch.setattr(LIMITS, "max_seconds", 100)
    monkeypatch.setattr(Endpoint, "read", lambda *given: HEAVY if given[1][:5] == b"heavy" else read(*given))
    monkeypatch.setattr(Endpoint, "render", lambda *given: job() if given[1] is HEAVY else render(*given))
    yield job
    job.finish.set()


def one_slot(**settings):
    return create_app(Settings(slots=1, **{"queue_seconds": 30} | settings))


async def test_a_body_may_arrive_in_pieces():
    call = Call(one_slot(), SMALL[:9], more=True, path="/derivative")
    call.put(SMALL[9:])
    assert (await call.status(), call.lines()[0]["derivative"]) == (200, 20)


async def test_a_chunked_body_is_refused_once_it_passes_the_limit(monkeypatch):
    monkeypatch.setattr(LIMITS, "max_body_bytes", 10)
    call = Call(one_slot(), b" " * 6, more=True)
    call.put(b" " * 6, more=True)
    assert (await call.status(), call.header(b"connection")) == (413, b"close")
    assert "max_body_bytes" in call.lines()[0]["detail"]


async def test_a_body_that_stops_arriving_is_refused(monkeypatch):
    monkeypatch.setattr(LIMITS, "max_seconds", 0.01)
    call = Call(one_slot(), b"{", more=True)
    assert (await call.status(), call.header(b"connection")) == (408, b"close")


async def test_bodies_share_a_buffer_that_is_freed_when_a_client_leaves():
    app, large = one_slot(buffer_bytes=150_000), SMALL.ljust(100_000)
    first = Call(app, large, more=True)
    assert await Call(app, large, path="/derivative").status() == 503
    first.leave()
    await first.task
    assert first.sent == []
    assert await Call(app, large, path="/derivative").status() == 200


async def test_a_burst_of_short_jobs_is_served_in_full(heavy):
    app = one_slot()
    calls = [Call(app, b"heavy") for _ in range(100)]
    await until(lambda: heavy.running)
    heavy.finish.set()
    assert [await call.status() for call in calls] == [200] * 100


async def test_past_the_queues_bytes_is_a_503_and_the_rest_are_served(heavy):
    app = one_slot(buffer_bytes=admission.WAITING_BYTES)
    running, queued, extra = (Call(app, b"heavy") for _ in range(3))
    assert (await extra.status(), extra.header(b"retry-after")) == (503, b"1")
    heavy.finish.set()
    assert (await running.status(), await queued.status()) == (200, 200)


async def test_a_long_wait_for_a_slot_is_a_503(heavy):
    app = one_slot(queue_seconds=0.01)
    running, queued = Call(app, b"heavy"), Call(app, b"heavy")
    assert await queued.status() == 503
    heavy.finish.set()
    assert await running.status() == 200


async def test_large_bodies_run_one_at_a_time(heavy):
    app, large = create_app(Settings(slots=2, queue_seconds=0.01)), b"heavy".ljust(admission.LARGE_BODY + 1)
    first, second, small = Call(app, large), Call(app, large), Call(app, b"heavy")
    assert await second.status() == 503
    heavy.finish.set()
    assert (await first.status(), await small.status(), await Call(app, large).status()) == (200, 200, 200)


async def test_a_small_request_needs_no_slot(heavy, monkeypatch):
    monkeypatch.setattr(exchange, "IN_PLACE_SECONDS_WHEN_BUSY", 0.5)
    app = one_slot()
    running = Call(app, b"heavy")
    await until(lambda: heavy.running)
    assert await Call(app, SMALL, path="/derivative").status() == 200
    assert not running.task.done()


async def test_a_collection_is_not_charged_to_a_small_request(monkeypatch):
    collecting = []
    monkeypatch.setattr(Endpoint, "render", lambda *_: collecting.append(gc.isenabled()) or b"{}")
    assert await Call(one_slot(), SMALL, path="/derivative").status() == 200
    assert (collecting, gc.isenabled()) == ([False], True)


async def test_clients_that_leave_free_their_slot_and_their_place_in_the_queue(heavy):
    app = one_slot(buffer_bytes=admission.WAITING_BYTES)
    running, queued = Call(app, b"heavy"), Call(app, b"heavy")
    await until(lambda: heavy.running)
    for call in (queued, running):
        call.leave()
        await call.task
    await until(lambda: not heavy.running)
    heavy.finish.set()
    assert await Call(app, b"heavy").status() == 200


async def test_a_slow_reader_skips_to_the_latest_step(heavy):
    call = Call(one_slot(), b"heavy", accept=NDJSON)
    call.reading.clear()
    await until(lambda: heavy.steps > 100)
    heavy.finish.set()
    await until(lambda: not heavy.running)
    call.reading.set()
    assert await call.status() == 200
    assert len(call.lines()) <= 3
    assert call.lines()[-1] == {"status": "done"}


async def test_a_fault_during_a_stream_is_its_last_line(heavy):
    call = Call(one_slot(), b"heavy", accept=NDJSON)
    await until(lambda: len(call.sent) > 2)
    heavy.error = KeyError()
    heavy.finish.set()
    assert (await call.status(), call.lines()[-1]["status"]) == (200, 500)
    assert call.lines()[0].keys() == {"step", "value", "gradient_norm"}


async def test_a_refusal_before_a_stream_keeps_its_status():
    call = Call(one_slot(), b'{"function": "x +", "init_x": 1}', accept=NDJSON)
    assert (await call.status(), call.header(b"content-type")) == (422, b"application/problem+json")


async def test_a_large_answer_goes_out_in_pieces(monkeypatch):
    monkeypatch.setattr(exchange, "PIECE_BYTES", 7)
    call = Call(one_slot(), SMALL, path="/derivative")
    assert (await call.status(), call.lines()[0]["derivative"]) == (200, 20)
    assert max(len(message["body"]) for message in call.sent[1:]) == 7


ENDINGS = {"refused": 422, "invalid": 422, "not JSON": 400, "answered": 200, "left": 0, "overloaded": 503, "fault": 500}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_request_frees_its_memory_without_a_garbage_collection(heavy, monkeypatch, ending):
    if ending == "fault":
        monkeypatch.setattr(Endpoint, "render", lambda *_: 1 / 0)
    fields = {"function": "sum(x)", "init_x": 1, "lr": 1, "data": {"a": [0.5] * 300_000}}
    fields |= {
        "refused": {"function": "+".join(f"sin({k}*x)" for k in range(2000)) + "+"},
        "invalid": {"lr": "fast"},
        "not JSON": {"lr": float("nan")},
        "left": {"function": "sum((a - x)**2)", "lr": 1e-12, "step_num": 10**7},
    }.get(ending, {})
    app, body = one_slot(queue_seconds=0.01 if ending == "overloaded" else 30), json.dumps(fields).encode()
    blocker = ending == "overloaded" and Call(app, b"heavy")
    # What loads on first use stays loaded.
    await Call(app, json.dumps(fields | {"time_limit": 0.5}).encode()).task
    gc.disable()
    tracemalloc.start()
    try:
        call = Call(app, body)
        if ending == "left":
            asyncio.get_running_loop().call_later(0.3, call.leave)
        await call.task
        await until(lambda: tracemalloc.get_traced_memory()[0] < len(body) / 2)
        assert tracemalloc.get_traced_memory()[1] > len(body)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert (call.sent[0]["status"] if call.sent else 0) == ENDINGS[ending]
    assert not (blocker and blocker.task.done())
