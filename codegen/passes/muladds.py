"""Decides which products are fused into the addition that follows, with one rounding for both.

    a * b + c      ->      muladd(a, b, c)

A fused product is never rounded, so it differs from the same product anywhere else: with `z = x * g`, a fused
`z - z.min()` can be negative. A product is therefore fused only if all that may have its value go into one
and the same sum. The terms of a contraction, such as a matrix product or a table of squared distances,
are always fused.
Nothing else is fused that decides when a loop over scalars ends: one rounding can change an escape time.

The result is the operator "muladd". No compiler is left to choose, since it may choose in two ways.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import combinations
from typing import TypeGuard

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.codegen.passes.value_classes import ValueClasses
from polyopt.model.expr import Const, Expr, Load, Op, const, loads, op, rewrite, walk

Term = tuple[bool, Op]  # whether it is subtracted, and the product
_Computing = ir.Assign | ir.If | ir.Let


def fuse_products(function: ir.Function, backend: Backend) -> ir.Block:
    """A compiler that `may_contract` is left the contractions, and kept from any other product."""
    block = ir.map_expressions(function.body, lambda expr: rewrite(expr, _square_as_product))
    roots = [
        expr for node in ir.nodes(block) if isinstance(node, _Computing) for expr in ir.own_expressions(node)
    ]
    if not any(map(_is_product, walk(*roots))):
        return block
    classes = ValueClasses(roots, assignments(block))
    contractions = {id(each): terms for each in assignments(block) if (terms := _contracted(each, classes))}
    seen: list[Expr] = []
    for node in ir.nodes(block):
        if id(node) in contractions:
            seen += (factor for _, product in contractions[id(node)] for factor in product.args)
        elif isinstance(node, _Computing):
            seen += ir.own_expressions(node)
    seen += filter(_is_product, walk(*_deciding_exits(block)))
    fused = _Fusion(seen, classes, backend.may_contract).rewritten

    def rule(node: ir.Stmt) -> ir.Block:
        if not (isinstance(node, ir.Assign) and id(node) in contractions):
            return (ir.map_own_expressions(node, fused) if isinstance(node, _Computing) else node,)
        total = target = fused(node.targets[0])
        for is_subtracted, product in contractions[id(node)]:
            factors = tuple(map(fused, product.args))
            if backend.may_contract:
                total = op("sub" if is_subtracted else "add", total, product.with_children(factors))
            else:
                total = ir.muladd(op("neg", factors[0]) if is_subtracted else factors[0], factors[1], total)
        return (replace(node, targets=(target,), values=(total,)),)

    return ir.rewrite_nodes(block, rule)


def _deciding_exits(block: ir.Block) -> list[Expr]:
    """The tests that end loops, and all that flows into them. A loop that sweeps over arrays is left out."""
    found: list[Expr] = []
    for loop in (node for node in ir.nodes(block) if isinstance(node, ir.While)):
        inside = list(ir.nodes(loop.body))
        sweeps = (each for node in inside if isinstance(node, ir.For) for each in assignments(node.body))
        if not any(target.children for each in sweeps for target in each.targets):
            found += (node.condition for node in inside if isinstance(node, ir.If) and node.may_break)
    sources: dict[str, list[Expr]] = defaultdict(list)
    for each in assignments(block) if found else ():
        for target, value in zip(each.targets, each.values, strict=False):
            if isinstance(target, Load):
                sources[target.array].append(value)
    for expr in found:  # which grows
        found += (value for element in loads(expr) for value in sources.pop(element.array, ()))
    return found


def _square_as_product(node: Expr) -> Expr:
    match node:
        case Op("pow", (base, Const(2))) if node.dtype.is_float:
            return op("mul", base, base)
    return node


def _is_product(node: Expr) -> TypeGuard[Op]:
    return isinstance(node, Op) and node.name == "mul" and node.dtype.is_float


def _is_sum(node: Expr) -> TypeGuard[Op]:
    return isinstance(node, Op) and node.name in ("add", "sub") and node.dtype.is_float


def _contracted(assign: ir.Assign, classes: ValueClasses) -> list[Term]:
    """The terms of `C[i, j] += A[i, k] * B[k, j] + ...`, in which each factor serves many elements."""
    if assign.reduction is None or len(assign.targets) > 1 or not _is_sum(assign.values[0]):
        return []
    target, terms = assign.targets[0], _terms(assign.values[0], False)
    products = [(sign, term) for sign, term in terms if _is_product(term)]
    if (False, target) not in terms or len(products) != len(terms) - 1:
        return []
    for _, product in products:
        first, second = product.args
        is_distance = first == second and isinstance(first, Op) and first.name == "sub"
        left, right = (factor.variables for factor in (first if is_distance else product).children)
        if left <= right or right <= left or left & right <= target.variables:
            return []
    cancels = (s != t and classes.form(p) == classes.form(q) for (s, p), (t, q) in combinations(products, 2))
    return [] if any(cancels) else products


def _terms(value: Expr, is_subtracted: bool) -> list[tuple[bool, Expr]]:
    if not _is_sum(value):
        return [(is_subtracted, value)]
    left, right = value.args
    return _terms(left, is_subtracted) + _terms(right, is_subtracted != (value.name == "sub"))


class _Fusion:
    """`seen` are the expressions whose values are stored or tested."""

    def __init__(self, seen: list[Expr], classes: ValueClasses, may_contract: bool) -> None:
        self._classes = classes
        self._done: dict[Expr, Expr] = {}
        # For each form of product, the forms of the sums that could fuse it, and None for any other use.
        self._uses: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self._added: set[Hashable] = set()  # the classes that a C compiler must not take for products
        for product in filter(_is_product, seen):
            self._uses[classes.form(product)].add(None)
        for node in walk(*seen):
            products = list(filter(_is_product, node.children))
            # Of two products only one could be fused, and `a * b - c * d` is zero if they are equal.
            use = classes.form(node) if _is_sum(node) and len(products) == 1 else None
            for product in products:
                self._uses[classes.form(product)].add(use)
            if may_contract and _is_sum(node):
                self._added.update(map(classes.of, node.args))

    def rewritten(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self._rewritten(node)
        return self._done[node]

    def _rewritten(self, node: Expr) -> Expr:
        if _is_sum(node):
            for position, term in enumerate(node.args):
                if _is_product(term) and self._is_fused(term):
                    x, y, z = map(self.rewritten, (*term.args, node.args[1 - position]))
                    if node.name == "add":
                        return ir.muladd(x, y, z)
                    return ir.muladd(op("neg", x), y, z) if position else ir.muladd(x, y, op("neg", z))
        children = tuple(map(self.rewritten, node.children))
        if _is_product(node) and self._classes.of(node) in self._added:
            # Adding -0.0 changes no value. It rounds the product, at no cost, and vectorises.
            return ir.muladd(children[0], children[1], const(-0.0, node.dtype))
        return node if children == node.children else node.with_children(children)

    def _is_fused(self, product: Op) -> bool:
        uses = self._uses[self._classes.form(product)]
        return len(uses) == 1 and None not in uses
