"""Where temporaries live: the small on the stack, and the others in one heap block for each call.

The block is used like a stack, so temporaries that are never alive together share space. A parallel loop
cuts what it needs into one part for each thread.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence

from polyopt.codegen.ir import THREADS, Allocate, Block, For, inner_blocks, is_parallel, nodes
from polyopt.model.dtypes import DType
from polyopt.model.expr import ZERO, Expr, cast, const, op
from polyopt.model.linear import constant_value
from polyopt.model.program import Array

ALIGNMENT = 64
MAX_STACK_ARRAY_BYTES = 16 * 1024
MAX_STACK_BYTES = 48 * 1024
MAX_HEAP_BYTES = 2.0**60


def allocated_together(node: Allocate) -> tuple[list[Array], Block]:
    """The arrays of a chain of `Allocate`s, which may be too long to recurse along, and the block inside."""
    arrays, body = [node.array], node.body
    while len(body) == 1 and isinstance(body[0], Allocate):
        arrays, body = [*arrays, body[0].array], body[0].body
    return arrays, body


class Workspace:
    def __init__(self, body: Block) -> None:
        self._body = body
        arrays = dict.fromkeys(node.array for node in nodes(body) if isinstance(node, Allocate))
        fixed = {array: size for array in arrays if (size := _constant_bytes(array)) is not None}
        self.stack_bytes: dict[Array, int] = {}
        total = 0
        for array in sorted(fixed, key=fixed.__getitem__):
            total += fixed[array]
            if not array.shape or (fixed[array] <= MAX_STACK_ARRAY_BYTES and total <= MAX_STACK_BYTES):
                self.stack_bytes[array] = fixed[array]
        self.on_heap = [array for array in arrays if array not in self.stack_bytes]

    def heap_bytes(self, array: Array) -> Expr:
        if array in self.stack_bytes:
            return ZERO
        return (_bytes(array) + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT

    def block_bytes(self) -> Expr:
        return _peak(self._body, self.heap_bytes, in_parallel=False)

    def thread_bytes(self, loop: For) -> Expr:
        return _peak(loop.body, self.heap_bytes, in_parallel=True)

    def reported_bytes(self) -> Expr:
        """The most that is alive at once, on the stack too, without scalars and padding."""
        return _peak(self._body, lambda array: _bytes(array) if array.shape else ZERO, in_parallel=False)

    def is_countable(self) -> Expr:
        """That no size overflows. Floats do not wrap, so they can give an upper bound."""
        real = DType.FLOAT64
        sizes = [
            _combine("mul", [op("abs", cast(factor, real)) for factor in _factors(array)])
            for array in self.on_heap
        ]
        return op("lt", _combine("add", sizes) * cast(THREADS, real), const(MAX_HEAP_BYTES, real))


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
