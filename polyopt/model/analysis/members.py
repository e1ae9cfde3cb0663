"""The source statements that a statement with a body stands for, and what the tools show of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import islpy as isl

from polyopt.model.analysis.outlining import outlined
from polyopt.model.body import AffinePart, Controlled, run_of
from polyopt.model.display import Listed
from polyopt.model.polyhedra.affine import OUT, isl_name
from polyopt.model.program import Program
from polyopt.model.statement import OPERANDS, Access, ControlKind, Statement


def members(source: Program, header: str) -> list[Statement]:
    """A header of a program that is not outlined, and all that it controls."""
    return [
        each
        for each in source.statements
        if each.name == header or any(loop.header == header for loop in source.paths[each.name])
    ]


def loop_label(header: Statement) -> str:
    """What users know a loop that may be left early by: its variable, unless the front end made that up."""
    assert header.control
    words = re.findall(r"\w+", header.location.text.partition(" in ")[0]) if header.location else []
    if words[:1] == ["while"]:
        return "while"
    return (
        header.control.variable if header.control.variable in words[1:] and words[0] == "for" else header.name
    )


def why_serial(source: Program, header: Statement) -> str:
    """What ends a loop that may be left early."""

    def is_exit(each: Statement) -> bool:
        if not each.control or each.control.kind is not ControlKind.BREAK:
            return False
        heads = (source.by_name[loop.header] for loop in source.paths[each.name] if loop.header)
        return [head.name for head in heads if head.control and head.control.repeats][-1] == header.name

    places = [each.location for each in members(source, header.name) if is_exit(each) and each.location]
    own = header.location and header.location.line
    lines = sorted({at.line for at in places if at.line != own})
    if not lines:
        return "data decides whether it has another iteration"
    return f"it may be left early, at line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"


def listing(program: Program, inside: str = "") -> Iterator[Listed]:
    """The statements in source order. Each that has a body is followed by those in the body."""
    working = outlined(program)

    def listed(statement: Statement, holder: str) -> Listed:
        shown = (each for each in statement.accesses if each.array in program.arrays.keys() - {OPERANDS})
        return Listed(statement, tuple(map(as_in_source, shown)), holder)

    def as_in_source(access: Access) -> Access:
        added = access.relation.dim(OUT) - program.arrays[access.array].rank
        return replace(access, relation=without_leading(access, added)) if added > 0 else access

    for statement in working.statements:
        yield listed(statement, inside)
        for step in run.body.walk() if (run := run_of(statement)) else ():
            if isinstance(step, AffinePart):
                yield from listing(step.program, statement.name)
                continue
            member = step.header if isinstance(step, Controlled) else step
            if member.name != statement.name and not member.is_jump:
                yield listed(member, statement.name)


def without_leading(access: Access, count: int) -> isl.Map:
    """The relation without the subscripts that expansion has put in front."""
    return access.relation.project_out(OUT, 0, count).set_tuple_name(OUT, isl_name(access.array))
