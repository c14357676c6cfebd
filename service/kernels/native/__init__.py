"""Graph to machine code, for loops that are long enough to repay making it."""
