"""Tell a model that has a redundant parameter everywhere from a fit that has run to where the model degenerates.

a*c*x has a valley of true minima. a*exp(-k*x) + c only tends to a straight line, as k vanishes and a grows, and
rounding makes that valley look just as level. The engine tells them apart by a run's trail, but the search has none.
"""

import numpy as np

from service.arrays import Array
from service.fitting.covariance import lengths
from service.fitting.draws import draw
from service.fitting.projection import project
from service.fitting.stack import Stack

POINTS = 24
# Of a Jacobian with unit columns. NIST's hardest fits reach 1e-5.
SMALL_SINGULAR_VALUE = 1e-7
# A singular value this many times below its size at ordinary points has collapsed.
COLLAPSE = 1e4


def has_degenerated(stack: Stack, x: Array) -> bool:
    """For one fit: whether the Jacobian has lost rank that it has at ordinary points."""
    if not stack.model.nonlinear or not stack.model.residual.shape:
        return False
    here = _singular_values(stack, x[:, None])[0]
    if not (here < SMALL_SINGULAR_VALUE).any():
        return False
    unknown = np.full((len(x), POINTS), np.nan)
    points = draw(stack, np.zeros(POINTS, int), unknown, stack.centred, np.random.default_rng(0), False)
    points = project(stack, points)[0]
    ordinary = np.vstack([_singular_values(stack, points[:, part]) for _, part in stack.chunks(POINTS)]).max(axis=0)
    return bool(((here < SMALL_SINGULAR_VALUE) & (ordinary > np.maximum(COLLAPSE * here, SMALL_SINGULAR_VALUE))).any())


def _singular_values(stack: Stack, x: Array) -> Array:
    """With the batch axis first. A parameter on a bound cannot run off, and counts as a direction of its own."""
    jacobian = stack.linearised(x)[1].transpose(1, 2, 0)
    units = np.nan_to_num(jacobian / lengths(jacobian, 1)[:, None], posinf=0, neginf=0)
    held = ((x <= stack.low) | (x >= stack.high)).T[:, None]
    values: Array = np.linalg.svd(np.hstack([units * ~held, np.eye(len(x)) * held]), compute_uv=False)
    return values
