"""Arranges a fixed-size nest so that its accumulators stay in vector registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from polyopt.model import tree
from polyopt.model.expr import Load, loads
from polyopt.model.tree import Leaf, Loop, LoopKind, Node
from polyopt.schedule.loops.nesting import assembled, halves
from polyopt.schedule.nest import Nest
from polyopt.schedule.tensorize.tiles import Box

_SHORTEST_DOT = 8  # vectors; in a shorter dot product, adding up the lanes costs more than gathering


def register_tile(nest: Nest, boxes: Sequence[Box]) -> Node:
    """One nest for each statement: its reduction loops, then a block of unrolled loops and a vector loop."""
    return tree.sequence(assembled([(_Tiler(nest, box).loops(), Leaf(box.statement.name))]) for box in boxes)


class _Tiler:
    def __init__(self, nest: Nest, box: Box) -> None:
        self._nest, self._box, statement = nest, box, box.statement
        self._extents = dict(zip(box.loops, box.extents, strict=True))
        self._lanes = nest.target.lanes(
            max(load.dtype.real.itemsize for load in loads(*statement.expressions))
        )
        self._free = [loop for loop in box.loops if any(self._step(statement.targets[0], loop))]
        self._reducing = [loop for loop in box.loops if loop not in self._free]

    def loops(self) -> list[Loop]:
        inner = self._nest.paths[self._box.statement.name][self._box.depth :]
        single = [loop for loop in inner if loop not in self._extents]
        vector = self._vector_loop()
        if not self._reducing or vector is None:
            others = [loop for loop in self._box.loops if loop is not vector]
            return [*single, *others, *([_marked(vector, LoopKind.VECTOR, self._lanes)] if vector else [])]
        outer, block = self._block(vector)
        reducing = [loop for loop in self._reducing if loop is not vector]
        if vector in self._reducing:
            return [*single, *outer, *reducing, _marked(vector, LoopKind.VECTOR, self._lanes), *block]
        return [*single, *outer, *reducing, *block]

    def _step(self, reference: Load, loop: Loop) -> tuple[int, ...]:
        return self._box.steps(reference.indices)[self._box.loops.index(loop)] or (0,) * len(
            reference.indices
        )

    def _gathers(self, loop: Loop) -> int:
        """How many references would not be adjacent elements, or one element, in a vector along the loop."""
        count = 0
        for reference in loads(*self._box.statement.expressions):
            unit = self._nest.program.arrays[reference.array].contiguous_axis
            count += any(
                step not in (0, axis == unit) for axis, step in enumerate(self._step(reference, loop))
            )
        return count

    def _vector_loop(self) -> Loop | None:
        candidates = self._free[::-1]
        reduction = self._box.statement.reduction
        if reduction is not None and reduction.commutative and self._nest.may_reorder(self._box.statement):
            shortest = _SHORTEST_DOT * self._lanes if candidates else 0
            candidates += [loop for loop in self._reducing[::-1] if self._extents[loop] >= shortest]
        return min(candidates, key=self._gathers, default=None)

    def _block(self, vector: Loop) -> tuple[list[Loop], list[Loop]]:
        """The loops over blocks and those within one. A quarter of the registers is left for operands."""
        room = self._nest.target.vector_registers * 3 // 4 // len(self._box.statement.targets)
        order = sorted(self._free, key=lambda loop: loop is vector)
        outer: list[Loop] = []
        block: list[Loop] = []
        for loop in reversed(order):
            # The innermost loop leaves room for several rows, each of which reuses what it loads.
            most = math.isqrt(room) if loop is order[-1] and len(order) > 1 else room
            unit = self._lanes if loop is vector else 1
            count = _even_share(-(-self._extents[loop] // unit), max(most, 1))
            room //= count
            if count * unit == 1:
                outer.insert(0, loop)
                continue
            size = min(count * unit, self._extents[loop])
            inner = loop
            if size < self._extents[loop]:
                blocks, inner = halves(self._nest, loop, size)
                outer.insert(0, blocks)
            block.insert(0, _marked(inner, LoopKind.VECTOR if loop is vector else LoopKind.UNROLLED, size))
        return outer, block


def _even_share(total: int, most: int) -> int:
    """A divisor of `total` if one is near `most`, so that no block is partial; else the most even cut."""
    divisor = max(n for n in range(1, min(most, total) + 1) if total % n == 0)
    return divisor if 3 * divisor >= 2 * min(most, total) else -(-total // -(-total // most))


def _marked(loop: Loop, kind: LoopKind, width: int) -> Loop:
    return replace(loop, kind=kind, width=width)
