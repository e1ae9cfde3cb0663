"""C's types and scopes: what each name in a syntax tree stands for."""

from __future__ import annotations

import enum
import platform
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pycparser import c_ast

from polyopt.model.dtypes import DType

Node = Any  # of pycparser's tree

PLAIN_CHAR = DType.UINT8 if platform.machine() == "aarch64" else DType.INT8
STANDARD_TYPES = {
    **{f"{dtype}_t": dtype for dtype in DType if dtype.is_integer},
    **{f"{dtype}_t".replace("int", "int_least"): dtype for dtype in DType if dtype.is_integer},
    **dict.fromkeys(("size_t", "uintptr_t", "uintmax_t", "ulong"), DType.UINT64),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "intmax_t"), DType.INT64),
    **{"bool": DType.BOOL, "uint": DType.UINT32, "ushort": DType.UINT16},
}


@dataclass(frozen=True)
class CType:
    """A number, or an array of or a pointer to numbers. Anything else has no `dtype`, but a description."""

    dtype: DType | None
    description: str = ""
    extents: tuple[Node | None, ...] = ()  # None where it is not declared
    pointers: tuple[bool, ...] = ()  # for each axis, whether it is reached through a pointer
    qualifiers: frozenset[str] = frozenset()  # of the elements, but for restrict

    @property
    def rank(self) -> int:
        return len(self.extents)

    def with_axis(self, extent: Node | None, is_pointer: bool, qualifiers: list[str]) -> CType:
        marks = self.qualifiers - {"restrict"} | {"restrict"}.intersection(qualifiers)
        return CType(
            self.dtype, self.description, (extent, *self.extents), (is_pointer, *self.pointers), marks
        )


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

    @property
    def is_scalar(self) -> bool:
        return not self.type.rank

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

    def __init__(self) -> None:
        self.variables: dict[Node, Variable] = {}
        self.types: dict[Node, CType] = {}
        standard = {name: CType(dtype) for name, dtype in STANDARD_TYPES.items()}
        self.scope: ChainMap[str, Variable | CType] = ChainMap({}, standard)  # type: ignore[arg-type]

    def is_type(self, name: str) -> bool:
        return isinstance(self.scope.get(name), CType)

    def typedefs_in(self, *roots: Node) -> dict[str, CType]:
        """The names of number types, defined at file scope, that the code uses."""
        names = (node.names[0] for node in descendants(*roots) if isinstance(node, c_ast.IdentifierType))
        meanings = {name: self.scope.maps[0].get(name) for name in names}
        return {
            name: ctype
            for name, ctype in meanings.items()
            if isinstance(ctype, CType) and ctype.dtype and not ctype.rank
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
                self.scope[node.name] = self._type(node.type)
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
                return named
            case c_ast.IdentifierType():
                return CType(_arithmetic_type(node.names), " ".join(node.names))
            case c_ast.Enum():
                self._declare_enumerators(node)
                return CType(DType.INT32)
        return CType(None, type(node).__name__.lower().replace("funcdecl", "function"))

    def _declare_enumerators(self, node: Node) -> None:
        base, offset = c_ast.Constant("int", "0", node.coord), 0
        for each in node.values.enumerators if node.values else ():
            if each.value is not None:
                self.resolve(each.value)
                base, offset = each.value, 0
            value = c_ast.BinaryOp("+", base, c_ast.Constant("int", str(offset), each.coord), each.coord)
            ctype = CType(DType.INT32, qualifiers=frozenset({"const"}))
            self.scope[each.name] = Variable(each.name, ctype, Kind.ENUMERATOR, each, value)
            offset += 1


def parameter_declarations(function: Node) -> list[Node]:
    listed = function.decl.type.args
    return [node for node in (listed.params if listed else ()) if isinstance(node, c_ast.Decl)]


def _arithmetic_type(names: list[str]) -> DType | None:
    words = set(names)
    if len(names) == 1 and (
        single := {"float": "float32", "double": "float64", "_Bool": "bool"}.get(names[0])
    ):
        return DType(single)
    if not words <= {"signed", "unsigned", "char", "short", "int", "long"}:
        return None
    if words == {"char"}:
        return PLAIN_CHAR
    bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
    return DType(f"{'u' if 'unsigned' in words else ''}int{bits}")
