"""Structured arrays and their records. Each field is an array of its own in the Program.

Subscripts are applied to a stand-in with one byte for each record, which no statement ever touches. A field
is then the same elements of that field's array.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import element_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.indexing import subscripted
from polyopt.frontends.python.emit.stores import computed, store
from polyopt.frontends.python.values.tensors import FixedList, Tensor, Value, axes, known_integer, typed
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import Expr, Load, const

Path = tuple[str, ...]  # the name of a field, after those of the structures that hold it


@dataclass(frozen=True, eq=False)
class Records:
    """Some of the records whose fields are `arrays`; with a `path`, a structure inside each of them."""

    dtype: np.dtype[Any]
    positions: Tensor  # a view of the stand-in
    arrays: Mapping[Path, Tensor]
    path: Path = ()
    description = "a structured array or a record (use one of its fields, or keep its index)"

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    def __bool__(self) -> NoReturn:
        raise SourceError("a record has no truth value: test one of its fields")

    def field(self, name: str) -> Tensor | Records:
        """A view, even of a single number."""
        if name not in self.names:
            raise SourceError(f"there is no field {name}: the fields are {', '.join(self.names)}")
        path, dtype, positions = (*self.path, name), self.dtype[name], self.positions
        if dtype.names:
            return replace(self, dtype=dtype, path=path)
        if path not in self.arrays:
            raise SourceError(f"the field {name} has dtype {dtype}, but a kernel can use only numbers")
        assert isinstance(positions.expr, Load)
        inner = axes(positions.rank + dtype.ndim)[positions.rank :]
        shape = (*positions.shape, *map(const, dtype.shape))
        return self.arrays[path].viewed((*positions.expr.indices, *inner), shape)

    def leaves(self) -> Iterator[tuple[Path, Tensor]]:
        for name in self.names:
            field = self.field(name)
            inside = field.leaves() if isinstance(field, Records) else [((), field)]
            yield from (((name, *path), view) for path, view in inside)

    def fixed(self, out: Emitter) -> Records:
        """With its subscripts saved, so that `p[k]` stays that record when `k` changes."""
        return replace(self, positions=out.with_fixed_subscripts(self.positions))


def read_field(field: Value) -> Value:
    """A number that is read from a record is no view of it."""
    return field.read() if isinstance(field, Tensor) and not field.shape else field


def numeric_fields(dtype: np.dtype[Any], offset: int = 0) -> Iterator[tuple[Path, np.dtype[Any], int]]:
    """Those that a kernel can use, each with its offset in the record."""
    for name in dtype.names or ():
        field, start = dict(dtype.fields or ())[name][:2]
        if field.names:
            for path, inner, at in numeric_fields(field, offset + start):
                yield (name, *path), inner, at
        elif is_numeric(field.base):
            yield (name,), field, offset + start


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return DType.find(dtype) is not None


def native_type(dtype: np.dtype[Any]) -> DType:
    return element_type(dtype.base.newbyteorder("="))


def is_union(dtype: np.dtype[Any]) -> bool:
    """Whether some of its fields share bytes."""
    spans = sorted((offset, offset + field.itemsize) for _, field, offset in numeric_fields(dtype))
    return any(start < stop for (_, stop), (start, _) in pairwise(spans))


def allocated(out: Emitter, dtype: np.dtype[Any], shape: tuple[Expr, ...]) -> Records:
    if is_union(dtype):
        raise SourceError("an array whose fields overlap cannot be made in a kernel: pass it as an argument")
    arrays = {
        path: out.allocate("_".join(path), native_type(field), (*shape, *map(const, field.shape)))
        for path, field, _ in numeric_fields(dtype)
    }
    return Records(dtype, out.allocate("records", DType.UINT8, shape), arrays)


def copied(out: Emitter, source: Records) -> Records:
    copy = allocated(out, source.dtype, source.positions.shape)
    assign_records(out, copy, source)
    return copy


def part(out: Emitter, base: Records, key: Value, nonzero: Callable[[Tensor], Value]) -> Tensor | Records:
    """`base[key]`, as a view if NumPy gives one."""
    if isinstance(key, str):
        return base.field(key)
    if isinstance(key, FixedList) and any(isinstance(item, str) for item in key):
        raise SourceError("a list of fields is not supported as a subscript: take each field on its own")
    if not base.positions.rank:
        number = known_integer(key, "the number of a field")
        if not -len(base.names) <= number < len(base.names):
            raise SourceError(f"index {number} is out of range for a record of {len(base.names)} fields")
        return base.field(base.names[number])
    is_mask = isinstance(key, Tensor) and key.dtype is BOOL and key.rank
    return replace(base, positions=subscripted(out, base.positions, nonzero(key) if is_mask else key))


def assign_records(out: Emitter, target: Tensor | Records, value: Value) -> None:
    """`target[...] = value`. As in NumPy, fields are matched by position, and a number goes to them all."""
    if isinstance(target, Tensor):
        store(out, target, value)
        return
    if not target.positions.is_view:
        raise SourceError("records cannot be assigned through an array of subscripts: assign each field")
    target, value = target.fixed(out), computed(out, value)
    if isinstance(value, Records):
        items = [value.field(name) for name in value.names]
    elif isinstance(value, tuple) and not isinstance(value, FixedList):
        items = [_saved(out, item) for item in value]
    else:
        items = [_saved(out, value)] * len(target.names)
    if len(items) != len(target.names):
        raise SourceError(f"a record of {len(target.names)} fields cannot be given {len(items)} values")
    for name, item in zip(target.names, items, strict=True):
        field = target.field(name)
        if isinstance(item, Tensor) and isinstance(field, Tensor) and isinstance(value, Records | Tensor):
            outer = value.positions.rank if isinstance(value, Records) else item.rank
            item = _for_subarray(item, field.rank - target.positions.rank - (item.rank - outer), outer)
        assign_records(out, field, item)
        out.next_statement()


def _for_subarray(value: Tensor, missing: int, outer: int) -> Tensor:
    """With axes of extent 1 after the `outer` ones, so that a record's value fills that record's subarray."""
    if missing <= 0 or not outer:
        return value
    positions = axes(value.rank + missing)
    shape = (*value.shape[:outer], *[const(1)] * missing, *value.shape[outer:])
    return typed(value.at((*positions[:outer], *positions[outer + missing :])), shape)


def _saved(out: Emitter, value: Value) -> Value:
    """A value that the store to an earlier field cannot change."""
    if isinstance(value, tuple):
        return type(value)(_saved(out, item) for item in value)
    return out.to_temporary(value, "value") if isinstance(value, Tensor) and value.reads else value
