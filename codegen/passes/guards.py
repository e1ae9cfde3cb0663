"""Tests a guard once, outside the loops in which it cannot change.

for j in range(n):                  if a != 0:
    if a != 0:              ->          for j in range(n):
        C[j] += a * B[j]                    C[j] += a * B[j]
"""

from __future__ import annotations

from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.expr import Load, loads, may_fault, op
from polyopt.model.tree import LoopKind


def hoist_guards(block: ir.Block) -> ir.Block:
    return ir.rewrite_nodes(block, lambda node: (_hoisted(node) or node,))


def _hoisted(node: ir.Stmt) -> ir.Stmt | None:
    if not isinstance(node, ir.For | ir.Allocate):
        return None
    branches = [each for each in node.body if isinstance(each, ir.If) and not each.otherwise]
    if len(branches) < len(node.body) or len({branch.condition for branch in branches}) != 1:
        return None
    guard = branches[0].condition
    read = loads(guard)
    written = {t.array for assign in assignments(node.body) for t in assign.targets if isinstance(t, Load)}
    if not read or any(element.array in written for element in read) or may_fault(guard):
        return None
    hoisted = ir.If(guard, (replace(node, body=tuple(each for branch in branches for each in branch.then)),))
    if isinstance(node, ir.Allocate):
        return None if any(element.array == node.array.name for element in read) else hoisted
    if node.variable in guard.variables or node.kind is LoopKind.PARALLEL or node.intrinsic is not None:
        return None
    if any(element.indices for element in read):  # they are in bounds only if the loop runs
        return ir.If(op("lt" if node.step > 0 else "gt", node.start, node.stop), (hoisted,))
    return hoisted
