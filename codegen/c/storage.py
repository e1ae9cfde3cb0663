"""Where temporaries live in C: small ones on the stack, the rest on the heap, allocated before any work."""

from __future__ import annotations

from dataclasses import dataclass

from polyopt.codegen.c.expressions import UNARY, ExpressionPrinter, element_count
from polyopt.codegen.ir import THREADS
from polyopt.model.linear import constant_value
from polyopt.model.program import Array

_STACK_BYTES = 2048  # the largest register tile


def is_small(array: Array) -> bool:
    count = constant_value(element_count(array))
    is_constant = all(constant_value(extent) for extent in array.shape)
    return is_constant and count is not None and count * array.dtype.itemsize <= _STACK_BYTES


@dataclass(frozen=True)
class HeapBuffer:
    identifier: str
    array: Array
    per_thread: bool

    def declaration(self, printer: ExpressionPrinter, malloc: str) -> str:
        """A pointer that is null if there is no memory. The spare byte keeps an empty array from that."""
        spelled = printer.helpers.type_name(self.array.dtype)
        extents = (THREADS, *self.array.shape) if self.per_thread else self.array.shape
        count = " * ".join(printer.operand(extent, UNARY) for extent in extents)
        allocation = f"{malloc}(sizeof({spelled}) * {count} + 1)"
        if sum(bool(extent.variables) for extent in extents) > 1:
            allocation = f"1.0 * {count} < 0x1p56 ? {allocation} : 0"  # else the product may wrap round
        return f"{spelled} *const {self.identifier} = {allocation};"
