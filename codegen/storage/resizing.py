"""Gives resizable arrays their storage, and makes a node of its own of each change to their extents."""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.storage.allocation import with_temporaries
from polyopt.model.expr import Expr, Load
from polyopt.model.program import Role
from polyopt.model.resizing import Resize, Resizing
from polyopt.model.tree import LoopKind


def with_resizes(function: ir.Function) -> ir.Function:
    program = function.program
    if not any(array.role is Role.RESIZABLE for array in function.arrays.values()):
        return function

    def lowered(node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.Allocate):
            return (replace(node, array=ir.measured(node.array, program.sizes)),)
        if isinstance(node, ir.For) and node.kind is LoopKind.VECTOR and _resizes(node):
            return (replace(node, kind=LoopKind.SERIAL, width=0, partials=(), independent=False),)
        return _split(node) if isinstance(node, ir.Assign) else (node,)

    own = [a for a in program.arrays.values() if a.role is Role.RESIZABLE and a.name not in program.made]
    return replace(function, body=ir.rewrite_nodes(with_temporaries(function.body, own), lowered))


def _resizes(loop: ir.For) -> bool:
    return any(isinstance(node, ir.Resize) for node in ir.nodes(loop.body))


def _split(node: ir.Assign) -> ir.Block:
    resizes: list[ir.Stmt] = []
    stores: list[tuple[Expr, Expr]] = []
    for target, value in zip(node.targets, node.values, strict=False):
        if not (
            isinstance(target, Load) and target.indices and isinstance(first := target.indices[0], Resizing)
        ):
            stores.append((target, value))
            continue
        indices = tuple(index.children[0] for index in target.indices)
        if first.how is Resize.APPEND:
            stores.append((target.with_children(indices), value))
            indices = tuple(index + 1 for index in indices)
        resizes.append(
            ir.Resize(target.with_children(indices), first.how is not Resize.RENEW, node.statement)
        )
    if not resizes:
        return (node,)
    rest = replace(
        node, targets=tuple(target for target, _ in stores), values=tuple(value for _, value in stores)
    )
    return (*resizes, rest) if stores else tuple(resizes)
