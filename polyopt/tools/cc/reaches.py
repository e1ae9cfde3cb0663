"""Which elements of its arrays a region may use, as far as its sizes tell."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial, reduce
from itertools import product
from typing import NamedTuple

import islpy as isl

from polyopt.model.analysis.dynamic_values import dynamic_variables, is_controlled
from polyopt.model.analysis.offsets import rising_rows
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE, Ranges
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    ONE,
    ZERO,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    cast,
    const,
    loads,
    op,
    select,
    substitute,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import (
    IN,
    OUT,
    SET,
    fix_sizes,
    set_expr,
    size_names,
    tuple_map,
    value_expr,
)
from polyopt.model.program import Program, Role
from polyopt.model.statement import Access, ControlKind, Statement

_WIDEST = 2**24  # a range that only a type limits, as an int's is, would overlap too much to be of use
_USUAL_SIZE = 64
_OPERATIONS, _MOST_PIECES = 300_000, 4
_LARGEST = 400  # nodes in a pair of bounds


class Bounds(NamedTuple):
    """The least and the greatest value, as expressions of the sizes."""

    low: Expr
    high: Expr


class Reaches:
    def __init__(
        self, program: Program, wide: Collection[str] = (), inspectable: Collection[str] = ()
    ) -> None:
        """The `wide` sizes may not fit in an int. The ends of an `inspectable` array can be found first."""
        self._program, self._wide, self._inspectable = program, wide, inspectable
        self.inspected: dict[str, None] = {}
        self._known: dict[tuple[str, Expr], Bounds | None] = {}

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
        used: dict[str, isl.Set] = {}
        for statement, access in self._accesses(arrays):
            values = _subscripts(access, axis + 1).project_out(SET, 0, axis)
            is_checked = access.reference and isinstance(access.reference.indices[axis], Checked)
            if is_checked or (self._is_data(statement, access, axis) and not _is_narrow(values, 0)):
                return None
            used[str(values)] = values.remove_divs()
        with suppress(OverBudget), budget(_OPERATIONS):
            union = reduce(isl.Set.union, used.values(), isl.Set("{ [x] : false }")).coalesce()
            if union.n_basic_set() <= _MOST_PIECES:
                return simplify(op("max", value_expr(union.dim_max(0)) + 1, ZERO))
        # The cases of one greatest value multiply with each piece. Those of each piece's own only add up.
        pieces = (isl.Set.from_basic_set(piece) for each in used.values() for piece in each.get_basic_sets())
        ends = (select(set_expr(each.params()), value_expr(each.dim_max(0)) + 1, ZERO) for each in pieces)
        return reduce(partial(op, "max"), dict.fromkeys(map(simplify, (*ends, ZERO))))

    def is_certain(self, arrays: Collection[str]) -> bool:
        """Whether some access happens whatever the data."""
        return any(each.certain and not is_controlled(self._program, s) for s, each in self._accesses(arrays))

    def has_data_columns(self, array: str) -> bool:
        return any(
            self._is_data(*each, n)
            for each in self._accesses([array])
            for n in range(1, each[1].relation.dim(OUT))
        )

    def _is_widened(self, cast: Expr, inner: Expr) -> bool:
        """A counter or a size that is narrowed to an int was one in the source."""
        fits = isinstance(inner, Var) and inner.name not in self._wide
        return not inner.dtype.is_inexact and (inner.dtype.itemsize <= cast.dtype.itemsize or fits)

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
        if (statement.name, expr) not in self._known:
            self._known[statement.name, expr] = None  # for one that depends on itself
            found = self._from_form(statement, expr)
            if found is None or found.low.size + found.high.size > _LARGEST:
                known = self._ranges.of(statement, expr)
                is_narrow = known.within(-_WIDEST, _WIDEST) and not expr.dtype.is_inexact
                found = Bounds(const(known.low), const(known.high)) if is_narrow else None
            self._known[statement.name, expr] = found
        return self._known[statement.name, expr]

    def _from_form(self, statement: Statement, expr: Expr) -> Bounds | None:
        """Interval arithmetic. As in C, signed integers do not overflow."""
        if isinstance(expr, Checked) and (triangle := rising_rows(statement, expr)):
            row, offset, column = triangle
            rows, columns = self._bounds(statement, row), self._bounds(statement, column)
            if rows and columns and offset.variables <= {row.name, *self._program.sizes}:
                return Bounds(
                    *(substitute(offset, {row.name: r}) + c for r, c in zip(rows, columns, strict=True))
                )
        if expr.dtype is INDEX and (value := statement.scope.value(expr)) is not None:
            return self._of_affine(statement, expr, value)
        match expr:
            case Const(number) if expr.dtype.is_integer and abs(number) < 2**62:
                return Bounds(const(number), const(number))
            case Checked(inner):
                return self._bounds(statement, inner)
            case Cast(inner) if _is_wide(expr) and self._is_widened(expr, inner):
                return self._bounds(statement, inner)
            case Load(name, ()) if self._program.arrays[name].role is Role.TEMPORARY and _is_wide(expr):
                return self._of_cursor(name)
            case Load(name) if name in self._inspectable:
                self.inspected[name] = None
                return inspected_ends(name)
            case Select() if expr.dtype.is_integer:
                sides = [self._bounds(statement, each) for each in expr.children[1:]]
                return _hull([end for side in sides if side for end in side]) if all(sides) else None
            case Op("add" | "sub" | "mul" | "min" | "max" as name, args) if _is_wide(expr):
                if name in ("min", "max") and not expr.dtype.is_signed:
                    return None
                left, right = (self._bounds(statement, each) for each in args)
                if left is None or right is None:
                    return None
                if name == "mul":
                    return _hull([one * other for one, other in product(left, right)])
                ends = zip(left, right[::-1] if name == "sub" else right, strict=True)
                return Bounds(*(simplify(op(name, one, other)) for one, other in ends))
            case Op("floordiv" | "truncdiv" as name, (inner, Const(divisor))) if (
                divisor > 0 and _is_wide(expr) and expr.dtype.is_signed
            ):
                found = self._bounds(statement, inner)
                return found and Bounds(*(op(name, end, const(divisor)) for end in found))
        return None

    def _of_affine(self, statement: Statement, expr: Expr, value: isl.PwAff) -> Bounds | None:
        relation = tuple_map(statement.domain, [value])
        values = relation.range().remove_divs().coalesce()
        if not expr.variables & dynamic_variables(self._program, statement) or _is_narrow(values, 0):
            return Bounds(*(simplify(value_expr(end)) for end in (values.dim_min(0), values.dim_max(0))))
        # The ends for each value of the innermost let, and then those of the values that it is given.
        count = max((n + 1 for n, name in enumerate(statement.iterators) if name in self._lets), default=0)
        relation = relation.project_out(IN, count, len(statement.iterators) - count).remove_divs()
        points = relation.wrap().flatten()
        if not (count and points.dim_has_lower_bound(SET, count) and points.dim_has_upper_bound(SET, count)):
            return None
        header, outer = self._lets[statement.iterators[count - 1]], statement.iterators[:count]
        given = [*map(Var, outer[:-1]), header.values[0]]
        low, high = (
            self._bounds(header, value_expr(end, given)) for end in (relation.dim_min(0), relation.dim_max(0))
        )
        return low and high and Bounds(low.low, high.high)

    @cached_property
    def _lets(self) -> dict[str, Statement]:
        headers = ((each.control, each) for each in self._program.statements if each.control)
        return {control.variable: each for control, each in headers if control.kind is ControlKind.LET}

    def _of_cursor(self, name: str) -> Bounds | None:
        """A scalar that is set, copied and added to gets no further than if every addition were made."""
        cursors, starts, low, high = [name], list[Expr](), ZERO + 0, ZERO + 0
        for cursor in cursors:  # which grows
            for statement in self._program.statements:
                stored = (
                    v for t, v in zip(statement.targets, statement.values, strict=False) if t.array == cursor
                )
                for source, step in (term for value in stored for term in self._as_steps(value)):
                    cursors += [source] if source and source not in cursors else []
                    if (moved := self._bounds(statement, step)) is None:
                        return None
                    if not source:
                        starts += moved
                    elif moved != (ZERO, ZERO):
                        if (count := self._instances(statement)) is None:
                            return None
                        low += simplify(op("min", moved.low, ZERO)) * count
                        high += simplify(op("max", moved.high, ZERO)) * count
        first = _hull(starts or [ZERO])
        return Bounds(simplify(first.low + low), simplify(first.high + high))

    def _as_steps(self, value: Expr) -> Iterator[tuple[str, Expr]]:
        """For each case, the scalar that it adds to, if any, and what it adds."""
        match value:
            case Load(name, ()) if self._program.arrays[name].role is Role.TEMPORARY and _is_wide(value):
                yield name, ZERO
            case Cast(inner) if (
                _is_wide(value) and _is_wide(inner) and self._is_widened(value, inner) and loads(inner)
            ):
                yield from self._as_steps(inner)
            case Select(_, then, otherwise):
                yield from (*self._as_steps(then), *self._as_steps(otherwise))
            case Op("add" | "sub" as name, (left, right)) if _is_wide(value):
                yield from (
                    (source, op(name, step, cast(right, INDEX))) for source, step in self._as_steps(left)
                )
            case _:
                yield "", cast(value, INDEX)

    def _instances(self, statement: Statement) -> Expr | None:
        """At most so many."""
        count: Expr = ONE
        for name in (each for each in statement.iterators if each not in self._lets):
            if (ends := self._bounds(statement, Var(name))) is None:
                return None
            count *= simplify(op("max", ends.high - ends.low + 1, ZERO))
        return count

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


def inspected_ends(array: str) -> Bounds:
    return Bounds(Var(f"${array}_least"), Var(f"${array}_greatest"))


def _is_wide(expr: Expr) -> bool:
    """Whether it is an integer that does not wrap round. Addresses wrap as an unsigned long does."""
    return expr.dtype in (INDEX, DType.INT32, DType.UINT64)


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
