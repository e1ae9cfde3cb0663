"""What the code round a region does with the region's variables."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

from pycparser import c_ast

from polyopt.frontends.c import library
from polyopt.frontends.c.liveness import LOOPS, Liveness, contains, target_of
from polyopt.frontends.c.regions import Region
from polyopt.frontends.c.symbols import Kind, Node, Struct, Variable, descendants, parameter_declarations
from polyopt.frontends.c.unit import Unit


class RegionContext:
    """`also_used` names variables that code which the preprocessor left out may use."""

    def __init__(self, unit: Unit, region: Region, also_used: Collection[str] = ()) -> None:
        self.unit = unit
        self.region = region
        self.flow = flow = Liveness(unit)
        self.also_used = also_used
        body, variables = region.function.body, unit.symbols.variables
        self.parameters = [
            variables[node] for node in parameter_declarations(region.function) if node in variables
        ]
        self.escaped = flow.escaped(body)
        self.callees = flow.callees(*region.statements)
        self.written = flow.written(*region.statements)
        self.ever_written = flow.written(body) | self.escaped
        self.counters = flow.counters(*region.statements)
        self.repeats = any(isinstance(node, LOOPS) for node in region.path) or contains(c_ast.Goto, body)
        self._exposed, self._killed = flow.exposed(region.statements)
        inside = set(descendants(*region.statements))
        self._elsewhere = [node for node in descendants(body) if node not in inside]

    @cached_property
    def returned(self) -> Node | None:
        """The expression that the function returns, if doing so is all that is left after the region."""
        rest = [node for node in self.region.block[self.region.start :] if not isinstance(node, c_ast.Pragma)]
        after = [node for node in self.region.block[self.region.stop :] if not isinstance(node, c_ast.Pragma)]
        is_last = bool(rest) and len(after) <= 1 and isinstance(rest[-1], c_ast.Return)
        if not is_last or (after and self.region.function.decl.name == "main"):
            return None
        return rest[-1].expr

    def outside(self, *roots: Node) -> list[Variable]:
        """The variables from outside that the region, its callees and `roots` use."""
        code = [*self.region.statements, *roots, *self.callees]
        own = {variable for variable in self.flow.declared(*code) if variable.kind is not Kind.STATIC}
        return [variable for variable in self.flow.mentioned(*code) if variable not in own]

    @cached_property
    def structs(self) -> list[Struct]:
        """Those of the variables and members that the region and its callees use, and all that they hold."""
        code, symbols = [*self.region.statements, *self.callees], self.unit.symbols
        names = {node.field.name for node in descendants(*code) if isinstance(node, c_ast.StructRef)}
        variables = *self.flow.mentioned(*code), *self.flow.declared(*code)
        types = [*(each.type for each in variables), *symbols.typedefs_in(*code).values()]
        found: dict[Struct, None] = {}
        for ctype in types:  # which grows
            if ctype.struct and ctype.struct not in found:
                found[ctype.struct] = None
                types += (m.type for m in ctype.struct.members if m.name in names or not any(m.type.pointers))
        return list(found)

    @cached_property
    def _live(self) -> set[Variable]:
        statements = self.region.statements
        return self.flow.live_after(self.region.path, statements[-1]) if statements else set()

    def is_live_after(self, variable: Variable) -> bool:
        is_visible = (
            variable.kind is Kind.STATIC or variable in self.escaped or variable.name in self.also_used
        )
        return is_visible or variable in self._live

    def may_have_escaped(self, variable: Variable) -> bool:
        """Whether its address is taken, with these flags or with others."""
        is_register = "register" in getattr(variable.declaration, "storage", ())
        return variable in self.escaped or (variable.name in self.also_used and not is_register)

    def is_live_before(self, variable: Variable, is_kept: bool) -> bool:
        """Whether the value that a scalar has on entry may matter. `is_kept` if its last value does."""
        is_needed = variable in self._exposed or (is_kept and variable not in self._killed)
        is_set = variable.kind is not Kind.LOCAL or variable.initialiser is not None or self.repeats
        is_set = is_set or variable in self.escaped or variable.name in self.also_used
        return is_needed and (is_set or variable in self._earlier_writes)

    def is_surely_written(self, variable: Variable) -> bool:
        return variable in self._killed

    @cached_property
    def _declared_inside(self) -> set[Variable]:
        code = [*self.region.statements, *self.callees]
        nodes = set(descendants(*code))
        enumerators = (each for each in self.unit.symbols.variables.values() if each.declaration in nodes)
        return {*self.flow.declared(*code), *enumerators}

    def is_declared_inside(self, variable: Variable) -> bool:
        """Whether the region or a function that it calls declares it."""
        return variable in self._declared_inside

    def is_in_scope(self, variable: Variable) -> bool:
        """Whether its name is sure to mean it where the region is. That of a callee's global may not."""
        if variable in self.flow.mentioned(*self.region.statements) or variable.kind is not Kind.STATIC:
            return True
        is_hidden = any(each.name == variable.name for each in self.flow.declared(self.region.function))
        position = self.unit.position
        return not is_hidden and position(variable.declaration) < position(self.region.function)

    def is_completed_later(self, variable: Variable) -> bool:
        """Whether the function sees only `extern double a[];`, though the file goes on to define it."""
        unit = self.unit
        start = unit.position(self.region.function)
        if (
            variable.kind is not Kind.STATIC
            or not variable.type.rank
            or unit.position(variable.declaration) < start
        ):
            return False
        spans = (span for span in unit.declarations.get(variable.name, ()) if span.start < start)
        texts = ["".join(unit.tokens[n].value for n in span) for span in spans]
        return bool(texts) and all(f"{variable.name}[]" in text for text in texts)

    def is_per_thread(self, variable: Variable) -> bool:
        pragmas = (pragma.words for pragma in self.unit.source.pragmas.values())
        is_listed = any("threadprivate" in words and variable.name in words for words in pragmas)
        return is_listed or "_Thread_local" in getattr(variable.declaration, "storage", ())

    def is_private(self, variable: Variable) -> bool:
        """Whether it is a local array that nothing but one run of the region uses."""
        if variable.kind is not Kind.LOCAL or any(variable.type.pointers) or self.repeats:
            return False
        meanings = (
            self.unit.symbols.variables.get(node) for node in self._elsewhere if isinstance(node, c_ast.ID)
        )
        return variable.name not in self.also_used and variable not in meanings

    @cached_property
    def _earlier_writes(self) -> dict[Variable, list[Node]]:
        first = self.unit.position(self.region.statements[0]) if self.region.statements else 0
        writes: dict[Variable, list[Node]] = {}
        for node in self._elsewhere:
            variable = self.unit.symbols.variables.get(target_of(node))
            if variable and (self.repeats or self.unit.position(node) < first):
                writes.setdefault(variable, []).append(node)
        return writes

    @cached_property
    def definitions(self) -> dict[Variable, Node]:
        """The local scalars whose value on entry follows from one expression before the region, in order."""
        found: dict[Variable, Node] = {}
        is_quiet = True  # whether arrays still hold what the function was called with
        for node in self.region.before:
            variable, value = self._definition(node)
            is_pure = value is None or self.is_pure(value)
            is_quiet &= is_pure and (variable is not None or isinstance(node, c_ast.Decl | c_ast.Typedef))
            if variable is None or value is None or not is_pure or variable in self.escaped:
                continue
            writes = len(self._earlier_writes.get(variable, ())) + (variable.initialiser is not None)
            operands = self.flow.mentioned(value)
            if writes == 1 and all(each in found or self._is_as_given(each, is_quiet) for each in operands):
                found[variable] = value
        return found

    def _definition(self, node: Node) -> tuple[Variable | None, Node | None]:
        is_assignment = isinstance(node, c_ast.Assignment) and node.op == "="
        variable = self.unit.symbols.variables.get(node.lvalue if is_assignment else node)
        value = node.rvalue if is_assignment else getattr(node, "init", None)
        is_local = variable and variable.kind is Kind.LOCAL and variable.is_scalar and variable.type.dtype
        return variable if is_local else None, value

    def is_pure(self, value: Node) -> bool:
        """Whether evaluating it changes nothing, and needs nothing that polyopt does not know."""

        def is_plain(node: Node) -> bool:
            if isinstance(node, c_ast.FuncCall):
                return getattr(node.name, "name", None) in library.FUNCTIONS
            if isinstance(node, c_ast.ID) and node not in self.unit.symbols.variables:
                return node.name in library.CONSTANTS or node.name in library.FUNCTIONS
            return target_of(node) is None and not isinstance(node, c_ast.StructRef)

        return all(map(is_plain, descendants(value)))

    def _is_as_given(self, variable: Variable, is_quiet: bool) -> bool:
        if variable in self._earlier_writes or variable in self.escaped or variable.type.dtype is None:
            return False
        if variable.kind is Kind.LOCAL:
            return False
        return variable.is_constant or is_quiet or (variable.kind is Kind.PARAMETER and variable.is_scalar)
