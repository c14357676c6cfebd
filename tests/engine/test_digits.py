"""Derivatives where float64 loses its digits or its range. Expected values come from series, or from mpmath."""

import math

import numpy as np
import pytest

from benchmarks import digits
from service.calculus import floats, function, precise
from service.calculus.jacobian import jacobian
from service.calculus.sides import Outcome
from service.endpoints.binding import bind_texts
from service.formula.operations import OPERATIONS
from service.formula.texts import Text

LOST_IN_FLOATS = [
    ("(exp(x) - 1)/x", -1e-12, 1, 0.5),
    ("x/(exp(x) - 1)", 1e-20, 1, -0.5),
    ("sin(x)/x", 1e-300, 6, -1 / 7),
    ("(v[0] + 1)/v[0] * x/(x + 1)", 1e15, 1, 1.5e-30),
    # A constant of the formula, or of a rule, needs the extra digits too.
    ("(2^x - 1)/x", 1e-13, 2, math.log(2) ** 3 / 3),
    ("(exp(0.1*x) - 1)/x", 1e-12, 2, 0.001 / 3),
    ("(exp(x) - e)/(x - 1)", 1 + 1e-12, 1, math.e / 2),
    ("(x^(1/3) - 2)/(x - 8)", 8 + 1e-12, 1, -1 / 288),
    ("sin(pi*x)/(x - 1)", 1 + 2**-30, 1, math.pi**3 / 3 * 2**-30),
    ("log10(1 + x)/x", 1e-14, 1, -0.5 / math.log(10)),
    ("erf(x)/x", 1e-9, 2, -4 / 3 / math.sqrt(math.pi)),
    ("(1/(x + 3.7) - 1/(0.3 + 3.7))/(x - 0.3)", 0.3 + 1e-12, 1, 1 / 64),
    ("x*(1/sqrt(1 - (100/3e8)^2) - 1)", 1, 1, (100 / 3e8) ** 2 / 2),
    # Out of range on the way.
    ("exp(x)/(exp(x) + 2)", 400, 2, -2 * math.exp(-400)),
    ("exp(x)/(exp(x) + 2)", 800, 1, 0),
    ("atan(1/x)", 1e-155, 1, -1),
    ("log(1 - tanh(x))", 100, 1, -2),
    ("sqrt(x^2)", 1e-200, 1, 1),
    # A corner that only rounding meets, and an exact zero.
    ("abs(exp(x) - 1)", 1e-20, 1, 1),
    ("sin(x)^2 + cos(x)^2", 0.7, 3, 0),
]


@pytest.mark.parametrize(("text", "at", "order", "expected"), LOST_IN_FLOATS)
def test_digits_that_floats_lose_are_found_again(service, text, at, order, expected):
    answer = service.derivative(text, {"x": at}, order=order, data={"v": [2, 0]})
    assert (answer["derivative"], answer["notes"]) == (pytest.approx(expected, rel=1e-9, abs=0), [])


def test_gradients_and_hessians_are_as_right(service):
    p = 1 / (1 + math.e)
    answer = service.gradient("-log(exp(a)/(exp(a) + exp(b)))", {"a": 900, "b": 899}, include=["hessian"])
    assert answer["gradient"] == pytest.approx({"a": -p, "b": p})
    np.testing.assert_allclose(answer["hessian"], p * (1 - p) * np.array([[1, -1], [-1, 1]]))
    assert service.gradient("(exp(v[0]*v[1]) - 1)/v[0]", [1e-12, 2])["gradient"] == pytest.approx([2, 1])
    assert service.gradient("abs(10x - 1) + (exp(y) - 1)/y", [0.1, 1e-12])["gradient"] == [None, pytest.approx(0.5)]


def test_a_pole_that_floats_meet_is_still_refused(service):
    assert service.refusal("/derivative", "1/(10x - 1)", at=0.1)["code"] == "undefined"


def calls_of(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or original(*args))
    return calls


def test_only_the_points_that_lost_digits_reach_mpmath(service, monkeypatch):
    calls = calls_of(monkeypatch, precise, "evaluate")
    slopes = service.derivative("(exp(x) - 1)/x + 0*log(x + 3)", [-5, *np.linspace(0.5, 2, 500), 1e-9])["derivative"]
    assert (slopes[0], slopes[-1]) == (None, pytest.approx(0.5))
    assert [inputs["x"] for _, inputs, _ in calls] == [1e-9]


def test_one_pass_over_ranges_vouches_for_ordinary_points(service, monkeypatch):
    calls = calls_of(monkeypatch, floats, "_at_points")
    service.derivative("5 + 3x + sin(2x)/(1 + x^2)", np.linspace(-3, 3, 500).round(3).tolist()[250:])
    assert calls == []


def test_narrower_ranges_leave_only_the_points_beside_a_hole(service, monkeypatch):
    calls = calls_of(monkeypatch, floats, "_at_points")
    at = np.random.default_rng(0).permutation([*np.linspace(-1, 1, 20_000), 1e-12])
    slopes = service.derivative("tan(x)/x", at.tolist())["derivative"]
    series = 2 * at / 3 + 8 * at**3 / 15
    expected = np.where(abs(at) < 0.01, series, (at / np.cos(at) ** 2 - np.tan(at)) / at**2)
    np.testing.assert_allclose(slopes, expected, rtol=1e-7)
    assert 0 < sum(count for _, _, count in calls) < 5000


@pytest.mark.parametrize("op", [op for op, row in OPERATIONS.items() if row.monotone])
def test_a_row_that_is_marked_monotone_is_so_on_each_side_of_zero(op):
    row = OPERATIONS[op]
    for side in (-1, 1):
        with np.errstate(all="ignore"):
            values = row.numpy(
                side * np.geomspace(1e-3, 1.5 if op == "tan" else 30, 300), *[3.0] * (len(row.partials) - 1)
            )
            steps = np.diff(values[np.isfinite(values)])
        assert (steps >= 0).all() or (steps <= 0).all()


def test_points_that_time_does_not_reach_are_null(service, monkeypatch):
    monkeypatch.setattr(function, "PRECISE_SHARE", -1)
    answer = service.derivative("(exp(x) - 1)/x", [1, 1e-12])
    assert answer["derivative"] == [pytest.approx(1), None]
    assert [(note["code"], note["index"]) for note in answer["notes"]] == [("undetermined", 1)]


@pytest.mark.parametrize("seed", range(40))
def test_no_random_formula_is_silently_wrong(client, seed):
    def ask(path, request):
        reply = client.post(path, json=request)
        return reply.status_code, reply.json()

    assert digits.grade(ask, *digits.draw(seed)) != "wrong"


@pytest.mark.parametrize(
    ("text", "at", "matrix", "outcome"),
    [
        ("relu(v)*v", [0, 1], [[0, 0], [0, 2]], Outcome.FOUND),
        ("abs(v)", [0, -1], [[None, 0], [0, -1]], Outcome.CORNER),
        ("sign(v)", [0, 1], [[None, 0], [0, 0]], Outcome.JUMP),
        ("sqrt(v)", [0, 4], [[None, 0], [0, 0.25]], Outcome.INFINITE),
        ("where(v > 0, sqrt(v), 0)", [-1, 4], [[0, 0], [0, 0.25]], Outcome.FOUND),
        ("abs(v)[:2]", [0] + [1] * 99, [[None] + [0] * 99, [0, 1] + [0] * 98], Outcome.CORNER),
    ],
)
def test_each_entry_of_a_vector_jacobian_exists_or_not_by_itself(text, at, matrix, outcome):
    x = np.array(at, float)
    with np.errstate(all="ignore"), bind_texts([Text(text, kind="expression")], {}, {"v": x}, "/at") as evaluator:
        found = jacobian(evaluator, [evaluator.compiled.outputs["/function"].value], x)
    np.testing.assert_array_equal(found.matrix, np.array(matrix, float))
    assert found.outcomes[0, 0] == outcome


def test_log_cosh_keeps_its_digits_in_floats(service, monkeypatch):
    calls = calls_of(monkeypatch, precise, "evaluate")
    x = np.linspace(-100, 100, 2000)
    answer = service.derivative("log(cosh(x))", x.tolist(), order=2)
    np.testing.assert_allclose(answer["derivative"], np.cosh(x) ** -2, rtol=1e-12)
    np.testing.assert_allclose(answer["value"], np.log(np.cosh(x)), rtol=1e-12)
    assert not calls
    value = service.gradient("sum(log(cosh(v))*[1e20, 1e-3])", [1e-10, -1000])["value"]
    assert value == pytest.approx(1.5 - math.log(2) / 1000, rel=1e-14)
