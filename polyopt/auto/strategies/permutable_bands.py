"""The general strategy: tiles of any permutable band that isl's scheduler finds, as in Pluto.

Only the loops over tiles come from the band. Inside a tile the source's order is still legal, and the walk
goes on from there. If every member of the band carries a dependence, the threads take wavefronts of tiles.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyopt.auto.analysis.dependence_graph import edges
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, references, stride
from polyopt.auto.cost.memory import touched_bytes
from polyopt.auto.cost.trips import trips
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Outcome, Region, Site
from polyopt.auto.structure.bands import can_be_spelled, reordered
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import Expr, Var
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import value_expr
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement, union_map
from polyopt.model.tree import Loop, Node

MOST_STATEMENTS = 12
OPERATIONS, SECONDS = 300_000, 0.5  # for isl's scheduler
STEEPEST_SKEW, LARGEST_SHIFT = 4, 16
LEAST_TILE, LEAST_ROW_BYTES = 16, 2048
TASKS_PER_CORE = 3


@dataclass(frozen=True)
class _Member:
    """One dimension of the band, and the iterator of the busiest statement that it mainly steps through."""

    values: Mapping[str, Expr]
    iterator: str
    is_parallel: bool


def tile_band(plan: Plan, site: Site) -> Outcome | None:
    loop, heavy = site.loop, deepest(plan, site.loop)[0]
    if not plan.options.tile or len(loop.statements) > MOST_STATEMENTS:
        return None
    free = free_loops(plan, heavy, plan.depth(loop))
    long = [iterator for each, iterator in free.items() if not is_short(plan, each)]
    members = _band(plan, loop, plan.statement(heavy), list(free.values())) if len(long) > 1 else []
    members = [member for member in members if member.iterator in long]
    cores = plan.cores if site.threads is Threads.FREE else 1
    sizes = _sizes(plan, loop, heavy, members, cores) if len(members) > 1 else {}
    extents = trips(plan, heavy).extents
    cut = [m for m in members if sizes and sizes[m.iterator] < extents[m.iterator]]
    if not cut:
        return None
    # The threads take a member that carries nothing, or else the diagonals of the two with the most tiles.
    cut.sort(key=lambda member: (not member.is_parallel, sizes[member.iterator] / extents[member.iterator]))
    tiles = [{name: value // sizes[m.iterator] for name, value in m.values.items()} for m in cut]
    names = [f"{member.iterator}_tile" for member in cut]
    is_wavefront = cores > 1 and len(cut) > 1 and not cut[0].is_parallel
    if is_wavefront:
        tiles[0], names[0] = {name: tiles[0][name] + tiles[1][name] for name in loop.statements}, "wave"
    taken = plan.nest.program.names | {
        each.name for name in loop.statements for each in plan.nest.paths[name]
    }
    names = [fresh_name(name, taken) for name in names]
    new: Node = loop
    for name, values in reversed(list(zip(names, tiles, strict=True))):
        new = Loop(name, {s.name: s.scope.value(values[s.name]) for s in plan.statements(loop)}, new)
    if not (made := reordered(plan, loop, new, names)):
        return None
    shown = " x ".join(str(sizes[member.iterator]) for member in cut)
    plan.explain(f"{', '.join(member.iterator for member in cut)}: a permutable band, in tiles of {shown}")
    return Outcome(
        Region(plan.inside(made[-1]), Threads.TAKEN, in_tile=True),
        then=lambda: cores > 1 and plan.parallel(made[is_wavefront]),
    )


def _band(plan: Plan, loop: Loop, heavy: Statement, free: list[str]) -> list[_Member]:
    """The outermost band of isl's schedule for one iteration of the loops round `loop`."""
    statements, outer = plan.statements(loop), plan.nest.outer_loops(loop)
    pairs = edges(plan, loop.statements, outer)
    context = isl.DEFAULT_CONTEXT
    context.set_schedule_maximize_band_depth(1)
    context.set_schedule_whole_component(1)
    context.set_schedule_treat_coalescing(0)
    context.set_schedule_max_coefficient(STEEPEST_SKEW)
    context.set_schedule_max_constant_term(LARGEST_SHIFT)
    try:
        with budget(OPERATIONS, SECONDS):
            dependences = union_map(pairs.values()).coalesce()
            domain = reduce(isl.UnionSet.union, (isl.UnionSet.from_set(s.domain) for s in statements))
            problem = isl.ScheduleConstraints.on_domain(domain).set_validity(dependences)
            band = problem.set_proximity(dependences).compute_schedule().get_root().child(0)
    except (OverBudget, isl.Error):  # it also fails where bounded coefficients cannot carry a dependence
        return []
    if band.get_type() != isl.schedule_node_type.band or not band.band_get_permutable():
        return []
    members: list[_Member] = []
    for n in range(band.band_n_member()):
        row = isl.UnionMap.from_union_pw_aff(band.band_get_partial_schedule().get_union_pw_aff(n))
        times = {s.name: isl.Map.from_union_map(row.intersect_domain(s.domain)) for s in statements}
        values = {s.name: _spelled(s, times[s.name]) for s in statements}
        steps = linear(values[heavy.name]).terms
        own = [i for i in free if Var(i) in steps and all(i != other.iterator for other in members)]
        if own and all(map(can_be_spelled, values.values())):
            apart = (each.apply_domain(times[a]).apply_range(times[b]) for (a, b), each in pairs.items())
            members.append(_Member(values, own[-1], all(each.is_identity() for each in apart)))
    return members


def _spelled(statement: Statement, time: isl.Map) -> Expr:
    function = time.as_pw_multi_aff().get_pw_aff(0).gist(statement.domain).coalesce()
    return value_expr(function, [Var(name) for name in statement.iterators])


def _sizes(plan: Plan, loop: Loop, heavy: str, members: list[_Member], cores: int) -> dict[str, int]:
    """Halve the longest side until a tile fits half the second cache, and there are tiles for all cores."""
    spans, elements = trips(plan, heavy).spans(plan.depth(loop)), references(plan.statement(heavy))
    sizes = {m.iterator: 1 << math.ceil(math.log2(spans[m.iterator])) for m in members}
    least = dict.fromkeys(sizes, LEAST_TILE)
    for element in (each for each in elements if len(each.variables & sizes.keys()) > 1):
        for iterator in (i for i in sizes if stride(plan, element, i) == 1):
            least[iterator] = max(least[iterator], LEAST_ROW_BYTES // element.dtype.itemsize)
    parallel = [m.iterator for m in members if m.is_parallel]

    def tile_bytes() -> float:
        tile = spans | {iterator: min(size, spans[iterator]) for iterator, size in sizes.items()}
        return sum({element.array: touched_bytes(plan, element, tile) for element in elements}.values())

    def tasks() -> float:
        counts = sorted(spans[iterator] / sizes[iterator] for iterator in parallel or sizes)
        return counts[-1] if parallel else counts[-2]

    while (is_large := tile_bytes() > plan.target.l2_bytes / 2) or (
        cores > 1 and tasks() < TASKS_PER_CORE * cores
    ):
        choices = [i for i in (sizes if is_large else parallel or sizes) if sizes[i] > least[i]]
        if not choices:
            break
        sizes[max(choices, key=lambda i: sizes[i] / least[i])] //= 2
    return {iterator: plan.choose(f"band tile {n}", size) for n, (iterator, size) in enumerate(sizes.items())}
