"""Read problems with constraints, such as those of CUTEst, from files of requests with their known minima.

A file is a JSON list of {"name", "request", "expect"}. The request is one for /descent, with a number for each
variable. `expect.value["$any"]` lists {"$between": [low, high]} for each local minimum.
"""

import json
from pathlib import Path

from benchmarks.problems.problem import Problem


def read_problems(folder: Path) -> list[Problem]:
    problems = []
    for file in sorted(folder.glob("*-constrained.json")):
        for case in json.loads(file.read_text()):
            request, ranges = case["request"], [each["$between"] for each in case["expect"]["value"]["$any"]]
            problems.append(
                Problem(
                    case["name"],
                    request["function"],
                    request["init_x"],
                    minima=tuple((low + high) / 2 for low, high in ranges),
                    margins=tuple((high - low) / 2 for low, high in ranges),
                    bounds=request.get("bounds", {}),
                    constraints=tuple(request["constraints"]),
                )
            )
    return problems
