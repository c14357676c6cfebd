"""Array types and constants that every layer shares."""

import sys
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]

EPSILON = sys.float_info.epsilon


def unit(vector: Array) -> Array:
    """Of length 1, also where its squares would leave the range of a float; NaN for zero."""
    vector = vector / np.abs(vector).max()
    result: Array = vector / np.sqrt(vector @ vector)
    return result
