"""The test for overlap of the rows that a table of pointers gives, as in a `double **`.

One pass finds the stretch of memory in which each matrix lies, and whether its rows come in order of address.
That settles rows in one block, and most that were allocated one by one. Any others are sorted.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import islpy as isl

from polyopt.codegen.c.expressions import AND, PRODUCT, UNARY, ExpressionPrinter
from polyopt.codegen.c.layout import broken, indented, only_if
from polyopt.frontends.c.derived import shown
from polyopt.model.analysis.extents import estimated_work
from polyopt.model.expr import TRUE
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import PARAM, SET, isl_name, set_expr, value_expr
from polyopt.model.program import Program
from polyopt.tools.cc.blocks import Block, Unguardable
from polyopt.tools.cc.reaches import Reaches

ADDRESS = "unsigned long long"
_WORK_FOR_A_ROW = 128  # statement instances; with fewer, sorting would cost more than the new loops gain
_SORT_AND_SWEEP = f"""\
for (long long po_runs = 2; po_runs > 1; po_spare = po_from, po_from = po_to, po_to = po_spare) {{
    long long po_first = 0, po_second, po_stop;
    for (po_runs = 0; po_first < po_count; po_first = po_stop, po_runs++) {{
        for (po_second = po_first + 1; po_second < po_count; po_second++)
            if (!po_precedes(po_second - 1, po_second)) break;
        for (po_stop = po_second; po_stop < po_count; po_stop++)
            if (po_stop > po_second && !po_precedes(po_stop - 1, po_stop)) break;
        for (long long po_i = po_first, po_j = po_second, po_k = po_first; po_k < po_stop; po_k++)
            po_to[po_k] = po_j == po_stop || (po_i < po_second && po_precedes(po_i, po_j))
                ? po_from[po_i++] : po_from[po_j++];
    }}
}}
{ADDRESS} po_used = 0, po_written = 0;
for (po_are_apart = 1; po_count--; po_from++) {{
    po_are_apart &= po_from->po_start >= (po_from->po_is_written ? po_used : po_written);
    if (po_from->po_end > po_used) po_used = po_from->po_end;
    if (po_from->po_is_written) po_written = po_from->po_end;
}}"""
MACROS = {"po_precedes": "(i, j) (po_from[i].po_start <= po_from[j].po_start)"}


class Span(NamedTuple):
    """An address and a length in bytes, in C."""

    start: str
    length: str

    def __str__(self) -> str:
        return f"{self.start}, {self.length}"


class RowTests:
    def __init__(self, program: Program, reaches: Reaches, printer: ExpressionPrinter) -> None:
        self._program, self._reaches, self._printer = program, reaches, printer
        self._used = cache(lambda block: reaches.elements(block.arrays, block.depth + block.is_array))

    def can_list(self, block: Block) -> bool:
        return self._used(block) is not None

    def exist(self, tables: Sequence[Block]) -> list[str]:
        """The tests that the source is sure to load each row pointer, or one on either side of it."""
        tests = []
        for block in tables:
            depth = block.depth
            if depth == 1 and block.variable.type.pointers[:1] == (False,) and block.variable.type.extents[0]:
                continue
            used, certain = (
                self._reaches.elements(block.arrays, depth, is_sure) for is_sure in (False, True)
            )
            assert used is not None and certain is not None
            outer = "".join(f"x{n}, " for n in range(depth - 1))
            below, above = (
                certain.apply(isl.Map(f"{{ [{outer}a] -> [{outer}b] : b {sign} a }}"))
                for sign in ("<=", ">=")
            )
            doubtful = used.subtract(below.intersect(above)).params()
            if not doubtful.is_empty():
                if used.params().is_subset(doubtful):
                    raise Unguardable(
                        f"data decides which rows of {shown(block.variable)} are used, so some may not exist"
                    )
                tests.append(self._printer.operand(set_expr(doubtful.complement()), AND))
        return list(dict.fromkeys(tests))

    def around(
        self,
        tables: Sequence[Block],
        spans: Mapping[Block, Span],
        pairs: Sequence[tuple[Block, Block]],
        statements: list[str],
    ) -> list[str]:
        """The statements, behind the test that the rows which are written are apart from all else."""
        lines, hulls = ["int po_are_apart = 1;", f"long long po_count = {len(spans)};"], dict(spans)
        for block in tables:
            low, high = (self._printer.names.fresh(f"{block.variable.name}_{end}") for end in ("low", "high"))
            hulls[block] = Span(low, f"({high} - {low})")
            widen = [
                *[f"po_are_apart &= po_start >= {high} || po_end <= {low};"] * bool(block.written),
                f"{low} = po_start < {low} ? po_start : {low};",
                f"{high} = po_end > {high} ? po_end : {high};",
                "po_count++;",
            ]
            lines += [f"{ADDRESS} {low} = -1, {high} = 0;", *self._for_each_row(block, widen)]
        if pairs:
            apart = " && ".join(f"po_apart({hulls[one]}, {hulls[other]})" for one, other in pairs)
            lines += broken(f"po_are_apart = po_are_apart && {apart};")
        work = self._printer.operand(estimated_work(self._program), PRODUCT)
        lines += only_if(
            ["!po_are_apart", f"{work} / {_WORK_FOR_A_ROW} >= po_count"], self._sorted(tables, spans)
        )
        return [*lines, *only_if(["po_are_apart"], statements)]

    def _sorted(self, tables: Sequence[Block], spans: Mapping[Block, Span]) -> list[str]:
        """A merge sort of the runs that are in order already, and then one sweep."""

        def listed(start: str, end: str, block: Block) -> list[str]:
            return broken(
                f"po_from[po_count++] = (struct po_row){{{start}, {end}, {int(bool(block.written))}}};"
            )

        fill = ["struct po_row *po_from = po_rows, *po_to = po_rows + po_count, *po_spare;", "po_count = 0;"]
        for block, (start, length) in spans.items():
            fill += listed(f"({ADDRESS})({start})", f"({ADDRESS})({start}) + {length}", block)
        for block in tables:
            fill += self._for_each_row(block, listed("po_start", "po_end", block))
        return [
            f"struct po_row {{ {ADDRESS} po_start, po_end, po_is_written; }};",
            "struct po_row *const po_rows = __builtin_malloc(2 * sizeof *po_rows * po_count);",
            *only_if(["po_rows"], [*fill, *_SORT_AND_SWEEP.splitlines()]),
            "__builtin_free(po_rows);",
        ]

    def _for_each_row(self, block: Block, body: list[str]) -> list[str]:
        """The body can use `po_start` and `po_end`."""
        index, used = self._printer.index, self._used(block)
        assert used is not None
        rows = [f"$row{n or ''}" for n in range(block.depth)]
        text = block.text([self._printer.names[each] for each in rows])
        start, end = f"({ADDRESS}){text}", f"({ADDRESS}){text} + sizeof *{text}"
        if block.is_array:
            columns = _as_sizes(used.remove_divs().coalesce(), rows)
            ends = value_expr(columns.dim_min(0)), value_expr(columns.dim_max(0)) + 1
            start, end = (
                f"{start} + sizeof *{text} * {self._printer.operand(simplify(each), UNARY)}" for each in ends
            )
            start = start.removesuffix(f" + sizeof *{text} * 0")
        lines = [f"const {ADDRESS} po_start = {start};", *broken(f"const {ADDRESS} po_end = {end};"), *body]
        for level in reversed(range(block.depth)):
            values = used.project_out(SET, level + 1, used.dim(SET) - level - 1).coalesce()
            if not values.is_equal(isl.Set.from_basic_set(values.remove_divs().simple_hull())):
                lines = only_if([index(set_expr(_as_sizes(values, rows[: level + 1]).params()))], lines)
            values, row = (
                _as_sizes(values.remove_divs().coalesce(), rows[:level]),
                self._printer.names[rows[level]],
            )
            low, high = (index(simplify(value_expr(each))) for each in (values.dim_min(0), values.dim_max(0)))
            lines = [
                *broken(f"for (long long {row} = {low}; {row} <= ({high}); {row}++) {{"),
                *indented(lines),
                "}",
            ]
        is_used = set_expr(used.params())
        return lines if is_used == TRUE else only_if([index(is_used)], lines)


def _as_sizes(values: isl.Set, names: Sequence[str]) -> isl.Set:
    """With its first dimensions as parameters."""
    for position, name in enumerate(names):
        values = values.set_dim_name(SET, position, isl_name(name))
    return values.move_dims(PARAM, values.dim(PARAM), SET, 0, len(names))
