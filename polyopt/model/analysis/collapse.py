"""Makes one loop of two, wherever they walk together through two axes that could be one.

    for i in range(m):                       for j in range(m * n):
        for j in range(n):           ->          B[0, j] = 255 - A[0, j]
            B[i, j] = 255 - A[i, j]

The product is a derived size. An array's outer axis gets the extent 1, so the result is a program on views of
the same memory, provided that a step along that axis is as far as `n` steps along the inner one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import islpy as isl

from polyopt.model import tree
from polyopt.model.analysis.conditions import stride_of
from polyopt.model.analysis.extents import trip_counts
from polyopt.model.analysis.flat_views import with_flat_views
from polyopt.model.analysis.ranges import LARGEST_OPTIMISED_SIZE
from polyopt.model.analysis.summation import Summation
from polyopt.model.expr import ONE, ZERO, Expr, Load, Var, all_of, any_of, const, loads, op, rewrite
from polyopt.model.linear import constant_value
from polyopt.model.polyhedra.affine import SET, value_expr
from polyopt.model.program import Program, Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node

Axes = tuple[str, int, int]  # an array, with its outer and its inner axis


@dataclass(frozen=True, eq=False)
class _Pair:
    """A loop whose body is a loop. Their iterators occur only as subscripts of `axes`, and only together."""

    loop: Loop
    depth: int
    extents: tuple[Expr, Expr]  # along the arrays' outer axes, and along their inner ones
    axes: frozenset[Axes]


def collapsed(program: Program, strict_fp: bool) -> tuple[Program, tuple[Expr, ...]]:
    """The program with its loops collapsed, and the conditions on the sizes and strides of a call to it."""
    conditions: list[Expr] = []
    while not program.has_control and (groups := _groups(program, strict_fp)):
        program, needed = _merged(program, groups)
        conditions += needed
    program, needed = with_flat_views(program)
    return program, tuple(dict.fromkeys(conditions + needed))


def _groups(program: Program, strict_fp: bool) -> list[list[_Pair]]:
    """Pairs that share axes are collapsed all or none. No two groups meet in a statement or an array."""
    groups: list[list[_Pair]] = []
    for loop, outer in reversed(list(tree.loops(program.order))):
        if pair := _pair(program, loop, len(outer), strict_fp):
            joined = [group for group in groups if any(pair.axes & other.axes for other in group)]
            groups = [group for group in groups if group not in joined]
            groups.append([pair, *(other for group in joined for other in group)])
    chosen: list[list[_Pair]] = []
    taken: set[tuple[str, str]] = set()
    for group in groups:
        names = [("statement", name) for pair in group for name in pair.loop.statements]
        used = {*names, *(("array", axes[0]) for pair in group for axes in pair.axes)}
        if len(set(names)) == len(names) and taken.isdisjoint(used) and _is_complete(program, group):
            chosen.append(group)
            taken |= used
    return chosen


def _is_complete(program: Program, group: Sequence[_Pair]) -> bool:
    """Whether every reference to the group's arrays walks through the same two axes."""
    axes = {each for pair in group for each in pair.axes}
    by_array = {array: pair for array, *pair in axes}
    depths = {name: pair.depth for pair in group for name in pair.loop.statements}
    for statement in program.statements:
        depth = depths.get(statement.name)
        walked = set() if depth is None else set(map(Var, statement.iterators[depth : depth + 2]))
        for load in loads(*statement.expressions):
            if load.array in by_array and {load.indices[n] for n in by_array[load.array]} != walked:
                return False
    return len(by_array) == len(axes)


def _pair(program: Program, loop: Loop, depth: int, strict_fp: bool) -> _Pair | None:
    if not isinstance(loop.body, Loop) or loop.descending or loop.body.descending:
        return None
    statements = [program.by_name[name] for name in loop.statements]
    walks = [found for statement in statements for found in _walks(program, statement, depth)]
    if not walks or None in walks:
        return None
    turns = {found[1] for found in walks if found}
    is_turned = True in turns  # as for arrays in Fortran order: the instances then run in another order
    if len(turns) > 1 or not all(_may_merge(each, depth, is_turned, strict_fp) for each in statements):
        return None
    boxes = {_box(each, loop, depth) for each in statements}
    if len(boxes) > 1 or (box := boxes.pop()) is None:
        return None
    extents = (box[1], box[0]) if is_turned else box
    return _Pair(loop, depth, extents, frozenset(found[0] for found in walks if found))


def _walks(program: Program, statement: Statement, depth: int) -> Iterator[tuple[Axes, bool] | None]:
    """The axes that each reference walks, and whether the outer loop has the inner axis. None is a misfit."""
    names = set(statement.iterators[depth : depth + 2])
    if len(names) < 2 or len(statement.iterators) != len(program.paths[statement.name]):
        yield None
        return
    first, second = map(Var, statement.iterators[depth : depth + 2])
    for load in loads(*statement.expressions):
        if moving := [n for n, index in enumerate(load.indices) if _uses(index, names)]:
            array = program.arrays[load.array]
            order = [n for n in array.inner_axes if n in moving or array.shape[n] != ONE]
            places = [place for place, n in enumerate(order) if n in moving]
            is_plain = (
                not array.flat
                and array.offset is None
                and len(moving) == 2
                and {load.indices[n] for n in moving} == {first, second}
            )
            if is_plain and len(places) == 2 and places[1] == places[0] + 1:
                inner, outer = order[places[0]], order[places[1]]
                yield (array.name, outer, inner), load.indices[inner] == first
            else:
                yield None


def _may_merge(statement: Statement, depth: int, is_turned: bool, strict_fp: bool) -> bool:
    names = set(statement.iterators[depth : depth + 2])

    outside = len(statement.iterators) - depth - 1
    sums = [value.axes for value in statement.values if isinstance(value, Summation)]
    return not (
        any(_uses(expr, names) for expr in statement.expressions)
        or any(axes == outside or (axes > outside and strict_fp) for axes in sums)
        or (statement.reduction and names.intersection(statement.reduction.interleaves_along))
        or (is_turned and not all(any(_uses(i, names) for i in each.indices) for each in statement.targets))
    )


def _uses(expr: Expr, names: set[str]) -> bool:
    """Whether one of the variables occurs outside subscripts."""
    if isinstance(expr, Load) or names.isdisjoint(expr.variables):
        return False
    return isinstance(expr, Var) or any(_uses(child, names) for child in expr.children)


def _box(statement: Statement, loop: Loop, depth: int) -> tuple[Expr, Expr] | None:
    """The lengths of the two loops, if they count from 0 whatever the other loops do."""
    assert isinstance(loop.body, Loop)
    iterators = [Var(name) for name in statement.iterators]
    pair, extents = iterators[depth : depth + 2], trip_counts(statement)[depth : depth + 2]
    if [value_expr(each.positions[statement.name], iterators) for each in (loop, loop.body)] != pair:
        return None
    ranges = (all_of(op("ge", i, ZERO), op("lt", i, n)) for i, n in zip(pair, extents, strict=True))
    box = statement.scope.where(all_of(*ranges))
    is_box = box is not None and box.intersect(_unbounded(statement, depth)).is_equal(statement.domain)
    return (extents[0], extents[1]) if is_box and ONE not in extents else None


def _unbounded(statement: Statement, depth: int) -> isl.Set:
    return statement.domain.drop_constraints_involving_dims(SET, depth, 2)


def _merged(program: Program, groups: list[list[_Pair]]) -> tuple[Program, list[Expr]]:
    arrays, derived, statements = dict(program.arrays), dict(program.derived), dict(program.by_name)
    conditions: list[Expr] = []
    for group in groups:
        rows, columns = extents = group[0].extents
        product = op("max", rows, ZERO) * op("max", columns, ZERO)
        conditions.append(op("le", product, const(LARGEST_OPTIMISED_SIZE)))
        for pair in group:
            conditions += (op("eq", a, b) for a, b in zip(extents, pair.extents, strict=True) if a != b)
        length: Expr = Var(fresh_name("elements", program.names.union(derived)))
        if all(constant_value(extent) is not None for extent in extents):
            length = rows * columns
        else:
            derived[min(length.variables)] = product
        axes = {name: (outer, inner) for pair in group for name, outer, inner in pair.axes}
        for name, (outer, inner) in sorted(axes.items()):
            shape = tuple({outer: ONE, inner: length}.get(n, e) for n, e in enumerate(arrays[name].shape))
            arrays[name] = replace(arrays[name], shape=shape)
            if arrays[name].role is not Role.TEMPORARY:
                is_next = op("eq", stride_of(name, outer), stride_of(name, inner) * columns)
                conditions.append(any_of(is_next, op("le", rows, ONE)))
        for pair in group:
            for name in pair.loop.statements:
                statements[name] = _in_one_loop(statements[name], pair.depth, axes, length)
    gone = {pair.loop for group in groups for pair in group}

    def without_gone(node: Node) -> Node:
        if not isinstance(node, Loop):
            return node if isinstance(node, tree.Leaf) else tree.sequence(map(without_gone, node.children))
        if node in gone:
            return without_gone(node.body)
        positions = dict(node.positions)
        for name in (name for name in positions if statements[name] is not program.by_name[name]):
            value = value_expr(positions[name], [Var(i) for i in program.by_name[name].iterators])
            positions[name] = statements[name].scope.value(value)
        return replace(node, positions=positions, body=without_gone(node.body))

    result = replace(
        program,
        arrays=arrays,
        sizes=tuple(dict.fromkeys([*program.sizes, *derived])),
        derived=derived,
        statements=tuple(statements.values()),
        order=without_gone(program.order),
        fallback=None,
        stepwise=None,
    )
    return result, conditions


def _in_one_loop(
    statement: Statement, depth: int, axes: dict[str, tuple[int, int]], length: Expr
) -> Statement:
    kept = Var(statement.iterators[depth + 1])

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load) and node.array in axes:
            changed = dict(zip(axes[node.array], (ZERO, kept), strict=True))
            return node.with_children(tuple(changed.get(n, index) for n, index in enumerate(node.indices)))
        if isinstance(node, Summation) and node.axes >= len(statement.iterators) - depth:
            return replace(node, axes=node.axes - 1)
        return node

    iterators = (*statement.iterators[:depth], *statement.iterators[depth + 1 :])
    merged = replace(statement.rewritten(lambda expr: rewrite(expr, rule)), iterators=iterators)
    others = _unbounded(statement, depth).project_out(SET, depth, 1)
    others = others.set_tuple_id(statement.domain.get_tuple_id())
    domain = others.intersect(merged.scope.where(all_of(op("ge", kept, ZERO), op("lt", kept, length))))
    return replace(merged, domain=domain.drop_unused_params())
