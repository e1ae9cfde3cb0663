"""Reads a `while` that only counts as the `for` that it stands for, so that it is an affine loop.

while i < n:                for i in range(i, n):
    A[i] = 0        ->          A[i] = 0
    i += 1                  else:
                                i = max(i, n)
"""

from __future__ import annotations

import ast

from polyopt.frontends.numpy.promotion import is_python_int
from polyopt.frontends.python.functions.iteration import Iteration
from polyopt.frontends.python.interpreter.expressions import Evaluator
from polyopt.frontends.python.interpreter.jumps import Given, has_jump, made
from polyopt.frontends.python.source.function import assigned_names
from polyopt.frontends.python.values.tensors import Value, is_scalar, python_number, tensor
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ZERO, Expr, op
from polyopt.model.linear import simplify

# For each comparison, the way in which the counter must move, and how far past the bound the range stops.
_COMPARISONS: dict[type, tuple[int, int]] = {
    ast.Lt: (1, 0),
    ast.LtE: (1, 1),
    ast.Gt: (-1, 0),
    ast.GtE: (-1, -1),
}
_PLAIN = (ast.Name, ast.Constant, ast.BinOp, ast.Attribute, ast.Subscript, ast.operator, ast.Load)
_LONGEST_STEP = 2**31


def counting(evaluator: Evaluator, loop: ast.While) -> ast.For | None:
    """None unless one statement moves a Python integer by a constant, between affine bounds."""
    match loop.test:
        case ast.Compare(ast.Name(name) as counter, [comparison], [bound]) if (
            type(comparison) in _COMPARISONS
        ):
            direction, past = _COMPARISONS[type(comparison)]
        case _:
            return None
    update = next((each for each in reversed(loop.body) if _step(each, name)), loop.body[-1])
    step, assigned = _step(update, name), assigned_names([each for each in loop.body if each is not update])
    if step * direction <= 0 or name in assigned or has_jump(loop.body, ast.Continue):
        return None
    facts, is_early = evaluator.out.facts, update is not loop.body[-1]
    if not _is_fixed(bound, {name, *assigned}) or (is_early and facts.is_stepwise):
        return None
    first, last = evaluator.evaluate(counter), evaluator.evaluate(bound)
    start, end = _affine(evaluator, first), _affine(evaluator, last)
    if start is None or end is None or not all(map(is_python_int, tensor(first).kinds)):
        return None
    items = Iteration(start, simplify(end + past), step, counts=True)
    facts.has_early_steps |= is_early
    counted = facts.syntax((loop, ast.For), _as_for(loop, name))
    final = simplify(start + op("max", items.count, ZERO) * step)
    made(counted.iter, loop.test, value=items)
    made(vars(counted.orelse[0])["value"], loop.test, value=python_number(final))
    return counted


def _step(last: ast.stmt, name: str) -> int:
    match last:
        case ast.AugAssign(ast.Name(target), ast.Add() | ast.Sub() as sign, ast.Constant(int(step))):
            source = target
        case ast.Assign(
            [ast.Name(target)],
            ast.BinOp(ast.Name(source), ast.Add() | ast.Sub() as sign, ast.Constant(int(step))),
        ):
            pass
        case _:
            return 0
    return (
        (step if isinstance(sign, ast.Add) else -step)
        if target == source == name and step < _LONGEST_STEP
        else 0
    )


def _is_fixed(bound: ast.AST, assigned: set[str]) -> bool:
    """Whether the loop assigns to none of its names, and evaluating it has no effect."""
    match bound:
        case ast.Call(ast.Name("len"), [inner], []):
            return _is_fixed(inner, assigned)
        case ast.Name(name):
            return name not in assigned
    return isinstance(bound, _PLAIN) and all(
        _is_fixed(part, assigned) for part in ast.iter_child_nodes(bound)
    )


def _affine(evaluator: Evaluator, value: Value) -> Expr | None:
    if not is_scalar(value) or tensor(value).dtype is not INDEX or tensor(value).is_mixed:
        return None
    builder = evaluator.out.builder
    affine = builder.affine(tensor(value).expr, evaluator.out.location)
    return None if affine is None or builder.is_dynamic(affine) else affine


def _as_for(loop: ast.While, name: str) -> ast.For:
    variable, after = (made(ast.Name(name, ast.Store()), loop.test) for _ in range(2))
    final = made(ast.Assign([after], made(Given(), loop.test)), loop.test)
    # What follows an earlier update sees the counter's next value, so such an update stays.
    body = (loop.body[:-1] if _step(loop.body[-1], name) else loop.body) or [made(ast.Pass(), loop.body[-1])]
    return made(ast.For(variable, made(Given(), loop.test), body, [final, *loop.orelse]), loop)
