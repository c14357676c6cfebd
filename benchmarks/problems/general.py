"""Problems of the kinds that callers bring: likelihoods, robust fits, costs, awkward units and bounds.

"HS" numbers are from Hock and Schittkowski, Test Examples for Nonlinear Programming Codes (1981).
"""

import numpy as np

from benchmarks.problems.problem import Problem

# The legacy generator's stream is frozen across NumPy versions, and the minima below depend on it.
_random = np.random.RandomState(7)
T = np.linspace(0, 10, 40).round(3)
LINE = {"t": T, "y": (1.5 + 0.8 * T + _random.standard_t(2, 40)).round(3)}
DECAY = {"t": T, "y": (5 * np.exp(-0.4 * T) + 0.1 * _random.standard_t(2, 40)).round(3)}
FEATURES = _random.normal(size=(60, 4)).round(2)
RESPONSE = (FEATURES @ [1.5, 0, -2, 0] + _random.logistic(size=60)).round(3)
COUNTS = {"t": T, "y": _random.poisson(np.exp(0.5 + 0.2 * T))}
LIFETIMES = {"t": (900 * _random.weibull(1.6, 50)).round(1)}
MASSES = {"y": _random.normal(5000, 0.02, 30).round(4)}
TWO_GROUPS = {"y": np.concatenate([_random.normal(-1, 0.6, 40), _random.normal(2.5, 1, 60)]).round(3)}
TOWNS = {"u": _random.uniform(0, 100, 12).round(1), "v": _random.uniform(0, 100, 12).round(1)}
FLAT_LINE = {"a": 0, "b": 0}
ROSENBROCK = "100*(y - x**2)**2 + (1 - x)**2"

# fmt: off
LIKELIHOODS = [
    Problem("logistic regression", "z = X @ w + b; sum(log(1 + exp(z)) - y*z)", {"w": [0]*4, "b": 0},
            (19.16016573,), {"X": FEATURES, "y": (RESPONSE > 0).astype(int)}),
    Problem("Poisson regression", "z = a + b*t; sum(exp(z) - y*z)", FLAT_LINE, (-175.4237972,), COUNTS),
    Problem("Weibull likelihood", "sum((t/scale)**k - k*log(t/scale) - log(k/t))", {"k": 1, "scale": 50},
            (377.8802061,), LIFETIMES),
    Problem("normal likelihood, far start", "sum(log(s) + (y - m)**2/(2*s**2))", {"m": 0, "s": 1},
            (-104.0266376,), MASSES),
    Problem("Student regression", "sum(log(s) + 2*log1p(((y - a - b*t)/s)**2/3))", FLAT_LINE | {"s": 1},
            (26.14082476,), LINE),
    Problem("Gumbel likelihood", "z = (t - m)/s; sum(log(s) + z + exp(-z))", {"m": 100, "s": 100},
            (379.1272283,), LIFETIMES),
    Problem("normal mixture",
            "-sum(log(p*exp(-((y - m)/s)**2/2)/s + (1 - p)*exp(-((y - n)/r)**2/2)/r))",
            {"p": 0.5, "m": -2, "s": 1, "n": 2, "r": 1}, (96.95803702,), TWO_GROUPS,
            {"p": (0, 1), "s": (0.1, None), "r": (0.1, None)}),
]
ROBUST_FITS = [
    Problem("Huber line", "r = abs(y - a - b*t); sum(where(r < 1, r**2/2, r - 0.5))", FLAT_LINE,
            (23.01777664,), LINE),
    Problem("quantile line", "r = y - a - b*t; sum(maximum(0.9*r, -0.1*r))", FLAT_LINE, (8.814191259,), LINE),
    Problem("L1 line", "sum(abs(y - a - b*t))", FLAT_LINE, (38.30757215,), LINE),
    Problem("L1 decay", "sum(abs(y - a*exp(-b*t)))", {"a": 1, "b": 1}, (4.235179669,), DECAY),
    Problem("minimax parabola", "max(abs(exp(t) - a - b*t - c*t**2))", FLAT_LINE | {"c": 0},
            (0.008749405065,), {"t": T/10}),
    Problem("lasso", "sum((y - X @ w)**2)/2 + 25*sum(abs(w))", {"w": [0]*4},
            (199.8172995,), {"X": FEATURES, "y": RESPONSE}),
    Problem("support vector machine", "sum(maximum(0, 1 - y*(X @ w + b))) + sum(w**2)/2",
            {"w": [0]*4, "b": 0}, (21.78368765,), {"X": FEATURES, "y": np.sign(RESPONSE)}),
]
COSTS = [
    Problem("depot location", "sum(hypot(x - u, y - v))", {"x": 0, "y": 0}, (514.0268562,), TOWNS),
    Problem("smallest enclosing circle", "max(hypot(x - u, y - v))", {"x": 0, "y": 0}, (63.59402488,), TOWNS),
    # It falls without limit beyond its poles, which a solver must therefore not jump.
    Problem("gravel box", "40/(l*w*h) + 40*w*h + 20*l*h + 10*l*w", {"l": 5, "w": 5, "h": 5}, (100,)),
    Problem("order quantity", "2.4e6*75/q + 0.003*q/2", {"q": 10}, ((2*2.4e6*75*0.003)**0.5,)),
    Problem("entropy with prices", "sum(p*log(p) + c*p)", {"p": [1]*4},
            (-np.exp(-1 - np.array([0, 1, 4, 9])).sum(),), {"c": [0, 1, 4, 9]}),
]
AWKWARD_UNITS = [
    Problem("Morse bond in SI units", "7.6e-19*((1 - exp(-1.9e10*(r - 7.4e-11)))**2 - 1)", {"r": 2e-10},
            (-7.6e-19,)),
    Problem("function times 1e-12", f"1e-12*(1 + {ROSENBROCK})", {"x": -1.2, "y": 1}, (1e-12,)),
    Problem("function times 1e12", f"1e12*(1 + {ROSENBROCK})", {"x": -1.2, "y": 1}, (1e12,)),
    Problem("variables 1e16 apart", f"x = a*1e8; y = b/1e8; 1 + {ROSENBROCK}", {"a": -1.2e-8, "b": 1e8},
            (1,)),
    Problem("decay fit from a plateau", "sum((y - a*exp(-b*1000*t))**2)", {"a": 1, "b": 1},
            (1.121787641,), DECAY),
]
BOUNDED = [
    Problem("HS 1", ROSENBROCK, {"x": -2, "y": 1}, (0,), bounds={"y": (-1.5, None)}),
    Problem("HS 3", "y + 1e-5*(y - x)**2", {"x": 10, "y": 1}, (0,), bounds={"y": (0, None)}),
    Problem("HS 5", "sin(x + y) + (x - y)**2 - 1.5*x + 2.5*y + 1", {"x": 0, "y": 0},
            (-3**0.5/2 - np.pi/3,), bounds={"x": (-1.5, 4), "y": (-3, 3)}),
    Problem("HS 38",
            "100*(x[1] - x[0]**2)**2 + (1 - x[0])**2 + 90*(x[3] - x[2]**2)**2 + (1 - x[2])**2"
            " + 10.1*((x[1] - 1)**2 + (x[3] - 1)**2) + 19.8*(x[1] - 1)*(x[3] - 1)",
            {"x": [-3, -1, -3, -1]}, (0,), bounds={"x": (-10, 10)}),
    # The published start, all twos, lies outside the first bound and is moved onto it.
    Problem("HS 45", "2 - x1*x2*x3*x4*x5/120", {f"x{i}": min(i, 2) for i in range(1, 6)}, (1,),
            bounds={f"x{i}": (0, i) for i in range(1, 6)}),
    Problem("non-negative least squares", "sum((y - X @ w)**2)", {"w": [1]*4},
            (478.4004817,), {"X": FEATURES, "y": RESPONSE}, {"w": (0, None)}),
    Problem("square root at its bound", "sqrt(x) + (x + y - 1)**2 + (y - 2)**2", {"x": 3, "y": 0}, (0.5,),
            bounds={"x": (0, None)}),
]
# fmt: on
PROBLEMS = LIKELIHOODS + ROBUST_FITS + COSTS + AWKWARD_UNITS + BOUNDED
