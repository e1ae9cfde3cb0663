"""Tests a guard once, outside the loops in which it cannot change.

for j in range(n):                  if a != 0:
    if a != 0:              ->          for j in range(n):
        C[j] += a * B[j]                    C[j] += a * B[j]
"""

from __future__ import annotations

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.expr import Load, loads, may_fault, op
from polyopt.model.tree import LoopKind


def hoist_guards(block: ir.Block) -> ir.Block:
    return ir.rewrite_nodes(block, lambda node: (_hoisted(node) or node,))


def _hoisted(node: ir.Stmt) -> ir.Stmt | None:
    if not isinstance(node, ir.For | ir.Allocate | ir.If):
        return None
    inside = tuple(each for block in ir.inner_blocks(node) for each in block)
    branches = [each for each in inside if isinstance(each, ir.If) and not each.otherwise]
    if len(branches) < len(inside) or len({branch.condition for branch in branches}) != 1:
        return None
    guard = branches[0].condition
    read = loads(guard)
    written = {t.array for assign in assignments(inside) for t in assign.targets if isinstance(t, Load)}
    if not read or any(element.array in written for element in read) or may_fault(guard):
        return None
    hoisted = ir.If(guard, (ir.map_blocks(node, _unguarded),))
    if isinstance(node, ir.If):  # a flag goes outside a test of the loops' variables
        is_flag = isinstance(guard, Load) and not guard.indices
        return hoisted if is_flag and not loads(node.condition) and not may_fault(node.condition) else None
    if isinstance(node, ir.Allocate):
        return None if any(element.array == node.array.name for element in read) else hoisted
    if node.variable in guard.variables or node.kind is LoopKind.PARALLEL or node.intrinsic is not None:
        return None
    if any(element.indices for element in read):  # they are in bounds only if the loop runs
        return ir.If(op("lt" if node.step > 0 else "gt", node.start, node.stop), (hoisted,))
    return hoisted


def _unguarded(block: ir.Block) -> ir.Block:
    return tuple(each for branch in block if isinstance(branch, ir.If) for each in branch.then)
