"""Loads and stores of one element for each lane. A lane that is off touches nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from polyopt.codegen.backend import TABLE_REGISTERS, most_interleaved
from polyopt.codegen.c.code import ANYTHING
from polyopt.codegen.c.expressions import Verbatim
from polyopt.codegen.c.instruction_sets import SIGNED, UNSIGNED, Kind
from polyopt.codegen.c.vectors import Place, Value, Vectors
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import ZERO, Expr, Load, const


@dataclass(frozen=True)
class Access:
    """Lane n is `step * n` elements after `first` or, if there are `offsets`, `offsets[n]` elements after."""

    vectors: Vectors
    first: Load
    lanes: int
    step: int | Expr = 1
    offsets: Value | None = None
    listed: Load | None = None  # the first of adjacent elements that hold the offsets
    entries: int = 0  # if it is known that the offsets are below this, and that all those elements exist
    is_reached: Value | None = None  # unless this holds, not even the row of `first` may exist
    may_overlap: bool = False

    def load(self, mask: Value | None = None, margins: tuple[int, int] = (0, 0)) -> Value:
        """Lanes that are off hold anything. So many elements below and above may be read too."""
        vectors = self.vectors
        if self.offsets:
            raw = self._looked_up(self.offsets, mask) or self._gathered(self.offsets, mask)
        elif self.step == 1:
            raw = vectors.made(self._like, self._by_registers("load", mask))
        elif isinstance(self.step, int) and self._is_shuffled and (vectors.isa.has_avx512 or not mask):
            raw = self._every_nth(self.step, mask, margins)
        else:
            raw = vectors.made(self._like, self._by_registers("load_every", mask))
        return vectors.convert(raw, self.first.dtype)

    def _every_nth(self, step: int, mask: Value | None, margins: tuple[int, int]) -> Value:
        vectors, places = self.vectors, {lane * step: lane for lane in range(self.lanes)}
        first, stop = min(places) - margins[0], max(places) + margins[1] + 1
        # Wider registers need fewer shuffles.
        is_permuted = vectors.isa.has_avx512 and (self.kind.dtype.itemsize > 1 or vectors.isa.permutes_bytes)
        whole = (
            replace(self, lanes=max(1 << (stop - first).bit_length() - 1, self.lanes))
            if is_permuted and not mask
            else self
        )
        found: dict[int, Place] = {}
        for start, count in whole.runs(first, stop, may_overlap=not mask):
            lanes = [places.get(start + n) for n in range(count)]
            on = self._spread(mask, lanes).parts if mask else ()
            part = vectors.code.let(f"po_{whole.kind}", whole.register("load", const(start), count, on, ()))
            found = {lane: (part, n) for n, lane in enumerate(lanes) if lane is not None} | found
        return vectors.collected([found[lane] for lane in range(self.lanes)], whole.kind, self._like.dtype)

    def load_from_words(self, dtype: DType, margins: tuple[int, int]) -> Value | None:
        """Narrow integers that are about to be widened, if each lies in a word. A shift beats a shuffle."""
        vectors, source, (below, above) = self.vectors, self.first.dtype, margins
        if self.offsets or self.step != below + above + 1 or self.step == 1 or not source.is_integer:
            return None
        size = (below + above + 1) * source.itemsize
        if size not in (2, 4) or dtype.itemsize < size:
            return None
        like = vectors.blank((SIGNED if source.is_signed else UNSIGNED)[size], self.lanes)
        kind = vectors.kind(like)
        if self.lanes % kind.lanes:
            return None
        starts = (
            const(first * size // source.itemsize - below) for first in range(0, self.lanes, kind.lanes)
        )
        words = vectors.made(like, [f"po_load_{kind}({self._pointer(start)})" for start in starts])
        if source.is_signed:
            raised = vectors.unsigned(words)
            raised = vectors.each(raised, f"{{}} << {above * source.bits}", raised)
            return vectors.each(
                like, f"{{}} >> {8 * size - source.bits}", vectors.bit_cast(raised, like.dtype)
            )
        items = vectors.each(like, f"{{}} >> {below * source.bits}", words) if below else words
        items = vectors.binary("and", items, source.highest) if above else items
        return vectors.bit_cast(items, SIGNED[size])

    def load_by_lines(self, shift: Value) -> Value:
        """See `ir.Realigned`."""
        vectors, kind, words = self.vectors, self.kind, Kind(DType.UINT32, 16)
        (skipped,) = vectors.made(shift, [f"po_shift({shift.parts[0]})"]).parts
        count, pointer = len(self._like.parts), self._pointer(ZERO)
        offsets = [*(str(64 * n) for n in range(count)), f"{64 * (count - 1)} + ({skipped} ? 64 : 0)"]
        lines = [vectors.code.let(f"po_{words}", f"po_line({pointer}, {at} - {skipped})") for at in offsets]
        first = vectors.made(Value((), words.dtype), [f"(unsigned){skipped} / 4"])
        (chosen,) = vectors.binary("add", vectors.constants(range(16), words.dtype), first).parts
        texts = [f"(po_{kind})po_lookup_{words}({low}, {high}, {chosen})" for low, high in pairwise(lines)]
        return vectors.made(self._like, texts)

    def stream(self, value: Value, is_wanted: str) -> None:
        """Stores adjacent elements past the caches, if that is wanted and they are aligned."""
        kind = self.kind
        if self.lanes % kind.lanes:
            self.store(value)
            return
        places = (self._pointer(const(first)) for first in range(0, self.lanes, kind.lanes))
        self._do(
            [
                f"po_stream_{kind}({at}, {x}, {is_wanted})"
                for at, x in zip(places, self._raw(value).parts, strict=True)
            ]
        )

    def store(self, value: Value, mask: Value | None = None) -> None:
        vectors = self.vectors
        value = self._raw(value)
        if self.offsets:
            offsets, typed = self.spilled(self.offsets), self._element(Verbatim("@", INDEX))
            values, bits = self.spilled(value), mask and self.spilled(vectors.convert(mask, DType.UINT8))
            lane = vectors.printer.names["$lane"]
            test = f"if ({bits}[{lane}]) " if bits else ""
            with vectors.code.braces(f"for (int {lane} = 0; {lane} < {self.lanes}; {lane}++)"):
                vectors.code.line(f"{test}{typed.replace('@', f'{offsets}[{lane}]')} = {values}[{lane}];")
        elif self.step != 1 and self.can_store_fields(1, mask):
            self.store_fields({0: value}, mask)
        else:
            self._do(self._by_registers("store" if self.step == 1 else "store_every", mask, value))

    def can_store_fields(self, count: int, mask: Value | None) -> bool:
        """A gap between the fields may be another thread's, and so needs a mask."""
        return self._is_shuffled and (
            self.vectors.isa.has_avx512 or (self.step in (count, -count) and not mask)
        )

    def store_fields(self, values: Mapping[int, Value], mask: Value | None) -> None:
        """Stores several vectors, each some elements after this access, but less than a step."""
        assert isinstance(self.step, int)
        raws = [self._raw(value) for value in values.values()]
        places = {
            lane * self.step + field: n * self.lanes + lane
            for n, field in enumerate(values)
            for lane in range(self.lanes)
        }
        stores = []
        for start, count in self.runs(min(places), max(places) + 1, may_overlap=False):
            chosen = [places.get(start + n) for n in range(count)]
            lanes = [n and n % self.lanes for n in chosen]
            on = self._spread(mask, lanes).parts if mask or None in chosen else ()
            value = self.vectors.shuffle(raws, [*chosen, *[None] * (self.kind.lanes - count)])
            stores.append(self.register("store", const(start), count, on, value.parts))
        self._do(stores)

    def _do(self, stores: Sequence[str]) -> None:
        writes = ANYTHING if self.may_overlap else self.vectors.printer.names[self.first.array]
        for text in stores:
            self.vectors.code.line(f"{text};", writes)

    def spilled(self, value: Value) -> str:
        """The name of an array that holds the lanes."""
        return self.vectors.code.shared(("spilled", value), lambda: self._spill(value))

    def _spill(self, value: Value) -> str:
        vectors, kind = self.vectors, self.vectors.kind(value)
        spelled = vectors.printer.helpers.type_name(kind.dtype)
        name = vectors.code.variable(spelled, f"[{len(value.parts) * kind.lanes}]")
        for n, part in enumerate(value.parts):
            vectors.code.line(f"po_store_{kind}(&{name}[{n * kind.lanes}], {part});", name)
        vectors.code.line(f"po_in_memory({name});", name)
        return name

    @property
    def _like(self) -> Value:
        return self.vectors.blank(DType.UINT8 if self.first.dtype is BOOL else self.first.dtype, self.lanes)

    @property
    def kind(self) -> Kind:
        return self.vectors.kind(self._like)

    @property
    def _is_shuffled(self) -> bool:
        """Whether to move whole registers, gaps and all, and rearrange them."""
        if self.offsets or not isinstance(self.step, int) or self.lanes < self.kind.lanes // 2:
            return False
        return 0 < abs(self.step) <= most_interleaved(min(self.kind.lanes, self.lanes))

    def _raw(self, value: Value) -> Value:
        return self.vectors.splat(self.vectors.convert(value, self._like.dtype), self.lanes)

    def _element(self, offset: Expr) -> str:
        return self.vectors.printer.element(self.first, offset)

    def _pointer(self, offset: Expr) -> str:
        pointer = f"&{self._element(offset)}"
        return f"{self.is_reached.parts[0]} ? {pointer} : 0" if self.is_reached else pointer

    def runs(self, start: int, stop: int, may_overlap: bool) -> list[tuple[int, int]]:
        """The first element and the length of each register of a span."""
        width = self.kind.lanes
        if may_overlap and stop - start >= width:
            return [(min(first, stop - width), width) for first in range(start, stop, width)]
        return [(first, min(width, stop - first)) for first in range(start, stop, width)]

    def _spread(self, mask: Value | None, lanes: Sequence[int | None]) -> Value:
        """The mask of a register that holds elements of these lanes, and gaps."""
        lanes = [*lanes, *[None] * (self.kind.lanes - len(lanes))]
        wanted = self.vectors.fixed_mask([lane is not None for lane in lanes], self.kind.dtype.itemsize)
        if not mask:
            return wanted
        return self.vectors.binary("and", wanted, self.vectors.shuffle([self._laid_out(mask)], lanes))

    def _laid_out(self, mask: Value) -> Value:
        return self.vectors.exact(mask, self.kind.dtype.itemsize)

    def _by_registers(self, helper: str, mask: Value | None, value: Value | None = None) -> list[str]:
        step = const(self.step) if isinstance(self.step, int) else self.step
        masks, width = self._laid_out(mask).parts if mask else (), self.kind.lanes
        return [
            self.register(
                helper,
                step * first,
                min(width, self.lanes - first),
                masks[n : n + 1],
                value.parts[n : n + 1] if value else (),
            )
            for n, first in enumerate(range(0, self.lanes, width))
        ]

    def register(
        self, helper: str, offset: Expr, count: int, mask: Sequence[str], value: Sequence[str]
    ) -> str:
        """The call that moves the first lanes of one register."""
        kind, step = self.kind, const(self.step) if isinstance(self.step, int) else self.step
        steps = [self.vectors.printer.index(step)] * helper.endswith("every")
        is_word = count * kind.dtype.itemsize in UNSIGNED
        if count < kind.lanes and self.vectors.isa.has_avx512 and not (mask or steps or is_word):
            mask = [f"{(1 << count) - 1:#x}u"]
        suffix = "_if" if mask else count if count < kind.lanes else ""
        return f"po_{helper}{suffix}_{kind}({', '.join([self._pointer(offset), *steps, *mask, *value])})"

    def _looked_up(self, offsets: Value, mask: Value | None) -> Value | None:
        """A small table is loaded whole, and a permutation picks its elements."""
        vectors, isa, size = self.vectors, self.vectors.isa, self.kind.dtype.itemsize
        word, width = UNSIGNED[size], isa.register_bytes // size
        if isa.register_bytes == 64 and (size > 1 or isa.permutes_bytes):
            # A pair of registers costs about as much as two lanes that are loaded one by one.
            most = max(min(TABLE_REGISTERS, self.lanes, width), 2) * width
        else:
            most = width * (isa.register_bytes == 32 and size == 4)
        if not 1 < self.entries <= min(most, word.highest + 1):
            return None
        table = replace(
            self, lanes=self.entries, offsets=None, first=replace(self.first, dtype=self._like.dtype)
        )
        loaded = vectors.bit_cast(
            table.load(mask and vectors.splat(vectors.any(mask), self.entries, size)), word
        )
        length = max(1 << (self.entries - 1).bit_length(), 2 * width)
        registers = vectors.shuffle([loaded], [*range(self.entries), *[None] * (length - self.entries)]).parts

        def picked(places: Value, parts: Sequence[str]) -> Value:
            if len(parts) == 2:
                return vectors.each(places, f"po_lookup_{{K}}({parts[0]}, {parts[1]}, {{}})", places)
            half = len(parts) // 2
            is_upper = vectors.compare("ne", vectors.binary("and", places, half * width), 0)
            return vectors.select(is_upper, picked(places, parts[half:]), picked(places, parts[:half]))

        found = vectors.by_pieces(
            [vectors.convert(offsets, word)], word, width, lambda at: picked(at[0], registers).parts[0]
        )
        return vectors.bit_cast(found, self._like.dtype)

    def load_pairs(self, mask: Value | None) -> Value | None:
        """See `ir.Pairs`, for elements of which two fill the narrowest register."""
        vectors, kind = self.vectors, Kind(self.kind.dtype, 2)
        if not self.offsets or self.entries or kind.dtype.itemsize != 8:
            return None
        pointer, offsets = self._in_every_lane(self.offsets, mask)
        name = self.spilled(offsets)
        pairs = [
            vectors.code.let(
                f"po_{kind}", f"po_load_{kind}((const char *)({pointer}) + 8ll * {name}[{lane}])"
            )
            for lane in range(self.lanes)
        ]
        return vectors.collected([(pair, n) for n in (0, 1) for pair in pairs], kind, self._like.dtype)

    def _in_every_lane(self, offsets: Value, mask: Value | None) -> tuple[str, Value]:
        """A pointer and offsets. A lane that is off gets the element of one that is on, or a spare one."""
        vectors, pointer = self.vectors, self._pointer(ZERO)
        if mask:
            if vectors.isa.has_avx512 and len(offsets.parts) == 1 and offsets.dtype.itemsize >= 4:
                (on,) = vectors.exact(mask, offsets.dtype.itemsize).parts
                stand_in = f"po_compress_{vectors.kind(offsets)}({offsets.parts[0]}, {on})[0]"
            else:
                name = self.spilled(vectors.select(mask, offsets, 0))
                stand_in = f"{name}[po_first_lane({vectors.bits(mask)}, 0)]"
            offsets = vectors.select(mask, offsets, vectors.made(Value((), offsets.dtype), [stand_in]))
            pointer = f"{vectors.any(mask).parts[0]} ? (const void *)({pointer}) : po_spare"
        return pointer, offsets

    def _gathered(self, offsets: Value, mask: Value | None) -> Value:
        vectors, kind = self.vectors, self.kind
        pointer, offsets = self._in_every_lane(offsets, mask)
        listed = None if mask else self.listed
        name = "" if listed else self.spilled(offsets)
        texts = []
        for first in range(0, self.lanes, kind.lanes):
            at = vectors.printer.element(listed, const(first)) if listed else f"{name}[{first}]"
            helper = f"po_gather{min(kind.lanes, self.lanes - first)}_{kind}_{vectors.kind(offsets)}"
            texts.append(f"{helper}({pointer}, &{at})")
        return vectors.made(self._like, texts)
