"""C statements, lowered through the builder."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.c import values
from polyopt.frontends.c.bindings import Bindings, Pointer
from polyopt.frontends.c.expressions import Expressions
from polyopt.frontends.c.liveness import STEPS, target_of
from polyopt.frontends.c.loops import Header, counter_of, read_header, with_step_last
from polyopt.frontends.c.symbols import Kind, Node, Variable
from polyopt.frontends.c.unit import LONG_INITIALISER, Unit
from polyopt.frontends.c.values import INT, Value, converted
from polyopt.model.expr import ZERO, Const, Expr, Load, const, loads
from polyopt.model.program import Array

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


class Statements(Expressions):
    def __init__(self, unit: Unit, bindings: Bindings) -> None:
        super().__init__(unit, bindings)
        self._label: str | None = None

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
                self._declare(node)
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
        self._label = name
        yield
        self._label = None

    def emit(self, target: Load, value: Value, node: Node, name: str | None = None) -> str:
        if name is None:
            name, self._label = self._label, None
        return self.builder.assign(
            [target], [converted(value, target.dtype).expr], self.unit.location(node), name
        )

    def effect(self, node: Node, is_used: bool = True) -> Value:
        target = target_of(node)
        is_step = isinstance(node, c_ast.UnaryOp)
        symbol = STEPS[node.op] if is_step else node.op[:-1]
        value = values.constant(1, INT) if is_step else self.value(node.rvalue)
        place = self._place(target)
        old = None
        if symbol:
            old = Value(place) if isinstance(place, Load) else self.bindings.read(place)
            if is_used and node.op.startswith("p") and old.exact is None:
                old = self._saved(old, node)
            value = self.number(symbol, old, value, node)
        if isinstance(place, Variable):
            self.store(place, value, node)
        else:
            if is_used and loads(*place.indices):  # the store may change its own subscript
                value = self._saved(converted(value, place.dtype), node)
            self.emit(place, value, node)
        if old is not None and node.op.startswith("p"):
            return old
        if isinstance(place, Load):
            return value if loads(*place.indices) else Value(place)
        return self.bindings.read(place) if is_used else value

    def _saved(self, value: Value, node: Node) -> Value:
        cell = self.builder.temporary("saved", value.dtype, is_users=False).at()
        self.emit(cell, value, node, cell.array)
        return Value(cell)

    def _place(self, target: Node) -> Variable | Load:
        if isinstance(target, c_ast.ID):
            variable = self.variable(target)
            if not variable.is_scalar:
                raise self.unit.error(f"the pointer {variable.name} cannot be moved: use a subscript", target)
            if variable not in self.bindings.assignable or "const" in variable.type.qualifiers:
                raise self.unit.error(f"{variable.name} cannot be assigned here", target)
            return variable
        if isinstance(target, c_ast.ArrayRef) or (isinstance(target, c_ast.UnaryOp) and target.op == "*"):
            return self.element(self.address(target), target)
        self.operand(target)
        raise self.unit.error("this cannot be assigned to", target)

    def store(self, variable: Variable, value: Value, node: Node, name: str | None = None) -> None:
        """An integer that is a function of sizes and counters is remembered, and stored only if need be."""
        value = converted(value, self.number_type(variable.type, node))
        self.bindings.known.pop(variable, None)
        if value.exact is not None:
            self.bindings.known[variable] = value
        if value.exact is None or variable in self.bindings.plan.stored:
            self.emit(self.bindings.cell(variable), value, node, name)

    def _declare(self, node: Node) -> None:
        variable = self.variables.get(node)
        if variable is None or (variable.kind is Kind.STATIC and variable.is_constant):
            return  # a type, a function, or a constant that has been given its value already
        if variable.kind is Kind.STATIC:
            raise self.unit.error(
                f"declare the {node.storage[0]} variable {node.name} before the region", node
            )
        self.element_type(variable.type, node)
        if variable.is_scalar:
            self.bindings.declare_scalar(variable)
            if node.init is not None:
                self.store(variable, self.value(node.init), node)
        elif not any(variable.type.pointers):
            self.declare_array(variable, self.extents(variable))
        elif node.init is None:
            raise self.unit.error(f"the pointer {node.name} must be set where it is declared", node)
        else:
            self._bind_fixed_pointer(variable, self.operand(node.init), node)

    def _bind_fixed_pointer(self, variable: Variable, pointer: Value | Pointer, node: Node) -> None:
        if isinstance(pointer, Pointer):  # its subscripts keep the values that they have now
            indices = (
                each if each.exact is not None else self._saved(each, node) for each in pointer.indices
            )
            pointer = Pointer(pointer.variable, tuple(indices))
        self.bind_pointer(variable, pointer, node)

    def extents(self, variable: Variable) -> list[Expr]:
        self._reject_long_initialiser(variable)
        first = len(list(variable.initialiser)) if isinstance(variable.initialiser, c_ast.InitList) else None
        shape = []
        for axis, node in enumerate(variable.type.extents):
            extent = const(first) if node is None and first and not axis else node and self.extent(node)
            if extent is None:
                reason = f"the extents of {variable.name} must be given, and may depend only on sizes"
                raise self.unit.error(reason, variable.declaration)
            shape.append(extent)
        return shape

    def extent(self, node: Node) -> Expr | None:
        """A declared extent is positive, so it has not wrapped round."""
        exact = self.value(node).exact
        if exact is None or not self.builder.is_of_sizes(exact):
            return None
        return self.builder.affine(exact, self.unit.location(node))

    def declare_array(self, variable: Variable, shape: Sequence[Expr]) -> None:
        node = variable.declaration
        self._reject_long_initialiser(variable)
        array = self.builder.temporary(variable.name, self.element_type(variable.type, node), shape)
        self.bindings.arrays[variable] = array
        if variable.initialiser is None:
            return
        given = dict(self._initial_values(array, variable.initialiser, ()))
        if len(given) < math.prod(extent.value for extent in shape if isinstance(extent, Const)):
            with ExitStack() as stack:
                indices = [
                    stack.enter_context(self.builder.loop(f"{array.name}_{n}", ZERO, extent))
                    for n, extent in enumerate(shape)
                ]
                self.emit(array.at(*indices), values.constant(0, INT), node, f"{array.name}_clear")
        for position, element in given.items():
            self.emit(array.at(*map(const, position)), self.value(element), element, f"{array.name}_init")

    def _reject_long_initialiser(self, variable: Variable) -> None:
        if getattr(variable.initialiser, "value", None) == LONG_INITIALISER:
            reason = f"the initialiser of {variable.name} has more than {limits.MAX_STATEMENTS} elements"
            raise self.unit.error(f"{reason}: move it to file scope", variable.declaration)

    def _initial_values(
        self, array: Array, node: Node, position: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], Node]]:
        if not isinstance(node, c_ast.InitList) or len(position) == array.rank:
            if len(position) < array.rank and not (isinstance(node, c_ast.Constant) and node.value == "0"):
                raise self.unit.error(f"the initialiser of {array.name} needs braces round each row", node)
            if len(position) == array.rank:
                yield position, node
            return
        extent, elements = array.shape[len(position)], list(node)
        if not isinstance(extent, Const) or len(elements) > min(extent.value, limits.MAX_STATEMENTS):
            raise self.unit.error(f"this initialiser is too long for {array.name}", node)
        for number, element in enumerate(elements):
            yield from self._initial_values(array, element, (*position, number))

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
        label, self._label = self._label, None
        self._initialise(loop, counter)
        self._place(target_of(loop.next))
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
            self._label = label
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
                if isinstance(argument, Value) and parameter.is_scalar:
                    self.bindings.declare_scalar(parameter)
                    self.store(parameter, argument, call, f"{parameter.name}_init")
                else:
                    self._bind_fixed_pointer(parameter, argument, call)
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
