"""Variables and results that are None on some paths.

One that is assigned, passed, returned or tested stays a `Maybe`. Any other use raises where it is None.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from polyopt.errors import SourceError
from polyopt.frontends.blocks import both
from polyopt.frontends.python.interpreter.assignments import Pair
from polyopt.frontends.python.interpreter.hash_tables import TableInterpreter
from polyopt.frontends.python.interpreter.statements import Closure
from polyopt.frontends.python.values.arithmetic import truth
from polyopt.frontends.python.values.optionals import Maybe, holds_maybe, settled
from polyopt.frontends.python.values.tensors import Value, python_number
from polyopt.model.expr import Expr, negation

_TESTS = (ast.Is, ast.IsNot, ast.Eq, ast.NotEq)


class OptionalInterpreter(TableInterpreter):
    _kept: frozenset[ast.AST] = frozenset()  # the expressions whose users can take a Maybe

    def use_of(self, node: ast.expr) -> Callable[[Value], Value] | None:
        if not self.out.facts.optional:
            return None
        if self._passes_on(self.node, node):
            self._kept |= {node}
        return settled if node in self._kept else partial(self._needed_by, self.node)

    def _needed_by(self, user: ast.AST, value: Value) -> Value:
        if not holds_maybe(value := settled(value)):
            return value
        if isinstance(user, ast.BoolOp) or (
            isinstance(user, ast.Compare) and isinstance(user.ops[0], ast.In | ast.NotIn)
        ):
            raise SourceError("this value is None on some paths: test it with `is None` first")
        return self._present(value)

    def _passes_on(self, user: ast.AST, node: ast.expr) -> bool:
        match user:
            case ast.Return() | ast.Expr():
                return True
            case ast.Assign(targets, value):
                parts = (part for target in targets for part in ast.walk(target))
                return node is value and not any(isinstance(p, ast.Subscript | ast.Attribute) for p in parts)
            case ast.AnnAssign(ast.Name()) | ast.NamedExpr():
                return True
            case ast.Compare(_, [symbol]):
                return isinstance(symbol, _TESTS)
            case ast.Tuple() | ast.IfExp():
                return user in self._kept
            case ast.Subscript(value, ast.Constant()):
                return node is value
        return False

    def _present(self, value: Value) -> Value:
        value = self._unwrapped(value)
        return type(value)(map(self._present, value)) if holds_maybe(value) else value

    def _unwrapped(self, value: Value) -> Value:
        if not isinstance(value, Maybe):
            return value
        self.out.check(negation(truth(value.is_none)), "this value is None", "builtins:TypeError")
        return value.content

    def base_and_key(self, node: ast.Subscript, keeps_selections: bool = False) -> list[Value]:
        base, key = super().base_and_key(node, keeps_selections)
        return [self._unwrapped(base), key]

    def to_update(self, name: ast.Name) -> Value:
        return self._present(settled(super().to_update(name)))

    def _unpacked_into(self, target: ast.Tuple | ast.List, value: Value) -> list[Pair]:
        return super()._unpacked_into(target, self._unwrapped(value))

    def call_closure(self, node: ast.Call, function: Closure) -> Value:
        if self.out.facts.optional:
            self._kept |= {*node.args, *(keyword.value for keyword in node.keywords)}
        return super().call_closure(node, function)

    def truth_of(self, node: ast.expr) -> Expr:
        if not self.out.facts.optional:
            return super().truth_of(node)
        self._kept |= {node}
        value = self.evaluate(node)
        return (
            both(negation(truth(value.is_none)), truth(value.content))
            if isinstance(value, Maybe)
            else truth(value)
        )

    def _compare(self, symbol: ast.cmpop, left: Value, right: Value) -> Value:
        maybe, other = (left, right) if isinstance(left, Maybe) else (right, left)
        if not isinstance(maybe, Maybe):
            return super()._compare(symbol, left, right)
        if isinstance(other, Maybe) or (other is not None and isinstance(symbol, ast.Is | ast.IsNot)):
            raise SourceError("this value is None on some paths: test it with `is None` first")
        holds = truth(maybe.is_none)
        if other is not None:
            holds = both(negation(holds), truth(self._compare(ast.Eq(), maybe.content, other)))
        return python_number(negation(holds) if isinstance(symbol, ast.IsNot | ast.NotEq) else holds)
