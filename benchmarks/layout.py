"""Convert between a named point and the flat vector that optimizers work on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Layout:
    """Hashable, so that it can be part of the key of a compiled formula."""

    names: tuple[str, ...]
    lengths: tuple[int | None, ...]  # None for a single number

    @classmethod
    def of(cls, point: Mapping[str, Any]) -> Self:
        lengths = (len(part) if hasattr(part, "__len__") else None for part in point.values())
        return cls(tuple(point), tuple(lengths))

    @property
    def size(self) -> int:
        return sum(length or 1 for length in self.lengths)

    def flatten(self, point: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.asarray(point[name], float).ravel() for name in self.names])

    def split(self, flat: Any) -> dict[str, Any]:
        """Splits along the first axis, in any array library."""
        point, start = {}, 0
        for name, length in zip(self.names, self.lengths, strict=True):
            point[name] = flat[start] if length is None else flat[start : start + length]
            start += length or 1
        return point
