"""Measurements of /fit: `python -m benchmarks.fitting --help`."""
