"""The 35 sums of squares of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981), from near and far starts.

Each lists its global minimum first, then local minima. The paper counts two that lie at infinity (Bard,
Kowalik-Osborne). Those that it lacks (Kowalik-Osborne, trigonometric) have a positive definite Hessian.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.problems import mgh_data
from benchmarks.problems.problem import Problem


def _squares(name: str, text: str, start: Any, minima: tuple[float, ...] = (0,), **data: Any) -> Problem:
    """`text` holds any definitions, then the residuals with `|` between them. `start` is the vector x."""
    definitions, separator, last = text.rpartition("; ")
    prefix, residuals = definitions + separator, last.split(" | ")
    point = {"x": np.array(start, float)}
    problem = Problem(name, "", point, minima, data, residuals=f"{prefix}({', '.join(residuals)},)")
    samples = problem.in_numpy(problem.residuals)(problem.flat_start())
    terms = (
        f"sum(({residual})**2)" if np.ndim(sample) else f"({residual})**2"
        for residual, sample in zip(residuals, samples, strict=True)
    )
    return replace(problem, function=prefix + " + ".join(terms))


def _one_to(last: int) -> np.ndarray:
    return np.arange(1.0, last + 1)


def _band(below: int, above: int) -> np.ndarray:
    """Ones beside the diagonal of a 10 x 10 matrix, and zeros on it."""
    return sum(np.eye(10, k=offset) for offset in range(-below, above + 1) if offset)


def _chebyquad(size: int) -> str:
    recurrence = "".join(f"T{i} = 2*T1*T{i - 1} - T{i - 2}; " for i in range(2, size + 1))
    residuals = (f"mean(T{i})" + ("" if i % 2 else f" + 1/{i * i - 1}") for i in range(1, size + 1))
    return f"T0 = 1; T1 = 2*x - 1; {recurrence}{' | '.join(residuals)}"


GRID = _one_to(10) / 11
WATSON_POWERS = np.vander(_one_to(29) / 29, 9, increasing=True)

# fmt: off
USUAL_STARTS = (
    _squares("Rosenbrock", "10*(x[1] - x[0]**2) | 1 - x[0]", [-1.2, 1]),
    _squares("Freudenstein-Roth",
             "x[0] - 13 + ((5 - x[1])*x[1] - 2)*x[1] | x[0] - 29 + ((x[1] + 1)*x[1] - 14)*x[1]",
             [0.5, -2], (0, 48.98425368)),
    _squares("Powell badly scaled", "1e4*x[0]*x[1] - 1 | exp(-x[0]) + exp(-x[1]) - 1.0001", [0, 1]),
    _squares("Brown badly scaled", "x[0] - 1e6 | x[1] - 2e-6 | x[0]*x[1] - 2", [1, 1]),
    _squares("Beale", "1.5 - x[0]*(1 - x[1]) | 2.25 - x[0]*(1 - x[1]**2) | 2.625 - x[0]*(1 - x[1]**3)",
             [1, 1]),
    _squares("Jennrich-Sampson", "2 + 2*i - exp(i*x[0]) - exp(i*x[1])", [0.3, 0.4], (124.3621824,),
             i=_one_to(10)),
    _squares("helical valley",
             "turn = atan(x[1]/x[0])/(2*pi) + where(x[0] < 0, 0.5, 0); "
             "10*(x[2] - 10*turn) | 10*(sqrt(x[0]**2 + x[1]**2) - 1) | x[2]", [-1, 0, 0]),
    _squares("Bard", "y - x[0] - u/((16 - u)*x[1] + w*x[2])", [1, 1, 1], (8.214877307e-3, 17.42869333),
             y=mgh_data.BARD, u=_one_to(15), w=np.minimum(_one_to(15), 16 - _one_to(15))),
    _squares("Gaussian", "x[0]*exp(-x[1]*(t - x[2])**2/2) - y", [0.4, 1, 0], (1.127932770e-8,),
             y=mgh_data.GAUSSIAN, t=(8 - _one_to(15))/2),
    _squares("Meyer", "x[0]*exp(x[1]/(t + x[2])) - y", [0.02, 4000, 250], (87.94585517,),
             y=mgh_data.MEYER, t=45 + 5*_one_to(16)),
    _squares("Gulf", "y = 25 + (-50*log(t))**(2/3); exp(-abs(y - x[1])**x[2]/x[0]) - t", [5, 2.5, 0.15],
             t=_one_to(99)/100),
    _squares("Box", "exp(-t*x[0]) - exp(-t*x[1]) - x[2]*(exp(-t) - exp(-10*t))", [0, 10, 20],
             t=_one_to(10)/10),
    _squares("Powell singular",
             "x[0] + 10*x[1] | sqrt(5)*(x[2] - x[3]) | (x[1] - 2*x[2])**2 | sqrt(10)*(x[0] - x[3])**2",
             [3, -1, 0, 1]),
    _squares("Wood",
             "10*(x[1] - x[0]**2) | 1 - x[0] | sqrt(90)*(x[3] - x[2]**2) | 1 - x[2]"
             " | sqrt(10)*(x[1] + x[3] - 2) | (x[1] - x[3])/sqrt(10)", [-3, -1, -3, -1]),
    _squares("Kowalik-Osborne", "y - x[0]*u*(u + x[1])/(u*(u + x[2]) + x[3])", [0.25, 0.39, 0.415, 0.39],
             (3.075056038e-4, 4.236746265e-4, 1.027343049e-3), y=mgh_data.KOWALIK_Y, u=mgh_data.KOWALIK_U),
    _squares("Brown-Dennis", "(x[0] + t*x[1] - exp(t))**2 + (x[2] + x[3]*sin(t) - cos(t))**2",
             [25, 5, -5, -1], (85822.20163,), t=_one_to(20)/5),
    _squares("Osborne 1", "y - x[0] - x[1]*exp(-t*x[3]) - x[2]*exp(-t*x[4])", [0.5, 1.5, -1, 0.01, 0.02],
             (5.464894697e-5,), y=mgh_data.OSBORNE_1, t=10*np.arange(33)),
    _squares("Biggs EXP6",
             "y = exp(-t) - 5*exp(-10*t) + 3*exp(-4*t); "
             "x[2]*exp(-t*x[0]) - x[3]*exp(-t*x[1]) + x[5]*exp(-t*x[4]) - y",
             [1, 2, 1, 1, 1, 1], (0, 5.655649925e-3), t=_one_to(13)/10),
    _squares("Osborne 2",
             "y - x[0]*exp(-t*x[4]) - x[1]*exp(-x[5]*(t - x[8])**2) - x[2]*exp(-x[6]*(t - x[9])**2)"
             " - x[3]*exp(-x[7]*(t - x[10])**2)", [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5],
             (4.013773629e-2,), y=mgh_data.OSBORNE_2, t=np.arange(65)/10),
    _squares("Watson", "D @ x[1:] - (P @ x)**2 - 1 | x[0] | x[1] - x[0]**2 - 1", [0]*9, (1.399760138e-6,),
             P=WATSON_POWERS, D=WATSON_POWERS[:, :-1]*_one_to(8)),
    _squares("extended Rosenbrock", "10*(x[1::2] - x[::2]**2) | 1 - x[::2]", [-1.2, 1]*5),
    _squares("extended Powell",
             "x[::4] + 10*x[1::4] | sqrt(5)*(x[2::4] - x[3::4]) | (x[1::4] - 2*x[2::4])**2"
             " | sqrt(10)*(x[::4] - x[3::4])**2", [3, -1, 0, 1]*3),
    _squares("penalty 1", "sqrt(1e-5)*(x - 1) | sum(x**2) - 0.25", _one_to(10), (7.087651467e-5,)),
    _squares("penalty 2",
             "g = exp(x/10); y = exp(i/10); x[0] - 0.2 | sqrt(1e-5)*(g[1:] + g[:-1] - y[1:] - y[:-1])"
             " | sqrt(1e-5)*(g[1:] - exp(-0.1)) | sum((11 - i)*x**2) - 1",
             [0.5]*10, (2.936605375e-4,), i=_one_to(10)),
    _squares("variably dimensioned", "s = sum(i*(x - 1)); x - 1 | s | s**2", 1 - _one_to(10)/10,
             i=_one_to(10)),
    _squares("trigonometric", "10 - sum(cos(x)) + i*(1 - cos(x)) - sin(x)", [0.1]*10,
             (0, 4.473565813e-7, 2.795056122e-5, 4.218633888e-5, 8.788225218e-4), i=_one_to(10)),
    _squares("Brown almost linear", "x[:-1] + sum(x) - 11 | prod(x) - 1", [0.5]*10, (0, 1)),
    _squares("discrete boundary value", "2*x - B @ x + (x + t + 1)**3/242", GRID*(GRID - 1),
             B=_band(1, 1), t=GRID),
    _squares("discrete integral equation", "x + (K @ (x + t + 1)**3)/22", GRID*(GRID - 1),
             K=np.minimum.outer(GRID, GRID)*(1 - np.maximum.outer(GRID, GRID)), t=GRID),
    _squares("Broyden tridiagonal", "(3 - 2*x)*x - B @ x + 1", [-1]*10, B=_band(1, 0) + 2*_band(0, 1)),
    _squares("Broyden banded", "x*(2 + 5*x**2) + 1 - B @ (x + x**2)", [-1]*10, B=_band(5, 1)),
    _squares("linear, full rank", "A @ x - 1", [1]*10, (10,), A=np.eye(20, 10) - 0.1),
    _squares("linear, rank 1", "i*dot(j, x) - 1", [1]*10, (380/82,), i=_one_to(20), j=_one_to(10)),
    _squares("linear, rank 1 with zeros", "i*dot(j, x[1:-1]) - 1", [1]*10, (454/74,),
             i=np.arange(20) % 19, j=_one_to(8) + 1),
    _squares("Chebyquad", _chebyquad(8), _one_to(8)/9, (3.516873726e-3,)),
)
# fmt: on


def _from_three_starts(problem: Problem) -> Iterator[Problem]:
    yield problem
    usual = problem.flat_start()
    for factor in 10, 100:
        # A start at the origin cannot be scaled, so the factor itself is used.
        start = factor * (usual if usual.any() else usual + 1)
        with np.errstate(all="ignore"):
            overflows = not np.isfinite(problem.in_numpy(problem.function)(start))
        if not overflows:
            yield replace(problem, name=f"{problem.name} from {factor} x0", start={"x": start})


PROBLEMS = [scaled for problem in USUAL_STARTS for scaled in _from_three_starts(problem)]
