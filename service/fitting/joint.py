"""One fit of several groups that share some parameters.

The curvature is block diagonal but for the shared rows and columns. Each group's own parameters are eliminated,
which leaves their Schur complement, so the work grows only in proportion to the groups.
"""

import contextlib

import numpy as np

from service import budget
from service.arrays import Array
from service.fitting import covariance, engine, rewrite
from service.fitting.best_fit import Strategy, best_fit
from service.fitting.covariance import MIN_EIGENVALUE, Covariance
from service.fitting.degeneracy import has_degenerated
from service.fitting.levenberg import FIRST_DAMPING, MAX_DAMPING, MIN_DAMPING, descend
from service.fitting.model import SCALE, Model
from service.fitting.projection import project, rounding
from service.fitting.search import SAME_VALUE
from service.fitting.stack import Stack
from service.formula import structure
from service.kernels.compiled import Compiled
from service.kernels.evaluator import Evaluator
from service.kernels.objective import Objective
from service.verdict.endings import Ending

# How many groups lend their own values of the shared parameters as a start.
LENDERS = 5
MAX_SWAPS = 6
SHORT_STEPS, FINAL_STEPS = 15, 200


def best_joint_fit(stack: Stack, shared: Array, strategy: Strategy) -> Array:
    """`shared` is a mask of the parameters. Out of time, it gives the best fit so far."""
    alone = best_fit(stack, strategy).x[:, 0] if strategy.search else stack.clip(strategy.first(stack.count))
    best = np.where(shared[:, None], _median(alone), alone)
    with contextlib.suppress(budget.OutOfTimeError):
        if strategy.search and stack.model.nonlinear:
            lenders = strategy.rng.permutation(stack.count)[:LENDERS]
            best, least = _from_lenders(stack, shared, alone, lenders)
            # To a group alone, like terms fit as well in any order. Not so once some of their parameters are shared.
            for one, other in stack.model.swaps[:MAX_SWAPS]:
                swapped = alone.copy()
                swapped[one + other] = alone[other + one]
                swapped = project(stack, stack.clip(swapped))[0]
                found, value = _from_lenders(stack, shared, swapped, lenders[:1])
                if value < least - SAME_VALUE * abs(least):
                    alone, best, least = swapped, found, value
        if strategy.search and not shared[stack.model.nonlinear].all():
            # With the shared values known, a group that could not find its way alone now can.
            best = best_fit(stack.pinned(shared, best), strategy, best).x[:, 0]
        best = descend_jointly(stack, shared, best, FINAL_STEPS)[0]
    return best


def _median(x: Array) -> Array:
    return np.sort(x, axis=1)[:, x.shape[1] // 2, None]


def _from_lenders(stack: Stack, shared: Array, alone: Array, lenders: Array) -> tuple[Array, float]:
    offers = np.hstack([_median(alone), alone[:, lenders]]).T
    return min([_from_lender(stack, shared, alone, lent[:, None]) for lent in offers], key=lambda pair: pair[1])


def _from_lender(stack: Stack, shared: Array, alone: Array, lent: Array) -> tuple[Array, float]:
    lent = np.repeat(lent, stack.count, axis=1)
    pinned = stack.pinned(shared, lent)
    own, borrowed = (descend(pinned, x, SHORT_STEPS, 1e-4) for x in (alone, lent))
    return descend_jointly(stack, shared, np.where(own.value < borrowed.value, own.x, borrowed.x), SHORT_STEPS)


def descend_jointly(stack: Stack, shared: Array, x: Array, steps: int) -> tuple[Array, float]:
    """Levenberg-Marquardt steps, after each of which the groups' own linear parameters are solved for."""
    x, values = project(stack.pinned(shared, x), x)
    damping, accepted = FIRST_DAMPING, True
    for _ in range(steps if np.isfinite(values).all() else 0):
        if accepted:
            gradient, matrix, scales = _linearise(stack, shared, x, respect_bounds=True)
        step = _step(gradient, matrix, shared, damping)
        trial = stack.clip(x + (step * scales).T)
        trial, trial_values = project(stack.pinned(shared, trial), trial)
        noise = rounding(stack, values).sum()
        if accepted := trial_values.sum() <= values.sum() + noise:
            x, values = trial, trial_values
        if (-(gradient * step).sum() <= 1e-6 * noise and (damping < 1e-6 or not accepted)) or damping > MAX_DAMPING:
            break
        damping = max(damping / 10, MIN_DAMPING) if accepted else max(damping, 1e-9) * 10
    return x, float(values.sum())


def _linearise(stack: Stack, shared: Array, x: Array, respect_bounds: bool) -> tuple[Array, Array, Array]:
    """Each group's gradient and curvature with the batch axis first, by parameters over the returned scales."""
    sizes = engine.scales_of(x)
    if stack.model.observed:
        residuals, slopes = stack.linearised(x)
        jacobian = np.nan_to_num(slopes.swapaxes(0, 1)) * sizes[:, None]
        gradient, matrix = np.matvec(jacobian, residuals), jacobian @ jacobian.mT
    else:
        _, gradient, matrix = (np.nan_to_num(array.T) for array in stack.second_order(x, sizes))
    squares, slope = np.abs(np.einsum("fii->fi", matrix)), gradient.copy()
    squares[:, shared], slope[:, shared] = squares[:, shared].sum(axis=0), slope[:, shared].sum(axis=0)
    held = np.broadcast_to(stack.low == stack.high, x.shape)
    if respect_bounds:
        held = held | ((x <= stack.low) & (slope.T > 0)) | ((x >= stack.high) & (slope.T < 0))
    units = 1 / np.sqrt(np.where(squares > 0, squares, 1))
    free = units * ~held.T
    return gradient * free, matrix * free[:, None] * free[..., None], units * sizes


def _inverse(matrices: Array, damping: float) -> Array:
    """With negative curvature taken as positive, and none as infinite."""
    eigenvalues, vectors = np.linalg.eigh(matrices)
    sizes = np.where(np.abs(eigenvalues) > MIN_EIGENVALUE, np.abs(eigenvalues) + damping, np.inf)
    inverse: Array = vectors / sizes[..., None, :] @ vectors.mT
    return inverse


def _eliminate(matrix: Array, shared: Array, damping: float) -> tuple[Array, Array, Array]:
    """The inverse of each group's own block, how its own parameters follow the shared ones, and its complement."""
    inverse, coupling = _inverse(matrix[:, ~shared][..., ~shared], damping), matrix[:, ~shared][..., shared]
    following = inverse @ coupling
    return inverse, following, matrix[:, shared][..., shared] - coupling.mT @ following


def _step(gradient: Array, matrix: Array, shared: Array, damping: float) -> Array:
    inverse, following, complements = _eliminate(matrix, shared, damping)
    own, step = gradient[:, ~shared], np.empty(gradient.shape)
    reduced = gradient[:, shared].sum(axis=0) - np.einsum("fos,fo->s", following, own)
    step[:, shared] = common = -_inverse(complements.sum(axis=0), damping) @ reduced
    step[:, ~shared] = -np.einsum("fij,fj->fi", inverse, own) - following @ common
    return step


def joint_covariance(stack: Stack, shared: Array, x: Array, fixed: Array) -> tuple[Covariance, int]:
    """Each group's part of the joint covariance, and how many parameters are determined in all."""
    _, matrix, scales = _linearise(stack, shared, x, respect_bounds=False)
    complements = _eliminate(matrix, shared, 0)[2]
    own_ranks = covariance.from_information(matrix * ~shared * ~shared[:, None], fixed).rank
    # To one group, all the others are a prior on the shared parameters.
    matrix[:, shared & shared[:, None]] += (complements.sum(axis=0) - complements).reshape(len(matrix), -1)
    found = covariance.from_information(matrix, fixed)
    found.scales /= scales
    return found, int(own_ranks.sum() + (found.rank - own_ranks).min())


def judge_jointly(stack: Stack, shared: Array, x: Array) -> tuple[Array, Ending]:
    """By the engine, on the loss of all groups: a group's own parameter is a vector, and a column a matrix."""
    model, sizes = stack.model, engine.scales_of(x)
    compiled = model.source.memo((model, stack.count, shared.tobytes()), _compile, model, stack.count, shared)
    data = stack.data | {SCALE + node.param: size[None] for node, size in zip(model.parameters, sizes, strict=True)}
    arrays = [data[node.param].reshape(node.shape) for node in compiled.data]
    kept = ~shared[:, None] | (np.arange(stack.count) == 0)
    flat = (np.broadcast_to(array / sizes[:, None], x.shape)[kept] for array in (stack.low, stack.high, x))
    run = engine.minimise(Objective(Evaluator(compiled, arrays)), *flat)
    x = run.x[kept.cumsum().reshape(x.shape) - 1] * sizes[:, None]
    if run.ending.status == "converged":
        undetermined = joint_covariance(stack, shared, x, stack.pinned_axes)[0].undetermined.any(axis=1)
        doubtful = np.flatnonzero(undetermined).tolist()
        if any(has_degenerated(stack.take(slice(group, group + 1)), x[:, group]) for group in doubtful):
            return x, Ending.FLAT
    return x, run.ending


def _compile(model: Model, groups: int, shared: Array) -> Compiled:
    graph = model.prediction.graph
    pairs = list(zip(model.parameters, shared.tolist(), strict=True))
    variables = [node if common else graph.input(node.param, (groups,)) for node, common in pairs]
    replacements = {node: graph.input(node.param, (model.rows, groups)) for node in model.columns}
    for node, variable in zip(model.parameters, variables, strict=True):
        replacements[node] = variable.call("mul", graph.input(SCALE + node.param))
    (residual,) = rewrite.substitute([model.residual], replacements)
    return model.compile(structure.total(residual**2 if model.observed else residual), variables, {})
