"""Value ranges: bounds on the numbers that a program computes, by interval arithmetic.

The range of a temporary covers everything that any statement stores in it. One that only accumulates moves
from its starting values by at most its increments times the number of iterations.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import islpy as isl

from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    TRUE,
    Cast,
    Checked,
    Const,
    Expr,
    Guarded,
    Load,
    Op,
    Raising,
    Select,
    Var,
    loads,
)
from polyopt.model.operators import OPERATORS
from polyopt.model.polyhedra.affine import PARAM, SET, size_names
from polyopt.model.program import Program, Role
from polyopt.model.statement import Statement

# Generated loop bounds multiply sizes by constants. Within this limit that cannot overflow.
LARGEST_OPTIMISED_SIZE = 2**40
# No call adds to one variable more often: at one addition a nanosecond, that takes most of a day.
MOST_ADDITIONS = 2**46
_ROUNDS_BEFORE_WIDENING = 3
_SLACK = 1e-5  # relative: more than the rounding of one operation on floats


class Range(NamedTuple):
    """Inclusive bounds. A float may be NaN as well, unless its bounds are finite and `is_number`."""

    low: Any
    high: Any
    is_number: bool = True

    def within(self, low: float, high: float) -> bool:
        return bool(low <= self.low and self.high <= high)

    @property
    def is_finite(self) -> bool:
        return bool(-math.inf < self.low and self.high < math.inf)

    @property
    def magnitude(self) -> Any:
        return max(-self.low, self.high)


def whole_range(dtype: DType) -> Range:
    return Range(dtype.lowest + 0, dtype.highest + 0, not dtype.is_inexact)


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs, numbers = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), all(numbers))


def node_range(expr: Expr, of: Callable[[Expr], Range]) -> Range:
    """What one node can give, from the ranges `of` its operands."""
    if any(node.dtype.is_complex for node in (expr, *expr.children)):
        return whole_range(expr.dtype)
    match expr:
        case Const(value):
            return Range(value + 0, value + 0) if value == value else whole_range(expr.dtype)
        case Select(_, then, otherwise):
            return hull(map(of, (then, otherwise)))
        case Guarded(_, value):
            return of(value)
        case Raising():
            return of(expr.plain)
        case Checked(_, extent):
            return Range(0, max(of(extent).high, 0))
        case Cast(value, dtype) if dtype is not BOOL:
            return _converted(of(value), dtype)
        case Op(_, args, dtype) if dtype is not BOOL:
            return _converted(_operator(expr, list(map(of, args))), dtype)
    return whole_range(expr.dtype)


class Ranges:
    """The ranges in one program, if no size is larger than `largest_size`."""

    def __init__(self, program: Program, largest_size: int) -> None:
        self._program = program
        self._largest_size = largest_size
        self.sizes_used: set[str] = set()  # those whose limit some answer may rest on
        self._variables: dict[tuple[str, str], Range] = {}
        self._arrays: dict[str, Range] = {}
        self._values: dict[tuple[str, Expr], Range] = {}

    def of(self, statement: Statement, expr: Expr) -> Range:
        """What the expression can give in the statement."""
        if (statement.name, expr) not in self._values:
            self._solve({load.array for load in loads(expr)})
        return self._value(statement, expr)

    def before_wrapping(self, statement: Statement, expr: Op) -> Range:
        """What an operator would give if its type had no limits."""
        return _operator(expr, [self.of(statement, arg) for arg in expr.args])

    def _value(self, statement: Statement, expr: Expr) -> Range:
        key = statement.name, expr
        if key not in self._values:
            self._values[key] = self._evaluate(statement, expr)
        return self._values[key]

    def _evaluate(self, statement: Statement, expr: Expr) -> Range:
        match expr:
            case Var(name):
                return self._variable(statement, name)
            case Load(array) if not expr.dtype.is_complex:
                return self._arrays.get(array) or whole_range(expr.dtype)
        return node_range(expr, lambda operand: self._value(statement, operand))

    def _variable(self, statement: Statement, name: str) -> Range:
        if (statement.name, name) not in self._variables:
            self._variables[statement.name, name] = self._extremes(statement, name)
        return self._variables[statement.name, name]

    def _extremes(self, statement: Statement, name: str) -> Range:
        """Of a loop variable or a size, over the statement's domain."""
        points = statement.domain.remove_divs()
        sizes = size_names(points)
        if name not in (*sizes, *statement.iterators):
            self.sizes_used.add(name)
            return self._size(name)
        for position, size in enumerate(sizes):
            low, high, _ = self._size(size)
            points = points.lower_bound_val(PARAM, position, isl.Val(str(low)))
            points = points.upper_bound_val(PARAM, position, isl.Val(str(high)))
        self.sizes_used.update(sizes)
        points = points.move_dims(SET, 0, PARAM, 0, len(sizes))
        position = [*sizes, *statement.iterators].index(name)
        ends = points.dim_min_val(position), points.dim_max_val(position)
        if not all(end.is_int() for end in ends):
            return whole_range(INDEX)
        return _converted(Range(int(str(ends[0])), int(str(ends[1]))), INDEX)

    def _size(self, name: str) -> Range:
        largest = min(self._largest_size, self._stated_bounds.get(name, math.inf))
        return Range(0 if Var(name) in self._extents else -largest, min(largest, INDEX.highest))

    @cached_property
    def _stated_bounds(self) -> dict[str, int]:
        """A call that breaks one of the program's conditions runs its fallback."""
        bounds = {}
        for condition in self._program.conditions:
            match condition:
                case Op("le", (Op("abs", (Var(name),)), Const(bound))):
                    bounds[name] = bound
        return bounds

    @cached_property
    def _extents(self) -> set[Expr]:
        arguments = (array for array in self._program.arrays.values() if array.role is Role.ARGUMENT)
        return {extent for array in arguments for extent in array.shape}

    # Temporaries

    @cached_property
    def _stores(self) -> dict[str, list[tuple[Statement, Load, Expr]]]:
        stores: dict[str, list[tuple[Statement, Load, Expr]]] = {}
        for statement in self._program.statements:
            for target, value in zip(statement.targets, statement.values, strict=True):
                if self._program.arrays[target.array].role is Role.TEMPORARY:
                    stores.setdefault(target.array, []).append((statement, target, value))
        return stores

    def _solve(self, wanted: set[str]) -> None:
        """Find the ranges of these arrays, and of those that they are computed from, as a fixed point."""
        found: set[str] = set()
        while wanted := (wanted & self._stores.keys()) - found - self._arrays.keys():
            found |= wanted
            wanted = {load.array for name in wanted for *_, v in self._stores[name] for load in loads(v)}
        names = [name for name in self._stores if name in found]
        changes = dict.fromkeys(names, 0)
        settled, is_changing = self._values, bool(names)
        while is_changing:
            is_changing = False
            for name in names:
                self._values = {}
                old, new = self._arrays.get(name), self._stored(name, found)
                if new and (new := hull([new, old or new])) != old:
                    changes[name] += 1
                    if old and changes[name] > _ROUNDS_BEFORE_WIDENING:
                        new = _widened(old, new, self._program.arrays[name].dtype)
                    self._arrays[name], is_changing = new, True
            if not is_changing and (unset := next((n for n in names if n not in self._arrays), None)):
                self._arrays[unset], is_changing = whole_range(self._program.arrays[unset].dtype), True
        self._values = settled

    def _stored(self, name: str, unsolved: set[str]) -> Range | None:
        """What the stores can leave in a temporary, leaving out those that read one with no range yet."""
        starts: list[Range] = []
        drifts: list[Range] = []
        additions = 0
        for statement, target, value in self._stores[name]:
            for part, sign in _contributions(value, target):
                if any(load.array in unsolved and load.array not in self._arrays for load in loads(part)):
                    continue
                known = self._value(statement, part)
                if sign:
                    count = sign * self._additions(statement, target)
                    additions += abs(count)
                    ends = 0, known.low * count, known.high * count
                    drifts.append(Range(min(ends), max(ends), known.is_number))
                else:
                    starts.append(known)
        if not starts:
            return None
        total, dtype = hull(starts), self._program.arrays[name].dtype
        # However floats round, a sum moves by at most twice each increment. A short one hardly rounds.
        is_short = additions <= 2**10 and total.magnitude == 0
        is_one_sided = all(drift.low == 0 for drift in drifts)
        scale = 1 if not dtype.is_float else 1.001 if is_short and is_one_sided else 2
        for drift in drifts:
            total = _add(total, Range(scale * drift.low, scale * drift.high, drift.is_number))
        return _converted(total, dtype)

    def _additions(self, statement: Statement, target: Load) -> int:
        """How often at most the statement runs before its target starts afresh."""
        depth = 0
        for other, written, value in self._stores[target.array]:
            if written == target and target not in loads(value) and self._dominates(other, statement):
                depth = max(depth, len(other.iterators))
        spans = (self._variable(statement, name) for name in statement.iterators[depth:])
        return min(math.prod(span.high - span.low + 1 for span in spans), MOST_ADDITIONS)

    def _dominates(self, first: Statement, second: Statement) -> bool:
        """Whether `first` runs in each iteration of its loops in which `second` does, and before it."""
        outer, inner = (self._program.paths[each.name] for each in (first, second))
        order = self._program.statements
        if first.guard != TRUE or order.index(first) > order.index(second) or len(outer) > len(inner):
            return False
        if any(mine is not theirs for mine, theirs in zip(outer, inner, strict=False)):
            return False
        reached = second.domain.project_out(
            SET, shared := len(first.iterators), len(second.iterators) - shared
        )
        return bool(reached.reset_tuple_id().is_subset(first.domain.reset_tuple_id()))


def _contributions(value: Expr, target: Load) -> list[tuple[Expr, int]]:
    """The new values that a store may give its target, with 0, and what it may add or take away, with ±1."""
    if value == target:
        return []
    if isinstance(value, Select):
        return _contributions(value.then, target) + _contributions(value.otherwise, target)
    if isinstance(value, Op) and value.name in ("add", "sub"):
        for state, item in (value.args, value.args[::-1])[: 2 if value.name == "add" else 1]:
            earlier = _contributions(state, target) if target in loads(state) else [(state, 0)]
            if all(sign for _, sign in earlier):
                return [*earlier, (item, 1 if value.name == "add" else -1)]
    return [(value, 0)]


def _widened(old: Range, new: Range, dtype: DType) -> Range:
    low, high, _ = whole_range(dtype)
    low = old.low if new.low == old.low else 0 if new.low >= 0 else low
    return _converted(Range(low, old.high if new.high == old.high else high, new.is_number), dtype)


def _converted(known: Range, dtype: DType) -> Range:
    if not dtype.is_float:
        if not (known.is_number and known.is_finite):
            return whole_range(dtype)
        known = Range(int(known.low), int(known.high))
        return known if known.within(dtype.lowest, dtype.highest) else whole_range(dtype)
    low, high = _rounded_down(known.low, dtype), -_rounded_down(-known.high, dtype)
    return Range(low, high, known.is_number and math.isfinite(low) and math.isfinite(high))


def _rounded_down(bound: Any, dtype: DType) -> float:
    """A lower bound on `bound` after rounding, which is monotonic and so never crosses a small integer."""
    largest, smallest = dtype.largest / 2, dtype.smallest_normal * 8
    if abs(bound) > largest:
        return -math.inf if bound < 0 else largest
    if abs(bound) < smallest:
        return -smallest if bound < 0 else 0.0
    lower = float(bound - abs(bound) * max(_SLACK, dtype.epsilon))
    return max(lower, math.floor(bound)) if abs(bound) < 2 ** min(dtype.significand_bits, 24) else lower


def _add(x: Range, y: Range) -> Range:
    low, high = x.low + y.low, x.high + y.high
    return Range(low, high, x.is_number and y.is_number) if low == low and high == high else _UNBOUNDED


def _corners(function: Callable[[Any, Any], Any], x: Range, y: Range) -> Range:
    """For a function that is monotonic in each operand. 0 * inf and inf / inf lie next to a 0."""
    values = [function(a, b) for a, b in product(x[:2], y[:2])]
    values = [value if value == value else 0 for value in values]
    return Range(min(values), max(values), x.is_number and y.is_number)


def _absolute(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0), x.magnitude, x.is_number)


def _operator(expr: Op, args: Sequence[Range]) -> Range:
    name, x, y = expr.name, args[0], args[-1]
    if name in ("add", "sub", "neg"):
        opposite = Range(-y.high, -y.low, y.is_number)
        return opposite if name == "neg" else _add(x, y if name == "add" else opposite)
    if name == "abs":
        return _absolute(x)
    if (name == "mul" and expr.args[0] == expr.args[1]) or (name == "pow" and y.low == y.high == 2):
        return _corners(operator.mul, _absolute(x), _absolute(x))
    if name == "mul":
        return _corners(operator.mul, x, y)
    if name.removeprefix("f")[:3] in ("min", "max"):
        best = _corners(min if "min" in name else max, x, y)
        # A NaN lets the other operand through: the second one in Python, and either one in C.
        spared = [] if "imum" in name else [(x, y)] if name[0] != "f" else [(x, y), (y, x)]
        return hull([best, *(kept for kept, other in spared if not other.is_number)])
    return _on_floats(name, x, y) if expr.dtype.is_float else _on_integers(name, x, y)


_UNBOUNDED = Range(-math.inf, math.inf, False)


def _on_floats(name: str, x: Range, y: Range) -> Range:
    if name == "div" and (y.low > 0 or y.high < 0):
        return _corners(operator.truediv, x, y)
    if name == "sqrt":
        return Range(math.sqrt(max(x.low, 0)), math.sqrt(max(x.high, 0)), x.is_number and x.low >= 0)
    if name == "exp":
        return Range(0, math.exp(x.high) * (1 + _SLACK) if x.high < 700 else math.inf, x.is_number)
    if name in ("floor", "ceil", "trunc", "rint", "round"):
        low, high = (
            end if math.isinf(end) else f(end) for f, end in ((math.floor, x.low), (math.ceil, x.high))
        )
        return Range(low, high, x.is_number)
    if (row := OPERATORS[name]).image:
        is_inside = not row.raises_on_nan and (row.domain is None or x.within(*row.domain))
        return Range(*row.image, x.is_number and y.is_number and is_inside)
    return _UNBOUNDED


def _on_integers(name: str, x: Range, y: Range) -> Range:
    match name:
        case "floordiv" if y.low > 0:
            return _corners(operator.floordiv, x, y)
        case "floordiv" | "truncdiv":
            return Range(-x.magnitude, x.magnitude if y.low < 0 or x.low > INDEX.lowest else x.high)
        case "mod":
            return Range(min(y.low + 1, 0), max(y.high - 1, 0))
        case "truncmod":
            return Range(min(x.low, 0), max(x.high, 0))
        case "invert":
            return Range(~x.high, ~x.low)
        case "and" if max(x.low, y.low) >= 0:
            return Range(0, min(each.high for each in (x, y) if each.low >= 0))
        case "and" | "or" | "xor":
            bits = max(max(each.high, ~each.low).bit_length() for each in (x, y))
            return Range(0 if min(x.low, y.low) >= 0 else -(1 << bits), (1 << bits) - 1)
        case "shr":
            return _corners(operator.rshift, x, Range(max(y.low, 0), y.high if y.low >= 0 else 64))
        case "shl" if y.within(0, 64):
            return _corners(operator.lshift, x, y)
        case "pow" if y.high <= 64 or x.magnitude <= 1:
            most = max(x.magnitude ** min(max(y.high, 0), 64), 1)
            return Range(0 if x.low >= 0 else -most, most)
    return _UNBOUNDED
