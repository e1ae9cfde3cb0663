"""Panels: many independent solves with one diagonal block. Each solve takes a lane of a vector."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from polyopt.auto.analysis.strides import deepest, free_loops, iterators, lanes, references, stride
from polyopt.auto.cpu.blocking import WIDEST_TILE, length
from polyopt.auto.cpu.prefetching import stream_inner_loops
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.structure.bands import reordered
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.program import Role
from polyopt.model.tree import Loop, Node

WIDEST_TRANSPOSE = 16  # lanes; more take long to compile


def vectorise_panel(plan: Plan, loop: Loop, solves: Mapping[str, Loop], threads: Threads) -> bool:
    """`solves` has each statement's loop over the solves. Those become one loop round the rest, in strips."""
    statements, first = plan.statements(loop), solves[deepest(plan, loop)[0]]
    positions = {name: each.positions[name] for name, each in solves.items()}
    body = _without(loop, set(solves.values()))
    taken = {each.name for each, _ in tree.loops(body)}
    name = next(plan.level_names(first, taken)) if first.name in taken else first.name
    register, cores = lanes(plan, statements), plan.cores if threads is Threads.FREE else 1
    width = min(4 * register, WIDEST_TILE)  # four sums hide each other's latency
    while width > register and 2 * cores * width > length(plan, first):
        width //= 2
    if not (made := reordered(plan, loop, Loop(name, positions, body), [name])):
        return False
    width = plan.choose("panel lanes", width)
    if not (strips := plan.split(made[0], width)):
        return False
    heavy = plan.statement(deepest(plan, plan.loop(strips.inner))[0])
    lane = iterators(plan, heavy.name)[plan.loop(strips.inner)]
    # A strip is read over and over, which is faster from aligned rows that lie together.
    arrays = plan.nest.program.arrays
    copied = {
        element.array
        for element in references(heavy)
        if stride(plan, element, lane) > (1 if arrays[element.array].role is Role.TEMPORARY else 0)
    }
    for array in sorted(copied):
        plan.all_or_nothing(_copy_strips, plan, array, strips.outer, strips.inner)
    if not plan.vectorize(strips.inner, width):
        return False
    if threads is Threads.FREE:
        plan.parallel(strips.outer)
    plan.explain(f"{', '.join(solves)}: {width} solves of a panel run in the lanes of vectors")
    return True


def _without(node: Node, loops: Collection[Loop]) -> Node:
    if isinstance(node, Loop):
        body = _without(node.body, loops)
        return body if node in loops else replace(node, body=body)
    return node if isinstance(node, tree.Leaf) else tree.sequence(_without(n, loops) for n in node.children)


def _copy_strips(plan: Plan, array: str, strips: Loop, vector: Loop) -> bool:
    """Work on a copy of each strip in which the solves lie side by side."""
    axes = set[int]()
    block = next(reversed(plan.nest.outer_loops(plan.loop(strips))), None)
    for name in plan.loop(vector).statements:
        statement, free = plan.statement(name), free_loops(plan, name, plan.depth(plan.loop(vector)))
        lane = free.pop(plan.loop(vector))
        for element in dict.fromkeys(e for e in references(statement) if e.array == array):
            if lane in element.variables:
                axes |= {axis for axis, index in enumerate(element.indices) if lane in index.variables}
            elif element in references(plan.statement(name)):
                # The diagonal block gets a copy of its own.
                layout = [loop for loop, iterator in free.items() if iterator in element.variables]
                if not plan.precompute(expression_text(element), at=block, layout=layout):
                    return False
    before = set(plan.nest.program.arrays)
    if len(axes) > 1 or not plan.cache(array, at=strips):
        return False
    (copy,) = plan.nest.program.arrays.keys() - before
    rank = plan.nest.program.arrays[copy].rank
    subscripts = [f"x{axis}" for axis in range(rank)]
    moved = subscripts[axes.pop() - plan.nest.program.arrays[array].rank]
    turned = [*(other for other in subscripts if other != moved), moved]
    if turned != subscripts and not plan.layout(
        copy, f"{{ [{', '.join(subscripts)}] -> [{', '.join(turned)}] }}"
    ):
        return False
    for nest in plan.inside(strips):
        if (name := nest.statements[0]).startswith(copy):
            statement, free = plan.statement(name), free_loops(plan, name, plan.depth(nest))
            (cell,) = {element for element in references(statement) if element.array == copy}
            for solves in (loop for loop, iterator in free.items() if stride(plan, cell, iterator) == 1):
                plan.vectorize(solves, min(lanes(plan, [statement]), WIDEST_TRANSPOSE))
                stream_inner_loops(plan, plan.loop(solves))
    return True
