"""Negative subscripts. A pointer may point into the middle of its array, as in `x[i - k]` or `*--end`."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyopt.frontends.c import derived
from polyopt.frontends.c.links import Links
from polyopt.frontends.c.symbols import Variable
from polyopt.model.expr import Checked, Const, Expr, Load, Var, rewrite
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import OUT, SET, fix_sizes, size_names, value_expr
from polyopt.model.program import Array, Program, fresh_name

_USUAL_SIZE = 64


def with_origins(program: Program, links: Links, shared: Container[Variable]) -> Program:
    """Each array that is likely to be used before its pointer begins at the first element that is used.

    Several pointers from outside point into each of the `shared` ones.
    """
    for name, variable in links.variables.items():
        carrier, array = derived.carrier(variable), program.arrays.get(name)
        if array and array.rank and carrier.type.is_pointer and not array.has_row_pointers:
            used = _first_subscripts(program, array)
            if used is not None and (carrier in shared or _is_often_negative(used)):
                program = _shifted(program, array, simplify(-value_expr(used.dim_min(0))), links)
    return program


def _first_subscripts(program: Program, array: Array) -> isl.Set | None:
    """None if data decides them. An array shares its first axis with the other members of its struct."""
    kin = {each.name for each in _kin(program, array)}
    accesses = [each for statement in program.statements for each in statement.accesses if each.array in kin]
    if not accesses or any(
        each.reference and isinstance(each.reference.indices[0], Checked) for each in accesses
    ):
        return None
    rows = (each.relation.project_out(OUT, 1, each.relation.dim(OUT) - 1).range() for each in accesses)
    used = reduce(isl.Set.union, (each.reset_tuple_id() for each in rows)).remove_divs().coalesce()
    return used if used.dim_has_lower_bound(SET, 0) else None


def _kin(program: Program, array: Array) -> list[Array]:
    return [each for each in program.arrays.values() if each.shape[:1] == array.shape[:1]]


def _is_often_negative(used: isl.Set) -> bool:
    """A subscript that a let gives may be anything that its type holds, which says nothing."""
    least = fix_sizes(used, dict.fromkeys(size_names(used), _USUAL_SIZE)).dim_min_val(0)
    return bool(least.is_int() and -(2**20) < least.to_python() < 0)


def _shifted(program: Program, array: Array, origin: Expr, links: Links) -> Program:
    if array.name in links.origins or origin == Const(0, origin.dtype):
        return program
    if not isinstance(origin, Const):
        size = fresh_name(f"{array.name}_before", program.names)
        program = replace(program, sizes=(*program.sizes, size), derived={**program.derived, size: origin})
        origin = Var(size)
    names = {each.name for each in _kin(program, array)}
    links.origins |= dict.fromkeys(names, origin)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load) and node.array in names:
            return node.with_children((simplify(node.indices[0] + origin), *node.indices[1:]))
        return node

    shifted = {name: replace(program.arrays[name], starts_before_pointer=True) for name in names}
    statements = tuple(s.rewritten(lambda e: rewrite(e, rule)) for s in program.statements)
    return replace(program, arrays={**program.arrays, **shifted}, statements=statements)
