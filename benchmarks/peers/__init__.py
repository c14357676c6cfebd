"""The services that a user would build instead: one FastAPI app in front of each library.

Each caches compiled formulas by their text and returns the numbers that the service returns. None judges
whether a run converged, so the peers do somewhat less work than the service.
"""

MODULES = {
    "JAX": "with_jax",
    "CasADi": "with_casadi",
    "SymEngine": "with_symengine",
    "NumPy+SciPy": "with_numpy",
}
