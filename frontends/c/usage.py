"""What the use of a name in some statements says of it, where nothing declares it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pycparser import c_ast

from polyopt.frontends.c import library
from polyopt.frontends.c.liveness import target_of
from polyopt.frontends.c.symbols import Node, descendants
from polyopt.frontends.c.unit import Unit

_ON_INTEGERS = ("%", "&", "|", "^", "<<", ">>", "~", "%=", "&=", "|=", "^=", "<<=", ">>=")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclass
class Usage:
    rank: int = 0
    is_integer: bool = False
    is_written: bool = False
    is_counter: bool = False


def undeclared(unit: Unit, statements: Sequence[Node]) -> dict[str, Usage]:
    """In order of first use. Functions, members and the constants of the system's headers are left out."""
    nodes = list(descendants(*statements))
    others = {node.name for node in nodes if isinstance(node, c_ast.FuncCall)}
    others |= {node.field for node in nodes if isinstance(node, c_ast.StructRef)}
    names = (node for node in nodes if isinstance(node, c_ast.ID) and node not in others)
    known = {*library.CONSTANTS, *unit.definitions, "NULL"}
    if "complex.h" not in unit.source.missing_headers:
        known.remove("I")
    free = [node for node in names if node not in unit.symbols.variables and node.name not in known]
    usages = {node.name: Usage() for node in free}
    meaning = {node: usages[node.name] for node in free}
    for node in nodes:
        root, rank = _subscripted(node)
        if root in meaning:
            if rank and isinstance(node.subscript, c_ast.ExprList):
                raise unit.error(f"in C, {root.name}[i, j] is {root.name}[j]; write {root.name}[i][j]", node)
            meaning[root].rank = max(meaning[root].rank, rank)
        if written := meaning.get(_subscripted(target_of(node))[0]):
            written.is_written = True
        for step in descendants(node.next) if isinstance(node, c_ast.For) else ():
            if counter := meaning.get(target_of(step)):
                counter.is_counter = True

    def is_integer(node: Node) -> bool:
        variable = unit.symbols.variables.get(node)
        if variable is not None:
            return variable.type.dtype is not None and variable.type.dtype.is_integer
        return node in meaning and meaning[node].is_integer

    while found := [
        usage
        for node in nodes
        for operand in _integer_operands(node, is_integer)
        if (usage := meaning.get(operand)) and not usage.is_integer
    ]:
        for usage in found:
            usage.is_integer = True
    return usages


def _subscripted(node: Node) -> tuple[Node, int]:
    rank = 0
    while isinstance(node, c_ast.ArrayRef):
        node, rank = node.name, rank + 1
    return node, rank


def _terms(*roots: Node) -> Iterator[Node]:
    """The names and constants whose arithmetic gives the value."""
    for node in filter(None, roots):
        match node:
            case c_ast.ID() | c_ast.Constant():
                yield node
            case c_ast.ArrayRef():
                yield _subscripted(node)[0]
            case c_ast.TernaryOp():
                yield from _terms(node.iftrue, node.iffalse)
            case c_ast.Decl():
                yield from _terms(node.init)
            case (
                c_ast.BinaryOp() | c_ast.UnaryOp() | c_ast.Assignment() | c_ast.ExprList() | c_ast.DeclList()
            ):
                yield from _terms(*node)


def _integer_operands(node: Node, is_integer: Callable[[Node], bool]) -> Iterator[Node]:
    match node:
        case c_ast.ArrayRef():
            yield from _terms(node.subscript)
        case c_ast.For():
            yield from _terms(node.init, node.cond, node.next)
        case c_ast.Switch():
            yield from _terms(node.cond)
        case c_ast.BinaryOp() | c_ast.UnaryOp() | c_ast.Assignment() if node.op in _ON_INTEGERS:
            yield from _terms(node)
        case c_ast.Assignment() if isinstance(node.lvalue, c_ast.ID) and is_integer(node.lvalue):
            yield from _terms(node.rvalue) if _is_plain(node.rvalue) else ()
        case c_ast.BinaryOp() if node.op in _COMPARISONS and _is_plain(node):
            yield from _terms(node) if any(map(is_integer, _terms(node))) else ()


def _is_plain(node: Node) -> bool:
    """Whether it is made of scalars and whole numbers."""
    return not any(
        isinstance(each, c_ast.ArrayRef | c_ast.FuncCall)
        or (isinstance(each, c_ast.Constant) and each.type in ("float", "double"))
        for each in descendants(node)
    )
