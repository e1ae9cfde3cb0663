"""C statements, lowered through the builder. `jumps.py` has removed their jumps, but for `break`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pycparser import c_ast

from polyopt.frontends.c import allocations, library, values
from polyopt.frontends.c.bindings import Operand
from polyopt.frontends.c.jumps import Structurer, made_up
from polyopt.frontends.c.lessons import Body
from polyopt.frontends.c.liveness import target_of
from polyopt.frontends.c.loops import Loops
from polyopt.frontends.c.memory_functions import NAMES, lower_memory_function
from polyopt.frontends.c.structured import Loop, Naming, Subject
from polyopt.frontends.c.symbols import CType, Kind, Node, descendants
from polyopt.frontends.c.values import INT
from polyopt.model.expr import Failure, negation

_NOTHING = (c_ast.Typedef, c_ast.StaticAssert)


class Statements(Loops):
    def block(self, statements: Sequence[Node]) -> bool:
        return any(map(self._statement, statements))

    def _statement(self, node: Node) -> bool:
        match node:
            case c_ast.If():
                return self.branches(node)
            case c_ast.Break():
                return self.leave(node)
            case Loop():
                self.loop(node)
            case Naming():
                self.label = node.label
            case Subject():
                self.subjects[node] = values.promoted(self.value(node.expr))
            case c_ast.Decl():
                if node in self.variables:
                    self.typed(node)
                with self.steps_last(node):
                    self.declare(node)
            case _ if not isinstance(node, _NOTHING):
                self.discard(node)
        return False

    def discard(self, node: Node) -> None:
        match node:
            case c_ast.Compound():
                self.statement_expression(node, is_used=False)
            case c_ast.ExprList():
                self.block(list(node))
            case c_ast.FuncCall() if self.callee(node) in self.unit.definitions:
                self.inline(node, is_used=False)
            case c_ast.FuncCall() if self.callee(node) == "free":
                allocations.free(self, node)
            case c_ast.FuncCall() if self.callee(node) == "assert":
                self._assert(node)
            case c_ast.FuncCall() if (name := self.callee(node).removeprefix("__builtin_")) in NAMES:
                lower_memory_function(self, name, node)
            case c_ast.FuncCall() if self.callee(node) in library.IDLE:
                self.block([each for each in node.args or () if self.flow.has_effects(each)])
            case c_ast.Cast() if self.unit.symbols.types[node.to_type].description == "void":
                self.discard(node.expr)
            case c_ast.TernaryOp():
                sides = (partial(self.discard, side) for side in (node.iftrue, node.iffalse))
                self.if_else(self.condition(node.cond), next(sides), next(sides), node)
            case c_ast.BinaryOp(op="&&" | "||"):
                first, second = self.condition(node.left), partial(self.discard, node.right)
                self.if_else(first if node.op == "&&" else negation(first), second, lambda: None, node)
            case _ if target_of(node) is not None:
                with self.steps_last(node):
                    self.effect(node, is_used=False)
            case _:
                self.operand(node)

    def allocate(self, call: Node) -> Operand:
        return allocations.allocate(self, self.callee(call), call)

    def _assert(self, call: Node) -> None:
        (argument,) = self.arguments(call, 1)
        if "NDEBUG" in self.unit.source.macros_before(self.unit.position(call)):
            return
        builder, location = self.builder, self.unit.location(call)
        condition = self.condition(argument)
        is_of_sizes = builder.is_affine(condition) or builder.is_of_sizes(condition)
        if is_of_sizes and not builder.depends_on_data and not builder.is_dynamic(condition):
            builder.require(condition, "an assertion fails", location)
        elif not self.lessons.is_embedded:
            builder.check(condition, Failure("assertion", "an assertion fails", location))
        elif builder.is_affine(condition) and builder.can_assume(condition):
            builder.assume(condition)
        elif not self.is_trial:
            raise self.unit.error(
                "an assertion on data must stop the program; define NDEBUG to drop it", call
            )

    def inline(self, call: Node, is_used: bool = True) -> Operand:
        with self.entering(call) as (function, arguments):
            body = self._body_of(function)
            for parameter, argument in arguments.items():
                self.pass_argument(parameter, argument, call)
            if body.result:
                self.begin(body.result)
                if body.has_several_returns and body.result.is_scalar:
                    # Analyses need not then see that each path has one.
                    self.store(body.result, values.constant(0, INT), call, body.result.name)
            elif is_used:
                raise self.unit.error(f"{function.decl.name} does not return a value that is supported", call)
            self.block(body.statements)
            for variable in self.flow.declared(function):
                if variable.kind is not Kind.STATIC:
                    self.bindings.assignable.pop(variable, None)
            return self.read(body.result, call) if body.result and is_used else values.constant(0, INT)

    def statement_expression(self, node: Node, is_used: bool = True) -> Operand:
        items = list(node)
        last = items.pop() if is_used and items else None
        if node not in self.lessons.bodies:
            structurer = Structurer(self.unit, exit=made_up(self.unit, "left", CType(INT), node))
            statements = structurer.structured(items)
            if structurer.ways_out:
                raise self.unit.error("a jump out of a statement expression is not supported", node)
            self.lessons.study(self.flow, statements, self.flow.written(node) | {*self.flow.declared(node)})
            self.lessons.bodies[node] = Body(statements, None, False)
        self.block(self.lessons.bodies[node].statements)
        return values.constant(0, INT) if last is None else self.operand(last)

    def _body_of(self, function: Node) -> Body:
        if function not in self.lessons.bodies:
            ctype, result = self.unit.symbols.types[function], None
            if ctype.dtype or ctype.struct or ctype.rank:
                result = made_up(self.unit, f"{function.decl.name}_result", ctype, function.decl)
            statements = Structurer(self.unit, result).structured(list(function.body))
            own = {each for each in self.flow.declared(function) if each.kind is not Kind.STATIC}
            self.lessons.study(self.flow, statements, self.flow.written(*statements) - own)
            returns = sum(isinstance(node, c_ast.Return) for node in descendants(function))
            self.lessons.bodies[function] = Body(statements, result, returns > 1)
        return self.lessons.bodies[function]
