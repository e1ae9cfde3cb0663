"""Gives the source's loop variables back to a transformed nest: `i = 32 * i_outer + i_inner`, then `A[i]`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr, Op, Var, loads
from polyopt.model.linear import Linear, linear


def with_source_iterators(function: ir.Function) -> ir.Block:
    """The body, with assignments to `Var`s at the top of some loops."""
    program = function.program

    def visit(block: ir.Block, taken: frozenset[str]) -> ir.Block:
        return tuple(
            loop(node, taken | {node.variable})
            if isinstance(node, ir.For)
            else ir.map_blocks(node, lambda inner: visit(inner, taken))
            for node in block
        )

    def loop(node: ir.For, taken: frozenset[str]) -> ir.For:
        body, definitions = visit(node.body, taken), []
        for name, value in _candidates(node.variable, body):
            shorter = body if name in taken else _abbreviated(body, Var(name), linear(value))
            if shorter != body:
                body, taken = shorter, taken | {name}
                definitions.append(ir.Assign((Var(name),), (value,)))
        return replace(node, body=(*definitions, *body))

    return visit(function.body, frozenset({*function.arrays, *program.sizes, *program.by_name}))


def _candidates(variable: str, body: ir.Block) -> list[tuple[str, Expr]]:
    """The iterators that are sums, and known from this loop on. The most used come first."""
    inside = list(ir.nodes(body))
    inner = {node.variable for node in inside if isinstance(node, ir.For)}
    assignments = [node for node in inside if isinstance(node, ir.Assign)]
    inner |= {target.name for node in assignments for target in node.targets if isinstance(target, Var)}
    uses = Counter(pair for node in assignments for pair in node.instance)
    return [
        (name, value)
        for (name, value), _ in uses.most_common()
        if variable in value.variables
        and inner.isdisjoint({name, *value.variables})
        and len(linear(value).terms) > 1
    ]


def _abbreviated(block: ir.Block, name: Var, value: Linear) -> ir.Block:
    atom, factor = next(iter(value.terms.items()))

    def shorten(expr: Expr) -> Expr:
        if isinstance(expr, Op) and expr.dtype is INDEX and expr.name in ("add", "sub"):
            form = linear(expr)
            times = form.terms.get(atom, 0) // factor
            is_inside = times and all(form.terms.get(term) == times * c for term, c in value.terms.items())
            if is_inside and not loads(expr):  # the user's own arithmetic on data stays as written
                return (Linear({name: times}) + form - value * times).expr()
        return expr.with_children(tuple(map(shorten, expr.children)))

    return ir.map_expressions(block, shorten)
