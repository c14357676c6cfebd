"""Units in which a program's variables, function and rows are all of about size 1."""

from dataclasses import dataclass

import numpy as np

from service.arrays import EPSILON, Array
from service.problem import matrices
from service.problem.matrices import Matrix
from service.problem.program import Program, Sample

# A variable's length is kept within this factor of the change in it that matters to some row.
LEEWAY = 1e3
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
        return bool(np.isfinite(self.gradient.sum() + matrices.entries(self.jacobian).sum()))

    def magnitudes(self) -> tuple[float, Array]:
        """About the size of the terms of the function, and of each row."""
        size, sample = np.abs(self.sample.x), self.sample
        return abs(sample.value) + float(np.abs(self.gradient) @ size), np.abs(sample.rows) + abs(self.jacobian) @ size


@dataclass
class Units:
    variables: Array
    function: float
    rows: Array

    @classmethod
    def of(cls, program: Program, at: Linearisation, lengths: Array, hessian: Matrix | None = None) -> "Units":
        """From `lengths` for the user's variables. The function and each row are measured by their largest slope."""
        variables = np.zeros(program.size)
        variables[: program.own_size] = lengths
        ones = np.ones(program.count)
        if program.size > program.own_size:
            # An extra variable is measured as the rows that define it are.
            own = program.own_count
            sizes = matrices.row_maxima(matrices.scaled(at.jacobian[own:], ones[own:], variables))
            np.maximum.at(variables, program.corner_variables, sizes)
            variables[variables == 0] = 1.0
        rows = matrices.row_maxima(matrices.scaled(at.jacobian, ones, variables))
        # A row with almost no slope must not outweigh all the others.
        rows = np.maximum(rows, at.sample.violations / LEEWAY)
        function = float(np.abs(at.gradient * variables).max())
        if hessian is not None:
            function = max(function, float(np.abs(hessian.diagonal() * variables**2).max()) / LEEWAY)
        return cls(variables, function if function > 1e-300 else 1.0, np.where(rows > 1e-300, rows, 1.0))

    def gradient(self, gradient: Array) -> Array:
        result: Array = gradient * self.variables / self.function
        return result

    def jacobian(self, jacobian: Matrix) -> Matrix:
        return matrices.scaled(jacobian, 1 / self.rows, self.variables)

    def hessian(self, hessian: Matrix) -> Matrix:
        return matrices.scaled(hessian, self.variables / self.function, self.variables)


def first_lengths(program: Program, at: Linearisation) -> Array:
    """Each variable's size; at 0, it is 1 unless the slopes show that to be far too short or long."""
    size = np.abs(at.sample.x[: program.own_size])
    if program.is_quadratic:
        return balanced_lengths(program, at)
    if (size > EPSILON**0.5).all():
        return within_bounds(program, size)
    balanced = balanced_lengths(program, at)
    guess = np.where((balanced > LEEWAY) | (balanced < 1 / LEEWAY), balanced, 1.0)
    return within_bounds(program, np.where(size > EPSILON**0.5 * guess, size, guess))


def balanced_lengths(program: Program, at: Linearisation) -> Array:
    """Lengths at which the terms of each row, and the row's own magnitude, are alike in their geometric mean.

    This is the scaling of Curtis and Reid (1972). No length is less than its variable's size.
    """
    function, rows = at.magnitudes()
    gradient = at.gradient[None] if matrices.is_dense(at.jacobian) else matrices.sparse(at.gradient[None])
    row, column, slopes = matrices.nonzeros(matrices.blocks([[gradient], [at.jacobian]]))
    logs, magnitudes = np.log(np.abs(slopes)), np.append(function, rows)
    known = (magnitudes > 0) & np.isfinite(magnitudes)
    anchors = np.log(np.where(known, magnitudes, 1.0))
    in_row = np.maximum(np.bincount(row, minlength=len(known)) + known, 1)
    in_column = np.maximum(np.bincount(column, minlength=program.size), 1)
    lengths = np.zeros(program.size)
    for _ in range(MAX_BALANCING_SWEEPS):
        levels = (np.bincount(row, logs + lengths[column], len(known)) + anchors) / in_row
        lengths, before = np.bincount(column, levels[row] - logs, program.size) / in_column, lengths
        if not np.abs(lengths - before).max() > 0.1:
            break
    own = program.own_size
    balanced = np.exp(np.clip(np.nan_to_num(lengths[:own]), -300, 300))
    return within_bounds(program, np.maximum(balanced, np.abs(at.sample.x[:own])))


def within_bounds(program: Program, lengths: Array) -> Array:
    width = (program.high - program.low)[: program.own_size]
    return np.where(width > 0, np.minimum(lengths, width), lengths)
