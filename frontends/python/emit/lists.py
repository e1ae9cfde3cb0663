"""The memory of a list that a kernel changes: an array for each number in an item.

A list that keeps its length is made of ordinary temporaries, and is optimised as they are. One that grows has
resizable arrays, of which it uses the part from `head` to `end`.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import PYTHON_INT, element_type
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.facts import Layout, ListFacts
from polyopt.frontends.python.emit.indexing import subscripted
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.emit.resizable import is_length
from polyopt.frontends.python.emit.shapes import permuted
from polyopt.frontends.python.emit.stores import store
from polyopt.frontends.python.values.python_numbers import stored
from polyopt.frontends.python.values.tensors import (
    Container,
    FixedList,
    Origin,
    Site,
    Tensor,
    Value,
    axis,
    describe,
    is_array,
    is_scalar,
    memory,
    tensor,
    typed,
    whole,
)
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ZERO, Checked, Const, Expr, all_of, const, loads, op
from polyopt.model.program import VARYING
from polyopt.model.resizing import Resize, resizing
from polyopt.model.signature import ScalarType

CHANGING_LENGTH = "this loop changes the length of its list: use `while`, with a subscript"
_NESTED = (
    "a list can hold numbers and tuples of numbers, not {}: use an array with a row for each item or, for "
    "rows of different lengths, one flat list and a list of where each row starts"
)


def learn(out: Emitter, site: Site, is_late: bool = True, **changes: Any) -> None:
    """It `is_late` if this pass has made the list already."""
    known = out.facts.lists.get(site)
    out.facts.lists[site] = replace(known or ListFacts(), **changes)
    out.facts.changed |= is_late and out.facts.lists[site] != known


def learn_item(out: Emitter, site: Site, item: Value, is_late: bool = True) -> None:
    """The list made at `site` can hold this."""
    known, layout = out.facts.lists.get(site, ListFacts()), _layout(item)
    kinds = [
        {PYTHON_INT if isinstance(kind, int) else kind for kind in tensor(n).kinds} for n in _numbers(item)
    ]
    if known.kinds and _form(layout) != _form(known.layout):
        raise SourceError("the items of a list must all be numbers, or all be tuples of one length")
    joined = (frozenset(new).union(*known.kinds[n : n + 1]) for n, new in enumerate(kinds))
    learn(out, site, is_late, kinds=tuple(joined), layout=known.layout if known.kinds else layout)


def start_again() -> NoReturn:
    raise SourceError("a list has changed")  # so have the facts, so this only ends the pass


def _layout(item: Value) -> Layout:
    if isinstance(item, tuple) and item:
        return FixedList if isinstance(item, FixedList) else type(item), tuple(map(_layout, item))
    if not is_scalar(item):
        raise SourceError(_NESTED.format(describe(item)))
    return None


def _form(layout: Layout) -> object:
    return layout and tuple(map(_form, layout[1]))


def _numbers(item: Value) -> Iterator[Value]:
    if isinstance(item, tuple):
        yield from (number for part in item for number in _numbers(part))
    else:
        yield item


def _packed(layout: Layout, numbers: Iterator[Value]) -> Value:
    return next(numbers) if layout is None else layout[0](_packed(part, numbers) for part in layout[1])


def _item_kind(kinds: frozenset[ScalarType]) -> ScalarType:
    """The type that `np.array` would give such items. It is Python's own if no NumPy scalar has it."""
    dtypes = {kind.dtype for kind in kinds - {PYTHON_INT}} or {INDEX}
    dtype = element_type(np.result_type(*(each.numpy for each in dtypes)))
    if PYTHON_INT in kinds and dtype is not DType.UINT64:
        dtype = element_type(np.result_type(dtype.numpy, np.int64))
    return ScalarType(dtype, ScalarType(dtype, True) in kinds and ScalarType(dtype, False) not in kinds)


class List(Container):
    """`columns` are views whose first axis runs over the items. There are none while no item is known."""

    def __init__(self, out: Emitter, site: Site, columns: Sequence[Tensor], depth: int = 0) -> None:
        self.out, self.site, self._columns = out, site, columns
        self.facts = out.facts.lists.get(site, ListFacts())
        self._depth = depth  # of the lists that it is in
        self.identity = object()  # which its copies under other names share
        self.counters: list[str] = []  # the scalars that say where its items are

    @property
    def length(self) -> Expr:
        return self._columns[0].shape[0] if self._columns else ZERO

    @property
    def arrays(self) -> list[str]:
        return [memory(column.expr)[0].array for column in self._columns]

    def columns(self) -> Sequence[Tensor]:
        return self._columns

    def is_in_scope(self) -> bool:
        return all(map(self.out.is_in_scope, self._columns))

    def steady(self) -> List:
        return List(self.out, self.site, self.columns(), self._depth)

    def as_array(self, empty: type = float) -> Tensor:
        """The values that `np.array` would copy. They have the type `empty` if there can be none."""
        if not (columns := [typed(each.expr, each.shape) for each in self.columns()]):
            return typed(tensor(empty(0)).expr, (ZERO,))
        table = tensor(_packed(self.facts.layout, iter(columns)))
        inner = table.rank - columns[0].rank
        return permuted(table, [*range(inner, table.rank), *range(inner)])

    def item(self, index: Value) -> Value:
        self.out.use(self)
        return self.item_of(self._elements(index))

    def item_of(self, elements: Sequence[Tensor]) -> Value:
        if not elements[0].shape:
            return _packed(self.facts.layout, (each.read() for each in elements))
        rows = [self.out.with_fixed_subscripts(each) for each in elements]
        if self._depth < self.facts.nested_lists:
            return List(self.out, self.site, rows, self._depth + 1)
        return replace(typed(rows[0].expr, rows[0].shape), is_view=True)

    def _elements(self, index: Value) -> list[Tensor]:
        as_index(self.out, index, "the subscript of a list")
        if not self._columns:
            self.out.check(op("lt", ZERO, ZERO), "list index out of range", "subscript")
        return [subscripted(self.out, column, index) for column in self._columns] or [tensor(0)]

    def set(self, index: Value, item: Value) -> None:
        if self._columns and self._columns[0].rank > 1:
            raise SourceError("a row of a list of lists cannot be replaced: assign to its items")
        values = self._converted(item)
        self.out.emit([each.expr for each in self._elements(index)], values)

    def _converted(self, item: Value) -> list[Expr]:
        learn_item(self.out, self.site, item)
        if not self._columns:
            start_again()
        pairs = list(zip(map(tensor, _numbers(item)), self._columns, strict=True))
        for number, column in pairs:
            if column.dtype.is_inexact and number.dtype.is_integer and number.dtype.bits == 64:
                self.out.check(_is_exact(number), "a list that also holds floats would round this integer")
        return [stored(number, column.dtype) for number, column in pairs]

    def fill(self, index: Value, item: Value) -> None:
        """As `set`, but the item may be a list or an array that nothing else has."""
        out = self.out
        if not (is_array(item) or type(item) is List):
            return self.set(index, item)
        columns = item.columns() if isinstance(item, List) else [item]
        shape = columns[0].shape if columns else (ZERO,)
        if self.facts.grows or not all(map(out.builder.is_of_sizes, shape)):
            raise SourceError(_NESTED.format("rows that change in number or length"))
        numbers = (replace(each, shape=(), is_view=False) for each in columns)
        if columns:
            learn_item(
                out, self.site, _packed(item.facts.layout if isinstance(item, List) else None, numbers)
            )
        learn(
            out,
            self.site,
            row=shape,
            nested_lists=item.facts.nested_lists + 1 if isinstance(item, List) else 0,
        )
        if not self._columns or self._columns[0].shape[1:] != shape:
            start_again()
        for row, column in zip(self._elements(index), columns, strict=True):
            store(out, row, typed(column.expr, column.shape))
        return None

    def growing(self, has_head: bool = False) -> GrowingList:
        """The list, for a method that changes its length."""
        if self.facts.row:
            raise SourceError(_NESTED.format("rows that change in number or length"))
        learn(self.out, self.site, grows=True, has_head=has_head or self.out.facts.lists[self.site].has_head)
        if not isinstance(self, GrowingList) or has_head > self.facts.has_head:
            start_again()
        return self

    def watched(self, origin: Origin) -> List:
        other = copy.copy(self)
        other.origin = origin
        return other


class GrowingList(List):
    def __init__(self, out: Emitter, site: Site, length: Expr) -> None:
        facts = out.facts.lists[site]
        self._name = name = out.facts.list_names.get(site, "items")
        self._arrays = [out.resizable(name, k.dtype, 1, site in out.facts.list_names) for k in _kinds(facts)]
        super().__init__(out, site, list(map(_column, map(whole, self._arrays), _kinds(facts))))
        self.end = out.allocate(f"{name}_{'end' if facts.has_head else 'length'}", INDEX, ()).expr
        self.head = out.allocate(f"{name}_head", INDEX, ()).expr if facts.has_head else ZERO
        self.counters = [load.array for load in loads(self.end, self.head)]
        out.builder.keep_private([*self.counters, *self.arrays], out.location)
        self.move_ends(ZERO, length, Resize.RENEW)

    @property
    def length(self) -> Expr:
        return self.end - self.head if self._columns else ZERO

    def move_ends(self, head: Expr, end: Expr, how: Resize | None = None) -> None:
        """Unless it is told `how` to resize the arrays, they must be long enough."""
        for array in self._arrays:
            if how:
                self.out.resize(array, [end], how)
        pairs = {self.end: end, self.head: head} if self.facts.has_head else {self.end: end}
        self.out.emit([*pairs], [*pairs.values()], name=f"{self.counters[0]}_set")

    def steady(self) -> List:
        out, site = self.out, (self.site, self.out.location, "length")
        if site in out.facts.materialised:
            raise SourceError(CHANGING_LENGTH)
        return (
            super().steady().watched(Origin(site, out.time, frozenset(self.counters), len(out.loops), True))
        )

    def columns(self) -> Sequence[Tensor]:
        if not self._columns:
            return []
        out, name = self.out, self._name
        head = out.let(self.head, f"{name}_start", partial(is_length, ZERO))
        end = out.let(self.end, f"{name}_stop", partial(is_length, head))
        return [column.viewed([head + axis(0)], [end - head]) for column in self._columns]

    def _elements(self, index: Value) -> list[Tensor]:
        if not self._columns:
            return super()._elements(index)
        position = as_index(self.out, index, "the subscript of a list")
        if isinstance(position, Const) and position.value < 0:  # a test that wraps expects not to
            place = self._checked(self.length + position, self.length)
        else:
            place = self._checked(position, self.length, wraps=True)
        return self._at(self._checked(self.head + place, VARYING) if self.facts.has_head else place)

    def _checked(self, index: Expr, extent: Expr, wraps: bool = False) -> Expr:
        return Checked(index, extent, wraps, self._name, self.out.location)

    def _at(self, place: Expr) -> list[Tensor]:
        return [column.viewed([place], ()) for column in self._columns]

    def append(self, item: Value) -> None:
        values = self._converted(item)
        targets = [resizing(array, [self.end], Resize.APPEND) for array in self._arrays]
        self.out.emit([*targets, self.end], [*values, self.end + 1])

    def pop(self, is_first: bool) -> Value:
        """Of the first item or the last."""
        out = self.out
        if not self._columns:
            return self.item(0)
        if is_first:
            elements, counter, step = self._at(self._checked(self.head, self.end)), self.head, 1
        else:
            elements, counter, step = self._elements(-1), self.end, -1
        taken = [replace(out.allocate("popped", each.dtype, ()), kinds=each.kinds) for each in elements]
        out.emit(
            [*(each.expr for each in taken), counter], [*(each.expr for each in elements), counter + step]
        )
        return self.item_of(taken)


def _is_exact(integer: Tensor) -> Expr:
    """As a float64."""
    value, dtype = integer.expr, integer.dtype
    least = max(dtype.lowest, -(2**53))
    return all_of(op("ge", value, const(least, dtype)), op("le", value, const(2**53, dtype)))


def is_new(out: Emitter, item: Value) -> bool:
    """Whether it is a number, or was made in this iteration of the innermost loop, so that none shares it."""
    if is_array(item) and not item.is_view:
        return item.origin is None or item.origin.loop_depth >= len(out.loops)
    arrays = item.arrays if isinstance(item, List) else item.reads if is_array(item) else ()
    return set(arrays) <= set(list(out.builder.arrays)[out.loops[-1].older_arrays :])


def _kinds(facts: ListFacts) -> list[ScalarType]:
    return [facts.declared] if facts.declared and not facts.layout else list(map(_item_kind, facts.kinds))


def _column(view: Tensor, kind: ScalarType) -> Tensor:
    return replace(view, kinds=frozenset({kind}))


def new_list(out: Emitter, site: Site, length: Expr = ZERO) -> List:
    """A list whose items, if it has any, are yet to be set."""
    facts = out.facts.lists.setdefault(site, ListFacts())
    if facts.grows:
        return GrowingList(out, site, length)
    shape = (length, *(facts.row if all(map(out.builder.is_affine, facts.row)) else ()))
    name, is_users = out.facts.list_names.get(site, "items"), site in out.facts.list_names
    return List(out, site, [_column(out.allocate(name, k.dtype, shape, is_users), k) for k in _kinds(facts)])


def literal_list(out: Emitter, site: Site, items: Sequence[Value]) -> Value:
    """It is a tuple in all but name, unless an earlier pass saw it changed."""
    if site not in out.facts.lists:
        return out.facts.syntax((site, FixedList), type("list", (FixedList,), {"site": site}))(items)
    for item in items:
        learn_item(out, site, item, is_late=False)
    made = new_list(out, site, tensor(len(items)).expr)
    for position, item in enumerate(items):
        made.set(position, item)
    return made


def changeable(out: Emitter, items: FixedList | List, **facts: Any) -> List:
    """A literal that is to be changed gets memory in the next pass."""
    if isinstance(items, List):
        return items
    if items.site is None:
        raise SourceError("this list cannot be changed: change a copy, made by list(...)")
    learn(out, items.site, **facts)
    start_again()


def is_list(value: Value) -> bool:
    return isinstance(value, List | FixedList)


def is_empty_list(value: Value) -> bool:
    return isinstance(value, FixedList) and not value


def as_arrays(value: Value, empty: type = float) -> Value:
    """The value with an array in place of each list that has memory."""
    if isinstance(value, tuple) and any(isinstance(item, List) for item in value):
        return type(value)(as_arrays(item, empty) for item in value)
    return value.as_array(empty) if isinstance(value, List) else value
