"""Each form does its job, from what people type."""

import json
import math
import os

import numpy as np
import pytest
from playwright.sync_api import expect

from service.api.page import STATIC
from tests.page.conftest import FIREFOX

PRESETS = json.loads((STATIC / "presets.json").read_text())


def numbers(texts):
    return [float(text) for text in texts]


@pytest.mark.parametrize("preset", PRESETS, ids=lambda preset: preset["name"])
def test_a_preset_draws_and_its_curl_line_gives_its_answer(playground, client, preset):
    playground.open()
    playground.press(preset["name"])
    assert playground.is_drawn()
    assert (playground.request(), playground.field("more").input_value()) == (preset["request"], "")
    path = "/" + preset["job"].replace("minimise", "descent")
    assert json.loads(playground.run_command()) == client.post(path, json=preset["request"]).json()


def test_a_derivative(playground):
    playground.open()
    playground.choose("Derivative")
    playground.run(function="sin(x)", point="pi/2, π/6", order="2", formulas=True)
    assert numbers(playground.column("Derivative", "Derivative of order 2")) == [-1, -0.5]
    assert playground.column("Formulas", "Formula") == ["sin(x)", "-sin(x)"]


def test_a_gradient(playground):
    playground.open()
    playground.choose("Gradient")
    playground.run(function="x^2*y", point="3, 4", hessian=True)
    assert playground.column("Gradient", "Name") == ["Formula", "x", "y"]
    assert playground.column("Gradient", "Partial derivative") == ["", "24", "9"]
    assert playground.column("Hessian", "x") == ["8", "6"]


def test_a_point_without_a_value_among_many(playground):
    playground.open(job="gradient", function="log(a*b)", more='{"points": [{"a": -1, "b": 2}, {"b": 4, "a": 2}]}')
    assert playground.column("Gradient", "Partial derivative") == ["", "–", "–", "", "0.5", "0.25"]
    assert playground.column("Gradient", "Value")[-2:] == ["2", "4"]


def test_a_descent_at_a_rate(playground):
    playground.open()
    playground.choose("Descent at a rate")
    playground.run(function="x^2", point="8", lr="1/4", step_num="3")
    assert playground.column("History", "x") == ["8", "4", "2", "1"]


def test_runs_are_compared_and_the_best_is_marked(playground):
    playground.open(job="descent", function="x^2", point="8", lr="0.25", step_num="1")
    playground.run(runs="as above\nrate 0.5\nGD, rate = 0.25, start -2")
    assert playground.column("Runs", "Run") == ["1", "2 (best)", "3"]
    assert playground.column("Runs", "x") == ["4", "0", "-1"]


def test_the_opening_form_needs_only_a_formula_and_a_start(playground):
    playground.open()
    playground.run(function="100*(q - 7)^2", point="0")
    assert playground.text(".status") == "converged"
    assert playground.column("Result", "Value")[1] == "7"


def test_an_equation_is_solved_without_columns_of_zeros(playground):
    playground.open(job="minimise", function="x^3 + x = 10", point="1")
    assert "Put an equation or a limit in Constraints" in playground.text("#error")
    playground.run(function="", constraints="x^3 + x = 10")
    assert playground.table("Result") == [{"Name": "x", "Value": "2"}]
    assert list(playground.table("History")[0]) == ["Step", "x", "Violation"]
    assert list(playground.table("Constraints")[0]) == ["Constraint", "Active", "Slack"]


def test_constraints_have_their_prices(playground):
    playground.open()
    constraints = "x <= 4\n2y <= 12\n\n3x + 2y <= 18"
    playground.run(function="3x + 5y", point="0, 0", constraints=constraints, bounds="x >= 0, 0 ≤ y", maximize=True)
    assert numbers(playground.column("Result", "Value")) == pytest.approx([36, 2, 6])
    assert playground.column("Constraints", "Active") == ["no", "yes", "yes"]
    assert playground.column("Constraints", "Price") == ["0", "1.5", "1"]


def test_a_search_finds_every_solution(playground):
    playground.open()
    playground.run(function="", point="1", constraints="x^2 = 2", bounds="-pi <= x <= pi", starts="10")
    assert sorted(numbers(playground.column("Solutions", "x"))) == pytest.approx([-math.sqrt(2), math.sqrt(2)])


def test_equal_minima_are_shown_alike(playground):
    playground.open()
    playground.press("Four minima")
    assert playground.column("Minima", "Kind") == ["lowest"] * 4
    assert len(set(playground.column("Minima", "Value"))) == 1


def test_the_edge_of_a_domain_is_not_called_a_bound(playground):
    playground.open(job="minimise", function="sqrt(q) + q", point="0", bounds="q >= 0")
    assert playground.text("#verdict") == "converged Reached a local minimum."


def test_two_pasted_columns_are_fitted(playground):
    playground.open()
    playground.choose("Fit")
    playground.run(table="Load (kg)\tLength (mm)\n1\t2,1\n2\t3,9\n3\t6,2\n4\t7,8")
    assert playground.column("Columns read", "Name") == ["Load", "Length"]
    assert playground.field("model").input_value() == "Length = a*Load + b"
    values, covariance = np.polyfit([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8], 1, cov=True)
    saved = playground.download_table("Parameters")
    assert numbers(row["Value"] for row in saved) == pytest.approx(values)
    assert numbers(row["Standard error"] for row in saved) == pytest.approx(np.sqrt(covariance.diagonal()))
    assert list(playground.table("Parameters")[0].values()) == ["a", "1.940", "0.091", "1.550", "2.330"]


@pytest.mark.parametrize("field", ["data", "more"])
def test_a_table_pasted_into_another_form_is_one_click_from_a_fit(playground, field):
    playground.open()
    playground.run(**{field: "y,x\n2,1\n4,2\n6.1,3"})
    playground.press("Fit this table")
    assert (playground.text(".status"), playground.request()["model"]) == ("converged", "y = a*x + b")


def test_a_file_is_fitted_and_its_curl_line_names_it(playground, tmp_path):
    file = tmp_path / "it's; a,b.txt"
    file.write_text("t\tT (°C)\n0\t1\n1\t3\n2\t5.2\n", encoding="utf-16")
    playground.open()
    playground.press("Curve fit")
    playground.field("file").set_input_files(file)
    expect(playground.field("model")).to_have_value("T = a*exp(-k*t) + c")
    playground.page.select_option("#template", "Straight line")
    playground.run(fit_bounds="a >= 0", residuals=True)
    assert playground.column("Parameters", "Value")[0] == "2.100"
    assert json.loads(playground.run_command(tmp_path))["parameters"]["a"] == pytest.approx(2.1)
    expect(playground.page.locator("#unlinked")).to_be_visible()


@pytest.mark.skipif(FIREFOX, reason="This is how Chromium treats a changed file")
def test_a_file_that_was_saved_again_is_asked_for_again(playground, tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("x,y\n1,2\n2,4\n")
    playground.open(job="fit")
    playground.field("file").set_input_files(file)
    playground.press("Run")
    file.write_text("x,y\n1,3\n2,6\n3,9\n")
    os.utime(file, (0, 1e9))
    playground.press("Run")
    assert "Choose it again" in playground.text("#error")
    playground.field("file").set_input_files(file)
    playground.press("Run")
    assert playground.column("Parameters", "Value")[0] == "3"


def test_a_gap_is_not_counted_as_a_number(playground):
    playground.open(job="fit", table="x,y\n1,2\n2,4\n3,\n4,8.1")
    assert playground.column("Columns read", "Holds") == ["4 numbers", "3 numbers, 1 missing"]
    assert "left out: row 2 " in playground.text("#verdict")


@pytest.mark.skipif(FIREFOX, reason="Playwright cannot grant it the clipboard")
def test_a_paste_replaces_a_long_table(playground, page):
    page.context.grant_permissions(["clipboard-write"])
    playground.open(job="fit", table="t,y\n" + "".join(f"{t},{3 * t}\n" for t in range(2000)))
    page.evaluate("navigator.clipboard.writeText('u\\tv\\r\\n1\\t2\\r\\n2\\t4')")
    playground.field("table").press("ControlOrMeta+A")
    playground.field("table").press("ControlOrMeta+V")
    expect(playground.field("model")).to_have_value("v = a*u + b")
    assert playground.field("table").input_value() == "u\tv\n1\t2\n2\t4"


def test_every_common_model_is_accepted_beside_columns_named_like_its_parameters(playground):
    playground.open(job="fit", table="a,K,c\n" + "".join(f"{t},{t / (t + 3) + t % 2 / 50},0\n" for t in range(1, 13)))
    for name in playground.page.locator("#template option").all_text_contents()[1:]:
        playground.page.select_option("#template", name)
        playground.press("Run")
        assert playground.text("#error") == ""
        assert not {"a", "K", "c"} & set(playground.column("Parameters", "Parameter"))


def test_a_model_that_the_user_wrote_outlasts_a_new_table(playground):
    playground.open()
    playground.press("Curve fit")
    playground.fill(model="v = g*t")
    playground.run(table="t,v\n1,9.8\n2,19.7")
    assert playground.request()["model"] == "v = g*t"


def test_groups_with_every_option(playground):
    rows = [
        f"{site},{t},{slope * t + 1 + t % 2 / 100}" for site, slope in [("=N", 2), ("<b>S</b>", 3)] for t in range(6)
    ]
    playground.open(job="fit", table="\n".join(["site,t,y", *rows, "empty,1,"]), model="y = a*t + b")
    playground.run(by="site", sigma="0.01", guesses="a = 1", derived="twice = 2a", predict="t\n10")
    assert playground.column("Parameters", "Group") == ["=N", "=N", "<b>S</b>", "<b>S</b>", "empty", "empty"]
    assert numbers(playground.column("Derived", "Value")) == pytest.approx([4, 6], abs=0.01)
    assert numbers(playground.column("Predictions", "Value")) == pytest.approx([21, 31], abs=0.02)
    assert playground.download_table("Parameters")[0]["Group"] == "'=N"
    playground.run(shared="b", more='{"include": ["profile"]}')
    assert playground.column("Goodness of fit", "Group")[-1] == "all together"
    assert playground.column("Profile intervals", "Parameter") == ["b"]


def test_a_value_has_digits_down_to_its_error(playground):
    data = "y = [10000003.66, 10000003.74]"
    playground.open(job="minimise", function="sum((y - m)^2)", point="0", data=data, fit="on")
    assert playground.table("Parameters")[0] == {"Name": "m", "Value": "10000003.700", "Standard error": "0.040"}


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [(-2783.4, 171, "-2780"), (3.14e17, 4.5e20, "3.1e+17"), (-0.0012, 3, "-0.0012"), (1.2345e8, 2e6, "1.235e+8")],
)
def test_a_value_is_rounded_to_its_error_but_never_to_zero(playground, page, value, error, shown):
    playground.open()
    rounded = "async (pair) => (await import('./static/table.js')).toError(...pair).text"
    assert page.evaluate(rounded, [value, error]) == shown


@pytest.mark.parametrize(
    ("typed", "bounds"),
    [
        ("x, y >= 0", {"x": [0, None], "y": [0, None]}),
        ("0 <= x, x <= 5", {"x": [0, 5]}),
        ("0 <= x <= 1, y <= 5", {"x": [0, 1], "y": [None, 5]}),
        ("0 <= x\ny <= 5", {"x": [0, None], "y": [None, 5]}),
    ],
)
def test_bounds_of_several_variables(playground, typed, bounds):
    playground.open(job="minimise", function="x^2 + y^2", point="1, 1", bounds=typed)
    assert playground.request()["bounds"] == bounds


def test_every_one_of_many_parameters_is_shown(playground):
    playground.open(job="minimise", function="sum((w - t)^2)", point=f"w = {[0] * 15}", data=f"t = {[*range(1, 16)]}")
    assert numbers(playground.column("Result", "Value")[1:]) == [*range(1, 16)]


@pytest.mark.parametrize(
    ("typed", "point"),
    [
        (".5, −2", [0.5, -2]),
        ("(1, 2)", [1, 2]),
        ("x = 1, y = 2e3", {"x": 1, "y": 2000}),
        ('{"x": [1]}', {"x": [1]}),
        ("1,0,0.5,100", [1, 0, 0.5, 100]),
        ("[1,200]", [1, 200]),
        ("(1 + 2)/(3 + 1)", 0.75),
        ("x = [pi/2], y = max(1, 2)", {"x": [math.pi / 2], "y": 2}),
    ],
)
def test_a_point_is_read_as_people_write_it(playground, typed, point):
    playground.open(job="gradient", function="x", point=typed)
    assert playground.request()["at"] == point


@pytest.mark.parametrize(
    ("typed", "bounds"),
    [
        ("3 >= x > -1", [-1, 3]),
        ("x >= 0\nx <= pi", [0, math.pi]),
        ("-pi <= x", [-math.pi, None]),
        ("pi >= x", [None, math.pi]),
        ("-inf < x < 2", [None, 2]),
        ("x = 1", [1, 1]),
    ],
)
def test_bounds_are_read_as_people_write_them(playground, typed, bounds):
    playground.open(job="minimise", function="x^2", point="1", bounds=typed)
    assert playground.request()["bounds"] == {"x": bounds}
