import pytest


class Service:
    def __init__(self, client):
        self.client = client

    def ask(self, path, function, **fields):
        reply = self.client.post(path, json={"function": function, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, path, function, **fields):
        """The first error of a request that must be refused."""
        reply = self.client.post(path, json={"function": function, **fields})
        assert reply.status_code == 422, reply.text
        return reply.json()["errors"][0]

    def derivative(self, function, at, **fields):
        return self.ask("/derivative", function, at=at, **fields)

    def gradient(self, function, at, **fields):
        return self.ask("/gradient", function, at=at, **fields)

    def descent(self, function, init_x, **fields):
        return self.ask("/descent", function, init_x=init_x, **fields)


@pytest.fixture(scope="session")
def service(client):
    return Service(client)
