"""Units in which a program's variables, function and rows are all of about size 1."""

import functools
from dataclasses import dataclass

import numpy as np

from service.arrays import EPSILON, Array
from service.problem import matrices
from service.problem.matrices import Matrix
from service.problem.program import Program, Sample
from service.tolerances import RESOLUTION, SLIGHT

# A variable's length is kept within this factor of the change in it that matters to some row.
LEEWAY = 1e3
# A variable that matters over less than this share of its size has an offset.
OFFSET = 1e-4
MAX_BALANCING_SWEEPS = 30


@dataclass
class Linearisation:
    sample: Sample
    gradient: Array
    jacobian: Matrix

    @classmethod
    def at(cls, program: Program, sample: Sample) -> "Linearisation":
        return cls(sample, *program.slopes(sample.x))

    @property
    def is_finite(self) -> bool:
        return matrices.is_finite(self.gradient) and matrices.is_finite(self.jacobian)

    @functools.cached_property
    def row_terms(self) -> Array:
        """About the size of those terms of each row that hold a variable."""
        return np.asarray(abs(self.jacobian) @ np.abs(self.sample.x))

    @functools.cached_property
    def magnitudes(self) -> tuple[float, Array]:
        """About the size of the terms of the function, and of each row."""
        sample = self.sample
        function = abs(sample.value) + float(np.abs(self.gradient).dot(np.abs(sample.x)))
        return function, np.abs(sample.rows) + self.row_terms


@dataclass
class Units:
    variables: Array
    function: float
    rows: Array

    @classmethod
    def of(
        cls,
        program: Program,
        at: Linearisation,
        lengths: Array,
        hessian: Matrix | None = None,
        may_shorten: bool = True,
    ) -> "Units":
        """From `lengths` for the user's variables. The function and each row are measured by their largest slope."""
        variables = lengths
        if program.size > program.own_size:
            # An extra variable is measured as the rows that define it are.
            variables = np.concatenate([lengths, np.zeros(program.size - program.own_size)])
            sizes = matrices.row_maxima(matrices.scaled(at.jacobian[program.own_count :], None, variables))
            np.maximum.at(variables, program.corner_variables, sizes)
            variables[variables == 0] = 1.0
        rows = matrices.row_maxima(matrices.scaled(at.jacobian, None, variables))
        # A row with almost no slope must not outweigh all the others.
        rows = np.maximum(rows, at.sample.violations / LEEWAY)
        slopes = np.abs(at.gradient * variables)
        function = float(slopes.max())
        if hessian is not None:
            curvatures = np.abs(hessian.diagonal() * variables**2)
            bend = float(curvatures.max()) / LEEWAY
            if may_shorten and bend > LEEWAY * function:
                lengths = _within_curvature(at.sample.x, variables, slopes, curvatures)[: program.own_size]
                return cls.of(program, at, lengths, hessian, may_shorten=False)
            function = max(function, bend)
        return cls(variables, function if function > 1e-300 else 1.0, np.where(rows > 1e-300, rows, 1.0))

    def gradient(self, gradient: Array) -> Array:
        result: Array = gradient * self.variables / self.function
        return result

    def jacobian(self, jacobian: Matrix) -> Matrix:
        return matrices.scaled(jacobian, 1 / self.rows, self.variables)

    def hessian(self, hessian: Matrix) -> Matrix:
        return matrices.scaled(hessian, self.variables / self.function, self.variables)


def _within_curvature(x: Array, lengths: Array, slopes: Array, curvatures: Array) -> Array:
    """Cut short the lengths over which curvature alone would dwarf the slopes that press on constraints.

    An intercept at its best value has next to no slope, or a large offset. Measured by either, it would make the
    function's unit so large that all other variables seem to be at rest. Slopes and curvatures are in scaled units.
    """
    if not (slopes > SLIGHT * curvatures).any():
        return lengths
    gain = (slopes * np.fmin(1.0, slopes / curvatures)).max()
    shortened = np.maximum(lengths * np.sqrt(LEEWAY * gain / curvatures), LEEWAY * RESOLUTION * np.abs(x))
    return np.where(curvatures > LEEWAY * gain, np.minimum(shortened, lengths), lengths)


def first_lengths(program: Program, at: Linearisation) -> tuple[Array, Array]:
    """Each variable's length, and the origin from which its size is taken.

    The length is the variable's size, and at 0 it is 1, unless the slopes show that to be far too short or long.
    A variable such as Unix time, which matters over a tiny share of its size, is measured from where it is.
    """
    x = at.sample.x[: program.own_size]
    size, magnitudes = np.abs(x), np.concatenate(at.magnitudes, axis=None)
    values = np.abs(np.concatenate([[at.sample.value], at.sample.rows]))
    values[values < RESOLUTION * magnitudes] = 0
    origin = np.zeros(len(x))
    if ((values > 0) & (values < OFFSET * magnitudes)).any():
        local = _balanced(program, at, values)
        origin = np.where(local < OFFSET * size, x, 0.0)
        size = np.where(origin != 0, np.maximum(local, LEEWAY * RESOLUTION * size), size)
    if program.is_quadratic or (size <= EPSILON**0.5).any():
        guess = _balanced(program, at, values if origin.any() else magnitudes)
        if program.is_quadratic:
            return within_bounds(program, np.maximum(guess, size)), origin
        guess = np.where((guess > LEEWAY) | (guess < 1 / LEEWAY), guess, 1.0)
        size = np.where(size > EPSILON**0.5 * guess, size, guess)
    return within_bounds(program, size), origin


def balanced_lengths(program: Program, at: Linearisation) -> Array:
    """Those at which each variable matters as much as the other terms of its rows, but no less than its size."""
    balanced = _balanced(program, at, np.append(*at.magnitudes))
    return within_bounds(program, np.maximum(balanced, np.abs(at.sample.x[: program.own_size])))


def _balanced(program: Program, at: Linearisation, magnitudes: Array) -> Array:
    """Curtis and Reid's scaling (1972): the terms of each row, and its magnitude, are alike in geometric mean."""
    gradient = at.gradient[None] if matrices.is_dense(at.jacobian) else matrices.sparse(at.gradient[None])
    row, column, slopes = matrices.nonzeros(matrices.blocks([[gradient], [at.jacobian]]))
    logs, known = np.log(np.abs(slopes)), (magnitudes > 0) & np.isfinite(magnitudes)
    anchors, lengths = np.log(np.where(known, magnitudes, 1.0)), np.zeros(program.size)
    for _ in range(2):
        in_row = np.maximum(np.bincount(row, minlength=len(known)) + known, 1)
        in_column = np.maximum(np.bincount(column, minlength=program.size), 1)
        for _ in range(MAX_BALANCING_SWEEPS):
            levels = (np.bincount(row, logs + lengths[column], len(known)) + anchors) / in_row
            lengths, before = np.bincount(column, levels[row] - logs, program.size) / in_column, lengths
            if not np.abs(lengths - before).max() > 0.1:
                break
        # A slope that is all but 0, as that of sin(x) at pi/2, says nothing of lengths.
        telling = logs + lengths[column] - levels[row] > np.log(OFFSET)
        if telling.all():
            break
        row, column, logs = row[telling], column[telling], logs[telling]
    return np.asarray(np.exp(matrices.finite_part(lengths[: program.own_size].clip(-300, 300))))


def within_bounds(program: Program, lengths: Array) -> Array:
    width = (program.high - program.low)[: program.own_size]
    return np.where(width > 0, np.minimum(lengths, width), lengths)
