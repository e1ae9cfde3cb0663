"""Reductions across a parallel loop: each thread folds one run of iterations; the runs merge in order."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import (
    assignments,
    guarded,
    is_affine,
    is_fixed,
    trip_count,
    varying_in,
    with_state_moved,
)
from polyopt.codegen.passes.sum_blocks import updates
from polyopt.model.analysis.summation import Summation
from polyopt.model.expr import ONE, TRUE, ZERO, Expr, Load, Var, all_of, const, fill, op, select
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

UNEVEN_RUNS = 16  # for each thread, where iterations differ in work and copies are cheap
LANES, MERGED_CHUNK = 8, 64  # elements
MOST_LOOPS_COPIED = 16  # in a version of the loop for one thread
OPERATIONS_PER_ELEMENT = 16  # of a scatter, for each element of each copy


@dataclass(frozen=True)
class _Copy:
    """The part of an array that a reduction may touch. It is then `repeated` for each run of iterations."""

    original: Array
    fixed: tuple[Expr | None, ...]  # the subscript of each axis along which it never moves
    array: Array

    def repeated(self, count: Expr) -> _Copy:
        return replace(self, array=replace(self.array, shape=(count, *self.array.shape)))

    def private(self, run: Expr, element: Load) -> Load:
        moving = (index for index, fixed in zip(element.indices, self.fixed, strict=True) if fixed is None)
        return self.array.at(run, *moving)

    def shared(self, moving: tuple[Expr, ...]) -> Load:
        remaining = iter(moving)
        return self.original.at(*(fixed or next(remaining) for fixed in self.fixed))

    def exists(self) -> Expr:
        """A statement that never runs may name an element that is not there."""
        axes = zip(self.fixed, self.original.shape, strict=True)
        return all_of(*(all_of(op("ge", i, ZERO), op("lt", i, extent)) for i, extent in axes if i))


def with_thread_partials(loop: ir.For, function: ir.Function, operations: Expr, least_work: int) -> ir.Block:
    """`operations` is the work that may pay for copies, and `least_work` is what pays for threads."""
    serial = replace(loop, kind=LoopKind.SERIAL, partials=())
    parts = [_parts(loop, partial, function) for partial in loop.partials]
    local = {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
    if not all(parts) or any(part.original.name in local for state in parts for part in state):
        return (serial,)
    most, runs, is_split = _runs(loop, [part for state in parts for part in state], operations, least_work)
    copies = [[part.repeated(most) for part in state] for state in parts]
    run = Var(f"{loop.variable}$run")
    start, stop = (loop.start + trip_count(loop) * n // runs * loop.step for n in (run, run + 1))
    work: ir.Block = (ir.For(loop.variable, start, stop, loop.step, loop.body),)
    merges: ir.Block = ()
    shared_merges: ir.Block = ()
    for partial, state in zip(loop.partials, copies, strict=True):
        work = (*_cleared(state, run, partial), *_redirected(work, state, run, partial))
        match _merged(state, run, partial, loop):
            case (ir.For(kind=LoopKind.VECTOR) as row,):
                shared_merges += (_by_chunks(row, run, runs, least_work),)
            case block:
                merges += block
    result: ir.Block = (
        ir.For(run.name, ZERO, runs, 1, work, LoopKind.PARALLEL, worth_threads=loop.worth_threads),
        *([ir.For(run.name, ZERO, runs, 1, merges)] if merges else []),
        *shared_merges,
    )
    for copy in (copy for state in copies for copy in state):
        result = (ir.Allocate(copy.array, result),)
    return guarded(is_split, result, (serial,))


def _runs(loop: ir.For, parts: list[_Copy], operations: Expr, least_work: int) -> tuple[Expr, Expr, Expr]:
    """How many copies to make, how many runs to cut the loop into, and whether to do so at all."""
    inner = (node for node in ir.nodes(loop.body) if isinstance(node, ir.For))
    is_uneven = not loop.is_static or any(loop.variable in trip_count(node).variables for node in inner)
    if not any(part.array.shape for part in parts):
        most = ir.THREADS * (UNEVEN_RUNS if is_uneven else 1)
        # Where data decides the work, the loop may take threads whatever its estimate says.
        fewest = ONE if loop.is_static else ir.THREADS * 2 - 1
        runs = op("min", most, op("max", trip_count(loop), ONE))  # an empty run would still wake a thread
        return most, select(loop.worth_threads, runs, fewest), TRUE
    targets = [e for partial in loop.partials for state in _states(loop.body, partial) for e in state]
    if loop.is_static and all(map(is_affine, targets)):
        return ir.THREADS, select(loop.worth_threads, ir.THREADS, ONE), TRUE
    # A scatter's array may be far larger than the part that is reached, so the work must pay for each copy.
    elements = reduce(operator.add, (reduce(operator.mul, part.array.shape, ONE) for part in parts))
    paid = op("max", operations, ZERO) // op("max", elements * OPERATIONS_PER_ELEMENT, ONE)
    most = op("min", ir.THREADS, paid)
    if not loop.is_static:
        most = op("max", most, op("min", (ir.THREADS - 1) * UNEVEN_RUNS, paid // UNEVEN_RUNS))
    is_split = all_of(simplify(op("ge", operations, const(least_work))), op("gt", most, ONE))
    by_data = {node.variable for node in ir.nodes(loop.body) if isinstance(node, ir.Let | ir.While)}
    is_dense = all(is_affine(target) and target.variables.isdisjoint(by_data) for target in targets)
    if is_dense and loop.loop_count > MOST_LOOPS_COPIED:
        most = select(is_split, most, ONE)  # one needless copy costs less than compiling the loop twice
        return most, most, TRUE
    return most, most, is_split


def _by_chunks(row: ir.For, run: Var, runs: Expr, least_work: int) -> ir.For:
    """With many threads, merging a row takes as long as their work, so they share that too."""
    chunk = Var(f"{row.variable}$chunk")
    part = replace(row, start=chunk, stop=op("min", chunk + MERGED_CHUNK, row.stop))
    worth = op("ge", runs * row.stop, const(least_work))
    body = (ir.For(run.name, ZERO, runs, 1, (part,)),)
    return ir.For(chunk.name, ZERO, row.stop, MERGED_CHUNK, body, LoopKind.PARALLEL, worth_threads=worth)


def is_run(index: Expr) -> bool:
    """Whether it is the subscript that picks a thread's partial result."""
    return isinstance(index, Var) and index.name.endswith("$run")


def _states(block: ir.Block, partial: ir.Partial) -> list[list[Load]]:
    assigns = (assign for assign in assignments(block) if assign.statement in partial.statements)
    return [[target for target in assign.targets if isinstance(target, Load)] for assign in assigns]


def _parts(loop: ir.For, partial: ir.Partial, function: ir.Function) -> list[_Copy]:
    """One for each part of the state, or none if the parts are not laid out alike."""
    varying = varying_in(loop)
    states = _states(loop.body, partial)
    tag = f"${place}" if (place := loop.partials.index(partial)) else ""  # reductions may share an array
    copies = []
    for number, elements in enumerate(zip(*states, strict=True)):
        original = function.arrays[elements[0].array]
        axes = zip(*(element.indices for element in elements), strict=True)
        fixed = tuple(
            a[0] if len(set(a)) == 1 and is_fixed(original.at(a[0]), varying) else None for a in axes
        )
        shape = tuple(extent for extent, index in zip(original.shape, fixed, strict=True) if not index)
        name = f"{original.name}${loop.variable}$partial{number or ''}{tag}"
        copies.append(_Copy(original, fixed, Array(name, original.dtype, shape, Role.TEMPORARY)))
    for state in states:
        if len({c.private(ZERO, element).indices for c, element in zip(copies, state, strict=True)}) > 1:
            return []
    return copies


def _over_elements(state: list[_Copy], body: Callable[[tuple[Expr, ...]], ir.Assign]) -> ir.Block:
    all_extents = zip(*(copy.array.shape[1:] for copy in state), strict=True)
    extents = [simplify(reduce(lambda a, b: op("min", a, b), axis)) for axis in all_extents]
    indices = tuple(Var(f"{state[0].original.name}$index{n}") for n in range(len(extents)))
    block: ir.Block = (assign := body(indices),)
    is_plain = not isinstance(assign.values[0], Summation)
    for index, extent in reversed(list(zip(indices, extents, strict=True))):
        loop = ir.For(index.name, ZERO, extent, 1, block)
        is_vector = is_plain and index == indices[-1]
        block = (replace(loop, kind=LoopKind.VECTOR, width=LANES, independent=True) if is_vector else loop,)
    return block


def _cleared(state: list[_Copy], run: Expr, partial: ir.Partial) -> ir.Block:
    identity = partial.reduction.identity
    return _over_elements(state, lambda at: ir.Assign(tuple(c.array.at(run, *at) for c in state), identity))


def _redirected(block: ir.Block, state: list[_Copy], run: Expr, partial: ir.Partial) -> ir.Block:
    private = {
        element: copy.private(run, element)
        for elements in _states(block, partial)
        for copy, element in zip(state, elements, strict=True)
    }
    return with_state_moved(block, partial.statements, private)


def _merged(state: list[_Copy], run: Var, partial: ir.Partial, loop: ir.For) -> ir.Block:
    sums = [update for update in updates(loop.body) if update.assign.statement in partial.statements]
    along = [pair for update in sums for pair in update.assign.instance[-update.value.axes :]]
    # A long sum stays accurate over hundreds of threads, and over the loops round them.
    is_repeated = any(value.variables - varying_in(loop) for _, value in along)

    def merge(at: tuple[Expr, ...]) -> ir.Assign:
        shared = tuple(copy.shared(at) for copy in state)
        both = (*shared, *(copy.array.at(run, *at) for copy in state))
        if sums and (is_repeated or not at):
            total = Summation("add", both, shared[0].dtype, axes=len(along) + 1)
            return ir.Assign(shared, (total,), run.name, instance=(*along, (run.name, run)))
        return ir.Assign(shared, tuple(fill(template, both) for template in partial.reduction.merge))

    return guarded(simplify(all_of(*(copy.exists() for copy in state))), _over_elements(state, merge))
