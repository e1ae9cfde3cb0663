"""Does integer arithmetic in the narrowest lanes that hold every value it can have.

    int64(a[i]) + int64(b[i])      ->      int64(int16(a[i]) + int16(b[i]))

A sum of two bytes fits 16 bits. A float sum of bytes is exact, so it too can be an integer sum.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product

from polyopt.codegen.ir import Allocate, Assign, Block, If, Register, Stmt, map_blocks
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import COMPARISONS, Cast, Const, Expr, Load, Op, Select, cast, const, op
from polyopt.model.linear import evaluate

Range = tuple[int, int]  # inclusive
_NARROW = DType.INT16, DType.INT32
# Each is monotonic in one operand while the other is fixed, so its extremes are at the corners.
_MONOTONIC = frozenset({"add", "sub", "mul", "neg", "min", "max", "minimum", "maximum"})
_BY_CONSTANT = {"floordiv": 2**15, "truncdiv": 2**15, "shr": 16, "shl": 16}  # a positive one below this


def narrow_integers(block: Block, stored: Mapping[str, Range] | None = None) -> Block:
    """`stored` has what is known of the values in some temporaries."""
    narrower = _Narrower(stored := stored or {})
    result: list[Stmt] = []
    for node in block:
        if isinstance(node, Assign):
            result += narrower.assignment(node)
            continue
        if isinstance(node, If):
            node = replace(node, condition=narrower.value(node.condition))
        own = {node.array.name: node.array.values} if isinstance(node, Allocate) and node.array.values else {}
        result.append(map_blocks(node, partial(narrow_integers, stored={**stored, **own})))
        narrower = _Narrower(stored)
    return tuple(result)


class _Narrower:
    """Follows one run of assignments. A narrowed value is a cast from its narrow form to its own type."""

    def __init__(self, stored: Mapping[str, Range]) -> None:
        self._stored = stored
        self._ranges: dict[Expr, Range] = {}
        self._held: dict[Expr, Expr] = {}  # for a register, its value as a cast of a narrow register
        self._done: dict[Expr, Expr] = {}
        self._count = 0

    def assignment(self, node: Assign) -> Block:
        """A narrow value stays at hand beside the wide register, which LLVM drops if it is never read."""
        values = list(map(self.value, node.values))
        before: list[Stmt] = []
        for n, (target, value) in enumerate(zip(node.targets, values, strict=True)):
            self._held.pop(target, None)
            known = self._range(value)
            dtype = known and _narrowest(target.dtype, known)
            if known and dtype and isinstance(target, Register) and target.count > 1:
                self._count += 1
                narrow = Register(f"{target.name}$narrow{self._count}.{dtype}", dtype, target.count)
                before.append(Assign((narrow,), (_converted(value, dtype),), location=node.location))
                values[n] = self._held[target] = self._widened(narrow, target.dtype, known)
        self._done.clear()
        return *before, replace(node, values=tuple(values))

    def value(self, expr: Expr) -> Expr:
        if expr.lanes == 1 or isinstance(expr, Load | Register):
            return self._held.get(expr, expr)
        if expr not in self._done:
            self._done[expr] = self._narrowed(expr.with_children(tuple(map(self.value, expr.children))))
        return self._done[expr]

    def _narrowed(self, node: Expr) -> Expr:
        if isinstance(node, Cast):
            source = self._range(node.value)
            saturates = source and node.value.dtype.is_float and not _holds(node.dtype, source)
            return _converted(node.value, node.dtype) if source and not saturates else node
        operands = node.children[1:] if isinstance(node, Select) else node.children
        known = [found for operand in operands if (found := self._range(operand))]
        if not isinstance(node, Op | Select) or len(known) < len(operands):
            return node
        result = _result(node, known)
        dtype = result and _narrowest(operands[0].dtype, result, *known)
        if result is None or dtype is None:
            return node
        narrow = tuple(_converted(operand, dtype) for operand in operands)
        if isinstance(node, Select):
            return self._widened(node.with_children((node.condition, *narrow)), node.dtype, result)
        inner = op(node.name, *narrow)
        return inner if node.dtype is BOOL else self._widened(inner, node.dtype, result)

    def _widened(self, narrow: Expr, dtype: DType, known: Range) -> Expr:
        wide = Cast(narrow, dtype)
        self._ranges[wide] = known
        return wide

    def _range(self, expr: Expr) -> Range | None:
        """For a constant, or a cast that keeps every value."""
        if expr.dtype is BOOL:
            return None
        if isinstance(expr, Const):
            is_whole = expr.dtype.is_integer or (expr.value.is_integer() and repr(expr.value) != "-0.0")
            return (int(expr.value), int(expr.value)) if is_whole else None
        if not isinstance(expr, Cast) or expr.value.dtype.is_float:
            return None
        stored = self._stored.get(expr.value.array) if isinstance(expr.value, Load) else None
        known = self._ranges.get(expr) or stored or _limits(expr.value.dtype)
        return known if _holds(expr.dtype, known) else None


def _result(node: Op | Select, operands: list[Range]) -> Range | None:
    low, high = operands[0]
    if node.children[-1].dtype.is_float and not (isinstance(node, Op) and node.name in ("add", "sub")):
        return None  # a product may be -0
    if isinstance(node, Select):
        return min(low, operands[1][0]), max(high, operands[1][1])
    if node.name in COMPARISONS:
        return 0, 1
    if node.name == "abs":
        return max(low, -high, 0), max(high, -low)
    least, most = operands[-1]
    if node.name in _MONOTONIC or 0 < least == most < _BY_CONSTANT.get(node.name, 0):
        corners = [evaluate(op(node.name, *map(const, corner)), {}) for corner in product(*operands)]
        return min(corners), max(corners)
    return None


def _converted(value: Expr, dtype: DType) -> Expr:
    """`value` has a known range, so a cast at its top changes nothing and can be skipped."""
    if isinstance(value, Const):
        return const(value.value, dtype)
    return cast(value.value if isinstance(value, Cast) else value, dtype)


def _limits(dtype: DType) -> Range:
    if dtype.is_float:
        exact = 1 << dtype.significand_bits  # every whole number up to this
        return -exact, exact
    return int(dtype.lowest), int(dtype.highest)


def _holds(dtype: DType, values: Range) -> bool:
    least, most = _limits(dtype)
    return least <= values[0] and values[1] <= most


def _narrowest(wide: DType, *ranges: Range) -> DType | None:
    narrower = _NARROW[1:] if wide.is_float else [d for d in _NARROW if d.itemsize < wide.itemsize]
    return next((d for d in narrower if all(_holds(d, r) and _holds(wide, r) for r in ranges)), None)
