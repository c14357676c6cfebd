"""What it costs to factor a sparse symmetric matrix. That cannot be interrupted, so it is weighed first."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from service import budget

# Unknowns with at most this many neighbours are eliminated in rounds, while each round takes this share of them.
MAX_DEGREE, MIN_SHARE = 32, 0.02


def factor_work(matrix: Any) -> float:
    """About how many multiplications, with a good ordering: by minimum degree, and then within a band."""
    pattern = sparse.csr_array(matrix, dtype=bool) + sparse.eye_array(matrix.shape[0], dtype=bool, format="csr")
    random, work = np.random.default_rng(0), 0.0
    while size := pattern.shape[0]:
        budget.check()
        degrees = np.diff(pattern.indptr)
        ranks = degrees + random.random(size)
        chosen = (ranks == np.minimum.reduceat(ranks[pattern.indices], pattern.indptr[:-1])) & (degrees <= MAX_DEGREE)
        if chosen.sum() < MIN_SHARE * size:
            return work + _band_work(pattern)
        work += float(np.square(degrees[chosen]).sum())
        rest = pattern[~chosen]
        pattern = (rest[:, ~chosen] + rest[:, chosen] @ rest[:, chosen].T).tocsr()
    return work


def _band_work(pattern: Any) -> float:
    """Unknowns that touch most others go last, where they widen every column by one."""
    is_narrow = np.diff(pattern.indptr) <= pattern.shape[0] / 4
    wide = float((~is_narrow).sum())
    if not is_narrow.any():
        return wide**3 / 3
    narrow = pattern[is_narrow][:, is_narrow]
    places = np.argsort(reverse_cuthill_mckee(narrow, symmetric_mode=True))
    heights = places - np.minimum.reduceat(places[narrow.indices], narrow.indptr[:-1])
    return float(np.square(heights + wide).sum() + wide**3 / 3)
