"""The primitive that puts a cascade of reductions into its online form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import islpy as isl

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.expr import TRUE, Var, replace_nodes
from polyopt.model.polyhedra.affine import size_names
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node
from polyopt.schedule.arguments import Misuse, integer
from polyopt.schedule.data.online.blocks import Blocks
from polyopt.schedule.data.online.cascade import Cascade, find_cascade
from polyopt.schedule.data.online.definitions import Definitions, folded_in
from polyopt.schedule.data.online.masks import Masks
from polyopt.schedule.data.online.passes import exact_rows
from polyopt.schedule.data.online.points import Points, without
from polyopt.schedule.data.online.reads import require_in_bounds, stores_in_order
from polyopt.schedule.data.online.removal import gap_for
from polyopt.schedule.data.online.writer import Writer
from polyopt.schedule.data.staging import Place, rebuilt
from polyopt.schedule.handles import LoopRef, Loops
from polyopt.schedule.names import find_statements, listed
from polyopt.schedule.nest import Nest


class OnlineLoops(NamedTuple):
    """Handles to the loops of an online form."""

    rows: Loops  # round a block of rows, outermost first; their iterations are independent
    items: Loops  # over the blocks of items
    lanes: Loops  # across the rows of a block, round arithmetic
    products: Loops  # each runs over sums whose terms share an operand of the lanes
    copies: Loops  # nests that move operands into the lanes, and results out of them


def online(
    nest: Nest, statement: str, blocks: Mapping[str, int], at: LoopRef | None = None
) -> tuple[Nest, OnlineLoops]:
    """Run a reduction, and those that wait for it, in one pass over blocks of their items.

        for j in range(n):                          for j_block in range(ceil(n / 64)):
            m = max(m, x(j))                            m_before, m = m, max(m, *x(j_block))
        for j in range(n):                ->            w = exp(x(j_block) - m)
            t += exp(x(j) - m)                          t = t * exp(m_before - m) + sum(w)
        for j in range(n):                              y = y * exp(m_before - m) + sum(w * v[j_block])
            y += exp(x(j) - m) / t * v[j]           y /= t

        online("S0", {"j": 64})

    `blocks` has a size for the iterator that the statement reduces, and may have one for an iterator that it
    keeps: so many rows then run together. No temporary has an element for each item any more, and items that
    an affine mask makes neutral are skipped. The new loops go inside `at`.

    A row in which infinities, NaN or overflow could change the result runs again, as the source has it.
    """
    place = Place.inside(nest, at)
    seed, item, lane = _roles(place, statement, blocks)
    if nest.strict_fp:
        raise IllegalTransform(f"online: {statement} would be rounded differently, which strict_fp forbids")
    cascade = find_cascade(place, seed, item, lane)
    usual = _usual_sizes(cascade)
    gap = gap_for(cascade, usual)
    writer = Writer(cascade, blocks[lane] if lane else 1, blocks[item])
    fast = Blocks(cascade, writer, Masks(cascade, usual), usual)
    searches, body, exact = fast.searches(), fast.body(), exact_rows(fast)
    stores = []
    for store in stores_in_order(cascade):
        value = replace_nodes(store.value, {node: fast.result(node) for node in folded_in(store.value)})
        name, own = f"{store.target.array}_store", (*writer.lanes, *store.columns)
        stores.append(
            writer.nest(name, writer.rows, own, writer.in_blocks(store.points), store.target, value)
        )
    whole = writer.loops(writer.rows, *body, exact, *stores)
    if not whole.statements:
        raise ScheduleError(f"{statement} never runs")
    new = writer.loops((), *searches, whole)
    statements = [writer.statements[name] for name in new.statements]
    if not all(_is_closed(each, nest.program.sizes) for each in statements):
        raise ScheduleError(f"the bounds of the loops round {statement} are too intricate")
    require_in_bounds(nest.program, statements)

    def position(loop: Loop, name: str) -> isl.PwAff:
        depth = next(n for n, each in enumerate(place.loops) if each.identity == loop.identity)
        return writer.statements[name].scope.value(Var(cascade.outer[depth]))

    order = tree.replace_node(nest.order, place.body, tree.sequence([gap.before, new, gap.after]), position)
    order = tree.restrict(order, set(order.statements) - gap.removed)
    program = rebuilt(nest, order, [*gap.changed, *statements], [*cascade.arrays, *writer.arrays])
    rare = {name for name in exact.statements if writer.statements[name].guard != TRUE}
    return replace(nest.with_program(program), rare=nest.rare | rare), _handles(
        writer, fast, whole, exact, stores
    )


def _roles(place: Place, statement: str, blocks: Mapping[str, int]) -> tuple[Statement, str, str | None]:
    """The reduction, the iterator that it reduces, and the one that gives the lanes."""
    nest, definitions = place.nest, Definitions(place, lambda *_: False)
    found = [each for each in find_statements(nest, statement) if each.name in place.body.statements]
    found = [each for each in found if definitions.is_fold(each) and len(definitions.summed(each)) == 1]
    if not found:
        raise ScheduleError(
            f"{statement} is no sum, maximum or minimum of floats over one loop inside the given one"
        )
    seed = found[-1]
    (item,), kept = definitions.summed(seed), definitions.kept(seed)
    rows = [name for name in kept if name not in seed.iterators[: len(place.loops)]]
    if (
        not isinstance(blocks, Mapping)
        or item not in blocks
        or len(blocks) > 2
        or not blocks.keys() <= {item, *rows}
    ):
        optional = f", and may have one for {listed(rows, 'or')}" if rows else ""
        raise Misuse(f"the blocks must have a size for {item!r}{optional}, not {blocks!r}", [*rows, item])
    for size in blocks.values():
        integer(size, "the size of a block", least=1)
    for each in place.statements:
        own = tuple(map(Var, each.iterators[: len(place.loops)]))
        if loop_values(each, place.loops) != own:
            raise ScheduleError(f"the loops round {each.name} have changed; take this step first")
    return seed, item, next((name for name in blocks if name != item), None)


def _is_closed(statement: Statement, sizes: Sequence[str]) -> bool:
    """Whether its loops have bounds, and it speaks only of them and of the sizes."""
    used = set(size_names(statement.domain)).union(*(expr.variables for expr in statement.expressions))
    return bool(statement.domain.is_bounded()) and used <= {*statement.iterators, *sizes}


def _usual_sizes(cascade: Cascade) -> Points:
    """Those at which no range of columns or of terms is empty. At any others all rows run as written."""
    folds = (*cascade.members.values(), *cascade.scores.values())
    own = (*cascade.outer, *cascade.rows, cascade.item)
    sizes = (without(fold.points, (*own, *fold.summed, *fold.columns)) for fold in folds)
    return reduce(isl.Set.intersect, sizes, cascade.context).coalesce()


def _handles(writer: Writer, fast: Blocks, whole: Node, exact: Node, stores: list[Node]) -> OnlineLoops:
    depth = len(writer.rows)
    paths = {name: path[depth:] for name, path in tree.paths(whole).items()}
    copies = {*fast.copies, *tree.sequence(stores).statements}
    arithmetic = [name for name in paths if name not in copies and name not in exact.statements]

    def named(statements: Iterable[str], names: Sequence[str]) -> Loops:
        return tuple(dict.fromkeys(x for each in statements for x in paths[each] if x.name in names))

    # A product's loop also holds the statement that starts its sum.
    products = ([loop for loop in paths[name] if len(loop.statements) > 1][-1] for name in fast.jammed)
    own = (
        [loop for loop in path if loop.name != writer.item.block] for n, path in paths.items() if n in copies
    )
    return OnlineLoops(
        tree.paths(whole)[whole.statements[0]][:depth],
        named(paths, [writer.item.block]),
        named(arithmetic, writer.lanes),
        tuple(products),
        tuple(loops[0] for loops in own if loops),
    )
