"""Every row of the operation table against NumPy and mpmath, and random formulas built from the rows."""

import dataclasses
import operator
import random

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

from service.formula.operations import OPERATIONS

mp.mp.dps = 60


def voigt(x, sigma, gamma):
    z = mp.mpc(x, gamma) / (abs(sigma) * mp.sqrt(2))
    return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (abs(sigma) * mp.sqrt(2 * mp.pi))


def voigt_mixed(x, sigma, gamma, m, k):
    """Once by x and once by gamma, from w' = 2i/sqrt(pi) - 2zw."""
    assert m == k == 1
    width = abs(sigma) * mp.sqrt(2)
    z = mp.mpc(x, gamma) / width
    second = (4 * z * z - 2) * mp.exp(-z * z) * mp.erfc(-1j * z) - 4j * z / mp.sqrt(mp.pi)
    return -second.imag / (width**3 * mp.sqrt(mp.pi))


BY_MPMATH = {
    **{name: getattr(mp, name) for name in OPERATIONS if hasattr(mp, name)},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow", "gt", "ge", "eq", "ne")},
    "div": operator.truediv,
    "abs": abs,
    "log2": lambda a: mp.log(a, 2),
    "cbrt": lambda a: mp.sign(a) * mp.cbrt(abs(a)),
    "maximum": max,
    "minimum": min,
    "where": lambda condition, a, b: a if condition else b,
    "softplus": lambda a: mp.log1p(mp.exp(a)),
    "deg2rad": mp.radians,
    "rad2deg": mp.degrees,
    "normcdf": mp.ncdf,
    "normpdf": mp.npdf,
    "log_ndtr": lambda a: mp.log(mp.erfc(-a / mp.sqrt(2)) / 2) if a < 0 else mp.log1p(-mp.ncdf(-a)),
    "erfinv": lambda a: mp.erfinv(a) if abs(a) < 1 else mp.nan,
    "norminv": lambda a: mp.sqrt(2) * mp.erfinv(2 * a - 1) if 0 < a < 1 else mp.nan,
    "lgamma": lambda a: mp.log(abs(mp.gamma(a))),
    "lbeta": lambda a, b: mp.log(abs(mp.beta(a, b))),
    "jv": mp.besselj,
    "iv": mp.besseli,
    "i0": lambda a: mp.besseli(0, a),
    "i1": lambda a: mp.besseli(1, a),
    "voigt": voigt,
    "voigt_derivative": voigt_mixed,
}
BY_NUMPY = {
    "sigmoid": special.expit,
    "sec": lambda a: 1 / np.cos(a),
    "csc": lambda a: 1 / np.sin(a),
    "cot": lambda a: np.cos(a) / np.sin(a),
    "deg2rad": np.deg2rad,
    "rad2deg": np.rad2deg,
    "normpdf": stats.norm.pdf,
}
# The arguments that are orders: whole numbers, by which there is no derivative.
ORDERS = {"polygamma": [0], "jv": [0], "iv": [0], "voigt_derivative": [3, 4]}
PUBLIC = [name for name, row in OPERATIONS.items() if row.names or row.symbol]
AWKWARD = [-1e200, -710, -40, -2.5, -1, -0.3, -1e-9, 0, 1e-200, 1e-9, 0.3, 0.999999, 1, 1.7, 20, 710, 1e200]


def spelled(op, args, name=None):
    row = OPERATIONS[op]
    if name or not row.symbol:
        return f"{name or row.names[0]}({', '.join(args)})"
    return f"({row.symbol}{args[0]})" if len(args) == 1 else f"({args[0]} {row.symbol} {args[1]})"


def with_x_at(op, position):
    """The operation with x as one argument and numbers as the others: its text, and the others."""
    others = [1 if i in ORDERS.get(op, ()) else [1.25, 0.75, 0.5][i] for i in range(len(OPERATIONS[op].partials))]
    args = ["x" if i == position else str(other) for i, other in enumerate(others)]
    return args, lambda x: [x if i == position else other for i, other in enumerate(others)]


ROWS = [
    (op, position)
    for op in PUBLIC
    for position in range(len(OPERATIONS[op].partials))
    if position not in ORDERS.get(op, ())
]


def is_real(value):
    return not isinstance(value, mp.mpc) and mp.isfinite(value)


@pytest.mark.parametrize(("op", "position"), ROWS)
@pytest.mark.parametrize("repeats", [1, 20], ids=["numexpr", "long"])
def test_values_match_numpy(service, op, position, repeats):
    args, arguments = with_x_at(op, position)
    at = np.array(AWKWARD * repeats, float)
    with np.errstate(all="ignore"):
        expected = np.array(BY_NUMPY.get(op, OPERATIONS[op].numpy)(*arguments(at)), float)
    for name in OPERATIONS[op].names or [None]:
        # With exact derivatives, mpmath would mend some of these values.
        got = np.array(service.derivative(spelled(op, args, name), at.tolist(), method="central")["value"], float)
        np.testing.assert_allclose(got, np.where(np.isfinite(expected), expected, np.nan), rtol=1e-14, atol=1e-300)


def check_derivatives(service, op, position, suffix=""):
    args, arguments = with_x_at(op, position)

    def reference(x):
        return BY_MPMATH[op](*map(mp.mpf, arguments(x))) * mp.mpf(1)

    points = [x for x in (-2.6, -0.4, 0.3, 1.7, 20.5) if is_real(reference(x))]
    assert points
    for order in (1, 2, 3):
        got = service.derivative(spelled(op, args) + suffix, points, order=order)["derivative"]
        assert got == pytest.approx(
            [float(mp.diff(reference, x, order)) for x in points], rel=1e-9 if "voigt" in op else 1e-12, abs=1e-40
        )


@pytest.mark.parametrize(("op", "position"), ROWS)
def test_derivatives_match_mpmath(service, op, position):
    check_derivatives(service, op, position)


@pytest.mark.parametrize(("op", "position"), ROWS)
def test_derivatives_survive_a_term_that_swamps_them_in_floats(service, op, position):
    """Only the row's form in mpmath can give these."""
    check_derivatives(service, op, position, suffix=" + 1e30*exp(x) - 1e30*exp(x)")


def test_a_wrong_rule_is_caught(service, monkeypatch):
    wrong = dataclasses.replace(OPERATIONS["cos"], partials=(lambda _, a: a.call("sin"),))
    monkeypatch.setitem(OPERATIONS, "cos", wrong)
    with pytest.raises(AssertionError):
        # The suffix keeps the wrong program apart from the right one in the cache.
        check_derivatives(service, "cos", 0, suffix=" # with a wrong rule")


def random_formula(rng, depth):
    """Text, and the same function of (x, y) in mpmath."""
    if depth == 0 or rng.random() < 0.1:
        number = round(rng.uniform(0.2, 3), 2)
        leaves = [("x", lambda x, y: x), ("y", lambda x, y: y), (str(number), lambda x, y: mp.mpf(number))]
        return rng.choice(leaves)
    op = rng.choice([op for op in PUBLIC if op not in ORDERS] if rng.random() < 0.5 else ["add", "sub", "mul", "div"])
    texts, parts = zip(*(random_formula(rng, depth - 1) for _ in OPERATIONS[op].partials), strict=True)

    def evaluate(x, y):
        value = BY_MPMATH[op](*(part(x, y) for part in parts)) * mp.mpf(1)
        # On the very edge of a domain, the last bit of an argument decides.
        on_edge = op in ("asin", "acos", "acosh") and abs(parts[0](x, y)) == 1
        if not is_real(value) or abs(value) > 1e3 or on_edge:
            raise ArithmeticError
        return value

    return spelled(op, texts), evaluate


def well_defined_formula(seed):
    rng = random.Random(seed)
    while True:
        text, reference = random_formula(rng, 4)
        point = (rng.uniform(-2, 2), rng.uniform(-2, 2))
        try:
            orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
            exact = [float(mp.diff(reference, tuple(map(mp.mpf, point)), order)) for order in orders]
        except (ArithmeticError, ValueError):
            continue
        if all(map(np.isfinite, exact)) and abs(exact[1]) > 1e-6:
            return text, dict(zip("xy", point, strict=True)), exact


@pytest.mark.parametrize("seed", range(150))
def test_random_formulas_match_mpmath_and_print_back(service, seed):
    text, point, (value, by_x, by_y, xx, xy, yy) = well_defined_formula(seed)

    def close(expected):
        return pytest.approx(expected, rel=1e-9, abs=1e-10)

    answer = service.gradient(text, point, include=["hessian", "formulas"])
    assert answer["value"] == close(value)
    assert answer["gradient"] == close({"x": by_x, "y": by_y})
    assert answer["hessian"] == [close([xx, xy]), close([xy, yy])]
    assert service.gradient(answer["formulas"]["function"], point)["value"] == close(value)
    assert service.gradient(answer["formulas"]["gradient"]["x"], point)["value"] == close(by_x)

    held = {"at": {"x": point["x"]}, "data": {"y": point["y"]}}
    second = service.derivative(text, order=2, include=["formulas"], **held)
    assert second["derivative"] == close(xx)
    assert service.derivative(second["formulas"]["derivative"], **held)["value"] == close(xx)
