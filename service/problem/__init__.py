"""What is to be minimised, and what a solver may ask of it."""
