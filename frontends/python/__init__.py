"""Python functions, with loops and NumPy statements, as Programs."""

from polyopt.frontends.python.fingerprints import fingerprint
from polyopt.frontends.python.guess import guess_types
from polyopt.frontends.python.lowering import parse

__all__ = ["fingerprint", "guess_types", "parse"]
