"""Levenberg-Marquardt steps on a batch of fits at once. It only proposes points: the engine's verdict judges them."""

from typing import NamedTuple

import numpy as np

from service.arrays import EPSILON, Array
from service.fitting.projection import Local, linearise, rounding
from service.fitting.stack import Stack

FIRST_DAMPING, MIN_DAMPING, MAX_DAMPING = 1e-3, 1e-14, 1e10
# A likelihood may be unbounded beyond a pole or a change of sign, which a bold first step would leap to.
CAUTIOUS_DAMPING, MAX_CHANGE = 3.0, 0.2
# With less damping than this, a step that promises little is not merely a short one.
NEGLIGIBLE_DAMPING = 1e-6
# A run in a race gets this many steps, and goes on while it may come within this fraction of the leader.
MIN_RACING_STEPS, NEAR = 4, 0.5
# As a tolerance, this leaves a parameter within about 1e-9 of its standard error.
EXACT = 1e-19
# On the scale of chi-squared, where a difference of 1 matters.
MAX_NOISE = 1e-4
RUNAWAY = -MAX_NOISE / EPSILON


class Descended(NamedTuple):
    x: Array
    value: Array
    settled: Array  # came to rest by Newton's steps, unlike a run that is stuck or still on its way


def descend(
    stack: Stack, x: Array, steps: int, tolerance: float, damping: float | None = None, races: int = 0
) -> Descended:
    """Each fit stops when a step promises less than `tolerance` of its value; for a likelihood, of its rows.

    With `races`, column j competes in race j modulo that number, and stops once it cannot catch the leader.
    """
    nonlinear, width, is_squares = np.array(stack.model.nonlinear, int), x.shape[1], bool(stack.model.observed)
    here = linearise(stack, stack.clip(x.copy()))
    result = Descended(here.x.copy(), here.value.copy(), np.full(width, not nonlinear.size))
    if not nonlinear.size:
        return result
    damping = damping or (FIRST_DAMPING if is_squares else CAUTIOUS_DAMPING)
    fits, dampings, growth = np.arange(width), np.full(width, damping), np.full(width, 4.0)
    scales, last, gain = np.zeros(here.gradient.shape), np.full(width, np.inf), np.zeros(width)
    for taken in range(steps):
        # As in MINPACK, a scale never falls at once, which keeps a parameter from running off where it has no effect.
        scales = np.maximum(0.7 * scales, np.sqrt(np.abs(here.curvature.diagonal().T)))
        step, promised = _step(stack, here, scales, dampings)
        noise = rounding(stack, here.value)
        small, unseen = promised <= tolerance * (here.value if is_squares else stack.model.rows), promised <= noise
        going = np.isfinite(here.value + promised) & (dampings <= MAX_DAMPING) & (here.value > RUNAWAY)
        if np.count_nonzero(slight := small | unseen):
            small |= unseen & (promised > last / 2)
            settled = small & (dampings <= NEGLIGIBLE_DAMPING)
            going &= ~(settled | (small & (growth > 4)))
            result.settled[fits] = settled if is_squares else settled & _is_regular(stack, here, noise)
        result.value[fits] = here.value
        if races and taken >= MIN_RACING_STEPS and np.count_nonzero(result.settled):
            going &= _may_win(here.value, np.fmax(promised, gain) * (steps - taken), fits % races, result, races)
        (kept,) = going.nonzero()
        if len(kept) < len(fits):
            result.x[:, fits] = here.x
            if not kept.size:
                return result
            stack, here = stack.take(kept), Local(*[array.take(kept, -1) for array in here])
            state = (fits, dampings, growth, scales, step, promised, noise, slight)
            fits, dampings, growth, scales, step, promised, noise, slight = [a.take(kept, -1) for a in state]
        trial = here.x.copy()
        trial[nonlinear] += step
        there = linearise(stack, stack.clip(trial))
        accepted, gain = there.value <= here.value + noise, here.value - there.value
        easing = np.where(slight, 1e-3, np.minimum(np.maximum(1 - (2 * gain / promised - 1) ** 3, 0.1), 2))
        dampings = np.where(accepted, np.maximum(dampings * easing, MIN_DAMPING), np.maximum(dampings, 1e-9) * growth)
        growth, last = np.where(accepted, 4.0, 3 * growth), np.where(accepted, promised, np.inf)
        if np.count_nonzero(accepted) < len(fits):
            there = Local(*[np.where(accepted, new, old) for new, old in zip(there, here, strict=True)])
        here = there
    result.x[:, fits], result.value[fits] = here.x, here.value
    return result


def _may_win(values: Array, hope: Array, race: Array, finished: Descended, races: int) -> Array:
    """Whether each could, at its present pace, come near a run that has settled."""
    leaders = np.where(finished.settled, finished.value, np.inf).reshape(-1, races).min(axis=0)[race]
    return np.asarray(values - hope < leaders + NEAR * np.abs(leaders))


def _is_regular(stack: Stack, here: Local, noise: Array) -> Array:
    """A likelihood also comes to rest far out, where its curvature has underflowed or its digits have cancelled."""
    held = (here.x <= stack.low) | (here.x >= stack.high)
    regular: Array = ((here.curvature.diagonal().T > 0) | held).all(axis=0) & (noise < MAX_NOISE)
    return regular


def _step(stack: Stack, here: Local, scales: Array, dampings: Array) -> tuple[Array, Array]:
    """The damped step, and the fall in value that it promises."""
    inverse = np.where(scales > 0, 1 / scales, 0.0)
    if stack.bounded:
        nonlinear = stack.model.nonlinear
        x, low, high = here.x[nonlinear], stack.low[nonlinear], stack.high[nonlinear]
        inverse[((x <= low) & (here.gradient >= 0)) | ((x >= high) & (here.gradient <= 0))] = 0
    gradient = here.gradient * inverse
    matrix = here.curvature * inverse * inverse[:, None]
    if stack.model.observed:
        step = _solve(matrix, gradient, dampings)
        return step * inverse, np.add.reduce((dampings * step - gradient) * step)
    # Negative curvature counts as positive.
    eigenvalues, vectors = np.linalg.eigh(np.where(np.isfinite(matrix), matrix, 0.0).T)
    parts = np.einsum("fik,if->fk", vectors, gradient) / (np.abs(eigenvalues) + dampings[:, None])
    step = -np.einsum("fik,fk->if", vectors, parts)
    promised, step = ((dampings * step - gradient) * step).sum(axis=0), step * inverse
    # A count, a width or a share that leaps or changes sign loses its meaning, so only a trusted model may ask for it.
    doubtful = (eigenvalues[:, 0] < 0) | (dampings > FIRST_DAMPING / 10)
    reach = np.where(doubtful & (here.x != 0), MAX_CHANGE * np.abs(here.x), np.inf)
    return np.clip(step, -reach, reach), promised


def _solve(matrix: Array, gradient: Array, dampings: Array) -> Array:
    if len(gradient) == 1:
        return np.asarray(-gradient / (matrix[0] + dampings))
    matrices = np.where(np.isfinite(matrix), matrix, 0.0)
    np.einsum("iif->if", matrices)[...] += dampings
    return np.linalg.solve(matrices.T, -gradient.T[..., None])[..., 0].T
