"""Runs a program whose loops data decides, and stops it after a number of statements.

A `while` may never end on made-up data. A limit on statements needs no signal, works on any thread, and gives
the same verdict on any machine. The run also shows which lines the data reaches.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from polyopt.compiled import Compiled, compile
from polyopt.errors import ArgumentError, Location
from polyopt.model import tree
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ONE, ZERO, Failure, const, guarded, op
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.program import Array, Parameter, Program, Role, fresh_name
from polyopt.model.statement import ControlKind, Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.runtime.call.adapter import flattened
from polyopt.runtime.call.seeds import fixed_seeds
from polyopt.schedule.schedule import Schedule
from polyopt.tools.check.samples import Values, copied

_TALLY = "statements_left"
_SPENT = Failure("", "the limit on statements is reached")

Line = tuple[str, int]


@dataclass(frozen=True)
class Reading:
    """`statements` ran, or at most that many if the run stopped with an `error`."""

    statements: int
    unreached: tuple[Location, ...] = ()  # the lines of loops that never had an iteration
    error: ArgumentError | None = None


class Meter:
    def __init__(self, program: Program, seed: int) -> None:
        self._program, self._seed = program, seed
        self._lines = {
            (each.location.file, each.location.line): each.location
            for each in program.statements
            if each.location and _is_in_every_iteration(program, each)
        }
        self._tally = Array(
            fresh_name(_TALLY, program.names), INDEX, (const(len(self._lines) + 1),), Role.ARGUMENT
        )

    @cached_property
    def _compiled(self) -> Compiled:
        slots = {line: n for n, line in enumerate(self._lines, 1)}
        return compile(Schedule(_metered(self._program, self._tally, slots), strict_fp=True), threads=1)

    def run(self, values: Values, limit: int) -> Reading | None:
        """None if the source runs more than `limit` statements on these arguments. They are not changed."""
        tally = np.zeros(len(self._lines) + 1, np.int64)
        tally[0], compiled = limit, self._compiled
        leaves = flattened(self._program.convention, copied(values))
        try:
            with fixed_seeds(self._seed):
                compiled(**leaves, **{self._tally.name: tally})
        except ArgumentError as error:
            return None if _SPENT.message in str(error) else Reading(limit, (), error)
        marks = zip(self._lines.values(), tally[1:], strict=True)
        return Reading(limit - int(tally[0]), tuple(at for at, has_run in marks if not has_run))


def _is_in_every_iteration(program: Program, statement: Statement) -> bool:
    """Of its innermost loop. So it is in no branch, unless that is the test of a `while`."""
    line = None  # of the branches passed so far
    for loop in reversed(program.paths[statement.name]):
        header = program.by_name[loop.header] if loop.header else None
        kind, own = header and header.control and header.control.kind, header and header.location
        if kind is ControlKind.LET:
            continue
        if line is not None and (not own or own.line != line):
            return False
        if kind is not ControlKind.BRANCH:
            return not statement.pinned
        line = own.line if own else 0
    return False


def _metered(program: Program, tally: Array, slots: Mapping[Line, int]) -> Program:
    """The program, with a statement that counts in front of each run of statements that share a domain."""
    statements: dict[str, Statement] = {}

    def counter(run: list[Statement]) -> Statement:
        name, left = fresh_name(f"{run[0].name}_count", program.names), tally.at(ZERO)
        lines = ((each.location.file, each.location.line) for each in run if each.location)
        marks = [tally.at(const(slots[line])) for line in dict.fromkeys(lines) if line in slots]
        values = guarded(left - len(run), op("gt", left, ZERO), _SPENT), *[ONE] * len(marks)
        domain = run[0].domain.set_tuple_name(isl_name(name))
        return Statement(name, run[0].iterators, domain, (left, *marks), values, pinned=True)

    def domain_of(item: Node) -> str | None:
        return str(program.domains[item.statement].reset_tuple_id()) if isinstance(item, Leaf) else None

    def counted(node: Node) -> Iterator[Node]:
        for domain, items in groupby(tree.items(node), domain_of):
            if domain is None:
                yield from (around(item) for item in items if isinstance(item, Loop))
                continue
            run = [program.by_name[item.statements[0]] for item in items]
            for each in counter(run), *run:
                statements[each.name] = each
                yield Leaf(each.name)

    def around(loop: Loop) -> Loop:
        body = tree.sequence(counted(loop.body))
        positions = {
            name: loop.positions[name] if name in loop.positions else statements[name].position_in(loop.name)
            for name in body.statements
        }
        return replace(loop, body=body, positions=positions)

    order = tree.sequence(counted(program.order))
    return replace(
        program,
        parameters=(*program.parameters, Parameter(tally.name, keyword_only=True)),
        arrays={**program.arrays, tally.name: tally},
        statements=tuple(statements.values()),
        order=order,
        fallback=program.fallback and partial(_metered_fallback, program, tally, slots),
        stepwise=None,
        convention=None,
        reference=None,
    )


def _metered_fallback(program: Program, tally: Array, slots: Mapping[Line, int]) -> Program:
    assert program.fallback
    return _metered(program.fallback(), tally, slots)
