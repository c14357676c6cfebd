"""Each endpoint as a context manager that takes its request model and yields a typed result. Knows no HTTP."""
