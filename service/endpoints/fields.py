"""The kinds of value that requests hold. Each union picks one branch, so a mistake gives one error."""

import contextlib
import difflib
import struct
from collections.abc import Iterable
from itertools import chain, starmap
from operator import getitem
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError
from typing_extensions import TypeAliasType

from service.arrays import Array, as_vector
from service.errors import shorten

# Pydantic puts a branch's tag into an error's location; these cannot be mistaken for a name there.
TAGS = NUMBER, VECTOR, MATRIX, OBJECT, TEXT = "<number>", "<vector>", "<matrix>", "<object>", "<text>"
_SHORT_LIST = 200


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _kind(value: object) -> str:
    if isinstance(value, list):
        return MATRIX if value and isinstance(value[0], list) else VECTOR
    return NUMBER


def _read_points(points: Any, one_by_one: ValidatorFunctionWrapHandler) -> Any:
    """Flat lists of one length are read as a matrix, which is several times as fast."""
    alike = isinstance(points, list) and set(map(type, points)) == {list} and len(set(map(len, points))) == 1
    return _MATRIX.validate_python(points) if alike and _kind(points[0]) == VECTOR else one_by_one(points)


def _pack(numbers: list[Any]) -> Array:
    """A vector or a matrix."""
    if not isinstance(numbers[0], list):
        return as_vector(numbers)
    rows = starmap(struct.Struct(f"{len(numbers[0])}d").pack, numbers)
    return np.frombuffer(b"".join(rows)).reshape(len(numbers), -1)


def _read_array(numbers: Any, item_by_item: ValidatorFunctionWrapHandler) -> Array:
    """Packing refuses whatever is no number, so only a short or a faulty list is validated item by item."""
    if len(numbers) > _SHORT_LIST:
        with contextlib.suppress(struct.error, TypeError, ValueError):
            array = _pack(numbers)
            if array.size and np.isfinite(array).all() and not _has_booleans(numbers, array):
                return array
    try:
        return _pack(item_by_item(numbers))
    except struct.error:
        raise PydanticCustomError("ragged_matrix", "The rows of a matrix must have equal lengths") from None


def _has_booleans(numbers: list[Any], array: Array) -> bool:
    """They are packed as 0 and 1, so only such items need a look, unless there are many."""
    doubtful = np.flatnonzero((array == 0) | (array == 1))
    if 4 * len(doubtful) > array.size:
        items: Iterable[object] = chain.from_iterable(numbers) if array.ndim > 1 else numbers
    elif array.ndim > 1:
        rows, columns = (part.tolist() for part in np.divmod(doubtful, array.shape[1]))
        items = map(getitem, map(numbers.__getitem__, rows), columns)
    else:
        items = map(numbers.__getitem__, doubtful.tolist())
    return bool in set(map(type, items))


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, lt=1)]
Count = Annotated[int, Field(strict=True, ge=0), BeforeValidator(_whole)]
PositiveCount = Annotated[int, Field(strict=True, ge=1), BeforeValidator(_whole)]
# A number, or a formula.
Rate = Annotated[
    Annotated[Positive, Tag(NUMBER)] | Annotated[str, Field(min_length=1), Tag(TEXT)],
    Discriminator(lambda value: TEXT if isinstance(value, str) else NUMBER),
]

if TYPE_CHECKING:
    Values = Array
    Point = Array | dict[str, Array]
    Points = Array | list[Point]
    _MATRIX: TypeAdapter[Array]
    Side = float | list[Any] | None
else:
    _Row = Annotated[list[Number], Field(min_length=1, fail_fast=True)]
    _Matrix = Annotated[list[_Row], Field(min_length=1, fail_fast=True), WrapValidator(_read_array)]
    _VALUES = (
        Annotated[Number, AfterValidator(np.array), Tag(NUMBER)]
        | Annotated[_Row, WrapValidator(_read_array), Tag(VECTOR)]
        | Annotated[_Matrix, Tag(MATRIX)]
    )
    Values = TypeAliasType("Values", Annotated[_VALUES, Discriminator(_kind)])
    Point = TypeAliasType(
        "Point",
        Annotated[
            _VALUES | Annotated[dict[str, Values], Field(min_length=1, fail_fast=True), Tag(OBJECT)],
            Discriminator(lambda value: OBJECT if isinstance(value, dict) else _kind(value)),
        ],
    )
    _MATRIX = TypeAdapter(_Matrix)
    Points = Annotated[list[Point], Field(min_length=1, fail_fast=True), WrapValidator(_read_points)]
    _OpenRow = Annotated[list[Number | None], Field(min_length=1, fail_fast=True)]
    Side = TypeAliasType(
        "Side",
        Annotated[
            Annotated[Number | None, Tag(NUMBER)]
            | Annotated[_OpenRow, Tag(VECTOR)]
            | Annotated[list[_OpenRow], Field(min_length=1, fail_fast=True), Tag(MATRIX)],
            Discriminator(_kind),
        ],
    )

_OTHER_NAMES = {
    **dict.fromkeys(["learning_rate", "rate", "alpha", "eta", "step_size"], ("lr",)),
    **dict.fromkeys(["steps", "iterations", "max_iter", "maxiter", "max_steps", "epochs"], ("step_num",)),
    **dict.fromkeys(["x", "x0", "start", "point", "at", "init_x"], ("init_x", "at")),
    **dict.fromkeys(["f", "formula", "expression", "expr"], ("function",)),
    "tol": ("tolerance",),
}


class Strict(BaseModel):
    """Refuses the first unknown field, and says what may have been meant."""

    model_config = ConfigDict(extra="forbid")
    _field_names: ClassVar[frozenset[str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls._field_names = frozenset(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        if isinstance(given, dict) and not cls._field_names.issuperset(given):
            known = list(cls.model_fields)
            field = shorten(next(name for name in given if name not in known))
            close = [name for name in _OTHER_NAMES.get(field, ()) if name in known]
            close += difflib.get_close_matches(field.lower(), known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"The fields are {', '.join(known)}."
            raise PydanticCustomError(
                "unknown_field", "{advice}", {"field": field, "advice": f"Unknown field. {advice}"}
            )
        return given
