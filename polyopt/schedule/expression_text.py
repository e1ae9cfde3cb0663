"""Expressions that are given to primitives as text, such as "i // 64 * 64"."""

from __future__ import annotations

import ast
from functools import reduce

import islpy as isl

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model.expr import Expr, Var, const, op, substitute
from polyopt.model.polyhedra.affine import value_expr
from polyopt.schedule.arguments import Misuse
from polyopt.schedule.nest import Nest
from polyopt.schedule.script import parse_python

_INDEX_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "mod"}


def parse_expression(text: str) -> ast.expr:
    """The syntax tree of a Python expression of bounded depth. Nothing is evaluated."""
    node = parse_python(text) if isinstance(text, str) and len(text) <= limits.MAX_SOURCE_BYTES else None
    if node is None:
        raise ScheduleError(f"{text!r:.80} is not an expression")
    level: list[ast.AST] = [node]
    for _ in range(limits.MAX_EXPRESSION_DEPTH):
        level = [child for parent in level for child in ast.iter_child_nodes(parent)]
    if level:
        raise ScheduleError(f"the expression is deeper than the limit of {limits.MAX_EXPRESSION_DEPTH}")
    return node


def index_expression(node: ast.expr) -> Expr:
    """Integer arithmetic on names."""
    match node:
        case ast.Constant(int(value)) if not isinstance(value, bool) and abs(value) <= limits.MAX_FACTOR:
            return const(value)
        case ast.Name(name):
            return Var(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -index_expression(operand)
        case ast.BinOp(left, operator, right) if type(operator) in _INDEX_OPERATORS:
            return op(_INDEX_OPERATORS[type(operator)], index_expression(left), index_expression(right))
        case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as args, []):
            return reduce(lambda left, right: op(name, left, right), map(index_expression, args))
    raise ScheduleError(
        f"`{ast.unparse(node)}` is not an index expression: use loops, sizes, integers up to "
        f"{limits.MAX_FACTOR}, + - * // %, min and max"
    )


def affine_value(nest: Nest, text: str | int, statement: str) -> isl.PwAff:
    """An expression of loops, original iterators and sizes, as a function of a statement's instances."""
    text = str(text) if isinstance(text, int) else text
    expr = index_expression(parse_expression(text))
    source = nest.program.by_name[statement]
    path = nest.paths[statement]
    loops = {alias: loop for loop in path for alias in loop.aliases} | {loop.name: loop for loop in path}
    known = list(dict.fromkeys([*loops, *source.iterators, *nest.program.sizes]))
    for name in sorted(expr.variables.difference(known)):
        raise Misuse(
            f"{name!r} in {text!r} is no size, and no loop round {statement}; use {', '.join(known)}",
            known,
        )
    iterators = [Var(name) for name in source.iterators]
    used = expr.variables.intersection(loops)
    values = {name: value_expr(loops[name].positions[statement], iterators) for name in used}
    value = source.scope.value(substitute(expr, values))
    if value is None:
        raise ScheduleError(f"{text!r} is not affine: multiply and divide only by constants other than zero")
    return value
