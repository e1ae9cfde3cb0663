"""Rewrites a function that calls itself as a loop, where nothing is left to do after its calls but others.

    def gcd(a, b):                      def gcd(a, b):
        if b == 0:                          while True:
            return a            ->              if b == 0:
        return gcd(b, a % b)                        return a
                                                a, b = b, a % b

One that returns nothing may end in several calls, as quicksort does. Those wait on a list, last first.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from polyopt.errors import SourceError
from polyopt.frontends.python.source.function import Definition, assigned_names, body_of, parameter_names

_LOOP = """
while True:
    BODY
    return None
"""
# Its own names end in two underscores. So that they meet no name of the user's, those become a space.
_STACK = """
waiting__ = [(VARYING)]
while len(waiting__) > 0:
    VARYING = waiting__.pop()
    first__ = len(waiting__)
    def step__(VARYING):
        BODY
    step__(VARYING)
    for n__ in range((len(waiting__) - first__) // 2):
        waiting__[first__ + n__], waiting__[-1 - n__] = waiting__[-1 - n__], waiting__[first__ + n__]
"""
_PURE = (ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.Tuple, ast.IfExp)


def as_loop(definition: Definition, is_itself: Callable[[ast.expr], bool]) -> Definition:
    """`is_itself` tells whether an expression names the function."""
    made = copy.deepcopy(definition)
    calls = [node for node in ast.walk(made) if isinstance(node, ast.Call) and is_itself(node.func)]
    names, body = parameter_names(made), _with_returns_in_branches(body_of(made))
    given = {call: _arguments(made, call) for call in calls}
    assigned = assigned_names(body)
    varying = [
        n for n in names if n in assigned or any(getattr(each[n], "id", "") != n for each in given.values())
    ]

    def values(call: ast.Call) -> ast.expr:
        return ast.Tuple([given[call][name] for name in varying], ast.Load())

    def again(call: ast.Call) -> list[ast.stmt]:
        targets = ast.Tuple([ast.Name(name, ast.Store()) for name in varying], ast.Store())
        return [ast.Assign([targets], values(call)), ast.Continue()]

    def pushed(call: ast.Call) -> list[ast.stmt]:
        append = ast.Attribute(ast.Name("waiting ", ast.Load()), "append", ast.Load())
        return [ast.Expr(ast.Call(append, [values(call)], []))]

    is_void = not any(isinstance(node, ast.Return) and node.value for each in body for node in ast.walk(each))
    if calls and varying and set(calls) <= set(_tail_calls(body, is_void)):
        text, body = _LOOP, _replaced(body, calls, again)
    elif calls and varying and is_void and _after_calls(body, calls, False) is not None:
        text, body = _STACK, _replaced(body, calls, pushed)
    else:
        raise SourceError(
            "recursion is supported only where nothing but further calls comes after a call: "
            "use a loop, with a list as its stack"
        )
    loop = _filled(text, varying, body, body_of(definition)[0])
    return ast.fix_missing_locations(ast.copy_location(_function(made, loop), definition))


def _function(like: Definition, body: list[ast.stmt]) -> ast.FunctionDef:
    (function,) = ast.parse(f"def {getattr(like, 'name', 'kernel')}(): pass").body
    assert isinstance(function, ast.FunctionDef)
    function.args, function.body = like.args, body
    return function


def _arguments(definition: Definition, call: ast.Call) -> dict[str, ast.expr]:
    """A default counts only if it is written out as a constant."""
    spec = definition.args
    positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    defaults = zip(reversed(positional), reversed(spec.defaults), strict=False)
    given: dict[Any, ast.expr] = {name: each for name, each in defaults if isinstance(each, ast.Constant)}
    given |= dict(zip(positional, call.args, strict=False)) | {each.arg: each.value for each in call.keywords}
    is_plain = len(call.args) <= len(positional) and not any(
        isinstance(each, ast.Starred) for each in call.args
    )
    if not is_plain or given.keys() != set(parameter_names(definition)):
        raise SourceError("a function that calls itself must give each of its parameters, without `*`")
    return given


def _with_returns_in_branches(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """`return a if c else b` becomes an `if`, so that a call on either side is a tail call."""
    result: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.Return) and isinstance(choice := node.value, ast.IfExp):
            then, otherwise = (
                ast.copy_location(ast.Return(side), side) for side in (choice.body, choice.orelse)
            )
            node = ast.copy_location(ast.If(choice.test, [then], [otherwise]), node)
        if isinstance(node, ast.If):
            node.body, node.orelse = map(_with_returns_in_branches, (node.body, node.orelse))
        result.append(node)
    return result


def _tail_calls(body: Sequence[ast.stmt], is_last: bool) -> Iterator[ast.expr | None]:
    for node in body:
        if isinstance(node, ast.If):
            for side in node.body, node.orelse:
                yield from _tail_calls(side, is_last and node is body[-1])
        elif isinstance(node, ast.Return) or (isinstance(node, ast.Expr) and is_last and node is body[-1]):
            yield node.value


def _after_calls(body: Sequence[ast.stmt], calls: Sequence[ast.Call], is_after: bool) -> bool | None:
    """Whether a call may have been made by its end. None if something that a call can affect follows one."""
    for node in body:
        has_call = any(part in calls for part in ast.walk(node))
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and call in calls:
            operands = [*call.args, *(each.value for each in call.keywords)]
            if is_after and not all(map(_is_pure, operands)):
                return None
        elif isinstance(node, ast.If | ast.For) and (has_call or is_after):
            is_loop = isinstance(node, ast.For)
            if (is_after or is_loop) and not _is_pure(node.iter if isinstance(node, ast.For) else node.test):
                return None
            if None in [_after_calls(side, calls, is_after or is_loop) for side in (node.body, node.orelse)]:
                return None
        elif has_call or (is_after and not _is_pure(node)):
            return None
        is_after |= has_call
    return is_after


def _is_pure(node: ast.AST) -> bool:
    """Whether it uses only variables and shapes."""
    match node:
        case ast.Subscript(ast.Attribute(ast.Name(), "shape"), ast.Constant()) | ast.Call(
            ast.Name("len"), [ast.Name()]
        ):
            return True
        case ast.Call(ast.Name("range"), operands):
            return all(map(_is_pure, operands))
        case ast.Return() | ast.Continue() | ast.Break() | ast.Pass():
            return True
    parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    return isinstance(node, (*_PURE, ast.Assign)) and all(map(_is_pure, parts))


def _replaced(
    body: Sequence[ast.stmt], calls: Sequence[ast.Call], make: Callable[[ast.Call], list[ast.stmt]]
) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    for node in body:
        if (
            isinstance(node, ast.Return | ast.Expr)
            and isinstance(call := node.value, ast.Call)
            and call in calls
        ):
            result += (ast.fix_missing_locations(ast.copy_location(each, node)) for each in make(call))
            continue
        if isinstance(node, ast.If | ast.For):
            node.body, node.orelse = (_replaced(side, calls, make) for side in (node.body, node.orelse))
        result.append(node)
    return result


def _filled(text: str, varying: Sequence[str], body: list[ast.stmt], place: ast.AST) -> list[ast.stmt]:
    module = ast.parse(text.replace("VARYING", "".join(f"{name}, " for name in varying)))
    holder: Any = None
    for node in list(ast.walk(module)):
        ast.copy_location(node, place)
        holder = node if "BODY" in map(ast.unparse, getattr(node, "body", [])[:1]) else holder
        for field in "id", "name":
            if (name := getattr(node, field, "")).endswith("__") and name not in varying:
                setattr(node, field, name.replace("__", " "))
    holder.body[:1] = body
    return module.body
