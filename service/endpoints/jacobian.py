"""POST /jacobian"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from service import budget
from service.arrays import Array
from service.calculus.jacobian import Jacobian
from service.calculus.jacobian import jacobian as exact_jacobian
from service.calculus.sides import Outcome
from service.endpoints import notes
from service.endpoints.answers import Answer, Closed, Matrix, Note
from service.endpoints.binding import bind, flatten, print_gradients, undefined_at
from service.endpoints.fields import Point
from service.endpoints.requests import FormulaRequest
from service.errors import RequestError
from service.formula import differentiate, structure
from service.formula.functions import LIST
from service.formula.graph import Node, describe_shape
from service.formula.layout import Layout
from service.formula.printing import to_text
from service.formula.texts import Text
from service.kernels.compiled import Compiled
from service.kernels.evaluator import Evaluator
from service.limits import enforce


class JacobianRequest(FormulaRequest):
    function: str = Field(description="A formula that gives a vector, such as `[x*y, x + y]`")
    at: Point = Field(description="The point")
    include: Annotated[list[Literal["formulas"]], Field(fail_fast=True)] = Field(
        default_factory=list, description="Extras"
    )

    def texts(self) -> list[Text]:
        return [Text(self.function, kind="expression")]


class JacobianFormulas(Closed):
    function: str
    jacobian: list[str | list[str] | dict[str, str]] = Field(description="Each output's gradient, in the point's form")


class JacobianAnswer(Closed):
    value: list[float]
    jacobian: Matrix = Field(description="A row for each output; `null` where there is no derivative")
    variables: list[str] = Field(description="The labels of its columns")
    notes: list[Note] = Field(description="`index` is the output that a note concerns")
    formulas: JacobianFormulas | None = None


@dataclass
class JacobianResult:
    layout: Layout
    values: Array
    matrix: Array  # NaN stands where there is no derivative
    notes: list[Answer]
    formulas: Answer | None

    def as_json(self) -> Answer:
        answer = {"value": self.values, "jacobian": self.matrix, "variables": self.layout.labels(), "notes": self.notes}
        return answer | {"formulas": self.formulas} if self.formulas else answer


@contextmanager
def jacobian(request: JacobianRequest) -> Iterator[JacobianResult]:
    with bind(request, request.at, "/at") as objective:
        compiled = objective.compiled
        function = compiled.outputs["/function"].value
        outputs = _outputs(function)
        x = flatten(compiled.layout, request.at, "/at")
        enforce("max_answer_size", function.size * len(x), "/function", "Ask for fewer outputs or variables.")
        if request.method == "exact":
            found, remarks = exact_jacobian(objective.evaluator, outputs, x), []
        else:
            found = _central(objective.evaluator, function, x, request.h)
            remarks = notes.rounding_notes(found.values, found.matrix.T, x, request.h, 1)
        if not np.isfinite(found.values).all():
            raise undefined_at(objective, x, "/at")
        remarks += notes.missing_notes(objective, x[:, None], found.values, found.outcomes.T, many=True)
        formulas = _formulas(compiled, function, outputs) if "formulas" in request.include else None
        # Adding zero turns -0.0 into 0.0.
        matrix = np.ascontiguousarray(found.matrix + 0.0)
        yield JacobianResult(compiled.layout, found.values + 0.0, matrix, remarks, formulas)


def _outputs(function: Node) -> Sequence[Node]:
    """Numbers and vectors that make up the result. A list's items are taken alone, so each keeps all its digits."""
    if len(function.shape) == 2:
        if 1 not in function.shape:
            detail = f"The formula gives {describe_shape(function.shape)}, not a vector."
            raise RequestError(
                "shape", f"{detail} Write reshape(..., {function.size}), or concat(a, b) for a list of vectors."
            )
        return [structure.reshape(function, (function.size,))]
    name, items, _ = function.graph.spellings.get(function, ("", (), {}))
    return items if name in (LIST, "concat") else [function]


def _central(evaluator: Evaluator, function: Node, x: Array, h: float) -> Jacobian:
    routine = evaluator.routine("vector", lambda: [function])
    columns = []
    for axis in range(len(x)):
        budget.check()
        step = np.zeros(len(x))
        step[axis] = h
        columns.append((routine(x + step) - routine(x - step)) / (2 * h))
    matrix = np.column_stack(columns)
    finite = np.isfinite(matrix)
    return Jacobian(routine(x), np.where(finite, matrix, np.nan), np.where(finite, 0, Outcome.UNDETERMINED))


def _formulas(compiled: Compiled, function: Node, outputs: Sequence[Node]) -> Answer:
    elements = (structure.index(part, (i,)) if part.shape else part for part in outputs for i in range(part.size))
    gradients = (differentiate.gradient(element, compiled.variables) for element in elements)
    return {"function": to_text(function), "jacobian": list(print_gradients(gradients, compiled.layout))}
