"""The Program: arrays, statements and their order, whichever front end they came from."""

from __future__ import annotations

import enum
import pickle
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import islpy as isl

from polyopt.errors import Error, Location
from polyopt.model.analysis.dependences import Dependence, array_dependences, reversed_order
from polyopt.model.budgets.lock import locked
from polyopt.model.budgets.work import reading
from polyopt.model.convention import Convention
from polyopt.model.display import program_markdown
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Expr, Load, const, op
from polyopt.model.polyhedra.affine import size_set
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node, paths


class Role(enum.Enum):
    ARGUMENT = "argument"  # the caller's array, read and written in place
    SCALAR = "scalar"  # a number passed by value, and never written
    OUTPUT = "output"  # made by the call and returned; the program writes every element
    TEMPORARY = "temporary"  # not observable, so its storage is the compiler's to choose
    # Dense, and empty until a statement sets its extents. If it is a result, the caller is given its memory.
    RESIZABLE = "resizable"


VARYING = const(2**44)  # stands in a resizable array's shape for an extent that changes


@dataclass(frozen=True)
class Array:
    """An array or, with no dimensions, a scalar. Each extent is an expression of sizes."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    role: Role
    # The axis along which elements are adjacent; the other strides are known only at the call.
    # Negative counts from the end, and None promises nothing.
    unit_axis: int | None = -1
    # How many subscripts a temporary has in front of those that `shape` covers. They have no stated range.
    expanded: int = 0
    # An argument that is passed with one dimension and used as a row-major array of `shape`. Its first
    # extent is a size of its own: the number of whole rows that fit.
    flat: bool = False
    # The strides of an argument or an output, in elements, with 0 for one that is known only at the call.
    strides: tuple[int, ...] = ()
    # The structured array of which an argument is a field. Its fields interleave, but never overlap.
    record: str = ""
    offset: int | None = None  # of that field in its record, in bytes, if its `strides` are known too
    # An argument whose rows are reached through pointers, and so have no stride.
    has_row_pointers: bool = False
    # C's pointer is past its first element, so that may not exist unless the source uses it.
    starts_before_pointer: bool = False
    # A field that may lie at any address. Its strides are given in bytes, and it has no `unit_axis`.
    is_packed: bool = False
    # A temporary that has been given just the storage it needs: `shape`, for each iteration of the outer
    # loops, whose values are its `expanded` subscripts.
    is_buffer: bool = False
    values: tuple[int, int] | None = None  # the least and the greatest that an integer temporary can hold

    @property
    def rank(self) -> int:
        return self.expanded + len(self.shape)

    @property
    def contiguous_axis(self) -> int | None:
        return None if self.unit_axis is None or not self.rank else self.unit_axis % self.rank

    @property
    def inner_axes(self) -> tuple[int, ...]:
        """The axes from the contiguous one outwards, if the layout may be C's or Fortran's."""
        axes = tuple(range(self.rank))
        if self.expanded or self.contiguous_axis not in (0, self.rank - 1):
            return ()
        return axes if self.contiguous_axis == 0 else axes[::-1]

    @property
    def known_strides(self) -> tuple[int, ...]:
        """`strides` for every axis, the contiguous one included."""
        given = self.strides or (0,) * self.rank
        return tuple(1 if axis == self.contiguous_axis else step for axis, step in enumerate(given))

    @property
    def outer_rank(self) -> int:
        """The number of axes outside those whose strides are known."""
        return max((axis + 1 for axis, step in enumerate(self.known_strides) if not step), default=0)

    def with_layout(self, unit_axis: int | None) -> Array:
        """With no other stride known, if it is a field whose place in its record was."""
        loose = self if self.offset is None else replace(self, strides=(), offset=None)
        return replace(loose, unit_axis=unit_axis)

    def at(self, *indices: Expr) -> Load:
        return Load(self.name, indices, self.dtype)


@dataclass(frozen=True)
class Parameter:
    """One parameter of the call. It names an array or scalar if there is one of that name, else a size."""

    name: str
    keyword_only: bool = False
    default: Any = None  # None: it must be given
    is_seed: bool = False  # an int64 that a call from Python draws from the generator that it finds here


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes without which a call is an error. `message` may have `{size}` fields."""

    condition: Expr
    message: str
    location: Location | None = None
    kind: str = ""  # as in `Failure`, if the source language has an exception for it


@dataclass(frozen=True)
class Alternative:
    """What a call from Python returns in place of an output, if `when` holds: `array`, or a view of it.

    A view has the output's shape, and begins at `start`. Row n of `steps` says how far a step along its axis
    n moves along each axis of `array`. `when` and each start is an expression of sizes, or a scalar output.
    """

    when: Expr
    array: str
    start: tuple[Expr, ...] | None = None
    steps: tuple[tuple[Expr, ...], ...] = ()
    is_read_only: bool = False  # `array` is the output: a copy of memory that no view can be made of

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.when, *(self.start or ()), *(step for row in self.steps for step in row)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """An affine program. It is immutable.

    A call fixes the sizes: from integer parameters, from the shapes of the arguments, and then those that
    are `derived`. Sizes, arrays and loop variables share one name space.

    Optimised code runs only if the `conditions` hold, no access leaves its array and the arguments do not
    overlap. Any other call runs `fallback()`, or this program if there is none, in source order and with
    every subscript checked.
    """

    name: str
    parameters: tuple[Parameter, ...]
    arrays: Mapping[str, Array]
    sizes: tuple[str, ...]
    statements: tuple[Statement, ...]
    order: Node
    # What a call returns: arrays by name. An OUTPUT with no dimensions comes back as a scalar.
    results: tuple[str, ...] = ()
    returns_tuple: bool = False
    # Sizes that are computed from earlier ones by expressions that need not be affine.
    derived: Mapping[str, Expr] = field(default_factory=dict)
    requirements: tuple[Requirement, ...] = ()
    conditions: tuple[Expr, ...] = ()
    fallback: Callable[[], Program] | None = None
    # The branches on sizes that choose between two algorithms. A variant of the code need have only one side.
    forks: tuple[Expr, ...] = ()
    wraps_negative: bool = False  # whether a negative subscript counts from the end
    has_open_extents: bool = False  # whether an argument may end after the last element that the source reads
    declares_scalar_types: bool = False  # if not, a scalar's type is that of the value that was passed
    names_results: bool = False  # whether the user named the results, so that messages can too
    is_anonymous: bool = False  # whether `name` is a default
    reference: Callable[..., Any] | None = None  # the source itself, where Python can run it
    location: Location | None = None
    # For a result that is a view, or whose type depends on the path. The first that applies is returned.
    alternatives: Mapping[str, tuple[Alternative, ...]] = field(default_factory=dict)
    # The resizable results that Python is given as lists. A list of tuples has an array for each field.
    lists: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    convention: Convention | None = None  # if the source is not called with just these parameters and results
    # Conditions on values that data decides, which nearly always hold. Nests get a version for when they do.
    expectations: tuple[Expr, ...] = ()
    unknown_functions: tuple[str, ...] = ()  # that it calls, which are taken to be pure
    # The same source with its counters stepped as written, if closed forms have replaced some. It has the
    # statements and the nests that those do away with, and a step may name them.
    stepwise: Callable[[], Program] | None = None

    @cached_property
    def made(self) -> tuple[str, ...]:
        """The resizable arrays whose memory the caller is given."""
        others = (each.array for some in self.alternatives.values() for each in some)
        returned = {*self.results, *others}.union(*self.lists.values())
        return tuple(a.name for a in self.arrays.values() if a.role is Role.RESIZABLE and a.name in returned)

    @cached_property
    def by_name(self) -> Mapping[str, Statement]:
        return {statement.name: statement for statement in self.statements}

    @cached_property
    def domains(self) -> Mapping[str, isl.Set]:
        return {statement.name: statement.domain for statement in self.statements}

    @cached_property
    def paths(self) -> Mapping[str, tuple[Loop, ...]]:
        return paths(self.order)

    @cached_property
    def rank(self) -> Mapping[str, int]:
        """Each statement's place in the order printed."""
        return {name: n for n, name in enumerate(self.order.statements)}

    @cached_property
    def arrays_written(self) -> frozenset[str]:
        return frozenset().union(*(statement.arrays_written for statement in self.statements))

    @cached_property
    def has_control(self) -> bool:
        """Whether data decides some of its loops. `analysis.outlining` then makes the form to schedule."""
        return any(statement.control for statement in self.statements)

    @property
    def has_opaque_statements(self) -> bool:
        """Whether some statement has accesses but no body. The program can then be scheduled, but not run."""
        return any(statement.declared_accesses is not None for statement in self.statements)

    @cached_property
    def context(self) -> isl.Set:
        """What is known of the sizes whenever optimised code runs, as far as that is one convex set."""
        facts = [requirement.condition for requirement in self.requirements] + list(self.conditions)
        for array in self.arrays.values():
            if array.role is Role.ARGUMENT:
                facts += [op("ge", extent, ZERO) for extent in array.shape]
        known = isl.Set("{ : }")
        for fact in map(size_set, dict.fromkeys(facts)):
            if fact is not None and fact.n_basic_set() == 1:
                known = known.intersect(fact)
        return known

    @cached_property
    def names(self) -> frozenset[str]:
        """Every name in use, for `fresh_name` to avoid."""
        iterators = (name for statement in self.statements for name in statement.iterators)
        return frozenset({*self.arrays, *self.sizes, *self.by_name, *iterators})

    @locked
    def dependences(self) -> list[Dependence]:
        """The exact flow, anti and output dependences, array by array.

        A loop that data decides counts as one statement. The dependences of the nests inside it follow.
        """
        from polyopt.model.analysis.outlining import levels

        with reading(self.name, self.location):
            return [each for level in levels(self) for each in level._dependences]  # noqa: SLF001

    @cached_property
    def _dependences(self) -> tuple[Dependence, ...]:
        written = (name for name in self.arrays if name in self.arrays_written)
        backwards = replace(self, order=reversed_order(self.order))
        return tuple(each for name in written for each in array_dependences(self, backwards, name))

    @locked
    def with_fallback_made(self) -> Program:
        """The program with its other forms built now, so that no change to a captured value alters them."""
        if not (self.fallback or self.stepwise):
            return self
        fallback, stepwise = self.fallback and _made(self.fallback), self.stepwise
        return replace(
            self, fallback=fallback, stepwise=stepwise and _made(lambda: stepwise().with_fallback_made())
        )

    @property
    def _signature(self) -> str:
        return f"{self.name}({', '.join(parameter.name for parameter in self.parameters)})"

    def _repr_markdown_(self) -> str:
        from polyopt.model.analysis.members import listing

        return program_markdown(self._signature, listing(self))

    def __repr__(self) -> str:
        return f"<Program {self._signature}: {', '.join(s.name for s in self.statements if not s.is_jump)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The fallback is pickled as a Program, so that the front end's state need not be."""
        from polyopt.model.pickling import dumps  # slow to import

        program = self.with_fallback_made()
        return _unpickle, (dumps({each.name: getattr(program, each.name) for each in fields(program)}),)


def _unpickle(values: bytes) -> Program:
    return Program(**pickle.loads(values))


def _made(make: Callable[[], Program]) -> Callable[[], Program]:
    try:
        return partial(_outcome, make())
    except Error as refusal:
        return partial(_outcome, refusal)


def _outcome(outcome: Program | Error) -> Program:
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def fresh_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or the first of `wanted_2`, `wanted_3`, ... that is free."""
    name, count = wanted, 1
    while name in taken:
        count += 1
        name = f"{wanted}_{count}"
    return name
