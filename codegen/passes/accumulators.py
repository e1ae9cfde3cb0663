"""Keeps the elements that a loop updates over and over in registers, for the length of the loop.

for k: C[i] += A[k]      ->      r = C[i];  for k: r += A[k];  C[i] = r

The model cannot know when data will end a `While`, so it counts all the accesses inside: their elements
exist, and no other thread touches them meanwhile. A `While` that ends at once stores what it loaded.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import combinations, count
from typing import cast

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.codegen.passes.blends import is_data_only
from polyopt.codegen.passes.loop_ranges import (
    are_disjoint,
    assignments,
    depends_on_data,
    guarded,
    has_iterations,
    is_fixed,
    slack,
    varying_in,
)
from polyopt.codegen.passes.sum_blocks import BLOCKS
from polyopt.codegen.passes.tile_updates import unmask_tile_updates
from polyopt.model.analysis.summation import Summation
from polyopt.model.dtypes import BOOL
from polyopt.model.expr import (
    FALSE,
    TRUE,
    Expr,
    Load,
    Var,
    all_of,
    any_of,
    const,
    loads,
    may_fault,
    negation,
    operands,
    replace_nodes,
    substitute,
)
from polyopt.model.linear import constant_value, simplify, step_along
from polyopt.model.tree import LoopKind

MOST_REGISTERS = 64

Conditions = tuple[Expr, ...]
Loop = ir.For | ir.While
# Conditions that stand for "no earlier `Break` was taken", where only data decides that and where not.
_NOT_LEFT, _UNKNOWN = ir.Register("$not_left", BOOL), ir.Register("$unknown", BOOL)


def promote_accumulators(function: ir.Function, backend: Backend) -> ir.Block:
    """A contraction is summed a block at a time: its registers start from zero, and are added on after."""
    blocked = {
        statement.name
        for statement in function.program.statements
        for value in statement.values
        if isinstance(value, Summation) and value.is_contraction and not function.strict_fp
    }
    numbers = count()

    def in_block(inner: ir.Block) -> ir.Block:
        return tuple(new for node in inner for new in promoted(node))

    def promoted(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, Loop) or any(map(_is_call_or_parallel, ir.nodes((node,)))):
            return (ir.map_blocks(node, in_block),)
        constants = _invariant_reads(node) if ir.is_masked(node) else {}
        guards = _accumulators(node) | constants
        from_zero = _only_summed(node, blocked) if guards else set()
        if not guards or (from_zero and node.variable.endswith(BLOCKS)):
            return (ir.map_blocks(node, in_block),)
        registers = {e: ir.Register(f"{e.array}$acc{next(numbers)}", e.dtype, e.lanes) for e in guards}
        load: ir.Block = ()
        store: ir.Block = ()
        for element, register in registers.items():
            if element.array in from_zero:
                load += (ir.Assign((register,), (const(-0.0, element.dtype),)),)
            else:
                load += guarded(guards[element], (ir.Assign((register,), (element,), is_first=True),))
            result = element + register if element.array in from_zero else register
            store += guarded(
                FALSE if element in constants else guards[element], (ir.Assign((element,), (result,)),)
            )
        needed = ir.rewrite_nodes(
            (node,), lambda n: () if isinstance(n, ir.Prefetch) and n.element in guards else (n,)
        )
        (loop,) = ir.map_expressions(needed, lambda expr: replace_nodes(expr, registers))
        loop = ir.map_blocks(loop, in_block)
        is_tile = isinstance(loop, ir.For) and loop.is_static
        updates = unmask_tile_updates(cast(ir.For, loop), set(registers.values())) if is_tile else (loop,)
        return guarded(has_iterations(node), (*load, *updates, *store))

    return in_block(function.body)


def _only_summed(loop: ir.Stmt, statements: Collection[str]) -> set[str]:
    """The arrays that these statements add to, and that nothing else in the loop uses."""
    if not statements:
        return set()
    sums = [assign for assign in assignments((loop,)) if assign.statement in statements]
    others = (n for n in ir.nodes((loop,)) if isinstance(n, ir.Assign | ir.If | ir.Let) and n not in sums)
    used = {element.array for node in others for element in loads(*ir.own_expressions(node))}
    return {target.array for assign in sums for target in assign.targets if isinstance(target, Load)} - used


def _is_call_or_parallel(node: ir.Stmt) -> bool:
    return isinstance(node, ir.Call | ir.Resize) or (
        isinstance(node, ir.For) and node.kind is LoopKind.PARALLEL
    )


def _accumulators(loop: Loop) -> dict[Load, Expr]:
    """The elements to promote, each with the condition under which the loop writes it."""
    varying = varying_in(loop)
    local = {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
    writes = [t for assign in assignments(loop.body) for t in assign.targets if isinstance(t, Load)]
    arrays = (
        {t.array for t in writes if t.indices} - local - {t.array for t in writes if not is_fixed(t, varying)}
    )
    if not arrays:
        return {}
    found: dict[str, dict[Load, list[tuple[bool, Conditions]]]] = {}
    for element, is_write, conditions in _references(loop.body, ()):
        if element.array in arrays and (is_write or not _passes_by(element, writes, loop)):
            found.setdefault(element.array, {}).setdefault(element, []).append((is_write, conditions))
    promoted: dict[Load, Expr] = {}
    for elements in found.values():
        if len(promoted) + len(elements) > MOST_REGISTERS or not all(is_fixed(e, varying) for e in elements):
            continue
        guards = {element: _guard(element, uses, loop) for element, uses in elements.items()}
        fits = all(guard and guard.lanes in (1, element.lanes) for element, guard in guards.items())
        if fits and all(are_disjoint(one, other) for one, other in combinations(elements, 2)):
            promoted |= {element: guard for element, guard in guards.items() if guard}
    return promoted


def _invariant_reads(loop: Loop) -> dict[Load, Expr]:
    """LLVM would load them again in each iteration, since the mask changes."""
    varying = varying_in(loop)
    written = {t.array for assign in assignments(loop.body) for t in assign.targets if isinstance(t, Load)}
    written |= {node.array.name for node in ir.nodes(loop.body) if isinstance(node, ir.Allocate)}
    found: dict[Load, Expr] = {}
    for element, _, conditions in _references(loop.body, (), always=True):
        exists = not element.indices or all(term != _UNKNOWN and is_data_only(term) for term in conditions)
        if exists and element.array not in written and is_fixed(element, varying) and not may_fault(element):
            found[element] = TRUE
    return dict(list(found.items())[:MOST_REGISTERS])


def _passes_by(read: Load, writes: list[Load], loop: Loop) -> bool:
    """Whether a subscript of the read keeps to one side of each write's, as k < i does in a substitution."""

    def gaps(gap: Expr, ends: Iterable[Expr]) -> Iterator[int]:
        values = (constant_value(substitute(gap, {loop.variable: end})) for end in ends)
        return (value for value in values if value is not None)

    def keeps_aside(moving: Expr, fixed: Expr) -> bool:
        gap = (moving - fixed) * loop.step  # it grows by one in each iteration
        if loop.stop is None or abs(loop.step) != 1 or step_along(moving, loop.variable) != 1:
            return False
        if fixed.lanes > 1:  # a lane that keeps clear of its own element may still meet another lane's
            return False
        later, earlier = ("max", "min")[:: loop.step]
        return any(first > 0 for first in gaps(gap, operands(loop.start, later))) or any(
            beyond <= 0 for beyond in gaps(gap, operands(loop.stop, earlier))
        )

    own = (write for write in writes if write.array == read.array)
    return all(any(map(keeps_aside, read.indices, write.indices)) for write in own)


def _references(
    block: ir.Block, conditions: Conditions, always: bool = False
) -> Iterator[tuple[Load, bool, Conditions]]:
    """Each reference, whether it is a write, and the conditions that it stands under."""
    for node in block:
        roots = ir.own_expressions(node)
        certain = set(ir.always_evaluated(roots)) if always else None
        for element in loads(*roots):
            chosen = (_UNKNOWN,) if certain is not None and element not in certain else ()
            yield element, isinstance(node, ir.Assign) and element in node.targets, conditions + chosen
        if isinstance(node, ir.If):
            yield from _references(node.then, (*conditions, *operands(node.condition, "and")), always)
            yield from _references(node.otherwise, (*conditions, negation(node.condition)), always)
        else:
            runs = (has_iterations(node),) if isinstance(node, Loop) else ()
            for inner in ir.inner_blocks(node):
                yield from _references(inner, (*conditions, *runs), always)
        if node.may_break:
            tests = (n.condition for n in ir.nodes((node,)) if isinstance(n, ir.If) and n.may_break)
            conditions += (_NOT_LEFT if all(map(is_data_only, tests)) else _UNKNOWN,)


def _guard(element: Load, uses: list[tuple[bool, Conditions]], loop: Loop) -> Expr | None:
    """When the loop writes the element, provided that it reads it at no other time."""
    if not loop.is_static and not may_fault(element):
        uses = [(w, tuple(c for c in terms if c == _UNKNOWN or not is_data_only(c))) for w, terms in uses]
    writes = list(dict.fromkeys(conditions for is_write, conditions in uses if is_write))
    if not all(any(set(write) <= set(conditions) for write in writes) for _, conditions in uses):
        return None
    guards = [_in_some_iteration(conditions, loop) for conditions in writes]
    return any_of(*(guard for guard in guards if guard)) if all(guards) else None


def _in_some_iteration(conditions: Conditions, loop: Loop) -> Expr | None:
    """Inequalities that all ease towards one end of the loop hold somewhere if they hold at that end."""
    if any(map(depends_on_data, conditions)):
        return None
    inner = varying_in(loop) - {loop.variable}
    if any(not term.variables.isdisjoint(inner) for term in conditions):
        return None
    forms = [slack(term, {loop.variable}) for term in conditions if loop.variable in term.variables]
    factors = [form.coefficient(Var(loop.variable)) if form else None for form in forms]
    rising = {factor * loop.step > 0 for factor in factors if factor}
    if not all(factors) or len(rising) > 1 or (True in rising and abs(loop.step) != 1):
        return None
    end = loop.stop and loop.stop - loop.step if True in rising else loop.start
    return end and simplify(substitute(all_of(*conditions), {loop.variable: end}))
