"""Text to graph: the operations, the parser, differentiation and printing."""
