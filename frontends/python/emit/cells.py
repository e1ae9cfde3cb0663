"""The storage of a scalar variable, whose type may depend on the path taken.

Most variables get one temporary, of a type that covers all paths. If a use must know the actual type, the
next pass makes it a tagged union: a tag, and a temporary for each type except the primary one, which the
first temporary holds exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from polyopt.errors import SourceError
from polyopt.frontends.numpy.promotion import Kinds, all_weak, converts_exactly, storage_type
from polyopt.frontends.python.emit.facts import Facts
from polyopt.frontends.python.values.tensors import (
    Accuracy,
    Cases,
    Part,
    Site,
    Tensor,
    by_type,
    chosen_from,
    widened_to,
)
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Expr, Op, all_of, any_of, cast, const, negation, op, select, walk

Stores = list[tuple[Expr, Expr]]  # scalar targets and their values, which become one statement


class Cell:
    """`allocate(suffix, dtype)` makes a temporary, and `key` stands for the variable in the facts."""

    def __init__(
        self,
        facts: Facts,
        key: Site,
        kinds: Kinds,
        accuracy: Accuracy,
        allocate: Callable[[str, DType], Expr],
    ) -> None:
        self._facts, self._key, self._allocate = facts, key, allocate
        self._kinds, self._accuracy = kinds, accuracy
        self._types = by_type(kinds)
        self.dtype = storage_type(kinds)
        self.expr = allocate("", self.dtype)
        held = (dtype for dtype in self._types if converts_exactly(self.dtype, dtype))
        self._primary = min(held, key=lambda dtype: all_weak(self._types[dtype]), default=None)
        self._is_tagged = key in facts.tagged and len(self._types) > 1

    @cached_property
    def _tag(self) -> Expr:
        # As wide as the value, so that the two have the same lanes in vector code.
        return self._allocate("_type", INDEX if self.dtype.real.itemsize == 8 else DType.INT32)

    @cached_property
    def _others(self) -> dict[DType, Expr]:
        return {
            dtype: self._allocate(f"_{dtype}", dtype) for dtype in self._types if dtype is not self._primary
        }

    def _number(self, dtype: DType) -> Expr:
        others = list(self._others)
        if dtype not in self._types and not self._facts.changed:
            raise SourceError("the type of this value depends on the path taken: convert it to a NumPy type")
        return const(others.index(dtype) + 1 if dtype in others else 0, self._tag.dtype)

    @property
    def value(self) -> Tensor:
        if len(self._types) == 1:
            return Tensor(self.expr, self._kinds)
        return Tensor(self.expr, self._kinds, cases=Cases(self.expr, self._parts, self._accuracy))

    def holding(self, value: Tensor) -> Tensor:
        """What a read gives just after the value was assigned."""
        expr = cast(self.expr, value.dtype)
        if not value.is_mixed:
            return Tensor(expr, value.kinds)
        return Tensor(expr, value.kinds, cases=Cases(expr, partial(self._parts, value.kinds), value.accuracy))

    def _parts(self, among: Kinds | None = None) -> list[Part]:
        self._facts.learn(self._facts.tagged, self._key, True)
        parts: list[Part] = []
        for dtype, other in self._others.items():
            holds = op("eq", self._tag, self._number(dtype))
            if self._key in self._facts.selections:  # see `record`
                last = cast(other, self.dtype)
                holds = all_of(holds, negation(any_of(op("lt", last, self.expr), op("gt", last, self.expr))))
            parts.append((holds, Tensor(other, self._types[dtype])))
        if self._primary is not None:
            primary = Tensor(cast(self.expr, self._primary), self._types[self._primary])
            parts.append((negation(any_of(*(holds for holds, _ in parts))), primary))
        types = by_type(among or self._kinds)
        return [
            (when, replace(part, kinds=types[part.dtype])) for when, part in parts if part.dtype in types
        ] or parts

    def store(self, value: Tensor) -> tuple[Expr, Expr]:
        return self.expr, widened_to(value, self.dtype)

    def record(self, value: Tensor, is_known: Callable[[Expr], bool] = lambda test: False) -> Stores:
        """The stores to the tag and the other temporaries that go with an assignment.

        `is_known(test)` says whether the assignment is under that test. A min or max search stores no tag, so
        that it stays a reduction: a read finds that the value is of the primary type because it differs from
        the tagged one.
        """
        if not self._is_tagged:
            return []
        if self._is_selection(value, is_known):
            self._facts.learn(self._facts.selections, self._key, True)
            return []
        parts = value.parts()
        stores = [(self._tag, chosen_from(parts, lambda part: self._number(part.dtype)))]
        if value.is_mixed or value.dtype is not self._primary or self.expr not in walk(value.expr):
            for dtype, other in self._others.items():
                found = (
                    select(when, part.expr, const(0, dtype)) for when, part in parts if part.dtype is dtype
                )
                stores.append((other, next(found, const(0, dtype))))
        return stores

    def _is_selection(self, value: Tensor, is_known: Callable[[Expr], bool]) -> bool:
        if self._primary is None or self.dtype.is_complex:
            return False
        new = cast(value.expr, self.dtype)
        if not value.is_mixed:
            tests = {
                op(name, *pair) for name in ("lt", "gt") for pair in ((new, self.expr), (self.expr, new))
            }
            return value.dtype is self._primary and any(map(is_known, tests))
        second_dtype = value.cases.second_dtype if value.cases else None
        is_extremum = isinstance(new, Op) and new.name in ("min", "max") and new.args[0] == self.expr
        return is_extremum and second_dtype is self._primary
