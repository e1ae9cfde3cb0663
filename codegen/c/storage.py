"""Where temporaries live in C: small ones on the stack, the rest on the heap, allocated before any work.

An array whose size is not known by then gets a block that grows on demand, and is kept until the end.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from polyopt.codegen.c.expressions import UNARY, ExpressionPrinter, element_count
from polyopt.codegen.ir import THREADS
from polyopt.model.expr import Expr
from polyopt.model.linear import constant_value
from polyopt.model.program import Array

_STACK_BYTES = 2048  # the largest register tile
BLOCKS = """typedef struct { void *data; size_t capacity; } po_block;

/* Makes room for so many bytes, and keeps the contents. Returns 0 if there is no memory. */
static inline int po_reserve(po_block *block, double bytes)
{
    if (bytes < block->capacity) return 1;
    if (bytes >= 0x1p52) return 0;
    const size_t capacity = (size_t)bytes + block->capacity + 256;
    void *const data = realloc(block->data, capacity);
    if (!data) return 0;
    *block = (po_block){data, capacity};
    return 1;
}"""


def is_small(array: Array) -> bool:
    count = constant_value(element_count(array))
    is_constant = all(constant_value(extent) for extent in array.shape)
    return is_constant and count is not None and count * array.dtype.itemsize <= _STACK_BYTES


@dataclass(frozen=True)
class HeapBuffer:
    identifier: str
    array: Array
    per_thread: bool

    def declaration(self, printer: ExpressionPrinter) -> str:
        """A pointer that is null if there is no memory. The spare byte keeps an empty array from that."""
        spelled = printer.helpers.type_name(self.array.dtype)
        extents = (THREADS, *self.array.shape) if self.per_thread else self.array.shape
        count = " * ".join(printer.operand(extent, UNARY) for extent in extents)
        allocation = f"malloc(sizeof({spelled}) * {count} + 1)"
        if sum(bool(extent.variables) for extent in extents) > 1:
            allocation = f"1.0 * {count} < 0x1p56 ? {allocation} : 0"  # else the product may wrap round
        return f"{spelled} *const {self.identifier} = {allocation};"

    def release(self, printer: ExpressionPrinter) -> list[str]:
        return [f"free({self.identifier});"]

    def start(self, printer: ExpressionPrinter) -> str:
        """The address of this thread's first element."""
        own = f" + po_thread() * {printer.operand(element_count(self.array), UNARY)}"
        return self.identifier + own * self.per_thread

    def element_type(self, printer: ExpressionPrinter) -> str:
        return printer.helpers.type_name(self.array.dtype)


@dataclass(frozen=True)
class AlignedBuffer(HeapBuffer):
    """Each thread's part starts on a cache line. The `number` staggers large ones in the caches."""

    number: int

    def declaration(self, printer: ExpressionPrinter) -> str:
        spelled = self.element_type(printer)
        size = " * ".join(printer.operand(extent, UNARY) for extent in self.array.shape)
        copies = printer.index(THREADS) if self.per_thread else 1
        operands = f"1.0 * sizeof({spelled}) * {size}, {copies}, {self.number}"
        return f"{spelled} *const {self.identifier} = po_allocate({operands});"

    def release(self, printer: ExpressionPrinter) -> list[str]:
        return [f"po_release({self.identifier});"]

    def start(self, printer: ExpressionPrinter) -> str:
        if not self.per_thread:
            return self.identifier
        line, count = 64 // self.array.dtype.itemsize, element_count(self.array)
        return (
            f"{self.identifier} + po_thread() * {printer.operand((count + (line - 1)) // line * line, UNARY)}"
        )


class GrowingBuffer(HeapBuffer):
    """A `po_block`, or one for each thread."""

    def declaration(self, printer: ExpressionPrinter) -> str:
        count = printer.index(THREADS) if self.per_thread else 1
        return f"po_block *const {self.identifier} = calloc({count}, sizeof(po_block));"

    def element_type(self, printer: ExpressionPrinter) -> str:
        return "po_block"

    @property
    def data(self) -> str:
        return f"{self.identifier}[po_thread()].data" if self.per_thread else f"{self.identifier}->data"

    def reservation(self, printer: ExpressionPrinter, extents: Iterable[Expr]) -> str:
        factors = [f"sizeof({printer.helpers.type_name(self.array.dtype)})"]
        factors += [printer.operand(extent, UNARY) for extent in extents]
        return (
            f"po_reserve({self.identifier}{' + po_thread()' * self.per_thread}, 1.0 * {' * '.join(factors)})"
        )

    def release(self, printer: ExpressionPrinter) -> list[str]:
        name, thread = self.identifier, printer.names["$thread"]
        blocks = f"if ({name}) free({self.data});"
        if self.per_thread:
            every = f"int {thread} = 0; {name} && {thread} < {printer.index(THREADS)}; {thread}++"
            blocks = f"for ({every}) free({name}[{thread}].data);"
        return [blocks, *super().release(printer)]
