"""Turns an integer parameter into a scalar input where isl does not need it as a size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from polyopt.frontends.flat_arrays import call_expressions
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Cast, Checked, Expr, Load, Select, Var, cast, loads, replace_nodes, walk
from polyopt.model.polyhedra.affine import size_names
from polyopt.model.program import Array, Program, Role
from polyopt.model.signature import ArgumentType, ScalarType


def with_scalar_parameters(program: Program, types: Mapping[str, ArgumentType]) -> Program:
    """The interpreter declares every integer parameter as a size. One that only feeds values is data."""
    unused = set(program.sizes).difference(_needed_sizes(program))
    arrays = {
        name: Array(name, kind.dtype, (), Role.SCALAR)
        for name, kind in types.items()
        if isinstance(kind, ScalarType) and name in unused
    }
    if not arrays:
        return program
    reads: dict[Expr, Expr] = {Var(name): cast(array.at(), INDEX) for name, array in arrays.items()}
    reads |= {Cast(Var(name), array.dtype): array.at() for name, array in arrays.items()}
    return replace(
        program,
        arrays={**arrays, **program.arrays},
        sizes=tuple(name for name in program.sizes if name not in arrays),
        statements=tuple(s.rewritten(partial(replace_nodes, replacements=reads)) for s in program.statements),
    )


def _needed_sizes(program: Program) -> Iterator[str]:
    """Those that bounds, subscripts, shapes or affine conditions use."""
    exprs = call_expressions(program) + [extent for a in program.arrays.values() for extent in a.shape]
    exprs += program.expectations
    for statement in program.statements:
        exprs += statement.control.facts if statement.control else ()
        yield from size_names(statement.domain)
        for node in walk(*statement.expressions):
            if isinstance(node, Load | Checked):
                exprs += node.children
            elif isinstance(node, Select) and not loads(node.condition):
                exprs += [node.condition] if statement.scope.where(node.condition) else []
    yield from (name for expr in exprs for name in expr.variables)
