"""The methods and operators of lists, and the built-in functions that take them."""

from __future__ import annotations

import ast
from collections.abc import Callable

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.lists import (
    List,
    as_arrays,
    changeable,
    is_empty_list,
    is_list,
    learn_item,
)
from polyopt.frontends.python.kernels import lists as kernels
from polyopt.frontends.python.kernels import registry
from polyopt.frontends.python.values.tensors import FixedList, Value, describe, is_array, is_scalar, tensor
from polyopt.model.expr import ZERO


def _append(out: Emitter, items: Value, item: Value, /) -> None:
    if items.site is not None and not (isinstance(items, List) and items.facts.row):
        learn_item(out, items.site, item)  # which saves a pass
    changeable(out, items, grows=True).growing().append(item)


def _append_first(out: Emitter, items: Value, item: Value, /) -> None:
    _append(out, items, item)
    out.inline(kernels.move_last_to_front, items)


def _pop(out: Emitter, items: Value, index: Value = -1, /) -> Value:
    growing = changeable(out, items, grows=True).growing()
    if isinstance(index, int) and index in (0, -1):
        return growing.pop(False) if index else out.inline(kernels.pop_first, growing)
    return out.inline(kernels.pop_at, growing, index)


def _extend(out: Emitter, items: Value, others: Value, /) -> None:
    is_itself = isinstance(others, List) and isinstance(items, List) and others.identity is items.identity
    out.inline(kernels.extend, items, out.inline(kernels.copy, others) if is_itself else others)


def _sort(out: Emitter, items: Value, /, *, key: Value = None, reverse: Value = False) -> None:
    if key is not None:
        raise SourceError("a list cannot be sorted by a key: sort tuples that begin with the key")
    out.inline(kernels.sort, changeable(out, items), reverse)


def _sorted(out: Emitter, items: Value, /, **options: Value) -> Value:
    _sort(out, made := out.inline(kernels.copy, items), **options)
    return made


def _inlined(kernel: Callable[..., Value]) -> Callable[..., Value]:
    return lambda out, /, *arguments, **keywords: out.inline(kernel, *arguments, **keywords)


_METHODS: dict[str, Callable[..., Value]] = {
    "append": _append,
    "appendleft": _append_first,
    "pop": _pop,
    "popleft": lambda out, items, /: _pop(out, items, 0),
    "extend": _extend,
    "clear": lambda out, items, /: changeable(out, items, grows=True).growing().move_ends(ZERO, ZERO),
    "sort": _sort,
    **{
        name: _inlined(getattr(kernels, name))
        for name in ("copy", "count", "index", "insert", "remove", "reverse")
    },
}
_FUNCTIONS: dict[object, Callable[..., Value]] = {
    sum: _inlined(kernels.total),
    min: _inlined(kernels.least),
    max: _inlined(kernels.greatest),
    sorted: _sorted,
}


def method(name: str) -> Callable[..., Value]:
    if name not in _METHODS:
        raise SourceError(f"a list has no attribute {name} in a kernel: convert it with np.array")
    return _METHODS[name]


def handler(function: Value, positional: list[Value]) -> Callable[..., Value] | None:
    """For a function that has a meaning of its own for lists."""
    has_list = positional and (isinstance(positional[0], List) or is_empty_list(positional[0]))
    return _FUNCTIONS[function] if has_list and any(function is each for each in _FUNCTIONS) else None


def takes_lists(function: Value) -> bool:
    """Any other is given an array in place of a list."""
    is_heapq = getattr(function, "__module__", None) == "_heapq"
    return (
        is_heapq
        or registry.is_kernel(function)
        or any(function is f for f in (len, bool, enumerate, zip, reversed))
    )


def item(out: Emitter, items: Value, key: Value) -> Value:
    if isinstance(key, slice):
        return out.inline(kernels.part, items, key)
    return (items if isinstance(items, List) else List(out, (), [])).item(key)


def binary(
    out: Emitter, symbol: ast.operator, left: Value, right: Value, on_arrays: Callable[..., Value]
) -> Value:
    """An operator of which an operand is a list."""
    if is_array(left) or is_array(right):
        return on_arrays(*as_arrays((left, right)))
    if isinstance(symbol, ast.Add) and is_list(left) and is_list(right):
        return out.inline(kernels.joined, left, right)
    items, times = (left, right) if is_list(left) else (right, left)
    if isinstance(symbol, ast.Mult) and is_scalar(times) and tensor(times).dtype.is_integer:
        is_single = isinstance(items, FixedList) and len(items) == 1
        return (
            out.inline(kernels.filled, items[0], times)
            if is_single
            else out.inline(kernels.repeated, items, times)
        )
    raise SourceError(f"this is not an operator of {describe(left)} and {describe(right)}: use np.array")


def update(out: Emitter, symbol: ast.operator, items: Value, others: Value) -> None:
    if not isinstance(symbol, ast.Add):
        raise SourceError("of the assignments in place, a list has only `+=`: write `a = a * n`")
    _extend(out, items, others)
