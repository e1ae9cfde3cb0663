"""The memory of a dictionary or a set that a kernel fills: a few lists."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.lists import List, learn, learn_item, new_list, start_again
from polyopt.frontends.python.values.tensors import (
    Container,
    FixedList,
    Site,
    Tensor,
    Value,
    describe,
    is_scalar,
    tensor,
)
from polyopt.model.expr import ONE, Expr, op


class Table(Container):
    """A loop over it gives its `part`: keys, values or items. `drop_dead` is the kernel of that name."""

    def __init__(self, out: Emitter, site: Site, is_set: bool, drop_dead: Callable[..., Value]) -> None:
        self._out, self.site, self.is_set, self._drop_dead = out, site, is_set, drop_dead
        self.part, self.is_view = "keys", False
        self._keys = self._new("keys")
        self._values = None if is_set else self._new("values")
        self._slots = self._new("slots", 0)
        self._living = self._dead = None
        if (*site, "dead") in out.facts.lists:
            self._living, self._dead = self._new("living", True), new_list(out, (*site, "dead"), ONE)
        self._scopes = out.builder.scopes

    def _new(self, role: str, example: Value = None) -> List:
        out, site = self._out, (*self.site, role)
        learn(out, site, False, grows=True)
        out.facts.list_names.setdefault(site, role)
        if example is not None:
            learn_item(out, site, example, False)
        return new_list(out, site)

    @property
    def description(self) -> str:
        return "a set" if self.is_set else "a dictionary"

    @property
    def is_never_filled(self) -> bool:
        return not self._keys.arrays

    def lists(self) -> tuple[List | None, ...]:
        if not self._out.builder.is_within(self._scopes):
            raise SourceError(
                f"{self.description} is used outside the loop or the branch that made it: make it before that"
            )
        return self._keys, self._values, self._living, self._slots, self._dead

    def note_entry(self, key: Value, value: Value) -> None:
        for items, item in [(self._keys, key)] + ([(self._values, value)] if self._values else []):
            if not _is_numeric(item):
                raise SourceError(
                    f"{self.description} can hold numbers and tuples of them, not {describe(item)}: "
                    "number such things, and keep them in an array"
                )
            learn_item(self._out, items.site, item)
        if not self._keys.arrays:
            start_again()

    def note_removal(self) -> None:
        if self._dead is None:
            learn_item(self._out, (*self.site, "dead"), 0)
            start_again()

    def view(self, part: str) -> Table:
        other = copy.copy(self)
        other.part, other.is_view = part, True
        return other

    @property
    def length(self) -> Expr:
        self.lists()
        return (
            self._keys.length - tensor(self._dead.item(0)).expr
            if self._dead and self._keys.arrays
            else self._keys.length
        )

    def item(self, index: Value) -> Value:
        raise SourceError(f"{self.description} has no subscripts: convert it with list(...)")

    def steady(self) -> List:
        out, keys, values = self._out, self._keys, self._values
        self.lists()
        if self._dead:
            out.inline(self._drop_dead, self)
        if values is None or self.part == "keys":
            return _Entries(out, keys.site, keys.columns(), self)
        if self.part == "values":
            return _Entries(out, values.site, values.columns(), self)
        site = (*self.site, "items")
        learn(out, site, False, layout=(tuple, (keys.facts.layout, values.facts.layout)))
        columns = keys.columns()
        return _Entries(
            out, site, [*columns, *(replace(each, shape=columns[0].shape) for each in values.columns())], self
        )


class _Entries(List):
    def __init__(self, out: Emitter, site: Site, columns: Sequence[Tensor], table: Table) -> None:
        super().__init__(out, site, columns)
        self._table = table

    def item(self, index: Value) -> Value:
        is_same = op("eq", self._table.length, self.length)
        self.out.check(
            is_same, f"{self._table.description} changed its size in a loop over it", "builtins:RuntimeError"
        )
        return super().item(index)


def _is_numeric(item: Value) -> bool:
    if isinstance(item, tuple) and not isinstance(item, FixedList):
        return bool(item) and all(map(_is_numeric, item))
    return is_scalar(item)
