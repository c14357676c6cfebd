"""The lengths by which each variable is measured. No variable borrows another's, so units never matter."""

from dataclasses import dataclass

import numpy as np

from service.arrays import Array
from service.tolerances import HULL_RADIUS, RESOLUTION, SLIGHT


@dataclass(slots=True)
class Scales:
    """Of one run, or of a batch with that axis last."""

    start: Array
    reach: Array  # the farthest that each number has been from its start

    @classmethod
    def at(cls, start: Array) -> "Scales":
        return cls(start, np.zeros(start.shape))

    def __getitem__(self, runs: Array | slice | int | None) -> "Scales":
        return Scales(self.start[:, runs], self.reach[:, runs])

    def including(self, x: Array) -> "Scales":
        return Scales(self.start, np.fmax(self.reach, np.abs(x - self.start)))

    @property
    def extent(self) -> Array:
        """About the largest size that each number has had."""
        extent: Array = np.maximum(np.abs(self.start), self.reach)
        return extent

    def size(self, x: Array) -> Array:
        """A length for steps and probes: a number's size; at 0, the size that it has had; failing that, 1."""
        return np.where(x != 0, np.abs(x), np.where(self.extent > 0, self.extent, 1.0))

    def corner_size(self, x: Array) -> Array:
        """For sampling round a corner. A number that is caught near 0 keeps some of the size that it had.

        One that is far from 0 is measured by its way, so long as samples at HULL_RADIUS of that still differ.
        """
        way = np.maximum(self.reach, RESOLUTION / HULL_RADIUS * np.abs(x))
        size = np.maximum(self.size(x), SLIGHT**2 * self.extent)
        return np.where(self.reach > 0, np.minimum(size, way), size)

    def allowance(self, x: Array, minimum: Array, tolerance: float) -> Array:
        """How far from a minimum x may be: `tolerance` of both its size and its way there; at 0, of the way alone.

        Far from the origin, its size alone would pass a run that has only just set out.
        """
        # A wild step must not widen the allowance, so straying counts only up to the size of the start, if it has one.
        strayed = np.where(self.start != 0, np.minimum(self.reach, np.abs(self.start)), self.reach)
        way = np.maximum(strayed, np.abs(minimum - self.start))
        heads_for_zero = np.abs(minimum) <= tolerance**0.5 * np.abs(x)
        allowed: Array = tolerance * np.where(heads_for_zero, way, np.minimum(way, np.abs(x)))
        return allowed
