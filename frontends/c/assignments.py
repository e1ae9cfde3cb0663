"""Declarations, initialisers and assignments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.c import values
from polyopt.frontends.c.bindings import Bindings, Operand, Pointer
from polyopt.frontends.c.expressions import Expressions
from polyopt.frontends.c.liveness import STEPS, target_of
from polyopt.frontends.c.symbols import Kind, Node, Variable
from polyopt.frontends.c.unit import LONG_INITIALISER, Unit
from polyopt.frontends.c.values import INT, Value, converted
from polyopt.model.expr import ZERO, Const, Expr, Load, const, loads
from polyopt.model.program import Array


class Assignments(Expressions):
    def __init__(self, unit: Unit, bindings: Bindings) -> None:
        super().__init__(unit, bindings)
        self.label: str | None = None  # the name that the next statement takes

    def emit(self, target: Load, value: Value, node: Node, name: str | None = None) -> str:
        if name is None:
            name, self.label = self.label, None
        return self.builder.assign(
            [target], [converted(value, target.dtype).expr], self.unit.location(node), name
        )

    def effect(self, node: Node, is_used: bool = True) -> Operand:
        target = target_of(node)
        is_step = isinstance(node, c_ast.UnaryOp)
        symbol = STEPS[node.op] if is_step else node.op[:-1]
        value = values.constant(1, INT) if is_step else self.value(node.rvalue)
        place = self.place(target)
        old = None
        if symbol:
            old = Value(place) if isinstance(place, Load) else self.bindings.read(place)
            if is_used and node.op.startswith("p") and old.exact is None:
                old = self.saved(old, node)
            value = self.number(symbol, old, value, node)
        if isinstance(place, Variable):
            self.store(place, value, node)
        else:
            if is_used and loads(*place.indices):  # the store may change its own subscript
                value = self.saved(converted(value, place.dtype), node)
            self.emit(place, value, node)
        if old is not None and node.op.startswith("p"):
            return old
        if isinstance(place, Load):
            return value if loads(*place.indices) else Value(place)
        return self.bindings.read(place) if is_used else value

    def saved(self, value: Value, node: Node) -> Value:
        cell = self.builder.temporary("saved", value.dtype, is_users=False).at()
        self.emit(cell, value, node, cell.array)
        return Value(cell)

    def place(self, target: Node) -> Variable | Load:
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

    def declare(self, node: Node) -> None:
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

    def _bind_fixed_pointer(self, variable: Variable, pointer: Operand, node: Node) -> None:
        if isinstance(pointer, Pointer):  # its subscripts keep the values that they have now
            indices = (each if each.exact is not None else self.saved(each, node) for each in pointer.indices)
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

    def pass_argument(self, parameter: Variable, argument: Operand, call: Node) -> None:
        """Give a parameter of a function that is inlined as statements its value."""
        if isinstance(argument, Value) and parameter.is_scalar:
            self.bindings.declare_scalar(parameter)
            self.store(parameter, argument, call, f"{parameter.name}_init")
        else:
            self._bind_fixed_pointer(parameter, argument, call)
