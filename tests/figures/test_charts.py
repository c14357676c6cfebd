"""What each figure shows, and how it frames itself."""

import numpy as np
import pytest

from service.figures.axis import Axis, Span, number
from service.figures.chart import Arrows, Boxes, Caption, Contours, Line

BOWL = {"function": "x0**2 + x1**2", "init_x": [-3, 4], "step_num": 100}
TIMES = [0, 1, 2, 3, 4]
SQUARES = {"t": TIMES, "y": [2 * t**2 + 1 for t in TIMES], "s": [1, 2, 1, 2, 1]}


def labelled(panel, label):
    (mark,) = [mark for mark in panel.marks if mark.label == label]
    return mark


def of_kind(panel, kind):
    return [mark for mark in panel.marks if isinstance(mark, kind)]


def holds(panel, x, y):
    return panel.x.span.low < x < panel.x.span.high and panel.y.span.low < y < panel.y.span.high


def test_the_tangent_touches_the_curve(chart):
    (panel,) = chart("/derivative", function="x**2", at=10).panels
    curve, tangent = labelled(panel, "function"), labelled(panel, "tangent")
    assert curve.y == pytest.approx(curve.x**2)
    assert tangent.y == pytest.approx(20 * tangent.x - 100)


@pytest.mark.parametrize(
    ("function", "at", "width"), [("sin(1000*x)", 1, 0.01), ("sin(x)", 1e6, 10), ("exp(x)", 90, 10)]
)
def test_the_frame_follows_the_scale_of_the_function(chart, function, at, width):
    assert width / 3 < chart("/derivative", function=function, at=at).panels[0].x.span.width < width * 3


def test_a_corner_has_no_tangent(chart):
    shown = chart("/derivative", function="abs(x)", at=0)
    assert "no derivative" in shown.subtitle
    assert [line.label for line in of_kind(shown.panels[0], Line)] == ["function"]


def test_a_pole_is_neither_followed_nor_bridged(chart):
    (panel,) = chart("/derivative", function="1/x", at=1).panels
    curve = labelled(panel, "function")
    assert panel.x.span.low < 0
    assert panel.y.span.width < 50
    assert not (curve.y[:-1] * curve.y[1:] < 0).any()


@pytest.mark.parametrize("function", ["1/x**2", "1/abs(x)", "tan(x)"])
def test_a_pole_is_not_taken_for_a_summit(chart, function):
    assert chart("/derivative", function=function, at=1, view={"x": [-2, 2.1]}).panels[0].y.span.width < 50


@pytest.mark.parametrize("sign", [1, -1])
def test_a_distant_bump_keeps_its_top(chart, sign):
    assert holds(chart("/derivative", function=f"{sign}*exp(-x**2)", at=30).panels[0], 0, sign)


@pytest.mark.parametrize(
    ("fields", "subtitle"),
    [
        ({"function": "(x - 12345)**2", "at": 12346}, "At x = 12346: value 1, derivative 2"),
        ({"function": "x**3", "at": 2, "order": 2}, "At x = 2: value 8, order-2 derivative 12"),
        ({"function": "1/x", "at": [-1, 0, 1]}, "Tangents at 2 of 3 points"),
        ({"function": "1/x", "at": [-1, 1]}, "Tangents at 2 points"),
        ({"function": "1/x", "at": list(range(1001))}, "Derivative at 1,000 of 1,001 points"),
    ],
)
def test_the_subtitle_says_what_was_found(chart, fields, subtitle):
    assert chart("/derivative", **fields).subtitle == subtitle


@pytest.mark.parametrize(
    ("value", "text"),
    [(-123456.7, "−123457"), (999.97, "1000"), (1234567, "1.235e6"), (1 / 3, "0.3333"), (-0.0, "0"), (1e-9, "1e−9")],
)
def test_a_number_shows_no_false_digit(value, text):
    assert number(value) == text


def test_an_undefined_stretch_is_shaded(chart):
    shade = labelled(chart("/derivative", function="log(x)", at=1).panels[0], "no finite value")
    assert shade.right == pytest.approx([0], abs=0.01)


def test_many_points_add_a_panel_of_the_derivative(chart):
    panel = chart("/derivative", function="sin(x)", at=np.linspace(3, -3, 5000).tolist()).panels[1]
    line = labelled(panel, "derivative")
    assert line.y == pytest.approx(np.cos(line.x))


def test_arrows_point_downhill(chart):
    (panel,) = chart("/gradient", function="x**2 + 3*y**2", at=[-3, 4]).panels
    field, own = of_kind(panel, Arrows)
    assert (field.dx, field.dy) == (pytest.approx(-2 * field.x), pytest.approx(-6 * field.y))
    assert (own.dx[0], own.dy[0]) == (6, -24)


def test_other_gradients_have_a_bar_for_each_partial(chart):
    (panel,) = chart("/gradient", function="sum(w**2) - a", at={"a": 0, "w": [1, -2]}).panels
    below, above = of_kind(panel, Boxes)
    assert (below.bottom + above.top).tolist() == [-1, 2, -4]
    assert list(panel.x.ticks(10).values()) == ["a", "w[0]", "w[1]"]


@pytest.mark.parametrize("count", [15, 3000])
def test_a_missing_partial_is_marked(chart, count):
    (panel,) = chart("/gradient", function="sum(abs(x))", at=[0] + [1] * (count - 1)).panels
    assert labelled(panel, f"no derivative (1 of {count:,})").x == pytest.approx([0], abs=count / 300)


def test_one_large_partial_shows_among_many(chart):
    (panel,) = chart("/gradient", function="sum(x) + 50*x[77777]", at=[0] * 100_000).panels
    assert of_kind(panel, Boxes)[1].top.max() == 51


def test_the_path_lies_over_contours_beside_the_value(chart):
    shown = chart("/descent", **BOWL, lr=0.1, history_every=0)
    path, values = (labelled(panel, "gd, rate 0.1") for panel in shown.panels)
    assert shown.subtitle.startswith("converged after 100 steps")
    assert of_kind(shown.panels[0], Contours)
    assert path.x == pytest.approx(-3 * 0.8 ** np.arange(101))
    assert values.y == pytest.approx(np.log10(25 * 0.64 ** np.arange(101)))


@pytest.mark.parametrize("lr", [0.1, 1, 10, 1e-10])
def test_the_frame_holds_the_start_and_the_minimum_at_any_rate(chart, lr):
    panel = chart("/descent", **BOWL, lr=lr).panels[0]
    assert holds(panel, -3, 4)
    assert holds(panel, 0, 0)
    assert panel.y.span.width < 200


def test_a_diverging_run_does_not_shrink_the_others(chart):
    panel = chart("/descent", **BOWL, runs=[{"lr": 0.1}, {"lr": 10}]).panels[0]
    assert panel.y.span.width < 10
    assert {line.label for line in of_kind(panel, Line)} == {"gd, rate 0.1: converged", "gd, rate 10: diverged"}


def test_the_first_step_of_a_diverging_run_does_not_flatten_the_values(chart):
    runs = [{"lr": lr} for lr in np.linspace(0.001, 0.1, 10).tolist()]
    assert chart("/descent", function="x**4 - x", init_x=3, step_num=40, runs=runs).panels[1].y.span.width < 150


def test_a_crawl_is_drawn_level(chart):
    assert chart("/descent", **BOWL, lr=1e-10).panels[1].y.span.width > 25


def test_a_constant_does_not_make_a_descent_a_crawl(chart):
    shown = chart("/descent", function="(x-1)**2 + (y-2)**2 + 1000", init_x=[1.01, 2.01], lr=0.1, step_num=20)
    assert shown.panels[1].y.span.width < 3e-4


def test_the_curve_reaches_a_minimum_between_its_samples(chart):
    panel = chart("/descent", function="-exp(-x**2)", init_x=1, bounds={"x": [-1000, 1300]}, starts=10).panels[0]
    curve = labelled(panel, "function")
    assert curve.y.min() == pytest.approx(-1)
    assert (np.diff(curve.x) >= 0).all()


def test_a_point_on_a_jump_does_not_bridge_it(chart):
    curve = labelled(chart("/derivative", function="floor(x)", at=[0.5, 1, 2]).panels[0], "function")
    assert np.nanmax(np.diff(curve.y)) == 0


def test_contours_show_the_floor_of_a_narrow_valley(chart):
    panel = chart("/descent", function="(1-x)**2 + 100*(y-x**2)**2", init_x=[-1.2, 1]).panels[0]
    assert (of_kind(panel, Contours)[0].levels[1:] < 4).sum() >= 3


def test_variables_in_different_units_get_their_own_scales(chart):
    panel = chart("/descent", function="(a/1e3 - 5)**2 + (b*1e4 - 1)**2", init_x={"a": 1, "b": 3e-4}).panels[0]
    assert panel.y.span.width < 1e-3 < 1e3 < panel.x.span.width


def test_steps_of_a_climb_lie_on_the_curve_as_written(chart):
    panel = chart("/descent", function="5 - x**2", init_x=2, lr=0.1, maximize=True).panels[0]
    for line in of_kind(panel, Line):
        assert line.y == pytest.approx(5 - line.x**2)
    assert holds(panel, 0, 5)


def test_more_variables_show_value_and_gradient_norm(chart):
    panels = chart("/descent", function="sum(x**2)", init_x=[1, 2, 3]).panels
    assert [panel.y.label for panel in panels] == ["value", "gradient norm"]


def test_zero_is_named_on_a_log_scale(chart):
    panel = chart("/descent", function="relu(x)**4", init_x=30, runs=[{"lr": 1e-4}, {"lr": 1}], step_num=999).panels[1]
    assert panel.y.scale == "log"
    assert panel.y.ticks(6)[panel.y.zero] == "0"


def test_starts_mark_every_minimum_within_the_bounds(chart):
    panel = chart("/descent", function="x**4 - 3*x**2 + x", init_x=0, starts=9, bounds={"x": [-2, 2]}).panels[0]
    assert labelled(panel, "lowest minimum").x == pytest.approx([-1.30084], abs=1e-5)
    assert labelled(panel, "other minima").x == pytest.approx([1.13090], abs=1e-5)
    assert set(labelled(panel, "bounds").x) == {-2, 2}


def test_many_runs_are_sampled_and_counted(chart):
    panel = chart("/descent", **BOWL, runs=[{"lr": 0.3}] * 700 + [{"lr": 2}] * 300).panels[0]
    lines = of_kind(panel, Line)
    assert len(lines) < 50
    assert {line.label for line in lines} == {"converged: 700", "diverged: 300", "best: gd, rate 0.3"}


@pytest.mark.parametrize(
    "function",
    [
        "sum((y - (a*t**2 + b))**2)",
        "mean((a*t**2 + b - y)**2)",
        "r = y - a*t**2 - b; dot(r, r)",
        "sum(((y - a*t**2 - b)/s)**2)",
        "sum(s*(y - a*t**2 - b)**2) + 1e-12*a**2",
    ],
)
def test_a_fit_shows_its_data_and_a_smooth_curve(chart, function):
    panel = chart("/descent", function=function, init_x={"a": 0, "b": 0}, data=SQUARES).panels[0]
    data, curve = labelled(panel, "data"), labelled(panel, "fitted by auto")
    assert (panel.x.label, panel.y.label, data.y.tolist()) == ("t", "y", SQUARES["y"])
    assert len(curve.x) > 100
    assert curve.y == pytest.approx(2 * curve.x**2 + 1)


def test_a_model_that_reads_all_of_its_predictor_is_drawn_at_the_data(chart):
    function = "sum((y - a*(t/max(t))**2 - b)**2)"
    panel = chart("/descent", function=function, init_x={"a": 0, "b": 0}, data=SQUARES).panels[0]
    assert labelled(panel, "fitted by auto").y == pytest.approx(SQUARES["y"])


@pytest.mark.parametrize("model", ["w*t", "(t + w)/2"])
def test_a_model_with_another_vector_is_drawn_at_the_data(chart, model):
    data = {"t": [1, 2, 3, 4], "y": [2, 1, 4, 3]}
    panel = chart("/descent", function=f"sum((y - ({model}))**2)", init_x={"w": [1] * 4}, data=data).panels[0]
    curve = labelled(panel, "fitted by auto")
    assert (curve.x.tolist(), curve.y) == (data["t"], pytest.approx(data["y"]))


@pytest.mark.parametrize(
    ("fields", "labels"),
    [
        ({"init_x": {"a": 1, "b": 1}, "lr": 10}, {"data", "model at the start", "gd, rate 10"}),
        ({"init_x": {"a": 1, "b": 1e6}}, {"data", "fitted by auto"}),
    ],
)
def test_the_legend_of_a_fit_lists_only_curves_in_view(chart, fields, labels):
    panels = chart("/descent", function="sum((y - a*t - b)**2)", data=SQUARES, **fields).panels
    assert {mark.label for panel in panels for mark in panel.marks if mark.label} == labels


def test_a_fit_with_two_predictors_shows_its_path(chart):
    panel = chart("/descent", function="sum((y - a*t - b*s)**2)", init_x={"a": 0, "b": 0}, data=SQUARES).panels[0]
    assert (panel.x.label, panel.y.label) == ("a", "b")


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/derivative", {"function": "x**2", "at": 1}),
        ("/gradient", {"function": "x*y", "at": [1, 2]}),
        ("/gradient", {"function": "x*y*z", "at": [1, 2, 3]}),
        ("/descent", BOWL),
        ("/descent", {"function": "sum(x**2)", "init_x": [1, 2, 3]}),
        ("/descent", {"function": "sum((y - a*t)**2)", "init_x": 1, "data": SQUARES}),
    ],
)
def test_view_sets_the_frame(chart, path, fields):
    panel = chart(path, **fields, view={"x": [-7, 8], "y": [2, 3]}).panels[0]
    assert (panel.x.span, panel.y.span) == (Span(-7, 8), Span(2, 3))


def test_a_costly_formula_gets_a_coarser_grid(chart):
    def samples(rows):
        panel = chart("/gradient", function="sum(abs(x*t - y))", at=[1, 2], data={"t": [1.0] * rows}).panels[0]
        return of_kind(panel, Contours)[0].heights.size

    assert samples(20_000) < samples(2) / 10


def test_a_backdrop_past_a_limit_is_left_out_and_said_to_be(chart, monkeypatch):
    monkeypatch.setattr("service.limits.LIMITS.max_working_size", 5000)
    panel = chart("/descent", **BOWL, lr=0.1).panels[0]
    assert not of_kind(panel, Contours)
    assert "too costly" in of_kind(panel, Caption)[0].text
    assert len(labelled(panel, "gd, rate 0.1").x) == 101


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1.7e308, 1.7e308), (1e9, 1e9 + 0.01), (0, 5e-324), (3, 3)])
def test_any_range_has_distinct_ticks(low, high):
    texts = list(Axis(Span.between(low, high), "").ticks(6).values())
    assert len(set(texts)) == len(texts) >= 2


def test_tracked_values_have_panels_as_far_as_there_is_room(chart):
    request = {"function": "x**2", "init_x": 8, "lr": "0.25 + 0*step", "step_num": 3}
    track = {"twice": "2*x", "b": "x", "c": "x"}
    panels = chart("/descent", **request, track=track).panels
    assert [panel.y.label for panel in panels] == ["value", "value", "twice", "b"]
    assert of_kind(panels[2], Line)[0].y.tolist() == [16, 8, 4, 2]
    assert of_kind(panels[2], Line)[0].label == "gd, rate 0.25 + 0*step"
    assert len(chart("/descent", **request, track=track, view={"height": 900}).panels) == 5
