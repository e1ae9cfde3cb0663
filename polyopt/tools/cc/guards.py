"""The run-time guards of a rewritten region.

The file will be compiled with unknown flags. So the new loops run only if types and macros are as they were
when it was read, and the conditions of a call hold.
"""

from __future__ import annotations

import math

import islpy as isl

from polyopt.codegen.c.expressions import AND, ExpressionPrinter
from polyopt.codegen.c.layout import only_if
from polyopt.codegen.c.unit import used_constants
from polyopt.codegen.ir import THREADS
from polyopt.frontends.c.derived import Field, spelled
from polyopt.frontends.c.rewritable import Piece
from polyopt.frontends.c.symbols import Variable
from polyopt.model.analysis import conditions as call
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, Const, Expr, Var, const
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import set_expr
from polyopt.model.program import Program, Requirement, Role
from polyopt.tools.cc import reached, row_tables
from polyopt.tools.cc.blocks import Unguardable
from polyopt.tools.cc.followed_pointers import stages
from polyopt.tools.cc.inspectors import after_inspection, inspectable
from polyopt.tools.cc.overlaps import Overlaps
from polyopt.tools.cc.reached import spellings, visible_names
from polyopt.tools.cc.reaches import Reaches
from polyopt.tools.cc.row_tables import ADDRESS
from polyopt.tools.cc.type_tests import TypeTests

__all__ = ["Guards", "Unguardable", "spellings", "visible_names"]
_UNBOUNDED = 2**56  # the extent of what a pointer points to
_OPERATIONS = 20_000_000  # of isl
_A, _B = f"({ADDRESS})(a)", f"({ADDRESS})(b)"
_MACROS = {
    "po_apart": f"(a, m, b, n) ({_A} + m <= {_B} || {_B} + n <= {_A})",
    **row_tables.MACROS,
}


class Guards:
    """`optimised` was scheduled from the piece. `macros` collects the definitions that the tests use."""

    def __init__(self, piece: Piece, optimised: Program, printer: ExpressionPrinter) -> None:
        self.macros: dict[str, str] = {}
        self._piece, self._optimised = piece, optimised
        self._assumptions = piece.assumptions
        self._program, self._links = piece.lowered.program, piece.lowered.links
        self._context = piece.lowered.context
        self._printer = printer
        self._names = printer.names
        self._used = [each for each in self._links.used if not self._context.is_declared_inside(each)]
        for variable in self._used:
            self._check_reachable(variable)
        if name := piece.assumptions.untestable:
            raise Unguardable(
                f"it depends on the macro {name}, whose meaning flags could change unseen from there"
            )
        members = {member.name for struct in self._context.structs for member in struct.members}
        if hidden := sorted(piece.assumptions.macros.intersection(members)):
            raise Unguardable(f"{hidden[0]} is both a macro and a member")
        given = self._links.variables.items()
        self._wide = [
            name for name, each in given if each.type.dtype in (DType.UINT32, DType.INT64, DType.UINT64)
        ]
        self._reaches = Reaches(self._program, self._wide)
        for name, each in given:
            is_flat = each in self._links.flattened and not any(each.type.pointers[1:])
            if is_flat and self._reaches.has_data_columns(name):
                raise Unguardable(
                    f"data decides subscripts that may run from one row of {name} into the next"
                )
        # Of the conditions on memory, C guarantees all but that arrays are apart.
        self._conditions = call.Conditions.of(optimised, self._program, in_memory=())

    def _check_reachable(self, variable: Variable) -> None:
        if self._context.is_per_thread(variable):
            raise Unguardable(f"each thread has its own {variable.name}")
        if self._context.is_completed_later(variable):
            raise Unguardable(f"the length of {variable.name} is given only further down the file")
        if not self._context.is_in_scope(variable):
            raise Unguardable(f"a function that it calls uses {variable.name}, which is not in scope there")

    def around(self, statements: list[str]) -> list[str]:
        """The statements behind all the tests, with the sizes that they use declared."""
        try:
            with budget(_OPERATIONS):
                return self._around(statements)
        except OverBudget:
            raise Unguardable("the parts of its arrays that it uses are too intricate to test") from None

    def _around(self, statements: list[str]) -> list[str]:
        piece, printer = self._piece, self._printer
        pointers = reached.local_pointers(piece, self._optimised, printer, statements)
        statements = [*pointers, *reached.with_moves(self._links, printer, statements)]
        written = self._program.arrays_written | self._optimised.arrays_written
        tests = [*reached.whole_distances(self._links), *self.sizes_fit()]
        try:
            overlaps = Overlaps(piece.lowered, written, self._reaches, printer)
            lengths, disjoint, guarded = overlaps.around(statements)
            body = [*lengths, *only_if([*tests, *disjoint], guarded)]
        except Unguardable:
            if not (arrays := inspectable(piece.lowered, self._reaches)):
                raise
            reaches = Reaches(self._program, self._wide, arrays)
            lengths, disjoint, guarded = Overlaps(piece.lowered, written, reaches, printer).around(statements)
            inner = [*lengths, *only_if(disjoint, guarded)]
            body = only_if(tests, after_inspection(piece.lowered, reaches, printer, inner))
        body = self._with_sizes(body)
        self.macros |= {
            name: text for name, text in _MACROS.items() if any(f"{name}(" in line for line in body)
        }
        comparison, same_macros = self.same_macros()
        return [*comparison, *only_if([*same_macros, *self.same_types()], body)]

    def _with_sizes(self, body: list[str]) -> list[str]:
        """Each is declared once the pointers on the way to it may be followed."""
        sizes = {THREADS.name: "po_threads()", **self.sizes()}
        for known, conditions in reversed(list(stages(self._piece.lowered))):
            later = {name: value for name, value in sizes.items() if name not in known}
            sizes = {name: value for name, value in sizes.items() if name in known}
            tests = [self._printer.operand(each, AND) for each in conditions.values() if each != TRUE]
            tests += (f"({ADDRESS}){spelled(pointer)} != 0" for pointer in conditions)
            body = only_if(list(dict.fromkeys(tests)), [*used_constants(later, self._printer, body), *body])
        return [*used_constants(sizes, self._printer, body), *body]

    def same_macros(self) -> tuple[list[str], list[str]]:
        """Statements and a test. Both sides are spelled by the compiler, which knows its own headers."""
        if not self._assumptions.expansions:
            return [], []
        self.macros["po_quote"] = "(...) #__VA_ARGS__"
        self.macros["po_spell"] = "(...) po_quote(__VA_ARGS__)"
        now, then = self._names.fresh("macros_now"), self._names.fresh("macros_then")
        uses, meanings = ("; ".join(side) for side in zip(*self._assumptions.expansions.items(), strict=True))
        lines = [
            f"const char *{now} = po_spell({uses});",
            f"const char *{then} = po_spell({meanings});",
            f"for (; *{now} == ' ' || *{then} == ' ' || (*{now} && *{now} == *{then});)",
            f"    *{now} == ' ' ? {now}++ : *{then} == ' ' ? {then}++ : ({now}++, {then}++);",
        ]
        return lines, [f"*{now} == *{then}"]

    def same_types(self) -> list[str]:
        tests = TypeTests(self._piece, self.macros).all(self._used)
        tests += [self._has_value(name, value.expr) for name, value in self._assumptions.constants.items()]
        return tests + [f"{variable.name} == {value}" for variable, value in self._links.constants.items()]

    def _has_value(self, name: str, value: Expr) -> str:
        if value.dtype.is_complex:
            return f"{name} * {name} == -1"
        is_nan = isinstance(value, Const) and math.isnan(value.value)
        return f"{name} != {name}" if is_nan else f"{name} == {self._printer.value(value)}"

    def sizes(self) -> dict[str, str]:
        """The value of each size, in C. What a pointer points to is taken to be as long as it is used."""
        given = self._links.variables.items()
        values = {name: reached.scalar_text(each) for name, each in given if name in self._program.sizes}
        for name, (variable, axis) in self._links.extents.items():
            if self._is_measured(name):
                row = spelled(variable, [0] * axis)
                values[name] = f"sizeof {row} / sizeof {row}[0]"
        values |= {name: self._printer.value(value) for name, value in self._conditions.derived.items()}
        for name, (_, axis) in self._links.extents.items():
            if name not in values:
                arrays = [
                    a.name for a in self._program.arrays.values() if a.shape[axis : axis + 1] == (Var(name),)
                ]
                values[name] = self._printer.index(self._reaches.extent(arrays, axis) or const(_UNBOUNDED))
        return values

    def _is_measured(self, extent: str) -> bool:
        variable, axis = self._links.extents[extent]
        is_flat = any(array.flat and Var(extent) in array.shape for array in self._program.arrays.values())
        return _is_declared(variable, axis) and not is_flat

    def sizes_fit(self) -> list[str]:
        limits = -LARGEST_OPTIMISED_SIZE, LARGEST_OPTIMISED_SIZE
        ranges: dict[Expr, tuple[float, float]] = dict.fromkeys(map(Var, self._program.sizes), limits)
        unbounded = [name for name in self._links.extents if not self._is_measured(name)]
        needed = call.merged(filter(self._can_fail, self._conditions.on_sizes))
        conditions = (_without_extents(each, unbounded, ranges) for each in needed)
        tests = [self._printer.operand(each, AND) for each in conditions if each != TRUE]
        # A size is a signed 64-bit integer here.
        huge = (name for name, each in self._links.variables.items() if each.type.dtype is DType.UINT64)
        tests += (f"{self._names[name]} >= 0" for name in huge if name in self._program.sizes)
        return list(dict.fromkeys([*tests, *self._sums_have_terms()]))

    def _sums_have_terms(self) -> list[str]:
        """Threads merge their partial sums into an array even with no terms, when it may not exist."""
        program, used = self._optimised, dict[str, isl.Set]()
        for statement in (each for each in program.statements if each.reduction):
            sizes, places = statement.domain.params(), statement.targets[0].children
            if all(any(Var(name) == place for place in places) for name in statement.iterators):
                continue  # each iteration has an element of its own
            for name in sorted(statement.arrays_written):
                if program.arrays[name].role is Role.ARGUMENT and program.arrays[name].rank:
                    used[name] = used.get(name, sizes).union(sizes)
        tests = (set_expr(each.coalesce()) for each in used.values())
        return [self._printer.operand(test, AND) for test in tests if test != TRUE]

    def _can_fail(self, condition: call.SizeCondition) -> bool:
        match condition:
            case call.Extent() | call.OutputShape():  # shapes are read from the declarations
                return False
            case call.InRange(size):  # an extent measures memory that exists
                dtype = self._links.variables[size].type.dtype if size in self._links.variables else None
                return size not in self._links.extents and (dtype is None or dtype.itemsize > 4)
            case Requirement() | call.Assumption():
                return True


def _is_declared(variable: Variable, axis: int) -> bool:
    """A member whose extent is a size has an open one."""
    has_extent = variable.type.extents[axis] is not None or variable.initialiser is not None
    return has_extent and not variable.type.pointers[axis] and not isinstance(variable, Field)


def _without_extents(condition: Expr, extents: list[str], ranges: dict[Expr, tuple[float, float]]) -> Expr:
    """The condition with each comparison against an unbounded extent decided."""
    if condition.variables.isdisjoint(extents):
        return condition
    if all(child.dtype is DType.BOOL for child in condition.children):
        children = tuple(_without_extents(child, extents, ranges) for child in condition.children)
        return simplify(condition.with_children(children))
    return simplify(condition, ranges | dict.fromkeys(map(Var, extents), (_UNBOUNDED, math.inf)))
