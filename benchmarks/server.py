"""Start a server on loopback, time requests to it over one kept-alive connection, and stop it."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import orjson

HOST = "127.0.0.1"
PRODUCT = ("service",)
PATIENCE_SECONDS = 60
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
# Uvicorn drops a connection after 5 idle seconds, which a slow neighbour's turn can exceed.
RECONNECT_AFTER_SECONDS = 4


def encode(request: dict[str, Any]) -> bytes:
    return orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)


@dataclass(frozen=True)
class Reply:
    seconds: float
    code: int
    body: bytes

    def json(self) -> dict[str, Any]:
        return orjson.loads(self.body) if self.code == 200 else {"status": f"HTTP {self.code}"}

    def excerpt(self) -> str:
        return self.body[:300].decode(errors="replace")


class Server:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process = process
        self.connection = HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)
        self.ready_seconds = self._wait_until_ready()
        self._last_used = time.perf_counter()

    def _wait_until_ready(self) -> float:
        started = time.perf_counter()
        while self.process.poll() is None and time.perf_counter() - started < PATIENCE_SECONDS:
            try:
                self.connection.request("GET", "/health")
                self.connection.getresponse().read()
                return time.perf_counter() - started
            except ConnectionError:
                self.connection.close()
                time.sleep(0.01)
        raise SystemExit(f"A server did not start. Run it by hand to see why: {self.process.args}")

    def post(self, path: str, body: bytes, content_type: str = "application/json") -> Reply:
        """The clock runs from the first byte sent to the last byte read; decoding is not timed."""
        if time.perf_counter() - self._last_used > RECONNECT_AFTER_SECONDS:
            self.connection.close()
            self.connection.connect()
        started = time.perf_counter()
        self.connection.request("POST", path, body, {"Content-Type": content_type})
        response = self.connection.getresponse()
        answer = response.read()
        self._last_used = time.perf_counter()
        return Reply(self._last_used - started, response.status, answer)

    def peak_megabytes(self) -> float:
        """The most resident memory that the process has held so far. Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def serve(module_and_arguments: tuple[str, ...] = PRODUCT) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [sys.executable, "-m", *module_and_arguments, "--port", str(port)],
        env=os.environ | ONE_THREAD,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield Server(process, port)
        finally:
            process.kill()
