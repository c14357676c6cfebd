"""Special functions that SciPy or mpmath lack, or that take them unbounded time at extreme arguments.

SciPy takes 0.4 s and 31 MB to import, so it is loaded on first use. A `precise_` function takes an mpmath context.
"""

import functools
import importlib
import math
import sys
from typing import Any

import numpy as np

from service import budget
from service.arrays import Array
from service.formula.graph import Rule

IMPORT_SECONDS = 0.4
MAX_ORDER = 100
# From this |z| on, the asymptotic series of the Faddeeva function reaches the last digit within this many terms.
FADDEEVA_FAR, FADDEEVA_TERMS = 7, 24


@functools.cache
def load_scipy() -> Any:
    if "scipy.special" not in sys.modules:
        budget.expect(IMPORT_SECONDS)
    return importlib.import_module("scipy.special")


def on_first_use(name: str) -> Rule:
    return lambda *args: getattr(load_scipy(), name)(*args)


def _is_order(n: Any) -> Any:
    return (n >= 0) & (n <= MAX_ORDER) & (n == np.floor(n))


def inverse_mills(a: Array) -> Array:
    ratio: Array = math.sqrt(2 / math.pi) / load_scipy().erfcx(-a / math.sqrt(2))
    return ratio


def polygamma(n: Array, a: Array) -> Array:
    """By Hurwitz's zeta function. SciPy sums that term by term up from a negative argument, so it is reflected."""
    scipy = load_scipy()
    s = np.where(_is_order(n), n + 1, np.nan)
    sign = 1 - 2 * (s % 2)
    zeta = scipy.zeta(s, np.where(a > 0, a, 1 - a))
    if np.any(a <= 0):
        mirrored = scipy.zeta(s, a - np.floor(a)) + sign * (scipy.zeta(s, np.ceil(a) - a) - zeta)
        zeta = np.where(a > 0, zeta, mirrored)
    result: Array = sign * scipy.gamma(s) * zeta
    return np.where(n == 0, scipy.psi(a), result) if np.any(n == 0) else result


def voigt(x: Array, sigma: Array, gamma: Array) -> Array:
    """Only the square of sigma counts."""
    profile: Array = load_scipy().voigt_profile(x, np.abs(sigma), gamma)
    return profile


def voigt_derivative(x: Array, sigma: Array, gamma: Array, m: Array, k: Array) -> Array:
    """The m-th derivative of the profile by x and the k-th by gamma.

    The profile is the real part of W(u) = w(u/(sigma*sqrt(2)))/(sigma*sqrt(2*pi)) at u = x + i*gamma.
    """
    u, variance, by_x, by_gamma = np.broadcast_arrays(x + 1j * gamma, np.square(sigma), m, k)
    far = np.abs(u) >= FADDEEVA_FAR * np.sqrt(2 * variance)
    orders = np.where(_is_order(by_x) & _is_order(by_gamma), by_x + by_gamma, np.nan)
    result = np.full(u.shape, np.nan, complex)
    for n in np.unique(np.add(m, k)):
        budget.check()
        for part, method in ((~far, _faddeeva_near), (far, _faddeeva_far)):
            if (chosen := part & (orders == n)).any():
                result[chosen] = method(u[chosen], variance[chosen], int(n))
    turned: Array = np.where(by_gamma % 2, -result.imag, result.real) * np.where(by_gamma % 4 < 2, 1, -1)
    return turned


def _recur(u: Any, variance: Any, start: Any, source: Any, n: int) -> Any:
    """The n-th derivative of the solution of variance*W' = source - u*W that has the value `start`."""
    lower, current = -source, start
    for order in range(n):
        lower, current = (order + 1) * current, -(u * current + lower) / variance
    return current


def _faddeeva_near(u: Any, variance: Array, n: int) -> Any:
    width = np.sqrt(2 * variance)
    return _recur(u, variance, load_scipy().wofz(u / width) / (width * math.sqrt(math.pi)), 1j / math.pi, n)


def _faddeeva_far(u: Any, variance: Array, n: int) -> Any:
    """The recurrence cancels in the wings and fails at sigma = 0, where this series is at its best."""
    ratio = variance / u / u
    series = 1.0
    for j in range(FADDEEVA_TERMS, 0, -1):
        series = 1 + series * ratio * ((2 * j + n) * (2 * j + n - 1) / (2 * j))
    result = 1j / math.pi * float(math.factorial(min(n, 170))) * (-1) ** n * series * (1 / u) ** (n + 1)
    # The series leaves out a Gaussian: all of the profile at gamma = 0, and twice that below the real axis.
    width = np.sqrt(2 * variance)
    if (low := (u.imag < width) & (width > 0)).any():
        u, width = u[low], width[low]
        gaussian = np.exp(-((u / width) ** 2)) / (width * math.sqrt(math.pi)) * (1 + (u.imag < -width))
        result[low] += _recur(u, variance[low], gaussian, 0, n)
    return result


def low_order(n: Any) -> Any:
    if abs(n) > MAX_ORDER:
        raise OverflowError
    return n


def precise_erfc(mp: Any, a: Any) -> Any:
    """mpmath's own raises an error once the square of its argument is past the range of a float."""
    if abs(a) < 1e100:
        return mp.erfc(a)
    tail = mp.exp(-mp.fmul(a, a, exact=True)) * mp.hyp2f0(0.5, 1, -1 / a**2) / (abs(a) * mp.sqrt(mp.pi))
    return tail if a > 0 else 2 - tail


def precise_normcdf(mp: Any, a: Any) -> Any:
    with mp.extraprec(2 * max(0, mp.mag(a))):
        return precise_erfc(mp, -a / mp.sqrt(2)) / 2


def precise_log_normcdf(mp: Any, a: Any) -> Any:
    return mp.log1p(-precise_normcdf(mp, -a)) if a > 0 else mp.log(precise_normcdf(mp, a))


def precise_norminv(mp: Any, p: Any) -> Any:
    """Newton's method on the logarithm of the tail, from SciPy's answer. Each step doubles the digits."""
    if not 0 < p < 1:
        raise ValueError
    if 0.25 < p < 0.75:
        return mp.sqrt(2) * precise_erfinv(mp, 2 * p - 1)
    if p > 0.5:
        return -precise_norminv(mp, 1 - p)
    target = mp.log(p)
    x = mp.mpf(load_scipy().ndtri_exp(float(target)))
    if not x > -1e6:
        raise OverflowError
    for _ in range((mp.prec // 32).bit_length()):
        tail = precise_normcdf(mp, x)
        x -= (mp.log(tail) - target) * tail / mp.npdf(x)
    return x


def precise_erfinv(mp: Any, a: Any) -> Any:
    if not abs(a) <= 0.5:
        return -mp.sign(a) * precise_norminv(mp, (1 - abs(a)) / 2) / mp.sqrt(2)
    x = mp.mpf(load_scipy().erfinv(float(a)))
    for _ in range(1 + (mp.prec // 32).bit_length()):
        x -= (mp.erf(x) - a) * mp.sqrt(mp.pi) / 2 * mp.exp(x * x)
    return x


def precise_polygamma(mp: Any, n: Any, a: Any) -> Any:
    """Reflected like `polygamma`, for the same reason."""
    if not _is_order(float(n)) or (a <= 0 and mp.isint(a)):
        raise ValueError
    if a < 0:
        sign, periodic = (-1) ** int(n), precise_polygamma(mp, n, a - mp.floor(a))
        return periodic + sign * (precise_polygamma(mp, n, 1 - a) - precise_polygamma(mp, n, mp.ceil(a) - a))
    # mpmath's error is absolute, and the result may be as small as a**-n.
    extra = int(n) * max(0, mp.mag(a))
    if extra > 4 * mp.prec:
        raise OverflowError
    with mp.extraprec(extra + 20):
        return mp.psi(int(n), a)


def precise_beta(mp: Any, a: Any, b: Any) -> Any:
    with mp.extraprec(max(0, mp.mag(a), mp.mag(b))):
        return mp.gamma(a) * mp.gamma(b) * mp.rgamma(a + b)


def precise_voigt(mp: Any, x: Any, sigma: Any, gamma: Any, m: Any = 0, k: Any = 0) -> Any:
    if not (_is_order(float(m)) and _is_order(float(k))):
        raise ValueError
    u, n, turn = mp.mpc(x, gamma), int(m + k), mp.j ** int(k)
    if not sigma:
        return (turn * mp.j / mp.pi * mp.factorial(n) / (-u) ** n / u).real
    if not gamma and k % 2 == 0:
        return (turn * _recur(x, sigma**2, mp.npdf(x, 0, abs(sigma)), 0, n)).real
    # The recurrence cancels by u/sigma for each order, and the real part may be a small share of the whole.
    lopsided = abs(mp.mag(x) - mp.mag(gamma)) if x and gamma else 0
    extra = (2 * n + 2) * max(3, mp.mag(u / sigma)) + lopsided
    if extra > 4 * mp.prec:
        raise OverflowError
    with mp.extraprec(extra):
        width = abs(sigma) * mp.sqrt(2)
        start = mp.exp(-((u / width) ** 2)) * mp.erfc(-mp.j * u / width) / (width * mp.sqrt(mp.pi))
        return (turn * _recur(u, sigma**2, start, mp.j / mp.pi, n)).real
