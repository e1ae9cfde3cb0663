"""The expression tree: one immutable, fully typed tree for values, subscripts and loop bounds.

Front ends resolve their language's promotion rules into explicit `Cast`s and pick the operator with their
language's meaning, so nothing after them knows which language a program came from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from polyopt.errors import Location, SourceError
from polyopt.model import operators
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.operators import Group, names_in

# For code that treats a whole group alike. Operators that have a definition are in none of these sets.
DIVISIONS, EXTREMA, BITWISE = names_in(Group.DIVISION), names_in(Group.EXTREMUM), names_in(Group.BITWISE)
COMPARISONS, PREDICATES = names_in(Group.COMPARISON), names_in(Group.COMPARISON, Group.FLOAT_TEST)
MATH, OPERATORS = names_in(Group.FUNCTION), names_in(*Group)

SLOW_OPERATIONS = frozenset(name for name, row in operators.OPERATORS.items() if row.cost >= operators.SLOW)


class Expr:
    """A node of the tree. Nodes compare and hash by structure.

    `+`, `-`, `*`, `//` and `%` build nodes from operands of one type, folding the trivial integer cases.
    """

    dtype: DType
    _hash: int | None = None

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return self

    def _key(self) -> tuple[object, ...]:
        """What identifies the node, children included."""
        raise NotImplementedError

    def __hash__(self) -> int:
        # Most new nodes are hashed at once, and before Python 3.12 a `cached_property` takes a lock.
        value = self._hash
        if value is None:
            value = self.__dict__["_hash"] = hash((type(self).__name__, self._key()))
        return value

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Expr) or type(other) is not type(self):
            return False
        return (self._hash or hash(self)) == (other._hash or hash(other)) and self._key() == other._key()

    def __getstate__(self) -> dict[str, Any]:
        # String hashes differ between processes.
        return {name: value for name, value in vars(self).items() if name != "_hash"}

    @cached_property
    def variables(self) -> frozenset[str]:
        """The loop variables and sizes that the value depends on."""
        return frozenset().union(*(child.variables for child in self.children))

    @cached_property
    def lanes(self) -> int:
        """1, except in vector code, where scalar operands are broadcast implicitly."""
        return max((child.lanes for child in self.children), default=1)

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    @cached_property
    def size(self) -> int:
        """The number of nodes, counting a shared one each time it is used."""
        return 1 + sum(child.size for child in self.children)

    def __add__(self, other: Expr | int) -> Expr:
        return _arithmetic("add", self, other)

    def __sub__(self, other: Expr | int) -> Expr:
        return _arithmetic("sub", self, other)

    def __mul__(self, other: Expr | int) -> Expr:
        return _arithmetic("mul", self, other)

    def __floordiv__(self, other: Expr | int) -> Expr:
        return _arithmetic("floordiv", self, other)

    def __mod__(self, other: Expr | int) -> Expr:
        return _arithmetic("mod", self, other)

    def __neg__(self) -> Expr:
        if isinstance(self, Const) and self.dtype.is_integer:
            return const(-self.value, self.dtype)
        return op("neg", self)


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A literal. Make one with `const`, which rounds or wraps the value to its type."""

    value: Any
    dtype: DType

    def _key(self) -> tuple[object, ...]:
        return repr(self.value), self.dtype  # repr tells 0.0 from -0.0 and makes NaN equal to itself


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A loop variable or a size: the integers that isl reasons about."""

    name: str
    dtype = INDEX

    def _key(self) -> tuple[object, ...]:
        return (self.name,)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset({self.name})


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An array element, also as the target of an assignment. A scalar is an array with no subscripts."""

    array: str
    indices: tuple[Expr, ...]
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def with_children(self, children: tuple[Expr, ...]) -> Load:
        return Load(self.array, children, self.dtype)

    def _key(self) -> tuple[object, ...]:
        return self.array, self.indices, self.dtype


@dataclass(frozen=True, eq=False)
class Op(Expr):
    """A row of the table of operators, applied. Make one with `op`."""

    name: str
    args: tuple[Expr, ...]
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Op(self.name, children, self.dtype)

    def _key(self) -> tuple[object, ...]:
        return self.name, self.args


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """A conversion. Integers wrap; floats truncate towards zero and saturate, and NaN gives 0.

    A complex number converts only to the other complex type: `cast` takes its real part for any other.
    With `wraps`, a float becomes an integer as it does in NumPy on x86-64: see `conversion_type`.
    """

    value: Expr
    dtype: DType
    wraps: bool = False

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Cast(children[0], self.dtype, self.wraps)

    def _key(self) -> tuple[object, ...]:
        return self.value, self.dtype, self.wraps

    @property
    def conversion_type(self) -> DType:
        """A float that `wraps` is truncated to this type, or gives its lowest value, and is then narrowed."""
        return DType.INT32 if self.dtype.highest <= DType.INT32.highest else DType.INT64


class Rounding(Cast):
    """Ends an operation on halves, which is done in float32. The source has no conversion here."""

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Rounding(children[0], self.dtype)


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """`then if condition else otherwise`. The side that is not chosen never faults."""

    condition: Expr
    then: Expr
    otherwise: Expr

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.then.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.condition, self.then, self.otherwise

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Select(*children)

    def _key(self) -> tuple[object, ...]:
        return self.children


@dataclass(frozen=True, eq=False)
class Checked(Expr):
    """A subscript of `array` that is tested as it is used: outside [0, extent) it stops the kernel.

    With `wraps`, a negative index first has the extent added, as in Python.
    """

    index: Expr
    extent: Expr
    wraps: bool
    array: str
    location: Location | None = field(default=None, repr=False)
    dtype = INDEX

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.index, self.extent

    @property
    def position(self) -> Expr:
        """What a dependence test may take the subscript to be."""
        return self.index

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return type(self)(children[0], children[1], self.wraps, self.array, self.location)

    def _key(self) -> tuple[object, ...]:
        return self.index, self.extent, self.wraps, self.array


class Proven(Checked):
    """A subscript that is not affine, but that the conditions of the call keep in range. It is not tested."""


class Unfollowed(Proven):
    """One that proofs do not look into, since they need not know where on its axis it is."""


@dataclass(frozen=True)
class Failure:
    """Why a kernel stops. `kind` names the exception: see `runtime.call.faults.ERRORS`."""

    kind: str
    message: str
    location: Location | None = None


@dataclass(frozen=True, eq=False)
class Guarded(Expr):
    """`value`, if `holds` is true. Otherwise it stops the kernel. Make one with `guarded`."""

    holds: Expr
    value: Expr
    failure: Failure

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.value.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.holds, self.value

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return guarded(children[1], children[0], self.failure)

    def _key(self) -> tuple[object, ...]:
        return self.holds, self.value, self.failure.kind, self.failure.message


@dataclass(frozen=True, eq=False)
class Raising(Expr):
    """An operator, or "cast", as Python has it for its own numbers: where Python raises, the kernel stops.

    So it does where an integer result needs more than 64 bits, unless `may_wrap` holds because only the low
    bits will be used. `model.faults` has the conditions.
    """

    name: str
    args: tuple[Expr, ...]
    dtype: DType
    may_wrap: Expr = field(default=Const(False, BOOL))
    location: Location | None = field(default=None, repr=False)

    @cached_property
    def plain(self) -> Expr:
        """The same operation without the tests."""
        return Cast(self.args[0], self.dtype) if self.name == "cast" else Op(self.name, self.args, self.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return *self.args, self.may_wrap

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Raising(self.name, children[:-1], self.dtype, children[-1], self.location)

    def _key(self) -> tuple[object, ...]:
        return self.name, self.args, self.dtype, self.may_wrap


@dataclass(frozen=True, eq=False)
class Slot(Expr):
    """The hole number `position` in an expression that serves as a function. See `fill`."""

    position: int
    dtype: DType

    def _key(self) -> tuple[object, ...]:
        return self.position, self.dtype


def const(value: Any, dtype: DType = INDEX) -> Const:
    if dtype.is_integer:
        return Const((int(value) - dtype.lowest) % (1 << dtype.bits) + dtype.lowest, dtype)
    with np.errstate(over="ignore"):
        return Const(dtype.numpy.type(value).item(), dtype)


ZERO, ONE = const(0), const(1)
TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def op(name: str, *args: Expr) -> Expr:
    row = operators.OPERATORS[name]
    assert len(args) == row.arity and all(arg.dtype is args[0].dtype for arg in args), (name, args)
    if args[0].dtype.is_complex and name not in operators.ON_COMPLEX:
        has_order = row.group in (Group.COMPARISON, Group.EXTREMUM)
        why = "have no order" if has_order else f"have no {(*row.numpy, name)[0]}"
        raise SourceError(f"complex numbers {why}: use abs(z), z.real or z.imag")
    if args[0].dtype.is_half and row.rounds:
        # With the rounding written out, no rule of algebra takes these for floats that may be regrouped.
        wide = op(name, *(cast(arg, DType.FLOAT32) for arg in args))
        return wide if wide.dtype.is_complex else Rounding(wide, args[0].dtype)
    return Op(name, args, row.result_type(args[0].dtype))


def parts(number: Expr) -> tuple[Expr, Expr]:
    """The real and the imaginary part of a complex number."""
    dtype = number.dtype.real
    match number:
        case Const(value):
            return const(value.real, dtype), const(value.imag, dtype)
        case Op("complex", (real, imag)):
            return real, imag
        case Cast(value) if not value.dtype.is_complex:
            return cast(value, dtype), const(0, dtype)
    return op("real", number), op("imag", number)


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype is dtype:
        return value
    if value.dtype.is_complex and not dtype.is_complex:
        real, imag = parts(value)
        return any_of(cast(real, BOOL), cast(imag, BOOL)) if dtype is BOOL else cast(real, dtype)
    if isinstance(value, Const) and not (value.dtype.is_float and dtype.is_integer):
        return const(value.value, dtype)
    if value.dtype.is_half and dtype.is_complex:
        return Cast(Cast(value, DType.FLOAT32), dtype)
    return Cast(value, dtype)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    assert condition.dtype is BOOL and then.dtype is otherwise.dtype, (condition, then, otherwise)
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return Select(condition, then, otherwise)


def guarded(value: Expr, holds: Expr, failure: Failure) -> Expr:
    return value if holds == TRUE else Guarded(holds, value, failure)


def negative_zero(dtype: DType) -> Const:
    """What leaves every number of the type as it is, when added."""
    return const(complex(-0.0, -0.0) if dtype.is_complex else -0.0, dtype)


def all_of(*conditions: Expr) -> Expr:
    return _connect("and", conditions, neutral=TRUE, decisive=FALSE)


def any_of(*conditions: Expr) -> Expr:
    return _connect("or", conditions, neutral=FALSE, decisive=TRUE)


def _connect(name: str, conditions: tuple[Expr, ...], neutral: Expr, decisive: Expr) -> Expr:
    if decisive in conditions:
        return decisive
    result = neutral
    for condition in dict.fromkeys(conditions):
        if condition != neutral:
            result = condition if result is neutral else op(name, result, condition)
    return result


def negation(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return const(not condition.value, BOOL)
    if isinstance(condition, Op) and condition.name == "invert":
        return condition.args[0]
    return op("invert", condition)


def operands(expr: Expr, name: str) -> list[Expr]:
    """The leaves of a chain of one operator: the terms of an `and`, say, or the candidates of a `min`."""
    if isinstance(expr, Op) and expr.name == name:
        return [leaf for arg in expr.args for leaf in operands(arg, name)]
    return [expr]


def _arithmetic(name: str, left: Expr, right: Expr | int) -> Expr:
    if not isinstance(right, Expr):
        right = const(right, left.dtype)
    if left.dtype.is_integer:
        if isinstance(left, Const) and isinstance(right, Const) and (right.value or name not in DIVISIONS):
            return const(getattr(left.value, f"__{name}__")(right.value), left.dtype)
        neutral = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(name)
        if isinstance(right, Const) and right.value == neutral:
            return left
        if isinstance(left, Const) and left.value == neutral and name in ("add", "mul"):
            return right
    return op(name, left, right)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct node once, parents first and left to right."""
    seen: set[Expr] = set()
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            stack.extend(reversed(node.children))


def loads(*roots: Expr) -> list[Load]:
    return [node for node in walk(*roots) if isinstance(node, Load)]


def precondition(node: Expr) -> Expr:
    """The condition without which an operator on integers stops the kernel. TRUE for any other node."""
    if not (isinstance(node, Op) and node.dtype.is_integer and node.name in operators.OPERATORS):
        return TRUE
    needs, last = operators.OPERATORS[node.name].precondition, node.args[-1]
    if needs is None or (needs.comparison == "ge" and not last.dtype.is_signed):
        return TRUE
    if isinstance(last, Const):
        return const(getattr(last.value, f"__{needs.comparison}__")(0), BOOL)
    return op(needs.comparison, last, const(0, last.dtype))


def is_draw(node: Expr) -> bool:
    """Whether it makes random bits."""
    return isinstance(node, Op) and node.name == "splitmix"


def may_fault(*roots: Expr) -> bool:
    """Whether, for some data, evaluating these would stop the kernel."""
    return any(isinstance(n, Checked | Guarded | Raising) or precondition(n) != TRUE for n in walk(*roots))


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, children first."""
    return _rewritten(expr, rule, {})


def replace_nodes(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replace whole subtrees, all at once. Replacements are not searched again."""
    return _rewritten(expr, lambda node: node, dict(replacements))


def _rewritten(node: Expr, rule: Callable[[Expr], Expr], done: dict[Expr, Expr]) -> Expr:
    # This is not a closure: one that calls itself leaves `done` to the cycle collector.
    result = done.get(node)
    if result is None:
        old = node.children
        new = tuple(map(_rewritten, old, repeat(rule), repeat(done))) if old else old
        result = done[node] = rule(node if new == old else node.with_children(new))
    return result


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """Replace variables by name."""
    if expr.variables.isdisjoint(values):
        return expr
    return replace_nodes(expr, {Var(name): value for name, value in values.items()})


def fill(template: Expr, values: tuple[Expr, ...]) -> Expr:
    """Put `values[n]` in place of each `Slot(n)`."""
    return replace_nodes(template, {Slot(n, value.dtype): value for n, value in enumerate(values)})
