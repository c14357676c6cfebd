"""Fits by group, each alone or with shared parameters."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize

from service.fitting import engine

MODEL = "y = a*exp(-k*t)"
SIZES, AMOUNTS = [9, 14, 30, 13], [10, 30, 2, 5]
GROUP = np.repeat(np.arange(4), SIZES)
T = np.concatenate([np.linspace(0, 40, size) for size in SIZES])
Y = np.take(AMOUNTS, GROUP) * np.exp(-0.05 * T) + np.random.default_rng(1).normal(0, 0.1, len(T))
DATA = {"site": [["north", "east", "south", "west"][group] for group in GROUP], "t": T, "y": Y}


def numbers(answer):
    keys = ["rows", "sum_of_squares", "r_squared", "aic", "degrees_of_freedom"]
    return [*np.ravel(list(answer["intervals"].values())), *(answer[key] for key in keys)]


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (MODEL, {}),
        (MODEL, {"sigma": "0.1 + t/100"}),
        (MODEL, {"loss": "huber"}),
        ("y = a*exp(-k*(t - mean(t)))", {}),
        ("y = a*len(t)*exp(-k*t)", {}),
    ],
)
def test_each_group_gets_the_fit_that_it_would_alone(fit, model, fields):
    groups = fit(model, DATA, by="site", **fields)["groups"]
    assert [group["group"] for group in groups] == ["north", "east", "south", "west"]
    for place, group in enumerate(groups):
        alone = fit(model, {"t": T[place == GROUP], "y": Y[place == GROUP]}, **fields)
        assert (group["status"], numbers(group)) == ("converged", pytest.approx(numbers(alone)))


def test_each_group_indexes_with_its_own_column(fit):
    data = {"g": list("aaaabbbb"), "i": [0, 0, 1, 1, 1, 0, 1, 0], "y": [1, 3, 5, 7, 1, 3, 5, 7]}
    groups = fit("y = level[i]", data, by="g", start={"level": [0, 0]})["groups"]
    assert [group["parameters"]["level"] for group in groups] == [pytest.approx([2, 6]), pytest.approx([5, 3])]


def test_a_likelihood_by_group_has_its_closed_form(fit):
    groups = fit(None, DATA, log_likelihood="-log(s) - (y - m)^2/(2*s^2)", by="site")["groups"]
    for place, group in enumerate(groups):
        own = Y[place == GROUP]
        assert group["parameters"] == pytest.approx({"s": own.std(), "m": own.mean()})
        assert group["standard_errors"]["m"] == pytest.approx(own.std() / np.sqrt(len(own)))


def test_groups_in_any_units_are_searched_and_judged_together(fit, rng, monkeypatch):
    monkeypatch.setattr(engine, "minimise", lambda *_: pytest.fail("a group was judged alone"))
    spans, centres, x = 10 ** rng.uniform(-6, 6, 60), rng.uniform(0.2, 0.8, 60), np.linspace(0, 1, 40)
    y = np.exp(-(((x - centres[:, None]) / 0.07) ** 2)) + rng.normal(0, 0.01, (60, 40))
    data = {"g": np.repeat(np.arange(60), 40), "x": np.outer(spans, x).ravel(), "y": y.ravel()}
    groups = fit("y = a*exp(-((x - m)/s)^2) + c", data, by="g")["groups"]
    assert [group["parameters"]["m"] for group in groups] == pytest.approx(centres * spans, rel=0.01)


def test_a_group_that_fails_spoils_no_other(fit):
    data = {"g": list("aaaabbbbcd"), "t": [1, 2, 3, 4, 1, 2, 3, 4, 1, 1], "y": [1, 2, 4, 8, 1, 0, 2, 3, 5, None]}
    answer = fit("log(y) = a + b*t", data, by="g")
    assert [group["status"] for group in answer["groups"]] == ["converged", "undefined", "undefined", "undefined"]
    assert answer["groups"][0]["parameters"]["b"] == pytest.approx(np.log(2))
    assert (answer["status"], answer["dropped_rows"]) == ("undefined", [9])


def test_residuals_and_predictions_go_to_their_own_groups(fit, rng):
    order = rng.permutation(len(T))
    data = {"g": GROUP[order], "t": T[order], "y": Y[order]}
    answer = fit(MODEL, data, by="g", include=["residuals"], predict={"g": [2, 0, 2], "t": [0, 0, 10]})
    for group in answer["groups"]:
        (a, k), own = group["parameters"].values(), data["g"] == group["group"]
        assert group["residuals"] == pytest.approx(data["y"][own] - a * np.exp(-k * data["t"][own]))
        assert np.array(answer["fitted"])[own] == pytest.approx(group["fitted"])
        times = {0: [0], 2: [0, 10]}.get(group["group"], [])
        assert group["prediction"]["value"] == pytest.approx(a * np.exp(-k * np.array(times)))


def joint(_, k, *amounts):
    return np.take(amounts, GROUP) * np.exp(-k * T)


def test_a_shared_rate_matches_one_large_curve_fit(fit):
    answer = fit(MODEL, DATA, by="site", shared=["k"], derived={"life": "1/k", "area": "a/k"})
    best, covariance = optimize.curve_fit(joint, T, Y, [0.05, *AMOUNTS], xtol=1e-14, ftol=1e-14)
    assert (answer["status"], answer["degrees_of_freedom"]) == ("converged", len(T) - 5)
    assert answer["parameters"] == pytest.approx({"k": best[0]})
    assert list(answer["derived"]) == ["life"]
    for place, group in enumerate(answer["groups"], 1):
        assert np.array(group["covariance"]) == pytest.approx(covariance[np.ix_([place, 0], [place, 0])], rel=1e-5)


def test_a_shared_rates_profile_refits_every_group(fit):
    answer = fit(MODEL, DATA, by="site", shared=["k"], include=["profile"])
    as_vector = fit("y = a[g]*exp(-k*t)", DATA | {"g": GROUP}, start={"a": AMOUNTS}, include=["profile"])
    assert answer["profile_intervals"]["k"] == pytest.approx(as_vector["profile_intervals"]["k"])


@pytest.mark.parametrize("loss", ["squares", "huber"])
def test_a_shared_slope_matches_a_regression_with_dummies(fit, loss):
    answer, design = fit("y = a + b*t", DATA, by="site", shared=["b"], loss=loss), np.c_[T, np.eye(4)[GROUP]]
    peer = sm.OLS(Y, design).fit() if loss == "squares" else sm.RLM(Y, design).fit(tol=1e-12, conv="coefs", maxiter=500)
    errors = [answer["standard_errors"]["b"], *(group["standard_errors"]["a"] for group in answer["groups"])]
    assert errors == pytest.approx(peer.bse, rel=1e-5)
    if loss == "squares":
        assert (answer["r_squared"], answer["bic"]) == pytest.approx((peer.rsquared, peer.bic))


def test_a_shared_likelihood_matches_a_regression_with_dummies(fit, rng):
    counts = rng.poisson(np.take(AMOUNTS, GROUP) * np.exp(-0.02 * T))
    likelihood = "z = a + b*t; n*z - exp(z) - lgamma(n + 1)"
    answer = fit(None, DATA | {"n": counts}, log_likelihood=likelihood, by="site", shared=["b"])
    peer = sm.Poisson(counts, np.c_[T, np.eye(4)[GROUP]]).fit(disp=0)
    assert (*answer["intervals"]["b"], answer["aic"]) == pytest.approx((*peer.conf_int()[0], peer.aic))


def test_a_joint_fit_that_is_only_a_limit_does_not_converge(fit):
    answer = fit("y = a*exp(-k*t) + c", DATA | {"y": 1 + T * (1 + GROUP)}, by="site", shared=["k"])
    assert answer["status"] != "converged"


def test_sharing_determines_what_no_group_can_alone(fit):
    inhibitor, substrate = np.repeat([0, 1, 3, 9.0], 8) * 1e-9, np.tile(np.geomspace(1, 200, 8), 4) * 1e-6
    v = np.repeat([1, 1.2, 0.9, 1.1], 8) * substrate / (1e-5 * (1 + inhibitor / 2e-9) + substrate)
    answer = fit("v = V*S/(K*(1 + I/Ki) + S)", {"I": inhibitor, "S": substrate, "v": v}, by="I", shared=["K", "Ki"])
    assert (answer["status"], answer["parameters"]) == (
        "converged",
        pytest.approx({"K": 1e-5, "Ki": 2e-9}, abs=0, rel=1e-6),
    )


@pytest.mark.parametrize("shared", ["k", "l"])
@pytest.mark.parametrize("common", [0, 1])
def test_either_of_two_like_terms_may_be_the_shared_one(fit, rng, shared, common):
    group, t = np.repeat(np.arange(4), 30), np.tile(np.geomspace(0.05, 40, 30), 4)
    rates = np.array([[2.0], [0.1]]) * (1 + 0.2 * group)
    rates[common] = rates[common, 0]
    y = np.exp(-rates * t).sum(axis=0) + rng.normal(0, 0.003, len(t))
    answer = fit("y = a*exp(-k*t) + b*exp(-l*t)", {"t": t, "y": y, "g": group}, by="g", shared=[shared])
    assert answer["parameters"][shared] == pytest.approx(rates[common, 0], rel=0.03)
