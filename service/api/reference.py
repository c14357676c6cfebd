"""What /docs teaches: the introduction, and each endpoint's description and examples.

`scripts/examples.py` records the examples' answers in `answers.json`.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from service.formula.functions import FUNCTIONS
from service.verdict.endings import Status

ANSWERS = Path(__file__).with_name("answers.json")

STATUSES: dict[Status, str] = {
    "converged": "A local minimum, a solution of the constraints, or the best fit that the search found",
    "max_steps": "The steps ran out",
    "oscillating": "The run keeps swinging across a minimum, and gets no closer",
    "diverged": "The rate is too large, or the function falls without limit",
    "saddle": "The run rests on a saddle, an inflection or a maximum",
    "undefined": "A step left the function's domain, or there is no slope to follow",
    "stalled": "Nothing better was found, but this cannot be shown to be a minimum",
    "infeasible": "No point was found that meets the constraints",
    "time_limit": "Time ran out; the answer holds the run so far",
}

_FUNCTION_LIST = " ".join(f"`{name}`" for name in sorted(FUNCTIONS))
_STATUS_ROWS = "\n".join(f"| `{status}` | {meaning} |" for status, meaning in STATUSES.items())
INTRODUCTION = f"""\
Send a formula as text, and get its derivatives, a descent to its minimum or its fit to data.
The [playground](./) has a form for each job. Each endpoint below has examples, with their answers.

<details><summary>Formulas and their functions</summary>

Write `x^2` or `x**2`, and `2x` or `2*x`. `pi` and `e` are constants. Definitions come first, and end at a semicolon or
a new line: `r = y - a*t; sum(r^2)`. A name may be a vector or a matrix, as in `x[0]` or `A @ x`. Formulas pasted from
NumPy, R, MATLAB, a spreadsheet or LaTeX are read too.

{_FUNCTION_LIST}

</details>
<details><summary>Statuses and errors</summary>

A descent or a fit that fails is still a 200. Test its `status`; its `message` says what to try.

| `status` | Meaning |
| --- | --- |
{_STATUS_ROWS}

A request that cannot be run is a 422, whose `errors` point to the field and to the place in the formula.

</details>
"""


@dataclass(frozen=True)
class Topic:
    description: str
    examples: dict[str, dict[str, Any]]  # requests by title
    in_playground: bool = True


_BOWL = {"function": "x0**2 + x1**2", "init_x": [-3, 4]}
_DECAY = {"t": [0, 10, 20, 30, 40, 60], "y": [9.9, 6.2, 3.6, 2.3, 1.3, 0.6]}
TOPICS = {
    "/derivative": Topic(
        "The exact derivative of any order, with the value and the tangent, at one point or many. "
        "Where there is no derivative, it is `null` and a note says why.",
        {
            "A slope, with its formula": {"function": "x^3 - 2x", "at": 2, "include": ["formulas"]},
            "A corner among many points": {"function": "abs(x)", "at": [-1, 0, 2]},
        },
    ),
    "/gradient": Topic(
        "The exact partial derivatives at a point, in the form that the point was given in: a list, or an object of "
        "numbers, vectors and matrices.",
        {
            "A gradient": {"function": "x0**2 + x1**2", "at": [-3, 4]},
            "Named arrays, with the Hessian": {
                "function": "b*sum(w^2)",
                "at": {"w": [1, 2], "b": 3},
                "include": ["hessian"],
            },
        },
    ),
    "/jacobian": Topic(
        "For a formula that gives a vector: a row of partial derivatives for each output.",
        {"Polar coordinates": {"function": "[r*cos(p), r*sin(p)]", "at": {"r": 2, "p": 0.5}}},
        in_playground=False,
    ),
    "/descent": Topic(
        "With `lr`, it takes fixed steps and shows each. With none, it finds the minimum by itself, within any "
        "`bounds` and `constraints`. With constraints and no `function`, it solves them. "
        "Send `Accept: image/png` for a figure, or `text/csv` for the history.",
        {
            "Three steps at a rate": _BOWL | {"lr": 0.25, "step_num": 3},
            "A rate that is too large": _BOWL | {"lr": 10, "step_num": 4},
            "A minimum, with no tuning": {
                "function": "(1 - x)^2 + 100*(y - x^2)^2",
                "init_x": [-1.2, 1],
                "history_every": 0,
            },
            "A constraint and its price": {
                "function": "2*pi*r^2 + 2*pi*r*h",
                "constraints": ["pi*r^2*h >= 1000"],
                "init_x": {"r": 3, "h": 10},
                "history_every": 0,
            },
            "An equation": {"constraints": ["cos(x) = x"], "init_x": 0, "history_every": 0},
            "A search for every minimum": {
                "function": "x^4 - 3x^2 + x",
                "init_x": 2,
                "bounds": {"x": [-3, 3]},
                "starts": 20,
                "history_every": 0,
            },
        },
    ),
    "/fit": Topic(
        "The best fit of a model to a table, with standard errors and intervals. Each name that is no column is a "
        "parameter, and needs no starting value. To send a file: "
        "`curl localhost:8000/fit -F 'model=y = a*exp(-k*t)' -F data=@measurements.csv`.",
        {
            "A decay and its half-life": {
                "model": "y = a*exp(-k*t)",
                "data": _DECAY,
                "derived": {"half_life": "log(2)/k"},
            },
            "The text of a table, with known errors": {
                "model": "Voltage = R*Current",
                "data": "Current (A);Voltage (V)\n0,1;0,48\n0,2;0,93\n0,3;1,42\n0,4;1,87",
                "sigma": 0.02,
            },
        },
    ),
    "/table": Topic(
        "The columns that `/fit` finds in a table, under the names that a model must use. Nothing is fitted.",
        {"Units, decimal commas and a gap": {"data": "Time (s);Flow rate;Site\n0;2,9;north\n1;;south\n2;5,4;north"}},
        in_playground=False,
    ),
}


def description(path: str) -> str:
    topic = TOPICS[path]
    if not topic.in_playground:
        return topic.description
    links = [
        f"[{title}](./#{urlencode({'endpoint': path[1:], 'more': json.dumps(request)})})"
        for title, request in topic.examples.items()
    ]
    return f"{topic.description}\n\nIn the playground: {' · '.join(links)}"
