"""Bounds on the integers of loop IR, by interval arithmetic.

A variable's range follows its assignments through straight code and branches, and is lost at a loop that
changes it. That of a temporary array covers all that is stored in it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from itertools import product

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import Cast, Const, Expr, Load, Op, Raising, Select, loads
from polyopt.model.program import Role

Range = tuple[int, int]  # inclusive

ROUNDS = 4  # each finds the ranges of at least one more stage
_INTEGERS = DType.UINT8, DType.INT8, DType.INT16, DType.UINT16, DType.INT32, DType.UINT32
# Each is monotonic in one operand while the other is fixed, so its extremes are at the corners.
_MONOTONIC: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "invert")},
    **{"min": min, "max": max, "minimum": min, "maximum": max},
}


def limits(dtype: DType) -> Range:
    if dtype.is_float:
        exact = 1 << dtype.significand_bits  # every whole number up to this
        return -exact, exact
    return int(dtype.lowest), int(dtype.highest)


def holds(dtype: DType, values: Range) -> bool:
    least, most = limits(dtype)
    return least <= values[0] and values[1] <= most


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def narrowest(values: Range, wide: DType, least_bits: int = 8) -> DType:
    """The narrowest type that holds the values, which are of the `wide` one."""
    return next((d for d in _INTEGERS if least_bits <= d.bits < wide.bits and holds(d, values)), wide)


def is_variable(expr: Expr) -> bool:
    return isinstance(expr, ir.Register) or (isinstance(expr, Load) and not expr.indices)


class Ranges:
    """What is known at one point of the code."""

    def __init__(self, arrays: Mapping[str, Range] | None = None) -> None:
        self.arrays = arrays or {}
        self.variables: dict[Expr, Range] = {}
        self._found: dict[Expr, Range] = {}

    def of(self, expr: Expr) -> Range:
        """For an integer or a truth value."""
        if expr not in self._found:
            known = None if expr.dtype is BOOL else self._evaluate(expr)
            self._found[expr] = known if known and holds(expr.dtype, known) else limits(expr.dtype)
        return self._found[expr]

    def _evaluate(self, expr: Expr) -> Range | None:
        match expr:
            case Const(value):
                return value, value
            case Load(array, indices) if indices:
                return self.arrays.get(array)
            case Load() | ir.Register():
                return self.variables.get(expr)
            case Cast(value) | ir.Realigned(value) | ir.Pairs(value) if not value.dtype.is_inexact:
                return self.of(value)
            case Select():
                return hull(map(self.of, expr.children[1:]))
            case ir.Shuffle(vectors):
                return hull(map(self.of, vectors))
            case Raising():
                return self.of(expr.plain)
            case Op(name, args) if args[0].dtype.is_integer:
                return _operator(name, [self.of(arg) for arg in args])
        return None

    def assign(self, node: ir.Assign) -> None:
        pairs = zip(node.targets, node.values, strict=True)
        self.variables |= {t: self.of(value) for t, value in pairs if is_variable(t) and t.dtype.is_integer}
        self._found = {}

    def copy(self) -> Ranges:
        twin = Ranges(self.arrays)
        twin.variables = dict(self.variables)
        return twin

    def forget(self, block: ir.Block) -> None:
        """All that the block may change."""
        if self.variables:
            has_call = any(isinstance(node, ir.Call) for node in ir.nodes(block))
            written = {target for assign in assignments(block) for target in assign.targets}
            self.variables = {v: r for v, r in self.variables.items() if v not in written and not has_call}
            self._found = {}

    def branch(
        self, node: ir.If, follow: Callable[[ir.Block, Ranges], ir.Block]
    ) -> tuple[ir.Block, ir.Block]:
        """Has `follow` go through each side, and then knows what holds after either."""
        first, second = self.copy(), self.copy()
        if ir.is_masked(node):  # both sides run, and a scalar has no lanes that are off
            scalars = (
                a for a in assignments(node.then + node.otherwise) if any(t.lanes == 1 for t in a.targets)
            )
            second.forget(shared := tuple(scalars))
        blocks = follow(node.then, first), follow(node.otherwise, second)
        both = first.variables.keys() & second.variables.keys()
        self.variables = {v: hull([first.variables[v], second.variables[v]]) for v in both}
        self._found = {}
        if ir.is_masked(node):
            self.forget(shared)
        return blocks


def _operator(name: str, args: list[Range]) -> Range | None:
    """Before it wraps round."""
    (low, high), (least, most) = args[0], args[-1]

    def corners(function: Callable[..., int]) -> Range:
        values = [function(*corner) for corner in product(*args)]
        return min(values), max(values)

    match name:
        case _ if name in _MONOTONIC:
            return corners(_MONOTONIC[name])
        case "abs":
            return max(low, -high, 0), max(high, -low)
        case "floordiv" if least > 0:
            return corners(operator.floordiv)
        case "truncdiv" if least > 0:
            return corners(lambda x, y: x // y if x >= 0 else -(-x // y))
        case "mod" | "truncmod" if least > 0:
            return (0 if name == "mod" or low >= 0 else 1 - most), most - 1
        case "shr" | "shl" if least >= 0 and most < 64:
            return corners(operator.rshift if name == "shr" else operator.lshift)
        case "and" if low >= 0 or least >= 0:
            return 0, min(end for start, end in args if start >= 0)
        case "and" | "or" | "xor":
            bits = max(max(end, ~start).bit_length() for start, end in args)
            return (0 if min(low, least) >= 0 else -(1 << bits)), (1 << bits) - 1
    return None


def ranges_of_temporaries(block: ir.Block) -> dict[str, Range]:
    """Every round is sound, since it starts from what the last one proved."""
    every = list(ir.nodes(block))
    arrays = [node.array for node in every if isinstance(node, ir.Allocate) and node.array.dtype.is_integer]
    stated = {array.name: array.values for array in arrays if array.values}
    names = {array.name for array in arrays if array.shape and array.role is Role.TEMPORARY} - stated.keys()
    calls = [node for node in every if isinstance(node, ir.Call)]
    names -= {element.array for element in loads(*ir.expressions(calls))}
    known = dict(stated)
    stored: dict[str, list[Range]] = {}

    def follow(inner: ir.Block, ranges: Ranges) -> ir.Block:
        for node in inner:
            if isinstance(node, ir.Assign):
                for target, value in zip(node.targets, node.values, strict=True):
                    if isinstance(target, Load) and target.array in names:
                        stored.setdefault(target.array, []).append(ranges.of(value))
                ranges.assign(node)
            elif isinstance(node, ir.Allocate):
                follow(node.body, ranges)
            elif names.isdisjoint(node.arrays) and not isinstance(node, ir.If):
                ranges.forget((node,))
            elif isinstance(node, ir.If):
                ranges.branch(node, follow)
            else:
                ranges.forget((node,))
                for body in ir.inner_blocks(node):
                    follow(body, ranges.copy())
        return inner

    for _ in range(ROUNDS if names else 0):
        stored.clear()
        follow(block, Ranges(known))
        before, known = known, stated | {name: hull(found) for name, found in stored.items()}
        if known == before:
            break
    return known
