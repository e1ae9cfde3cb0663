"""The source's own arithmetic for one row, with no storage: each pass makes the scores anew."""

from __future__ import annotations

from polyopt.model.dtypes import BOOL
from polyopt.model.expr import Expr, Load, Slot, Var, const, op, replace_nodes
from polyopt.model.tree import Node
from polyopt.schedule.data.online.blocks import Blocks
from polyopt.schedule.data.online.definitions import Folded, folded_in
from polyopt.schedule.data.online.points import Points, readings, where, without


def exact_rows(blocks: Blocks) -> Node:
    """Odd rows get new results. A reduction runs in the pass after the last one that it waits for."""
    cascade, writer = blocks.cascade, blocks.writer
    row, turn = (*writer.rows, *writer.lanes), cascade.fresh("turn")
    flag = writer.buffer("as_written", BOOL, row)
    states = {
        n: writer.buffer(f"{blocks.results[n].array}_exact", f.node.dtype, (*row, *f.columns))
        for n, f in cascade.members.items()
    }
    scores = {
        n: writer.buffer("score", f.node.dtype, (*row, turn, cascade.item)) for n, f in cascade.scores.items()
    }

    def stored(node: Folded) -> Load:
        if node in scores:
            return scores[node]
        state = states[node.statement]
        return state.with_children(
            (*state.indices[: len(cascade.outer) + len(row)], *blocks.columns_of(node))
        )

    def nest(
        name: str, outer: tuple[str, ...], own: tuple[str, ...], points: Points, target: Load, formula: Expr
    ) -> Node:
        value = replace_nodes(
            formula, {Slot(0, target.dtype): target, **{n: stored(n) for n in folded_in(formula)}}
        )
        return writer.nest(
            f"{target.array}_{name}", (*row, *outer), own, writer.in_blocks(points), target, value, flag
        )

    needed: dict[Folded, Points] = {}

    def need(formula: Expr, points: Points) -> None:
        for node, at in readings(formula, points, lambda part: isinstance(part, Folded)):
            if isinstance(node, Folded) and node in scores:
                needed[node] = at.union(needed.get(node, at)).coalesce()
                need(cascade.scores[node].start, at)

    turns: dict[str, int] = {}
    starts, updates, copies = list[Node](), list[Node](), list[Node]()
    for name, fold in cascade.members.items():
        turns[name] = max(
            (turns[n.statement] + 1 for n in cascade.members_in(fold.start, fold.update)), default=0
        )
        now = where(op("eq", Var(turn), const(turns[name])))
        need(fold.update, without(fold.points.intersect(now), fold.columns))
        starts.append(
            nest("init", (turn,), fold.columns, fold.results.intersect(now), states[name], fold.start)
        )
        updates.append(
            nest(
                "update",
                (turn, cascade.item),
                fold.columns,
                fold.points.intersect(now),
                states[name],
                fold.update,
            )
        )
        copies.append(nest("copy", (), fold.columns, fold.results, blocks.results[name], fold.node))
    sums: list[Node] = []
    for node, score in cascade.scores.items():
        if node in needed:
            sums.append(nest("init", (turn, cascade.item), (), needed[node], scores[node], score.start))
            sums.append(
                nest(
                    "update",
                    (turn, cascade.item),
                    score.summed,
                    score.points.intersect(needed[node]),
                    scores[node],
                    score.update,
                )
            )
    test = writer.assign(f"{flag.array}_init", row, writer.in_blocks(cascade.row_points), flag, blocks.is_odd)
    items = writer.loops([cascade.item], *sums, *updates)
    return writer.loops(writer.lanes, test, writer.loops([turn], *starts, items), *copies)
