"""Does integer arithmetic in the narrowest lanes that give the same result.

    uint8((int64(a[i]) + int64(b[i])) >> 1)      ->      uint8((int16(a[i]) + int16(b[i])) >> 1)

A sum of two bytes fits 16 bits. Sums, products and bitwise operators never carry high bits into low ones, so
they may also wrap round in lanes that hold only their result, or only the bits that are kept of it. A float
sum of bytes is exact, so it too can be an integer sum.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import assignments, depends_on_data
from polyopt.codegen.passes.value_ranges import Range, Ranges, holds, hull, narrowest, ranges_of_temporaries
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
    DIVISIONS,
    EXTREMA,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    cast,
    const,
    loads,
    may_fault,
    op,
    walk,
)
from polyopt.model.linear import linear, simplify

_WRAPPING = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "invert"})
_EXACT = EXTREMA | DIVISIONS | {"abs", "shr"}  # these need the whole of their operands
_UNSIGNED = {8: DType.UINT8, 16: DType.UINT16, 32: DType.UINT32, 64: DType.UINT64}
_WORD = 32  # bits


def narrow_integers(function: ir.Function, backend: Backend) -> ir.Block:
    casts = (
        node for node in walk(*ir.expressions(function.body)) if isinstance(node, Cast) and node.lanes > 1
    )
    if all(node.value.dtype.is_inexact for node in casts):
        return function.body
    ranges = Ranges(ranges_of_temporaries(function.body))
    return _Narrower(_Shared(function, backend), ranges, {}).block(function.body)


@dataclass(frozen=True)
class _Shared:
    function: ir.Function
    backend: Backend
    numbers: Iterator[int] = field(default_factory=count)


class _Narrower:
    """Follows a block. A register whose value is narrow has a narrow twin, and LLVM drops the wide one."""

    def __init__(self, shared: _Shared, ranges: Ranges, twins: Mapping[Expr, Expr]) -> None:
        self._shared, self._ranges, self._twins = shared, ranges, dict(twins)
        self._done: dict[tuple[Expr, DType], Expr] = {}
        self._floors: dict[Expr, int] = {}

    def block(self, block: ir.Block) -> ir.Block:
        result: list[ir.Stmt] = []
        for node in block:
            if isinstance(node, ir.If) and (choice := _as_choice(node)) and choice.targets[0] in self._twins:
                node = choice
            if isinstance(node, ir.Assign):
                result += self._assignment(node)
            elif isinstance(node, ir.Allocate):
                result.append(replace(node, body=self.block(node.body)))
            else:
                result.append(self._compound(node))
            self._done, self._floors = {}, {}
        return tuple(result)

    def _compound(self, node: ir.Stmt) -> ir.Stmt:
        written = {target for assign in assignments((node,)) for target in assign.targets}
        if isinstance(node, ir.If):
            condition = self._value(node.condition)
            then, otherwise = self._ranges.branch(
                node, lambda side, ranges: _Narrower(self._shared, ranges, self._twins).block(side)
            )
            node = replace(node, condition=condition, then=then, otherwise=otherwise)
        else:
            self._ranges.forget((node,))
            node = ir.map_blocks(
                node, lambda body: _Narrower(self._shared, self._ranges.copy(), {}).block(body)
            )
        self._twins = {register: twin for register, twin in self._twins.items() if register not in written}
        return node

    def _assignment(self, node: ir.Assign) -> ir.Block:
        values, before = list(map(self._value, node.values)), list[ir.Stmt]()
        twins: dict[Expr, tuple[Expr, Range]] = {}
        for n, (target, value) in enumerate(zip(node.targets, node.values, strict=True)):
            is_vector = isinstance(target, ir.Register) and target.count > 1
            whole = is_vector and (value if target.dtype.is_integer else self._whole(value))
            if whole and ((dtype := self._own_type(whole)).bits < target.dtype.bits or target.dtype.is_float):
                assert isinstance(target, ir.Register)
                twin = ir.Register(f"{target.name}$narrow{next(self._shared.numbers)}", dtype, target.count)
                before.append(ir.Assign((twin,), (self._low(whole, dtype),), location=node.location))
                twins[target], values[n] = (twin, self._ranges.of(whole)), cast(twin, target.dtype)
        self._ranges.assign(node)
        for target in node.targets:
            self._twins.pop(target, None)
        for target, (narrow, known) in twins.items():
            self._twins[target], self._ranges.variables[narrow] = narrow, known
        return *before, replace(node, values=tuple(values))

    def _own_type(self, expr: Expr) -> DType:
        """The narrowest that holds an integer without cutting down the lanes that it is made from."""
        return narrowest(self._ranges.of(expr), expr.dtype, self._floor(expr))

    def _value(self, expr: Expr) -> Expr:
        """The same value, in the same type."""
        if expr.lanes == 1:
            return expr
        if expr.dtype.is_integer:
            return self._low(expr, expr.dtype)
        if (expr, expr.dtype) not in self._done:
            self._done[expr, expr.dtype] = self._other_value(expr)
        return self._done[expr, expr.dtype]

    def _other_value(self, expr: Expr) -> Expr:
        """Of a truth value or a float."""
        if isinstance(expr, Op) and expr.name in COMPARISONS and expr.args[0].dtype.is_integer:
            dtype = self._working_type(expr)
            return expr.with_children(tuple(self._low(arg, dtype) for arg in expr.args))
        if whole := self._whole(expr):
            dtype = narrowest(self._ranges.of(whole), whole.dtype, self._cut_floor(whole))
            return cast(self._low(whole, dtype), expr.dtype)
        return self._inside(expr)

    def _inside(self, expr: Expr) -> Expr:
        """The node as it is, with narrow arithmetic below it. Later passes read the sums in subscripts."""
        if isinstance(expr, Load):
            return self._lookup(expr)
        if isinstance(expr, ir.Pairs | ir.Realigned | ir.Address):
            return expr
        return expr.with_children(tuple(map(self._value, expr.children)))

    def _lookup(self, element: Load) -> Expr:
        """An index that can reach only a small table says so by its extent, which changes no test."""
        indices = tuple(map(self._subscript, element.indices))
        others, given = indices[:-1], element.indices[-1]
        is_row = self._shared.function.arrays[element.array].contiguous_axis == len(others)
        if is_row and isinstance(given, Checked) and all(x.lanes == 1 for x in (*others, given.extent)):
            low, high = self._ranges.of(given.index)
            if low >= 0 and (high + 1) * element.dtype.itemsize <= self._shared.backend.table_bytes:
                index = self._low(given.index, _UNSIGNED[min(self._own_type(given.index).bits, _WORD)])
                extent = simplify(op("min", given.extent, const(high + 1)))
                indices = *others, given.with_children((cast(index, INDEX), extent))
        return element.with_children(indices)

    def _subscript(self, index: Expr) -> Expr:
        inner = index.index if isinstance(index, Checked) else None
        while isinstance(inner, Cast):
            inner = inner.value
        is_clamped = isinstance(inner, Select) or (
            isinstance(inner, Op) and inner.name in EXTREMA | {"shr", "and"}
        )
        if is_clamped and holds(DType.INT32, self._ranges.of(index.children[0])):
            return index.with_children((self._value(index.children[0]), index.children[1]))
        return index

    def _whole(self, expr: Expr) -> Expr | None:
        """An integer with the value of a float, if that is a sum of integers that was not rounded."""
        if not expr.dtype.is_float or expr.dtype.bits < _WORD:
            return None
        found: Expr | None = None
        match expr:
            case Const(value) if value.is_integer() and repr(value) != "-0.0" and abs(value) < 2**31:
                found = const(value, DType.INT32)
            case Cast(value) if value.dtype.is_integer:
                found = value
            case ir.Register():
                found = self._twins.get(expr)
            case Op("add" | "sub" as name, (left, right)) if (one := self._whole(left)) and (
                other := self._whole(right)
            ):
                found = op(name, cast(one, DType.INT64), cast(other, DType.INT64))
        known = found and self._ranges.of(found)
        return found if known and holds(expr.dtype, known) and holds(DType.INT32, known) else None

    def _is_leaf(self, expr: Expr) -> bool:
        return expr.lanes == 1 or not depends_on_data(expr)

    def _wraps(self, expr: Expr) -> bool:
        """Whether the low bits of its operands give its own."""
        if isinstance(expr, Op) and expr.name == "shl":
            return holds(DType.UINT8, self._ranges.of(expr.args[1]))  # any lanes hold the count
        return isinstance(expr, Select) or (isinstance(expr, Op) and expr.name in _WRAPPING)

    def _is_exact(self, expr: Expr) -> bool:
        if not isinstance(expr, Op) or expr.name not in _EXACT or not expr.args[0].dtype.is_integer:
            return False
        least, _ = self._ranges.of(expr.args[-1])
        return least > 0 if expr.name in DIVISIONS else least >= 0 if expr.name == "shr" else True

    def _floor(self, expr: Expr) -> int:
        """The bits of the widest lanes that it is made from. Cutting lanes down takes instructions too."""
        if expr not in self._floors:
            if self._is_leaf(expr):
                bits = 8
            elif twin := self._twins.get(expr):
                bits = twin.dtype.bits
            elif isinstance(expr, Cast) and _is_channel(expr.value):
                bits = max(expr.value.dtype.bits, 16)  # the shuffle that picks it can widen it too
            elif isinstance(expr, Cast) and not expr.value.dtype.is_inexact:
                bits = 8 if expr.value.dtype is BOOL else min(self._floor(expr.value), expr.dtype.bits)
            elif self._wraps(expr):
                is_product = isinstance(expr, Op) and expr.name in ("mul", "shl")  # x86 has none of bytes
                floors = map(self._cut_floor if is_product else self._floor, _operands(expr))
                bits = max(16 if is_product else 8, *floors)
            elif self._is_exact(expr):
                bits = self._working_type(expr).bits
            else:
                bits = expr.dtype.bits
            self._floors[expr] = min(bits, expr.dtype.bits)
        return self._floors[expr]

    def _cut_floor(self, expr: Expr) -> int:
        """The same for the operand of a product or a conversion, which are slow in the widest lanes."""
        return min(self._floor(expr), narrowest(self._ranges.of(expr), expr.dtype, _WORD).bits)

    def _working_type(self, expr: Expr) -> DType:
        """For an operator that needs the whole of its operands."""
        assert isinstance(expr, Op)
        known = [self._ranges.of(each) for each in (*expr.args, *[expr] * (expr.name == "abs"))]
        is_slow = expr.name in DIVISIONS and not _is_power_of_two(expr.args[1])
        dtype = narrowest(
            hull(known), expr.args[0].dtype, 16 if is_slow else max(map(self._floor, expr.args))
        )
        is_plain = expr.name in DIVISIONS and known[0][0] >= 0 and isinstance(expr.args[1], Const)
        # An unsigned quotient needs no correction for the sign.
        return _UNSIGNED[dtype.bits] if is_plain and dtype.bits <= _WORD else dtype

    def _low(self, expr: Expr, dtype: DType) -> Expr:
        """The integer, converted to `dtype`."""
        if self._is_leaf(expr):
            return cast(expr, dtype)
        if (expr, dtype) not in self._done:
            self._done[expr, dtype] = cast(self._narrowed(expr, dtype), dtype)
        return self._done[expr, dtype]

    def _narrowed(self, expr: Expr, wanted: DType) -> Expr:
        """In any type from which it converts to the `wanted` one as it would from its own."""
        own = self._own_type(expr)
        if twin := self._twins.get(expr):
            return twin
        match expr:
            case Raising("cast", (value,)) if value.dtype.is_integer and holds(
                expr.dtype, self._ranges.of(value)
            ):
                return self._low(value, min(own, wanted, key=_bits))
            case Cast(value) if value.dtype.is_integer:
                return self._low(value, min(own, wanted, key=_bits))
            case Cast(value) if value.dtype is BOOL:
                return cast(self._value(value), min(own, wanted, key=_bits))
            case Cast(value) if (whole := self._whole(value)) and holds(expr.dtype, self._ranges.of(whole)):
                return self._low(whole, wanted)
            case Op("floordiv" | "truncdiv", (value, Const(divisor))) if shift := self._spare_bits(expr):
                return self._low(op("shr", value, const(shift, expr.dtype)) // (divisor >> shift), wanted)
        if self._wraps(expr):
            bits = max(self._floor(expr), min(own.bits, wanted.bits))
            dtype = own if bits >= own.bits else _UNSIGNED[bits]
        elif self._is_exact(expr):
            dtype = self._working_type(expr)
        else:
            return self._inside(expr)
        operands = [self._low(operand, dtype) for operand in _operands(expr)]
        if isinstance(expr, Select):
            return expr.with_children((self._value(expr.condition), *operands))
        assert isinstance(expr, Op)
        return expr.with_children(tuple(operands)) if dtype is expr.dtype else op(expr.name, *operands)

    def _spare_bits(self, quotient: Op) -> int:
        """The factors of two to take out of a constant divisor first, if what is left then fits 16 bits."""
        (low, high), (divisor, _) = map(self._ranges.of, quotient.args)
        shift = (divisor & -divisor).bit_length() - 1
        return (
            shift if shift > 0 and divisor >> shift > 1 and low >= 0 and high >> shift < 2**16 <= high else 0
        )


def _bits(dtype: DType) -> int:
    return dtype.bits


def _operands(expr: Expr) -> tuple[Expr, ...]:
    return expr.children[1:] if isinstance(expr, Select) else expr.children


def _is_channel(expr: Expr) -> bool:
    """Whether it loads every nth integer of a row."""
    if not isinstance(expr, Load) or not expr.indices or not expr.dtype.is_integer:
        return False
    return (linear(expr.indices[-1]).coefficient(ir.Lanes(expr.lanes)) or 0) > 1


def _is_power_of_two(divisor: Expr) -> bool:
    return isinstance(divisor, Const) and divisor.value.bit_count() == 1


def _as_choice(node: ir.If) -> ir.Assign | None:
    """`if s > 255: s = 255` as one assignment, whose choice can then be made in narrow lanes."""

    def assigned(side: ir.Block) -> ir.Assign | None:
        match side:
            case (ir.Assign((ir.Register(),), (value,)) as assign,) if not loads(value) and not may_fault(
                value
            ):
                return assign
            case (ir.If() as inner,) if not loads(inner.condition) and not may_fault(inner.condition):
                return _as_choice(inner)
        return None

    then = assigned(node.then) if ir.is_masked(node) else None
    if then is None or then.targets[0].lanes != node.condition.lanes:
        return None
    otherwise = assigned(node.otherwise) if node.otherwise else replace(then, values=then.targets)
    if otherwise is None or otherwise.targets != then.targets:
        return None
    return replace(then, values=(ir.Blend(node.condition, then.values[0], otherwise.values[0]),))
