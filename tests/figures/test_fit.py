"""The figure and the CSV of /fit."""

import csv
import io
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from service.figures.chart import Band, Boxes, Dots, Line
from service.figures.fit import with_error

X = np.arange(1.0, 11)
Y = 2 + 3 * X + np.random.default_rng(0).normal(size=10)
LINE = {"model": "y = a + b*x", "data": {"x (s)": X.tolist(), "y [mV]": Y.tolist()}}


def marks(panel, kind, label=None):
    return [mark for mark in panel.marks if isinstance(mark, kind) and label in (None, mark.label)]


def grouped(labels):
    data = {"x": np.tile(X, len(labels)).tolist(), "y": np.outer(np.arange(1, len(labels) + 1), Y).ravel().tolist()}
    return LINE | {"by": "g", "data": data | {"g": [label for label in labels for _ in X]}}


def rows(client, request):
    reply = client.post("/fit", json=request, headers={"Accept": "text/csv"})
    assert reply.status_code == 200, reply.text
    return list(csv.reader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def test_curve_band_and_residuals_are_those_of_the_textbook(chart):
    drawn = chart("/fit", **LINE)
    upper, lower = drawn.panels
    (curve,), (band,), (residuals,) = marks(upper, Line, "fit"), marks(upper, Band), marks(lower, Dots)
    line = stats.linregress(X, Y)
    assert curve.y == pytest.approx(line.intercept + line.slope * curve.x)
    assert residuals.y == pytest.approx(Y - line.intercept - line.slope * X)
    variance = residuals.y @ residuals.y / 8 * (1 / 10 + (band.x - X.mean()) ** 2 / (10 * X.var()))
    assert band.high - band.low == pytest.approx(2 * stats.t.ppf(0.975, 8) * np.sqrt(variance))
    assert (upper.x.label, upper.y.label, upper.x.scale) == ("x (s)", "y [mV]", "linear")
    assert drawn.sidebar[1][0] == f"b = {with_error(line.slope, line.stderr)}"


def test_sigma_gives_error_bars_and_scales_the_residuals(chart):
    upper, lower = chart("/fit", **LINE, sigma=4).panels
    assert marks(upper, Line, "± σ")[0].y.reshape(-1, 3)[:, :2] == pytest.approx(Y[:, None] + [-4, 4])
    assert marks(lower, Dots)[0].y == pytest.approx((Y - np.polyval(np.polyfit(X, Y, 1), X)) / 4)


def test_weights_scale_the_residuals_and_the_title_names_a_doubt(chart):
    drawn = chart("/fit", **LINE | {"model": "y = a*b*x"}, weights="x^2")
    slope = (X**3 @ Y) / (X**4).sum()
    assert marks(drawn.panels[1], Dots)[0].y == pytest.approx((Y - slope * X) * X)
    assert "undetermined" in drawn.subtitle


def test_a_dilution_series_has_a_log_axis_with_a_place_for_the_control(chart):
    dose = np.append(0, np.geomspace(1e-9, 1e-4, 11))
    data = {"x": dose.tolist(), "y": (90 / (1 + dose / 3e-7) - 5).tolist()}
    panel = chart("/fit", model="y = a/(1 + x/k) + c", data=data).panels[0]
    (dots,), (curve,) = marks(panel, Dots), marks(panel, Line)
    assert dots.x == pytest.approx([panel.x.zero, *np.log10(dose[1:])])
    assert curve.y == pytest.approx(90 / (1 + 10**curve.x / 3e-7) - 5)
    old = chart("/descent", function="sum((y - a/(1 + x/3e-7) + 5)**2)", init_x=1, data=data).panels[0]
    assert old.x.scale == "log"


def test_even_steps_keep_a_linear_axis_and_a_power_law_has_two_log_axes(chart):
    for x, scale in (np.arange(1.0, 1000), "linear"), (np.geomspace(1, 1000), "log"):
        panel = chart("/fit", model="y = a*x^b", data={"x": x.tolist(), "y": (x**2).tolist()}).panels[0]
        assert (panel.x.scale, panel.y.scale) == (scale, scale)


def test_a_view_extends_the_curve(chart):
    (curve,) = marks(chart("/fit", **LINE, view={"x": [-5, 30]}).panels[0], Line, "fit")
    assert (curve.x[0], curve.x[-1]) == (-5, 30)


def test_a_model_of_the_whole_column_is_joined_at_the_data(chart):
    panel = chart("/fit", **LINE | {"model": "y = a + b*cumsum(x)"}).panels[0]
    assert marks(panel, Line, "fit")[0].x.tolist() == X.tolist()
    assert not marks(panel, Band)


def test_several_predictors_show_observed_against_fitted(chart):
    data = {"u": X.tolist(), "v": np.sin(X).tolist(), "y": Y.tolist()}
    (dots,) = marks(chart("/fit", model="y = a*u + b*v", data=data).panels[0], Dots)
    design = np.column_stack([X, np.sin(X)])
    assert dots.x == pytest.approx(design @ np.linalg.lstsq(design, Y)[0])


def test_groups_are_overlaid_and_shared_parameters_listed_once(chart):
    drawn = chart("/fit", **grouped(list("pqrstuvwxy")), shared=["a"])
    assert [dots.label for dots in marks(drawn.panels[0], Dots)] == list("pqrstuvw")
    assert [text[0] for text, _ in drawn.sidebar[:5]] == list("apbqb")
    assert "the first 8" in drawn.subtitle


def test_a_density_is_drawn_over_its_histogram_only_if_it_is_one(chart):
    sample = np.random.default_rng(0).exponential(5, 200)
    (panel,) = chart("/fit", log_likelihood="-t/s - log(s)", data={"t": sample.tolist()}).panels
    (boxes,), (density,) = marks(panel, Boxes), marks(panel, Line)
    assert density.y == pytest.approx(stats.expon.pdf(density.x, scale=sample.mean()))
    assert boxes.top @ (boxes.right - boxes.left) == pytest.approx(1)
    estimates, _ = chart("/fit", log_likelihood="3 - t/s - log(s)", data={"t": sample.tolist()}).panels
    assert marks(estimates, Dots)[0].y == pytest.approx([np.sqrt(200)])


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (9.9512, 0.1234, "9.95 ± 0.12"),
        (-918.3, 247, "−920 ± 250"),
        (1.5e-9, 2.51e-10, "(1.50 ± 0.25)e−9"),
        (-0.0001, 0.0996, "0.00 ± 0.10"),
        (2, 0, "2"),
        (2, np.nan, "2 ± ?"),
        (np.nan, np.nan, "none"),
    ],
)
def test_a_value_is_rounded_to_its_error(value, error, text):
    assert with_error(value, error) == text


AWKWARD = {
    "one row": {"model": "y = a*x", "data": {"x": [1], "y": [2]}},
    "zeros": {"model": "y = a*x", "data": {"x": [0, 0, 0], "y": [0, 0, 0]}},
    "huge": {"model": "y = a*x", "data": {"x": [1e-150, 1, 1e150], "y": [1e-150, 2, 1e150]}},
    "no time": LINE | {"time_limit": 1e-6},
    "a matrix": {"model": "y = X @ w", "start": {"w": [0, 0]}, "data": {"X": [[1, 2], [3, 5], [4, 4]], "y": [1, 2, 3]}},
    "a failed group": {
        "model": "y = a*log(x)",
        "by": "g",
        "data": {"g": [1, 1, 2, 2, 3], "x": [-1, -2, 2, 3, None], "y": [1, 2, 3, 4, 5]},
    },
    "no maximum": {"log_likelihood": "a*x", "data": {"x": [1, 2]}},
    "a likelihood of all rows": {"log_likelihood": "1 - sum((x - m)^2)", "data": {"x": [1, 2]}},
    "a small page": grouped(["p", "q"]) | {"view": {"width": 320, "height": 320}},
}


@pytest.mark.parametrize("request_body", AWKWARD.values(), ids=AWKWARD)
def test_whatever_has_an_answer_has_a_figure_and_a_table(client, request_body):
    forms = ["application/json", "image/svg+xml", "text/csv"]
    codes = [client.post("/fit", json=request_body, headers={"Accept": form}).status_code for form in forms]
    assert codes == [200] * 3


def test_labels_stay_text_in_a_figure(client):
    labels = ["<script>x</script>", "$\\frac{$", "_first"]
    svg = client.post("/fit", json=grouped(labels), headers={"Accept": "image/svg+xml"}).content
    texts = [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
    assert [texts.count(label) for label in labels] == [2, 2, 2]


def test_the_table_holds_the_answer_to_the_last_digit(client):
    answer = client.post("/fit", json=LINE).json()
    header, *body = rows(client, LINE)
    assert header == ["group", "parameter", "value", "standard_error", "low", "high", "status"]
    for (group, name, *numbers, status), expected in zip(body, "ab", strict=True):
        assert (group, name, status) == ("", expected, "converged")
        known = [answer["parameters"][name], answer["standard_errors"][name], *answer["intervals"][name]]
        assert list(map(float, numbers)) == known


def test_labels_stay_text_in_the_table(client):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "a;=1", 'say "é", twice', -5]
    cells = [row[0] for row in rows(client, grouped(labels))[1::2]]
    assert cells == ["'=1+1", "'@SUM(A1)", "'-2+3", "a;'=1", 'say "é", twice', "-5"]


def test_a_group_with_no_fit_keeps_its_rows(client):
    body = rows(client, AWKWARD["a failed group"])[1:]
    assert [(row[0], row[-1]) for row in body] == [("1", "undefined"), ("2", "converged"), ("3", "undefined")]
    assert body[0][2:6] == body[2][2:6] == [""] * 4
