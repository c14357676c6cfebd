"""Constraints and equations on /descent, against closed forms and independent solvers."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize

CAN = {"function": "2*pi*r^2 + 2*pi*r*h", "init_x": {"r": 3, "h": 10}, "constraints": ["pi*r^2*h >= 1000"]}


def solve(client, init_x, *constraints, **fields):
    reply = client.post("/descent", json={"init_x": init_x, "constraints": constraints, **fields})
    assert reply.status_code == 200, reply.text
    return reply.json()


def column(answer, field):
    return [constraint[field] for constraint in answer["constraints"]]


def test_a_can_has_its_closed_form_and_its_price(service):
    answer = service.descent(**CAN)
    radius = (500 / math.pi) ** (1 / 3)
    assert (answer["status"], answer["x"]) == ("converged", approx({"r": radius, "h": 2 * radius}, rel=1e-12))
    assert answer["constraints"] == [{"active": True, "slack": 0, "multiplier": approx(2 / radius)}]


def test_the_history_holds_the_violation_of_each_step(service):
    history = service.descent(**CAN)["history"]
    r, h = np.array(history["x"]["r"]), np.array(history["x"]["h"])
    assert history["violation"] == approx(np.maximum(1000 - np.pi * r**2 * h, 0), abs=1e-9)
    assert history["violation"][0] > 700


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize(
    "form", ["x + y <= {}", "-x - y >= {}", "x + y = {}", "-9 <= x + y <= {}", "{} >= x + y > -9", "{} <= -x - y <= 9"]
)
def test_a_multiplier_is_the_change_of_the_value_by_the_outer_side(service, form, maximize):
    def run(side):
        function = "-" * maximize + "((x - 3)^2 + 2*(y - 3)^2)"
        return service.descent(function, [0, 0], constraints=[form.format(side)], maximize=maximize)

    slope = (run(1.001)["value"] - run(0.999)["value"]) / 0.002
    assert column(run(1), "multiplier") == [approx(slope)]


def test_an_array_constraint_answers_with_arrays_and_exact_zeros(service):
    answer = service.descent("sum((x - c)^2)", {"x": [5, 5, 5]}, constraints=["x >= 0"], data={"c": [-1, 2, -0.3]})
    assert answer["x"]["x"] == [0, approx(2), 0]
    (standing,) = answer["constraints"]
    assert standing == {"active": [True, False, True], "slack": approx([0, 2, 0]), "multiplier": approx([2, 0, 0.6])}


def test_a_variable_comes_out_exactly_on_its_limit(service):
    answer = service.descent("exp(x) + (y - 1)^2 - z", [3, 3, 0], constraints=["x >= 0.1", "3*y >= 9", "z <= 0.7"])
    assert answer["x"] == [0.1, 3, 0.7]


@pytest.mark.parametrize(
    ("function", "start", "constraints", "value"),
    [
        ("x + y", [1, 1], ["x^2 + y^2 == 2"], -2),  # from the maximum
        ("x^2 + 2*y^2", [0, 0], ["x^2 + y^2 >= 1"], 1),  # from where the constraint has no slope
        ("x^2 + y^2", [3, -1], ["x + y == 2", "2*x + 2*y == 4", "x + y >= 2"], 2),
        ("x*y", [0, 0], ["x + y == 0", "-1 <= x <= 1"], -1),  # from a saddle
        ("x^3 + y^2", [0, 0], ["x >= -1"], -1),  # from an inflection
        ("(x - 2)^2 + y^2", [0, 0], ["0 <= y <= (1 - x)^3"], 1),  # a cusp, which has no multipliers
        ("(y - 1)^2 + x^2", [1, 0], ["x^2 == 0", "x^3 == 0"], 0),
        ("x*log(x) + y*log(y)", [0.9, 2], ["x + y == 1"], -math.log(2)),
        ("(x - 1)^4 + (y - x)^2", [5, 0], ["x + y <= 9"], 0),
        ("x + y", [0, 0], ["sqrt(x^2 + y^2) <= 2"], -(8**0.5)),
        ("(x - 3)^2 + (y - 1)^2", [0, 0], ["abs(x) + abs(y) <= 1"], 5),
        ("x + y", [4, 4], ["max(abs(x - 1), abs(y)) <= 2"], -3),
        ("(x - 0.2)^2 + y^2", [3, 1], ["abs(x) >= 1"], 0.64),
    ],
)
def test_degenerate_problems_converge(service, function, start, constraints, value):
    answer = service.descent(function, start, constraints=constraints)
    assert (answer["status"], answer["value"]) == ("converged", approx(value, abs=1e-8))


@pytest.mark.parametrize(
    ("function", "constraints", "statuses"),
    [
        ("-x - y", ["x - y <= 1"], {"diverged"}),
        ("-x", ["y == x^2"], {"diverged"}),
        ("x^3 + y^2", ["x <= -1"], {"diverged"}),
        ("-log(x) + y^2", ["x >= 1"], {"diverged", "stalled"}),
        ("x", ["x*y >= 1", "y >= 0"], {"stalled"}),
        ("exp(-x) + y^2", ["x >= 0"], {"stalled"}),
        ("1 + exp(-x)", ["y == x"], {"stalled"}),
        ("1/x + y", ["x >= 1", "y >= 0"], {"stalled"}),
    ],
)
def test_a_problem_with_no_minimum_does_not_converge(service, function, constraints, statuses):
    answer = service.descent(function, {"x": 1, "y": 1}, constraints=constraints)
    assert answer["status"] in statuses
    assert set(column(answer, "multiplier")) == {None}


def test_unix_time_keeps_its_seconds(service):
    function, now = "exp((t - 1.7e9)/2) + exp((1.7e9 - u)/2)", 1.7e9
    answer = service.descent(function, {"t": now + 40, "u": now - 7}, constraints=["u - t <= 3", "t >= 1.7e9 - 2"])
    assert (answer["status"], column(answer, "active")) == ("converged", [True, False])
    assert answer["x"] == approx({"t": now - 1.5, "u": now + 1.5}, abs=1e-5)
    assert service.descent("t", now, constraints=["t >= 1.7e9 + 1", "t <= 1.7e9"])["status"] == "infeasible"


def test_a_conflict_is_named_and_the_nearest_point_given(service):
    answer = service.descent("x^2 + y^2", [0, 0], constraints=["x + y >= 3", "x <= 50", "x + y <= 1"])
    assert answer["status"] == "infeasible"
    assert "0 (x + y >= 3) and 2 (x + y <= 1)" in answer["message"]
    assert column(answer, "slack")[::2] == approx([-1, -1])


def test_a_conflict_with_the_bounds_says_so(service):
    answer = service.descent("x", 0, constraints=["x^2 >= 4"], bounds={"x": [-1, 1]})
    assert (answer["status"], abs(answer["x"])) == ("infeasible", 1)
    assert "within the bounds" in answer["message"]


@pytest.mark.parametrize(
    ("equation", "start", "root"),
    [
        ("1000*(1 + r)^10 = 2000", 0.05, 2**0.1 - 1),
        ("x^3 - 2*x + 2 == 0", 1, optimize.brentq(lambda x: x**3 - 2 * x + 2, -2, 0, xtol=1e-15)),
        ("exp(x) = 1e30", 0, 30 * math.log(10)),
        ("1e-12*(exp(v/0.025) - 1) = 1e-3", 0, 0.025 * math.log1p(1e9)),
        ("(x - 3)^2 = 0", 0, 3),
        ("log(x) = -30", 1, math.exp(-30)),
        ("atan(x) = 0", 50, 0),
    ],
)
def test_an_equation_is_solved(client, equation, start, root):
    answer = solve(client, start, equation)
    assert (answer["status"], answer["value"], answer["x"]) == ("converged", 0, approx(root, rel=1e-11, abs=0))


@pytest.mark.parametrize("equation", ["x^2 + 1 = 0", "x^2 + 1e-12 = 0", "exp(-x) = 0", "1/x = 0", "sign(x - 2) = 0.5"])
def test_an_equation_with_no_root_is_infeasible(client, equation):
    assert solve(client, 1, equation)["status"] == "infeasible"


def test_a_system_leaves_a_false_valley(client):
    answer = solve(client, [0.5, -2], "x + ((5 - y)*y - 2)*y = 13", "x + ((y + 1)*y - 14)*y = 29")
    assert answer["x"] == approx([5, 4])


def test_a_large_sparse_system_matches_its_closed_form(client):
    t = np.linspace(0, 1, 2001)
    equations = "(u[2:] - 2*u[1:-1] + u[:-2])*2000^2 == 2*u[1:-1]^3", "u[0] == 1", "u[-1] == 0.5"
    answer = solve(client, {"u": [0] * len(t)}, *equations, history_every=0)
    assert answer["x"]["u"] == approx(1 / (1 + t), abs=1e-7)


def test_starts_list_every_root(client):
    answer = solve(client, 0.5, "sin(x) = 0", bounds={"x": [-7, 7]}, starts=40)
    assert sorted(minimum["x"] for minimum in answer["minima"]) == approx(math.pi * np.arange(-2, 3))


def test_starts_find_the_best_of_separate_regions(service):
    fields = {"constraints": ["x^2 >= 4"], "bounds": {"x": [-5, 5]}, "starts": 10}
    answer = service.descent("(x + 0.5)^2", 3, **fields)
    assert (answer["x"], [minimum["x"] for minimum in answer["minima"]]) == (approx(-2), approx([-2, 2]))
    assert answer["history"]["x"][-1] == answer["x"]


def test_a_feasible_run_beats_a_lower_one_that_is_not(service):
    runs = [{"init_x": 0}, {"init_x": 2}]
    answer = service.descent("x^2", 0, constraints=["x >= 1"], runs=runs, step_num=0)
    assert (answer["best"], answer["runs"][0]["constraints"][0]["slack"]) == (1, -1)


def test_a_run_out_of_steps_or_time_still_reports_its_slack(service):
    for limit, status in (({"step_num": 1}, "max_steps"), ({"time_limit": 1e-9}, "time_limit")):
        answer = service.descent(**CAN, **limit)
        assert answer["status"] == status
        assert column(answer, "slack") == approx([math.pi * answer["x"]["r"] ** 2 * answer["x"]["h"] - 1000])


def test_standard_errors_respect_an_equality(service):
    fields = {"data": {"t": [1, 2, 3, 4], "y": [3.1, 4.9, 7.2, 8.8]}, "include": ["fit"]}
    tied = service.descent("sum((y - a*t - b)^2)", {"a": 1, "b": 1}, constraints=["a == 2*b"], **fields)
    reduced = service.descent("sum((y - 2*b*t - b)^2)", {"b": 1}, **fields)
    assert tied["fit"]["standard_errors"]["b"] == approx(reduced["fit"]["standard_errors"]["b"])


@pytest.mark.parametrize(
    ("fields", "code", "pointer"),
    [
        ({"constraints": ["x >= 1"], "lr": 0.1}, "not_applicable", "/lr"),
        ({"constraints": ["x >= 1"], "runs": [{}, {"optimizer": "adam"}]}, "not_applicable", "/runs/1/optimizer"),
        ({"constraints": ["x >= 1", "log(-x) <= 1"]}, "undefined", "/constraints/1"),
        ({"constraints": ["x >= 1"] * 2001}, "limit_exceeded", "/constraints"),
        ({"constraints": ["x*a[:, None] >= a[None, :]"], "data": {"a": [1] * 400}}, "limit_exceeded", "/constraints"),
    ],
)
def test_a_refusal_points_at_its_cause(service, fields, code, pointer):
    error = service.refusal("/descent", "x^2", init_x=3, **fields)
    assert (error["code"], error["pointer"]) == (code, pointer)


def _random_program(seed):
    """A convex program built round a known solution and multipliers."""
    random = np.random.default_rng(seed)
    n = int(random.integers(2, 9))
    is_linear = seed % 2 == 0
    rows = random.normal(size=(2 * n, n))
    x, root = random.normal(size=n), random.normal(size=(n, n)) * (not is_linear)
    binding = np.arange(2 * n) < (n if is_linear else random.integers(1, n))
    multipliers = random.uniform(0.2, 2, 2 * n) * binding
    sides = rows @ x + random.uniform(0.2, 2, 2 * n) * ~binding
    hessian = root @ root.T
    return {"Q": hessian, "c": -hessian @ x - multipliers @ rows, "A": rows, "b": sides}, x, multipliers


def _ask(service, data, start):
    fields = {"data": {name: part.tolist() for name, part in data.items()}, "history_every": 0}
    constraints = ["A[0] @ x == b[0]", "A[1:] @ x <= b[1:]"]
    answer = service.descent("x @ Q @ x / 2 + c @ x", {"x": start.tolist()}, constraints=constraints, **fields)
    assert answer["status"] == "converged"
    return np.array(answer["x"]["x"]), np.hstack(column(answer, "multiplier"))


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_agree_with_an_independent_solver(service, seed):
    data, known, prices = _random_program(seed)
    q, c, a, b = data.values()
    x, multipliers = _ask(service, data, np.zeros(len(c)))
    assert (x, multipliers) == (approx(known, abs=1e-9), approx(-prices, abs=1e-8))
    if q.any():
        rows = [optimize.LinearConstraint(a[:1], b[0], b[0]), optimize.LinearConstraint(a[1:], ub=b[1:])]
        peer = optimize.minimize(lambda x: x @ q @ x / 2 + c @ x, 0 * c, method="SLSQP", constraints=rows, tol=1e-13)
        assert (x, np.abs(multipliers)) == (approx(peer.x, abs=1e-4), approx(np.abs(peer.multipliers), abs=1e-3))
    else:
        peer = optimize.linprog(c, a[1:], b[1:], a[:1], b[:1], bounds=(None, None))
        assert (x, multipliers) == (approx(peer.x), approx(np.append(peer.eqlin.marginals, peer.ineqlin.marginals)))


@pytest.mark.parametrize("seed", range(30))
def test_units_change_neither_answer_nor_status(service, seed):
    data, known, prices = _random_program(seed)
    q, c, a, b = data.values()
    random = np.random.default_rng(seed)
    rows, unit = 10.0 ** random.choice([-9, 0, 9], len(b)), 10.0 ** random.choice([-6, 0, 6], len(c))
    rescaled = {"Q": q / unit / unit[:, None], "c": c / unit, "A": a * rows[:, None] / unit, "b": b * rows}
    x, multipliers = _ask(service, rescaled, [0 * unit, unit, unit**0][seed % 3])
    assert (x / unit, multipliers * rows) == (approx(known, abs=1e-8), approx(-prices, abs=1e-7))


@pytest.mark.parametrize("row", [1e-9, 1, 1e9])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("is_start_rescaled", [False, True])
def test_units_do_not_change_a_nonlinear_answer(service, row, unit, is_start_rescaled):
    function, constraint = f"r = s/{unit}; 2*pi*r^2 + 2*pi*r*h", f"{row}*pi*r^2*h >= {1000 * row}"
    start = {"s": 3 * unit**is_start_rescaled, "h": 10}
    answer = service.descent(function, start, constraints=[constraint], bounds={"s": [0, None]})
    assert (answer["status"], answer["value"]) == ("converged", approx(6 * math.pi * (500 / math.pi) ** (2 / 3)))
