"""One LLVM function of a kernel: where its names are found, and how it stops on a fault."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from polyopt.codegen.frame import ADDRESS_WORD, EXTENT_WORD, THREADS_SLOT, Fault, Frame
from polyopt.codegen.ir import STREAMS, THREADS, For, Function, Let, Register, While, extent, nodes
from polyopt.codegen.llvm.builder import Builder, Value, constant, type_of
from polyopt.codegen.llvm.costs import Costs
from polyopt.codegen.llvm.outlining import Outliner
from polyopt.codegen.llvm.polls import POLL_SYMBOL, Meter, call_poll
from polyopt.codegen.llvm.workspace import Workspace
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import ONE, Expr, Var, const
from polyopt.model.program import Array, Role
from polyopt.target import Target

STATUS = DType.INT32
SLOT_BYTES = 8


def strides(array: Array) -> list[Expr]:
    """In elements."""
    if array.role not in (Role.TEMPORARY, Role.RESIZABLE):
        return [const(step) if step else _stride(array, n) for n, step in enumerate(array.known_strides)]
    found: list[Expr] = [ONE] * len(array.shape)
    for axis in reversed(range(len(found) - 1)):
        found[axis] = found[axis + 1] * array.shape[axis + 1]
    return found


def _stride(array: Array, axis: int) -> Var:
    return Var(f"${array.name}.stride{axis}")


class Module:
    """What the functions of one kernel share."""

    def __init__(self, function: Function, target: Target, symbol: str, is_interruptible: bool) -> None:
        self.function = function
        self.target = target
        self.symbol = symbol
        self.is_interruptible = is_interruptible
        self.costs = Costs()
        self.workspace = Workspace(function)
        self.outliner = Outliner(function.body)
        self.definitions: dict[str, str] = {}
        self.has_streams = any(
            isinstance(n, For) and n.variable == STREAMS.name for n in nodes(function.body)
        )
        resizable = (array for array in function.arrays.values() if array.role is Role.RESIZABLE)
        self.extents = {
            extent(a.name, axis).name: (a.name, axis) for a in resizable for axis in range(a.rank)
        }
        self._faults: dict[Fault, int] = {}
        self._alias_classes: dict[str, int] = {}

    @cached_property
    def from_data(self) -> set[str]:
        """The variables of `Let`s, and of the loops that start from those."""
        found: set[str] = set()
        for node in nodes(self.function.body):
            if isinstance(node, Let) or (isinstance(node, For | While) and node.start.variables & found):
                found.add(node.variable)
        return found

    @property
    def faults(self) -> tuple[Fault, ...]:
        return tuple(self._faults)

    def status(self, fault: Fault) -> Value:
        return constant(self._faults.setdefault(fault, len(self._faults) + 1), STATUS)

    def alias_tag(self, array: Array) -> str:
        """What tells LLVM that an access touches no other array: to its alias analysis, each is a type."""
        is_shared = self.function.may_overlap and array.role not in (Role.TEMPORARY, Role.RESIZABLE)
        return self._tag("" if is_shared else array.name)

    @property
    def record_tag(self) -> str:
        return self._tag("$records")

    def _tag(self, alias_class: str) -> str:
        return f"!tbaa !{2 * self._alias_classes.setdefault(alias_class, len(self._alias_classes)) + 2}"

    def text(self) -> str:
        metadata = ['!0 = !{!"arrays"}']
        for number in self._alias_classes.values():
            kind = 2 * number + 1
            metadata += [
                f'!{kind} = !{{!"array{number}", !0}}',
                f"!{kind + 1} = !{{!{kind}, !{kind}, i64 0}}",
            ]
        return "\n\n".join([*self.definitions.values(), "\n".join(metadata)]) + "\n"


class Routine:
    """A function that is being written. Subclasses say where the names that it does not bind come from."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.code = Builder(module.definitions)
        self.variables: dict[str, Value] = {}
        self.arrays: dict[str, Array] = dict(module.function.arrays)
        self.addresses: dict[str, str] = {}  # of the arrays' first elements, or a resizable one's record
        self.registers: dict[Register, str] = {}
        self.heap = "%heap"  # where the unused part of the workspace starts
        self.records = "%records"  # the first of this thread's that is not in use: see `blocks`
        self.is_parallel = False  # whether it runs inside a parallel loop
        self.meter = Meter(self.code, module.costs, self._poll, module.is_interruptible)
        self._fault_edges: list[tuple[str, tuple[Value, ...]]] = []

    def variable(self, name: str) -> Value:
        if name in self.module.extents:
            array, axis = self.module.extents[name]
            return Value(self.recorded(self.address(array), EXTENT_WORD + axis), INDEX)
        if name not in self.variables:
            self.variables[name] = self._outer_variable(name)
        return self.variables[name]

    def address(self, name: str) -> str:
        if name not in self.addresses:
            self.addresses[name] = self._outer_address(self.arrays[name])
        return self.addresses[name]

    def first_element(self, array: Array) -> str:
        address = self.address(array.name)
        return self.recorded(address, ADDRESS_WORD) if array.role is Role.RESIZABLE else address

    def recorded(self, record: str, word: int) -> str:
        """What a word of a block's record holds now."""
        place = self.code.offset(record, SLOT_BYTES * word)
        return self.code.let(
            f"load {'ptr' if word == ADDRESS_WORD else 'i64'}, ptr {place}, {self.module.record_tag}"
        )

    def register(self, register: Register) -> str:
        if register not in self.registers:
            self.registers[register] = self.code.variable(self._initial_value(register))
        return self.registers[register]

    def knows(self, register: Register) -> bool:
        return register in self.registers

    def read(self, register: Register) -> Value:
        text = self.code.let(f"load {type_of(register.dtype, register.count)}, ptr {self.register(register)}")
        return Value(text, register.dtype, register.count)

    @cached_property
    def cancellation(self) -> tuple[str, Value]:
        """The arguments of a poll."""
        return "null", constant(0, INDEX)

    @cached_property
    def spare(self) -> str:
        """An address for the accesses of lanes that are off."""
        address = self.code.variable(constant(0, INDEX))
        # Unless the address escapes, LLVM turns each choice between it and another into a branch.
        self.code.do(f"store volatile ptr {address}, ptr {address}", at_entry=True)
        return address

    def scratch(self, like: Value) -> str:
        """The address of new memory for such a value."""
        return self.code.let(f"alloca {like.type}, align 64", at_entry=True)

    def stop_if(self, condition: Value, report: Callable[[], tuple[Value, Value, Value]]) -> None:
        """Leaves the function if `condition` holds. `report` gives the status, subscript and extent."""
        code = self.code
        stop, carry_on = code.fresh("stop"), code.fresh("ok")
        code.branch(condition, stop, carry_on, is_rare=True)
        with code.side(stop):
            details = report()
            self._fault_edges.append((code.block, details))
            code.jump("fault")
        code.begin(carry_on)

    def _poll(self) -> None:
        symbol = POLL_SYMBOL if self.module.is_interruptible else f"{self.module.symbol}.poll"
        status, zero = call_poll(self.code, symbol, *self.cancellation), constant(0, INDEX)
        self.stop_if(self.code.compare("ne", status, 0), lambda: (status, zero, zero))

    def finish_stores(self) -> None:
        """Stores past the caches are not ordered like others, so other threads could miss them."""
        if self.module.has_streams:
            self.code.do("call void @llvm.x86.sse.sfence()")

    def begin_fault_handler(self) -> list[Value]:
        """Begins the block that all faults lead to, and gives their report. It is empty if there are none."""
        if not self._fault_edges:
            return []
        self.code.begin("fault")
        report = []
        for part, dtype in enumerate((STATUS, INDEX, INDEX)):
            edges = ", ".join(f"[{details[part].text}, %{block}]" for block, details in self._fault_edges)
            report.append(Value(self.code.let(f"phi {type_of(dtype)} {edges}"), dtype))
        self.finish_stores()
        return report

    def _outer_variable(self, name: str) -> Value:
        raise NotImplementedError

    def _outer_address(self, array: Array) -> str:
        raise NotImplementedError

    def _initial_value(self, register: Register) -> Value:
        return constant(0, register.dtype, register.count)


class FrameRoutine(Routine):
    """A function that is given the kernel's `%frame`."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._frame = Frame.of(module.function.program)
        self._slots = {THREADS.name: THREADS_SLOT, **self._frame.sizes}
        for name, slot in self._frame.arrays.items():
            array = self.arrays[name]
            self._slots |= {_stride(array, axis).name: slot + 1 + axis for axis in range(array.rank)}

    def slot(self, number: int) -> str:
        return self.code.offset("%frame", SLOT_BYTES * number, at_entry=True)

    def _outer_variable(self, name: str) -> Value:
        return Value(self.code.let(f"load i64, ptr {self.slot(self._slots[name])}", at_entry=True), INDEX)

    def _outer_address(self, array: Array) -> str:
        slot = self.slot(self._frame.arrays[array.name])
        if array.role is Role.RESIZABLE:
            return slot
        if array.role is not Role.SCALAR:
            return self.code.let(f"load ptr, ptr {slot}", at_entry=True)
        return local_copy(
            self.code, array, self.code.let(f"load {raw_type(array)}, ptr {slot}", at_entry=True)
        )


def stored_dtype(dtype: DType) -> DType:
    """In memory a bool is a byte."""
    return DType.UINT8 if dtype is DType.BOOL else dtype


def raw_type(array: Array) -> str:
    return type_of(stored_dtype(array.dtype))


def stride_type(array: Array) -> str:
    """What its strides count."""
    return "i8" if array.is_packed else raw_type(array)


def local_copy(code: Builder, scalar: Array, value: str) -> str:
    """The address of a copy of a scalar that is only read. LLVM keeps it in a register."""
    return code.variable(Value(value, stored_dtype(scalar.dtype)))
