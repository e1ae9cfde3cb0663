"""Python's questions about a value, which are answered while the kernel is compiled."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import Kind
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.records import Records
from polyopt.frontends.python.functions.elementwise import folded
from polyopt.frontends.python.functions.iteration import Iteration, iteration
from polyopt.frontends.python.values.named_tuples import NamedItems
from polyopt.frontends.python.values.tensors import FixedList, Tensor, Value, describe, is_number
from polyopt.limits import MAX_ARGUMENT_ITEMS
from polyopt.model.expr import const
from polyopt.model.linear import constant_value


def _class_of(kind: Kind) -> type:
    if isinstance(kind, int):
        return int
    return type(kind.dtype.numpy.type(0).item()) if kind.weak else kind.dtype.numpy.type


def _classes(value: Value) -> set[type]:
    """Those that it may have in Python."""
    if isinstance(value, Tensor):
        return {np.ndarray} if value.is_array else set(map(_class_of, value.kinds))
    if isinstance(value, Records):
        return {np.ndarray if value.positions.rank else value.dtype.type}
    if isinstance(value, tuple):
        return {
            value.kind if isinstance(value, NamedItems) else list if isinstance(value, FixedList) else tuple
        }
    if value is None or is_number(value) or isinstance(value, str | Enum | np.dtype | type):
        return {type(value)}
    raise SourceError(f"the type of {describe(value)} cannot be asked for: pass a flag instead")


def _by_class(value: Value, answer: Callable[[type], Value]) -> Value:
    first, *others = map(answer, _classes(value))
    if any(other != first for other in others):
        raise SourceError("the type of this value depends on the path taken: give it one, as float(x) does")
    return first


def _is_instance(out: Emitter, value: Value, classes: Value, /) -> Value:
    return _by_class(value, lambda kind: folded(issubclass, [kind, classes]))


def _has_attribute(out: Emitter, value: Value, name: Value, /) -> Value:
    if isinstance(value, Records) and name in value.names:
        return True
    return _by_class(value, lambda kind: folded(hasattr, [kind, name]))


def items_of(out: Emitter, value: Value = (), /) -> tuple[Value, ...]:
    """`tuple(value)`."""
    if isinstance(value, tuple):
        return tuple(value)
    items: Iteration = iteration(out, value)
    count = constant_value(items.count)
    if count is None or count > MAX_ARGUMENT_ITEMS:
        raise SourceError("a tuple needs a length that is short and constant: slice it, as in `x[:3]`")
    return tuple(items.nth(const(n)) for n in range(count))


FUNCTIONS: dict[object, Callable[..., Value]] = {
    isinstance: _is_instance,
    hasattr: _has_attribute,
    type: lambda out, value, /: _by_class(value, lambda kind: kind),
    np.isscalar: lambda out, element: _is_instance(out, element, (np.generic, int, float, complex, str)),
    ord: lambda out, character, /: folded(ord, [character]),
    tuple: items_of,
}
