"""Variables that C does not declare, but that follow from those which it does.

Each member of a struct is a variable of its own, with the axes of the array that holds the struct in front.
So `b[i].x` is element `i` of `b_x`, `p->width` is a scalar, and `rows[i].data[j]` is like a `double **`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from polyopt.frontends.c.symbols import CType, Kind, Member, Variable
from polyopt.model.dtypes import INDEX, DType

MOST_ROW_SUBSCRIPTS = 4  # that a pointer can carry


@dataclass(eq=False, kw_only=True)
class Derived(Variable):
    parent: Variable

    @property
    def root(self) -> Variable:
        return self.parent.root


class Allocated(Variable):
    """The array that a call of `malloc` gives."""


class Pointee(Derived):
    """The array that a pointer from outside points to when the region begins."""

    @property
    def is_pointer(self) -> bool:
        return False


class View(Pointee):
    """Memory as the type that it is cast to."""


class Nowhere(Pointee):
    """What a null pointer points to."""


class Part(Derived):
    """With a pointer's offset, these say where it points: the number of the array, and the row."""


@dataclass(eq=False, kw_only=True)
class Field(Derived):
    """A member. If it `follows` a pointer to a single struct, that pointer gives it no axis."""

    member: Member
    follows: bool

    @property
    def outer_rank(self) -> int:
        return self.parent.type.rank - self.follows

    @property
    def is_pointer(self) -> bool:
        return not self.outer_rank and self.type.is_pointer


@dataclass(eq=False, kw_only=True)
class Distance(Derived):
    """How many elements the parent lies past `base`, in the same array."""

    base: Variable


@dataclass(eq=False, kw_only=True)
class Equality(Derived):
    """Whether the parent has the address of `other`; with none, whether it is null."""

    other: Variable | None


def _kept(key: object, made: Derived) -> Variable:
    found: Variable = made.parent.derived.setdefault(key, made)
    return found


def pointee(pointer: Variable) -> Variable:
    return _kept(
        Pointee, Pointee(pointer.name, pointer.type, pointer.kind, pointer.declaration, parent=pointer)
    )


def nowhere(variable: Variable, ctype: CType) -> Variable:
    key = Nowhere, ctype.dtype, ctype.struct, ctype.pointers
    return _kept(key, Nowhere("null", ctype, Kind.LOCAL, variable.declaration, parent=variable))


def view(memory: Variable, element: CType) -> Variable:
    memory = memory.parent if isinstance(memory, View) else memory
    if memory.type.has_elements_of(element):
        return memory
    ctype = replace(element, extents=(None,), pointers=(True,), qualifiers=memory.type.qualifiers)
    made = View(memory.name, ctype, memory.kind, memory.declaration, parent=memory)
    return _kept((View, element.dtype, element.struct), made)


def field(holder: Variable, member: Member, follows: bool = False) -> Variable:
    outer, inner, rank = holder.type, member.type, holder.type.rank - follows
    inherited = outer.qualifiers - ({"restrict", "const"} if any(inner.pointers) else set())
    ctype = replace(
        inner,
        extents=outer.extents[:rank] + inner.extents,
        pointers=outer.pointers[:rank] + inner.pointers,
        qualifiers=inner.qualifiers | inherited,
    )
    name = f"{holder.name}_{member.name}" if member.name else holder.name
    made = Field(name, ctype, holder.kind, holder.declaration, parent=holder, member=member, follows=follows)
    return _kept((member, follows), made)


def distance(memory: Variable, base: Variable) -> Variable:
    made = Distance(memory.name, CType(INDEX), memory.kind, memory.declaration, parent=memory, base=base)
    return _kept((Distance, base), made)


def equality(memory: Variable, other: Variable | None) -> Variable:
    name, ctype = f"{memory.name}_is_{other.name if other else 'null'}", CType(DType.INT32)
    return _kept(
        (Equality, other), Equality(name, ctype, memory.kind, memory.declaration, parent=memory, other=other)
    )


def parts(pointer: Variable) -> tuple[Variable, ...]:
    if not pointer.is_pointer:
        return ()
    if Part not in pointer.derived:
        names = "array", *(f"row{n or ''}" for n in range(MOST_ROW_SUBSCRIPTS))
        pointer.derived[Part] = tuple(
            Part(f"{pointer.name}_{name}", CType(INDEX), Kind.LOCAL, pointer.declaration, parent=pointer)
            for name in names
        )
    found: tuple[Variable, ...] = pointer.derived[Part]
    return found


def owner_of(variable: Variable) -> Variable:
    return variable.parent if isinstance(variable, Part) else variable


def lineage(variable: Variable) -> Iterator[Variable]:
    """The variable, and then each that it is derived from."""
    yield variable
    if isinstance(variable, Derived):
        yield from lineage(variable.parent)


def carrier(variable: Variable) -> Variable:
    """The array whose first axis it has. The members of an array of structs share one."""
    return carrier(variable.parent) if isinstance(variable, Field) and variable.outer_rank else variable


def is_behind_pointer(variable: Variable) -> bool:
    return any(isinstance(each, Pointee) for each in lineage(variable))


def spelled(variable: Variable, subscripts: Sequence[object] = ()) -> str:
    """As C has it, with some subscripts. It needs those of the arrays of structs that hold it."""
    match variable:
        case Field(parent=parent, outer_rank=rank):
            text = spelled(parent, subscripts[:rank])
            arrow = "" if text.endswith((".", "->")) else "->" if variable.follows else "."
            text, subscripts = f"{text}{arrow}{variable.member.name or ''}", subscripts[rank:]
        case View(parent=parent, type=ctype):
            text = f"(({type_name(ctype)} *){spelled(parent)})"
        case Derived(parent=parent):
            text = spelled(parent)
        case _:
            text = variable.name
    return text + "".join(f"[{each}]" for each in subscripts)


def shown(variable: Variable) -> str:
    """For a message."""
    if isinstance(variable, Pointee):
        return shown(variable.parent)
    return spelled(variable, [""] * variable.outer_rank if isinstance(variable, Field) else ()).rstrip(".")


def type_name(ctype: CType) -> str:
    """That of its elements, in words that need no header."""
    if ctype.dtype is None:
        return ctype.struct.name if ctype.struct else ctype.description
    dtype = ctype.dtype
    if dtype.is_integer:
        width = {8: "char", 16: "short", 32: "int", 64: "long long"}[dtype.bits]
        return f"{'signed' if dtype.is_signed else 'unsigned'} {width}"
    return "_Float16" if dtype.is_half else dtype.real.c_name + " _Complex" * dtype.is_complex


def has_row_pointers(variable: Variable) -> bool:
    """Whether a pointer is loaded from a place that a subscript picks."""
    follows = (each.follows and each.outer_rank for each in lineage(variable) if isinstance(each, Field))
    return any(variable.type.pointers[1:]) or any(follows)


def is_flexible(variable: Variable, axis: int, extent: int) -> bool:
    """Whether it is a last member such as `data[1]`, which old code allocates at any length."""
    if not isinstance(variable, Field) or axis != variable.outer_rank or not variable.parent.type.struct:
        return False
    return extent <= 1 and variable.follows and variable.member is variable.parent.type.struct.members[-1]
