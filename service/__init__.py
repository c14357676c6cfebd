"""Calculus on a formula sent as text."""

import os

__version__ = "0.2.0"

# The service scales with processes. These libraries read their thread counts once, as they load.
for _variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "NUMEXPR_NUM_THREADS"):
    os.environ[_variable] = "1"
