"""The request of /fit, and the shape of its answer for the OpenAPI document and the tests."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, StrictBool, Tag

from service.endpoints.answers import ArrayAnswer, Closed, Constraint, Matrix, Note
from service.endpoints.fields import NUMBER, TEXT, Count, Number, Positive, Side, Strict, Values
from service.endpoints.view import View
from service.verdict.endings import Status

# The cells are checked as they are read, and only those of columns that are used.
Table = dict[str, Any] | list[Any] | str
_TABLE = "Columns by name, a list of records, or the text of a table"
PerRow = Annotated[
    Annotated[Number, Tag(NUMBER)] | Annotated[str, Tag(TEXT)],
    Discriminator(
        lambda value: None if isinstance(value, list) else TEXT if isinstance(value, str) else NUMBER,
        custom_error_type="list_for_column",
        custom_error_message="Put the list in data as a column, and send its name here",
    ),
]


class FitRequest(Strict):
    model: str | None = Field(None, description="`observed = prediction`. Names that are not data are parameters")
    log_likelihood: str | None = Field(None, description="In place of `model`: that of a row, or their sum")
    data: Table = Field(description=_TABLE)
    start: Annotated[dict[str, Values], Field(fail_fast=True)] = Field(
        default_factory=dict, description="A hint for any of the parameters. It gives a vector parameter its length"
    )
    search: StrictBool = Field(True, description="`false` descends from `start` alone")
    sigma: PerRow | None = Field(None, description="Known standard deviations: a number, or a formula of the data")
    weights: PerRow | None = Field(None, description="Relative weights: a formula of the data")
    loss: Literal["squares", "huber"] = Field("squares", description="`huber` limits the pull of outliers")
    bounds: Annotated[dict[str, Annotated[list[Side], Field(min_length=2, max_length=2)]], Field(fail_fast=True)] = (
        Field(default_factory=dict, description="`[low, high]` by name; `null` leaves a side open")
    )
    constraints: Annotated[list[str], Field(fail_fast=True)] = Field(
        default_factory=list, description="Comparisons that the parameters must meet, such as `a + b = 1`"
    )
    by: str | None = Field(None, description="A column of labels: each group of rows gets a fit of its own")
    shared: Annotated[list[str], Field(fail_fast=True)] = Field(
        default_factory=list, description="With `by`: parameters that all groups have in common"
    )
    confidence: Annotated[Positive, Field(lt=1)] = Field(0.95, description="The level of every interval")
    derived: Annotated[dict[str, str], Field(fail_fast=True)] = Field(
        default_factory=dict, description="Formulas of the parameters, by name, to be given with their errors"
    )
    predict: Table | None = Field(None, description=f"New values of the predictors. {_TABLE}")
    include: Annotated[list[Literal["residuals", "profile", "figure"]], Field(fail_fast=True)] = Field(
        default_factory=list, description="Extras"
    )
    seed: Count = Field(0, description="Chooses the search's candidates")
    time_limit: Positive | None = Field(None, description="Seconds, up to the server's limit, which is the default")
    view: View | None = Field(None, description="How to frame the figure; other forms of an answer ignore it")


Column = list[float | None]


class Derived(Closed):
    value: ArrayAnswer
    standard_error: ArrayAnswer
    interval: list[Any]


class Prediction(Closed):
    value: Column
    standard_error: Column
    interval: Matrix = Field(description="Of the curve")
    observation_interval: Matrix = Field(description="Of one new observation")


class FitSummary(Closed):
    """With `by`, the top level has estimates only of `shared` parameters."""

    status: Status
    message: str
    notes: list[Note]
    rows: int = Field(description="How many observations were fitted")
    dropped_rows: list[int] = Field(description="Those with a gap, counting from 0")
    parameters: dict[str, ArrayAnswer] | None = None
    standard_errors: dict[str, ArrayAnswer] | None = None
    intervals: dict[str, list[Any]] | None = None
    variables: list[str] | None = Field(None, description="The labels of the rows of `covariance`")
    covariance: Matrix | None = None
    undetermined: list[str] | None = Field(None, description="Labels of what the data cannot pin down")
    columns: list[str] = Field(description="Those that were read")
    degrees_of_freedom: int | None = None
    sum_of_squares: float | None = Field(None, description="Weighted; with `sigma`, chi-squared")
    r_squared: float | None = None
    p_value: float | None = Field(None, description="With `sigma`: the upper tail of chi-squared")
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    outliers: list[int] | None = Field(None, description="For `huber`: the rows beyond three scales")
    constraints: list[Constraint] | None = Field(
        None, description="Multipliers are of the sum of squares or likelihood"
    )
    derived: dict[str, Derived] | None = None
    prediction: Prediction | None = None
    fitted: Column | None = None
    residuals: Column | None = Field(None, description="Observed less fitted")
    profile_intervals: dict[str, list[Any]] | None = Field(None, description="`null` for an open side")


class GroupAnswer(FitSummary):
    group: str | float | bool


class FitAnswer(FitSummary):
    groups: list[GroupAnswer] | None = None
    figure: str | None = Field(None, description="With `include`: the SVG of this same run")
