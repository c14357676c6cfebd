"""The self-tuning optimizer finds minima, and never claims one falsely."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

MINIMA = [
    ("100*(y - x^2)^2 + (1 - x)^2", [-1.2, 1], [1, 1]),
    ("x^4 - 2x^2 + (y - 3)^2", [0, 0], None),
    ("(x - 3)^6", 0, 3),
    ("x^8 + y^2", [1, 1], [0, 0]),
    ("(x - 1)^2 + 1e-20*(y - 2)^2", [0, 0], [1, 2]),
    ("(x - 1)^2", 1e-200, 1),
    ("(x - 1)^2", 1e12, 1),
    ("cosh(x - 3)", 600, 3),
    ("exp(x) - 2x", -700, math.log(2)),
    ("-exp(-(x - 2)^2)", 40, 2),
    ("x*log(x)", 5, 1 / math.e),
    ("x/(1 - x) + 1/x", 0.9, 0.5),
    ("1e-6/x + x", 10, 1e-3),
    ("x*y + 2/x + 4/y", [5, 0.3], [1, 2]),
    ("1/(x*y*z) + x*y + y*z + z*x", [9, 9, 9], [2**-0.2] * 3),
    ("where(x > 0, x*log(x), -x)", -3, 1 / math.e),
    ("(x - 1e6)^2 + (x - 1e6)^4", 1e6 + 3, 1e6),
    ("1e20 + (x - 5)^2", 0, 5),
    ("(x - 1)^8 + 1", 0.5, 1),
    ("log(1 + (x - 1.7e9)^2) + (y - 1)^2", [1, 0], [1.7e9, 1]),
    # Corners
    ("where(q >= 500, 8, 10)*1000 + 50000/q + q", 600, 500),
    ("abs(x - y) + abs(x + y - 2)/10", [5, -3], [1, 1]),
    ("max(abs(x - 1), abs(y - 2), abs(z))", [5, -3, 2], [1, 2, 0]),
    ("8*abs(y - x^2) + abs(1 - x)", [-1.2, 1], [1, 1]),
    ("hypot(x - 1, y - 2)", [3, 3], [1, 2]),
    ("sqrt(abs(x - 1))", 3, 1),
    ("relu(x*z)^2 + (x - 0.5)^2 + y^2 + z^2", [0.68, -0.98, 1.44], [0.5, 0, 0]),
    # Whole valleys and floors
    ("(x*y - 2)^2", [3, 4], None),
    ("logsumexp(x) - mean(x)", [1, 5, 2], None),
    ("max(x, 0)", 3, None),
    ("(x/y - 2)^2", [1, 1], None),
    ("x^2 + y^2 - hypot(x, y)", [0, 0], None),
    ("x[0]^2", [1, 2], [0, 2]),
    # Many variables
    ("sum(x - log(x))", [50] * 500, [1] * 500),
    ("sum((x^2 - 1)^2)", [0] * 500, None),
    ("sum(100*(x[1:] - x[:-1]^2)^2 + (1 - x[:-1])^2)", [-1.2, 1] * 100, [1] * 200),
]


@pytest.mark.parametrize(("text", "start", "minimum"), MINIMA)
def test_finds_the_minimum(service, text, start, minimum):
    answer = service.descent(text, start)
    assert answer["status"] == "converged"
    assert answer["history"]["step"] == list(range(answer["steps"] + 1))
    if minimum is not None:
        assert answer["x"] == pytest.approx(minimum, rel=1e-7, abs=1e-7)
    else:
        nearby = answer["x"] + 1e-3 * np.random.default_rng(0).normal(size=(50, *np.shape(start)))
        assert min(service.ask("/gradient", text, points=nearby.tolist())["value"]) >= answer["value"]


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("-log(x)", 1),
        ("log(x)", 1),
        ("-1/x^2", 1),
        ("-1/(x^2 - 2)^2", 1),
        ("(x - 1e6)^3 + 1", 1e6 + 1),
        ("x*y*z", [0, 0, 0]),
        ("(y - x^2)^2 + x^5", [0, 0]),
        ("x^4 + y^4 + z^4 - 4*x*y*z*(x + y + z)/3.9", [0, 0, 0]),
        ("x^3 - 3x*y^2", [0, 0]),
        ("abs(x - y) - (x + y)/10", [0, 0]),
        ("sum(x[1:]^2) - x[0]^2", [0] * 500),
    ],
)
def test_recognises_a_fall_without_limit(service, text, start):
    assert service.descent(text, start, history_every=0)["status"] == "diverged"


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("where(x > 0, x, 1)", 1),
        ("100*sqrt(abs(y - 0.01*x^2)) + 0.01*abs(x + 10)", [-7, 1]),
        ("tanh(x)", 0),
        ("exp(-x^2)", 40),
        ("(y - x^2)*(y - 2x^2)", [0, 0]),
        ("1 + x^2 + (x*y - 1)^2", [1, 1]),
        ("5 + 1/x + (y - x)^2", [1, 0]),
        ("log(abs(x^2 - 2))", 1),
        ("(x - 1)^2 + softplus(y) - y", [0, 50]),
        ("sum(x[1:]^2) + exp(-x[0])", [1] * 500),
        ("sum(x[1:]^2) + x[0]^3", [1] * 500),
    ],
)
def test_never_claims_a_minimum_that_is_not_there(service, text, start):
    assert service.descent(text, start, history_every=0)["status"] != "converged"


@pytest.mark.parametrize("text", ["1/x", "1/sqrt(x)", "1/log(x + 1)", "exp(-x)"])
def test_a_function_that_levels_off_does_not_fall_without_limit(service, text):
    answer = service.descent(text, 1, history_every=0)
    assert (answer["status"], math.isfinite(answer["x"])) == ("stalled", True)


@pytest.mark.parametrize("start", [0, 3, 1e4])
def test_a_singular_corner_of_the_box_is_not_taken_for_the_optimum(service, start):
    bounds = {"K": [0, None], "L": [0, None]}
    answer = service.descent("3*K^0.3*L^0.5 - K - 2*L", {"K": start, "L": start}, maximize=True, bounds=bounds)
    output = (3 * 0.3**0.3 * 0.25**0.5) ** 5
    assert (answer["status"], answer["x"]) == ("converged", pytest.approx({"K": 0.3 * output, "L": 0.25 * output}))


@pytest.mark.parametrize("settings", [{}, {"lr": 0.1}])
def test_a_slope_that_underflows_shows_no_minimum(service, settings):
    for start in np.arange(247, 249.2, 0.1):
        assert service.descent("exp(-x)^3", start, **settings)["status"] != "converged"


def test_a_slope_too_slight_to_see_still_leads_to_the_bound(service):
    answer = service.descent("exp(-x) + 1", 0, bounds={"x": [0, 50]})
    assert (answer["status"], answer["x"]) == ("converged", 50)


def test_a_narrow_fit_far_from_the_origin_keeps_its_digits(service):
    def centre(shift):
        data = {"t": [shift - 10, shift, shift + 10], "y": [0.4, 0.9, 0.8]}
        return service.descent("sum((y - exp(-(t - m)^2/200))^2)", shift - 8, data=data)["x"] - shift

    assert centre(1e7) == pytest.approx(centre(0), abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_noisy_valley_to_infinity_is_not_a_minimum(service, seed):
    beale = "(1.5 - x + x*y)^2 + (2.25 - x + x*y^2)^2 + (2.625 - x + x*y^3)^2"
    answer = service.descent(beale, list(np.random.default_rng(seed).uniform(5, 15, 2)), history_every=0)
    assert (answer["status"] == "converged") == (answer["x"] == pytest.approx([3, 0.5]))


@pytest.mark.parametrize("settings", [{}, {"lr": 0.1}])
@pytest.mark.parametrize("text", ["(x == y) + (x - 1)^2", "(y - 1)^2 - (y > 1) + (x - 1)^2"])
def test_the_top_of_a_jump_is_not_a_minimum(service, text, settings):
    answer = service.descent(text, [1, 1], **settings)
    assert answer["status"] != "converged" or answer["value"] < service.gradient(text, [1, 1])["value"] - 0.5


def test_starts_on_level_ground_stay_finite(service):
    answer = service.descent("(x <= 1.7) + 1", 0, starts=3, bounds={"x": [-2, 2]})
    assert -2 <= answer["x"] <= 2


def test_separable_classes_have_no_best_fit(service):
    data = {"t": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}
    answer = service.descent("z = a*t + b; sum(log(1 + exp(z)) - y*z)", {"a": 0, "b": 0}, data=data)
    assert answer["status"] == "stalled"


UNIT_FREE = [
    "100*(y - x^2)^2 + (1 - x)^2",
    "exp(x + 3y) + exp(x - 3y) + exp(-x) + (y - 1)^2",
    "sum((t^2 - x*exp(y*t))^2)",
    "abs(x - 2) + 3*abs(y - x - 1)",
    "(x - 2)^4 + (y - 1)^2",
    "x^2 - y^2",
    "exp(-x) + (y - 1)^2",
]


@pytest.mark.parametrize("text", UNIT_FREE)
@pytest.mark.parametrize("seed", range(8))
def test_units_change_neither_answer_nor_status(service, text, seed):
    rng = np.random.default_rng(seed)
    start = rng.uniform(0.2, 2, 2) * (seed % 4 > 0)
    units, scale = 10.0 ** rng.choice([-6, 0, 6], 2), 10.0 ** rng.choice([-9, 9])

    def solve(units, scale):
        data = {"t": [0.5, 1, 1.5, 2], "units": list(units), "scale": scale}
        formula = f"x = v[0]/units[0]; y = v[1]/units[1]; scale*({text})"
        answer = service.descent(formula, list(start * units), data=data, history_every=0)
        return answer["status"], np.divide(answer["x"], units)

    (status, x), (scaled_status, scaled_x) = solve([1, 1], 1), solve(units, scale)
    assert scaled_status == status
    assert status != "converged" or scaled_x == pytest.approx(x, rel=1e-6)


def test_units_do_not_matter_to_many_variables(service):
    units = 10 ** np.random.default_rng(0).uniform(-6, 6, 600)
    text = "u = x/units; 1e-9*(sum((u - 1)^2) + sum((u[1:] - u[:-1])^4))"
    answer = service.descent(text, list(units * np.linspace(0, 3, 600)), data={"units": list(units)}, history_every=0)
    assert answer["status"] == "converged"
    np.testing.assert_allclose(answer["x"], units, rtol=1e-7)


@pytest.mark.parametrize("size", [4, 150])
def test_bounds_match_bounded_least_squares(service, size):
    rng = np.random.default_rng(size)
    matrix, target = rng.normal(size=(2 * size, size)), 5 * rng.normal(size=2 * size)
    data = {"A": matrix.tolist(), "b": target.tolist()}
    answer = service.descent("sum((A @ x - b)^2)", [0.1] * size, data=data, bounds={"x": [0, [0.3] * size]})
    assert answer["status"] == "converged"
    np.testing.assert_allclose(answer["x"], optimize.lsq_linear(matrix, target, (0, 0.3), "bvls").x, atol=1e-8)
    assert 0 <= np.min(answer["history"]["x"]) <= np.max(answer["history"]["x"]) <= 0.3


def test_softmax_regression_converges_though_its_hessian_is_singular(service):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(600, 40)), np.eye(30)[rng.integers(30, size=600)]
    text = "Z = X @ W + b; mean(logsumexp(Z, axis=1) - sum(Y*Z, axis=1)) + 0.01*sum(W^2)"
    start, data = {"W": [[0] * 30] * 40, "b": [0] * 30}, {"X": features.tolist(), "Y": labels.tolist()}
    answer = service.descent(text, start, data=data, history_every=0)
    weights = np.array(answer["x"]["W"])
    errors = special.softmax(features @ weights + answer["x"]["b"], axis=1) - labels
    assert answer["status"] == "converged"
    np.testing.assert_allclose(features.T @ errors / 600 + 0.02 * weights, 0, atol=1e-8)


def test_least_absolute_deviations_match_a_linear_program(service):
    rng = np.random.default_rng(1)
    matrix, target = rng.normal(size=(30, 5)), rng.normal(size=30)
    answer = service.descent("sum(abs(A @ x - b))", [0] * 5, data={"A": matrix.tolist(), "b": target.tolist()})
    dual = optimize.linprog(-target, A_eq=matrix.T, b_eq=np.zeros(5), bounds=(-1, 1))
    assert (answer["status"], answer["value"]) == ("converged", pytest.approx(-dual.fun, rel=1e-10))


T = np.linspace(0, 4, 12)
Y = 3 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.05, 12)
DATA = {"t": list(T), "y": list(Y), "w": list(1 + T)}


@pytest.mark.parametrize(
    ("loss", "weighted"),
    [
        ("sum(r^2)", False),
        ("mean(r*r)/2 + 1", False),
        ("dot(r, r)", False),
        ("norm(r)^2", False),
        ("sum(w*r^2)", True),
        ("sum(w*r*r)", True),
        ("0.5*r @ r", False),
        ("w @ r^2", True),
    ],
)
def test_fit_statistics_match_curve_fit(service, loss, weighted):
    answer = service.descent(f"r = y - a*exp(-b*t); {loss}", {"a": 1, "b": 1}, data=DATA, include=["fit"])
    sigma = (1 + T) ** -0.5 if weighted else None
    best, covariance = optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), T, Y, sigma=sigma, xtol=1e-14, ftol=1e-14)
    errors = np.sqrt(covariance.diagonal())
    assert list(answer["x"].values()) == pytest.approx(best)
    assert list(answer["fit"]["standard_errors"].values()) == pytest.approx(errors, rel=1e-5)
    assert answer["fit"]["correlations"][0] == pytest.approx([1, covariance[0, 1] / errors.prod()], rel=1e-5)
    assert (answer["fit"]["degrees_of_freedom"], answer["variables"]) == (10, ["a", "b"])


def test_fit_names_what_the_data_cannot_determine(service):
    fit = service.descent("sum((y - p[0]*t - p[1] - p[2])^2)", [1, 1, 1], data=DATA, include=["fit"])["fit"]
    assert fit["undetermined"] == ["p[1]", "p[2]"]
    assert fit["standard_errors"] == [pytest.approx(stats.linregress(T, Y).stderr), None, None]


def test_fit_needs_squares(service):
    assert service.refusal("/descent", "abs(x)", init_x=1, include=["fit"])["code"] == "not_a_fit"


@pytest.mark.parametrize("settings", [{}, {"lr": 0.01, "step_num": 500}])
def test_starts_list_the_distinct_minima(service, settings):
    request = {"starts": 60, "bounds": {"x": [-3, 3]}, **settings}
    answer = service.descent("x^4 - 4x^2 + x", 2, **request)
    lowest, _, other = np.sort(np.roots([4, 0, -8, 1]))
    assert [minimum["x"] for minimum in answer["minima"]] == pytest.approx([lowest, other])
    assert sum(minimum["count"] for minimum in answer["minima"]) == 60
    assert answer["x"] == answer["history"]["x"][-1] == pytest.approx(lowest)
    assert service.descent("x^4 - 4x^2 + x", 2, **request) == answer


def test_starts_tell_close_minima_apart_in_a_wide_box(service):
    answer = service.descent("(x^2 - 1)^2", 0.5, starts=200, bounds={"x": [-1000, 1000]})
    assert sorted(minimum["x"] for minimum in answer["minima"]) == pytest.approx([-1, 1])


def test_starts_find_a_global_minimum_among_many(service):
    answer = service.descent("sum((x - 1)^2 - 10*cos(2pi*(x - 1)))", [4, -3, 2], starts=500, bounds={"x": [-4, 7]})
    assert answer["x"] == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("seed", range(3))
def test_starts_claim_a_minimum_at_the_tip_of_a_cone(service, seed):
    ackley = "20 + e - 20*exp(-0.2*sqrt(mean(x^2))) - exp(mean(cos(2pi*x)))"
    answer = service.descent(ackley, [20, 20, 20], starts=300, seed=seed, bounds={"x": [-25, 32]})
    assert (answer["status"], answer["x"]) == ("converged", pytest.approx([0, 0, 0]))


def test_maximize_reports_the_function_as_written(service):
    answer = service.descent("x*(10 - x)", 1, maximize=True, bounds={"x": [None, 4]})
    assert (answer["status"], answer["x"], answer["value"], answer["gradient"]) == ("converged", 4, 24, 2)
    assert "maximum" in answer["message"]


def test_step_num_and_tolerance_shorten_a_run(service):
    text, start = "x - log(x) + cosh(y - x)", [9, 3]
    capped, loose, full = (service.descent(text, start, **s) for s in ({"step_num": 3}, {"tolerance": 1e-3}, {}))
    assert (capped["status"], capped["steps"]) == ("max_steps", 3)
    assert (loose["status"], loose["x"]) == ("converged", pytest.approx([1, 1], rel=1e-3))
    assert loose["steps"] < full["steps"]
