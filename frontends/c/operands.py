"""What a C expression may be, other than a number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from polyopt.frontends.c import values
from polyopt.frontends.c.derived import Nowhere
from polyopt.frontends.c.symbols import CType, Variable
from polyopt.frontends.c.values import Value
from polyopt.model.dtypes import INDEX
from polyopt.model.linear import constant_value

T = TypeVar("T")
START = values.constant(0, INDEX)


def is_zero(value: Value) -> bool:
    return value.exact is not None and not value.needs and constant_value(value.exact) == 0


@dataclass(frozen=True)
class Object:
    """A variable, or the part of it that some subscripts give."""

    variable: Variable
    indices: tuple[Value, ...] = ()

    @property
    def type(self) -> CType:
        return self.variable.type.subscripted(len(self.indices))


class Aim(NamedTuple):
    """What a pointer points into, whatever its subscripts."""

    variable: Variable
    depth: int
    is_single: bool


@dataclass(frozen=True)
class Pointer:
    """A place in an array: subscripts for its first axes, the last of which may still be added to."""

    variable: Variable
    indices: tuple[Value, ...]
    rows: tuple[Value, ...] = ()  # the extents of what it points to, where a cast has cut a flat array up
    is_single: bool = False  # it is `&x`, and its last subscript is a 0 that belongs to no axis
    is_void: bool = False

    @property
    def aim(self) -> Aim | None:
        return None if self.is_null else Aim(self.variable, len(self.indices), self.is_single)

    @property
    def is_null(self) -> bool:
        return isinstance(self.variable, Nowhere)

    @property
    def offset(self) -> Value:
        return self.indices[-1]

    @property
    def target(self) -> Object:
        return Object(self.variable, self.indices[:-1] if self.is_single else self.indices)


@dataclass(frozen=True)
class Choice(Generic[T]):
    """One of several pointers or objects, by the number of the array that it is in."""

    number: Value
    options: dict[int, T]


@dataclass(frozen=True)
class Record:
    """The value of a struct, or of an array in one. It lacks the members whose types are not supported."""

    type: CType
    items: dict[int, Operand]  # by position


Address = Pointer | Choice[Pointer]
Place = Object | Choice[Object]
Operand = Value | Pointer | Choice[Pointer] | Record
