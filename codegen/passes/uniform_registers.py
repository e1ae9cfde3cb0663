"""Keeps in scalars what is the same in all the lanes that are still in a masked loop.

    k = 0                                   k = s = 0
    while k < m and x < 4:          ->      while s < m and x < 4:
        x = f(x, c[k]);  k += 1                 x = f(x, c[s]);  s += 1;  k = s

The vector is still written, under the mask, for the code after the loop. LLVM drops it if there is none.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from polyopt.codegen import ir
from polyopt.codegen.passes.loop_ranges import assignments
from polyopt.model.expr import Expr, Op, any_of, may_fault, negation, operands, replace_nodes

Twins = Mapping[Expr, Expr]


def with_uniform_registers(block: ir.Block) -> ir.Block:
    """For the block of a vector."""
    result: list[ir.Stmt] = []
    uniform: dict[Expr, int] = {}  # the registers that were last given a scalar, and where
    for node in block:
        if isinstance(node, ir.While | ir.For) and (twins := _twins(node, uniform)):
            for place in {uniform[register] for register in twins}:
                result[place] = _with_twins_written(result[place], twins)
            node = replace(node, body=_in_scalars(node.body, twins))
        node = ir.map_blocks(node, with_uniform_registers)
        if isinstance(node, ir.While):
            node = replace(node, lanes=ir.breaking_lanes(node.body))
        for assign in assignments((node,)):
            for target, value in zip(assign.targets, assign.values, strict=True):
                uniform.pop(target, None)
                if assign is node and isinstance(target, ir.Register) and target.lanes > value.lanes:
                    uniform[target] = len(result)
        result.append(node)
    return tuple(result)


def _twins(loop: ir.For | ir.While, uniform: Mapping[Expr, int]) -> Twins:
    """A scalar for each register that the loop gives only scalars, and in all its lanes at once."""
    twins: dict[Expr, Expr] = {
        each: replace(each, name=f"{each.name}$uniform", count=1)
        for each in uniform
        if isinstance(each, ir.Register)
    }
    while varying := twins.keys() & _given_vectors(loop.body, twins, in_some_lanes=False):
        twins = {register: twin for register, twin in twins.items() if register not in varying}
    return twins


def _given_vectors(block: ir.Block, twins: Twins, in_some_lanes: bool) -> Iterator[Expr]:
    for node in block:
        if isinstance(node, ir.Assign):
            pairs = zip(node.targets, node.values, strict=True)
            yield from (t for t, value in pairs if in_some_lanes or replace_nodes(value, twins).lanes > 1)
        splits = (
            replace_nodes(node.condition, twins).lanes > 1 if isinstance(node, ir.If) else ir.is_masked(node)
        )
        for inner in ir.inner_blocks(node):
            yield from _given_vectors(inner, twins, in_some_lanes or splits)


def _with_twins_written(node: ir.Stmt, twins: Twins) -> ir.Assign:
    assert isinstance(node, ir.Assign)
    pairs = dict(zip(node.targets, node.values, strict=True))
    pairs |= {twins[target]: value for target, value in pairs.items() if target in twins and value.lanes == 1}
    return replace(node, targets=tuple(pairs), values=tuple(pairs.values()))


def _in_scalars(block: ir.Block, twins: Twins) -> ir.Block:
    def rule(node: ir.Stmt) -> ir.Block:
        if not isinstance(node, ir.Assign):
            node = ir.map_own_expressions(node, lambda expr: replace_nodes(expr, twins))
            return _scalar_tests_first(node) if isinstance(node, ir.If) else (node,)
        values = tuple(replace_nodes(value, twins) for value in node.values)
        return (_with_twins_written(replace(node, values=values), twins),)

    return ir.rewrite_nodes(block, rule)


def _scalar_tests_first(node: ir.If) -> ir.Block:
    """A break on `a or b` is two breaks, and one on a scalar is a plain jump."""
    if node.then != (ir.Break(),) or node.otherwise or may_fault(node.condition):
        return (node,)
    terms = operands(node.condition, "or")
    if isinstance(node.condition, Op) and node.condition.name == "invert":
        terms = [negation(term) for term in operands(node.condition.args[0], "and")]
    groups = [term for term in terms if term.lanes == 1], [term for term in terms if term.lanes > 1]
    return tuple(ir.If(any_of(*group), node.then) for group in groups) if all(groups) else (node,)
