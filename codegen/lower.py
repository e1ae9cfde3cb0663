"""The way from a scheduled program to the loop IR, and the order of the passes over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from polyopt.codegen.ir import Block, For, Function, Stmt, rewrite_nodes
from polyopt.codegen.loops.build import build_loops
from polyopt.codegen.passes.accumulators import promote_accumulators
from polyopt.codegen.passes.argmax_indices import narrow_positions
from polyopt.codegen.passes.blends import blend_selects
from polyopt.codegen.passes.compensation import accurate_sums
from polyopt.codegen.passes.full_tiles import separate_full_tiles
from polyopt.codegen.passes.intrinsics import call_intrinsics
from polyopt.codegen.passes.muladds import fuse_products
from polyopt.codegen.passes.narrowing import narrow_integers
from polyopt.codegen.passes.prefetch import insert_prefetches
from polyopt.codegen.passes.recurrences import carry_recurrences
from polyopt.codegen.passes.scales import guard_scales
from polyopt.codegen.passes.threads import prepare_threads
from polyopt.codegen.passes.transposes import transpose_in_registers
from polyopt.codegen.passes.unroll import unroll
from polyopt.codegen.passes.vectorize import vectorize
from polyopt.model.analysis.reductions import is_float_product
from polyopt.model.analysis.summation import Summation
from polyopt.model.program import Program
from polyopt.model.tree import LoopKind, Node
from polyopt.target import Target

Pass = Callable[[Function], Block]


def plain_ir(program: Program, order: Node, strict_fp: bool = False) -> Function:
    """The loops that `order` describes, with each temporary shrunk to what is live."""
    return Function(program, rewrite_nodes(build_loops(program, order), _products_in_order), strict_fp)


def _products_in_order(node: Stmt) -> Block:
    if isinstance(node, For) and any(is_float_product(partial.reduction) for partial in node.partials):
        return (replace(node, kind=LoopKind.SERIAL, width=0, partials=(), independent=False),)
    return (node,)


def portable_ir(function: Function) -> Function:
    """Plain IR made ready for a C compiler: parallel loops have no `partials`, and full tiles stand apart."""
    return _run(
        function,
        lambda f: guard_scales(f.body),
        prepare_threads,
        lambda f: call_intrinsics(f.body, in_c=True),
        lambda f: accurate_sums(f, in_c=True),
        lambda f: f.body if f.strict_fp else fuse_products(f.body, in_c=True),
        lambda f: separate_full_tiles(f.body),
    )


def machine_ir(function: Function, target: Target) -> Function:
    """Plain IR made ready for LLVM."""
    has_fma = target.has("fma") or not target.triple.startswith("x86_64")
    return _run(
        function,
        lambda f: guard_scales(f.body),
        prepare_threads,
        lambda f: call_intrinsics(f.body, in_c=False),
        lambda f: insert_prefetches(f.body),
        lambda f: accurate_sums(f, in_c=False),
        lambda f: fuse_products(f.body) if has_fma and not f.strict_fp else f.body,
        lambda f: separate_full_tiles(f.body),
        lambda f: unroll(f.body),
        lambda f: vectorize(f.body, target),
        lambda f: blend_selects(f.body),
        lambda f: f.body if f.may_overlap else promote_accumulators(f.body, _blocked(f)),
        lambda f: f.body if f.may_overlap else carry_recurrences(f.body),
        lambda f: f.body if f.may_overlap else transpose_in_registers(f.body, f.arrays),
        lambda f: narrow_positions(f.body),
        lambda f: narrow_integers(f.body),
    )


def _blocked(function: Function) -> set[str]:
    """The contractions that are summed a block at a time."""
    return {
        statement.name
        for statement in function.program.statements
        for value in statement.values
        if isinstance(value, Summation) and value.is_contraction and not function.strict_fp
    }


def _run(function: Function, *passes: Pass) -> Function:
    for transform in passes:
        function = replace(function, body=transform(function))
    return function
