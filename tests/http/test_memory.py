"""A worker's memory does not wait for the garbage collector, which a worker runs rarely."""

import gc

import pytest

from service.endpoints.binding import CACHE
from service.kernels.compiled import Compiled


@pytest.mark.parametrize(("path", "point"), [("/derivative", "at"), ("/gradient", "at"), ("/descent", "init_x")])
def test_a_formula_that_leaves_the_cache_is_freed_at_once(client, monkeypatch, path, point):
    monkeypatch.setattr(CACHE, "capacity", 0)
    function = f"sin(x + 0.{len(path)}071)*x**2"
    gc.disable()
    try:
        assert client.post(path, json={"function": function, point: 0.5}).status_code == 200
        assert not [kept for kept in gc.get_objects() if type(kept) is Compiled and kept.source == function]
    finally:
        gc.enable()
