"""The attributes of structured arrays, and the functions that make or measure one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.records import Records, allocated, assign_records, copied
from polyopt.frontends.python.emit.shapes import shape_from
from polyopt.frontends.python.functions import arrays
from polyopt.frontends.python.values.tensors import Tensor, Value, python_number, tensor

_FILLINGS: dict[object, int | None] = {
    **dict.fromkeys((np.empty, np.empty_like, np.ndarray, np.recarray)),
    **dict.fromkeys((np.zeros, np.zeros_like), 0),
    **dict.fromkeys((np.ones, np.ones_like), 1),
}


def field_named(owner: Records, name: str) -> Tensor | Records:
    """`owner.name` as a view. Any structured array has such attributes, as in Numba."""
    if name in owner.names and hasattr(np.ndarray if owner.positions.rank else np.void, name):
        raise SourceError(f'{name} is a field, but also an attribute of NumPy\'s: write ["{name}"]')
    return owner.field(name)


def attribute(owner: Records, name: str) -> Value:
    is_array = bool(owner.positions.rank)
    match name if is_array or name not in owner.names else "":
        case "shape":
            return arrays.shape(owner.positions)
        case "size":
            return arrays.size(owner.positions)
        case "ndim":
            return owner.positions.rank
        case "dtype":
            return owner.dtype
        case "copy":
            return Copy(owner)
    return field_named(owner, name)


@dataclass(frozen=True)
class Copy:
    """The method `copy`."""

    owner: Records


def call(out: Emitter, function: Value, positional: list[Value], keywords: dict[str, Value]) -> Value | None:
    """None if the call has nothing to do with records."""
    given = [*positional, *keywords.values()]
    if isinstance(function, Copy) and not given:
        return copied(out, function.owner)
    if not any(isinstance(value, Records) or _is_structured(value) for value in given):
        return None
    if function is len and isinstance(owner := given[0], Records):
        return python_number(owner.positions.shape[0]) if owner.positions.rank else len(owner.names)
    if function is np.copy and len(given) == 1:
        return copied(out, given[0])
    if not any(function is each for each in _FILLINGS) or len(given) > 2:
        return None
    first = positional[0] if positional else keywords.get("shape")
    dtype: Any = positional[1] if positional[1:] else keywords.get("dtype", getattr(first, "dtype", None))
    if not _is_structured(dtype) or keywords.keys() - {"dtype", *["shape"] * (not positional)}:
        return None
    if function.__name__.endswith("_like"):
        shape = (first.positions if isinstance(first, Records) else tensor(first)).shape
    else:
        shape = shape_from(out, first)
    made = allocated(out, np.dtype((np.record, dtype)) if function is np.recarray else dtype, shape)
    if _FILLINGS[function] is not None:
        assign_records(out, made, _FILLINGS[function])
    return made


def _is_structured(value: Any) -> bool:
    return isinstance(value, np.dtype) and bool(value.names)
