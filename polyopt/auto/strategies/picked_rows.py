"""Sums of the rows of a table that data picks: a sparse matrix times a dense one, or an embedding bag.

The vectors run across the columns, and their sums stay in registers from one row to the next.
`codegen.passes.picked_rows` prefetches the rows.
"""

from __future__ import annotations

from polyopt.auto.analysis.contractions import accumulates
from polyopt.auto.analysis.strides import is_short, iterators, lanes, references
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Outcome, Site
from polyopt.model.expr import Checked, Load
from polyopt.model.linear import step_along
from polyopt.model.tree import Loop, top_loops

USUAL_COLUMNS = 64


def sum_picked_rows(plan: Plan, site: Site) -> Outcome | None:
    """For the loop over the picks. If that over the columns is outside it, `outer_loop` does the same."""
    loop, inner = site.loop, site.loop.body
    if not isinstance(inner, Loop) or top_loops(inner.body) or len(loop.statements) > 1:
        return None
    (statement,) = plan.statements(loop)
    moved = iterators(plan, statement.name)
    if (
        not (statement.reduction or accumulates(statement))
        or loop not in moved
        or inner not in moved
        or is_short(plan, inner)
    ):
        return None
    along, across = moved[loop], moved[inner]
    rows = (element for element in references(statement) if is_picked_row(element, across))
    if not any(along in element.indices[0].variables for element in rows):
        return None
    starts_anywhere = not statement.domain.dim_min(statement.iterators.index(along)).is_cst()
    is_one_of_many = site.threads is not Threads.FREE or (starts_anywhere and not plan.depth(loop))
    if not is_one_of_many or any(along in target.variables for target in statement.targets):
        return None
    width = plan.choose("columns of a sparse product", strip_width(plan, inner, lanes(plan, [statement])))
    if not (plan.reorder(inner, loop) and plan.vectorize(inner, width)):
        return None
    plan.explain(f"{inner.name}: its sums stay in registers for all the rows that are picked")
    return Outcome()


def is_picked_row(element: Load, across: str) -> bool:
    """Whether data picks its row, and the iterator only steps along that."""
    if len(element.indices) < 2 or not isinstance(element.indices[0], Checked):
        return False
    return across not in element.indices[0].variables and step_along(element.indices[-1], across) == 1


def strip_width(plan: Plan, columns: Loop, register: int, is_masked: bool = False) -> int:
    """Each strip takes a pass over the picks, so it is as wide as the columns and the registers allow.

    A masked strip fetches the lines of its idle lanes too, so it should have few.
    """
    count = plan.extent(columns) or plan.typical(columns) or USUAL_COLUMNS
    width = plan.target.vector_registers // 4 * register
    while width > register and (-count % width > count // 3 if is_masked else width > count):
        width //= 2
    return width
