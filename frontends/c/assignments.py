"""Declarations and assignments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from pycparser import c_ast

from polyopt import limits
from polyopt.frontends.c import derived, values
from polyopt.frontends.c.bindings import Bindings
from polyopt.frontends.c.derived import Field, shown
from polyopt.frontends.c.expressions import Expressions
from polyopt.frontends.c.initialisers import initial_value
from polyopt.frontends.c.liveness import STEPS, is_step, target_of
from polyopt.frontends.c.operands import Choice, Object, Operand, Place, Pointer, Record
from polyopt.frontends.c.places import is_array
from polyopt.frontends.c.pointers import each_of, is_taken
from polyopt.frontends.c.symbols import CType, Kind, Member, Node, Variable, descendants
from polyopt.frontends.c.unit import LONG_INITIALISER, Unit
from polyopt.frontends.c.values import INT, Value, converted
from polyopt.model.expr import ZERO, Const, Expr, Load, Select, const, loads, negation, rewrite
from polyopt.model.program import Array, Role

Setting = tuple[Variable | Load, Value]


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
        is_unary = isinstance(node, c_ast.UnaryOp)
        symbol = STEPS[node.op] if is_unary else node.op[:-1]
        operand = values.constant(1, INT) if is_unary else self.operand(node.rvalue)
        place = self.place(target)
        old = None
        if symbol:
            old = self.load(place, target)
            if is_used and node.op.startswith("p"):
                old = self.kept(old, node)
            operand = self.binary(symbol, old, operand, node)
        objects = list(place.options.values()) if isinstance(place, Choice) else [place]
        operand = self.as_type(operand, objects[0].type, node)
        # The store may change its own subscript.
        may_move = is_used and any(loads(index.expr) for each in objects for index in each.indices)
        operand = self.kept(operand, node) if may_move else operand
        if not isinstance(target, c_ast.ID):
            self._note_indirect(place, node)
        self.assign(place, operand, node, only_offset=isinstance(target, c_ast.ID) and is_step(node))
        if old is not None and node.op.startswith("p"):
            return old
        return self.load(place, target) if is_used and not may_move else operand

    def saved(self, value: Value, node: Node) -> Value:
        cell = self.builder.temporary("saved", value.dtype, is_users=False).at()
        self.emit(cell, value, node, cell.array)
        return Value(cell)

    def kept(self, operand: Operand, node: Node) -> Operand:
        """With the value that it has now, whatever is stored later."""

        def number(value: Value) -> Value:
            return self.saved(value, node) if value.exact is None else value

        def pointer(old: Pointer) -> Pointer:
            return replace(old, indices=tuple(map(number, old.indices)))

        if isinstance(operand, Record):
            return Record(operand.type, {n: self.kept(each, node) for n, each in operand.items.items()})
        if isinstance(operand, Choice):
            operand = Choice(number(operand.number), operand.options)
        return number(operand) if isinstance(operand, Value) else each_of(operand, pointer)

    def _note_indirect(self, place: Place, node: Node) -> None:
        """Loops see only assignments by name, so the value of what any other changes is never remembered."""
        plan = self.bindings.plan
        for each in place.options.values() if isinstance(place, Choice) else [place]:
            if each.variable.cell_type and not each.indices:
                plan.note(plan.indirect, each.variable)
            elif each.type.struct and not each.type.rank:
                for _, item in self.items(each, node):
                    if isinstance(item, Object):
                        self._note_indirect(item, node)

    def assign(self, place: Place, operand: Operand, node: Node, only_offset: bool = False) -> None:
        if isinstance(place, Choice):
            for number, option in place.options.items():
                with self.builder.condition(is_taken(place, number), self.unit.location(node)):
                    outcomes = {is_taken(place, each): each == number for each in place.options}
                    self.assign(option, self._here(operand, outcomes), node)
            return
        variable = place.variable
        if isinstance(operand, Record):
            self._note_indirect(place, node)
            place = Object(
                variable, tuple(self.saved(i, node) if loads(i.expr) else i for i in place.indices)
            )
        elif not place.indices and not isinstance(variable, Field):
            is_const = (
                variable.is_scalar and "const" in variable.type.qualifiers and variable.declaration.type
            )
            is_pending = variable in self.bindings.plan.indirect and self.bindings.plan.is_revised
            if not is_pending and (variable not in self.bindings.assignable or is_const):
                raise self.unit.error(f"{variable.name} cannot be assigned here", target_of(node) or node)
        settings = list(self._settings(place, operand, node))
        self._store_all([each for each in settings if not only_offset or each[0] is variable], node)

    def _here(self, operand: Operand, outcomes: dict[Expr, bool]) -> Operand:
        """Without the choices that the branches round here have made."""

        def rule(node: Expr) -> Expr:
            if isinstance(node, Select) and node.condition in outcomes:
                return node.then if outcomes[node.condition] else node.otherwise
            if isinstance(node, Select) and self.builder.is_affine(node.condition):
                if self.builder.holds(node.condition):
                    return node.then
                return node.otherwise if self.builder.holds(negation(node.condition)) else node
            return node

        return replace(operand, expr=rewrite(operand.expr, rule)) if isinstance(operand, Value) else operand

    def _settings(self, place: Object, operand: Operand, node: Node) -> Iterator[Setting]:
        """The numbers that are stored for it."""
        variable = place.variable
        if isinstance(operand, Record):
            is_own = variable.root not in self.bindings.outside
            for position, item in self.items(place, node):
                if isinstance(item, Object) and position in operand.items:
                    yield from self._settings(item, operand.items[position], node)
                elif not is_own or (isinstance(item, Member) and is_array(item.type) and item.type.dtype):
                    name = (
                        item.variable.name if isinstance(item, Object) else item.name or "a nameless member"
                    )
                    reason = f"this struct cannot be copied, because of {name}"
                    raise self.unit.error(f"{reason}: assign the other members one by one", node)
        elif isinstance(operand, Value):
            if place.indices:
                yield self.cell_of(place, node), operand
            else:
                self.request(variable, node)
                yield variable, operand
        elif place.indices or not variable.is_pointer:
            reason = (
                f"a pointer cannot be stored in {shown(variable)}: keep the numbers of its rows in an array"
            )
            raise self.unit.error(reason, node)
        else:
            self.request(variable, node)
            yield from self.settings(variable, operand, node).items()

    def _store_all(self, settings: list[Setting], node: Node, name: str | None = None) -> None:
        """All at once: what a later one reads is saved, if an earlier one may change it."""
        arrays, written, ready = self.builder.arrays, set[str](), []
        for target, value in settings:
            ready.append((target, self._before(written, value, node)))
            cell = (
                self.bindings.existing_cell(target) if isinstance(target, Variable) else arrays[target.array]
            )
            written.update([cell.name] if cell else [])
        for target, value in ready:
            if isinstance(target, Load):
                self.emit(target, value, node, name)
            else:
                owner = derived.owner_of(target)
                self.store(target, value, node, name or (f"{target.name}_set" if owner.is_pointer else None))

    def _before(self, written: set[str], value: Value, node: Node) -> Value:
        arrays, read = self.builder.arrays, {each.array for each in loads(value.expr)}
        owners = [
            {arrays[n].record or n for n in names if arrays[n].role is Role.ARGUMENT}
            for names in (written, read)
        ]
        may_overlap = all(owners) and len(owners[0] | owners[1]) > 1
        self.bindings.copies_in_place |= may_overlap
        is_changed = written & read or (may_overlap and not self.bindings.plan.assumes)
        return self.saved(value, node) if is_changed else value

    def store(self, variable: Variable, value: Value, node: Node, name: str | None = None) -> None:
        """An integer that is a function of sizes and counters is remembered, and stored only if need be."""
        bindings = self.bindings
        value = converted(value, variable.cell_type or self.number_type(variable.type, node))
        value = Value(value.expr) if derived.owner_of(variable) in bindings.plan.indirect else value
        bindings.known.pop(variable, None)
        if value.exact is not None:
            bindings.known[variable] = value
        if value.exact is None or variable in bindings.plan.stored:
            self.emit(bindings.cell(variable), value, node, name)

    # Declarations

    def begin(self, variable: Variable, name: str = "", shape: Sequence[Expr] = ()) -> None:
        """Begin a new lifetime of a variable of the region's own. An array has this shape."""
        bindings, ctype, node = self.bindings, variable.type, variable.declaration
        if variable.cell_type:
            for each in variable, *derived.parts(variable):
                bindings.declare_scalar(each, name if each is variable else "")
            if variable.is_pointer:
                self.begin_pointer(variable)
        elif any(ctype.pointers):
            reason = (
                f"{shown(variable)} is an array of pointers, which the region cannot make: declare it before"
            )
            raise self.unit.error(reason, node)
        elif ctype.struct:
            for member in ctype.struct.members:
                lengths = [self.unit.symbols.integer(each) for each in member.type.extents]
                is_sized = member.type.is_pointer or all(lengths)
                is_numbers = is_sized and member.type.dtype and not any(member.type.pointers)
                is_held = not (shape and any(member.type.pointers))
                if is_held and (self.is_copied(member) or (is_numbers and not member.is_bit_field)):
                    inner = [const(each) for each in lengths if not member.type.is_pointer]
                    self.begin(derived.field(variable, member), shape=(*shape, *inner))
        else:
            dtype, is_users = self.element_type(ctype, node), variable.root is variable
            bindings.arrays[variable] = self.builder.temporary(variable.name, dtype, shape, is_users)

    def initialise(self, variable: Variable, operand: Operand, node: Node, name: str | None = None) -> None:
        operand = self.as_type(operand, variable.type, node)
        self._store_all(list(self._settings(Object(variable), operand, node)), node, name)

    def pass_argument(self, parameter: Variable, argument: Operand, call: Node) -> None:
        """Give a parameter of a function that is inlined as statements its value."""
        self.begin(parameter)
        self.initialise(parameter, argument, call, f"{parameter.name}_init")

    def initial(self, ctype: CType, node: Node) -> Operand:
        return initial_value(self, ctype, node)

    def literal(self, node: Node) -> Object:
        if not self.may_assign:
            raise self.unit.error("this compound literal is not supported here: make it a variable", node)
        made = Variable("literal", self.unit.symbols.types[node.type], Kind.LOCAL, node, node.init)
        self.define(variable := self.variables.setdefault(node, made))
        return Object(variable)

    def declare(self, node: Node) -> None:
        variable = self.variables.get(node)
        if variable is None or (variable.kind is Kind.STATIC and variable.is_constant):
            return  # a type, a function, or a constant that has been given its value already
        if variable.kind is Kind.STATIC:
            raise self.unit.error(
                f"declare the {node.storage[0]} variable {node.name} before the region", node
            )
        self.define(variable, node.init is not None)

    def define(self, variable: Variable, is_initialised: bool = True) -> None:
        node = variable.declaration
        self.check_supported(variable.type, node)
        if is_array(variable.type):
            self.declare_array(variable, [] if any(variable.type.pointers) else self.extents(variable))
            return
        self.begin(variable)
        if is_initialised and variable.initialiser is not None:
            self.initialise(variable, self.initial(variable.type, variable.initialiser), node)

    def extents(self, variable: Variable) -> list[Expr]:
        self._reject_long_initialiser(variable)
        shape = []
        for axis, node in enumerate(variable.type.extents):
            first = self._listed(variable) if node is None and not axis else 0
            extent = const(first) if first else node and self.extent(node)
            if extent is None:
                reason = f"the extents of {variable.name} must be given, and may depend only on sizes"
                raise self.unit.error(reason, variable.declaration)
            shape.append(extent)
        return shape

    def _listed(self, variable: Variable) -> int:
        """The extent that its initialiser gives to an array."""
        if not isinstance(given := variable.initialiser, c_ast.InitList):
            return 0
        if _is_plain(variable):
            return len(list(given))
        with self.builder.discarding():
            record = self.initial(variable.type, given)
        return len(record.items) if isinstance(record, Record) else 0

    def extent(self, node: Node) -> Expr | None:
        """A declared extent is positive, so it has not wrapped round."""
        exact = self.value(node).exact
        if exact is None or not self.builder.is_of_sizes(exact):
            return None
        return self.builder.affine(exact, self.unit.location(node))

    def declare_array(self, variable: Variable, shape: Sequence[Expr]) -> None:
        node = variable.declaration
        self._reject_long_initialiser(variable)
        self.begin(variable, shape=shape)
        if variable.initialiser is None:
            return
        if not _is_plain(variable):
            record = self.initial(variable.type, variable.initialiser)
            assert isinstance(record, Record)
            for number, item in record.items.items():
                place = Object(variable, (values.constant(number, ZERO.dtype),))
                self._store_all(list(self._settings(place, item, node)), node, f"{variable.name}_init")
            return
        array = self.bindings.arrays[variable]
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


def _is_plain(array: Variable) -> bool:
    """Whether its initialiser lists numbers in order, with braces round each row; or is `{0}`."""
    nodes = list(descendants(array.initialiser))
    if array.type.struct or any(isinstance(each, c_ast.NamedInitializer) for each in nodes):
        return False
    items = list(array.initialiser) if isinstance(array.initialiser, c_ast.InitList) else []
    return array.type.rank == 1 or len(items) < 2 or all(isinstance(each, c_ast.InitList) for each in items)
