"""/fit finds the best fit with no start, chooses well among equals, and claims none that does not exist."""

import re

import numpy as np
import pytest
from scipy import stats

from benchmarks.fitting import models

T = np.linspace(0, 10, 41)


def codes(answer):
    return [note["code"] for note in answer["notes"]]


@pytest.mark.parametrize("case", models.cases(len(models.MODELS), seed=11), ids=lambda case: case.name)
def test_it_fits_as_well_as_scipy_does_from_the_truth(fit, case):
    answer = fit(**case.request())
    assert answer["status"] == "converged"
    assert answer["sum_of_squares"] <= case.reference() * (1 + 1e-5)
    misfit = case.predict(np.array([answer["parameters"][name] for name in case.truth])) - case.y
    assert answer["sum_of_squares"] == pytest.approx(misfit @ misfit, rel=1e-6)


def test_one_request_always_gives_one_answer(fit):
    request = models.generate("three Gaussians", np.random.default_rng(0)).request()
    assert fit(**request) == fit(**request)


def test_growth_in_calendar_years_has_a_tiny_factor(fit):
    year = np.arange(1990.0, 2020)
    answer = fit("y = a*exp(k*year)", {"year": year, "y": np.exp(0.25 * (year - 2000))})
    assert (answer["status"], answer["parameters"]) == (
        "converged",
        pytest.approx({"a": np.exp(-500), "k": 0.25}, abs=0, rel=1e-6),
    )


def test_a_factor_beyond_the_range_of_a_float_gets_advice(fit):
    year = np.arange(1990.0, 2020)
    answer = fit("y = a*exp(k*year)", {"year": year, "y": np.exp(0.6 * (year - 2000))})
    assert answer["status"] != "converged"
    assert "out_of_range" in codes(answer)


def test_a_narrow_line_in_long_data_is_not_lost_by_sampling(fit, rng):
    x = np.arange(4096.0)
    y = 300 * np.exp(-((x - 2711) ** 2) / 8) + 100 * np.exp(-x / 1500) + rng.normal(0, 3, len(x))
    found = fit("y = a*exp(-(x - m)^2/(2*s^2)) + b*exp(-x/l)", {"x": x, "y": y})["parameters"]
    assert (found["m"], found["s"]) == pytest.approx((2711, 2), abs=0.1)


def test_uneven_rows_show_a_period_shorter_than_their_mean_spacing(fit, rng):
    t = np.concatenate([night + rng.uniform(0, 0.3, 4) for night in rng.choice(300, 30, replace=False)])
    y = np.sin(2 * np.pi * t / 0.567) + rng.normal(0, 0.2, len(t))
    assert fit("y = a*sin(2*pi*t/T + p)", {"t": t, "y": y})["parameters"]["T"] == pytest.approx(0.567, rel=1e-3)


def test_beats_are_found_between_the_peaks_of_their_spectrum(fit, rng):
    """From the peaks alone, half the seeds miss."""
    t, noise = np.linspace(0, 1, 200), rng.normal(0, 0.02, 200)
    data = {"t": t, "y": np.cos(120 * t) * np.cos(13 * t) + noise}
    found = [fit("y = a*cos(w*t)*cos(v*t)", data, seed=seed)["sum_of_squares"] for seed in range(20)]
    assert sum(value <= noise @ noise for value in found) >= 16


def test_the_elements_of_a_vector_are_searched_like_any_parameter(fit):
    answer = fit("y = p[0]*exp(-t/p[1])", {"t": 1e6 * T, "y": 5 * np.exp(-T / 3)}, start={"p": [1, 1]})
    assert answer["parameters"]["p"] == pytest.approx([5, 3e6])


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ({}, {"a": 2, "w": 3, "p": -1}),
        ({"a": -1}, {"a": -2, "w": 3, "p": np.pi - 1}),
        ({"p": 5}, {"a": 2, "w": 3, "p": 2 * np.pi - 1}),
        ({"w": 28}, {"a": 2, "w": 3 + 8 * np.pi, "p": -1}),
    ],
)
def test_of_equal_fits_the_nearest_to_the_start_wins_or_else_the_plainest(fit, start, expected):
    answer = fit("y = a*sin(w*t + p)", {"t": T, "y": 2 * np.sin(3 * T - 1)}, start=start)
    assert answer["parameters"] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_a_period_is_never_an_alias_even_if_the_times_are_rounded(fit, seed):
    t = np.linspace(1990, 2000, 45)
    y = np.sin(2 * np.pi * t / 3.5) + np.random.default_rng(seed).normal(0, 0.1, len(t))
    answer = fit("y = a*sin(2*pi*(t - m)/T)", {"t": t.round(5), "y": y}, seed=seed)
    assert answer["parameters"]["T"] == pytest.approx(3.5, rel=0.02)
    assert 1985 < answer["parameters"]["m"] < 1995


@pytest.mark.parametrize("seed", [36, 111, 132, 156])
def test_a_phase_that_has_strayed_is_brought_back(fit, seed):
    case = models.generate("period", np.random.default_rng(seed))
    answer = fit(**case.request())
    assert answer["status"] == "converged"
    assert abs(answer["parameters"]["m"] - case.x[0]) <= case.truth["T"]


def test_like_terms_come_in_order_with_positive_widths(fit):
    y = np.exp(-((T - 7) ** 2)) + 2 * np.exp(-(((T - 3) / 0.5) ** 2))
    answer = fit("y = a*exp(-((t - m)/s)^2) + b*exp(-((t - n)/u)^2)", {"t": T, "y": y})
    assert answer["parameters"] == pytest.approx({"a": 2, "m": 3, "s": 0.5, "b": 1, "n": 7, "u": 1})


def test_without_the_search_it_stays_near_the_start(fit):
    answer = fit("y = sin(w*t)", {"t": T, "y": np.sin(3 * T)}, start={"w": 1}, search=False)
    assert answer["parameters"]["w"] == pytest.approx(1, abs=0.4)
    assert "poor_fit" in codes(answer)


def test_bounds_choose_among_minima(fit):
    y = 2 * np.exp(-((T - 2) ** 2)) + np.exp(-((T - 8) ** 2))
    answer = fit("y = a*exp(-(t - m)^2)", {"t": T, "y": y}, bounds={"m": [5, None], "a": [0, 0.9]})
    assert answer["parameters"] == pytest.approx({"a": 0.9, "m": 8}, rel=1e-4)
    assert "on_bound" in codes(answer)


def test_a_rival_minimum_is_named(fit):
    y = np.exp(-((T - 2) ** 2)) + 0.999 * np.exp(-((T - 8) ** 2))
    assert "other_fits" in codes(fit("y = a*exp(-(t - m)^2)", {"t": T, "y": y}))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        ("y = a*exp(-k*t) + c", 1 + 2 * T),
        ("y = V*t/(K + t)", 2 * T),
        ("y = K/(1 + exp(-r*(t - m)))", np.exp(0.03 * T**2)),
        ("y = K/(1 + exp(-r*(t - m)))", 1.0 * (T > 4.1)),
        ("y = a*exp(-k*t) + b*exp(-l*t)", T * np.exp(-T / 3)),
    ],
)
def test_a_fit_that_is_only_a_limit_does_not_converge(fit, model, y):
    answer = fit(model, {"t": T, "y": y})
    assert answer["status"] != "converged"
    assert "not_converged" in codes(answer)


@pytest.mark.parametrize("likelihood", ["y*z - log(1 + exp(z))", "log(normcdf((2*y - 1)*z))"])
@pytest.mark.parametrize("x", [[1, 2, 3, 4, 5, 6], [1, 2, 3, 3, 5, 6]])
def test_separated_classes_have_no_estimate(fit, likelihood, x):
    answer = fit(None, {"x": x, "y": [0, 0, 0, 1, 1, 1]}, log_likelihood=f"z = a + b*x; {likelihood}")
    assert answer["status"] != "converged"


@pytest.mark.parametrize(
    ("likelihood", "law", "fixed"),
    [
        ("(k - 1)*log(x) - x/s - k*log(s) - lgamma(k)", stats.gamma(3, scale=2e-6), {"floc": 0}),
        ("-log(pi*g) - log(1 + ((x - m)/g)^2)", stats.cauchy(5e4, 3), {}),
        ("log(k/l) + (k - 1)*log((x - c)/l) - ((x - c)/l)^k", stats.weibull_min(2.5, 1e4, 3e3), {}),
        ("u = (1 + k*(x - m)/s)^(-1/k); (k + 1)*log(u) - u - log(s)", stats.genextreme(-0.1, 3000, 400), {}),
    ],
)
def test_a_likelihood_is_as_high_as_scipys_from_the_truth(fit, rng, likelihood, law, fixed):
    x, shapes = law.rvs(200, rng), law.args[: law.dist.numargs]
    reference = law.dist.fit(x, *shapes, **(fixed or {"loc": law.args[-2], "scale": law.args[-1]}))
    answer = fit(None, {"x": x}, log_likelihood=likelihood)
    assert answer["status"] == "converged"
    assert answer["log_likelihood"] == pytest.approx(law.dist.logpdf(x, *reference).sum(), abs=1e-4)


def test_a_mixture_does_not_shrink_on_one_row(fit, rng):
    x = np.concatenate([rng.normal(50, 6, 60), rng.normal(80, 6, 120)])
    found = fit(None, {"x": x}, log_likelihood="log(p*normpdf((x - m)/s)/s + (1 - p)*normpdf((x - n)/u)/u)")
    assert sorted([found["parameters"]["m"], found["parameters"]["n"]]) == pytest.approx([50, 80], abs=2)


def test_out_of_time_it_answers_with_the_best_so_far(fit):
    answer = fit("y = a*exp(-k*t)", {"t": T, "y": np.exp(-T / 3)}, time_limit=1e-6)
    assert answer["status"] == "time_limit"
    assert answer["sum_of_squares"] < np.exp(-T / 3) @ np.exp(-T / 3)


@pytest.mark.parametrize("w", [0.9, 1.3, 3.7, 4.4, 5.2])
def test_a_squared_sine_has_its_lowest_frequency_and_a_positive_height(fit, rng, w):
    t = np.arange(60) / 10
    y = np.sin(w * t + 0.4) ** 2 + rng.normal(0, 0.02, len(t))
    for seed in range(4):
        found = fit("y = a*sin(w*t + p)^2 + c", {"t": t, "y": y}, seed=seed)["parameters"]
        assert found == pytest.approx({"a": 1, "w": w, "p": 0.4, "c": 0}, abs=0.03)


def test_a_mean_direction_lies_among_the_angles(fit, rng):
    x = rng.vonmises(1.5, 1, 200)
    found = fit(None, {"x": x}, log_likelihood="k*cos(x - m) - log(i0(k))")["parameters"]
    assert found["m"] == pytest.approx(stats.circmean(x))


def test_a_term_that_swallows_the_observations_is_no_perfect_fit(fit, rng):
    x, z = np.array([[0, 1, 0, 1, 0, 1, 2], [0, 0, 1, 1, 2, 2, 3]]) * 1.2e4 + [[5e5], [4.1e6]]
    noise = rng.normal(0, 0.02, len(x))
    y = np.sqrt((x - 514_000) ** 2 + (z - 4_115_000) ** 2 + 9000**2) / 5800 + 12 + noise
    for seed in range(4):
        answer = fit("y = sqrt((x - x0)^2 + (z - z0)^2 + h^2)/v + t0", {"x": x, "z": z, "y": y}, seed=seed)
        assert answer["sum_of_squares"] <= noise @ noise


def test_a_search_that_is_caught_in_one_valley_starts_afresh(fit, rng):
    w = np.linspace(2e15, 7e15, 50)
    y = 6 - 1.3e16**2 / (w**2 + 1e30) + 1.1 * 4.3e15**2 * (4.3e15**2 - w**2) / ((4.3e15**2 - w**2) ** 2 + 3.6e29 * w**2)
    model = "y = c - p^2/(w^2 + g^2) + f*r^2*(r^2 - w^2)/((r^2 - w^2)^2 + G^2*w^2)"
    noise = rng.normal(0, 0.3, len(w))
    # With these seeds, varying the best fits alone never leaves the valley.
    for seed in (8, 28, 38, 45):
        assert fit(model, {"w": w, "y": y + noise}, seed=seed)["sum_of_squares"] <= noise @ noise


@pytest.mark.parametrize("seed", [22, 26])
def test_a_fit_that_runs_off_names_another_that_is_nearly_as_low(fit, seed):
    x, model = np.linspace(0, 10, 60), "y = a*exp(-((x - m)/s)^2) + b*exp(-((x - n)/u)^2)"
    y = np.exp(-((x - 4.5) ** 2)) + 0.5 * np.exp(-((x - 5.3) ** 2)) + np.random.default_rng(seed).normal(0, 0.02, 60)
    (detail,) = [note["detail"] for note in fit(model, {"x": x, "y": y})["notes"] if note["code"] == "other_fits"]
    start = {name: float(value) for name, value in re.findall(r"(\w) = ([-+.\de]*\d)", detail)}
    assert fit(model, {"x": x, "y": y}, start=start, search=False)["status"] == "converged", detail
