"""The service as tests reach it: in this process, or as a real server on loopback."""

from collections.abc import Iterator

import pytest
from fastapi.testclient import TestClient

from benchmarks.server import HOST, serve
from service.api.app import create_app


@pytest.fixture(scope="session")
def client() -> Iterator[TestClient]:
    with TestClient(create_app()) as test_client:
        yield test_client


@pytest.fixture(scope="session")
def server() -> Iterator[str]:
    """The base URL of a server process with default settings."""
    with serve() as running:
        running.connection.close()
        yield f"http://{HOST}:{running.connection.port}"
