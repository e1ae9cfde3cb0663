"""Names, subscripts and pointers: the expressions that say where a value is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from pycparser import c_ast

from polyopt.frontends.c import library, values
from polyopt.frontends.c.bindings import Bindings, Operand, Pointer
from polyopt.frontends.c.liveness import Liveness
from polyopt.frontends.c.symbols import CType, Node, Variable
from polyopt.frontends.c.unit import Unit
from polyopt.frontends.c.values import Value, converted
from polyopt.frontends.delinearize import Use, column_in_range, split
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import TRUE, ZERO, Expr, Load, all_of, any_of, cast, negation
from polyopt.model.linear import linear

_START = values.constant(0, INDEX)


def is_about_memory(node: Node) -> bool:
    if isinstance(node, c_ast.UnaryOp):
        return node.op in ("*", "&", "sizeof")
    return isinstance(node, c_ast.ID | c_ast.ArrayRef | c_ast.StructRef | c_ast.CompoundLiteral)


class Places(ABC):
    """Lowers what is not a number. A subclass lowers arithmetic."""

    def __init__(self, unit: Unit, bindings: Bindings) -> None:
        self.unit = unit
        self.bindings = bindings
        self.builder = bindings.builder
        self.flow = Liveness(unit)
        self.variables = unit.symbols.variables

    @abstractmethod
    def operand(self, node: Node) -> Operand: ...

    @abstractmethod
    def number(self, symbol: str, left: Value, right: Value, node: Node) -> Value: ...

    @abstractmethod
    def only_if(self, condition: Expr) -> AbstractContextManager[None]: ...

    def value(self, node: Node) -> Value:
        return self.as_number(self.operand(node), node)

    def as_number(self, operand: Operand, node: Node) -> Value:
        if isinstance(operand, Pointer):
            raise self.unit.error(f"{operand.variable.name} is used as a pointer here, not as a number", node)
        return operand

    def as_type(self, operand: Operand, ctype: CType, node: Node) -> Operand:
        """A cast, or the conversion of a function's result."""
        return converted(self.as_number(operand, node), self.number_type(ctype, node))

    def chosen(self, condition: Expr, then: Operand, otherwise: Operand, node: Node) -> Operand:
        then, otherwise = self.as_number(then, node), self.as_number(otherwise, node)
        return values.chosen(condition, then, otherwise, self.builder.is_affine(condition))

    def comparable(self, left: Operand, right: Operand, node: Node) -> tuple[Value, Value]:
        """Two numbers that compare as the operands do."""
        return self.as_number(left, node), self.as_number(right, node)

    def tested(self, operand: Operand, node: Node) -> Value:
        """A number that is zero if the operand is."""
        return self.as_number(operand, node)

    def memory_operand(self, node: Node) -> Operand:
        match node:
            case c_ast.ID():
                return self._name(node)
            case c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                return self._dereferenced(self.address(node), node)
            case c_ast.UnaryOp(op="&") if isinstance(node.expr, c_ast.ArrayRef):
                return self.address(node.expr)
            case c_ast.UnaryOp(op="sizeof"):
                return self._size_of(node.expr)
            case c_ast.UnaryOp():
                raise self.unit.error(f"the operator {node.op} is not supported here", node)
            case c_ast.StructRef():
                reason = "a member of a struct is not supported: copy it to a variable before the region"
                raise self.unit.error(reason, node)
        raise self.unit.error("this kind of expression is not supported here", node)

    def number_type(self, ctype: CType, node: Node) -> DType:
        if ctype.rank:
            raise self.unit.error("a pointer is not supported here", node)
        return self.element_type(ctype, node)

    def element_type(self, ctype: CType, node: Node) -> DType:
        if ctype.dtype is None:
            raise self.unit.error(
                f"the type {ctype.description} is not supported{self.unit.header_hint()}", node
            )
        if "volatile" in ctype.qualifiers:
            raise self.unit.error("accesses to volatile data cannot be reordered", node)
        return ctype.dtype

    def variable(self, node: Node) -> Variable:
        if node not in self.variables:
            unknown = self.unit.error(f"{node.name} is not declared{self.unit.header_hint()}", node)
            raise self.unit.failures.get(node.name, unknown)
        variable = self.variables[node]
        self.element_type(variable.type, node)
        return variable

    def _name(self, node: Node) -> Operand:
        is_own = node in self.variables or self.unit.symbols.is_type(node.name)
        if not is_own and node.name in library.CONSTANTS:
            return library.constants(self.unit.source.char)[node.name]
        variable, bindings = self.variable(node), self.bindings
        if not any(
            variable in each
            for each in (bindings.known, bindings.arrays, bindings.pointers, bindings.assignable)
        ):
            raise self.unit.error(f"{node.name} has no value here", node)
        if variable.is_scalar:
            return bindings.read(variable)
        return bindings.pointers.get(variable) or Pointer(variable, (_START,))

    def _size_of(self, operand: Node) -> Value:
        if isinstance(operand, c_ast.Typename):
            dtype = self.number_type(self.unit.symbols.types[operand], operand)
        else:
            with self.only_if(TRUE):
                dtype = self.value(operand).dtype
        return values.constant(dtype.itemsize, DType.UINT64)

    def binary(self, symbol: str, left: Operand, right: Operand, node: Node) -> Operand:
        if isinstance(left, Value) and isinstance(right, Value):
            return self.number(symbol, left, right, node)
        if symbol == "+" and isinstance(left, Value):
            left, right = right, left
        if symbol not in ("+", "-") or not isinstance(left, Pointer) or not isinstance(right, Value):
            raise self.unit.error("only an integer may be added to or subtracted from a pointer", node)
        offset, last = self._offset(right, node), left.indices[-1]
        moved = offset if last is _START and symbol == "+" else values.arithmetic(symbol, last, offset)
        return Pointer(left.variable, (*left.indices[:-1], moved))

    def _offset(self, value: Value, node: Node) -> Value:
        if value.dtype.is_float:
            raise self.unit.error("a subscript must be an integer", node)
        value = values.promoted(value)
        if value.exact is not None and value.dtype is DType.UINT32:
            form = linear(value.exact)
            # Wrapped round, a subscript with small constants would be past the end of any array under 2 GiB.
            value = replace(value, wraps=value.wraps and abs(form.constant) >= 2**24)
        offset = converted(value, INDEX)
        return replace(offset, wraps=False)

    def address(self, node: Node) -> Pointer:
        """Where `a[i]` or `*p` is."""
        if isinstance(node, c_ast.ArrayRef):
            pointer = self.binary("+", self.operand(node.name), self.operand(node.subscript), node)
        else:
            pointer = self.operand(node.expr)
        if not isinstance(pointer, Pointer):
            raise self.unit.error("this is neither an array nor a pointer", node)
        return pointer

    def _dereferenced(self, pointer: Pointer, node: Node) -> Operand:
        if len(pointer.indices) < pointer.variable.type.rank:
            return Pointer(pointer.variable, (*pointer.indices, _START))
        return Value(self.element(pointer, node))

    def element(self, pointer: Pointer, node: Node) -> Load:
        variable = pointer.variable
        if len(pointer.indices) < variable.type.rank:
            raise self.unit.error(f"{variable.name} needs {variable.type.rank} subscripts", node)
        array = self.bindings.arrays[variable]
        exact = [self._exact_subscript(index) for index in pointer.indices]
        indices = [
            found or cast(index.expr, INDEX) for found, index in zip(exact, pointer.indices, strict=True)
        ]
        if variable.type.rank == 1:
            use = Use(indices[0], self.builder.region) if exact[0] else None
            self.bindings.flat_uses.setdefault(variable, []).append(use)
        if variable in self.bindings.plan.row_lengths:
            indices = self._rows_and_columns(
                indices[0], self.bindings.plan.row_lengths[variable], array.shape
            )
        return self.builder.element(array, indices, self.unit.location(node))

    def _exact_subscript(self, index: Value) -> Expr | None:
        if index.exact is None or self.establishes(index.needs):
            return index.exact
        return None

    def _rows_and_columns(self, index: Expr, lengths: Sequence[Expr], shape: Sequence[Expr]) -> list[Expr]:
        if self.builder.is_discarding:  # symbols stand for the counters, and the element does not matter
            return [index, *[ZERO] * len(lengths)]
        columns: list[Expr] = []
        for length, extent in zip(reversed(lengths), reversed(shape), strict=False):
            parts = split(Use(index, self.builder.region), length)
            assert parts is not None
            index, column = parts
            self.builder.assume_throughout(column_in_range(column, extent))
            columns.insert(0, column)
        return [index, *columns]

    def proves(self, needs: Sequence[Expr]) -> bool:
        """Whether conditions hold here, given the ranges of the variables' types."""
        if not needs:
            return True
        names = {*all_of(*needs).variables, *self.bindings.facts.keys() & self.builder.sizes}
        facts = all_of(*(fact for name in sorted(names) for fact in self.bindings.facts.get(name, ())))
        return self.builder.holds(any_of(negation(facts), all_of(*needs)))

    def establishes(self, needs: Sequence[Expr]) -> bool:
        """That a size fits in 32 bits, as `int last = n - 1` needs, is left for each call to test."""
        unproved = [need for need in needs if not self.proves([need])]
        is_likely = all(
            self.builder.is_affine(need)
            and not self.builder.is_dynamic(need)
            and values.is_about_huge_sizes(need)
            for need in unproved
        )
        if unproved and not (is_likely and self.bindings.plan.assumes):
            return False
        for need in unproved:
            self.builder.assume(need)
        return True

    def let(self, variable: Variable, value: Operand, node: Node) -> None:
        """Nothing is stored while an expression is evaluated, so a name can stand for any value."""
        if isinstance(value, Pointer) or not variable.is_scalar:
            self.bind_pointer(variable, value, node)
        else:
            self.bindings.known[variable] = converted(value, self.number_type(variable.type, node))

    def bind_pointer(self, variable: Variable, pointer: Operand, node: Node) -> None:
        fits = isinstance(pointer, Pointer) and (variable.type.dtype, variable.type.rank) == (
            pointer.variable.type.dtype,
            pointer.variable.type.rank - len(pointer.indices) + 1,
        )
        if not isinstance(pointer, Pointer) or not fits:
            raise self.unit.error(f"{variable.name} is given a value of another type", node)
        self.bindings.pointers[variable] = pointer
