"""The test before a parallel loop that the segments of its iterations lie in order, and so apart."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from polyopt.codegen.ir import Allocate, Assign, For, If, Partial, Stmt
from polyopt.model.analysis.reductions import operator_reduction
from polyopt.model.body import Segment
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import ONE, ZERO, Expr, Load, Var, all_of, cast, op, rewrite, substitute
from polyopt.model.linear import simplify
from polyopt.model.program import Array, Role
from polyopt.model.tree import LoopKind

LANES = 16


def with_inspector(loop: For, segments: Iterable[Segment], name: str) -> Stmt:
    """The loop, on threads where the test passes. `name` is for the variable that holds the outcome."""
    low, high = (loop.start, loop.stop) if loop.step > 0 else (loop.stop + 1, loop.start + 1)
    flag = Array(name, INDEX, (), Role.TEMPORARY)
    reduction = operator_reduction("and", INDEX)

    def everywhere(start: Expr, holds: Expr) -> For:
        update = Assign((flag.at(),), (op("and", flag.at(), cast(holds, INDEX)),), name, reduction)
        partials = (Partial((name,), reduction),)
        details = LoopKind.VECTOR, LANES, None, partials, True
        return For(loop.variable, simplify(start), simplify(high), 1, (update,), *details, level=loop.level)

    tests = []
    for segment in dict.fromkeys(segments):
        tests.append(
            everywhere(low, all_of(op("le", ZERO, segment.low), op("le", segment.low, segment.high)))
        )
        before = _tidy(substitute(segment.high, {loop.variable: Var(loop.variable) - 1}))
        if before != _tidy(segment.low):
            tests.append(everywhere(low + 1, op("le", before, segment.low)))
    serial = replace(loop, kind=LoopKind.SERIAL, partials=(), independent=False)
    return Allocate(
        flag, (Assign((flag.at(),), (ONE,), name), *tests, If(op("ne", flag.at(), ZERO), (loop,), (serial,)))
    )


def _tidy(expr: Expr) -> Expr:
    return rewrite(
        expr,
        lambda node: (
            node.with_children(tuple(map(simplify, node.children))) if isinstance(node, Load) else node
        ),
    )
