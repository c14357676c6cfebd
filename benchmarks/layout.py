"""Convert between a named point and the flat vector that optimizers work on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


def _shape(part: Any) -> tuple[int, ...]:
    """Unlike np.shape, this does not convert a long list."""
    return (len(part), *_shape(part[0])) if hasattr(part, "__len__") else ()


@dataclass(frozen=True)
class Layout:
    """Hashable, so that it can be part of the key of a compiled formula."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, point: Mapping[str, Any]) -> Self:
        return cls(tuple(point), tuple(map(_shape, point.values())))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def flatten(self, point: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.asarray(point[name], float).ravel() for name in self.names])

    def split(self, flat: Any) -> dict[str, Any]:
        """Splits along the first axis, in any array library."""
        point, start = {}, 0
        for name, shape in zip(self.names, self.shapes, strict=True):
            point[name] = flat[start : start + math.prod(shape)] if shape else flat[start]
            if len(shape) > 1:
                point[name] = point[name].reshape(shape)
            start += math.prod(shape)
        return point
