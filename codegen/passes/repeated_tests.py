"""Tests a condition or a subscript once, where statement after statement would test it again.

    if seen[checked(k)] == 0: queue[n] = k              r = checked(k)
    if seen[checked(k)] == 0: seen[checked(k)] = 1  ->  if seen[r] == 0: queue[n] = k;  seen[r] = 1

LLVM sees neither, because a negative subscript takes a branch of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments, depends_on_data
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    TRUE,
    Checked,
    Expr,
    Guarded,
    Load,
    Raising,
    Select,
    loads,
    may_fault,
    precondition,
    rewrite,
    walk,
)

Key = tuple[Expr, Expr, bool]  # a subscript's index, its extent, and whether it wraps


def share_tests(block: ir.Block) -> ir.Block:
    """For scalar code."""
    if not any(isinstance(node, Checked) and node.lanes == 1 for node in walk(*ir.expressions(block))):
        return block
    return _shared(block, {}, count())


def merge_branches(block: ir.Block) -> ir.Block:
    return with_branches_merged(block, is_vector=False)


def with_branches_merged(block: ir.Block, is_vector: bool) -> ir.Block:
    """Neighbours under one condition share its test and its branch: a mask, or else one on data."""
    result: list[ir.Stmt] = []
    for node in block:
        match *result[-1:], node:
            case ir.If(first, before, ()), ir.If(second, after, ()) if first == second:
                is_on_data = first.lanes == 1 and (depends_on_data(first) or may_fault(first))
                is_wanted = first.lanes > 1 if is_vector else is_on_data
                if is_wanted and not _may_change(before, first):
                    result[-1] = ir.If(first, before + after)
                    continue
        result.append(node)
    return tuple(ir.map_blocks(node, lambda inner: with_branches_merged(inner, is_vector)) for node in result)


def _may_change(block: ir.Block, *values: Expr) -> bool:
    if any(isinstance(node, ir.Call | ir.Resize) for node in ir.nodes(block)):
        return True
    read = {node.array if isinstance(node, Load) else node for node in walk(*values)}
    targets = (target for assign in assignments(block) for target in assign.targets)
    return any((target.array if isinstance(target, Load) else target) in read for target in targets)


def _shared(block: ir.Block, known: Mapping[Key, Expr], numbers: Iterator[int]) -> ir.Block:
    result: list[ir.Stmt] = []
    tested = dict(known)

    def reused(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: tested.get(_key(node), node) if isinstance(node, Checked) else node)

    for node in block:
        roots = ir.own_expressions(node)
        is_scalar = not ir.is_masked(node) and all(root.lanes == 1 for root in roots)
        if is_scalar and isinstance(node, ir.Assign | ir.If | ir.Let):
            location = node.location if isinstance(node, ir.Assign) else None
            for subscript in _first_tests(roots):
                if _key(subscript) not in tested:
                    register = tested[_key(subscript)] = ir.Register(f"$subscript{next(numbers)}", INDEX)
                    result.append(ir.Assign((register,), (subscript,), location=location))
            node = ir.map_own_expressions(node, reused)
        lasting = {key: at for key, at in tested.items() if not _may_change((node,), key[0], key[1])}
        if is_scalar:
            inside = lasting if isinstance(node, ir.For | ir.While) else tested
            node = ir.map_blocks(node, partial(_shared, known=inside, numbers=numbers))
        result.append(node)
        tested = lasting
    return tuple(result)


def _key(subscript: Checked) -> Key:
    return subscript.index, subscript.extent, subscript.wraps


def _first_tests(roots: Iterable[Expr]) -> list[Checked]:
    """The subscripts of scalars that are always tested before anything else can fault, in order."""
    found: list[Checked] = []
    seen: set[Expr] = set()

    def goes_on(node: Expr) -> bool:
        if node in seen or not may_fault(node):
            return True
        seen.add(node)
        if isinstance(node, Checked):
            if any(element.indices for element in loads(node)):
                all(map(goes_on, node.children))
                return False
            found.append(node)
            return True
        if isinstance(node, Select):
            return goes_on(node.condition) and not may_fault(node.then, node.otherwise)
        return (
            all(map(goes_on, node.children))
            and not isinstance(node, Guarded | Raising)
            and precondition(node) == TRUE
        )

    all(map(goes_on, roots))
    return found
