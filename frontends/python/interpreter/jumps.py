"""Which statements may jump, and the syntax that the interpreter makes up to go on after a loop."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from polyopt.errors import SourceError

Located = TypeVar("Located", bound=ast.AST)


class Given(ast.expr):
    """An expression whose value is known already."""

    _fields = ()
    value: object


class Native(ast.Call):
    """A call of a function that runs in the compiler. It is given the emitter before the arguments."""

    run: Callable[..., object]


def native(run: Callable[..., object], *operands: ast.expr) -> Native:
    node = Native(ast.Constant(None), [*operands], [])
    node.run = run
    return node


class Resume(ast.stmt):
    """Goes back to the variables of the path that left a loop."""

    _fields = ()
    restore: Callable[[], None]


class LoopEnd(ast.Break):
    """Where the test of a `while` has failed."""


class Dispatch(ast.If):
    """Chooses by how a loop was left. Sites hold nodes, so it equals the one that another pass made."""

    key: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dispatch) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def made(node: Located, place: ast.AST, **attributes: object) -> Located:
    vars(node).update(attributes)
    return ast.copy_location(node, place)


def as_branches(node: ast.Match) -> list[ast.stmt]:
    """The `if` statement that a `match` on constants stands for."""
    subject = f"subject at {node.lineno}"

    def test(pattern: ast.pattern) -> ast.expr:
        match pattern:
            case ast.MatchValue(value):
                return ast.Compare(ast.Name(subject, ast.Load()), [ast.Eq()], [value])
            case ast.MatchSingleton(value):
                return ast.Compare(ast.Name(subject, ast.Load()), [ast.Is()], [ast.Constant(value)])
            case ast.MatchOr(patterns):
                return ast.BoolOp(ast.Or(), [*map(test, patterns)])
            case ast.MatchAs(None, None):
                return ast.Constant(True)
        raise SourceError("a `case` can only be a constant, a choice of them or `_`: use `if`")

    rest: list[ast.stmt] = []
    for case in reversed(node.cases):
        holds = ast.BoolOp(ast.And(), [test(case.pattern), case.guard or ast.Constant(True)])
        rest = [ast.copy_location(ast.If(holds, case.body, rest), case.pattern)]
    first = ast.copy_location(ast.Assign([ast.Name(subject, ast.Store())], node.subject), node)
    return [ast.fix_missing_locations(each) for each in (first, *rest)]


def jumps_in(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Each `break`, `continue` and `return` that leaves the statements."""
    for node in statements:
        if isinstance(node, ast.If):
            yield from jumps_in(node.body + node.orelse)
        elif isinstance(node, ast.Match):
            yield from jumps_in([each for case in node.cases for each in case.body])
        elif isinstance(node, ast.With):
            yield from jumps_in(node.body)
        elif isinstance(node, ast.For | ast.While):
            yield from (jump for jump in jumps_in(node.body) if isinstance(jump, ast.Return))
            yield from jumps_in(node.orelse)
        elif isinstance(node, ast.Return | ast.Continue | ast.Break):
            yield node


def has_jump(statements: Sequence[ast.stmt], kinds: type | tuple[type, ...] = ast.stmt) -> bool:
    return any(isinstance(jump, kinds) for jump in jumps_in(statements))


def paths_through(statements: Sequence[ast.stmt]) -> int:
    """The number of paths that reach the end of the statements without a jump."""
    for n, node in enumerate(statements):
        if isinstance(node, ast.Return | ast.Continue | ast.Break | ast.Raise):
            return 0
        if isinstance(node, ast.Match):
            return paths_through([*as_branches(node), *statements[n + 1 :]])
        if isinstance(node, ast.With):
            return paths_through([*node.body, *statements[n + 1 :]])
        if isinstance(node, ast.If) and has_jump([node]):
            sides = paths_through(node.body) + paths_through(node.orelse)
            return sides * paths_through(statements[n + 1 :])
    return 1
