"""Legality by listing every instance and every element that it touches, at fixed sizes."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import islpy as isl

from polyopt.model import tree
from polyopt.model.polyhedra.affine import SET, fix_sizes, tuple_map
from polyopt.model.tree import Leaf, Loop, LoopKind
from polyopt.schedule.loops.trip_counts import stride


@dataclass(frozen=True)
class Touch:
    statement: object
    instance: tuple
    is_write: bool
    accumulates: bool

    @property
    def key(self):
        return self.statement.name, self.instance


def points(isl_set, sizes):
    found = []
    fixed = fix_sizes(isl_set, sizes)
    count = fixed.dim(SET)
    fixed.foreach_point(
        lambda p: found.append(tuple(p.get_coordinate_val(SET, n).to_python() for n in range(count)))
    )
    return found


def times(domains, order, sizes):
    """For each instance, the (node, coordinate) pairs that lead to it. They sort in order of running."""
    result = {}

    def visit(node, steps):
        if isinstance(node, Loop):
            visit(node.body, [*steps, (node, None)])
        elif not isinstance(node, Leaf):
            for place, child in enumerate(tree.items(node)):
                visit(child, [*steps, (node, place)])
        else:
            name, domain = node.statement, domains[node.statement]
            values = tuple_map(domain, [loop.time(name) for loop, place in steps if place is None])
            for point in points(values.wrap(), sizes):
                rest = iter(point[domain.dim(SET) :])
                time = [(step, next(rest) if place is None else place) for step, place in steps]
                result[name, point[: domain.dim(SET)]] = time

    visit(order, [])
    return result


def _clock(time):
    return [coordinate for _, coordinate in time]


def _instances(statement, only):
    """The domain, or just those of its points that are listed."""
    if only is None:
        return statement.domain
    listed = (", ".join(map(str, point)) for point in only if len(point) == len(statement.iterators))
    parts = (isl.Set(f"{{ {statement.name}[{point}] }}") for point in listed)
    return statement.domain.intersect(
        reduce(isl.Set.union, parts, isl.Set.empty(statement.domain.get_space()))
    )


def is_legal(nest, sizes, only=None):
    """It leaves out the conditions on partial results, which comparing results puts to the test."""
    program = nest.program
    domains = {statement.name: _instances(statement, only) for statement in program.statements}
    old, new = times(domains, program.order, sizes), times(domains, nest.order, sizes)
    if old.keys() != new.keys() or len({tuple(_clock(time)) for time in new.values()}) < len(new):
        return False
    touches = defaultdict(list)
    for statement in program.statements:
        depth = len(statement.iterators)
        for access in statement.accesses:
            if access.array in program.arrays_written:
                for point in points(access.relation.intersect_domain(domains[statement.name]).wrap(), sizes):
                    touch = Touch(statement, point[:depth], access.is_write, statement.accumulates(access))
                    touches[access.array, point[depth:]].append(touch)
    return all(
        _is_kept(nest, first, second, new[first.key], new[second.key])
        for users in touches.values()
        for first, second in combinations(sorted(users, key=lambda touch: _clock(old[touch.key])), 2)
        if (first.is_write or second.is_write) and first.key != second.key
    )


def _is_kept(nest, first, second, early, late):
    reduction = first.statement.reduction
    is_alike = first.statement is second.statement or (
        reduction == second.statement.reduction and len(first.statement.targets) == 1
    )
    regroups = (
        first.accumulates and second.accumulates and is_alike and (reduction.exact or not nest.strict_fp)
    )
    if regroups and reduction.commutative:
        return True
    if _clock(early) > _clock(late):
        return False
    level = next(n for n, (one, other) in enumerate(zip(early, late, strict=False)) if one != other)
    node, distance = early[level][0], late[level][1] - early[level][1]
    if regroups or not isinstance(node, Loop) or node.kind in (LoopKind.SERIAL, LoopKind.UNROLLED):
        return True
    if node.kind is LoopKind.PARALLEL or (first.accumulates and second.accumulates and is_alike):
        return False
    inside, later_inside = _clock(early[level + 1 :]), _clock(late[level + 1 :])
    is_served = inside < later_inside or (inside == later_inside and not first.is_write)
    return is_served or distance >= node.width * stride(nest, node)
