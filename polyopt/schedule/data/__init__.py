"""Primitives that change where values are computed and stored."""
