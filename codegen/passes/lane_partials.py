"""Reductions across a vector loop: each lane keeps a partial result, and they are merged after the loop."""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.lane_scans import with_lane_scans
from polyopt.codegen.passes.loop_ranges import assignments, guarded, is_fixed, varying_in, with_state_moved
from polyopt.codegen.passes.thread_partials import is_run
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import FALSE, TRUE, Expr, Load, Slot, all_of, fill, loads, op
from polyopt.model.statement import Reduction
from polyopt.model.tree import LoopKind

State = tuple[Expr, ...]


class NotVectorizable(Exception):
    """The loop has a form that only scalar code can run."""


def can_span(outer: ir.For, vector: ir.For) -> bool:
    """Whether the vector loop's partial results may be kept across the serial loop directly round it."""
    if outer.kind is not LoopKind.SERIAL or not vector.partials:
        return False
    accumulating = {name for part in vector.partials for name in part.statements}
    assigns = [assign for assign in assignments(vector.body) if assign.statement in accumulating]
    targets = {target for assign in assigns for target in assign.targets}
    written = {load.array for load in loads(*targets)}
    others = [load for load in loads(*ir.expressions(vector.body)) if load not in targets]
    rest = (node for node in ir.nodes(vector.body) if node.statements.isdisjoint(accumulating))
    others += loads(*ir.expressions(rest))  # the other statements, and their guards
    return (
        all(part.reduction.commutative for part in vector.partials)
        and len({assign.statement for assign in assigns}) == len(vector.partials)
        and all(is_fixed(target, varying_in(outer)) for target in targets)
        and not any(load.array in written for load in others)
    )


def with_lane_partials(loop: ir.For, width: int, span: ir.For) -> tuple[ir.Block, ir.Block, ir.Block]:
    """What comes before `span`, the loop's body with registers as its accumulators, and what comes after."""
    states = {
        assign.targets: partial.reduction
        for partial in loop.partials
        for assign in assignments(loop.body)
        if assign.statement in partial.statements
    }
    accumulating = {name for partial in loop.partials for name in partial.statements}
    if (scans := with_lane_scans(loop, width, span)) is None:
        raise NotVectorizable
    before, body, after = list(scans[0]), scans[1], list(scans[2])
    merges: list[ir.Stmt] = []
    sums: list[Expr] = []
    for number, (state, reduction) in enumerate(states.items()):
        if not all(is_fixed(element, varying_in(span)) for element in state):
            raise NotVectorizable
        name = f"{loop.variable}$partial{number}"
        lanes = tuple(ir.Register(f"{name}.{n}", element.dtype, width) for n, element in enumerate(state))
        before.append(ir.Assign(lanes, reduction.identity))
        steps, total = _across_lanes(lanes, _interleaving(reduction), f"{name}.merged")
        after += steps
        sums += total if reduction.name == "sum" and not reduction.exact else ()
        merge: ir.Block = (ir.Assign(state, tuple(fill(part, state + total) for part in reduction.merge)),)
        always_runs = span is loop and any(isinstance(n, ir.Assign) and n.targets == state for n in body)
        is_threads_own = all(is_run(index) for element in state for index in element.children)
        if not is_threads_own and not always_runs:
            # If no iteration reaches the element, it may not exist, or may be another thread's.
            reached = ir.Register(f"{name}.reached", BOOL, width)
            before.append(ir.Assign((reached,), (FALSE,)))
            body = _noting(body, state, ir.Assign((reached,), (TRUE,)))
            steps, (anywhere,) = _across_lanes(
                (reached,), (op("or", Slot(0, BOOL), Slot(1, BOOL)),), f"{name}.any"
            )
            merge = (*steps, *guarded(anywhere, merge))
        body = with_state_moved(body, accumulating, dict(zip(state, lanes, strict=True)))
        merges += merge
    # Lanes can overflow where the source does not, as for 1e308, -1e308, 1e308, ...
    again = _in_order(span, accumulating) if sums else ()
    is_finite = all_of(*(op("isfinite", total) for total in sums)) if again else TRUE
    return tuple(before), body, (*after, *guarded(is_finite, tuple(merges), again))


def _in_order(span: ir.For, accumulating: set[str]) -> ir.Block:
    """The reductions alone and without lanes, or nothing if the rest of the loop has changed their items."""
    private = {node.array.name for node in ir.nodes(span.body) if isinstance(node, ir.Allocate)}
    changed: set[str] = set()

    def rule(node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.Assign) and node.statement not in accumulating:
            written = {target.array for target in node.targets if isinstance(target, Load)} - private
            changed.update(written)
            return () if written else (node,)
        if isinstance(node, ir.For):
            return (replace(node, kind=LoopKind.SERIAL, partials=()),)
        return () if isinstance(node, ir.Prefetch) else (node,)

    again = ir.rewrite_nodes((span,), rule)
    has_calls = any(isinstance(node, ir.Call) for node in ir.nodes(again))
    return again if changed.isdisjoint(ir.arrays_in(again)) and not has_calls else ()


def _interleaving(reduction: Reduction) -> State:
    if reduction.merge_interleaved is None and not reduction.commutative:
        raise NotVectorizable
    return reduction.merge_interleaved or reduction.merge


def _noting(body: ir.Block, state: State, note: ir.Assign) -> ir.Block:
    return ir.rewrite_nodes(
        body, lambda n: (n, note) if isinstance(n, ir.Assign) and n.targets == state else (n,)
    )


def _across_lanes(state: State, merge: State, name: str) -> tuple[ir.Block, State]:
    """Steps that merge the halves of a vector state until one lane is left, and that lane."""
    steps: list[ir.Stmt] = []

    def part(of: State, lanes: range) -> State:
        return tuple(ir.Shuffle((vector,), tuple(lanes)) for vector in of)

    def merged(left: State, right: State) -> State:
        result = tuple(ir.Register(f"{name}{len(steps)}.{n}", v.dtype, v.lanes) for n, v in enumerate(left))
        steps.append(ir.Assign(result, tuple(fill(template, left + right) for template in merge)))
        return result

    odd_lanes: list[State] = []
    while (width := state[0].lanes) > 1:
        half = width // 2
        if width % 2:
            odd_lanes.append(part(state, range(width - 1, width)))
        state = merged(part(state, range(half)), part(state, range(half, 2 * half)))
    for lane in odd_lanes:
        state = merged(state, lane)
    return tuple(steps), state
