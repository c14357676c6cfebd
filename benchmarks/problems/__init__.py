"""Minimisation problems with known answers, as formula text in the service's language."""
