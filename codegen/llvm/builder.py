"""Writes the text of LLVM functions, one instruction at a time."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from polyopt.codegen.lanes import scoped
from polyopt.model.dtypes import BOOL, DType

# A half is its bits, so that it moves as any 16-bit integer does.
_FLOATS = {DType.FLOAT32: "float", DType.FLOAT64: "double"}
_SCALAR_TYPES = {dtype: f"i{dtype.bits}" for dtype in DType} | _FLOATS | {BOOL: "i1"}
SIGNED = {dtype.itemsize: dtype for dtype in DType if dtype.is_signed}  # by bytes
# Without "no-builtins", LLVM turns the short rows of a tile into calls of memcpy and memset.
ATTRIBUTES = 'nounwind "no-builtins"'


def type_of(dtype: DType, lanes: int = 1) -> str:
    return _SCALAR_TYPES[dtype] if lanes == 1 else f"<{lanes} x {_SCALAR_TYPES[dtype]}>"


class Value(NamedTuple):
    """An operand. It prints with its type in front, as most instructions want it."""

    text: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as the name of an intrinsic spells it."""
        scalar = f"f{self.dtype.bits}" if self.dtype in _FLOATS else type_of(self.dtype)
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


Operand = Value | int | float  # a number takes the type of the operand beside it


def constant(number: int | float, dtype: DType, lanes: int = 1) -> Value:
    if dtype.is_half:
        number = int(np.array(number, dtype.numpy).view(np.int16))
    text = "0x" + struct.pack(">d", dtype.numpy.type(number)).hex() if dtype in _FLOATS else str(int(number))
    return Value(text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes)


def constants(numbers: Sequence[float], dtype: DType) -> Value:
    if len(numbers) == 1:
        return constant(numbers[0], dtype)
    return Value(f"<{', '.join(str(constant(number, dtype)) for number in numbers)}>", dtype, len(numbers))


class Builder:
    """The body of one function. Scalar operands are broadcast to the width of the others."""

    def __init__(self, definitions: dict[str, str]) -> None:
        self.definitions = definitions  # the module's other functions, by name
        self.block = "start"
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._available: dict[str, str] = {}  # the pure instructions that dominate this point
        self._count = 0
        self._piece_lanes = 0
        self._pieces: dict[str, list[Value]] = {}  # of the masks that were joined from them

    def text(self, header: str) -> str:
        entry = [f"define {header} {ATTRIBUTES} {{", "entry:", *self._entry, "  br label %start", "start:"]
        return "\n".join([*entry, *self._lines, "}"])

    def fresh(self, hint: str = "v") -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def do(self, instruction: str, at_entry: bool = False) -> None:
        (self._entry if at_entry else self._lines).append(f"  {instruction}")

    def let(self, instruction: str, at_entry: bool = False) -> str:
        name = self.fresh("%v")
        self.do(f"{name} = {instruction}", at_entry)
        return name

    def pure(self, instruction: str) -> str:
        """Like `let`, for an instruction that depends on its operands alone and so is needed only once."""
        name = self._available.get(instruction)
        if name is None:
            name = self._available[instruction] = self.let(instruction)
        return name

    def variable(self, initial: Value) -> str:
        """The address of a new local, which holds `initial` when the function starts."""
        address = self.let(f"alloca {initial.type}", at_entry=True)
        self.do(f"store {initial}, ptr {address}", at_entry=True)
        return address

    def table(self, entries: Sequence[int]) -> str:
        """The address of constant int64s."""
        text = f"[{len(entries)} x i64] [{', '.join(f'i64 {entry}' for entry in entries)}]"
        name = f"@table.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        self.definitions[name] = f"{name} = private constant {text}, align 64"
        return name

    def offset(self, pointer: str, amount: Value | int, element: str = "i8", at_entry: bool = False) -> str:
        if amount == 0:
            return pointer
        index = amount if isinstance(amount, Value) else f"i64 {amount}"
        instruction = f"getelementptr {element}, ptr {pointer}, {index}"
        return self.let(instruction, at_entry) if at_entry else self.pure(instruction)

    # Control flow

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, then: str, otherwise: str, is_rare: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.do(f"br {condition}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def side(self, label: str) -> Iterator[None]:
        """Begins code that does not dominate what follows it."""
        self.begin(label)
        with scoped(self._available):
            yield

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, then, after)
        with self.side(then):
            yield
            self.jump(after)
        self.begin(after)

    def either(
        self,
        condition: Value,
        then: Callable[[], Value | None],
        otherwise: Callable[[], Value | None],
        is_rare: bool = False,
    ) -> Value | None:
        """Runs the code that one of the two functions writes, and gives its value if it has one."""
        labels, after = (self.fresh("then"), self.fresh("else")), self.fresh("after")
        self.branch(condition, *labels, is_rare)
        incoming = []
        for label, write in zip(labels, (then, otherwise), strict=True):
            with self.side(label):
                value = write()
                if value is not None:
                    incoming.append(f"[{value.text}, %{self.block}]")
                self.jump(after)
        self.begin(after)
        return value and value._replace(text=self.let(f"phi {value.type} {', '.join(incoming)}"))

    @contextmanager
    def loop(self, start: Value, stop: Value | None, step: int, after: str = "") -> Iterator[Value]:
        """`for index in range(start, stop, step)`, tested once in front and then at the bottom.

        A jump to the label `after` leaves it.
        """
        head, latch, after = self.fresh("loop"), self.fresh("latch"), after or self.fresh("done")
        following, before = self.fresh("%next"), self.block

        def go_on(index: Value) -> None:
            if stop is None:
                self.jump(head)
            else:
                self.branch(self.compare("slt" if step > 0 else "sgt", index, stop), head, after)

        go_on(start)
        with self.side(head):
            index = self.let(f"phi i64 [{start.text}, %{before}], [{following}, %{latch}]")
            yield start._replace(text=index)
            self.jump(latch)
            self.begin(latch)
            self.do(f"{following} = add nsw i64 {index}, {step}")
            go_on(start._replace(text=following))
        self.begin(after)

    # Values

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands with one type and width."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype, lanes = values[0].dtype, max(lanes, *(value.lanes for value in values))
        return [self.splat(x, lanes) if isinstance(x, Value) else constant(x, dtype, lanes) for x in operands]

    def binary(self, opcode: str, left: Operand, right: Operand) -> Value:
        left, right = self.alike(left, right)
        if left.dtype is BOOL and self._is_cut(left):
            pairs = zip(self.pieces(left), self.pieces(right), strict=True)
            return self.from_pieces([self.binary(opcode, *pair) for pair in pairs])
        return Value(self.pure(f"{opcode} {left}, {right.text}"), left.dtype, left.lanes)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Value:
        left, right = self.alike(left, right)
        opcode = "fcmp" if left.dtype.is_float else "icmp"
        return Value(self.pure(f"{opcode} {predicate} {left}, {right.text}"), BOOL, left.lanes)

    def select(self, condition: Value, then: Operand, otherwise: Operand, is_erratic: bool = False) -> Value:
        """LLVM makes a branch of some choices, unless it is told that they cannot be predicted."""
        then, otherwise = self.alike(then, otherwise, lanes=condition.lanes)
        if then.dtype is BOOL:  # LLVM takes a vector of them apart to choose by a scalar
            condition = self.splat(condition, then.lanes)
        hint = ", !unpredictable !{}" if is_erratic else ""
        return then._replace(text=self.pure(f"select {condition}, {then}, {otherwise}{hint}"))

    def negation(self, condition: Value) -> Value:
        return self.binary("xor", condition, 1)

    def convert(self, opcode: str, value: Value, dtype: DType) -> Value:
        return Value(self.pure(f"{opcode} {value} to {type_of(dtype, value.lanes)}"), dtype, value.lanes)

    def bits(self, value: Value) -> Value:
        """A float's bits, as a signed integer."""
        return self.convert("bitcast", value, SIGNED[value.dtype.itemsize])

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """A call of an intrinsic whose operands and result have one type."""
        values = self.alike(*operands)
        first = values[0]
        call = f"call {first.type} @llvm.{name}.{first.suffix}({', '.join(map(str, values))})"
        return first._replace(text=self.pure(call))

    # Lanes

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        assert value.lanes == 1, f"{value} is used as {lanes} lanes"
        if not value.text.startswith("%"):
            return Value(f"splat ({value})", value.dtype, lanes)
        vector = type_of(value.dtype, lanes)
        first = self.pure(f"insertelement {vector} poison, {value}, i32 0")
        every = self.pure(f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
        return Value(every, value.dtype, lanes)

    def lane(self, vector: Value, position: Value | int) -> Value:
        if vector.lanes == 1:
            return vector
        index = position if isinstance(position, Value) else f"i32 {position}"
        return Value(self.pure(f"extractelement {vector}, {index}"), vector.dtype)

    def vector(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value("poison", scalars[0].dtype, len(scalars))
        for position, scalar in enumerate(scalars):
            vector = vector._replace(text=self.pure(f"insertelement {vector}, {scalar}, i32 {position}"))
        return vector

    def shuffle(self, vectors: Sequence[Value], chosen: Sequence[int]) -> Value:
        """The chosen lanes of one vector, or of two laid end to end."""
        first, last = self.alike(vectors[0], vectors[-1])
        if vectors[-1].lanes < first.lanes and last.dtype.itemsize >= 4:
            # LLVM would insert the scalar in two steps, which lengthens a chain of shifts by as much again.
            real = DType.FLOAT32 if last.dtype.itemsize == 4 else DType.FLOAT64
            fenced = self.intrinsic("arithmetic.fence", self.convert("bitcast", last, real))
            last = self.convert("bitcast", fenced, last.dtype)
        if first.lanes == 1 or len(chosen) == 1:
            places = (divmod(position, first.lanes) for position in chosen)
            return self.vector([self.lane(last if which else first, lane) for which, lane in places])
        text = self.pure(f"shufflevector {first}, {last}, {constants(chosen, DType.INT32)}")
        return Value(text, first.dtype, len(chosen))

    def joined(self, vectors: Sequence[Value]) -> Value:
        """A power of two of vectors, end to end."""
        if len(vectors) == 1:
            return vectors[0]
        halves = self.joined(vectors[: len(vectors) // 2]), self.joined(vectors[len(vectors) // 2 :])
        return self.shuffle(halves, range(2 * halves[0].lanes))

    def padded(self, vector: Value, least: int = 1) -> Value:
        """With zeros after it, up to a power of two of lanes."""
        lanes = max(1 << (vector.lanes - 1).bit_length(), least)
        if lanes == vector.lanes:
            return vector
        chosen = [min(lane, vector.lanes) for lane in range(lanes)]
        return self.shuffle([vector, constant(0, vector.dtype, vector.lanes)], chosen)

    def part(self, vector: Value, start: int, lanes: int) -> Value:
        return vector if lanes == vector.lanes else self.shuffle([vector], range(start, start + lanes))

    def reversed(self, vector: Value) -> Value:
        return self.shuffle([vector], range(vector.lanes - 1, -1, -1))

    @contextmanager
    def masks_in_pieces(self, lanes: int) -> Iterator[None]:
        """Logic on a mask of several registers is done for each. LLVM would join them and cut them again."""
        outer, self._piece_lanes = self._piece_lanes, self._piece_lanes or lanes
        yield
        self._piece_lanes = outer

    def _is_cut(self, mask: Value) -> bool:
        return 1 < self._piece_lanes < mask.lanes and mask.lanes.bit_count() == 1

    def pieces(self, mask: Value) -> list[Value]:
        if not self._is_cut(mask):
            return [mask]
        known, lanes = self._pieces.get(mask.text), self._piece_lanes
        if known and known[0].lanes == lanes:
            return known
        return [self.part(mask, first, lanes) for first in range(0, mask.lanes, lanes)]

    def from_pieces(self, pieces: list[Value]) -> Value:
        mask = self.joined(pieces)
        self._pieces[mask.text] = pieces
        return mask

    def any(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        pieces = self.pieces(mask)
        while pieces[1:]:
            pieces = [*pieces[2:], self.binary("or", *pieces[:2])]
        (mask,) = pieces
        return Value(self.pure(f"call i1 @llvm.vector.reduce.or.{mask.suffix}({mask})"), BOOL)

    def first_where(self, mask: Value, vector: Value) -> Value:
        """The first lane of `vector` in which `mask` is on. There must be one."""
        if vector.lanes == 1:
            return vector
        positions = self.select(mask, constants(range(vector.lanes), DType.INT32), vector.lanes - 1)
        first = self.pure(f"call i32 @llvm.vector.reduce.umin.{positions.suffix}({positions})")
        return self.lane(vector, Value(first, DType.INT32))
