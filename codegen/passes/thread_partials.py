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
from polyopt.model.expr import ONE, ZERO, Expr, Load, Var, all_of, const, fill, op, select
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

UNEVEN_RUNS = 16  # for each thread, where iterations differ in work and the partial results are scalars
LANES, MERGED_CHUNK = 8, 64  # elements
LEAST_MERGED_FOR_THREADS = 30_000
OPERATIONS_PER_ELEMENT = 16  # of a scatter, for each element of each copy


@dataclass(frozen=True)
class _Copy:
    """The part of an array that a reduction may touch, once for each run of iterations."""

    original: Array
    fixed: tuple[Expr | None, ...]  # the subscript of each axis along which it never moves
    array: Array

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


def with_thread_partials(loop: ir.For, function: ir.Function, operations: Expr) -> ir.Block:
    serial = replace(loop, kind=LoopKind.SERIAL, partials=())
    copies = [_copies(loop, partial, function, ir.THREADS) for partial in loop.partials]
    if not all(copies):
        return (serial,)
    most: Expr = ir.THREADS
    inner = (node for node in ir.nodes(loop.body) if isinstance(node, ir.For))
    is_uneven = any(loop.variable in trip_count(node).variables for node in inner)
    if is_uneven and all(copy.array.rank == 1 for state in copies for copy in state):
        most = ir.THREADS * UNEVEN_RUNS
        copies = [_copies(loop, partial, function, most) for partial in loop.partials]
    targets = (e for partial in loop.partials for state in _states(loop.body, partial) for e in state)
    is_scatter = not all(map(is_affine, targets)) and operations.variables <= {*function.program.sizes}
    if is_scatter:
        # The array may be far larger than the part that is reached, so the work must pay for each copy.
        elements = reduce(
            operator.add, (reduce(operator.mul, c.array.shape[1:], ONE) for s in copies for c in s)
        )
        most = op(
            "min", most, op("max", operations, ZERO) // op("max", elements * OPERATIONS_PER_ELEMENT, ONE)
        )
        copies = [_copies(loop, partial, function, most) for partial in loop.partials]
    run, runs = Var(f"{loop.variable}$run"), select(loop.worth_threads, most, ONE)
    start, stop = (loop.start + trip_count(loop) * n // runs * loop.step for n in (run, run + 1))
    work: ir.Block = (ir.For(loop.variable, start, stop, loop.step, loop.body),)
    merges: ir.Block = ()
    shared_merges: ir.Block = ()
    for partial, state in zip(loop.partials, copies, strict=True):
        work = (*_cleared(state, run, partial), *_redirected(work, state, run, partial))
        match _merged(state, run, partial, loop):
            case (ir.For(kind=LoopKind.VECTOR) as row,):
                shared_merges += (_by_chunks(row, run, runs),)
            case block:
                merges += block
    result: ir.Block = (
        ir.For(run.name, ZERO, runs, 1, work, LoopKind.PARALLEL, worth_threads=loop.worth_threads),
        *([ir.For(run.name, ZERO, runs, 1, merges)] if merges else []),
        *shared_merges,
    )
    for copy in (copy for state in copies for copy in state):
        result = (ir.Allocate(copy.array, result),)
    return (
        guarded(all_of(loop.worth_threads, op("gt", most, ONE)), result, (serial,)) if is_scatter else result
    )


def _by_chunks(row: ir.For, run: Var, runs: Expr) -> ir.For:
    """With many threads, merging a row takes as long as their work, so they share that too."""
    chunk = Var(f"{row.variable}$chunk")
    part = replace(row, start=chunk, stop=op("min", chunk + MERGED_CHUNK, row.stop))
    worth = op("ge", runs * row.stop, const(LEAST_MERGED_FOR_THREADS))
    body = (ir.For(run.name, ZERO, runs, 1, (part,)),)
    return ir.For(chunk.name, ZERO, row.stop, MERGED_CHUNK, body, LoopKind.PARALLEL, worth_threads=worth)


def is_run(index: Expr) -> bool:
    """Whether it is the subscript that picks a thread's partial result."""
    return isinstance(index, Var) and index.name.endswith("$run")


def _states(block: ir.Block, partial: ir.Partial) -> list[list[Load]]:
    assigns = (assign for assign in assignments(block) if assign.statement in partial.statements)
    return [[target for target in assign.targets if isinstance(target, Load)] for assign in assigns]


def _copies(loop: ir.For, partial: ir.Partial, function: ir.Function, count: Expr) -> list[_Copy]:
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
        shape = (
            count,
            *(extent for extent, index in zip(original.shape, fixed, strict=True) if not index),
        )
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
