"""Runs in vectors the loops whose dependences have distances that only data gives.

    for j in range(p, q):                   if h is not from 1 to 7 in either direction:
        x, y = a[j], a[j + h]       ->          vector j in range(p, q): ...
        a[j], a[j + h] = x + y, x - y       else: (as it was)

A vector runs each access for all its lanes before the next. That is wrong only if a later access touches, in
an earlier lane, what an earlier access touches. A loop that may be left, such as the shift of an insertion
sort, runs whole vectors for as long as no lane would leave.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.blends import is_data_only
from polyopt.codegen.passes.loop_ranges import assignments, guarded, is_affine, trip_count, with_values
from polyopt.codegen.passes.read_ahead import can_read_ahead, first_lane, open_ended
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    FALSE,
    TRUE,
    ZERO,
    Cast,
    Expr,
    Load,
    Select,
    Var,
    all_of,
    const,
    loads,
    may_fault,
    op,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import constant_value, linear, simplify, step_along
from polyopt.model.tree import LoopKind

MOST_LANES, MOST_TESTS = 16, 8
MOST_STEP = 2  # between the elements of neighbouring lanes, as for the parts of complex numbers
FEWEST_SHIFTED = 32  # iterations. A vector is slow to load what scalars have only just stored.


class _Access(NamedTuple):
    element: Load
    is_write: bool
    time: int


def vectorize_by_distances(function: ir.Function, backend: Backend) -> ir.Block:
    def in_block(block: ir.Block, lets: frozenset[str]) -> ir.Block:
        return tuple(new for node in block for new in visit(node, lets))

    def visit(node: ir.Stmt, lets: frozenset[str]) -> ir.Block:
        if not node.loop_count or (isinstance(node, ir.For) and node.kind is LoopKind.VECTOR):
            return (node,)
        if isinstance(node, ir.For | ir.While) and node.loop_count == 1:
            if abs(node.step) != 1 or not (
                elements := [e for e in loads(*ir.expressions(node.body)) if e.indices]
            ):
                return (node,)
            lanes = min(backend.vector_bytes // max(e.dtype.itemsize for e in elements), MOST_LANES)
            if isinstance(node, ir.While):
                return _until_left(node, lanes, function, open_ended(function, backend))
            return _counted(node, lanes, lets, function)
        inside = lets | {node.variable} if isinstance(node, ir.Let) else lets
        return (ir.map_blocks(node, lambda block: in_block(block, inside)),)

    return in_block(function.body, frozenset())


def _counted(loop: ir.For, lanes: int, lets: Collection[str], function: ir.Function) -> ir.Block:
    private = {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
    targets = [target for assign in assignments(loop.body) for target in assign.targets]
    if loop.kind is not LoopKind.SERIAL or loop.intrinsic is not None or not _is_plain(loop.body):
        return (loop,)
    if not all(isinstance(t, Load) and (t.indices or t.array in private) for t in targets):
        return (loop,)
    test = _distances_allow(loop, lanes, function)
    # The optimiser has had its say on the distances that the model knows.
    if test is None or not (loads(test) or test.variables & set(lets)):
        return (loop,)
    is_long = simplify(op("ge", trip_count(loop), const(lanes)))
    vector = replace(loop, kind=LoopKind.VECTOR, width=lanes, window=None, independent=False)
    return guarded(select(is_long, test, FALSE), (vector,), (loop,))


def _until_left(loop: ir.While, lanes: int, function: ir.Function, open_arrays: Collection[str]) -> ir.Block:
    match loop.body:
        case (ir.If(leaves, (ir.Break(),), ()), *rest) if loop.stop is not None and is_data_only(leaves):
            steps = [node for node in rest if isinstance(node, ir.Assign) and len(node.targets) == 1]
        case _:
            return (loop,)
    stores = tuple(node for node in steps if node.targets[0].children)
    scalars = tuple(node for node in steps if not node.targets[0].children)
    reads = set(walk(leaves, *(part for node in steps for part in (*node.values, *node.targets[0].children))))
    is_closed = all(node.targets[0] not in reads and not loads(*node.values) for node in scalars)
    if len(steps) < len(rest) or not stores or not is_closed or may_fault(*ir.expressions(loop.body)):
        return (loop,)
    is_dense = all(_step(e, loop, function) is not None and is_affine(e) for e in loads(leaves))
    test = _distances_allow(loop, lanes, function) if is_dense and loop.variable in leaves.variables else None
    if test is None or not can_read_ahead(leaves, open_arrays):
        return (loop,)
    trips = trip_count(ir.For("", loop.start, loop.stop, loop.step, ()))
    done, resumed = ir.Register(f"{loop.variable}$done", INDEX), Var(f"{loop.variable}$resumed")
    number, lane = Var(f"{loop.variable}$vector"), Var(f"{loop.variable}$lane")
    first = loop.start + number * loop.step
    leaving = ir.Register(f"{loop.variable}$leaving", INDEX)
    look = first_lane(leaving, _at(leaves, loop, first), number.name, number, lanes, open_arrays)
    body = with_values(stores, {loop.variable: first + lane * loop.step})
    if open_arrays:
        # Until the source has gone through an iteration, a pointer that it has yet to use may be null.
        look = (
            *guarded(op("eq", number, ZERO), (ir.If(_at(leaves, loop, loop.start), (ir.Break(),)),)),
            *look,
        )
    vector: ir.Block = (
        *look,
        ir.If(op("lt", leaving, const(lanes)), (ir.Break(),)),
        ir.For(lane.name, ZERO, const(lanes), 1, body, LoopKind.VECTOR, lanes, (0, lanes - 1)),
        *with_values(scalars, {loop.variable: first + (lanes - 1) * loop.step}),
        ir.Assign((done,), (number + lanes,)),
    )
    is_long = simplify(op("ge", trips, const(max(FEWEST_SHIFTED, lanes))))
    return (
        ir.Assign((done,), (ZERO,)),
        *guarded(
            select(is_long, test, FALSE), (ir.While(number.name, ZERO, trips - (lanes - 1), lanes, vector),)
        ),
        ir.Let(resumed.name, loop.start + done * loop.step, (replace(loop, start=resumed),)),
    )


def _at(expr: Expr, loop: ir.While, value: Expr) -> Expr:
    return substitute(expr, {loop.variable: value})


def _is_plain(block: ir.Block) -> bool:
    """Whether it has only assignments and scalars, and no branch on which an element's existence rests."""
    return all(
        isinstance(node, ir.Assign)
        or (isinstance(node, ir.Allocate) and not node.array.shape)
        or (isinstance(node, ir.If) and is_data_only(node.condition))
        for node in ir.nodes(block)
    )


def _accesses(block: ir.Block) -> Iterator[_Access]:
    for number, node in enumerate(ir.nodes(block)):
        roots = ir.own_expressions(node)
        targets: tuple[Load, ...] = ()
        if isinstance(node, ir.Assign):
            roots = (*node.values, *(index for target in node.targets for index in target.children))
            targets = tuple(target for target in node.targets if isinstance(target, Load))
        yield from (_Access(element, False, 2 * number) for element in loads(*roots))
        yield from (_Access(element, True, 2 * number + 1) for element in targets)


def _step(element: Load, loop: ir.For | ir.While, function: ir.Function) -> int | None:
    """How far along its row the element moves in an iteration. None if it moves in any other way."""
    axis = function.arrays[element.array].contiguous_axis
    steps = [step_along(index, loop.variable) for index in element.indices]
    if any(step is None or abs(step) > MOST_STEP * (n == axis) for n, step in enumerate(steps)):
        return None
    return sum(filter(None, steps)) * loop.step


def _distances_allow(loop: ir.For | ir.While, lanes: int, function: ir.Function) -> Expr | None:
    """A condition under which vectors keep the order of all that touches an element, if there is one."""
    every = list(_accesses(loop.body))
    written = {access.element.array for access in every if access.is_write}
    accesses = [access for access in every if access.element.array in written and access.element.indices]
    for element, _, _ in accesses:
        inside = loads(*element.indices)
        is_fixed = all(each.array not in written and is_affine(each) for each in inside)
        is_simple = not may_fault(element) and not any(
            isinstance(e, Select | ir.Register) for e in walk(element)
        )
        if not (is_fixed and is_simple and _step(element, loop, function)):
            return None
    tests: dict[Expr, None] = {}
    for one, other in product(accesses, repeat=2):
        if (
            one.element.array == other.element.array
            and one.time <= other.time
            and (one.is_write or other.is_write)
        ):
            tests[_is_far(one.element, other.element, loop, lanes, function)] = None
    test = all_of(*tests)
    return None if test == FALSE or len(tests) > MOST_TESTS or not accesses else test


def _is_far(first: Load, second: Load, loop: ir.For | ir.While, lanes: int, function: ir.Function) -> Expr:
    """That the first reference does not come, within a vector, to where the second is now."""
    step, axis = _step(first, loop, function), function.arrays[first.array].contiguous_axis
    if not step or axis is None or step != _step(second, loop, function):
        return FALSE
    gaps = [simplify(b - a) for a, b in zip(first.indices, second.indices, strict=True)]
    ahead, reach = simplify(gaps.pop(axis) * (1 if step > 0 else -1)), abs(step) * (lanes - 1)
    form = linear(ahead)
    if any(map(constant_value, gaps)) or form.constant % math.gcd(step, *form.terms.values()):
        return TRUE
    if not form.terms:
        return FALSE if 0 < form.constant <= reach else TRUE
    if loop.variable in ahead.variables:
        return FALSE
    return op("ge", Cast(ir.Opaque(ahead - 1, INDEX), DType.UINT64), const(reach, DType.UINT64))
