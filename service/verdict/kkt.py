"""The evidence that a point is a constrained minimum: the conditions of Karush, Kuhn and Tucker, and curvature.

Each row and each variable is held to its own terms, so no test depends on units. The solver supplies the
multipliers; any that meet the conditions prove them.
"""

from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import EPSILON, Array
from service.formula.differentiate import is_piecewise_polynomial
from service.problem import matrices
from service.problem.constraints import Outcome
from service.problem.matrices import Matrix
from service.problem.program import Program
from service.problem.scaling import Linearisation, Units
from service.tolerances import (
    ACTIVE,
    DEPARTURE,
    FEASIBLE,
    FLAT,
    HUGE,
    LINEAR_SHARE,
    NEGATIVE_CURVATURE,
    NEGLIGIBLE,
    OVERSHOOT,
    RESOLUTION,
    SIGNIFICANT,
    SLIGHT,
    STATIONARY,
    TOLERANCE,
)
from service.verdict.endings import Ending

# Past this many variables, eigenvalues cost too much.
MAX_DECOMPOSED = 1000
# Each of these sweeps halves the orders of magnitude between the rows of a Hessian (Ruiz, 2001).
EQUILIBRATIONS = 4
# A function has saturated if it stays level over these multiples of a slight move.
LADDER = np.array([1, 1e2, 1e4])
# Multipliers mean nothing if rounding could change them by this share.
UPSET = 0.1


@dataclass
class Evidence:
    program: Program
    at: Linearisation
    unmet: Array  # the rows that are violated
    active: Array
    multipliers: Array
    is_stationary: bool = False
    is_on_bound: bool = False
    is_proven: bool = False  # by curvature or convexity, so that no search nearby is needed
    is_singular: bool = False  # the multipliers are an effect of rounding, and the exact point has none
    is_level: bool = False  # in a variable that the function reads, as where it has underflowed
    is_asymptotic: bool = False  # the unmet rows hold, but only by rounding
    downhill: tuple[Array, ...] = ()  # moves along the constraints that curve down
    # What descents from nearby have shown.
    is_searched: bool = False  # they found nothing lower
    is_attracting: bool = False  # all came back, which shows a minimum that has no multipliers or no slope
    has_run_off: bool = False  # they left a variable that has grown very large as it was
    has_plunged: bool = False  # the run itself fell without limit

    @property
    def is_feasible(self) -> bool:
        return not self.unmet.any()

    @property
    def is_minimum(self) -> bool:
        is_lowest = self.is_searched and not self.has_run_off and not self.is_level
        return self.is_attracting or (self.is_stationary and (self.is_proven or is_lowest))

    @property
    def outcome(self) -> Outcome:
        own, is_priced = slice(self.program.own_count), self.is_minimum and self.is_stationary and not self.is_singular
        return Outcome(self.active[own], self.unmet[own], self.multipliers[own] if is_priced else None)


def conclude(evidence: Evidence) -> Ending:
    program = evidence.program
    if evidence.is_minimum:
        return (
            Ending.SOLVED if not program.has_objective else Ending.ON_BOUND if evidence.is_on_bound else Ending.MINIMUM
        )
    if evidence.has_plunged:
        return Ending.UNBOUNDED
    if not evidence.is_feasible:
        return Ending.ASYMPTOTE if evidence.is_asymptotic else Ending.INFEASIBLE
    if evidence.has_run_off or evidence.is_level:
        return Ending.RAN_OFF if evidence.has_run_off else Ending.FLAT
    return Ending.AT_JUMP if program.problem.traits.has_jumps else Ending.STUCK


def standing(program: Program, at: Linearisation) -> Evidence:
    """Which rows are violated and which active, with no claim of a minimum."""
    sample = at.sample
    size = np.abs(sample.rows)
    terms = matrices.finite_part(at.row_terms)
    # Linear rows are solved to the last digits, and so can tell milliseconds of Unix time apart.
    blur = terms * (LINEAR_SHARE if program.is_linearly_constrained else 1.0)
    unmet, active = ~(sample.violations <= FEASIBLE * blur), size <= ACTIVE * blur
    # Terms that hold no variable round too. The bound on that costs a routine, so it is found only in doubt.
    if (unmet | (~active & (size <= TOLERANCE * terms))).any():
        noise = SIGNIFICANT * program.rounding_errors(sample.x)[1]
        unmet, active = unmet & ~(sample.violations <= noise), active | (size <= noise)
    return Evidence(program, at, unmet, active, np.zeros(program.count))


def examine(
    program: Program, at: Linearisation, multipliers: Array, lengths: Array, proof_only: bool = False
) -> Evidence:
    """`lengths` condition the matrices, and say what is negligible. `proof_only` leaves out what explains a doubt."""
    evidence, x = standing(program, at), at.sample.x
    if not evidence.is_feasible or not program.has_objective:
        evidence.is_stationary = evidence.is_proven = evidence.is_feasible
        return evidence
    # A row with no slope balances none, and its multiplier would only inflate the curvature.
    multipliers = multipliers * (matrices.row_maxima(at.jacobian) > 0)
    sizes = np.abs(multipliers) * evidence.active
    multipliers = np.where(evidence.active & (program.equal | (multipliers > 0)), multipliers, 0.0)
    hessian = program.hessian(x, multipliers)
    if not at.is_finite or not matrices.is_finite(hessian):
        return evidence
    slopes = at.gradient + multipliers @ at.jacobian
    lengths, is_held_back = _past_fading_curvature(program, at, multipliers, hessian, lengths)
    if is_held_back:
        return evidence
    units = Units.of(program, at, lengths, hessian)
    blur = NEGLIGIBLE * units.function / units.rows * evidence.active
    evidence.multipliers = np.where(np.abs(multipliers) > blur, multipliers, 0.0)
    # An extra variable is a row's excess, which rounding may leave just above 0.
    margin = np.zeros(program.size)
    if program.size > program.own_size:
        margin[program.corner_variables] = ACTIVE * at.magnitudes[1][program.own_count :]
    inward = np.where(x <= program.low + margin, np.maximum(slopes, 0), 0) - np.where(
        x >= program.high, np.minimum(slopes, 0), 0
    )
    left = np.where(program.low == program.high, 0.0, np.abs(slopes) - inward)
    # A multiplier that is only noise may as well be 0; none may excuse more than its own part.
    shared = (STATIONARY * sizes + np.minimum(blur, 2 * sizes)) @ abs(at.jacobian)
    tolerance = shared + _own_tolerance(at, hessian, units, EPSILON * abs(at.sample.value))
    if (left > tolerance).any():
        tolerance = shared + _own_tolerance(at, hessian, units, program.rounding_errors(x)[0])
    if not (left <= tolerance).all():
        return evidence
    pressed = inward > tolerance
    held = pressed | (program.low == program.high)
    evidence.is_stationary = True
    evidence.is_on_bound = bool((pressed & (program.low < program.high))[: program.own_size].any())
    binding = program.equal | (np.abs(multipliers) > blur * (STATIONARY / NEGLIGIBLE))
    normals = units.jacobian(at.jacobian)[binding]
    _test_curvature(evidence, units, units.hessian(hessian), normals, ~held, units.gradient(slopes))
    if _is_singular(program, at, multipliers, hessian, units, ~held):
        evidence.is_singular = True
        evidence.downhill += (-units.gradient(at.gradient) * units.variables,)
    if not (evidence.is_proven or proof_only):
        evidence.is_level = _is_level(program, at, hessian, normals, ~held, units)
    return evidence


def _is_singular(
    program: Program, at: Linearisation, multipliers: Array, hessian: Matrix, units: Units, free: Array
) -> bool:
    """Whether moves that rounding hides would upset the multipliers, as where two circles touch or two lines cross."""
    x, scaled = at.sample.x, multipliers * units.rows / units.function
    binding = np.abs(scaled) > STATIONARY * np.abs(scaled).max(initial=0.0)
    if program.is_linearly_constrained or program.size > MAX_DECOMPOSED or not binding.any():
        return False
    normals = matrices.dense(units.jacobian(at.jacobian)[binding])
    # Exactly where two rows touch, their multipliers cancel each other and balance nothing.
    if np.abs(scaled[binding] @ normals).max() < RESOLUTION * np.abs(scaled).max():
        return True
    inverse = matrices.pseudo_inverse(normals * free, RESOLUTION)
    bends, signs = abs(units.hessian(hessian - program.hessian(x, 0 * multipliers))), np.sign(scaled[binding])

    def upset(noise: Array) -> float:
        """The change of the multipliers that this noise in the binding rows makes, as a share of the largest."""
        moves = np.abs(inverse @ (signs * noise)) + RESOLUTION * np.abs(x) / units.variables
        return float(((bends @ moves) @ np.abs(inverse)).max() / np.abs(scaled).max())

    # The bound on rounding costs a routine. Rows that resolve a far smaller change than would matter need none.
    rows, sizes = at.sample.rows[binding], units.rows[binding]
    change = TOLERANCE * min(1.0, UPSET / (upset(np.ones(len(rows))) + EPSILON))
    seen = (program.sample(x + change * (inverse @ signs) * units.variables).rows[binding] - rows) / sizes
    if (np.abs(seen - change * signs) + np.abs(rows) / sizes < SLIGHT * change).all() and upset(0 * rows) < UPSET / 2:
        return False
    return upset((np.abs(rows) + SIGNIFICANT * program.rounding_errors(x)[1][binding]) / sizes) > UPSET


def _past_fading_curvature(
    program: Program, at: Linearisation, multipliers: Array, hessian: Matrix, lengths: Array
) -> tuple[Array, bool]:
    """Near 0, x*log(x) has a curvature that would excuse any slope, but is gone a little farther out.

    Returns lengths that are cut short for such variables, and whether one is still pulled outwards from there.
    """
    own = program.own_size
    x, curvatures = at.sample.x[:own], hessian.diagonal()[:own]
    moves = np.where((np.abs(x) < SLIGHT * TOLERANCE * lengths) & (curvatures > 0), np.sign(x) * TOLERANCE * lengths, 0)
    if program.is_quadratic or not moves.any():
        return lengths, False
    out = Linearisation.at(program, program.sample(x + moves))
    here, there = ((each.gradient + multipliers @ each.jacobian)[:own] for each in (at, out))
    is_fading = np.abs(there - here) < 10 * SLIGHT * curvatures * np.abs(out.sample.x[:own] - x)
    reach = np.sqrt(np.abs(at.gradient[:own] * lengths).max() / curvatures)
    lengths = np.where(is_fading, np.clip(reach, np.abs(x), lengths), lengths)
    return lengths, bool((is_fading & (there * moves < 0)).any())


def _own_tolerance(at: Linearisation, hessian: Matrix, units: Units, noise: float) -> Array:
    """The slope that each variable may keep: a share of the function's, or what a move too small to matter leaves."""
    curvatures, lengths = np.abs(hessian.diagonal()), units.variables
    unseen = np.sqrt(curvatures * SIGNIFICANT * (noise + NEGLIGIBLE**2 * units.function))
    tolerance: Array = STATIONARY * np.abs(at.gradient) + np.minimum(unseen, TOLERANCE * curvatures * lengths)
    tolerance += abs(hessian) @ (
        RESOLUTION * np.abs(at.sample.x)
        + SLIGHT * STATIONARY * np.minimum(np.abs(at.sample.x), lengths)
        + NEGLIGIBLE * lengths
    )
    return tolerance


def _test_curvature(
    evidence: Evidence, units: Units, hessian: Matrix, normals: Matrix, free: Array, slopes: Array
) -> None:
    """Whether the Lagrangian curves up along the binding constraints, to a bottom that is near. All is scaled."""
    program = evidence.program
    flat = FLAT * (matrices.row_maxima(hessian) + FLAT)
    largest = max(1.0, flat.max() / FLAT)
    if program.is_quadratic and matrices.is_positive_definite(hessian, flat):
        curves_up = True
    elif program.size > MAX_DECOMPOSED:
        stiff = hessian + matrices.stiffness(normals, free) * (largest / SLIGHT)
        curves_up = matrices.is_positive_definite(stiff - matrices.diagonal(2 * flat, stiff), flat)
    else:
        along, _ = matrices.split_space(matrices.dense(normals), free, FLAT)
        if not along.size:
            evidence.is_proven = not program.is_rough
            return
        curvatures, axes = np.linalg.eigh(along.T @ (hessian @ along))
        along = along @ axes
        pulls = slopes @ along
        curves_up = bool((curvatures > np.maximum(FLAT * largest, np.abs(pulls) / TOLERANCE)).all())
        if curves_up and not program.is_quadratic:
            curves_up = _is_steady(evidence, units, along, curvatures, -pulls / curvatures)
        elif not curves_up:
            moves = [along[:, 0]] * bool(curvatures[0] < 0) + _hidden_descent(hessian, normals, free)
            evidence.downhill = tuple(move * units.variables for move in moves)
    evidence.is_proven = curves_up and not program.is_rough


def _hidden_descent(hessian: Matrix, normals: Matrix, free: Array) -> list[Array]:
    """A move that curves down by the function's unit, if any. It needs no lengths, which at 0 are only guesses."""
    hessian, scales = matrices.dense(hessian) * np.outer(free, free), np.ones(len(free))
    for _ in range(EQUILIBRATIONS):
        largest = np.abs(hessian * scales).max(axis=1) * scales
        scales /= np.sqrt(np.where(largest > 1 / HUGE, largest, 1.0))
    normals = matrices.dense(normals) * scales * free
    along, _ = matrices.split_space(normals / (matrices.row_maxima(normals)[:, None] + 1 / HUGE), free, FLAT)
    along = scales[:, None] * along
    curvatures, axes = np.linalg.eigh(along.T @ hessian @ along)
    return [along @ axes[:, 0] / (-curvatures[0]) ** 0.5] if curvatures.min(initial=0) < -NEGATIVE_CURVATURE else []


def _is_steady(evidence: Evidence, units: Units, axes: Array, curvatures: Array, newton: Array) -> bool:
    """Whether the curvature lasts well past Newton's step. Beside the inflection of x^3 it does not."""
    x = evidence.at.sample.x
    beyond = x + OVERSHOOT * (axes @ newton) * units.variables + SIGNIFICANT * RESOLUTION * x
    hessian = units.hessian(evidence.program.hessian(beyond, evidence.multipliers))
    return bool((np.abs((axes * (hessian @ axes)).sum(axis=0) - curvatures) < DEPARTURE * curvatures).all())


def _is_level(program: Program, at: Linearisation, hessian: Matrix, normals: Matrix, free: Array, units: Units) -> bool:
    """Whether the function has saturated in a `free` variable that can move along the binding rows."""
    problem, own, value = program.problem, program.own_size, at.sample.value
    if problem.traits.is_piecewise_polynomial:
        return False
    x, curvatures = at.sample.x[:own], np.abs(hessian.diagonal())
    noise = program.rounding_errors(x)[0] + EPSILON * at.magnitudes[0]
    unseen = RESOLUTION * abs(value) + SIGNIFICANT * noise + 1 / HUGE**2
    idle, tied = free & (at.gradient**2 <= unseen * curvatures), matrices.row_maxima(normals.T) > 0
    if problem.traits.has_corners or program.size > MAX_DECOMPOSED:
        idle &= ~tied
    elif (idle & tied).any():
        idle &= (np.abs(matrices.split_space(matrices.dense(normals), free, FLAT)[0]) > FLAT).any(axis=1)
    # The first move is one that the curvature would show, since lengths near 0 are only guesses.
    moves = np.maximum(SLIGHT * units.variables, matrices.finite_part(np.sqrt(unseen / curvatures) / SLIGHT))
    for variable in np.flatnonzero(idle[:own])[:MAX_DECOMPOSED]:
        budget.check()
        moved = np.repeat(x[:, None], 2 * len(LADDER) + 1, axis=1)
        moved[variable] += moves[variable] * np.concatenate([[np.nan], LADDER, -LADDER])
        changes = np.abs(problem.objective.value(moved) - value)
        level_sides = (changes[1:].reshape(2, -1) <= SIGNIFICANT * unseen).all(axis=1).sum()
        # A factor that is 0 leaves both sides level, and is no doubt if other variables press on the constraints.
        is_cancelled = level_sides == 2 and tied[variable] and at.gradient.any()
        if np.isnan(changes[0]) and level_sides and not is_cancelled and _can_saturate(program, variable):
            return True
    return False


def _can_saturate(program: Program, variable: int) -> bool:
    compiled = program.problem.objective.compiled
    node = compiled.variables[np.searchsorted(np.cumsum([each.size for each in compiled.variables]), variable + 1)]
    return not is_piecewise_polynomial(compiled.root, [node])
