"""Points that look like constrained minima, roots or conflicts, and are not."""

import math
import time

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

from service import budget
from service.solvers.sqp import quadratic, starts

ORIGIN = {"x": 0, "y": 0}


@pytest.fixture
def solve(client):
    def post(function, constraints, init_x, **fields):
        body = {"init_x": init_x, "constraints": constraints, "history_every": 0, **fields}
        reply = client.post("/descent", json=body | ({"function": function} if function else {}))
        assert reply.status_code == 200, reply.text
        return reply.json()

    return post


@pytest.mark.parametrize(
    ("equations", "start"),
    [
        (["tanh(x) = 1"], {"x": 0}),
        (["tanh(2000 - x) = 1"], {"x": 2000}),
        (["exp(-x^2) = 0"], {"x": 50}),
        (["x/(1 + x) = 1"], {"x": 1}),
        (["100/(1 + exp(-x)) >= 100"], {"x": 0}),
        (["normcdf(x) = 1", "y = 2"], ORIGIN),
        (["x^2 - y^2 = 1", "x = y"], ORIGIN),
    ],
)
def test_constraints_that_hold_only_at_infinity_are_infeasible(solve, equations, start):
    answer = solve(None, equations, start)
    assert answer["status"] == "infeasible"
    assert "by rounding alone" in answer["message"]


@pytest.mark.parametrize(
    ("equation", "start", "root"),
    [
        ("x*exp(-x) = 0", 3, 0),  # its tail is nearer
        ("(x - 1)*exp(-100*x) = 0", 0.9, 1),  # it is tiny beyond its root
        ("normcdf(-x) = 1e-15", 3, 7.941345326170997),
        ("1/(1 + exp(-0.4*(x - 2030))) = 0.9", 0, 2030 + math.log(9) / 0.4),  # from a plateau
        ("2.5e-6/x = 5*(1 - exp(-2.5e-6/x))", 1, 2.5e-6 / 4.965114231744276),  # Wien's law
    ],
)
def test_a_root_is_told_from_a_tail(solve, equation, start, root):
    answer = solve(None, [equation], {"x": start})
    assert (answer["status"], answer["x"]["x"]) == ("converged", approx(root, rel=1e-9))


@pytest.mark.parametrize(("equation", "start"), [("x/(1 + x) = 1", -3), ("1/(x - 2) = 0", 0), ("1/cos(x) = 0.5", 1)])
def test_a_pole_is_no_root(solve, equation, start):
    assert solve(None, [equation], {"x": start})["status"] == "infeasible"


def test_a_curve_of_solutions_may_have_a_level_tail(solve):
    answer = solve(None, ["y = 1 + exp(-x)"], {"x": 50, "y": 0})
    assert (answer["status"], answer["x"]["y"]) == ("converged", approx(1))


@pytest.mark.parametrize(
    ("function", "constraints", "start"),
    [
        ("x^3", ["y = x"], ORIGIN),
        ("x^3", ["y = x"], {"x": 1, "y": 1}),
        ("log(x)", ["y = x", "x >= 0"], {"x": 3, "y": 1}),
        ("(x - 1e6)^3", ["y = x"], {"x": 1e6, "y": 1e6}),
        ("1e9*x^2 + 1e-3*y^3", ["x >= 1"], ORIGIN),
        ("exp(-x)", ["y = x"], {"x": 690, "y": 690}),
        ("-exp(-(x - 40)^2)", ["y = x"], ORIGIN),
        ("tanh((x - 1.7e9)/60) + y^4", ["y^2 <= 1"], {"x": 1.7e9, "y": 0}),
        ("log(x)", ["y = x", "x >= 0"], {"x": 1, "y": 1}),
    ],
)
def test_inflections_tails_and_poles_are_neither_minima_nor_conflicts(solve, function, constraints, start):
    assert solve(function, constraints, start)["status"] in ("stalled", "diverged")


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("term", "least"), [("-u^2", -4), ("u^3", -8)])
def test_a_variable_at_zero_leaves_a_level_point_in_any_unit(solve, unit, term, least):
    answer = solve(f"u = y/{unit}; exp(x) + {term}", ["x >= 1", "u^4 <= 16"], ORIGIN)
    assert (answer["status"], answer["value"]) == ("converged", approx(math.e + least))


def test_a_conflict_is_not_hidden_by_running_off(solve):
    answer = solve("-x", ["x - y = 1", "x - y = 2"], ORIGIN)
    assert answer["status"] == "infeasible"
    assert 1 <= answer["x"]["x"] - answer["x"]["y"] <= 2


@pytest.mark.parametrize(("spare", "status"), [(-1, "infeasible"), (0, "converged")])
def test_a_schedule_is_held_to_the_millisecond(solve, spare, status):
    now = 1_767_225_600_000
    constraints = [f"a >= {now}", "b >= a + 3600", f"b <= {now + 3600 + spare}"]
    assert solve("b", constraints, {"a": now, "b": now})["status"] == status


@pytest.mark.parametrize("low", [None, 0, 1e-30])
def test_the_greatest_entropy_is_reached_inside_its_domain(solve, low):
    k = np.arange(1.0, 101)
    fields = {"maximize": True, "data": {"k": k.tolist()}, "bounds": {"w": [low, None]}}
    answer = solve("-sum(w*log(w))", ["sum(w) = 1", "w @ k = 2.5"], {"w": [0.01] * 100}, **fields)
    rate = optimize.brentq(lambda rate: np.average(k, weights=np.exp(-rate * k)) - 2.5, 0, 1)
    assert answer["status"] == "converged"
    assert answer["x"]["w"] == approx(np.exp(-rate * k) / np.exp(-rate * k).sum(), rel=1e-5)


def test_a_budget_is_spent_from_a_start_with_no_slope(solve):
    answer = solve("K^0.3*L^0.7", ["5e4*K + 20*L <= 1e7"], {"K": 0, "L": 0}, maximize=True)
    assert (answer["status"], answer["x"]) == ("converged", approx({"K": 60, "L": 350_000}))


def test_a_minimum_with_no_multiplier_reports_none(solve):
    answer = solve("(x - 1)^2 + y^2", ["x^3 <= 0"], ORIGIN)
    assert (answer["status"], answer["x"]) == ("converged", ORIGIN)
    assert answer["constraints"][0]["multiplier"] is None


def test_a_saturated_constraint_holds_nothing_back(solve):
    answer = solve("(x - 30)^2", ["tanh(x) <= 1"], {"x": 0})
    assert (answer["status"], answer["x"]["x"]) == ("converged", approx(30, rel=1e-5))


def test_a_variable_that_is_pinned_on_a_tail_is_no_doubt(solve):
    answer = solve("exp(x) + (y - 1)^4 + z^2", ["x = -40", "z >= 1"], ORIGIN | {"z": 0})
    assert (answer["status"], answer["value"]) == ("converged", approx(1))


def test_huge_curvature_beside_zero_excuses_no_slope(solve):
    start = np.maximum(np.append(0.5 ** np.arange(1, 13), np.zeros(28)), 1e-20)
    fields = {"data": {"k": list(range(1, 41))}, "bounds": {"w": [1e-20, None]}}
    answer = solve("sum(w*log(w))", ["sum(w) = 1", "w @ k = 2"], {"w": start.tolist()}, **fields)
    assert (answer["status"], answer["value"]) == ("converged", approx(-2 * math.log(2), rel=1e-8))


def test_a_tiny_bound_is_still_reached_exactly(solve):
    answer = solve("exp(x) + (y - 2)^4", ["x + y <= 1"], {"x": 1, "y": 0}, bounds={"x": [1e-30, None]})
    assert (answer["status"], answer["x"]) == ("converged", {"x": 1e-30, "y": approx(1)})


def test_a_variable_whose_factor_is_zero_has_not_saturated(solve):
    answer = solve("x^2*(2 + y^2) + exp(z)", ["z >= 0"], {"x": 0, "y": 1, "z": 1})
    assert (answer["status"], answer["value"]) == ("converged", approx(1))


@pytest.mark.parametrize("chain", ["0 <= x <= y <= {}", "x <= y <= {}", "x = y = {}", "{} >= y >= x"])
def test_a_chain_is_priced_by_its_outer_side_alone(solve, chain):
    below, at, above = (solve("(x - 2)^2 + (y - 2)^2", [chain.format(side)], ORIGIN) for side in (0.9, 1, 1.1))
    assert at["constraints"][0]["multiplier"] == approx((above["value"] - below["value"]) / 0.2)


@pytest.mark.parametrize("start", [(-2, -2), (-1, -3), (1, 1)])
def test_a_crossing_within_rounding_is_no_minimum_if_the_other_branch_falls(solve, start):
    u = "(x - 1.7e9)"
    answer = solve(f"exp{u} - {u} + exp(-v)", [f"{u}*v == 0"], {"x": 1.7e9 + start[0], "v": start[1]})
    assert answer["status"] != "converged"
    assert answer["value"] < 1.999


@pytest.mark.parametrize("start", [ORIGIN, {"x": -2, "y": -2}, {"x": 1.2, "y": 0.2}])
def test_circles_that_touch_have_no_multipliers(solve, start):
    answer = solve("y", ["(x - 1)^2 + y^2 <= 1", "(x + 1)^2 + y^2 <= 1"], start)
    assert (answer["status"], answer["value"]) == ("converged", approx(0, abs=1e-6))
    assert [each["multiplier"] for each in answer["constraints"]] == [None, None]


@pytest.mark.parametrize(
    ("function", "constraints", "start"),
    [
        ("y", ["(x - 2020)^2 + y^2 <= 1", "(x - 2020 - 2)^2 + y^2 <= 1"], {"x": 2021, "y": 1}),
        ("x/1e-9", ["y/1e6 >= (x/1e-9)^2", "y/1e6 <= 0"], {"x": 1e-9, "y": 0}),
    ],
)
def test_multipliers_that_only_cancel_each_other_are_not_given(solve, function, constraints, start):
    answer = solve(function, constraints, start)
    assert (answer["status"], answer["value"]) == ("converged", approx(0, abs=1e-4))
    assert [each["multiplier"] for each in answer["constraints"]] == [None, None]


def test_steps_that_creep_up_on_a_cusp_at_0_come_to_rest(solve):
    answer = solve("x", ["x^3 >= y^2"], {"x": 1, "y": 1})
    assert (answer["status"], answer["x"]) == ("converged", ORIGIN)


@pytest.mark.parametrize("start", [ORIGIN, {"x": 3, "y": 0}])
def test_the_multipliers_of_a_repeated_constraint_add_up_to_its_own(solve, start):
    answer = solve("(x - 2)^2 + (y - 2)^2", ["x + y <= 2", "x + y <= 2"], start)
    assert sum(each["multiplier"] for each in answer["constraints"]) == approx(-2)


def test_circles_that_barely_overlap_keep_their_large_multipliers(solve):
    answer = solve("y", ["(x - 0.99999)^2 + y^2 <= 1", "(x + 0.99999)^2 + y^2 <= 1"], {"x": 1, "y": 1})
    depth = math.sqrt(1 - 0.99999**2)
    assert [each["multiplier"] for each in answer["constraints"]] == approx([-1 / (4 * depth)] * 2, rel=1e-5)


def test_numbers_are_found_from_their_power_sums_along_a_narrow_curved_valley(solve):
    roots = np.arange(1, 11) / 10
    equations = [f"(sum(x^{power}) - {np.sum(roots**power)})^2 = 0" for power in range(1, 11)]
    answer = solve(None, [*equations, "diff(x) >= 0"], {"x": (roots - 0.1).tolist()})
    assert answer["status"] == "converged"
    assert answer["x"]["x"] == approx(roots, abs=1e-4)


@pytest.mark.parametrize("word", ["and", "&", "&&"])
def test_joined_constraints_are_told_to_come_apart(service, word):
    error = service.refusal("/descent", "x + y", init_x=ORIGIN, constraints=[f"x <= 1 {word} y <= 1"])
    assert "a text of its own" in error["detail"]


def test_a_factorisation_that_outlasts_the_overtime_still_ends_in_an_answer(solve, monkeypatch):
    late, factorise = [0.0], quadratic.solve

    def slowly(*args, **options):
        late[0] += 5
        return factorise(*args, **options)

    monkeypatch.setattr(quadratic, "solve", slowly)
    monkeypatch.setattr(budget, "monotonic", lambda: time.monotonic() + late[0])
    answer = solve("sum(sin(x))", ["x @ x <= 9"], {"x": [0.1] * 300}, time_limit=3, history_every=1)
    assert answer["status"] == "time_limit"
    assert answer["constraints"][0]["slack"] == approx(6)


def test_a_feasible_point_is_found_from_a_start_that_is_far_too_large(solve, monkeypatch):
    constraints = [
        "1.56*z - 2.04*exp(y/3) = 1.28",
        "1.42*y + 1.99*y^2 = 9.75",
        "1.45*x^2 - 0.59*x*z = 2.06",
        "2.96*z - 0.75*tanh(y) + 0.152*y^3 <= 10.11",
        "0.29*exp(x/3) <= 0.53",
        "0.06*tanh(z) + 0.16*z + 0.11*y >= 0.65",
        "0.75*z*x + 0.04*z - 0.82*z*cos(z) >= 0.98",
        "0.18*sin(x + z) + 1.36*x*y >= -1.78",
    ]
    request = "(x - 2.25)^4 + y^2 + z^2", constraints, {"x": 64.59, "y": 7.18, "z": 33.23}
    answer = solve(*request, bounds={"x": [-0.89, None]})
    assert (answer["status"], answer["x"]["y"]) == ("converged", approx(max(np.roots([1.99, 1.42, -9.75]))))
    monkeypatch.setattr(starts, "FRESH_SPREADS", ())
    assert solve(*request, bounds={"x": [-0.89, None]})["status"] == "infeasible"


@pytest.mark.parametrize("offset", [0, 20, 1e7])
def test_a_variable_that_starts_at_its_best_hides_no_other(solve, offset):
    random = np.random.default_rng(1)
    x, y = (part - part.mean(axis=0) for part in (random.normal(size=(40, 8)), random.normal(size=40)))
    data = {"X": x.tolist(), "y": (y + offset).tolist()}
    answer = solve("sum((y - X @ w - b)^2)", ["w >= 0", "sum(w) <= 9"], {"w": [0] * 8, "b": offset}, data=data)
    assert (answer["status"], answer["x"]["w"]) == ("converged", approx(optimize.nnls(x, y)[0], abs=1e-7))
