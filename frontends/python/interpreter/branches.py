"""Blocks of statements, and the branches and jumps in them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from polyopt import limits
from polyopt.errors import SourceError
from polyopt.frontends.blocks import conjuncts, opposite
from polyopt.frontends.python import advice
from polyopt.frontends.python.emit.cells import Stores
from polyopt.frontends.python.interpreter.assignments import Assigner
from polyopt.frontends.python.interpreter.definite_assignment import Assigned
from polyopt.frontends.python.interpreter.expressions import Frame
from polyopt.frontends.python.interpreter.jumps import as_branches, has_jump, paths_through
from polyopt.frontends.python.interpreter.swaps import Choice
from polyopt.frontends.python.interpreter.variables import Binding, Variables
from polyopt.frontends.python.source.function import assigned_names
from polyopt.frontends.python.values.arithmetic import truth
from polyopt.frontends.python.values.tensors import Value
from polyopt.model.expr import Const, Expr, loads, negation

RETURN = "return"  # the variable that holds a function's result; no name of the user's can be a keyword
_MAX_STEPS = 20 * limits.MAX_STATEMENTS


@dataclass(frozen=True)
class Exit:
    """A path that leaves a loop, with its variables. `jump` is None where the loop has run to its end."""

    jump: ast.stmt | None
    bindings: dict[str, Binding]
    assigned: Assigned


@dataclass
class Exits:
    """The ways out of a loop so far. `record` emits what the code after it needs to know of each."""

    record: Callable[[Exit], None]
    found: list[Exit] = field(default_factory=list)


class Brancher(Assigner):
    def __init__(self, variables: Variables, frame: Frame) -> None:
        super().__init__(variables, frame)
        self._steps = 0
        self.exits: Exits | None = None  # of the innermost loop, if it has any

    def block(self, statements: Sequence[ast.stmt]) -> bool:
        """Run statements up to the first jump. Gives whether they always raise or leave their loop."""
        for n, node in enumerate(statements):
            self.begin(node)
            with self.at(node):
                if isinstance(node, ast.Match):
                    branches = self.out.facts.syntax((node, ast.If), as_branches(node))
                    self.frame.local_names |= {*assigned_names(branches)}
                    return self.block([*branches, *statements[n + 1 :]])
                if isinstance(node, ast.If) and has_jump([node]):
                    return self._branch_that_jumps(node, statements[n + 1 :])
                if isinstance(node, ast.If):
                    if self._branch(node, ()):
                        return True
                    continue
                if isinstance(node, ast.With):
                    self._check_context(node)
                    return self.block([*node.body, *statements[n + 1 :]])
                method = getattr(self, f"_run_{type(node).__name__.lower()}", None)
                if method is None:
                    raise SourceError(
                        advice.SYNTAX.get(type(node), "this kind of statement is not supported")
                    )
                following = method(node)
            if isinstance(node, ast.For | ast.While) and following != []:
                return following is None or self.block([*following, *statements[n + 1 :]])
            if isinstance(node, ast.Raise | ast.Break) or (isinstance(node, ast.Return) and self.exits):
                return True
            if isinstance(node, ast.Return | ast.Continue):
                self._set_flags(node, self.frame.jump_flags, True)
                self.assigned = replace(self.assigned, running=None)
                return False
        return False

    def _check_context(self, node: ast.With) -> None:
        """A kernel gives no warnings anyway, so one that only silences them can be left out."""
        for item in node.items:
            call = item.context_expr
            if not (isinstance(call, ast.Call) and self._captured(call.func) is np.errstate) or any(
                self.evaluate(keyword.value) not in ("ignore", "warn") for keyword in call.keywords
            ):
                raise SourceError(
                    "`with` is not supported: put it, or what needs the interpreter, round the call"
                )

    def _only_if(self, condition: Expr, evaluate: Callable[[], Value]) -> Value:
        """With `:=` inside, it is a branch like any other."""
        if not any(isinstance(part, ast.NamedExpr) for part in _own_expressions(self.node)):
            return super()._only_if(condition, evaluate)
        values, start = [], self.out.time

        def run() -> bool:
            values.append(evaluate())
            return False

        self.if_else(condition, run, lambda: False)
        if self.out.written_since(start, (load.array for load in loads(condition))):
            raise SourceError(
                "an assignment here changes what its own condition reads: use an `if` statement"
            )
        return values[0]

    def _on_namedexpr(self, node: ast.NamedExpr) -> Value:
        outer = self.frame.outer
        if outer and node.target.id in outer.bindings and not isinstance(self.frame.path[-1], ast.Call):
            raise SourceError("`:=` in a comprehension cannot assign to a variable outside it: use a loop")
        self.assign([(node.target, self.deferred_items((node,), self.evaluate(node.value)))])
        return self._on_name(node.target)

    def begin(self, node: ast.stmt) -> None:
        self.out.location = self.frame.source.location(node)
        self.out.next_statement()
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise SourceError(f"the kernel unfolds to more than {_MAX_STEPS} statements", self.out.location)

    def _branch_that_jumps(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        """An `if` that may jump. The `rest` of the block moves into it, or else runs under a flag."""
        if paths_through([node]) <= 1 or (
            not self.exits and all(isinstance(each, ast.Return) for each in rest)
        ):
            return self._branch(node, rest)
        if self.exits and not has_jump([node], ast.Continue):
            return self._branch(node, ()) or self.block(rest)
        flag = f"jumped at {node.lineno}"
        self._set_flags(node, [flag], False)
        self.frame.jump_flags.append(flag)
        raises = self._branch(node, ())
        self.frame.jump_flags.pop()
        jumped = truth(self.variables.value(self.frame.bindings[flag], flag))
        return raises or self.if_else(negation(jumped), partial(self.block, rest), lambda: False)

    def _set_flags(self, node: ast.stmt, flags: Sequence[str], value: bool) -> None:
        stores: Stores = []
        for flag in flags:
            site = (*self.frame.path, node, flag, "jumped")
            self.frame.bindings[flag] = self.variables.bind(site, value, stores, False)
        self.emit_unnumbered(stores, "flag")

    def _branch(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        then, otherwise = (partial(self.block, [*side, *rest]) for side in (node.body, node.orelse))
        condition, is_affine = self.condition(node.test), self.out.builder.is_affine
        skips = isinstance(node.body[0], ast.Continue) and not loads(condition) and not is_affine(condition)
        # Only the first side of a branch has the affine terms of its condition in its domain.
        if skips and any(map(is_affine, conjuncts(goes_on := opposite(condition)))):
            return self.if_else(goes_on, otherwise, then)
        return self.if_else(condition, then, otherwise)

    def if_else(
        self,
        condition: Expr,
        run_then: Callable[[], bool],
        run_otherwise: Callable[[], bool],
        is_source: bool = True,
    ) -> bool:
        if isinstance(condition, Const):
            return run_then() if condition.value else run_otherwise()
        out, frame, start = self.out, self.frame, self.out.time
        before, at_first, definite = dict(frame.bindings), self.assigned, self.variables.definite
        choice = Choice(self.variables, (*frame.path, self.node, out.location), before) if is_source else None
        with out.builder.condition(condition, out.location) as branch, definite.under(condition):
            scopes = [out.builder.scopes[-1]]
            if not (then_raises := run_then()) and choice:
                choice.record(frame.bindings)
        sides = [frame.bindings, before]
        then, frame.bindings = self._escaped(), before
        in_then, self.assigned = self.assigned, at_first
        with out.builder.otherwise(branch), definite.under(negation(condition)):
            scopes.append(out.builder.scopes[-1])
            if not (otherwise_raises := run_otherwise()) and choice:
                choice.record(frame.bindings)
        sides[1] = frame.bindings
        frame.bindings = self._escaped()
        if then_raises or otherwise_raises:
            out.only_ways_on.add(scopes[then_raises])
            if not then_raises:
                frame.bindings, self.assigned = then, in_then
            if choice and not (then_raises and otherwise_raises):
                frame.bindings |= choice.joined(frame.bindings, sides[then_raises])
            return then_raises and otherwise_raises
        self.assigned = self.assigned.joined(in_then)
        for name in sorted(self.assigned.always - at_first.always):
            definite.assign(frame.path, name)  # both sides assign it
        wrote_nothing = out.time == start
        known = condition if wrote_nothing or out.builder.is_affine(condition) else None
        frame.bindings = {
            name: self.variables.joined(
                known, then.get(name), frame.bindings.get(name), wrote_nothing and name == RETURN
            )
            for name in then | frame.bindings
        }
        frame.bindings |= choice.joined(frame.bindings, *sides) if choice else {}
        return False

    def _escaped(self) -> dict[str, Binding]:
        bindings = self.frame.bindings
        return (
            {name: self.variables.escaped(each) for name, each in bindings.items()}
            if self.out.builder.lets
            else bindings
        )


def _own_expressions(node: ast.AST) -> Iterator[ast.AST]:
    """All their parts, without those of the statements inside."""
    for child in ast.iter_child_nodes(node):
        yield from ast.walk(child) if isinstance(child, ast.expr) else ()
