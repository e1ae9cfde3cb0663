"""Objects from outside a function, as the constants that it is compiled with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyopt import limits
from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python.fingerprints import MAX_CONSTANT_ELEMENTS, is_table
from polyopt.frontends.python.functions.iteration import Iteration
from polyopt.frontends.python.source.function import MISSING
from polyopt.frontends.python.source.numba_names import without_numba
from polyopt.frontends.python.values.named_tuples import NamedItems, stand_in
from polyopt.frontends.python.values.optionals import Maybe
from polyopt.frontends.python.values.tensors import (
    FixedList,
    Origin,
    Value,
    describe,
    tensor,
)


def constant(value: Any, name: str) -> Value:
    """An object from outside the function, as a constant with its present value. A table stays itself."""
    if isinstance(value, Maybe):
        return value
    if isinstance(value, range):
        return Iteration(tensor(value.start).expr, tensor(value.stop).expr, value.step, counts=True)
    if not isinstance(value, tuple | list | np.ndarray | dict) or is_table(value):
        return without_numba(value)
    if not isinstance(value, np.ndarray) and len(value) > MAX_CONSTANT_ELEMENTS:
        raise SourceError(
            f"the constant {name} has more than {MAX_CONSTANT_ELEMENTS} elements: make it a NumPy array"
        )
    if isinstance(value, dict):
        return value
    if not isinstance(value, np.ndarray):
        check_items(value)
        kind = stand_in(value.kind if isinstance(value, NamedItems) else type(value))
        kind = type(value) if isinstance(value, FixedList) else kind
        return (FixedList if isinstance(value, list) else kind)(constant(item, name) for item in value)
    element_type(value.dtype)
    if not value.ndim:
        return value[()]
    table = tensor(tuple(constant(item, name) for item in value))
    return replace(table, origin=Origin((), 0, frozenset(), limits.MAX_LOOP_DEPTH, is_cheap=True))


def check_items(items: Sequence[Any]) -> None:
    """Limits the size of a tuple, which nesting with shared parts can make exponential."""
    pending, count = [items], 0
    while pending:
        inner = pending.pop()
        count += len(inner)
        if count > limits.MAX_TUPLE_ITEMS:
            raise SourceError(f"a tuple has more than {limits.MAX_TUPLE_ITEMS} items in all: use an array")
        pending += (item for item in inner if isinstance(item, tuple | list))


def attribute_of(owner: Any, name: str) -> Any:
    if (value := getattr(owner, name, MISSING)) is MISSING:
        raise SourceError(f"{getattr(owner, '__name__', describe(owner))} has no attribute {name}")
    return value
