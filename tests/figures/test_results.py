"""Every form of an answer is made from the endpoint's one result."""

import contextlib

import pytest

from service.api.spreadsheet import history_csv
from service.budget import Budget
from service.endpoints.binding import CACHE
from service.endpoints.descent import descent
from service.endpoints.requests import DescentRequest
from service.figures.render import chart_of, render

BOWL = {"function": "x0**2 + x1**2", "init_x": [-3, 4], "lr": 0.25, "step_num": 1}
LINE = {"function": "sum((y - a*t)**2)", "init_x": 0, "data": {"t": [1, 2, 3], "y": [2, 4, 7]}}


@contextlib.contextmanager
def descent_without_history(request):
    with descent(request) as result:
        for run in result.runs:
            run.history = None
        yield result


def test_a_run_without_history_is_a_table_of_its_last_step():
    table = Budget().run(lambda: history_csv(descent_without_history, DescentRequest(**BOWL)))
    assert table.splitlines()[1:] == [b"1,-1.5,2,6.25,5"]


@pytest.mark.parametrize(
    "fields",
    [
        BOWL,
        LINE,
        BOWL | {"runs": [{}, {"lr": 9}]},
        {"function": "x**2", "init_x": 1},
        {"function": "sum(x**2)", "init_x": [1, 2, 3]},
    ],
)
def test_a_run_without_history_is_drawn_with_no_start(fields):
    request = DescentRequest(**fields)
    chart = Budget().run(lambda: chart_of(descent_without_history, request))
    assert not [mark for panel in chart.panels for mark in panel.marks if "start" in mark.label]
    assert Budget().run(lambda: render("png", descent_without_history, request)).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("path", "fields", "accept"),
    [
        ("/descent", BOWL, "text/csv"),
        ("/descent", BOWL, "image/svg+xml"),
        ("/gradient", {"function": "x*y", "at": [1, 2]}, "image/svg+xml"),
        ("/derivative", {"function": "x**2", "at": 1}, "image/svg+xml"),
    ],
)
def test_the_formula_is_bound_once(path, fields, accept, monkeypatch, client):
    borrowed, borrow = [], CACHE.borrow
    monkeypatch.setattr(CACHE, "borrow", lambda *given: borrowed.append(given) or borrow(*given))
    client.post(path, json=fields, headers={"Accept": accept}).raise_for_status()
    assert len(borrowed) == 1
