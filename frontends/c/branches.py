"""Branches, as statements or as the operands of `&&`, `||` and `?:` that have side effects."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.blocks import conjuncts, opposite
from polyopt.frontends.c import calls, values
from polyopt.frontends.c.assignments import Assignments
from polyopt.frontends.c.bindings import Bindings, Operand
from polyopt.frontends.c.lessons import Lessons
from polyopt.frontends.c.symbols import Node, descendants
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.values import Value, converted
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import FALSE, TRUE, Const, Expr, Load, negation

Side = Callable[[], object]  # lowers it, and gives True if it always leaves its loop


class Branches(Assignments):
    def __init__(self, unit: Unit, bindings: Bindings, lessons: Lessons) -> None:
        super().__init__(unit, bindings)
        self.lessons = lessons
        self.is_trial = False

    @abstractmethod
    def block(self, statements: Sequence[Node]) -> bool:
        """Gives whether they always leave their loop."""

    @contextmanager
    def trial(self) -> Iterator[None]:
        """What is lowered inside leaves no trace."""
        state, outer = vars(self.bindings), (self.is_trial, self.label)
        saved = dict(state)
        state |= {name: _copied(each) for name, each in saved.items()}
        self.is_trial = True
        try:
            with self.builder.discarding():
                yield
        finally:
            state |= saved
            self.is_trial, self.label = outer

    def branches(self, node: Node) -> bool:
        condition = self.condition(node.cond)
        then, otherwise = (partial(self.block, list(side)) for side in (node.iftrue, node.iffalse))
        if isinstance(condition, Const) and self._calls_unknown(
            node.iffalse if condition.value else node.iftrue
        ):
            return (then if condition.value else otherwise)()  # as in `if (DEBUG) printf(...)`
        is_affine = self.builder.is_affine
        # Only the first side of a branch has the affine terms of its condition in its domain.
        is_skip = not list(node.iftrue) and not is_affine(condition)
        if is_skip and any(map(is_affine, conjuncts(opposite(condition)))):
            return self.if_else(opposite(condition), otherwise, then, node)
        return self.if_else(condition, then, otherwise, node)

    def _calls_unknown(self, side: Node) -> bool:
        called = (getattr(n.name, "name", "") for n in descendants(side) if isinstance(n, c_ast.FuncCall))
        return any(
            str(name) not in self.unit.definitions and calls.arity(str(name)) is None for name in called
        )

    def if_else(self, condition: Expr, then: Side, otherwise: Side, node: Node) -> bool:
        bindings, before = self.bindings, self.bindings.known
        bindings.known = dict(before)
        with self.builder.condition(condition, self.unit.location(node)) as branch:
            then_leaves = then() is True
        after_then, bindings.known = bindings.known, dict(before)
        with self.builder.otherwise(branch):
            otherwise_leaves = otherwise() is True
        after_otherwise, bindings.known = bindings.known, {}
        if then_leaves or condition == FALSE:
            after_then = after_otherwise
        elif otherwise_leaves or condition == TRUE:
            after_otherwise = after_then
        for variable, one in after_then.items():
            if one is before.get(variable) and one is after_otherwise.get(variable):
                bindings.known[variable] = one
            elif joined := self._joined(condition, one, after_otherwise.get(variable)):
                bindings.known[variable] = joined
        return then_leaves and otherwise_leaves

    def _joined(self, condition: Expr, one: Value, other: Value | None) -> Value | None:
        if other is None or one.exact is None or other.exact is None:
            return None
        if not all(self.builder.is_in_scope(side.expr, *side.needs) for side in (one, other)):
            return None
        if values.are_equal(one, other):
            return one
        if not self.builder.is_affine(condition):
            return None
        joined = values.chosen(condition, one, other, True)
        if joined.expr.size >= limits.MAX_EXPRESSION_DEPTH:
            return None
        if one.dtype is BOOL:
            return Value(converted(joined, BOOL).expr, joined.exact)
        return converted(joined, one.dtype)

    def short_circuit(self, first: Expr, node: Node) -> Expr:
        is_and = node.op == "&&"
        outcome = self.saved(values.constant(not is_and, BOOL), node).expr

        def second() -> None:
            self.keep(outcome, Value(self.condition(node.right)), node)

        self.if_else(first if is_and else negation(first), second, lambda: None, node)
        return outcome

    def choice(self, condition: Expr, node: Node) -> Operand:
        sides: list[Value] = []

        def evaluate(side: Node) -> None:
            sides.append(self.value(side))

        if self.is_trial:  # which needs no value, and would otherwise try nested choices again and again
            self.if_else(condition, partial(evaluate, node.iftrue), partial(evaluate, node.iffalse), node)
            return Value(self.builder.temporary("chosen", values.balanced(*sides)[0].dtype).at())
        with self.trial():
            dtype = self.as_number(self.choice(condition, node), node).dtype
        cell = self.builder.temporary("chosen", dtype, is_users=False).at()

        def assign(side: Node) -> None:
            with self.steps_last(side):
                self.keep(cell, self.value(side), side)

        self.if_else(condition, partial(assign, node.iftrue), partial(assign, node.iffalse), node)
        return Value(cell)

    @contextmanager
    def steps_last(self, statement: Node) -> Iterator[None]:
        """`y[k++] = x` as `y[k] = x; k++`, which needs no copy of `k`."""
        nodes = list(descendants(statement))
        steps = [n for n in nodes[1:] if isinstance(n, c_ast.UnaryOp) and n.op in ("p++", "p--")]
        if (
            not steps
            or self.lessons.keeps_statements
            or self.flow.callees(statement)
            or any(map(_is_sequenced, nodes))
        ):
            yield
            return
        uses = [self.variables.get(node) for node in nodes if isinstance(node, c_ast.ID)]
        outer, self.put_off = (
            self.put_off,
            [
                step
                for step in steps
                if (variable := self.variables.get(step.expr)) and uses.count(variable) == 1
                if variable not in self.lessons.escaped
            ],
        )
        yield
        steps, self.put_off = self.put_off, outer
        for step in steps:
            self.effect(step, is_used=False)

    def keep(self, cell: Expr, value: Value, node: Node) -> None:
        """A statement that the source does not have takes no number."""
        assert isinstance(cell, Load)
        self.emit(cell, value, node, cell.array)


def _copied(state: object) -> object:
    """Deep enough for a dictionary of lists."""
    if isinstance(state, dict):
        return {
            key: copy(each) if isinstance(each, list | set | dict) else each for key, each in state.items()
        }
    return copy(state) if isinstance(state, list | set) else state


def _is_sequenced(node: Node) -> bool:
    """Whether an operand of it is evaluated first, or only sometimes, or not at all."""
    is_ordering = getattr(node, "op", "") in ("&&", "||", "sizeof")
    return is_ordering or isinstance(node, c_ast.TernaryOp | c_ast.Compound)
