"""Loads and stores of one element for each lane. A lane that is off touches nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polyopt.codegen.backend import most_interleaved
from polyopt.codegen.c.code import ANYTHING
from polyopt.codegen.c.expressions import Verbatim
from polyopt.codegen.c.instruction_sets import UNSIGNED, Kind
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
    is_reached: Value | None = None  # unless this holds, not even the row of `first` may exist
    may_overlap: bool = False

    def load(self, mask: Value | None = None) -> Value:
        """Lanes that are off hold anything."""
        vectors, kind = self.vectors, self._kind
        if self.offsets:
            raw = self._gathered(self.offsets, mask)
        elif self.step == 1:
            raw = vectors.made(self._like, self._by_registers("load", mask))
        elif isinstance(self.step, int) and self._is_shuffled and (vectors.isa.has_avx512 or not mask):
            places = {lane * self.step: lane for lane in range(self.lanes)}
            found: dict[int, Place] = {}
            for start, count in self._runs(min(places), max(places) + 1, may_overlap=not mask):
                lanes = [places.get(start + n) for n in range(count)]
                on = self._spread(mask, lanes).parts if mask else ()
                part = vectors.code.let(f"po_{kind}", self._register("load", const(start), count, on, ()))
                found = {lane: (part, n) for n, lane in enumerate(lanes) if lane is not None} | found
            raw = vectors.collected([found[lane] for lane in range(self.lanes)], kind, self._like.dtype)
        else:
            raw = vectors.made(self._like, self._by_registers("load_every", mask))
        return vectors.convert(raw, self.first.dtype)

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
        for start, count in self._runs(min(places), max(places) + 1, may_overlap=False):
            chosen = [places.get(start + n) for n in range(count)]
            lanes = [n and n % self.lanes for n in chosen]
            on = self._spread(mask, lanes).parts if mask or None in chosen else ()
            value = self.vectors.shuffle(raws, [*chosen, *[None] * (self._kind.lanes - count)])
            stores.append(self._register("store", const(start), count, on, value.parts))
        self._do(stores)

    def _do(self, stores: Sequence[str]) -> None:
        writes = ANYTHING if self.may_overlap else self.vectors.printer.names[self.first.array]
        for text in stores:
            self.vectors.code.line(f"{text};", writes)

    def spilled(self, value: Value) -> str:
        """The name of an array that holds the lanes."""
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
    def _kind(self) -> Kind:
        return self.vectors.kind(self._like)

    @property
    def _is_shuffled(self) -> bool:
        """Whether to move whole registers, gaps and all, and rearrange them."""
        if self.offsets or not isinstance(self.step, int) or self.lanes < self._kind.lanes // 2:
            return False
        return 0 < abs(self.step) <= most_interleaved(min(self._kind.lanes, self.lanes))

    def _raw(self, value: Value) -> Value:
        return self.vectors.splat(self.vectors.convert(value, self._like.dtype), self.lanes)

    def _element(self, offset: Expr) -> str:
        return self.vectors.printer.element(self.first, offset)

    def _pointer(self, offset: Expr) -> str:
        pointer = f"&{self._element(offset)}"
        return f"{self.is_reached.parts[0]} ? {pointer} : 0" if self.is_reached else pointer

    def _runs(self, start: int, stop: int, may_overlap: bool) -> list[tuple[int, int]]:
        """The first element and the length of each register of a span."""
        width = self._kind.lanes
        if may_overlap and stop - start >= width:
            return [(min(first, stop - width), width) for first in range(start, stop, width)]
        return [(first, min(width, stop - first)) for first in range(start, stop, width)]

    def _spread(self, mask: Value | None, lanes: Sequence[int | None]) -> Value:
        """The mask of a register that holds elements of these lanes, and gaps."""
        lanes = [*lanes, *[None] * (self._kind.lanes - len(lanes))]
        wanted = self.vectors.fixed_mask([lane is not None for lane in lanes], self._kind.dtype.itemsize)
        if not mask:
            return wanted
        return self.vectors.binary("and", wanted, self.vectors.shuffle([self._laid_out(mask)], lanes))

    def _laid_out(self, mask: Value) -> Value:
        return self.vectors.exact(mask, self._kind.dtype.itemsize)

    def _by_registers(self, helper: str, mask: Value | None, value: Value | None = None) -> list[str]:
        step = const(self.step) if isinstance(self.step, int) else self.step
        masks, width = self._laid_out(mask).parts if mask else (), self._kind.lanes
        return [
            self._register(
                helper,
                step * first,
                min(width, self.lanes - first),
                masks[n : n + 1],
                value.parts[n : n + 1] if value else (),
            )
            for n, first in enumerate(range(0, self.lanes, width))
        ]

    def _register(
        self, helper: str, offset: Expr, count: int, mask: Sequence[str], value: Sequence[str]
    ) -> str:
        """The call that moves the first lanes of one register."""
        kind, step = self._kind, const(self.step) if isinstance(self.step, int) else self.step
        steps = [self.vectors.printer.index(step)] * helper.endswith("every")
        is_word = count * kind.dtype.itemsize in UNSIGNED
        if count < kind.lanes and self.vectors.isa.has_avx512 and not (mask or steps or is_word):
            mask = [f"{(1 << count) - 1:#x}u"]
        suffix = "_if" if mask else count if count < kind.lanes else ""
        return f"po_{helper}{suffix}_{kind}({', '.join([self._pointer(offset), *steps, *mask, *value])})"

    def _gathered(self, offsets: Value, mask: Value | None) -> Value:
        """Lanes that are off load the element of one that is on, or else a spare one."""
        vectors, kind, pointer = self.vectors, self._kind, self._pointer(ZERO)
        if mask:
            name = self.spilled(vectors.select(mask, offsets, 0))
            stand_in = f"{name}[po_first_lane({vectors.bits(mask)}, 0)]"
            offsets = vectors.select(mask, offsets, vectors.made(Value((), offsets.dtype), [stand_in]))
            pointer = f"{vectors.any(mask).parts[0]} ? (const void *)({pointer}) : po_spare"
        listed = None if mask else self.listed
        name = "" if listed else self.spilled(offsets)
        texts = []
        for first in range(0, self.lanes, kind.lanes):
            at = vectors.printer.element(listed, const(first)) if listed else f"{name}[{first}]"
            helper = f"po_gather{min(kind.lanes, self.lanes - first)}_{kind}_{vectors.kind(offsets)}"
            texts.append(f"{helper}({pointer}, &{at})")
        return vectors.made(self._like, texts)
