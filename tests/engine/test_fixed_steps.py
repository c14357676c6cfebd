"""The update rules, the history and the verdict of fixed-step runs."""

import dataclasses
import math
import random

import numpy as np
import pytest

from service.kernels.native import machine, steps
from service.kernels.stepping import Stepper
from service.limits import LIMITS
from service.solvers import fixed_step
from service.solvers.rules import RULES

ROSENBROCK = "100*(y - x^2)^2 + (1 - x)^2"
AUTO_STATE = {"version": 1, "optimizer": "auto", "maximize": False, "step": 3, "memory": {}}


def published_steps(optimizer, x, lr, count):
    """The algorithms as torch.optim's documentation states them, on x**2/20 + y**2."""
    path, m, v = [np.array(x, float)], 0, 0
    for t in range(1, count + 1):
        g = path[-1] * [0.1, 2]
        if optimizer in ("momentum", "nesterov"):
            m = 0.9 * m + g
            g = m if optimizer == "momentum" else g + 0.9 * m
        elif optimizer == "adagrad":
            v = v + g**2
            g = g / (np.sqrt(v) + 1e-10)
        elif optimizer == "rmsprop":
            v = 0.99 * v + 0.01 * g**2
            g = g / (np.sqrt(v) + 1e-8)
        elif optimizer == "adam":
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            g = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        elif optimizer == "newton":
            g = g / [0.1, 2]
        path.append(path[-1] - lr * g)
    return np.array(path)


@pytest.mark.parametrize("optimizer", RULES)
@pytest.mark.parametrize("steps", [20, 70])
def test_rules_follow_their_published_form(service, optimizer, steps):
    history = service.descent("x**2/20 + y**2", [-7, 2], optimizer=optimizer, lr=0.05, step_num=steps)["history"]
    path = published_steps(optimizer, [-7, 2], 0.05, steps)
    np.testing.assert_allclose(history["x"], path, rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(history["value"], path**2 @ [0.05, 1], rtol=1e-9)
    np.testing.assert_allclose(history["gradient_norm"], np.linalg.norm(path * [0.1, 2], axis=1), rtol=1e-9)


@pytest.mark.parametrize(
    ("status", "text", "start", "settings"),
    [
        ("converged", "x^2 + y^2", [1, 0], {"lr": 0.1, "step_num": 100}),
        ("converged", "(x + y - 1)^2", [3, 4], {"lr": 0.1, "step_num": 100}),
        ("converged", "abs(x)", 1, {"lr": 0.25}),
        ("converged", "norm(x)", [0, 0], {"lr": 0.1}),
        ("converged", "x^4", 1, {"optimizer": "newton", "step_num": 100}),
        ("converged", "where(x > 0, x*log(x), -x)", -3, {"lr": 0.2, "step_num": 200}),
        ("converged", "sqrt(x)", 0.5, {"lr": 1, "bounds": {"x": [0, 1]}}),
        ("converged", "sum((x - 1)^2)", [0] * 500, {"lr": 0.3, "step_num": 100}),
        ("max_steps", "x^4", 1, {"lr": 0.1, "step_num": 1000}),
        ("max_steps", "cos(x)", 0.01, {"lr": 0.1}),
        ("max_steps", "exp(-x)", 0, {"lr": 1, "step_num": 1000}),
        ("max_steps", "(x - 1)^2", 1e9, {"lr": 0.25, "step_num": 22}),
        ("max_steps", "(x - 1)^2 + 1e-9*(y - 1)^2", [0, 0], {"lr": 0.3, "step_num": 500}),
        ("max_steps", "x^2", 1, {"lr": 0.99, "step_num": 100}),
        ("max_steps", "x^2", 1, {"optimizer": "momentum", "lr": 0.1, "step_num": 30}),
        ("oscillating", "abs(x)", 1.05, {"lr": 0.1, "step_num": 100}),
        ("oscillating", "x^4 - 2x^2", 0.5, {"lr": 0.45, "step_num": 500}),
        ("oscillating", "x^2", 1, {"optimizer": "rmsprop", "lr": 0.1, "step_num": 2000}),
        ("diverged", "x", 0, {"lr": 0.1}),
        ("diverged", "x^2", 1, {"lr": 1.01, "step_num": 100}),
        ("diverged", "cosh(x)", 3, {"lr": 5}),
        ("diverged", "x^2", 1, {"optimizer": "momentum", "lr": 2.5, "step_num": 100}),
        ("diverged", "x^2 + y^2", [-3, 4], {"lr": 10, "step_num": 100, "method": "central"}),
        ("saddle", "cos(x)", 0, {"lr": 0.1}),
        ("saddle", "(x - 1)^3", 2, {"optimizer": "newton", "step_num": 25}),
        ("saddle", "sum(x[1:]^2) - x[0]^2", [0] + [1] * 300, {"lr": 0.25, "step_num": 100}),
        ("stalled", "exp(-x)", 1000, {"lr": 1}),
        ("undefined", "sqrt(x)", 1, {"lr": 10}),
        ("undefined", "cbrt(x)", 0, {"lr": 1}),
        ("time_limit", "x^2", 1, {"lr": 1e-9, "step_num": 1e7, "time_limit": 1e-6}),
    ],
)
def test_verdicts(service, status, text, start, settings):
    answer = service.descent(text, start, **settings)
    assert answer["status"] == status
    assert answer["history"]["step"] == list(range(answer["steps"] + 1))
    assert answer["history"]["x"][-1] == answer["x"]


@pytest.mark.parametrize(
    ("text", "start", "lr"),
    [
        ("x^2", 1, 1),
        ("x^2", 3, 0.99),
        ("1e8*(x - 2)^2", 0, 1e-20),
        (ROSENBROCK, [0, 0], 0.1),
        ("x*log(x)", 2, 5),
        ("x^4 + x^2", 3, 1),
    ],
)
def test_the_suggested_rate_works(service, text, start, lr):
    suggested = service.descent(text, start, lr=lr)["suggested_lr"]
    assert service.descent(text, start, lr=suggested)["value"] < service.descent(text, start, lr=lr)["value"]
    assert service.descent(text, start, lr=suggested, step_num=60_000, history_every=0)["status"] == "converged"


def test_a_run_that_leapt_past_its_minimum_blames_the_rate(service):
    answer = service.descent("x^3 - 3x", 2, lr=1)
    assert (answer["status"], "leapt past" in answer["message"]) == ("diverged", True)
    # No rate that stays with the minimum ends lower than this run did.
    assert "suggested_lr" not in answer


@pytest.mark.skipif(not machine.host(), reason="machine code is switched off")
def test_machine_code_serves_a_long_run(service, monkeypatch):
    monkeypatch.delattr(Stepper, "evaluate")
    assert service.descent("x^2 + sin(y)", [1, 2], lr=0.1, step_num=5000)["status"] == "converged"


def test_a_sweep_with_no_history_goes_by_unrecorded(service, monkeypatch):
    taken, take = [], Stepper.take
    monkeypatch.setattr(Stepper, "take", lambda stepper, count: taken.append(count) or take(stepper, count))
    service.descent("x^2", 1, runs=[{"lr": 0.1}, {"lr": 0.2}] * 50, step_num=5000, history_every=0)
    assert 0 < sum(taken) < 400


def test_no_rate_is_suggested_where_there_is_no_minimum(service):
    assert "suggested_lr" not in service.descent("log(x) + log(y)", [1, 2], lr=0.1, step_num=100)


@pytest.mark.parametrize("size", [1, 200])
def test_tolerance_stops_as_soon_as_it_is_met(service, size):
    answer = service.descent("sum((x - 1)^2)", [3] * size, lr=0.1, step_num=10**7, tolerance=1e-5)
    needed = math.ceil(math.log(1e-5 / 2) / math.log(0.8))
    assert answer["status"] == "converged"
    assert needed <= answer["steps"] == len(answer["history"]["step"]) - 1 <= needed + 1


def test_a_history_is_thinned_evenly_only_to_fit(service, monkeypatch):
    monkeypatch.setattr(LIMITS, "max_answer_size", 400)
    history = service.descent("x^2", 1, lr=0.001, step_num=1001)["history"]
    assert history["step"] == [*range(0, 1001, 16), 1001]
    assert history["x"] == pytest.approx([0.998**step for step in history["step"]])
    refusal = service.refusal("/descent", "x^2", init_x=1, lr=0.001, step_num=1001, history_every=2)
    assert refusal["pointer"] == "/history_every"


def test_a_stride_past_the_end_keeps_the_first_and_last_steps(service):
    assert service.descent("x^2", 1, lr=0.1, history_every=2e19)["history"]["step"] == [0, 10]


def test_runs_match_the_same_requests_alone(service):
    overrides = [{"lr": 10}, {"lr": 0.001, "init_x": [1, 2]}, {"optimizer": "adam", "lr": 0.1}, {}, {"lr": 1e-9}]
    together = service.descent(ROSENBROCK, [0, 2], step_num=60, runs=overrides)
    for result, override in zip(together["runs"], overrides, strict=True):
        alone = service.ask("/descent", ROSENBROCK, **{"init_x": [0, 2], "step_num": 60, **override})
        assert result | {"notes": []} == alone
    assert (together["best"], together["optimizer"]) == (3, "auto")


@pytest.mark.parametrize(
    ("settings", "pointer"),
    [
        ({"optimizer": "auto", "lr": 0.1}, "/lr"),
        ({"runs": [{"optimizer": "adam", "options": {"momentum": 0.5}}]}, "/runs/0/options/momentum"),
        ({"runs": [{"init_x": [1, 2]}]}, "/runs/0/init_x"),
        ({"runs": [{"lr": 0.1}, {"state": AUTO_STATE}]}, "/runs/1/state"),
        ({"runs": [{"lr": 0.1}, {}, {"lr": 0.1, "init_x": 5}], "bounds": {"x": [0, 2]}}, "/runs/2/init_x"),
        ({"bounds": {"y": [0, 1]}}, "/bounds/y"),
        ({"bounds": {"x": [2, 0]}}, "/bounds/x"),
        ({"bounds": {"x": [2, None]}}, "/init_x"),
        ({"starts": 5, "bounds": {"x": [0, None]}}, "/bounds"),
        ({"step_num": 10**12}, "/step_num"),
        ({"time_limit": 1e6}, "/time_limit"),
    ],
)
def test_settings_that_cannot_be_run_are_refused(service, settings, pointer):
    assert service.refusal("/descent", "x^2", init_x=1, **settings)["pointer"] == pointer


def step_by_step(monkeypatch):
    monkeypatch.setattr(steps.NativeStepper, "run", Stepper.run)
    monkeypatch.setattr(fixed_step, "MIN_SKIPPED", math.inf)


@pytest.fixture
def eager(monkeypatch):
    """Compile and skip however short the run is."""
    monkeypatch.setattr(steps, "STEP_SECONDS", 1)
    monkeypatch.setattr(fixed_step, "MIN_SKIPPED", 1)


def random_request(rng):
    formulas = [ROSENBROCK, "x*log(x) + y^2", "cos(3x) + abs(y - x) + k*y^2", "x + log(y)", "x^4 - y^2/k"]
    formulas += ["where(x > 1, log(x - 1)^2, 1 - x) + tanh(y)^2", "cbrt(x + 9) + x^2 + k*y^2"]
    rates = [10 ** rng.uniform(-4, 0.7) for _ in range(rng.choice([1, 1, 3, 30, 110]))]
    return {
        "function": rng.choice(formulas),
        "data": {"k": 1.5},
        "init_x": {"x": rng.uniform(0.1, 2), "y": rng.uniform(0.1, 2)},
        "optimizer": rng.choice([name for name in RULES if name != "newton"]),
        "runs": [{"lr": rate} for rate in rates],
        "step_num": rng.choice([40, 61, 257, 600]),
        "maximize": rng.random() < 0.1,
        "bounds": rng.choice([{}, {}, {"x": [0.05, 2.5], "y": [None, 3]}]),
        "history_every": rng.choice([None, 0, 0, 7]),
        "tolerance": rng.choice([None, None, 1e-3]),
    }


@pytest.mark.parametrize("seed", range(60))
def test_blocks_and_skips_do_not_change_a_bit(service, monkeypatch, eager, seed):
    request = random_request(random.Random(seed))
    skipping = service.ask("/descent", **request)
    monkeypatch.setattr(fixed_step, "MIN_SKIPPED", math.inf)
    monkeypatch.setattr(fixed_step, "FIRST_BLOCK_STEPS", 7)
    monkeypatch.setattr(fixed_step, "MAX_GROWTH", 1)
    monkeypatch.setattr(fixed_step, "EARLY_GROWTH", 1)
    assert service.ask("/descent", **request) == skipping


@pytest.mark.parametrize("seed", range(60))
def test_both_back_ends_give_the_same_steps_and_verdicts_on_stable_runs(service, monkeypatch, eager, seed):
    rng = random.Random(seed)
    request = random_request(rng) | {"maximize": False}
    text, start = rng.choice(
        [
            ("cosh(x - y/2) + k*y^2 + erf(x)", request["init_x"]),
            ("cbrt(x + 9) + x^2 + where(y > -9, log(y + 9)^2, 0) + k*y^2", request["init_x"]),
            ("sum((x - k)^2) + sum(sin(x[1:] - x[:-1]))/4 + cosh(y - mean(x))", {"x": [1, 2, 0.5, 1, 2], "y": 1}),
            ("sum(tanh(x @ x.T))/9 + sum((x - 1)^2) + y^2", {"x": [[1, 0.2], [0.3, 0.4], [2, 1]], "y": 1}),
        ]
    )
    # Round a minimum, the adaptive rules swing with a growing error.
    slowing = 1 if request["optimizer"] in ("gd", "momentum", "nesterov") else 1e-4
    rates = [{"lr": slowing * rng.uniform(0.001, 0.1)} for _ in request["runs"][:30]]
    request |= {"function": text, "init_x": start, "runs": rates}
    compiled = service.ask("/descent", **request)["runs"]
    step_by_step(monkeypatch)
    for ours, theirs in zip(compiled, service.ask("/descent", **request)["runs"], strict=True):
        assert (ours["status"], ours["steps"]) == (theirs["status"], theirs["steps"])
        for name in start:
            np.testing.assert_allclose(ours["x"][name], theirs["x"][name], rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("optimizer", ["gd", "nesterov", "adam"])
@pytest.mark.parametrize("size", [1, 3, 9])
def test_a_lone_run_on_scalars_has_the_same_bits_in_machine_code(service, monkeypatch, eager, optimizer, size):
    text = " + ".join(f"cosh(x{i} - x{(i + 1) % size}/2)" for i in range(size))
    request = {"init_x": {f"x{i}": 1 + i / 7 for i in range(size)}, "optimizer": optimizer, "lr": 0.01, "step_num": 150}
    fast = service.ask("/descent", text, **request)
    step_by_step(monkeypatch)
    assert service.ask("/descent", text, **request) == fast


def test_a_sweep_is_right_for_runs_that_settle_move_on_swing_and_overflow(service):
    rates = [0.3, 1e-4, 1, 1.5]
    sweep = service.descent("(x - 1)^2", 4, runs=[{"lr": rate} for rate in rates], step_num=20_001, history_every=0)
    settled, moving, swinging, failed = sweep["runs"]
    assert (settled["status"], settled["steps"], settled["x"]) == ("converged", 20_001, pytest.approx(1, abs=1e-15))
    assert (moving["status"], moving["x"]) == ("max_steps", pytest.approx(1 + 3 * (1 - 2e-4) ** 20_001))
    assert (swinging["status"], swinging["x"]) == ("oscillating", -2)
    # The distance doubles from 3, and its square overflows at 2**512.
    assert (failed["status"], failed["steps"]) == ("diverged", 510)


def test_a_fall_without_limit_is_seen_while_another_variable_still_eases(service):
    text, start = "tanh(y)*softplus(x) - y/u - x", {"x": 0.92, "y": -0.1, "u": 2.36}
    answer = service.descent(text, start, optimizer="rmsprop", lr=0.066, step_num=100)
    assert answer["status"] == "diverged"


def test_a_variable_that_strays_from_zero_and_returns_is_judged_by_how_far_it_strayed(service):
    assert service.descent("(x - 1)^2 + 0.1*(y + x - 1)^2", [0, 0], lr=0.4, step_num=220)["status"] == "converged"


def test_a_branch_that_is_not_taken_does_not_cut_a_sweep_short(service):
    request = {"data": {"c": 0}, "runs": [{"lr": 1e-4}, {"lr": 2e-4}], "step_num": 5000, "history_every": 0}
    sweep = service.descent("where(c > 0, log(x), (x + 1)^2)", {"x": 1}, **request)
    assert [run["x"]["x"] for run in sweep["runs"]] == pytest.approx([2 * 0.9998**5000 - 1, 2 * 0.9996**5000 - 1])


def test_a_run_that_ends_beside_a_smoothed_corner_is_converged(service):
    assert service.descent("atan(abs(x))^2", {"x": 2.37, "y": 1}, lr=0.35, step_num=100)["status"] == "converged"


def test_short_arrays_take_the_fast_path_to_the_same_points(service):
    request = {"data": {"A": [[2, 1], [0, 3]]}, "optimizer": "momentum", "lr": 0.01}
    text, start = "sum((A @ w - 1)^2) + mean(w[::-1]*b) + b^2", {"w": [1, 2], "b": 1}
    short, long = (service.descent(text, start, step_num=steps, **request)["history"] for steps in (30, 300))
    np.testing.assert_allclose(long["x"]["w"][:31], short["x"]["w"], rtol=1e-12)


def test_runs_up_a_cone_all_diverge_though_their_slopes_differ_by_rounding(service):
    runs = [{"lr": rate} for rate in np.geomspace(1e-3, 1, 200).tolist()]
    answer = service.descent("hypot(x, y)", [0.3, 1.1], maximize=True, runs=runs, step_num=61, history_every=0)
    assert {run["status"] for run in answer["runs"]} == {"diverged"}


def test_a_new_rule_needs_only_its_arithmetic(service, monkeypatch):
    doubled = dataclasses.replace(RULES["gd"], update=lambda s, g: (2 * s["lr"] * g,))
    monkeypatch.setitem(RULES, "adagrad", doubled)
    assert service.descent("x^2", 1, optimizer="adagrad", lr=0.01, step_num=99)["x"] == pytest.approx(0.96**99)
