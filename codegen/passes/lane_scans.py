"""Scans and delays across a vector loop: each lane gets the state from the lane before it.

    before, last = last, A[i]       ->      items = A[i + lanes(4)]
                                            before = (held[3], items[0], items[1], items[2]);  held = items

A scan first joins each item with those before it, in log2(lanes) steps (Hillis and Steele).
"""

from __future__ import annotations

from collections.abc import Iterator

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments, is_fixed, varying_in
from polyopt.model.analysis.scans import Scan, is_handed_on, scan_in
from polyopt.model.expr import Expr, fill, loads
from polyopt.model.linear import step_along


def handovers(loop: ir.For) -> list[ir.Assign]:
    """The assignments that may pass a value between the loop's iterations."""
    found = () if loop.independent else assignments(loop.body)
    return [
        assign
        for assign in found
        if is_handed_on(assign.targets, assign.values)
        and not any(step_along(index, loop.variable) for index in assign.targets[-1].children)
    ]


def with_lane_scans(loop: ir.For, width: int, span: ir.For) -> tuple[ir.Block, ir.Block, ir.Block] | None:
    """What comes before `span`, the loop's body, and what comes after. None if only scalar code can do it."""
    before: list[ir.Stmt] = []
    after: list[ir.Stmt] = []
    steps: dict[ir.Stmt, ir.Block] = {}
    for number, assign in enumerate(handovers(loop)):
        scan = scan_in(assign.targets, assign.values)
        if scan is None or not is_fixed(scan.state, varying_in(span)) or assign not in _always_run(loop.body):
            return None
        others = (node for node in ir.nodes(span.body) if node != assign)
        if any(each.array == scan.state.array for each in loads(*ir.expressions(_own_parts(others)))):
            return None
        held = ir.Register(f"{loop.variable}$scan{number}", scan.state.dtype, width)
        before.append(ir.Assign((held,), (scan.state,)))
        steps[assign] = tuple(_in_lanes(assign, scan, held))
        after.append(ir.Assign((scan.state,), (ir.Shuffle((held,), (width - 1,)),)))
    body = ir.rewrite_nodes(loop.body, lambda node: steps.get(node, (node,))) if steps else loop.body
    return tuple(before), body, tuple(after)


def _own_parts(nodes: Iterator[ir.Stmt]) -> Iterator[ir.Stmt]:
    return (ir.map_blocks(node, lambda inner: ()) for node in nodes)


def _always_run(block: ir.Block) -> Iterator[ir.Stmt]:
    for node in block:
        yield from _always_run(node.body) if isinstance(node, ir.Allocate) else (node,)


def _in_lanes(assign: ir.Assign, scan: Scan, held: ir.Register) -> Iterator[ir.Stmt]:
    width = held.count

    def registers(suffix: str) -> tuple[Expr, ...]:
        return tuple(
            ir.Register(f"{held.name}.{suffix}{n}", item.dtype, width) for n, item in enumerate(scan.items)
        )

    def shifted(earlier: Expr, vector: Expr, lanes: int) -> Expr:
        return ir.Shuffle((earlier, vector), tuple(range(width - lanes, 2 * width - lanes)))

    items, empty = registers("item"), registers("empty")
    yield ir.Assign(items, scan.items, assign.statement, location=assign.location)
    if scan.merge:
        yield ir.Assign(empty, scan.identity)
        for lanes in (1 << n for n in range((width - 1).bit_length())):
            earlier = tuple(shifted(*pair, lanes) for pair in zip(empty, items, strict=True))
            yield ir.Assign(items, tuple(fill(part, earlier + items) for part in scan.merge))
        state = ir.Shuffle((held,), (width - 1,) * width)
        yield ir.Assign(items[:1], (fill(scan.merge[0], (state, *empty[1:], *items)),))
    shown = (shifted(held, items[0], 1), items[0])[: len(assign.targets) - 1]
    yield ir.Assign(
        (*assign.targets[:-1], held), (*shown, items[0]), assign.statement, location=assign.location
    )
