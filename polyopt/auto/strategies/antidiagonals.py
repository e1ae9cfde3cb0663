"""Two loops that both carry a dependence, as in edit distance, Gauss-Seidel sweeps and error diffusion.

Neighbouring rows run in the lanes of a vector, each a little behind the last. The back end hands values from
lane to lane in registers. Diagonals of tiles fill the threads.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import islpy as isl

from polyopt.auto.analysis.dependence_graph import recurrent
from polyopt.auto.analysis.skews import distances, least_skew
from polyopt.auto.analysis.strides import deepest, free_loops, is_short, iterators, lanes, position
from polyopt.auto.normalise.occupancy import contract_tables
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Outcome, Site
from polyopt.auto.structure.bands import iterator_map, reordered
from polyopt.model import tree
from polyopt.model.expr import ZERO, Expr, Op, Var, walk
from polyopt.model.linear import constant_value, linear, simplify
from polyopt.model.polyhedra.affine import value_expr
from polyopt.model.program import fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.loops.fusion import ordered_components

MOST_STATEMENTS = 24
MOST_LANES = 16
MOST_PHASES = 3


def vectorize_antidiagonals(plan: Plan, site: Site) -> Outcome | None:
    if not site.is_recurrence or not plan.options.tile or len(site.loop.statements) > MOST_STATEMENTS:
        return None
    loop, depth, inner = site.loop, plan.depth(site.loop), plan.inside(site.loop)
    if not inner or any(is_short(plan, each) or any(tree.loops(each.body)) for each in inner):
        return None
    heavy = deepest(plan, loop)
    if is_short(plan, loop) or loop not in free_loops(plan, heavy[0], depth):
        return None
    if not any(recurrent(plan, each) for each in inner):
        return None
    if any(s.reduction and not s.reduction.commutative for s in plan.statements(loop)):
        plan.rfactor(loop)  # ties go to the first in the source's order, so each row searches for itself
    phases = _phases(plan, plan.loop(loop, heavy[0]), heavy[0])
    if phases == 1:
        contract_tables(plan, plan.loop(loop, heavy[0]))
    else:
        _count_turns(plan, plan.loop(loop, heavy[0]))
    loop = plan.loop(loop, heavy[0])
    points = _points(plan, loop)
    band = points and _band(plan, loop, points)
    if not band:
        return None
    columns, order = band
    statements = plan.statements(loop)
    # Each step waits for the last, so a second register's worth comes nearly free. Each lane is a stream.
    width = plan.choose("diagonal lanes", min(2 * lanes(plan, statements), MOST_LANES))
    rows = {name: row for name, (row, _) in points.items()}
    steps = {name: columns[name] + rows[name] // phases for name in rows}
    levels: dict[str, dict[str, Expr]] = {}
    length = 512 if plan.cores <= 4 else 128
    # If a row ends before the tiles below it can start, threads gain nothing, and tiles are mostly empty.
    if (
        site.threads is Threads.FREE
        and max(plan.typical(x) or math.inf for x in plan.inside(loop)) > 1.5 * length
    ):
        height = width * phases * plan.choose("wavefront strips", 4)
        length = plan.choose("wavefront columns", length)
        levels["wave"] = {name: rows[name] // height + steps[name] // length for name in rows}
        levels["tile"] = {name: rows[name] // height for name in rows}
    levels["strip"] = {name: row // (width * phases) for name, row in rows.items()}
    levels["step"] = steps
    levels["lane"] = {name: row // phases % width for name, row in rows.items()}
    if phases > 1:
        levels["phase"] = {name: row % phases for name, row in rows.items()}
    taken = plan.nest.program.names | {other.name for s in statements for other in plan.nest.paths[s.name]}
    names = [fresh_name(name, taken) for name in levels]
    new: Node = tree.sequence(map(Leaf, order))
    for name, values in reversed(list(zip(names, levels.values(), strict=True))):
        new = Loop(name, {s.name: s.scope.value(values[s.name]) for s in statements}, new)
    made = {each.name: each for each in reordered(plan, loop, new)}
    chosen = {role: made.get(name) for role, name in zip(levels, names, strict=True)}
    if not chosen["lane"] or not plan.vectorize(chosen["lane"], width):
        return None
    if phase := chosen.get("phase"):
        plan.unroll(phase)
    if tile := chosen.get("tile"):
        plan.parallel(tile)
    plan.explain(f"{loop.name}, {inner[0].name}: both carry a dependence, so vectors run on anti-diagonals")
    return Outcome()


def _points(plan: Plan, loop: Loop) -> dict[str, tuple[Expr, Expr]]:
    """The row, from zero, and the column of each statement. One outside the inner loops is at a row's end."""

    def time(of: Loop, name: str) -> Expr:
        return position(plan, of, plan.statement(name)) * (-1 if of.descending else 1)

    def end(of: Loop, is_last: bool) -> Expr | None:
        name = of.statements[0]
        values = plan.statement(name).domain.apply(isl.Map.from_pw_aff(of.time(name))).remove_divs()
        pieces = (values.dim_max(0) if is_last else values.dim_min(0)).coalesce().get_pieces()
        return value_expr(isl.PwAff.from_aff(pieces[0][1])) if pieces else None

    first_row = _start_of_tile(plan, loop) or end(loop, is_last=False) or ZERO
    items, points = tree.items(loop.body), {}
    for place, item in enumerate(items):
        following = tree.top_loops(tree.sequence(items[place:]))
        nearest = following[0] if following else tree.top_loops(loop.body)[-1]
        for name in item.statements:
            column = time(nearest, name) if nearest is item else end(nearest, is_last=not following)
            if column is None:
                return {}
            points[name] = time(loop, name) - first_row, column
    return points


def _start_of_tile(plan: Plan, loop: Loop) -> Expr | None:
    """If the rows are tiled already, an offset under which strips and tiles begin together."""
    statement = plan.statement(deepest(plan, loop)[0])
    row = position(plan, loop, statement) * (-1 if loop.descending else 1)
    for outer in reversed(plan.nest.outer_loops(loop)):
        for tile in linear(position(plan, outer, statement)).terms:
            offset = simplify(row - tile.args[0]) if isinstance(tile, Op) and tile.name == "floordiv" else row
            fixed = {
                i
                for each, i in iterators(plan, statement.name).items()
                if plan.depth(each) < plan.depth(loop)
            }
            is_known = all(
                offset.variables <= {*s.iterators, *plan.nest.program.sizes} for s in plan.statements(loop)
            )
            if is_known and offset.variables & set(statement.iterators) <= fixed:
                return offset
    return None


def _band(
    plan: Plan, loop: Loop, points: Mapping[str, tuple[Expr, Expr]]
) -> tuple[dict[str, Expr], list[str]] | None:
    """Skewed and shifted columns that no dependence goes back along, and the statements' order at a point."""
    deltas = distances(plan, loop, points)
    found = least_skew(deltas, loop.statements)
    if found is None:
        return None
    skew, shifts = found
    ties = (
        (a, b)
        for (a, b), each in deltas.items()
        if not each.is_disjoint(isl.Set(f"{{ [0, {shifts[a] - shifts[b]}] }}"))
    )
    order = [name for group in ordered_components(loop.statements, ties) for name in group]
    return {name: column + row * skew + shifts[name] for name, (row, column) in points.items()}, order


def _phases(plan: Plan, loop: Loop, name: str) -> int:
    """How many rows a lane takes: one of each kind, where rows take turns as two buffers that swap do."""
    statement, row = plan.statement(name), iterators(plan, name)[loop]
    remainders = (
        node for target in statement.targets for node in walk(*target.indices) if isinstance(node, Op)
    )
    periods = [
        constant_value(node.args[1]) or 1
        for node in remainders
        if node.name == "mod" and row in node.variables
    ]
    period = math.lcm(_turns(statement, row), *periods)
    return period if period <= MOST_PHASES else 1


def _turns(statement: Statement, row: str) -> int:
    """The statement runs in one of every so many rows."""
    return max(int(statement.domain.get_stride(statement.iterators.index(row)).to_python()), 1)


def _count_turns(plan: Plan, loop: Loop) -> None:
    """Number each statement's own rows from one to the next, since isl is slow to scan tiles with gaps."""
    maps = []
    for statement in plan.statements(loop):
        row = iterators(plan, statement.name).get(loop)
        if row and (turns := _turns(statement, row)) > 1:
            turn = fresh_name("turn", plan.nest.program.names | set(statement.iterators))
            new = {
                (turn if i == row else i): Var(i) // turns if i == row else Var(i)
                for i in statement.iterators
            }
            maps.append(iterator_map(statement, new))
    if maps:
        plan.reindex(f"{{ {'; '.join(maps)} }}")
