"""The statistics of a least-squares fit, from s²(JᵀJ)⁻¹."""

from dataclasses import dataclass

import numpy as np

from service import budget
from service.arrays import Array
from service.kernels.objective import Objective

# With unit columns, rounding leaves singular values near 1e-16; NIST's hardest fits reach 1e-5.
LEAST_SINGULAR_VALUE = 1e-11
# A variable with at least this share in a direction that the data cannot see is undetermined.
LEAST_SHARE = 1e-6


@dataclass
class Fit:
    standard_errors: Array
    correlations: Array
    degrees_of_freedom: int
    undetermined: Array


def statistics(objective: Objective, x: Array) -> Fit | None:
    """None where the residuals have no finite derivatives."""
    _, residuals, jacobian = objective.residuals(x)
    if not np.isfinite(jacobian).all() and not objective.guarded:
        return statistics(objective.with_guard(), x)
    norms = np.sqrt(np.einsum("ij,ij->i", jacobian, jacobian))
    if not np.isfinite(norms.sum() + residuals.sum()):
        return None
    budget.expect(jacobian.size * len(x) * 1e-9)
    norms[norms == 0] = 1
    _, singular, vectors = np.linalg.svd(np.linalg.qr((jacobian / norms[:, None]).T, mode="r"))
    rank = int((singular > LEAST_SINGULAR_VALUE * singular[0]).sum())
    undetermined = np.sqrt((vectors[rank:] ** 2).sum(axis=0)) > LEAST_SHARE
    root = vectors[:rank] / singular[:rank, None]
    covariance = root.T @ root
    deviations = np.where(undetermined, np.nan, np.sqrt(covariance.diagonal()))
    # A row with no weight is no observation.
    observed = int(((residuals != 0) | jacobian.any(axis=0)).sum())
    freedom = observed - rank
    scatter = np.sqrt(residuals @ residuals / freedom) if freedom > 0 else np.nan
    correlations = np.clip(covariance / deviations / deviations[:, None], -1, 1)
    np.fill_diagonal(correlations, deviations / deviations)
    return Fit(scatter * deviations / norms, correlations, freedom, undetermined)
