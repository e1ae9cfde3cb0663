"""Register transposes and software prefetches, for vector loops with strided accesses.

Where the lanes lie in different rows, the loop along the rows is unrolled, so that the back end can transpose
in registers. Where they lie in one row and the loop goes down the columns, later rows are prefetched.
"""

from __future__ import annotations

from collections.abc import Iterator

from polyopt.auto.analysis.strides import FAR, is_long, is_private, iterators, operations, references, stride
from polyopt.auto.plan import Plan
from polyopt.codegen.passes.transposes import columns_in_group
from polyopt.model import tree
from polyopt.model.expr import TRUE, Checked, Load
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, LoopKind

MOST_COPIED_OPERATIONS = 128
MOST_COPIED_LANES = 96


def crossing(plan: Plan, loop: Loop, other: Loop, strides: tuple[int, int]) -> Iterator[Load]:
    """The references to memory that have these strides along two nested loops."""
    for statement in plan.statements(max(loop, other, key=plan.depth)):
        moved = iterators(plan, statement.name)
        for element in references(statement) if loop in moved and other in moved else ():
            is_affine = not any(isinstance(index, Checked) for index in element.indices)
            found = stride(plan, element, moved[loop]), stride(plan, element, moved[other])
            if found == strides and is_affine and not is_private(plan, element.array, loop):
                yield element


def most_copies(plan: Plan, vector: Loop, width: int, along: Loop) -> int:
    """How many copies of the body are worth compiling. Vectors that cannot be transposed go lane by lane."""
    statements = plan.statements(max(vector, along, key=plan.depth))
    most = MOST_COPIED_OPERATIONS // max(sum(map(operations, statements)), 1)
    strided = list(crossing(plan, vector, along, (FAR, 1)))
    written = {array for statement in statements for array in statement.arrays_written}
    is_guarded = any(statement.guard != TRUE for statement in statements)
    slow = [e for e in strided if is_guarded or (e.array in written and _has_other_rows(plan, statements, e))]
    return min(most, MOST_COPIED_LANES // (width * len(slow))) if slow else most


def _has_other_rows(plan: Plan, statements: list[Statement], element: Load) -> bool:
    axis = plan.nest.program.arrays[element.array].contiguous_axis
    others = (e for statement in statements for e in references(statement) if e.array == element.array)
    return any(n != axis and a != element.indices[n] for e in others for n, a in enumerate(e.indices))


def group_size(plan: Plan, vector: Loop, width: int, along: Loop) -> int:
    """How many iterations of `along` let the strided vectors of `vector` be transposed; 0 if none do."""
    sizes = (columns_in_group(element.dtype.itemsize) for element in crossing(plan, vector, along, (FAR, 1)))
    size = max((size for size in sizes if size <= width), default=0)
    fits = size <= min(most_copies(plan, vector, width, along), plan.extent(along) or size)
    return size if fits and along.kind is LoopKind.SERIAL else 0


def stream_inner_loops(plan: Plan, vector: Loop) -> None:
    """Transpose or prefetch in the innermost loops of an outer vector loop."""
    fetched = set[str]()
    for handle in [loop for loop, _ in tree.loops(vector.body) if not any(tree.loops(loop.body))]:
        across, along = plan.loop(vector), plan.loop(handle)
        is_stream = along in tree.items(across.body) and is_long(plan, along)
        arrays = {e.array for e in crossing(plan, across, along, (1, FAR)) if is_stream} - fetched
        fetched |= arrays
        size = group_size(plan, across, vector.width, along)
        groups = unroll_by(plan, along, size) if size else None
        for array in sorted(arrays):
            plan.prefetch(
                array, groups or along, -(-plan.choose("rows ahead", 12) // (size if groups else 1))
            )


def unroll_by(plan: Plan, loop: Loop, size: int) -> Loop | None:
    """Returns the loop over the unrolled groups."""

    def steps() -> Loop | None:
        plan.explain(f"{loop.name}: {size} iterations at a time are transposed in registers")
        halves = plan.split(loop, size)
        return halves.outer if halves and plan.unroll(halves.inner) else None

    return plan.all_or_nothing(steps)
