"""Formulas as they are pasted from other tools, against the same mathematics written in Python."""

from math import atan, cos, e, erf, exp, floor, gamma, log, log10, pi, sin, sqrt, tan, tanh
from statistics import NormalDist

import pytest

x, y, a, b, k, t, mu, sigma = 0.7, 1.9, 2.5, -1.25, 0.3, 4.0, 0.2, 1.5
POINT = {"x": x, "y": y, "a": a, "b": b, "k": k, "t": t, "mu": mu, "σ": sigma, "A1": x, "B2": y, "x1": x, "x_2": y}
NORMAL = NormalDist(mu, sigma)

TEXTBOOKS = {
    "sin^2(x) - cos²(y)": sin(x) ** 2 - cos(y) ** 2,
    "2sec^2(x)tan(x)": 2 * tan(x) / cos(x) ** 2,
    "-ln^2(y)": -(log(y) ** 2),
    "log(x, 10) + log(8, 2) + LOG(y, a)": log10(x) + 3 + log(y, a),
    "|x - 2|*x": 1.3 * x,
    "|b|^3 - 2|x - y| + |b||k|": 1.25**3 - 2.4 + 1.25 * k,
    "||b| - 3|": 1.75,
    "|x - a|b||": abs(x - a * 1.25),
    "exp(-|x - mu|/k)/(2k)": exp(-0.5 / k) / (2 * k),
    "max(|b|, |x|)": 1.25,
    "|b| < |y|": 1,
    "‖[x, y]‖^2 + ||[3, 4]||": x**2 + y**2 + 5,
    "2[x + 1]^2 - (x + 1)[y - 1]": 2 * 1.7**2 - 1.7 * 0.9,
    "[1 + x]*[2 + y]": 1.7 * 3.9,
    "exp{-x^2} + Sin[x]^2": exp(-(x**2)) + sin(x) ** 2,
    "sin\u2061(x) ⋅ y": sin(x) * y,
    "x*ln|b| + √(y)": x * log(1.25) + sqrt(y),
    "log_2(x) + log₁₀(y)": log(x, 2) + log10(y),
    "u := 2x; u^2": 4 * x**2,
}
SPREADSHEETS = {
    "=$A$1^2+3*A$1+$B2": x**2 + 3 * x + y,
    "= 1-A1^2": 1 - x**2,
    "=EXP(-(A1^2)/2)/SQRT(2*PI())": NormalDist().pdf(x),
    "=IF(A1>0,A1^2,0)": x**2,
    "=IF(A1=0,1,SIN(A1)/A1)": sin(x) / x,
    "IF(x<>0,1,2)": 1,
    "=IF(A1<-1,1,2)": 2,
    "=IF(AND(A1>0,B2<1),1,IF(OR(A1>1,NOT(B2<1)),2,3))": 2,
    "=IF(A1>0,5;1,5;0)*B2": 1.5 * y,
    "=POWER(1+5%,B2)": 1.05**y,
    "=1000*(1+A1/12)^-36": 1000 * (1 + x / 12) ** -36,
    "=+A1*1.5E-3": x * 1.5e-3,
    "=MAX(0,100*A1)+MIN(1,100*A1)+MAX(A1,1, 500)": 571,
    "=IF(A1>1,100,200)": 200,
    "=NORM.S.DIST(A1,TRUE)+NORMSDIST(B2)": NormalDist().cdf(x) + NormalDist().cdf(y),
    "=NORM.DIST(A1,0.2,1.5,FALSE)": NORMAL.pdf(x),
    "NORM.INV(x,mu,σ)": NORMAL.inv_cdf(x),
    "=SIN(RADIANS(A1))+LOG(B2,10)+LOG10(B2)": sin(x * pi / 180) + 2 * log10(y),
    "=SUM(A1,B2)*AVERAGE(A1,1)*pi()": (x + y) * 0.85 * pi,
    "A1*EXP(-x**2)": x * exp(-(x**2)),
}
PROGRAMS = {
    "u <- 2*x\nv<-u + 1\nv^3": (2 * x + 1) ** 3,
    "f <- a*exp(-k*t)": a * exp(-k * t),
    "b<-1": 1,
    "ifelse(x<-1, 0, pmax(x, y))": y,
    "dnorm(x, mu, σ) + pnorm(x, mu, σ) + qnorm(x)": NORMAL.pdf(x) + NORMAL.cdf(x) + NormalDist().inv_cdf(x),
    "dnorm(x, mean = mu, sd = σ, log = TRUE) + log(y, base=2)": log(NORMAL.pdf(x)) + log(y, 2),
    "return scipy.stats.norm.cdf(x, loc=mu, scale=σ) + norm.ppf(x)": NORMAL.cdf(x) + NormalDist().inv_cdf(x),
    "function(x) x^2": x**2,
    "pnorm(x, mu, σ, lower.tail = FALSE, log.p = TRUE)": log(1 - NORMAL.cdf(x)),
    "pnorm(x, lower.tail=FALSE) + dnorm(x, sd = σ)": NormalDist().cdf(-x) + NormalDist(0, sigma).pdf(x),
    "sum(c(1,100,c(x, 2L))*c(a, b, y, k))": a + 100 * b + x * y + 2 * k,
    "c(x, y) = x*y": x * y,
    "2.**x + x**2.*y": 2**x + x**2 * y,
    "f <- function(x, y) {\n  u <- x*y\n  return(u + 1)\n}": x * y + 1,
    "[x, y] %*% [a, b]": x * a + y * b,
    "x.^2+3.*x-1./y": x**2 + 3 * x - 1 / y,
    "2.^x.*y": 2**x * y,
    "x.^2.*exp(-y.^2./2)": x**2 * exp(-(y**2) / 2),
    "f = @(x,y) 100*(y - x.^2).^2 + (1-x).^2;": 100 * (y - x**2) ** 2 + (1 - x) ** 2,
    "x + ...\n y": x + y,
    "(x ~= y)*a": a,
    "sum([x; y].*[a; b]) + sum([1, 2; 3, 4] @ [x, y])": x * a + y * b + 4 * x + 6 * y,
    "sum(2.*[x, y]*[a, b])": 2 * (x * a + y * b),
    "lambda x, y: x**2 + y": x**2 + y,
    "def f(x, y):\n    u = x - y  # apart\n    return u**2 \\\n        + 1\n": (x - y) ** 2 + 1,
    "np.sum(np.array([x, y])**2) + np.linalg.norm([3, 4])": x**2 + y**2 + 5,
    "scipy.special.erf(x) + special.gamma(y) + math.log(y, 2)": erf(x) + gamma(y) + log(y, 2),
}
LATEX = {
    r"x^{2}+\frac{6x}{2}": x**2 + 3 * x,
    r"$ax^2+bx+k$": a * x**2 + b * x + k,
    r"\[ ae^{-kt} \]": a * exp(-k * t),
    r"{\displaystyle f(x)={\frac {1}{\sigma {\sqrt {2\pi }}}}"
    r"e^{-{\frac {1}{2}}\left({\frac {x-\mu }{\sigma }}\right)^{2}}.}": (NORMAL.pdf(x)),
    r"f(x\mid \mu ,\sigma )=\frac{1}{\sqrt{2\pi\sigma^2}}\exp\left(-\frac{(x-\mu)^2}{2\sigma^2}\right)": NORMAL.pdf(x),
    r"f(x;k)=\frac12 kx^2": k * x**2 / 2,
    r"-20\exp \left[-0.2{\sqrt {0.5\left(x^{2}+y^{2}\right)}}\right]"
    r"-\exp \left[0.5\left(\cos 2\pi x+\cos 2\pi y\right)\right]": (
        -20 * exp(-0.2 * sqrt(0.5 * (x**2 + y**2))) - exp(0.5 * (cos(2 * pi * x) + cos(2 * pi * y)))
    ),
    r"\left(1.5-x+xy\right)^{2}+\left(2.25-x+xy^{2}\right)^{2}": (1.5 - x + x * y) ** 2 + (2.25 - x + x * y**2) ** 2,
    r"\left[1+\left(x+y\right)^{2}\left(19-14x\right)\right]\left[30+6xy\right]": (
        (1 + (x + y) ** 2 * (19 - 14 * x)) * (30 + 6 * x * y)
    ),
    r"100{\sqrt {\left|y-0.01x^{2}\right|}}+0.01\left|x+10\right|": 100 * sqrt(y - 0.01 * x**2) + 0.01 * (x + 10),
    r"\sin ^{2}3\pi x+\left(x-1\right)^{2}\left(1+\sin ^{2}3\pi y\right)": (
        sin(3 * pi * x) ** 2 + (x - 1) ** 2 * (1 + sin(3 * pi * y) ** 2)
    ),
    r"-\left|\sin x\cos y\exp \left(\left|1-{\frac {\sqrt {x^{2}+y^{2}}}{\pi }}\right|\right)\right|": (
        -abs(sin(x) * cos(y) * exp(abs(1 - sqrt(x**2 + y**2) / pi)))
    ),
    r"\frac{\sin^{2}{\left(x \right)}}{2} + \log{\left(y \right)}": sin(x) ** 2 / 2 + log(y),
    r"-x\log_2 x-(1-x)\log_{2}(1-x)": -x * log(x, 2) - (1 - x) * log(1 - x, 2),
    r"x\ln x - \ln|b| + \log_{10} y": x * log(x) - log(1.25) + log10(y),
    r"\sin x^2 + \tanh\frac{x}{2} + \arctan\sqrt{y}": sin(x**2) + tanh(x / 2) + atan(sqrt(y)),
    r"\sqrt[3]{b}+\sqrt[k]{y}+\sqrt2x": -(1.25 ** (1 / 3)) + y ** (1 / k) + sqrt(2) * x,
    r"x_{1}^{2}+x_1x_2+x_{2}": x**2 + x * y + y,
    r"x^2y + e^x\cdot y + e^x \sin y": x**2 * y + e**x * y + e**x * sin(y),
    r"\frac{1}{2}\left[1+\operatorname {erf} \left({\frac {x-\mu }{\sigma {\sqrt {2}}}}\right)\right]": NORMAL.cdf(x),
    r"\frac{x^{k-1}\mathrm{e}^{-x/t}}{t^{k}\,\Gamma(k)}": x ** (k - 1) * exp(-x / t) / t**k / gamma(k),
    r"1.5\times10^{-3}\div y": 1.5e-3 / y,
    r"\max\{0, 1-xb\} + \lfloor y\rfloor + \lvert b\rvert": 1 - x * b + floor(y) + 1.25,
    r"a\left(1-e^{-kt}\right) + a\frac{x}{y}": a * (1 - exp(-k * t)) + a * x / y,
    r"\dfrac{1}{1+\dfrac{1}{x}}": 1 / (1 + 1 / x),
    r"{1 \over \pi }\left[{k \over (x-a)^{2}+k^{2}}\right]": k / pi / ((x - a) ** 2 + k**2),
    r"\frac{1}{2}\|[x, y]\|_2^2": (x**2 + y**2) / 2,
    "e^{-kt}sin(ax)": exp(-k * t) * sin(a * x),
}
READ = TEXTBOOKS | SPREADSHEETS | PROGRAMS | LATEX


@pytest.mark.parametrize(("text", "value"), READ.items())
def test_a_pasted_formula_is_read_as_meant_and_prints_back(service, text, value):
    answer = service.gradient(text, POINT, include=["formulas"])
    assert answer["value"] == pytest.approx(value, rel=1e-13)
    assert service.gradient(answer["formulas"]["function"], POINT)["value"] == pytest.approx(value, rel=1e-13)
    slope = service.gradient(answer["formulas"]["gradient"]["x"], POINT)["value"]
    assert slope == pytest.approx(answer["gradient"]["x"], rel=1e-12, abs=1e-14)


@pytest.mark.parametrize(
    ("text", "place", "remedy"),
    [
        ("sin^-1(x)", "sin", "asin(x)"),
        (r"1 + \tan^{-1} x", r"\tan", "atan(x)"),
        ("sin⁻¹(x)", "sin", "asin(x)"),
        ("ln|x|^2", "ln", "is a function"),
        ("sinc(x)", "sinc", "sin(pi*x)"),
        ("log(2, x)", "log", "log(base)"),
        ("|x|y|b|", "|", "more than one way"),
        ("(x < 0)|(y < 0)|(a < 0)", "|", "maximum"),
        ("x | y | a", "|", "maximum"),
        ("1 + |x", "|", "do not pair"),
        ("100*(x(2) - x(1)^2)", "x(2)", "x[0]"),
        ("MIN(x,10,000)", "10,", "one number or two"),
        ("max(x,1,500.50)", "1,", "one number or two"),
        ("log(1,000)*x", "1,", "one number or two"),
        ("=EXP(-A1^2/2)", "-", "(-A1)^2"),
        ("EXP(-(A1-B2)^2)", "-", "(-A1)^2"),
        ("2*-$A$1^2", "-", "(-A1)^2"),
        ("=A1^B2^2", "^", "(a^b)^c"),
        ("=log(A1)", "log", "log10"),
        ("=SUM(A1:A9)", "A1", "data"),
        ("x.^y.^2", ".^", "(a^b)^c"),
        ("2.^3.^x", ".^", "(a^b)^c"),
        ("x + 1.5D0", "1.5", "1.5e0"),
        ("x*2.d-3", "2.", "2.e-3"),
        ("=Sheet1!$A$1^2", "!", "sheet's name"),
        (r"[x, y]^{T}", "T", "W.T"),
        ("beta(x - 1)", "beta", "beta*("),
        ("log_3(x)", "log", "log(x, 3)"),
        (r"2^x3^y\cdot a", "x3", "braces"),
        (r"\sin{x}^2", "^", r"\sin(...)"),
        ("sum(([1, 2; 3, 4]*[x; y]).^2)", "*", "@"),
        ("sum([x y])", "y", "comma"),
        ("sum([x -y])", "-", "comma"),
        ("u <- [x, y]; u[1]", "[1", "from 1"),
        ("[x, y]'*2", "'", ".T"),
        (r"\sin x/2", "/", "brackets"),
        (r"\ln x\,(1 + y)", "(", "brackets"),
        (r"2\frac{1}{2}x", r"\frac", "mixed number"),
        (r"\sum_{i=1}^{3} x", r"\sum", "sum(...)"),
        (r"\frac{d}{dx} x^2", r"\frac", "/derivative"),
        (r"\frac{x}{2", "{2", "never closed"),
        (r"\frac{1}{x} + \alpha", r"\alpha", "alpha has no value"),
        (r"\frac{1}{2}\cdot\sqrt{b}", r"\sqrt", r"\sqrt{b} is undefined"),
        ("1 + \frac{x}{2}", "\f", "twice"),
    ],
)
def test_a_form_with_two_readings_is_refused_at_its_place(service, text, place, remedy):
    error = service.refusal("/gradient", text, at=POINT)
    assert remedy in error["detail"]
    assert error["position"] == text.index(place)


@pytest.mark.parametrize(
    ("text", "at", "gradient"),
    [
        (r"\theta^2", 3, 6),
        (r"\theta_0 + 2\theta_{1}", {"θ0": 0, "theta_1": 0}, {"θ0": 1, "theta_1": 2}),
        (r"\frac{V_{\max}\,s}{K_m}", {"Vmax": 2, "s": 3, "Km": 1}, {"Vmax": 3, "s": 2, "Km": -6}),
        (r"\frac{Vmax \cdot s}{Km}", {"Vmax": 2, "s": 3, "Km": 1}, {"Vmax": 3, "s": 2, "Km": -6}),
        (r"\gamma(1 - \beta)", {"gamma": 2, "beta": 3}, {"gamma": -2, "beta": -2}),
        (r"\frac{xy}{2}", [2, 4], [2, 1]),
        ("2*amp^{2}", 3, 12),
        ("=$A$1^2", 3, 6),
        ("lambda b, a: a + 2*b", [0, 0], [2, 1]),
        ("def f(b, a):\n  u = 2*b\n  return a + u", [0, 0], [2, 1]),
        ("lambda^2", 3, 6),
        ("gamma^2", 3, 6),
        (r"\frac{\Delta H}{T}", {"ΔH": 3, "T": 1}, {"ΔH": 1, "T": -3}),
        (r"\Delta t^2", 3, 6),
        (r"\Delta t", {"Delta": 2, "t": 3}, {"Delta": 3, "t": 2}),
        (r"2y_{\infty}", {"y_infty": 1}, {"y_infty": 2}),
        ("sec^2(x)", 0, 0),
        ("cot[0] + 2*cot[1]", [0, 0], [1, 2]),
        ("pmax(1 - x)", {"pmax": 2, "x": 3}, {"pmax": -2, "x": -2}),
        ("0.5d-3", {"d": 1}, {"d": 0.5}),
        ("d = 4x; 0.5d-3", 1, 2),
        ("beta[0] + 2*beta[1]", [0, 0], [1, 2]),
        ("beta(1 - x)", {"beta": 2, "x": 3}, {"beta": -2, "x": -2}),
    ],
)
def test_names_are_those_of_the_point(service, text, at, gradient):
    assert service.gradient(text, at)["gradient"] == gradient


@pytest.mark.parametrize("power", ["(-0.5)", "1", "(-3)"])
def test_only_a_square_is_taken_as_a_power_of_data_named_e(service, power):
    data = {"e": [1, 2]}
    assert service.gradient("sum(x*e^2 + 4*e^-2)", 1, data=data)["value"] == 10
    assert service.refusal("/gradient", f"sum(x*e^{power})", at=1, data=data)["code"] == "ambiguous"


def test_a_rate_named_gamma_does_not_pass_for_the_function_in_a_model(client):
    data = {"t": [2, 3, 4, 5], "y": [2 * exp(-gamma(t - 1)) for t in (2, 3, 4, 5)]}
    refused = client.post("/fit", json={"model": "y = a*exp(-gamma(t - 1))", "data": data})
    assert "gamma*(...)" in refused.json()["detail"]
    meant = client.post("/fit", json={"model": "y = a*exp(-Gamma(t - 1))", "data": data})
    assert meant.json()["parameters"] == pytest.approx({"a": 2})
