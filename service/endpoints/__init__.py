"""Each endpoint as a plain function from its request model to its answer. Knows no HTTP."""
