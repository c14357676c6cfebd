"""Fit a model to a table: read the table, search for the best fit, and state its uncertainty."""
