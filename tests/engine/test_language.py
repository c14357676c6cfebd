"""What people type is read as they meant it, or refused with the place and a remedy."""

import math

import pytest

TYPED = {
    "x^3": 8,
    "-x^2": -4,
    "3^x^2": 81,
    "x^-1*4": 2,
    "4 - -x": 6,
    "5x²": 20,
    "x⁻¹": 0.5,
    "3(x+1)(x-1)": 9,
    "x(x+1)": 6,
    "2sin(x)cos(x)": math.sin(4),
    "e^(2x)sin(x)": math.exp(4) * math.sin(2),
    "2πx": 4 * math.pi,
    "PI()*x": 2 * math.pi,
    "Math.PI + Math.E*x": math.pi + 2 * math.e,
    "numpy.sqrt(x) + SQRT(x) + Sqrt(x)": 3 * math.sqrt(2),
    "6·x − 8÷x × 2": 4,
    "（ｘ＋１）＊＊２": 9,
    "\ufeffx\u00a0+\u200b1": 3,
    "1_000x + 2e-1 + .5 + 3.": 2003.7,
    "2e - x": 2 * math.e - 2,
    "g(t) = t + 1": 3,
    "y = 3x + 1": 7,
    "u = x + 1 # shifted\r\n\r\nu = u*u;\nu +\n 1;": 10,
    "(x\n + 1)": 3,
    "1 < x ≤ 2": 1,
    "3 > x > 2.5": 0,
    "max(1, x, -5) + min(x, 0.5) + Math.max(x, 3)": 5.5,
    "clip(x, 0, 1) + relu(-x)": 1,
    "log(x)/LN(2) + LOG10(100)": 3,
}


@pytest.mark.parametrize(("text", "value"), TYPED.items())
def test_typed_forms(service, text, value):
    assert service.derivative(text, 2)["value"] == pytest.approx(value, rel=1e-15)


@pytest.mark.parametrize(
    ("text", "position", "remedy"),
    [
        ("3/4x", 3, "(1/2)*x"),
        ("1/2(x+1)", 3, "ambiguous"),
        ("e^2x", 3, "e^(2*x)"),
        ("1 + LOG(x)", 4, "log10"),
        ("ATAN2(x, 1)", 0, "atan2(y, x)"),
        ("x² + sinn(x)", 5, "Did you mean sin"),
        ("sin x", 0, "sin(x)"),
        ("((x + 1)", 0, "never closed"),
        ("x + 1)", 5, "operator"),
        ("x + * y", 4, "Found"),
        ("x +", 3, "ends"),
        ("1,5*x", 1, "1.5"),
        ("x 2", 2, "*"),
        ("x % 2", 2, "floor"),
        ("x // 2", 2, "floor"),
        ("x if x > 0 else 0", 2, "where"),
        ("eˣ", 1, "^"),
        ("½x", 0, "/"),
        ("0x10", 0, "decimal"),
        ("1e999*x", 0, "too large"),
        ("x\n+ 1", 0, "never used"),
        ("f(x) = x; f(2)", 0, "Only the result"),
        ("y = x^2\n  - 3*x", 10, "carry a line on"),
        ("coth(x)", 0, "1/tanh(x)"),
        ("xsin(x)", 0, "x*sin"),
        ("x.__class__", 1, ".T"),
        ("   ", 3, "empty"),
        ("😀 + x", 0, "Remove"),
    ],
)
def test_refusals_give_the_place_and_a_remedy(service, text, position, remedy):
    error = service.refusal("/derivative", text, at=2)
    assert (error["pointer"], error["position"]) == ("/function", position)
    assert remedy in error["detail"]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("sum(np.max(W, 1))", "axis="),
        ("sum(sum(W, 0))", "axis="),
        ("sum(v·v)", "@"),
        ("sum(softmax(W))", "axis=1"),
        ("sum(W[:, :1] - v)", "flat"),
        ("v(1)", "v[...]"),
        ("v[2]", "count from 0"),
        ("sum(v[2:])", "empty"),
        ("v[0.5]", "whole number"),
        ("sum(W, axis=2)", "no axis 2"),
        ("W @ v", "sum(...)"),
        ("W[v[0], 0]", "cannot depend on the variable v"),
        ("sum(cumsum(W))", "axis=1"),
        ("sum(diff(v, 2))", "diff(diff(v))"),
        ("sum([v, 1])", "concat"),
        ("[v[0], 1]", "/jacobian"),
        ("v[0][0]", "one number"),
        ("mean((v - mean)^2)", "rename"),
    ],
)
def test_array_refusals(service, text, remedy):
    at = {"W": [[1, 2], [3, 4]], "v": [1, 2], "mean": 1} if "mean" in text else {"W": [[1, 2], [3, 4]], "v": [1, 2]}
    assert remedy in service.refusal("/gradient", text, at=at)["detail"]


@pytest.mark.parametrize(
    ("text", "at", "gradient"),
    [
        ("x2 + 10*x1", [0, 0], [10, 1]),
        ("x_0 + 2*x_2", [0, 0, 0], [1, 0, 2]),
        ("x₀ + 2x₁", [0, 0], [1, 2]),
        ("z + 2*x", [0, 0, 0], [2, 0, 1]),
        ("f(b, a) = a + 2*b", [0, 0], [2, 1]),
        ("sum(W*W)", [[1, 2]], [[2, 4]]),
        ("7", [1, 2], [0, 0]),
        ("e*sin + 2*ｙ", {"e": 3, "sin": 5, "y": 0, "unused": 1}, {"e": 5, "sin": 3, "y": 2, "unused": 0}),
    ],
)
def test_answers_take_the_form_of_the_point(service, text, at, gradient):
    assert service.gradient(text, at)["gradient"] == gradient


@pytest.mark.parametrize(("text", "at"), [("x1 + x2", [0, 0, 0]), ("x + y", [0, 0, 0]), ("a + b", [0, 0]), ("a*x", 1)])
def test_a_list_with_two_readings_is_refused_with_the_object_to_send(service, text, at):
    error = service.refusal("/gradient", text, at=at)
    assert error["code"] == "ambiguous_point"
    assert '": ...' in error["detail"]


@pytest.mark.parametrize(
    ("text", "data", "remedy"),
    [
        ("sum((y - a*t)^2)", {"t": [[1, 2]], "y": [[3], [4]]}, "flat lists"),
        ("sum(max(y, exp(a*t)))", {"t": [[1], [2]], "y": [[3, 4]]}, "flat lists"),
        ("sum(e^(-a*t))", {"t": [1, 2], "e": [3, 4]}, "exp(...)"),
        ("sum(a*t[t > 1])", {"t": [1, 2]}, "Multiply"),
        ("ax^2", {"a": 2}, "write a*x"),
        ("sum(a[g])", {"g": [0, 0]}, "Give it a list"),
    ],
)
def test_data_that_would_be_misread_is_refused(service, text, data, remedy):
    assert remedy in service.refusal("/gradient", text, at=1, data=data)["detail"]


@pytest.mark.parametrize(
    ("text", "data", "value"),
    [
        ("a*sum(t[:, :]*y)", {"t": [[1, 2]], "y": [[3], [4]]}, 21),
        ("a*sum(y*y.T)", {"y": [[3], [4]]}, 49),
        ("a*(t @ y)", {"t": [[1, 2]], "y": [[3], [4]]}, 11),
        ("sum(a/e^2) + sum(pow(e, a))", {"e": [1, 2]}, 4.25),
    ],
)
def test_such_data_is_read_where_the_formula_is_explicit(service, text, data, value):
    answer = service.gradient(text, 1, data=data, include=["formulas"])
    assert answer["value"] == service.gradient(answer["formulas"]["function"], 1, data=data)["value"] == value


@pytest.mark.parametrize(
    ("text", "at", "advice"),
    [
        ("a*kappa + omega - sin(nu)", {"a": 1}, "kappa, omega and nu have no value"),
        ("x^2 + 2xy + y^2", [1, 2], "write x*y"),
        ("2xy", [1, 2], "write x*y"),
        ("x1^2 + 2x1x2", [1, 2], "write x1*x2"),
        ("(x - 3)^2", [1, 2], "gives x 2 numbers"),
        ("SUMSQ(x)", [1, 2], "sum(x^2)"),
        ("epx(x)", 1, "Did you mean exp?"),
        ("rnorm(x)", 1, "If it is a variable"),
        ("pgamma(x, 2)", 1, "If it is a variable"),
    ],
)
def test_advice_names_the_real_cause(service, text, at, advice):
    assert advice in service.refusal("/gradient", text, at=at)["detail"]


@pytest.mark.parametrize(
    ("text", "at", "value"),
    [
        ("log(normpdf(x, 1, 2))", 101, -1250 - math.log(2 * math.sqrt(2 * math.pi))),
        ("log(" + "*".join(["normpdf(x)"] * 3000) + ")", 2, -6000 - 1500 * math.log(2 * math.pi)),
        ("log(x/sigmoid(-x))", 900, math.log(900) + 900),
        ("log_ndtr(x) - log(1 - normcdf(-x))/2", 0, math.log(0.5) / 2),
    ],
    ids=["density", "long product", "quotient", "written twice"],
)
def test_the_logarithm_of_a_small_factor_does_not_underflow(service, text, at, value):
    answer = service.derivative(text, at, include=["formulas"])
    assert answer["value"] == pytest.approx(value)
    assert service.derivative(answer["formulas"]["function"], at)["value"] == pytest.approx(value)


@pytest.mark.parametrize("text", ["x^2 == 2", "u = x^2; 0 < u <= 2", "x^2 = 2", "cos(x) = x", "x = cos(x)", "2x = 6"])
def test_an_equation_is_no_function_to_minimise(service, text):
    assert "constraints" in service.refusal("/descent", text, init_x=1)["detail"]


def test_a_name_cannot_be_both_a_variable_and_data(service):
    assert service.refusal("/gradient", "a", at={"a": 1}, data={"a": 2})["pointer"] == "/data/a"
    assert service.refusal("/descent", "(x - 1)^2", init_x=5, data={"x": 3})["pointer"] == "/data"


def test_a_call_without_brackets_is_not_taken_for_the_variable(service):
    assert "cos(...)" in service.refusal("/derivative", "2cosx", at=0)["detail"]
    assert service.derivative("2cost", 0)["derivative"] == 2


def test_bounds_name_a_variable_as_the_formula_spells_it(service):
    assert service.descent("x₁^2", 1, bounds={"x₁": [0.5, 2]})["x"] == 0.5


@pytest.mark.parametrize(
    ("text", "at", "words"),
    [
        ("1 + sqrt(x - 3)", 1, "sqrt(x - 3) is undefined"),
        ("0*log(x)", -1, "log(x) is undefined"),
        ("(x - 1)/(x - 1)", 1, "is undefined"),
        ("2*exp(x)", 1000, "exp(x) overflows"),
        ("where(x > 0, log(-x), sqrt(-x))", 1, "log(-x)"),
        ("sum(log(x))", [1, 2, -3], "element [2]"),
        ("normcdf(1, 0, x)", -1, "normcdf(1, 0, x) is undefined"),
        ("9**9**9**9 + x", 1, "overflows"),
    ],
)
def test_an_undefined_value_names_its_cause(service, text, at, words):
    assert words in service.refusal("/gradient", text, at=at)["detail"]


def test_size_is_not_bound_by_numexpr_or_recursion(service):
    count = 3000
    at = {f"v{i}": i / count for i in range(count)}
    answer = service.gradient(" + ".join(f"{i + 1}*sin(v{i})" for i in range(count)), at)
    assert answer["gradient"] == pytest.approx({name: (i + 1) * math.cos(at[name]) for i, name in enumerate(at)})


def test_a_long_chain_of_definitions_differentiates_and_prints(service):
    value, slope = 1.0, 1.0
    for _ in range(2000):
        value, slope = math.sin(value), slope * math.cos(value)
    answer = service.derivative("u = x;" + "u = sin(u);" * 2000 + "u", 1, include=["formulas"])
    assert answer["derivative"] == pytest.approx(slope)
    assert service.derivative(answer["formulas"]["derivative"], 1)["value"] == pytest.approx(slope)


def test_nesting_is_read_up_to_its_limit(service):
    assert service.derivative("1+2*-(" * 200 + "x" + ")" * 200, 0)["derivative"] == 2.0**200
    assert "max_nesting" in service.refusal("/derivative", "(" * 201 + "x" + ")" * 201, at=0)["detail"]


@pytest.mark.parametrize(
    ("text", "order", "printed"),
    [("x^4 - 2x^2", 2, "12*x**2 - 4"), ("1/x", 2, "2/x**3"), ("pi*x^2", 1, "2*pi*x"), ("2^x", 1, "log(2)*2**x")],
)
def test_printed_derivatives_are_tidy(service, text, order, printed):
    assert service.derivative(text, 1, order=order, include=["formulas"])["formulas"]["derivative"] == printed
