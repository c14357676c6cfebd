"""One run gives the numbers and the figure, and no more history than was asked for."""

import json
from xml.etree import ElementTree

import pytest

BOWL = {"function": "x0**2 + x1**2", "init_x": [-3, 4], "lr": 0.1, "step_num": 100}
HIMMELBLAU = "(x^2 + y - 11)^2 + (x + y^2 - 7)^2"
SEARCH = {"init_x": [0, 0], "bounds": {"x": [-5, 5], "y": [-5, 5]}, "starts": 40}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/derivative", {"function": "x**2", "at": 1}),
        ("/gradient", {"function": "x*y", "at": [1, 2]}),
        ("/descent", BOWL),
        ("/descent", BOWL | {"history_every": 0}),
        ("/descent", BOWL | {"history_rows": 2}),
        ("/fit", {"model": "y = a*t", "data": {"t": [1, 2, 3], "y": [2, 4, 7]}}),
    ],
)
def test_an_included_figure_is_the_one_that_accept_gives(client, path, fields):
    answer = client.post(path, json=fields | {"include": ["figure"]}).json()
    assert answer.pop("figure") == client.post(path, json=fields, headers={"Accept": "image/svg+xml"}).text
    assert answer == client.post(path, json=fields).json()


def test_a_run_that_meets_its_time_limit_is_drawn_as_it_is_answered(client):
    fields = {"function": "sum(sin(x*t))", "init_x": 1, "data": {"t": [1] * 3000}, "lr": 1e-12, "step_num": 10**7}
    fields |= {"time_limit": 0.3, "history_rows": 10, "include": ["figure"]}
    reply = client.post("/descent", json=fields, headers={"Accept": "application/x-ndjson"})
    answer = json.loads(reply.text.splitlines()[-1])
    assert f"time limit after {answer['steps']:,} step" in "".join(ElementTree.fromstring(answer["figure"]).itertext())


@pytest.mark.parametrize(
    ("rows", "steps"),
    [(1, [100]), (2, [0, 100]), (7, [0, 1, 2, 26, 51, 75, 100]), (100, [*range(99), 100]), (10**9, [*range(101)])],
)
def test_history_rows_keeps_the_first_steps_and_a_sample(client, rows, steps):
    fields = BOWL | {"track": {"sum": "x0 + x1"}, "runs": [{}, {"lr": 0.2}]}
    whole = client.post("/descent", json=fields).json()["runs"][1]["history"]
    kept = client.post("/descent", json=fields | {"history_rows": rows}).json()["runs"][1]["history"]
    assert kept["step"] == steps
    assert kept["x"] == [whole["x"][step] for step in steps]
    assert kept["track"]["sum"] == [whole["track"]["sum"][step] for step in steps]


@pytest.mark.parametrize(
    ("function", "best"),
    [
        (HIMMELBLAU, [True] * 4),
        (f"1e-20*({HIMMELBLAU})", [True] * 4),
        (f"{HIMMELBLAU} + 1e6", [True] * 4),
        (f"{HIMMELBLAU} + 1e-9*x", [True, False, False, False]),
        ("abs(x^2 - 2) + abs(y)", [True] * 2),
        ("(x^2 - 2)^2 + (y^2 - 3)^2 + y/100", [True, True, False, False]),
    ],
)
def test_equal_minima_are_all_best(client, chart, function, best):
    answer = client.post("/descent", json=SEARCH | {"function": function}).json()
    assert [minimum["best"] for minimum in answer["minima"]] == best
    marks = chart("/descent", function=function, **SEARCH).panels[0].marks
    assert [len(mark.x) for mark in marks if mark.label.startswith("lowest")] == [sum(best)]


@pytest.mark.parametrize(("path", "field"), [("/gradient", "at"), ("/descent", "init_x")])
def test_variables_names_the_numbers_of_a_list(client, path, field):
    fields = {"function": "f(b, a) = a^2 + b^2", field: [1, 2], "include": ["variables"]}
    assert client.post(path, json=fields).json()["variables"] == ["b", "a"]
