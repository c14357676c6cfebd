"""Read NIST's Statistical Reference Datasets for nonlinear regression from their own `.dat` files."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.problems.problem import Problem

MODEL = re.compile(r"^\s*(y|log\[y\])\s*=(.*?)\+\s*e\s*$", re.MULTILINE | re.DOTALL)
PARAMETER = re.compile(r"^\s*(b\d+)\s*=" + r"\s+(\S+)" * 4, re.MULTILINE)
# Its residuals are rounding error, so double precision cannot reproduce the certified standard errors.
EXACT_FIT = "Lanczos1"


def read_problems(folder: Path) -> list[Problem]:
    return [problem for file in sorted(folder.glob("*.dat")) for problem in _read_file(file)]


def _read_file(file: Path) -> Iterator[Problem]:
    description, _, table = file.read_text().rpartition("Data:")
    header, *rows = table.strip().splitlines()
    columns = np.ascontiguousarray(np.loadtxt(rows).T)
    response, model = MODEL.findall(description.partition("Model:")[2])[0]
    residual = f"{response} - ({' '.join(model.split())})".translate(str.maketrans("[]", "()"))
    residual = residual.replace("arctan", "atan")
    parameters = PARAMETER.findall(description)
    *starts, values, errors = ({row[0]: float(row[column]) for row in parameters} for column in (1, 2, 3, 4))
    for number, start in enumerate(starts, 1):
        yield Problem(
            f"{file.stem}, start {number}",
            f"sum(({residual})**2)",
            start,
            minima=(float(description.partition("Residual Sum of Squares:")[2].split()[0]),),
            data=dict(zip(header.split(), columns, strict=True)),
            residuals=f"({residual},)",
            certified_x=values,
            certified_errors={} if file.stem == EXACT_FIT else errors,
        )
