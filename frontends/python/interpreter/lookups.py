"""Dictionaries with constant keys, `in`, and subscripts that choose among Python's objects."""

from __future__ import annotations

import ast
import operator
from dataclasses import dataclass
from enum import Enum

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python import advice
from polyopt.frontends.python.functions.elementwise import folded
from polyopt.frontends.python.functions.iteration import Iteration
from polyopt.frontends.python.interpreter.constants import constant
from polyopt.frontends.python.interpreter.lists import ListInterpreter
from polyopt.frontends.python.interpreter.variables import either_view
from polyopt.frontends.python.source.function import MISSING
from polyopt.frontends.python.values.arithmetic import truth
from polyopt.frontends.python.values.tensors import (
    FixedList,
    Value,
    is_array,
    is_number,
    is_scalar,
    python_number,
)
from polyopt.limits import MAX_TUPLE_ITEMS
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Const, all_of, cast, const, negation, op


class LookupInterpreter(ListInterpreter):
    def entries(self, literal: Value, part: str) -> tuple[Value, ...]:
        """The keys, values or items of a constant dictionary, or the members of a set."""
        found = tuple(getattr(literal, part)() if isinstance(literal, dict) else literal)
        entries: tuple[Value, ...] = self.with_tables(constant(found, part))
        return entries

    def attribute(self, owner: Value, name: str) -> Value:
        return _Method(owner, name) if isinstance(owner, dict) else super().attribute(owner, name)

    def call_source(self, node: ast.Call, function: Value) -> Value:
        if not isinstance(function, _Method):
            return super().call_source(node, function)
        entries, (positional, keywords) = function.entries, self.arguments(node)
        if function.name == "get" and len(positional) in (1, 2) and not keywords:
            return self._looked_up(entries, *[*positional, None][:2])
        if function.name not in ("keys", "values", "items") or positional or keywords:
            raise SourceError(f"this call of {function.name} is not supported")
        return self.entries(entries, function.name)

    def subscript(self, base: Value, key: Value) -> Value:
        if isinstance(base, dict):
            return self._looked_up(base, key, MISSING)
        if isinstance(base, str | bytes):
            if is_constant(key) or (isinstance(key, slice) and is_constant((key.start, key.stop, key.step))):
                return folded(operator.getitem, [base, key])
            if isinstance(base, str):
                raise SourceError(advice.for_text())
            base = tuple(base)
        if isinstance(base, tuple) and base and all(map(is_array, base)) and is_scalar(key):
            return self._one_of_arrays(base, super().subscript(tuple(range(len(base))), key))
        return super().subscript(base, key)

    def _looked_up(self, entries: dict[Value, Value], key: Value, default: Value) -> Value:
        """With a key that is known only at the call, it is a chain of choices."""
        found = default
        for candidate, held in reversed(entries.items()):
            if (is_it := truth(self._compare(ast.Eq(), key, constant(candidate, "key")))) != const(
                0, is_it.dtype
            ):
                value = self.released(constant(held, str(candidate)))
                found = (
                    value
                    if found is MISSING or isinstance(is_it, Const)
                    else self.choose(is_it, value, found)
                )
        if default is MISSING:
            if found is MISSING:
                raise SourceError(f"the dictionary has no such key, but only {', '.join(map(repr, entries))}")
            self.out.check(truth(self._compare(ast.In(), key, entries)), "no such key", "builtins:KeyError")
        return found

    def _one_of_arrays(self, arrays: tuple[Value, ...], number: Value) -> Value:
        if is_number(number):
            return arrays[number]
        last = const(len(arrays) - 1)
        position = self.out.let(
            cast(number.expr, INDEX), "which", lambda n: all_of(op("ge", n, ZERO), op("le", n, last))
        )
        view = self.out.writable(arrays[-1])
        for n in reversed(range(len(arrays) - 1)):
            if (
                chosen := either_view(op("eq", position, const(n)), self.out.writable(arrays[n]), view)
            ) is None:
                raise SourceError(
                    "these arrays differ in type or rank: loop over the tuple, not its subscripts"
                )
            view = chosen
        return view

    def binary(self, symbol: ast.operator, left: Value, right: Value) -> Value:
        items, times = (left, right) if isinstance(left, tuple) else (right, left)
        is_tuple = isinstance(items, tuple) and not isinstance(items, FixedList)
        if isinstance(symbol, ast.Mult) and is_tuple and isinstance(times, int):
            return tuple(items) * min(times, MAX_TUPLE_ITEMS + 1)
        if isinstance(symbol, ast.Add) and isinstance(left, str) and isinstance(right, str):
            return left + right
        return super().binary(symbol, left, right)

    def _compare(self, symbol: ast.cmpop, left: Value, right: Value) -> Value:
        if not isinstance(symbol, ast.In | ast.NotIn):
            return super()._compare(symbol, left, right)
        if isinstance(right, str | bytes) and is_constant(left):
            holds = truth(folded(operator.contains, [right, left]))
        elif isinstance(right, dict | set | frozenset | bytes):
            members = tuple(constant(each, "member") for each in sorted(right, key=repr))
            return super()._compare(symbol, left, members)
        elif is_array(right) and is_scalar(left):
            holds = truth(self.out.inline(_is_in_array, left, right))
        elif isinstance(right, Iteration) and right.item is python_number and is_scalar(left):
            bounds = map(python_number, (right.start, right.stop))
            holds = truth(self.out.inline(_is_in_range, left, *bounds, right.step))
        else:
            return super()._compare(symbol, left, right)
        return python_number(negation(holds) if isinstance(symbol, ast.NotIn) else holds)


@dataclass(frozen=True)
class _Method:
    entries: dict[Value, Value]
    name: str


def is_constant(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return value is None or is_number(value) or isinstance(value, str | bytes | Enum | np.dtype | type)


def _is_in_array(value: Value, array: Value) -> Value:
    return (array == value).any()


def _is_in_range(value: Value, start: int, stop: int, step: int) -> Value:
    is_between = start <= value < stop if step > 0 else stop < value <= start
    return is_between and value == int(value) and (int(value) - start) % step == 0
