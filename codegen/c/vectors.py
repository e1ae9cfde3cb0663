"""Vectors of any length as lists of registers. gcc would keep a longer one in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from polyopt.codegen.c.code import Code
from polyopt.codegen.c.expressions import ExpressionPrinter, Verbatim
from polyopt.codegen.c.instruction_sets import SIGNED, UNSIGNED, InstructionSet, Kind
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import FALSE, TRUE, Const, Expr, cast, const

Place = tuple[str, int] | None  # a register and a lane of it, or None if any will do
_OWN_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}


@dataclass(frozen=True)
class Value:
    """A scalar has one part. A vector of bools is a mask, which is laid out for elements of `size` bytes."""

    parts: tuple[str, ...]
    dtype: DType
    lanes: int = 1
    size: int = 0
    constant: Const | None = None  # of every lane

    @property
    def expr(self) -> Expr:
        assert self.lanes == 1
        return self.constant or Verbatim(self.parts[0], self.dtype)


Operand = Value | int | float  # a number takes the type of the operand beside it


class Vectors:
    """Writes operations. Scalar operands are broadcast to the width of the others."""

    def __init__(self, code: Code, printer: ExpressionPrinter, isa: InstructionSet) -> None:
        self.code, self.printer, self.isa = code, printer, isa

    def kind(self, value: Value) -> Kind:
        return self.isa.kind(SIGNED[value.size] if value.dtype is BOOL else value.dtype, value.lanes)

    def type_name(self, value: Value) -> str:
        if value.lanes == 1:
            return self.printer.helpers.type_name(value.dtype)
        return self.isa.mask_type(self.kind(value)) if value.dtype is BOOL else f"po_{self.kind(value)}"

    def blank(self, dtype: DType, lanes: int, size: int = 4) -> Value:
        """A layout, for `each` to fill."""
        value = Value(("",), dtype, lanes, size * (dtype is BOOL and lanes > 1))
        return value if lanes == 1 else replace(value, parts=("",) * -(-lanes // self.kind(value).lanes))

    def made(self, like: Value, texts: Sequence[str]) -> Value:
        type_name = self.type_name(like)
        return Value(tuple(self.code.let(type_name, x) for x in texts), like.dtype, like.lanes, like.size)

    def each(self, like: Value, template: str, *operands: Value) -> Value:
        """Applies C text to each register. `{K}` is the kind of the last operand, and `{V}` its type."""
        last = operands[-1]
        text = template.replace("{V}", self.type_name(last))
        text = text.replace("{K}", str(self.kind(last))) if last.lanes > 1 else text
        return self.made(
            like, [text.format(*parts) for parts in zip(*(x.parts for x in operands), strict=True)]
        )

    def scalar(self, expr: Expr) -> Value:
        if isinstance(expr, Const):
            return Value((self.printer.typed(expr),), expr.dtype, constant=expr)
        return self.made(Value((), expr.dtype), [self.printer.typed(expr)])

    def constants(self, numbers: Sequence[float], dtype: DType) -> Value:
        like = self.blank(dtype, len(numbers))
        texts, width = [self.printer.value(const(n, dtype)) for n in numbers], self.kind(like).lanes
        lists = (", ".join(texts[first : first + width]) for first in range(0, len(texts), width))
        return self.made(like, [f"(po_{self.kind(like)}){{{each}}}" for each in lists])

    def splat(self, value: Value, lanes: int, size: int = 4) -> Value:
        if value.lanes == lanes:
            return value
        assert value.lanes == 1, f"{value} is used as {lanes} lanes"
        like = self.blank(value.dtype, lanes, size)
        kind, text = self.kind(like), value.parts[0]
        if value.dtype is not BOOL:
            text = f"po_splat_{kind}({text})"
        elif self.isa.has_avx512 and value.constant:
            text = _bits(kind.lanes if value.constant.value else 0)
        elif self.isa.has_avx512:
            text = f"({text} ? {_bits(kind.lanes)} : 0)"
        else:
            text = f"po_splat_{kind}({text} ? -1 : 0)"
        text = text if value.constant else self.code.let(self.type_name(like), text)
        return replace(like, parts=(text,) * len(like.parts), constant=value.constant)

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands with one type and layout."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        widest = max(values, key=lambda value: value.lanes)
        dtype, lanes, size = widest.dtype, max(lanes, widest.lanes), widest.size or 4
        given = (x if isinstance(x, Value) else self.scalar(const(x, dtype)) for x in operands)
        return [self.mask(x, lanes, size) if dtype is BOOL else self.splat(x, lanes) for x in given]

    def call(self, name: str, *operands: Operand) -> Value:
        """A helper whose operands and result have one type."""
        values = self.alike(*operands)
        return self.each(values[0], f"po_{name}_{{K}}({', '.join(['{}'] * len(values))})", *values)

    def binary(self, name: str, left: Operand, right: Operand) -> Value:
        """Integers wrap round."""
        x, y = self.alike(left, right)
        if x.dtype.is_signed and name in ("add", "sub", "mul"):
            return self.call(name, x, y)
        return self.each(x, f"{{}} {_OWN_OPERATORS[name]} {{}}", x, y)

    def compare(self, name: str, left: Operand, right: Operand) -> Value:
        x, y = self.alike(left, right)
        return self.each(self.blank(BOOL, x.lanes, x.dtype.itemsize), f"po_{name}_{{K}}({{}}, {{}})", x, y)

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        x, y = self.alike(then, otherwise, lanes=condition.lanes)
        if condition.lanes == 1:
            return self.each(x, f"{condition.parts[0]} ? {{}} : {{}}", x, y)
        if y.constant == FALSE:
            return self.binary("and", condition, x)
        if x.constant == TRUE:
            return self.binary("or", condition, y)
        if x.dtype is BOOL:
            sides = self.binary("and", condition, x), self.binary("and", self.negation(condition), y)
            return self.binary("or", *sides)
        return self.each(
            x, "po_select_{K}({}, {}, {})", self.mask(condition, x.lanes, x.dtype.itemsize), x, y
        )

    # Masks

    def mask(self, value: Value, lanes: int, size: int) -> Value:
        """A condition, laid out for elements of this size."""
        if value.lanes == 1:
            return self.splat(value, lanes, size)
        like = self.blank(BOOL, lanes, size)
        if size == value.size:
            return value
        if not self.isa.has_avx512:
            return replace(like, parts=self.convert(self._as_integers(value), SIGNED[size]).parts)
        old, new = self.kind(value).lanes, self.kind(like).lanes
        if new == old:
            return replace(like, parts=value.parts)
        if new < old:
            places = (divmod(number * new, old) for number in range(len(like.parts)))
            texts = [f"{value.parts[n]}{f' >> {at}' * bool(at)} & {_bits(new)}" for n, at in places]
            return self.made(like, texts)
        groups = (value.parts[first : first + new // old] for first in range(0, len(value.parts), new // old))
        return self.made(like, [_joined_bits(group, old, self.type_name(like)) for group in groups])

    def _as_integers(self, mask: Value) -> Value:
        """0 and -1."""
        if self.isa.has_avx512:
            return self.select(mask, self.scalar(const(-1, SIGNED[mask.size])), 0)
        return Value(mask.parts, SIGNED[mask.size], mask.lanes)

    def fixed_mask(self, on: Sequence[bool], size: int) -> Value:
        like = self.blank(BOOL, len(on), size)
        if not self.isa.has_avx512:
            return replace(like, parts=self.constants([-int(each) for each in on], SIGNED[size]).parts)
        width = self.kind(like).lanes
        words = (sum(x << n for n, x in enumerate(on[at : at + width])) for at in range(0, len(on), width))
        return replace(like, parts=tuple(f"{word:#x}u" for word in words))

    def exact(self, mask: Value, size: int) -> Value:
        """With the spare lanes of its last register off."""
        mask = self.mask(mask, mask.lanes, size)
        if mask.lanes % self.kind(mask).lanes == 0:
            return mask
        live = self.fixed_mask([True] * mask.lanes, size).parts[-1]
        last = self.code.let(self.type_name(mask), f"{mask.parts[-1]} & {live}")
        return replace(mask, parts=(*mask.parts[:-1], last), constant=None)

    def negation(self, mask: Value) -> Value:
        if mask.lanes > 1 and self.isa.has_avx512:
            return self.each(mask, f"{{}} ^ {_bits(self.kind(mask).lanes)}", mask)
        return self.each(mask, "~{}" if mask.lanes > 1 else "!{}", mask)

    def any(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        merged = self.code.let(self.type_name(mask), " | ".join(self.exact(mask, mask.size).parts))
        text = f"{merged} != 0" if self.isa.has_avx512 else f"po_any_{self.kind(mask)}({merged})"
        return self.made(Value((), BOOL), [text])

    def bits(self, mask: Value) -> str:
        """A bit for each lane."""
        if mask.lanes == 1:
            return mask.parts[0]
        assert mask.lanes <= 64
        kind, parts = self.kind(mask), self.exact(mask, mask.size).parts
        words = parts if self.isa.has_avx512 else [f"po_bits_{kind}({part})" for part in parts]
        return self.code.let("unsigned long long", _joined_bits(words, kind.lanes, "unsigned long long"))

    # Lanes

    def lane(self, value: Value, number: int) -> Value:
        if value.lanes == 1:
            return value
        part, lane = divmod(number, self.kind(value).lanes)
        text = f"{value.parts[part]}[{lane}]"
        if value.dtype is BOOL:
            text = f"{value.parts[part]} >> {lane} & 1" if self.isa.has_avx512 else f"{text} != 0"
        return self.made(Value((), value.dtype), [text])

    def vector(self, scalars: Sequence[Value]) -> Value:
        if scalars[0].dtype is BOOL:
            return self.convert(self.vector([replace(x, dtype=DType.UINT8) for x in scalars]), BOOL)
        like = self.blank(scalars[0].dtype, len(scalars))
        kind = self.kind(like)
        groups = (scalars[first : first + kind.lanes] for first in range(0, len(scalars), kind.lanes))
        return self.made(like, [f"(po_{kind}){{{', '.join(x.parts[0] for x in group)}}}" for group in groups])

    def shuffle(self, values: Sequence[Value], chosen: Sequence[int | None]) -> Value:
        """The chosen lanes of vectors of one length, laid end to end."""
        values = self.alike(*values)
        first, lanes = values[0], values[0].lanes
        if len(chosen) == 1 or lanes == 1:
            scalars = [self.lane(values[(n or 0) // lanes], (n or 0) % lanes) for n in chosen]
            return self.splat(scalars[0], len(chosen)) if len(set(scalars)) == 1 else self.vector(scalars)
        if first.dtype is BOOL:
            return self.compare("lt", self.shuffle([*map(self._as_integers, values)], chosen), 0)
        width = self.kind(first).lanes
        places = [
            None if n is None else (values[n // lanes].parts[n % lanes // width], n % lanes % width)
            for n in chosen
        ]
        return self.collected(places, self.kind(first), first.dtype)

    def collected(self, places: Sequence[Place], source: Kind, dtype: DType, least: int = 2) -> Value:
        """A vector of lanes from registers of one kind."""
        like = self.blank(dtype, max(len(places), least))
        kind = self.kind(like)
        groups = (places[first : first + kind.lanes] for first in range(0, len(places), kind.lanes))
        return replace(like, parts=tuple(self._register(list(group), source, kind) for group in groups))

    def _register(self, places: list[Place], source: Kind, kind: Kind) -> str:
        parts = list(dict.fromkeys(place[0] for place in places if place))
        if not parts:
            return self.code.let(f"po_{kind}", f"(po_{kind}){{0}}")
        if source.lanes < kind.lanes:
            wider, pairs = Kind(source.dtype, 2 * source.lanes), dict[str, tuple[str, int]]()
            for pair in (parts[n : n + 2] for n in range(0, len(parts), 2)):
                both = self.code.let(f"po_{wider}", f"po_join_{wider}_{source}({pair[0]}, {pair[-1]})")
                pairs |= {part: (both, n * source.lanes) for n, part in enumerate(pair)}
            moved = [place and (pairs[place[0]][0], pairs[place[0]][1] + place[1]) for place in places]
            return self._register(moved, wider, kind)
        shifts = {place[1] - lane for lane, place in enumerate(places) if place}
        if len(parts) == len(shifts) == 1 and min(shifts) % kind.lanes == 0:
            whole, number = parts[0], min(shifts) // kind.lanes
        else:
            whole, number = self._permuted(places, parts, source), 0
        return (
            whole
            if source == kind
            else self.code.let(f"po_{kind}", f"po_part{number}_{kind}_{source}({whole})")
        )

    def _permuted(self, places: list[Place], parts: list[str], kind: Kind) -> str:
        if len(parts) > 2:
            half = (len(parts) + 1) // 2
            for some in parts[:half], parts[half:]:
                if len(some) > 1:
                    merged = self._permuted([x if x and x[0] in some else None for x in places], some, kind)
                    places = [(merged, n) if x and x[0] in some else x for n, x in enumerate(places)]
            parts = list(dict.fromkeys(place[0] for place in places if place))
        shuffle = "po_shuffle_f64x8" if kind == (DType.FLOAT64, 8) else "po_shuffle"
        shuffle += "_bytes" * (kind == (DType.UINT8, 64) or kind == (DType.INT8, 64))
        padded = [*places, *[None] * (kind.lanes - len(places))]
        chosen = (x[1] + kind.lanes * (x[0] != parts[0]) if x else n for n, x in enumerate(padded))
        return self.code.let(
            f"po_{kind}", f"{shuffle}({parts[0]}, {parts[-1]}, {', '.join(map(str, chosen))})"
        )

    def by_pieces(
        self, operands: Sequence[Value], dtype: DType, width: int, apply: Callable[[list[Value]], str]
    ) -> Value:
        """`apply` makes one register of the result from so many lanes of each operand."""
        lanes, kind = max(x.lanes for x in operands), self.isa.kind(dtype, width)
        places: list[Place] = []
        for first in range(0, lanes, width):
            chosen = [n if n < lanes else None for n in range(first, first + width)]
            pieces = [x if x.lanes == 1 else self.shuffle([x], chosen) for x in operands]
            part = self.code.let(f"po_{kind}", apply(pieces))
            places += [(part, n) for n in range(min(width, lanes - first))]
        return self.collected(places, kind, dtype)

    # Conversions

    def bit_cast(self, value: Value, dtype: DType) -> Value:
        like = self.blank(dtype, value.lanes)
        if self.kind(like) == self.kind(value):
            return replace(like, parts=value.parts)
        return self.each(like, f"({self.type_name(like)}){{}}", value)

    def convert(self, value: Value, dtype: DType) -> Value:
        """As `Cast` does."""
        source = value.dtype
        if source is dtype:
            return value
        if value.lanes == 1:
            return self.scalar(cast(value.expr, dtype))
        if dtype is BOOL:
            return self.compare("ne", value, 0)
        if source is BOOL:
            return self.select(value, self.scalar(const(1, dtype)), 0)
        if source.is_half or dtype.is_half:
            return self._converted(value, dtype, "half")
        if source.is_float and dtype.is_integer:
            return self._saturated(value, dtype)
        if source.is_integer and dtype.is_float and source.itemsize < 4:
            value = self._converted(value, DType.INT32)
        elif source is INDEX and dtype is DType.FLOAT64 and self.isa.is_x86 and not self.isa.has_avx512:
            return self._by_halves(value)
        elif source.is_integer and dtype.is_integer and source.itemsize == dtype.itemsize:
            return self.bit_cast(value, dtype)
        return self._converted(value, dtype)

    def _converted(self, value: Value, dtype: DType, helper: str = "convert") -> Value:
        width = min(self.kind(value).lanes, self.isa.kind(dtype, value.lanes).lanes)
        name = f"po_{helper}_{self.isa.kind(dtype, width)}_{self.isa.kind(value.dtype, width)}"
        return self.by_pieces([value], dtype, width, lambda pieces: f"{name}({pieces[0].parts[0]})")

    def _by_halves(self, value: Value) -> Value:
        """Each half goes into the significand of a float, exactly, so that their sum is rounded once."""
        words = self.bit_cast(value, DType.UINT64)
        high = self.binary("xor", self.each(words, "{} >> 32", words), 0x45300000_80000000)
        low = self.binary("or", self.binary("and", words, 2**32 - 1), 0x43300000_00000000)
        high, low = (self.bit_cast(each, DType.FLOAT64) for each in (high, low))
        return self.binary("add", self.binary("sub", high, 2.0**84 + 2.0**63 + 2.0**52), low)

    def _saturated(self, value: Value, dtype: DType) -> Value:
        real = value.dtype.numpy.type
        is_exact = int(top := real(dtype.highest)) == dtype.highest
        highest = float(top if is_exact else np.nextafter(top, real(0)))
        number = self.select(self.compare("eq", value, value), value, 0) if dtype.is_signed else value
        clamped = self.call("min", self.call("max", dtype.lowest, number), highest)
        result = self._converted(clamped, DType.INT32 if dtype.itemsize < 4 else dtype)
        if not is_exact:
            result = self.select(self.compare("gt", value, highest), dtype.highest, result)
        return self.convert(result, dtype)

    def truncate(self, value: Value, signed: DType, dtype: DType) -> Value:
        """As x86-64 does it: what does not fit gives the lowest integer. uint64 has one more bit."""
        limit = -signed.lowest
        if dtype is DType.UINT64:
            is_high = self.compare("ge", value, limit)
            low = self.truncate(self.select(is_high, self.binary("sub", value, limit), value), signed, signed)
            return self.convert(self.select(is_high, self.binary("xor", low, signed.lowest), low), dtype)
        fitting = self.select(self.compare("lt", self.call("abs", value), limit), value, -limit)
        return self.convert(self._converted(fitting, signed), dtype)

    def unsigned(self, value: Value) -> Value:
        return self.bit_cast(value, UNSIGNED[value.dtype.itemsize])

    def total(self, values: Sequence[Value]) -> Value:
        return reduce(lambda left, right: self.binary("add", left, right), values)


def _bits(count: int) -> str:
    return f"{(1 << count) - 1:#x}u"


def _joined_bits(words: Sequence[str], width: int, type_name: str) -> str:
    return " | ".join(f"({type_name}){x}{f' << {n * width}' * bool(n)}" for n, x in enumerate(words))
