"""Low and high bounds on the variables."""

import numpy as np

from service.arrays import Array


class Bounds:
    """Its methods take one point, or a batch with that axis last."""

    def __init__(self, size: int):
        """Open on every side."""
        self.low, self.high = np.array([[-np.inf], [np.inf]]).repeat(size, axis=1)
        self.bounded = False

    def close(self, part: slice, low: Array, high: Array) -> None:
        self.low[part], self.high[part] = low, high
        self.bounded |= bool(np.isfinite(low).any() or np.isfinite(high).any())

    def sides(self, x: Array) -> tuple[Array, Array]:
        return (self.low, self.high) if x.ndim == 1 else (self.low[:, None], self.high[:, None])

    def clip(self, x: Array) -> Array:
        if not self.bounded:
            return x
        low, high = self.sides(x)
        clipped: Array = np.minimum(np.maximum(x, low), high)
        return clipped

    def holds(self, x: Array) -> bool:
        return not self.bounded or bool((self.clip(x) == x).all())

    def blocks(self, x: Array, move: Array) -> Array:
        """Which numbers stand on a bound that `move` would cross."""
        if not self.bounded:
            return np.zeros(x.shape, bool)
        low, high = self.sides(x)
        blocked: Array = ((x <= low) & (move < 0)) | ((x >= high) & (move > 0)) | (low == high)
        return blocked

    def project(self, x: Array, gradient: Array) -> Array:
        """The gradient, without the parts that only press on a bound."""
        return np.where(self.active(x, gradient), 0.0, gradient) if self.bounded else gradient

    def active(self, x: Array, gradient: Array) -> Array:
        """The active set: the numbers that the gradient presses against a bound."""
        return self.blocks(x, -gradient)
