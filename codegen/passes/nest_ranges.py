"""Tests the subscripts of short rows once, at the corners of the nest that holds them.

    for p in range(m):                          if 0 <= p * s + k < n for p and k at their ends:
        for k in range(h):              ->          for p in range(m):  for k in range(h):  x[p * s + k] = 0
            x[checked(p * s + k)] = 0           else: (as it was)

A subscript that is linear in each of the two variables has its extremes there. The early stages of a fast
Fourier transform have rows of one or two elements, for which a test of their own would be most of the work.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments, has_iterations, varying_in
from polyopt.codegen.passes.polynomials import are_modest, degree, is_below, polynomial, usual_subscripts
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    COMPARISONS,
    FALSE,
    ZERO,
    Checked,
    Expr,
    Load,
    Op,
    Select,
    Var,
    all_of,
    loads,
    may_fault,
    op,
    operands,
    replace_nodes,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.tree import LoopKind


class _Irregular(Exception):
    pass


def with_corners_tested(outer: ir.For) -> ir.If | None:
    """For arguments that do not overlap."""
    if outer.step != 1 or outer.kind is not LoopKind.SERIAL or outer.loop_count > 4:
        return None
    try:
        return _Nest(outer).versions()
    except _Irregular:
        return None


def is_two_versions(node: ir.If) -> bool:
    """Whether its second side is a copy of the first, for rare cases."""
    return bool(node.otherwise) and ir.statements_in(node.then) == ir.statements_in(node.otherwise)


class _Nest:
    def __init__(self, outer: ir.For) -> None:
        self._outer, self._counter, self._varying = outer, Var(outer.variable), varying_in(outer)
        self._changed = {t.array for a in assignments(outer.body) for t in a.targets if isinstance(t, Load)}
        self._changed |= {node.array.name for node in ir.nodes(outer.body) if isinstance(node, ir.Allocate)}
        self._leaves: dict[Expr, None] = {}
        self._computed: list[Expr] = []  # what must not overflow
        self._tests: list[Expr] = []
        self._has_subscripts = False

    def versions(self) -> ir.If | None:
        outer = self._outer
        body = self._stripped(outer.body, {})
        ends = {self._counter: (outer.start, outer.stop - 1)}
        modest = are_modest(self._computed, self._leaves, ends) if self._has_subscripts else None
        if modest is None:
            return None
        tests = (
            substitute(test, {outer.variable: end}) for test in self._tests for end in ends[self._counter]
        )
        is_safe = select(has_iterations(outer), all_of(modest, *tests), FALSE)
        return ir.If(is_safe, (replace(outer, body=body),), (outer,))

    def _is_fixed(self, expr: Expr) -> bool:
        are_scalars = all(not each.indices and each.array not in self._changed for each in loads(expr))
        is_plain = not any(isinstance(node, Select | ir.Register) for node in walk(expr)) and not may_fault(
            expr
        )
        return are_scalars and is_plain and expr.variables.isdisjoint(self._varying)

    def _linear(self, expr: Expr, values: dict[str, Expr]) -> Expr | None:
        """In terms of what is known outside, if it is linear in the outer variable."""
        form = polynomial(substitute(expr, values), self._counter, self._is_fixed, self._leaves)
        if form is None or degree(form, self._counter) > 1:
            return None
        self._computed.append(form)
        return form

    def _required(self, expr: Expr, values: dict[str, Expr]) -> Expr:
        if (form := self._linear(expr, values)) is None:
            raise _Irregular
        return form

    def _stripped(self, block: ir.Block, values: dict[str, Expr]) -> ir.Block:
        result: list[ir.Stmt] = []
        for node in block:
            match node:
                case ir.Let(variable, value, body):
                    inside = values | {variable: self._required(value, values)}
                    result.append(replace(node, body=self._stripped(body, inside)))
                case ir.If(condition, then, _) if node.loop_count and is_two_versions(node):
                    self._tests += (self._convex(term, values) for term in operands(condition, "and"))
                    result += self._stripped(then, values)
                case ir.Allocate(_, body):
                    result.append(replace(node, body=self._stripped(body, values)))
                case ir.For(step=1) if node.loop_count == 1:
                    result.append(self._row(node, values))
                case ir.Assign():
                    result.append(node)
                case _:
                    raise _Irregular
        return tuple(result)

    def _convex(self, term: Expr, values: dict[str, Expr]) -> Expr:
        if (
            not isinstance(term, Op)
            or term.name not in COMPARISONS - {"ne"}
            or term.args[0].dtype is not INDEX
        ):
            raise _Irregular
        return op(term.name, *(self._required(side, values) for side in term.args))

    def _row(self, row: ir.For, values: dict[str, Expr]) -> ir.For:
        first, last = self._required(row.start, values), self._required(row.stop - 1, values)
        # Where rows differ in length some may be empty, and their subscripts mean nothing.
        if self._counter.name in simplify(last - first).variables:
            raise _Irregular
        if any(isinstance(node, ir.Call | ir.Resize) for node in ir.nodes(row.body)):
            raise _Irregular
        plain: dict[Checked, Expr] = {}
        variable, inside = Var(row.variable), set(ir.variables_bound(row.body))
        for subscript in dict.fromkeys(usual_subscripts(row.body)):
            index = polynomial(subscript.index, variable, lambda e: _is_atom(e, variable, inside), {})
            if index is None or degree(index, variable) > 1 or not self._is_fixed(subscript.extent):
                continue
            ends = [self._linear(substitute(index, {row.variable: end}), values) for end in (first, last)]
            if all(ends):
                limit = simplify(op("max", subscript.extent, ZERO))
                self._tests += (is_below(end, limit) for end in filter(None, ends))
                plain[subscript] = index
        if any(isinstance(node, Checked) and node not in plain for node in usual_subscripts(row.body)):
            raise _Irregular  # the row's own test may do more
        self._has_subscripts |= bool(plain)
        return replace(row, body=ir.map_expressions(row.body, lambda expr: replace_nodes(expr, plain)))


def _is_atom(expr: Expr, variable: Var, inside: set[str]) -> bool:
    """A part of a subscript that does not move along the row. Its value at the corners is checked later."""
    return expr.variables.isdisjoint({variable.name, *inside}) and not may_fault(expr)
