"""The rows of the operation table for special functions. A derivative is written in other rows, so any order exists."""

import math
from typing import Any

import numpy as np

from service.formula import special
from service.formula.graph import Node, Operation, Rule


def _from_gamma_pole(_: Node, *args: Node) -> Node:
    return args[-1].call("gt", 0.5).call("where", 1, args[-1].call("mul", math.pi).call("sin"))


def _root_pi(a: Node, factor: float = 1) -> Node:
    return a.graph.constant(math.pi).call("mul", factor).call("sqrt")


def _gaussian(a: Node) -> Node:
    return 2 / _root_pi(a) * (-(a**2)).call("exp")


def _log_normpdf(_: Node, a: Node) -> Node:
    return -0.5 * a**2 - _root_pi(a, 2).call("log")


def _log_beta_slope(a: Node, b: Node) -> Node:
    return a.call("digamma") - (a + b).call("digamma")


def _from_beta_pole(out: Node, a: Node, b: Node) -> Node:
    return _from_gamma_pole(out, a) * _from_gamma_pole(out, b)


def _by_order(out: Node, *_: Node) -> Node:
    """There is no formula for the derivative by a function's order."""
    return out.graph.constant(0).call("div", 0)


def _voigt_slope(by_x: int, by_gamma: int) -> Rule:
    def slope(_: Node, x: Node, sigma: Node, gamma: Node, m: Node | int = 0, k: Node | int = 0) -> Node:
        return x.call("voigt_derivative", sigma, gamma, m + by_x, k + by_gamma)

    return slope


# The profile obeys the heat equation, with sigma**2/2 as the time.
_VOIGT_SLOPES = (_voigt_slope(1, 0), lambda *args: args[2] * _voigt_slope(2, 0)(*args), _voigt_slope(0, 1))


def _from_voigt_pole(_: Node, x: Node, sigma: Node, gamma: Node, *orders: Node) -> Node:
    return sigma.call("hypot", gamma)


def _backward_error(out: Node, *args: Node) -> Node:
    """SciPy's functions are right for arguments that are off in their last bits, which tells beside a zero."""
    error = out.call("abs")
    for arg, partial in zip(args, SPECIAL_FUNCTIONS[out.op].partials, strict=True):
        if partial and partial is not _by_order:
            error = error + (arg * partial(out, *args)).call("abs")
    return 64 * error


def _log_beta_error(_: Node, a: Node, b: Node) -> Node:
    """SciPy subtracts logarithms of the gamma function, which may be far larger than what is left."""
    return 64 * sum(((arg * arg.call("digamma")).call("abs") for arg in (a, b, a + b)), a.graph.constant(1))


def _special(names: str, function: str | Rule, *partials: Rule | None, **columns: Any) -> Operation:
    """A function of scipy.special, or one that is built on them."""
    if isinstance(function, str):
        columns["scipy"], function = function, special.on_first_use(function)
    columns.setdefault("rounding", _backward_error)
    return Operation(tuple(names.split()), numpy=function, partials=partials, **columns)


SPECIAL_FUNCTIONS: dict[str, Operation] = {
    "erf": _special("erf", "erf", lambda _, a: _gaussian(a), monotone=True, complement=lambda _, a: a.call("erfc")),
    "erfc": _special(
        "erfc",
        "erfc",
        lambda _, a: -_gaussian(a),
        mpmath=special.precise_erfc,
        never_negative=True,
        monotone=True,
        log=lambda _, a: (-(a * a.graph.constant(2).call("sqrt"))).call("log_ndtr") + a.graph.constant(2).call("log"),
        complement=lambda _, a: a.call("erf"),
    ),
    "erfinv": _special(
        "erfinv",
        "erfinv",
        lambda out, a: _root_pi(a) / 2 * (out**2).call("exp"),
        singular=lambda _, a: 1 - a.call("abs"),
        monotone=True,
        mpmath=special.precise_erfinv,
    ),
    "normcdf": _special(
        "normcdf pnorm ndtr normsdist",
        "ndtr",
        lambda _, a: a.call("normpdf"),
        mpmath=special.precise_normcdf,
        never_negative=True,
        monotone=True,
        log=lambda _, a: a.call("log_ndtr"),
        complement=lambda _, a: (-a).call("normcdf"),
    ),
    "log_ndtr": _special(
        "log_ndtr", "log_ndtr", lambda _, a: a.call("inverse_mills"), mpmath=special.precise_log_normcdf, monotone=True
    ),
    "normpdf": Operation(
        ("normpdf", "dnorm"),
        numpy=lambda a: np.exp(-0.5 * a * a) / math.sqrt(2 * math.pi),
        mpmath=lambda mp, a: mp.npdf(a),
        rounding=lambda out, a: out * (1 + a**2),
        monotone=True,
        expand=lambda _, a: (-0.5 * a**2).call("exp") / _root_pi(a, 2),
        partials=(lambda out, a: -(a * out),),
        never_negative=True,
        log=_log_normpdf,
    ),
    "norminv": _special(
        "norminv qnorm ndtri normsinv",
        "ndtri",
        lambda out, a: 1 / out.call("normpdf"),
        mpmath=special.precise_norminv,
        singular=lambda _, a: a * (1 - a),
        monotone=True,
    ),
    "gamma": _special(
        "gamma",
        "gamma",
        lambda out, a: out * a.call("digamma"),
        singular=_from_gamma_pole,
        log=lambda _, a: a.call("lgamma"),
        sign=lambda _, a: a.call("gammasgn"),
    ),
    "lgamma": _special(
        "lgamma gammaln loggamma",
        "gammaln",
        lambda _, a: a.call("digamma"),
        mpmath=lambda mp, a: mp.loggamma(a).real,
        singular=_from_gamma_pole,
    ),
    "digamma": _special(
        "digamma psi",
        "psi",
        lambda _, a: a.graph.constant(1).call("polygamma", a),
        singular=_from_gamma_pole,
        mpmath=lambda mp, a: special.precise_polygamma(mp, 0, a),
    ),
    "polygamma": _special(
        "polygamma",
        special.polygamma,
        _by_order,
        lambda _, n, a: (n + 1).call("polygamma", a),
        mpmath=special.precise_polygamma,
        singular=_from_gamma_pole,
    ),
    "beta": _special(
        "beta",
        "beta",
        lambda out, a, b: out * _log_beta_slope(a, b),
        lambda out, a, b: out * _log_beta_slope(b, a),
        mpmath=special.precise_beta,
        singular=_from_beta_pole,
        rounding=lambda out, a, b: out.call("abs") * _log_beta_error(out, a, b),
        log=lambda _, a, b: a.call("lbeta", b),
        sign=lambda _, a, b: a.call("gammasgn") * b.call("gammasgn") * (a + b).call("gammasgn"),
    ),
    "lbeta": _special(
        "lbeta betaln",
        "betaln",
        lambda _, a, b: _log_beta_slope(a, b),
        lambda _, a, b: _log_beta_slope(b, a),
        mpmath=lambda mp, a, b: mp.log(abs(special.precise_beta(mp, a, b))),
        singular=_from_beta_pole,
        rounding=_log_beta_error,
    ),
    "j0": _special("j0", "j0", lambda _, a: -a.call("j1")),
    "j1": _special("j1", "j1", lambda _, a: 0.5 * (a.call("j0") - a.graph.constant(2).call("jv", a))),
    "jv": _special(
        "jv",
        "jv",
        _by_order,
        lambda _, n, a: 0.5 * ((n - 1).call("jv", a) - (n + 1).call("jv", a)),
        mpmath=lambda mp, n, a: mp.besselj(special.low_order(n), a),
    ),
    "i0": _special(
        "i0", "i0", lambda _, a: a.call("i1"), mpmath=lambda mp, a: mp.besseli(0, a), never_negative=True, monotone=True
    ),
    "i1": _special(
        "i1",
        "i1",
        lambda _, a: 0.5 * (a.call("i0") + a.graph.constant(2).call("iv", a)),
        mpmath=lambda mp, a: mp.besseli(1, a),
        monotone=True,
    ),
    "iv": _special(
        "iv",
        "iv",
        _by_order,
        lambda _, n, a: 0.5 * ((n - 1).call("iv", a) + (n + 1).call("iv", a)),
        mpmath=lambda mp, n, a: mp.besseli(special.low_order(abs(n) if mp.isint(n) else n), a),
    ),
    "voigt": _special(
        "voigt voigt_profile", special.voigt, *_VOIGT_SLOPES, mpmath=special.precise_voigt, singular=_from_voigt_pole
    ),
    "voigt_derivative": _special(
        "voigt_derivative",
        special.voigt_derivative,
        *_VOIGT_SLOPES,
        _by_order,
        _by_order,
        mpmath=special.precise_voigt,
        singular=_from_voigt_pole,
        # Each order of the recurrence can cost two digits.
        rounding=lambda out, *args: _backward_error(out, *args) * out.graph.constant(50) ** (args[3] + args[4]),
    ),
    # The rest have no name in a formula.
    # normpdf(a)/normcdf(a), which stays finite where both underflow.
    "inverse_mills": _special(
        "",
        special.inverse_mills,
        lambda out, a: -(out * (a + out)),
        mpmath=lambda mp, a: mp.npdf(a) / special.precise_normcdf(mp, a),
        monotone=True,
        printed=lambda _, a: (_log_normpdf(_, a) - a.call("log_ndtr")).call("exp"),
    ),
    "gammasgn": _special(
        "",
        "gammasgn",
        None,
        mpmath=lambda mp, a: 1 if a > 0 else mp.sign(mp.sinpi(a)),
        singular=_from_gamma_pole,
        printed=lambda _, a: a.call("gamma").call("sign"),
    ),
}
