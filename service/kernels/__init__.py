"""Graph to callable: numexpr programs, with NumPy between them."""
