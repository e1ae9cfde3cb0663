"""The way from a scheduled program to the loop IR, and the order of the passes over it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from polyopt.codegen.backend import Backend, C, Checks, llvm_backend
from polyopt.codegen.dump import ir_text
from polyopt.codegen.ir import Block, Check, For, Function, Stmt, rewrite_nodes
from polyopt.codegen.loops.build import build_loops
from polyopt.codegen.passes.accumulators import promote_accumulators
from polyopt.codegen.passes.argmax_indices import narrow_argmax_indices
from polyopt.codegen.passes.balanced_sums import balance_sums
from polyopt.codegen.passes.bit_recurrences import collapse_bit_recurrences
from polyopt.codegen.passes.blends import blend_selects
from polyopt.codegen.passes.closed_loops import close_loops
from polyopt.codegen.passes.compensation import accurate_sums
from polyopt.codegen.passes.complex_parts import split_complex
from polyopt.codegen.passes.definitions import expand_definitions
from polyopt.codegen.passes.distances import vectorize_by_distances
from polyopt.codegen.passes.divergence import unmask_dead_lanes
from polyopt.codegen.passes.divisions import divide_by_reciprocals
from polyopt.codegen.passes.draws import draw_ahead
from polyopt.codegen.passes.elementary import expand_elementary
from polyopt.codegen.passes.faults import hoist_checks, lower_faults
from polyopt.codegen.passes.filters import vectorize_filters
from polyopt.codegen.passes.flat_rows import flatten_rows
from polyopt.codegen.passes.forwarded_stores import forward_masked_stores
from polyopt.codegen.passes.full_tiles import separate_full_tiles
from polyopt.codegen.passes.guards import hoist_guards
from polyopt.codegen.passes.half_conversions import expand_half_conversions
from polyopt.codegen.passes.halves import widen_halves
from polyopt.codegen.passes.integer_divisions import divide_integers_as_floats
from polyopt.codegen.passes.interleaved_fields import interleave_fields
from polyopt.codegen.passes.interleaved_pairs import keep_pairs_interleaved
from polyopt.codegen.passes.intrinsics import call_intrinsics
from polyopt.codegen.passes.invariants import hoist_invariants
from polyopt.codegen.passes.lane_forwarding import forward_between_lanes
from polyopt.codegen.passes.late_steps import step_counters_last
from polyopt.codegen.passes.lookup_tables import make_lookup_tables
from polyopt.codegen.passes.marked_searches import end_searches_early
from polyopt.codegen.passes.member_runs import vectorize_member_runs
from polyopt.codegen.passes.merged_stores import merge_stores
from polyopt.codegen.passes.muladds import fuse_products
from polyopt.codegen.passes.narrow_temporaries import narrow_temporaries
from polyopt.codegen.passes.narrowing import narrow_integers
from polyopt.codegen.passes.new_rows import prefetch_new_rows
from polyopt.codegen.passes.picked_rows import prefetch_picked_rows
from polyopt.codegen.passes.predication import predicate_branches
from polyopt.codegen.passes.prefetch import insert_prefetches, prefetch_next_rows, prefetch_streams
from polyopt.codegen.passes.record_streams import prefetch_records
from polyopt.codegen.passes.recurrences import carry_recurrences
from polyopt.codegen.passes.repeated_tests import merge_branches, share_tests
from polyopt.codegen.passes.scales import guard_scales
from polyopt.codegen.passes.searches import skip_in_searches
from polyopt.codegen.passes.steady_state import separate_steady_state
from polyopt.codegen.passes.stencil_rows import LINE_BYTES, align_rows, shift_neighbours
from polyopt.codegen.passes.subscript_ranges import drop_proven_tests, hoist_subscript_tests
from polyopt.codegen.passes.subscripts import group_subscripts
from polyopt.codegen.passes.threads import prepare_threads
from polyopt.codegen.passes.transposes import transpose_in_registers
from polyopt.codegen.passes.uniform_tests import separate_uniform_vectors
from polyopt.codegen.passes.unknown_functions import refuse_unknown_functions
from polyopt.codegen.passes.unroll import unroll, unroll_strided_stores
from polyopt.codegen.passes.vectorize import vectorize
from polyopt.codegen.passes.windows import gather_from_windows
from polyopt.codegen.storage.resizing import with_resizes
from polyopt.codegen.verify import (
    DEFINED_OPERATOR,
    OPERATOR_ON_HALVES,
    PARALLEL_REDUCTION,
    Construct,
    Verifier,
)
from polyopt.errors import Error
from polyopt.model.analysis.outlining import outlined
from polyopt.model.analysis.reductions import is_float_product
from polyopt.model.body import Scheduled
from polyopt.model.expr import Checked, Guarded, Raising
from polyopt.model.program import Program
from polyopt.model.tree import LoopKind, Node
from polyopt.target import Target

INPUT = "input"  # what POLYOPT_DUMP_IR calls the IR before the first pass


@dataclass(frozen=True)
class FunctionPass:
    """Gives a new function, or its body. It has the name of `run`, and nothing it `removes` comes back."""

    run: Callable[[Function, Backend], Block | Function]
    when: bool = True
    removes: tuple[Construct, ...] = ()


@dataclass(frozen=True)
class BlockPass:
    """A pass that needs to see only the body."""

    run: Callable[[Block], Block]
    when: bool = True
    removes: tuple[Construct, ...] = ()


def passes(function: Function, backend: Backend) -> list[FunctionPass | BlockPass]:
    """Every pass of every back end, in order."""
    has_vectors, may_round = bool(backend.vector_bytes), not function.strict_fp
    keeps_elements = has_vectors and not function.may_overlap  # in registers, across writes to other arrays
    fills_lines = keeps_elements and backend.vector_bytes == LINE_BYTES
    return [
        FunctionPass(refuse_unknown_functions, when=bool(function.program.unknown_functions)),
        FunctionPass(prefetch_new_rows, when=backend.has_prefetch and has_vectors),
        BlockPass(drop_proven_tests),
        BlockPass(close_loops, when=has_vectors),
        BlockPass(hoist_guards, when=not function.may_overlap),
        BlockPass(guard_scales),
        FunctionPass(make_lookup_tables, when=has_vectors),
        FunctionPass(prepare_threads, removes=(PARALLEL_REDUCTION,)),
        FunctionPass(call_intrinsics),
        FunctionPass(hoist_subscript_tests, when=has_vectors),
        BlockPass(insert_prefetches, when=backend.has_prefetch),
        FunctionPass(accurate_sums),
        FunctionPass(split_complex),
        FunctionPass(widen_halves, removes=(OPERATOR_ON_HALVES,)),
        FunctionPass(fuse_products, when=backend.has_fma and may_round),
        BlockPass(separate_steady_state, when=keeps_elements),
        BlockPass(balance_sums, when=has_vectors and may_round),
        BlockPass(separate_full_tiles),
        FunctionPass(interleave_fields),
        FunctionPass(vectorize_member_runs, when=keeps_elements),
        FunctionPass(flatten_rows, when=has_vectors),
        BlockPass(unroll, when=has_vectors, removes=(LoopKind.UNROLLED,)),
        BlockPass(narrow_temporaries, when=has_vectors),
        FunctionPass(draw_ahead, when=keeps_elements and backend.vector_bytes >= 32),
        FunctionPass(prefetch_next_rows, when=backend.has_prefetch),
        FunctionPass(align_rows, when=fills_lines),
        FunctionPass(prefetch_streams, when=fills_lines),
        FunctionPass(prefetch_records, when=keeps_elements and backend.has_prefetch),
        BlockPass(merge_stores, when=keeps_elements),
        BlockPass(forward_masked_stores, when=keeps_elements),
        BlockPass(separate_uniform_vectors, when=has_vectors),
        FunctionPass(vectorize_by_distances, when=keeps_elements),
        FunctionPass(end_searches_early, when=keeps_elements),
        FunctionPass(vectorize, when=has_vectors, removes=(LoopKind.VECTOR,)),
        FunctionPass(prefetch_picked_rows, when=keeps_elements and backend.has_prefetch),
        FunctionPass(skip_in_searches, when=has_vectors),
        FunctionPass(step_counters_last, when=keeps_elements),
        FunctionPass(vectorize_filters, when=keeps_elements),
        FunctionPass(blend_selects, when=has_vectors),
        BlockPass(collapse_bit_recurrences, when=keeps_elements),
        FunctionPass(promote_accumulators, when=keeps_elements),
        FunctionPass(forward_between_lanes, when=keeps_elements),
        BlockPass(carry_recurrences, when=keeps_elements),
        FunctionPass(keep_pairs_interleaved, when=keeps_elements and may_round),
        FunctionPass(transpose_in_registers, when=keeps_elements),
        FunctionPass(shift_neighbours, when=fills_lines),
        BlockPass(narrow_argmax_indices, when=has_vectors),
        FunctionPass(narrow_integers, when=has_vectors),
        FunctionPass(gather_from_windows, when=keeps_elements and bool(backend.window_registers)),
        FunctionPass(group_subscripts, when=has_vectors),
        BlockPass(merge_branches, when=keeps_elements),
        FunctionPass(predicate_branches, when=keeps_elements),
        BlockPass(share_tests, when=keeps_elements),
        BlockPass(unroll_strided_stores, when=has_vectors),
        BlockPass(hoist_invariants, when=keeps_elements),
        BlockPass(divide_by_reciprocals, when=backend.has_slow_division),
        BlockPass(unmask_dead_lanes, when=has_vectors),
        # Legalisation: the rest rewrite what a back end cannot translate.
        FunctionPass(lower_faults, removes=(Checked, Guarded, Raising)),
        FunctionPass(hoist_checks, when=backend.checks is not Checks.EXPRESSIONS, removes=(Check,)),
        FunctionPass(expand_half_conversions),
        BlockPass(expand_definitions, removes=(DEFINED_OPERATOR,)),
        FunctionPass(divide_integers_as_floats, when=has_vectors),
        FunctionPass(expand_elementary, when=backend.inlines_math and may_round),
    ]


def plain_ir(
    program: Program, order: Node, strict_fp: bool = False, inner: Mapping[str, Scheduled] | None = None
) -> Function:
    """The loops that `order` describes, with each temporary shrunk to what is live."""
    body = rewrite_nodes(build_loops(program, order, inner), _products_in_order)
    return with_resizes(Function(outlined(program), body, strict_fp))


def _products_in_order(node: Stmt) -> Block:
    if isinstance(node, For) and any(is_float_product(partial.reduction) for partial in node.partials):
        return (replace(node, kind=LoopKind.SERIAL, width=0, partials=(), independent=False),)
    return (node,)


def portable_ir(function: Function, backend: Backend = C) -> Function:
    """Plain IR after all of a back end's passes."""
    return legal_ir(_run(function, backend, legalise=False), backend)


def machine_ir(function: Function, target: Target) -> Function:
    """Plain IR after the passes before legalisation, as `emit_llvm` takes it."""
    return _run(function, llvm_backend(target), legalise=False)


def legal_ir(function: Function, backend: Backend) -> Function:
    """Optimised IR, with only the nodes left that the back end translates."""
    return _run(function, backend, legalise=True)


def _run(function: Function, backend: Backend, legalise: bool) -> Function:
    """Runs the passes from `lower_faults` on if it is to `legalise`, and otherwise those before."""
    every = passes(function, backend)
    middle = [each.run for each in every].index(lower_faults)
    done, to_do = (every[:middle], every[middle:]) if legalise else ([], every[:middle])
    removed = [construct for each in done if each.when for construct in each.removes]
    dumped = _dumped([INPUT, *(each.run.__name__ for each in every)])
    verifier = Verifier() if os.environ.get("POLYOPT_VERIFY_IR") else None

    def inspect(name: str, is_changed: bool, removes: bool = False) -> None:
        if name in dumped:
            is_shown = is_changed or os.environ["POLYOPT_DUMP_IR"] != "all"
            text = f"\n{ir_text(function)}" if is_shown else ": unchanged"
            print(f"# {function.program.name} for {backend.language}, after {name}{text}", file=sys.stderr)
        if verifier and (is_changed or removes):
            verifier.verify(function, name, removed)

    if not legalise:
        inspect(INPUT, True)
    for each in to_do:
        if each.when:
            before = function.body
            body = each.run(before) if isinstance(each, BlockPass) else each.run(function, backend)
            function = body if isinstance(body, Function) else replace(function, body=body)
            removed += each.removes
            if dumped or verifier:
                inspect(each.run.__name__, function.body != before, bool(each.removes))
    return function


def _dumped(names: Sequence[str]) -> Sequence[str]:
    """The passes that POLYOPT_DUMP_IR names."""
    wanted = os.environ.get("POLYOPT_DUMP_IR", "").replace(",", " ").split()
    if wanted != ["all"] and not set(wanted).issubset(names):
        raise Error(f"POLYOPT_DUMP_IR must be all, or some of {', '.join(names)}; not {', '.join(wanted)}")
    return names if wanted == ["all"] else wanted
