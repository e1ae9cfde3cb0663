"""The body of a statement whose control flow depends on data.

From outside, such a statement is `targets = outcomes of run(references)`: it reads all that it may touch, and
writes all that it may change. Inside, its steps run in order, and its affine nests are Programs of their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import Expr
from polyopt.model.program import Array, Program
from polyopt.model.statement import Statement
from polyopt.model.tree import Node


@dataclass(frozen=True, eq=False)
class AffinePart:
    """Loop nests that are scheduled on their own. The variables round them are among their sizes.

    `program` runs where `test` holds. Elsewhere `general` does, in source order with every subscript checked.
    """

    name: str  # that of its first statement that is not a test
    program: Program
    test: Expr
    general: Program


@dataclass(frozen=True, eq=False)
class Controlled:
    """A header, and the one body that it controls, or the two sides of a branch."""

    header: Statement
    bodies: tuple[Body, ...]


Step = Statement | Controlled | AffinePart


@dataclass(frozen=True, eq=False)
class Body:
    """Steps in order, and the temporaries that live for no longer than one run of them."""

    steps: tuple[Step, ...]
    temporaries: tuple[Array, ...] = ()

    def walk(self) -> Iterator[Step]:
        """Every step, parents first, but for those inside an affine part."""
        for step in self.steps:
            yield step
            for body in step.bodies if isinstance(step, Controlled) else ():
                yield from body.walk()


@dataclass(frozen=True, eq=False)
class Group(Body):
    """The body that `group` makes of its `members`. It has no loops."""

    members: tuple[Statement, ...] = ()


@dataclass(frozen=True, eq=False)
class Segment(Expr):
    """Along `axis`, a run touches the array of the reference at `position` only from `low` up to `high`."""

    position: int
    axis: int
    low: Expr
    high: Expr
    dtype = BOOL

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.low, self.high

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Segment(self.position, self.axis, *children)

    def _key(self) -> tuple[object, ...]:
        return self.position, self.axis, self.low, self.high


@dataclass(frozen=True, eq=False)
class Run(Expr):
    """One run of a body, in which `parameters` have these `values`.

    For each temporary in `borrowed`, the reference at the same position says where its elements are. So
    expansion and storage move them as they move any others. A group borrows each element that it shares.
    """

    body: Body
    parameters: tuple[str, ...]
    values: tuple[Expr, ...]
    borrowed: tuple[str, ...]
    references: tuple[Expr, ...]
    segments: tuple[Segment, ...] = ()
    dtype = BOOL

    @property
    def children(self) -> tuple[Expr, ...]:
        return *self.values, *self.references, *self.segments

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        segments = tuple(child for child in children if isinstance(child, Segment))
        values, references = (
            children[: len(self.values)],
            children[len(self.values) : len(children) - len(segments)],
        )
        return Run(self.body, self.parameters, values, self.borrowed, references, segments)

    def _key(self) -> tuple[object, ...]:
        return self.body, self.children


@dataclass(frozen=True, eq=False)
class Outcome(Expr):
    """What a run leaves in the target at this position."""

    run: Run
    position: int
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.run,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        assert isinstance(children[0], Run)
        return Outcome(children[0], self.position, self.dtype)

    def _key(self) -> tuple[object, ...]:
        return self.run, self.position


def run_of(statement: Statement) -> Run | None:
    """None unless the statement has a body."""
    return next((value.run for value in statement.values[:1] if isinstance(value, Outcome)), None)


def group_of(statement: Statement) -> Group | None:
    run = run_of(statement)
    return run.body if run and isinstance(run.body, Group) else None


def ungrouped(*statements: Statement) -> list[Statement]:
    """With the members of each group in its place. They show what it computes, but not where it now runs."""
    groups = ((statement, group_of(statement)) for statement in statements)
    return [each for statement, group in groups for each in (group.members if group else (statement,))]


def affine_parts(statement: Statement) -> list[AffinePart]:
    run = run_of(statement)
    return [step for step in run.body.walk() if isinstance(step, AffinePart)] if run else []


def statement_count(program: Program) -> int:
    """With those inside bodies, since they take as long to compile."""
    steps = (step for run in filter(None, map(run_of, program.statements)) for step in run.body.walk())
    inside = (len(step.program.statements) if isinstance(step, AffinePart) else 1 for step in steps)
    return len(program.statements) + sum(inside)


class Scheduled(Protocol):
    """A working program, its order, and the same for each affine part in its bodies."""

    @property
    def program(self) -> Program: ...

    @property
    def order(self) -> Node: ...

    @property
    def inner(self) -> Mapping[str, Scheduled]: ...
