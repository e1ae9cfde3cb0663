"""Replaces each tensorized nest by a call of its intrinsic.

tensorized i < 8: y[b + i] += x[b + i]      ->      add8(&y[b], 1, &x[b], 1)
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import guarded
from polyopt.model.expr import ONE, ZERO, Expr, Load, all_of, op, substitute
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind


@dataclass(frozen=True)
class Operand:
    """Where one argument of an intrinsic is in the nest that it replaces.

    `path` leads from the statement's values and targets, through children, to a reference or a scalar. In the
    first iteration that is the operand's element `corner`. For each axis, `probes` has a loop, counted from
    the tensorized one, and how many elements along the axis one of its iterations moves; or None.
    """

    statement: str
    path: tuple[int, ...]
    corner: tuple[int, ...]
    probes: tuple[tuple[int, int] | None, ...]
    is_written: bool


@dataclass(frozen=True, eq=False)
class Tensorized:
    """The mark on a tensorized loop. With no `symbol`, the loops inside are the implementation."""

    name: str
    symbol: str | None = None
    llvm: str | None = None
    c: str | None = None
    operands: tuple[Operand, ...] = ()
    is_instruction: bool = False


def call_intrinsics(function: ir.Function, backend: Backend) -> ir.Block:
    """An intrinsic that has a body only in another language keeps its loops, which mean the same."""

    has_instructions = backend.vector_bytes or not backend.is_embedded  # their plain bodies need a header

    def rule(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.For):
            return (node,)
        mark = node.intrinsic
        if isinstance(mark, Tensorized) and mark.symbol and (has_instructions or not mark.is_instruction):
            bodies = {"llvm": mark.llvm, "c": mark.c}
            if bodies.get(backend.language) or not any(bodies.values()):
                return _called(node, mark, mark.symbol)
        if node.kind is LoopKind.VECTOR and any(isinstance(inner, ir.Call) for inner in ir.nodes(node.body)):
            return (replace(node, kind=LoopKind.SERIAL, partials=()),)
        return (node,)

    return ir.rewrite_nodes(function.body, rule)


def _called(nest: ir.For, mark: Tensorized, symbol: str) -> ir.Block:
    places = {assign.statement: (assign, around) for assign, around in _assignments((nest,), ())}
    local = {node.array.name for node in ir.nodes(nest.body) if isinstance(node, ir.Allocate)}
    operands: list[tuple[Load, ...]] = []
    cells: list[Array] = []
    before: list[ir.Stmt] = []
    after: list[ir.Stmt] = []
    for number, operand in enumerate(mark.operands):
        assign, around = places[operand.statement]
        loops = {node.level - nest.level: node for node in around if isinstance(node, ir.For)}
        roots = (*assign.values, *assign.targets)
        found = reduce(lambda node, n: node.children[n], operand.path[1:], roots[operand.path[0]])
        if isinstance(found, Load) and found.array in local:
            return (nest,)  # nothing reads that result, so it has no storage outside the loops
        if isinstance(found, Load) and found.indices:
            operands.append(_elements(found, operand, loops))
            continue
        # A scalar has no address, so it is passed in a cell.
        cells.append(Array(f"{nest.variable}${symbol}${number}", found.dtype, (ONE,), Role.TEMPORARY))
        cell = cells[-1].at(ZERO)
        before.append(ir.Assign((cell,), (substitute(found, _iteration(loops)),)))
        after += [ir.Assign((found,), (cell,))] if operand.is_written else []
        operands.append((cell,) * (1 + len(operand.probes)))
    block: ir.Block = (
        *before,
        ir.Call(symbol, tuple(operands), mark.llvm, mark.c, mark.is_instruction),
        *after,
    )
    for array in cells:
        block = (ir.Allocate(array, block),)
    return guarded(_is_reached(next(iter(places.values()))[1]), block)


def _assignments(
    block: ir.Block, around: tuple[ir.Stmt, ...]
) -> Iterator[tuple[ir.Assign, tuple[ir.Stmt, ...]]]:
    for node in block:
        if isinstance(node, ir.Assign):
            yield node, around
        for inner in ir.inner_blocks(node):
            yield from _assignments(inner, (*around, node))


def _is_reached(around: tuple[ir.Stmt, ...]) -> Expr:
    """A tile is full or absent. isl may leave the test for which inside the tensorized loop."""
    loops = {depth: node for depth, node in enumerate(around) if isinstance(node, ir.For)}
    tests = [node.condition for node in around if isinstance(node, ir.If)]
    tests += [op("lt" if loop.step > 0 else "gt", loop.start, loop.stop) for loop in loops.values()]
    return simplify(substitute(all_of(*tests), _iteration(loops)))


def _iteration(loops: Mapping[int, ir.For], stepped: int | None = None) -> dict[str, Expr]:
    """The lowest value of each loop, and the next of the one that is `stepped`."""
    values: dict[str, Expr] = {}
    for depth, loop in loops.items():
        lowest = loop.start if loop.step > 0 else loop.stop + 1
        values[loop.variable] = substitute(lowest, values) + int(depth == stepped)
    return values


def _elements(reference: Load, operand: Operand, loops: Mapping[int, ir.For]) -> tuple[Load, ...]:
    """The operand's first element, and its neighbour along each axis. Subscripts are linear in the loops."""

    def subscripts(stepped: int | None) -> list[Expr]:
        return [substitute(index, _iteration(loops, stepped)) for index in reference.indices]

    def moved(indices: list[Expr], by: list[Expr], times: int) -> list[Expr]:
        return [simplify(index + step * times) for index, step in zip(indices, by, strict=True)]

    first = subscripts(None)
    steps = []
    for depth, distance in (probe or (None, 1) for probe in operand.probes):
        differences = moved(subscripts(depth), first, -1)
        steps.append([simplify(d // distance if distance > 0 else -d // -distance) for d in differences])
    for step, offset in zip(steps, operand.corner, strict=True):
        first = moved(first, step, -offset)
    every = (first, *(moved(first, step, 1) for step in steps))
    return tuple(reference.with_children(tuple(map(simplify, indices))) for indices in every)
