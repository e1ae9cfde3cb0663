"""Makes reductions of searches that are none as they stand."""

from __future__ import annotations

from dataclasses import replace

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.analysis.reductions import as_extremum, replacement
from polyopt.model.expr import (
    COMPARISONS,
    TRUE,
    ZERO,
    Checked,
    Expr,
    Op,
    Select,
    Var,
    loads,
    may_fault,
    negation,
    op,
    replace_nodes,
    select,
    walk,
)
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.program import Array, fresh_name
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.data.staging import (
    Place,
    buffer_name,
    domain_of,
    new_buffer,
    rebuilt,
    require_rewritable,
    users_of,
)
from polyopt.schedule.names import find_statements
from polyopt.schedule.nest import Nest


def speculate(nest: Nest, statement: str) -> Nest:
    """Make a reduction of `m = max(x, m)` on floats, which starts afresh after each NaN.

        for i in range(n):                  for i in range(n):
            m = max(A[i], m)        ->          m = np.maximum(m, A[i])
                                            if np.isnan(m):
                                                for i in range(n):
                                                    m = max(A[i], m)

    The second loop may start from NaN: either it meets one anyway, or the first loop started from one.
    """
    *_, old = find_statements(nest, statement)
    if (value := without_forgetting(old)) is None:
        raise ScheduleError(f"{statement} is no `m = max(x, m)` or `min` of floats")
    if nest.strict_fp:
        raise IllegalTransform(f"speculate: {statement} could give the other zero, which strict_fp forbids")
    place, path, (state,) = _outside_search(nest, old), nest.paths[old.name], old.targets
    flag, test = _saved(place, old, f"{state.array}_is_nan", op("isnan", state))
    (met_nan,), depth = test.targets, len(place.loops)
    name = fresh_name(f"{old.name}_again", nest.program.names)
    again = replace(
        old, name=name, domain=old.domain.set_tuple_name(isl_name(name)), aliases=(), guard=met_nan
    )
    again = replace(again, values=(select(old.guard, old.values[0], state),))
    loops: Node = Leaf(name)
    for loop, iterator in reversed(list(zip(path, old.iterators, strict=True))[depth:]):
        loops = Loop(loop.name, {name: again.scope.value(Var(iterator))}, loops, loop.descending)
    order = place.surrounding({old.name}, None, tree.sequence([Leaf(test.name), loops]), [test, again])
    program = rebuilt(nest, order, [replace(old, values=(value,), guard=TRUE), test, again], [flag])
    return replace(nest.with_program(program), rare=nest.rare | {name}, copies=nest.copies | {name})


def without_forgetting(statement: Statement) -> Expr | None:
    """If a statement takes its item unless its target is better, the extremum in which NaN wins."""
    if len(statement.targets) != 1 or not statement.targets[0].dtype.is_float:
        return None
    (state,), (value,) = statement.targets, statement.values
    match select(statement.guard, value, state):
        case Op("min" | "max", (item, last)) as extremum if last == state:
            found: Expr | None = extremum
        case Select(keeps, first, item) if first == state:
            found = as_extremum(keeps, state, item, keeps_zero=False)
        case Select(takes, item, last) if last == state:
            found = as_extremum(negation(takes), state, item, keeps_zero=False)
        case _:
            return None
    if not isinstance(found, Op) or found.name not in ("min", "max") or may_fault(*statement.expressions):
        return None
    return (
        None
        if any(read.array == state.array for read in loads(item))
        else op(f"{found.name}imum", state, item)
    )


def carry_best(nest: Nest, statement: str) -> Nest:
    """Keep the best item beside its index, in a search that looks it up each time.

    for j in range(n):                  at_best = A[at]
        if A[j] > A[at]:        ->      for j in range(n):
            at = j                          if A[j] > at_best:
                                                at, at_best = j, A[j]
    """
    *_, old = find_statements(nest, statement)
    if (found := compared_items(old)) is None:
        raise ScheduleError(f"{statement} is no search such as `if A[j] > A[at]: at = j`")
    item, known = found
    place = _outside_search(nest, old)
    if not known.variables.isdisjoint(old.iterators[len(place.loops) :]):
        raise ScheduleError(f"the best item of {statement} changes with its loops")
    scalar, start = _saved(place, old, f"{old.targets[0].array}_best", known)
    (best,) = start.targets
    guard = replace_nodes(old.guard, {known: best})
    new = replace(old, targets=(*old.targets, best), values=(*old.values, item), guard=guard)
    order = place.surrounding({old.name}, Leaf(start.name), None, [start])
    return nest.with_program(rebuilt(nest, order, [start, new], [scalar]))


def note_index(nest: Nest, statement: str) -> Nest:
    """Keep the index beside the last value that meets a condition, or the first. That makes it a reduction.

    for i in range(n):                  last_at = 0
        if A[i] < 0:            ->      for i in range(n):
            last = B[i]                     if A[i] < 0:
                                                last, last_at = B[i], i
    """
    *_, old = find_statements(nest, statement)
    require_rewritable(nest, [old])
    path = nest.paths[old.name]
    moved = frozenset().union(*(target.variables for target in old.targets))
    depth = max((n + 1 for n, name in enumerate(old.iterators) if name in moved), default=0)
    refusal = ScheduleError(f"{statement} is no search such as `if A[i] < 0: last = B[i]`, in its own loops")
    update = replacement(old) if old.targets and depth < len(path) else None
    if update is None or loop_values(old, path) != tuple(map(Var, old.iterators)):
        raise refusal
    place, index = Place(nest, path[:depth]), Var(old.iterators[-1])
    scalar, start = _saved(place, old, f"{old.targets[0].array}_at", ZERO)
    (at,), first = start.targets, old.values[0]
    noted: Expr = index
    if isinstance(first, Select) and old.targets[0] in (first.then, first.otherwise):
        noted = select(first.condition, *((at, index) if first.then == old.targets[0] else (index, at)))
    new = replace(old, targets=(*old.targets, at), values=(*old.values, noted), reduction=None)
    program = rebuilt(
        nest, place.surrounding({old.name}, Leaf(start.name), None, [start]), [start, new], [scalar]
    )
    if program.by_name[old.name].reduction is None:
        raise refusal
    return nest.with_program(program)


def compared_items(statement: Statement) -> tuple[Expr, Expr] | None:
    """`A[j]` and `A[at]`, if the guard compares the two and the statement is `at = j`."""
    guard = statement.guard
    if len(statement.targets) != 1 or not (isinstance(guard, Op) and guard.name in COMPARISONS):
        return None
    (at,), (value,) = statement.targets, statement.values
    moved = {node: value for node in walk(guard) if isinstance(node, Checked) and node.index == at}
    for item, known in guard.args, guard.args[::-1]:
        is_plain = not may_fault(item, value, at) and all(
            read.array != at.array for read in loads(item, value)
        )
        if moved and is_plain and replace_nodes(known, moved) == item:
            return item, known
    return None


def _outside_search(nest: Nest, search: Statement) -> Place:
    """The place round the innermost loops that all update one target, which nothing else disturbs."""
    require_rewritable(nest, [search])
    path, (state,) = nest.paths[search.name], search.targets
    depth = max((n + 1 for n, name in enumerate(search.iterators) if name in state.variables), default=0)
    if loop_values(search, path) != tuple(map(Var, search.iterators)):
        raise ScheduleError(f"the loops round {search.name} have changed; take this step first")
    if depth == len(path):
        raise ScheduleError(f"{search.name} has another target in each iteration of its innermost loop")
    others = [nest.program.by_name[name] for name in path[depth].statements if name != search.name]
    if users_of(others, state.array) or any(other.arrays_written & search.arrays_read for other in others):
        raise IllegalTransform(f"the loop {path[depth].name!r} uses {state.array} or changes its items")
    return Place(nest, path[:depth])


def _saved(place: Place, search: Statement, name: str, value: Expr) -> tuple[Array, Statement]:
    """A new scalar, and a statement that sets it in each iteration of the place in which the search runs."""
    outer = search.iterators[: len(place.loops)]
    scalar = new_buffer(buffer_name(place.nest, None, name, ["_init"]), value.dtype, len(outer))
    name, target = f"{scalar.name}_init", scalar.at(*map(Var, outer))
    domain = domain_of(name, outer, place.iteration(search).range())
    return scalar, Statement(name, outer, domain, (target,), (value,), location=search.location)
