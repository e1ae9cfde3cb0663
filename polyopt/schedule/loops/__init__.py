"""Primitives that reorder loops and map them to the machine."""
