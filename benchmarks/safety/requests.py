"""Requests that try to use up a worker's time or memory. Each is made on demand, since many are large."""

from collections.abc import Callable
from math import exp
from typing import Any

Case = tuple[str, Callable[[], dict[str, Any] | bytes]]

ROSENBROCK = "sum(100*(x[1:] - x[:-1]**2)**2 + (1 - x[:-1])**2)"
NESTED = "sin(x*" * 190 + "x" + ")" * 190
LONG = "+".join(f"sin({k}*x)^2" for k in range(1, 13_000))
SLOW_GD = {"lr": 1e-9, "step_num": 10**7}
BOX = {"x": [-2, 2]}
CENTRAL = {"method": "central"}
HESSIAN = {"include": ["hessian"]}
DECAY = "y = a*exp(-k*t) + c"
FORM_TYPE = "multipart/form-data; boundary=b"


def ramp(count: int) -> list[float]:
    return [(k % 97 + 1) / 100 for k in range(count)]


def named(count: int, value: object = 1) -> dict[str, object]:
    return {f"v{k}": value for k in range(count)}


def chain(count: int) -> str:
    return "+".join(f"v{k}*v{k + 1}" for k in range(count - 1))


def doubling(count: int) -> str:
    """Its graph is a line, and its text written out has 2**count terms."""
    return "u0=x;" + "".join(f"u{k + 1}=sin(u{k})*cos(u{k});" for k in range(count)) + f"u{count}"


def case(path: str, function: str, fields: Callable[[], dict[str, Any]]) -> Case:
    return path, lambda: {"function": function, **fields()}


def filled(start: bytes, item: bytes, count: int, end: bytes) -> Callable[[], bytes]:
    return lambda: b'{"function":"sum(x)",' + start + b",".join([item] * count) + end + b"}"


def decay(rows: int) -> dict[str, Any]:
    times = [k % 1009 / 100 for k in range(rows)]
    return {"t": times, "y": [round(3 * exp(-t) + noise, 3) for t, noise in zip(times, ramp(rows), strict=True)]}


def fit(model: str, rows: int, fields: Callable[[], dict[str, Any]] = dict) -> Case:
    return "/fit", lambda: {"model": model, "data": decay(rows), **fields()}


def grouped(groups: int, size: int, **fields: object) -> Case:
    def data() -> dict[str, Any]:
        return decay(groups * size) | {"g": [k % groups for k in range(groups * size)]}

    return fit(DECAY, 0, lambda: {"data": data(), "by": "g", **fields})


def terms(pattern: str, count: int) -> str:
    return "y = " + "+".join(pattern.replace("#", str(k)) for k in range(count))


def part(name: str, content: bytes) -> bytes:
    return b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name.encode(), content)


def form(**fields: bytes) -> bytes:
    return b"".join(part(name, content) for name, content in fields.items()) + b"--b--\r\n"


def upload(start: bytes, item: bytes, size: int = 33 * 10**6) -> Case:
    return "/fit", lambda: form(model=DECAY.encode(), data=start + item * (size // len(item)))


HOSTILE: dict[str, Case] = {
    "`9**9**9**9`": case("/derivative", "9**9**9**9", lambda: {"at": 1}),
    "100,000 open brackets": case("/derivative", "(" * 100_000, lambda: {"at": 1}),
    "JSON nested 100,000 deep": ("/gradient", lambda: b"[" * 100_000 + b"]" * 100_000),
    "200,000 bad list items": case("/gradient", "sum(x)", lambda: {"at": ["a"] * 200_000}),
    "order 6 of 190 nested calls": case("/derivative", NESTED, lambda: {"at": 0.9, "order": 6}),
    "the Hessian of 100,000 variables": case("/gradient", ROSENBROCK, lambda: {"at": ramp(100_000), **HESSIAN}),
    "a broadcast to 10^10 elements": case(
        "/gradient", "sum(x*a*b)", lambda: {"at": 1, "data": {"a": [[1]] * 100_000, "b": [[1] * 100_000]}}
    ),
    "10^12 steps": case("/descent", "x**2", lambda: {"init_x": 1, "lr": 0.1, "step_num": 10**12}),
    "200,000 minus signs": case("/derivative", "-" * 199_999 + "x", lambda: {"at": 1}),
    "a tower of 100,000 powers": case("/derivative", "x^" * 99_999 + "x", lambda: {"at": 1}),
    "order 10 of 13,000 terms": case("/derivative", LONG, lambda: {"at": 1, "order": 10}),
    "13,000 terms at a million points": case("/derivative", LONG, lambda: {"at": ramp(10**6)}),
    "order 10 at 2 million points": case("/derivative", "tan(exp(x))", lambda: {"at": ramp(2 * 10**6), "order": 10}),
    "a corner at 2 million points": case("/derivative", "abs(x)", lambda: {"at": [0] * 2 * 10**6}),
    "a printed formula of 2^200 terms": case("/derivative", doubling(200), lambda: {"at": 1, "include": ["formulas"]}),
    "a million named variables": case("/gradient", "v0", lambda: {"at": named(10**6)}),
    "100,000 named variables": case("/descent", "v0**2", lambda: {"init_x": named(100_000)}),
    "a million names in `data`": case("/derivative", "x", lambda: {"at": 1, "data": named(10**6)}),
    "500,000 names in `bounds`": case("/descent", "x", lambda: {"init_x": 1, "bounds": named(500_000, [0, 1])}),
    "the Hessian of 1,400 named variables": case("/gradient", chain(1400), lambda: {"at": named(1400), **HESSIAN}),
    "`auto` on 14,000 named variables": case("/descent", chain(14_000), lambda: {"init_x": named(14_000)}),
    "2 million `points`": case("/gradient", "x**2", lambda: {"points": ramp(2 * 10**6)}),
    "350,000 named `points`": case("/gradient", "x*y", lambda: {"points": [{"x": 1, "y": 2}] * 350_000}),
    "a million undefined `points`": case("/gradient", "log(x*y)", lambda: {"points": [[-1, 2]] * 10**6}),
    "corners in a million variables": case("/gradient", "sum(abs(x))", lambda: {"at": [0] * 10**6}),
    "`central` on a million variables": case("/gradient", ROSENBROCK, lambda: {"at": ramp(10**6), **CENTRAL}),
    "a `central` Hessian of 1,400": case("/gradient", ROSENBROCK, lambda: {"at": ramp(1400), **CENTRAL, **HESSIAN}),
    "a `central` descent of 100,000": case("/descent", ROSENBROCK, lambda: {"init_x": ramp(100_000), **CENTRAL}),
    "`auto` on 2 million variables": case("/descent", ROSENBROCK, lambda: {"init_x": ramp(2 * 10**6)}),
    "`adam` on 2 million variables": case(
        "/descent", ROSENBROCK, lambda: {"init_x": ramp(2 * 10**6), "optimizer": "adam", **SLOW_GD}
    ),
    "`newton` on 3,000 variables": case(
        "/descent", ROSENBROCK, lambda: {"init_x": ramp(3000), "optimizer": "newton", "step_num": 1000}
    ),
    "10 million steps of 13,000 terms": case("/descent", LONG, lambda: {"init_x": 1, **SLOW_GD}),
    "a million `runs`": case("/descent", "x**2", lambda: {"init_x": 1, "runs": [{}] * 10**6}),
    "10,000 `runs` of 10 million steps": case(
        "/descent", ROSENBROCK, lambda: {"init_x": ramp(20), "runs": [{}] * 10_000, **SLOW_GD}
    ),
    "10,000 `runs` of `auto`": case("/descent", ROSENBROCK, lambda: {"init_x": ramp(50), "runs": [{}] * 10_000}),
    "10,000 `starts` in 200 variables": case(
        "/descent", "sum(x**2 - cos(9*x))", lambda: {"init_x": ramp(200), "starts": 10_000, "bounds": BOX}
    ),
    "300 products of 1,400 x 1,400": case(
        "/gradient", "sum(" + "@".join(["W"] * 300) + ")", lambda: {"at": [[0.0007] * 1400] * 1400}
    ),
    "500 arrays of 9 million": case(
        "/gradient",
        "+".join(f"norm(sin(x*(a@b)+{k}))" for k in range(500)),
        lambda: {"at": 1, "data": {"a": [[1]] * 3000, "b": [ramp(3000)]}},
    ),
    "32 MB of tiny lists": ("/gradient", filled(b'"at":[', b"[1]", 8 * 10**6, b"]")),
    "32 MB of tiny objects": ("/gradient", filled(b'"points":[', b"{}", 11 * 10**6, b"]")),
    "500,000 one-number matrices": ("/gradient", filled(b'"points":[', b"[[1]]", 500_000, b"]")),
    "a million rows of two numbers": ("/gradient", filled(b'"at":[', b"[1.23456789012,1.23456789012]", 10**6, b"]")),
    "a 32 MB name": case("/descent", "1", lambda: {"init_x": {"a" * 32 * 10**6: 1}, "runs": [{}] * 10_000}),
    "20 long names in 10,000 `runs`": case(
        "/descent",
        "1",
        lambda: {"init_x": {name.ljust(64, "_"): 1 for name in named(20)}, "runs": [{}] * 10_000, "history_every": 0},
    ),
    "a million constraints": case("/descent", "x**2", lambda: {"init_x": 1, "constraints": ["x >= 1"] * 10**6}),
    "2,000 constraints": case(
        "/descent",
        ROSENBROCK,
        lambda: {"init_x": ramp(2000), "constraints": [f"sin(x[{k}]) <= 0.5" for k in range(2000)]},
    ),
    "dense constraints on 2,400 variables": case(
        "/descent", ROSENBROCK, lambda: {"init_x": ramp(2400), "constraints": ["cumsum(x**2)*sum(x) <= 1"]}
    ),
    "constraints on 100,000 variables": case(
        "/descent", ROSENBROCK, lambda: {"init_x": ramp(100_000), "constraints": ["x[1:]**2 + x[:-1]**2 <= 1"]}
    ),
    "a Jacobian of 100,000 x 100,000": case("/jacobian", "sin(x)", lambda: {"at": ramp(100_000)}),
    "a Jacobian of 1,400 x 1,400": case("/jacobian", "cumsum(x)*sum(sin(x))", lambda: {"at": ramp(1400)}),
    "a Jacobian of 1,400 corners": case("/jacobian", "abs(x)", lambda: {"at": [0] * 1400}),
    "a `central` Jacobian of 1,400": case("/jacobian", "cumsum(x**2)", lambda: {"at": ramp(1400), **CENTRAL}),
    "a Jacobian of 900,000 rows": case("/jacobian", "a*exp(t)", lambda: {"at": 1, "data": {"t": ramp(900_000)}}),
    "a Jacobian of 900,000 columns": case("/jacobian", "[sum(x), norm(x)]", lambda: {"at": ramp(900_000)}),
    "a Jacobian of 13,000 listed terms": case("/jacobian", f"[{LONG.replace('+', ',')}]", lambda: {"at": 1}),
    "a printed Jacobian of 1,400 names": case(
        "/jacobian", f"[{chain(1400).replace('+', ',')}]", lambda: {"at": named(1400), "include": ["formulas"]}
    ),
    "a fit of a million rows": fit(DECAY, 10**6, lambda: {"include": ["residuals", "profile"]}),
    "a fit of 30 waves to a million rows": fit(terms("a#*sin(w#*t+p#)", 30), 10**6),
    "a fit of 5,000 decays": fit(terms("a#*exp(-k#*t)", 5000), 20_000),
    "a fit of 1,400 linear parameters": fit(terms("a#*sin(#*t)", 1400), 100_000),
    "a fit of 190 nested calls": fit("y = " + NESTED.replace("x*", "k*").replace("x", "t"), 100_000),
    "a fit of a million parameters": fit("y = sum(w)*t", 1000, lambda: {"start": {"w": ramp(10**6)}}),
    "a fit with a parameter for each of 500,000 rows": fit("y = w*t", 500_000, lambda: {"start": {"w": ramp(500_000)}}),
    "a fit's profile of 60 parameters": fit(terms("a#*exp(-k#*t)", 30), 500, lambda: {"include": ["profile"]}),
    "a Huber fit of a million rows": fit(DECAY, 10**6, lambda: {"loss": "huber"}),
    "a likelihood fit of a million rows": (
        "/fit",
        lambda: {"log_likelihood": "-log(s) - ((y - a*exp(-k*t))/s)^2/2", "data": decay(10**6)},
    ),
    "a fit of 150,000 groups": grouped(150_000, 4),
    "a fit of 10,000 groups": grouped(10_000, 60),
    "a fit of 10,000 groups of one row": grouped(10_000, 1),
    "a fit's profile of 10,000 groups": grouped(10_000, 10, include=["profile"]),
    "a joint fit of 10,000 groups": grouped(10_000, 10, shared=["k"]),
    "a joint fit of 600 groups": grouped(600, 1000, shared=["k"]),
    "a fit of 10 waves to 100,000 rows": fit(terms("a#*sin(w#*t+p#)", 10), 100_000),
    "a fit of 300 decays": fit(terms("a#*exp(-k#*t)", 300), 2000),
    "a fit of 1,400 parameters to 1,500 rows": fit(terms("a#*sin(#*t)", 1400), 1500),
    "a fit with 1,000 `derived`": fit(DECAY, 20, lambda: {"derived": named(1000, "+".join(["sin(a*k)"] * 20))}),
    "a fit of 5,000 groups, each predicting 100,000 rows": grouped(5000, 10, predict={"t": [1] * 100_000}),
    "a fit that predicts 2 million rows": fit(DECAY, 20, lambda: {"predict": {"t": ramp(2 * 10**6)}}),
    "a fit with 500,000 `derived`": fit(DECAY, 20, lambda: {"derived": named(500_000, "a*k")}),
    "a fit to 350,000 records": fit(DECAY, 0, lambda: {"data": [{"t": t, "y": t} for t in ramp(350_000)]}),
    "a fit to 500,000 records with no key in common": fit(
        DECAY, 0, lambda: {"data": [{name: 1} for name in named(500_000)]}
    ),
    "a form of 8 million rows": upload(b"t,y\n", b"1,2\n"),
    "a form of a million rows": upload(b"t,y\n", b"1.5,2.25\n2.5,1.25\n3.5,1.05\n", 9 * 10**6),
    "a form of 33 million columns": upload(b"t,y", b","),
    "a form of 33 million blank lines": upload(b"t,y", b"\n"),
    "a form of 33 million spaces": upload(b"t y\n1", b" "),
    "a form of 33 million quotes": upload(b"t,y\n", b'"'),
    "a form of 33 MB in Windows-1252": upload(b"t,y\n1,", b"\x80"),
    "a form of 20,000 columns of 500 rows": upload(
        ",".join(["t", "y", *named(19_998)]).encode() + b"\n", b"12," * 19_999 + b"1\n", 30 * 10**6
    ),
    "a form of near boundaries": upload(b"", b"\r\n--b-x"),
    "a form of tiny JSON lists": upload(b"[", b"[1],"),
    "a form of 500,000 parts": ("/fit", lambda: part("include", b"a") * 500_000 + form()),
}
