"""Loads from a table, in place of a large choice among constants that data decides.

    (1.0 if k < 1 else 4.0) if k < 2 else (9.0 if k < 3 else ...)      ->      table[k]

A front end writes a subscript of a small constant array in that way, so that unrolling can fold it.
"""

from __future__ import annotations

import math
from itertools import product

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Checked, Const, Expr, Op, Select, const, loads, may_fault, op
from polyopt.model.program import Array, Role

_FEWEST_CHOICES = 8
_MOST_ENTRIES = 512


def make_lookup_tables(function: ir.Function, backend: Backend) -> ir.Block:
    tables: dict[tuple[Expr, ...], Array] = {}
    done: dict[Expr, Expr] = {}

    def converted(node: Expr) -> Expr:
        if node not in done:
            done[node] = node if node.size < _FEWEST_CHOICES else looked_up(node)
        return done[node]

    def looked_up(node: Expr) -> Expr:
        if not (ranges := _ranges(node)):
            children = tuple(map(converted, node.children))
            return node if children == node.children else node.with_children(children)
        entries = tuple(_entry(node, dict(zip(ranges, at, strict=True))) for at in product(*ranges.values()))
        shape = tuple(const(len(values)) for values in ranges.values())
        new = Array(f"$table{len(tables)}", node.dtype, shape, Role.TEMPORARY)
        table = tables.setdefault((*shape, *entries), new)
        return table.at(*(_subscript(converted(index), values) for index, values in ranges.items()))

    body = ir.map_expressions(function.body, converted)
    for key, table in tables.items():
        places = product(*(range(extent.value) for extent in table.shape if isinstance(extent, Const)))
        targets = tuple(table.at(*map(const, place)) for place in places)
        body = (ir.Allocate(table, (ir.Assign(targets, key[table.rank :]), *body)),)
    return body


def _ranges(tree: Expr) -> dict[Expr, range]:
    """For each integer that the choice tests, values that reach every case. Empty if it is no table."""
    bounds: dict[Expr, list[int]] = {}

    def always_tested(node: Expr) -> set[Expr] | None:
        match node:
            case Const():
                return set()
            case Select(Op("lt", (index, Const(bound))), then, otherwise) if index.dtype is INDEX:
                bounds.setdefault(index, []).append(bound)
                if (first := always_tested(then)) is not None and (
                    second := always_tested(otherwise)
                ) is not None:
                    return {index} | (first & second)
        return None

    certain = always_tested(tree) or set()
    if sum(map(len, bounds.values())) < _FEWEST_CHOICES or not any(map(loads, certain)):
        return {}
    if any(loads(index) or may_fault(index) for index in bounds.keys() - certain):
        return {}
    ranges = {index: range(min(some) - 1, max(some) + 1) for index, some in bounds.items()}
    for index in ranges:
        if isinstance(index, Checked) and isinstance(index.extent, Const):
            ranges[index] = range(index.extent.value)
    counts = (values.stop - values.start for values in ranges.values())
    return ranges if 0 < math.prod(counts) <= _MOST_ENTRIES else {}


def _entry(tree: Expr, at: dict[Expr, int]) -> Expr:
    while isinstance(tree, Select):
        index, bound = tree.condition.children
        assert isinstance(bound, Const)
        tree = tree.then if at[index] < bound.value else tree.otherwise
    return tree


def _subscript(index: Expr, values: range) -> Expr:
    if isinstance(index, Checked) and index.extent == const(len(values)) and not values.start:
        return index
    inside = op("min", op("max", index, const(values[0])), const(values[-1])) - values[0]
    return Checked(inside, const(len(values)), False, "a constant", None)
