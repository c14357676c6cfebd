"""Small everyday problems with constraints. Each minimum is a closed form or a published value."""

from math import log

from benchmarks.problems.problem import Problem

SMALL = [
    Problem(
        "A can", "2*pi*r**2 + 2*pi*r*h", {"r": 3, "h": 10}, (553.5810445932084,), constraints=("pi*r**2*h >= 1000",)
    ),
    Problem(
        "A linear program",
        "-3*x - 5*y",
        {"x": 1, "y": 1},
        (-36,),
        constraints=("0 <= x <= 4", "0 <= 2*y <= 12", "3*x + 2*y <= 18"),
    ),
    Problem(
        "Hock and Schittkowski 71",
        "a*d*(a + b + c) + c",
        {"a": 1, "b": 5, "c": 5, "d": 1},
        (17.0140173,),
        bounds=dict.fromkeys("abcd", (1, 5)),
        constraints=("a*b*c*d >= 25", "a**2 + b**2 + c**2 + d**2 == 40"),
    ),
    Problem(
        "A pressure vessel",
        "0.6224*a*R*L + 1.7781*b*R**2 + 3.1661*a**2*L + 19.84*a**2*R",
        {"a": 1, "b": 1, "R": 50, "L": 100},
        (5885.332773616457,),
        bounds={"a": (0.0625, 6), "b": (0.0625, 6), "R": (10, 200), "L": (10, 200)},
        constraints=("a >= 0.0193*R", "b >= 0.00954*R", "pi*R**2*L + 4/3*pi*R**3 >= 1296000"),
    ),
    Problem("Goal seek", "0", {"r": 0.05}, (0,), constraints=("1000*(1 + r)**10 == 2000",)),
    Problem(
        "Output on a budget",
        "-K**0.3*L**0.7",
        {"K": 10, "L": 10},
        (-(15**0.3) * 14**0.7,),
        bounds=dict.fromkeys("KL", (0.01, None)),
        constraints=("2*K + 5*L <= 100",),
    ),
    Problem(
        "Three assets",
        "0.04*a**2 + 0.09*b**2 + 0.16*c**2",
        {"a": 0.3, "b": 0.3, "c": 0.4},
        (26 / 625,),
        bounds=dict.fromkeys("abc", (0, 1)),
        constraints=("a + b + c == 1", "0.05*a + 0.1*b + 0.15*c >= 0.11"),
    ),
    Problem(
        "The nearest point of a sphere",
        "(x - 1)**2 + (y - 2)**2 + (z - 2)**2",
        {"x": 1, "y": 0, "z": 0},
        (1,),
        constraints=("x**2 + y**2 + z**2 == 4",),
    ),
    Problem(
        "Greatest entropy",
        "p*log(p) + q*log(q) + r*log(r)",
        {"p": 0.3, "q": 0.3, "r": 0.4},
        (4 / 7 * log(4 / 7) + 2 / 7 * log(2 / 7) + 1 / 7 * log(1 / 7),),
        bounds=dict.fromkeys("pqr", (1e-9, 1)),
        constraints=("p + q + r == 1", "7*(p + 2*q + 3*r) == 11"),
    ),
    Problem(
        "A coil spring",
        "(N + 2)*D*d**2",
        {"d": 0.1, "D": 0.5, "N": 10},
        (0.012665232788,),
        bounds={"d": (0.05, 2), "D": (0.25, 1.3), "N": (2, 15)},
        constraints=(
            "D**3*N/(71785*d**4) >= 1",
            "(4*D**2 - d*D)/(12566*(D*d**3 - d**4)) + 1/(5108*d**2) <= 1",
            "140.45*d/(D**2*N) >= 1",
            "D + d <= 1.5",
        ),
    ),
    Problem("Two equations", "0", {"x": 1, "y": 1}, (0,), constraints=("x**2 + y**2 == 4", "exp(x) + y == 1")),
]
