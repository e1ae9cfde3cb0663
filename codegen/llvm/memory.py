"""Loads and stores of one element for each lane. None touches a cache line in which no lane is on.

On AArch64, every vector that is stored has a power of two of lanes. LLVM's back end aborts on some other
stores, such as that of three truncated int64s, and its optimiser makes truncations of its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise

from polyopt.codegen.backend import most_interleaved
from polyopt.codegen.llvm.builder import SIGNED, Value, constant, constants, type_of
from polyopt.codegen.llvm.casts import convert
from polyopt.codegen.llvm.gathers import has_quick_gathers
from polyopt.codegen.llvm.interleaving import field, records
from polyopt.codegen.llvm.routine import Routine, stored_dtype, stride_type
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.program import Array, Role
from polyopt.target import Target


def _is_short_integer(dtype: DType) -> bool:
    """To LLVM, which has a half as its bits."""
    return dtype.is_half or (not dtype.is_float and dtype.itemsize <= 4)


@dataclass(frozen=True)
class Access:
    """Lane n is `step * n` elements after `pointer` or, if `step` is a vector, `step[n]` elements after."""

    routine: Routine
    array: Array
    pointer: str
    step: int | Value
    lanes: int

    def load(self, mask: Value | None = None, margins: tuple[int, int] = (0, 0)) -> Value:
        """Lanes that are off are 0. `margins` counts the elements below and above that may be read too."""
        return convert(self.routine.code, self.load_raw(mask, margins), self.array.dtype)

    def can_spread(self, dtype: DType) -> bool:
        """Whether `load_spread` is the quickest way. Records that are words need only a shift."""
        is_wider = self.array.dtype in (DType.UINT8, DType.INT8) and dtype.itemsize > 1
        if not (is_wider and self.is_shuffled and self._target.has("avx512vbmi")):
            return False
        assert isinstance(self.step, int)
        return self.step > 2 and (self.step, dtype.itemsize) not in ((4, 4), (4, 8)) and self.lanes >= 16

    def load_spread(self, dtype: DType, margins: tuple[int, int]) -> Value:
        """Every nth byte, each in a word as wide as `dtype`. One permutation both picks and widens them."""
        assert isinstance(self.step, int)
        code, step, (below, above) = self.routine.code, self.step, margins
        word = SIGNED[min(dtype.itemsize, 4)]
        count = min(self.lanes, 64 // word.itemsize, 1 << (128 // step).bit_length() - 1)
        end, parts = step * (self.lanes - 1) + above + 1, []

        def register(start: int) -> Value:
            exists = constants([start + n < end for n in range(64)], BOOL) if start + 64 > end else None
            return Access(self.routine, self.array, self._at(start), 1, 64).load_raw(exists, (0, 0))

        for first in range(0, self.lanes, count):
            whole = range(first * step - below, (first + count) * step - below, 64)
            starts = [max(min(start, end - 64), -below) for start in whole]
            places = [step * lane for lane in range(first, first + count)]
            chosen = [p - starts[0] if p < starts[0] + 64 else 64 + p - starts[-1] for p in places]
            # Every byte of a word is its lane's, and the spare ones are then cleared.
            picked = code.shuffle(
                [*map(register, starts)], [at for at in chosen for _ in range(word.itemsize)]
            )
            parts.append(Value(code.pure(f"bitcast {picked} to {type_of(word, count)}"), word, count))
        words = code.joined(parts)
        if self.array.dtype.is_signed:
            return code.binary("ashr", words, word.bits - 8)
        return code.binary("and", words, 255)

    def load_by_lines(self, shift: Value) -> Value:
        """See `ir.Realigned`. It reads only lines that hold a lane, so it cannot fault."""
        code, word, words = self.routine.code, DType.INT32, 16
        count = self.lanes * self.array.dtype.itemsize // 64
        first = code.offset(self.pointer, code.binary("mul", shift, -1))
        past = code.binary("mul", convert(code, code.compare("ne", shift, 0), INDEX), 64)
        pointers = [code.offset(first, 64 * n) for n in range(count)]
        lines = [self._adjacent(each, words, word) for each in (*pointers, code.offset(pointers[-1], past))]
        chosen = code.binary(
            "add", constants(range(words), word), convert(code, code.binary("lshr", shift, 2), word)
        )
        kind, parts = type_of(self.array.dtype, self.lanes // count), []
        for low, high in pairwise(lines):
            both = code.pure(f"call {low.type} @llvm.x86.avx512.vpermi2var.d.512({low}, {chosen}, {high})")
            parts.append(
                Value(
                    code.pure(f"bitcast {low.type} {both} to {kind}"), self.array.dtype, self.lanes // count
                )
            )
        return code.joined(parts)

    def store(self, value: Value, mask: Value | None = None) -> None:
        code = self.routine.code
        value = code.splat(convert(code, value, stored_dtype(value.dtype)), self.lanes)
        if self.lanes > 1 and self.step == -1:
            self._backwards().store(code.reversed(value), mask and code.reversed(mask))
        elif self.can_store_fields(1, mask):
            self.store_fields({0: value}, mask)
        elif self.lanes > 1 and self.step == 1 and mask:
            if self._stores_powers_of_two:
                value, mask = code.padded(value), code.padded(mask)
            elif self._target.has("avx512f") and _is_short_integer(value.dtype):
                least = 16 // value.dtype.itemsize
                value, mask = self._fenced(code.padded(value, least)), code.padded(mask, least)
            call = f"@llvm.masked.store.{value.suffix}.p0({value}, ptr align 1 {self.pointer}, {mask})"
            code.do(f"call void {call}, {self._tag}")
        elif self.step == 1 and not mask:
            start = 0
            while left := self.lanes - start:
                lanes = 1 << (left.bit_length() - 1) if self._stores_powers_of_two else left
                piece = self._opaque(code.part(value, start, lanes))
                code.do(f"store {piece}, ptr {self._at(start)}, align 1, {self._tag}")
                start += lanes
        else:
            for lane, pointer in enumerate(self._lane_pointers(mask)):
                code.do(f"store {code.lane(value, lane)}, ptr {pointer}, align 1, {self._tag}")

    def stream(self, value: Value, is_wanted: Value) -> None:
        """Stores adjacent elements past the caches, if that is wanted and they are aligned."""
        code, width = self.routine.code, self._register_lanes
        raw = code.splat(convert(code, value, stored_dtype(value.dtype)), self.lanes)
        alignment = width * raw.dtype.itemsize
        address = Value(code.pure(f"ptrtoint ptr {self.pointer} to i64"), INDEX)
        is_aligned = code.compare("eq", code.binary("and", address, alignment - 1), 0)

        def past_the_caches() -> None:
            # Without the barriers, LLVM would merge the two stores into an ordinary one.
            code.do("call void @llvm.sideeffect()")
            for first in range(0, self.lanes, width):
                place = f"ptr {self._at(first)}, align {alignment}, !nontemporal !{{i32 1}}, {self._tag}"
                code.do(f"store {code.part(raw, first, width)}, {place}")
            code.do("call void @llvm.sideeffect()")

        code.either(code.binary("and", is_wanted, is_aligned), past_the_caches, lambda: self.store(value))

    def can_store_fields(self, count: int, mask: Value | None) -> bool:
        """A gap between the fields may be another thread's, and so needs a mask."""
        return self.is_shuffled and (self._has_masks or (self.step in (count, -count) and not mask))

    def store_fields(self, values: Mapping[int, Value], mask: Value | None) -> None:
        """Stores several vectors, each some elements after this access, but less than a step."""
        assert isinstance(self.step, int)
        code, step, width = self.routine.code, self.step, self._register_lanes
        values = {
            n: code.splat(convert(code, x, stored_dtype(x.dtype)), self.lanes) for n, x in values.items()
        }
        if step < 0:
            turned = {n: code.reversed(value) for n, value in values.items()}
            self._backwards().store_fields(turned, mask and code.reversed(mask))
            return
        for first in range(0, self.lanes, width):
            fields = [
                self._fenced(code.part(values[n], first, width)) if n in values else None for n in range(step)
            ]
            nothing = Value("poison", values[0].dtype, width)
            registers = records(code, [each or nothing for each in fields])
            masks = self._record_masks(mask and code.part(mask, first, width), values)
            for n, (register, on) in enumerate(zip(registers, masks, strict=True)):
                self._run(first * step + n * width).store(register, on if mask or not all(fields) else None)

    @property
    def is_shuffled(self) -> bool:
        """Whether to move whole registers, gaps and all, and rearrange them."""
        if isinstance(self.step, Value) or self.lanes == 1 or self.lanes & (self.lanes - 1):
            return False
        return 1 < abs(self.step) <= most_interleaved(self._register_lanes)

    @property
    def _target(self) -> Target:
        return self.routine.module.target

    @property
    def _has_masks(self) -> bool:
        return self._target.has("avx512bw")

    @property
    def _register_lanes(self) -> int:
        return min(self.lanes, self._target.lanes(self.array.dtype.itemsize))

    @property
    def _stores_powers_of_two(self) -> bool:
        return self._target.triple.startswith(("aarch64", "arm64"))

    @property
    def _tag(self) -> str:
        return self.routine.module.alias_tag(self.array)

    def _fenced(self, value: Value) -> Value:
        """Hides a truncation from LLVM's x86 back end, which can loop for ever on a shuffle of one.

        It also stores one at its full width, under a constant mask that has a single lane on.
        """
        words, rest = divmod(value.lanes * value.dtype.itemsize, 4)
        if not _is_short_integer(value.dtype) or rest or words < 2 or not self._target.has("avx512f"):
            return value
        code = self.routine.code
        real = Value(code.let(f"bitcast {value} to {type_of(DType.FLOAT32, words)}"), DType.FLOAT32, words)
        return value._replace(
            text=code.let(f"bitcast {code.intrinsic('arithmetic.fence', real)} to {value.type}")
        )

    def _opaque(self, value: Value) -> Value:
        """LLVM turns `x = select(c, y, x)` into a masked store, which is slow before AVX-512."""
        code, target = self.routine.code, self._target
        if self.lanes == 1 or not target.has("avx") or target.has("avx512f") or value.dtype.itemsize < 4:
            return value
        real = DType.FLOAT32 if value.dtype.itemsize == 4 else DType.FLOAT64
        return code.intrinsic("arithmetic.fence", code.convert("bitcast", value, real))

    def load_raw(self, mask: Value | None, margins: tuple[int, int]) -> Value:
        code = self.routine.code
        is_shuffled = self.is_shuffled and (self._has_masks or not mask)
        if (
            self.lanes > 1
            and isinstance(self.step, int)
            and self.step < 0
            and (self.step == -1 or is_shuffled)
        ):
            return code.reversed(self._backwards().load_raw(mask and code.reversed(mask), margins))
        if self.step == 1 and not mask:
            return self._adjacent(self.pointer, self.lanes)
        if is_shuffled:
            return self._every_nth(mask, *margins)
        zeros = constant(0, stored_dtype(self.array.dtype), self.lanes)
        if self.lanes > 1 and self.step == 1:
            call = f"@llvm.masked.load.{zeros.suffix}.p0(ptr align 1 {self.pointer}, {mask}, {zeros})"
        elif self._gather_wins(mask):
            every = mask or constant(1, BOOL, self.lanes)
            pointers = f"<{self.lanes} x ptr> align 1 {self._pointer_vector()}"
            call = f"@llvm.masked.gather.{zeros.suffix}.v{self.lanes}p0({pointers}, {every}, {zeros})"
        else:
            return code.vector([self._adjacent(pointer, 1) for pointer in self._lane_pointers(mask)])
        loaded = zeros._replace(text=code.let(f"call {zeros.type} {call}, {self._tag}"))
        function = self.routine.module.function
        is_input = self.array.role is Role.ARGUMENT and self.array.name not in function.program.arrays_written
        is_input &= self.array.offset is None  # it may stand for the other members of its struct too
        if mask and (not is_input or function.may_overlap):
            # LLVM moves a masked load down to a select that is its only use, even past a store.
            code.do(f"call void (...) @llvm.fake.use({loaded})")
            self.routine.module.definitions["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
        return loaded

    def _gather_wins(self, mask: Value | None) -> bool:
        """A gather saves unpacking a vector. Under a mask, that is worth even a slow one."""
        target, is_scattered = (
            self._target,
            isinstance(self.step, Value) and self.step.lanes > 1,
        )
        is_quicker = target.has("avx512f") if mask else is_scattered and has_quick_gathers(target)
        return is_quicker and self.array.dtype.itemsize >= 4 and self.lanes >= 4

    def _at(self, elements: int) -> str:
        return self.routine.code.offset(self.pointer, elements, stride_type(self.array))

    def _backwards(self) -> Access:
        assert isinstance(self.step, int)
        return Access(
            self.routine, self.array, self._at(self.step * (self.lanes - 1)), -self.step, self.lanes
        )

    def _adjacent(self, pointer: str, count: int, dtype: DType | None = None) -> Value:
        dtype = dtype or stored_dtype(self.array.dtype)
        text = self.routine.code.let(f"load {type_of(dtype, count)}, ptr {pointer}, align 1, {self._tag}")
        return Value(text, dtype, count)

    def _every_nth(self, mask: Value | None, below: int, above: int) -> Value:
        assert isinstance(self.step, int)
        code, step, width = self.routine.code, self.step, self._register_lanes
        excess = step - 1 - below - above  # of the last register, beyond what may be read
        word = SIGNED.get(step * self.array.dtype.itemsize)
        if word and self.array.dtype.itemsize < 4 and not mask:
            return self._from_words(word, -below, -below - excess)

        def register(start: int) -> Value:
            back = max(start + width + excess - step * self.lanes, 0)
            loaded = self._adjacent(self._at(start - below - back), width)
            return code.shuffle([loaded], [min(lane + back, width - 1) for lane in range(width)])

        parts = []
        for first in range(0, self.lanes, width):
            starts = range(first * step, (first + width) * step, width)
            if mask:
                masks = self._record_masks(code.part(mask, first, width), {below})
                registers = [
                    self._run(at - below).load_raw(on, (0, 0)) for at, on in zip(starts, masks, strict=True)
                ]
            else:
                registers = list(map(register, starts))
            parts.append(field(code, registers, below))
        return code.joined(parts)

    def _run(self, start: int) -> Access:
        """A register of adjacent elements."""
        return Access(self.routine, self.array, self._at(start), 1, self._register_lanes)

    def _record_masks(self, mask: Value | None, fields: Collection[int]) -> list[Value]:
        """For the registers that hold some records: the lanes of these fields, in the records that are on."""
        assert isinstance(self.step, int)
        code, step, width = self.routine.code, self.step, self._register_lanes
        masks = []
        for start in range(0, step * width, width):
            places = range(start, start + width)
            wanted = constants([place % step in fields for place in places], BOOL)
            if mask:
                words = code.convert("sext", mask, SIGNED[self.array.dtype.itemsize])
                on = code.compare("slt", code.shuffle([words], [place // step for place in places]), 0)
                wanted = code.binary("and", wanted, on)
            masks.append(wanted)
        return masks

    def _from_words(self, word: DType, first: int, second: int) -> Value:
        """Each lane lies in a word of its own, and a shift is cheaper than a shuffle of bytes.

        The words start `first` elements from their lanes in the lower half, and `second` in the upper.
        """
        assert isinstance(self.step, int)
        code, half = self.routine.code, self.lanes // 2

        def shifted(start: int, offset: int, count: int) -> Value:
            words = self._adjacent(self._at(start + offset), count, word)
            return code.binary("lshr", words, -start * 8 * self.array.dtype.itemsize)

        if first == second:
            words = shifted(first, 0, self.lanes)
        else:
            halves = [shifted(first, 0, half), shifted(second, half * self.step, half)]
            words = code.shuffle(halves, range(self.lanes))
        return code.convert("trunc", words, stored_dtype(self.array.dtype))

    def _offsets(self) -> Value:
        if isinstance(self.step, Value) and self.step.lanes > 1:
            return self.step
        return self.routine.code.binary("mul", constants(range(self.lanes), INDEX), self.step)

    def _pointer_vector(self) -> str:
        instruction = f"getelementptr {stride_type(self.array)}, ptr {self.pointer}, {self._offsets()}"
        return self.routine.code.pure(instruction)

    def _lane_pointers(self, mask: Value | None) -> list[str]:
        """Lanes that are off point at a spare word, which takes no branch."""
        code, step, element = self.routine.code, self.step, stride_type(self.array)
        pointers = []
        for lane in range(self.lanes):
            if isinstance(step, int):
                pointer = self._at(step * lane)
            else:
                offset = code.lane(step, lane) if step.lanes > 1 else code.binary("mul", step, lane)
                pointer = code.offset(self.pointer, offset, element)
            if mask:
                pointer = code.pure(
                    f"select {code.lane(mask, lane)}, ptr {pointer}, ptr {self.routine.spare}"
                )
            pointers.append(pointer)
        return pointers
