"""Sequential quadratic programming, for constraints and convex corners."""
