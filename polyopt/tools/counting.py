"""Exact counts at given sizes: statement instances, operations, and the elements that are touched."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyopt.errors import ArgumentError, Error
from polyopt.model.budgets.lock import locked
from polyopt.model.expr import Checked, Expr, Load, Op, Raising, Select
from polyopt.model.polyhedra.affine import fix_sizes
from polyopt.model.program import Program
from polyopt.model.statement import Access
from polyopt.schedule.schedule import Schedule
from polyopt.tools.check.sizing import Given, instance_counts, sizer_for
from polyopt.tools.points import count_points


@dataclass(frozen=True)
class Footprint:
    """How many distinct elements of an array are read, written, and either."""

    read: int
    written: int
    touched: int
    bytes: int


@dataclass(frozen=True)
class Counts:
    """Unless `exact`, what runs or is touched depends on the data, and the figures are upper bounds."""

    sizes: Mapping[str, int]
    instances: Mapping[str, int]  # by statement
    operations: Mapping[str, int]  # by operator and type, such as "mul float64"; subscripts are not counted
    footprints: Mapping[str, Footprint]  # by array
    exact: bool

    @property
    def flops(self) -> int:
        return sum(count for name, count in self.operations.items() if " float" in name)


@locked
def counts(s: Program | Schedule, sizes: Given = None) -> Counts:
    """Count what a program runs and touches, or a schedule with the copies and recomputation that it adds.

    `sizes` names each size that loops depend on, or is one number for them all.
    """
    if not isinstance(s, Program | Schedule):
        raise Error(f"counts takes a Program or a Schedule, not {type(s).__name__}")
    program = s.nest.program if isinstance(s, Schedule) else s
    sizer = sizer_for(s, sizes)
    missing = [size for size in sizer.lengths if size not in sizer.named]
    if missing and not isinstance(sizes, int):
        raise ArgumentError(f"the counts of {program.name} need a value for {', '.join(missing)}")
    return counts_at(program, sizer.resolve(sizes, 0) if missing else sizer.near({}))


def counts_at(program: Program, sizes: Mapping[str, int]) -> Counts:
    """`sizes` has every size of the program."""
    instances = instance_counts(program, sizes)
    operations: Counter[str] = Counter()
    accesses: dict[str, list[Access]] = {}
    exact = True
    for statement in program.statements:
        for expr in statement.guard, *statement.values:
            for node in _computation(expr):
                exact &= not isinstance(node, Select) or not any(map(_has_operations, node.children[1:]))
                if isinstance(node, Op) and instances[statement.name]:
                    operations[f"{node.name} {node.args[0].dtype}"] += instances[statement.name]
        for access in statement.accesses:
            accesses.setdefault(access.array, []).append(access)
            exact &= access.exact and access.certain
    footprints = {name: _footprint(program, found, sizes) for name, found in accesses.items()}
    return Counts(dict(sizes), instances, dict(operations), footprints, exact)


def _computation(expr: Expr) -> Iterator[Expr]:
    """Each node as often as it is written, but for those in subscripts."""
    expr = expr.plain if isinstance(expr, Raising) else expr
    yield expr
    if not isinstance(expr, Load | Checked):
        for child in expr.children:
            yield from _computation(child)


def _has_operations(expr: Expr) -> bool:
    return any(isinstance(node, Op) for node in _computation(expr))


def _footprint(program: Program, accesses: list[Access], sizes: Mapping[str, int]) -> Footprint:
    array = program.arrays[accesses[0].array]

    def elements(is_wanted: Callable[[Access], bool]) -> int:
        parts = [fix_sizes(access.relation.range(), sizes) for access in accesses if is_wanted(access)]
        return count_points(reduce(isl.Set.union, parts).coalesce()) if parts else 0

    read, written = elements(lambda access: not access.is_write), elements(lambda access: access.is_write)
    touched = elements(lambda _: True)
    return Footprint(read, written, touched, touched * array.dtype.itemsize)
