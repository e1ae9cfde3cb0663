"""Loops that carry a dependence: ways to find independent work in them all the same."""

from __future__ import annotations

from functools import partial, reduce

import islpy as isl

from polyopt.auto.analysis.dependence_graph import recurrent
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, operations
from polyopt.auto.plan import Plan, Threads
from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.expr import Expr, Select, Var, walk
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import tuple_map, value_expr
from polyopt.model.tree import Loop

MOST_STATEMENTS = 4
STEEPEST_SKEW = 3
LONG_CHAIN = 12


def split_at_source(plan: Plan, loop: Loop) -> bool:
    """If one iteration writes all that the others depend on, as a pivot row does, take it out of the loop."""
    outer, statements = plan.nest.outer_loops(loop), plan.statements(loop)
    if len(statements) > MOST_STATEMENTS or (plan.extent(loop) or 16) < 16:
        return False
    places = []
    for writer in statements:
        for other in statements:
            for conflict in conflicts(writer, other):
                if conflict.kind != "anti":
                    pairs = same_iteration(conflict.relation, outer, writer.name, other.name)
                    pairs = pairs.subtract(loop.positions[writer.name].eq_map(loop.positions[other.name]))
                    values = tuple_map(pairs.domain(), (each.positions[writer.name] for each in outer))
                    places.append(
                        values.reverse().apply_range(isl.Map.from_pw_aff(loop.positions[writer.name]))
                    )
    source = reduce(isl.Map.union, places).coalesce()
    if source.is_empty() or not source.is_single_valued():
        return False
    at: Expr = value_expr(source.as_pw_multi_aff().get_pw_aff(0), [Var(each.name) for each in outer])
    if any(isinstance(node, Select) for node in walk(at)):
        return False
    depth, names = len(outer), loop.statements

    def cut() -> bool:
        plan.take("partition", plan.name(loop), expression_text(at))
        rest = plan.loops(names, depth)[0 if loop.descending else -1]
        plan.take("partition", plan.name(rest), expression_text(simplify(at + 1)))
        plan.explain(
            f"{loop.name}: only the iteration {expression_text(at)} is depended on, so it runs apart"
        )
        return len(plan.loops(names, depth)) > 1

    return plan.all_or_nothing(cut)


def run_diagonals(plan: Plan, loop: Loop, threads: Threads) -> bool:
    """Two loops that both carry a dependence: neighbouring rows run together, each a little behind the last.

    That fills the core's pipelines, which one recurrence cannot, and diagonals of tiles fill the threads.
    """
    depth, heavy = plan.depth(loop), deepest(plan, loop)
    inner = [item for item in tree.items(loop.body) if isinstance(item, Loop) and not is_short(plan, item)]
    if not plan.options.tile or len(inner) != 1 or is_short(plan, loop):
        return False
    (across,) = inner
    if not all(is_short(plan, other) for other, _ in tree.loops(across.body)):
        return False
    if recurrent(plan, across).isdisjoint(heavy) or loop not in free_loops(plan, heavy[0], depth):
        return False
    name, direction = heavy[0], 1 if loop.descending == across.descending else -1
    # A long chain of operations needs more rows to hide it; a short one, longer rows to stream from memory.
    is_long = sum(map(operations, plan.statements(across))) >= LONG_CHAIN
    rows = plan.choose("jammed rows", 8 if is_long else 4)

    def steps(skew: int) -> bool:
        def both() -> list[str]:
            return [plan.name(plan.loop(name, depth + n)) for n in (0, 1)]

        def skewed(factor: int) -> bool:
            return plan.take("skew", *both()[::-1], factor * direction)

        # One more than the skew that makes tiles legal leaves the jammed rows independent of each other.
        if not plan.all_or_nothing(lambda: skew == 0 or skewed(skew)):
            return False
        if not plan.allows("tile", dict.fromkeys(both(), 2)):
            return False
        plan.schedule = start
        if not skewed(skew + 1):
            return False
        level = depth
        sizes = plan.choose("wavefront rows", 32), plan.choose("wavefront columns", 256 if is_long else 1024)
        if threads is Threads.FREE and plan.all_or_nothing(
            lambda: (
                plan.take("tile", dict(zip(both(), sizes, strict=True))) and plan.take("wavefront", *both())
            )
        ):
            level += 2
        plan.explain(f"{loop.name}, {across.name}: both carry a dependence, so diagonals run together")
        return plan.take("unroll_and_jam", plan.name(plan.loop(name, level)), rows) or level > depth

    start = plan.schedule
    return any(plan.all_or_nothing(partial(steps, skew)) for skew in range(STEEPEST_SKEW))
