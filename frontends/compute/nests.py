"""Writes one definition as a loop nest.

A reduction goes inside as many of the enclosing loops as it depends on, and no more: it is never recomputed,
and its state is live for as short a time as that allows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache

from polyopt.errors import Location, SourceError
from polyopt.frontends.builder import Builder
from polyopt.frontends.compute.demand import demand, ranges, without
from polyopt.frontends.compute.nodes import (
    Axis,
    Definition,
    Read,
    Result,
    Source,
    Stage,
    axes_in,
    in_loop_order,
    stages_in,
    walk_deep,
)
from polyopt.frontends.compute.subscripts import element
from polyopt.model.analysis.summation import summation
from polyopt.model.dtypes import DType
from polyopt.model.expr import FALSE, TRUE, Expr, Load, Select, Var, all_of, op, select
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import set_expr, value_expr
from polyopt.model.program import Array, Requirement
from polyopt.model.statement import Reduction


@dataclass(frozen=True)
class StatementFields:
    """The fields of a statement that the builder does not set."""

    pinned: bool
    reduction: Reduction | None = None


class NestWriter:
    """`arrays` holds every tensor that is read, and `outputs` those of this definition that are wanted."""

    def __init__(
        self,
        builder: Builder,
        arrays: Mapping[Source, Array],
        definition: Definition,
        outputs: Mapping[int, Array],
    ) -> None:
        self._builder, self._arrays, self._definition, self._outputs = builder, arrays, definition, outputs
        self._values = [definition.values[position] for position in outputs]
        self._demand = demand(definition.axes, self._values)
        reads = (node for node in walk_deep(*self._values) if isinstance(node, Read))
        producers = (read.source.definition for read in reads)
        self._pinned = any(each is not None and each.pinned for each in (definition, *producers))
        # A reduction that is a whole value of the definition accumulates in that tensor.
        self._in_place = {
            value: position
            for position, value in reversed(list(enumerate(definition.values)))
            if isinstance(value, Result)
            and not value.stage.name
            and value.stage.free_axes == set(definition.axes)
        }
        self._bound: dict[Expr, Expr] = {}  # what each axis and each part of a state stands for now
        self._open: list[Axis] = []
        self._storage: dict[Stage, tuple[Load, ...]] = {}  # of the stages written so far; subscripted by axes
        self._fields: dict[str, StatementFields] = {}

    def write(self) -> dict[str, StatementFields]:
        definition = self._definition
        with self._loops(in_loop_order(definition.axes), stages_in(*self._values), definition.location):
            for position, array in self._outputs.items():
                value = definition.values[position]
                self._write_stages(stages_in(value))
                if not isinstance(value, Result) or self._in_place.get(value) != position:
                    target = self._element(array.at(*definition.axes))
                    self._assign(array.name, (), [target], [self._lower(value)], definition.location)
        return self._fields

    @contextmanager
    def _loops(
        self, axes: Iterable[Axis], needs: Sequence[Stage], location: Location | None
    ) -> Iterator[None]:
        """Open a loop for each axis, after the stages that can do without it."""
        with ExitStack() as stack:
            for axis in axes:
                self._hoist(needs, axis, set())
                start, stop = self._lower(axis.start), self._lower(axis.stop)
                variable = stack.enter_context(self._builder.loop(axis.label, start, stop, 1, location))
                stack.enter_context(self._binding({Var(axis.name): variable}))
                self._open.append(axis)
                stack.callback(self._open.pop)
            yield

    @contextmanager
    def _binding(self, meanings: Mapping[Expr, Expr]) -> Iterator[None]:
        outer, self._bound = self._bound, {**self._bound, **meanings}
        yield
        self._bound = outer

    def _hoist(self, stages: Iterable[Stage], axis: Axis, seen: set[Stage]) -> None:
        for stage in stages:
            if stage not in self._storage and stage not in seen:
                seen.add(stage)
                if axis in stage.free_axes or not stage.free_states <= self._bound.keys():
                    self._hoist(stage.needs, axis, seen)
                else:
                    self._write_stage(stage)

    def _write_stages(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            if stage not in self._storage:
                self._write_stage(stage)

    def _write_stage(self, stage: Stage) -> None:
        remaining = in_loop_order(stage.free_axes - set(self._open))
        with self._loops(remaining, stage.needs, stage.location):
            elements, names = self._declare(stage)
            targets = list(map(self._element, elements))
            if stage.axes:
                self._hoist(stage.needs, stage.axes[0], set())
            self._write_stages(stages_in(*stage.init))
            wanted = self._lower(self._demand[stage])
            with self._builder.condition(wanted):
                if stage.needs_items:
                    self._require_items(stage, wanted)
                name, *aliases = _suffixed(names, "_init" if stage.axes else "")
                self._assign(name, aliases, targets, list(map(self._lower, stage.init)), stage.location)
            if stage.axes:
                self._write_update(stage, targets, _suffixed(names, "_update"), wanted)
        self._storage[stage] = elements

    def _write_update(self, stage: Stage, targets: list[Load], names: list[str], wanted: Expr) -> None:
        state = dict(zip(stage.state, targets, strict=True))
        with self._loops(stage.axes, stage.needs, stage.location), self._binding(state):
            self._write_stages(stage.needs)
            reduction = stage.reduction
            if reduction is not None and reduction.interleaves_along:
                reduction = replace(
                    reduction, interleaves_along=self._builder.region.iterators[-len(stage.axes) :]
                )
            with self._builder.condition(wanted), self._builder.condition(self._lower(stage.guard)):
                step = list(map(self._lower, stage.step))
                if stage.kind == "sum":
                    extents = [simplify(axis.stop - axis.start) for axis in stage.axes]
                    step = [summation(step[0], self._builder.region.iterators[-len(stage.axes) :], extents)]
                self._assign(names[0], names[1:], targets, step, stage.location, reduction)
        self._storage = {
            known: loads for known, loads in self._storage.items() if known.free_states.isdisjoint(state)
        }

    def _declare(self, stage: Stage) -> tuple[tuple[Load, ...], list[str]]:
        """The elements that hold a stage's state, and the names that its statements answer to."""
        own = self._definition.names
        owners = [self._in_place.get(Result(stage, n)) for n in range(len(stage.init))]
        tensors = [self._tensor_name(position) for position in owners if position is not None]
        first = self._tensor_name(next(iter(self._outputs)))
        base = stage.name or (tensors[0] if tensors else f"{first}_{stage.kind}")
        elements = []
        for position, suffix, value in zip(owners, stage.suffixes, stage.init, strict=True):
            if position is not None and position in self._outputs:
                elements.append(self._outputs[position].at(*self._definition.axes))
            else:
                elements.append(
                    self._temporary(base + suffix if position is None else own[position], value.dtype)
                )
        if tensors:
            return tuple(elements), tensors
        base = elements[stage.suffixes.index("")].array if "" in stage.suffixes else base
        if stage.name:
            return tuple(elements), [base]
        is_alone = sum(not other.name for other in self._demand) == 1
        return tuple(elements), [first, base] if is_alone else [base, first]

    def _tensor_name(self, position: int) -> str:
        return self._outputs[position].name if position in self._outputs else self._definition.names[position]

    def _temporary(self, name: str, dtype: DType) -> Load:
        """An element of a new array that has one for each iteration of the open loops."""
        boxes = [self._box(depth) for depth in range(len(self._open))]
        array = self._builder.temporary(name, dtype, [simplify(stop - start) for start, stop in boxes], False)
        return array.at(*(axis - start for axis, (start, _) in zip(self._open, boxes, strict=True)))

    def _box(self, depth: int) -> tuple[Expr, Expr]:
        """A range, in terms of sizes, that holds every value of an open loop."""
        axis, points = self._open[depth], self._builder.region.points
        if axes_in(axis.start, axis.stop):
            return value_expr(points.dim_min(depth)), value_expr(points.dim_max(depth)) + 1
        return self._builder.affine(axis.start) or axis.start, self._builder.affine(axis.stop) or axis.stop

    def _require_items(self, stage: Stage, wanted: Expr) -> None:
        if axes_in(*(bound for axis in stage.axes for bound in (axis.start, axis.stop))).isdisjoint(
            stage.axes
        ):
            has_items = all_of(*(op("gt", axis.stop, axis.start) for axis in stage.axes))
        else:
            has_items = set_expr(without(ranges(stage.axes), stage.axes))
        condition = simplify(self._lower(has_items))
        labels = ", ".join(axis.label for axis in stage.axes)
        reason = f"{stage.kind} has no value, since the range of {labels} is empty"
        if condition == FALSE and wanted == TRUE:
            raise SourceError(reason, stage.location)
        builder = self._builder
        if wanted != TRUE or not builder.is_of_sizes(condition):
            builder.require(condition, reason, stage.location)
        elif condition != TRUE:  # as in NumPy, even when the result has no elements
            builder.requirements.append(Requirement(condition, reason, stage.location))

    def _assign(
        self,
        name: str,
        aliases: Sequence[str],
        targets: Sequence[Load],
        values: Sequence[Expr],
        location: Location | None,
        reduction: Reduction | None = None,
    ) -> None:
        name = self._builder.assign(targets, list(values), location, name, aliases)
        self._fields[name] = StatementFields(self._pinned, reduction)

    def _element(self, load: Load) -> Load:
        return load.with_children(tuple(simplify(self._lower(index)) for index in load.indices))

    def _lower(self, expr: Expr) -> Expr:
        """The expression in the model's terms, at the builder's current place."""
        visit: Callable[[Expr], Expr] = cache(lambda node: self._lower_node(node, visit))
        return visit(expr)

    def _lower_node(self, node: Expr, visit: Callable[[Expr], Expr]) -> Expr:
        match node:
            case Var(name):
                return self._bound.get(Var(name), node)
            case Result(stage, position):
                return self._element(self._storage[stage][position])
            case Read(source, indices):
                return element(self._builder, self._arrays[source], list(map(visit, indices)), node)
            case Select(condition, then, otherwise):
                test = visit(condition)
                with self._builder.condition(test) as branch:
                    chosen = self._lower(then)
                with self._builder.otherwise(branch):
                    return select(test, chosen, self._lower(otherwise))
        return self._bound.get(node) or node.with_children(tuple(map(visit, node.children)))


def _suffixed(names: Sequence[str], suffix: str) -> list[str]:
    """The names of one of a reduction's statements, then those of the reduction."""
    return list(dict.fromkeys([*(name + suffix for name in names), *names]))
