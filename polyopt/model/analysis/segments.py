"""The segment of an array that one run of a body keeps to, where data says which.

    for row in range(m):
        for at in range(starts[row], starts[row + 1]):        touches out[starts[row] : starts[row + 1]]
            out[at] = ...

The loop over rows can be parallel if a test before it, an inspector, finds the segments in order.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.analysis.flat_subscripts import exact
from polyopt.model.body import Segment, run_of
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Checked,
    Expr,
    Load,
    Var,
    all_of,
    loads,
    may_fault,
    op,
    replace_nodes,
    substitute,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import IN, PARAM, SET, Scope, value_expr
from polyopt.model.program import Program
from polyopt.model.statement import ControlKind, Statement
from polyopt.model.tree import Loop

_LARGEST_BOUND = 200  # nodes


def segments_of(
    program: Program, members: Sequence[Statement], loop: Loop, references: Mapping[Load, bool]
) -> tuple[Segment, ...]:
    """For the body of these statements of a source program. The first is its header, and `loop` is round it.

    `references` says whether each is written.
    """
    iterator = Var(members[0].iterators[-1])
    doubtful = {
        each.array: n
        for n, each in enumerate(references)
        if references[each] and each.indices and iterator not in each.indices
    }
    finder = _Finder(program, members, loop) if doubtful else None
    return tuple(
        Segment(n, *bounds) for array, n in doubtful.items() if finder and (bounds := finder.bounds(array))
    )


class _Finder:
    def __init__(self, program: Program, members: Sequence[Statement], loop: Loop) -> None:
        self._program, self._members, self._header = program, members, members[0]
        self._depth = program.paths[self._header.name].index(loop) + 1
        self._writers: dict[str, list[Statement]] = {}
        for statement in map(program.by_name.__getitem__, loop.statements):
            for target in statement.targets:
                self._writers.setdefault(target.array, []).append(statement)
        self._lets: dict[str, Expr] = {}  # those that can be evaluated before the loop
        for each in members:
            is_let = each.control and each.control.kind is ControlKind.LET and self._always_runs(each)
            if each.control and is_let and (value := self._beforehand(each.values[0], each)) is not None:
                self._lets[each.control.variable] = value

    def bounds(self, array: str) -> tuple[int, Expr, Expr] | None:
        """The first axis on which they move with data, and the two ends."""
        for axis in range(self._program.arrays[array].rank if self._lets else 0):
            found = list(self._subscripts(array, axis))
            parts = [part for part in found if part is not None and part.is_bounded()]
            if len(parts) == len(found):
                touched = reduce(isl.Set.union, parts).coalesce()
                ends = value_expr(touched.dim_min(0)), simplify(value_expr(touched.dim_max(0)) + 1)
                low, high = (substitute(end, self._lets) for end in ends)
                moves = all(loads(end) and self._header.iterators[-1] in end.variables for end in (low, high))
                if moves and low.size + high.size <= _LARGEST_BOUND:
                    return axis, low, high
        return None

    def _subscripts(self, array: str, axis: int) -> Iterator[isl.Set | None]:
        """The values of each, with the variables outside the body and the known lets for parameters."""
        for member in self._members:
            for element in (each for each in loads(*member.expressions) if each.array == array):
                index = element.indices[axis]
                index = index.position if isinstance(index, Checked) else index
                # A subscript of a slice is tested against the slice's own length.
                tested = {node: Var(f"tested{n}") for n, node in enumerate(_outermost_tests(index))}
                names = (*member.iterators, *(each.name for each in tested.values()))
                limits = (
                    all_of(op("ge", at, ZERO), op("lt", at, node.extent)) for node, at in tested.items()
                )
                scope = Scope("", names)
                inside, value = scope.where(all_of(*limits)), scope.value(exact(replace_nodes(index, tested)))
                if inside is None or value is None:
                    yield None
                    continue
                points = inside.intersect(member.domain.reset_tuple_id().add_dims(SET, len(tested)))
                values = isl.Map.from_pw_aff(value).intersect_domain(points)
                for n, name in reversed(list(enumerate(names))):
                    if name in self._lets or name in self._header.iterators:
                        values = values.set_dim_id(IN, n, scope.universe().get_dim_id(SET, n))
                        values = values.move_dims(PARAM, values.dim(PARAM), IN, n, 1)
                yield values.range()

    def _always_runs(self, statement: Statement) -> bool:
        """Whether it runs just once in each iteration in which the header does."""
        program, header = self._program, self._header
        inner = (program.by_name.get(loop.header) for loop in program.paths[statement.name][self._depth :])
        if statement.guard != TRUE or not all(
            each and each.control and each.control.kind is ControlKind.LET for each in inner
        ):
            return False
        outer = len(header.iterators)
        reached = statement.domain.project_out(SET, outer, len(statement.iterators) - outer).reset_tuple_id()
        return bool(header.domain.reset_tuple_id().intersect_params(program.context).is_subset(reached))

    def _beforehand(self, value: Expr, user: Statement) -> Expr | None:
        """The same value from arrays that the loop does not write, if that cannot fault."""
        known: dict[Expr, Expr] = {Var(name): each for name, each in self._lets.items()}
        for element in loads(value):
            if not element.variables <= {*self._header.iterators, *self._program.sizes}:
                return None
            if element.array not in self._writers:
                continue
            writer, *others = self._writers[element.array]
            is_earlier = self._program.rank[writer.name] < self._program.rank[user.name]
            if others or element.indices or not (is_earlier and self._always_runs(writer)):
                return None
            if (stored := self._beforehand(writer.values[writer.targets.index(element)], writer)) is None:
                return None
            known[element] = stored
        value = exact(replace_nodes(value, known))
        is_known = value.variables <= {*self._header.iterators, *self._program.sizes}
        return value if is_known and not may_fault(value) else None


def _outermost_tests(index: Expr) -> list[Checked]:
    found = [node for node in walk(index) if isinstance(node, Checked)]
    inner = set(walk(*(child for node in found for child in node.children)))
    return [node for node in found if node not in inner]


def segment_of(statement: Statement, array: str) -> Segment | None:
    run = run_of(statement)
    segments = run.segments if run else ()
    return next(
        (each for each in segments if run and getattr(run.references[each.position], "array", "") == array),
        None,
    )


def inspected(program: Program, path: Sequence[Loop], first: Statement, second: Statement) -> set[str] | None:
    """The arrays through which the last loop carries conflicts of the two, if all those have segments.

    That loop must be the innermost round both, and step through the iterator that moves their segments.
    """
    *outer, loop = path
    written = frozenset().union(*(program.by_name[name].arrays_written for name in loop.statements))
    arrays = set()
    for conflict in conflicts(first, second):
        pairs = same_iteration(conflict.relation, outer, first.name, second.name)
        if conflict.reducing or pairs.is_subset(same_iteration(pairs, (loop,), first.name, second.name)):
            continue
        one, other = (segment_of(each, conflict.array) for each in (first, second))
        if (
            one is None
            or other is None
            or replace(one, position=other.position) != other
            or first.iterators != second.iterators
        ):
            return None
        if not written.isdisjoint(element.array for element in loads(one)):
            return None
        arrays.add(conflict.array)
    for each in (first, second) if arrays else ():
        positions = [value_expr(at.positions[each.name], [*map(Var, each.iterators)]) for at in path]
        if each.guard != TRUE or loop.inner_paths[each.name] or positions != [*map(Var, each.iterators)]:
            return None
    return arrays
