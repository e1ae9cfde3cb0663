"""Keeps the vectors of a stencil within cache lines, where a register is as wide as a line.

There every access that is not aligned touches two lines, and costs twice as much.

    vector j in range(1, n): B[j] = A[j - 1] + A[j + 1]

`align_rows` runs vectors over whole lines of B, with masks at the two ends. Arrays of one shape are usually
aligned alike, so `shift_neighbours` then makes A[j - 1] and A[j + 1] by shuffles of A[j]. The rows of a large
output are aligned too, for `streams`.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial, reduce

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.lane_scans import handovers
from polyopt.codegen.passes.loop_ranges import assignments, guarded, is_affine, with_values
from polyopt.codegen.passes.streams import only_written, streams_if
from polyopt.model.expr import (
    FALSE,
    ONE,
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
    select,
    substitute,
    walk,
)
from polyopt.model.linear import Linear, linear, step_along
from polyopt.model.program import Role
from polyopt.model.tree import LoopKind

LINE_BYTES = 64
ALIGNED = "$aligned"  # ends the name of the first aligned iteration
FEWEST_REGISTERS = 6  # in a row that is worth aligning
MOST_ROWS_REALIGNED = 8  # each takes a register, and two for its addresses
MOST_OPERATIONS_PER_LOAD = 4  # past this, the arithmetic hides the cost of the loads


def align_rows(function: ir.Function, backend: Backend) -> ir.Block:
    def in_nest(nest: ir.Stmt) -> ir.Block:
        # The sweeps beside a stencil, such as a copy back, are in cache too.
        has_stencil, outputs = _has_stencil(nest), only_written(function, nest)

        def aligned(loop: ir.Stmt) -> ir.Block:
            if (
                not isinstance(loop, ir.For)
                or loop.kind is not LoopKind.VECTOR
                or not (has_stencil or outputs)
            ):
                return (loop,)
            targets = _rows_written(function, loop)
            streams = streams_if(function, backend, loop, targets, outputs)
            if has_stencil and targets and _is_bound_by_loads(loop, targets[0]):
                return _in_lines(loop, targets[0], streams)
            return (
                (loop,) if streams == FALSE else guarded(streams, _in_lines(loop, targets[0], TRUE), (loop,))
            )

        return ir.rewrite_nodes((nest,), aligned)

    return tuple(new for nest in function.body for new in in_nest(nest))


def _in_lines(loop: ir.For, target: Load, streams: Expr) -> ir.Block:
    size, name = target.dtype.itemsize, loop.variable
    line, first, strip = LINE_BYTES // size, Var(f"{name}{ALIGNED}"), Var(f"{name}$strip")
    lanes, whole = min(line, loop.width), max(line, loop.width)
    address = ir.Address(target.array, substitute(target, {name: loop.start}).children)
    last = first + op("max", loop.stop - first, ZERO) // whole * whole

    def vectors(start: Expr, stop: Expr, width: int, mask: Expr) -> ir.For:
        body = with_values(guarded(mask, loop.body), {name: strip + Var(name)})
        one = replace(loop, start=ZERO, stop=const(width), width=width, window=(0, width - 1), body=body)
        return ir.For(strip.name, start, stop, width, (one,))

    before_stop = op("lt", Var(name), loop.stop)
    head = vectors(first - line, first, lanes, all_of(op("ge", Var(name), loop.start), before_stop))
    middle = vectors(first, last, loop.width, TRUE)
    if streams != FALSE:
        flag = select(streams, ONE, ZERO)
        middle = ir.For(ir.STREAMS.name, flag, flag + 1, 1, (middle,))
    rows = (
        *guarded(op("gt", first, loop.start), (head,)),
        middle,
        vectors(last, loop.stop, lanes, before_stop),
    )
    start = loop.start + -address % LINE_BYTES // size
    return (ir.For(first.name, start, start + 1, 1, rows),)


def _has_stencil(nest: ir.Stmt) -> bool:
    """Whether some vector loop reads one array at several places."""
    for loop in ir.nodes((nest,)):
        if isinstance(loop, ir.For) and loop.kind is LoopKind.VECTOR:
            read = loads(*(value for assign in assignments(loop.body) for value in assign.values))
            arrays = [element.array for element in read if loop.variable in element.variables]
            if len(set(arrays)) < len(arrays):
                return True
    return False


def _rows_written(function: ir.Function, loop: ir.For) -> list[Load]:
    """The elements that the loop stores, if it does nothing but step along rows."""
    inside = list(ir.nodes(loop.body))
    is_plain = all(isinstance(node, ir.Assign | ir.Allocate | ir.Prefetch) for node in inside)
    if loop.step != 1 or loop.partials or handovers(loop) or not is_plain:
        return []
    moving = [e for e in loads(*ir.expressions(loop.body)) if loop.variable in e.variables]
    private = {node.array.name for node in inside if isinstance(node, ir.Allocate)}
    if not all(e.array not in private and _is_along_row(function, e, loop.variable) for e in moving):
        return []
    return [
        t for assign in assignments(loop.body) for t in assign.targets if isinstance(t, Load) and t in moving
    ]


def _is_bound_by_loads(loop: ir.For, target: Load) -> bool:
    nodes = list(walk(*ir.expressions(loop.body)))
    moving = [e for e in nodes if isinstance(e, Load) and loop.variable in e.variables]
    work = [node.name for node in nodes if isinstance(node, Op) and node.dtype.is_float]
    if len(work) > MOST_OPERATIONS_PER_LOAD * len(moving) or not SLOW_OPERATIONS.isdisjoint(
        set(work) - {"div"}
    ):
        return False
    lanes = LINE_BYTES // target.dtype.itemsize
    is_short = loop.window and loop.window[1] - loop.window[0] < FEWEST_REGISTERS * lanes
    return not is_short and lanes <= 16 and loop.width in (lanes, 2 * lanes, 4 * lanes)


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
    def shifted(loop: ir.Stmt, is_cached: bool) -> ir.Block:
        if not (
            isinstance(loop, ir.For) and isinstance(loop.start, Var) and loop.start.name.endswith(ALIGNED)
        ):
            return (loop,)
        if not all(
            isinstance(node, ir.Assign | ir.Allocate) or _is_for_next_row(node, loop)
            for node in ir.nodes(loop.body)
        ):
            return (loop,)
        loop = _with_shuffles(function, loop)
        return _realigned(loop) if is_cached else (loop,)

    nests = (ir.rewrite_nodes((nest,), partial(shifted, is_cached=_revisits(nest))) for nest in function.body)
    return tuple(new for nest in nests for new in nest)


def _is_for_next_row(node: ir.Stmt, loop: ir.For) -> bool:
    """Whether it prefetches a row that the loop does not read. Others are for loops that memory holds up."""
    read = loads(*(value for assign in assignments(loop.body) for value in assign.values))
    rows = {(element.array, element.indices[:-1]) for element in read}
    return isinstance(node, ir.Prefetch) and (node.element.array, node.element.indices[:-1]) not in rows


def _revisits(node: ir.Stmt) -> bool:
    """Whether it is a loop over steps or waves, whose grid is in cache. In memory, alignment gains little."""
    if not isinstance(node, ir.For | ir.While):
        return any(_revisits(inner) for block in ir.inner_blocks(node) for inner in block)
    targets = (t for assign in assignments(node.body) for t in assign.targets if t.lanes > 1)
    is_serial = isinstance(node, ir.While) or node.kind is LoopKind.SERIAL
    return is_serial and any(node.variable not in target.variables for target in targets)


def _realigned(loop: ir.For) -> ir.Block:
    """If some row is not aligned as the target is, every row is loaded by lines and shifted in registers."""
    assigns = assignments(loop.body)
    stored = {target for assign in assigns for target in assign.targets}
    shifts: dict[Expr, Expr] = {}
    for element in ir.always_evaluated(value for assign in assigns for value in assign.values):
        if isinstance(element, Load) and element not in stored and element.dtype.itemsize >= 4:
            size = element.lanes * element.dtype.itemsize
            if element.lanes > 1 and size % LINE_BYTES == 0 and loop.variable in element.variables:
                first = replace_nodes(
                    element, {Var(loop.variable): loop.start, ir.Lanes(element.lanes): ZERO}
                )
                address = ir.Address(element.array, first.children)
                shifts[element] = select(op("eq", address % 4, ZERO), address % LINE_BYTES, ZERO)
    # The rows of a volume are too short to pay for the test.
    is_volume = sum(len(set(axis)) > 1 for axis in zip(*(e.children[:-1] for e in shifts), strict=False)) > 1
    if is_volume or not 2 <= len(shifts) <= MOST_ROWS_REALIGNED:
        return (loop,)
    by_lines = {element: ir.Realigned(element, shift) for element, shift in shifts.items()}
    other = ir.map_expressions((loop,), lambda expr: replace_nodes(expr, by_lines))
    is_off = op("ne", reduce(partial(op, "or"), shifts.values()), ZERO)
    is_long = op("ge", loop.stop - loop.start, const(FEWEST_REGISTERS * loop.step))
    return (ir.If(select(is_long, is_off, FALSE), other, (loop,)),)


def _with_shuffles(function: ir.Function, loop: ir.For) -> ir.For:
    """The statements of an unrolled window share a row. A shuffle loads what it needs wherever it stands."""
    rows: dict[tuple[object, ...], dict[int, Load]] = defaultdict(dict)
    for element in ir.always_evaluated(value for assign in assignments(loop.body) for value in assign.values):
        if isinstance(element, Load) and element.lanes > 1 and element.dtype.itemsize >= 4:
            if (axis := _row_axis(function, element)) is None:  # a strided argument has no rows
                continue
            form = linear(element.indices[axis])
            others = element.indices[:axis], element.indices[axis + 1 :]
            rows[element.array, others, frozenset(form.terms.items())][form.constant] = element
    shuffles: dict[Expr, Expr] = {}
    for row in rows.values():
        shuffles |= _from_the_middle(function, row) if len(row) > 1 else {}

    def rule(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.Assign):
            return (node,)
        # In the side of a choice, the lanes that are off would not be loaded for their neighbours.
        own = {e: shuffles[e] for e in ir.always_evaluated(node.values) if e in shuffles}
        return (replace(node, values=tuple(replace_nodes(value, own) for value in node.values)),)

    return replace(loop, body=ir.rewrite_nodes(loop.body, rule))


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
