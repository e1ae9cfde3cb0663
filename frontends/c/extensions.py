"""GNU C that the parser is given in disguise: `__real__` and `__imag__` as casts, and `a ?: b`."""

from __future__ import annotations

from pycparser import c_ast

from polyopt.frontends.c.calls import PARTS
from polyopt.frontends.c.symbols import Node, descendants

AUTO = "__auto_type"
# The middle of a `?:`, which then stands for `a ?: b` or for `case 1 ... 5:`.
SAME, RANGE = "__same__", "__range__"


def without_disguises(root: Node) -> None:
    for node in reversed(list(descendants(root))):
        for label, child in node.children():
            if (new := _rewritten(child)) is not child:
                field, _, number = label.rstrip("]").partition("[")
                if number:
                    getattr(node, field)[int(number)] = new
                else:
                    setattr(node, field, new)


def _rewritten(node: Node) -> Node:
    match node:
        case c_ast.Cast(to_type=c_ast.Typename(type=c_ast.TypeDecl(type=c_ast.IdentifierType(names=[name])))):
            return _call(name, node, node.expr) if name in PARTS else node
        case c_ast.TernaryOp(iftrue=c_ast.ID(name=name)) if name == SAME and _is_plain(node.cond):
            node.iftrue = node.cond
        case c_ast.Assignment(lvalue=c_ast.FuncCall(name=c_ast.ID(name=name)) as part) if name in PARTS:
            (number,) = part.args.exprs
            if not _is_plain(number):
                return node  # it would be evaluated twice, so it is refused
            new = (
                node.rvalue if node.op == "=" else c_ast.BinaryOp(node.op[:-1], part, node.rvalue, node.coord)
            )
            pair = (new if each == name else _call(each, node, number) for each in PARTS)
            whole = c_ast.Assignment("=", number, _call("CMPLX", node, *pair), node.coord)
            return _call(name, node, whole)
    return node


def _is_plain(root: Node) -> bool:
    """Whether it can be evaluated twice."""
    return not any(
        isinstance(node, c_ast.Assignment | c_ast.FuncCall) or getattr(node, "op", "")[-2:] in ("++", "--")
        for node in descendants(root)
    )


def _call(name: str, place: Node, *arguments: Node) -> Node:
    return c_ast.FuncCall(
        c_ast.ID(name, place.coord), c_ast.ExprList(list(arguments), place.coord), place.coord
    )
