"""How a point's names and shapes map to one flat vector, and back to the form that it was given in."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from service.arrays import Array, Shape

# "whole": a number or array that is the only variable. "list": one number for each variable.
Form = Literal["object", "whole", "list"]


class Layout:
    def __init__(self, names: Sequence[str], shapes: Sequence[Shape], form: Form):
        self.names = names
        self.shapes = shapes
        self.form = form
        ends = list(itertools.accumulate(map(math.prod, shapes), initial=0))
        self.slices = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
        self.size = ends[-1]
        self.all_scalars = not any(shapes)

    def split(self, x: Array) -> Any:
        """Each variable's value. A batch axis stays last."""
        if self.all_scalars:
            return x
        tail = x.shape[1:]
        return [
            x[part].reshape(shape + tail) if shape else x[part.start]
            for part, shape in zip(self.slices, self.shapes, strict=True)
        ]

    def present(self, x: Array) -> Any:
        """`x` in the point's form. Its last axis runs over the point's numbers; any other stays first."""
        if self.form == "list":
            return np.ascontiguousarray(x)
        if x.ndim == 1 and self.all_scalars:
            parts = x.tolist()
        else:
            parts = [
                np.ascontiguousarray(x[..., part]).reshape(x.shape[:-1] + shape)[()]
                for part, shape in zip(self.slices, self.shapes, strict=True)
            ]
        return self.each(parts)

    def present_each(self, points: Iterable[Array]) -> Iterator[Any]:
        """The same as `present` on each, and for named numbers several times as fast."""
        if self.form == "object" and self.all_scalars:
            return map(dict, map(zip, itertools.repeat(self.names), map(np.ndarray.tolist, points)))
        return map(self.present, points)

    def each(self, parts: list[Any]) -> Any:
        """One thing for each variable, in the point's form."""
        if self.form == "object":
            return dict(zip(self.names, parts, strict=True))
        return parts[0] if self.form == "whole" else parts

    def label(self, position: int) -> str:
        """The name of one of the point's numbers, such as "w[1]"."""
        variable = position if self.all_scalars else next(i for i, s in enumerate(self.slices) if position < s.stop)
        shape = self.shapes[variable]
        return self.names[variable] + subscript(position - self.slices[variable].start, shape)

    def labels(self) -> list[str]:
        return [
            name + subscript(position, shape)
            for name, shape in zip(self.names, self.shapes, strict=True)
            for position in range(math.prod(shape))
        ]


def subscript(position: int, shape: Shape) -> str:
    if len(shape) == 2:
        return f"[{position // shape[1]}, {position % shape[1]}]"
    return f"[{position}]" if shape else ""
