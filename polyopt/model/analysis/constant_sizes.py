"""A program at some fixed values of its sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import islpy as isl

from polyopt.model import tree
from polyopt.model.analysis.affine_choices import settled
from polyopt.model.analysis.bounds import in_bounds, steering_sizes
from polyopt.model.analysis.conditions import InRange
from polyopt.model.analysis.extents import trip_counts
from polyopt.model.analysis.summation import Summation, summation
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    TRUE,
    Checked,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    Var,
    all_of,
    const,
    may_fault,
    op,
    rewrite,
    select,
    substitute,
)
from polyopt.model.linear import evaluate, simplify
from polyopt.model.polyhedra.affine import PARAM, Scope, fix_sizes, value_expr
from polyopt.model.program import Program
from polyopt.model.statement import Statement

_FAR = 2**40  # index arithmetic that stays below this does not overflow


def with_constant_sizes(program: Program, sizes: Mapping[str, int]) -> Program:
    """The program with these numbers in its domains, expressions and shapes, and no idle statements.

    It keeps the names among its sizes, so it is called with the same frame.
    """
    values = {name: const(value) for name, value in sizes.items()}

    def folded(expr: Expr) -> Expr:
        return expr if expr.variables.isdisjoint(values) else simplify(substitute(expr, values))

    def rule(node: Expr) -> Expr:
        match node:
            case Var(name):
                return values.get(name, node)
            case Load(indices=indices):
                return node.with_children(
                    tuple(i if isinstance(i, Checked) else simplify(i) for i in indices)
                )
            case Summation():
                return replace(node, length=folded(node.length))
        return node

    def fixed(statement: Statement) -> Statement:
        domain = fix_sizes(statement.domain, sizes).coalesce()
        control = statement.control and replace(
            statement.control, facts=tuple(map(folded, statement.control.facts))
        )
        return replace(statement.rewritten(lambda expr: rewrite(expr, rule)), domain=domain, control=control)

    def position(value: isl.PwAff, statement: Statement) -> isl.PwAff:
        if not value.involves_dims(PARAM, 0, value.dim(PARAM)):
            return value.drop_unused_params()
        return statement.scope.value(folded(value_expr(value, [Var(i) for i in statement.iterators])))

    def placed(node: tree.Node) -> tree.Node:
        if isinstance(node, tree.Loop):
            positions = {name: position(at, program.by_name[name]) for name, at in node.positions.items()}
            return replace(node, positions=positions, body=placed(node.body))
        return node if isinstance(node, tree.Leaf) else tree.sequence(map(placed, node.children))

    statements = tuple(each for each in map(fixed, program.statements) if not each.domain.is_empty())
    requirements = (replace(each, condition=folded(each.condition)) for each in program.requirements)
    return replace(
        program,
        statements=statements,
        order=placed(tree.restrict(program.order, {each.name for each in statements})),
        arrays={name: replace(a, shape=tuple(map(folded, a.shape))) for name, a in program.arrays.items()},
        requirements=tuple(each for each in requirements if each.condition != TRUE),
        conditions=tuple(each for each in map(folded, program.conditions) if each != TRUE),
        fallback=None,
        stepwise=None,
        expectations=tuple(map(folded, program.expectations)),
    )


def without_checks(program: Program, sizes: Mapping[str, int] | None = None) -> Program:
    """The program with no test on a checked subscript that is affine, as `s * i + j` is once `s` is fixed.

    Its `conditions` take the place of the tests. They must hold at any given `sizes`, or nothing changes.
    They speak of whole axes, so a subscript of a view or of a constant table keeps its test.
    """

    def unchecked(statement: Statement) -> Statement:
        def plain(index: Expr, extent: Expr) -> Expr:
            if not isinstance(index, Checked) or simplify(index.extent) != simplify(extent):
                return index
            return index if statement.scope.value(index.position) is None else simplify(index.index)

        def rule(node: Expr) -> Expr:
            if not isinstance(node, Load):
                return node
            array = program.arrays[node.array]
            own = map(plain, node.indices[array.expanded :], array.shape)
            return node.with_children((*node.indices[: array.expanded], *own))

        return statement.rewritten(lambda expr: rewrite(expr, rule))

    statements = tuple(map(unchecked, program.statements))
    if all(
        new.expressions == old.expressions for new, old in zip(statements, program.statements, strict=True)
    ):
        return program
    result = replace(program, statements=statements)
    ranges = (InRange(name).condition for name in sorted(steering_sizes(result) - steering_sizes(program)))
    conditions = (*ranges, *in_bounds(result))
    holds = sizes is None or all(evaluate(condition, sizes) for condition in conditions)
    return replace(result, conditions=(*program.conditions, *conditions)) if holds else program


def without_passed_tests(program: Program) -> Program:
    """A program of constant sizes without the tests that always pass, and with affine guards as domains."""
    if program.has_control:
        return program
    statements = tuple(
        each for each in map(plain_statement, program.statements) if not each.domain.is_empty()
    )
    order = tree.restrict(program.order, {each.name for each in statements})
    return replace(program, statements=statements, order=order)


def plain_statement(statement: Statement) -> Statement:
    scope, domain = statement.scope, statement.domain.drop_unused_params()
    if domain.dim(PARAM) or statement.declared_accesses is not None:
        return statement
    guard = untested(statement.guard, scope, domain)
    if guard != TRUE and (runs := scope.where(guard)) is not None and runs.n_basic_set() <= 1:
        domain, guard = domain.intersect(runs), TRUE
    rest = replace(statement, domain=domain, guard=TRUE).rewritten(lambda expr: untested(expr, scope, domain))
    return replace(rest.rewritten(partial(settled, rest)), guard=guard)


def untested(expr: Expr, scope: Scope, points: isl.Set) -> Expr:
    """Without the tests on affine subscripts, and on their arithmetic, that pass at all these points."""
    if not may_fault(expr):
        return expr
    if isinstance(expr, Select):
        condition = untested(expr.condition, scope, points)
        chosen = scope.where(condition)
        sides = (points, points) if chosen is None else (points.intersect(chosen), points.subtract(chosen))
        values = zip((expr.then, expr.otherwise), sides, strict=True)
        return select(condition, *(untested(value, scope, side) for value, side in values))
    new = expr.with_children(tuple(untested(child, scope, points) for child in expr.children))
    if isinstance(new, Checked):
        plain, low, high = new.index, const(0), new.extent
    elif isinstance(new, Raising) and new.dtype is INDEX:
        plain, low, high = new.plain, const(-_FAR), const(_FAR)
    else:
        return new
    plain = simplify(plain)
    passes = scope.where(all_of(op("le", low, plain), op("lt", plain, high)))
    return plain if passes is not None and points.is_subset(passes) else new


def with_short_sums_plain(program: Program) -> Program:
    """A sum of a few terms is accurate as it is, and needs neither blocks nor compensation."""

    def plain(statement: Statement) -> Statement:
        def rule(node: Expr) -> Expr:
            if not isinstance(node, Summation):
                return node
            summed = slice(len(statement.iterators) - node.axes, None)
            update = Op(node.name, node.args, node.dtype)
            again = summation(update, statement.iterators[summed], trip_counts(statement)[summed])
            return node if isinstance(again, Summation) else update

        return replace(statement, values=tuple(map(rule, statement.values)))

    return replace(program, statements=tuple(map(plain, program.statements)))
