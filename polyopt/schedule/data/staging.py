"""What the data primitives share: the place where a buffer lives, its copy loops, and the new program."""

from __future__ import annotations

import keyword
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from typing import Any

import islpy as isl

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.reductions import with_reductions
from polyopt.model.dtypes import DType
from polyopt.model.expr import Expr, Load, Var, loads, replace_nodes
from polyopt.model.polyhedra.affine import OUT, isl_name, tuple_map, value_expr
from polyopt.model.polyhedra.lexopt import as_function
from polyopt.model.program import Array, Program, Role, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.names import find_loop
from polyopt.schedule.nest import Nest


@dataclass(frozen=True)
class Place:
    """The body of the last of `loops`, or with no loops the whole program.

    A statement that is new to a place has the values of these loops as its first iterators.
    """

    nest: Nest
    loops: tuple[Loop, ...]

    @staticmethod
    def inside(nest: Nest, at: LoopRef | None) -> Place:
        if at is None:
            return Place(nest, ())
        loop = find_loop(nest, at)
        return Place(nest, (*nest.outer_loops(loop), loop))

    @property
    def body(self) -> Node:
        return self.loops[-1].body if self.loops else self.nest.order

    @property
    def statements(self) -> list[Statement]:
        return [self.nest.program.by_name[name] for name in self.body.statements]

    def iteration(self, statement: Statement) -> isl.Map:
        """The values of the loops at each instance."""
        return iteration_map(statement, self.loops)

    def iterators(self, inner: Sequence[str]) -> tuple[str, ...]:
        """Distinct variables for a new statement: one for each loop of the place, then the `inner` ones."""
        taken = {*self.nest.program.arrays, *self.nest.program.sizes}
        names = []
        for wanted in (*inner, *(loop.name for loop in self.loops)):
            names.append(fresh_name(wanted, taken))
            taken.add(names[-1])
        return (*names[len(inner) :], *names[: len(inner)])

    def loop_names(self, axes: Iterable[Sequence[Expr]], stem: str) -> list[str]:
        """Names for loops over axes: a plain variable among an axis's subscripts, or else a number."""
        names: list[str] = []
        for n, subscripts in enumerate(axes):
            hidden = {*(loop.name for loop in self.loops), *names, *self.nest.program.sizes}
            plain = (s.name for s in subscripts if isinstance(s, Var) and s.name not in hidden)
            names.append(next(plain, fresh_name(f"{stem}_{n}", hidden)))
        return names

    def surrounding(
        self, users: Collection[str], before: Node | None, after: Node | None, new: Iterable[Statement]
    ) -> Node:
        """The whole tree, with a nest just before the first of `users` and another just after the last."""
        items = list(tree.items(self.body))
        using = [n for n, item in enumerate(items) if any(name in users for name in item.statements)]
        items[using[-1] + 1 : using[-1] + 1] = [after] if after else []
        items[using[0] : using[0]] = [before] if before else []
        body = tree.sequence(items)
        for depth, loop in reversed(list(enumerate(self.loops))):
            added = {s.name: s.scope.value(Var(s.iterators[depth])) for s in new}
            around = replace(loop, body=body, positions={**loop.positions, **added})
            siblings = tree.items(self.loops[depth - 1].body if depth else self.nest.order)
            body = tree.sequence(around if item is loop else item for item in siblings)
        return body

    def nest_for(self, statement: Statement, names: Sequence[str], keep_all: bool = True) -> Node:
        """A new statement inside a loop for each of its own iterators, or only for those that need one."""
        node: Node = Leaf(statement.name)
        for number, name in reversed(list(enumerate(names, len(self.loops)))):
            if keep_all or not is_determined(statement.domain, number):
                node = Loop(
                    name, {statement.name: statement.scope.value(Var(statement.iterators[number]))}, node
                )
        return node


def leaf_of(nest: Nest, statement: str) -> Node:
    siblings = tree.items(Place(nest, nest.paths[statement]).body)
    return next(item for item in siblings if isinstance(item, Leaf) and item.statement == statement)


def iteration_map(statement: Statement, loops: Iterable[Loop]) -> isl.Map:
    return tuple_map(statement.domain, (loop.positions[statement.name] for loop in loops))


def united(parts: Iterable[isl.Set | isl.Map]) -> isl.Set | isl.Map:
    return reduce(lambda left, right: left.union(right), parts).coalesce()


def unnamed(relation: isl.Map) -> isl.Map:
    return relation.reset_tuple_id(OUT)


def tidied(points: isl.Set) -> isl.Set:
    """The same set, without the integer divisions that tiling brought in if it can do without."""
    points = points.detect_equalities().coalesce()
    hull = points.remove_divs().coalesce()
    return (hull if hull.is_subset(points) else points.compute_divs()).remove_redundancies()


def domain_of(name: str, iterators: Sequence[str], points: isl.Set) -> isl.Set:
    for n, iterator in enumerate(iterators):
        points = points.set_dim_name(isl.dim_type.set, n, isl_name(iterator))
    return points.set_tuple_name(isl_name(name))


def functions_of(relation: isl.Map, iterators: Sequence[str]) -> list[Expr]:
    """The outputs of a single-valued map, in terms of names for its inputs."""
    function = as_function(relation)
    variables = [Var(name) for name in iterators]
    return [value_expr(function.get_pw_aff(n), variables) for n in range(relation.dim(OUT))]


def is_determined(values: isl.Set, position: int) -> bool:
    """Whether a coordinate of the points is a function of those before it."""
    leading = values.project_out(isl.dim_type.set, position + 1, values.dim(isl.dim_type.set) - position - 1)
    return bool(
        isl.Map.from_range(leading).move_dims(isl.dim_type.in_, 0, OUT, 0, position).is_single_valued()
    )


def buffer_name(nest: Nest, name: str | None, default: str, suffixes: Sequence[str]) -> str:
    """A free name for a new array, such that its statements' names, with these suffixes, are free too."""
    statements = nest.program.by_name
    taken = {*nest.program.names, *(s.removesuffix(suffix) for s in statements for suffix in suffixes)}
    taken |= {loop.name for loop, _ in tree.loops(nest.order)}
    if name is None:
        return fresh_name(default, taken)
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise ScheduleError(f"the name of a buffer must be an identifier, not {name!r}")
    if name in taken:
        raise ScheduleError(f"the name {name!r} is taken")
    return name


def new_buffer(name: str, dtype: DType, rank: int) -> Array:
    return Array(name, dtype, (), Role.TEMPORARY, expanded=rank)


def find_array(nest: Nest, name: str) -> Array:
    program = nest.program
    used = {access.array for statement in program.statements for access in statement.accesses}
    valid = [array for array in program.arrays if array in used]
    if name not in valid:
        raise ScheduleError(f"there is no array {name!r}; the arrays are {', '.join(valid)}", valid)
    return program.arrays[name]


def users_of(statements: Iterable[Statement], array: str) -> list[Statement]:
    return [s for s in statements if array in s.arrays_read or array in s.arrays_written]


def require_rewritable(nest: Nest, statements: Iterable[Statement]) -> None:
    for statement in statements:
        if statement.declared_accesses is not None:
            raise ScheduleError(f"{statement.name} has no body to rewrite")
        if any(loop.intrinsic is not None for loop in nest.paths[statement.name]):
            raise ScheduleError(f"{statement.name} is tensorized already; take this step before tensorize")


def rebuilt(nest: Nest, order: Node, changed: Iterable[Statement], arrays: Iterable[Array] = ()) -> Program:
    """The program that runs in `order`, with new or rewritten statements and arrays."""
    old = nest.program.by_name
    by_name = {**old, **{s.name: _without_stale_reduction(s, old.get(s.name, s)) for s in changed}}
    statements = tuple(by_name[name] for name in order.statements)
    used = frozenset().union(*map(_arrays_in, statements))
    every = {**nest.program.arrays, **{array.name: array for array in arrays}}
    kept = {name: array for name, array in every.items() if name in used or array.role is not Role.TEMPORARY}
    return with_reductions(replace(nest.program, arrays=kept, statements=statements, order=order))


@lru_cache(maxsize=2 * limits.MAX_STATEMENTS)
def _arrays_in(statement: Statement) -> frozenset[str]:
    mentioned = (load.array for load in loads(*statement.expressions))
    return statement.arrays_read.union(statement.arrays_written, mentioned)


def _without_stale_reduction(new: Statement, old: Statement) -> Statement:
    """A rewrite that adds or removes a use of the state leaves the reduction to be recognised afresh."""
    if new.reduction is None or _uses_of_state(new) == _uses_of_state(old):
        return new
    return replace(new, reduction=None)


def _uses_of_state(statement: Statement) -> int:
    @cache
    def count(node: Expr) -> int:
        return (isinstance(node, Load) and node in statement.targets) + sum(map(count, node.children))

    return sum(map(count, statement.expressions))


def with_reads(statement: Statement, replacements: Mapping[Any, Expr]) -> Statement:
    """The statement with parts of what it evaluates replaced. It goes on writing the same elements."""

    def changed(expressions: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(replace_nodes(expr, replacements) for expr in expressions)

    guard, *values = changed((statement.guard, *statement.values))
    targets = tuple(target.with_children(changed(target.indices)) for target in statement.targets)
    return replace(statement, guard=guard, values=tuple(values), targets=targets)


def without_target(statement: Statement, array: str) -> Statement:
    kept = [n for n, target in enumerate(statement.targets) if target.array != array]
    targets, values = tuple(statement.targets[n] for n in kept), tuple(statement.values[n] for n in kept)
    return replace(statement, targets=targets, values=values)


def answering_to(statement: Statement, array: str) -> Statement:
    """A statement whose writes move to a buffer goes on answering to the array's name."""
    return replace(statement, aliases=(*statement.aliases, array))
