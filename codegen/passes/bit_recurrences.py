"""Takes several steps of a shift register at once, as the tables of a CRC do.

    8 times: crc = (crc >> 1) ^ (P if crc & 1 else 0)      ->      crc = (crc >> 8) ^ table[crc & 255]

In such a run of assignments every bit of the result is the exclusive or of some bits of the input: the run is
a matrix over GF(2). The matrix is applied by a shift for each diagonal, or by a table where it is dense.
If `P` is an argument, so that some entries of the matrix are not known yet, each call fills their tables.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial, reduce

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    ONE,
    ZERO,
    Cast,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    cast,
    const,
    loads,
    may_fault,
    op,
    replace_nodes,
    walk,
)
from polyopt.model.program import Array, Role

# For each bit of a value, from the lowest, the set of input bits that it sums. Element 0 is the constant 1.
Bits = tuple[int, ...]
FEWEST_STEPS = 4
MOST_DIAGONALS = 3  # in one byte of an input; a table is quicker than more
MOST_FILLED = 3  # tables that a call fills for one run


class _NotLinear(Exception):
    pass


def collapse_bit_recurrences(block: ir.Block) -> ir.Block:
    fills: dict[Array, ir.Stmt] = {}
    targets = (target for assign in assignments(block) for target in assign.targets)
    moving = {*ir.variables_bound(block), *(target.array for target in targets if isinstance(target, Load))}
    moving |= {node.array.name for node in ir.nodes(block) if isinstance(node, ir.Allocate)}
    moving |= ir.arrays_in(node for node in ir.nodes(block) if isinstance(node, ir.Call))
    block = _collapsed(moving, fills, False, block)
    for table, fill in fills.items():
        block = (ir.Allocate(table, (ir.Assign((table.at(ZERO),), (ZERO,)), fill, *block)),)
    return block


def _collapsed(moving: set[str], fills: dict[Array, ir.Stmt], repeats: bool, block: ir.Block) -> ir.Block:
    """`fills` gains the tables that the call must make first, which pay only if the block `repeats`."""
    result: list[ir.Stmt] = []
    position = 0
    while position < len(block):
        run, stop = _Run(moving if repeats else None), position
        while stop < len(block) and len(block) - position >= FEWEST_STEPS and run.takes(block[stop]):
            stop += 1
        steps = block[position : max(stop, position + 1)]
        tables: dict[Array, ir.Stmt] = {}
        at_once = run.at_once(steps, tables, len(fills)) if stop - position >= FEWEST_STEPS else None
        if at_once and _work((at_once,)) < _work(steps) * 2 / 3:
            result.append(at_once)
            fills |= tables
        else:
            for node in steps:
                is_loop = isinstance(node, ir.For | ir.While)
                result.append(ir.map_blocks(node, partial(_collapsed, moving, fills, repeats or is_loop)))
        position += len(steps)
    return tuple(result)


def _work(block: ir.Block) -> int:
    roots = (ir.own_expressions(node) for node in ir.nodes(block))
    return sum(isinstance(part, Op | Select | ir.Table) for exprs in roots for part in walk(*exprs))


class _Run:
    """Assignments to scalars, which are run on symbols.

    If the `moving` names are known, any other scalar is an argument, and its bits may be coefficients.
    """

    def __init__(self, moving: Collection[str] | None) -> None:
        self._moving = moving
        self._elements = 1
        self._fixed = 0  # the set of the arguments' bits
        self._products: dict[tuple[int, int], int] = {}  # the element for a coefficient times a sum
        self._sources: dict[int, int] = {}  # the input bits that each of those depends on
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

    def at_once(self, steps: ir.Block, fills: dict[Array, ir.Stmt], earlier: int) -> ir.Assign | None:
        values = []
        for target, bits in self._state.items():
            value = known = self._expression(bits)
            for source, start in self._bytes_under_coefficients(bits):
                table = Array(f"$steps{earlier + len(fills)}", INDEX, (const(256),), Role.TEMPORARY)
                fills[table] = self._fill(table, steps, target, known, source, start)
                value = op("xor", value, table.at(_byte(cast(source, INDEX), start)))
            values.append(cast(value, target.dtype))
        return ir.Assign(tuple(self._state), tuple(values)) if values and len(fills) <= MOST_FILLED else None

    def _bytes_under_coefficients(self, bits: Bits) -> Iterator[tuple[Expr, int]]:
        sources = self._reach(reduce(operator.or_, bits) & sum(self._sources))
        for value, first in self._inputs.items():
            width = _width(value.dtype)
            own = sources >> first & (1 << width) - 1
            yield from ((value, start) for start in range(0, width, 8) if own >> start & 255)

    def _reach(self, form: int) -> int:
        """The input bits that a sum of elements depends on."""
        inner = (sources for element, sources in self._sources.items() if form & element)
        return reduce(operator.or_, inner, form & ~sum(self._sources))

    def _fill(
        self, table: Array, steps: ir.Block, target: Load, known: Expr, source: Expr, start: int
    ) -> ir.Stmt:
        """The steps run on each bit of one byte alone. The other entries are sums of those eight."""
        bit, entry = Var(f"{table.name}$bit"), Var(f"{table.name}$entry")
        place = op("shl", ONE, bit)
        given: dict[Expr, Expr] = {
            each: cast(op("shl", place, const(start)) if each == source else ZERO, each.dtype)
            for each in self._inputs
            if not self._is_argument(each)
        }
        copies = {
            each: Array(f"{table.name}${each.array}", each.dtype, (), Role.TEMPORARY) for each in self._state
        }
        renamed = given | {each: copy.at() for each, copy in copies.items()}
        column = op("xor", cast(renamed[target], INDEX), replace_nodes(known, given))
        sums = ir.Assign((table.at(place + entry),), (op("xor", table.at(entry), column),))
        body: ir.Block = (
            *(ir.Assign((copy.at(),), (given[each],)) for each, copy in copies.items() if each in given),
            *ir.map_expressions(steps, partial(replace_nodes, replacements=renamed)),
            ir.For(entry.name, ZERO, place, 1, (sums,)),
        )
        for copy in copies.values():
            body = (ir.Allocate(copy, body),)
        return ir.For(bit.name, ZERO, const(8), 1, body)

    def _is_argument(self, value: Expr) -> bool:
        if self._moving is None or not isinstance(value, Var | Load) or value.children:
            return False
        return (value.name if isinstance(value, Var) else value.array) not in self._moving

    def _product(self, a: int, b: int) -> int:
        if min(a, b) <= 1 or a == b:
            return max(a, b) if min(a, b) else 0
        coefficient, form = (b, a) if a & ~(self._fixed | 1) else (a, b)
        if coefficient & ~(self._fixed | 1) or form & self._fixed:
            raise _NotLinear
        # The new element is 0 where the inputs are, so that the tables of their bytes add up to it.
        if (key := (coefficient, form & ~1)) not in self._products:
            sources = self._reach(form & ~1)
            self._products[key] = 1 << self._new_elements(1)
            self._sources[self._products[key]] = sources
        return self._products[key] ^ (coefficient if form & 1 else 0)

    def _new_elements(self, count: int) -> int:
        self._elements += count
        return self._elements - count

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
                return tuple(b ^ self._product(chosen, a ^ b) for a, b in pairs)
            case Op(name, args):
                return _operator(name, list(map(self._bits, args)), args[-1], self._product)
        if any(element in self._state for element in loads(expr)):
            raise _NotLinear
        if expr not in self._inputs:
            self._inputs[expr] = self._new_elements(width)
        bits = tuple(1 << self._inputs[expr] + n for n in range(width))
        self._fixed |= sum(bits) if self._is_argument(expr) else 0
        return bits

    def _expression(self, bits: Bits) -> Expr:
        def column(element: int) -> int:
            return sum((form >> element & 1) << n for n, form in enumerate(bits))

        terms: list[Expr] = [const(column(0))]
        for value, first in self._inputs.items():
            terms += _times([column(first + n) for n in range(_width(value.dtype))], cast(value, INDEX))
        return reduce(lambda a, b: op("xor", a, b), terms)


def _width(dtype: DType) -> int:
    return 1 if dtype is BOOL else dtype.bits


def _byte(x: Expr, start: int) -> Expr:
    return op("and", op("shr", x, const(start)), const(255))


def _shifted(x: Bits, right: int, width: int, is_signed: bool) -> Bits:
    above = x[-1] if is_signed else 0
    return tuple(0 if n < 0 else x[n] if n < len(x) else above for n in range(right, right + width))


def _operator(name: str, args: list[Bits], last: Expr, product: Callable[[int, int], int]) -> Bits:
    x, y = args[0], args[-1]
    number = last.value if isinstance(last, Const) else -1
    pairs = list(zip(x, y, strict=True))
    match name:
        case "xor":
            return tuple(a ^ b for a, b in pairs)
        case "and":
            return tuple(product(a, b) for a, b in pairs)
        case "or":
            return tuple(a ^ b ^ product(a, b) for a, b in pairs)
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
            return tuple(product(bit, a) for a in factor)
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
            terms.append(ir.Table(_byte(x, start), tuple(sums)))
            continue
        for n, out in entries:
            # The sign bit is copied into all that a shift brings in.
            shift = next((s for s in masks if out + s >= 63), 63) if n == 63 else n - out
            masks[shift] |= 1 << out
    moved = ((op("shr" if shift > 0 else "shl", x, const(abs(shift))), mask) for shift, mask in masks.items())
    return [*(op("and", value, const(mask)) for value, mask in moved), *terms]
