import numpy as np
import orjson
import pytest


class Fitter:
    """Sends requests that hold NumPy arrays to /fit."""

    def __init__(self, client):
        self.client = client

    def reply(self, model, data, **fields):
        body = {"model": model, "data": data, **fields}
        content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY, default=np.ndarray.tolist)
        return self.client.post("/fit", content=content)

    def __call__(self, model, data, **fields):
        reply = self.reply(model, data, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, model, data, **fields):
        reply = self.reply(model, data, **fields)
        assert reply.status_code == 422, reply.text
        return reply.json()["errors"][0]


@pytest.fixture(scope="session")
def fit(client):
    return Fitter(client)


@pytest.fixture
def rng():
    return np.random.default_rng(7)
