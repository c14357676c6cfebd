"""The quick ways through a fit are taken where they should be, and give what the long ways give."""

import numpy as np
import pytest
from scipy import optimize

from service.fitting import engine, native, search
from service.kernels.native import machine
from service.kernels.objective import Objective
from service.settings import SETTINGS

T = np.linspace(0.1, 10, 60)
RING_DOWN = "y = a*exp(-k*t)*sin(w*t + p)"
START = {"a": 2, "k": 0.2, "w": 2, "p": 1}

needs_machine_code = pytest.mark.skipif(not machine.host(), reason="machine code is switched off")


def spy(monkeypatch, owner, name):
    """A list that gets the result of each call."""
    results, original = [], getattr(owner, name)

    def recording(*arguments):
        results.append(original(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, recording)
    return results


def ring_downs(rng, groups):
    """Of unequal lengths, so that some are padded."""
    sizes = rng.integers(45, 61, groups)
    t, well = np.concatenate([T[:size] for size in sizes]), np.repeat(np.arange(groups), sizes)
    a, k, w, p = (np.array(list(START.values())) * rng.uniform(0.95, 1.05, (groups, 4)))[well].T
    return {"t": t, "well": well, "y": a * np.exp(-k * t) * np.sin(w * t + p) + rng.normal(0, 0.02, len(t))}


def assert_same_without_machine_code(fit, monkeypatch, model, data, **fields):
    with monkeypatch.context() as patch:
        results = spy(patch, native.Kernels, "run")
        answer = fit(model, data, by="well", **fields)
    assert results
    assert all(result is not None for result in results)
    monkeypatch.setattr(SETTINGS, "machine_code", False)
    results = spy(monkeypatch, native.Kernels, "run")
    # Another text, or the cache would still hold the kernels.
    plain = fit(model + " ", data, by="well", **fields)
    assert all(result is None for result in results)
    assert answer["status"] == plain["status"] == "converged"
    for own, other in zip(answer["groups"], plain["groups"], strict=True):
        for key in ("parameters", "standard_errors"):
            np.testing.assert_allclose(np.hstack([*own[key].values()]), np.hstack([*other[key].values()]), 1e-6)


@needs_machine_code
def test_many_fits_run_in_machine_code_and_agree_with_numexpr(fit, rng, monkeypatch):
    assert_same_without_machine_code(fit, monkeypatch, RING_DOWN, ring_downs(rng, 200), start=START, search=False)


@needs_machine_code
@pytest.mark.parametrize("groups", [1, 2, 5])
@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (RING_DOWN, {}),
        (RING_DOWN, {"sigma": "0.01 + t/500", "bounds": {"a": [0, 2]}}),
        (RING_DOWN, {"shared": ["w"]}),
        (RING_DOWN, {"loss": "huber"}),
        ("y = exp(a - k*t)*sin(w*t + p)", {"start": START, "search": False}),
        ("y = a*exp(-k*(t - mean(t)))*sin(w*t + p)", {}),
        ("y = b[0]*exp(-b[1]*t)*sin(b[2]*t + b[3])", {"start": {"b": [2, 0.2, 2, 1]}}),
    ],
)
def test_machine_code_serves_every_kind_of_fit(fit, rng, monkeypatch, model, fields, groups):
    monkeypatch.setattr(native, "pays", lambda *_: True)
    assert_same_without_machine_code(fit, monkeypatch, model, ring_downs(rng, groups), **fields)


def test_a_small_fit_builds_no_kernel(fit, rng, monkeypatch):
    results = spy(monkeypatch, native.Kernels, "run")
    assert fit(RING_DOWN, ring_downs(rng, 1))["status"] == "converged"
    assert not results


def test_residuals_like_noise_need_no_exact_hessian(fit, rng, monkeypatch):
    hessians = spy(monkeypatch, Objective, "second_order")
    assert fit(RING_DOWN, ring_downs(rng, 20), by="well")["status"] == "converged"
    assert not hessians


def test_large_residuals_are_judged_by_the_exact_hessian(fit, monkeypatch):
    """At the minimum, the true curvature is three times Gauss and Newton's."""
    hessians, runs = spy(monkeypatch, Objective, "second_order"), spy(monkeypatch, engine, "best_run")
    answer = fit("y = u*a + (1 - u)*a^2", {"u": [1, 0], "y": [0, -1]}, start={"a": 0}, search=False)
    assert (answer["status"], answer["parameters"]) == ("converged", {"a": 0})
    assert hessians
    assert not runs


def test_a_maximum_does_not_pass_though_gauss_and_newtons_curvature_is_positive(fit):
    answer = fit("y = u*a + (1 - u)*a^2", {"u": [1, 0], "y": [0, 1]}, start={"a": 0}, search=False)
    assert abs(answer["parameters"]["a"]) == pytest.approx(0.5**0.5)


@pytest.mark.parametrize(("noise", "is_easy"), [(1e-4, True), (0.01, False)])
def test_three_parameters_skip_a_second_round_only_if_they_are_well_determined(fit, rng, monkeypatch, noise, is_easy):
    def model(t, a, c, b, g):
        return a / (1 + (t / c) ** b) ** g

    rounds, y = spy(monkeypatch, search, "_descend_best"), model(T, 1, 3, 2, 0.7) + rng.normal(0, noise, len(T))
    answer = fit("y = a/(1 + (t/c)^b)^g", {"t": T, "y": y})
    misfit = model(T, *optimize.curve_fit(model, T, y, [1, 3, 2, 0.7])[0]) - y
    assert answer["sum_of_squares"] <= misfit @ misfit * (1 + 1e-6)
    assert (len(rounds) == 1) == is_easy
