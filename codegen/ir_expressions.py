"""The expressions that only the loop IR has. `ir` gives them under its own name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from polyopt.codegen.frame import Fault
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Checked, Expr, Load, Op, Select
from polyopt.model.linear import linear

# Operators that only passes make, each with the row of the table that it takes operands like.
MACHINE_OPERATORS = {
    "muladd": "fma",
    "scale": "mul",
    "same_page": "eq",  # of two addresses; only C has it
    "popcount": "invert",
    "significant_bits": "invert",
    **{f"{name}_overflows": name for name in ("add", "sub", "mul")},
}


@dataclass(frozen=True, eq=False)
class Lanes(Expr):
    """The vector 0, 1, ..., count - 1."""

    count: int
    dtype = INDEX

    def _key(self) -> tuple[object, ...]:
        return (self.count,)

    @cached_property
    def lanes(self) -> int:
        return self.count


@dataclass(frozen=True, eq=False)
class Register(Expr):
    """A scalar or vector variable of machine IR. It needs no declaration.

    Each thread has its own: the body of a parallel loop may read one that was set outside, but what it
    writes is not seen after the loop.
    """

    name: str
    dtype: DType
    count: int = 1

    def _key(self) -> tuple[object, ...]:
        return self.name, self.dtype, self.count

    @cached_property
    def lanes(self) -> int:
        return self.count


@dataclass(frozen=True, eq=False)
class LaneVariable(Register):
    """The variable of a `Let`, where it differs between lanes. The model has reasoned from tests of it."""


@dataclass(frozen=True, eq=False)
class _LaneCount(Expr):
    """One integer that is found from the lanes of a condition."""

    condition: Expr
    dtype = INDEX

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return type(self)(*children)

    def _key(self) -> tuple[object, ...]:
        return self.children

    @cached_property
    def lanes(self) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class FirstLane(_LaneCount):
    """The number of the first lane in which a condition holds, or else the count of lanes."""


@dataclass(frozen=True, eq=False)
class LanesOn(_LaneCount):
    """The number of lanes in which a condition holds."""


@dataclass(frozen=True, eq=False)
class Compressed(Expr):
    """The lanes of `values` in which `mask` holds, in order. The lanes after those may hold anything."""

    values: Expr
    mask: Expr

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.values.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.values, self.mask

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Compressed(*children)

    def _key(self) -> tuple[object, ...]:
        return self.children


@dataclass(frozen=True, eq=False)
class Shuffle(Expr):
    """The chosen lanes of one vector, or of two of equal width laid end to end. One lane is a scalar.

    The second may be a scalar too, which is broadcast.
    """

    vectors: tuple[Expr, ...]
    chosen: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.vectors[0].dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.vectors

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Shuffle(children, self.chosen)

    def _key(self) -> tuple[object, ...]:
        return self.vectors, self.chosen

    @cached_property
    def lanes(self) -> int:
        return len(self.chosen)


class Slide(Shuffle):
    """Consecutive lanes of two 64-byte registers. Compilers pick a general permutation, which is slower."""

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        is_whole = (
            all(each.lanes * each.dtype.itemsize == 64 for each in children) and self.dtype.itemsize >= 4
        )
        return (Slide if is_whole and children[0].dtype is self.dtype else Shuffle)(children, self.chosen)


@dataclass(frozen=True, eq=False)
class Address(Expr):
    """Where an element is in memory, in bytes. It is not accessed, and need not exist."""

    array: str
    indices: tuple[Expr, ...]
    dtype = INDEX

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Address(self.array, children)

    def _key(self) -> tuple[object, ...]:
        return self.array, self.indices


@dataclass(frozen=True, eq=False)
class Realigned(Expr):
    """Whole registers of adjacent elements, taken from the 64-byte lines that hold them.

    `shift` is 0, or else how many bytes into its line the first lies, and then a multiple of 4.
    """

    element: Expr
    shift: Expr

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.element.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.element, self.shift

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Realigned(*children)

    def _key(self) -> tuple[object, ...]:
        return self.children


@dataclass(frozen=True, eq=False)
class Blend(Select):
    """A `Select` that evaluates both sides."""

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return type(self)(*children)


@dataclass(frozen=True, eq=False)
class Unlikely(Blend):
    """A choice that seldom takes `then`, which is evaluated only when some lane does, and for all."""


@dataclass(frozen=True, eq=False)
class Fallback(Blend):
    """`then` is right in every case. `otherwise` is quicker, and stands in if no lane meets the condition."""


@dataclass(frozen=True, eq=False)
class Bounded(Expr):
    """An integer as a subscript. It is in [0, extent), and any other such value would give an element too."""

    value: Expr
    extent: Expr
    dtype = INDEX

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.value, self.extent

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Bounded(*children)

    def _key(self) -> tuple[object, ...]:
        return self.children


def is_bounded(element: Load) -> bool:
    """Whether it is a vector, whose lanes differ only by subscripts that are tested against one extent."""
    atoms = (atom for index in element.indices if index.lanes > 1 for atom in linear(index).terms)
    return element.lanes > 1 and all(
        isinstance(atom, Bounded | Checked) and atom.extent.lanes == 1 for atom in atoms if atom.lanes > 1
    )


@dataclass(frozen=True, eq=False)
class Pairs(Expr):
    """The lanes of a load that `is_bounded`, and then the elements that come next in memory."""

    element: Expr

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.element.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.element,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Pairs(*children)

    def _key(self) -> tuple[object, ...]:
        return self.children

    @cached_property
    def lanes(self) -> int:
        return 2 * self.element.lanes


@dataclass(frozen=True, eq=False)
class Window(Expr):
    """In each lane, the element that lies an int32 `offset` after the scalar `first`.

    That is within so many `registers` of memory, which all exists. The lanes' words fill one register.
    """

    first: Expr
    offsets: Expr
    registers: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.first.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.first, self.offsets

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Window(children[0], children[1], self.registers)

    def _key(self) -> tuple[object, ...]:
        return self.children, self.registers


@dataclass(frozen=True, eq=False)
class Table(Expr):
    """`entries[index]`, for a scalar index that is in range."""

    index: Expr
    entries: tuple[int, ...]
    dtype = INDEX

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.index,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Table(children[0], self.entries)

    def _key(self) -> tuple[object, ...]:
        return self.index, self.entries


@dataclass(frozen=True, eq=False)
class Pick(Expr):
    """`entries[index % ENTRIES]` in each lane, for a uint32 index. The table fits one register."""

    index: Expr
    entries: tuple[float, ...]
    dtype = DType.FLOAT32
    ENTRIES = 16

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.index,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Pick(children[0], self.entries)

    def _key(self) -> tuple[object, ...]:
        return self.index, self.entries


@dataclass(frozen=True, eq=False)
class BitCast(Expr):
    """The bits of `value` as a type of the same width."""

    value: Expr
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return type(self)(children[0], self.dtype)

    def _key(self) -> tuple[object, ...]:
        return self.value, self.dtype


@dataclass(frozen=True, eq=False)
class Opaque(BitCast):
    """`value` in its own type, hidden from index arithmetic: it wraps round even inside a subscript."""


@dataclass(frozen=True, eq=False)
class Check(Expr):
    """Stops the kernel if `fails` holds, and then evaluates `value`. `details` are a subscript and extent."""

    fails: Expr
    value: Expr
    fault: Fault
    details: tuple[Expr, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.value.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.fails, self.value, *self.details

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Check(children[0], children[1], self.fault, children[2:])

    def _key(self) -> tuple[object, ...]:
        return self.children, self.fault


@dataclass(frozen=True, eq=False)
class Inline(Expr):
    """A call of a function that is given in place: evaluates `args` in order, and then `body`.

    The body reads nothing but `parameters(args)`, and is no child. So however often it uses them, and however
    deeply such calls nest, the tree round it stays small.
    """

    name: str
    args: tuple[Expr, ...]
    body: Expr

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", self.body.dtype)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Inline(self.name, children, self.body)

    def _key(self) -> tuple[object, ...]:
        return self.name, self.args, self.body

    @property
    def may_stop(self) -> bool:
        """A body makes its tests first, or else in a case that is rare."""
        return isinstance(self.body.then if isinstance(self.body, Unlikely) else self.body, Check)


def parameters(args: Iterable[Expr]) -> tuple[Register, ...]:
    """What the body of an `Inline` calls its arguments."""
    return tuple(Register("abcd"[n], arg.dtype, arg.lanes) for n, arg in enumerate(args))


def muladd(x: Expr, y: Expr, z: Expr) -> Expr:
    """x * y + z, with one rounding if the machine has the instruction."""
    return Op("muladd", (x, y, z), z.dtype)
