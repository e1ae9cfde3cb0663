"""Gives isl's AST builder the loops' values as coordinates of the instances, where that spares it work.

A wavefront's position is a sum of quotients. With each quotient a coordinate, all constraints are linear,
and the builder is tens of times faster. A statement's own iterators still come first in each call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyopt.model import tree
from polyopt.model.expr import Op, Var
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import IN, OUT, SET, isl_name, tuple_map, value_expr
from polyopt.model.statement import union_map
from polyopt.model.tree import Leaf, Loop, Node

FILLER = "$filler"  # a statement that does nothing
_TILE = "$tile"  # the statement that stands for all that a tile holds


def schedule_to_scan(
    nest: Node,
    domains: Mapping[str, isl.Set],
    context: isl.Set,
    decorate: Callable[[isl.ScheduleNode, Loop], isl.ScheduleNode],
) -> isl.Schedule:
    if not has_wavefront(nest):
        return tree.to_isl(nest, domains, decorate)
    lifted = {name: _lifted(name, domains[name], path) for name, path in tree.paths(nest).items()}
    originals: dict[Loop, Loop] = {}

    def coordinate(name: str, depth: int) -> isl.PwAff:
        space = isl.LocalSpace.from_space(lifted[name].get_space())
        return isl.PwAff.var_on_domain(space, SET, domains[name].dim(SET) + depth)

    def on_coordinates(node: Node, depth: int) -> Node:
        if isinstance(node, Leaf):
            return node
        if not isinstance(node, Loop):
            return tree.sequence(on_coordinates(child, depth) for child in node.children)
        own = {name: coordinate(name, depth) for name in node.statements}
        loop = replace(node, positions=own, body=on_coordinates(node.body, depth + 1))
        originals[loop] = node
        return loop

    def decorated(band: isl.ScheduleNode, loop: Loop) -> isl.ScheduleNode:
        return decorate(band, originals[loop])

    root = on_coordinates(nest, 0)
    tiles = diamond_loops(nest)
    shadow = _shadow(lifted, domains, context, len(tiles)) if tiles else None
    if shadow is None:
        return tree.to_isl(root, lifted, decorated)
    outer: Node = Leaf(_TILE)
    for depth in reversed(range(len(tiles))):
        assert isinstance(root, Loop)
        value = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(shadow.get_space()), SET, depth)
        root, outer = root.body, replace(tiles[depth], positions={_TILE: value}, body=outer)
        originals[outer] = tiles[depth]
    to_tile = (
        tuple_map(
            isl.Set.universe(points.get_space()), (coordinate(name, n) for n in range(len(tiles))), _TILE
        )
        for name, points in lifted.items()
    )
    # isl would set the empty tiles apart, exactly, if they held nothing at all.
    filler = shadow.set_tuple_name(isl_name(FILLER))
    to_shadow = isl.Set.universe(filler.get_space()).identity().set_tuple_name(OUT, isl_name(_TILE))
    contraction = isl.UnionPwMultiAff.from_union_map(union_map((*to_tile, to_shadow)))
    inside = tree.to_isl(tree.sequence((root, Leaf(FILLER))), {**lifted, FILLER: filler}, decorated)
    return tree.to_isl(outer, {_TILE: shadow}, decorated).expand(contraction, inside)


def diamond_loops(nest: Node) -> list[Loop]:
    """The loops over tiles with which the nest begins, if the first sums two quotients of the same loops."""
    if not isinstance(nest, Loop):
        return []
    quotients = ([atom.variables for atom in _quotients(position)] for position in nest.positions.values())
    loops = [nest] if any(len(set(each)) < len(each) for each in quotients) else []
    while (
        loops and isinstance(body := loops[-1].body, Loop) and all(map(_quotients, body.positions.values()))
    ):
        loops.append(body)
    return loops


def _shadow(
    lifted: Mapping[str, isl.Set], domains: Mapping[str, isl.Set], context: isl.Set, count: int
) -> isl.Set | None:
    """A convex set that has every tile with an instance, and a few empty ones. The exact set is intricate."""
    parts = []
    for name, points in lifted.items():
        first = domains[name].dim(SET)
        leading = points.remove_divs().remove_dims(SET, first + count, points.dim(SET) - first - count)
        parts.append(leading.remove_dims(SET, 0, first).set_tuple_name(isl_name(_TILE)))
    hull = isl.Set.from_basic_set(reduce(isl.Set.union, parts).intersect_params(context).simple_hull())
    return hull if hull.is_bounded() else None


def has_wavefront(nest: Node) -> bool:
    return any(
        _sums_quotients(position) for loop, _ in tree.loops(nest) for position in loop.positions.values()
    )


def _sums_quotients(position: isl.PwAff) -> bool:
    if all(aff.dim(isl.dim_type.div) < 2 for _, aff in position.get_pieces()):
        return False
    return len({atom.args[0] for atom in _quotients(position)}) > 1


def _quotients(position: isl.PwAff) -> list[Op]:
    form = linear(value_expr(position, [Var(f"${n}") for n in range(position.dim(IN))]))
    return [atom for atom in form.terms if isinstance(atom, Op) and atom.name == "floordiv"]


def _lifted(name: str, domain: isl.Set, path: tuple[Loop, ...]) -> isl.Set:
    points = tuple_map(domain, (loop.positions[name] for loop in path)).wrap().flatten()
    return points.set_tuple_name(isl_name(name)).detect_equalities().remove_redundancies()
