"""The way from a scheduled program to the loop IR, and the order of the passes over it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from polyopt.codegen.ir import Block, Function
from polyopt.codegen.loops import build_loops
from polyopt.codegen.passes.accumulators import promote_accumulators
from polyopt.codegen.passes.blends import blend_selects
from polyopt.codegen.passes.full_tiles import separate_full_tiles
from polyopt.codegen.passes.intrinsics import call_intrinsics
from polyopt.codegen.passes.narrowing import narrow_integers
from polyopt.codegen.passes.positions import narrow_positions
from polyopt.codegen.passes.prefetch import insert_prefetches
from polyopt.codegen.passes.recurrences import carry_recurrences
from polyopt.codegen.passes.threads import prepare_threads
from polyopt.codegen.passes.transposes import transpose_in_registers
from polyopt.codegen.passes.unroll import unroll
from polyopt.codegen.passes.vectorize import vectorize
from polyopt.model.program import Program
from polyopt.model.tree import Node
from polyopt.target import Target

Pass = Callable[[Function], Block]


def plain_ir(program: Program, order: Node, strict_fp: bool = False) -> Function:
    """The loops that `order` describes, with each temporary shrunk to what is live."""
    return Function(program, build_loops(program, order), strict_fp)


def portable_ir(function: Function) -> Function:
    """Plain IR made ready for a C compiler: parallel loops have no `partials`, and full tiles stand apart."""
    return _run(
        function,
        prepare_threads,
        lambda f: call_intrinsics(f.body, in_c=True),
        lambda f: separate_full_tiles(f.body),
    )


def machine_ir(function: Function, target: Target) -> Function:
    """Plain IR made ready for LLVM."""
    return _run(
        function,
        prepare_threads,
        lambda f: call_intrinsics(f.body, in_c=False),
        lambda f: insert_prefetches(f.body),
        lambda f: separate_full_tiles(f.body),
        lambda f: unroll(f.body),
        lambda f: vectorize(f.body, target),
        lambda f: blend_selects(f.body),
        lambda f: f.body if f.may_overlap else promote_accumulators(f.body, f.strict_fp),
        lambda f: f.body if f.may_overlap else carry_recurrences(f.body),
        lambda f: f.body if f.may_overlap else transpose_in_registers(f.body, f.arrays),
        lambda f: narrow_positions(f.body),
        lambda f: narrow_integers(f.body),
    )


def _run(function: Function, *passes: Pass) -> Function:
    for transform in passes:
        function = replace(function, body=transform(function))
    return function
