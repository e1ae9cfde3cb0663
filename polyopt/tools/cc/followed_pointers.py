"""When the guards may load members of structs.

They run before the loops, where the source may not follow a pointer at all: it may be null in a call that has
no work. So a member is loaded only at sizes at which the source is sure to follow the pointer to its struct.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import islpy as isl
from pycparser import c_ast

from polyopt.frontends.c import derived
from polyopt.frontends.c.derived import Distance, Equality, Field, Pointee, shown
from polyopt.frontends.c.lowering import Lowered
from polyopt.frontends.c.symbols import Node, Variable, descendants
from polyopt.model.expr import TRUE, Expr
from polyopt.model.polyhedra.affine import PARAM, set_expr, size_names
from polyopt.tools.cc.blocks import Unguardable


class Stage(NamedTuple):
    """With these sizes known, each pointer may be followed if its condition holds."""

    sizes: set[str]
    conditions: dict[Variable, Expr]


def stages(lowered: Lowered) -> Iterator[Stage]:
    links, program = lowered.links, lowered.program
    pending = dict.fromkeys(pointer for variable in links.derived for pointer in _pointers_to(variable))
    while pending:
        known = {
            name
            for name in program.sizes
            if name in links.variables and pending.keys().isdisjoint(_pointers_to(links.variables[name]))
        }
        for name, value in program.derived.items():
            known.update([name] if value.variables <= known else [])
        ready = (each for each in pending if pending.keys().isdisjoint(_pointers_to(each)))
        conditions = {each: test for each in ready if (test := _when_followed(each, known, lowered))}
        if not conditions:
            name = shown(next(iter(pending)))
            raise Unguardable(
                f"data decides whether {name} is followed; read a member of it before the loops"
            )
        yield Stage(known, conditions)
        pending = {each: None for each in pending if each not in conditions}


def _pointers_to(variable: Variable) -> Iterator[Variable]:
    """The pointers to single structs that are followed on the way to it, outermost first."""
    for each in reversed(list(derived.lineage(variable))):
        if isinstance(each, Field) and each.follows and not each.outer_rank:
            yield each.parent
        elif (
            other := each.base
            if isinstance(each, Distance)
            else each.other
            if isinstance(each, Equality)
            else None
        ):
            yield from _pointers_to(other)


def _when_followed(pointer: Variable, known: set[str], lowered: Lowered) -> Expr | None:
    if _is_followed_before(pointer, lowered):
        return TRUE

    def is_testable(sizes: isl.Set) -> bool:
        return all(
            name in known or not sizes.involves_dims(PARAM, n, 1) for n, name in enumerate(size_names(sizes))
        )

    certain = filter(is_testable, lowered.links.followed.get(pointer, ()))
    union = reduce(isl.Set.union, certain, isl.Set("{ : false }"))
    return None if union.is_empty() else set_expr(union)


def _is_followed_before(pointer: Variable, lowered: Lowered) -> bool:
    """As in `int n = p->n;`, with no call since that could free it."""
    context, is_followed = lowered.context, False
    if (
        type(pointer) is not Pointee
        or pointer.parent is not pointer.root
        or pointer.root in context.ever_written
    ):
        return False
    for statement in context.region.before:
        for node in _surely_evaluated(statement):
            is_arrow = isinstance(node, c_ast.StructRef) and node.type == "->"
            is_followed |= is_arrow and context.unit.symbols.variables.get(node.name) is pointer.root
    return is_followed and not any(_may_free(each, pointer.root, lowered) for each in context.region.before)


def _surely_evaluated(node: Node) -> Iterator[Node]:
    is_conditional = isinstance(node, c_ast.BinaryOp) and node.op in ("&&", "||")
    is_plain = isinstance(
        node, c_ast.Assignment | c_ast.BinaryOp | c_ast.ArrayRef | c_ast.StructRef | c_ast.Cast
    )
    yield node
    if isinstance(node, c_ast.Decl) and node.init is not None:
        yield from _surely_evaluated(node.init)
    elif is_plain and not is_conditional:
        yield from (inner for _, child in node.children() for inner in _surely_evaluated(child))


def _may_free(statement: Node, pointer: Variable, lowered: Lowered) -> bool:
    calls = (each for each in descendants(statement) if isinstance(each, c_ast.FuncCall) and each.args)
    return any(
        lowered.context.unit.symbols.variables.get(given) is pointer for each in calls for given in each.args
    )
