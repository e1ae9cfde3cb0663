"""Carries in a register the element that one iteration writes and the next one reads.

    for i: A[i] += A[i - 1]      ->      r = A[start - 1];  for i: A[i] += r;  r = A[i]

Through memory, the chain from `A[i - 1]` to `A[i]` would wait for a store and a load at every step.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import are_disjoint, assignments, guarded, has_iterations, is_affine
from polyopt.model.expr import Expr, Load, Var, replace_nodes, substitute
from polyopt.model.linear import constant_value
from polyopt.model.tree import LoopKind

MOST_REGISTERS = 8
MOST_REFERENCES = 64  # to arrays that the loop writes; the search is quadratic in them


def carry_recurrences(block: ir.Block) -> ir.Block:
    numbers = count()

    def carried(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.For) or node.kind is not LoopKind.SERIAL:
            return (node,)
        sources = _sources(node)
        if not sources:
            return (node,)
        registers = {e: ir.Register(f"{e.array}$last{next(numbers)}", e.dtype, e.lanes) for e in sources}
        targets = tuple(registers.values())
        first = ir.Assign(targets, tuple(substitute(e, {node.variable: node.start}) for e in sources))
        # LLVM takes a load that follows a store of the same element from the stored value.
        shift = ir.Assign(targets, tuple(registers.get(source, source) for source in sources.values()))
        body = ir.map_expressions(node.body, lambda expr: replace_nodes(expr, registers))
        return guarded(has_iterations(node), (first, replace(node, body=(*body, shift))))

    return ir.rewrite_nodes(block, carried)


def _sources(loop: ir.For) -> dict[Load, Load]:
    """Each element to carry, with the reference that is the same element one iteration earlier."""
    if not all(isinstance(node, ir.Assign | ir.If | ir.Prefetch) for node in ir.nodes(loop.body)):
        return {}
    writes = {t for assign in assignments(loop.body) for t in assign.targets if isinstance(t, Load)}
    arrays = {write.array for write in writes}
    roots = (
        expr for node in loop.body if not isinstance(node, ir.Prefetch) for expr in ir.own_expressions(node)
    )
    certain = [
        e for e in ir.always_evaluated(roots) if isinstance(e, Load) and e.array in arrays and is_affine(e)
    ]
    if len(certain) > MOST_REFERENCES:
        return {}
    sources: dict[Load, Load] = {}
    earlier = [element for element in certain if element in writes]
    for source in earlier:  # which grows: A[i - 2] comes from A[i - 1]
        for element in (each for each in certain if each.array == source.array):
            if element not in earlier and len(sources) < MOST_REGISTERS and _follows(element, source, loop):
                rivals = (write for write in writes if write.array == element.array)
                if all(is_affine(write) and are_disjoint(write, element) for write in rivals):
                    sources[element] = source
                    earlier.append(element)
    return sources


def _follows(element: Load, source: Load, loop: ir.For) -> bool:
    """Whether `element`, in the next iteration, is what `source` is in this one."""
    following: dict[str, Expr] = {loop.variable: Var(loop.variable) + loop.step}
    pairs = zip(element.indices, source.indices, strict=True)
    return all(constant_value(substitute(one, following) - other) == 0 for one, other in pairs)
