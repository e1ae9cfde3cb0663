"""C's types and scopes: what each name in a syntax tree stands for."""

from __future__ import annotations

import enum
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pycparser import c_ast

from polyopt.frontends.c import enums, library
from polyopt.frontends.c.values import INT, Value, constant
from polyopt.model.dtypes import INDEX, DType

Node = Any  # of pycparser's tree
_FLOATS = {
    frozenset({"float", "_Complex"}): DType.COMPLEX64,
    frozenset({"double", "_Complex"}): DType.COMPLEX128,
    frozenset({"_Complex"}): DType.COMPLEX128,
}


@dataclass(frozen=True)
class CType:
    """A number or a struct, or an array of or a pointer to those. Anything else has only a description."""

    dtype: DType | None
    description: str = ""
    extents: tuple[Node | None, ...] = ()  # None where it is not declared
    pointers: tuple[bool, ...] = ()  # for each axis, whether it is reached through a pointer
    qualifiers: frozenset[str] = frozenset()  # of the elements, but for restrict
    definition: Node | None = None  # the typedef or the enum that gave it its name
    struct: Struct | None = None

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def is_pointer(self) -> bool:
        return self.pointers[:1] == (True,)

    @property
    def is_void(self) -> bool:
        """Whether its elements are."""
        return self.description == "void"

    def has_elements_of(self, other: CType) -> bool:
        return (self.dtype, self.struct, self.is_void) == (other.dtype, other.struct, other.is_void)

    def subscripted(self, times: int = 1) -> CType:
        return replace(self, extents=self.extents[times:], pointers=self.pointers[times:])

    def with_axis(self, extent: Node | None, is_pointer: bool, qualifiers: list[str]) -> CType:
        marks = self.qualifiers - {"restrict"} | {"restrict"}.intersection(qualifiers)
        extents, pointers = (extent, *self.extents), (is_pointer, *self.pointers)
        return CType(self.dtype, self.description, extents, pointers, marks, None, self.struct)


@dataclass(frozen=True, eq=False)
class Member:
    name: str | None  # None for a struct or a union whose own members count as the outer one's
    type: CType
    is_bit_field: bool = False


@dataclass(eq=False)
class Struct:
    """A struct or a union. It has no `definition` while it is incomplete."""

    name: str  # its tag with the keyword, or else the first typedef of it
    is_union: bool
    is_global: bool
    members: tuple[Member, ...] = ()
    definition: Node | None = None

    def route_to(self, name: str) -> list[Member]:
        """The member of that name, after the nameless ones that hold it. Empty if there is none."""
        for member in self.members:
            if member.name == name:
                return [member]
            if member.name is None and member.type.struct and (inner := member.type.struct.route_to(name)):
                return [member, *inner]
        return []


class Kind(enum.Enum):
    PARAMETER = "parameter"
    LOCAL = "local"
    STATIC = "static"  # global, or a local that outlives the call
    ENUMERATOR = "enumerator"


@dataclass(eq=False)
class Variable:
    name: str
    type: CType
    kind: Kind
    declaration: Node
    initialiser: Node | None = None
    derived: dict[object, Any] = field(default_factory=dict, repr=False)  # see `derived.py`

    @property
    def is_scalar(self) -> bool:
        return not self.type.rank and not self.type.struct

    @property
    def is_pointer(self) -> bool:
        """Whether it holds one address."""
        return self.type.is_pointer

    @property
    def root(self) -> Variable:
        """The declared variable through which it is reached."""
        return self

    @property
    def cell_type(self) -> DType | None:
        """What holds its value, if the region assigns it. A pointer's is an offset in an array."""
        return INDEX if self.is_pointer else None if self.type.rank else self.type.dtype

    @property
    def is_constant(self) -> bool:
        """Whether it has its initialiser's value for the whole of the program."""
        is_const = "const" in self.type.qualifiers and not any(self.type.pointers)
        return self.initialiser is not None and is_const and "volatile" not in self.type.qualifiers


def descendants(*roots: Node) -> Iterator[Node]:
    """Every node, parents first."""
    stack = [root for root in reversed(roots) if root is not None]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(child for _, child in reversed(node.children()))


class Symbols:
    """`variables` has the meaning of each ID and Decl node, and `types` that of each Typename."""

    def __init__(self, char: DType) -> None:
        self._char = char
        self._enumerators: dict[Variable, Value] = {}
        self._named: dict[Node, tuple[str, CType]] = {}  # each use of a type's name
        self._enums: dict[Node, CType] = {}  # one definition may serve several declarators
        self._indices: dict[Node, object] = {}  # what a designator means, if it is not a member's name
        self._structs: dict[Node, CType] = {}
        self.variables: dict[Node, Variable] = {}
        self.types: dict[Node, CType] = {}
        standard = {name: CType(dtype) for name, dtype in library.STANDARD_TYPES.items()}
        self.scope: ChainMap[str, Variable | CType] = ChainMap({}, standard)  # type: ignore[arg-type]

    def is_type(self, name: str) -> bool:
        return isinstance(self.scope.get(name), CType)

    def typedefs_in(self, *roots: Node) -> dict[str, CType]:
        """The typedefs, enums and structs that the code names and does not define."""
        inside = dict.fromkeys(descendants(*roots))
        uses = (self._named[node] for node in inside if node in self._named)
        return {
            name: ctype
            for name, ctype in uses
            if (ctype.dtype or ctype.struct) and ctype.definition not in inside
        }

    def resolve(self, node: Node) -> None:
        match node:
            case c_ast.ID(name=name):
                if isinstance(meaning := self.scope.get(name), Variable):
                    self.variables[node] = meaning
            case c_ast.StructRef():
                self.resolve(node.name)
            case c_ast.Typename():
                self.types[node] = self._type(node.type)
            case c_ast.Typedef():
                self.scope[node.name] = ctype = replace(self._type(node.type), definition=node)
                if ctype.struct and not ctype.struct.name and not ctype.rank:
                    ctype.struct.name = node.name
            case c_ast.NamedInitializer():
                for each in *(name for name in node.name if not isinstance(name, c_ast.ID)), node.expr:
                    self.resolve(each)
                self._indices |= {n: self.scope.get(n.name) for n in node.name if isinstance(n, c_ast.ID)}
            case c_ast.Decl():
                is_static = len(self.scope.maps) == 2 or {"static", "extern"} & set(node.storage)
                self._declare(node, Kind.STATIC if is_static else Kind.LOCAL)
            case c_ast.FuncDef() | c_ast.Compound() | c_ast.For():
                self._resolve_scope(node)
            case _:
                for _, child in node.children():
                    self.resolve(child)

    def _resolve_scope(self, node: Node) -> None:
        outer, self.scope = self.scope, self.scope.new_child()
        try:
            if isinstance(node, c_ast.FuncDef):
                self.types[node] = self._type(node.decl.type.type)
                for parameter in parameter_declarations(node):
                    self._declare(parameter, Kind.PARAMETER)
                self.resolve(node.body)
            else:
                for child in (
                    (node.init, node.cond, node.next, node.stmt) if isinstance(node, c_ast.For) else node
                ):
                    if child is not None:
                        self.resolve(child)
        finally:
            self.scope = outer

    def _declare(self, node: Node, kind: Kind) -> None:
        ctype = self._type(node.type)
        if node.name is None or isinstance(node.type, c_ast.FuncDecl):
            return
        if kind is Kind.PARAMETER and ctype.rank:
            ctype = replace(ctype, pointers=(True, *ctype.pointers[1:]))
        variable = Variable(node.name, ctype, kind, node, node.init)
        if "extern" in node.storage and isinstance(earlier := self.scope.maps[-2].get(node.name), Variable):
            variable = earlier
        self.variables[node] = self.scope[node.name] = variable
        if node.init is not None:
            self.resolve(node.init)

    def _type(self, node: Node) -> CType:
        match node:
            case c_ast.TypeDecl():
                inner = self._type(node.type)
                is_pointer = inner.rank and inner.pointers[0]  # then `const` is the pointer's own
                added = {"restrict"}.intersection(node.quals) if is_pointer else node.quals or ()
                return replace(inner, qualifiers=inner.qualifiers.union(added))
            case c_ast.PtrDecl():
                return self._type(node.type).with_axis(None, True, node.quals or [])
            case c_ast.ArrayDecl():
                extent = None if isinstance(node.dim, c_ast.ID) and node.dim.name == "*" else node.dim
                if extent is not None:
                    self.resolve(extent)
                return self._type(node.type).with_axis(extent, False, node.dim_quals or [])
            case c_ast.IdentifierType(names=[name]) if isinstance(named := self.scope.get(name), CType):
                self._named[node] = name, named
                return named
            case c_ast.IdentifierType():
                return CType(_arithmetic_type(node.names, self._char), " ".join(node.names))
            case c_ast.Enum():
                return self._enum(node)
            case c_ast.Struct() | c_ast.Union():
                return self._struct(node)
        return CType(None, type(node).__name__.lower().replace("funcdecl", "function"))

    def _struct(self, node: Node) -> CType:
        is_union = isinstance(node, c_ast.Union)
        keyword = "union" if is_union else "struct"
        tag = f"{keyword} {node.name}" if node.name else ""
        if node in self._structs:
            return self._structs[node]
        ctype = (self.scope if node.decls is None else self.scope.maps[0]).get(tag)
        if not isinstance(ctype, CType) or not ctype.struct or (node.decls and ctype.struct.definition):
            struct = Struct(tag, is_union, len(self.scope.maps) == 2)
            ctype = CType(None, tag or keyword, definition=node, struct=struct)
            if tag:
                self.scope[tag] = ctype
        assert ctype.struct
        if node.decls is None:
            self._named[node] = tag, ctype
            return ctype
        declarations = (each for each in node.decls if isinstance(each, c_ast.Decl))
        members = (Member(d.name, self._type(d.type), d.bitsize is not None) for d in declarations)
        ctype.struct.members, ctype.struct.definition = tuple(members), node
        self._structs[node] = ctype
        return ctype

    def integer(self, node: Node | None) -> int | None:
        """The value of an integer constant expression, if it is one."""
        with suppress(ValueError, OverflowError):
            value = enums.folded(node, self._constant_meaning, self._char)
            return None if value.dtype.is_inexact else library.number_of(value)
        return None

    def _enum(self, node: Node) -> CType:
        tag = f"enum {node.name}"
        if node.values is None:
            named = self.scope.get(tag)
            self._named[node] = tag, named if isinstance(named, CType) else CType(None, tag)
            return self._named[node][1]
        if node not in self._enums:
            self._enums[node] = self.scope[tag] = replace(self._declare_enumerators(node), definition=node)
        return self._enums[node]

    def _declare_enumerators(self, node: Node) -> CType:
        """Each is an `int` if it fits, and otherwise has the type of the whole."""
        base, offset = c_ast.Constant("int", "0", node.coord), 0
        first: Value | None = constant(0, INT)
        variables = []
        for each in node.values.enumerators:
            if each.value is not None:
                self.resolve(each.value)
                base, offset, first = each.value, 0, None
                with suppress(ValueError, OverflowError):
                    first = enums.folded(base, self._constant_meaning, self._char)
            value = c_ast.BinaryOp("+", base, c_ast.Constant("int", str(offset), each.coord), each.coord)
            ctype = CType(INT, qualifiers=frozenset({"const"}))
            self.scope[each.name] = variable = Variable(each.name, ctype, Kind.ENUMERATOR, each, value)
            variables.append(variable)
            if first and not first.dtype.is_float:
                number = library.number_of(first) + offset
                self._enumerators[variable] = constant(
                    number, INT if INT.lowest <= number <= INT.highest else first.dtype
                )
            offset += 1
        known = [self._enumerators[each] for each in variables if each in self._enumerators]
        if len(known) < len(variables):
            return CType(None, "enum, with a value that polyopt cannot work out,")
        dtype = enums.underlying_type([library.number_of(each) for each in known])
        for variable, value in zip(variables, known, strict=True):
            if value.dtype is not INT:
                variable.type = replace(variable.type, dtype=dtype)
                self._enumerators[variable] = constant(library.number_of(value), dtype or value.dtype)
        return CType(dtype, "enum")

    def _constant_meaning(self, node: Node) -> Value | DType | None:
        if node in self.types:
            return None if self.types[node].rank else self.types[node].dtype
        if node in self.variables:
            return self._enumerators.get(self.variables[node])
        if isinstance(meaning := self._indices.get(node), Variable):
            return self._enumerators.get(meaning)
        return library.constants(self._char).get(node.name)


def parameter_declarations(function: Node) -> list[Node]:
    listed = function.decl.type.args
    return [node for node in (listed.params if listed else ()) if isinstance(node, c_ast.Decl)]


def _arithmetic_type(names: list[str], char: DType) -> DType | None:
    words = set(names)
    if len(names) == len(words) and (named_float := _FLOATS.get(frozenset(words))):
        return named_float
    if named := [dtype for dtype in DType if names == [dtype.c_name] and not dtype.c_name.endswith("_t")]:
        return named[0]
    if not words <= {"signed", "unsigned", "char", "short", "int", "long"}:
        return None
    if words == {"char"}:
        return char
    bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
    return DType(f"{'u' if 'unsigned' in words else ''}int{bits}")
