"""Gives the value that a statement reads as a formula, by looking through the statements that wrote it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.analysis.dataflow import accesses_to
from polyopt.model.dtypes import DType
from polyopt.model.expr import (
    TRUE,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Proven,
    Select,
    Slot,
    Var,
    all_of,
    cast,
    const,
    loads,
    may_fault,
    negation,
    op,
    operands,
    replace_nodes,
    rewrite,
    select,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import IN, OUT, SET, size_set
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.schedule.data.extrema import without_forgetting
from polyopt.schedule.data.online.points import Points, choice, instances, membership, tidied
from polyopt.schedule.data.staging import Place, functions_of
from polyopt.schedule.legality.preservation import Timeline

MOST_STEPS = 20_000  # nodes that are visited, over all formulas

Values = Mapping[str, Expr]  # of a statement's iterators
Facts = Mapping[Expr, bool]  # tests on data, and their outcomes
_NO_FACTS: Facts = {}
Through = Callable[[Statement, Load], bool]  # whether to look through a statement for an element


@dataclass(frozen=True, eq=False)
class Folded(Expr):
    """What a reduction leaves in its target. `args` are the values of the iterators that it keeps."""

    statement: str
    args: tuple[Expr, ...]
    dtype: DType

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, args=children)

    def _key(self) -> tuple[object, ...]:
        return self.statement, self.args


def folded_in(*roots: Expr) -> list[Folded]:
    return [node for node in walk(*roots) if isinstance(node, Folded)]


@dataclass(frozen=True)
class Fold:
    """A sum or an extremum of `item` over `points`. `update` is the source's own step, from `Slot(0)`."""

    node: Folded
    kind: str  # "add", "max" or "min"
    start: Expr
    item: Expr
    update: Expr
    points: Points
    summed: tuple[str, ...]
    results: Points  # the values of `args` for which it is needed
    columns: tuple[str, ...] = ()  # the variables among its `args` that are not those of a row

    @property
    def name(self) -> str:
        return self.node.statement


class Leaf(NamedTuple):
    """A read that stays in a formula, and the earlier writers that were not looked through for it."""

    reader: Statement
    read: Load
    writers: tuple[Statement, ...]


class Use(NamedTuple):
    """The instances of a statement that a formula stands for."""

    statement: Statement
    values: Values
    points: Points


def neutral(kind: str, dtype: DType) -> Const:
    return const({"add": 0, "max": dtype.lowest, "min": dtype.highest}[kind], dtype)


@lru_cache(maxsize=1 << 10)
def fixed_iterators(statement: Statement) -> dict[str, Expr]:
    """Those that have one value, as along an axis of length 1."""
    domain = statement.domain.detect_equalities()
    values = ((name, domain.plain_get_val_if_fixed(SET, n)) for n, name in enumerate(statement.iterators))
    return {name: const(value.to_python()) for name, value in values if value.is_int()}


def fold_kind(statement: Statement) -> str | None:
    """How a statement folds floats into its one target, if it is a sum or an extremum."""
    if len(statement.targets) != 1 or not statement.targets[0].dtype.is_float:
        return None
    if statement.reduction is not None:
        return {"sum": "add", "maximum": "max", "minimum": "min"}.get(statement.reduction.name)
    found = without_forgetting(statement)
    return found.name[:3] if isinstance(found, Op) else None


class Definitions:
    """Formulas for the values within one iteration of a place.

    Looking through a statement that assigns gives its value, and through a reduction a `Folded`.
    """

    def __init__(self, place: Place, through: Through) -> None:
        self.place, self.nest, self.through = place, place.nest, through
        self.leaves: set[Leaf] = set()
        self.uses: list[Use] = []
        self._timeline = Timeline(self.nest.order)
        self._writers: dict[str, list[Statement]] = {}
        for name in self.nest.paths:
            for array in self.nest.program.by_name[name].arrays_written:
                self._writers.setdefault(array, []).append(self.nest.program.by_name[name])
        self._in_order: dict[tuple[str, Load], bool] = {}
        self._steps = 0

    def writers(self, array: str) -> list[Statement]:
        return self._writers.get(array, [])

    def kept(self, statement: Statement) -> list[str]:
        """The iterators that say which element an instance writes, with those of the place."""
        own = statement.targets[0].variables
        depth = self._depth(statement)
        named = (name for n, name in enumerate(statement.iterators) if n < depth or name in own)
        return [name for name in named if name not in fixed_iterators(statement)]

    def summed(self, statement: Statement) -> list[str]:
        others = {*self.kept(statement), *fixed_iterators(statement)}
        return [name for name in statement.iterators if name not in others]

    def is_fold(self, statement: Statement) -> bool:
        return bool(fold_kind(statement) and self.summed(statement))

    def is_assignment(self, statement: Statement) -> bool:
        """Whether it has one target, which all its iterators take part in."""
        is_plain = (
            len(statement.targets) == 1 and not statement.pinned and statement.declared_accesses is None
        )
        return is_plain and not self.summed(statement)

    def value(
        self, reader: Statement, expr: Expr, values: Values, points: Points, facts: Facts = _NO_FACTS
    ) -> Expr:
        """An expression of the reader. `values` has its iterators, and those of the place by position."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise ScheduleError(f"the formula for what {reader.name} reads is too long")
        match expr:
            case Var(name):
                return fixed_iterators(reader).get(name) or values.get(name, expr)
            case Select(condition, then, otherwise):
                return self._choice(
                    self.value(reader, condition, values, points, facts),
                    lambda *known: self.value(reader, then, values, *known),
                    lambda *known: self.value(reader, otherwise, values, *known),
                    points,
                    facts,
                )
        children = tuple(self.value(reader, child, values, points, facts) for child in expr.children)
        if isinstance(expr, Load):
            element = expr.with_children(
                tuple(i if isinstance(i, Checked) else simplify(i) for i in children)
            )
            return self.element(reader, expr, element, values, points, facts)
        plain = Op(expr.name, children, expr.dtype) if isinstance(expr, Op) else expr.with_children(children)
        return tidied(plain)

    def element(
        self,
        reader: Statement,
        read: Load,
        element: Load,
        values: Values,
        points: Points,
        facts: Facts = _NO_FACTS,
    ) -> Expr:
        """What an element holds when the reader, which calls it `read`, begins."""
        rank = self.nest.rank
        earlier = [each for each in self.writers(read.array) if rank[each.name] < rank[reader.name]]
        outer = [
            self.value(reader, Var(name), values, points) for name in reader.iterators[: self._depth(reader)]
        ]

        def before(count: int, points: Points, facts: Facts) -> Expr:
            writer = earlier[count - 1] if count else None
            found = None
            if writer and self.through(writer, element) and self.is_in_order(reader, read):
                found = self._instance(writer, element, outer)
            if writer is None and earlier and self._is_unset(reader, read):
                return const(0, read.dtype)
            if writer is None or found is None:
                self.leaves.add(Leaf(reader, read, tuple(earlier[:count])))
                return element
            own, writes = found

            def written(points: Points, facts: Facts) -> Expr:
                guard = self.value(writer, self._outer_guard(writer), own, points, facts)
                return self._choice(guard, assigned, older, points, facts)

            def assigned(points: Points, facts: Facts) -> Expr:
                if self.is_fold(writer):
                    return Folded(writer.name, tuple(own[name] for name in self.kept(writer)), read.dtype)
                self.uses.append(Use(writer, own, points))
                return self.value(writer, writer.values[0], own, points, facts)

            def older(points: Points, facts: Facts) -> Expr:
                return before(count - 1, points, facts)

            return self._choice(writes, written, older, points, facts)

        return before(len(earlier), points, facts)

    def fold(self, node: Folded, summed: Values, points: Points) -> Fold:
        """The reduction behind a node that is needed at some points. `summed` has its other iterators."""
        statement = self.nest.program.by_name[node.statement]
        kind, (state,) = fold_kind(statement), statement.targets
        assert kind is not None
        values = dict(zip(self.kept(statement), node.args, strict=True)) | fixed_iterators(statement)
        element = self._target(statement, values)
        start = self.element(statement, state, element, values, points)
        values |= summed
        results, points = points, points.intersect(instances(statement, values))
        update, item = self.step(statement, values, points)
        return Fold(
            node,
            kind,
            start,
            item,
            update,
            points,
            tuple(x.name for x in summed.values() if isinstance(x, Var)),
            results,
        )

    def result(self, statement: Statement, node: Folded, values: Values, points: Points) -> Expr:
        """What a reduction leaves in its target, also where its guard keeps it from running."""
        guard = self.value(statement, self._outer_guard(statement), values, points)
        if guard == TRUE:
            return node
        element = self._target(statement, values)
        return select(guard, node, self.element(statement, statement.targets[0], element, values, points))

    def has_own_elements(self, statement: Statement) -> bool:
        """Whether, in one iteration of the place, the element that it writes tells the kept iterators."""
        (target,) = statement.targets
        if loads(*target.indices) or may_fault(rewrite(target, _unproven)):
            return False
        depth, kept = self._depth(statement), self.kept(statement)
        named = {*statement.iterators[:depth], *(i.name for i in target.indices if isinstance(i, Var))}
        if named.issuperset(kept):
            return True
        for conflict in conflicts(statement, statement):
            pairs = same_iteration(
                conflict.relation, self.place.loops[:depth], statement.name, statement.name
            )
            pairs = same = pairs.intersect_params(self.nest.program.context)
            for position in map(statement.iterators.index, kept):
                same = same.equate(IN, position, OUT, position)
            if not pairs.is_subset(same):
                return False
        return True

    def step(self, statement: Statement, values: Values, points: Points) -> tuple[Expr, Expr]:
        """The `update` and the `item` of a reduction."""
        (state,), guard = statement.targets, statement.guard if self._outer_guard(statement) == TRUE else TRUE
        slot = Slot(0, state.dtype)
        self.uses.append(Use(statement, values, points))
        update = replace_nodes(select(guard, statement.values[0], state), {state: slot})
        update = self.value(statement, update, values, points)
        return update, _item(update, slot, fold_kind(statement) or "", statement)

    def covers(self, writer: Statement, values: Values) -> Expr:
        """That it has an instance here, or is a reduction that lacks only items and so leaves its start."""
        domain = writer.domain
        for name in self.summed(writer):
            domain = domain.drop_constraints_involving_dims(SET, writer.iterators.index(name), 1)
        return membership(domain, writer.iterators, {**values, **fixed_iterators(writer)})

    def is_final(self, reader: Statement, read: Load) -> bool:
        """Whether the read would give the same at any later time."""
        rank = self.nest.rank
        is_last = all(rank[each.name] < rank[reader.name] for each in self.writers(read.array))
        return is_last and self.is_in_order(reader, read)

    def is_in_order(self, reader: Statement, read: Load) -> bool:
        """Whether the writes of each element that is read take place in the order printed."""
        if (reader.name, read) not in self._in_order:
            self._in_order[reader.name, read] = self._is_in_order(reader, read)
        return self._in_order[reader.name, read]

    def _is_in_order(self, reader: Statement, read: Load) -> bool:
        for writer in self.writers(read.array):
            if writer is reader:
                if reader.targets != (read,):
                    return False
                continue
            shared = len(self._timeline.shared(reader.name, writer.name))
            depth = min(self._depth(reader), self._depth(writer))
            is_earlier = self.nest.rank[writer.name] < self.nest.rank[reader.name]
            out_of_order = self._timeline.before if is_earlier else self._timeline.after
            for access in reader.accesses if shared > depth else ():
                for write in accesses_to(writer, read.array, True) if access.reference == read else ():
                    pairs = access.relation.apply_range(write.relation.reverse())
                    if not out_of_order(pairs, reader.name, writer.name, False, depth).is_empty():
                        return False
        return True

    def _is_unset(self, reader: Statement, read: Load) -> bool:
        """Whether an element that no earlier statement writes has no value, so that any will do."""
        is_temporary = self.nest.program.arrays[read.array].role is Role.TEMPORARY
        return is_temporary and not self.place.loops and self.is_in_order(reader, read)

    def _depth(self, statement: Statement) -> int:
        """How many loops of the place are round it."""
        return sum(loop in self.place.loops for loop in self.nest.paths[statement.name])

    def _outer_guard(self, writer: Statement) -> Expr:
        """Its guard, unless that is a reduction's and may change from item to item."""
        if not self.is_fold(writer):
            return writer.guard
        is_fixed = writer.guard.variables.isdisjoint(self.summed(writer)) and not may_fault(*writer.values)
        return writer.guard if is_fixed and writer.targets[0] not in loads(writer.guard) else TRUE

    def _target(self, writer: Statement, values: Values) -> Load:
        (target,) = writer.targets
        return target.with_children(tuple(simplify(substitute(index, values)) for index in target.indices))

    def _inverse(self, writer: Statement) -> isl.Map:
        """From the iterators of the place and an element, to the other iterators but for the summed ones."""
        depth, (write,) = self._depth(writer), accesses_to(writer, writer.targets[0].array, True)
        inverse = write.relation.reverse().move_dims(IN, 0, OUT, 0, depth)
        for name in reversed(self.summed(writer)):
            inverse = inverse.project_out(OUT, writer.iterators.index(name) - depth, 1)
        return inverse

    def _instance(self, writer: Statement, element: Load, outer: list[Expr]) -> tuple[Values, Expr] | None:
        """The iterators at which a statement writes an element, and the condition that it does."""
        if not (self.is_assignment(writer) or self.is_fold(writer)) or may_fault(element, *writer.targets):
            return None
        (target,), depth = writer.targets, self._depth(writer)
        # One further inside the place may have written the element in an earlier iteration.
        is_hidden = any(self._depth(other) > depth for other in self.writers(target.array))
        if is_hidden or depth > len(outer) or not self.is_in_order(writer, target):
            return None
        pairs = zip(target.indices, element.indices, strict=True)
        values = {
            index.name: value
            for index, value in pairs
            if isinstance(index, Var) and index.name in writer.iterators
        }
        values |= dict(zip(writer.iterators[:depth], outer, strict=False)) | fixed_iterators(writer)
        if not values.keys() >= set(self.kept(writer)):
            inverse = self._inverse(writer)
            if not inverse.is_single_valued():
                return None
            given = {f"${n}": value for n, value in enumerate((*outer[:depth], *element.indices))}
            names = [name for name in writer.iterators[depth:] if name not in self.summed(writer)]
            solved = (simplify(substitute(each, given)) for each in functions_of(inverse, [*given]))
            values = dict(zip(names, solved, strict=True)) | values
        pairs = zip(self._target(writer, values).indices, element.indices, strict=True)
        same = (op("eq", one, other) for one, other in pairs if one != other)
        writes = all_of(self.covers(writer, values), *same)
        return None if size_set(writes) is None else (values, writes)

    def _choice(
        self,
        condition: Expr,
        then: Callable[[Points, Facts], Expr],
        otherwise: Callable[[Points, Facts], Expr],
        points: Points,
        facts: Facts,
    ) -> Expr:
        if condition in facts:
            return (then if facts[condition] else otherwise)(points, facts)

        def given(outcome: bool) -> Facts:
            return {**facts, condition: outcome, negation(condition): not outcome}

        return choice(
            condition, lambda at: then(at, given(True)), lambda at: otherwise(at, given(False)), points
        )


def _unproven(node: Expr) -> Expr:
    return node.index if isinstance(node, Proven) else node


def _item(update: Expr, state: Slot, kind: str, statement: Statement) -> Expr:
    """What an update folds into the state: the neutral value wherever it leaves the state as it is."""

    def has_state(expr: Expr) -> bool:
        return state in walk(expr)

    def items(expr: Expr) -> set[Expr]:
        if has_state(expr):
            return set().union(*map(items, expr.children))
        return {expr} if expr.dtype.is_float else set()

    def has_other_tests(expr: Expr) -> bool:
        """Than comparisons with the state, and tests for NaN."""
        if has_state(expr):
            return any(map(has_other_tests, expr.children))
        match expr:
            case Op("isnan", (item,)):
                return item not in found
            case Op("eq" | "ne", (item, other)) if item == other:
                return item not in found
            case Const():
                return False
        return not expr.dtype.is_float

    match update:
        case Slot():
            return neutral(kind, state.dtype)
        case Select(condition, then, otherwise) if not has_state(condition):
            return select(condition, *(_item(side, state, kind, statement) for side in (then, otherwise)))
        case Select(Op("and", _) as condition, then, otherwise) if otherwise == state:
            tests = operands(condition, "and")
            if others := [test for test in tests if not has_state(test)]:
                inner = select(all_of(*filter(has_state, tests)), then, state)
                return _item(select(all_of(*others), inner, state), state, kind, statement)
        case Op("add" | "sub" as name, (left, right)) if has_state(left) != has_state(right):
            inner, term = (left, right) if has_state(left) else (right, left)
            return tidied(op("add", _item(inner, state, kind, statement), -term if name == "sub" else term))
    if isinstance(update, Cast) and update.value.dtype.is_float:  # the step is made in a wider type
        item = _item(update.value, state, kind, statement)
        return cast(item, update.dtype) if kind == "add" else item
    found = items(update.then if isinstance(update, Select) and update.otherwise == state else update)
    if kind == "add" or len(found) != 1 or not has_state(update) or has_other_tests(update):
        raise ScheduleError(f"{statement.name} has no one item")
    return cast(found.pop(), state.dtype)
