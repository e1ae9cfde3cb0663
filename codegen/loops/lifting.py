"""Gives isl's AST builder the loops' values as coordinates of the instances, where that spares it work.

A wavefront's position is a sum of quotients. With each quotient a coordinate, all constraints are linear,
and the builder is tens of times faster. A statement's own iterators still come first in each call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import islpy as isl

from polyopt.model import tree
from polyopt.model.expr import Op, Var
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import IN, SET, isl_name, tuple_map, value_expr
from polyopt.model.tree import Leaf, Loop, Node


def schedule_to_scan(
    nest: Node, domains: Mapping[str, isl.Set], decorate: Callable[[isl.ScheduleNode, Loop], isl.ScheduleNode]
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

    return tree.to_isl(on_coordinates(nest, 0), lifted, lambda band, loop: decorate(band, originals[loop]))


def has_wavefront(nest: Node) -> bool:
    return any(
        _sums_quotients(position) for loop, _ in tree.loops(nest) for position in loop.positions.values()
    )


def _sums_quotients(position: isl.PwAff) -> bool:
    if all(aff.dim(isl.dim_type.div) < 2 for _, aff in position.get_pieces()):
        return False
    form = linear(value_expr(position, [Var(f"${n}") for n in range(position.dim(IN))]))
    return len({atom.args[0] for atom in form.terms if isinstance(atom, Op) and atom.name == "floordiv"}) > 1


def _lifted(name: str, domain: isl.Set, path: tuple[Loop, ...]) -> isl.Set:
    points = tuple_map(domain, (loop.positions[name] for loop in path)).wrap().flatten()
    return points.set_tuple_name(isl_name(name)).detect_equalities().remove_redundancies()
