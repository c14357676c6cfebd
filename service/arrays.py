"""Array types and constants that every layer shares."""

import struct
import sys
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]

EPSILON = sys.float_info.epsilon


def as_vector(numbers: list[Any]) -> Array:
    """Read-only. Faster than np.array, which first inspects every item; what is no number raises struct.error."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}d").pack(*numbers))


def unit(vector: Array) -> Array:
    """Of length 1, also where its squares would leave the range of a float; NaN for zero."""
    vector = vector / np.abs(vector).max()
    result: Array = vector / np.sqrt(vector @ vector)
    return result
