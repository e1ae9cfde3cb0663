"""How a compiled kernel is called: `int32 kernel(int64 *frame)`.

The frame is a row of 8-byte slots. The kernel trusts it: sizes, bounds and overlap are the caller's to
check. The result is 0, `INTERRUPTED`, or else the number of a `Fault`, counting from 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from polyopt.errors import Location
from polyopt.model.expr import Expr
from polyopt.model.program import Array, Program, Role

THREADS_SLOT = 0  # how many threads the call may use, at least 1
FAULT_INDEX_SLOT = 1  # on a subscript fault the kernel leaves the subscript here,
FAULT_EXTENT_SLOT = 2  # and the extent here

INTERRUPTED = -1  # a signal's handler has raised an exception
CANCELLED = -2  # a task has stopped because an earlier one did, whose status is the kernel's
# The record of a block from `malloc`: its address, its capacity in bytes, and then an array's extents.
ADDRESS_WORD, CAPACITY_WORD, EXTENT_WORD = range(3)


@dataclass(frozen=True)
class WithAxisOfParts(Array):
    """A complex array as a real one with one more axis. That is contiguous, and its stride has no slot."""


@dataclass(frozen=True)
class Frame:
    """Slot numbers. A size's slot holds its value, derived sizes included.

    A SCALAR's slot holds the value in its own type, in the low bytes. An ARGUMENT's or OUTPUT's holds the
    address of its element [0, ..., 0], and is followed by the stride of each axis, in elements. A resizable
    result has a record, which the kernel fills. If it returns 0, the caller must free the block.

    The kernel sees complex numbers as their parts. So such a SCALAR has a slot for each, and strides count
    parts.
    """

    sizes: Mapping[str, int]
    arrays: Mapping[str, int]
    slots: int

    @staticmethod
    def of(program: Program) -> Frame:
        sizes = {name: FAULT_EXTENT_SLOT + 1 + n for n, name in enumerate(program.sizes)}
        slot = FAULT_EXTENT_SLOT + 1 + len(sizes)
        arrays = {}
        for array in program.arrays.values():
            if array.name in program.made:
                arrays[array.name] = slot
                slot += EXTENT_WORD + array.rank
            elif array.role not in (Role.TEMPORARY, Role.RESIZABLE):
                arrays[array.name] = slot
                is_pair = array.role is Role.SCALAR and array.dtype.is_complex
                slot += 1 + is_pair + array.rank - isinstance(array, WithAxisOfParts)
        return Frame(sizes, arrays, slot)


@dataclass(frozen=True)
class Fault:
    """A reason for a kernel to stop."""

    kind: str  # a key of `runtime.faults.ERRORS`
    array: str = ""
    location: Location | None = None
    message: str = ""  # unless the kind says it all


@dataclass(frozen=True)
class KernelModule:
    """The LLVM text that defines `symbol`, and what its caller needs to know."""

    text: str
    symbol: str
    faults: tuple[Fault, ...]
    workspace_bytes: Expr  # of the sizes and `THREADS`, without the arrays whose sizes data decides
