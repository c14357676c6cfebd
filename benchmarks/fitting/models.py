"""Laboratory models with random parameters, in random units, and with noise.

Each is written for a predictor of about 0 to 1 and a response of about 1. A parameter's entry gives the range of its
value there and its unit, as a formula of X and Y, the random units of the predictor and the response.
"""

import functools
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numexpr
import numpy as np
from scipy import optimize, special

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "log10", "sqrt", "sin", "cos", "tanh", "arctan", "pi")}
FUNCTIONS |= {"where": np.where, "abs": np.abs, "maximum": np.maximum, "minimum": np.minimum, "cosh": np.cosh}
FUNCTIONS |= {"erf": special.erf, "erfc": special.erfc, "voigt": special.voigt_profile, "gamma": special.gamma}

# name: (formula, predictor, "parameter low high unit; ..."). The predictor is "even", "log" (three decades),
# "offset" (far from 0, by O), "dense" (the same with more rows), or a range in fixed units.
MODELS: dict[str, tuple[str, Any, str]] = {
    "decay": ("a*exp(-k*x) + c", "even", "a .5 2 Y; k 1 10 1/X; c -1 1 Y"),
    "growth in years": ("a*exp(k*(x - 2000)) + c", (1950, 2025), "a .5 2 Y; k .02 .08 1; c 0 1 Y"),
    "two decays": ("a*exp(-x/t) + b*exp(-x/u) + c", "even", "a .5 2 Y; t .02 .06 X; b .5 2 Y; u .2 .5 X; c 0 1 Y"),
    "three decays": (
        "a*exp(-k*x) + b*exp(-l*x) + c*exp(-m*x)",
        "log",
        "a .5 2 Y; k 150 300 1/X; b .5 2 Y; l 15 30 1/X; c .5 2 Y; m 1 3 1/X",
    ),
    "stretched decay": ("a*exp(-(x/t)**b) + c", "log", "a .5 2 Y; t .03 .2 X; b .4 1.5 1; c 0 1 Y"),
    "Michaelis-Menten": ("V*x/(K + x)", "log", "V .5 2 Y; K .01 .3 X"),
    "two sites": ("A*x/(K + x) + B*x/(L + x)", "log", "A .5 2 Y; K .002 .006 X; B .5 2 Y; L .1 .3 X"),
    "Hill": ("b + (t - b)/(1 + (K/x)**n)", "log", "b 0 .3 Y; t 1 2 Y; K .01 .1 X; n .7 4 1"),
    "log dose": ("b + (t - b)/(1 + 10**((m - x)*h))", (-10, -3), "b 0 .3 Y; t 1 2 Y; m -8 -5 1; h .6 2 1"),
    "tight binding": (
        "A*((P + x + K) - sqrt((P + x + K)**2 - 4*P*x))/(2*P)",
        "even",
        "A .5 2 Y; P .1 .4 X; K .02 .08 X",
    ),
    "Gompertz": ("A*exp(-exp(-k*(x - m)))", "offset", "A .5 2 Y; k 5 20 1/X; m .2 .6 O"),
    "Richards": ("A/(1 + v*exp(-k*(x - m)))**(1/v)", "even", "A .5 2 Y; v .4 3 1; k 10 25 1/X; m .3 .6 X"),
    "double logistic": (
        "c + a/(1 + exp(-(x - m)/s)) - b/(1 + exp(-(x - n)/u))",
        "dense",
        "c 0 1 Y; a 1 2 Y; m .2 .35 O; s .015 .04 X; b .7 2 Y; n .6 .8 O; u .015 .04 X",
    ),
    "Weibull": ("A*(1 - exp(-(x/l)**k))", "even", "A .5 2 Y; l .2 .6 X; k 1 5 1"),
    "power law": ("a*x**b + c", "log", "a .5 2 Y/X**b; b .2 2.5 1; c 0 1 Y"),
    "cut-off power": ("a*x**(-b)*exp(-x/c)", (1, 300), "a .5 2 Y; b .2 .8 1; c 30 100 1"),
    "Arrhenius": ("A*exp(-E/(1.380649e-23*x))", (280, 400), "A .5 2 Y; E 3e-20 1.5e-19 1"),
    "Vogel-Fulcher": ("exp(A + B/(x - T))", (300, 420), "A -8 -2 1; B 400 900 1; T 120 200 1"),
    "Planck": ("A/x**5/(exp(6.626e-34*2.998e8/(x*1.381e-23*T)) - 1)", (3e-7, 3e-6), "A .5 2 Y; T 2500 7000 1"),
    "Steinhart-Hart": ("1/(a + b*log(x) + c*log(x)**3)", (500, 1e5), "a 1e-3 1.4e-3 1; b 2e-4 3e-4 1; c 1e-7 9e-7 1"),
    "Lorentzian": (
        "a/(1 + ((x - m)/w)**2) + b + c*x",
        "dense",
        "a .5 2 Y; m .2 .8 O; w .01 .1 X; b 0 1 Y; c -.3 .3 Y/X",
    ),
    "narrow peak": ("a*exp(-(x - m)**2/(2*s**2)) + c", "dense", "a -2 -.5 Y; m .1 .9 O; s .006 .02 X; c 2 3 Y"),
    "three Gaussians": (
        "a*exp(-((x - m)/s)**2) + b*exp(-((x - n)/u)**2) + c*exp(-((x - p)/v)**2) + d",
        "dense",
        "a .5 2 Y; m .15 .3 O; s .02 .07 X; b .5 2 Y; n .42 .55 O; u .02 .07 X; "
        "c .5 2 Y; p .67 .85 O; v .02 .07 X; d 0 1 Y",
    ),
    "three Lorentzians": (
        "a*s**2/(s**2 + (x - m)**2) + b*u**2/(u**2 + (x - n)**2) + c*v**2/(v**2 + (x - p)**2)",
        "dense",
        "a .5 2 Y; s .01 .05 X; m .2 .35 O; b .5 2 Y; u .01 .05 X; n .45 .55 O; c .5 2 Y; v .01 .05 X; p .62 .8 O",
    ),
    "Voigt": ("a*voigt(x - m, s, g) + c", "dense", "a .1 .3 Y*X; m .3 .7 O; s .02 .05 X; g .02 .05 X; c 0 1 Y"),
    "tailed peak": (
        "a*exp(s**2/(2*t**2) - (x - m)/t)*erfc((s/t - (x - m)/s)/sqrt(2))",
        "dense",
        "a .5 2 Y; s .02 .05 X; t .05 .15 X; m .2 .4 O",
    ),
    "log-normal": ("a/x*exp(-(log(x) - m)**2/(2*s**2))", (0.5, 60), "a .5 2 Y; m 1.5 3 1; s .2 .7 1"),
    "Fano": (
        "a*(q + (x - m)/g)**2/(1 + ((x - m)/g)**2) + c",
        "dense",
        "a .3 1 Y; q .5 3 1; m .3 .7 O; g .02 .08 X; c 0 1 Y",
    ),
    "sine": ("a*sin(2*pi*f*x + p) + c", "dense", "a .5 2 Y; f 1 40 1/X; p -3 3 1; c -1 1 Y"),
    "period": ("a*cos(2*pi*(x - m)/T) + b*x + c", "dense", "a .5 2 Y; m 0 .1 O; T .04 .4 X; b -1 1 Y/X; c 0 1 Y"),
    "two tones": (
        "a*sin(w*x + p) + b*sin(v*x + q)",
        "dense even",
        "a 1 2 Y; w 10 60 1/X; p -3 3 1; b .3 1 Y; v 70 200 1/X; q -3 3 1",
    ),
    "ring-down": ("a*exp(-g*x)*sin(w*x + p) + c", "dense even", "a .5 2 Y; g 1 6 1/X; w 15 150 1/X; p -3 3 1; c 0 1 Y"),
    "chirp": ("a*sin(w*x + b*x**2 + p)", "dense even", "a .5 2 Y; w 10 40 1/X; b 5 30 1/X**2; p -3 3 1"),
    "Rabi": ("a*sin(w*x/2)**2*exp(-x/t) + c", "dense even", "a .5 2 Y; w 15 90 1/X; t .5 2 X; c 0 1 Y"),
    "slit": ("a*(sin(b*(x - m))/(b*(x - m)))**2 + c", "dense", "a .5 2 Y; b 15 50 1/X; m .4 .6 O; c 0 .2 Y"),
    "step response": (
        "K*(1 - exp(-z*w*x)*(cos(w*sqrt(1 - z**2)*x) + z/sqrt(1 - z**2)*sin(w*sqrt(1 - z**2)*x)))",
        "even",
        "K .5 2 Y; z .1 .6 1; w 12 35 1/X",
    ),
    "dead time": ("c + K*(1 - exp(-maximum(x - d, 0)/t))", "even", "c 0 1 Y; K .5 2 Y; d .1 .4 X; t .08 .3 X"),
    "plateau": ("minimum(a + b*x, c)", "even", "a 0 .3 Y; b 2 3 Y/X; c 1 1.5 Y"),
    "hinge": ("a + b*x + c*abs(x - m)", "offset", "a 0 1 Y; b -1 1 Y/X; c .5 2 Y/X; m .25 .75 O"),
    "critical": ("a*maximum(1 - x/T, 0)**b", "even", "a .5 2 Y; T .6 .9 X; b 1.1 2 1"),
    "edge": ("a + b*tanh((x - m)/w)", "offset", "a -1 1 Y; b .5 2 Y; m .2 .8 O; w .03 .2 X"),
    "low pass": ("g/sqrt(1 + (x/f)**(2*n))", "log", "g .5 2 Y; f .01 .1 X; n 1 4 1"),
    "Carreau": ("i + (z - i)*(1 + (l*x)**2)**((n - 1)/2)", "log", "i 0 .1 Y; z 1 2 Y; l 30 150 1/X; n .2 .6 1"),
    "diffusion": ("g/(1 + x/t)/sqrt(1 + x/(25*t)) + c", "log", "g .5 2 Y; t .01 .1 X; c 0 1 Y"),
    "Bateman": ("A*(exp(-k*(x - d)) - exp(-l*(x - d)))", (0.5, 24), "A .5 2 Y; k .08 .25 1; l .8 2 1; d .1 .4 1"),
    "gamma variate": ("A*x**a*exp(-x/b)", "even", "A 5 20 Y/X**a; a 1 3 1; b .05 .15 X"),
    "Lennard-Jones": ("4*E*((s/x)**12 - (s/x)**6) + c", (3.2e-10, 8e-10), "E .5 2 Y; s 3.2e-10 3.6e-10 1; c 0 1 Y"),
    "equation of state": (
        "E + B*x/P*((V/x)**P/(P - 1) + 1) - B*V/(P - 1)",
        (30, 52),
        "E -12 -8 1; B .4 .9 1; P 3.5 5.5 1; V 38 43 1",
    ),
    "Pade": ("(a + b*x)/(1 + c*x + d*x**2)", "even", "a .5 2 Y; b 3 9 Y/X; c -3 1 1/X; d 6 15 1/X**2"),
    "five peaks": (
        " + ".join(f"a{k}*exp(-(x - m{k})**2/(2*s{k}**2))" for k in range(5)) + " + b + c*x",
        "dense",
        "; ".join(f"a{k} .3 2 Y; m{k} {0.12 + 0.17 * k} {0.18 + 0.17 * k} O; s{k} .012 .04 X" for k in range(5))
        + "; b 0 1 Y; c -.2 .2 Y/X",
    ),
    "shoulder": (
        "a*exp(-((x - m)/s)**2) + b/(1 + ((x - n)/u)**2) + c*exp(-k*x)",
        "dense even",
        "a 1 2 Y; m .4 .45 X; s .04 .08 X; b .2 .6 Y; n .5 .56 X; u .02 .05 X; c .5 2 Y; k 1 4 1/X",
    ),
    "doublet": (
        "a/(1 + ((x - m)/w)**2) + r*a/(1 + ((x - m - d)/w)**2) + c",
        "dense",
        "a .5 2 Y; m .3 .5 O; w .01 .04 X; r .4 .7 1; d .06 .25 X; c 0 1 Y",
    ),
    "skewed peak": (
        "a*exp(-(x - m)**2/(2*s**2))*(1 + erf(g*(x - m)/(s*sqrt(2))))",
        "dense",
        "a .5 2 Y; m .2 .4 O; s .08 .2 X; g 2 6 1",
    ),
    "Pearson VII": ("a*(1 + ((x - m)/w)**2*(2**(1/n) - 1))**(-n)", "dense", "a .5 2 Y; m .3 .7 O; w .02 .1 X; n 1 3 1"),
    "two ring-downs": (
        "a*exp(-g*x)*cos(w*x + p) + b*exp(-h*x)*cos(v*x + q)",
        "dense even",
        "a 1 2 Y; g 1 4 1/X; w 30 80 1/X; p -3 3 1; b .4 1 Y; h 1 4 1/X; v 95 160 1/X; q -3 3 1",
    ),
    "wave packet": (
        "a*exp(-((x - m)/s)**2)*cos(k*(x - m) + p) + c",
        "dense",
        "a .5 2 Y; m .35 .65 O; s .08 .2 X; k 50 200 1/X; p -3 3 1; c 0 1 Y",
    ),
    "etalon": ("a/(1 + F*sin(pi*(x - m)/T)**2)", "dense", "a .5 2 Y; F 3 30 1; m .05 .1 O; T .12 .3 X"),
    "seasons": (
        "a + b*(x - 1990)**2 + c*sin(2*pi*x/T + p)",
        (1990, 2000),
        "a 1 2 Y; b .002 .01 Y; c .2 .5 Y; T 1.5 4 1; p -3 3 1",
    ),
    "two steps": (
        "c + a/(1 + (K/x)**n) + b/(1 + (L/x)**m)",
        "log",
        "c 0 1 Y; a .5 2 Y; K .004 .01 X; n 2 4 1; b .5 2 Y; L .1 .3 X; m 2 4 1",
    ),
    "hormesis": (
        "c + (d - c + f*x)/(1 + exp(b*(log(x) - log(E))))",
        (0.1, 30),
        "c 0 .2 Y; d 1 2 Y; f .3 .8 Y; b 2 4 1; E 2 6 1",
    ),
    "melting": (
        "(a + b*x + (c + d*x)*exp(H/8.314*(1/T - 1/x)))/(1 + exp(H/8.314*(1/T - 1/x)))",
        (290, 360),
        "a 1 2 Y; b -.002 0 Y; c 3 4 Y; d 0 .002 Y; H 2e5 5e5 1; T 315 335 1",
    ),
    "lag phase": (
        "a + m*(x + log(exp(-m*x) + exp(-h) - exp(-m*x - h))/m)"
        " - log(1 + (exp(m*x + log(exp(-m*x) + exp(-h) - exp(-m*x - h))) - 1)/exp(b - a))",
        "even",
        "a 3 6 1; m 20 35 1/X; h 2 5 1; b 15 20 1",
    ),
    "adoption": (
        "m*(p + q)**2/p*exp(-(p + q)*x)/(1 + q/p*exp(-(p + q)*x))**2",
        "even",
        "m .5 2 Y*X; p .1 .6 1/X; q 5 12 1/X",
    ),
    "mortality": (
        "log(a + b*c**x + d*exp(-k*x))",
        (0, 95),
        "a 2e-4 8e-4 1; b 1e-5 5e-5 1; c 1.08 1.12 1; d .005 .03 1; k .3 .6 1",
    ),
    "yield curve": (
        "a + b*(1 - exp(-x/t))/(x/t) + c*((1 - exp(-x/t))/(x/t) - exp(-x/t))",
        "log",
        "a 3 5 Y; b -3 -1 Y; c 2 5 Y; t .03 .15 X",
    ),
    "tyre": (
        "D*sin(C*arctan(B*x - E*(B*x - arctan(B*x))))",
        "even",
        "D .5 2 Y; C 1.5 1.9 1; B 6 12 1/X; E -1 .3 1",
    ),
    "BET": ("V*C*x/((P - x)*(1 + (C - 1)*x/P))", "even", "V .5 2 Y; C 10 100 1; P 1.1 1.5 X"),
    "Varshni": ("E - a*x**2/(x + b)", (10, 400), "E 1 3 Y; a 3e-4 9e-4 Y; b 150 600 1"),
    "Einstein": ("g*x + A*(T/x)**2*exp(T/x)/(exp(T/x) - 1)**2", "log", "g .1 .4 Y/X; A 1 2 Y; T .1 .4 X"),
    "Langevin": ("M*(1/tanh(x/a) - a/x) + c*x", "log", "M .5 2 Y; a .01 .1 X; c -.2 .2 Y/X"),
    "Cole-Cole": (
        "i + d*(1 + (t*x)**a*cos(a*pi/2))/(1 + 2*(t*x)**a*cos(a*pi/2) + (t*x)**(2*a))",
        "log",
        "i .1 .3 Y; d 1 2 Y; t 10 80 1/X; a .6 .95 1",
    ),
    "two hinges": (
        "a + b*x + c*maximum(x - m, 0) + d*maximum(x - n, 0)",
        "offset",
        "a 0 1 Y; b -1 1 Y/X; c 2 4 Y/X; m .2 .4 O; d -6 -3 Y/X; n .6 .8 O",
    ),
    "broken power": ("where(x < m, A*(x/m)**a, A*(x/m)**b)", "log", "m .02 .2 X; A .5 2 Y; a .3 1 1; b -2 -.5 1"),
    "divergence": ("A*(T - x)**(-g) + c", "offset", "A .5 2 Y*X**g; T 1.03 1.2 O; g .5 1.5 1; c 0 1 Y"),
    "rise and decay": (
        "a*(1 + erf((x - m)/s))*exp(-(x - m)/t) + c",
        "dense",
        "a .5 2 Y; m .1 .3 O; s .01 .04 X; t .1 .4 X; c 0 1 Y",
    ),
    "catenary": ("a*cosh((x - m)/a) + c", (0, 80), "a 15 40 1; m 25 55 1; c -10 10 1"),
}


@dataclass
class Case:
    name: str
    formula: str
    x: np.ndarray
    y: np.ndarray
    truth: dict[str, float]

    def predict(self, values: np.ndarray) -> np.ndarray:
        """For a matrix of values, a column of predictions for each of its columns."""
        given = dict(zip(self.truth, values, strict=True)) | {"x": self.x if values.ndim == 1 else self.x[:, None]}
        with np.errstate(all="ignore"):
            return eval(self._code, FUNCTIONS | given)  # noqa: S307

    @functools.cached_property
    def _code(self) -> CodeType:
        return compile(self.formula, self.name, "eval")

    def request(self) -> dict[str, Any]:
        return {"model": f"y = {self.formula}", "data": {"x": self.x.tolist(), "y": self.y.tolist()}}

    def reference(self) -> float:
        """The sum of squares that SciPy reaches from the true parameters."""
        truth, unit = np.array(list(self.truth.values())), self.y.std()
        found = optimize.least_squares(
            lambda u: (self.predict(u * truth) - self.y) / unit, np.ones(len(truth)), x_scale="jac", ftol=1e-12
        )
        return float(2 * found.cost * unit**2)


def generate(name: str, rng: np.random.Generator) -> Case:
    formula, spacing, entries = MODELS[name]
    units = {"X": 10 ** rng.uniform(-7, 7), "Y": 10 ** rng.uniform(-9, 9)}
    rows = int(rng.integers(100, 250) if "dense" in spacing else rng.integers(20, 70))
    places = np.linspace(0, 1, rows)
    if rng.random() < 0.3:
        places = np.sort(np.clip(places + rng.uniform(-0.5, 0.5, rows) / rows, 0, 1))
    offset = 10 ** rng.uniform(-1, 2) if spacing in ("offset", "dense") else 0
    if isinstance(spacing, tuple):
        x = spacing[0] + (spacing[1] - spacing[0]) * places
    else:
        x = units["X"] * (1e-3 ** (1 - places) if spacing == "log" else offset + places)
    parts = [entry.split() for entry in entries.split(";")]
    plain = {name: rng.uniform(float(low), float(high)) for name, low, high, _ in parts}
    truth = {
        name: (offset + plain[name]) * units["X"]
        if unit == "O"
        else plain[name] * numexpr.evaluate(unit, units | plain)
        for name, _, _, unit in parts
    }
    case = Case(name, formula, x, x, {name: float(value) for name, value in truth.items()})
    clean = case.predict(np.array(list(case.truth.values())))
    case.y = clean + clean.std() * 10 ** rng.uniform(-3, -1.3) * rng.standard_normal(rows)
    return case


def cases(count: int, seed: int) -> list[Case]:
    rng, names = np.random.default_rng(seed), list(MODELS)
    return [generate(names[number % len(names)], rng) for number in range(count)]
