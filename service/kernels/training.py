"""What changes from step to step in training: the rate, and the rows that a step sees.

Both depend on the step's number alone, so a run can go on in another request.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.errors import RequestError
from service.kernels.evaluator import Evaluator
from service.kernels.objective import Objective

# Rates are computed in whole pages, since the length of a batch decides the back end, and so the last bit.
PAGE = 512
# Numbers of data that are gathered at once, which should stay in the processor's cache.
MAX_GATHERED = 100_000


class BadRateError(RequestError):
    def __init__(self, step: int, rate: float, pointer: str):
        found = "undefined" if np.isnan(rate) else f"{rate:g}"
        detail = f"The rate is {found} at step {step:,}. It must be finite and 0 or more; step counts from 0."
        super().__init__("bad_rate", detail, pointer)
        self.step = step


class RateSchedule:
    def __init__(self, evaluator: Evaluator, steps: range, pointer: str):
        """Its formula is the rate, and its variable the step. A sample of `steps` is checked now, and each in time."""
        self.evaluator = evaluator
        self.formula = evaluator.compiled.source
        self._steps = steps
        self._pointer = pointer
        if steps:
            sample = np.linspace(steps[0], steps[-1], min(len(steps), PAGE)).round()
            self._checked(sample, evaluator.value(sample[None]))
        self._page, self._rates = -1, np.empty(0)

    def rates(self, first: int, count: int) -> Array:
        pages = [self._read(page) for page in range(first // PAGE, (first + count - 1) // PAGE + 1)]
        return self._checked(np.arange(first, first + count), np.concatenate(pages)[first % PAGE :][:count])

    def _read(self, page: int) -> Array:
        if page != self._page:
            self._page, self._rates = page, self.evaluator.value(page * PAGE + np.arange(float(PAGE))[None])
        return self._rates

    def _checked(self, steps: Array, rates: Array) -> Array:
        bad = ~((rates >= 0) & (rates < np.inf)) & (steps < self._steps.stop)
        if bad.any():
            raise BadRateError(int(steps[bad][0]), rates[bad][0], self._pointer)
        return rates


class Minibatches:
    def __init__(self, arrays: Mapping[int, Array], size: int, objectives: Mapping[int, Objective], seed: int | None):
        """`arrays` are by position in the data, and `objectives` by a batch's rows. No `seed` means no shuffling."""
        self._arrays = arrays
        self._size = size
        self._objectives = objectives
        self._seed = seed
        self._rows = len(next(iter(arrays.values())))
        self._longest = max(1, MAX_GATHERED * self._rows // sum(array.size for array in arrays.values()) // size)
        self._epoch, self._order = -1, np.arange(self._rows)

    def draw(self, first: int, count: int) -> Iterator[tuple[int, Objective, dict[int, Array]]]:
        """Steps in a row whose batches have one size: how many, their objective, and each array with a step axis."""
        size, (whole, rest) = self._size, divmod(self._rows, self._size)
        step, stop = first, first + count
        while step < stop:
            budget.check()
            epoch, batch = divmod(step, whole + bool(rest))
            steps, length = (min(whole - batch, stop - step, self._longest), size) if batch < whole else (1, rest)
            chosen = self._ordered(epoch)[batch * size :][: steps * length].reshape(steps, length)
            yield steps, self._objectives[length], {key: array.take(chosen, 0) for key, array in self._arrays.items()}
            step += steps

    def _ordered(self, epoch: int) -> Array:
        if self._seed is not None and epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self._seed, epoch]).permutation(self._rows)
        return self._order


@dataclass(frozen=True)
class Training:
    """Of a batch of runs that share a rule."""

    schedules: Sequence[RateSchedule | None] = ()  # for each run, if any has one in place of a constant rate
    minibatches: Minibatches | None = None
    step: int = 0  # steps taken in earlier requests
    memory: Array | None = None  # the rule's after those steps, with a column for each run
    resumable: bool = False  # the state will be handed back

    @property
    def may_be_split(self) -> bool:
        """Whether the steps may be shared out among requests, whose lengths must then not change the bits."""
        return bool(self.schedules or self.minibatches or self.step or self.resumable)


NO_TRAINING = Training()
