"""The syntax of dictionaries and sets. A literal that nothing changes stays a constant."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from polyopt.errors import SourceError
from polyopt.frontends.python import advice
from polyopt.frontends.python.emit.hash_tables import Table
from polyopt.frontends.python.emit.lists import is_empty_list, learn, start_again
from polyopt.frontends.python.interpreter.assignments import Entry
from polyopt.frontends.python.interpreter.jumps import made
from polyopt.frontends.python.interpreter.lookups import LookupInterpreter, is_constant
from polyopt.frontends.python.kernels import hash_tables as kernels
from polyopt.frontends.python.kernels import lists
from polyopt.frontends.python.source.numba_names import is_numbas
from polyopt.frontends.python.values.arithmetic import truth
from polyopt.frontends.python.values.tensors import Site, Value, python_number
from polyopt.model.expr import negation

_OF_DICTIONARIES: dict[str, Callable[..., Value]] = {
    "get": kernels.get,
    "setdefault": kernels.setdefault,
    "pop": kernels.pop,
    "clear": kernels.clear,
}
_OF_SETS: dict[str, Callable[..., Value]] = {
    "add": kernels.put,
    "discard": kernels.discard,
    "remove": kernels.remove,
    "pop": kernels.pop_last,
    "clear": kernels.clear,
}
_OPERATORS: dict[type, str] = {ast.BitOr: "union", ast.BitAnd: "intersection", ast.Sub: "difference"}
_VIEWS = ("keys", "values", "items")
_TAKE_TABLES = (len, bool, enumerate, zip, reversed)


class _Dictionary(dict[Value, Value]):
    site: Site
    description = "a constant dictionary"


class _Set(frozenset[Value]):
    site: Site
    description = "a constant set"


@dataclass(frozen=True)
class _Method:
    table: Table
    name: str


class TableInterpreter(LookupInterpreter):
    def _table(self, node: ast.AST, is_set: bool, role: str = "table") -> Table:
        table = Table(self.out, self.site(node, role), is_set, kernels.drop_dead)
        self.out.inline(kernels.clear, table)
        return table

    def _literal(self, node: ast.expr, keys: Sequence[ast.expr | None]) -> Site | None:
        """Its site, if it can be a constant."""
        site = self.site(node, "table")
        return site if keys and (*site, "keys") not in self.out.facts.lists else None

    def _on_dict(self, node: ast.Dict) -> Value:
        if None in node.keys:
            raise SourceError("`**` is not supported in a dictionary: use `update`")
        keys = [key for key in node.keys if key]
        if site := self._literal(node, keys):
            entries = _Dictionary()
            entries.site = site
            for key, value in zip(keys, node.values, strict=True):
                if not is_constant(found := self.evaluate(key)):
                    self._give_memory(entries)
                entries[found] = self.held(value, self.evaluate(value))
            return entries
        table = self._table(node, False)
        for pair in zip(keys, node.values, strict=True):
            self.out.inline(kernels.put, table, *self.operands(pair))
        return table

    def _on_set(self, node: ast.Set) -> Value:
        if site := self._literal(node, node.elts):
            values = self.operands(node.elts)
            members = _Set(filter(is_constant, values))
            members.site = site
            return members if all(map(is_constant, values)) else self._give_memory(members)
        table = self._table(node, True)
        self.out.inline(kernels.add_all, table, tuple(self.operands(node.elts)))
        return table

    def _give_memory(self, literal: Value) -> NoReturn:
        if not isinstance(literal, _Dictionary | _Set):
            raise SourceError(advice.for_changed_dictionary())
        learn(self.out, (*literal.site, "keys"), grows=True)
        start_again()

    def _on_setcomp(self, node: ast.SetComp) -> Value:
        return self._filled(node, True, self._as_list(node, node.elt))

    def _on_dictcomp(self, node: ast.DictComp) -> Value:
        return self._filled(
            node, False, self._as_list(node, made(ast.Tuple([node.key, node.value], ast.Load()), node))
        )

    def _as_list(self, node: ast.SetComp | ast.DictComp, item: ast.expr) -> Value:
        return self.evaluate(
            self.out.facts.syntax((node, list), made(ast.ListComp(item, node.generators), node))
        )

    def _filled(self, node: ast.AST, is_set: bool, items: Value, role: str = "table") -> Table:
        self._add(table := self._table(node, is_set, role), items)
        return table

    def _add(self, table: Table, items: Value) -> None:
        if isinstance(items, Table) and not (table.is_set or items.is_set or items.is_view):
            items = items.view("items")
        elif isinstance(items, dict | set | frozenset):
            items = self.entries(items, "items" if isinstance(items, dict) and not table.is_set else "keys")
        if not is_empty_list(items):
            self.out.inline(kernels.add_all if table.is_set else kernels.put_all, table, items)

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, set | frozenset) or (isinstance(owner, dict) and name not in ("get", *_VIEWS)):
            self._give_memory(owner)
        return _Method(owner, name) if isinstance(owner, Table) else super().attribute(owner, name)

    def call_source(self, node: ast.Call, function: Value) -> Value:
        name = getattr(function, "__qualname__", "") if is_numbas(function) else ""
        if name == "Dict.empty":
            return self._typed_dictionary(node)
        self._argument = node.args[0] if node.args else None
        if isinstance(function, _Method):
            positional, keywords = self.arguments(node)
            if keywords:
                raise SourceError(f"{function.name} takes no keywords here")
            return self._method(node, function.table, function.name, positional)
        if not (function is dict or function is set or function is frozenset or name == "Dict"):
            return super().call_source(node, function)
        positional, keywords = self.arguments(node)
        if len(positional) + bool(keywords) > 1:
            raise SourceError("a dictionary or a set takes either its items, or keywords")
        if keywords:
            return {key: self.held((node, key), value) for key, value in keywords.items()}
        return self._filled(
            node, function is set or function is frozenset, positional[0] if positional else ()
        )

    def _typed_dictionary(self, node: ast.Call) -> Table:
        specs = dict(zip(("key_type", "value_type"), node.args, strict=False))
        specs |= {each.arg: each.value for each in node.keywords if each.arg}
        for role in "key", "value":
            if declared := self.declared_type(specs.get(f"{role}_type")):
                learn(self.out, (*self.site(node, "table"), f"{role}s"), False, declared=declared)
        return self._table(node, False)

    def _method(self, node: ast.AST, table: Table, name: str, arguments: list[Value]) -> Value:
        methods = _OF_SETS if table.is_set else _OF_DICTIONARIES
        match name, arguments:
            case _ if table.is_view:
                pass
            case "update", [items]:
                return self._add(table, items)
            case "copy", []:
                return self._filled(node, table.is_set, table)
            case "union", [items] if table.is_set:
                self._add(result := self._filled(node, True, table), items)
                return result
            case "intersection" | "difference", [items] if table.is_set:
                is_set = isinstance(items, Table) and items.part == "keys"
                other, result = (
                    items if is_set else self._filled(node, True, items, "other"),
                    self._table(node, True),
                )
                self.out.inline(kernels.add_those, result, table, other, name == "intersection")
                return result
            case _, [] if name in _VIEWS and not table.is_set:
                return table.view(name)
            case _ if name in methods:
                return self.out.inline(methods[name], table, *arguments)
        raise SourceError(f"this call of {name} on {table.description} is not supported: write it as a loop")

    def library_argument(self, function: Value, value: Value) -> Value:
        """Most functions are given a list of what a loop over it gives."""
        if isinstance(value, Table) and value.is_never_filled and any(function is f for f in _TAKE_TABLES):
            return ()  # its items have no form yet
        is_listed = isinstance(value, Table) and not any(function is each for each in _TAKE_TABLES)
        if is_listed and str(getattr(function, "__module__", "")).startswith("numpy"):
            raise SourceError(f"NumPy takes {value.description} for one object: convert it with list(...)")
        is_own = getattr(function, "__module__", None) == kernels.__name__
        return self.out.inline(lists.copy, value) if is_listed and not is_own else value

    def _dictionary(self, table: Table) -> Table:
        return table.item(0) if table.is_set or table.is_view else table

    def subscript(self, base: Value, key: Value) -> Value:
        if not isinstance(base, Table):
            return super().subscript(base, key)
        return self.out.inline(kernels.get, self._dictionary(base), key, kernels.REQUIRED)

    def entry(self, base: Value, key: Value) -> Entry | None:
        if isinstance(base, dict):
            self._give_memory(base)
        if not isinstance(base, Table):
            return None
        table = self._dictionary(base)
        return Entry(key, partial(self.subscript, table), partial(self.out.inline, kernels.put, table))

    def delete_item(self, base: Value, key: Value) -> None:
        if isinstance(base, dict):
            self._give_memory(base)
        if isinstance(base, Table):
            self.out.inline(kernels.remove, self._dictionary(base), key)
        else:
            super().delete_item(base, key)

    def binary(self, symbol: ast.operator, left: Value, right: Value) -> Value:
        if isinstance(left, _Set):
            self._give_memory(left)
        if not isinstance(left, Table):
            return super().binary(symbol, left, right)
        if isinstance(self.node, ast.AugAssign) and isinstance(symbol, ast.BitOr):
            self._add(left, right)
            return left
        if type(symbol) not in _OPERATORS or isinstance(self.node, ast.AugAssign):
            raise SourceError(
                f"this operator is not supported on {left.description}: use a method, or a loop"
            )
        return self._method(self.node, left, _OPERATORS[type(symbol)], [right])

    def _compare(self, symbol: ast.cmpop, left: Value, right: Value) -> Value:
        if not (isinstance(left, Table) or isinstance(right, Table)) or left is None or right is None:
            return super()._compare(symbol, left, right)
        if isinstance(left, Table) or not isinstance(symbol, ast.In | ast.NotIn):
            raise SourceError("dictionaries and sets cannot be compared: test their items in a loop")
        holds = truth(
            self.out.inline(kernels.contains, right, left)
            if right.part == "keys"
            else self.out.inline(lists.contains, right, left)
        )
        return python_number(negation(holds) if isinstance(symbol, ast.NotIn) else holds)

    def items_to_loop_over(self, node: ast.expr) -> Value:
        items = super().items_to_loop_over(node)
        if isinstance(items, dict | set | frozenset):
            return self.entries(items, "keys")
        return () if isinstance(items, Table) and items.is_never_filled else items
