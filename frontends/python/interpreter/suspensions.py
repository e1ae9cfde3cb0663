"""Gives each recursive call a statement of its own, and says what runs after it, and with which variables."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from polyopt.errors import SourceError
from polyopt.frontends.python.functions.iteration import iteration
from polyopt.frontends.python.interpreter.call_stacks import as_sequence
from polyopt.frontends.python.interpreter.jumps import has_jump, native
from polyopt.frontends.python.source.function import assigned_names, body_of, parameter_names
from polyopt.frontends.python.values.tensors import tensor

Block = list[ast.stmt]
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp)
_STRICT = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Tuple, ast.List, ast.Subscript, ast.Attribute, ast.Slice)


class Suspend(ast.Assign):
    """`target = f(...)`, where no operand makes a recursive call."""

    step: int


def name(text: str) -> ast.Name:
    return ast.Name(text, ast.Load())


def assignment(target: str | Sequence[str], value: ast.expr) -> ast.Assign:
    if isinstance(target, str):
        return ast.Assign([ast.Name(target, ast.Store())], value)
    return ast.Assign([ast.Tuple([ast.Name(each, ast.Store()) for each in target], ast.Store())], value)


class Flattener:
    """Its variables have a space in their names, so that they meet none of the user's.

    `meaning` gives the object that a name from outside means. The `varying` names may differ between calls.
    """

    def __init__(
        self, calls: Sequence[ast.Call], meaning: Callable[[ast.expr], object], varying: set[str]
    ) -> None:
        self._calls, self._meaning, self._varying = calls, meaning, varying
        self._numbers = count()

    def _recurses(self, node: ast.AST) -> bool:
        return any(part in self._calls for part in ast.walk(node))

    def _saved(self, value: ast.expr, before: Block, what: str = "operand") -> ast.Name:
        variable = f"{what} {next(self._numbers)}"
        before.append(assignment(variable, value))
        return name(variable)

    def block(self, statements: Sequence[ast.stmt]) -> Block:
        result: Block = []
        for node in statements:
            made: Block = []
            made += self._statement(node, made) if self._recurses(node) else [node]
            for each in made:
                result.append(
                    ast.fix_missing_locations(
                        each if hasattr(each, "lineno") else ast.copy_location(each, node)
                    )
                )
        return result

    def _statement(self, node: ast.stmt, before: Block) -> Block:
        match node:
            case ast.If(test, then, otherwise):
                return [ast.If(self._value(test, before), self.block(then), self.block(otherwise))]
            case ast.While(test, body, otherwise) if not self._recurses(test):
                return [ast.While(test, self.block(body), self.block(otherwise))]
            case ast.While(test, body, []):
                ends = ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()], []), test)
                return [
                    ast.While(ast.Constant(True), self.block([ast.fix_missing_locations(ends), *body]), [])
                ]
            case ast.For(target, items, body, otherwise):
                position = self._saved(ast.Constant(0), before, "position")
                test, item = self._items(self._value(items, before), position.id, before)
                step = ast.AugAssign(ast.Name(position.id, ast.Store()), ast.Add(), ast.Constant(1))
                return [
                    ast.While(
                        test, [ast.Assign([target], item), step, *self.block(body)], self.block(otherwise)
                    )
                ]
            case ast.AugAssign(ast.Subscript(base, key), symbol, value) if not self._recurses(node.target):
                base = self._kept(base, before)
                place = ast.Subscript(base, self._kept(key, before), ast.Load())
                old = self._saved(copy.deepcopy(place), before)
                new = ast.BinOp(old, symbol, self._value(value, before))
                return [ast.Assign([ast.Subscript(base, place.slice, ast.Store())], new)]
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign(ast.Name()) | ast.Return() | ast.Expr() if (
                node.value
            ):
                node.value = self._value(node.value, before)
                if not self._recurses(node):
                    return [] if isinstance(node, ast.Expr) and isinstance(node.value, ast.Name) else [node]
        raise _misplaced()

    def _items(self, items: ast.expr, position: str, before: Block) -> tuple[ast.expr, ast.expr]:
        """Whether there is an item at the position, and that item."""
        match items:
            case ast.Call(function, [inner], []) if self._meaning(function) is enumerate:
                test, item = self._items(inner, position, before)
                return test, ast.Tuple([name(position), item], ast.Load())
            case ast.Call(function, [_, _, *_] as parts, []) if self._meaning(function) is zip:
                tests, each = zip(*(self._items(part, position, before) for part in parts), strict=True)
                return ast.BoolOp(ast.And(), [*tests]), ast.Tuple([*each], ast.Load())
        if _may_read_memory(items) or reads(items) & self._varying:
            items = self._saved(native(lambda out, value: as_sequence(value), items), before, "items")
        length = ast.Call(ast.Constant(len), [copy.deepcopy(items)], [])  # type: ignore[arg-type]
        item = native(
            lambda out, value, n: iteration(out, value).nth(out.let(tensor(n).expr, "n")),
            items,
            name(position),
        )
        return ast.Compare(name(position), [ast.Lt()], [length]), item

    def _kept(self, node: ast.expr, before: Block) -> ast.expr:
        """Its value now, whatever a later call changes. No call can assign to its caller's variables."""
        if isinstance(node, ast.Tuple | ast.Slice | ast.Starred):
            return _with_operands(node, [self._kept(each, before) for each in _operands(node)])
        return node if isinstance(node, ast.Name | ast.Constant) else self._saved(node, before)

    def _kept_method(self, function: ast.expr, before: Block) -> ast.expr:
        """The owner of a method is evaluated before the arguments."""
        if isinstance(function, ast.Attribute) and _may_read_memory(function.value):
            return _with_operands(function, [self._kept(function.value, before)])
        return function

    def _value(self, node: ast.expr, before: Block) -> ast.expr:
        """The expression without its recursive calls, which are added to the statements `before` it."""
        if not self._recurses(node):
            return node
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
            raise _misplaced()
        variable = f"value {next(self._numbers)}"

        def side(value: ast.expr) -> Block:
            return self.block([ast.copy_location(assignment(variable, value), value)])

        match node:
            case ast.IfExp(test, then, otherwise):
                before.append(ast.If(self._value(test, before), side(then), side(otherwise)))
                return name(variable)
            case ast.BoolOp(symbol, [first, *others]):
                before += side(first)
                for other in others:
                    test = (
                        name(variable)
                        if isinstance(symbol, ast.And)
                        else ast.UnaryOp(ast.Not(), name(variable))
                    )
                    before.append(ast.If(test, side(other), []))
                return name(variable)
        if not (isinstance(node, _STRICT) or (isinstance(node, ast.Compare) and len(node.ops) == 1)):
            raise _misplaced()
        operands = _operands(node)
        last = max((n for n, each in enumerate(operands) if self._recurses(each)), default=0)
        values = []
        for n, operand in enumerate(operands):
            value = self._value(operand, before)
            keep = self._kept_method if isinstance(node, ast.Call) and n == 0 else self._kept
            values.append(keep(value, before) if n < last else value)
        result = _with_operands(node, values)
        if node not in self._calls:
            return result
        suspend = Suspend([ast.Name(variable, ast.Store())], result)
        suspend.step = self._calls.index(node) + 1
        before.append(ast.copy_location(suspend, node))
        return name(variable)


def _may_read_memory(node: ast.expr) -> bool:
    """Whether it may have another value after a call that assigns to arrays."""
    if isinstance(node, ast.Tuple | ast.List | ast.Attribute | ast.Name):
        return any(map(_may_read_memory, _operands(node)))
    return bool(reads(node))


def _misplaced() -> SourceError:
    return SourceError("a recursive call cannot stand here: give it a statement of its own, in a plain loop")


def _operands(node: ast.expr) -> list[ast.expr]:
    parts = (each.value if isinstance(each, ast.keyword) else each for each in ast.iter_child_nodes(node))
    return [each for each in parts if isinstance(each, ast.expr)]


def _with_operands(node: ast.expr, operands: Sequence[ast.expr]) -> ast.expr:
    pending = iter(operands)

    def replaced(part: Any) -> Any:
        if isinstance(part, ast.keyword):
            return ast.keyword(part.arg, next(pending))
        if isinstance(part, list):
            return list(map(replaced, part))
        return next(pending) if isinstance(part, ast.expr) else part

    return ast.copy_location(type(node)(**{key: replaced(part) for key, part in ast.iter_fields(node)}), node)


def after(statements: Sequence[ast.stmt], step: int) -> Block | None:
    """The call, and all that runs after it. None if it is not among the statements."""
    for n, node in enumerate(statements):
        if isinstance(node, Suspend) and node.step == step:
            return copy.deepcopy([*statements[n:]])
        if not isinstance(node, ast.If | ast.While):
            continue
        if (inner := after(node.body, step)) and isinstance(node, ast.While):
            inner = [inner[0], *_resumed(node, inner[1:])]
        if inner := inner or after(node.orelse, step):
            return [*inner, *copy.deepcopy(statements[n + 1 :])]
    return None


def _resumed(loop: ast.While, rest: Block) -> Block:
    """The rest of an iteration, and then the other iterations."""
    others = copy.deepcopy(loop)
    if not has_jump(rest, (ast.Break, ast.Continue)):
        return [*rest, others]
    flag = f"goes on {loop.lineno} {loop.col_offset}"
    # Only a `break` keeps this loop of one iteration from its `else`.
    once = ast.For(
        ast.Name("_ ", ast.Store()),
        ast.Tuple([ast.Constant(0)], ast.Load()),
        rest,
        [assignment(flag, ast.Constant(True))],
    )
    made = assignment(flag, ast.Constant(False)), once, ast.If(name(flag), [others], [])
    return [ast.fix_missing_locations(ast.copy_location(each, loop)) for each in made]


def reads(node: ast.AST) -> set[str]:
    """The names of the enclosing scope that it may read."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    found = set().union(*map(reads, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return found | {node.target.id}
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return found - {*parameter_names(node), *assigned_names(body_of(node))} | reads(node.args)
    if isinstance(node, _COMPREHENSIONS):
        targets = assigned_names([ast.Expr(each.target) for each in node.generators])
        return found - {*targets} | reads(node.generators[0].iter)
    return found


def live(statements: Sequence[ast.stmt], at_end: set[str], jumps: dict[type, set[str]]) -> set[str]:
    """The names that may be read before they are assigned. `jumps` has those after a break and a continue."""
    names = at_end
    for node in reversed(statements):
        if isinstance(node, ast.If):
            names = reads(node.test) | live(node.body, names, jumps) | live(node.orelse, names, jumps)
        elif isinstance(node, ast.While | ast.For):
            is_for = isinstance(node, ast.For)
            header = reads(node.iter if isinstance(node, ast.For) else node.test)
            head = live(node.orelse, names, jumps) | (set() if is_for else header)
            inside = live(node.body, head, {ast.Break: names, ast.Continue: head})
            if isinstance(node, ast.For):
                inside = inside - {*assigned_names([ast.Expr(node.target)])} | reads(node.target)
            names = header | head | inside
        elif isinstance(node, ast.With):
            names = live(node.body, names, jumps)
        elif isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
            names = reads(node) | jumps.get(type(node), set())
        else:
            names = names - {*assigned_names([node])} | reads(node)
    return names


def suspensions(statements: Sequence[ast.stmt]) -> Iterator[Suspend]:
    return (part for node in statements for part in ast.walk(node) if isinstance(part, Suspend))
