"""Symbolic scalars and arrays, and arithmetic on them. Nothing here writes a statement."""
