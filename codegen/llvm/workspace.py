"""Where temporaries live: the small on the stack, and the others in one heap block for each call.

The block is used like a stack, so temporaries that are never alive together share space. A parallel loop
cuts what it needs into one part for each thread. An array whose size is not known at the start has a block of
its own: see `blocks`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence

from polyopt.codegen.frame import EXTENT_WORD
from polyopt.codegen.ir import (
    THREADS,
    Allocate,
    Block,
    For,
    Function,
    inner_blocks,
    is_allocated_late,
    is_parallel,
    nodes,
)
from polyopt.model.dtypes import DType
from polyopt.model.expr import ONE, ZERO, Expr, cast, const, op
from polyopt.model.linear import constant_value
from polyopt.model.program import Array

ALIGNMENT = 64
MAX_STACK_ARRAY_BYTES = 16 * 1024
MAX_STACK_BYTES = 48 * 1024
MAX_HEAP_BYTES = 2.0**60
HUGE_PAGE_BYTES = 2**21
MADV_HUGEPAGE = 14


def allocated_together(node: Allocate) -> tuple[list[Array], Block]:
    """The arrays of a chain of `Allocate`s, which may be too long to recurse along, and the block inside."""
    arrays, body = [node.array], node.body
    while len(body) == 1 and isinstance(body[0], Allocate):
        arrays, body = [*arrays, body[0].array], body[0].body
    return arrays, body


class Workspace:
    def __init__(self, function: Function) -> None:
        self._body, program = function.body, function.program
        every = dict.fromkeys(node.array for node in nodes(self._body) if isinstance(node, Allocate))
        self.late = {array for array in every if is_allocated_late(array, program.sizes)}
        # Whole cache lines, so that no two threads write to one.
        words = EXTENT_WORD + max((array.rank for array in self.late), default=0)
        self.record_bytes = -(-8 * words // ALIGNMENT) * ALIGNMENT
        self.records_per_thread = self._most_late(self._body) if self.late else 0
        arrays = [array for array in every if array not in self.late]
        fixed = {array: size for array in arrays if (size := _constant_bytes(array)) is not None}
        self.stack_bytes: dict[Array, int] = {}
        total = 0
        for array in sorted(fixed, key=fixed.__getitem__):
            total += fixed[array]
            if not array.shape or (fixed[array] <= MAX_STACK_ARRAY_BYTES and total <= MAX_STACK_BYTES):
                self.stack_bytes[array] = fixed[array]
        self.on_heap = [array for array in arrays if array not in self.stack_bytes]

    def _most_late(self, block: Block) -> int:
        """How many arrays with blocks of their own are alive at once in one thread."""
        most = 0
        for node in block:
            arrays, body = allocated_together(node) if isinstance(node, Allocate) else ([], None)
            inside = map(self._most_late, inner_blocks(node) if body is None else [body])
            most = max(most, len(self.late.intersection(arrays)) + max(inside, default=0))
        return most

    def record_count(self) -> Expr:
        has_threads = any(is_parallel(node) and self._most_late((node,)) for node in nodes(self._body))
        return (THREADS if has_threads else ONE) * self.records_per_thread

    def heap_bytes(self, array: Array) -> Expr:
        if array in self.stack_bytes or array in self.late:
            return ZERO
        return (_bytes(array) + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT

    def block_bytes(self) -> Expr:
        return _peak(self._body, self.heap_bytes, in_parallel=False)

    def thread_bytes(self, loop: For) -> Expr:
        return _peak(loop.body, self.heap_bytes, in_parallel=True)

    def reported_bytes(self) -> Expr:
        """The most that is alive at once, on the stack too, without scalars and padding."""
        return _peak(self._body, lambda a: _bytes(a) if a.shape and a not in self.late else ZERO, False)

    def is_countable(self) -> Expr:
        """That no size overflows. Floats do not wrap, so they can give an upper bound."""
        real = DType.FLOAT64
        sizes = [
            _combine("mul", [op("abs", cast(factor, real)) for factor in _factors(array)])
            for array in self.on_heap
        ]
        total = _combine("add", sizes or [const(0, real)])
        return op("lt", total * cast(THREADS, real), const(MAX_HEAP_BYTES, real))


def _factors(array: Array) -> list[Expr]:
    return [const(array.dtype.itemsize), *array.shape]


def _bytes(array: Array) -> Expr:
    size = _constant_bytes(array)
    return _combine("mul", _factors(array)) if size is None else const(size)


def _constant_bytes(array: Array) -> int | None:
    factors = [value for value in map(constant_value, _factors(array)) if value is not None]
    return math.prod(factors) if len(factors) > len(array.shape) else None


def _peak(block: Block, size: Callable[[Array], Expr], in_parallel: bool) -> Expr:
    needs = []
    for node in block:
        if isinstance(node, Allocate):
            arrays, body = allocated_together(node)
            counts = Counter([*map(size, arrays), _peak(body, size, in_parallel)])
            needs.append(_combine("add", [part * count for part, count in counts.items() if part != ZERO]))
        elif is_parallel(node) and not in_parallel:
            each = _peak(inner_blocks(node)[0], size, in_parallel=True)
            needs.append(ZERO if each == ZERO else each * THREADS)
        else:
            needs += [_peak(inner, size, in_parallel) for inner in inner_blocks(node)]
    return _combine("max", [need for need in dict.fromkeys(needs) if need != ZERO])


def _combine(name: str, parts: Sequence[Expr]) -> Expr:
    """As a balanced tree, which stays shallow."""
    if len(parts) <= 1:
        return parts[0] if parts else ZERO
    middle = len(parts) // 2
    return op(name, _combine(name, parts[:middle]), _combine(name, parts[middle:]))
