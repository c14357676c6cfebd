"""The statistics of /fit, against SciPy and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

X = np.linspace(1, 12, 24)
NOISE = np.random.default_rng(3).standard_normal(len(X))
SD = 0.2 + 0.05 * X
LINE = {"x": X, "y": 2 + 0.7 * X + SD * NOISE, "sd": SD}
DECAY = {"x": X, "y": 3 * np.exp(-0.4 * X) + 0.1 * NOISE}
DESIGN = sm.add_constant(X)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14}


def values(answer, field):
    return np.array(list(answer[field].values()))


def codes(answer):
    return [note["code"] for note in answer["notes"]]


def decay(x, a, k):
    return a * np.exp(-k * x)


@pytest.mark.parametrize(("weights", "array"), [(None, 1.0), ("1/sd^2", SD**-2)])
def test_a_line_matches_weighted_least_squares(fit, weights, array):
    answer, peer = fit("y = a + b*x", LINE, weights=weights, confidence=0.9), sm.WLS(LINE["y"], DESIGN, array).fit()
    assert values(answer, "parameters") == pytest.approx(peer.params)
    assert values(answer, "intervals") == pytest.approx(peer.conf_int(0.1))
    assert np.array(answer["covariance"]) == pytest.approx(peer.cov_params())
    names = ["sum_of_squares", "r_squared", "log_likelihood", "aic", "bic", "degrees_of_freedom"]
    assert [answer[name] for name in names] == pytest.approx(
        [peer.ssr, peer.rsquared, peer.llf, peer.aic, peer.bic, 22]
    )


def test_predictions_match_weighted_least_squares(fit):
    new = {"x": np.array([0.5, 6, 20]), "sd": np.array([0.3, 1, 2])}
    found = fit("y = a + b*x", LINE, weights="1/sd^2", predict=new)["prediction"]
    peer = sm.WLS(LINE["y"], DESIGN, SD**-2).fit().get_prediction(sm.add_constant(new["x"]), weights=new["sd"] ** -2)
    assert (found["value"], found["standard_error"]) == (pytest.approx(peer.predicted), pytest.approx(peer.se))
    assert np.array(found["interval"]) == pytest.approx(peer.conf_int())
    assert np.array(found["observation_interval"]) == pytest.approx(peer.conf_int(obs=True))


def test_a_new_observation_has_no_interval_without_its_sigma(fit):
    answer = fit("y = a + b*x", LINE, sigma="sd", predict={"x": [1]})
    assert answer["prediction"]["observation_interval"] == [[None, None]]
    assert codes(answer) == ["no_observation_interval"]


def test_a_summary_in_a_prediction_is_that_of_the_fitted_data(fit):
    plain, centred = (fit(model, LINE, predict={"x": [0, 50]}) for model in ("y = a + b*x", "y = a + b*(x - mean(x))"))
    assert np.array(centred["prediction"]["interval"]) == pytest.approx(np.array(plain["prediction"]["interval"]))


def test_a_matrix_and_an_index_can_be_predicted(fit):
    levels = np.arange(len(X)) % 2
    data, start = LINE | {"X": DESIGN[:, 1:], "g": levels}, {"w": [0], "a": [0, 0]}
    answer = fit("y = X @ w + a[g]", data, start=start, predict={"X": [[3]], "g": [1]})
    peer = sm.OLS(LINE["y"], np.column_stack([X, 1 - levels, levels])).fit().get_prediction([3, 0, 1])
    assert np.array(answer["prediction"]["interval"]) == pytest.approx(peer.conf_int())


def test_known_sigmas_are_not_rescaled(fit):
    answer = fit("y = a*exp(-k*x)", DECAY | {"sd": SD}, sigma="sd")
    best, covariance = optimize.curve_fit(decay, X, DECAY["y"], sigma=SD, absolute_sigma=True, **TIGHT)
    errors, chi_squared = np.sqrt(covariance.diagonal()), (((DECAY["y"] - decay(X, *best)) / SD) ** 2).sum()
    assert values(answer, "intervals") == pytest.approx(np.transpose(stats.norm.interval(0.95, best, errors)), rel=1e-5)
    assert answer["p_value"] == pytest.approx(stats.chi2.sf(chi_squared, 22))
    assert answer["log_likelihood"] == pytest.approx(stats.norm.logpdf(DECAY["y"], decay(X, *best), SD).sum())


def test_huber_matches_rlm(fit):
    y = LINE["y"] + 9 * (np.arange(len(X)) == 17)
    answer, peer = fit("y = a + b*x", {"x": X, "y": y}, loss="huber"), sm.RLM(y, DESIGN).fit(tol=1e-12, conv="coefs")
    assert values(answer, "parameters") == pytest.approx(peer.params)
    assert values(answer, "standard_errors") == pytest.approx(peer.bse)
    assert answer["outliers"] == np.flatnonzero(np.abs(peer.sresid) > 3).tolist()


def test_huber_spends_no_peak_on_a_spike(fit):
    y = np.exp(-((X - 4) ** 2) / 2) + 0.02 * NOISE + 8 * (np.arange(len(X)) == 20)
    answer = fit("y = a*exp(-(x - m)^2/(2*s^2))", {"x": X, "y": y}, loss="huber")
    assert answer["parameters"] == pytest.approx({"a": 1, "m": 4, "s": 1}, abs=0.05)


def test_a_logit_matches_statsmodels(fit, rng):
    year = rng.uniform(1980, 2020, 150)
    y = 1.0 * (rng.random(150) < stats.logistic.cdf(year, 2000, 6))
    answer = fit(None, {"year": year, "y": y}, log_likelihood="z = a + b*year; y*z - log(1 + exp(z))")
    peer = sm.Logit(y, sm.add_constant(year)).fit(disp=0)
    assert values(answer, "intervals") == pytest.approx(peer.conf_int(), rel=1e-6)
    assert (answer["aic"], answer["bic"]) == pytest.approx((peer.aic, peer.bic))


def test_a_likelihood_may_begin_with_a_minus(fit):
    answer = fit(None, {"x": [1, 2]}, log_likelihood="-2*sum((x - m)^2)")
    assert (answer["parameters"]["m"], answer["standard_errors"]["m"]) == pytest.approx((1.5, 8**-0.5))


def test_a_profile_ends_where_the_f_test_does(fit):
    answer = fit("y = a*exp(-k*x)", DECAY, include=["profile"])
    for k in answer["profile_intervals"]["k"]:
        held = sm.OLS(DECAY["y"], np.exp(-k * X)).fit().ssr
        assert 22 * (held / answer["sum_of_squares"] - 1) == pytest.approx(stats.f.ppf(0.95, 1, 22))


def test_a_likelihoods_profile_ends_where_its_ratio_does(fit):
    answer = fit(None, {"y": [1] * 9 + [0]}, log_likelihood="y*log(p) + (1 - y)*log(1 - p)", include=["profile"])
    ratios = 2 * (stats.binom.logpmf(9, 10, 0.9) - stats.binom.logpmf(9, 10, answer["profile_intervals"]["p"]))
    assert ratios == pytest.approx(stats.chi2.ppf(0.95, 1))


def test_a_profile_has_an_open_side_or_ends_at_a_bound(fit):
    data = {"x": X, "y": X / (60 + X) + 0.012 * NOISE}
    low, high = fit("y = V*x/(K + x)", data, include=["profile"])["profile_intervals"]["K"]
    assert high is None
    bounded = fit("y = V*x/(K + x)", data, include=["profile"], bounds={"K": [0, 1e4]})
    assert bounded["profile_intervals"]["K"] == pytest.approx([low, 1e4])


def test_a_derived_value_has_the_error_that_it_would_have_as_a_parameter(fit):
    derived = fit("y = a*exp(-k*x)", DECAY, derived={"half": "log(2)/k"})["derived"]["half"]
    assert derived["interval"] == pytest.approx(fit("y = a*2^(-x/half)", DECAY)["intervals"]["half"])


def test_a_product_is_known_though_its_factors_are_not(fit):
    answer, peer = fit("y = b + a*c*x", LINE, derived={"slope": "a*c", "twice": "2*a"}), sm.OLS(LINE["y"], DESIGN).fit()
    assert (answer["status"], answer["undetermined"], answer["degrees_of_freedom"]) == ("converged", ["a", "c"], 22)
    errors = [answer["standard_errors"]["b"], *(each["standard_error"] for each in answer["derived"].values())]
    assert errors == pytest.approx([*peer.bse, None])


def test_a_pinned_parameter_is_a_constant(fit):
    answer, peer = fit("y = a + b*x", LINE, bounds={"a": [2, 2]}), sm.OLS(LINE["y"] - 2, X).fit()
    assert values(answer, "intervals") == pytest.approx(np.array([[2, 2], *peer.conf_int()]))
    assert (answer["aic"], answer["notes"]) == (pytest.approx(peer.aic), [])


def test_a_parabola_in_unix_time_keeps_its_digits(fit):
    hours = np.arange(24.0)
    answer = fit("y = a + b*t + c*t^2", {"t": 1.7e9 + 3600 * hours, "y": hours**2 / 50 + NOISE})
    peer = sm.OLS(hours**2 / 50 + NOISE, np.vander(hours, 3)).fit()
    assert answer["intervals"]["c"] == pytest.approx(peer.conf_int()[0] / 3600**2, rel=1e-4, abs=0)


def test_gaps_and_weights_of_zero_are_no_observations(fit):
    y, weights = np.where(X[3] == X, np.nan, LINE["y"]), 1.0 * (X < 12)
    answer = fit("y = a + b*x", {"x": X, "y": y, "w": weights}, weights="w", include=["residuals"])
    kept = ~np.isnan(y) & (weights > 0)
    peer = sm.OLS(y[kept], DESIGN[kept]).fit()
    assert (answer["rows"], answer["dropped_rows"], answer["residuals"][3]) == (22, [3], None)
    assert values(answer, "standard_errors") == pytest.approx(peer.bse)
    assert np.array(answer["residuals"], float)[kept] == pytest.approx(peer.resid)


@pytest.mark.parametrize("y", [NOISE, (X - 5) ** 2 + NOISE])
def test_a_model_that_misses_the_data_says_so(fit, y):
    assert codes(fit("y = a + b*x", {"x": X, "y": y})) == ["poor_fit"]


def test_exact_data_have_closed_profiles(fit):
    answer = fit("y = a*exp(-k*x) + c", {"x": X, "y": 5 * np.exp(-0.3 * X)}, include=["profile"])
    assert values(answer, "profile_intervals") == pytest.approx(np.array([[5, 5], [0.3, 0.3], [0, 0]]), abs=1e-9)


def test_a_derived_value_that_is_undefined_has_no_error(fit):
    found = fit("y = a + b*x", LINE, derived={"q": "log(-b)"})["derived"]["q"]
    assert found == {"value": None, "standard_error": None, "interval": [None, None]}
