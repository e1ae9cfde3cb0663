"""Rewrites a function that calls itself as a loop.

If it makes only tail calls, the loop assigns to the parameters. Otherwise the function is cut into steps: one
from its start, and one from after each call. A step runs until it calls or returns, and gives the number of
the next step. The variables that are still needed wait on a `CallStack`.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from polyopt.errors import SourceError
from polyopt.frontends.python.interpreter.call_stacks import END, START, CallStack
from polyopt.frontends.python.interpreter.jumps import as_branches, made, native
from polyopt.frontends.python.interpreter.suspensions import (
    Block,
    Flattener,
    Suspend,
    after,
    assignment,
    live,
    name,
    suspensions,
)
from polyopt.frontends.python.source.function import Definition, assigned_names, body_of, parameter_names

ITSELF = object()  # the meaning of the function's own name
STACK, _STEP, _NEXT = "stack ", "step ", "next step"


class NewStack(ast.stmt):
    _fields = ()
    calls: int  # in the source


class Steps(ast.stmt):
    """Runs each step if it is the next. One that no call reaches is left out."""

    _fields = ("tests",)
    tests: list[ast.stmt]  # by the number of the step


class _WithoutMatch(ast.NodeTransformer):
    def visit_Match(self, node: ast.Match) -> Block:
        self.generic_visit(node)
        return as_branches(node)


def as_loop(definition: Definition, meaning: Callable[[ast.expr], object]) -> Definition:
    """`meaning` gives the object that a name from outside the function means."""
    own = _WithoutMatch().visit(copy.deepcopy(definition))
    calls = [node for node in ast.walk(own) if isinstance(node, ast.Call) and meaning(node.func) is ITSELF]
    if not calls and isinstance(own, ast.Lambda):
        raise SourceError("a lambda inside a kernel cannot call itself: define it with `def`")
    if not calls:
        raise SourceError(
            "functions cannot call each other in a circle: merge them into one that calls itself"
        )
    body = _with_returns_in_branches(body_of(own))
    given = {call: _arguments(own, call) for call in calls}
    assigned = assigned_names(body)
    varying = [
        n
        for n in parameter_names(own)
        if n in assigned or any(getattr(each[n], "id", "") != n for each in given.values())
    ]

    def again(call: ast.Call) -> Block:
        return [assignment(varying, ast.Tuple([given[call][n] for n in varying], ast.Load())), ast.Continue()]

    is_void = all(
        node.value is None or node.value in calls or ast.unparse(node.value) == "None"
        for node in _returns(body)
    )
    are_numbers = not any(isinstance(part, ast.Slice) for call in calls for part in ast.walk(call))
    if are_numbers and set(calls) <= set(_tail_calls(body, is_void)):
        loop: Block = [ast.While(ast.Constant(True), [*_replaced(body, calls, again), ast.Return(None)], [])]
    else:
        body = Flattener(calls, meaning, {*varying, *assigned}).block(body)
        loop = _Stepper(own, body, varying, is_void).loop(len(calls))
    place = body_of(definition)[0]
    function = _function(getattr(own, "name", "kernel"), [ast.copy_location(each, place) for each in loop])
    function.args = own.args
    return ast.fix_missing_locations(ast.copy_location(function, definition))


def _on_stack(method: Callable[..., Any], *constants: object, operands: Sequence[ast.expr] = ()) -> ast.expr:
    return native(lambda out, stack, *values: method(stack, *constants, *values), name(STACK), *operands)


class _Stepper:
    def __init__(self, definition: Definition, body: Block, varying: list[str], is_void: bool) -> None:
        self._definition, self._varying = definition, varying
        lost = ast.Call(name("TypeError"), [ast.Constant("this recursive function returns None here")], [])
        end = ast.copy_location(
            ast.Return(None) if is_void else ast.Raise(lost, None), body_of(definition)[-1]
        )
        self._body = [*body, ast.fix_missing_locations(end)]
        self._rests = {each.step: after(self._body, each.step) or [] for each in suspensions(body)}
        own = {*varying, *assigned_names(body)}
        self._saved = {
            step: sorted(live(rest, set(), {}) & own - {*assigned_names([call])})
            for step, (call, *rest) in self._rests.items()
        }
        self._is_void = is_void

    def loop(self, calls: int) -> Block:
        steps = [[assignment(self._varying, _on_stack(CallStack.arguments)), *self._body]]
        for step in range(1, calls + 1):
            call, *rest = self._rests[step]
            restored = assignment(self._saved[step], _on_stack(CallStack.restore, step))
            steps.append(
                [restored, assignment(assigned_names([call])[0], _on_stack(CallStack.result)), *rest]
            )
        definitions = [_function(f"{_STEP}{n}", self._cut(step)) for n, step in enumerate(steps)]
        tests: Block = [
            ast.If(_step_is(ast.Eq(), n), [assignment(_STEP, ast.Call(name(each.name), [], []))], [])
            for n, each in enumerate(definitions)
        ]
        first = _on_stack(CallStack.call, self._varying, operands=[*map(name, self._varying)])
        return [
            assignment(STACK, ast.Constant(None)),
            *definitions,
            made(NewStack(), self._body[0], calls=calls),
            ast.Expr(first),
            assignment(_STEP, ast.Constant(START)),
            ast.While(_step_is(ast.NotEq(), END), [made(Steps(), self._body[0], tests=tests)], []),
            ast.Return(_on_stack(CallStack.finish)),
        ]

    def _cut(self, statements: Sequence[ast.stmt]) -> Block:
        """With each call and each `return` as the end of a step."""
        result: Block = []
        for node in statements:
            if isinstance(node, Suspend | ast.Return):
                return result + [ast.copy_location(each, node) for each in self._ending(node)]
            if isinstance(node, ast.If | ast.While | ast.For | ast.With):
                node = copy.copy(node)
                for side in {"body", "orelse"}.intersection(node._fields):
                    setattr(node, side, self._cut(getattr(node, side)))
            result.append(node)
        return result

    def _ending(self, node: Suspend | ast.Return) -> Block:
        """The stack is used before the `return`, which in a loop would need a copy of each view."""
        if isinstance(node, ast.Return):
            given_back = _on_stack(CallStack.give, operands=[node.value or ast.Constant(None)])
            return [assignment(_NEXT, given_back), ast.Return(name(_NEXT))]
        assert isinstance(node.value, ast.Call)
        given, saved = _arguments(self._definition, node.value), self._saved[node.step]
        names = [each for each in given if each in self._varying]  # in the order of their evaluation
        values = assignment([f"{each} " for each in names], ast.Tuple([given[n] for n in names], ast.Load()))
        call = _on_stack(CallStack.call, self._varying, operands=[name(f"{n} ") for n in self._varying])
        labels = [each if " " not in each else "an operand, or what a loop runs over," for each in saved]
        save = _on_stack(CallStack.save, node.step, labels, operands=[*map(name, saved)])
        return [
            values,
            *([] if self._is_last(node) else [ast.Expr(save)]),
            assignment(_NEXT, call),
            ast.Return(name(_NEXT)),
        ]

    def _is_last(self, call: Suspend) -> bool:
        """Whether its caller only returns what it gives."""
        match self._rests[call.step][1]:
            case ast.Return(None):
                return self._is_void
            case ast.Return(ast.Name(variable)):
                return [variable] == assigned_names([call])
        return False


def _step_is(test: ast.cmpop, number: int) -> ast.expr:
    return ast.Compare(name(_STEP), [test], [ast.Constant(number)])


def _returns(statements: Sequence[ast.AST]) -> Iterator[ast.Return]:
    for node in statements:
        if isinstance(node, ast.Return):
            yield node
        elif not isinstance(node, ast.FunctionDef):
            yield from _returns([*ast.iter_child_nodes(node)])


def _function(title: str, body: Block) -> ast.FunctionDef:
    (function,) = ast.parse("def f(): pass").body
    assert isinstance(function, ast.FunctionDef)
    function.name, function.body = title, body
    return function


def _arguments(definition: Definition, call: ast.Call) -> dict[str, ast.expr]:
    """A default counts only if it is written out as a constant."""
    spec = definition.args
    positional = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    defaults = zip(reversed(positional), reversed(spec.defaults), strict=False)
    given: dict[Any, ast.expr] = {name: each for name, each in defaults if _is_literal(each)}
    written = dict(zip(positional, call.args, strict=False)) | {
        each.arg: each.value for each in call.keywords
    }
    given = written | {key: each for key, each in given.items() if key not in written}
    is_plain = len(call.args) <= len(positional) and not any(
        isinstance(each, ast.Starred) for each in call.args
    )
    if not is_plain or given.keys() != set(parameter_names(definition)):
        raise SourceError("a function that calls itself must give each of its parameters, without `*`")
    return given


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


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
        if isinstance(node, ast.If):
            node.body, node.orelse = (_replaced(side, calls, make) for side in (node.body, node.orelse))
        result.append(node)
    return result
