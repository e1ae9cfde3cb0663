"""Turns vector loops into vector expressions, with a masked or scalar remainder.

vector i < n: A[i] = 0      ->      for i in range(0, n // 8 * 8, 8): A[i + lanes(8)] = 0;  the rest
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.divergence import with_lanes_diverging
from polyopt.codegen.passes.elementary import has_functions
from polyopt.codegen.passes.lane_partials import NotVectorizable, can_span, with_lane_partials
from polyopt.codegen.passes.lane_scans import handovers
from polyopt.codegen.passes.loop_ranges import (
    assignments,
    guarded,
    has_iterations,
    is_monotonic,
    is_straight_line,
    trip_count,
    with_constant_bounds,
    with_values,
    within,
)
from polyopt.codegen.passes.prefetch import lanes_to_prefetch
from polyopt.codegen.passes.repeated_tests import with_branches_merged
from polyopt.codegen.passes.uniform_registers import with_uniform_registers
from polyopt.model.expr import ZERO, Checked, Expr, Load, Op, Var, const, loads, op, select, substitute, walk
from polyopt.model.linear import evaluate, simplify
from polyopt.model.program import Role
from polyopt.model.tree import LoopKind

FEWEST_GATHERED = 32  # terms of a sum, which pay for merging its lanes and for a second loop


def vectorize(function: ir.Function, backend: Backend) -> ir.Block:
    return _in_block(function.body, backend.vector_bytes)


def _in_block(block: ir.Block, vector_bytes: int) -> ir.Block:
    return tuple(new for node in block for new in _vectorized(node, vector_bytes))


def _is_vector(node: ir.Stmt) -> bool:
    return isinstance(node, ir.For) and node.kind is LoopKind.VECTOR


def _vectorized(node: ir.Stmt, vector_bytes: int) -> ir.Block:
    if not isinstance(node, ir.For):
        return (ir.map_blocks(node, lambda inner: _in_block(inner, vector_bytes)),)
    try:
        if _is_vector(node) and not node.is_static and node.width > 1:
            # The nests inside a body were scheduled on their own, and may have asked for the lanes too.
            return _strips(replace(node, body=ir.rewrite_nodes(node.body, _without_lanes)), vector_bytes)
        match node.body:
            case (ir.For() as inner,) if (
                _is_innermost_vector(inner) and is_straight_line(inner) and can_span(node, inner)
            ):
                return _single_vector(inner, lambda body: (replace(node, body=body),), node)
        if _is_innermost_vector(node):
            return (
                _single_vector(node, lambda body: body, node)
                if is_straight_line(node)
                else _strips(node, vector_bytes)
            )
    except NotVectorizable:
        pass  # every vector loop is legal as a serial one
    kind = LoopKind.SERIAL if _is_vector(node) else node.kind
    return (replace(node, kind=kind, body=_in_block(node.body, vector_bytes)),)


def _without_lanes(node: ir.Stmt) -> ir.Block:
    return (
        replace(node, kind=LoopKind.SERIAL, partials=())
        if isinstance(node, ir.For) and _is_vector(node)
        else node,
    )


def _is_innermost_vector(loop: ir.For) -> bool:
    return _is_vector(loop) and loop.width > 1 and not any(map(_is_vector, ir.nodes(loop.body)))


def _single_vector(loop: ir.For, around: Callable[[ir.Block], ir.Block], span: ir.For) -> ir.Block:
    """`around` makes `span` of the vector's statements: that is the loop itself, or the one round it."""
    is_alone = span is loop
    loop = with_constant_bounds(loop)
    width = evaluate(trip_count(loop), {})
    if width == 1:
        return around(with_values(loop.body, {loop.variable: loop.start}))
    if is_alone and width > 8 and width != _power_of_two(width):
        assert loop.window
        low, high = loop.window
        middle = low + _power_of_two(width)
        windows = [(low, middle - 1), (middle, high)][:: loop.step]
        parts = (replace(loop, window=window) for window in windows)
        return tuple(new for part in parts for new in _single_vector(part, around, part))
    before, body, after = with_lane_partials(loop, width, span)
    return *before, *around(_in_lanes(replace(loop, body=body), loop.start, width)), *after


def _power_of_two(most: int) -> int:
    """LLVM keeps a wide vector of any other length in memory."""
    return 1 << most.bit_length() - 1


def _strips(loop: ir.For, vector_bytes: int) -> ir.Block:
    """Whole vectors, then single registers if the vectors are several, then what is left."""
    itemsize = max((load.dtype.itemsize for load in loads(*ir.expressions(loop.body))), default=8)
    native = min(max(vector_bytes // itemsize, 1), _power_of_two(loop.width))
    has_inner_loops = any(isinstance(node, ir.For) for node in ir.nodes(loop.body))
    widest = _power_of_two(loop.width)
    if loop.loop_count > 1 and not loop.is_static:  # the loops inside need masks in any case
        return _strip(loop, widest, masked=True)
    overlaps = native > 1 and _may_repeat(loop)
    widths = [widest, native] if widest > 2 * native and not has_inner_loops and not overlaps else [widest]
    result: list[ir.Stmt] = []
    start = loop.start
    trips = trip_count(loop)
    if _sums_a_sparse_row(loop):
        trips = select(op("lt", trips, const(FEWEST_GATHERED)), ZERO, trips)
    for width in widths:
        stop = simplify(loop.start + trips // width * (width * loop.step))
        result += _strip(replace(loop, start=start, stop=stop), width, masked=False)
        start = stop
    rest = replace(loop, start=start, kind=LoopKind.SERIAL)
    if _sums_a_sparse_row(loop):
        rest = replace(rest, body=tuple(node for node in rest.body if not isinstance(node, ir.Prefetch)))
    if rest.start == rest.stop:
        return tuple(result)
    if overlaps:
        is_long = simplify(op("ge", trip_count(loop), const(native)))
        return *result, *guarded(is_long, (_ending_on_a_vector(rest, native),), (rest,))
    # A masked pass costs more than a few scalar iterations, unless each of those is long.
    is_long_body = has_inner_loops or has_functions(*ir.expressions(loop.body))
    is_masked = is_long_body and native > 1 and _is_contiguous(loop) and not handovers(loop)
    return *result, *(_strip(rest, native, masked=True) if is_masked else (rest,))


def _sums_a_sparse_row(loop: ir.For) -> bool:
    subscripts = (node for node in walk(*ir.expressions(loop.body)) if isinstance(node, Checked))
    gathers = any(loop.variable in element.variables for element in loads(*subscripts))
    return gathers and bool(loop.partials) and bool(loop.start.variables)


def _may_repeat(loop: ir.For) -> bool:
    """Whether running its last iterations twice changes nothing: it reads no array that it writes."""
    inside = list(ir.nodes(loop.body))
    if not loop.independent or loop.partials or loop.step != 1 or any(isinstance(n, ir.Call) for n in inside):
        return False
    assigns = assignments(loop.body)
    targets = [target for assign in assigns for target in assign.targets]
    roots = [node.condition for node in inside if isinstance(node, ir.If)]
    roots += [node.value for node in inside if isinstance(node, ir.Let)]
    roots += [value for assign in assigns for value in assign.values]
    reads = loads(*roots, *(index for target in targets for index in target.children))
    private = {node.array.name for node in inside if isinstance(node, ir.Allocate)}
    written = {target.array for target in targets if isinstance(target, Load)} - private
    return written.isdisjoint(read.array for read in reads)


def _ending_on_a_vector(loop: ir.For, width: int) -> ir.For:
    """The last vector is moved back to end where the loop does, over iterations that have already run."""
    first = op("min", Var(loop.variable), simplify(loop.stop - width))
    return ir.For(loop.variable, loop.start, loop.stop, width, _in_lanes(loop, first, width))


def _is_contiguous(loop: ir.For) -> bool:
    """Whether the lanes stay within rows. Under a mask, any other access is a branch for each lane."""
    elements = loads(*ir.expressions(loop.body))
    return not any(loop.variable in index.variables for element in elements for index in element.indices[:-1])


def _strip(loop: ir.For, width: int, masked: bool) -> ir.Block:
    variable = Var(loop.variable)
    before_stop = op("lt" if loop.step > 0 else "gt", variable, loop.stop)
    if masked:
        loop = replace(loop, body=guarded(before_stop, loop.body))
    before, body, after = with_lane_partials(loop, width, loop)
    body = _in_lanes(replace(loop, body=body), variable, width)
    strip = ir.For(loop.variable, loop.start, loop.stop, loop.step * width, body)
    return guarded(has_iterations(loop), (*before, strip, *after)) if before else (strip,)


def _in_lanes(loop: ir.For, first: Expr, width: int) -> ir.Block:
    """The loop's body for `width` iterations at once, from `first`."""
    # What stays scalar speaks of the first lane by another name, so that it does not become a vector.
    lane = f"{loop.variable}$first"
    ends = [{loop.variable: Var(lane) + n * loop.step} for n in (0, width - 1)]

    def widened(node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.Allocate):
            is_uneven = any(loop.variable in extent.variables for extent in node.array.shape)
            if is_uneven or node.array.role is Role.RESIZABLE:
                raise NotVectorizable
            return _private_to_lanes(node, width)
        if isinstance(node, ir.Prefetch):
            lanes = lanes_to_prefetch(node.element, loop.variable, width)
            firsts = ({loop.variable: Var(lane) + n * loop.step} for n in lanes)
            return tuple(request for values in firsts for request in with_values((node,), values))
        if isinstance(node, ir.For) and loop.variable in node.start.variables | node.stop.variables:
            return (_common_range(node, loop.variable, ends) if loop.is_static else node,)
        return (node,)

    body = ir.rewrite_nodes(loop.body, widened)
    body = with_values(body, {loop.variable: first + ir.Lanes(width) * loop.step, lane: first})
    body = body if loop.is_static else with_lanes_diverging(body)
    if any(target.lanes == 1 for assign in assignments(body) for target in assign.targets):
        raise NotVectorizable
    return with_branches_merged(body if loop.is_static else with_uniform_registers(body), is_vector=True)


def _private_to_lanes(allocation: ir.Allocate, width: int) -> ir.Block:
    array = allocation.array
    wide = replace(array, name=f"{array.name}${width}", shape=(*array.shape, const(width)))

    def per_lane(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.array != array.name:
            return node
        return (
            wide.at(*node.indices, ir.Lanes(width))
            if array.shape
            else ir.Register(wide.name, array.dtype, width)
        )

    body = ir.rewrite_uses(allocation.body, array.name, per_lane)
    return (ir.Allocate(wide, body),) if array.shape else body


def _common_range(inner: ir.For, variable: str, ends: list[dict[str, Expr]]) -> ir.For:
    """An inner loop whose bounds differ between lanes runs over all their values, under a mask."""
    if abs(inner.step) != 1:
        raise NotVectorizable

    def extreme(name: str, bound: Expr) -> Expr:
        if isinstance(bound, Op) and bound.name in ("min", "max"):
            return op(bound.name, *(extreme(name, arg) for arg in bound.args))
        if not is_monotonic(bound, variable):
            raise NotVectorizable
        return reduce(lambda a, b: op(name, a, b), (substitute(bound, end) for end in ends))

    earliest, latest = ("min", "max") if inner.step > 0 else ("max", "min")
    start, stop = simplify(extreme(earliest, inner.start)), simplify(extreme(latest, inner.stop))
    return replace(
        inner, start=start, stop=stop, body=guarded(within(inner, Var(inner.variable)), inner.body)
    )
