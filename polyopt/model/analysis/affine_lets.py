"""Removes the lets of a program if they are all affine, as `stride * y` is once the stride is a constant."""

from __future__ import annotations

from dataclasses import replace

import islpy as isl

from polyopt.model import tree
from polyopt.model.analysis.constant_sizes import untested
from polyopt.model.expr import TRUE, Expr, Var, substitute
from polyopt.model.polyhedra.affine import Scope, tuple_map, value_expr
from polyopt.model.program import Program
from polyopt.model.statement import OPERANDS, ControlKind, Statement
from polyopt.model.tree import Leaf, Loop, Node


def without_affine_lets(program: Program) -> Program:
    headers = [each for each in program.statements if each.control]
    if not headers or any(
        (h.control and h.control.kind is not ControlKind.LET) or h.guard != TRUE for h in headers
    ):
        return program
    if any(not extent.variables <= set(program.sizes) for a in program.arrays.values() for extent in a.shape):
        return program
    lets: dict[str, Expr] = {}  # by header
    values: dict[str, dict[str, Expr]] = {}
    plain: dict[str, Statement] = {}
    for name, path in program.paths.items():
        old = program.by_name[name]
        values[name] = {loop.name: lets[loop.header] for loop in path if loop.header}
        new = plain[name] = _substituted(old, values[name])
        if old.control:
            lets[name] = untested(new.values[0], new.scope, new.domain)
            if new.scope.value(lets[name]) is None:
                return program

    def position(at: isl.PwAff, name: str) -> isl.PwAff:
        old = value_expr(at, [Var(each) for each in program.by_name[name].iterators])
        return plain[name].scope.value(substitute(old, values[name]))

    def placed(node: Node) -> Node:
        if isinstance(node, Leaf):
            return node
        if not isinstance(node, Loop):
            return tree.sequence(map(placed, node.children))
        positions = {name: position(node.positions[name], name) for name in node.statements}
        return (
            placed(node.body) if node.header else replace(node, positions=positions, body=placed(node.body))
        )

    statements = tuple(each for each in plain.values() if not each.control and not each.domain.is_empty())
    order = placed(tree.restrict(program.order, {each.name for each in statements}))
    arrays = {name: array for name, array in program.arrays.items() if name != OPERANDS}
    return replace(program, statements=statements, order=order, arrays=arrays, expectations=())


def _substituted(statement: Statement, values: dict[str, Expr]) -> Statement:
    if not values:
        return statement
    iterators = tuple(name for name in statement.iterators if name not in values)
    scope = Scope(statement.name, iterators)
    old = (scope.value(values.get(name, Var(name))) for name in statement.iterators)
    domain = tuple_map(scope.universe(), old, statement.name).intersect_range(statement.domain).domain()
    new = statement.rewritten(lambda expr: substitute(expr, values))
    return replace(new, iterators=iterators, domain=domain.coalesce())
