"""Standard functions with many local minima, of which only the lowest counts.

Where the usual box has the minimum at its centre, it is shifted: a search would find that point for free.
"""

from typing import Any

from benchmarks.problems.problem import Problem


def _in_box(name: str, function: str, size: int, box: tuple[float, float], lowest: float, **data: Any) -> Problem:
    """The variables are x and y, or else the vector x. The start is an arbitrary point off the centre."""
    low, high = box
    place = [low + (high - low) * ((0.83 + 0.37 * index) % 1) for index in range(size)]
    start = {"x": place[0], "y": place[1]} if size == 2 else {"x": place}
    return Problem(name, function, start, (lowest,), data, dict.fromkeys(start, box))


COUNT_TO_FIVE = [1, 2, 3, 4, 5]
# fmt: off
PROBLEMS = [
    _in_box("Ackley 2", "20 + e - 20*exp(-0.2*sqrt((x**2 + y**2)/2)) - exp((cos(2*pi*x) + cos(2*pi*y))/2)",
            2, (-25, 38), 0),
    _in_box("Ackley 5", "20 + e - 20*exp(-0.2*sqrt(mean(x**2))) - exp(mean(cos(2*pi*x)))", 5, (-25, 38), 0),
    _in_box("Schwefel 2", "-x*sin(sqrt(abs(x))) - y*sin(sqrt(abs(y)))", 2, (-500, 500), -837.9657745),
    _in_box("Schwefel 4", "-sum(x*sin(sqrt(abs(x))))", 4, (-500, 500), -1675.931549),
    _in_box("eggholder", "-(y + 47)*sin(sqrt(abs(x/2 + y + 47))) - x*sin(sqrt(abs(x - y - 47)))",
            2, (-512, 512), -959.6406627),
    _in_box("six-hump camel", "(4 - 2.1*x**2 + x**4/3)*x**2 + x*y + (4*y**2 - 4)*y**2",
            2, (-3, 3), -1.031628453),
    _in_box("Goldstein-Price",
            "(1 + (x + y + 1)**2*(19 - 14*x + 3*x**2 - 14*y + 6*x*y + 3*y**2))"
            "*(30 + (2*x - 3*y)**2*(18 - 32*x + 12*x**2 + 48*y - 36*x*y + 27*y**2))", 2, (-2, 2), 3),
    _in_box("Shubert", "sum(i*cos((i + 1)*x + i))*sum(i*cos((i + 1)*y + i))", 2, (-10, 10), -186.7309088,
            i=COUNT_TO_FIVE),
    _in_box("Styblinski-Tang 6", "sum(x**4 - 16*x**2 + 5*x)/2", 6, (-5, 5), -234.9969942),
    _in_box("Rastrigin 2", "20 + x**2 + y**2 - 10*(cos(2*pi*x) + cos(2*pi*y))", 2, (-6.3, 4.4), 0),
    _in_box("Rastrigin 5", "sum(10 + x**2 - 10*cos(2*pi*x))", 5, (-6.3, 4.4), 0),
    _in_box("Easom", "-cos(x)*cos(y)*exp(-(x - pi)**2 - (y - pi)**2)", 2, (-100, 100), -1),
    _in_box("drop-wave", "s = x**2 + y**2; -(1 + cos(12*sqrt(s)))/(s/2 + 2)", 2, (-4.3, 5.9), -1),
    _in_box("Griewank 2", "1 + (x**2 + y**2)/4000 - cos(x)*cos(y/sqrt(2))", 2, (-670, 530), 0),
    _in_box("Hölder table", "-abs(sin(x)*cos(y)*exp(abs(1 - hypot(x, y)/pi)))", 2, (-10, 10), -19.20850257),
    _in_box("Schaffer", "0.5 + (sin(x**2 - y**2)**2 - 0.5)/(1 + (x**2 + y**2)/1000)**2", 2, (-85, 115), 0),
    _in_box("Michalewicz 5", "-sum(sin(x)*sin(i*x**2/pi)**20)", 5, (0, 3.14159), -4.687658179,
            i=COUNT_TO_FIVE),
    _in_box("Trefethen",
            "exp(sin(50*x)) + sin(60*exp(y)) + sin(70*sin(x)) + sin(sin(80*y)) - sin(10*(x + y))"
            " + (x**2 + y**2)/4", 2, (-1, 1), -3.306868647),
]
# fmt: on
