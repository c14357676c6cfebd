"""The three requests. Validation and the OpenAPI document both come from these declarations."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from service.endpoints import constraints
from service.endpoints.fields import Count, Fraction, Point, Points, Positive, PositiveCount, Rate, Side, Strict, Values
from service.endpoints.view import View
from service.errors import RequestError, pointer_to
from service.formula.texts import Text
from service.solvers import auto, runs
from service.solvers.rules import RULES

Optimizer = Literal["gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "newton", "auto"]

_RATES = ", ".join(f"{name} {rule.lr:g}" for name, rule in RULES.items())


def _defaults(option: str) -> str:
    return "Default: " + ", ".join(f"{name} {r.options[option]:g}" for name, r in RULES.items() if option in r.options)


class FormulaRequest(Strict):
    function: str = Field(description="The formula, such as `x0**2 + x1**2`")
    data: Annotated[dict[str, Values], Field(fail_fast=True)] = Field(
        default_factory=dict, description="Named numbers, vectors and matrices that are held constant"
    )
    method: Literal["exact", "central"] = Field("exact", description="`central` is (f(x+h) - f(x-h)) / 2h")
    h: Positive = Field(1e-4, description="The absolute step of `central`")
    time_limit: Positive | None = Field(None, description="Seconds, up to the server's limit, which is the default")
    view: View | None = Field(None, description="How to frame the figure; other forms of an answer ignore it")

    def texts(self) -> list[Text]:
        """Every formula of the request that reads its point, the function first."""
        return [Text(self.function)]


class DerivativeRequest(FormulaRequest):
    at: Point = Field(description="A number, a list of numbers (one answer for each), or an object with one name")
    order: PositiveCount = Field(1, description="The order of the derivative; the tangent is always of order 1")
    include: Annotated[list[Literal["formulas", "figure"]], Field(fail_fast=True)] = Field(
        default_factory=list, description="Extras"
    )


class GradientRequest(FormulaRequest):
    at: Point | None = Field(None, description="The point")
    points: Points | None = Field(None, description="In place of `at`: points of one form, answered with lists")
    include: Annotated[list[Literal["formulas", "hessian", "variables", "figure"]], Field(fail_fast=True)] = Field(
        default_factory=list, description="Extras"
    )


class Options(Strict):
    """Settings of the update rules, as in `torch.optim`."""

    momentum: Fraction | None = Field(None, description=_defaults("momentum"))
    decay: Fraction | None = Field(None, description=_defaults("decay"))
    beta1: Fraction | None = Field(None, description=_defaults("beta1"))
    beta2: Fraction | None = Field(None, description=_defaults("beta2"))
    eps: Positive | None = Field(None, description=_defaults("eps"))


class State(Strict):
    """Where a run stands beside its `x`, as an answer gave it."""

    version: Literal[1] = Field(description="Of this format")
    optimizer: Optimizer
    maximize: StrictBool
    step: Annotated[Count, Field(le=2**50)] = Field(description="Steps taken so far, in all requests")
    memory: Annotated[dict[str, Point], Field(fail_fast=True)] = Field(description="The update rule's, by its parts")


class RunSettings(Strict):
    init_x: Point | None = Field(None, description="The starting point")
    optimizer: Literal[Optimizer, "sgd"] | None = Field(
        None, description="Default: `gd` if there is an `lr`, else `auto`. `sgd` is `gd`"
    )
    lr: Rate | None = Field(
        None, description=f"The learning rate, or a formula of `step`. Default: {_RATES}; `auto` takes none"
    )
    state: State | None = Field(None, description="From an earlier answer, to go on from its `x`")
    options: Options | None = None


class DescentRequest(RunSettings, FormulaRequest):
    function: str = Field("", description="The formula to minimise. Leave it out to solve `constraints`")
    constraints: Annotated[list[str], Field(fail_fast=True)] = Field(
        default_factory=list, description="Comparisons that must hold, such as `x + y <= 3` or `A @ x == b`"
    )
    step_num: Count | None = Field(
        None, description=f"Steps to take (default {runs.DEFAULT_STEPS}); for `auto`, a cap ({auto.DEFAULT_STEPS:,})"
    )
    tolerance: Annotated[Positive, Field(lt=1)] | None = Field(
        None, description="Stop when the distance to the minimum is this fraction of the size of x"
    )
    maximize: StrictBool = Field(False, description="Climb instead")
    bounds: Annotated[dict[str, Annotated[list[Side], Field(min_length=2, max_length=2)]], Field(fail_fast=True)] = (
        Field(default_factory=dict, description="`[low, high]` by name; `null` leaves a side open")
    )
    history_every: Count | None = Field(
        None, description="Keep every k-th step; 0 for no history. Default: every step that fits the answer"
    )
    history_rows: Count | None = Field(
        None, description="The most rows of a history in the JSON: half are its first, and the rest an even sample"
    )
    runs: Annotated[list[RunSettings], Field(min_length=1, fail_fast=True)] | None = Field(
        None, description="Overrides, one for each run, to compare or sweep"
    )
    starts: PositiveCount | None = Field(None, description="Search from this many starts within finite `bounds`")
    seed: Count = Field(0, description="Chooses the starts, and shuffles the batches")
    batch_size: PositiveCount | None = Field(None, description="The rows of data that each step sees")
    batch_data: Annotated[list[str], Field(min_length=1, fail_fast=True)] | None = Field(
        None, description="The arrays to split into batches. Default: those that the function reads with the most rows"
    )
    shuffle: StrictBool = Field(True, description="Whether each epoch takes the rows in a new order")
    track: Annotated[dict[str, str], Field(fail_fast=True)] = Field(
        default_factory=dict, description="Formulas by name, to evaluate on all their data at each row of the history"
    )
    include: Annotated[list[Literal["formulas", "fit", "state", "variables", "figure"]], Field(fail_fast=True)] = Field(
        default_factory=list, description="Extras"
    )

    def texts(self) -> list[Text]:
        tracked = [Text(formula, pointer_to("/track", name), "expression") for name, formula in self.track.items()]
        if not self.constraints and "function" not in self.model_fields_set:
            raise RequestError("missing", "function is required, unless there are constraints to solve.", "/function")
        function = [Text(self.function, kind="objective")] if self.function.strip() or not self.constraints else []
        return [*function, *constraints.texts(self.constraints), *tracked]
