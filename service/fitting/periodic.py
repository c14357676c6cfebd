"""What the search needs where a model has a sine: likely frequencies, phases, and the lowest of aliases."""

import numpy as np

from service.arrays import Array
from service.fitting.levenberg import descend
from service.fitting.model import PERIODIC, Model
from service.fitting.projection import project, rounding
from service.fitting.stack import Stack
from service.formula.graph import Node

PEAKS, OVERSAMPLING = 6, 4
# Uneven rows can show frequencies above their mean rate: up to this many times, and this many bins in all.
MAX_RATE, MAX_BINS = 32, 2**17
# An alias must fit better by this many variances, as rounded times may let it by chance, to beat the lower frequency.
SIGNIFICANT_GAIN = 9
MANY_TURNS = 100


def spectral_peaks(stack: Stack, misfit: Array) -> Array:
    """For each fit, the strongest frequencies of the misfit along its main predictor, in cycles over all rows."""
    place, rows = stack.abscissas[0], stack.model.rows
    fraction = np.nan_to_num((place - place.min(axis=0)) / np.ptp(place, axis=0))
    gaps = np.diff(np.sort(fraction, axis=0), axis=0)
    finest = 1 / np.quantile(gaps[gaps > 0], 0.05) if gaps.any() else 1
    bins = 2 ** int(np.log2(max(4, rows, min(finest, MAX_RATE * rows, MAX_BINS // stack.count))) + 1)
    grid = np.zeros((stack.count, 2 * bins + 1))
    values = np.nan_to_num(misfit, posinf=0, neginf=0)
    np.add.at(grid, (np.arange(stack.count), np.rint(2 * bins * fraction).astype(int)), values)
    highest = max(4, min(finest, bins)) / 2
    power = np.abs(np.fft.rfft(grid, 2 * bins * OVERSAMPLING))[:, : int(highest * OVERSAMPLING) + 2]
    summits = np.where((power[:, 1:-1] > power[:, :-2]) & (power[:, 1:-1] >= power[:, 2:]), power[:, 1:-1], 0)
    peaks: Array = (1 + np.argsort(-summits)[:, :PEAKS].T) / OVERSAMPLING
    return peaks


def _period(model: Model, angle: Node) -> float:
    """Half a circle if the signs that it changes all cancel, as in sin(u)^2 or abs(cos(u)); else a whole one."""
    odd: set[Node] = set()
    for node in model.nodes:
        count = sum([arg in odd for arg in node.args])
        is_even_power = node.op == "pow" and node.args[1].op == "constant" and node.args[1].param % 2 == 0
        if node.op in PERIODIC and node.args[0] is angle:
            odd.update([] if node.op == "tan" else [node])
        elif node.op in ("mul", "div", "neg"):
            odd.update([node] if count == 1 else [])
        elif count and node.op != "abs" and not is_even_power:
            return 2 * np.pi
    return 2 * np.pi if model.residual in odd else np.pi


def _phase_slopes(slopes: Array) -> Array:
    """From (parameter, row, fit): the slope of each parameter that moves an angle alike in every row, or NaN."""
    first = slopes[:, 0]
    return np.where(np.ptp(slopes, axis=1) < 1e-9 * np.abs(first), first, np.nan)


def phases(stack: Stack, x: Array) -> tuple[Array, Array]:
    """The change in each phase that turns its angle by a period, or NaN for other parameters; and its plainest value.

    That is 0, except for a shift of the predictor, as m is in sin(w*(t - m)), which belongs among the data.
    """
    turns, homes = np.full(x.shape, np.nan), np.zeros(x.shape)
    place, columns = stack.abscissas[0], np.arange(x.shape[1])
    first, last = place.argmin(axis=0), place.argmax(axis=0)
    for angle in stack.model.row_angles:
        values, slopes = stack.with_slopes(angle, x, angle.shape)
        slope, rate = _phase_slopes(slopes), (values[last, columns] - values[first, columns]) / np.ptp(place, axis=0)
        turns = np.fmax(turns, _period(stack.model, angle) / np.abs(slope))
        homes = np.where(np.abs(rate / slope + 1) < 1e-6, np.clip(0, place.min(axis=0), place.max(axis=0)), homes)
    return turns, homes


def unwound(stack: Stack, x: Array, start: Array) -> Array:
    """With each phase that has strayed by many turns brought back. Out there, rounding makes the fit another one."""
    x, (turns, homes) = x.copy(), phases(stack, x)
    whole = np.nan_to_num(np.rint((x - np.where(np.isnan(start), homes, start)) / turns))
    far = np.abs(whole) > MANY_TURNS
    for at in np.flatnonzero(far.any(axis=1)).tolist():
        shifts = np.zeros(x.shape)
        shifts[at] = np.where(far[at], -whole[at] * turns[at], 0)
        _adopt(stack, x, x.copy(), shifts, far[at])
    return x


def without_aliases(stack: Stack, x: Array, start: Array) -> Array:
    """Where an angle turns more than half a period from row to row, a slower one may fit as well."""
    x, columns = x.copy(), np.arange(stack.count)
    for angle in stack.model.row_angles if stack.model.rows > 1 else ():
        values, slopes = stack.with_slopes(angle, x, angle.shape)
        order, period = stack.orders[0], _period(stack.model, angle)
        steps = np.diff(np.take_along_axis(values, order, axis=0), axis=0)
        sizes = np.where((steps != 0) & (np.arange(1, len(order))[:, None] < stack.observations), np.abs(steps), np.inf)
        typical = sizes.argsort(axis=0)[np.isfinite(sizes).sum(axis=0) // 4, columns]
        step, before, after = steps[typical, columns], order[typical, columns], order[typical + 1, columns]
        folded, too_fast = _folded(step, period), np.abs(step) > period / 2
        # The step goes as this power of each parameter: 1 for a frequency, and -1 for a period.
        powers = x * (slopes[:, after, columns] - slopes[:, before, columns]) / step
        for at in np.flatnonzero((too_fast & (np.abs(powers) > 0.1)).any(axis=1)).tolist():
            slower = x.copy()
            slower[at] *= np.abs(folded / step) ** (1 / powers[at])
            moved, moved_slopes = stack.with_slopes(angle, slower, angle.shape)
            missing = np.sign(folded / step) * values[before, columns] - moved[before, columns]
            shifts = np.nan_to_num(_folded(missing, period) / _phase_slopes(moved_slopes))
            hinted = np.abs(np.log(np.abs(x[at] / start[at]))) < np.abs(np.log(np.abs(slower[at] / start[at])))
            wanted = too_fast & (np.abs(powers[at]) > 0.1) & ~hinted
            if _adopt(stack, x, slower, shifts, wanted).all():
                break
    return x


def _folded(angle: Array, period: float) -> Array:
    return np.asarray(angle - period * np.rint(angle / period))


def _adopt(stack: Stack, x: Array, other: Array, shifts: Array, wanted: Array) -> Array:
    """Replace fits in `x` where `other`, with one of its phases shifted, fits as well. Returns which."""
    value, adopted = project(stack, x)[1], np.zeros(stack.count, bool)
    variance = value / stack.observations if stack.model.observed else 1
    limit = value + SIGNIFICANT_GAIN * variance + 100 * rounding(stack, value)
    for phase in np.flatnonzero(shifts.any(axis=1)).tolist() or [0]:
        trial = other.copy()
        trial[phase] += shifts[phase]
        found = descend(stack, trial, 20, 1e-9)
        good = wanted & ~adopted & (found.value <= limit)
        x[:, good] = found.x[:, good]
        adopted |= good
    return adopted
