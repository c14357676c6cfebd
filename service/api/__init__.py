"""HTTP: routes, errors, admission and operations. The only package that imports FastAPI."""
