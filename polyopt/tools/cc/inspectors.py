"""Loops that find the least and the greatest element of an array of subscripts, before the nest runs.

They tell how far `table[row[i] * width + j]` reaches. Only a nest that does much more for each is worth one.
"""

from __future__ import annotations

from collections import defaultdict

from polyopt.codegen.c.expressions import AND, ExpressionPrinter
from polyopt.codegen.c.layout import broken, indented, only_if
from polyopt.frontends.c import derived
from polyopt.frontends.c.lowering import Lowered
from polyopt.model.analysis.extents import estimated_work
from polyopt.model.expr import ZERO, Expr, op
from polyopt.model.linear import evaluate, simplify
from polyopt.model.polyhedra.affine import set_expr, value_expr
from polyopt.tools.cc.reaches import Reaches, inspected_ends

_WORK_FOR_AN_ELEMENT = 4  # statement instances
_USUAL_SIZE = 64
_LARGEST = 2**31  # beyond it, the arithmetic on the ends might overflow


def inspectable(lowered: Lowered, reaches: Reaches) -> set[str]:
    """The plain vectors of integers that the region is sure to read, never writes, and reads much less than
    it works."""
    program, links, found = lowered.program, lowered.links, set()
    for name, variable in links.variables.items():
        array = program.arrays.get(name)
        is_plain = derived.carrier(variable) is variable and name not in {
            *links.origins,
            *program.arrays_written,
        }
        if array and array.rank == 1 and array.dtype.is_integer and array.dtype.itemsize > 2 and is_plain:
            used, certain = (reaches.elements([name], 1, is_sure) for is_sure in (False, True))
            if used is not None and certain is not None and not used.is_empty() and used.is_subset(certain):
                sizes: dict[str, int] = defaultdict(lambda: _USUAL_SIZE)
                found.update([name] if evaluate(_is_worth(lowered, reaches, name), sizes) else [])
    return found


def _is_worth(lowered: Lowered, reaches: Reaches, name: str) -> Expr:
    return op(
        "ge", estimated_work(lowered.program) // _WORK_FOR_AN_ELEMENT, reaches.extent([name], 0) or ZERO
    )


def after_inspection(
    lowered: Lowered, reaches: Reaches, printer: ExpressionPrinter, statements: list[str]
) -> list[str]:
    """The statements can use the ends of each array that `reaches` has asked for."""
    lines, worth, tests = [], [], []
    for name in reaches.inspected:
        used = reaches.elements([name], 1)
        assert used is not None
        array, at = derived.spelled(lowered.links.variables[name]), printer.names["$element"]
        least, greatest = map(printer.index, inspected_ends(name))
        hull = used.remove_divs().coalesce()
        first, last = (printer.index(simplify(value_expr(end))) for end in (hull.dim_min(0), hull.dim_max(0)))
        body = [
            f"const long long po_value = {array}[{at}];",
            f"{least} = po_value < {least} ? po_value : {least};",
            f"{greatest} = po_value > {greatest} ? po_value : {greatest};",
        ]
        loop = [*broken(f"for (long long {at} = {first}; {at} <= ({last}); {at}++) {{"), *indented(body), "}"]
        lines += [
            f"long long {least} = 0, {greatest} = 0;",
            *only_if(
                [printer.index(set_expr(used.params()))], [f"{least} = {greatest} = {array}[{first}];", *loop]
            ),
        ]
        worth.append(printer.operand(_is_worth(lowered, reaches, name), AND))
        tests += [f"{least} >= {-_LARGEST}", f"{greatest} <= {_LARGEST}"]
    return only_if(worth, [*lines, *only_if(tests, statements)])
