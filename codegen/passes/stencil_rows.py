"""Keeps the vectors of a stencil within cache lines, where a register is as wide as a line.

There every access that is not aligned touches two lines, and costs twice as much.

    vector j in range(1, n): B[j] = A[j - 1] + A[j + 1]

`align_rows` runs vectors over whole lines of B, with masks at the two ends. Arrays of one shape are usually
aligned alike, so `shift_neighbours` then makes A[j - 1] and A[j + 1] by shuffles of A[j].
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import assignments, guarded, is_affine, with_values
from polyopt.model.expr import (
    SLOW_OPERATIONS,
    TRUE,
    ZERO,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    const,
    loads,
    op,
    replace_nodes,
    substitute,
    walk,
)
from polyopt.model.linear import Linear, linear, step_along
from polyopt.model.program import Role
from polyopt.model.tree import LoopKind

LINE_BYTES = 64
ALIGNED = "$aligned"  # ends the name of the first aligned iteration
FEWEST_REGISTERS = 6  # in a row that is worth aligning
MOST_OPERATIONS_PER_LOAD = 4  # past this, the arithmetic hides the cost of the loads


def align_rows(function: ir.Function, backend: Backend) -> ir.Block:
    def aligned(loop: ir.Stmt) -> ir.Block:
        if not isinstance(loop, ir.For) or loop.kind is not LoopKind.VECTOR:
            return (loop,)
        target = _row_written(function, loop)
        if target is None:
            return (loop,)
        size, name = target.dtype.itemsize, loop.variable
        lanes, first, strip = LINE_BYTES // size, Var(f"{name}{ALIGNED}"), Var(f"{name}$strip")
        address = ir.Address(target.array, substitute(target, {name: loop.start}).children)
        last = first + op("max", loop.stop - first, ZERO) // loop.width * loop.width

        def vectors(start: Expr, stop: Expr, width: int, mask: Expr) -> ir.For:
            body = with_values(guarded(mask, loop.body), {name: strip + Var(name)})
            one = replace(loop, start=ZERO, stop=const(width), width=width, window=(0, width - 1), body=body)
            return ir.For(strip.name, start, stop, width, (one,))

        before_stop = op("lt", Var(name), loop.stop)
        head = vectors(first - lanes, first, lanes, all_of(op("ge", Var(name), loop.start), before_stop))
        rows = (
            *guarded(op("gt", first, loop.start), (head,)),
            vectors(first, last, loop.width, TRUE),
            vectors(last, loop.stop, lanes, before_stop),
        )
        start = loop.start + -address % LINE_BYTES // size
        return (ir.For(first.name, start, start + 1, 1, rows),)

    # The sweeps beside a stencil, such as a copy back, are in cache too.
    return tuple(
        new
        for nest in function.body
        for new in (ir.rewrite_nodes((nest,), aligned) if _has_stencil(nest) else (nest,))
    )


def _has_stencil(nest: ir.Stmt) -> bool:
    """Whether some vector loop reads one array at several places."""
    for loop in ir.nodes((nest,)):
        if isinstance(loop, ir.For) and loop.kind is LoopKind.VECTOR:
            read = loads(*(value for assign in assignments(loop.body) for value in assign.values))
            arrays = [element.array for element in read if loop.variable in element.variables]
            if len(set(arrays)) < len(arrays):
                return True
    return False


def _row_written(function: ir.Function, loop: ir.For) -> Load | None:
    """An element that the loop stores at each step along a row, if it does little but load and store."""
    inside = list(ir.nodes(loop.body))
    if loop.step != 1 or loop.partials or not all(isinstance(n, ir.Assign | ir.Allocate) for n in inside):
        return None
    nodes = list(walk(*ir.expressions(loop.body)))
    moving = [e for e in nodes if isinstance(e, Load) and loop.variable in e.variables]
    private = {node.array.name for node in inside if isinstance(node, ir.Allocate)}
    if not all(e.array not in private and _is_along_row(function, e, loop.variable) for e in moving):
        return None
    work = [node.name for node in nodes if isinstance(node, Op) and node.dtype.is_float]
    if len(work) > MOST_OPERATIONS_PER_LOAD * len(moving) or not SLOW_OPERATIONS.isdisjoint(
        set(work) - {"div"}
    ):
        return None
    targets = [t for assign in assignments(loop.body) for t in assign.targets if t in moving]
    if not targets or not isinstance(targets[0], Load):
        return None
    lanes = LINE_BYTES // targets[0].dtype.itemsize
    is_short = loop.window and loop.window[1] - loop.window[0] < FEWEST_REGISTERS * lanes
    return None if is_short or lanes > 16 or loop.width not in (lanes, 2 * lanes, 4 * lanes) else targets[0]


def _is_along_row(function: ir.Function, element: Load, variable: str) -> bool:
    axis = _row_axis(function, element)
    steps = (step_along(index, variable) for index in element.indices)
    return is_affine(element) and all(step == (n == axis) for n, step in enumerate(steps))


def _row_axis(function: ir.Function, element: Load) -> int | None:
    array = function.program.arrays.get(element.array)
    return (
        len(element.indices) - 1 if array is None or array.role is Role.TEMPORARY else array.contiguous_axis
    )


def shift_neighbours(function: ir.Function, backend: Backend) -> ir.Block:
    def shifted(loop: ir.Stmt) -> ir.Block:
        if not isinstance(loop, ir.For) or not (
            isinstance(loop.start, Var) and loop.start.name.endswith(ALIGNED)
        ):
            return (loop,)
        if not all(isinstance(node, ir.Assign | ir.Allocate) for node in ir.nodes(loop.body)):
            return (loop,)
        return (
            replace(loop, body=ir.rewrite_nodes(loop.body, lambda node: (_with_shuffles(function, node),))),
        )

    return ir.rewrite_nodes(function.body, shifted)


def _with_shuffles(function: ir.Function, node: ir.Stmt) -> ir.Stmt:
    if not isinstance(node, ir.Assign):
        return node
    rows: dict[tuple[object, ...], dict[int, Load]] = defaultdict(dict)
    for element in ir.always_evaluated(node.values):
        if isinstance(element, Load) and element.lanes > 1 and element.dtype.itemsize >= 4:
            axis = _row_axis(function, element)
            assert axis is not None
            form = linear(element.indices[axis])
            others = element.indices[:axis], element.indices[axis + 1 :]
            rows[element.array, others, frozenset(form.terms.items())][form.constant] = element
    shuffles: dict[Expr, Expr] = {}
    for row in rows.values():
        shuffles |= _from_the_middle(function, row) if len(row) > 1 else {}
    return replace(node, values=tuple(replace_nodes(value, shuffles) for value in node.values))


def _from_the_middle(function: ir.Function, row: dict[int, Load]) -> dict[Expr, Expr]:
    """The vectors of a row, by their offsets, as shuffles of the middle one and the elements at its ends."""
    low, high = min(row), max(row)
    middle, some = min((low + high) // 2, (low + high + 1) // 2, key=abs), row[low]
    axis, width = _row_axis(function, some), some.lanes
    assert axis is not None
    if max(middle - low, high - middle) > 2 or width < 8:
        return {}
    base = linear(some.indices[axis]) - Linear({}, low)

    def at(index: Linear) -> Load:
        return some.with_children((*some.indices[:axis], index.expr(), *some.indices[axis + 1 :]))

    def vector(offset: int) -> Expr:
        if offset == middle:
            return at(base + Linear({}, middle))
        is_before = offset < middle
        end = at(base.without(ir.Lanes(width)) + Linear({}, offset if is_before else offset + width - 1))
        pair = vector(offset + (1 if is_before else -1)), ir.Shuffle((end,), (0,) * width)
        return ir.Shuffle(
            pair, (2 * width - 1, *range(width - 1)) if is_before else tuple(range(1, width + 1))
        )

    return {element: vector(offset) for offset, element in row.items()}
