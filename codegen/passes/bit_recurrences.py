"""Takes several steps of a shift register at once, as the tables of a CRC do.

    8 times: crc = (crc >> 1) ^ (P if crc & 1 else 0)      ->      crc = (crc >> 8) ^ table[crc & 255]

In such a run of assignments every bit of the result is the exclusive or of some bits of the input: the run is
a matrix over GF(2). The matrix is applied by a shift for each diagonal, or by a table where it is dense.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from functools import reduce

from polyopt.codegen import ir
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import Cast, Const, Expr, Load, Op, Select, cast, const, loads, may_fault, op, walk

# For each bit of a value, from the lowest, the set of input bits that it sums. Element 0 is the constant 1.
Bits = tuple[int, ...]
FEWEST_STEPS = 4
MOST_DIAGONALS = 3  # in one byte of an input; a table is quicker than more


class _NotLinear(Exception):
    pass


def collapse_bit_recurrences(block: ir.Block) -> ir.Block:
    result: list[ir.Stmt] = []
    position = 0
    while position < len(block):
        run, stop = _Run(), position
        while stop < len(block) and len(block) - position >= FEWEST_STEPS and run.takes(block[stop]):
            stop += 1
        steps = block[position : max(stop, position + 1)]
        at_once = run.at_once() if stop - position >= FEWEST_STEPS else None
        if at_once and _work((at_once,)) < _work(steps) * 2 / 3:
            result.append(at_once)
        else:
            result += (ir.map_blocks(node, collapse_bit_recurrences) for node in steps)
        position += len(steps)
    return tuple(result)


def _work(block: ir.Block) -> int:
    roots = (ir.own_expressions(node) for node in ir.nodes(block))
    return sum(isinstance(part, Op | Select | ir.Table) for exprs in roots for part in walk(*exprs))


class _Run:
    """Assignments to scalars, which are run on symbols."""

    def __init__(self) -> None:
        self._inputs: dict[Expr, int] = {}  # each with the element that stands for its lowest bit
        self._state: dict[Load, Bits] = {}

    def takes(self, node: ir.Stmt) -> bool:
        before = dict(self._state)
        try:
            self._run(node)
        except _NotLinear:
            self._state = before
            return False
        return True

    def at_once(self) -> ir.Assign | None:
        values = tuple(cast(self._expression(bits), target.dtype) for target, bits in self._state.items())
        return ir.Assign(tuple(self._state), values) if values else None

    def _run(self, node: ir.Stmt) -> None:
        if isinstance(node, ir.Allocate) and not node.array.shape:
            for inner in node.body:
                self._run(inner)
            self._state.pop(node.array.at(), None)
            if any(node.array.at() in loads(value) for value in self._inputs):
                raise _NotLinear
            return
        targets = node.targets if isinstance(node, ir.Assign) else ()
        scalars = [t for t in targets if isinstance(t, Load) and not t.indices and not t.dtype.is_float]
        if not isinstance(node, ir.Assign) or len(scalars) < len(targets) or may_fault(*node.values):
            raise _NotLinear
        self._state |= dict(zip(scalars, list(map(self._bits, node.values)), strict=True))

    def _bits(self, expr: Expr) -> Bits:
        if expr.dtype.is_float or expr.lanes > 1 or expr.size > 200:
            raise _NotLinear
        width = _width(expr.dtype)
        match expr:
            case Const(value):
                return tuple(int(value) >> n & 1 for n in range(width))
            case Load() if expr in self._state:
                return self._state[expr]
            case Cast(value, dtype) if not value.dtype.is_float and dtype is not BOOL:
                return _shifted(self._bits(value), 0, width, value.dtype.is_signed)
            case Select(condition, then, otherwise):
                # A side that is not chosen may be out of bounds, unless it is a blend's.
                if type(expr) is Select and any(element.indices for element in loads(then, otherwise)):
                    raise _NotLinear
                (chosen,), pairs = (
                    self._bits(condition),
                    zip(self._bits(then), self._bits(otherwise), strict=True),
                )
                return tuple(b ^ _product(chosen, a ^ b) for a, b in pairs)
            case Op(name, args):
                return _operator(name, list(map(self._bits, args)), args[-1])
        if any(element in self._state for element in loads(expr)):
            raise _NotLinear
        first = self._inputs.setdefault(expr, 1 + 64 * len(self._inputs))
        return tuple(1 << first + n for n in range(width))

    def _expression(self, bits: Bits) -> Expr:
        def column(element: int) -> int:
            return sum((form >> element & 1) << n for n, form in enumerate(bits))

        terms: list[Expr] = [const(column(0))]
        for value, first in self._inputs.items():
            terms += _times([column(first + n) for n in range(_width(value.dtype))], cast(value, INDEX))
        return reduce(lambda a, b: op("xor", a, b), terms)


def _width(dtype: DType) -> int:
    return 1 if dtype is BOOL else dtype.bits


def _product(a: int, b: int) -> int:
    if min(a, b) > 1 and a != b:
        raise _NotLinear
    return max(a, b) if min(a, b) else 0


def _shifted(x: Bits, right: int, width: int, is_signed: bool) -> Bits:
    above = x[-1] if is_signed else 0
    return tuple(0 if n < 0 else x[n] if n < len(x) else above for n in range(right, right + width))


def _operator(name: str, args: list[Bits], last: Expr) -> Bits:
    x, y = args[0], args[-1]
    number = last.value if isinstance(last, Const) else -1
    pairs = list(zip(x, y, strict=True))
    match name:
        case "xor":
            return tuple(a ^ b for a, b in pairs)
        case "and":
            return tuple(_product(a, b) for a, b in pairs)
        case "or":
            return tuple(a ^ b ^ _product(a, b) for a, b in pairs)
        case "add" if not any(a and b for a, b in pairs):
            return tuple(a ^ b for a, b in pairs)
        case "invert":
            return tuple(a ^ 1 for a in x)
        case "shl" | "shr" if number >= 0:
            return _shifted(x, number if name == "shr" else -number, len(x), last.dtype.is_signed)
        case "neg" if not any(x[1:]):
            return x[:1] * len(x)
        case "mul" if not any(x[1:]) or not any(y[1:]):
            bit, factor = (y[0], x) if any(x[1:]) else (x[0], y)
            return tuple(_product(bit, a) for a in factor)
        case "mul" | "floordiv" | "mod" if number > 0 and number.bit_count() == 1:
            count = number.bit_length() - 1
            if name == "mod":
                return x[:count] + (0,) * (len(x) - count)
            return _shifted(x, -count if name == "mul" else count, len(x), last.dtype.is_signed)
        case "eq" | "ne" if len(differences := {a ^ b for a, b in pairs} - {0}) == 1:
            return (differences.pop() ^ (name == "eq"),)
    raise _NotLinear


def _times(columns: list[int], x: Expr) -> list[Expr]:
    """Terms whose exclusive or is that of the columns for which x has a bit set."""
    terms: list[Expr] = []
    masks: dict[int, int] = defaultdict(int)  # of the result's bits, by how far to the right x is shifted
    for start in range(0, len(columns), 8):
        byte = columns[start : start + 8]
        entries = [(n, out) for n, column in enumerate(byte, start) for out in range(64) if column >> out & 1]
        if len({n - out for n, out in entries if n < 63}) > MOST_DIAGONALS:
            sums = (
                reduce(operator.xor, (c for n, c in enumerate(byte) if at >> n & 1), 0) for at in range(256)
            )
            terms.append(ir.Table(op("and", op("shr", x, const(start)), const(255)), tuple(sums)))
            continue
        for n, out in entries:
            # The sign bit is copied into all that a shift brings in.
            shift = next((s for s in masks if out + s >= 63), 63) if n == 63 else n - out
            masks[shift] |= 1 << out
    moved = ((op("shr" if shift > 0 else "shl", x, const(abs(shift))), mask) for shift, mask in masks.items())
    return [*(op("and", value, const(mask)) for value, mask in moved), *terms]
