"""The optimizers, and the one loop that runs them."""
