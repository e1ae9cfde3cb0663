"""Replaces each induction variable by its closed form, whatever the language.

    for r in range(m):                      for r in range(m):
        for c in range(n):          ->          for c in range(n):
            line[at] = grid[r, c]                   line[r * n + c] = grid[r, c]
            at += 1                                 at = r * n + c + 1

Only reads change. Every assignment stays, with its name, and stores the value that it did before.
"""

from polyopt.frontends.inductions.integers import Arithmetic
from polyopt.frontends.inductions.substitution import close_inductions

__all__ = ["Arithmetic", "close_inductions"]
