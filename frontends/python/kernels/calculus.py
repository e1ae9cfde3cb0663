"""Grids, differences and integrals."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.registry import Array, constant, implements, refuse


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    if constant(n, "the order of np.diff") < 0:
        refuse("the order of np.diff cannot be negative")
    if n == 0:
        return a
    rows = np.swapaxes(a, axis, 0)
    steps = rows[1:] != rows[:-1] if rows.dtype == np.bool_ else rows[1:] - rows[:-1]
    return diff(np.swapaxes(steps, axis, 0), n - 1, axis)
