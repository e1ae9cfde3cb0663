"""Expressions as Python text with the model's arithmetic, and no more casts or parentheses than that needs.

NumPy's scalars have the model's arithmetic. A Python number beside one takes on its type, so most operators
need only one operand that is surely NumPy's. Python's own floats and small ints often need none.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from polyopt.codegen.python.names import Names
from polyopt.model.definitions import expand
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Cast,
    Checked,
    Const,
    Expr,
    Guarded,
    Load,
    Op,
    Proven,
    Raising,
    Rounding,
    Select,
    Var,
    cast,
    loads,
    op,
    parts,
)
from polyopt.model.operators import OPERATORS
from polyopt.model.program import Array, Role

Level = enum.IntEnum(
    "Level", "CONDITIONAL OR AND NOT COMPARISON BIT_OR BIT_XOR BIT_AND SHIFT SUM PRODUCT UNARY POWER ATOM"
)

INFIX = {
    "add": ("+", Level.SUM),
    "sub": ("-", Level.SUM),
    "mul": ("*", Level.PRODUCT),
    "div": ("/", Level.PRODUCT),
    "floordiv": ("//", Level.PRODUCT),
    "mod": ("%", Level.PRODUCT),
    "pow": ("**", Level.POWER),
    "and": ("&", Level.BIT_AND),
    "or": ("|", Level.BIT_OR),
    "xor": ("^", Level.BIT_XOR),
    "shl": ("<<", Level.SHIFT),
    "shr": (">>", Level.SHIFT),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
# Operators with C's meaning, which no Python library has. `names` defines these functions.
_HELPERS = {"truncdiv": "c_divide", "round": "c_round", "fma": "fma", "tgamma": "tgamma", "lgamma": "lgamma"}
_HELPERS |= {name: name for name in ("advance", "splitmix", "mulhi")}
_EXCEPTIONS = {
    "assertion": "AssertionError",
    "subscript": "IndexError",
    "overflow": "OverflowError",
    "memory": "MemoryError",
    "unassigned": "UnboundLocalError",
    **dict.fromkeys(("division", "pole"), "ZeroDivisionError"),
    **dict.fromkeys(("value", "power", ""), "ValueError"),
}
_ROUNDED_ONCE = ("add", "sub", "mul", "div", "sqrt")
PYTHON_TYPES = (BOOL, INDEX, DType.FLOAT64)  # those that Python has too

# Python's ints do not wrap round, so they serve only while they stay small. These are taken for bounds.
_INDEX_MAGNITUDE = 2**28
_COUNTER_MAGNITUDE = 2**62
_INT64_LIMIT = 2**63


@dataclass(frozen=True)
class Text:
    """Python source for a value of type `dtype`.

    Unless `typed`, it may give a Python number that stands for the value, an int within `magnitude`.
    """

    source: str
    level: Level
    dtype: DType
    typed: bool
    magnitude: float = 0

    def within(self, level: int) -> str:
        return self.source if self.level >= level else f"({self.source})"


def is_variable(array: Array) -> bool:
    """Whether it prints as a plain variable. An argument with no dimensions is still the caller's array."""
    return not array.rank and array.role is not Role.ARGUMENT


def expression_text(expr: Expr) -> str:
    """An expression as messages show it: in Python's notation, without the checks on its subscripts."""
    return Printer(Names(), None).text(expr).source


class Printer:
    """`arrays` is None for text that is only to be read."""

    def __init__(self, names: Names, arrays: Mapping[str, Array] | None) -> None:
        self._names = names
        self._arrays = arrays
        self.shows_checks = False  # also those of affine subscripts that NumPy would make by itself

    def __call__(self, expr: Expr) -> str:
        return self.text(expr).source

    def text(self, expr: Expr) -> Text:
        match expr:
            case Const():
                return self._constant(expr)
            case Var(name):
                return Text(self._names.user(name), Level.ATOM, INDEX, False, _INDEX_MAGNITUDE)
            case Load():
                return self._load(expr)
            case Op():
                return self._operation(expr)
            case Cast(value, dtype, wraps=True):
                return _call(self.type_name(dtype), [self.typed(self.text(value))], dtype)
            case Rounding() if on_halves := _on_halves(expr):
                return self._operation(on_halves)
            case Cast():
                return self._cast(self.text(expr.value), expr.dtype)
            case Select():
                return self._select(expr)
            case Checked():
                return self._checked(expr)
            case Guarded():
                return self._guarded(expr)
            case Raising():
                return self._raising(expr)
        raise AssertionError(f"not plain IR: {expr}")

    def type_name(self, dtype: DType) -> str:
        return f"{self._names.ours('ml_dtypes' if dtype is DType.BFLOAT16 else 'np')}.{dtype}"

    def typed(self, value: Text) -> Text:
        """The value as a NumPy scalar for certain."""
        return value if value.typed else _call(self.type_name(value.dtype), [value], value.dtype)

    def operands(self, expr: Op) -> list[Text]:
        """The operands, such that Python's operator or NumPy's function on them does what `expr` does."""
        texts = [self.text(arg) for arg in expr.args]
        if not any(text.typed for text in texts) and not _python_agrees(expr, texts):
            texts[0] = self.typed(texts[0])
        if len(texts) == 2 and (expr.name in INFIX or expr.name in COMPARISONS):
            for this, other in (1, 0), (0, 1):
                arg = expr.args[this]
                if isinstance(arg, Cast) and _promotes(arg.value.dtype, texts[other], expr.name):
                    inner = self.text(arg.value)
                    if arg.value.dtype in PYTHON_TYPES or inner.typed:
                        texts[this] = replace(inner, dtype=arg.dtype, typed=False)
                        if texts[other].typed or _python_agrees(expr, texts):
                            break
                        texts[this] = self.text(arg)
        return texts

    def _constant(self, constant: Const) -> Text:
        value, dtype = constant.value, constant.dtype
        source = repr(value)
        if dtype.is_complex:
            real, imag = map(self.text, parts(constant))
            is_literal = real.source == "0.0" and imag.source[0].isdigit()
            source = (
                f"{imag.source}j"
                if is_literal
                else f"{self._names.ours('complex')}({real.source}, {imag.source})"
            )
        if dtype.is_float and not math.isfinite(value):
            source = f"{'-' * (value < 0)}{self._names.ours('np')}.{abs(value)}"
        elif dtype.is_float and dtype.numpy.type(short := float(str(dtype.numpy.type(value)))) == value:
            source = repr(short)
        level = Level.UNARY if source.startswith("-") else Level.ATOM
        return Text(source, level, dtype, False, abs(value) if dtype.is_integer else 0)

    def _load(self, load: Load) -> Text:
        name = self._names.user(load.array)
        array = None if self._arrays is None else self._arrays[load.array]
        if not load.indices and (array is None or is_variable(array)):
            typed = array is None or holds_numpy_scalar(array)
            return Text(name, Level.ATOM, load.dtype, typed, _COUNTER_MAGNITUDE)
        subscripts = [self._subscript(index, array, axis) for axis, index in enumerate(load.indices)]
        return Text(f"{name}[{', '.join(subscripts) or '()'}]", Level.ATOM, load.dtype, True)

    def _subscript(self, index: Expr, array: Array | None, axis: int) -> str:
        is_shown = self.shows_checks and not loads(index)
        if (
            isinstance(index, Checked)
            and index.wraps
            and array
            and index.extent == array.shape[axis]
            and not is_shown
        ):
            return self(index.index)  # NumPy makes the same check
        return self(index)

    def _checked(self, checked: Checked) -> Text:
        if self._arrays is None or isinstance(checked, Proven):
            return self.text(checked.index)
        wraps = ", wraps=True" * checked.wraps
        source = f"{self._names.ours('checked')}({self(checked.index)}, {self(checked.extent)}{wraps})"
        return Text(source, Level.ATOM, INDEX, False, _INDEX_MAGNITUDE)

    def _guarded(self, expr: Guarded) -> Text:
        value = self.text(expr.value)
        if self._arrays is None:
            return value
        kind = expr.failure.kind
        error = self._names.ours(_EXCEPTIONS[kind]) if kind in _EXCEPTIONS else self._names.imported(kind)
        failure = f"{self._names.ours('fail')}({error})"
        source = f"{value.within(Level.OR)} if {self.text(expr.holds).within(Level.OR)} else {failure}"
        return replace(value, source=source, level=Level.CONDITIONAL)

    def _raising(self, expr: Raising) -> Text:
        """Python's own operator on Python's own numbers. NumPy refuses a Python int that does not fit."""
        if self._arrays is None:
            return self.text(expr.plain)
        exact = self._on_python_numbers(expr)
        if expr.dtype.is_float:
            return exact
        fitted = _call(self.type_name(expr.dtype), [exact], expr.dtype)
        if expr.may_wrap == FALSE:
            return fitted
        source = f"{self._names.ours('low_bits')}({exact.source}, {self(expr.may_wrap)})"
        return replace(fitted, source=source)

    def _on_python_numbers(self, expr: Raising) -> Text:
        name, dtype = expr.name, expr.dtype
        if name not in (*INFIX, "cast") and dtype.is_float:
            function = f"{self._names.ours('math')}.{OPERATORS[name].math or name}"
            return replace(_call(function, list(map(self.text, expr.args)), dtype), typed=False)
        args = [self._python_number(arg, "float" if dtype.is_float else "int") for arg in expr.args]
        if name == "cast":
            return args[0]
        if name == "pow" and dtype.is_float:
            return replace(_call(f"{self._names.ours('math')}.pow", args, dtype), typed=False)
        if name in INFIX:
            return Text(*_infix(name, args), dtype, False)
        if name == "neg":
            return Text(f"-{args[0].within(Level.POWER)}", Level.UNARY, dtype, False)
        return replace(_call(self._names.ours("abs"), args, dtype), typed=False)

    def _python_number(self, expr: Expr, kind: str) -> Text:
        text = self.text(expr)
        if isinstance(expr, Const | Var) and expr.dtype.is_float == (kind == "float"):
            return text
        return _call(self._names.ours(kind), [text], expr.dtype)

    def _select(self, select: Select) -> Text:
        if select.dtype is BOOL and select.otherwise == FALSE:
            return self._logic(Op("and", (select.condition, select.then), BOOL))
        if select.dtype is BOOL and select.then == TRUE:
            return self._logic(Op("or", (select.condition, select.otherwise), BOOL))
        condition, then, otherwise = map(self.text, select.children)
        source = f"{then.within(Level.OR)} if {condition.within(Level.OR)} else {otherwise.source}"
        return _either(source, Level.CONDITIONAL, [then, otherwise])

    def _cast(self, value: Text, dtype: DType) -> Text:
        if dtype is BOOL:
            exact = value if value.dtype in PYTHON_TYPES else self.typed(value)
            return Text(f"{exact.within(Level.BIT_OR)} != 0", Level.COMPARISON, BOOL, False)
        if value.dtype.is_inexact and value.dtype not in PYTHON_TYPES:
            value = self.typed(value)
        if value.dtype.is_float and dtype.is_integer:
            source = f"{self._names.ours('saturate')}({value.source}, {self.type_name(dtype)})"
            return Text(source, Level.ATOM, dtype, True)
        if value.dtype.is_integer and dtype.is_integer:
            # NumPy wraps its own integers round, but refuses a Python int that does not fit.
            fits = value.dtype is INDEX and dtype.is_signed and value.magnitude <= dtype.highest
            if not (fits or np.can_cast(value.dtype.numpy, dtype.numpy)):
                value = self.typed(value)
        return _call(self.type_name(dtype), [value], dtype)

    def _operation(self, expr: Op) -> Text:
        name = expr.name
        if expr.args[0].dtype is BOOL and name in ("and", "or", "xor", "invert"):
            return self._logic(expr)
        if name in ("real", "imag"):
            number = self.typed(self.text(expr.args[0]))
            return Text(f"{number.within(Level.ATOM)}.{name}", Level.ATOM, expr.dtype, True)
        if name in ("complex", "python_div"):
            return self._python_complex(expr)
        args = self.operands(expr)
        typed = any(arg.typed for arg in args)
        magnitude = 0 if typed or expr.dtype is not INDEX else _magnitude(name, args)
        if name in INFIX:
            return Text(*_infix(name, args), expr.dtype, typed, magnitude)
        if name in COMPARISONS:
            return _comparison(_COMPARISONS[name], *args)
        if name in ("neg", "invert"):
            source = ("-" if name == "neg" else "~") + args[0].within(Level.POWER)
            return Text(source, Level.UNARY, expr.dtype, typed, magnitude)
        if name == "abs":
            return _either(f"{self._names.ours('abs')}({args[0].source})", Level.ATOM, args)
        if name in ("min", "max") or (name in ("minimum", "maximum") and expr.dtype.is_integer):
            return self._extremum(expr, *args)
        return self._function(expr, args)

    def _python_complex(self, expr: Op) -> Text:
        make, args = self._names.ours("complex"), list(map(self.text, expr.args))
        if expr.name == "complex":
            return replace(_call(make, args, expr.dtype), typed=False)
        return Text(*_infix("div", [_call(make, [arg], expr.dtype) for arg in args]), expr.dtype, False)

    def _function(self, expr: Op, args: list[Text]) -> Text:
        """A call by the operator's spelling in NumPy, else its definition, else its spelling elsewhere."""
        row = OPERATORS[expr.name]
        if expr.name == "bit_length":
            return Text(
                f"{self._names.ours('int')}({args[0].source}).bit_length()", Level.ATOM, INDEX, False, 63
            )
        if expr.name == "advance":
            args = self._steps(expr)
        if expr.name in _HELPERS:
            return _call(self._names.ours(_HELPERS[expr.name]), args, expr.dtype)
        if row.numpy:
            return _call(f"{self._names.ours('np')}.{row.numpy[0]}", args, expr.dtype)
        if self._arrays is None or "/" in expr.name:
            return _call(expr.name.partition("/")[0], args, expr.dtype)
        if row.definition:
            return self.text(expand(expr))
        module, function = ("math", row.math) if row.math else ("special", row.scipy)
        call = _call(f"{self._names.ours(module)}.{function}", list(map(self.typed, args)), expr.dtype)
        return self.typed(replace(call, typed=False))

    def _steps(self, state: Expr) -> list[Text]:
        """A chain of `advance`s is one call: the first state, and then each count with its step."""
        if not (isinstance(state, Op) and state.name == "advance"):
            text = self.text(state)
            return [replace(text, source=hex(state.value)) if isinstance(state, Const) else text]
        first, count, step = state.args
        count = count.value if isinstance(count, Cast) else count
        return [*self._steps(first), self.text(count), *self._steps(step)]

    def _extremum(self, expr: Op, first: Text, second: Text) -> Text:
        opening = f"{self._names.ours(expr.name[:3])}("
        is_chain = isinstance(expr.args[0], Op) and expr.args[0].name == expr.name
        start = first.source[:-1] if is_chain and first.source.startswith(opening) else opening + first.source
        return _either(f"{start}, {second.source})", Level.ATOM, [first, second])

    def _logic(self, expr: Op) -> Text:
        match expr:
            case Op("invert", (Op(name, pair),)) if name in _OPPOSITES and pair[0].dtype.is_integer:
                return self.text(Op(_OPPOSITES[name], pair, BOOL))
        args = [self.text(arg) for arg in expr.args]
        if expr.name == "xor":
            return _comparison("!=", *args)
        if expr.name == "invert":
            return Text(f"not {args[0].within(Level.BIT_OR)}", Level.NOT, BOOL, False)
        level = Level.AND if expr.name == "and" else Level.OR
        sides = (arg.source if arg.level is level else arg.within(Level.NOT) for arg in args)
        return Text(f" {expr.name} ".join(sides), level, BOOL, False)


def _on_halves(rounded: Rounding) -> Op | None:
    """`op` writes out the rounding of arithmetic on halves, which NumPy's operators make by themselves."""
    wide, half = rounded.value, rounded.dtype
    if not (type(wide) is Op and wide.name in _ROUNDED_ONCE):
        return None
    args = tuple(arg.value if isinstance(arg, Cast) else cast(arg, half) for arg in wide.args)
    is_same = all(arg.dtype is half for arg in args) and op(wide.name, *args) == rounded
    return Op(wide.name, args, half) if is_same else None


def holds_numpy_scalar(variable: Array) -> bool:
    """Whether a plain variable is kept as a NumPy scalar, and never as a Python number."""
    if variable.role is Role.SCALAR:
        return variable.dtype not in (BOOL, DType.FLOAT64)
    return variable.role is Role.OUTPUT or variable.dtype not in PYTHON_TYPES


def may_be_counter(value: Text) -> bool:
    """Whether an int64 variable may hold the value as a Python int."""
    return value.magnitude < 2**60 or _COUNTER_MAGNITUDE <= value.magnitude < 1.5 * _COUNTER_MAGNITUDE


def _call(function: str, args: list[Text], dtype: DType) -> Text:
    return Text(f"{function}({', '.join(arg.source for arg in args)})", Level.ATOM, dtype, True)


def _infix(name: str, args: list[Text]) -> tuple[str, Level]:
    symbol, level = INFIX[name]
    left, right = (Level.ATOM, Level.UNARY) if name == "pow" else (level, level + 1)
    if level <= Level.SHIFT:  # few readers know how these bind
        left, right = left if args[0].level is level else Level.UNARY, Level.UNARY
    return f"{args[0].within(left)} {symbol} {args[1].within(right)}", level


def _comparison(symbol: str, left: Text, right: Text) -> Text:
    source = f"{left.within(Level.SHIFT)} {symbol} {right.within(Level.SHIFT)}"
    return Text(source, Level.COMPARISON, BOOL, False)


def _either(source: str, level: Level, choices: list[Text]) -> Text:
    magnitude = max((choice.magnitude for choice in choices if not choice.typed), default=0)
    return Text(source, level, choices[0].dtype, all(choice.typed for choice in choices), magnitude)


def _magnitude(name: str, args: list[Text]) -> float:
    """A bound on the result of an operator on Python ints."""
    left, right = args[0].magnitude, args[-1].magnitude
    match name:
        case "add" | "sub" | "and" | "or" | "xor":
            return left + right
        case "mul":
            return left * right
        case "mod":
            return right
        case "shl":
            return left * math.pow(2, min(right, 64))
        case "pow":
            return math.inf if right > 2 else math.pow(max(left, 1), right)
    return max(left, right) + 1


def _python_agrees(expr: Op, args: list[Text]) -> bool:
    """Whether the operator does the same on Python's numbers as on NumPy's."""
    dtype, last = args[0].dtype, expr.args[-1]
    if dtype not in PYTHON_TYPES or expr.name in _HELPERS.keys() - {"truncdiv"}:
        return False
    if dtype is BOOL:
        return expr.name in COMPARISONS
    if dtype is INDEX:
        if expr.name in ("shl", "shr", "pow") and not (isinstance(last, Const) and last.value >= 0):
            return False
        return _magnitude(expr.name, args) < _INT64_LIMIT
    if expr.name in ("div", "floordiv", "mod"):
        return isinstance(last, Const) and last.value != 0
    return expr.name != "pow"


def _promotes(source: DType, other: Text, operator: str) -> bool:
    """Whether a value of type `source` is converted to the type of `other` just by meeting it."""
    if not other.typed:
        return source is INDEX and other.dtype is DType.FLOAT64 and operator in INFIX
    return bool(np.promote_types(source.numpy, other.dtype.numpy) == other.dtype.numpy)
