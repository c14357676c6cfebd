"""The `view` field of a request."""

from typing import Annotated

from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from service.endpoints.fields import Number, Strict


def _rising(ends: list[float]) -> list[float]:
    if ends[0] >= ends[1]:
        raise PydanticCustomError("empty_range", "Send [low, high], with low under high")
    return ends


Range = Annotated[list[Number], Field(min_length=2, max_length=2, fail_fast=True), AfterValidator(_rising)]
Pixels = Annotated[Number, Field(ge=320, le=1600)]


class View(Strict):
    """The frame and the size of a figure. A range that is left out is chosen to fit."""

    x: Range | None = Field(None, description="`[low, high]` of the first panel's horizontal axis")
    y: Range | None = Field(None, description="`[low, high]` of the first panel's vertical axis")
    width: Pixels = Field(960, description="In pixels")
    height: Pixels = Field(540, description="In pixels. If it passes the width, two panels are stacked")
    scale: Annotated[Number, Field(ge=1, le=2)] = Field(1, description="Dots of a PNG for each pixel")
