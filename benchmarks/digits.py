"""Count derivatives that are wrong without a note, in random formulas at awkward points.

The reference shares nothing with the service: it takes finite differences of the formula at thousands of bits.
"""

import argparse
import math
import operator
import random
import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath

from benchmarks.server import encode, serve
from benchmarks.table import print_header, print_row

TOLERANCE = 1e-6
# The manual promises six digits of numbers down to this size.
SMALLEST = 1e-290

mp = mpmath.MPContext()
Ask = Callable[[str, dict[str, Any]], tuple[int, dict[str, Any]]]

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
ELEMENTARY = {
    **{name: getattr(mp, name) for name in ("sin", "cos", "tan", "asin", "atan", "sinh", "cosh", "tanh", "asinh")},
    **{name: getattr(mp, name) for name in ("exp", "expm1", "log", "log1p", "log10", "sqrt", "sigmoid", "sec")},
    "abs": abs,
    "softplus": lambda a: mp.log1p(mp.exp(a)),
}
SPECIAL = {"erf": mp.erf, "erfc": mp.erfc, "normcdf": mp.ncdf, "normpdf": mp.npdf, "gamma": mp.gamma, "j0": mp.j0}


class Term(NamedTuple):
    text: str
    at: Callable[[Any, Any], Any]  # of x and y, in mpmath


class Case(NamedTuple):
    kind: str
    term: Term
    x: float
    y: float
    order: int  # 0 asks for the gradient and the Hessian


def number(value: float) -> Term:
    return Term(f"({value!r})", lambda x, y: mp.mpf(value))


def join(a: Term, symbol: str, b: Term) -> Term:
    return Term(f"({a.text} {symbol} {b.text})", lambda x, y: OPERATORS[symbol](a.at(x, y), b.at(x, y)))


def _real(value: Any) -> Any:
    if not isinstance(value, mp.mpf) or not mp.isfinite(value):
        raise ArithmeticError
    return value


def power(a: Term, exponent: float) -> Term:
    return Term(f"({a.text}^({exponent}))", lambda x, y: _real(a.at(x, y) ** exponent))


def call(name: str, a: Term) -> Term:
    def at(x: Any, y: Any) -> Any:
        argument = a.at(x, y)
        if abs(argument) > (1e3 if name in SPECIAL else 1e308) and name not in ("log", "sqrt"):
            raise ArithmeticError
        return _real((ELEMENTARY | SPECIAL)[name](argument))

    return Term(f"{name}({a.text})", at)


def random_term(rng: random.Random, leaves: list[Term], names: list[str], depth: int) -> Term:
    if depth == 0:
        return rng.choice(leaves)
    inner, kind = random_term(rng, leaves, names, depth - 1), rng.random()
    if kind < 0.45:
        return call(rng.choice(names), inner)
    if kind < 0.55:
        return power(inner, rng.choice([2, 3, -1, -2, 0.5, 1.3]))
    constant = number(rng.choice([1, 2, 0.1, 3.7]))
    other = constant if rng.random() < 0.4 else random_term(rng, leaves, names, rng.randrange(depth))
    first, second = rng.sample([inner, other], 2)
    return join(first, rng.choice("+-*/"), second)


def random_case(rng: random.Random) -> Case:
    kind, order = rng.choice(["hole", "tiny", "large", "huge", "plain"]), rng.randint(0, 6)
    x, y = Term("x", lambda x, y: x), Term("y", lambda x, y: y)
    names = [*ELEMENTARY, *(SPECIAL if kind in ("hole", "large", "plain") else ())]
    term = random_term(rng, [x] if order else [x, y], names, rng.randint(2, 4))
    exponents = {"hole": (-15, -2), "tiny": (-160, -5), "large": (1, 3), "huge": (3, 160), "plain": (-1, 1)}[kind]
    at, other = (rng.choice([-1, 1, 1]) * 10 ** rng.uniform(*exponents) for _ in "xy")
    if kind == "hole":
        # A difference quotient, whose constant is the same formula at the centre.
        centre, inner = rng.choice([0, 0, 1, 0.3, 2]), term
        there = Term(re.sub(r"\bx\b", str(centre), inner.text), lambda x, y: inner.at(mp.mpf(centre), y))
        term = join(join(term, "-", there), "/", join(x, "-", number(centre)))
        at, other = at + centre, rng.uniform(0.1, 2)
    return Case(kind, term, at, other, order)


def _difference(case: Case, by_x: int, by_y: int, bits: int) -> Any:
    """A central difference whose steps are 2**-bits of the shortest scale that the formula is likely to have."""
    shifts = [bits + abs(math.frexp(value)[1]) * (3 if abs(value) > 1 else 1) for value in (case.x, case.y)]
    needed = 1500 + (by_x + 3) * shifts[0] + by_y * shifts[1]
    with mp.workprec(1024 * math.ceil(needed / 1024)):
        h, k = (mp.ldexp(1, -shift) for shift in shifts)
        total = mp.fsum(
            (-1) ** (i + j)
            * math.comb(by_x, i)
            * math.comb(by_y, j)
            * case.term.at(case.x + (by_x / 2 - i) * h, case.y + (by_y / 2 - j) * k)
            for i in range(by_x + 1)
            for j in range(by_y + 1)
        )
        return total / h**by_x / k**by_y


def reference(case: Case) -> list[float] | None:
    """The derivatives; None where the function has no value that is a float, or two step sizes disagree."""
    orders = [(case.order, 0)] if case.order else [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    try:
        if not math.isfinite(float(_difference(case, 0, 0, 100))):
            return None
        pairs = [[float(_difference(case, *order, bits)) for bits in (100, 160)] for order in orders]
    except (ArithmeticError, ValueError):
        return None
    agree = all(math.isfinite(b) and math.isclose(a, b, rel_tol=1e-10, abs_tol=1e-305) for a, b in pairs)
    return [b for _, b in pairs] if agree else None


def draw(seed: int) -> tuple[Case, list[float]]:
    rng = random.Random(seed)
    while True:
        case = random_case(rng)
        if (expected := reference(case)) is not None:
            return case, expected


def grade(ask: Ask, case: Case, expected: list[float]) -> str:
    """One of right, null (with a note), refused and wrong."""
    if case.order:
        status, answer = ask("/derivative", {"function": case.term.text, "at": {"x": case.x}, "order": case.order})
    else:
        at = {"x": case.x, "y": case.y}
        status, answer = ask("/gradient", {"function": case.term.text, "at": at, "include": ["hessian"]})
    if status != 200:
        return "refused" if status == 422 else "wrong"
    if case.order:
        got = [answer["derivative"]]
    else:
        got = [*answer["gradient"].values(), *answer["hessian"][0], answer["hessian"][1][1]]
    for found, true in zip(got, expected, strict=True):
        if found is not None and abs(found - true) > TOLERANCE * max(abs(true), SMALLEST):
            return "wrong"
    return "right" if None not in got else "null" if answer["notes"] else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.digits", description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="formulas (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    grades: Counter[str] = Counter()
    slowest = 0.0
    with serve() as server:

        def ask(path: str, request: dict[str, Any]) -> tuple[int, dict[str, Any]]:
            reply = server.post(path, encode(request))
            return reply.code, reply.json()

        for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
            case, expected = draw(seed)
            started = time.perf_counter()
            found = grade(ask, case, expected)
            slowest = max(slowest, time.perf_counter() - started)
            grades[found] += 1
            if found != "right":
                print(f"- seed {seed}, {found}: {case.term.text} at {case.x!r}, {case.y!r}, order {case.order}")
    print_header("Formulas", "Right", "Null, with a note", "Refused", "Wrong", "Slowest, s")
    print_row(arguments.count, *(grades[name] for name in ("right", "null", "refused", "wrong")), slowest)


if __name__ == "__main__":
    main()
