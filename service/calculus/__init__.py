"""Derivatives at given points, with the care that corners, jumps and singular points need."""
