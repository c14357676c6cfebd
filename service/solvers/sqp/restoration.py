"""Find a point that meets the constraints, by Levenberg-Marquardt steps on the squares of their violations."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.problem import matrices
from service.problem.matrices import Matrix
from service.problem.program import Program, Sample
from service.problem.scaling import Linearisation, Units
from service.verdict import kkt

FIRST_DAMPING, MIN_DAMPING, MAX_DAMPING = 1e-3, 1e-28, 1e10
MAX_STEPS, STEPS_PER_SCALING = 400, 20
# A variable under this fraction of its length is tried at 0, where a root of higher order is only crept up on.
NEARLY_ZERO = 1e-9
# The steps end when this many together have lowered the squares by less than this fraction.
PATIENCE, LEAST_GAIN = 20, 0.01
# Where they end short of a system's root, this many undamped steps are tried, up to this many lengths away.
NEWTON_STEPS, NEWTON_REACH = 30, 1e3
# Steps shrink below this many lengths towards a root, but not along a tail.
LAST_NEWTON_STEP = 1e-3


def restored(program: Program, x: Array, lengths: Array) -> Sample:
    """The point of least violation that steps from `x` reach."""
    if not program.own_count:
        return program.sample(x)
    rows = program.feasibility
    first = sample = rows.sample(x)
    if sample.is_finite:
        (sample,) = deque(_steps(rows, sample, lengths), 1) or [sample]
        zeroed = rows.sample(np.where(np.abs(sample.x) < NEARLY_ZERO * lengths, 0.0, sample.x))
        sample = zeroed if (zeroed.violations <= sample.violations).all() else sample
        if rows.equal.sum() > 1 and not rows.is_linearly_constrained and not is_feasible(rows, sample):
            sample = _by_newton(rows, sample, lengths) or _by_newton(rows, first, lengths) or sample
    found = program.sample(sample.x)
    if found.is_finite or not program.sample(x).is_finite:
        return found
    (sample,) = deque(_steps(rows, first, lengths, domain=program), 1) or [first]
    return program.sample(sample.x)


def is_feasible(program: Program, sample: Sample) -> bool:
    return sample.is_finite and kkt.standing(program, Linearisation.at(program, sample)).is_feasible


def _steps(program: Program, sample: Sample, lengths: Array, domain: Program | None = None) -> Iterator[Sample]:
    """They keep to where the function of `domain` is defined, by moving each variable in proportion to its size."""
    damping, start = FIRST_DAMPING, sample.x
    costs: list[float] = []
    for count in range(MAX_STEPS):
        at = Linearisation.at(program, sample)
        # Rounding in large rows must not hide the violation of small ones.
        noise = 4 * EPSILON * at.magnitudes[1]
        if not at.is_finite or (sample.violations <= noise).all():
            return
        if count % STEPS_PER_SCALING == 0:
            units, costs = Units.of(program, at, np.maximum(lengths, np.abs(sample.x - start))), []
        if domain:
            units.variables = np.where(sample.x == 0, lengths, np.abs(sample.x))
        program.factor_work(None, at.jacobian)
        involved = program.equal | (sample.rows > 0)
        rows = np.where(sample.violations > noise, sample.rows / units.rows, 0.0)[involved]
        jacobian = units.jacobian(at.jacobian)[involved]
        costs.append(cost := float(rows @ rows))
        if len(costs) == PATIENCE and cost > (1 - LEAST_GAIN) * costs[0]:
            return
        while True:
            budget.check()
            move = _step(program, sample.x, rows, jacobian, damping)
            trial = program.sample(sample.x + move * units.variables)
            if damping > MAX_DAMPING or (trial.x == sample.x).all():
                return
            predicted = cost - np.square(rows + jacobian @ ((trial.x - sample.x) / units.variables)).sum()
            gain = cost - np.square(trial.violations / units.rows)[trial.violations > noise].sum()
            if trial.is_finite and gain > max(1e-3 * predicted, 0) and (not domain or domain.sample(trial.x).is_finite):
                break
            damping *= 8
        damping = max(damping * (0.2 if gain > 0.75 * predicted else 1 if gain > 0.25 * predicted else 2), MIN_DAMPING)
        sample = trial
        yield sample


def _by_newton(program: Program, sample: Sample, lengths: Array) -> Sample | None:
    """A root, by full steps. They may climb, so they cut across valleys in which damped ones are caught."""
    start, length = sample.x, np.inf
    for _ in range(NEWTON_STEPS):
        at = Linearisation.at(program, sample)
        if not (sample.is_finite and at.is_finite) or (np.abs(sample.x - start) > NEWTON_REACH * lengths).any():
            break
        if kkt.standing(program, at).is_feasible:
            return sample if length < LAST_NEWTON_STEP else None
        units, involved = Units.of(program, at, lengths), program.equal | (sample.rows > 0)
        rows, jacobian = (sample.rows / units.rows)[involved], units.jacobian(at.jacobian)[involved]
        move = _step(program, sample.x, rows, jacobian, MIN_DAMPING)
        sample, length = program.sample(sample.x + move * lengths), np.abs(move).max()
    return None


def _step(program: Program, x: Array, rows: Array, jacobian: Matrix, damping: float) -> Array:
    """The damped least-squares step, in the variables that it does not push through a bound."""
    move: Array = -(rows @ jacobian)
    free = np.ones(len(x), bool)
    for attempt in range(5):
        blocked = ((x <= program.low) & (move < 0)) | ((x >= program.high) & (move > 0))
        if attempt and not blocked.any():
            break
        budget.check()
        free &= ~blocked
        count, columns = int(free.sum()), jacobian[:, free]
        slope = float(np.abs(matrices.entries(columns)).max(initial=0.0))
        root = (damping * slope * float(np.linalg.norm(rows))) ** 0.5
        solve = matrices.solver(
            matrices.saddle_point_matrix(matrices.diagonal(np.full(count, root), jacobian), columns, root)
        )
        move = np.zeros(len(x))
        if solve:
            move[free] = solve(np.concatenate([np.zeros(count), -rows]))[:count]
    return move
