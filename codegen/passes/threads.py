"""Leaves one parallel loop on each path, with no partial results, and says when threads are worth it.

parallel i: s += A[i]      ->      parallel t: (for i in chunk t: part[t] += A[i]);  for t: s += part[t]
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations

from polyopt.codegen.backend import Backend
from polyopt.codegen.ir import (
    Allocate,
    Assign,
    Block,
    For,
    Function,
    Let,
    Stmt,
    While,
    expressions,
    inner_blocks,
    map_blocks,
    nodes,
    own_expressions,
    rewrite_nodes,
    uses_variable,
    variables_bound,
)
from polyopt.codegen.passes.loop_ranges import (
    binding,
    depends_on_data,
    guarded,
    has_iterations,
    is_monotonic,
    trip_count,
    with_values,
)
from polyopt.codegen.passes.thread_partials import with_thread_partials
from polyopt.model.expr import (
    ONE,
    SLOW_OPERATIONS,
    TRUE,
    ZERO,
    Expr,
    Load,
    Op,
    Var,
    const,
    loads,
    may_fault,
    op,
    operands,
    substitute,
    walk,
)
from polyopt.model.linear import constant_value, simplify
from polyopt.model.tree import LoopKind

# In operations, of which a core does a few each cycle: several times what a fork and a join cost.
LEAST_WORK_FOR_THREADS = 30_000
SLOW_OPERATION_COST = 12
LARGEST_ESTIMATE = 60  # nodes; past this, a tile is taken to be full
LARGEST_SAMPLE = 400  # nodes; samples grow several times over with each loop of a skewed tile
WIDEST_TILE = 1024  # a wider window may only say that a size is an `int`
USUAL_LENGTH = 32  # of a loop whose bounds say nothing
USUAL_DATA_LENGTH = 8  # of one that data ends; if it is longer, a call finds that out as it runs
_UNKNOWN, _DATA = Var("$unknown"), Var("$data")


def prepare_threads(function: Function, backend: Backend) -> Block:
    def prepared(block: Block, around: tuple[Stmt, ...]) -> Block:
        return tuple(new for node in block for new in visit(node, around))

    def visit(node: Stmt, around: tuple[Stmt, ...]) -> Block:
        if isinstance(node, For) and node.kind is LoopKind.VECTOR:
            return (map_blocks(node, _on_one_thread),)
        if not isinstance(node, For) or node.kind is not LoopKind.PARALLEL:
            return (map_blocks(node, partial(prepared, around=(*around, node))),)
        work = _work((node,), {})
        worth = simplify(op("ge", work, const(LEAST_WORK_FOR_THREADS)))
        grains = simplify(work) // max(LEAST_WORK_FOR_THREADS // 2, 1)
        loop = _collapsed(node)
        loop = replace(loop, body=_on_one_thread(loop.body), worth_threads=worth)
        is_repeated = any(isinstance(each, For | While) for each in around)
        block = _with_grains(
            _with_partials(loop, function, work, is_repeated) if loop.partials else (loop,), grains
        )
        is_row = is_repeated and any(isinstance(e, Let) and e.variable in work.variables for e in around)
        if node.is_static and node.loop_count <= 2 and (is_row or any(isinstance(e, While) for e in around)):
            # Even on one thread, a task's call would show beside a short row, or a short loop in a `while`.
            return guarded(worth, block, tuple(map(_unchunked, _on_one_thread((node,)))))
        return block

    return prepared(function.body, ())


def _with_partials(loop: For, function: Function, work: Expr, is_repeated: bool) -> Block:
    if not is_repeated and any(isinstance(each, While) for each in nodes(loop.body)):
        work *= USUAL_LENGTH  # a few needless copies cost less than a long `while` on one thread
    elif rows := _compressed_rows(loop):
        start, stop = rows
        first, last = (
            substitute(start.value, {loop.variable: loop.start}),
            substitute(stop.value, {loop.variable: loop.stop - 1}),
        )
        length = Var(f"{loop.variable}$row")
        work = _work((loop,), {start.variable: ZERO, stop.variable: length})
        block = with_thread_partials(loop, function, work, LEAST_WORK_FOR_THREADS)
        mean = (last - first) // op("max", trip_count(loop), ONE)
        measured = guarded(has_iterations(loop), (Let(length.name, mean, block),))
        return measured if uses_variable(block, length.name) else block
    return with_thread_partials(loop, function, work, LEAST_WORK_FOR_THREADS)


def _compressed_rows(loop: For) -> tuple[Let, Let] | None:
    """The `starts[i]` and `starts[i + 1]` that every iteration reads. The ends give a row's mean length."""

    def lets(block: Block) -> Iterator[Let]:
        for node in block:
            if (
                isinstance(node, Let)
                and not may_fault(node.value)
                and node.value.variables.isdisjoint(inside)
            ):
                yield node
            yield from lets(node.body) if isinstance(node, Let | Allocate) else ()

    inside, found = variables_bound(loop.body), []
    local = {node.array.name for node in nodes(loop.body) if isinstance(node, Allocate)}
    if loop.step == 1:
        found = [each for each in lets(loop.body) if local.isdisjoint(e.array for e in loads(each.value))]
    for start, stop in combinations(found, 2):
        (following,) = with_values(
            (Let(stop.variable, start.value, ()),), {loop.variable: Var(loop.variable) + 1}
        )
        if own_expressions(following) == (stop.value,) != (start.value,):
            return start, stop
    return None


def _with_grains(block: Block, grains: Expr) -> Block:
    def marked(node: Stmt) -> Stmt:
        if isinstance(node, For) and node.kind is LoopKind.PARALLEL:
            return replace(node, grains=grains)
        return map_blocks(node, lambda inner: _with_grains(inner, grains))

    return tuple(map(marked, block))


def _on_one_thread(block: Block) -> Block:
    def serial(node: Stmt) -> Block:
        if isinstance(node, For) and node.kind is LoopKind.PARALLEL:
            return (replace(node, kind=LoopKind.SERIAL, partials=()),)
        return (node,)

    return rewrite_nodes(block, serial)


def _unchunked(outer: Stmt) -> Stmt:
    """A serial loop over chunks, and the loop inside it, as the one loop that they were split from."""
    match outer:
        case For(step=1, body=(For(step=1) as inner,)) if inner.window and inner.window[0] == 0:
            size, chunk = inner.window[1] + 1, Var(outer.variable)
            starts, stops = operands(inner.start, "max"), operands(inner.stop, "min")
            if ZERO not in starts or const(size) not in stops:
                return outer
            lows = [simplify(each + chunk * size) for each in starts if each != ZERO]
            highs = [simplify(each + chunk * size) for each in stops if each != const(size)]
            body = with_values(inner.body, {inner.variable: Var(inner.variable) - chunk * size})
            if any(chunk.name in each.variables for each in (*lows, *highs, *expressions(body))):
                return outer
            if not any(constant_value(low // size - outer.start) == 0 for low in lows):
                lows.append(outer.start * size)
            if not any(constant_value((high - 1) // size - outer.stop) == -1 for high in highs):
                highs.append(outer.stop * size)
            start, stop = reduce(partial(op, "max"), lows), reduce(partial(op, "min"), highs)
            return replace(inner, start=start, stop=stop, body=body, window=None)
    return outer


def _collapsed(outer: For) -> For:
    """One loop over the rectangle round two parallel loops. If none is known, the threads share the outer."""
    match outer.body:
        case (For(kind=LoopKind.PARALLEL) as inner,) if not outer.partials and not inner.partials:
            inner = _collapsed(inner)
            if (most := _most_iterations(inner, outer)) is not None:
                both = Var(f"{outer.variable}${inner.variable}")
                columns = simplify(op("max", most, const(1)))  # plainly not a division by zero
                exists = TRUE if most == trip_count(inner) else op("lt", Var(inner.variable), inner.stop)
                place = inner.start + both % columns * inner.step
                body = binding(inner.variable, place, guarded(exists, inner.body))
                body = binding(outer.variable, outer.start + both // columns * outer.step, body)
                return For(both.name, ZERO, trip_count(outer) * most, 1, body, LoopKind.PARALLEL)
    return outer


def _most_iterations(loop: For, outer: For) -> Expr | None:
    """A bound that holds all through the outer loop. A span that is monotonic is widest at one end of it."""
    if outer.variable not in loop.start.variables | loop.stop.variables:
        return trip_count(loop)
    spans = (simplify(b - a) for a in operands(loop.start, "max") for b in operands(loop.stop, "min"))
    ends = outer.start, outer.stop - (1 if outer.step > 0 else -1)
    widest = [
        op("max", *(substitute(span, {outer.variable: end}) for end in ends))
        for span in spans
        if is_monotonic(span, outer.variable) and loop.step == 1
    ]
    return simplify(op("max", reduce(partial(op, "min"), widest), ZERO)) if widest else None


def _work(block: Block, samples: Mapping[str, Expr]) -> Expr:
    """Roughly how many operations the block takes, judged from one iteration of each loop.

    That is the one a third of the way along: neither the short rows of a triangle nor a last, partial tile.
    """
    total: Expr = ZERO
    for node in block:
        if isinstance(node, Assign):
            total += sum(map(_cost, walk(*node.values))) + 1
        elif isinstance(node, For):
            trips = substitute(trip_count(node), samples)
            sample = substitute(node.start, samples) + trips // 3 * node.step
            is_long = trips.size > LARGEST_ESTIMATE or sample.size > LARGEST_ESTIMATE
            if is_long and node.window and node.window[1] - node.window[0] < WIDEST_TILE:
                trips, sample = const(node.window[1] - node.window[0] + 1), const(sum(node.window) // 2)
            elif trips.size > LARGEST_SAMPLE or _UNKNOWN.name in trips.variables:
                trips = const(_full_length(node, USUAL_LENGTH))
            elif _DATA.name in trips.variables:
                trips = const(_full_length(node, USUAL_DATA_LENGTH))
            sample = _UNKNOWN if sample.size > LARGEST_SAMPLE else sample
            work = trips * _work(node.body, {**samples, node.variable: sample})
            total += work // min(node.width, 4) if node.kind is LoopKind.VECTOR else work
        elif isinstance(node, While):
            total += _work(node.body, {**samples, node.variable: _DATA}) * USUAL_DATA_LENGTH
        elif isinstance(node, Let):
            value = substitute(node.value, samples)
            is_known = not (depends_on_data(value) or may_fault(value)) and value.size <= LARGEST_ESTIMATE
            total += _work(node.body, {node.variable: value if is_known else _DATA, **samples}) + 1
        elif node.may_break:  # the test may be all that the loop does
            total += sum(map(_cost, walk(*own_expressions(node))))
            total += _work(tuple(each for inner in inner_blocks(node) for each in inner), samples)
        else:
            for inner in inner_blocks(node)[:1]:
                total += _work(inner, samples)
    return total


def _full_length(loop: For, usual: int) -> int:
    """The iterations in a whole tile, from a pair of bounds that are a constant apart."""
    low, high = (loop.start, loop.stop) if loop.step > 0 else (loop.stop, loop.start)
    spans = (constant_value(b - a) for a in operands(low, "max") for b in operands(high, "min"))
    return max(min(filter(None, spans), default=usual) // abs(loop.step), 1)


def _cost(node: Expr) -> int:
    if isinstance(node, Op):
        cost = SLOW_OPERATION_COST if node.name in SLOW_OPERATIONS else int(node.dtype.is_inexact)
        return 4 * cost if node.dtype.is_complex else cost
    return int(isinstance(node, Load))
