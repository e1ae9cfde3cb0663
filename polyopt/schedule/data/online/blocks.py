"""The online form: one pass over the items, a block at a time, for all the lanes of a block of rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl
import numpy as np

from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.definitions import apply
from polyopt.model.dtypes import BOOL, DType
from polyopt.model.expr import (
    TRUE,
    Checked,
    Const,
    Expr,
    Load,
    Select,
    Var,
    all_of,
    cast,
    const,
    loads,
    negation,
    op,
    replace_nodes,
    select,
    walk,
)
from polyopt.model.polyhedra.affine import set_expr, size_set
from polyopt.model.tree import Node
from polyopt.schedule.data.online.cascade import Cascade, varying_faults
from polyopt.schedule.data.online.definitions import Fold, Folded, folded_in, neutral
from polyopt.schedule.data.online.masks import Largest, Masks
from polyopt.schedule.data.online.points import Points, settled, tidied, without
from polyopt.schedule.data.online.weights import (
    Factor,
    Product,
    factorised,
    in_range,
    multiplied,
    require_bounded,
    shift,
    untested,
)
from polyopt.schedule.data.online.writer import Writer


@dataclass
class _Stage:
    """A value for each item and lane of a block. It is `fill` in the lanes that do not have the item."""

    target: Load
    value: Expr
    points: Points
    fill: Expr | None


class Blocks:
    """Lanes beyond the last row compute on zeros, so that no loop across the lanes has an edge.

    The results are left in `results`. `is_odd` marks the rows for which they may differ from the source's.
    """

    def __init__(self, cascade: Cascade, writer: Writer, masks: Masks, usual: Points) -> None:
        self.cascade, self.writer, self.masks, self.live = cascade, writer, masks, masks.live
        self.rows, self.usual = cascade.row_points.intersect(usual), usual
        self.sums = [fold for fold in cascade.members.values() if fold.kind == "add"]
        self.extrema = [fold for fold in cascade.members.values() if fold.kind != "add"]
        self.items = {f.name: settled(f.item, self.live[f.name]) for f in cascade.members.values()}
        self.products = {f.name: factorised(cascade, f, self.items[f.name]) for f in self.sums}
        for fold in self.extrema:
            if fold.columns or cascade.members_in(fold.item):
                raise ScheduleError(f"the extremum {fold.name} has columns, or waits for another reduction")
        for fold in self.sums:
            require_bounded(cascade, fold, self.products[fold.name], self.live)

        self._row_loops = (*writer.rows, *writer.lanes)
        self._block_loops = (*writer.rows, writer.item.block, *writer.lanes)
        self._cell = (*writer.rows, writer.item.block, writer.item.within, *writer.lanes)
        self.results = {f.name: self._row_buffer(f, "online", f.columns) for f in cascade.members.values()}
        self.is_odd = writer.buffer("is_odd", BOOL, self._row_loops)
        self.largest = {each: writer.buffer("largest", each.dtype, ()) for each in masks.searches}
        self._packs: dict[Expr, tuple[Load, Points]] = {}
        self._tiles: dict[Folded, tuple[Load, Points]] = {}
        self._tests: list[Expr] = []
        self.copies: tuple[str, ...] = ()  # the statements that fill the lanes
        self.jammed: list[str] = []  # the statements that update a register tile

    def columns_of(self, node: Folded) -> list[Expr]:
        fold = self.cascade.members[node.statement]
        return [node.args[fold.node.args.index(Var(column))] for column in fold.columns]

    def result(self, node: Folded) -> Load:
        rows, lanes = (*self.cascade.outer, *self.writer.rows), self.writer.lanes
        indices = (*map(Var, rows), *self.columns_of(node), *map(Var, lanes))
        return self.results[node.statement].with_children(indices)

    def _row_buffer(self, fold: Fold, suffix: str, axes: Sequence[str] = (), in_block: bool = False) -> Load:
        writer, source = self.writer, self.cascade.inside.get(fold.name)
        stem = source.targets[0].array if source else fold.name
        indices = (*writer.rows, *[writer.item.block] * in_block, *axes, *writer.lanes)
        return writer.buffer(f"{stem}_{suffix}", fold.node.dtype, indices)

    def searches(self) -> list[Node]:
        nests: list[Node] = []
        for search, points in self.masks.searches.items():
            target, writer = self.largest[search], self.writer
            outer = without(self.rows, self.cascade.rows)
            nests += [
                writer.nest(f"{target.array}_init", (), (), outer, target, const(-np.inf, target.dtype)),
                writer.nest(
                    f"{target.array}_update",
                    (),
                    self._variables(search.value),
                    points,
                    target,
                    op("maximum", target, search.value),
                ),
            ]
        return nests

    def body(self) -> list[Node]:
        """What a block of rows runs."""
        writer = self.writer
        starts, step, ends = self._starts(), self._step(), self._ends()
        of_rows, of_items = (
            [self._pack(x) for x in self._packs if (self.cascade.item in x.variables) == side]
            for side in (False, True)
        )
        self.copies = tree.sequence([*of_rows, *of_items]).statements
        blocks = writer.loops([writer.item.block], *of_items, writer.loops(writer.lanes, *step))
        return [*of_rows, writer.loops(writer.lanes, *starts), blocks, writer.loops(writer.lanes, *ends)]

    def _variables(self, expr: Expr) -> list[str]:
        """As they first appear, without the sizes and those of the place."""
        given = {*self.cascade.outer, *self.cascade.nest.program.sizes}
        return [node.name for node in walk(expr) if isinstance(node, Var) and node.name not in given]

    def _staged(self, expr: Expr, points: Points) -> Expr:
        """The expression with a buffer in place of each part that would stride across the lanes."""
        cascade = self.cascade
        match expr:
            case Largest():
                return self.largest[expr]
            case Folded() if cascade.is_member(expr):
                return self.result(expr)
            case Folded():
                score = cascade.scores[expr]
                tile, known = self._tiles.get(expr) or (
                    self._row_buffer(score, "tile", [self.writer.item.within], True),
                    points,
                )
                self._tiles[expr] = tile, known.union(points).coalesce()
                return tidied(op("add", self._staged(settled(score.start, points), points), tile))
            case Load() if any(array.name == expr.array for array in self.writer.arrays):
                return expr
            case Select(condition, then, otherwise) if (holds := size_set(condition)) is not None:
                sides = (
                    self._staged(then, points.intersect(holds)),
                    self._staged(otherwise, points.subtract(holds)),
                )
                return select(condition, *sides)
        own = {array.name for array in self.writer.arrays}
        is_data = (
            cascade.lane in expr.variables
            and bool(loads(expr))
            and not any(
                isinstance(n, Folded | Largest) or (isinstance(n, Load) and n.array in own)
                for n in walk(expr)
            )
        )
        if is_data and (cascade.item not in expr.variables or isinstance(expr, Load)):
            return self._packed(expr, points)
        return expr.with_children(tuple(self._staged(child, points) for child in expr.children))

    def _axes(self, operand: Expr) -> list[str]:
        return [name for name in self._variables(operand) if name not in self.cascade.rows]

    def _packed(self, operand: Expr, points: Points) -> Load:
        cascade, writer, axes = self.cascade, self.writer, self._axes(operand)
        if cascade.item in axes and len(axes) > 1:
            raise ScheduleError(f"{loads(operand)[0].array} has a subscript for the row, the item and a sum")
        folds = (*cascade.members.values(), *cascade.scores.values())
        points = without(
            points, {name for fold in folds for name in (*fold.summed, *fold.columns)} - set(axes)
        )
        if operand in self._packs:
            element, known = self._packs[operand]
            points = points.union(known).coalesce()
        else:
            indices = self._cell if cascade.item in axes else (*writer.rows, *axes, *writer.lanes)
            element = writer.buffer(f"{loads(operand)[0].array}_lanes", operand.dtype, indices)
        self._packs[operand] = element, points
        return element

    def _pack(self, operand: Expr) -> Node:
        (element, points), writer, axes = self._packs[operand], self.writer, self._axes(operand)
        outer = (*writer.rows, writer.item.block) if self.cascade.item in axes else writer.rows
        own = [writer.item.within] if self.cascade.item in axes else axes
        real, zero = writer.in_blocks(points), const(0, element.dtype)
        return tree.sequence(
            [
                writer.nest(f"{element.array}_load", outer, (*own, *writer.lanes), real, element, operand),
                writer.nest(
                    f"{element.array}_pad",
                    outer,
                    (*own, *writer.lanes),
                    writer.whole(points).subtract(real),
                    element,
                    zero,
                ),
            ]
        )

    def _on_rows(self, name: str, fold: Fold, value: Expr, target: Load | None = None) -> Node:
        """A statement for each result of a reduction. `value` is a formula."""
        points, target = fold.results.intersect(self.usual), target or self.results[fold.name]
        if varying_faults(value):
            raise ScheduleError(f"the start of {fold.name}, or a factor of its items, may raise an error")
        value = self._staged(settled(value, points), points)
        return self.writer.nest(
            f"{target.array}_{name}", self._row_loops, fold.columns, self.writer.whole(points), target, value
        )

    def _starts(self) -> list[Node]:
        """An extremum starts finite, so that no difference of two is NaN."""
        writer = self.writer
        rows = writer.whole(self.cascade.row_points)
        is_unusual = negation(
            set_expr(
                self.usual.gist(without(self.cascade.row_points, (*self.cascade.outer, *self.cascade.rows)))
            )
        )
        nests: list[Node] = [
            writer.assign(f"{self.is_odd.array}_init", self._row_loops, rows, self.is_odd, is_unusual)
        ]
        for fold in self.extrema:
            if self.cascade.members_in(fold.start):
                raise ScheduleError(f"the extremum {fold.name} starts from the result of another reduction")
            nests.append(
                self._on_rows("init", fold, tidied(op(f"{fold.kind}imum", fold.start, _farthest(fold))))
            )
        return nests + [self._on_rows("init", fold, const(0, fold.node.dtype)) for fold in self.sums]

    def _step(self) -> list[Node]:
        """What a lane does with a block of items."""
        writer, stages = self.writer, list[_Stage]()
        values: dict[str, Load] = {}
        for fold in self.extrema:
            values[fold.name] = self._stage(
                stages, fold, "item", self.items[fold.name], neutral(fold.kind, fold.node.dtype)
            )
        simplest_first = sorted(self.sums, key=lambda fold: len(self.products[fold.name].free))
        rest = {fold.name: self._weigh(stages, fold, values) for fold in simplest_first}
        scores = [self._score(node) for node in self._tiles]
        shared = _shared_buffers(
            stages, [tile for tile, _ in self._tiles.values()], {*(values[f.name] for f in self.sums)}
        )

        nests, rises = list(scores), dict[Folded, Expr]()
        for fold, stage in zip(self.extrema, stages, strict=False):
            best, old = self.results[fold.name], self._row_buffer(fold, "before", in_block=True)
            rises[fold.node] = best - old
            blocks = reduce(isl.Set.union, (self.live[each.name] for each in self.cascade.members.values()))
            nests.append(
                writer.assign(f"{old.array}_init", self._block_loops, writer.whole(blocks), old, best)
            )
            # A NaN that the quicker form drops still reaches a sum.
            name = fold.kind if self._has_weights(fold) else f"{fold.kind}imum"
            update = (f"{best.array}_update", best, op(name, best, shared.get(stage.target, stage.target)))
            nests.append(self._stage_loops(stage, shared, update))
        nests += [self._stage_loops(stage, shared) for stage in stages[len(self.extrema) :]]
        scales: dict[Expr, Load] = {}
        for fold in self.sums:
            nests += self._sum(
                fold, shared.get(values[fold.name], values[fold.name]), rest[fold.name], rises, scales
            )
        return nests

    def _has_weights(self, extremum: Fold) -> bool:
        return any(
            extremum.node in folded_in(*product.weights)
            and not product.conditions
            and self.live[extremum.name].is_subset(self.live[name])
            for name, product in self.products.items()
        )

    def _stage(self, stages: list[_Stage], fold: Fold, suffix: str, formula: Expr, fill: Expr | None) -> Load:
        points = self.live[fold.name]
        value = self._staged(formula, points)
        for stage in stages if fold.kind == "add" else ():
            if stage.points.is_equal(points):
                if stage.value == value and stage.fill == fill:
                    return stage.target
                value = replace_nodes(value, {stage.value: stage.target} if stage.value.depth > 2 else {})
        target = self.writer.buffer(f"{self.results[fold.name].array}_{suffix}", value.dtype, self._cell)
        stages.append(_Stage(target, value, points, fill))
        return target

    def _weigh(self, stages: list[_Stage], fold: Fold, values: dict[str, Load]) -> list[Factor]:
        """Stage the factors that are the same for all columns. Returns the others."""
        cascade, product, points = self.cascade, self.products[fold.name], self.live[fold.name]
        own = [factor for factor in product.free if factor.value.variables.isdisjoint(fold.columns)]
        if not fold.columns:  # then other sums may have the same weights
            own = [x for x in own if cascade.lane in x.value.variables or folded_in(x.value)]
        rest = [factor for factor in product.free if factor not in own]
        if any(
            folded_in(factor.value) or varying_faults(factor.value)
            for factor in rest
            if cascade.lane in factor.value.variables or folded_in(factor.value)
        ):
            raise ScheduleError(f"a factor of {fold.name} has a score or a test for each row and column")
        used = [each for each in self.extrema if each.node in folded_in(*product.weights)]
        items = {settled(self.items[each.name], points): values[each.name] for each in used}
        weights = [replace_nodes(weight, items) for weight in product.weights]
        factors = [*map(Factor, weights), *own]
        dtype = max(
            (factor.value.dtype for factor in factors),
            key=lambda kind: kind.itemsize,
            default=fold.node.dtype,
        )
        _require_unconditional(fold, product, cascade)
        outside = [factor for factor in own if factor.tests < len(product.conditions)]
        if varying_faults(*(factor.value for factor in (*outside, *rest) if factor.tests)):
            raise ScheduleError(f"a factor of {fold.name} may raise an error for an item that it passes over")
        behind = [*map(Factor, weights), *(x for x in own if x.tests == len(product.conditions))]
        value = select(all_of(*product.conditions), multiplied(behind, dtype), const(0, dtype))
        value = multiplied(outside, dtype, value)
        # The weight of an item that an extremum has filled in is zero of itself.
        is_filled = (
            len(used) == 1
            and weights != product.weights
            and not own
            and self.live[used[0].name].is_equal(points)
        )
        values[fold.name] = self._stage(stages, fold, "weight", value, None if is_filled else const(0, dtype))
        return rest

    def _score(self, node: Folded) -> Node:
        (tile, points), writer, score = self._tiles[node], self.writer, self.cascade.scores[node]
        cascade = self.cascade
        ranges = without(score.points.intersect(points), (*cascade.outer, *cascade.rows, cascade.item))
        terms = points.intersect(ranges)
        item = self._staged(settled(score.item, terms), terms)
        is_apart = cascade.lane not in item.variables and not any(
            fault.variables.intersection(writer.lanes) for fault in varying_faults(item)
        )  # the zeros beyond the last row must not raise
        if not terms.is_subset(score.points) or not is_apart:
            raise ScheduleError(
                f"the terms of {score.name} depend on the row or the item otherwise than by operands"
            )
        inner = (*self._block_loops, writer.item.within)
        start = writer.assign(f"{tile.array}_init", inner, writer.whole(points), tile, const(0, tile.dtype))
        update = writer.nest(
            f"{tile.array}_update", inner, score.summed, writer.whole(terms), tile, op("add", tile, item)
        )
        self.jammed += update.statements
        return writer.loops([writer.item.within], start, update)

    def _stage_loops(
        self, stage: _Stage, shared: Mapping[Expr, Load], update: tuple[str, Load, Expr] | None = None
    ) -> Node:
        """Only the items that some lane lacks pay for a test."""
        writer, loops = self.writer, (*self._block_loops, self.writer.item.within)
        target, value = shared.get(stage.target, stage.target), replace_nodes(stage.value, shared)
        points, rows = writer.whole(stage.points), self.rows
        parts = [("", points, value)]
        if writer.lane and (stage.fill is not None or varying_faults(value)):
            if varying_faults(value):  # a lane beyond the last row must not raise
                rows = without(rows, [writer.lane.name])
            items = without(points, writer.lanes)
            edge = writer.whole(rows.subtract(stage.points)).intersect(items)
            test = set_expr(stage.points.gist(rows.intersect(without(stage.points, [writer.lane.name]))))
            parts = [
                ("", points.subtract(edge), value),
                ("_edge", edge, select(test, value, stage.fill or const(0, value.dtype))),
            ]
        nests = []
        for suffix, part, formula in parts:
            body = [writer.assign(f"{stage.target.array}{suffix or '_all'}", loops, part, target, formula)]
            body += [writer.assign(f"{update[0]}{suffix}", loops, part, *update[1:])] if update else []
            nests.append(writer.loops([writer.item.within], *body))
        return tree.sequence(nests)

    def _sum(
        self,
        fold: Fold,
        weight: Load,
        rest: list[Factor],
        rises: Mapping[Folded, Expr],
        scales: dict[Expr, Load],
    ) -> list[Node]:
        writer, cascade, dtype = self.writer, self.cascade, fold.node.dtype
        product, total, live = self.products[fold.name], self.results[fold.name], self.live[fold.name]
        columns = without(fold.points.intersect(self.usual), (*cascade.outer, *cascade.rows, cascade.item))
        if not live.intersect(columns).is_subset(fold.points):
            raise ScheduleError(f"the columns of {fold.name} depend on the row or the item")
        # A sum is rescaled in every block in which its extremum can move.
        moving = (self.live[node.statement] for node in cascade.members_in(*product.weights))
        blocks = writer.whole(reduce(isl.Set.union, moving, live).coalesce())
        nests: list[Node] = []
        scaled: Expr = total
        for each in product.weights:
            factor = self._staged(op(each.name, untested(shift(cascade, each.args[0], rises))), live)
            if factor not in scales:
                scales[factor] = writer.buffer(
                    "rescale", factor.dtype, (*writer.rows, writer.item.block, *writer.lanes)
                )
                nests.append(
                    writer.assign(
                        f"{scales[factor].array}_init", self._block_loops, blocks, scales[factor], factor
                    )
                )
                ones = {f.node: const(1 if f.kind == "max" else -1, f.node.dtype) for f in self.extrema}
                self._tests.append(op("lt", shift(cascade, each.args[0], ones), const(0, each.dtype)))
            scaled = scaled * cast(scales[factor], dtype)
        part, terms = self._row_buffer(fold, "part", fold.columns, in_block=True), live.intersect(columns)
        factors = [replace(factor, value=self._staged(factor.value, terms)) for factor in rest]
        if any(cascade.lane in factor.value.variables for factor in factors):
            raise ScheduleError(f"a factor of {fold.name} depends on the row otherwise than by operands")
        inner = (*self._block_loops, *fold.columns)
        update = writer.nest(
            f"{part.array}_update",
            inner,
            [writer.item.within],
            writer.whole(terms),
            part,
            part + multiplied(factors, dtype, cast(weight, dtype)),
        )
        self.jammed += update.statements if fold.columns else ()
        start = writer.assign(f"{part.array}_init", inner, blocks.intersect(columns), part, const(0, dtype))
        merge = writer.assign(f"{total.array}_merge", inner, blocks.intersect(columns), total, scaled + part)
        return [*nests, writer.loops(fold.columns, start, update, merge)]

    def _has_large_weight(self, fold: Fold) -> Expr:
        """Weights may be narrower than their sum. All may underflow, if it lacks the extremum's own item."""
        product, total = self.products.get(fold.name), self.results[fold.name]
        narrow = (
            [x.dtype for x in product.weights if x.dtype.itemsize < total.dtype.itemsize] if product else []
        )
        if not product or not narrow:
            return TRUE
        for name, other in self.products.items() if product.free else ():
            is_alike = (other.weights, other.conditions) == (product.weights, product.conditions)
            is_alike = is_alike and self.results[name].dtype is total.dtype
            if is_alike and not other.free and self.live[name].is_equal(self.live[fold.name]):
                return TRUE  # the sum of the bare weights has the test, and is never zero by chance
        least = narrow[0].smallest_normal * 2.0 ** (narrow[0].bits * 3 // 4)
        return op("ge", apply("abs", total), const(least, total.dtype))

    def _ends(self) -> list[Node]:
        """Overflow, NaN and infinite operands all leave a result that is not finite."""
        nests, is_odd = list[Node](), self.is_odd
        for fold in self.cascade.members.values():
            result = self.results[fold.name]
            shared = self.products[fold.name].shared if fold.kind == "add" else []
            start = untested(fold.start) if fold.kind == "add" else const(0, result.dtype)
            value = tidied(op("add", start, multiplied(shared, result.dtype, result)))
            is_plain = all_of(
                op("lt", apply("abs", value), _largest(result.dtype)), *in_range(shared, result)
            )
            is_plain = all_of(is_plain, self._has_large_weight(fold))
            nests.append(self._on_rows("update", fold, op("or", is_odd, negation(is_plain)), is_odd))
            nests += [self._on_rows("finish", fold, value)] if value != result else []
        tests = [
            select(set_expr(rows.gist(self.rows)), test, TRUE) for test, rows in self.masks.tests.items()
        ]
        holds = self._staged(settled(untested(all_of(*self._tests, *tests)), self.rows), self.rows)
        if holds != TRUE:
            nests.append(
                self.writer.assign(
                    f"{is_odd.array}_update",
                    self._row_loops,
                    self.writer.whole(self.rows),
                    is_odd,
                    op("or", is_odd, negation(holds)),
                )
            )
        return nests


def _require_unconditional(fold: Fold, product: Product, cascade: Cascade) -> None:
    """A factor is read whatever the conditions say, so none of them may be what keeps it in its array."""
    tested = all_of(*product.conditions).variables.difference(cascade.nest.program.sizes)
    for node in walk(*(factor.value for factor in product.free if factor.tests)):
        if isinstance(node, Checked) and not tested.isdisjoint(node.variables):
            raise ScheduleError(f"{node.array} would be read for the items that {fold.name} passes over")


def _largest(dtype: DType) -> Const:
    return const(dtype.largest, dtype)


def _farthest(fold: Fold) -> Const:
    dtype = fold.node.dtype
    return const(-dtype.largest if fold.kind == "max" else dtype.largest, dtype)


def _shared_buffers(stages: list[_Stage], tiles: list[Load], kept: set[Load]) -> dict[Expr, Load]:
    """A stage overwrites a value that it is the last to read, so that a block stays in the first cache."""
    shared: dict[Expr, Load] = {}
    own = {*tiles, *(stage.target for stage in stages)}
    for n, stage in enumerate(stages):
        later = {*kept, *loads(*(each.value for each in stages[n + 1 :]))}
        free = (
            x for x in loads(stage.value) if x in own and x not in later and x.dtype is stage.target.dtype
        )
        if old := next(free, None):
            shared[stage.target] = shared.get(old, old)
    return shared
