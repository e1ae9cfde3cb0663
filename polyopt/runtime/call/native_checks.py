"""The conditions of a call as LLVM text, for any native caller of a kernel.

The tests are conservative: they also reject some valid calls, such as those with interleaved views, and any
whose arithmetic overflows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

from polyopt.model.analysis.conditions import (
    Aligned,
    Conditions,
    Disjoint,
    MemoryCondition,
    NoSelfOverlap,
    UnitStride,
    Writable,
    byte_stride,
    dimension,
    row_length,
    stride_of,
)
from polyopt.model.definitions import expand
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import TRUE, Const, Expr, Op, Select, Var
from polyopt.runtime.call.contract import Contract
from polyopt.runtime.call.size_classes import Guard

DECLARATIONS = "\n".join(
    f"declare {{i64, i1}} @llvm.s{name}.with.overflow.i64(i64, i64)" for name in ("add", "sub", "mul")
)
_PREDICATES = {"lt": "slt", "le": "sle", "gt": "sgt", "ge": "sge", "eq": "eq", "ne": "ne"}


@dataclass(frozen=True)
class View:
    """An array in memory. The strings are LLVM values, and strides are in bytes."""

    itemsize: int
    address: str
    shape: tuple[str, ...]
    strides: tuple[str, ...]
    is_writable: str = "true"
    is_packed: bool = False  # as in `Array`


class Checks:
    """Writes the body of a function in which a failed test jumps to the label `reject`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._count = 0
        self._values: dict[Expr, str] = {}

    def fresh(self) -> str:
        """A name for a label."""
        self._count += 1
        return f"n{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        name = f"%{self.fresh()}"
        self.do(f"{name} = {instruction}")
        return name

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def require(self, condition: str, otherwise: str = "reject") -> None:
        onward = self.fresh()
        self.do(f"br i1 {condition}, label %{onward}, label %{otherwise}")
        self.label(onward)

    def compare(self, predicate: str, left: str, right: str | int) -> str:
        return self.let(f"icmp {predicate} i64 {left}, {right}")

    def choose(self, condition: str, then: str | int, otherwise: str | int) -> str:
        return self.let(f"select i1 {condition}, i64 {then}, i64 {otherwise}")

    def either(self, first: str, *others: str) -> str:
        for other in others:
            first = self.let(f"or i1 {first}, {other}")
        return first

    def define(self, variable: Var, value: str) -> None:
        self._values[variable] = value

    def value(self, expr: Expr) -> str:
        """An expression of sizes as an i64, as `linear.evaluate` defines it. True is 1."""
        if expr not in self._values:
            self._values[expr] = self._evaluate(expr)
        return self._values[expr]

    def holds(self, condition: Expr) -> str:
        """A condition on sizes as an i1."""
        match condition:
            case Op(name, (left, right)) if name in _PREDICATES:
                return self.compare(_PREDICATES[name], self.value(left), self.value(right))
            case Op("and" | "or" as name, (left, right)) if condition.dtype is BOOL:
                return self.let(f"{name} i1 {self.holds(left)}, {self.holds(right)}")
        return self.compare("ne", self.value(condition), 0)

    def _evaluate(self, expr: Expr) -> str:
        match expr:
            case Const(number) if not expr.dtype.is_float and number < 2**63:
                return str(int(number))
            case Select(condition, then, otherwise):
                return self.choose(self.holds(condition), self.value(then), self.value(otherwise))
            case Op("invert", (operand,)):
                return self.let(f"xor i64 {self.value(operand)}, {1 if expr.dtype is BOOL else -1}")
            case Op(name, _) if name in _PREDICATES:
                return self.let(f"zext i1 {self.holds(expr)} to i64")
            case Op("bit_length"):
                return self.value(expand(expr))
            case Op(name, args):
                values = [self.value(arg) for arg in args]
                return self._apply(name, values[0], values[-1])
        return self._give_up()

    def _apply(self, name: str, left: str, right: str) -> str:
        if name in ("add", "sub", "mul"):
            pair = self.let(f"call {{i64, i1}} @llvm.s{name}.with.overflow.i64(i64 {left}, i64 {right})")
            self.require(self.let(f"xor i1 {self.let(f'extractvalue {{i64, i1}} {pair}, 1')}, true"))
            return self.let(f"extractvalue {{i64, i1}} {pair}, 0")
        if name in ("neg", "abs"):
            negated = self._apply("sub", "0", left)
            return negated if name == "neg" else self._apply("max", left, negated)
        if name in ("and", "or", "xor"):
            return self.let(f"{name} i64 {left}, {right}")
        if name in ("min", "minimum", "max", "maximum"):
            return self.choose(self.compare("slt" if "min" in name else "sgt", left, right), left, right)
        if name in ("floordiv", "mod", "truncdiv", "truncmod"):
            return self._divide(name, left, right)
        if name in ("shl", "shr"):
            self.require(self.compare("ult", right, 63))
            if name == "shr":
                return self.let(f"ashr i64 {left}, {right}")
            return self._apply("mul", left, self.let(f"shl i64 1, {right}"))
        return self._give_up()

    def _divide(self, name: str, left: str, right: str) -> str:
        self.require(self.compare("sgt", right, 0))
        remainder = self.let(f"srem i64 {left}, {right}")
        is_quotient = name.endswith("div")
        result = self.let(f"sdiv i64 {left}, {right}") if is_quotient else remainder
        if name.startswith("trunc"):
            return result
        correction = self.choose(self.compare("slt", remainder, 0), -1 if is_quotient else right, 0)
        return self.let(f"add i64 {result}, {correction}")

    def _give_up(self) -> str:
        self.require("false")
        return "0"

    def check_sizes(
        self, conditions: Conditions, given: Mapping[str, str], views: Mapping[str, View]
    ) -> None:
        """Define every size, from the `given` ones and the arguments' shapes, and test all that must hold."""
        for name, value in given.items():
            self.define(Var(name), value)
        for name, view in views.items():
            for axis, value in enumerate(view.shape):
                self.define(dimension(name, axis), value)
        for array in (array for array in conditions.arguments if array.name in views):
            for axis, value in enumerate(views[array.name].strides):
                self.define(byte_stride(array, axis), value)
        for name, expr in conditions.solve(given).items():
            self.define(Var(name), self.value(expr))
        for each in conditions.on_sizes:
            self.require(self.holds(each.condition))

    def check_memory(self, conditions: Conditions, views: Mapping[str, View]) -> None:
        """Test the conditions on the arrays in `views`. Any other array is in the caller's own storage."""
        relevant = [each for each in conditions.on_memory if all(name in views for name in each.arrays)]
        compared = dict.fromkeys(
            name for each in relevant if isinstance(each, Disjoint) for name in each.arrays
        )
        spans = {name: self._span(views[name]) for name in compared}
        for each in relevant:
            self.require(self._memory_test(each, views[each.arrays[0]], spans))

    def _memory_test(
        self, condition: MemoryCondition, view: View, spans: Mapping[str, tuple[str, str]]
    ) -> str:
        match condition:
            case Writable():
                return view.is_writable
            case Aligned():
                bits = view.address
                for stride in view.strides:
                    bits = self.let(f"or i64 {bits}, {stride}")
                return self.compare("eq", self.let(f"and i64 {bits}, {view.itemsize - 1}"), 0)
            case UnitStride(axis=axis):
                is_unit = self.compare("eq", view.strides[axis], view.itemsize)
                return self.either(is_unit, self.compare("sle", view.shape[axis], 1))
            case NoSelfOverlap():
                return reduce(
                    lambda a, b: self.let(f"and i1 {a}, {b}"), self._distinct_elements(view), "true"
                )
            case Disjoint((one, other)):
                (start, stop), (other_start, other_stop) = spans[one], spans[other]
                is_before = self.compare("ule", stop, other_start)
                return self.either(is_before, self.compare("ule", other_stop, start))

    def _distinct_elements(self, view: View) -> Iterator[str]:
        """Of any two axes that are longer than one, the whole of one must fit in a step along the other."""
        axes = []
        for extent, stride in zip(view.shape, view.strides, strict=True):
            is_short = self.compare("sle", extent, 1)
            yield self.either(is_short, self.compare("ne", stride, 0))
            step = self.choose(self.compare("slt", stride, 0), self.let(f"sub i64 0, {stride}"), stride)
            axes.append((is_short, step, self.let(f"mul i64 {step}, {extent}")))
        for (is_short, step, whole), (other_is_short, other_step, other_whole) in combinations(axes, 2):
            fits = self.compare("ule", whole, other_step), self.compare("ule", other_whole, step)
            yield self.either(is_short, other_is_short, *fits)

    def _span(self, view: View) -> tuple[str, str]:
        """The address of the array's lowest byte, and of the byte after its highest."""
        start, stop = view.address, self.let(f"add i64 {view.address}, {view.itemsize}")
        for extent, stride in zip(view.shape, view.strides, strict=True):
            reach = self.let(f"mul i64 {self.let(f'sub i64 {extent}, 1')}, {stride}")
            descends = self.compare("slt", reach, 0)
            start = self.let(f"add i64 {start}, {self.choose(descends, reach, 0)}")
            stop = self.let(f"add i64 {stop}, {self.choose(descends, 0, reach)}")
        return start, stop

    def frame_slot(self, slot: int) -> str:
        """The address of a slot of `%frame`."""
        return self.let(f"getelementptr i64, ptr %frame, i64 {slot}")

    def define_strides(self, name: str, view: View) -> None:
        shift = 0 if view.is_packed else view.itemsize.bit_length() - 1
        for axis, (extent, step) in enumerate(zip(view.shape, view.strides, strict=True)):
            if stride_of(name, axis) not in self._values:
                elements = self.let(f"ashr i64 {step}, {shift}")
                self.define(stride_of(name, axis), self.choose(self.compare("sle", extent, 1), 1, elements))

    def knows(self, expr: Expr) -> bool:
        return all(Var(name) in self._values for name in expr.variables)

    def check_wants(self, guard: Guard, least_work: str) -> None:
        """Leave a call to better code, if it has enough work to be worth that."""
        if guard.wants != TRUE:
            done = self.fresh()
            self.require(self.compare("sge", self.value(guard.work), least_work), otherwise=done)
            certain = dict(self._values)  # what follows is not evaluated on every path
            self.require(self.holds(guard.wants))
            self._values = certain
            self.do(f"br label %{done}")
            self.label(done)

    def fill_frame(self, contract: Contract, views: Mapping[str, View]) -> None:
        """Store the sizes and the arrays in `%frame`."""
        values = {slot: self.value(Var(name)) for name, slot in contract.frame.sizes.items()}
        for name, view in views.items():
            array = contract.arrays[name]
            self.define_strides(name, view)
            strides = [self.value(stride_of(name, axis)) for axis in range(len(view.shape))]
            if array.flat:
                rows = [self.value(row_length(array, axis)) for axis in range(array.rank)]
                strides = [self.let(f"mul i64 {strides[0]}, {row}") for row in rows]
            if array.dtype.is_complex:
                strides = [self.let(f"mul i64 {stride}, 2") for stride in strides]
            values.update(enumerate((view.address, *strides), contract.frame.arrays[name]))
        for slot, value in values.items():
            self.do(f"store i64 {value}, ptr {self.frame_slot(slot)}")
