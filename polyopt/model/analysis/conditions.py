"""The conditions of a call, as data: what must hold of its sizes and its memory for compiled code to run.

Callers only render them: `runtime.call.sizes` and `binder` in Python, `runtime.call.native_checks` in LLVM
for the native entry and for exported objects, and `codegen.c.function` and `tools.cc.guards` in C. A renderer
may refuse a call that it cannot decide, but never accepts one that violates a condition. Each matches
exhaustively on the kinds of condition, so mypy names every place that a new kind needs.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from weakref import WeakKeyDictionary

import islpy as isl

from polyopt.model.analysis.bounds import in_bounds, steering_sizes
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.budgets.work import reading
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    ONE,
    ZERO,
    Expr,
    Op,
    Var,
    all_of,
    const,
    negation,
    op,
    operands,
    replace_nodes,
    select,
)
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import set_expr, size_set
from polyopt.model.program import Array, Program, Requirement, Role

_IN_BOUNDS: WeakKeyDictionary[Program, tuple[Expr, ...]] = WeakKeyDictionary()  # all its variants share them


@dataclass(frozen=True)
class Extent:
    """An axis of an argument has the length that the sizes say. Otherwise the call is an error."""

    actual: Var  # a `dimension`
    expected: Expr

    @property
    def condition(self) -> Expr:
        return op("eq", self.actual, self.expected)


@dataclass(frozen=True)
class InRange:
    """A size is small enough that index arithmetic cannot overflow. Otherwise the source order runs."""

    size: str

    @property
    def condition(self) -> Expr:
        size, limit = Var(self.size), const(LARGEST_OPTIMISED_SIZE)
        return all_of(op("ge", size, -limit), op("le", size, limit))


@dataclass(frozen=True)
class Assumption:
    """Optimised code relies on this, as on an access being in bounds. Otherwise the source order runs."""

    condition: Expr


@dataclass(frozen=True)
class OutputShape:
    """No extent of an output is negative. Otherwise the call is an error."""

    array: Array

    @property
    def condition(self) -> Expr:
        return all_of(*(op("ge", extent, ZERO) for extent in self.array.shape))


@dataclass(frozen=True)
class _OnArray:
    array: str

    @cached_property
    def arrays(self) -> tuple[str, ...]:
        return (self.array,)


class Writable(_OnArray):
    """The array may be written."""


class Aligned(_OnArray):
    """The array's address and strides are multiples of its element size, and its byte order is native."""


class NoSelfOverlap(_OnArray):
    """No two elements of the array share memory."""


@dataclass(frozen=True)
class UnitStride(_OnArray):
    """The array's elements are adjacent along this axis."""

    axis: int


@dataclass(frozen=True)
class Disjoint:
    """Two arrays, of which at least one is written, have no byte in common."""

    arrays: tuple[str, str]


SizeCondition = Extent | Requirement | InRange | Assumption | OutputShape
MemoryCondition = Writable | Aligned | NoSelfOverlap | UnitStride | Disjoint


@dataclass(frozen=True, eq=False)
class Conditions:
    """`on_sizes` is ordered: the first that fails decides, and each may take the earlier ones for granted."""

    sizes: tuple[str, ...]
    derived: Mapping[str, Expr]
    arguments: tuple[Array, ...]
    on_sizes: tuple[SizeCondition, ...]
    on_memory: tuple[MemoryCondition, ...]

    @staticmethod
    def of(
        program: Program, source: Program | None = None, in_memory: Iterable[str] | None = None
    ) -> Conditions:
        """The conditions of `program`. With a `source`, it is code that was optimised from that.

        `in_memory` names what the caller's pointers can reach: by default, the arguments and the outputs.
        """
        arguments = tuple(array for array in program.arrays.values() if array.role is Role.ARGUMENT)
        outputs = tuple(array for array in program.arrays.values() if array.role is Role.OUTPUT)
        on_sizes: list[SizeCondition] = [
            Extent(dimension(array.name, axis), extent)
            for array in arguments
            if not array.flat  # which may have any length
            for axis, extent in enumerate(array.shape)
        ]
        on_sizes += program.requirements
        if source is not None:
            on_sizes += map(InRange, sorted(steering_sizes(source).intersection(program.sizes)))
            if source not in _IN_BOUNDS:
                with reading(source.name, source.location):
                    _IN_BOUNDS[source] = in_bounds(source)
            assumed = dict.fromkeys([*source.conditions, *program.conditions, *_IN_BOUNDS[source]])
            on_sizes += map(Assumption, assumed)
        on_sizes += (OutputShape(output) for output in outputs if output.shape)
        names = [array.name for array in arguments + outputs] if in_memory is None else list(in_memory)
        written = program.arrays_written.union((source or program).arrays_written, (a.name for a in outputs))
        on_memory = _on_memory(program, names, written)
        return Conditions(program.sizes, dict(program.derived), arguments, tuple(on_sizes), tuple(on_memory))

    @property
    def assumptions(self) -> list[Expr]:
        """The conditions on sizes whose failure is no error, but rules out optimised code."""
        return [each.condition for each in self.on_sizes if isinstance(each, InRange | Assumption)]

    def solve(self, given: Collection[str]) -> dict[str, Expr]:
        """Each size that follows from the `given` sizes, the `dimension`s and the sizes before it.

        The values are only candidates: `on_sizes` must still be tested.
        """
        found: dict[str, Expr] = {}
        unknown = set(self.sizes).difference(given)
        while unknown and (step := next(self._steps(unknown), None)):
            found[step[0]] = step[1]
            unknown.remove(step[0])
        return found

    def _steps(self, unknown: set[str]) -> Iterator[tuple[str, Expr]]:
        """The ways to find one more size, best first."""
        for name, value in self.derived.items():
            if name in unknown and value.variables.isdisjoint(unknown):
                yield name, value
        for expr, value in self._equations(unknown):
            missing = expr.variables & unknown
            if len(missing) == 1 and missing.isdisjoint(self.derived):
                size, form = Var(*missing), linear(expr)
                if coefficient := form.coefficient(size):
                    rest = (linear(value) - form.without(size)) * (1 if coefficient > 0 else -1)
                    yield size.name, rest.expr() // abs(coefficient)

    def _equations(self, unknown: set[str]) -> Iterator[tuple[Expr, Expr]]:
        """Pairs of equal expressions, of which the second is known."""
        yield from ((each.expected, each.actual) for each in self.on_sizes if isinstance(each, Extent))
        for array in self.arguments:
            if array.flat and (row := row_length(array, 0)).variables.isdisjoint(unknown):
                yield array.shape[0], select(op("gt", row, ZERO), dimension(array.name, 0) // row, ZERO)
        for requirement in (each for each in self.on_sizes if isinstance(each, Requirement)):
            for fact in operands(requirement.condition, "and"):
                if isinstance(fact, Op) and fact.name == "eq" and fact.args[0].dtype is INDEX:
                    yield fact.args[0] - fact.args[1], ZERO


def _on_memory(program: Program, names: list[str], written: frozenset[str]) -> Iterator[MemoryCondition]:
    for array in (program.arrays[name] for name in names if name in program.arrays):
        if array.name in written:
            yield from (Writable(array.name), NoSelfOverlap(array.name))
        if not array.is_packed:
            yield Aligned(array.name)
        if array.contiguous_axis is not None:
            yield UnitStride(array.name, 0 if array.flat else array.contiguous_axis)
    owners = {name: getattr(program.arrays.get(name), "record", "") or name for name in names}
    for one, other in combinations(names, 2):
        if owners[one] != owners[other] and not written.isdisjoint((one, other)):
            yield Disjoint((one, other))


def merged(conditions: Iterable[SizeCondition]) -> list[Expr]:
    """Equivalent tests that print shorter, since many accesses leave their arrays at the same sizes."""
    tests = {each.condition: isinstance(each, InRange) for each in conditions}
    # The ranges come first, since the other tests may overflow outside them.
    ranges = [test for test, is_range in tests.items() if is_range]
    failures = {test: size_set(negation(test)) for test in tests if test not in ranges}
    affine = (sizes for sizes in failures.values() if sizes is not None)
    union = reduce(isl.Set.union, affine, isl.Set("{ : false }")).coalesce()
    others = ranges + [test for test, sizes in failures.items() if sizes is None]
    return [*others, *(negation(set_expr(isl.Set.from_basic_set(each))) for each in union.get_basic_sets())]


def dimension(array: str, axis: int) -> Var:
    """The extent that an argument really has. Its name is the Python expression for it."""
    return Var(f"{array}.shape[{axis}]")


def stride_of(array: str, axis: int) -> Var:
    """The stride in elements that the kernel is given for an array. It is 1 along an axis of one element."""
    return Var(f"{array}.strides[{axis}]")


def byte_stride(array: Array, axis: int) -> Var:
    """The stride that an argument really has, which a derived size may be. Its name is Python's for it."""
    return Var(f"{array.name}.strides[{axis - array.rank}]")


def dense_byte_stride(array: Array, axis: int, shape: Sequence[Expr] | None = None) -> Expr:
    """The same for an array with no gaps, in Fortran's order if its first axis is contiguous."""
    shape = array.shape if shape is None else shape
    inner = shape[:axis] if array.contiguous_axis == 0 else shape[axis + 1 :]
    return math.prod(inner, start=const(array.dtype.itemsize))


def derived_if_dense(program: Program) -> dict[str, Expr]:
    """The derived sizes, for a call whose arguments have no gaps."""
    arguments = (array for array in program.arrays.values() if array.role is Role.ARGUMENT)
    strides = {byte_stride(a, n): dense_byte_stride(a, n) for a in arguments for n in range(a.rank)}
    return {name: replace_nodes(value, strides) for name, value in program.derived.items()}


def row_length(array: Array, axis: int) -> Expr:
    """How many elements of a flat array lie between neighbours along `axis`."""
    return math.prod(array.shape[axis + 1 :], start=ONE)
