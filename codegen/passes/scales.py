"""Runs a product as written where a scale that is packed with one operand leaves the range of floats.

    P = alpha * B;  C += A @ P      ->      P = alpha * B;  C += A @ P if in_range(P) else (alpha * A) @ B

`alpha * A[i, k] * B[k, j]` is fastest as `A[i, k] * (alpha * B[k, j])`, with the second factor in a buffer.
But `alpha * B` can overflow or underflow where the source does not. So each buffer is searched once it is
filled, and a block that has such an element takes plain loops over the separate factors.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments, is_straight_line
from polyopt.model.analysis.reductions import operator_reduction
from polyopt.model.expr import (
    ZERO,
    Expr,
    Load,
    Op,
    Var,
    all_of,
    any_of,
    const,
    fill,
    op,
    parts,
    rewrite,
    select,
    walk,
)
from polyopt.model.program import Array, Role
from polyopt.model.regrouping import Regrouped
from polyopt.model.tree import LoopKind


@dataclass(frozen=True)
class _Buffer:
    array: Array
    factors: tuple[Expr, ...]  # of the first statement that fills it

    def apart(self, number: int) -> Array:
        """Holds one of the factors. The buffer itself is free for the first."""
        if number == self.varying[0]:
            return self.array
        return replace(self.array, name=f"{self.array.name}$factor{number}")

    @property
    def varying(self) -> list[int]:
        return [number for number, factor in enumerate(self.factors) if factor.children or factor.variables]


def guard_scales(block: ir.Block) -> ir.Block:
    if not any(isinstance(node, Regrouped) for node in walk(*ir.expressions(block))):
        return block
    return tuple(map(_guarded, block))


def _guarded(node: ir.Stmt) -> ir.Stmt:
    arrays: list[Array] = []
    items: ir.Block = (node,)
    while items and isinstance(last := items[-1], ir.Allocate):
        arrays.append(last.array)
        items = (*items[:-1], *last.body)
    buffers = {array.name: buffer for array in arrays if (buffer := _buffer(array, items))}
    fills = [n for n, item in enumerate(items) if _written((item,)) & buffers.keys()]
    if not fills or not _written(items[fills[0] : fills[-1] + 1]) <= {array.name for array in arrays}:
        return ir.map_blocks(node, guard_scales)
    first, middle = fills[0], fills[-1] + 1
    end = 1 + max(n for n, item in enumerate(items) if not item.arrays.isdisjoint(buffers))
    is_static = all(item.is_static for item in items[first:middle])  # so that its loops can be run again
    if not is_static or any(_products(items[first:middle], name) for name in buffers):
        return ir.map_blocks(node, guard_scales)
    versions = _versions(buffers, items[first:middle], items[middle:end])
    body = (*guard_scales(items[:first]), versions, *guard_scales(items[end:]))
    for array in reversed(arrays):
        body = (ir.Allocate(array, body),)
    return body[0]


def _written(block: ir.Block) -> set[str]:
    return {t.array for assign in assignments(block) for t in assign.targets if isinstance(t, Load)}


def _products(block: ir.Block, array: str) -> list[Regrouped]:
    found = (node for node in walk(*ir.expressions(block)) if isinstance(node, Regrouped))
    return [node for node in found if isinstance(node.args[0], Load) and node.args[0].array == array]


def _factors(value: Expr, count: int) -> tuple[Expr, ...]:
    """Those of a product from left to right, or none if it is not one."""
    if count == 1:
        return (value,)
    left = _factors(value.args[0], count - 1) if isinstance(value, Op) and value.name == "mul" else ()
    return left and (*left, value.children[1])


def _buffer(array: Array, block: ir.Block) -> _Buffer | None:
    """The array, if it holds the groups of regrouped products and serves nothing else."""
    products = _products(block, array.name)
    fills = [assign for assign in assignments(block) if array.name in _written((assign,))]
    if not products or not fills or len({product.grouped for product in products}) > 1:
        return None
    factors = [_factors(assign.values[0], products[0].grouped) for assign in fills]
    users = (node for node in walk(*ir.expressions(block)) if node not in products)
    reads = (child for node in users for child in node.children if isinstance(child, Load))
    values = (value for assign in assignments(block) for value in assign.values if isinstance(value, Load))
    is_shared = any(read.array == array.name for read in (*reads, *values))
    return _Buffer(array, factors[0]) if all(factors) and not is_shared else None


def _versions(buffers: dict[str, _Buffer], fills: ir.Block, users: ir.Block) -> ir.Stmt:
    dtype = next(iter(buffers.values())).array.dtype.real
    found = Array(f"{next(iter(buffers))}$marked", dtype, (), Role.TEMPORARY)
    count = max(
        (n.width for n in ir.nodes(fills) if isinstance(n, ir.For) and n.kind is LoopKind.VECTOR), default=1
    )
    lanes = Array(f"{found.name}$lanes", dtype, (const(count),), Role.TEMPORARY)
    any_found = operator_reduction("max", dtype)
    zero, one = const(0, dtype), const(1, dtype)

    def filled(node: ir.Stmt) -> tuple[Load, _Buffer, tuple[Expr, ...]] | None:
        match node:
            case ir.Assign((Load(name) as element,), (value,)) if name in buffers:
                return element, buffers[name], _factors(value, len(buffers[name].factors))
        return None

    def search(block: ir.Block, test: Callable[[Load, tuple[Expr, ...]], Expr], cell: Load) -> ir.Block:
        """The loops of the fills, to find an element that meets a test."""
        return tuple(new for node in block for new in searching(node, test, cell))

    def searching(node: ir.Stmt, test: Callable[[Load, tuple[Expr, ...]], Expr], cell: Load) -> ir.Block:
        if fill_of := filled(node):
            return (ir.Assign((cell,), (select(test(fill_of[0], fill_of[2]), one, cell),), found.name),)
        if isinstance(node, ir.For) and node.kind is LoopKind.VECTOR:
            if is_straight_line(node) and node.window:
                cell = lanes.at(Var(node.variable) - node.window[0])
            else:
                node = replace(node, partials=(ir.Partial((found.name,), any_found),))
            return (replace(node, body=search(node.body, test, cell)),)
        node = ir.map_blocks(node, lambda inner: search(inner, test, cell))
        return () if isinstance(node, ir.Assign) else _plain(node)

    def finding(test: Callable[[Load, tuple[Expr, ...]], Expr]) -> ir.Block:
        lane = Var(f"{found.name}$lane")
        clear = ir.For(lane.name, ZERO, const(count), 1, (ir.Assign((lanes.at(lane),), (zero,)),))
        join = ir.Assign((found.at(),), (op("max", found.at(), lanes.at(lane)),))
        steps = (clear, *search(fills, test, found.at()), replace(clear, body=(join,)))
        return ir.Assign((found.at(),), (zero,)), ir.Allocate(lanes, steps)

    def separating(node: ir.Stmt) -> ir.Block:
        if fill_of := filled(node):
            element, buffer, factors = fill_of
            return tuple(
                ir.Assign((buffer.apart(n).at(*element.indices),), (factors[n],)) for n in buffer.varying
            )
        return () if isinstance(node, ir.Assign) else _plain(node)

    def as_written(node: Expr) -> Expr:
        match node:
            case Regrouped(_, (Load(name, indices), other)) if name in buffers:
                buffer = buffers[name]
                factors = (
                    buffer.apart(n).at(*indices) if n in buffer.varying else factor
                    for n, factor in enumerate(buffer.factors)
                )
                return fill(node.source, (other, *factors))
        return node

    slow = ir.map_expressions(ir.rewrite_nodes(users, _plain), lambda expr: rewrite(expr, as_written))
    slow = (*ir.rewrite_nodes(fills, separating), *slow)
    for buffer in buffers.values():
        for number in buffer.varying[1:]:
            slow = (ir.Allocate(buffer.apart(number), slow),)
    # The buffer is in the cache, so it is searched first. Only what is odd in it needs the source.
    exact = finding(lambda _, factors: _leaves_range(factors))
    if all(len(buffer.factors) == 2 for buffer in buffers.values()):
        exact = (*finding(lambda element, _: _is_abnormal(element)), ir.If(op("ne", found.at(), zero), exact))
    return ir.Allocate(found, (*fills, *exact, ir.If(op("eq", found.at(), zero), guard_scales(users), slow)))


def _is_abnormal(value: Expr) -> Expr:
    if value.dtype.is_complex:  # where the parts of a product overflow, they may leave NaN
        size = op("add", *(op("abs", part) for part in parts(value)))
        return any_of(_is_abnormal(size), op("isnan", size))
    least = const(value.dtype.smallest_normal, value.dtype)
    return any_of(op("lt", op("abs", value), least), op("isinf", value))


def _leaves_range(factors: tuple[Expr, ...]) -> Expr:
    """Zeros, infinities and NaN give the same in any grouping, so data that has them stays fast."""
    products = list(accumulate(factors, lambda a, b: op("mul", a, b)))[1:]
    are_ordinary = (all_of(op("isfinite", f), op("ne", f, const(0, f.dtype))) for f in factors)
    return all_of(*are_ordinary, any_of(*map(_is_abnormal, products)))


def _plain(node: ir.Stmt) -> ir.Block:
    """Rare code is worth no copies and no vectors."""
    if not isinstance(node, ir.For):
        return (node,)
    plain = ir.For(node.variable, node.start, node.stop, node.step, node.body, window=node.window)
    return (plain,) if node.body else ()
