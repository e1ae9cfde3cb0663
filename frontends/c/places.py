"""Names, subscripts and members: the expressions that say where a value is."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pycparser import c_ast

from polyopt.frontends.c import derived, library, values
from polyopt.frontends.c.derived import Allocated, Field, Nowhere, shown
from polyopt.frontends.c.offsets import widened
from polyopt.frontends.c.operands import (
    START,
    Address,
    Choice,
    Object,
    Operand,
    Place,
    Pointer,
    Record,
    is_zero,
)
from polyopt.frontends.c.pointers import Pointers, each_of, not_null
from polyopt.frontends.c.symbols import CType, Member, Node, Variable
from polyopt.frontends.c.values import Value, converted
from polyopt.frontends.delinearize import Use, column_in_range, split
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import FALSE, ONE, ZERO, Expr, Load, Op, Raising, cast, loads, op
from polyopt.model.program import Role

MOST_ITEMS = 256  # numbers in an array that is copied with the struct that holds it
_MOST_AIMS = 12
_NULLS = ("NULL", "nullptr")


def is_about_memory(node: Node) -> bool:
    if isinstance(node, c_ast.UnaryOp):
        return node.op in ("*", "&", "sizeof")
    return isinstance(node, c_ast.ID | c_ast.ArrayRef | c_ast.StructRef | c_ast.CompoundLiteral)


class Places(Pointers):
    """Lowers what is not a number. A subclass lowers arithmetic."""

    @abstractmethod
    def initial(self, ctype: CType, node: Node) -> Operand:
        """The value that an initialiser gives."""

    @abstractmethod
    def literal(self, node: Node) -> Object:
        """A compound literal, in memory."""

    def memory_operand(self, node: Node) -> Operand:
        match node:
            case c_ast.ID() if node not in self.variables and not self.unit.symbols.is_type(node.name):
                if node.name in library.CONSTANTS:
                    return library.constants(self.unit.source.char)[node.name]
                if node.name in _NULLS:
                    return self.null(CType(None, "void", (None,), (True,)), node)
            case c_ast.UnaryOp(op="sizeof"):
                return converted(self._size_of(node.expr), DType.UINT64)
            case c_ast.UnaryOp(op="&"):
                return self._address_of(node.expr)
            case c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                return self._dereferenced(self.address(node), node)
            case c_ast.StructRef(type=".") if not _is_lvalue(node.name):
                return self._item(self.operand(node.name), node)
            case c_ast.CompoundLiteral() if not (ctype := self.unit.symbols.types[node.type]).rank:
                return self.initial(ctype, node.init)
        return self.load(self.place(node), node)

    def variable(self, node: Node) -> Variable:
        if node not in self.variables:
            unknown = self.unit.error(f"{node.name} is not declared{self.unit.header_hint()}", node)
            raise self.unit.failures.get(node.name, unknown)
        variable = self.variables[node]
        self.check_supported(variable.type, node)
        return variable

    def place(self, node: Node) -> Place:
        """The object that an lvalue names."""
        match node:
            case c_ast.ID():
                return Object(self.variable(node))
            case c_ast.ArrayRef() | c_ast.UnaryOp(op="*"):
                return each_of(not_null(self.address(node)), lambda pointer: self._target(pointer, node))
            case c_ast.StructRef():
                if node.type == ".":
                    whole = self.place(node.name)
                else:
                    address = not_null(self.as_address(self.operand(node.name), node))
                    whole = each_of(address, lambda pointer: self._target(pointer, node))
                if isinstance(whole, Object):
                    return self._named_member(whole, node)
                return Choice(
                    whole.number, {n: self._named_member(o, node, False) for n, o in whole.options.items()}
                )
            case c_ast.CompoundLiteral():
                return self.literal(node)
        self.operand(node)
        raise self.unit.error("this value is not in memory: put it in a variable first", node)

    def address(self, node: Node) -> Address:
        """Where `a[i]` or `*p` is."""
        if isinstance(node, c_ast.ArrayRef):
            return self.as_address(
                self.binary("+", self.operand(node.name), self.operand(node.subscript), node), node
            )
        return self.as_address(self.operand(node.expr), node)

    def _address_of(self, node: Node) -> Operand:
        if isinstance(node, c_ast.ArrayRef) or (isinstance(node, c_ast.UnaryOp) and node.op == "*"):
            return self.address(node)

        def single(whole: Object) -> Pointer:
            return Pointer(whole.variable, (*whole.indices, START), is_single=True)

        place = self.place(node)
        return single(place) if isinstance(place, Object) else self.picked(place, single, node)

    def _target(self, pointer: Pointer, node: Node) -> Object:
        if pointer.rows or pointer.is_void:
            raise self.unit.error("this is not a single number, pointer or struct", node)
        return pointer.target

    def _dereferenced(self, address: Address, node: Node) -> Operand:
        if isinstance(address := not_null(address), Choice):
            return self.picked(address, lambda pointer: self._dereferenced(pointer, node), node)
        if address.rows:
            return replace(address, rows=address.rows[1:])
        return self.load(self._target(address, node), node)

    # Members

    def _route(self, ctype: CType, node: Node) -> list[Member]:
        self.check_supported(ctype, node)
        if ctype.rank or not ctype.struct:
            raise self.unit.error(f"this has no member {node.field.name}: it is not a struct", node)
        if not (route := ctype.struct.route_to(node.field.name)):
            problem = f"has no member {node.field.name}" if ctype.struct.definition else "is not defined"
            raise self.unit.error(
                f"{ctype.struct.name or 'the struct'} {problem}{self.unit.header_hint()}", node
            )
        for member in route:
            self.check_supported(member.type, node)
        if route[-1].is_bit_field:
            raise self.unit.error(f"the bit-field {node.field.name} is not supported", node)
        return route

    def _named_member(self, whole: Object, node: Node, is_certain: bool = True) -> Object:
        for member in self._route(whole.type, node):
            whole = self.member(whole, member, node, is_certain)
        return whole

    def _item(self, record: Operand, node: Node) -> Operand:
        """A member of a struct that is not in memory, as one that a function returns is not."""
        for member in self._route(record.type if isinstance(record, Record) else CType(INDEX), node):
            assert isinstance(record, Record) and record.type.struct
            record = record.items[record.type.struct.members.index(member)]
        return record

    def member(self, whole: Object, member: Member, node: Node, is_certain: bool = True) -> Object:
        """A pointer is taken to point to one struct, until another is seen."""
        holder, plan = whole.variable, self.bindings.plan
        if sum(isinstance(each, Field) for each in derived.lineage(holder)) > _MOST_AIMS:
            raise self.unit.error("a linked structure is not supported: keep its nodes in an array", node)
        follows = holder.type.pointers[-1:] == (True,) and (
            not isinstance(holder, Field) or holder.member.type.rank > 0
        )
        if follows and not is_zero(whole.indices[-1]):
            plan.note(plan.indexed, holder)
        follows &= holder not in plan.indexed
        if follows and holder.type.rank == 1:
            certain = self.bindings.followed.setdefault(holder, [])
            certain += [self.builder.region.points.params()] * (
                is_certain and not self.builder.depends_on_data
            )
        return Object(
            derived.field(holder, member, follows), whole.indices[:-1] if follows else whole.indices
        )

    def items(self, whole: Object, node: Node) -> Iterator[tuple[int, Object | Member]]:
        """The parts of a struct, or of an array in one. A member that is not copied stands for itself."""
        ctype = whole.type
        if ctype.rank:
            for position in range(self.length(ctype, node)):
                yield position, Object(whole.variable, (*whole.indices, values.constant(position, INDEX)))
            return
        assert ctype.struct
        if not ctype.struct.definition:
            raise self.unit.error(f"{ctype.struct.name} is not defined{self.unit.header_hint()}", node)
        for position, member in enumerate(ctype.struct.members):
            yield position, self.member(whole, member, node) if self.is_copied(member) else member

    def is_copied(self, member: Member) -> bool:
        """Whether the value of a struct includes it."""
        ctype = member.type
        is_known = (
            ctype.dtype or (ctype.struct and not ctype.struct.is_union) or (ctype.is_void and ctype.rank)
        )
        if is_array(ctype) and (
            any(ctype.pointers) or not 0 < math.prod(self.layouts.extents(ctype)) <= MOST_ITEMS
        ):
            return False
        return bool(is_known) and not member.is_bit_field and "volatile" not in ctype.qualifiers

    def length(self, ctype: CType, node: Node) -> int:
        count = self.unit.symbols.integer(ctype.extents[0])
        if count is None or count > MOST_ITEMS:
            raise self.unit.error(f"this array needs a constant extent of at most {MOST_ITEMS}", node)
        return count

    # Loads

    def read(self, variable: Variable, node: Node) -> Operand:
        return self.load(Object(variable), node)

    def load(self, place: Place, node: Node) -> Operand:
        """Its value. That of an array is the address of its first element."""
        if isinstance(place, Choice):
            return self.picked(place, lambda each: self.load(each, node), node)
        variable, ctype = place.variable, place.type
        if ctype.struct and not ctype.rank:
            return self._record(place, node)
        if place.indices or not variable.cell_type:
            return (
                Pointer(variable, (*place.indices, START)) if ctype.rank else Value(self.cell_of(place, node))
            )
        if self._is_stray(variable, node):
            return (
                self.null(ctype, node) if ctype.rank else values.constant(0, self.element_type(ctype, node))
            )
        self.request(variable, node)
        return self.held_by(variable, node) if variable.is_pointer else self.bindings.read(variable)

    def _record(self, whole: Object, node: Node) -> Record:
        parts = ((n, each) for n, each in self.items(whole, node) if isinstance(each, Object))
        return Record(
            whole.type,
            {
                n: self._record(each, node) if is_array(each.type) else self.load(each, node)
                for n, each in parts
            },
        )

    def _is_stray(self, variable: Variable, node: Node) -> bool:
        """Whether it is behind a null pointer. A later pass may find that the pointer has been set."""
        if not any(isinstance(each, Nowhere) for each in derived.lineage(variable)):
            return False
        if not self.builder.region.points.is_empty():
            self.bindings.strays.append(node)
        return True

    def element(self, pointer: Pointer, node: Node) -> Load:
        return self.cell_of(self._target(pointer, node), node)

    def cell_of(self, place: Object, node: Node) -> Load:
        """An element of an array."""
        variable, bindings = place.variable, self.bindings
        if place.type.rank:
            raise self.unit.error(f"{shown(variable)} needs {variable.type.rank} subscripts", node)
        dtype = self.element_type(variable.type, node)
        if self._is_stray(variable, node):
            return self.builder.temporary("nowhere", dtype, (ONE,), is_users=False).at(ZERO)
        if not place.indices:
            raise self.unit.error(f"{shown(variable)} is not an array", node)
        self.request(variable, node)
        array, carrier = bindings.arrays[variable], derived.carrier(variable)
        exact = [self._exact_subscript(index) for index in place.indices]
        indices = [
            found or cast(index.expr, INDEX) for found, index in zip(exact, place.indices, strict=True)
        ]
        if carrier.type.rank == 1 and (array.role is Role.ARGUMENT or isinstance(variable, Allocated)):
            use = Use(indices[0], self.builder.region) if exact[0] and len(exact) == 1 else None
            bindings.flat_uses.setdefault(carrier, []).append(use)
        if array.flat or array.rank > len(indices):
            indices = self._rows_and_columns(indices[0], bindings.plan.row_lengths[carrier], array.shape)
        return self.builder.element(array, [*map(_as_rotation, indices)], self.unit.location(node))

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

    # Giving variables their values

    def settings(self, pointer: Variable, address: Address, node: Node) -> dict[Variable, Value]:
        """The values of a pointer variable and of its parts, for it to hold an address."""
        bindings, plan, choice = self.bindings, self.bindings.plan, self.numbered(address)
        for number in choice.options.keys() - bindings.aims[pointer]:
            bindings.aims[pointer].add(number)
            if pointer in bindings.guessed and (pointer, number) not in plan.late_aims:
                plan.late_aims.add((pointer, number))
                plan.revision += 1
        if len(bindings.aims[pointer]) > _MOST_AIMS:
            reason = f"{shown(pointer)} follows a linked structure, or points into too many arrays"
            raise self.unit.error(f"{reason}: keep the nodes in an array, and use subscripts", node)
        which, *rows = derived.parts(pointer)
        found = {which: choice.number}
        real = {number: each for number, each in choice.options.items() if number}
        depth = max((len(each.indices) for each in real.values()), default=1)
        if depth > len(rows) + 1:
            raise self.unit.error(f"{shown(pointer)} points into an array with too many axes", node)
        for axis, part in *enumerate(rows[: depth - 1]), (-1, pointer):
            having = {n: each.indices[axis] for n, each in real.items() if axis < len(each.indices) - 1}
            picked = (
                self.picked(Choice(choice.number, having), lambda index: index, node) if having else START
            )
            is_shared = having and all(
                values.are_equal(each, having[min(having)]) for each in having.values()
            )
            found[part] = having[min(having)] if is_shared else self.as_number(picked, node)
        if lengths := next((each.rows for each in real.values() if each.rows), None):
            bindings.rows[pointer] = lengths
        self.note_offset(pointer, found[pointer])
        return found

    def note_offset(self, pointer: Variable, offset: Value) -> None:
        if not is_zero(offset):
            plan = self.bindings.plan
            plan.revision += plan.displaced.get(pointer) is False
            plan.displaced[pointer] = True

    def begin_pointer(self, pointer: Variable) -> None:
        bindings = self.bindings
        bindings.aims[pointer] = {number for each, number in bindings.plan.late_aims if each is pointer}
        bindings.guessed.discard(pointer)

    def let(self, variable: Variable, operand: Operand, node: Node) -> None:
        """Nothing is stored while an expression is evaluated, so a name can stand for any value."""
        operand = self.as_type(operand, variable.type, node)
        if isinstance(operand, Record):
            for position, each in self.items(Object(variable), node):
                if isinstance(each, Object) and position in operand.items:
                    self.let(each.variable, operand.items[position], node)
        elif isinstance(operand, Value):
            self.bindings.known[variable] = operand
        else:
            self.begin_pointer(variable)
            self.bindings.known |= self.settings(variable, operand, node)

    # sizeof

    def static_type(self, node: Node) -> CType | None:
        """That of an expression, where declarations alone give it."""
        symbols = self.unit.symbols
        match node:
            case c_ast.ID() if node in self.variables:
                return self.variables[node].type
            case c_ast.Typename():
                return symbols.types[node]
            case c_ast.Cast(to_type=name) | c_ast.CompoundLiteral(type=name):
                return symbols.types[name]
            case c_ast.ArrayRef(name=inner) | c_ast.UnaryOp(op="*", expr=inner):
                return outer.subscripted() if (outer := self.static_type(inner)) and outer.rank else None
            case c_ast.StructRef() if (outer := self.static_type(node.name)) and outer.struct:
                return next(
                    (member.type for member in reversed(outer.struct.route_to(node.field.name))), None
                )
            case c_ast.FuncCall(name=c_ast.ID(name=name)) if name in self.unit.definitions:
                return symbols.types[self.unit.function(name)]
            case c_ast.UnaryOp(op="p++" | "p--" | "++" | "--", expr=inner):
                return self.static_type(inner)
            case c_ast.TernaryOp() | c_ast.BinaryOp(op="+"):
                inner = self.static_type(node.iftrue if isinstance(node, c_ast.TernaryOp) else node.left)
                if inner and inner.rank:
                    return replace(inner, pointers=(True, *inner.pointers[1:]))
                return inner if inner and inner.struct else None
        return None

    def _size_of(self, node: Node) -> Value:
        if (ctype := self.static_type(node)) is None:
            with self.only_if(FALSE):
                operand = self.operand(node)
            is_address = isinstance(operand, Pointer | Choice)
            return values.constant(
                INDEX.itemsize if is_address else self.as_number(operand, node).dtype.itemsize, INDEX
            )
        rank = [*ctype.pointers, True].index(True)
        size = values.constant(
            INDEX.itemsize if rank < ctype.rank else self.element_bytes(ctype, node), INDEX
        )
        for extent in self._extents(node, ctype, rank):
            size = values.arithmetic("*", size, extent)
        return size

    def _extents(self, node: Node, ctype: CType, rank: int) -> list[Value]:
        """An array has the extents that it was made with, whatever its declaration would give now."""
        inner, skipped = node, 0
        while isinstance(inner, c_ast.ArrayRef | c_ast.UnaryOp):
            inner, skipped = inner.name if isinstance(inner, c_ast.ArrayRef) else inner.expr, skipped + 1
        variable = self.variables.get(inner)
        memory = variable and (derived.pointee(variable) if variable.is_pointer else variable)
        if memory and (array := self.bindings.arrays.get(memory)) and not array.flat:
            return [values.of_index(extent, INDEX) for extent in array.shape[skipped : skipped + rank]]
        found = []
        for axis, extent in enumerate(ctype.extents[:rank]):
            given = variable and variable.initialiser
            if extent is None and not axis + skipped and isinstance(given, c_ast.InitList):
                found.append(values.constant(len(list(given)), INDEX))
            elif extent is None or (
                variable and variable in self.bindings.outside and self.bindings.is_embedded
            ):
                raise self.unit.error(
                    "the size of this array is not known here: put it in a variable first", node
                )
            else:
                found.append(widened(self.value(extent)))
        return found


def is_array(ctype: CType) -> bool:
    return bool(ctype.rank) and not ctype.is_pointer


def _is_lvalue(node: Node) -> bool:
    if isinstance(node, c_ast.StructRef) and node.type == ".":
        return _is_lvalue(node.name)
    return is_about_memory(node) and not isinstance(node, c_ast.CompoundLiteral)


def _as_rotation(subscript: Expr) -> Expr:
    """In `(x + shift[q]) % n`, C's sum does not wrap round. So different `x` give different elements."""
    match subscript:
        case Op("mod", (Op("add" | "sub" as name, terms), period)) if subscript.dtype is INDEX and loads(
            *terms
        ):
            return op("mod", Raising(name, terms, INDEX), period)
    return subscript
