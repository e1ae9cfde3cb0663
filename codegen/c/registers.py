"""Where the registers of machine IR are declared in C."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import Expr, Load, walk


class RegisterScopes:
    """One that is set before all its uses is declared there, and any other first in its function or task.

    Nodes are known by their identity in `body`, which has none twice.
    """

    def __init__(self, block: ir.Block) -> None:
        self.body = ir.rewrite_nodes(block, lambda node: (replace(node),))
        self.mask_sizes: dict[ir.Register, int] = {}
        self._own: dict[int, set[ir.Register]] = {}
        self._mentioned: dict[int, set[ir.Register]] = {}
        self._by_node: dict[int | None, list[ir.Register]] = defaultdict(list)
        order: dict[ir.Register, None] = {}
        for node in ir.nodes(self.body):
            own = [each for each in walk(*ir.own_expressions(node)) if isinstance(each, ir.Register)]
            self._own[id(node)] = set(own)
            order |= dict.fromkeys(own)
            for target, value in (
                zip(node.targets, node.values, strict=False) if isinstance(node, ir.Assign) else ()
            ):
                if isinstance(target, ir.Register) and target.dtype is BOOL and value.lanes > 1:
                    self.mask_sizes.setdefault(target, mask_size(value))
        for register in order:
            places = self._places(self.body, register)
            for place in [None] if places is None else map(id, places):
                self._by_node[place].append(register)

    def declared_by(self, node: ir.Stmt | None) -> list[ir.Register]:
        """By an assignment, before an `If`, first in a parallel loop, or with None first in the function."""
        return self._by_node.get(None if node is None else id(node), [])

    def _mentions(self, node: ir.Stmt) -> set[ir.Register]:
        if id(node) not in self._mentioned:
            inside = (self._mentions(each) for block in ir.inner_blocks(node) for each in block)
            self._mentioned[id(node)] = self._own[id(node)].union(*inside)
        return self._mentioned[id(node)]

    def _places(self, block: ir.Block, register: ir.Register) -> list[ir.Stmt] | None:
        """Where it is declared, or None if the block may use a value from before it."""
        found: list[ir.Stmt] = []
        users = [node for node in block if register in self._mentions(node)]
        fallback = users[:1] if users and self._begins(users[0], register) else None
        for node in users:
            if _only_sets(node, register):
                return [*found, node]
            if register in self._own[id(node)]:
                return fallback
            for inner in ir.inner_blocks(node):
                places = self._places(inner, register)
                if places is None and ir.is_parallel(node) and self._is_only_in_threads(register):
                    places = [node]
                if places is None:
                    return fallback
                found += places
        return found

    def _begins(self, node: ir.Stmt, register: ir.Register) -> bool:
        if isinstance(node, ir.If) and register not in self._own[id(node)]:
            users = (each for each in (*node.then, *node.otherwise) if register in self._mentions(each))
            return self._begins(next(users), register)
        return isinstance(node, ir.Assign) and node.is_first and register in node.targets

    def _is_only_in_threads(self, register: ir.Register) -> bool:
        def is_outside(node: ir.Stmt) -> bool:
            inside = (
                each for block in ir.inner_blocks(node) for each in block if register in self._mentions(each)
            )
            return register in self._own[id(node)] or (
                not ir.is_parallel(node) and any(map(is_outside, inside))
            )

        return not any(map(is_outside, self.body))


def mask_size(condition: Expr) -> int:
    """The bytes of the values that it compares."""
    while condition.dtype is BOOL and condition.children and not isinstance(condition, Load):
        condition = condition.otherwise if isinstance(condition, ir.Fallback) else condition.children[0]
    return 4 if isinstance(condition, ir.Register) and condition.dtype is BOOL else condition.dtype.itemsize


def _only_sets(node: ir.Stmt, register: ir.Register) -> bool:
    if not isinstance(node, ir.Assign) or node.targets.count(register) != 1:
        return False
    return register not in walk(
        *node.values, *(index for target in node.targets for index in target.children)
    )
