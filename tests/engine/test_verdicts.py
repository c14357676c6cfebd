"""A status and its message are true, on input as people have it."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest

from service.problem import curvature

YEARS = np.arange(1960, 2021, 3)
DAY = 1_700_000_000 + 3600 * np.arange(24)


@pytest.mark.parametrize(
    ("text", "start", "settings"),
    [
        ("1e8*(x - 500)^2 + y^2", [500, 2], {"lr": 1e-9}),
        ("1e4*x^2 + y^2", [50, 1], {"lr": 4e-5, "step_num": 50, "tolerance": 1e-3}),
        ("(x - 1700000900)^2", 1_700_000_000, {"optimizer": "adam"}),
        ("(x - 1e7)^2 + (y - 3)^2", [1e7 + 2, 3], {"lr": 0.01}),
        ("1e20 + (x - 5)^2", 4, {"lr": 1e-3}),
        ("(x - 1e9)^4", 1e9 + 1, {"lr": 0.05, "step_num": 50}),
    ],
)
def test_a_run_that_is_still_on_its_way_has_not_converged(service, text, start, settings):
    assert service.descent(text, start, **settings)["status"] == "max_steps"


@pytest.mark.parametrize(("size", "lr"), [(2, 0.01), (500, 1e-8)])
def test_a_run_that_is_plainly_on_its_way_needs_no_curvature(service, monkeypatch, size, lr):
    monkeypatch.delattr(curvature, "at_points")
    assert service.descent("sum((x - 1)^2)", [3] * size, optimizer="momentum", lr=lr)["status"] == "max_steps"


def test_a_run_far_from_the_origin_converges_once_it_arrives(service):
    answer = service.descent("(x - 1700000900)^2", 1_700_000_000, lr=0.3, step_num=100)
    assert (answer["status"], answer["x"]) == ("converged", pytest.approx(1_700_000_900, abs=1e-3))


def test_a_run_that_starts_on_a_rounded_minimum_has_arrived(service):
    assert service.descent("exp(x) - 2x", 0.693147181, lr=1e-3)["status"] == "converged"


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("where(x + 2y >= 4, x^2 + y^2, 1e6)", [4, 1]),
        ("where(x^2 + y^2 <= 1, x + 2y, 10)", [0.5, 0]),
        ("-(2x + 3y)*(x + y <= 5)*(y <= 3)", [1, 0.5]),
        ("(x - 2000)^2 + y^2 + 100*(x - 2000 + 2y < 5)", [2004, 4]),
        ("x^2 + y^2 + 100*(x + y < 1)", [3, 0]),
    ],
)
def test_the_edge_of_a_condition_points_to_constraints(service, text, start):
    answer = service.descent(text, start)
    assert (answer["status"], "constraints" in answer["message"]) == ("stalled", True)


@pytest.mark.parametrize("text", ["where(x + y >= 200, x^2 + y^2, 1e9)*(x < 300)", "min(1, (x - 30)^2 + (y + 70)^2)"])
def test_a_start_on_a_plateau_is_no_minimum(service, text):
    answer = service.descent(text, [1, 2])
    assert answer["status"] != "converged" or answer["value"] < 1


def polynomial_fit(service, t, degree, start):
    u = (t - t.mean()) / np.ptp(t)
    y = (20 + 8 * np.sin(4 * u) + np.random.default_rng(0).normal(0, 0.3, len(t))).round(2)
    model = " + ".join(f"c{k}*t^{k}" for k in range(degree + 1))
    data, point = {"t": t.tolist(), "y": y.tolist()}, {f"c{k}": start for k in range(degree + 1)}
    with mpmath.workdps(120):
        design = mpmath.matrix([[int(time) ** k for k in range(degree + 1)] for time in t])
        least = float(mpmath.qr_solve(design, mpmath.matrix([Fraction(v) for v in y]))[1] ** 2)
    return service.descent(f"sum((y - ({model}))^2)", point, data=data), least


@pytest.mark.parametrize("start", [0, 0.1, 1, 10])
@pytest.mark.parametrize(("t", "degree"), [(YEARS, 2), (YEARS, 3), (YEARS, 4), (DAY, 1), (DAY, 2)])
def test_a_polynomial_in_dates_is_fitted_where_float64_holds_it(service, t, degree, start):
    answer, least = polynomial_fit(service, t, degree, start)
    assert (answer["status"], answer["value"]) == ("converged", pytest.approx(least, rel=1e-4))


@pytest.mark.parametrize("start", [0, 0.1, 1, 10])
@pytest.mark.parametrize(("t", "degree"), [(YEARS, 8), (DAY, 3), (DAY, 5), (1_700_000_000 + np.arange(12), 2)])
def test_a_polynomial_beyond_float64_stalls_with_the_advice_to_centre(service, t, degree, start):
    answer, _ = polynomial_fit(service, t, degree, start)
    assert (answer["status"], "Centre" in answer["message"], "/fit" in answer["message"]) == ("stalled", True, True)


def test_a_quartic_far_from_the_origin_is_followed_to_its_minimum(service):
    answer = service.descent("sum((t - m)^4)", {"m": 0}, data={"t": DAY[:3].tolist()})
    assert (answer["status"], answer["x"]["m"]) == ("converged", pytest.approx(DAY[1], abs=1e-3))


@pytest.mark.parametrize("start", [[4e4, 3e3, 5e6], [1e9, 1e9, 1], [-7e5, 20, 3e7]])
@pytest.mark.parametrize("text", ["x + (x - y)^4 + (y - z)^4", "x - y + (x + y + z)^6"])
def test_a_valley_that_falls_for_ever_is_no_minimum_from_a_large_start(service, text, start):
    assert service.descent(text, start, history_every=0)["status"] != "converged"


RISING = {"t": list(range(8)), "y": [2, 2.5, 3.1, 3.6, 4.2, 4.7, 5.4, 6]}


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("1 + p^2 + (p*q - 1)^2", {"p": 1, "q": 1}),
        ("5 + 1/p + (q - p)^2", {"p": 1, "q": 0}),
        ("sum((y - a*t/(k + t) - c)^2)", {"a": 1, "k": 1, "c": 1}),
    ],
)
def test_a_stalled_answer_that_is_sent_back_stalls_again(service, text, start):
    first = service.descent(text, start, data=RISING)
    assert (first["status"], service.descent(text, first["x"], data=RISING)["status"]) == ("stalled", "stalled")


@pytest.mark.parametrize("seed", range(3))
def test_like_terms_that_merge_and_cancel_are_no_minimum(service, seed):
    v = np.linspace(0, 0.65, 40)
    i = 1e-12 * np.expm1(v / 0.02585) + 9e-8 * np.expm1(v / 0.049) + v / 300 - 0.04
    data = {"v": list(v), "i": list(i + np.random.default_rng(seed).normal(0, 1.5e-4, 40))}
    text = "sum((i - a*(exp(v/0.02585) - 1) - b*(exp(v/(n*0.02585)) - 1) - v/r + c)^2)"
    answer = service.descent(text, dict.fromkeys("abnrc", 1), data=data)
    assert answer["status"] != "converged" or answer["x"]["n"] == pytest.approx(1.9, rel=0.1)


def test_a_level_valley_of_large_numbers_is_a_minimum(service):
    assert service.descent("sum((1e12*y - a*b*t)^2)", {"a": 1e6, "b": 2e6}, data=RISING)["status"] == "converged"


def test_a_redundant_column_is_no_loss_of_precision(service):
    data = {"t": YEARS.tolist(), "g": (YEARS % 2).tolist(), "y": np.sqrt(YEARS - 1900).tolist()}
    answer = service.descent("sum((y - a - b*g - c*(1 - g) - d*t)^2)", dict.fromkeys("abcd", 0), data=data)
    design = np.column_stack([YEARS % 2, 1 - YEARS % 2, YEARS])
    assert (answer["status"], answer["value"]) == ("converged", pytest.approx(np.linalg.lstsq(design, data["y"])[1][0]))


@pytest.mark.parametrize("start", [1, 10, -3])
@pytest.mark.parametrize("text", ["3a + b + (a + b + c)^4 + (b + c + d)^8", "a + (a + b)^2 + (c - d)^4"])
def test_a_valley_that_falls_for_ever_is_no_minimum(service, text, start):
    assert service.descent(text, dict.fromkeys("abcd", start), history_every=0)["status"] != "converged"


@pytest.mark.parametrize("seed", range(6))
def test_a_peak_that_the_data_do_not_see_is_no_minimum(service, seed):
    random, t = np.random.default_rng(seed), np.linspace(400, 700, 30)
    y = 0.2 + np.exp(-(((t - 520) / 15) ** 2)) + random.normal(0, 0.02, 30)
    start = dict(zip("ams", random.uniform(0.5, 30, 3).tolist(), strict=True))
    answer = service.descent("sum((y - a*exp(-((t - m)/s)^2))^2)", start, data={"t": t.tolist(), "y": y.tolist()})
    assert answer["status"] != "converged" or 400 < answer["x"]["m"] < 700


@pytest.mark.parametrize(
    ("status", "words", "text", "start", "settings"),
    [
        ("max_steps", "barely", "x^2", 3, {"optimizer": "rmsprop", "lr": 1e-9}),
        ("max_steps", "barely", "(x - 2)^2", 0, {"optimizer": "momentum", "lr": 1e-30}),
        ("max_steps", "steps ran out", "x^2", 3, {"lr": 0.002, "step_num": 100}),
        ("max_steps", "a little closer", "x^2", 3, {"lr": 0.99}),
        ("max_steps", "worse value", "x^2", 1, {"lr": 10, "step_num": 2}),
        ("max_steps", "worse value", "x^2", 0.01, {"optimizer": "adam", "lr": 0.5, "step_num": 1}),
        ("max_steps", "climbs", "cos(x)", 0.9, {"optimizer": "newton", "lr": 0.2, "step_num": 3}),
        ("saddle", "climbs", "cos(x)", 0.9, {"optimizer": "newton"}),
        ("oscillating", "no closer", "x^2 + y^2", [2, -1], {"optimizer": "rmsprop", "lr": 0.05, "step_num": 8000}),
        ("diverged", "farther away", "(x - 1e8)^2", 1e8 + 1, {"lr": 1.02}),
        ("diverged", "farther away", "sqrt(1 + x^2)", 1.5, {"optimizer": "newton", "step_num": 3}),
        ("saddle", "slope is zero", "x^2 - y^2", [1, 0.01], {"optimizer": "newton", "lr": 1.1, "step_num": 30}),
        ("max_steps", "a little closer", "-exp(-x^2 - y^2)", [1, 0.5], {"lr": 1.1}),
        ("max_steps", "steps ran out", "x + y^2", [1, 1], {"lr": 1, "step_num": 2}),
        ("stalled", "flat", "1/x", 1e250, {"lr": 1}),
    ],
)
def test_the_message_says_what_the_history_shows(service, status, words, text, start, settings):
    answer = service.descent(text, start, **settings)
    assert (answer["status"], words in answer["message"]) == (status, True)


def test_a_wider_bound_is_advised_only_where_the_function_goes_on(service):
    ends, goes_on = (service.descent(text, 1, bounds={"q": [0, None]}) for text in ("sqrt(q) + q", "exp(q)"))
    assert (ends["status"], "bound" in ends["message"], "wider bound" in goes_on["message"]) == (
        "converged",
        False,
        True,
    )


def codes(answer):
    return [note["code"] for note in answer["notes"]]


def test_a_search_counts_the_starts_that_never_arrived(service):
    answer = service.descent("(x^2 - 1)^2", 2, starts=20, bounds={"x": [-3, 3]}, lr=1e-4)
    assert (codes(answer), answer["minima"]) == (["unfinished_starts"], [])
    assert answer["notes"][0]["detail"].startswith("20 of the 20")


def test_a_search_says_when_its_list_is_cut(service):
    answer = service.descent("x^2/1000 + cos(2pi*x)", 0, starts=1000, bounds={"x": [-100, 100]})
    assert ("more_minima" in codes(answer), len(answer["minima"])) == (True, 60)


@pytest.mark.parametrize("settings", [{"lr": 1e-9, "step_num": 10**7, "time_limit": 0.05}, {"time_limit": 1e-6}])
def test_a_search_out_of_time_keeps_a_history(service, settings):
    answer = service.descent(f"(x^2 - 1)^2 + {len(settings)}.25", 2, starts=500, bounds={"x": [-3, 3]}, **settings)
    assert answer["status"] == "time_limit"
    history = answer["history"]
    assert (history["step"][0], history["step"][-1], history["x"][-1]) == (0, answer["steps"], answer["x"])


def test_a_sweep_suggests_the_same_rate_as_a_lone_run_without_exploring(service, monkeypatch):
    ask = {"function": "cosh(x - 1) + 3*(y + 2)**2", "init_x": [0.5, 1], "step_num": 300}
    alone = service.descent(**ask, lr=1e-5)["suggested_lr"]
    monkeypatch.setattr("service.solvers.auto.explore", None)
    slow, arrived = service.descent(**ask, runs=[{"lr": 1e-5}, {"lr": 0.1}])["runs"]
    assert (arrived["status"], slow["suggested_lr"]) == ("converged", alone)
