"""What the names of Numba mean in a kernel. This never imports numba: code that uses them has done so."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

_NUMBER_TYPES = ("Boolean", "Integer", "Float", "Complex")


def is_numbas(value: object) -> bool:
    """Whether it is an object, a class or a function of Numba's own."""
    modules = type(value).__module__, getattr(value, "__module__", None) if callable(value) else None
    return any(isinstance(name, str) and name.partition(".")[0] == "numba" for name in modules)


def is_vectorised(value: object) -> bool:
    return type(value).__name__ == "DUFunc" and is_numbas(value)


def declared_loops(value: Any) -> list[str]:
    """The signatures that `vectorize` was given, as NumPy writes them. Without any, it takes every type."""
    return value.types if is_vectorised(value) and getattr(value, "_frozen", False) else []


def _itself(value: Any) -> Any:
    """A loop over a tuple is unrolled anyway."""
    return value


def _first_thread() -> int:
    """A kernel's result is that of plain Python, where one thread runs everything."""
    return 0


def thread_count() -> int:
    count: int = sys.modules["numba"].get_num_threads()
    return count


_MEANINGS: dict[str, Any] = {
    "prange": range,
    "pndindex": np.ndindex,
    "literal_unroll": _itself,
    "literally": _itself,
    "get_thread_id": _first_thread,
    "get_num_threads": thread_count,
}
HELPERS = (_itself, _first_thread)  # to be inlined


def without_numba(value: Any) -> Any:
    """What Python or NumPy has for an object of Numba's. Any other value is itself."""
    if not is_numbas(value) or hasattr(value, "py_func") or is_vectorised(value):
        return value
    if type(value).__name__ in _NUMBER_TYPES:
        return np.dtype(value.name).type
    return _MEANINGS.get(getattr(value, "__name__", ""), value)
