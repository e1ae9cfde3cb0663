"""What a Python expression evaluates to while a kernel is compiled.

Whatever is known already (a number, a module, a tuple) is the Python object itself. Whatever is known only
at the call, be it a scalar or an array, is a `Tensor`.
"""

from __future__ import annotations

import cmath
import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.numpy.elementwise import is_nonzero
from polyopt.frontends.numpy.promotion import (
    PYTHON_INT,
    Kind,
    Kinds,
    check_fits,
    converts_exactly,
    fits,
    is_python_int,
    literal,
    result_type,
    storage_type,
)
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    DIVISIONS,
    SLOW_OPERATIONS,
    TRUE,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Slot,
    cast,
    const,
    fill,
    loads,
    op,
    select,
    walk,
)
from polyopt.model.linear import constant_value
from polyopt.model.program import Array
from polyopt.model.signature import ScalarType

Value = Any
Site = tuple[object, ...]  # a place in the source, with the helper calls that lead there


_MAX_LITERALS = 8
_MAX_CHEAP_OPERATIONS = 8


class FixedList(tuple[Value, ...]):
    """A list that nothing changes, which differs from a tuple only as a subscript."""

    site: Site | None = None  # of the literal, if it is in the kernel


class Container(ABC):
    """A list that has memory."""

    origin: Origin | None = None

    @property
    @abstractmethod
    def length(self) -> Expr: ...

    @abstractmethod
    def item(self, index: Value) -> Value: ...

    @abstractmethod
    def steady(self) -> Container:
        """The same items, with an affine length that holds for as long as none is added or removed."""


class Range(tuple[Value, ...]):
    """The start, stop and step of a range that a variable holds."""


class TupleIterator(tuple[Value, ...]):
    """The items of `enumerate`, `zip` or `reversed` of tuples, which Python gives only once."""


@dataclass(eq=False)
class Origin:
    """The definition of a deferred value: one that has a name but is computed where it is used.

    It is valid while nothing writes the arrays that it `reads`. A constant array has an empty site.
    """

    site: Site
    time: int
    reads: frozenset[str]
    loop_depth: int
    is_cheap: bool
    parts: tuple[Origin, ...] = ()  # the deferred values that it is computed from
    uses: int = 0
    needs_memory: bool = False  # found by this pass
    site_if_costly: Site = ()  # is materialised in place of `site`, if only the cost asks for memory


class Accuracy(enum.IntEnum):
    """How well one expression stands for a scalar whose type depends on the path."""

    EXACT = 0
    SCALED = 1  # it was computed in float32, where some path may compute it in float64
    CLOSE = 2  # a Python number was added in float32, where some path adds it in float64
    WIDENED = 3  # the expression is a float64, and some path has a float32
    ROUNDED = 4  # some path has a value that the expression's type may not hold


Part = tuple[Expr, "Tensor"]  # a condition, and the value where it holds


@dataclass(frozen=True, eq=False)
class Cases:
    """A union-typed `expr`, split into one part for each type. Exactly one part's condition holds.

    The parts are found lazily, since asking a variable for them gives it a tag.
    """

    expr: Expr
    find: Callable[[], Sequence[Part]]
    accuracy: Accuracy
    second_dtype: DType | None = None  # of a choice, `min` or `max`, if its second operand has one type

    @cached_property
    def parts(self) -> Sequence[Part]:
        return self.find()


@dataclass(frozen=True)
class Tensor:
    """`expr` gives each element, with `Slot(n)` for its position along axis n.

    A scalar has several `kinds` if its type depends on the path taken; `expr` has one that serves for
    them all, and `cases` tells them apart.
    """

    expr: Expr
    kinds: Kinds
    shape: tuple[Expr, ...] = ()
    is_view: bool = False  # it is memory: `expr` is a Load, its real or imag, or an affine choice of those
    origin: Origin | None = field(default=None, compare=False)
    cases: Cases | None = field(default=None, compare=False)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_array(self) -> bool:
        return self.is_view or bool(self.shape)

    @property
    def reads(self) -> frozenset[str]:
        return frozenset(load.array for load in loads(self.expr))

    def at(self, indices: Sequence[Expr]) -> Expr:
        return fill(self.expr, tuple(indices))

    def viewed(self, indices: Sequence[Expr], shape: Sequence[Expr]) -> Tensor:
        """The same elements under other axes: `indices` are the old positions in terms of the new."""
        return replace(self, expr=self.at(indices), shape=tuple(shape))

    def read(self) -> Tensor:
        """The values alone, no longer tied to memory or to a name."""
        return Tensor(self.expr, self.kinds, self.shape, cases=self.cases)

    @property
    def is_mixed(self) -> bool:
        return self.cases is not None and self.cases.expr == self.expr

    @property
    def accuracy(self) -> Accuracy:
        return self.cases.accuracy if self.cases and self.is_mixed else Accuracy.EXACT

    @property
    def is_rounded(self) -> bool:
        return self.accuracy is Accuracy.ROUNDED

    def accuracy_in(self, dtype: DType) -> Accuracy:
        if not self.is_exact_in(dtype):
            return Accuracy.ROUNDED
        is_widened = (self.dtype.real, dtype.real) == (DType.FLOAT32, DType.FLOAT64)
        return max(self.accuracy, Accuracy.WIDENED if is_widened else Accuracy.EXACT)

    def parts(self) -> Sequence[Part]:
        return self.cases.parts if self.cases and self.is_mixed else [(TRUE, self.read())]

    def is_exact_in(self, dtype: DType) -> bool:
        """Whether `expr` converts to the type unchanged."""
        if converts_exactly(dtype, self.dtype):
            return True
        if self.dtype.is_complex and not dtype.is_complex:
            return False
        if all(isinstance(kind, int) for kind in self.kinds):
            return all(const(kind, dtype).value == kind for kind in self.kinds)
        return _has_only_constants_of(self.expr, dtype) if dtype.is_inexact else PYTHON_INT not in self.kinds


def _has_only_constants_of(expr: Expr, dtype: DType) -> bool:
    if isinstance(expr, Select):
        return _has_only_constants_of(expr.then, dtype) and _has_only_constants_of(expr.otherwise, dtype)
    return isinstance(expr, Const) and (
        cmath.isnan(expr.value) or const(expr.value, dtype).value == expr.value
    )


def chosen_from(parts: Sequence[Part], value_of: Callable[[Tensor], Expr]) -> Expr:
    """`value_of` the part whose condition holds."""
    expr = value_of(parts[-1][1])
    for condition, part in reversed(parts[:-1]):
        expr = select(condition, value_of(part), expr)
    return expr


Conversion = Callable[[Tensor, DType], Expr]


def from_own_type(convert: Conversion) -> Conversion:
    """Decorates a conversion so that it converts each part of a union, if rounding first would show."""

    @wraps(convert)
    def exactly(value: Tensor, dtype: DType) -> Expr:
        if dtype.is_inexact:
            loses_digits = dtype.real.bits > value.dtype.real.bits or (
                dtype.is_half and dtype is not value.dtype
            )
            shows = value.is_rounded and (value.dtype.is_integer or loses_digits)
        else:
            shows = value.is_rounded or (value.accuracy is Accuracy.CLOSE and dtype.is_integer)
        if not shows:
            return convert(value, dtype)
        return chosen_from(value.parts(), lambda part: convert(part, dtype))

    return exactly


@from_own_type
def widened_to(value: Tensor, dtype: DType) -> Expr:
    """The value in the `storage_type` of its own kinds and some others."""
    return cast(value.expr, dtype)


def axis(number: int) -> Slot:
    return Slot(number, INDEX)


def axes(count: int) -> tuple[Expr, ...]:
    return tuple(map(axis, range(count)))


def typed(expr: Expr, shape: Sequence[Expr] = ()) -> Tensor:
    """A NumPy scalar or array."""
    return Tensor(expr, frozenset({ScalarType(expr.dtype, False)}), tuple(shape))


def python_number(expr: Expr) -> Value:
    """A Python bool, int, float or complex."""
    return expr.value if isinstance(expr, Const) else Tensor(expr, frozenset({ScalarType(expr.dtype, True)}))


def whole(array: Array) -> Tensor:
    return replace(typed(array.at(*axes(array.rank)), array.shape), is_view=True)


def memory(view: Expr) -> list[Load]:
    """The references that a view chooses from."""
    if isinstance(view, Select):
        return memory(view.then) + memory(view.otherwise)
    if isinstance(view, Op):
        return memory(view.args[0])
    assert isinstance(view, Load)
    return [view]


def addressing(view: Tensor) -> list[str]:
    """The arrays that the subscripts of a view read."""
    return [read.array for load in memory(view.expr) for read in loads(*load.indices)]


def is_number(value: Value) -> bool:
    if isinstance(value, int | float | complex | np.bool_ | np.number):
        return True
    return isinstance(value, np.generic) and DType.find(value.dtype) is not None


def is_scalar(value: Value) -> bool:
    return is_number(value) or (isinstance(value, Tensor) and not value.is_array)


def is_array(value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_array


def describe(value: Value) -> str:
    if isinstance(value, Tensor):
        return f"{'an array of' if value.is_array else 'a value of type'} {value.dtype}"
    description = vars(type(value)).get("description", f"a value of type {type(value).__name__}")
    if isinstance(value, FixedList | Container):
        return getattr(value, "description", "a list")
    return "None" if value is None else str(description)


def tensor(value: Value) -> Tensor:
    """Any number, array or nested tuple of them as a Tensor."""
    if isinstance(value, Tensor):
        return value
    if is_number(value) and not (isinstance(value, int) and value.bit_length() >= 1000):
        expr, kind = literal(value)
        return Tensor(expr, frozenset({kind}))
    if isinstance(value, tuple):
        return stacked([tensor(item) for item in value]) if value else typed(tensor(0.0).expr, (const(0),))
    raise SourceError(f"expected a number or an array, not {describe(value)}")


def stacked(items: Sequence[Tensor]) -> Tensor:
    """The items along a new first axis, as a tree of choices."""
    if any(item.shape != items[0].shape for item in items):
        raise SourceError("the items of this sequence differ in shape")
    dtype = result_type(item.dtype for item in items)
    inner = axes(items[0].rank + 1)[1:]
    table = lookup_table(axis(0), [cast(item.at(inner), dtype) for item in items])
    return typed(table, (const(len(items)), *items[0].shape))


def lookup_table(index: Expr, entries: Sequence[Expr], first: int = 0) -> Expr:
    """`entries[index - first]`, by bisection."""
    if len(set(entries)) == 1:
        return entries[0]
    half = len(entries) // 2
    lower, upper = (
        lookup_table(index, entries[:half], first),
        lookup_table(index, entries[half:], first + half),
    )
    return select(op("lt", index, const(first + half)), lower, upper)


def by_type(kinds: Kinds) -> dict[DType, Kinds]:
    """The kinds, grouped by the type that each has on its own. Python's integers are one group."""
    groups: dict[DType, Kinds] = {}
    integers = frozenset(filter(is_python_int, kinds))
    of_integers = storage_type(integers)
    for kind in kinds:
        dtype = of_integers if isinstance(kind, int) or kind == PYTHON_INT else kind.dtype
        groups[dtype] = groups.get(dtype, frozenset()) | {kind}
    return {dtype: groups[dtype] for dtype in DType if dtype in groups}


def joined_kinds(*groups: Iterable[Kind]) -> Kinds:
    """The union, kept small so that inferring the types round a loop comes to an end."""
    kinds = frozenset().union(*groups)
    literals = {kind for kind in kinds if isinstance(kind, int) and fits(kind, INDEX)}
    if PYTHON_INT in kinds or len(literals) > _MAX_LITERALS:
        return (kinds - literals) | {PYTHON_INT}
    return kinds


@from_own_type
def converted(value: Tensor, dtype: DType) -> Expr:
    """The value in another type. As in NumPy, a Python integer that is written out must fit."""
    (kind, *others) = value.kinds
    if isinstance(kind, int) and not others and isinstance(value.expr, Const):
        check_fits(kind, dtype)
        return const(kind, dtype)
    return is_nonzero(value.expr) if dtype is BOOL else cast(value.expr, dtype)


def known_integer(value: Value, what: str) -> int:
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Tensor) and value.dtype.is_integer and not value.is_array:
        number = constant_value(cast(value.expr, INDEX))
        if number is not None:
            return number
    raise SourceError(f"{what} must be a constant integer")


def _operations(expr: Expr) -> list[Op]:
    """Those that compute a value, as opposed to a subscript."""
    addressing = set(walk(*(index for load in loads(expr) for index in load.indices)))
    return [node for node in walk(expr) if isinstance(node, Op) and node not in addressing]


def is_slow(expr: Expr) -> bool:
    """Whether it has an operation that takes far longer than a load."""
    return any(node.name in SLOW_OPERATIONS for node in _operations(expr))


def is_cheap(expr: Expr) -> bool:
    """Whether computing it again costs less than keeping it."""
    operations = _operations(expr)
    if any(map(_is_worth_a_table, operations)):
        return False
    return not loads(expr) or (not is_slow(expr) and len(operations) <= _MAX_CHEAP_OPERATIONS)


def _is_worth_a_table(node: Op) -> bool:
    """A function of the position, as in `np.sin(np.arange(n))`, or an array's quotient by a variable."""
    is_function = node.name in SLOW_OPERATIONS and node.name != "div" and node.dtype.is_inexact
    is_quotient = node.name in DIVISIONS and not isinstance(node.args[1], Const) and bool(loads(node))
    return (is_function or is_quotient) and any(isinstance(part, Slot) for part in walk(node))
