"""Loads whose lanes have addresses that depend on data.

Many CPUs that have a gather instruction take longer over it than over a load for each lane. A small table is
quicker still: it is loaded whole, and a permutation picks its elements.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from polyopt.codegen.backend import TABLE_REGISTERS
from polyopt.codegen.llvm.builder import SIGNED, Value, constant, constants, type_of
from polyopt.codegen.llvm.casts import convert
from polyopt.codegen.llvm.routine import Routine, stored_dtype, stride_type
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.program import Array
from polyopt.target import Target

MOST_UNROLLED_LANES = 16
# By the bytes of an element: the feature that permutes two registers of them, and the end of its name.
_PERMUTATIONS = {1: ("avx512vbmi", "qi"), 2: ("avx512bw", "hi"), 4: ("avx512f", "d"), 8: ("avx512f", "q")}


def has_quick_gathers(target: Target) -> bool:
    """Intel's have from Sapphire Rapids on. Microcode has slowed the earlier ones' threefold."""
    return target.has("avx512fp16")


@dataclass(frozen=True)
class Gather:
    """Lane n is `offsets[n]` elements after `pointer`. All lanes exist."""

    routine: Routine
    array: Array
    pointer: str
    offsets: Value
    reach: Value | None = None  # if known, every offset is from 0 to this, and all that memory exists
    most: float = math.inf  # a bound on `reach`

    def load(self, count: int = 1) -> Value:
        """With a `count` of 2, a vector twice as long: the elements, and then those that follow them."""
        code, lanes = self.routine.code, self.offsets.lanes
        registers, width = self._table_shape()
        if not (self.reach and registers and lanes >= 4 and lanes & (lanes - 1) == 0):
            return self._from_memory(count)

        def from_table() -> Value:
            return code.joined([self._from_table(n, registers, width) for n in range(count)])

        if self.reach.text.isdigit():
            return from_table() if int(self.reach.text) < registers * width else self._from_memory(count)
        if self.most < registers * width:
            # A table is nearly always as long as its indices can reach, and then its loads need no masks.
            whole = replace(self, reach=constant(int(self.most), INDEX))
            rarely = from_table if registers <= 4 else lambda: self._from_memory(count)
            is_short = code.compare("ne", self.reach, int(self.most))
            result = code.either(is_short, rarely, lambda: whole.load(count), is_rare=True)
        else:
            fits = code.compare("ult", self.reach, registers * width)
            result = code.either(fits, from_table, lambda: self._from_memory(count))
        assert result
        return result

    def from_window(self, registers: int) -> Value:
        """See `ir.Window`. A narrow element is cut from the 32-bit word that holds it."""
        code, target, size = self.routine.code, self.routine.module.target, self._dtype.itemsize
        is_direct = size < 4 and target.vector_bytes == 64 and target.has(_PERMUTATIONS[size][0])
        word = SIGNED[size if is_direct or (size == 8 and target.vector_bytes == 64) else 4]
        kind, lanes = type_of(word, target.lanes(word.itemsize)), target.lanes(word.itemsize)
        pointers = (code.offset(self.pointer, n * target.vector_bytes) for n in range(registers))
        window = [
            Value(code.let(f"load {kind}, ptr {at}, align 1, {self._tag}"), word, lanes) for at in pointers
        ]

        def recast(value: Value, dtype: DType) -> Value:
            count = value.lanes * value.dtype.itemsize // dtype.itemsize
            return Value(code.pure(f"bitcast {value} to {type_of(dtype, count)}"), dtype, count)

        if is_direct:  # the low part of each lane picks its element, and the rest picks what is then dropped
            places = recast(self.offsets, word)
        elif size < 4:
            places = code.binary("lshr", self.offsets, 2 // size)
        elif size == word.itemsize:
            places = convert(code, self.offsets, word)
        else:  # the two halves of each element
            doubled = code.shuffle([code.binary("shl", self.offsets, 1)], [n // 2 for n in range(lanes)])
            places = code.binary("or", doubled, constants([n % 2 for n in range(lanes)], word))

        def permuted(parts: list[Value]) -> Value:
            if len(parts) == 1:
                return places._replace(
                    text=code.pure(f"call {kind} @llvm.x86.avx2.permd({parts[0]}, {places})")
                )
            if len(parts) == 2 and target.vector_bytes == 64:
                name = f"llvm.x86.avx512.vpermi2var.{_PERMUTATIONS[word.itemsize][1]}.512"
                return places._replace(
                    text=code.pure(f"call {kind} @{name}({parts[0]}, {places}, {parts[1]})")
                )
            half = len(parts) // 2
            is_upper = code.compare("ne", code.binary("and", places, half * lanes), 0)
            return code.select(is_upper, permuted(parts[half:]), permuted(parts[:half]))

        picked = permuted(window)
        if size >= 4:
            return recast(picked, self._dtype)
        words = recast(picked, DType.INT32)
        if not is_direct:
            words = code.binary(
                "lshr", words, code.binary("and", code.binary("mul", self.offsets, 8 * size), 31)
            )
        return code.convert("trunc", words, self._dtype)

    @property
    def _dtype(self) -> DType:
        return stored_dtype(self.array.dtype)

    @property
    def _tag(self) -> str:
        return self.routine.module.alias_tag(self.array)

    def _table_shape(self) -> tuple[int, int]:
        """How many registers a table may fill, and their lanes."""
        target, size = self.routine.module.target, self._dtype.itemsize
        if target.has(_PERMUTATIONS[size][0]):
            if 0 <= self.most < math.inf:
                needed = max(1 << (int(self.most) * size // 64).bit_length(), 2)
                # A pair of registers costs about as much as two lanes that are loaded one by one.
                if needed <= min(TABLE_REGISTERS, self.offsets.lanes, 64 // size):
                    return needed, 64 // size
            return 4 if size == 1 else 2, 64 // size
        return int(target.has("avx2") and size == 4), 8

    def _from_table(self, start: int, registers: int, width: int) -> Value:
        assert self.reach
        code, lanes, word = self.routine.code, self.offsets.lanes, SIGNED[self._dtype.itemsize]
        zeros, counting = (
            constant(0, word, width),
            word if registers * width <= 256 else SIGNED[max(word.itemsize, 2)],
        )
        reach = convert(code, self.reach, counting)
        table = []
        for first in range(0, registers * width, width):
            exists = code.compare("ule", constants(range(first, first + width), counting), reach)
            pointer = code.offset(self.pointer, start + first, stride_type(self.array))
            call = f"@llvm.masked.load.{zeros.suffix}.p0(ptr align 1 {pointer}, {exists}, {zeros})"
            table.append(zeros._replace(text=code.let(f"call {zeros.type} {call}, {self._tag}")))

        def picked(chunk: list[int], table: list[Value]) -> Value:
            if (half := len(table) // 2) > 1:
                bit = code.binary("and", code.shuffle([offsets], chunk), half * width)
                return code.select(
                    code.compare("ne", bit, 0), picked(chunk, table[half:]), picked(chunk, table[:half])
                )
            name = f"avx512.vpermi2var.{_PERMUTATIONS[word.itemsize][1]}.512" if table[1:] else "avx2.permd"
            operands = ", ".join(map(str, (table[0], code.shuffle([places], chunk), *table[1:])))
            return zeros._replace(text=code.pure(f"call {zeros.type} @llvm.x86.{name}({operands})"))

        offsets = convert(code, self.offsets, counting)
        places = convert(code, offsets, word)
        chunks = ([(first + n) % lanes for n in range(width)] for first in range(0, lanes, width))
        every = code.joined([picked(chunk, table) for chunk in chunks])
        return code.convert("bitcast", code.part(every, 0, lanes), self._dtype)

    def _from_memory(self, count: int) -> Value:
        code, lanes, dtype = self.routine.code, self.offsets.lanes, self._dtype
        if (
            count == 1
            and dtype.itemsize >= 4
            and lanes >= 4
            and has_quick_gathers(self.routine.module.target)
        ):
            offsets = convert(code, self.offsets, INDEX)
            pointers = code.pure(f"getelementptr {stride_type(self.array)}, ptr {self.pointer}, {offsets}")
            zeros = constant(0, dtype, lanes)
            operands = f"<{lanes} x ptr> align 1 {pointers}, {constant(1, BOOL, lanes)}, {zeros}"
            call = f"@llvm.masked.gather.{zeros.suffix}.v{lanes}p0({operands})"
            return zeros._replace(text=code.let(f"call {zeros.type} {call}, {self._tag}"))
        # A pair is loaded as one word, if there is one so wide.
        word = SIGNED.get(count * dtype.itemsize) if count > 1 else dtype
        kind = type_of(word) if word else type_of(dtype, count)

        def element(offset: Value) -> str:
            pointer = code.offset(self.pointer, convert(code, offset, INDEX), stride_type(self.array))
            return code.let(f"load {kind}, ptr {pointer}, align 1, {self._tag}")

        stored = self.routine.scratch(self.offsets)
        piece = min(lanes, 32 // self.offsets.dtype.itemsize)  # a wider store is slow to forward its parts
        for first in range(0, lanes, piece):
            part = code.part(self.offsets, first, min(piece, lanes - first))
            code.do(f"store volatile {part}, ptr {code.offset(stored, first, type_of(part.dtype))}, align 1")

        def offset(lane: Value | int) -> Value:
            scalar = type_of(self.offsets.dtype)
            text = code.let(f"load volatile {scalar}, ptr {code.offset(stored, lane, scalar)}")
            return Value(text, self.offsets.dtype)

        whole = type_of(dtype, count * lanes)
        if lanes > MOST_UNROLLED_LANES and lanes % 8 == 0:
            results = self.routine.scratch(constant(0, dtype, count * lanes))
            with code.loop(constant(0, INDEX), constant(lanes, INDEX), 8) as first_lane:
                for lane in (code.binary("add", first_lane, n) for n in range(8)):
                    code.do(f"store {kind} {element(offset(lane))}, ptr {code.offset(results, lane, kind)}")
            woven = Value(code.let(f"load {whole}, ptr {results}, align 64"), dtype, count * lanes)
        elif word:
            words = code.vector([Value(element(offset(lane)), word) for lane in range(lanes)])
            woven = Value(code.pure(f"bitcast {words} to {whole}"), dtype, count * lanes)
        else:
            woven = code.joined([Value(element(offset(lane)), dtype, count) for lane in range(lanes)])
        return code.shuffle([woven], [lane * count + n for n in range(count) for lane in range(lanes)])
