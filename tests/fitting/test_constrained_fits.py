"""A constrained fit is the fit of the model with its active constraints written in."""

import numpy as np
import pytest

T = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(2).normal(0, 0.004, len(T))
DATA = {"t": T, "y": 0.3 * np.exp(-2 * T) + 0.72 * np.exp(-0.2 * T) + NOISE}
MODEL = "y = a*exp(-k*t) + b*exp(-l*t)"
REDUCED = "y = a*exp(-k*t) + (1 - a)*exp(-l*t)"


@pytest.mark.parametrize("loss", ["squares", "huber"])
@pytest.mark.parametrize("constraint", ["a + b = 1", "a + b <= 1"])
def test_errors_respect_an_active_constraint(fit, constraint, loss):
    answer = fit(MODEL, DATA, constraints=[constraint, "k > l"], loss=loss)
    reduced = fit(REDUCED, DATA, start={"k": 2, "l": 0.2}, loss=loss)
    assert (answer["status"], answer["degrees_of_freedom"]) == ("converged", 37)
    assert [each["active"] for each in answer["constraints"]] == [True, False]
    assert [note["code"] for note in answer["notes"]] == ["on_constraint"] * ("<" in constraint)
    for name in "akl":
        assert answer["intervals"][name] == pytest.approx(reduced["intervals"][name], rel=1e-5)


def test_a_profile_stays_on_the_constraints(fit):
    answer = fit(MODEL, DATA, constraints=["a + b = 1", "k > l"], include=["profile"])
    reduced = fit(REDUCED, DATA, start={"k": 2, "l": 0.2}, include=["profile"])
    assert answer["profile_intervals"]["a"] == pytest.approx(reduced["profile_intervals"]["a"], rel=1e-5)


@pytest.mark.parametrize(("constraint", "rate"), [("k >= l", 2), ("k <= l", 0.2), ("k = 10*l", 2), ("l = 10*k", 0.2)])
def test_a_constraint_chooses_among_equal_fits(fit, constraint, rate):
    assert fit(MODEL, DATA, constraints=[constraint])["parameters"]["k"] == pytest.approx(rate, rel=0.1)


def test_the_best_feasible_fit_may_be_in_another_valley(fit):
    y = sum(
        height * np.exp(-8 * (T - place) ** 2) for height, place in zip([6, 5, 4, 3, 2], [1, 3, 5, 7, 9], strict=True)
    )
    answer = fit("y = a*exp(-8*(t - m)^2)", {"t": T, "y": y}, constraints=["m^2 >= 64"])
    assert answer["parameters"] == pytest.approx({"a": 2, "m": 9}, rel=1e-3)


def test_shares_that_sum_to_one_have_multinomial_errors(fit):
    data = {"level": [0, 1, 2], "n": [20, 30, 50]}
    answer = fit(None, data, log_likelihood="n*log(p[level])", start={"p": [0.3] * 3}, constraints=["sum(p) = 1"])
    shares = np.array([0.2, 0.3, 0.5])
    assert answer["parameters"]["p"] == pytest.approx(shares)
    assert np.array(answer["covariance"]) == pytest.approx((np.diag(shares) - np.outer(shares, shares)) / 100)
    assert answer["constraints"][0]["multiplier"] == pytest.approx(100)


def test_each_group_meets_the_constraints(fit):
    data = {"g": [0] * 40 + [1] * 40, "t": np.tile(T, 2), "y": np.concatenate([1 + T, 1 + 3 * T]) + np.tile(NOISE, 2)}
    groups = fit("y = a + b*t", data, by="g", constraints=["b <= 2"])["groups"]
    assert [group["parameters"]["b"] for group in groups] == pytest.approx([1, 2], rel=1e-3)
    assert [group["standard_errors"]["b"] > 0 for group in groups] == [True, False]


def test_constraints_in_conflict_are_named(fit):
    answer = fit("y = a + b*t", DATA, constraints=["a + b >= 2", "a + b <= 1"])
    assert answer["status"] == "infeasible"
    assert "a + b >= 2" in str(answer["notes"])
