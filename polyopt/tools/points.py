"""Counting the points of a set."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import islpy as isl
import numpy as np
from numpy.typing import NDArray

from polyopt.model.expr import Const, Expr, Op, Var
from polyopt.model.operators import OPERATORS
from polyopt.model.polyhedra.affine import SET, from_ast

_CHUNK = 1 << 18  # iterations that are looked at together
_UFUNCS = {name: getattr(np, row.numpy[0]) for name, row in OPERATORS.items() if row.numpy}
_UFUNCS |= {"min": np.minimum, "max": np.maximum}
Columns = Mapping[str, NDArray[np.int64]]  # the values of the outer loops, one entry for each iteration


def count_points(points: isl.Set) -> int:
    """The number of points in a bounded set that has no parameters.

    isl's own count visits every row. Here the set becomes loops, and a loop that no inner bound depends on
    is counted without being run, so that a box of any size takes no time.
    """
    if points.is_empty():
        return 0
    if not points.dim(SET):
        return 1
    order = isl.UnionMap.from_map(points.identity().reset_tuple_id(isl.dim_type.out))
    loops = isl.AstBuild.from_context(isl.Set("{ : }")).node_from_schedule_map(order)
    return int(_count(loops, {}, np.ones(1, object)))


def _count(node: isl.AstNode, outer: Columns, weights: NDArray[Any]) -> Any:
    """The statements that run in `node`, summed over the iterations in `outer`, each `weights` times."""
    kind = node.get_type()
    if kind == isl.ast_node_type.user or not len(weights):
        return weights.sum()
    if kind == isl.ast_node_type.block:
        return sum(_count(child, outer, weights) for child in _inner_nodes(node))
    if kind == isl.ast_node_type.if_:
        holds = _column(node.if_get_cond(), outer, len(weights)).astype(bool)
        sides = zip(_inner_nodes(node), (holds, ~holds), strict=False)
        return sum(_count(side, _rows(outer, chosen), weights[chosen]) for side, chosen in sides)
    return _count_loop(node, outer, weights)


def _count_loop(loop: isl.AstNode, outer: Columns, weights: NDArray[Any]) -> Any:
    name, body = loop.for_get_iterator().get_id().get_name(), loop.for_get_body()
    start = _column(loop.for_get_init(), outer, len(weights))
    if loop.for_is_degenerate():
        return _count(body, {**outer, name: start}, weights)
    test, step = loop.for_get_cond(), loop.for_get_inc().get_val().to_python()
    last = _column(test.get_op_arg(1), outer, len(weights)) - (test.get_op_type() == isl.ast_expr_op_type.lt)
    trips = np.maximum((last - start) // step + 1, 0)
    if name not in _bound_variables(body):
        return _count(body, outer, weights * trips.astype(object))
    ends, total = np.cumsum(trips), 0
    for first in range(0, ends[-1], _CHUNK):
        iterations = np.arange(first, min(first + _CHUNK, ends[-1]))
        rows = np.searchsorted(ends, iterations, side="right")
        values = start[rows] + step * (iterations - (ends - trips)[rows])
        total += _count(body, {**_rows(outer, rows), name: values}, weights[rows])
    return total


def _rows(outer: Columns, chosen: NDArray[Any]) -> Columns:
    return {name: column[chosen] for name, column in outer.items()}


def _inner_nodes(node: isl.AstNode) -> list[isl.AstNode]:
    kind = node.get_type()
    if kind == isl.ast_node_type.block:
        children = node.block_get_children()
        return [children.get_at(n) for n in range(children.n_ast_node())]
    if kind == isl.ast_node_type.if_:
        return [node.if_get_then_node()] + ([node.if_get_else_node()] if node.if_has_else_node() else [])
    return [node.for_get_body()] if kind == isl.ast_node_type.for_ else []


def _bound_variables(node: isl.AstNode) -> frozenset[str]:
    own = []
    if node.get_type() == isl.ast_node_type.if_:
        own = [node.if_get_cond()]
    elif node.get_type() == isl.ast_node_type.for_:
        own = [node.for_get_init(), node.for_get_cond()]
    found = [from_ast(expr, Var).variables for expr in own]
    return frozenset().union(*found, *map(_bound_variables, _inner_nodes(node)))


def _column(expr: isl.AstExpr, outer: Columns, length: int) -> NDArray[Any]:
    def value(node: Expr) -> Any:
        if isinstance(node, Const | Var):
            return node.value if isinstance(node, Const) else outer[node.name]
        function: Any = _UFUNCS[node.name] if isinstance(node, Op) else np.where
        return function(*map(value, node.children))

    return np.broadcast_to(value(from_ast(expr, Var)), length)
