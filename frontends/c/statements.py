"""C statements, lowered through the builder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.c import values
from polyopt.frontends.c.assignments import Assignments
from polyopt.frontends.c.liveness import target_of
from polyopt.frontends.c.loops import Header, counter_of, read_header, with_step_last
from polyopt.frontends.c.symbols import Kind, Node, Variable
from polyopt.frontends.c.values import INT, converted
from polyopt.model.expr import Expr

_REFUSALS = {
    c_ast.While: "a while loop is not supported: write a for loop with a constant step",
    c_ast.DoWhile: "a do loop is not supported: write a for loop with a constant step",
    c_ast.Break: "break is not supported: guard the rest of the loop with a flag",
    c_ast.Continue: "continue is supported only as `if (...) continue;` directly in a loop's body",
    c_ast.Return: "return is supported only at the end of the function",
    c_ast.Goto: "goto is not supported",
    c_ast.Switch: "switch is not supported: use if and else",
}
_NOTHING = (c_ast.EmptyStatement, c_ast.Pragma, c_ast.Typedef, c_ast.StaticAssert)


class Statements(Assignments):
    def block(self, statements: Sequence[Node], leave: type | None = None) -> None:
        """`leave` is the kind of jump that skips the rest of these statements and nothing else."""
        for number, node in enumerate(statements):
            rest = statements[number + 1 :]
            if _is_jump(node, leave):
                return
            if (
                isinstance(node, c_ast.If)
                and node.iffalse is None
                and _is_jump(_items(node.iftrue)[-1], leave)
            ):
                self._branches(node, _items(node.iftrue), rest, leave)
                return
            if not rest and isinstance(node, c_ast.Compound):
                self.block(list(node), leave)
            elif isinstance(node, c_ast.If):
                self._branches(node, _items(node.iftrue), _items(node.iffalse), None if rest else leave)
            else:
                self._statement(node)

    def _statement(self, node: Node) -> None:
        if type(node) in _REFUSALS:
            raise self.unit.error(_REFUSALS[type(node)], node)
        match node:
            case c_ast.Compound() | c_ast.DeclList() | c_ast.ExprList():
                self.block(list(node))
            case c_ast.Label():
                with self.named(node.name):
                    self.block([node.stmt])
            case c_ast.Decl():
                self.declare(node)
            case c_ast.For():
                self._for(node)
            case c_ast.FuncCall() if self.callee(node) in self.unit.definitions:
                self._inline(node)
            case c_ast.FuncCall() if self.callee(node) == "assert":
                self._assert(node)
            case c_ast.Cast() if self.unit.symbols.types[node.to_type].description == "void":
                self._statement(node.expr)
            case _ if target_of(node) is not None:
                self.effect(node, is_used=False)
            case _ if not isinstance(node, _NOTHING):
                self.operand(node)

    @contextmanager
    def named(self, name: str) -> Iterator[None]:
        """The first statement inside takes this name."""
        self.label = name
        yield
        self.label = None

    def _branches(
        self, node: Node, then: Sequence[Node], otherwise: Sequence[Node], leave: type | None
    ) -> None:
        condition = self.condition(node.cond)
        before = dict(self.bindings.known)
        with self.builder.condition(condition, self.unit.location(node)) as branch:
            self.block(then, leave)
        after_then, self.bindings.known = self.bindings.known, dict(before)
        with self.builder.otherwise(branch):
            self.block(otherwise, leave)
        after_otherwise, self.bindings.known = self.bindings.known, before
        is_affine = self.builder.is_affine(condition)
        for variable in self.flow.written(*then, *otherwise):
            before.pop(variable, None)
            if is_affine and variable in after_then and variable in after_otherwise:
                joined = values.chosen(condition, after_then[variable], after_otherwise[variable], True)
                if joined.expr.size < limits.MAX_EXPRESSION_DEPTH:
                    before[variable] = converted(joined, after_then[variable].dtype)

    def _for(self, loop: Node) -> None:
        loop, lag = with_step_last(loop)
        counter = counter_of(self, loop)
        label, self.label = self.label, None
        self._initialise(loop, counter)
        self.place(target_of(loop.next))
        first, written = self.bindings.known.get(counter), self.flow.written(loop.stmt) | {counter}
        self.bindings.forget(written)
        header = read_header(self, loop, counter, first)
        self._require(header, header.start, loop)
        location, dtype = self.unit.location(loop), self.number_type(counter.type, loop)
        with (
            self.builder.condition(header.entered, location),
            self.builder.loop(
                counter.name, header.start + lag, header.stop + lag, header.step, location
            ) as variable,
        ):
            self.bindings.known[counter] = values.of_index(variable, dtype)
            self.bindings.facts[variable.name] = [] if dtype.is_signed else values.in_range(variable, dtype)
            self._require(header, variable + (header.step - lag), loop)
            self.label = label
            self.block(_items(loop.stmt), c_ast.Continue)
        self.bindings.forget(written)
        final = values.of_index(header.final, dtype)
        if lag:
            final = values.arithmetic("+", final, values.constant(lag, INT))
        self.store(counter, final, loop, f"{counter.name}_final")

    def _initialise(self, loop: Node, counter: Variable) -> None:
        """The counter's first value is not stored, since its last always is."""
        stored = self.bindings.plan.stored
        is_stored = counter in stored
        stored.discard(counter)
        self.block(_items(loop.init))
        if is_stored:
            stored.add(counter)

    def _require(self, header: Header, value: Expr, loop: Node) -> None:
        message = f"in the header of loop {header.counter.name}, an integer wraps round or passes its bound"
        for need in header.needs_at(value):
            affine = self.builder.affine(need, self.unit.location(loop))
            if affine is None:
                raise self.unit.error(f"a bound of loop {header.counter.name} is not affine", loop)
            if not self.proves([affine]):
                self.builder.require(affine, message, self.unit.location(loop))

    def _assert(self, call: Node) -> None:
        (argument,) = self.arguments(call, 1)
        if "NDEBUG" in self.unit.source.macros_before(self.unit.position(call)):
            return
        condition = self.condition(argument)
        is_of_sizes = self.builder.is_affine(condition) or self.builder.is_of_sizes(condition)
        if self.builder.depends_on_data or not is_of_sizes:
            raise self.unit.error("an assertion may test only sizes; define NDEBUG to drop it", call)
        self.builder.require(condition, "an assertion fails", self.unit.location(call))

    def _inline(self, call: Node) -> None:
        with self.entering(call) as (function, arguments):
            for parameter, argument in arguments.items():
                self.pass_argument(parameter, argument, call)
            outside = self.flow.written(function.body).difference(self.flow.declared(function))
            if outside:
                name = min(variable.name for variable in outside)
                raise self.unit.error(
                    f"cannot inline {function.decl.name}: it assigns the global {name}", call
                )
            self.block(list(function.body), c_ast.Return)
            for variable in self.flow.declared(function):
                if variable.kind is not Kind.STATIC:
                    self.bindings.assignable.pop(variable, None)


def _items(node: Node | None) -> list[Node]:
    statements = list(node) if isinstance(node, c_ast.Compound) else [] if node is None else [node]
    return statements or [c_ast.EmptyStatement()]


def _is_jump(node: Node, kind: type | None) -> bool:
    return kind is not None and isinstance(node, kind) and getattr(node, "expr", None) is None
