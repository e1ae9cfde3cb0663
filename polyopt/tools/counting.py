"""Exact counts at given sizes: statement instances, operations, and the elements that are touched."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyopt.errors import ArgumentError, Error
from polyopt.model.analysis.members import without_leading
from polyopt.model.budgets.lock import locked
from polyopt.model.expr import Checked, Expr, Load, Op, Raising, Select
from polyopt.model.linear import evaluate
from polyopt.model.polyhedra.affine import OUT, SET, fix_sizes
from polyopt.model.program import Array, Program, Role
from polyopt.model.statement import OPERANDS, Access
from polyopt.schedule.bodies import nests
from polyopt.schedule.schedule import Schedule
from polyopt.tools.check.sizing import Given, sizer_for
from polyopt.tools.instances import flat_statements, instances, is_fixed, is_unlimited
from polyopt.tools.points import count_points

_REAL_OPERATIONS = {
    "add": 2,
    "sub": 2,
    "neg": 2,
    "mul": 6,
    "div": 11,
    "python_div": 11,
    "real": 0,
    "imag": 0,
    "complex": 0,
}


@dataclass(frozen=True)
class Footprint:
    """How many distinct elements of an array are read, written, and either."""

    read: int
    written: int
    touched: int
    bytes: int


@dataclass(frozen=True)
class Counts:
    """Unless `exact`, what runs or is touched depends on the data, and the figures are upper bounds.

    They leave out the `uncounted` statements and arrays, whose instances or elements only data limits.
    """

    sizes: Mapping[str, int]
    instances: Mapping[str, int]  # by statement
    operations: Mapping[str, int]  # by operator and type, such as "mul float64"; subscripts are not counted
    footprints: Mapping[str, Footprint]  # by array
    exact: bool
    uncounted: tuple[str, ...] = ()

    @property
    def flops(self) -> int:
        """A complex operation counts as the real ones that it takes."""
        total = 0
        for key, count in self.operations.items():
            name, dtype = key.split()
            total += count * (_REAL_OPERATIONS.get(name, 1) if "complex" in dtype else "float" in dtype)
        return total


@locked
def counts(s: Program | Schedule, sizes: Given = None) -> Counts:
    """Count what a program runs and touches, or a schedule with the copies and recomputation that it adds.

    `sizes` names each size that loops depend on, or is one number for them all.
    """
    if not isinstance(s, Program | Schedule):
        raise Error(f"counts takes a Program or a Schedule, not {type(s).__name__}")
    sizer = sizer_for(s, sizes)
    missing = [size for size in sizer.lengths if size not in sizer.named]
    if missing and not isinstance(sizes, int):
        raise ArgumentError(f"the counts of {sizer.program.name} need a value for {', '.join(missing)}")
    return counts_at(s, sizer.resolve(sizes, 0) if missing else sizer.near({}))


def counts_at(s: Program | Schedule, sizes: Mapping[str, int]) -> Counts:
    """`sizes` has every size of the program."""
    source = s.program if isinstance(s, Schedule) else s
    programs = [each.program for _, each in nests(s.nest)] if isinstance(s, Schedule) else [s]
    arrays = ChainMap(*(dict(each.arrays) for each in (*programs, source)))
    counted: dict[str, int] = {}
    operations: Counter[str] = Counter()
    accesses: dict[str, list[Access]] = {}
    exact, uncounted = not source.has_control, []
    for statement in flat_statements(s.nest) if isinstance(s, Schedule) else s.statements:
        count, is_bounded = instances(source, statement, sizes)
        if is_bounded and not statement.is_jump:
            counted[statement.name] = count
        elif not statement.is_jump:
            uncounted.append(statement.name)
        for node in (node for expr in (statement.guard, *statement.values) for node in _computation(expr)):
            exact &= not isinstance(node, Select) or not any(map(_has_operations, node.children[1:]))
            if isinstance(node, Op) and count and is_bounded:
                operations[f"{node.name} {node.args[0].dtype}"] += count
        for access in (access for access in statement.accesses if access.array != OPERANDS):
            accesses.setdefault(access.array, []).append(access)
            exact &= access.exact and access.certain
    found = {name: _footprint(source, arrays[name], some, sizes) for name, some in accesses.items()}
    footprints = {name: footprint for name, footprint in found.items() if footprint}
    uncounted += (name for name in found if name not in footprints)
    return Counts(dict(sizes), counted, dict(operations), footprints, exact, tuple(dict.fromkeys(uncounted)))


def _computation(expr: Expr) -> Iterator[Expr]:
    """Each node as often as it is written, but for those in subscripts."""
    expr = expr.plain if isinstance(expr, Raising) else expr
    yield expr
    if not isinstance(expr, Load | Checked):
        for child in expr.children:
            yield from _computation(child)


def _has_operations(expr: Expr) -> bool:
    return any(isinstance(node, Op) for node in _computation(expr))


def _footprint(
    source: Program, array: Array, accesses: list[Access], sizes: Mapping[str, int]
) -> Footprint | None:
    """None if only data limits it."""
    touches = {access: fix_sizes(access.relation.range(), sizes) for access in accesses}
    if source.has_control or array.role is Role.RESIZABLE:
        touches = {access: _within(source, array, access, sizes) for access in accesses}
        if any(is_unlimited(each, n, sizes) for each in touches.values() for n in range(len(array.shape))):
            return None

    def elements(is_wanted: Callable[[Access], bool]) -> int:
        parts = [points for access, points in touches.items() if is_wanted(access)]
        return count_points(reduce(isl.Set.union, parts).coalesce()) if parts else 0

    read, written = elements(lambda access: not access.is_write), elements(lambda access: access.is_write)
    touched = elements(lambda _: True)
    return Footprint(read, written, touched, touched * array.dtype.itemsize)


def _within(source: Program, array: Array, access: Access, sizes: Mapping[str, int]) -> isl.Set:
    """The elements of an access, or the whole array if data may take it out of range, where it wraps."""
    points = fix_sizes(without_leading(access, access.relation.dim(OUT) - len(array.shape)).range(), sizes)
    whole = isl.Set.universe(points.get_space())
    for axis, extent in enumerate(array.shape):
        if is_fixed(extent, source):
            last = isl.Val(str(evaluate(extent, sizes) - 1))
            whole = whole.lower_bound_val(SET, axis, 0).upper_bound_val(SET, axis, last)
    return points if points.is_subset(whole) else whole
