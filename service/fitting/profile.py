"""Profile intervals: how far each parameter can go, with the others refitted, before the value has risen too much."""

from collections.abc import Callable

import numpy as np

from service.arrays import Array

MAX_ITERATIONS = 60
TOLERANCE = 1e-8
# Short steps, each from the last refitted point, follow one valley.
FIRST_STEP, GROWTH = 0.35, 3
# A side that is still open this many standard intervals away has no end.
OPEN = 1e7

# Takes the index of each search, its parameter's value and a start; gives the refitted points and their values.
Refit = Callable[[Array, Array, Array], tuple[Array, Array]]


def find_ends(refit: Refit, x: Array, centre: Array, guess: Array, bound: Array, least: Array, rise: Array) -> Array:
    """For each search, where the value has risen from `least` by `rise`; NaN if it never does.

    A search starts from a column of `x` and goes from `centre` towards `guess`, as far as `bound`. The root of the
    rise is nearly linear in the distance, so secant steps on it converge fast.
    """
    x, ends = x.copy(), np.where(guess == centre, centre, np.nan)
    (active,) = (np.isfinite(guess) & (guess != centre) & (rise > 0)).nonzero()
    # Distances are in units of the guess's.
    unit = guess - centre
    limit = np.abs((bound - centre) / unit)
    inner, outer, distance = np.zeros(len(ends)), np.full(len(ends), np.inf), np.minimum(FIRST_STEP, limit)
    # Poles often lie just beyond 0, with another valley behind them, so no step passes it untried.
    zero = np.where(centre * unit < 0, -centre / unit, np.inf)
    distance = np.minimum(distance, zero)
    previous, previous_root = np.zeros(len(ends)), np.zeros(len(ends))
    for _ in range(MAX_ITERATIONS):
        if not active.size:
            break
        here = distance[active]
        points, values = refit(active, centre[active] + here * unit[active], x[:, active])
        root = np.sqrt(np.maximum(values - least[active], 0) / rise[active])
        inside = root < 1
        x[:, active[inside]], inner[active[inside]], outer[active[~inside]] = (
            points[:, inside],
            here[inside],
            here[~inside],
        )
        low, high = inner[active], outer[active]
        done = (np.abs(root - 1) < TOLERANCE) | (high - low < TOLERANCE * low) | (inside & (here == limit[active]))
        ends[active[done]] = (centre[active] + here * unit[active])[done]
        secant = here + (1 - root) * (here - previous[active]) / (root - previous_root[active])
        fallback = np.where(np.isinf(high), GROWTH * low, (low + high) / 2)
        trusted = (secant > low) & (secant < np.minimum(high, np.where(low > 0, GROWTH * low, np.inf)))
        previous[active], previous_root[active] = here, root
        stop = np.minimum(limit[active], np.where(low < zero[active], zero[active], np.inf))
        distance[active] = np.minimum(np.where(trusted, secant, fallback), stop)
        active = active[~done & (low < OPEN)]
    return ends
