"""Writes out a short loop as a statement for each iteration, with the entries of constant tables in place.

for k in range(2):                      s += A[i - 1]
    s += A[i + step[k]]         ->      s += A[i + 1]
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import islpy as isl

from polyopt import limits
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.expr import (
    TRUE,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Var,
    cast,
    const,
    loads,
    may_fault,
    rewrite,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import SET
from polyopt.model.program import Program, Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind, Node
from polyopt.schedule.data.staging import domain_of
from polyopt.schedule.nest import Nest

LONGEST = 32  # iterations


def constant_tables(nest: Nest, before: Loop) -> dict[Expr, Expr]:
    """The elements of the temporaries that are set once and for all to constants, before the loop."""
    program, entries = nest.program, {}
    changing = {name for name, array in program.arrays.items() if array.role is not Role.TEMPORARY}
    for statement in program.statements:
        is_early = nest.rank[statement.name] < nest.rank[before.statements[0]]
        is_once = is_early and not statement.iterators and statement.guard == TRUE
        for target, value in zip(statement.targets, statement.values, strict=False):
            is_constant = is_once and not (loads(value) or value.variables or may_fault(value))
            is_constant = is_constant and all(isinstance(index, Const) for index in target.indices)
            if not is_constant or target in entries or not _always_runs(program, statement):
                changing.add(target.array)
            entries[target] = value
    return {target: value for target, value in entries.items() if target.array not in changing}


def _always_runs(program: Program, statement: Statement) -> bool:
    return bool(program.context.is_subset(statement.domain.params()))


def iterations(nest: Nest, loop: Loop) -> range | None:
    """The values of a short serial loop, in order, if it and those round it are as the source has them."""
    depth = len(nest.outer_loops(loop))
    values: list[int] = []
    for statement in map(nest.program.by_name.__getitem__, loop.statements):
        if loop_values(statement, nest.paths[statement.name]) != tuple(map(Var, statement.iterators)):
            return None
        ends = statement.domain.dim_min_val(depth), statement.domain.dim_max_val(depth)
        if not all(end.is_int() for end in ends):
            return None
        values += (end.to_python() for end in ends)
    if loop.kind is not LoopKind.SERIAL or max(values) - min(values) >= LONGEST:
        return None
    return range(min(values), max(values) + 1)[:: -1 if loop.descending else 1]


def copy_count(nest: Nest, node: Node) -> int:
    """More than a body may have, if some loop cannot be written out."""
    if isinstance(node, Loop):
        values = iterations(nest, node)
        return len(values) * copy_count(nest, node.body) if values else limits.MAX_STATEMENTS + 1
    return 1 if isinstance(node, tree.Leaf) else sum(copy_count(nest, item) for item in node.children)


def written_out(nest: Nest, loop: Loop, tables: Mapping[Expr, Expr], taken: set[str]) -> list[Statement]:
    """The copies of `S` are `S_0`, `S_1`, ..., and answer to `S` as well."""

    def copies(node: Node, values: tuple[int, ...]) -> list[Statement]:
        if isinstance(node, Loop):
            return [each for n in iterations(nest, node) or () for each in copies(node.body, (*values, n))]
        if not isinstance(node, tree.Leaf):
            return [each for item in node.children for each in copies(item, values)]
        statement = nest.program.by_name[node.statement]
        kept, points = statement.iterators[: -len(values)], statement.domain
        for n, value in enumerate(values, len(kept)):
            points = points.fix_val(SET, n, isl.Val(value))
        if points.is_empty():
            return []
        name = fresh_name("_".join([statement.name, *map(str, values)]).replace("-", "m"), taken)
        taken.add(name)
        fixed = zip(map(Var, statement.iterators[len(kept) :]), map(const, values), strict=True)
        rule = partial(_folded, {**tables, **dict(fixed)})
        domain = domain_of(name, kept, points.project_out(SET, len(kept), len(values)).coalesce())
        new = replace(
            statement, name=name, iterators=kept, domain=domain, aliases=(statement.name, *statement.aliases)
        )
        return [new.rewritten(lambda expr: rewrite(expr, rule))]

    return copies(loop, ())


def _folded(known: Mapping[Expr, Expr], node: Expr) -> Expr:
    match node:
        case Load():
            node = node.with_children(
                tuple(each if loads(each) or may_fault(each) else simplify(each) for each in node.indices)
            )
        case Cast(Const() as value, dtype, False) if type(node) is Cast:
            return cast(value, dtype)
        case Checked(Const() as index, Const(extent)) if 0 <= index.value < extent:
            return index
    return known.get(node, node)
