"""From a run and the evidence at its last point to a status."""
