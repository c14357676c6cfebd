"""What an endpoint yields, and the shapes of its JSON for the OpenAPI document and the tests.

The JSON is written from plain dictionaries that hold NumPy arrays, which serialise several times faster than models.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeAliasType

from service.endpoints.requests import Optimizer
from service.verdict.endings import Status

Answer = dict[str, Any]


class Result(Protocol):
    """A dataclass of what an endpoint found, which every form of the answer is made from."""

    def as_json(self) -> Answer: ...


# A result holds the compiled formula, which is borrowed from the cache, so it is valid only within the block.
EndpointFunction = Callable[[Any], AbstractContextManager[Result]]

Numbers = TypeAliasType("Numbers", float | list[float | None] | None)
Matrix = TypeAliasType("Matrix", list[list[float | None]])
ArrayAnswer = TypeAliasType("ArrayAnswer", float | list[Any] | None)
PointAnswer = TypeAliasType("PointAnswer", float | list[Any] | dict[str, ArrayAnswer] | None)


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Illustrated(Closed):
    figure: str | None = Field(None, description="With `include`: the figure of this same run, as SVG")


class Note(Closed):
    code: str = Field(description="A stable word for programs to test")
    detail: str
    index: int | None = Field(None, description="Which of many points it concerns")


class Tangent(Closed):
    slope: Numbers
    intercept: Numbers


class DerivativeFormulas(Closed):
    function: str
    derivative: str


class GradientFormulas(Closed):
    function: str
    gradient: str | list[str] | dict[str, str] = Field(description="In the point's form, one text for each variable")


class DerivativeAnswer(Illustrated):
    value: Numbers
    derivative: Numbers = Field(description="`null` where there is none; `notes` says why")
    tangent: Tangent
    notes: list[Note]
    formulas: DerivativeFormulas | None = None


class GradientAnswer(Illustrated):
    value: Numbers
    gradient: PointAnswer = Field(description="In the point's form; for `points`, a list of those")
    notes: list[Note]
    hessian: list[list[Any]] | None = Field(None, description="A matrix; for `points`, a list of them")
    variables: list[str] | None = Field(
        None, description="The label of each number of the point, and so of the Hessian's rows"
    )
    formulas: GradientFormulas | None = None


class History(Closed):
    step: list[int]
    x: PointAnswer = Field(description="`x` with a leading step axis; for an object, an object of such lists")
    value: list[float]
    gradient_norm: list[float | None]
    violation: list[float | None] | None = Field(None, description="With `constraints`: the largest at each step")
    track: dict[str, list[float | None]] | None = Field(None, description="Each tracked formula, by its name")


class Fit(Closed):
    standard_errors: PointAnswer
    correlations: Matrix
    variables: list[str] = Field(description="The labels of the rows of `correlations`")
    degrees_of_freedom: int
    undetermined: list[str] = Field(description="Labels of what the data cannot pin down")


class Minimum(Closed):
    x: PointAnswer
    value: float
    count: int = Field(description="How many starts led here")
    best: bool = Field(description="Whether no other is better, as far as their values can be told apart")


class StateAnswer(Closed):
    """Send it back as `state`, with `x` as `init_x`, to go on."""

    version: int
    optimizer: Optimizer
    maximize: bool
    step: int
    memory: dict[str, PointAnswer]


class Constraint(Closed):
    """How a constraint stands at `x`. One of arrays answers with arrays."""

    active: bool | list[Any] = Field(description="Whether it holds with equality")
    slack: ArrayAnswer = Field(description="The room left; negative if it is violated")
    multiplier: ArrayAnswer = Field(
        description="The change of the optimal value for each unit added to the right side; `null` unless converged"
    )


class RunResult(Closed):
    status: Status
    message: str
    optimizer: Optimizer
    lr: float | str | None = Field(None, description="The rate that was used; absent for `auto`")
    steps: int
    x: PointAnswer
    value: float
    gradient: PointAnswer
    history: History | None
    constraints: list[Constraint] | None = None
    suggested_lr: float | None = Field(None, description="For `gd`, if its rate was too large or far too small")
    state: StateAnswer | None = None


class DescentAnswer(Illustrated, RunResult):
    notes: list[Note]
    runs: list[RunResult] | None = None
    best: int | None = Field(None, description="Which of `runs` the top level repeats")
    minima: list[Minimum] | None = None
    fit: Fit | None = None
    variables: list[str] | None = Field(None, description="The label of each number of `x`")
    formulas: GradientFormulas | None = None
