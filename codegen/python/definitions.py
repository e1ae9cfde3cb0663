"""Gives names to parts of the index arithmetic, so that a transformed nest is short enough to read.

    j1_base = 32 * j0 + 8 * j1              an offset that several bounds and subscripts share
    j2_stop = min(8, n - j1_base)           a bound that is long, or repeated
    j = j1_base + j2                        a loop variable of the source

Each is an assignment to a `Var`, in the outermost loop that knows its value.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.python.comments import Comment, remarks
from polyopt.codegen.python.expressions import expression_text
from polyopt.codegen.python.layout import INDENT, WIDTH
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import TRUE, Expr, Op, Var, loads, may_fault, operands
from polyopt.model.linear import Linear, linear
from polyopt.model.program import fresh_name

_LEAST_OFFSET_TERMS = 4  # that an offset's name stands for, over all its uses
_LEAST_REPEATED_BOUND = 24  # characters
_LONGEST_BOUND = 56


def with_definitions(function: ir.Function) -> ir.Block:
    program = function.program
    body = ir.rewrite_nodes(function.body, _without_estimates)
    reserved = frozenset(
        {program.name, *function.arrays, *program.sizes, *program.by_name, *ir.statements_in(body)}
    )
    reserved |= {parameter.name for parameter in program.parameters}
    body = _with_sums_named(body, _iterators(body), reserved, program.names | defined_in(body))
    taken = reserved | program.names | defined_in(body)
    return _with_bounds_named(body, 1, frozenset(program.sizes), taken)


def defined_in(block: ir.Block) -> frozenset[str]:
    """The variables of the loops and the definitions."""
    return frozenset({*ir.variables_bound(block), *(name for name, _ in _definitions(ir.nodes(block)))})


def _definitions(nodes: Iterable[ir.Stmt]) -> list[tuple[str, Expr]]:
    assignments = (node for node in nodes if isinstance(node, ir.Assign) and node.targets)
    return [(name.name, node.values[0]) for node in assignments if isinstance(name := node.targets[0], Var)]


def _without_estimates(node: ir.Stmt) -> ir.Block:
    """They are not printed, so they must not count as uses."""
    return (replace(node, worth_threads=TRUE, grains=ir.PLENTY) if isinstance(node, ir.For) else node,)


def _iterators(block: ir.Block) -> list[tuple[str, Expr]]:
    """The iterators whose values are sums. The most used come first."""
    uses = Counter(pair for node in ir.nodes(block) if isinstance(node, ir.Assign) for pair in node.instance)
    return [(name, value) for (name, value), _ in uses.most_common() if len(linear(value).terms) > 1]


def _with_sums_named(
    block: ir.Block, iterators: list[tuple[str, Expr]], reserved: frozenset[str], taken: frozenset[str]
) -> ir.Block:
    """A statement that packs an operand has no source, and borrows the `iterators` of the others."""

    def visit(node: ir.Stmt) -> ir.Stmt:
        if not isinstance(node, ir.For):
            around = reserved | {node.variable} if isinstance(node, ir.While | ir.Let) else reserved
            return ir.map_blocks(node, lambda inner: _with_sums_named(inner, iterators, around, taken))
        body = _with_sums_named(node.body, iterators, reserved | {node.variable}, taken)
        inner = defined_in(body)
        named: dict[str, Expr] = {}
        for name, value in dict.fromkeys([*_iterators(body), *iterators]):
            is_known = node.variable in value.variables and inner.isdisjoint(value.variables)
            if is_known and name not in {*reserved, node.variable, *inner, *named}:
                shorter, uses = _abbreviated(body, Var(name), linear(value))
                if uses:
                    body, named[name] = shorter, value
        if offset := _offset(node.variable, inner.union(named), body):
            name = fresh_name(f"{node.variable}_base", reserved | taken)
            shorter, uses = _abbreviated(body, Var(name), linear(offset))
            if uses * len(linear(offset).terms) >= _LEAST_OFFSET_TERMS and len(name) <= _length(offset):
                body, named[name] = shorter, offset
        return replace(node, body=(*(ir.Assign((Var(n),), (value,)) for n, value in named.items()), *body))

    return tuple(map(visit, block))


def _offset(variable: str, inner: frozenset[str], body: ir.Block) -> Expr | None:
    """Where a tile of this loop begins: the commonest outer part of the iterators and lower bounds inside."""
    starts = (node.start for node in ir.nodes(body) if isinstance(node, ir.For))
    values = [value for _, value in _definitions(ir.nodes(body))]
    parts: Counter[Expr] = Counter()
    for value in (*values, *(part for start in starts for part in operands(start, "max"))):
        terms = {atom: c for atom, c in linear(value).terms.items() if inner.isdisjoint(atom.variables)}
        if Var(variable) in terms and all(isinstance(atom, Var) and c > 1 for atom, c in terms.items()):
            parts[Linear(terms).expr()] += 1
    return parts.most_common(1)[0][0] if parts else None


def _length(expr: Expr) -> int:
    return len(expression_text(expr))


def _abbreviated(block: ir.Block, name: Var, value: Linear) -> tuple[ir.Block, int]:
    """The block with `name` in place of each multiple of `value`, and how many there were."""
    atom, factor = next(iter(value.terms.items()))
    uses = 0

    def shorten(expr: Expr) -> Expr:
        nonlocal uses
        if not atom.variables <= expr.variables:
            return expr
        if isinstance(expr, Op) and expr.dtype is INDEX and expr.name in ("add", "sub", "mul"):
            form = linear(expr)
            times = form.terms.get(atom, 0) // factor
            is_inside = times and all(form.terms.get(term) == times * c for term, c in value.terms.items())
            is_shorter = abs(times) == 1 or len(value.terms) > 1
            if is_inside and is_shorter and not loads(expr):  # the user's arithmetic on data stays as written
                uses += 1
                return (Linear({name: times}) + form - value * times).expr()
        return expr.with_children(tuple(map(shorten, expr.children)))

    return ir.map_expressions(block, shorten), uses


def _with_bounds_named(block: ir.Block, depth: int, known: frozenset[str], taken: frozenset[str]) -> ir.Block:
    """The block is printed `depth` levels in, where the variables in `known` have their values."""
    known |= {name for name, _ in _definitions(block)}
    bounds: dict[Expr, list[tuple[str, bool]]] = {}
    for loop, level in _loops(block, depth):
        for bound, name, is_long in _bounds(loop, level):
            if bound.children and bound.variables <= known and not may_fault(bound):
                bounds.setdefault(bound, []).append((name, is_long))
    for bound, uses in bounds.items():
        is_repeated = len(uses) > 1 and _length(bound) >= _LEAST_REPEATED_BOUND
        if is_repeated or any(is_long for _, is_long in uses):
            name = fresh_name(uses[0][0], taken)
            block, taken = _with_bound_named(block, bound, Var(name)), taken | {name}

    def visit(node: ir.Stmt) -> ir.Stmt:
        inside = known | {node.variable} if isinstance(node, ir.For | ir.While | ir.Let) else known
        return ir.map_blocks(node, lambda b: _with_bounds_named(b, _depth_inside(node, depth), inside, taken))

    return tuple(map(visit, block))


def _depth_inside(node: ir.Stmt, depth: int) -> int:
    return depth + (not isinstance(node, ir.Allocate | ir.Let))


def _loops(block: ir.Block, depth: int) -> Iterator[tuple[ir.For, int]]:
    for node in block:
        if isinstance(node, ir.For):
            yield node, depth
        for inner in ir.inner_blocks(node):
            yield from _loops(inner, _depth_inside(node, depth))


def _bounds(loop: ir.For, depth: int) -> Iterator[tuple[Expr, str, bool]]:
    """Each bound, its name, and whether it is too long to stay in the loop's header."""
    start, stop = _length(loop.start), _length(loop.stop)
    room = WIDTH - INDENT * depth - len(f"for {loop.variable} in range(, ):  # {remarks(loop)}")
    for bound, suffix, own, other in (loop.start, "start", start, stop), (loop.stop, "stop", stop, start):
        name = f"{loop.variable}_{suffix}"
        beside = other if own >= other else len(name) + 1  # the longer bound is the first to get a name
        is_crowded = own + beside > room and own > 2 * len(name)
        yield bound, name, is_crowded or own > _LONGEST_BOUND


def _with_bound_named(block: ir.Block, bound: Expr, name: Var) -> ir.Block:
    """The definition goes just before the first use, and inside any `if` that holds all the uses."""

    def rename(node: ir.Stmt) -> ir.Block:
        if isinstance(node, ir.For) and bound in (node.start, node.stop):
            start, stop = (name if each == bound else each for each in (node.start, node.stop))
            return (replace(node, start=start, stop=stop),)
        return (node,)

    def define(nodes: ir.Block) -> ir.Block:
        users = [n for n, node in enumerate(nodes) if name in ir.expressions([node])]
        if not users:
            return nodes
        at = users[0]
        if len(users) == 1 and not isinstance(nodes[at], ir.For):
            return (*nodes[:at], ir.map_blocks(nodes[at], define), *nodes[at + 1 :])
        while at and isinstance(nodes[at - 1], Comment):
            at -= 1
        return (*nodes[:at], ir.Assign((name,), (bound,)), *nodes[at:])

    return define(ir.rewrite_nodes(block, rename))
