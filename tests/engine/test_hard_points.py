"""Derivatives where the plain chain rule gives NaN, a tie or no digits. Expected values are worked by hand."""

import math

import pytest

EXISTS = [
    ("where(x < 1, x^2, sqrt(x - 2))", 0.5, 1, 1),
    ("sqrt(relu(x))", -1, 1, 0),
    ("x^0 + x^1 + x^2", 0, 3, 0),
    ("x*abs(x)", 0, 1, 0),
    ("abs(x)^3", 0, 2, 0),
    ("cos(abs(x))", 0, 4, 1),
    ("x*abs(x) + abs(x - 1e-9)", 0, 1, -1),
    ("max(x, x)", 1, 1, 1),
    ("relu(x) - relu(-x)", 0, 1, 1),
    ("max(x, 0) + log1p(exp(-abs(x)))", 0, 2, 0.25),
    ("where(abs(x) <= 1, x^2/2, abs(x) - 0.5)", 1, 1, 1),
    ("where(x == 0, 1, sin(x)/x)", 0, 2, -1 / 3),
    ("where(x == 0, 1, sin(x)/x)", 0, 10, -1 / 11),
    ("where(x == 0, 1, expm1(x)/x)", 0, 1, 0.5),
    ("where(x > 0, x^2*log(x), 0)", 0, 1, 0),
    ("exp(-1/x^2)", 0, 3, 0),
    ("sqrt(x^4)", 0, 2, 2),
    ("cbrt(x^3)", 0, 1, 1),
    ("0^x", 1, 1, 0),
    # One-sided, at the edge of the domain.
    ("sqrt(x)^2", 0, 1, 1),
    ("(x - 1)*sqrt(x - 1)", 1, 1, 0),
    ("cos(sqrt(x))", 0, 2, 1 / 12),
    ("acos(x)^2", 1, 1, -2),
    # Far out, where a careless rule overflows or rounds to zero.
    ("tanh(x)", 30, 1, 4 * math.exp(-60)),
    ("expm1(x)", -50, 1, math.exp(-50)),
    ("sigmoid(x)", 50, 1, math.exp(-50)),
    ("asinh(x)", -1e250, 1, 1e-250),
    ("acosh(x)", 1e250, 1, 1e-250),
    ("atan2(x, 1e200)", 1e200, 1, 5e-201),
    ("1/cosh(x)", 1000, 1, 0),
    ("3/(exp(-x) + 1)", -800, 2, 0),
    ("e^x/(1 + e^x)", 800, 1, 0),
    ("log(exp(x) + 1)", 5000, 1, 1),
    ("log(1 - 1/(1 + exp(-x)))", 5000, 1, -1),
    ("(1 - 10x)^1.5", 0.1, 1, 0),
    ("max(2x, x + x)", 0.3, 1, 2),
    ("where(x == 0, 1, x/(exp(x) - 1))", 0, 4, -1 / 30),
    ("where(x == 1, 1, log(x)/(x - 1))", 1, 3, -1.5),
    ("where(x == 0, 1, sin(x)/x) + 1e-20*x", 0, 1, 1e-20),
]
MISSING = [
    ("abs(x - 1e6)", 1e6, 1, "corner"),
    ("1e-30*relu(x)", 0, 1, "corner"),
    ("x + 1e-9*abs(x) + 1e9", 0, 1, "corner"),
    ("abs(exp(x) - 1)", 0, 1, "corner"),
    ("sqrt(x^2)", 0, 1, "corner"),
    ("x*abs(x)", 0, 2, "corner"),
    ("clip(x, 0, 1)", 1, 1, "corner"),
    ("sign(x)", 0, 1, "jump"),
    ("x - ceil(x)", 2, 1, "jump"),
    ("atan(1/x)", 0, 1, "jump"),
    ("atan2(x, -1)", 0, 1, "jump"),
    ("where(x == 0, 2, sin(x)/x)", 0, 1, "jump"),
    ("sqrt(x)", 0, 1, "infinite"),
    ("cbrt(x)", 0, 1, "infinite"),
    ("x^1.5", 0, 2, "infinite"),
    ("1/x", 1e-200, 1, "infinite"),
    ("sqrt(1 - cos(x))", 0, 1, "corner"),
    # These are ties in floats alone, and are meant as ties.
    ("abs(10x - 1)", 0.1, 1, "corner"),
    ("abs(x - pi)", math.pi, 1, "corner"),
    ("floor(10x)", 0.3, 1, "jump"),
    ("sqrt(1 - 10x)", 0.1, 1, "infinite"),
    ("(-2)^x", 2, 1, "undetermined"),
]


@pytest.mark.parametrize(("text", "at", "order", "expected"), EXISTS)
def test_a_derivative_that_exists_is_returned(service, text, at, order, expected):
    answer = service.derivative(text, at, order=order)
    assert answer["derivative"] == pytest.approx(expected, rel=1e-9, abs=0)
    assert answer["notes"] == []


@pytest.mark.parametrize(("text", "at", "order", "code"), MISSING)
def test_one_that_does_not_is_null_with_the_reason(service, text, at, order, code):
    answer = service.derivative(text, at, order=order)
    assert answer["derivative"] is None
    assert [note["code"] for note in answer["notes"]] == [code]


@pytest.mark.parametrize(
    ("text", "at", "gradient"),
    [
        ("x^y", [0, 3], [0, 0]),
        ("x^y", [-2, 2], [-4, None]),
        ("abs(x) + y", [0, 1], [None, 1]),
        ("sign(x)*y", [0, 1], [None, 0]),
        ("hypot(x, y)", [0, 0], [None, None]),
        ("cos(sqrt(x^2 + y^2))", [0, 0], [0, 0]),
        ("max(v)", [1, 3, 3], [0, None, None]),
        ("sqrt(v)[1]", [0, 4], [0, 0.25]),
        ("norm(v)", [3e200, 0], [1, 0]),
        ("log(sum(exp(v)))", [5000, 5000], [0.5, 0.5]),
        ("log(softmax(v))[0]", [-1000, 1000], [1, -1]),
        ("sum(relu(v)^2)", [0] * 1000, [0] * 1000),
        ("sum(abs(v))", [0] * 999 + [1], [None] * 999 + [1]),
    ],
)
def test_each_partial_exists_or_not_by_itself(service, text, at, gradient):
    answer = service.gradient(text, at)
    assert answer["gradient"] == gradient
    assert bool(answer["notes"]) == (None in gradient)


@pytest.mark.parametrize(
    ("text", "hessian"),
    [
        ("norm(v)^2", [[2, 0], [0, 2]]),
        ("abs(x*y)", [[0, None], [None, 0]]),
        ("x*y + max(max(y, 1)*1, 1)", [[0, 1], [1, 0]]),
        ("prod(v)", [[0, 1], [1, 0]]),
        ("relu(x)*y", [[0, None], [None, 0]]),
    ],
)
def test_hessians_at_the_origin(service, text, hessian):
    assert service.gradient(text, [0, 0], include=["hessian"])["hessian"] == hessian


@pytest.mark.parametrize("order", [1, 3])
def test_equal_rows_under_max_leave_a_smooth_slope(service, order):
    at = [-0.1, -0.3, 0.7, 1.1]
    answer = service.derivative("max(t*sin(b))", at, order=order, data={"t": [1, 1, 1]})
    assert answer["derivative"] == pytest.approx([(2 - order) * math.cos(b) for b in at])


def test_asking_for_the_hessian_leaves_the_gradient_as_it_is(service):
    answer = service.gradient("x^y", [0, 2], include=["hessian"])
    assert (answer["gradient"], answer["hessian"][0][0]) == ([0, 0], 2)


def test_softmax_keeps_the_digits_of_its_small_entries(service):
    small = pytest.approx([math.exp(-40), -math.exp(-40)], rel=1e-12, abs=0)
    assert service.gradient("softmax(v)[0]", [40, 0])["gradient"] == small
    assert service.gradient("log(softmax(v))[0]", [40, 0])["gradient"] == small
    assert service.gradient("logsumexp(v)", [0, -40])["value"] == pytest.approx(math.exp(-40), rel=1e-12, abs=0)


def test_among_many_points_each_gap_has_a_note(service):
    answer = service.derivative("abs(log(x))", [2, 1, -1])
    assert (answer["value"][2], answer["derivative"]) == (None, [0.5, None, None])
    assert [(note["index"], note["code"]) for note in answer["notes"]] == [(1, "corner"), (2, "undefined")]
    answer = service.ask("/gradient", "log(a)", points=[{"a": 2}, {"a": 0}])
    assert answer["gradient"] == [{"a": 0.5}, None]


def test_central_differences_are_the_textbook_formula_to_the_bit(service):
    def f(x):
        return 0.01 * (x * x) + 0.1 * x

    answer = service.derivative("0.01*x**2 + 0.1*x", 5, method="central")
    assert answer["derivative"] == (f(5 + 1e-4) - f(5 - 1e-4)) / (2 * 1e-4)
    assert service.gradient("x^3 + y", [1, 1], method="central", h=0.5)["gradient"] == [3.25, 1]


def test_central_differences_say_when_rounding_swamps_them(service):
    assert service.derivative("exp(x)", 1, method="central", order=5)["notes"][0]["code"] == "rounding"
