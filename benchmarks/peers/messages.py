"""The requests that the peers accept, and their answers in the service's form."""

from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from benchmarks.layout import Layout

Answer = dict[str, Any]
FIRST_MATCH = Field(union_mode="left_to_right")
Numbers = Annotated[float | list[float], FIRST_MATCH]
# Failing fast keeps a matrix from being tried as a vector to its last row.
Table = Annotated[Annotated[list[float], Field(fail_fast=True)] | list[list[float]], FIRST_MATCH]


class DerivativeRequest(BaseModel):
    function: str
    at: Numbers


class GradientRequest(BaseModel):
    function: str
    at: dict[str, float]


class Run(BaseModel):
    lr: float


class DescentRequest(BaseModel):
    function: str
    init_x: dict[str, Annotated[float | Table, FIRST_MATCH]]
    data: dict[str, Table] = {}
    optimizer: Literal["gd", "momentum", "adam", "auto"] = "auto"
    lr: float = 0.01
    step_num: int = 10
    history_every: Literal[0, 1] = 1
    runs: list[Run] = []
    batch_size: int = 0  # of all the data, whose rows it must divide
    shuffle: Literal[False] = False

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.init_x)

    def start(self) -> np.ndarray:
        return self.layout.flatten(self.init_x)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.array(table) for name, table in self.data.items()}

    def batches(self) -> dict[str, np.ndarray]:
        return {name: array.reshape(-1, self.batch_size, *array.shape[1:]) for name, array in self.arrays().items()}

    def rates(self) -> np.ndarray:
        return np.array([run.lr for run in self.runs])


def derivative_answer(at: Any, value: Any, slope: Any) -> Answer:
    return {"value": value, "derivative": slope, "tangent": {"slope": slope, "intercept": value - slope * at}}


def point_answer(layout: Layout, steps: int, x: Any, value: Any, gradient: Any) -> Answer:
    return {"steps": steps, "x": layout.split(x), "value": float(value), "gradient": layout.split(gradient)}


def path_answer(layout: Layout, points: np.ndarray, values: np.ndarray, gradients: np.ndarray) -> Answer:
    """`points` and `gradients` have a row for each variable and a column for each step."""
    history = {
        "step": np.arange(len(values)),
        "x": layout.split(np.ascontiguousarray(points)),
        "value": np.ascontiguousarray(values),
        "gradient_norm": np.sqrt(np.einsum("ij,ij->j", gradients, gradients)),
    }
    last = point_answer(layout, len(values) - 1, points[:, -1], values[-1], gradients[:, -1])
    return last | {"history": history}


def sweep_answer(request: DescentRequest, points: Any, values: Any, gradients: Any) -> Answer:
    """`points` and `gradients` have a row for each run."""
    names, steps = request.layout.names, request.step_num
    runs = [
        {
            "steps": steps,
            "x": dict(zip(names, x, strict=True)),
            "value": value,
            "gradient": dict(zip(names, gradient, strict=True)),
        }
        for x, value, gradient in zip(points.tolist(), values.tolist(), gradients.tolist(), strict=True)
    ]
    best = int(np.argmin(values))
    return runs[best] | {"best": best, "runs": runs}
