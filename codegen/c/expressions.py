"""Expressions as C text, with the meaning that the model gives them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from polyopt.codegen import ir
from polyopt.codegen.c.helpers import Helpers, integer_literal
from polyopt.codegen.c.names import Names
from polyopt.codegen.passes.loop_ranges import is_positive
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
    DIVISIONS,
    EXTREMA,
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
    op,
    operands,
    walk,
)
from polyopt.model.linear import Interval, interval, simplify
from polyopt.model.operators import OPERATORS
from polyopt.model.program import Array

CHOICE, OR, AND, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(9)

_INFIX = {
    **{"add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT)},
    **{"floordiv": ("/", PRODUCT), "truncdiv": ("/", PRODUCT), "mod": ("%", PRODUCT)},
    **{"truncmod": ("%", PRODUCT), "and": ("&", BITS), "or": ("|", BITS), "xor": ("^", BITS)},
    **{"lt": ("<", COMPARISON), "le": ("<=", COMPARISON), "gt": (">", COMPARISON)},
    **{"ge": (">=", COMPARISON), "eq": ("==", COMPARISON), "ne": ("!=", COMPARISON)},
}
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_LARGEST_INDEX = 2**48  # no loop runs further


class Text(NamedTuple):
    text: str
    precedence: int = ATOM

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


@dataclass(frozen=True, eq=False)
class Verbatim(Expr):
    """A value that is C text already, and binds as tightly as a name."""

    text: str
    dtype: DType

    def _key(self) -> tuple[object, ...]:
        return self.text, self.dtype


class Rows(NamedTuple):
    """An array that is not one block of memory. `element` is a format, with a field for each subscript."""

    element: str
    is_contiguous: bool  # along its last axis


class ExpressionPrinter:
    """Prints expressions that do not fault: the tests for faults are statements of their own.

    Arrays are flat and row-major, with `given_strides` or else dense. Those in `nested` take one subscript
    per axis, and those in `rows` have a form of their own. A scalar is a variable, but for those in
    `pointers`. If it `is_machine` IR, the compiler is gcc or clang, and a division may run in a dead lane.
    """

    def __init__(
        self, arrays: Mapping[str, Array], names: Names, helpers: Helpers, is_machine: bool = False
    ) -> None:
        self.arrays = arrays
        self.names = names
        self.helpers = helpers
        self.nested: set[str] = set()
        self.pointers: Collection[str] = ()
        self.given_strides: dict[str, tuple[Expr, ...]] = {}
        self.rows: dict[str, Rows] = {}
        self.is_machine = is_machine
        self.constants: set[str] = set()  # the sizes and the loop variables that have been printed
        self._registers: dict[ir.Register, str] = {}
        self.ranges: dict[Expr, Interval] = {}

    def value(self, expr: Expr) -> str:
        """An expression whose integers wrap round."""
        return self._print(expr, False).text

    def typed(self, expr: Expr) -> str:
        """A value that can stand for a variable of its type."""
        text = self._print(expr, False)
        is_short = expr.dtype is INDEX and not (isinstance(expr, Const) or _is_long(expr))
        return (self._converted(text, INDEX) if is_short else text).text

    def register(self, register: ir.Register) -> str:
        """In machine IR, registers of different types may have one name."""
        if self.is_machine and register not in self._registers:
            self._registers[register] = self.names.fresh(register.name)
        return self._registers.get(register) or self.names[register.name]

    def element(self, load: Load, offset: Expr = ZERO) -> str:
        """The one that lies so many elements after `load`."""
        return self._element(self.moved(load, offset)).text

    def moved(self, load: Load, offset: Expr) -> Load:
        if offset == ZERO:
            return load
        return load.with_children((*load.indices[:-1], simplify(load.indices[-1] + offset)))

    def strides(self, array: str) -> tuple[Expr, ...]:
        shape = self.arrays[array].shape
        dense = (reduce(Expr.__mul__, (ONE, *shape[axis + 1 :])) for axis in range(len(shape)))
        return self.given_strides.get(array) or tuple(dense)

    def index(self, expr: Expr) -> str:
        """A subscript, a bound or a condition on them, whose integers do not overflow."""
        return self._print(expr, True).text

    def operand(self, expr: Expr, precedence: int) -> str:
        """An index that binds at least this tightly."""
        return self._print(expr, True).at_least(precedence)

    def _print(self, expr: Expr, is_index: bool) -> Text:
        match expr:
            case Const():
                return self._constant(expr)
            case Var(name):
                if ".extent" not in name:  # which a `Resize` changes
                    self.constants.add(self.names[name])
                return Text(self.names[name])
            case ir.Register():
                return Text(self.register(expr))
            case Verbatim(text):
                return Text(text)
            case ir.Bounded(value):
                return self._print(cast(value, INDEX), False)
            case ir.Address(array, indices):
                pointer = f"&{self.element(self.arrays[array].at(*indices))}"
                return self._converted(Text(f"(__UINTPTR_TYPE__){pointer}", UNARY), INDEX)
            case ir.Table(index, entries):
                return Text(f"{self.helpers.table(entries)}[{self.value(index)}]")
            case Load():
                return self._element(expr)
            case ir.Opaque(value):
                return self._print(value, False)
            case ir.Inline(_, args):
                return self._call(self._helper(expr), args, False)
            case ir.BitCast(value, dtype) if dtype.is_half or value.dtype.is_half:
                return self._print(value, False)
            case ir.BitCast(value, dtype):
                members = f"{self.helpers.type_name(value.dtype)} from; {self.helpers.type_name(dtype)} to;"
                return Text(f"(union {{ {members} }}){{{self.value(value)}}}.to")
            case Cast(value, wraps=True):
                return self._call(self.helpers.truncate(expr), (value,), False)
            case Cast(value, dtype):
                return self._cast(value, dtype)
            case Select():
                test, then, otherwise = (self._print(child, is_index) for child in expr.children)
                text = f"{test.at_least(OR)} ? {then.at_least(OR)} : {otherwise.text}"
                return Text(text, CHOICE)
        assert isinstance(expr, Op), f"not plain IR: {expr}"
        assert not expr.args[0].dtype.is_half, f"C has only the bits of a half: {expr}"
        if expr.name in COMPARISONS:
            return self._comparison(expr, is_index)
        if expr.args[0].dtype is BOOL:
            return self._logical(expr, is_index)
        if expr.args[0].dtype.is_float:
            return self._float(expr)
        return self._integer(expr, is_index)

    def _helper(self, call: ir.Inline) -> str:
        """A shared value gets a variable, unless a condition may be guarding an integer division in it."""
        inner = ExpressionPrinter({}, Names(()), self.helpers)
        safe = {*ir.always_evaluated([call.body]), *(node for node in walk(call.body) if not _divides(node))}
        steps, result = ir.with_shared_values_named(call.body, () if self.helpers.as_macros else safe)
        lines = [f"const {self.helpers.type_name(t.dtype)} {t.name} = {inner.value(e)};" for t, e in steps]
        operands = [(each.name, each.dtype) for each in ir.parameters(call.args)]
        return self.helpers.define(call.name, operands, call.dtype, lines, inner.value(result))

    def _constant(self, constant: Const) -> Text:
        value, dtype = constant.value, constant.dtype
        if not dtype.is_float:
            text = integer_literal(int(value), dtype)
        elif dtype.is_half:
            text = f"{np.array(value, dtype.numpy).view(np.uint16):#06x} /* {value} */"
        elif math.isfinite(value):
            text = (str(np.float32(value)) + "f") if dtype is DType.FLOAT32 else repr(value)
        else:
            sign, suffix = "-" if value < 0 else "", dtype.libm_suffix
            if self.is_machine:
                name = f"inf{suffix}()" if math.isinf(value) else f'nan{suffix}("")'
                return Text(f"{sign}__builtin_{name}", UNARY)
            if self.helpers.embedded:
                return Text(f"({sign}{int(math.isinf(value))}.0{suffix} / 0.0{suffix})")
            text = ("" if suffix else "(double)") + sign + ("INFINITY" if math.isinf(value) else "NAN")
            return Text(text, UNARY)
        return Text(text, UNARY if text.startswith("-") else ATOM)

    def _element(self, load: Load) -> Text:
        name = self.names[load.array]
        if not load.indices:
            return Text(f"*{name}", UNARY) if load.array in self.pointers else Text(name)
        if load.array in self.nested:
            return Text(name + "".join(f"[{self.index(index)}]" for index in load.indices))
        if rows := self.rows.get(load.array):
            return Text(rows.element.format(*map(self.index, load.indices)))
        if strides := self.given_strides.get(load.array):
            terms = (
                index * stride for index, stride in zip(load.indices, strides, strict=True) if index != ZERO
            )
            return Text(f"{name}[{self.index(sum(terms, start=ZERO))}]")
        offset = load.indices[0]
        for index, extent in zip(load.indices[1:], self.arrays[load.array].shape[1:], strict=True):
            offset = index if offset == const(0) else offset * extent + index
        return Text(f"{name}[{self.index(offset)}]")

    def _cast(self, value: Expr, dtype: DType) -> Text:
        if dtype is BOOL:
            return self._print(op("ne", value, const(0, value.dtype)), False)
        if value.dtype.is_float and dtype.is_integer:
            return self._call(self.helpers.saturate(value.dtype, dtype), (value,), False)
        return self._converted(self._print(value, False), dtype)

    def _converted(self, value: Text, dtype: DType) -> Text:
        return Text(f"({self.helpers.type_name(dtype)}){value.at_least(UNARY)}", UNARY)

    def _comparison(self, expr: Op, is_index: bool) -> Text:
        left, right = expr.args
        if left == right and not left.dtype.is_float:
            # gcc warns of a comparison with itself, and also of a variable that is then never read.
            outcome = int(expr.name in ("le", "ge", "eq"))
            return Text(f"((void){self._print(left, is_index).at_least(UNARY)}, {outcome})")
        if _is_truth_value(left) or _is_truth_value(right):
            # gcc warns of a truth value that is compared with a constant, unless it is hidden in a call.
            hidden = (op("max", side, side) if _is_truth_value(side) else side for side in expr.args)
            return self._infix(expr.name, tuple(hidden), is_index)
        return self._infix(expr.name, expr.args, is_index)

    def _logical(self, expr: Op, is_index: bool) -> Text:
        match expr:
            case Op("invert", (Op(name, (left, right)),)) if name in _OPPOSITE and not left.dtype.is_float:
                return self._print(op(_OPPOSITE[name], left, right), is_index)
            case Op("invert", (value,)):
                return Text(f"!{self._print(value, is_index).at_least(UNARY)}", UNARY)
            case Op("and" | "or" as name):
                terms = (self._print(term, is_index).at_least(BITS) for term in operands(expr, name))
                return Text(" && ".join(terms), AND) if name == "and" else Text(" || ".join(terms), OR)
            case Op("xor", args):
                return self._infix("xor", args, is_index)
        widened = op(expr.name, *(Cast(arg, DType.UINT8) for arg in expr.args))
        return self._print(cast(widened, BOOL), is_index)

    def _float(self, expr: Op) -> Text:
        dtype = expr.args[0].dtype
        row = OPERATORS.get(expr.name)
        if self.is_machine and expr.name == "muladd":
            return self._call(f"__builtin_fma{dtype.libm_suffix}", expr.args, False)
        if row and row.c and expr.name not in EXTREMA:
            prefix = "__builtin_" * (self.helpers.embedded or self.is_machine)
            if row.is_predicate:
                return Text(f"{self._call(prefix + row.c[0], expr.args, False).text} != 0", COMPARISON)
            return self._call(prefix + row.c[0] + dtype.libm_suffix, expr.args, False)
        if expr.name == "neg":
            return self._negated(expr.args[0], False)
        if expr.name in _INFIX:
            return self._infix(expr.name, expr.args, False)
        return self._call(self.helpers.operator(expr.name, dtype), expr.args, False)

    def _integer(self, expr: Op, is_index: bool) -> Text:
        name, args, dtype = expr.name, expr.args, expr.args[0].dtype
        if name == "same_page":
            return self._call("po_same_page", args, is_index)
        if name in DIVISIONS:
            return self._division(expr, is_index)
        if name in EXTREMA:
            return self._extremum(name.removeprefix("f")[:3], operands(expr, name), is_index)
        if name == "invert":
            return self._print(op("xor", args[0], const(-1, dtype)), is_index)
        if name == "abs" and not dtype.is_signed:
            return self._print(args[0], is_index)
        if name in ("and", "or", "xor"):
            return self._infix(name, args, is_index)
        if name in ("add", "sub", "mul", "neg") and _needs_no_helper(expr, is_index):
            return self._negated(args[0], is_index) if name == "neg" else self._infix(name, args, is_index)
        return self._call(self.helpers.operator(name, dtype), args, is_index)

    def _division(self, expr: Op, is_index: bool) -> Text:
        name, divisor = expr.name, expr.args[1]
        if isinstance(divisor, Const) and divisor.value == 0:
            return Text("0")  # never reached
        is_safe = (is_index or isinstance(divisor, Const)) and is_positive(divisor)
        truncates = name.startswith("trunc") or (is_index and interval(expr.args[0], self.ranges)[0] >= 0)
        if self.is_machine and not (is_safe or isinstance(divisor, Const)):
            expr = Op(name, (expr.args[0], Op("nonzero", (divisor,), divisor.dtype)), expr.dtype)
        if not expr.dtype.is_signed or (is_safe and truncates):
            return self._infix(name, expr.args, is_index)
        if self.is_machine and is_safe and isinstance(divisor, Const) and divisor.value.bit_count() == 1:
            symbol, operand = (
                (">>", divisor.value.bit_length() - 1) if name == "floordiv" else ("&", divisor.value - 1)
            )
            return Text(f"{self._print(expr.args[0], is_index).at_least(UNARY)} {symbol} {operand}", BITS)
        if is_safe:
            name = "floor_div" if name == "floordiv" else "floor_mod"
        return self._call(self.helpers.operator(name, expr.dtype), expr.args, is_index)

    def _extremum(self, name: str, candidates: list[Expr], is_index: bool) -> Text:
        """As a balanced tree, because a macro repeats its operands."""
        if len(candidates) == 1:
            return self._print(candidates[0], is_index)
        middle = (len(candidates) + 1) // 2
        halves = (self._extremum(name, half, is_index) for half in (candidates[:middle], candidates[middle:]))
        helper = self.helpers.operator(name, candidates[0].dtype)
        return Text(f"{helper}({', '.join(half.text for half in halves)})")

    def _negated(self, value: Expr, is_index: bool) -> Text:
        text = self._print(value, is_index).at_least(UNARY)
        return Text(f"-({text})" if text.startswith("-") else f"-{text}", UNARY)

    def _infix(self, name: str, args: tuple[Expr, ...], is_index: bool) -> Text:
        symbol, precedence = _INFIX[name]
        left, right = (self._print(arg, is_index) for arg in args)
        # Past C's own rules, these are the parentheses that -Wparentheses asks for.
        least = {BITS: UNARY, COMPARISON: SUM}.get(precedence)
        text = f"{left.at_least(least or precedence)} {symbol} {right.at_least(least or precedence + 1)}"
        return Text(text, precedence)

    def _call(self, function: str, args: tuple[Expr, ...], is_index: bool) -> Text:
        return Text(f"{function}({', '.join(self._print(arg, is_index).text for arg in args)})")


def element_count(array: Array) -> Expr:
    return reduce(Expr.__mul__, (const(1), *array.shape))


def _divides(expr: Expr) -> bool:
    return any(isinstance(n, Op) and n.name in DIVISIONS and n.dtype.is_integer for n in walk(expr))


def _is_truth_value(expr: Expr) -> bool:
    if isinstance(expr, Cast | ir.Opaque) and not expr.dtype.is_float:
        return _is_truth_value(expr.value)
    return expr.dtype is BOOL and not isinstance(expr, Const)


def _needs_no_helper(expr: Op, is_index: bool) -> bool:
    """Whether C's own operator gives the wrapped result."""
    if expr.dtype in (DType.UINT32, DType.UINT64):
        return True
    if expr.dtype is not INDEX or not any(map(_is_long, expr.args)):
        return False
    if is_index:
        return True
    low, high = interval(expr, {Var(name): (-_LARGEST_INDEX, _LARGEST_INDEX) for name in expr.variables})
    return INDEX.lowest <= low and high <= INDEX.highest


def _is_long(expr: Expr) -> bool:
    """False if C may take an int64 expression for an int, as it does a small literal."""
    if isinstance(expr, Select):
        return _is_long(expr.then) or _is_long(expr.otherwise)
    if isinstance(expr, ir.Opaque):
        return _is_long(expr.value)
    if isinstance(expr, Op):
        return any(map(_is_long, expr.args))
    return not isinstance(expr, Const)
