"""The logarithm of a density, written as in a textbook, where the density or its factors leave the range of a float."""

import numpy as np
import pytest
from scipy import special, stats

T, Y, N = np.array([550.0, 600, 640]), np.array([0.0, 1, 0]), np.array([0.0, 400, 3])
DATA = {"t": T.tolist(), "y": Y.tolist(), "n": N.tolist()}


@pytest.mark.parametrize(
    ("density", "at", "expected"),
    [
        ("t^(k - 1)*exp(-t/2)/(gamma(k)*2^k)", 300, lambda k: stats.gamma.logpdf(T, k, scale=2)),
        ("k^n*exp(-k)/gamma(n + 1)", 900, lambda k: stats.poisson.logpmf(N, k)),
        ("(t/1000)^(k - 1)*(1 - t/1000)^799/beta(k, 800)", 1200, lambda k: stats.beta.logpdf(T / 1000, k, 800)),
        ("gamma(k + t)/gamma(k)/gamma(t)", 50, lambda k: -special.betaln(k, T)),
        ("normcdf(k*t)^y*(1 - normcdf(k*t))^(1 - y)", 0.1, lambda k: special.log_ndtr((2 * Y - 1) * k * T)),
        ("where(y == 1, sigmoid(k*t), 1 - sigmoid(k*t))", 2, lambda k: special.log_expit((2 * Y - 1) * k * T)),
        ("k*exp(k^2/2 - k*t)*normcdf(t - k)", 700, lambda k: stats.exponnorm.logpdf(T, 1 / k)),
        # Factors may be negative, if their product is not.
        ("k*t*gamma(k)", -0.5, lambda k: np.log(T * special.gamma(k + 1))),
        ("t*gamma(k)/gamma(k - 2)", -0.5, lambda k: np.log(T * (k - 1) * (k - 2))),
    ],
)
def test_value_slope_and_printed_slope_are_scipys(service, density, at, expected):
    answer = service.gradient(f"sum(log({density}))", {"k": at}, data=DATA, include=["formulas"])
    h = 1e-5 * at
    slope = (expected(at + h) - expected(at - h)).sum() / (2 * h)
    assert answer["value"] == pytest.approx(expected(at).sum(), rel=1e-10)
    assert answer["gradient"]["k"] == pytest.approx(slope, rel=1e-6)
    printed = service.gradient(answer["formulas"]["gradient"]["k"], {"k": at}, data=DATA)
    assert printed["value"] == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("product", ["t*gamma(k)", "k*normpdf(t)", "gamma(k)*gamma(k - 1)*t"])
def test_a_negative_product_has_no_logarithm(service, product):
    assert service.refusal("/gradient", f"sum(log({product}))", at={"k": -0.5}, data=DATA)["code"] == "undefined"
