"""Schedules, mini-batches, tracked formulas and resumed runs, against NumPy written out by hand."""

import json

import numpy as np
import pytest

from service import budget
from service.kernels.objective import Objective
from service.settings import SETTINGS
from service.solvers.rules import RULES

RNG = np.random.default_rng(0)
X = RNG.normal(size=(23, 3))
Y = X @ [1.5, -2, 0.5] + RNG.normal(0, 0.1, 23)
REGRESSION = {
    "function": "r = y - X @ w - b; mean(r^2)",
    "init_x": {"w": [0, 0, 0], "b": 0},
    "data": {"X": X.tolist(), "y": Y.tolist()},
}


@pytest.fixture(params=["machine code", "numexpr"])
def back_end(request, monkeypatch):
    from service.endpoints import binding
    from service.kernels.compiled import Cache

    monkeypatch.setattr(binding, "CACHE", Cache(2**25))
    monkeypatch.setattr(SETTINGS, "machine_code", SETTINGS.machine_code and request.param == "machine code")


def by_hand(rate, size, steps):
    """The weights with the bias last, and each batch's loss."""
    design, w, losses = np.column_stack([X, np.ones(len(X))]), np.zeros(4), []
    batches = [slice(first, first + size) for first in range(0, len(X), size)]
    for step in range(steps + 1):
        rows = batches[step % len(batches)]
        residuals = Y[rows] - design[rows] @ w
        losses.append(np.mean(residuals**2))
        if step < steps:
            w = w + rate(step) * 2 * residuals @ design[rows] / len(residuals)
    return w, losses


@pytest.mark.parametrize("size", [1, 5, 11, 23, 100])
@pytest.mark.parametrize("method", ["exact", "central"])
def test_batches_and_a_schedule_follow_numpy(service, back_end, size, method):
    settings = {"optimizer": "sgd", "lr": "0.05*0.99^step", "step_num": 60, "batch_size": size, "shuffle": False}
    answer = service.descent(**REGRESSION, **settings, method=method)
    w, losses = by_hand(lambda step: 0.05 * 0.99**step, size, 60)
    residuals = Y - X @ w[:3] - w[3]
    assert (answer["status"], answer["lr"]) == ("max_steps", "0.05*0.99^step")
    assert [*answer["x"]["w"], answer["x"]["b"]] == pytest.approx(w, rel=1e-9)
    assert answer["history"]["value"] == pytest.approx(losses, rel=1e-7)
    assert answer["value"] == pytest.approx(np.mean(residuals**2), rel=1e-9)
    assert answer["gradient"]["w"] == pytest.approx(-2 * residuals @ X / len(X), rel=1e-7)


def test_each_run_has_its_own_schedule(service, back_end):
    rates = {
        0.02: lambda _: 0.02,
        "0.1/(1 + step)": lambda k: 0.1 / (1 + k),
        "min(step, 9)/200": lambda k: min(k, 9) / 200,
    }
    runs = [{"lr": lr} for lr in rates] * 2
    answer = service.descent(**REGRESSION, runs=runs, step_num=1100, batch_size=8, shuffle=False, history_every=0)
    for run, given in zip(answer["runs"], runs, strict=True):
        assert run["x"]["w"] == pytest.approx(by_hand(rates[given["lr"]], 8, 1100)[0][:3], rel=1e-10)


def test_a_rate_may_turn_negative_once_the_steps_are_over(service):
    answer = service.descent("x", 0, lr="2 - step", step_num=3)
    assert answer["history"]["x"] == [0, -2, -3, -3]


def test_each_epoch_sees_every_row_once_in_an_order_that_the_seed_chooses(service):
    def rows_seen(seed):
        data = {"t": (2.0 ** np.arange(10)).tolist()}
        answer = service.descent("sum(t) + x^2", 0, data=data, lr=0.1, batch_size=4, step_num=8, seed=seed)
        return np.reshape(answer["history"]["value"], (3, 3))

    epochs = rows_seen(1)
    assert (epochs.sum(axis=1) == 1023).all()
    assert [int(total).bit_count() for total in epochs[0]] == [4, 4, 2]
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert (rows_seen(1) == epochs).all() and (rows_seen(2) != epochs).any()


def test_only_what_the_function_reads_decides_the_default_batches(service):
    data = REGRESSION["data"] | {"held_out": [1.0] * 50}
    settings = {"lr": 0.05, "batch_size": 5, "shuffle": False, "track": {"sum": "sum(held_out)"}}
    answer = service.descent(**REGRESSION | {"data": data}, **settings)
    assert answer["history"]["value"] == pytest.approx(by_hand(lambda _: 0.05, 5, 10)[1])
    assert answer["history"]["track"] == {"sum": [50] * 11}


@pytest.mark.parametrize("optimizer", RULES)
@pytest.mark.parametrize("extra", [{}, {"maximize": True, "bounds": {"w": [-1, 1]}}])
def test_a_resumed_run_equals_the_unbroken_one(service, back_end, optimizer, extra):
    request = REGRESSION | {"optimizer": optimizer, "lr": "0.02*0.98^step", "batch_size": 6, "seed": 3, **extra}
    whole = service.descent(**request, step_num=600, include=["state"])
    first = service.descent(**request, step_num=17, include=["state"])
    stored = json.loads(json.dumps(first["state"]))
    rest = service.descent(**request | {"init_x": first["x"]}, state=stored, step_num=583, include=["state"])
    assert [rest[key] for key in ("x", "value", "state")] == [whole[key] for key in ("x", "value", "state")]
    assert first["history"]["value"] + rest["history"]["value"][1:] == whole["history"]["value"]
    assert (rest["steps"], rest["state"]["step"]) == (583, 600)


def test_runs_resume_from_where_each_stopped(service):
    request = {"optimizer": "momentum", "include": ["state"], "history_every": 0}
    rates = [0.01, 0.2]
    stopped = service.descent(
        "x^2 + 2y^2", [1, 2], runs=[{"lr": lr} for lr in rates], tolerance=0.01, step_num=999, **request
    )
    assert len({run["steps"] for run in stopped["runs"]}) == 2
    runs = [{"lr": run["lr"], "init_x": run["x"], "state": run["state"]} for run in stopped["runs"]]
    for run in service.ask("/descent", "x^2 + 2y^2", runs=runs, step_num=20, **request)["runs"]:
        whole = service.descent("x^2 + 2y^2", [1, 2], lr=run["lr"], step_num=run["state"]["step"], **request)
        assert (run["x"], run["state"]) == (whole["x"], whole["state"])


def test_a_run_that_time_cut_short_resumes(service):
    request = REGRESSION | {"optimizer": "adam", "lr": 1e-5, "batch_size": 6, "include": ["state"], "history_every": 0}
    cut = service.descent(**request, step_num=10**7, time_limit=0.1)
    whole = service.descent(**request, step_num=cut["steps"])
    assert (cut["status"], cut["x"], cut["state"]) == ("time_limit", whole["x"], whole["state"])


@pytest.mark.parametrize(
    ("change", "pointer", "words"),
    [
        ({"version": 2}, "/state/version", "1"),
        ({"optimizer": "momentum"}, "/state/optimizer", "state of momentum"),
        ({"maximize": True}, "/state/maximize", "maximize true"),
        ({"memory": {}}, "/state/memory", "holds squares"),
        ({"memory": {"squares": {"w": [1, 1], "b": 1}}}, "/state/memory/squares", "names and lengths"),
        ({"memory": {"squares": {"w": [1, 1, 1], "c": 1}}}, "/state/memory/squares", "names and lengths"),
        ({"memory": {"squares": {"w": [1, 1, 1], "b": -1}}}, "/state/memory/squares", "negative"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(service, change, pointer, words):
    state = service.descent(**REGRESSION, optimizer="rmsprop", include=["state"])["state"]
    error = service.refusal("/descent", **REGRESSION, optimizer="rmsprop", state=state | change)
    assert (error["pointer"], words in error["detail"]) == (pointer, True)


def test_a_stored_state_of_version_1_is_read(service):
    memory = {"m": 0.2, "v": 0.004, "weight1": 0.1, "weight2": 0.001}
    state = {"version": 1, "optimizer": "adam", "maximize": False, "step": 1, "memory": memory}
    resumed = service.descent("x^2", 0.999, optimizer="adam", state=state, step_num=4)
    assert resumed["x"] == pytest.approx(service.descent("x^2", 1, optimizer="adam", step_num=5)["x"], rel=1e-10)


@pytest.mark.parametrize(
    ("fields", "pointer", "words"),
    [
        ({"lr": "0.1/epoch"}, "/lr", "only step"),
        ({"lr": "0.1*b"}, "/lr", "b has no value. A rate"),
        ({"lr": "[0.1, 0.2]"}, "/lr", "not one number. A rate"),
        ({"lr": "0.1/step"}, "/lr", "inf at step 0"),
        ({"lr": "0.1 - step/50"}, "/lr", "at step 6"),
        ({"lr": "0.01/abs(step - 1001)", "step_num": 5000}, "/lr", "inf at step 1,001"),
        ({"runs": [{"lr": 1}, {"lr": "0.1*("}]}, "/runs/1/lr", ""),
        ({"batch_size": 5}, "/batch_size", "auto sees all the rows"),
        ({"include": ["state"]}, "/include", "auto keeps no state"),
        ({"lr": 0.1, "batch_data": ["X"]}, "/batch_data", "needs a batch_size"),
        ({"lr": 0.1, "batch_size": 5, "batch_data": ["X", "z"]}, "/batch_data/1", "It reads X, y"),
        ({"lr": 0.1, "batch_size": 5, "batch_data": ["X"]}, "/function", "must name every array"),
        ({"lr": 0.1, "batch_size": 1, "batch_data": ["X"]}, "/function", "must name every array"),
        ({"lr": 0.1, "track": {"a/b": "r"}}, "/track/a~1b", "not one number"),
        ({"lr": 0.1, "track": {"a": "q"}}, "/track/a", "q"),
        ({"lr": 0.1, "track": {"a": "b"}, "history_every": 0}, "/history_every", "keeps none"),
    ],
)
def test_refusals_name_the_cause(service, fields, pointer, words):
    error = service.refusal("/descent", **REGRESSION, **fields)
    assert (error["pointer"], words in error["detail"]) == (pointer, True)


@pytest.mark.parametrize("settings", [{"lr": 0.05, "batch_size": 4, "step_num": 50, "history_every": 7}, {}])
def test_tracked_formulas_see_all_the_rows_and_the_definitions(service, settings):
    history = service.descent(**REGRESSION, **settings, track={"worst": "max(abs(r))", "bias": "b"})["history"]
    residuals = Y - np.array(history["x"]["w"]) @ X.T - np.array(history["x"]["b"])[:, None]
    assert history["track"] == {"worst": pytest.approx(np.abs(residuals).max(axis=1)), "bias": history["x"]["b"]}


def test_rows_that_time_does_not_reach_are_null_with_a_note(service, monkeypatch):
    def out_of_time(*_):
        raise budget.OutOfTimeError

    monkeypatch.setattr("service.endpoints.training.walk", out_of_time)
    answer = service.descent(**REGRESSION, lr=0.1, step_num=1, track={"bias": "b"})
    assert (answer["history"]["track"], answer["notes"][0]["code"]) == ({"bias": [None, None]}, "unfinished_track")


@pytest.mark.parametrize(
    ("targets", "lr", "steps", "status"),
    [(Y, 0.05, 2000, "max_steps"), (X @ [1, 2, 3] + 4, 0.05, 2000, "converged"), (Y, 2, 30, "diverged")],
)
def test_the_verdict_is_on_all_the_rows(service, targets, lr, steps, status):
    request = REGRESSION | {"data": {"X": X.tolist(), "y": targets.tolist()}}
    assert service.descent(**request, lr=lr, batch_size=4, step_num=steps)["status"] == status


def test_a_point_that_suits_its_batch_and_no_other_row_is_undefined(service):
    settings = {"data": {"t": [9, 9, 1]}, "batch_size": 1, "shuffle": False, "lr": 2, "step_num": 1}
    assert service.descent("mean(0*log(t - x)) - x", 0, **settings)["status"] == "undefined"


def network(rows):
    rng = np.random.default_rng(1)
    point = {"W1": rng.normal(0, 0.3, (20, 30)), "b1": np.zeros(30), "W2": rng.normal(0, 0.3, (30, 4))}
    data = {"X": rng.normal(size=(rows, 20)), "Y": np.eye(4)[rng.integers(4, size=rows)]}
    text = "z = relu(X @ W1 + b1) @ W2; -mean(sum(Y*log(softmax(z, axis=1)), axis=1))"
    lists = [{name: array.tolist() for name, array in part.items()} for part in (point, data)]
    return point, data, {"function": text, "init_x": lists[0], "data": lists[1]}


def test_a_network_follows_backpropagation_step_for_step(service, back_end):
    point, data, request = network(100)
    answer = service.descent(**request, lr=0.1, batch_size=32, shuffle=False, step_num=40)
    for step in range(41):
        images, labels = (data[name][step % 4 * 32 :][:32] for name in "XY")
        hidden = np.maximum(images @ point["W1"] + point["b1"], 0)
        shares = np.exp(hidden @ point["W2"])
        shares /= shares.sum(axis=1, keepdims=True)
        assert answer["history"]["value"][step] == pytest.approx(-np.log(shares[labels == 1]).mean(), rel=1e-11)
        errors = (shares - labels) / len(labels)
        back = errors @ point["W2"].T * (hidden > 0)
        slopes = {"W1": images.T @ back, "b1": back.sum(axis=0), "W2": hidden.T @ errors}
        point = {name: point[name] - 0.1 * slopes[name] for name in point}


@pytest.mark.parametrize("settings", [{"lr": 1e-3}, {"lr": "0.1*0.5^step", "step_num": 70, "batch_size": 50}])
def test_the_verdict_on_a_network_in_training_needs_no_curvature(service, monkeypatch, settings):
    monkeypatch.delattr(Objective, "hessian_product")
    assert service.descent(**network(2000)[2], **settings, history_every=0)["status"] == "max_steps"


@pytest.mark.parametrize("history_every", [0, None])
def test_a_bad_rate_counts_only_if_the_run_gets_to_it(service, history_every):
    request = {"init_x": 1, "step_num": 1_000_000, "history_every": history_every}
    overflowing = service.ask("/descent", "x^2", lr="where(step == 601, -1, 1.5)", **request)
    assert (overflowing["status"], overflowing["steps"]) == ("diverged", 511)
    refusal = service.refusal("/descent", "x^2", lr="where(step == 25001, -1, 1e-6)", **request)
    assert (refusal["code"], "step 25,001" in refusal["detail"]) == ("bad_rate", True)
