"""How values enter and leave a region.

A region that is called from Python gets the function's parameters, then whatever else it uses from outside.
One that is `embedded` replaces the text in its function, and works on the variables in scope there.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from pycparser import c_ast

from polyopt.frontends.c import values
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.statements import Statements
from polyopt.frontends.c.symbols import Kind, Node, Variable, descendants
from polyopt.frontends.c.values import Value
from polyopt.model.expr import Const, Expr
from polyopt.model.program import Array, Parameter, Role

_LONGEST_TABLE = 64  # a constant array with more elements is passed in, not written out


@dataclass
class Links:
    """What the program's names stand for in the C round it."""

    variables: dict[str, Variable] = field(default_factory=dict)  # sizes, scalars and arrays
    extents: dict[str, tuple[Variable, int]] = field(default_factory=dict)  # sizes that are an array's extent
    constants: dict[Variable, int] = field(default_factory=dict)  # whose values were taken for granted
    used: list[Variable] = field(default_factory=list)


class Boundary:
    def __init__(self, lower: Statements, context: RegionContext, embedded: bool) -> None:
        self.links = Links()
        self.results: list[str] = []
        self.exits: list[str] = []  # the statements that hand values back
        self._lower = lower
        self._context = context
        self._embedded = embedded
        self._builder = lower.builder
        self._bindings = lower.bindings
        self._returned = None if embedded else context.returned
        self._definitions = {} if embedded else context.definitions
        self._written = context.written | set(self._definitions)
        self._kept: dict[Variable, Array | None] = {}  # scalars whose last value matters, and where it goes
        self._entered: set[Variable] = set()
        self._literals: dict[Variable, bool] = {}

    @property
    def parameters(self) -> list[Parameter]:
        """The function's own, then the others: globals and locals, in order of declaration."""

        def rank(name: str) -> tuple[bool, int]:
            variable = self.links.variables[name]
            return variable.kind is not Kind.PARAMETER, self._lower.unit.position(variable.declaration)

        return [Parameter(name) for name in sorted(self.links.variables, key=rank)]

    def enter(self) -> None:
        context = self._context
        needed = context.outside(*filter(None, [self._returned]))
        for variable in needed if self._embedded else [*context.parameters, *needed]:
            self._enter(variable)
        if self._returned is None and not self._embedded:
            declared = (context.unit.symbols.variables.get(node) for node in context.region.statements)
            for variable in filter(None, declared):
                if variable.is_scalar and variable.kind is Kind.LOCAL and context.is_live_after(variable):
                    self._kept[variable] = None

    def leave(self, returned: Node | None) -> None:
        lower, function = self._lower, self._context.region.function
        if returned is not None:
            dtype = lower.number_type(lower.unit.symbols.types[function], returned)
            self._output("result", values.converted(lower.value(returned), dtype), returned)
        for variable in sorted(self._kept, key=lambda each: lower.unit.position(each.declaration)):
            value, home = self._bindings.read(variable), self._kept[variable]
            if home is None:
                self._output(f"{variable.name}_out", value, variable.declaration)
            else:
                self.exits.append(lower.emit(home.at(), value, variable.declaration, f"{variable.name}_out"))

    def _output(self, wanted: str, value: Value, node: Node) -> None:
        array = self._builder.declare(Array(self._builder.fresh(wanted), value.dtype, (), Role.OUTPUT))
        self.exits.append(self._lower.emit(array.at(), value, node, array.name))
        self.results.append(array.name)

    def _enter(self, variable: Variable) -> None:
        """A variable of a type that is not supported is refused where it is used."""
        if variable in self._entered or variable.type.dtype is None or "volatile" in variable.type.qualifiers:
            return
        self._entered.add(variable)
        self.links.used.append(variable)
        if not variable.is_scalar:
            self._enter_array(variable)
        elif variable.is_constant and (value := self._constant(variable)):
            self._bindings.known[variable] = value
        elif self._embedded and self._context.is_declared_inside(variable):
            raise self._lower.unit.error(
                f"declare the static {variable.name} at file scope", variable.declaration
            )
        elif variable in self._written:
            self._enter_written(variable)
        else:
            self._bindings.known[variable] = self._given(variable, variable.name)

    def _enter_operands(self, *roots: Node) -> None:
        for variable in self._lower.flow.mentioned(*roots):
            self._enter(variable)

    def _is_literal(self, node: Node) -> bool:
        """Whether it is made only of literals and constants."""
        if any(
            isinstance(each, c_ast.FuncCall | c_ast.ArrayRef | c_ast.Assignment) for each in descendants(node)
        ):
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
        if not self._is_literal(variable.initialiser) or (self._embedded and dtype.is_float and not is_ours):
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
        name = builder.fresh(wanted, is_users=True)
        self.links.variables[name] = variable
        if not dtype.is_integer or variable in self._bindings.plan.plain:
            return Value(builder.declare(Array(name, dtype, (), Role.SCALAR)).at())
        size = builder.size(name)
        if dtype.itemsize < 4 or not dtype.is_signed:
            self._bindings.facts[name] = facts = values.in_range(size, dtype)
            for fact in facts[: 2 if dtype.itemsize < 4 else 1]:
                builder.require(
                    fact, f"{variable.name} is {{{name}}}, which is outside the range of its C type"
                )
        return values.of_index(size, dtype)

    def _enter_written(self, variable: Variable) -> None:
        """The region works on a temporary copy, which can be expanded."""
        context, lower, name = self._context, self._lower, variable.name
        is_shared = self._embedded or variable.kind is Kind.STATIC  # else the caller gets its value back
        is_kept = variable in context.written and context.is_live_after(variable)
        is_read_after = is_kept
        is_kept &= is_shared or self._returned is None
        is_needed = context.is_live_before(variable, is_read_after) or variable not in context.written
        # A loop keeps its counter's name, so that schedules can use it.
        outer_name = f"{name}_value" if variable in context.counters else name
        first = home = None
        if is_kept and is_shared:
            dtype = lower.number_type(variable.type, variable.declaration)
            home = self._builder.declare(
                Array(self._builder.fresh(outer_name, True), dtype, (), Role.ARGUMENT)
            )
            self.links.variables[home.name] = variable
            first = Value(home.at()) if is_needed else None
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

    def _enter_array(self, variable: Variable) -> None:
        lower, builder = self._lower, self._builder
        if self._context.is_declared_inside(variable) and (self._embedded or variable.is_constant):
            if not variable.is_constant:
                raise lower.unit.error(
                    f"declare the static {variable.name} at file scope", variable.declaration
                )
            lower.declare_array(variable, self._table_shape(variable))
            return
        declared = [self._declared_extent(variable, axis) for axis in range(variable.type.rank)]
        is_table = self._is_table(variable)
        if is_table and (variable.is_constant or self._context.is_private(variable)):
            lower.declare_array(variable, self._table_shape(variable))
            return
        is_private = self._context.is_private(variable) and variable.initialiser is None
        is_private &= self._embedded or all(declared)
        lengths = self._bindings.plan.row_lengths.get(variable, ())
        name = builder.fresh(variable.name, is_users=True)
        shape = [
            extent if extent and not lengths else self._own_extent(variable, name, axis)
            for axis, extent in enumerate(declared)
        ]
        dtype = lower.element_type(variable.type, variable.declaration)
        role = Role.TEMPORARY if is_private else Role.ARGUMENT
        self._bindings.arrays[variable] = builder.declare(Array(name, dtype, tuple(shape), role))
        if not is_private:
            self.links.variables[name] = variable

    def _is_table(self, variable: Variable) -> bool:
        given = variable.initialiser
        if self._embedded or not isinstance(given, c_ast.InitList) or not self._is_literal(given):
            return False
        return (
            sum(len(list(node)) for node in descendants(given) if isinstance(node, c_ast.InitList))
            <= _LONGEST_TABLE
        )

    def _table_shape(self, variable: Variable) -> list[Expr]:
        self._enter_operands(variable.initialiser, *variable.type.extents)
        return self._lower.extents(variable)

    def _declared_extent(self, variable: Variable, axis: int) -> Expr | None:
        """C ignores the first extent of a parameter, and embedded code asks `sizeof` for the others."""
        node = variable.type.extents[axis]
        if self._embedded or node is None or variable.type.pointers[axis]:
            return None
        if not self._context.is_pure(node) or self._context.ever_written.intersection(
            self._lower.flow.mentioned(node)
        ):
            return None
        self._enter_operands(node)
        return self._lower.extent(node)

    def _own_extent(self, variable: Variable, name: str, axis: int) -> Expr:
        size = self._builder.size(self._builder.fresh(f"{name}_dim{axis}"))
        self.links.extents[size.name] = variable, axis
        return size

    def shape_flat_arrays(self) -> None:
        """Once every size exists, give each delinearised array its rows."""
        for variable, lengths in self._bindings.plan.row_lengths.items():
            array = self._bindings.arrays[variable]
            extents = [self._builder.affine(length, name=f"{array.name}_row") or length for length in lengths]
            shape = (*array.shape, *extents)
            self._bindings.arrays[variable] = self._builder.declare(
                Array(array.name, array.dtype, shape, array.role, flat=True)
            )
