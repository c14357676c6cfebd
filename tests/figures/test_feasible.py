"""Constraints in the figure and the CSV of a descent."""

import numpy as np
import pytest

from service.figures.chart import Border

DISC = {"function": "x + y", "constraints": ["x^2 + y^2 <= 1"], "init_x": {"x": 2, "y": 0}}


def labelled(panel, label):
    (mark,) = [mark for mark in panel.marks if mark.label == label]
    return mark


def test_the_veil_covers_what_is_infeasible(chart):
    drawn = chart("/descent", **DISC)
    panel = drawn.panels[0]
    heights = labelled(panel, "infeasible").heights
    x, y = np.meshgrid(panel.x.span.spread(len(heights)), panel.y.span.spread(len(heights)))
    assert ((heights > 0) == (x**2 + y**2 > 1)).all()
    assert drawn.title == "x + y subject to x^2 + y^2 <= 1"
    assert drawn.panels[2].y.label == "violation"


def test_one_variable_has_a_shaded_interval_and_no_panel_for_a_violation_of_zero(chart):
    panel, _ = chart("/descent", function="(x - 3)^2", constraints=["x <= 1"], init_x=-2).panels
    boxes = labelled(panel, "infeasible")
    assert [*boxes.left, *boxes.right] == pytest.approx([1, panel.x.span.high], abs=0.01)


def test_an_equation_is_drawn_by_its_violation_and_a_pole_is_no_root(chart):
    panel, progress = chart("/descent", constraints=["1/x = 2"], init_x=1, view={"x": [-1.001, 2]}).panels
    assert labelled(panel, "equality holds").x == pytest.approx([0.5] * 3, abs=0.01)
    curve = labelled(panel, "violation")
    assert curve.y == pytest.approx(np.abs(1 / curve.x - 2), nan_ok=True)
    assert progress.y.label == "violation"


def test_each_equality_has_its_line(chart):
    panel = chart("/descent", constraints=["x + y = 3", "x*y = 2"], init_x={"x": 3, "y": 0.5}).panels[0]
    assert [mark.label for mark in panel.marks if isinstance(mark, Border)] == ["equality holds"] * 2


@pytest.mark.parametrize(
    "fields",
    [
        DISC,
        DISC | {"constraints": ["x >= 1", "x <= 0"]},
        DISC | {"constraints": ["sqrt(x) + exp(900*y) <= 5", "1/x = y"], "view": {"x": [-3, 3], "y": [-3, 3]}},
        DISC | {"time_limit": 1e-6},
        {"constraints": ["sum(x) = 1"], "init_x": [1, 2, 3]},
    ],
)
def test_awkward_constraints_are_drawn(client, fields):
    assert client.post("/descent", json=fields, headers={"Accept": "image/png"}).content.startswith(b"\x89PNG")


def test_the_table_has_the_violation(client):
    header, first, *_ = client.post("/descent", json=DISC, headers={"Accept": "text/csv"}).text.splitlines()
    assert (header.split(",")[-1], first.split(",")[-1]) == ("violation", "3")
