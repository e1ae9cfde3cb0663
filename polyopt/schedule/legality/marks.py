"""Checks and updates the marks of loops (parallel, vector, unrolled, tensorized) after a step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.tree import Leaf, Loop, LoopKind, Node
from polyopt.schedule.loops.trip_counts import most_iterations
from polyopt.schedule.nest import Nest


def settle_marks(nest: Nest, previous: Nest) -> Nest:
    """The nest with a true bound on each unrolled loop. Raises if a mark no longer makes sense."""
    _check_intrinsics(nest, previous)
    order = _settled(nest, nest.order, None, previous.loops)
    return nest if order is nest.order else replace(nest, order=order)


def _settled(nest: Nest, node: Node, vector: Loop | None, known: Collection[Loop]) -> Node:
    """Of the loops that are `known` to have been in order, only an unrolled one depends on those round it."""
    if isinstance(node, Leaf):
        return node
    if isinstance(node, tree.Sequence):
        children = tuple(_settled(nest, child, vector, known) for child in node.children)
        return node if children == node.children else tree.Sequence(children)
    if vector is None and node in known and not node.has_unrolled:
        return node
    if vector is not None and node.kind in (LoopKind.PARALLEL, LoopKind.VECTOR):
        raise ScheduleError(
            f"the {node.kind.value} loop {node.name!r} cannot lie inside the vector loop {vector.name!r}"
        )
    body = _settled(nest, node.body, node if node.kind is LoopKind.VECTOR else vector, known)
    width = _unrolled_width(nest, node, body) if node.kind is LoopKind.UNROLLED else node.width
    return node if body is node.body and width == node.width else replace(node, body=body, width=width)


def _unrolled_width(nest: Nest, loop: Loop, body: Node) -> int:
    width = most_iterations(nest, loop)
    advice = f'split it first, as in split("{loop.name}", 4).unroll("{loop.name}_inner")'
    if width is None:
        raise ScheduleError(f"the unrolled loop {loop.name!r} needs a constant bound on its length; {advice}")
    if (copies := width * _copies(body)) > limits.MAX_UNROLLED_STATEMENTS:
        raise ScheduleError(
            f"unrolling {loop.name!r} would make {copies} statements, "
            f"past the limit of {limits.MAX_UNROLLED_STATEMENTS}; {advice}"
        )
    return width


def _copies(node: Node) -> int:
    if isinstance(node, Loop):
        return _copies(node.body) * (node.width if node.kind is LoopKind.UNROLLED else 1)
    return 1 if isinstance(node, Leaf) else sum(map(_copies, node.children))


def _check_intrinsics(nest: Nest, previous: Nest) -> None:
    """An intrinsic was matched against the nest that it replaces, so that must stay as it is."""
    for old in previous.loops:
        if old.intrinsic is not None:
            path = nest.paths.get(old.statements[0], ())
            if not any(new.intrinsic is old.intrinsic and _same_nest(old, new) for new in path):
                raise ScheduleError(
                    f"the nest from {old.name!r} inwards has been tensorized, and cannot change any more"
                )


def _same_nest(old: Node, new: Node) -> bool:
    if old.statements != new.statements or type(old) is not type(new):
        return False
    if isinstance(old, Loop) and isinstance(new, Loop):
        is_in_place = all(old.positions[name] is new.positions[name] for name in old.statements)
        runs_alike = (old.descending, old.kind) == (new.descending, new.kind)
        return is_in_place and runs_alike and _same_nest(old.body, new.body)
    before, after = tree.items(old), tree.items(new)
    return isinstance(old, Leaf) or (len(before) == len(after) and all(map(_same_nest, before, after)))
