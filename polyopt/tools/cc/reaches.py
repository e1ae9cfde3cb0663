"""Which elements of its arrays a region may use, as far as its sizes tell."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property, partial, reduce
from itertools import product
from typing import NamedTuple

import islpy as isl

from polyopt.model.analysis.dynamic_values import dynamic_variables, is_controlled
from polyopt.model.analysis.offsets import rising_rows
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE, Ranges
from polyopt.model.expr import ZERO, Checked, Expr, Op, const, op, substitute
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import OUT, SET, fix_sizes, size_names, tuple_map, value_expr
from polyopt.model.program import Program
from polyopt.model.statement import Access, Statement

_WIDEST = 2**24  # a range that only a type limits, as an int's is, would overlap too much to be of use
_USUAL_SIZE = 64


class Bounds(NamedTuple):
    """The least and the greatest value, as expressions of the sizes."""

    low: Expr
    high: Expr


class Reaches:
    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(self._program, LARGEST_OPTIMISED_SIZE)

    def _accesses(self, arrays: Collection[str]) -> Iterator[tuple[Statement, Access]]:
        for statement in self._program.statements:
            yield from ((statement, each) for each in statement.accesses if each.array in arrays)

    def _is_data(self, statement: Statement, access: Access, axis: int) -> bool:
        index = access.reference.indices[axis] if access.reference else ZERO
        return isinstance(index, Checked) or bool(
            index.variables & dynamic_variables(self._program, statement)
        )

    def extent(self, arrays: Collection[str], axis: int) -> Expr | None:
        """One more than the greatest subscript; None if data decides that."""
        used = isl.Set("{ [x] : false }")
        for statement, access in self._accesses(arrays):
            values = _subscripts(access, axis + 1).project_out(SET, 0, axis)
            is_checked = access.reference and isinstance(access.reference.indices[axis], Checked)
            if is_checked or (self._is_data(statement, access, axis) and not _is_narrow(values, 0)):
                return None
            used = used.union(values)
        return simplify(op("max", value_expr(used.remove_divs().coalesce().dim_max(0)) + 1, ZERO))

    def is_plain(self, arrays: Collection[str]) -> bool:
        """Whether a call is tested for every first subscript to be within the extent."""
        return not any(self._is_data(*each, 0) for each in self._accesses(arrays))

    def bounds(self, arrays: Collection[str]) -> Bounds | None:
        """Of the first subscript, whatever its form. Where nothing is used they may be anything."""
        found = [
            self._bounds(s, access.reference.indices[0])
            for s, access in self._accesses(arrays)
            if access.reference
        ]
        known = list(dict.fromkeys(filter(None, found)))
        return _hull([end for each in known for end in each]) if known and all(found) else None

    def _bounds(self, statement: Statement, expr: Expr) -> Bounds | None:
        if isinstance(expr, Checked) and (triangle := rising_rows(statement, expr)):
            row, offset, column = triangle
            rows, columns = self._bounds(statement, row), self._bounds(statement, column)
            if rows and columns and offset.variables <= {row.name, *self._program.sizes}:
                return Bounds(
                    *(substitute(offset, {row.name: r}) + c for r, c in zip(rows, columns, strict=True))
                )
        expr = expr.index if isinstance(expr, Checked) else expr
        if (value := statement.scope.value(expr)) is not None:
            values = tuple_map(statement.domain, [value]).range().remove_divs().coalesce()
            if expr.variables & dynamic_variables(self._program, statement) and not _is_narrow(values, 0):
                return None
            return Bounds(*(simplify(value_expr(end)) for end in (values.dim_min(0), values.dim_max(0))))
        if isinstance(expr, Op) and expr.name in ("add", "sub", "mul"):
            left, right = (self._bounds(statement, each) for each in expr.args)
            if left is None or right is None:
                return None
            if expr.name == "mul":
                return _hull([one * other for one, other in product(left, right)])
            low, high = right if expr.name == "add" else (-right.high, -right.low)
            return Bounds(left.low + low, left.high + high)
        known = self._ranges.of(statement, expr)
        return Bounds(const(known.low), const(known.high)) if known.within(-_WIDEST, _WIDEST) else None

    def elements(self, arrays: Collection[str], count: int, only_certain: bool = False) -> isl.Set | None:
        """The values of the first `count` subscripts; None if data decides them."""
        used = isl.Set(f"{{ [{', '.join(f'x{n}' for n in range(count))}] : false }}")
        for statement, access in self._accesses(arrays):
            is_checked = access.reference and any(
                isinstance(i, Checked) for i in access.reference.indices[:count]
            )
            if only_certain and (is_checked or not access.certain or is_controlled(self._program, statement)):
                continue
            values = _subscripts(access, count)
            moved = (axis for axis in range(count) if self._is_data(statement, access, axis))
            if is_checked or not all(_is_narrow(values, axis) for axis in moved):
                return None
            used = used.union(values)
        return used.coalesce()


def _subscripts(access: Access, count: int) -> isl.Set:
    relation = access.relation
    return relation.project_out(OUT, count, relation.dim(OUT) - count).range().reset_tuple_id()


def _is_narrow(values: isl.Set, axis: int) -> bool:
    """Whether the sizes limit it, and not only the type of a variable that data sets."""
    values = values.remove_divs()
    if not (values.dim_has_lower_bound(SET, axis) and values.dim_has_upper_bound(SET, axis)):
        return False
    usual = fix_sizes(values, dict.fromkeys(size_names(values), _USUAL_SIZE))
    ends = usual.dim_min_val(axis), usual.dim_max_val(axis)
    return usual.is_empty() or all(end.is_int() and abs(end.to_python()) <= _WIDEST for end in ends)


def _hull(ends: list[Expr]) -> Bounds:
    distinct = list(dict.fromkeys(map(simplify, ends)))
    return Bounds(*(simplify(reduce(partial(op, name), distinct)) for name in ("min", "max")))
