"""Convex corners, which auto keeps exact in its subproblems."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, sparse

from benchmarks.problems.everyday import draw
from service.problem.program import Program
from service.solvers import subgradient


@pytest.fixture
def without_subgradients(monkeypatch):
    monkeypatch.delattr(subgradient, "descend")


def table(rows, columns):
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, columns))
    return x, x[:, :5].sum(axis=1) + random.standard_t(3, rows)


def descend(service, function, size, **data):
    data = {name: np.asarray(part).tolist() for name, part in data.items()}
    answer = service.descent(function, {"w": [0] * size}, data=data, history_every=0)
    assert answer["status"] == "converged"
    assert answer["steps"] <= 10
    return np.array(answer["x"]["w"]), answer["value"]


@pytest.mark.parametrize(("rows", "columns"), [(40, 12), (100, 500)])
def test_a_lasso_meets_its_optimality_conditions_with_exact_zeros(service, without_subgradients, rows, columns):
    x, y = table(rows, columns)
    w, _ = descend(service, "mean((y - X @ w)^2)/2 + lam*sum(abs(w))", columns, X=x, y=y, lam=0.2)
    pulls = x.T @ (y - x @ w) / rows
    assert 0 < np.count_nonzero(w) < columns
    assert pulls[w != 0] == approx(0.2 * np.sign(w[w != 0]), abs=1e-12)
    assert np.abs(pulls[w == 0]).max() <= 0.2


@pytest.mark.parametrize("loss", ["mean((y - X @ w)^2)/2", "mean(log(1 + exp(-sign(y)*(X @ w))))"])
def test_a_wide_lasso_needs_no_whole_hessian(service, without_subgradients, monkeypatch, loss):
    monkeypatch.delattr(Program, "hessian")
    x, y = table(60, 3000)
    w, _ = descend(service, f"{loss} + 0.1*sum(abs(w))", 3000, X=x, y=y)
    misfits = np.sign(y) / (1 + np.exp(np.sign(y) * (x @ w))) if "log" in loss else y - x @ w
    pulls = x.T @ misfits / 60
    assert 0 < np.count_nonzero(w) <= 60
    assert pulls[w != 0] == approx(0.1 * np.sign(w[w != 0]), abs=1e-10)
    assert np.abs(pulls[w == 0]).max() <= 0.1


def test_a_wide_lasso_with_a_large_intercept_is_solved_set_by_set(service, without_subgradients, monkeypatch):
    monkeypatch.delattr(Program, "hessian")
    random = np.random.default_rng(0)
    x = random.normal(size=(100, 3000))
    y = x[:, :30] @ random.normal(size=30) + random.normal(size=100) + 2020
    function, data = "mean((y - X @ w - b)^2)/2 + 0.02*sum(abs(w))", {"X": x.tolist(), "y": y.tolist()}
    answer = service.descent(function, {"w": [0] * 3000, "b": 0}, data=data, history_every=0)
    assert answer["status"] == "converged"
    w = np.array(answer["x"]["w"])
    pulls = x.T @ (y - x @ w - answer["x"]["b"]) / 100
    assert pulls[w != 0] == approx(0.02 * np.sign(w[w != 0]), abs=1e-9)
    assert np.abs(pulls[w == 0]).max() <= 0.02


@pytest.mark.parametrize(("rows", "columns"), [(40, 8), (80, 200)])
@pytest.mark.parametrize(("offset", "start"), [(0, 0), (20, 20), (2000, 0), (1e7, 1e7), (1.7e9, 0)])
def test_an_intercept_does_not_hide_the_other_variables(service, rows, columns, offset, start):
    x, y = (part - part.mean(axis=0) for part in table(rows, columns))
    data = {"X": x.tolist(), "y": (y + offset).tolist()}
    function = "mean((y - X @ w - b)^2)/2 + 0.3*sum(abs(w))"
    answer = service.descent(function, {"w": [0] * columns, "b": start}, data=data, history_every=0)
    assert answer["status"] == "converged"
    w = np.array(answer["x"]["w"])
    pulls = x.T @ (y - x @ w) / rows
    assert pulls[w != 0] == approx(0.3 * np.sign(w[w != 0]), abs=1e-5)
    assert np.abs(pulls[w == 0]).max() <= 0.3


@pytest.mark.parametrize("rows", [30, 600])
@pytest.mark.parametrize(
    "loss",
    [
        "max(q*r, (q - 1)*r)",
        "q*relu(r) - (1 - q)*min(r, 0)",
        "abs(r)/2 + (q - 0.5)*r",
        "where(r > 0, q*r, (q - 1)*r)",
        "r*(q - (r < 0))",
        "abs(r)*where(y >= X @ w, q, 1 - q)",
        "(r >= 0)*q*r - (r < 0)*(1 - q)*r",
        "sqrt(r^2)/2 + (q - 0.5)*r",
    ],
)
def test_a_quantile_loss_matches_a_linear_program_however_it_is_written(service, without_subgradients, loss, rows):
    x, y = table(rows, 5)
    w, value = descend(service, f"r = y - X @ w; sum({loss})", 5, X=x, y=y, q=0.3)
    costs = np.repeat([0, 0.3, 0.7], [5, rows, rows])
    matrix = sparse.hstack([x, sparse.eye(rows), -sparse.eye(rows)])
    peer = optimize.linprog(costs, A_eq=matrix, b_eq=y, bounds=[(None, None)] * 5 + [(0, None)] * 2 * rows)
    assert (value, w) == (approx(peer.fun, rel=1e-10), approx(peer.x[:5]))


def test_a_minimax_fit_is_chebyshevs_polynomial(service, without_subgradients):
    t = np.cos(np.linspace(0, np.pi, 401))
    w, value = descend(service, "max(abs(t^4 - V @ w))", 4, t=t, V=np.vander(t, 4, increasing=True))
    assert (value, w) == (approx(1 / 8), approx([-1 / 8, 0, 1, 0], abs=1e-12))


def test_total_variation_matches_its_dual(service, without_subgradients):
    y = np.repeat([0, 2, 1], 70) + np.random.default_rng(0).normal(0, 0.3, 210)
    w, _ = descend(service, "sum((w - y)^2)/2 + sum(abs(diff(w)))", len(y), y=y)
    differences = np.diff(np.eye(len(y)), axis=0).T
    assert w == approx(y - differences @ optimize.lsq_linear(differences, y, (-1, 1), "bvls").x, abs=1e-9)


def test_corners_over_the_edges_of_a_graph_match_those_over_slices(service, without_subgradients):
    y, left = np.random.default_rng(0).normal(size=4000), np.arange(3999)
    by_edges, _ = descend(service, "sum((w - y)^2) + sum(abs(w[i] - w[j]))", len(y), y=y, i=left, j=left + 1)
    assert by_edges == approx(descend(service, "sum((w - y)^2) + sum(abs(diff(w)))", len(y), y=y)[0], abs=1e-10)


def test_curved_pieces_meet_at_their_corner(service, without_subgradients):
    answer = service.descent("max(x^4 + y^2, (2 - x)^2 + (2 - y)^2, 2*exp(y - x))", [2, 2])
    assert (answer["status"], answer["x"]) == ("converged", approx([1, 1], rel=1e-12))


@pytest.mark.parametrize("seed", [42, 76, 137, 189, 218, 336, 384, 428, 708, 729, 760])
def test_corners_with_offsets_and_units_converge(client, seed):
    assert client.post("/descent", json=draw(seed).request).json()["status"] == "converged"


def test_a_penalty_of_the_wrong_sign_is_not_taken_for_a_convex_one(service):
    answer = service.descent("sum(w^2) + sum(lam*abs(w))", {"w": [0, 0]}, data={"lam": [1, -1]})
    assert (answer["status"], answer["value"]) == ("converged", approx(-0.25))


def test_subgradient_steps_solve_a_corner_that_cannot_be_lifted(service, monkeypatch):
    function = "10*abs(y - x^2)*exp(x) + (x - 1)^2"
    answer = service.descent(function, [3, 0.3])
    assert (answer["status"], answer["x"]) == ("converged", approx([1, 1], abs=1e-5))
    monkeypatch.setattr(subgradient, "descend", lambda *_: iter(()))
    assert service.descent(function, [3, 0.3])["status"] != "converged"


def test_a_saddle_with_a_corner_among_many_variables_is_left(service):
    answer = service.descent("abs(x[0]) + (x[1]^2 - 1)^2 + sum(x[2:]^2)", [0] * 251, history_every=0)
    assert (answer["status"], answer["value"]) == ("converged", approx(0, abs=1e-12))
