"""Bounds on the rounding error of float64 results.

One pass over ranges, in plain Python, vouches for most requests at once. What it leaves is bounded over narrower
ranges, and at last point by point.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.calculus.tape import Tape
from service.formula.graph import Node, Operation, Rule
from service.formula.operations import OPERATIONS

# What a result that underflows is off by, in units of epsilon. Some libraries flush subnormal numbers to 0.
UNDERFLOW = 1e-307 / EPSILON
# An error below this counts as none, or no result that underflows could be accepted.
NEGLIGIBLE = 1e-297
# Numbers that the values of one chunk of points may hold.
CHUNK_SIZE = 4_000_000
MAX_WIDTH = 4096
# A pass over ranges costs as much as one over a few hundred points.
MIN_SPLIT = 3000

Range = tuple[float, float]


def error_bounds(tape: Tape, inputs: Mapping[Node, Array], results: Array, tolerance: float) -> tuple[Array, Array]:
    """A bound for each of the results, and for each point whether all are within this relative tolerance."""
    errors = _over_ranges(tape, inputs)[:, None]
    sure = _within(errors, results, tolerance)
    if sure.all():
        return errors, sure
    errors, left = errors.repeat(len(sure), axis=1), np.flatnonzero(~sure)
    budget.expect(len(left) * len(tape.nodes) * 1e-8)
    left = _over_narrower_ranges(tape, inputs, results, tolerance, errors, left)
    width = min(MAX_WIDTH, 1 + CHUNK_SIZE // len(tape.nodes))
    for part in (left[start : start + width] for start in range(0, len(left), width)):
        budget.check()
        errors[:, part] = _at_points(tape, _select(inputs, part), len(part))
    sure[:] = True
    sure[left] = _within(errors[:, left], results[:, left], tolerance)
    # NaN is a result like any other, if no argument on the way to it was in doubt.
    undefined = left[np.isnan(results[:, left]).any(axis=0)]
    sure[undefined] = _within(errors[:, undefined], np.fmin(np.abs(results[:, undefined]), np.inf), tolerance)
    return errors, sure


def _over_narrower_ranges(
    tape: Tape, inputs: Mapping[Node, Array], results: Array, tolerance: float, errors: Array, points: Array
) -> Array:
    """Split the points along the first variable, as long as that pays. Fills in `errors`, and returns those left."""
    if len(points) < MIN_SPLIT:
        return points
    pending, left = [points[np.argsort(next(iter(inputs.values()))[points])]], []
    while pending:
        budget.check()
        group = pending.pop()
        if len(group) < MIN_SPLIT:
            left.append(group)
            continue
        for part in np.array_split(group, 4):
            errors[:, part] = bound = _over_ranges(tape, _select(inputs, part))[:, None]
            pending.append(part[~_within(bound, results[:, part], tolerance)])
    return np.concatenate(left)


def _select(inputs: Mapping[Node, Array], points: Array) -> dict[Node, Array]:
    return {node: array[points] if array.ndim else array for node, array in inputs.items()}


def _within(errors: Array, results: Array, tolerance: float) -> Array:
    return np.asarray(((errors - NEGLIGIBLE) / tolerance < np.abs(results)).all(axis=0))


def _in_floats(function: Rule) -> Rule:
    """Comparisons give booleans, which NumPy will not subtract."""
    return lambda *args: np.asarray(function(*args), float)


_FUNCTIONS = {op: _in_floats(row.numpy) if row.corner else row.numpy for op, row in OPERATIONS.items() if row.numpy}


def _at_points(tape: Tape, inputs: Mapping[Node, Array], count: int) -> Array:
    values = tape.values(lambda node: inputs[node] if node.op == "input" else np.float64(node.param), _FUNCTIONS)
    size = {node: np.abs(value) for node, value in values.items()}
    overflowed = np.zeros(count, bool)
    for node in [node for node in size if not size[node].max() < np.inf]:
        # A NaN, or the infinity of a pole, reaches the result or is dropped whole, and so passes on no error.
        arguments = [values[arg] for arg in node.args]
        from_pole = functools.reduce(np.logical_or, [(a == 0) | ~np.isfinite(a) for a in arguments])
        overflowed |= np.isinf(size[node]) & ~from_pole
        size[node] = np.where(size[node] < np.inf, size[node], 0.0)
    bound = tape.bound(size, lambda node: np.fmin(np.abs(values[node]), np.inf), EPSILON, UNDERFLOW)
    errors = np.array([np.broadcast_to(error, count) for error in bound.errors], float)
    return np.where(bound.nonlinear | bound.tied | bound.near | overflowed, np.inf, EPSILON * errors)


def _over_ranges(tape: Tape, inputs: Mapping[Node, Array]) -> Array:
    """For each output, one bound for all the points; infinite if there is none."""
    try:
        size, least = _magnitudes(tape, inputs)
        if math.isfinite(sum(size.values())):
            bound = tape.bound(size, least, EPSILON, UNDERFLOW)
            if not (bound.nonlinear or bound.tied or bound.near):
                return np.array([EPSILON * error for error in bound.errors])
    except ArithmeticError:
        pass
    return np.full(len(tape.outputs), np.inf)


def _magnitudes(tape: Tape, inputs: Mapping[Node, Array]) -> tuple[dict[Node, float], Callable[[Node], float]]:
    """The greatest and the least of each node, over the points."""
    if all(array.size == 1 for array in inputs.values()):
        numbers = tape.values(lambda node: inputs[node].item() if node.op == "input" else node.param, _NUMBERS)
        size = dict(zip(numbers, map(abs, numbers.values()), strict=True))
        return size, size.__getitem__
    ends = {node: (float(array.min()), float(array.max())) for node, array in inputs.items()}
    ranges = tape.values(lambda node: ends[node] if node.op == "input" else (node.param, node.param), _RANGES)
    size = {node: high if high > -low else -low for node, (low, high) in ranges.items()}
    return size, lambda node: max(ranges[node][0], -ranges[node][1], 0.0)


def _product(a: Range, b: Range) -> Range:
    ends = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(ends), max(ends)


def _quotient(a: Range, b: Range) -> Range:
    if b[0] <= 0 <= b[1]:
        raise ZeroDivisionError
    return _product(a, (1 / b[1], 1 / b[0]))


def _range_of(op: str, row: Operation) -> Callable[..., Range]:
    """Its range, or ArithmeticError if the table does not tell or the range is not finite."""
    function = _FUNCTIONS[op]

    def enclose(a: Range, *rest: Range) -> Range:
        low, high = a
        others = [number for number, same in rest if number == same]
        if len(others) < len(rest):
            raise ArithmeticError
        if low == high:
            ends = [float(function(low, *others))]
        elif op in ("sin", "cos"):
            # Their slopes are at most 1.
            middle, reach = float(function(low / 2 + high / 2)), high / 2 - low / 2
            return max(-1.0, middle - reach), min(1.0, middle + reach)
        elif row.monotone:
            ends = function(np.array([low, min(max(low, 0), high), high]), *others).tolist()
        else:
            raise ArithmeticError
        if not math.isfinite(sum(ends)):
            raise ArithmeticError
        return min(ends), max(ends)

    return enclose


def _as_number(function: Rule) -> Rule:
    return lambda *args: float(function(*args))


_NUMBERS: dict[str, Rule] = {op: _as_number(function) for op, function in _FUNCTIONS.items()} | {
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "mul": operator.mul,
    "div": operator.truediv,
}
_RANGES: dict[str, Callable[..., Any]] = {op: _range_of(op, OPERATIONS[op]) for op in _FUNCTIONS} | {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "neg": lambda a: (-a[1], -a[0]),
    "mul": _product,
    "div": _quotient,
}
