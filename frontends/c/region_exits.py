"""The jumps that leave a region.

Called from Python, a region that returns gives its result. Embedded, it notes which jump was taken in a
variable, and the C that follows it makes the jump.
"""

from __future__ import annotations

from pycparser import c_ast

from polyopt.frontends.c import values
from polyopt.frontends.c.boundary import Boundary
from polyopt.frontends.c.jumps import Structurer, made_up, name_of
from polyopt.frontends.c.lessons import Lessons
from polyopt.frontends.c.region_context import RegionContext
from polyopt.frontends.c.statements import Statements
from polyopt.frontends.c.symbols import CType, Node, Variable, descendants
from polyopt.frontends.c.values import INT
from polyopt.model.program import Array, Role, fresh_name


class RegionExits:
    """`statements` are the region's, without jumps. After them, `returned` is the result."""

    def __init__(self, context: RegionContext, lessons: Lessons) -> None:
        unit, region, flow = context.unit, context.region, context.flow
        self._context, self._is_embedded = context, lessons.is_embedded
        self.returned = None if lessons.is_embedded else context.returned
        source = region.statements
        if source and self.returned is not None and isinstance(source[-1], c_ast.Return):
            source = source[:-1]
        early = [n for n in descendants(*source) if isinstance(n, c_ast.Return) and n.expr is not None]
        self.result = self._result(early[0]) if early else None
        self.exit = self._variable("way_out", CType(INT)) if lessons.is_embedded else None
        if self.result and not lessons.is_embedded:
            last = [] if self.returned is None else [c_ast.Return(self.returned, self.returned.coord)]
            source, self.returned = [*source, *last], name_of(unit, self.result)
        structurer = Structurer(unit, self.result, self.exit)
        self.statements, self.ways_out = structurer.structured(source), structurer.ways_out
        self.always_jumps = structurer.always_jumps
        if not self.ways_out:
            self.exit = None
        live = {each for each in flow.written(*source) if context.is_live_after(each)}
        lessons.escaped |= context.escaped
        lessons.keeps_statements = _is_plain(context)
        lessons.study(
            flow, self.statements, {*live, *flow.used(*filter(None, [self.returned])), *self.variables}
        )

    @property
    def variables(self) -> list[Variable]:
        return [each for each in (self.exit, self.result) if each]

    def _variable(self, wanted: str, ctype: CType) -> Variable:
        unit, function = self._context.unit, self._context.region.function
        words = {str(unit.tokens[n].value) for n in unit.definitions[function.decl.name]}
        return made_up(unit, fresh_name(f"po_{wanted}", words), ctype, function.decl)

    def _result(self, jump: Node) -> Variable:
        context = self._context
        region, ctype = context.region, context.unit.symbols.types[context.region.function]
        if not ctype.rank and ctype.dtype is None:
            raise context.unit.error(
                "only a number or a pointer can be returned from a loop or a branch", jump
            )
        is_last = len(region.path) == 1 and all(
            isinstance(n, c_ast.Pragma) for n in region.block[region.stop :]
        )
        if not (self._is_embedded or is_last or self.returned is not None):
            name = region.function.decl.name
            reason = f"the region returns here, but {name} goes on after it: end it at the function's end"
            raise context.unit.error(reason, jump)
        return self._variable("returned", ctype if ctype.rank else CType(ctype.dtype))

    def enter(self, lower: Statements) -> None:
        for variable in self.variables:
            lower.begin(variable, variable.name.removeprefix("po_"))
            lower.initialise(variable, values.constant(0, INT), variable.declaration, f"{variable.name}_init")

    def hand_back(self, lower: Statements, boundary: Boundary) -> None:
        """Embedded code finds these variables declared."""
        for variable in self.variables if self._is_embedded else ():
            if variable.is_pointer:
                boundary.leave_pointer(variable)
                continue
            value = lower.bindings.read(variable)
            home = lower.builder.declare(Array(variable.name, value.dtype, (), Role.ARGUMENT))
            boundary.links.variables[home.name] = variable
            boundary.exits.append(lower.emit(home.at(), value, variable.declaration, f"{home.name}_out"))


def _is_plain(context: RegionContext) -> bool:
    """Whether each loop is a `for` with one counter and no `break`, and no pointer moves."""
    code = [*context.region.statements, *context.callees]
    for node in descendants(*code):
        if isinstance(node, c_ast.While | c_ast.DoWhile | c_ast.Break | c_ast.Goto | c_ast.Switch):
            return False
        if isinstance(node, c_ast.For) and (node.cond is None or isinstance(node.next, c_ast.ExprList)):
            return False
    return all(variable.is_scalar for variable, _ in context.flow.writes(*code))
