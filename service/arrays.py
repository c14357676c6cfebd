"""Array types and constants that every layer shares."""

import sys
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int, ...]

EPSILON = sys.float_info.epsilon
