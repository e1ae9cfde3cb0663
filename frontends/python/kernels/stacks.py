"""Keeps the elements of arrays on a list."""

from __future__ import annotations

import numpy as np

from polyopt.frontends.python.kernels.registry import Array, Type


def push(items: Array, a: Array) -> None:
    for each in a:
        if a.ndim > 1:
            push(items, each)
        else:
            items.append(each)


def pop(items: Array, shape: tuple[int, ...], dtype: Type) -> Array:
    popped = np.empty(shape, dtype)
    _pop_into(items, popped)
    return popped


def _pop_into(items: Array, a: Array) -> None:
    for i in reversed(range(len(a))):
        if a.ndim > 1:
            _pop_into(items, a[i])
        else:
            a[i] = items.pop()
