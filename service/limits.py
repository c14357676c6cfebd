"""Every limit on a request, declared once."""

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from service.errors import RequestError


class Limits(BaseSettings):
    """What one request may ask for."""

    model_config = SettingsConfigDict(
        env_prefix="DESCENT_", env_ignore_empty=True, json_schema_serialization_defaults_required=True
    )

    max_body_bytes: int = Field(32 * 2**20, gt=0, description="Bytes in a request body")
    max_formula_length: int = Field(200_000, gt=0, description="Characters in a formula")
    max_nesting: int = Field(200, gt=0, description="Levels of nesting in a formula")
    max_values: int = Field(2_100_000, gt=0, description="Numbers in a request")
    max_parts: int = Field(1_100_000, gt=0, description="Names, lists and objects in a request")
    max_name_bytes: int = Field(64, gt=0, description="Bytes in a name")
    max_order: int = Field(10, gt=0, description="Order of a derivative")
    max_operations: int = Field(500_000, gt=0, description="Operations in a formula and its derivatives")
    max_array_size: int = Field(10_000_000, gt=0, description="Numbers in one intermediate result")
    max_working_size: int = Field(40_000_000, gt=0, description="Numbers held at once while evaluating")
    max_multiplications: int = Field(10**10, gt=0, description="Multiplications in one matrix product")
    max_constraints: int = Field(2000, gt=0, description="Constraints in a request")
    max_constraint_rows: int = Field(100_000, gt=0, description="Numbers compared by all constraints together")
    max_matrix_entries: int = Field(6_000_000, gt=0, description="Entries in a Jacobian or Hessian of constraints")
    max_factor_work: int = Field(3 * 10**9, gt=0, description="Multiplications to factor the matrices of constraints")
    max_steps: int = Field(10_000_000, gt=0, description="Steps of a descent")
    max_runs: int = Field(10_000, gt=0, description="Runs or starts of a descent")
    max_answer_size: int = Field(2_000_000, gt=0, description="Numbers in a history, or another table")
    max_seconds: float = Field(10, gt=0, allow_inf_nan=False, description="Seconds of work on a request")


LIMITS = Limits()
# A name in an answer takes about the time and memory of this many numbers, and counts as that.
NUMBERS_PER_NAME = 10


def enforce(limit: str, amount: float, pointer: str, remedy: str = "", position: int | None = None) -> None:
    """Refuse the request if `amount` passes the named limit."""
    allowed = getattr(LIMITS, limit)
    if amount > allowed:
        what = Limits.model_fields[limit].description
        detail = f"{what}: {amount:,} is past the limit of {allowed:,} ({limit}). {remedy}"
        raise RequestError("limit_exceeded", detail.strip(), pointer, position)
