"""Adds the items of a long sum in short blocks, each from zero, so that no addition is of unlike sizes.

    for k in range(n):              for b in range(0, n, 32):
        s += A[k]           ->          block = 0
                                        for k in range(b, min(b + 32, n)):
                                            block += A[k]
                                        s += block

The inner loop is as fast as before. `compensation` then makes the outer sum exact to the last bits.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import (
    assignments,
    guarded,
    has_iterations,
    is_straight_line,
    trip_count,
    varying_in,
)
from polyopt.model.analysis.summation import MOST_PLAIN_TERMS, Summation
from polyopt.model.expr import SLOW_OPERATIONS, TRUE, Expr, Load, Op, Var, const, loads, op, walk
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

BLOCKS = "$blocks"  # ends the name of a loop over blocks
# A matrix product is as accurate as a BLAS makes it, which adds one cache block at a time.
CONTRACTION_TERMS = 512
USUAL_INNER_TERMS = 4  # in an inner sum of a contraction, such as a row of a convolution's window
MOST_CELLS = 1024
MOST_NODES_COPIED = 48
ASSUMED_LANES = 4  # where another compiler chooses, and may not vectorise at all

SummedLoops = dict[str, set[str]]  # for each statement, the variables of the loops that its sum runs along


@dataclass(frozen=True)
class Update:
    """An assignment that adds to a long sum, and the nodes round it, outermost first."""

    assign: ir.Assign
    target: Load
    value: Summation
    path: tuple[ir.Stmt, ...]

    @property
    def loops(self) -> list[ir.For]:
        return [node for node in self.path if isinstance(node, ir.For)]

    @property
    def tile(self) -> list[ir.For]:
        """The loops that go from one sum to another."""
        return [loop for loop in self.loops if loop.variable in self.target.variables]

    def terms(self, unknown: float = math.inf) -> float:
        """The most items that the loops add to one sum, one after another."""
        lengths = (_terms(loop) for loop in self.loops if loop.variable not in self.target.variables)
        return math.prod(unknown if math.isinf(length) else length for length in lengths)


def updates(block: ir.Block, path: tuple[ir.Stmt, ...] = ()) -> Iterator[Update]:
    for node in block:
        match node:
            case ir.Assign((Load() as target,), (Summation() as value,)) if value.args[0] == target:
                yield Update(node, target, value, path)
        for inner in ir.inner_blocks(node):
            yield from updates(inner, (*path, node))


def summed_loops(block: ir.Block) -> SummedLoops:
    found: SummedLoops = defaultdict(set)
    for update in updates(block):
        along = {
            name for _, value in update.assign.instance[-update.value.axes :] for name in value.variables
        }
        # After a skew, one element is met again in other iterations of both loops.
        skewed = (index.variables for index in update.target.indices if index.variables & along)
        found[update.assign.statement] |= along.union(*skewed)
    return found


def is_invariant(index: Expr, loop: ir.For) -> bool:
    """Whether a subscript, or all those of an element, are the same throughout the loop."""
    written = {t.array for assign in assignments(loop.body) for t in assign.targets if isinstance(t, Load)}
    return index.variables.isdisjoint(varying_in(loop)) and written.isdisjoint(e.array for e in loads(index))


def in_blocks(block: ir.Block, summed: SummedLoops, backend: Backend) -> ir.Block:
    """Adds the loops that it makes to `summed`."""
    return _Blocker(summed, backend).block(block)


def _values(loop: ir.For) -> float:
    return loop.window[1] - loop.window[0] + 1 if loop.window else math.inf


def _lanes(loop: ir.For) -> int:
    return loop.width if loop.kind is LoopKind.VECTOR else 1


def _terms(loop: ir.For) -> float:
    if loop.kind is LoopKind.UNROLLED:
        return loop.width
    return math.ceil(_values(loop) / abs(loop.step) / _lanes(loop)) if loop.window else math.inf


class _Blocker:
    def __init__(self, summed: SummedLoops, backend: Backend) -> None:
        self._summed = summed
        self._has_registers = bool(backend.vector_bytes)
        self._numbers = count()
        self._settled: set[int] = set()  # the updates of register tiles, by identity

    def block(self, block: ir.Block) -> ir.Block:
        return tuple(new for node in block for new in self._node(node))

    def _node(self, node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.For) or node.kind is LoopKind.PARALLEL:
            return (ir.map_blocks(node, self.block),)
        found = self._eligible(node)
        long = [u for u in found if not u.value.is_contraction and u.terms() > MOST_PLAIN_TERMS]
        if long and node.kind is LoopKind.VECTOR:
            # Each lane first finishes its inner sums, in a variable of its own.
            body = self._in_new_sums(node.body, long, TRUE, is_long=True)
            return self._node(replace(node, body=body))
        if len(found) > len(long):
            return self._split(node, [update for update in found if update not in long], self.block)
        outer = replace(node, body=self.block(node.body))
        # The last blocks of inner sums are items of this one. They may be as short as a pixel's channels.
        lasts = [update for update in self._eligible(outer) if update.terms() == 1] if long else []
        return self._split(outer, lasts, tuple) if lasts else (outer,)

    def _split(self, node: ir.For, found: list[Update], inside: Callable[[ir.Block], ir.Block]) -> ir.Block:
        """The loop with these sums in blocks. `inside` sees to any others."""
        length = min(map(_block_length, found))
        # `accumulators` starts a register tile from zero, which saves a pass through memory.
        tiles = [u for u in found if u.value.is_contraction and u.tile and self._has_registers]
        self._settled.update(id(update.assign) for update in tiles)
        others = [update for update in found if update not in tiles]
        lanes = _lanes(node) if self._has_registers else min(_lanes(node), ASSUMED_LANES)
        first, step = Var(node.variable + BLOCKS), node.step * length * lanes
        if is_straight_line(node) or _values(node) <= abs(step):
            return inside(self._in_new_sums((node,), others, has_iterations(node)))
        for variables in self._summed.values():
            if node.variable in variables:
                variables.add(first.name)
        stop, last = node.stop, simplify(op("min" if step > 0 else "max", first + step, node.stop))
        rest: ir.Block = ()
        if _is_cheap_to_copy(node) and not any(update.value.is_contraction for update in found):
            # The last block stands apart, so that a short sum does not pay for working out its bounds.
            stop, last = simplify(node.start + trip_count(node) // (length * lanes) * step), first + step
            remainder = replace(node, start=stop)
            rest = self._in_new_sums((remainder,), others, has_iterations(remainder))
        whole = self._in_new_sums((replace(node, start=first, stop=last),), others, TRUE)
        return ir.For(first.name, node.start, stop, step, inside(whole)), *inside(rest)

    def _eligible(self, loop: ir.For) -> list[Update]:
        """The sums along the loop whose elements are few, and of no concern to anything else in it."""
        found = [
            update
            for update in updates(loop.body)
            if id(update.assign) not in self._settled
            and loop.variable in self._summed[update.assign.statement] - update.target.variables
        ]
        if not found:
            return []
        own = {id(update.assign): update.value.args[1:] for update in found}
        inside = [node for node in ir.nodes(loop.body) if not isinstance(node, ir.Prefetch)]
        used = {e.array for node in inside for e in loads(*own.get(id(node), ir.own_expressions(node)))}
        used |= {node.array.name for node in inside if isinstance(node, ir.Allocate)}
        return [
            update
            for update in found
            if update.target.array not in used
            and all(is_invariant(read, loop) for read in loads(*update.target.indices))
            and not any(isinstance(node, ir.Let | ir.While) for node in update.path)
            and math.prod(map(_values, update.tile)) <= MOST_CELLS
            and all(inner.kind is not LoopKind.PARALLEL for inner in update.loops)
        ]

    def _in_new_sums(
        self, body: ir.Block, found: list[Update], runs: Expr, is_long: bool = False
    ) -> ir.Block:
        """The body with these sums in new variables that start from zero, and are added on afterwards."""
        before: ir.Block = ()
        after: ir.Block = ()
        arrays = []
        for update in found:
            assign, target, value = update.assign, update.target, update.value
            name = f"{target.array}$block{next(self._numbers)}"
            tile = [(loop, loop.window) for loop in update.tile if loop.window]
            shape = tuple(const(high - low + 1) for _, (low, high) in tile)
            arrays.append(Array(name, target.dtype, shape, Role.TEMPORARY))
            cell = arrays[-1].at(*(Var(loop.variable) - low for loop, (low, _) in tile))
            args = (cell, value.args[1])
            added = value.with_children(args) if is_long else Op(value.name, args, value.dtype)
            self._summed[name] = set(self._summed[assign.statement])
            body = _with_update(
                body, assign, replace(assign, targets=(cell,), values=(added,), statement=name)
            )
            total = replace(assign, values=(replace(value, name="add", args=(target, cell)),))
            # An element that no item reached may not exist, or may be another thread's.
            reached = op("ne", cell, const(0, cell.dtype)) if update.path else runs
            before += _over(update.tile, (ir.Assign((cell,), (const(-0.0, cell.dtype),)),))
            after += _over(update.tile, guarded(reached, (total,)))
        result = (*before, *body, *after)
        for array in arrays:
            result = (ir.Allocate(array, result),)
        return result


def _is_cheap_to_copy(loop: ir.For) -> bool:
    """Whether a second copy of it is quick to compile."""
    is_flat = all(is_straight_line(node) for node in ir.nodes(loop.body) if isinstance(node, ir.For))
    parts = list(walk(*ir.expressions(loop.body)))
    is_slow = any(isinstance(part, Op) and part.name in SLOW_OPERATIONS for part in parts)
    return is_flat and loop.is_static and not is_slow and len(parts) <= MOST_NODES_COPIED


def _block_length(update: Update) -> int:
    if update.value.is_contraction:
        return max(int(CONTRACTION_TERMS // update.terms(USUAL_INNER_TERMS)), 1)
    return int(MOST_PLAIN_TERMS // update.terms())


def _with_update(block: ir.Block, old: ir.Assign, new: ir.Assign) -> ir.Block:
    def rule(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.For) or not any(inner is new for inner in ir.nodes(node.body)):
            return (new if node is old else node,)
        left = {assign.statement for assign in assignments(node.body)}
        partials = [
            replace(partial, statements=tuple(n for n in (*partial.statements, new.statement) if n in left))
            if old.statement in partial.statements
            else partial
            for partial in node.partials
        ]
        return (replace(node, partials=tuple(partials)),)

    return ir.rewrite_nodes(block, rule)


def _over(tile: list[ir.For], body: ir.Block) -> ir.Block:
    """The body for every value that the loops may take."""
    for loop in reversed(tile):
        assert loop.window
        is_alike = abs(loop.step) == 1 and (loop.kind is LoopKind.VECTOR or _values(loop) <= loop.width)
        kind = loop.kind if is_alike else LoopKind.SERIAL
        start, stop = const(loop.window[0]), const(loop.window[1] + 1)
        body = (ir.For(loop.variable, start, stop, 1, body, kind, loop.width, loop.window, independent=True),)
    return body
