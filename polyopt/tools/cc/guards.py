"""The run-time guards of a rewritten region.

The file will be compiled with unknown flags. So the new loops run only if types and macros are as they were
when it was read, and the conditions of a call hold.
"""

from __future__ import annotations

import math
from functools import reduce

import islpy as isl

from polyopt.codegen.c.expressions import AND, UNARY, ExpressionPrinter
from polyopt.codegen.c.helpers import short_name
from polyopt.codegen.c.layout import broken, indented
from polyopt.codegen.c.unit import used_constants
from polyopt.codegen.ir import THREADS
from polyopt.frontends.c.rewritable import Piece
from polyopt.frontends.c.symbols import Kind, Variable
from polyopt.model.analysis import conditions as call
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.dtypes import DType
from polyopt.model.expr import TRUE, ZERO, Checked, Const, Expr, Var, const, op
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import OUT, value_expr
from polyopt.model.program import Array, Program, Requirement
from polyopt.model.statement import Access
from polyopt.tools.cc.number_types import source_type

_UNBOUNDED = 2**56  # the extent of what a pointer points to
_ADDRESS = "unsigned long long"
# For `_Generic`: the further C types that may be the same element type, each with the test that it is.
_SYNONYMS = {
    DType.INT8: "char: (char)-1 < 0, ",
    DType.UINT8: "char: (char)-1 > 0, ",
    DType.INT64: "long: sizeof(long) == 8, ",
    DType.UINT64: "unsigned long: sizeof(long) == 8, ",
}


class Unguardable(Exception):
    """No test can show that the new loops are safe. The message says why."""


def spellings(piece: Piece, program: Program) -> dict[str, str]:
    """How the code round the region spells the program's arrays and scalars."""
    return {name: each.name for name, each in piece.lowered.links.variables.items() if name in program.arrays}


def visible_names(piece: Piece) -> set[str]:
    """The identifiers that new declarations must not hide."""
    return {variable.name for variable in piece.lowered.links.variables.values()}


class Guards:
    """`optimised` was scheduled from the piece. `macros` collects the definitions that the tests use."""

    def __init__(self, piece: Piece, optimised: Program, printer: ExpressionPrinter) -> None:
        self.macros: dict[str, str] = {}
        self._assumptions = piece.assumptions
        self._program, self._links = piece.lowered.program, piece.lowered.links
        self._context = piece.lowered.context
        self._printer = printer
        self._names = printer.names
        self._rows: dict[Variable, Expr | None] = {}
        self._used = [each for each in self._links.used if not self._context.is_declared_inside(each)]
        for variable in self._used:
            self._check_reachable(variable)
        if name := piece.assumptions.untestable:
            raise Unguardable(
                f"it depends on the macro {name}, whose meaning flags could change unseen from there"
            )
        touched = {access.array for statement in self._program.statements for access in statement.accesses}
        in_memory = (
            name
            for name, variable in self._links.variables.items()
            if (self._is_addressable(variable) if variable.is_scalar else name in touched)
        )
        self._conditions = call.Conditions.of(optimised, self._program, in_memory)

    def _check_reachable(self, variable: Variable) -> None:
        if any(variable.type.pointers[1:]):
            raise Unguardable(
                f"the rows of {variable.name} are separate pointers, which may overlap anything"
            )
        if self._context.is_per_thread(variable):
            raise Unguardable(f"each thread has its own {variable.name}")
        if not self._context.is_in_scope(variable):
            raise Unguardable(f"a function that it calls uses {variable.name}, which is not in scope there")

    def around(self, statements: list[str]) -> list[str]:
        """The statements behind all the tests, with the sizes that they use declared."""
        spans, disjoint = self.disjoint()
        run = [*spans, *_only_if([*self.sizes_fit(), *disjoint], statements)]
        sizes = used_constants({THREADS.name: "po_threads()", **self.sizes()}, self._printer, run)
        comparison, same_macros = self.same_macros()
        return [*comparison, *_only_if([*same_macros, *self.same_types()], [*sizes, *run])]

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
        typed = [(each.name + "[0]" * each.type.rank, each.type.dtype) for each in self._used]
        typed += [
            (f"(*({name} *)0){'[0]' * ctype.rank}" if ctype.rank else f"({name})0", ctype.dtype)
            for name, ctype in self._assumptions.types.items()
        ]
        constants = self._assumptions.constants
        typed += [(name, value.dtype) for name, value in constants.items()]
        tests = []
        for text, dtype in typed:
            assert dtype is not None
            macro = f"po_is_{short_name(dtype)}"
            own = source_type(dtype)
            self.macros[macro] = f"(x) _Generic(x, {own}: 1, {_SYNONYMS.get(dtype, '')}default: 0)"
            tests.append(f"{macro}({text})")
        tests += [self._has_value(name, value.expr) for name, value in constants.items()]
        return tests + [f"{variable.name} == {value}" for variable, value in self._links.constants.items()]

    def _has_value(self, name: str, value: Expr) -> str:
        if value.dtype.is_complex:
            return f"{name} * {name} == -1"
        is_nan = isinstance(value, Const) and math.isnan(value.value)
        return f"{name} != {name}" if is_nan else f"{name} == {self._printer.value(value)}"

    def sizes(self) -> dict[str, str]:
        """The value of each size, in C. What a pointer points to is taken to be as long as it is used."""
        values = {
            name: each.name for name, each in self._links.variables.items() if name in self._program.sizes
        }
        for name, (variable, axis) in self._links.extents.items():
            if self._is_measured(name):
                row = variable.name + "[0]" * axis
                values[name] = f"sizeof {row} / sizeof {row}[0]"
        values |= {name: self._printer.value(value) for name, value in self._conditions.derived.items()}
        for name, (variable, _) in self._links.extents.items():
            if name not in values:
                values[name] = self._printer.index(self._rows_used(variable) or const(_UNBOUNDED))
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
        return list(dict.fromkeys(tests))

    def _can_fail(self, condition: call.SizeCondition) -> bool:
        match condition:
            case call.Extent() | call.OutputShape():  # shapes are read from the declarations
                return False
            case call.InRange(size):  # an extent measures memory that exists
                dtype = self._links.variables[size].type.dtype if size in self._links.variables else None
                return size not in self._links.extents and (dtype is None or dtype.itemsize > 4)
            case Requirement() | call.Assumption():
                return True

    def disjoint(self) -> tuple[list[str], list[str]]:
        """Declarations of each array's length in bytes, and the tests that no two overlap."""
        ends: dict[Variable, str] = {}
        lines, tests = [], []
        for pair in filter(None, map(self._may_overlap, self._conditions.on_memory)):
            for variable in pair:
                if variable not in ends:
                    ends[variable] = self._names.fresh(f"{variable.name}_bytes")
                    lines.append(f"const {_ADDRESS} {ends[variable]} = {self._bytes(variable)};")
            spans = (f"{'&' * each.is_scalar}{each.name}, {ends[each]}" for each in pair)
            tests.append(f"po_apart({', '.join(spans)})")
        if tests:
            first, second = f"({_ADDRESS})(a)", f"({_ADDRESS})(b)"
            self.macros["po_apart"] = f"(a, m, b, n) ({first} + m <= {second} || {second} + n <= {first})"
        return lines, tests

    def _may_overlap(self, condition: call.MemoryCondition) -> list[Variable]:
        """The two variables whose addresses must be compared, unless C guarantees the condition."""
        match condition:
            case call.Writable() | call.Aligned() | call.UnitStride() | call.NoSelfOverlap():
                return []
            case call.Disjoint(names):
                pair = [self._links.variables[name] for name in names]
                pointers = [each for each in pair if each.type.pointers[:1] == (True,)]
                if not pointers:
                    return []
                unknown = [each.name for each in pair if not each.is_scalar and self._bytes(each) is None]
                if unknown and not any("restrict" in each.type.qualifiers for each in pointers):
                    raise Unguardable(
                        f"data decides how far {unknown[0]} reaches, so {pair[0].name} and {pair[1].name} "
                        f"may overlap; declare {pointers[0].name} restrict if they do not"
                    )
                return [] if unknown else pair

    def _is_addressable(self, scalar: Variable) -> bool:
        return scalar.kind is Kind.STATIC or scalar in self._context.escaped

    def _array(self, variable: Variable) -> Array:
        (name,) = (name for name, each in self._links.variables.items() if each is variable)
        return self._program.arrays[name]

    def _rows_used(self, variable: Variable) -> Expr | None:
        """One more than the greatest first subscript; None if data decides that."""
        if variable not in self._rows:
            array, statements = self._array(variable), self._program.statements
            accesses = [
                each for statement in statements for each in statement.accesses if each.array == array.name
            ]
            self._rows[variable] = _rows_used(accesses)
        return self._rows[variable]

    def _bytes(self, variable: Variable) -> str | None:
        if variable.is_scalar or _is_declared(variable, 0):
            return f"sizeof {variable.name}"
        if self._rows_used(variable) is None:
            return None
        array = self._array(variable)
        extents = (
            self._printer.operand(each, UNARY) for each in array.shape[: array.rank if array.flat else 1]
        )
        return " * ".join([f"sizeof {variable.name}[0]", *extents])


def _rows_used(accesses: list[Access]) -> Expr | None:
    if any(each.reference and isinstance(each.reference.indices[0], Checked) for each in accesses):
        return None
    relations = (each.relation for each in accesses)
    rows = (each.project_out(OUT, 1, each.dim(OUT) - 1).range().reset_tuple_id() for each in relations)
    used = reduce(isl.Set.union, rows, isl.Set("{ [x] : false }")).remove_divs().coalesce()
    if not used.dim_has_upper_bound(isl.dim_type.set, 0):
        return None
    return simplify(op("max", value_expr(used.dim_max(0)) + 1, ZERO))


def _is_declared(variable: Variable, axis: int) -> bool:
    return not variable.type.pointers[axis] and (
        variable.type.extents[axis] is not None or variable.initialiser is not None
    )


def _without_extents(condition: Expr, extents: list[str], ranges: dict[Expr, tuple[float, float]]) -> Expr:
    """The condition with each comparison against an unbounded extent decided."""
    if condition.variables.isdisjoint(extents):
        return condition
    if all(child.dtype is DType.BOOL for child in condition.children):
        children = tuple(_without_extents(child, extents, ranges) for child in condition.children)
        return simplify(condition.with_children(children))
    return simplify(condition, ranges | dict.fromkeys(map(Var, extents), (_UNBOUNDED, math.inf)))


def _only_if(tests: list[str], body: list[str]) -> list[str]:
    lines = broken(f"if ({' && '.join(tests)}) {{") if tests else ["{"]
    return [*lines, *indented(body), "}"]
