"""Gives a plain form to the `While`s that need none of their own.

    while v:  v &= v - 1;  c += 1       ->      if v > 0:  c += popcount(v);  v = 0
    for k in range(m):  if k > n: break;  S       ->      for k in range(min(m, n + 1)):  S

A loop over bits stays behind its closed form, for the negative numbers on which it may run for ever.
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import guarded, slack
from polyopt.codegen.passes.polynomials import are_modest
from polyopt.model.expr import (
    TRUE,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Var,
    cast,
    const,
    may_fault,
    op,
    rewrite,
)
from polyopt.model.linear import simplify
from polyopt.model.tree import LoopKind


def close_loops(block: ir.Block) -> ir.Block:
    def visit(node: ir.Stmt, in_vector: bool) -> ir.Block:
        if node.is_static:
            return (node,)
        in_vector |= isinstance(node, ir.For) and node.kind is LoopKind.VECTOR
        node = ir.map_blocks(node, lambda inner: tuple(n for each in inner for n in visit(each, in_vector)))
        if not isinstance(node, ir.While):
            return (node,)
        return _over_bits(node) or (None if in_vector else _with_stop(node)) or (node,)

    return tuple(new for node in block for new in visit(node, False))


def _with_stop(loop: ir.While) -> ir.Block | None:
    """For one that only an inequality of indices leaves, before it does anything else."""
    match loop.body:
        case (ir.If(leaves, (ir.Break(),), ()), *rest) if loop.stop is not None and abs(loop.step) == 1:
            form, counter = slack(leaves), Var(loop.variable)
        case _:
            return None
    if form is None or form.coefficient(counter) != loop.step or any(node.may_break for node in rest):
        return None
    others = form.without(counter)
    if not all(isinstance(atom, Var) and abs(factor) == 1 for atom, factor in others.terms.items()):
        return None
    bound = (others * -loop.step).expr()
    stop = simplify(op("min" if loop.step > 0 else "max", loop.stop, bound))
    is_modest = are_modest((bound,), others.terms, {})
    counted = ir.For(loop.variable, loop.start, stop, loop.step, tuple(rest))
    return guarded(is_modest, (counted,), (loop,)) if is_modest else None


def _over_bits(loop: ir.While) -> ir.Block | None:
    condition, body = ir.as_source_while(loop) or (TRUE, ())
    match _plain(condition):
        case Op("ne" | "gt", (Load(_, ()) as word, Const(0))) if word.dtype.is_integer and len(body) <= 2:
            pass
        case _:
            return None
    steps = [node for node in body if isinstance(node, ir.Assign)]
    pairs = [pair for node in steps for pair in zip(node.targets, node.values, strict=True)]
    if len(steps) < len(body) or len(pairs) != 2 or [target for target, _ in pairs].count(word) != 1:
        return None
    (total, addition), (_, shorter) = sorted(pairs, key=lambda pair: pair[0] == word)
    is_added_first = pairs[0][0] == total or len(steps) == 1
    if not (isinstance(addition, Op | Raising) and addition.name == "add" and addition.args[0] == total):
        return None
    if (
        not total.dtype.is_integer
        or word in total.children
        or any(index.children for index in total.children)
    ):
        return None
    one, item, shorter = const(1, word.dtype), _plain(addition.args[1]), _plain(shorter)
    halves = shorter in (op("shr", word, one), word // 2)
    lowest = (cast(bit, total.dtype) for bit in (op("and", word, one), word % 2))
    counts_steps = item == const(1, total.dtype)
    clears_lowest = shorter in (op("and", word, word - 1), op("and", word - 1, word))
    if not ((halves or clears_lowest) if counts_steps else (halves and is_added_first and item in lowest)):
        return None
    name = "significant_bits" if counts_steps and halves else "popcount"
    count = cast(Op(name, (word,), word.dtype), total.dtype)
    added = addition.with_children((total, count, *addition.children[2:]))
    closed = replace(steps[0], targets=(total, word), values=(added, const(0, word.dtype)))
    if not word.dtype.is_signed or (
        not halves and not may_fault(*(value for t, value in pairs if t == word))
    ):
        return guarded(condition, (closed,))  # the sign is a bit like any other
    is_positive = op("gt", word, const(0, word.dtype))
    return *guarded(is_positive, (closed,)), *(() if _plain(condition) == is_positive else (loop,))


def _plain(expr: Expr) -> Expr:
    """None of these operations fails on a positive number."""
    expr = rewrite(expr, lambda node: node.plain if isinstance(node, Raising) else node)
    match expr:
        case Op("invert", (Op("eq", args),)):
            return op("ne", *args)
    return expr
