"""How values enter and leave a region.

A region that is called from Python gets the function's parameters, then whatever else it uses from outside.
One that is `embedded` replaces the text in its function, and works on the variables in scope there.
"""

from __future__ import annotations

from collections.abc import Iterator

from pycparser import c_ast

from polyopt.frontends.c import derived, values
from polyopt.frontends.c.conventions import with_convention
from polyopt.frontends.c.derived import Field, View, shown
from polyopt.frontends.c.links import Links, Moved
from polyopt.frontends.c.operands import START, Operand, Pointer, Record
from polyopt.frontends.c.origins import with_origins
from polyopt.frontends.c.outside_arrays import OutsideArrays
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.statements import Statements
from polyopt.frontends.c.symbols import Kind, Node, Variable, descendants
from polyopt.frontends.c.values import Value
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Const
from polyopt.model.program import Array, Parameter, Program, Role

__all__ = ["Boundary", "Links"]
_LONGEST_TABLE = 64  # a constant array with more elements is passed in, not written out


class Boundary:
    def __init__(self, lower: Statements, context: RegionContext, embedded: bool) -> None:
        self.links = Links(followed=lower.bindings.followed, measured=lower.bindings.measured)
        self.results: list[str] = []
        self.exits: list[str] = []  # the statements that hand values back
        self._lower = lower
        self._context = context
        self._embedded = embedded
        self._builder = lower.builder
        self._bindings = lower.bindings
        self._plan = lower.bindings.plan
        self._arrays = OutsideArrays(lower, context, self.links, self._enter_operands)
        self._returned = None if embedded else context.returned
        self._definitions = {} if embedded else context.definitions
        self._written = context.written | self._plan.indirect
        self._kept: dict[Variable, Array | None] = {}  # scalars whose last value matters, and where it goes
        self._entered: set[Variable] = set()
        self._literals: dict[Variable, bool] = {}
        self._stored: dict[str, Variable] = {}  # the outputs that Python assigns to members
        self._bindings.enter, self._bindings.is_embedded = self._enter_derived, embedded

    @property
    def parameters(self) -> list[Parameter]:
        """The function's own, then the others: globals and locals, in order of declaration."""
        given = self.links.variables
        return [Parameter(name) for name in sorted(given, key=lambda name: self._rank(given[name]))]

    def _rank(self, variable: Variable) -> tuple[bool, int]:
        return variable.kind is not Kind.PARAMETER, self._lower.unit.position(variable.declaration)

    def enter(self) -> None:
        context, plan = self._context, self._plan
        needed = context.outside(*filter(None, [self._returned]))
        for variable in needed if self._embedded else [*context.parameters, *needed]:
            self._enter(variable)
        for variable in list(plan.needed):
            holders = (
                each.parent
                for each in derived.lineage(variable)
                if getattr(each, "follows", False) and isinstance(each, Field)
            )
            if plan.indexed.isdisjoint(holders) and plan.bases.keys().isdisjoint(derived.lineage(variable)):
                self._enter_derived(variable)
            else:
                del plan.needed[variable]
        if self._returned is None and not self._embedded:
            declared = (context.unit.symbols.variables.get(node) for node in context.region.statements)
            for variable in filter(None, declared):
                if variable.is_scalar and variable.kind is Kind.LOCAL and context.is_live_after(variable):
                    self._kept[variable] = None

    def leave(self, returned: Node | None) -> None:
        lower, function = self._lower, self._context.region.function
        if returned is not None:
            result = lower.as_type(lower.operand(returned), lower.unit.symbols.types[function], returned)
            for value in self._numbers(result, returned):
                self._output("result", value, returned)
        for variable in sorted(self._kept, key=lambda each: (self._is_stored(each), self._rank(each)[1])):
            node, home = variable.declaration, self._kept[variable]
            if variable.is_pointer and self._embedded:
                self.leave_pointer(variable)
            elif home is None:
                (value,) = self._numbers(lower.read(variable, node), node)
                self._output(f"{variable.name}_out", value, node)
                self._stored |= {self.results[-1]: variable} if self._is_stored(variable) else {}
            else:
                self.exits.append(
                    lower.emit(home.at(), self._bindings.read(variable), node, f"{variable.name}_out")
                )

    def finished(self, program: Program) -> Program:
        unit, bindings = self._lower.unit, self._bindings
        for node in bindings.strays:
            raise unit.error("this pointer is null, or has been given no value", node)
        self.links.flattened, self.links.tested = bindings.flattened, bindings.tested
        if self._embedded:
            return with_origins(program, self.links, set(self._plan.bases.values()))
        for *pair, node in bindings.distinct:
            names = [bindings.arrays[each].name for each in pair if each in bindings.arrays]
            if not self._plan.assumes or len(names) < 2 or program.arrays_written.isdisjoint(names):
                first, second = map(shown, pair)
                raise unit.error(
                    f"cannot tell whether Python passes one array as both {first} and {second}", node
                )
        structs = [each for each in self.links.used if each.type.struct and each in bindings.outside]
        roots = sorted({*structs, *(each.root for each in self.links.variables.values())}, key=self._rank)
        return with_convention(program, self.links, roots, self._stored, self._lower.layouts)

    def _is_stored(self, variable: Variable) -> bool:
        return isinstance(variable, Field) and self._is_shared(variable)

    def _numbers(self, operand: Operand, node: Node) -> Iterator[Value]:
        """Python is given the members of a struct, and the offset of a pointer: -1 if it is null."""
        lower = self._lower
        if isinstance(operand, Record):
            yield from (value for item in operand.items.values() for value in self._numbers(item, node))
        elif isinstance(operand, Value):
            yield operand
        else:
            choice = lower.numbered(operand)
            real = [each for each in choice.options.values() if not each.is_null]
            if len(real) > 1 or any(len(each.indices) > 1 or each.is_single for each in real):
                raise lower.unit.error(
                    "a pointer can be handed back only as an offset in one flat array", node
                )
            missing = values.constant(-1, INDEX)
            yield lower.as_number(
                lower.picked(choice, lambda p: missing if p.is_null else p.offset, node), node
            )

    def _output(self, wanted: str, value: Value, node: Node) -> None:
        array = self._builder.declare(Array(self._builder.fresh(wanted), value.dtype, (), Role.OUTPUT))
        self.exits.append(self._lower.emit(array.at(), value, node, array.name))
        self.results.append(array.name)

    def leave_pointer(self, pointer: Variable) -> None:
        lower, node = self._lower, pointer.declaration
        address = lower.held_by(pointer, node)
        options = lower.numbered(address).options
        if any(
            not each.is_null and each.variable.root not in self._bindings.outside for each in options.values()
        ):
            raise lower.unit.error(
                f"{shown(pointer)} is left pointing into an array of the region's own", node
            )
        homes = {}
        for part, value in lower.settings(pointer, address, node).items():
            name = self._builder.fresh(f"{part.name}_{'offset' if part is pointer else 'out'}")
            homes[part] = self._builder.declare(Array(name, INDEX, (), Role.ARGUMENT)).name
            self.exits.append(lower.emit(self._builder.arrays[name].at(), value, node, name))
        self.links.moved.append(Moved(pointer, homes, {number: each.aim for number, each in options.items()}))

    def _enter(self, variable: Variable) -> None:
        """A variable of a type that is not supported is refused where it is used."""
        ctype = variable.type
        is_supported = (
            ctype.dtype or (ctype.struct and not ctype.struct.is_union) or (ctype.is_void and ctype.rank)
        )
        if variable in self._entered or not is_supported or "volatile" in ctype.qualifiers:
            return
        self._entered.add(variable)
        self.links.used.append(variable)
        is_ours = self._context.is_declared_inside(variable)
        if self._embedded and is_ours and not variable.is_constant:
            raise self._lower.unit.error(
                f"declare the static {variable.name} at file scope", variable.declaration
            )
        if not variable.cell_type:
            self._enter_aggregate(variable, is_ours)
        elif variable.is_constant and (value := self._constant(variable)):
            self._bindings.known[variable] = value
        elif self._embedded and is_ours:
            raise self._lower.unit.error(
                f"declare the static {variable.name} at file scope", variable.declaration
            )
        else:
            self._bindings.outside.add(variable)
            self._enter_cell(variable)

    def _enter_derived(self, variable: Variable) -> None:
        if variable.cell_type:
            self._enter_cell(variable)
        elif variable not in self._bindings.arrays:
            self._arrays.enter(variable)
        self.links.derived.append(variable)

    def _enter_cell(self, variable: Variable) -> None:
        is_written = variable in self._written or variable in self._definitions
        if variable.is_pointer:
            self._enter_pointer(variable, is_written)
        elif is_written and self._embedded and self._is_stored(variable):  # only the source's stores happen
            self._bindings.declare_scalar(variable)
            self._bindings.arrays[variable] = self._home(variable, variable.name)
        elif is_written:
            self._enter_written(variable)
        else:
            self._bindings.known[variable] = self._given(variable, variable.name)

    def _enter_operands(self, *roots: Node) -> None:
        for variable in self._lower.flow.mentioned(*roots):
            self._enter(variable)

    def _is_literal(self, node: Node) -> bool:
        """Whether it is made only of numbers and constants."""
        for each in descendants(node):
            is_string = isinstance(each, c_ast.Constant) and each.type == "string"
            if is_string or isinstance(each, c_ast.FuncCall | c_ast.ArrayRef | c_ast.Assignment):
                return False
        return all(map(self._has_literal_value, self._lower.flow.mentioned(node)))

    def _has_literal_value(self, variable: Variable) -> bool:
        if variable not in self._literals:
            self._literals[variable] = False  # for one that is defined by itself
            is_constant = variable.is_constant and variable.is_scalar
            self._literals[variable] = is_constant and self._is_literal(variable.initialiser)
        return self._literals[variable]

    def _constant(self, variable: Variable) -> Value | None:
        dtype = self._lower.number_type(variable.type, variable.declaration)
        is_ours = self._context.is_declared_inside(variable)
        if not self._is_literal(variable.initialiser) or (
            self._embedded and dtype.is_inexact and not is_ours
        ):
            return None
        self._enter_operands(variable.initialiser)
        value = values.converted(self._lower.value(variable.initialiser), dtype)
        if self._embedded and not is_ours:
            if not isinstance(value.exact, Const):
                return None
            self.links.constants[variable] = value.exact.value
        return value

    def _given(self, variable: Variable, wanted: str) -> Value:
        """A scalar that the caller passes: a size, if it is an integer that steers the loops."""
        builder, dtype = self._builder, self._lower.number_type(variable.type, variable.declaration)
        name = builder.fresh(wanted, is_users=wanted == variable.root.name or variable.root is variable)
        self.links.variables[name] = variable
        if not dtype.is_integer or variable in self._plan.plain:
            return Value(builder.declare(Array(name, dtype, (), Role.SCALAR)).at())
        size = builder.size(name)
        self._bindings.wide.update([name] if dtype.highest > values.INT.highest else [])
        if dtype.itemsize < 4 or not dtype.is_signed:
            self._bindings.facts[name] = facts = values.in_range(size, dtype)
            for fact in facts[: 2 if dtype.itemsize < 4 else 1]:
                builder.require(
                    fact, f"{shown(variable)} is {{{name}}}, which is outside the range of its C type"
                )
        return values.of_index(size, dtype)

    def _home(self, variable: Variable, wanted: str) -> Array:
        dtype = self._lower.number_type(variable.type, variable.declaration)
        name = self._builder.fresh(wanted, is_users=variable.root is variable)
        self.links.variables[name] = variable
        return self._builder.declare(Array(name, dtype, (), Role.ARGUMENT))

    def _is_shared(self, variable: Variable) -> bool:
        """Whether code outside the function can see it."""
        is_escaped = self._embedded and self._context.may_have_escaped(variable.root)
        return variable.kind is Kind.STATIC or derived.is_behind_pointer(variable) or is_escaped

    def _liveness(self, variable: Variable) -> tuple[bool, bool]:
        """Whether its value matters before the region, and after."""
        context = self._context
        is_shared = variable.root is not variable and self._is_shared(variable)
        is_read_after = variable in self._written and (is_shared or context.is_live_after(variable.root))
        is_plain = variable in context.written and variable not in self._plan.indirect
        return not is_plain or context.is_live_before(variable, is_read_after), is_read_after

    def _enter_written(self, variable: Variable) -> None:
        """The region works on a temporary copy, which can be expanded."""
        context, lower, name = self._context, self._lower, variable.name
        # Otherwise the caller gets its value back.
        has_home = self._embedded or (variable.kind is Kind.STATIC and variable.root is variable)
        is_needed, is_read_after = self._liveness(variable)
        is_kept = is_read_after and (has_home or self._returned is None or self._is_stored(variable))
        # A loop keeps its counter's name, so that schedules can use it.
        outer_name = f"{name}_value" if variable in context.counters else name
        first = home = None
        if is_kept and has_home:
            home = self._home(variable, outer_name)
            first = Value(home.at()) if is_needed else None
            if is_needed and self._embedded and home.dtype.is_integer and variable not in self._plan.plain:
                first = self._given(variable, self._builder.fresh(f"{name}_first"))
        elif variable in self._definitions:
            self._enter_operands(self._definitions[variable])
            first = lower.value(self._definitions[variable]) if is_needed else None
        elif is_needed or (variable.kind is Kind.PARAMETER and not self._embedded):
            first = self._given(variable, outer_name)
        elif is_read_after and not context.is_surely_written(variable):
            first = values.constant(0, values.INT)  # C leaves it undefined
        is_taken = name in self._builder.arrays or name in self._builder.sizes or variable in context.counters
        self._bindings.declare_scalar(variable, f"{name}_local" if is_taken else name)
        if first is not None:
            lower.store(variable, first, variable.declaration, f"{name}_init")
        if is_kept:
            self._kept[variable] = home

    def _enter_pointer(self, pointer: Variable, is_written: bool) -> None:
        lower, node = self._lower, pointer.declaration
        is_needed, is_read_after = self._liveness(pointer)
        is_passed = pointer.kind is Kind.PARAMETER and not self._embedded
        start = self._start(pointer) if is_needed or is_passed else lower.null(pointer.type, node)
        if not is_written:
            lower.begin_pointer(pointer)
            self._bindings.known |= lower.settings(pointer, start, node)
            return
        if not self._embedded and self._is_shared(pointer):
            raise lower.unit.error(
                f"Python cannot be told that {shown(pointer)} has moved: move a copy of it", node
            )
        lower.begin(pointer, f"{pointer.name}_at")
        if not start.is_null or is_read_after:
            lower.initialise(pointer, start, node, f"{pointer.name}_init")
        if is_read_after and (self._embedded or self._returned is None):
            self._kept[pointer] = None

    def _start(self, pointer: Variable) -> Pointer:
        memory = derived.pointee(pointer)
        if (base := self._plan.bases.get(memory)) is not None:
            self._enter(base.root)
            self.links.derived.append(distance := derived.distance(memory, base))
            return Pointer(base, (self._given(distance, pointer.name),))
        views = (each for variable in self._plan.needed for each in derived.lineage(variable))
        is_cast = any(isinstance(each, View) and each.parent is memory for each in views)
        if pointer.type.dtype and pointer.root is pointer and not is_cast:
            self._arrays.enter(memory)
        return Pointer(memory, (START,))

    def _enter_aggregate(self, variable: Variable, is_ours: bool) -> None:
        lower, context = self._lower, self._context
        is_private = context.is_private(variable)
        is_table = self._is_table(variable) and (variable.is_constant or is_private)
        if (is_ours and variable.is_constant) or is_table:
            self._enter_operands(variable.initialiser, *variable.type.extents)
            lower.define(variable)
        elif (
            is_private
            and variable.initialiser is None
            and (shape := self._arrays.own_shape(variable)) is not None
        ):
            lower.begin(variable, shape=shape)
        else:
            self._bindings.outside.add(variable)
            views = (each.parent for each in self._plan.needed if isinstance(each, View))
            if variable.type.dtype and variable not in views:
                self._arrays.enter(variable)

    def _is_table(self, variable: Variable) -> bool:
        given = variable.initialiser
        if self._embedded or not isinstance(given, c_ast.InitList) or not self._is_literal(given):
            return False
        return (
            sum(len(list(node)) for node in descendants(given) if isinstance(node, c_ast.InitList))
            <= _LONGEST_TABLE
        )

    def shape_flat_arrays(self) -> None:
        self._arrays.shape_flat_arrays()
