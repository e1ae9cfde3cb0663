"""The first position, the step and the length of a slice, as `slice.indices` gives them."""

from __future__ import annotations

from collections.abc import Sequence

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.chunks import Bound
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.integers import as_index
from polyopt.model.expr import (
    DIVISIONS,
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Op,
    all_of,
    const,
    loads,
    op,
    select,
    walk,
)
from polyopt.model.linear import simplify

Range = tuple[Expr, Expr, Expr]


def sliced(out: Emitter, item: slice, extent: Expr) -> Range:
    step = ONE if item.step is None else out.let(as_index(out, item.step, "the step of a slice"), "step")
    if step == ZERO:
        raise SourceError("the step of a slice cannot be zero")
    is_forward = _is_forward(out, step)
    bounds = [
        None if each is None else as_index(out, each, "a bound of a slice")
        for each in (item.start, item.stop)
    ]
    if any(each and out.builder.affine(each, out.location) is None for each in bounds):
        if out.general or is_forward != TRUE or loads(*filter(None, bounds)):
            return _clamped_at_run_time(out, bounds, step, is_forward, extent)
        first, end = (Bound(out, each) if each else None for each in bounds)
        if first and end and (span := _whole_chunk(out, first, end, extent)) is not None:
            return simplify(first.value), step, _count(out, span, step)
        if first:
            first.stays_below(extent)
        bounds = [each.affine(name) if each else None for each, name in ((first, "start"), (end, "stop"))]
        if not all(out.builder.holds(op("ge", each, ZERO)) for each in bounds if each):
            return _clamped_at_run_time(out, bounds, step, is_forward, extent)
    # The clamps of a strided slice whose bounds have remainders are too many cases for isl.
    is_intricate = out.general and step != ONE and any(_has_moving_division(out, e) for e in bounds if e)
    if is_intricate or not isinstance(is_forward, Const):
        return _clamped_at_run_time(out, bounds, step, is_forward, extent)
    return _affine(out, bounds, step, is_forward == TRUE, extent)


def _has_moving_division(out: Emitter, bound: Expr) -> bool:
    divisions = (node for node in walk(bound) if isinstance(node, Op) and node.name in DIVISIONS)
    return any(not node.variables.isdisjoint(out.builder.counters) for node in divisions)


def _is_forward(out: Emitter, step: Expr) -> Expr:
    if out.builder.holds(op("lt", step, ZERO)):
        return FALSE
    if out.try_assume(op("gt", step, ZERO)):
        return TRUE
    out.require(op("ne", step, ZERO), "the step of a slice cannot be zero")
    return op("gt", step, ZERO)


def _whole_chunk(out: Emitter, first: Bound, end: Bound, extent: Expr) -> Expr | None:
    """The distance between bounds that move together, if neither is ever clamped."""
    span, low = simplify(end.value - first.value), first.limit(is_upper=False)
    if low is None or not out.builder.is_affine(span) or not end.stays_below(extent):
        return None
    return span if out.try_assume(op("ge", low, ZERO)) and out.try_assume(op("ge", span, ZERO)) else None


def _count(out: Emitter, span: Expr, stride: Expr) -> Expr:
    """Neither is negative."""
    if isinstance(stride, Const):
        return simplify((span + (stride.value - 1)) // stride.value)
    count = out.let(op("max", (span - 1) // stride + 1, ZERO), "length", lambda n: op("ge", n, ZERO))
    count = out.builder.opaque(count)
    if out.builder.is_of_sizes(count):
        out.builder.learn(op("ge", count, ZERO))
    return count


def _affine(out: Emitter, bounds: Sequence[Expr | None], step: Expr, is_forward: bool, extent: Expr) -> Range:
    low, high = (ZERO, extent) if is_forward else (const(-1), extent - 1)
    if bounds[0] and is_forward:
        out.assume_blocks_begin_within(bounds[0], extent)
    start, stop = (
        _clamped(out, bound, extent, low, high) if bound else default
        for bound, default in zip(bounds, (low, high) if is_forward else (high, low), strict=True)
    )
    span = simplify(stop - start if is_forward else start - stop)
    if any(bounds) and not out.try_assume(op("ge", span, ZERO)):
        span = op("max", span, ZERO)
    length = _count(out, span, step if is_forward else -step)
    return (
        (out.builder.opaque(start), step, out.builder.opaque(length))
        if out.general
        else (start, step, length)
    )


def _clamped(out: Emitter, written: Expr, extent: Expr, low: Expr, high: Expr) -> Expr:
    bound = out.affine(written, "bound")
    if not out.try_assume(op("ge", bound, ZERO)):
        if out.builder.is_of_sizes(bound):
            out.try_assume(op("lt", bound, ZERO))  # as in A[r:-r]
        bound = from_the_end(out, bound, extent)
        if not out.try_assume(op("ge", bound, low)):
            bound = op("max", bound, low)
    return simplify(bound if out.try_assume(op("le", bound, high)) else op("min", bound, high))


def from_the_end(out: Emitter, index: Expr, extent: Expr) -> Expr:
    is_backward = op("lt", index, ZERO)
    wrapped = simplify(extent + index)
    return wrapped if out.builder.holds(is_backward) else select(is_backward, wrapped, index)


def _clamped_at_run_time(
    out: Emitter, bounds: Sequence[Expr | None], step: Expr, is_forward: Expr, extent: Expr
) -> Range:
    """The bounds are clamped once, so that with a constant step no element needs a test."""
    low, high = select(is_forward, ZERO, const(-1)), select(is_forward, extent, extent - 1)

    def clamped(bound: Expr | None, default: Expr) -> Expr:
        if bound is None:
            return default
        return select(op("lt", bound, ZERO), op("max", bound + extent, low), op("min", bound, high))

    def is_inside(start: Expr) -> Expr:
        return all_of(op("ge", start, low), op("le", start, high))

    def ends_inside(length: Expr) -> Expr:
        last = start + (length - 1) * step
        is_last_inside = op("lt", last, extent) if is_forward == TRUE else op("ge", last, ZERO)
        return all_of(op("ge", length, ZERO), is_last_inside if isinstance(step, Const) else TRUE)

    first, stop = map(clamped, bounds, (select(is_forward, low, high), select(is_forward, high, low)))
    start = out.builder.opaque(out.let(first, "start", is_inside))
    span, stride = select(is_forward, stop - start, start - stop), select(is_forward, step, -step)
    count = span if stride == ONE else (span - 1) // stride + 1
    length = out.let(op("max", count, ZERO), "length", ends_inside)
    return start, step, out.builder.opaque(length)
