"""The heap blocks of arrays whose sizes are not known when the kernel starts.

A record describes each: its address, its capacity in bytes, and the extents of a resizable array. Each thread
has a stack of records, which keep their blocks until the kernel ends. So an array that is allocated again and
again calls `malloc` only when it outgrows its block, and a fault leaks nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from polyopt.codegen.frame import ADDRESS_WORD, CAPACITY_WORD, EXTENT_WORD, Fault
from polyopt.codegen.llvm.builder import ATTRIBUTES, Builder, Value, constant
from polyopt.codegen.llvm.routine import SLOT_BYTES, Routine
from polyopt.codegen.llvm.workspace import ALIGNMENT, HUGE_PAGE_BYTES, MADV_HUGEPAGE, MAX_HEAP_BYTES
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.program import Array, Role

_LEAST_BYTES = 256
# The advice covers the whole mapping, which `realloc` can move only while it is in one piece.
_ADVICE = f"""
  %is_large = icmp uge i64 %capacity, {2 * HUGE_PAGE_BYTES}
  br i1 %is_large, label %advise, label %done
advise:
  %address = ptrtoint ptr %new to i64
  %offset = and i64 %address, 4095
  %back = sub i64 0, %offset
  %page = getelementptr i8, ptr %new, i64 %back
  %length = add i64 %capacity, %offset
  call i32 @madvise(ptr %page, i64 %length, i32 {MADV_HUGEPAGE})"""
_GROW = f"""define internal i1 @grow(ptr %record, i64 %bytes, i1 %keeps) cold noinline {ATTRIBUTES} {{
  %room = getelementptr i64, ptr %record, i64 {CAPACITY_WORD}
  %is_countable = icmp ult i64 %bytes, {int(MAX_HEAP_BYTES)}
  br i1 %is_countable, label %choose, label %failed
choose:
  %had = load i64, ptr %room
  %doubled = shl i64 %had, 1
  %enough = add i64 %bytes, {_LEAST_BYTES}
  %capacity = call i64 @llvm.umax.i64(i64 %doubled, i64 %enough)
  br i1 %keeps, label %allocate, label %discard
discard:
  %stale = load ptr, ptr %record
  call void @free(ptr %stale)
  store ptr null, ptr %record
  br label %allocate
allocate:
  %old = load ptr, ptr %record
  %new = call ptr @realloc(ptr %old, i64 %capacity)
  %is_null = icmp eq ptr %new, null
  br i1 %is_null, label %failed, label %grown
grown:
  store ptr %new, ptr %record
  store i64 %capacity, ptr %room ADVICE
  br label %done
done:
  ret i1 true
failed:
  ret i1 false
}}"""


def allocate(routine: Routine, array: Array, extents: Sequence[Value]) -> str:
    """Takes the thread's next record. Gives the address of the array or, if it is resizable, the record's."""
    code, record = routine.code, routine.records
    routine.records = code.offset(record, routine.module.workspace.record_bytes)
    if array.role is Role.RESIZABLE:
        return record
    size = code.intrinsic("uadd.sat", _bytes(code, array, extents), ALIGNMENT)
    _reserve(routine, array, record, size, keeps=False)
    return aligned(code, routine.recorded(record, ADDRESS_WORD), constant(ALIGNMENT, INDEX))


def resize(routine: Routine, array: Array, extents: Sequence[Value], keeps: bool) -> None:
    code, record = routine.code, routine.address(array.name)
    _reserve(routine, array, record, _bytes(code, array, extents), keeps)
    for axis, extent in enumerate(extents):
        place = code.offset(record, SLOT_BYTES * (EXTENT_WORD + axis))
        code.do(f"store {extent}, ptr {place}, {routine.module.record_tag}")


def _bytes(code: Builder, array: Array, extents: Sequence[Value]) -> Value:
    """The product saturates."""
    size = constant(array.dtype.itemsize, INDEX)
    for extent in extents:
        size = Value(code.pure(f"call i64 @llvm.umul.fix.sat.i64({extent}, {size}, i32 0)"), INDEX)
    return size


def _reserve(routine: Routine, array: Array, record: str, size: Value, keeps: bool) -> None:
    code, is_linux = routine.code, "linux" in routine.module.target.triple
    code.definitions["grow"] = _GROW.replace(" ADVICE", _ADVICE if is_linux else "")
    code.definitions["realloc"] = "declare ptr @realloc(ptr, i64)"
    if is_linux:
        code.definitions["madvise"] = "declare i32 @madvise(ptr, i64, i32)"

    def grow() -> None:
        grown = Value(code.let(f"call i1 @grow(ptr {record}, {size}, i1 {int(keeps)})"), BOOL)
        status, nothing = routine.module.status(Fault("memory", array.name)), constant(0, INDEX)
        routine.stop_if(code.negation(grown), lambda: (status, nothing, nothing))

    capacity = Value(routine.recorded(record, CAPACITY_WORD), INDEX)
    code.either(code.compare("uge", size, capacity), grow, lambda: None, is_rare=True)


def clear(code: Builder, record: str) -> None:
    code.do(f"store ptr null, ptr {record}")
    code.do(f"store i64 0, ptr {code.offset(record, SLOT_BYTES * CAPACITY_WORD)}")


def free(code: Builder, record: str) -> None:
    code.do(f"call void @free(ptr {code.let(f'load ptr, ptr {record}')})")


def aligned(code: Builder, pointer: str, alignment: Value) -> str:
    address = Value(code.let(f"ptrtoint ptr {pointer} to i64"), INDEX)
    return code.offset(
        pointer, code.binary("and", code.binary("sub", 0, address), code.binary("sub", alignment, 1))
    )
