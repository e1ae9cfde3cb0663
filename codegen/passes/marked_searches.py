"""Ends early a loop that only keeps the last item to meet a condition, or the first.

                                        end = n
    vector i < n:                       while end >= 64 and not any(x[end - 64 : end] < 0):  end -= 64
        if x[i] < 0:  at = i    ->      vector max(end - 64, 0) <= i < end:
                                            if x[i] < 0:  at = i

Each thread does so in each of its chunks, so a search that finds nothing still has them all.
In C a search for the first item may not read far ahead, and is no reduction. It becomes a loop that breaks.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import (
    assignments,
    guarded,
    has_iterations,
    is_affine,
    is_fixed,
    trip_count,
    varying_in,
    with_values,
)
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import (
    FALSE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    all_of,
    any_of,
    const,
    loads,
    may_fault,
    negation,
    op,
    replace_nodes,
    select,
    substitute,
)
from polyopt.model.linear import constant_value, simplify
from polyopt.model.tree import LoopKind

REGISTERS = 4  # that are tested at a time
AHEAD = 8  # such blocks; the processor does not follow a stream that jumps back at each chunk
FEWEST_ITERATIONS = 32  # that pay for a loop that breaks
MOST_NODES = 200  # of the test


def end_searches_early(function: ir.Function, backend: Backend) -> ir.Block:
    def visit(node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.For) and node.kind is LoopKind.SERIAL and node.loop_count == 1:
            return _breaking(node) if backend.is_embedded else (node,)
        if not isinstance(node, ir.For) or node.kind is not LoopKind.VECTOR:
            return (ir.map_blocks(node, in_block),) if node.loop_count else (node,)
        kinds = {partial.reduction.name for partial in node.partials}
        if kinds not in ({"last index"}, {"first index"}) or abs(node.step) != 1 or node.loop_count > 1:
            return (node,)
        test = _test(node)
        if test is None or test.size > MOST_NODES:
            return (node,)
        moving = (each.dtype.itemsize for each in loads(test) if node.variable in each.variables)
        lanes = max(backend.vector_bytes // max(moving, default=INDEX.itemsize), 2)
        is_short = node.window is not None and node.window[1] - node.window[0] < 2 * REGISTERS * lanes
        return (node,) if is_short else _skipping(node, test, lanes, kinds == {"last index"})

    def in_block(block: ir.Block) -> ir.Block:
        return tuple(new for node in block for new in visit(node))

    return in_block(function.body)


def _breaking(loop: ir.For) -> ir.Block:
    """One loop looks for the first iteration that does anything. Another goes on while one still can."""
    match loop.body:
        case (ir.Assign((state,), (Op("or", (old, item)),)),) if state == old and state.dtype is BOOL:
            terms, states = [negation(state), item], {state}
        case (ir.Assign((state,), (Op("and", (old, item)),)),) if state == old and state.dtype is BOOL:
            terms, states = [state, negation(item)], {state}
        case (ir.If(Load() as flag, (ir.Assign((state,), (item,)),), ()),) if flag == state:
            terms, states = [state, negation(item)], {state}
        case (ir.If(test, then, ()),) if all(isinstance(node, ir.Assign) for node in then):
            terms, states = _terms(test), {target for each in assignments(then) for target in each.targets}
        case _:
            return (loop,)
    flags = [
        term
        for term in terms
        if loop.variable not in term.variables and all(x in states and not x.indices for x in loads(term))
    ]
    is_short = (constant_value(trip_count(loop)) or FEWEST_ITERATIONS) < FEWEST_ITERATIONS
    if not loads(*flags) or is_short or may_fault(*terms) or abs(loop.step) != 1 or loop.intrinsic:
        return (loop,)
    is_open = all_of(*flags)
    meets: Expr = TRUE
    for term in terms:
        meets = meets if term in flags else select(meets, term, FALSE)
    hit, resumed = ir.Register(f"{loop.variable}$hit", INDEX), Var(f"{loop.variable}$from")
    look = (ir.If(meets, (ir.Assign((hit,), (Var(loop.variable),)), ir.Break())),)
    rest = ir.While(
        loop.variable, resumed, loop.stop, loop.step, (ir.If(negation(is_open), (ir.Break(),)), *loop.body)
    )
    search = (
        ir.Assign((hit,), (loop.stop,)),
        ir.While(loop.variable, loop.start, loop.stop, loop.step, look),
        ir.Let(resumed.name, hit, (rest,)),
    )
    return guarded(select(has_iterations(loop), is_open, FALSE), search)


def _test(loop: ir.For) -> Expr | None:
    """The one condition under which an iteration has any effect, if it cannot fault."""
    if not loop.is_static or may_fault(*ir.expressions(loop.body)):
        return None
    searching = {name for partial in loop.partials for name in partial.statements}
    private = {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
    values: dict[Expr, Expr] = {}
    tests: set[Expr] = set()

    def run(block: ir.Block, reached: Expr) -> bool:
        return all(visit(node, reached) for node in block)

    def visit(node: ir.Stmt, reached: Expr) -> bool:
        match node:
            case ir.Allocate(array, body):
                return not array.shape and run(body, reached)
            case ir.If(condition, then, ()):
                return run(then, select(reached, replace_nodes(condition, values), FALSE))
            case ir.Assign(targets, new) if node.statement in searching:
                replaces = replace_nodes(_replaces(targets[0], new[0]), values)
                tests.add(reached if replaces == TRUE else select(reached, replaces, FALSE))
                return all(is_fixed(target, varying_in(loop)) for target in targets)
            case ir.Assign(targets, new) if all(isinstance(t, Load) and t.array in private for t in targets):
                known = [replace_nodes(value, values) for value in new]
                for target, value in zip(targets, known, strict=True):
                    values[target] = select(reached, value, values.get(target, const(0, target.dtype)))
                return True
        return isinstance(node, ir.Prefetch)

    if not run(loop.body, TRUE) or len(tests) != 1:
        return None
    (test,) = tests
    if not all(map(is_affine, loads(test))):
        return None
    return (
        test if loop.variable in test.variables and private.isdisjoint(e.array for e in loads(test)) else None
    )


def _replaces(state: Expr, value: Expr) -> Expr:
    if not isinstance(value, Select) or state not in (value.then, value.otherwise):
        return TRUE
    return negation(value.condition) if value.then == state else value.condition


def _terms(test: Expr) -> list[Expr]:
    match test:
        case Op("and", (first, second)) | Select(first, second, Const(False)) if test.dtype is BOOL:
            return _terms(first) + _terms(second)
    return [test]


def _skipping(loop: ir.For, test: Expr, lanes: int, from_the_end: bool) -> ir.Block:
    length, trips = REGISTERS * lanes, trip_count(loop)
    block, resumed = Var(f"{loop.variable}$block"), Var(f"{loop.variable}$skipped")
    skipped = ir.Register(resumed.name + "$so_far", INDEX)

    def bounds(count: Expr) -> tuple[Expr, Expr]:
        """Of the iterations that come next, once so many have been skipped."""
        if from_the_end:
            stop = loop.stop - count * loop.step
            return stop - length * loop.step, stop
        start = loop.start + count * loop.step
        return start, start + length * loop.step

    start, stop = bounds(block)
    lowest = simplify(start if loop.step > 0 else stop + 1)
    parts = (
        substitute(test, {loop.variable: lowest + n * lanes + ir.Lanes(lanes)}) for n in range(REGISTERS)
    )
    ahead = simplify(lowest + AHEAD * length * (-loop.step if from_the_end else loop.step))
    rows = (element for element in loads(test) if loop.variable in element.variables)
    requests = (
        request
        for element in rows
        for n in range(REGISTERS if from_the_end else 0)
        for request in with_values((ir.Prefetch(element),), {loop.variable: ahead + n * lanes})
    )
    look = (
        *requests,
        ir.If(op("lt", ir.FirstLane(any_of(*parts)), const(lanes)), (ir.Break(),)),
        ir.Assign((skipped,), (block + length,)),
    )
    (start, stop), (latest, earliest) = bounds(resumed), ("max", "min")[:: loop.step]
    rest = replace(
        loop,
        start=simplify(op(latest, start, loop.start)),
        stop=simplify(op(earliest, stop, loop.stop)),
        width=lanes,
    )
    search = (
        ir.Assign((skipped,), (ZERO,)),
        ir.While(block.name, ZERO, simplify(trips - (length - 1)), length, look),
        ir.Let(resumed.name, skipped, (rest,)),
    )
    states = {target for assign in assignments(loop.body) for target in assign.targets}
    is_unfound = all_of(*(term for term in _terms(test) if not states.isdisjoint(loads(term))))
    return guarded(select(has_iterations(loop), is_unfound, FALSE), search)
