"""The methods that `auto` uses on long data and on many variables."""

import numpy as np
import pytest
from scipy import optimize, special

from service.kernels.objective import Objective
from service.solvers.lbfgs import MEMORY, _Memory

LOGISTIC = "z = X @ w + b; mean(log(1 + exp(z)) - y*z)"


def classes(seed, rows=2000, columns=12):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, columns))
    return features, 1.0 * (features @ random.normal(0, 0.6, columns) + 0.3 > random.logistic(size=rows))


def fit_logistic(service, features, labels, **fields):
    data = {"X": features.tolist(), "y": labels.tolist()}
    answer = service.descent(LOGISTIC, {"w": [0] * features.shape[1], "b": 0}, data=data, **fields)
    assert answer["status"] == "converged"
    return np.append(answer["x"]["w"], answer["x"]["b"]), answer


def slopes(features, labels, x):
    design = np.column_stack([features, np.ones(len(labels))])
    return (special.expit(design @ x) - labels) @ design / len(labels)


@pytest.mark.parametrize("seed", range(3))
def test_logistic_regression_finds_the_root_of_its_score_in_any_units(service, seed):
    features, labels = classes(seed)
    expected = optimize.root(lambda x: slopes(features, labels, x), np.zeros(13), tol=1e-13).x
    units = 10.0 ** np.random.default_rng(seed).uniform(-6, 6, 12)
    found, _ = fit_logistic(service, features * units, labels)
    np.testing.assert_allclose(found * np.append(units, 1), expected, rtol=1e-9)


def test_most_steps_go_without_a_costly_hessian(service, monkeypatch):
    calls, second_order = [], Objective.second_order
    monkeypatch.setattr(Objective, "second_order", lambda *arguments: calls.append(1) or second_order(*arguments))
    _, answer = fit_logistic(service, *classes(0))
    assert len(calls) < answer["steps"] / 2


def test_steps_without_a_hessian_keep_to_the_bounds(service):
    features, labels = classes(1)
    found, answer = fit_logistic(service, features, labels, bounds={"w": [0, 0.5]})
    path = np.array(answer["history"]["x"]["w"])
    assert (path.min(), path.max()) == (0, 0.5)
    slope = slopes(features, labels, found)
    pressed = np.append((found[:-1] == 0) & (slope[:-1] > 0) | (found[:-1] == 0.5) & (slope[:-1] < 0), False)
    np.testing.assert_allclose(slope[~pressed], 0, atol=1e-12)


@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_a_repeated_column_shares_its_weight_and_does_not_run_off(service, rows, seed):
    features, labels = classes(seed, rows, columns=4)
    expected = optimize.root(lambda x: slopes(features, labels, x), np.zeros(5), tol=1e-13).x
    found, _ = fit_logistic(service, np.column_stack([features[:, 0], features]), labels)
    assert np.abs(found).max() < 100
    np.testing.assert_allclose([found[0] + found[1], *found[2:]], expected, rtol=1e-6)


def test_a_slope_with_no_curvature_is_followed_on_long_data(service):
    features = np.random.default_rng(0).normal(size=(6000, 6))
    data = {"X": features.tolist(), "y": (features @ np.arange(1, 7)).tolist()}
    answer = service.descent("norm(y - X @ w)", [0] * 6, data=data, step_num=100)
    assert (answer["status"], answer["x"]) == ("converged", pytest.approx(np.arange(1, 7)))


def test_ill_conditioned_least_squares_in_many_variables_end_on_a_matrix(service):
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(rows, 130)))[0] for rows in (200, 130))
    features, targets = left * np.logspace(0, -6, 130) @ right, random.normal(size=200)
    data = {"X": features.tolist(), "y": targets.tolist()}
    answer = service.descent("sum((X @ w - y)^2)", [0] * 130, data=data, history_every=0)
    assert (answer["status"], answer["value"]) == ("converged", pytest.approx(np.linalg.lstsq(features, targets)[1][0]))


def test_units_cost_the_limited_memory_method_no_steps(service):
    units = 10 ** np.random.default_rng(0).uniform(-4, 4, 300)
    answer = service.descent("sum(cosh(x/units - 1))", [0] * 300, data={"units": units.tolist()}, step_num=100)
    assert (answer["status"], answer["x"]) == ("converged", pytest.approx(units))


def test_powell_s_singular_function_converges_in_many_variables(service):
    start = {"a": [3] * 10, "b": [-1] * 10, "c": [0] * 10, "d": [1] * 10}
    answer = service.descent("sum((a + 10b)^2 + 5*(c - d)^2 + (b - 2c)^4 + 10*(a - d)^4)", start)
    assert (answer["status"], answer["value"]) == ("converged", pytest.approx(0, abs=1e-30))


def test_a_fit_to_long_data_matches_least_squares(service):
    t = np.linspace(0, 5, 9000)
    y = 2 * np.exp(-0.7 * t) + 0.4 + np.random.default_rng(0).normal(0, 0.05, len(t))
    answer = service.descent(
        "sum((y - (a*exp(-b*t) + c))^2)", {"a": 1, "b": 1, "c": 1}, data={"t": t.tolist(), "y": y.tolist()}
    )
    expected = optimize.least_squares(lambda p: p[0] * np.exp(-p[1] * t) + p[2] - y, [1, 1, 1], xtol=1e-14, ftol=1e-14)
    assert list(answer["x"].values()) == pytest.approx(expected.x, rel=1e-7)


@pytest.mark.parametrize("count", [1, 4, MEMORY, 2 * MEMORY + 3])
def test_the_limited_memory_direction_is_that_of_the_last_bfgs_updates(count):
    random, n = np.random.default_rng(count), 15
    metric, root = random.uniform(0.5, 2, n), random.normal(size=(n, n))
    pairs = [(step, root.T @ root @ step + 0.1 * random.normal(size=n)) for step in random.normal(size=(count, n))]
    memory = _Memory(metric)
    for step, change in pairs:
        memory.add(step, change, step @ change)
    inverse = np.diag(metric) * (step @ change) / (change @ (metric * change))
    for step, change in pairs[-MEMORY:]:
        projection = np.eye(n) - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
    slope = random.normal(size=n)
    np.testing.assert_allclose(memory.direction(slope), -inverse @ slope, rtol=1e-9)


@pytest.mark.parametrize("bounds", [{}, {"u": [0, None]}])
def test_a_long_chain_reaches_its_straight_line(service, bounds):
    answer = service.descent("sum(diff(concat(0, u, 1))^2)", {"u": [0] * 6000}, bounds=bounds, history_every=0)
    assert answer["status"] == "converged"
    np.testing.assert_allclose(answer["x"]["u"], np.arange(1, 6001) / 6001, rtol=1e-7)


@pytest.mark.parametrize(("links", "load"), [(2000, 1.001), (8000, 1.001), (8000, 2)])
def test_a_straight_column_past_its_buckling_load_is_no_minimum(service, links, load):
    function = f"sum(diff(concat(0, u, 0))^2) - {load}*(pi/{links + 1})^2*sum(u^2)"
    assert service.descent(function, {"u": [0] * links}, history_every=0)["status"] == "diverged"
