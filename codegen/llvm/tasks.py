"""A block as a function of its own, and the call that runs it, directly or through the thread pool.

    i64 polyopt_team_size(i64 grains, i64 threads)
    void polyopt_parallel(task, ptr context, i64 count, i64 threads)
    void task(ptr context, i64 begin, i64 end, i64 thread)

The pool runs each iteration in [0, count) once. Tasks that run at the same time have different `thread`s,
all below `threads`. A loop of so many `grains` of work pays for a team of some size, from 2 up to `threads`.

A context that is not null starts with a number of portions: a thread takes one portion of what is left at a
time. While the caller waits long for the others, it runs the task with no iterations, which then polls.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from polyopt.codegen.frame import INTERRUPTED
from polyopt.codegen.ir import THREADS, Assign, Block, Call, For, Register, nodes
from polyopt.codegen.llvm.builder import Value, constant, constants
from polyopt.codegen.llvm.polls import FUEL
from polyopt.codegen.llvm.routine import SLOT_BYTES, Routine, local_copy, raw_type
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import Expr, Load
from polyopt.model.program import Array

POOL_SYMBOL = "polyopt_parallel"
TEAM_SYMBOL = "polyopt_team_size"
BEGIN, END, THREAD = (Value(name, INDEX) for name in ("%begin", "%end", "%thread"))
LEAST_PORTIONS, _MOST_PORTIONS = 4, 128
_GRAIN_BITS = 15  # a grain of work burns about 2^15 of fuel
_LEAST_RECORDED = 256  # fuel; the atomic addition would show beside less
_FIRST_GRAINS = 2**12  # of a loop that has not run yet

# After the portions, the context has the fuel that the tasks have burnt, and the earliest fault: a lock, the
# `begin` of the task that met it, and its report. An interrupt counts as earlier than any.
_PORTIONS, _BURNT, _LOCK, _WHEN, *_REPORT = range(0, 7 * SLOT_BYTES, SLOT_BYTES)


class Task(Routine):
    """It is written while its parent waits just before the block, and copies what it needs from there."""

    def __init__(self, parent: Routine, body: Block) -> None:
        super().__init__(parent.module)
        self.is_parallel, self.meter.is_on = parent.is_parallel, parent.meter.is_on
        self.arrays = dict(parent.arrays)
        self._parent = parent
        self._written = {target.array for target in _targets(body) if isinstance(target, Load)}
        self._captured: dict[int, str] = {}
        self._context_bytes = _REPORT[-1] + SLOT_BYTES

    def capture(self, value: Value) -> Value:
        wide = self._parent.code.padded(value)  # `memory` says why
        text = self._pass(wide.type, wide.text, wide.dtype.itemsize * wide.lanes)
        if wide.lanes > value.lanes:
            chosen = constants(range(value.lanes), DType.INT32)
            text = self.code.let(
                f"shufflevector {wide.type} {text}, {wide.type} poison, {chosen}", at_entry=True
            )
        return value._replace(text=text)

    def capture_pointer(self, pointer: str) -> str:
        return self._pass("ptr", pointer, SLOT_BYTES)

    def _pass(self, kind: str, text: str, size: int) -> str:
        offset = self._context_bytes
        self._context_bytes += -(-size // SLOT_BYTES) * SLOT_BYTES
        self._captured[offset] = f"{kind} {text}"
        address = self.code.offset("%context", offset, at_entry=True)
        return self.code.let(f"load {kind}, ptr {address}, align {SLOT_BYTES}", at_entry=True)

    def _outer_variable(self, name: str) -> Value:
        return self.capture(self._parent.variable(name))

    def _outer_address(self, array: Array) -> str:
        address = self._parent.address(array.name)
        if array.rank or array.name in self._written or self.module.function.may_overlap:
            return self.capture_pointer(address)
        value = self._parent.code.let(f"load {raw_type(array)}, ptr {address}, align 1")
        return local_copy(self.code, array, self._pass(raw_type(array), value, SLOT_BYTES))

    def knows(self, register: Register) -> bool:
        return super().knows(register) or self._parent.knows(register)

    def _initial_value(self, register: Register) -> Value:
        if self._parent.knows(register):
            return self.capture(self._parent.read(register))
        return super()._initial_value(register)

    @cached_property
    def cancellation(self) -> tuple[str, Value]:
        earliest, begin = self._parent.cancellation
        return self.capture_pointer(earliest), self.capture(begin)

    def call(self) -> None:
        """Ends the task, and makes the parent run it once."""
        with self._ready() as (name, context):
            self._parent.code.do(f"call void {name}(ptr {context}, i64 0, i64 1, i64 0)")
        self._parent.meter.burn(FUEL // 64)  # a guess will do, since a long task polls for itself

    @contextmanager
    def _ready(self) -> Iterator[tuple[str, str]]:
        """Gives the function and its filled context, and afterwards passes on its fault."""
        self.finish_stores()
        self.code.do("ret void")
        report = self.begin_fault_handler()
        if report:
            self._keep_if_earliest(report)
        name = f"@{self.module.symbol}.task{len(self.module.definitions)}"
        header = f"internal void {name}(ptr %context, {BEGIN}, {END}, {THREAD}) noinline"
        self.module.definitions[name] = self.code.text(header)

        code = self._parent.code
        context = code.let(f"alloca [{self._context_bytes} x i8], align 64", at_entry=True)
        cleared = {_LOCK: "i64 0", _WHEN: f"i64 {INDEX.highest}", _REPORT[0]: "i32 0"} if report else {}
        for offset, value in (cleared | self._captured).items():
            code.do(f"store {value}, ptr {code.offset(context, offset)}, align {SLOT_BYTES}")
        yield name, context
        if report:
            status, index, extent = (
                part._replace(text=code.let(f"load {part.type}, ptr {code.offset(context, offset)}"))
                for part, offset in zip(report, _REPORT, strict=True)
            )
            self._parent.stop_if(code.compare("ne", status, 0), lambda: (status, index, extent))

    def _keep_if_earliest(self, report: list[Value]) -> None:
        code = self.code
        lock, when = code.offset("%context", _LOCK), code.offset("%context", _WHEN)
        code.jump("lock")
        code.begin("lock")
        was_held = code.let(f"atomicrmw xchg ptr {lock}, i64 1 acquire")
        code.branch(Value(code.let(f"trunc i64 {was_held} to i1"), BOOL), "lock", "locked")
        code.begin("locked")
        begin = code.select(code.compare("eq", report[0], INTERRUPTED), -1, BEGIN)
        with code.when(code.compare("slt", begin, Value(code.let(f"load i64, ptr {when}"), INDEX))):
            code.do(f"store atomic {begin}, ptr {when} monotonic, align {SLOT_BYTES}")
            for value, offset in zip(report, _REPORT, strict=True):
                code.do(f"store {value}, ptr {code.offset('%context', offset)}")
        code.do(f"store atomic i64 0, ptr {lock} release, align {SLOT_BYTES}")
        code.do("ret void")


class ParallelTask(Task):
    """The iterations of a parallel loop.

    Where data decides their work, no estimate can be trusted. Such a loop keeps a record of the fuel that it
    has burnt of late, and takes threads if either says that they pay.
    """

    def __init__(self, parent: Routine, loop: For) -> None:
        super().__init__(parent, loop.body)
        self.is_parallel = True
        self._is_irregular = not loop.is_static and self.module.costs.is_open_ended(loop)
        self.meter.is_on |= self._is_irregular
        if self.meter.counts(loop):
            code = self.code
            first = code.let(f"load atomic i64, ptr {self.cancellation[0]} monotonic, align {SLOT_BYTES}")
            is_late = code.compare("slt", Value(first, INDEX), BEGIN)
            self.meter.poll_if(code.binary("or", is_late, code.compare("eq", BEGIN, END)))

    @cached_property
    def cancellation(self) -> tuple[str, Value]:
        return self.code.offset("%context", _WHEN, at_entry=True), BEGIN

    def fork(self, count: Value, is_worthwhile: Value, grains: Value) -> None:
        """Ends the task, and makes the parent run its iterations, on threads if that is worthwhile."""
        code, threads = self._parent.code, self._parent.variable(THREADS.name)
        self.module.definitions[POOL_SYMBOL] = f"declare void @{POOL_SYMBOL}(ptr, ptr, i64, i64) nounwind"
        self.module.definitions[TEAM_SYMBOL] = f"declare i64 @{TEAM_SYMBOL}(i64, i64) nounwind"
        is_divisible = code.compare("sgt", code.intrinsic("smin", threads, count), 1)
        if self._is_irregular:
            record, recent = self._recent_grains()
            is_worthwhile = code.binary("or", is_worthwhile, code.compare("sge", recent, 2))
            grains = code.intrinsic("smax", grains, recent)
        with self._ready() as (name, context):

            def on_threads() -> None:
                portions = constant(LEAST_PORTIONS, INDEX)
                if self._is_irregular:
                    portions = code.intrinsic(
                        "smin", code.intrinsic("smax", grains, portions), _MOST_PORTIONS
                    )
                code.do(f"store {portions}, ptr {code.offset(context, _PORTIONS)}")
                self._parent.finish_stores()
                team = code.let(f"call i64 @{TEAM_SYMBOL}({grains}, {threads})")
                code.do(f"call void @{POOL_SYMBOL}(ptr {name}, ptr {context}, {count}, i64 {team})")

            if self._is_irregular:
                code.do(f"store i64 0, ptr {code.offset(context, _BURNT)}")
            code.either(
                code.binary("and", is_worthwhile, is_divisible),
                on_threads,
                lambda: code.do(f"call void {name}(ptr {context}, i64 0, {count}, i64 0)"),
            )
        if self._is_irregular:
            burnt = Value(code.let(f"load i64, ptr {code.offset(context, _BURNT)}"), INDEX)
            grains = code.binary("lshr", burnt, _GRAIN_BITS)
            latest = code.intrinsic("umax", grains, code.binary("lshr", recent, 2))
            with code.when(code.compare("ne", latest, recent)):  # callers on other threads share its line
                code.do(f"store atomic {latest}, ptr {record} unordered, align {SLOT_BYTES}")
        some = code.intrinsic("umin", code.binary("add", grains, 1), FUEL >> _GRAIN_BITS)
        self._parent.meter.burn(code.binary("shl", some, _GRAIN_BITS))

    def _recent_grains(self) -> tuple[str, Value]:
        """The record and its value. The task adds its own work to the context, from which it is updated."""
        code, burnt = self.code, self.meter.burnt()
        with code.when(code.compare("sgt", burnt, _LEAST_RECORDED)):
            code.do(f"atomicrmw add ptr {code.offset('%context', _BURNT)}, {burnt} monotonic")
        record = f"@{self.module.symbol}.grains{len(self.module.definitions)}"
        self.module.definitions[record] = f"{record} = internal global i64 {_FIRST_GRAINS}, align 64"
        recent = self._parent.code.let(f"load atomic i64, ptr {record} unordered, align {SLOT_BYTES}")
        return record, Value(recent, INDEX)


def _targets(body: Block) -> list[Expr]:
    """What the body may write."""
    found: list[Expr] = []
    for node in nodes(body):
        if isinstance(node, Assign):
            found += node.targets
        elif isinstance(node, Call):
            found += [operand[0] for operand in node.operands]
    return found
