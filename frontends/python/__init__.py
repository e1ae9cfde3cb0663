"""Python functions, with loops and NumPy statements, as Programs.

`lowering` runs the `interpreter` over the `source`, and then the `passes`. The interpreter computes with
symbolic `values`, calls `functions` through `library`, and writes statements through `emit`.
"""

from polyopt.frontends.python.fingerprints import fingerprint
from polyopt.frontends.python.guess import guess_types
from polyopt.frontends.python.lowering import parse

__all__ = ["fingerprint", "guess_types", "parse"]
