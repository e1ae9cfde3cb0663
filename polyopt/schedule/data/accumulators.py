"""Moves the ends of a scalar's life, so that it can be kept in the element that it comes from or goes to."""

from __future__ import annotations

from dataclasses import replace

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model.analysis.expansion import loop_values
from polyopt.model.expr import TRUE, Const, Op, Select, Var, loads, may_fault, walk
from polyopt.model.polyhedra.affine import OUT, isl_name
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.schedule.data.chains import item_of
from polyopt.schedule.data.staging import find_array, rebuilt, require_rewritable, users_of, with_reads
from polyopt.schedule.legality.preservation import Timeline, Unpreserved, write_crossed
from polyopt.schedule.names import find_statements
from polyopt.schedule.nest import Nest


def store_first(nest: Nest, statement: str) -> Nest:
    """Compute a value into the element that `statement` copies it to, and copy it back from there.

        f = A[i, k] / pivot         ->      A[i, k] = A[i, k] / pivot
        A[i, k] = f                         f = A[i, k]

    `inline` can then remove the scalar.
    """
    *_, copy = find_statements(nest, statement)
    source = stored_value(nest, copy)
    if source is None or not _run_together(nest, source, copy):
        raise ScheduleError(f"{statement} is not a plain copy of what the statement before it assigns")
    require_rewritable(nest, [source, copy])
    first = replace(source, targets=copy.targets, reduction=None)
    second = replace(copy, targets=source.targets, values=copy.targets, reduction=None)
    return nest.with_program(rebuilt(nest, nest.order, [first, second]))


def stored_value(nest: Nest, copy: Statement) -> Statement | None:
    """The statement just before a copy, if it assigns what is copied."""
    rank = nest.rank[copy.name]
    source = nest.program.by_name[nest.order.statements[rank - 1]]
    if not rank or len(copy.targets) != 1 or copy.values != source.targets:
        return None
    is_plain = source.guard == copy.guard == TRUE and not may_fault(*copy.targets, *source.targets)
    return source if is_plain and nest.paths[source.name] == nest.paths[copy.name] else None


def _run_together(nest: Nest, one: Statement, other: Statement) -> bool:
    """Whether two statements of one body have the same instances, and run them in the same iterations."""
    path = nest.paths[one.name]
    if nest.paths[other.name] != path or one.iterators != other.iterators:
        return False
    has_same_points = one.domain.reset_tuple_id().is_equal(other.domain.reset_tuple_id())
    return has_same_points and loop_values(one, path) == loop_values(other, path)


def seed_sum(nest: Nest, temporary: str) -> Nest:
    """Start a sum from the value that it is later added to or taken from, in place of zero.

    s = 0.0                                 s = b[i]
    for j in range(i):                      for j in range(i):
        s += L[i, j] * x[j]         ->          s -= L[i, j] * x[j]
    x[i] = (b[i] - s) / L[i, i]             x[i] = s / L[i, i]
    """
    find_array(nest, temporary)
    parts = unseeded_sum(nest, temporary)
    if parts is None or not _run_together(nest, parts[0], parts[2]) or not _is_within(nest, *parts[:2]):
        raise ScheduleError(
            f"{temporary} is not a sum from zero that is then added to one value, or taken from it"
        )
    start, update, reader, total = parts
    require_rewritable(nest, [start, update, reader])
    if not nest.may_reorder(update):
        raise IllegalTransform(f"seed_sum: {temporary} would be rounded differently, which strict_fp forbids")
    (state,), (step,) = start.targets, update.values
    (seed,) = (arg for arg in total.args if arg != state)
    same = reader.domain.identity().set_tuple_name(OUT, isl_name(start.name))
    for read in replace(reader, targets=(), values=(seed,)).accesses:
        if violation := write_crossed(Timeline(nest.order), reader, read, same, nest.program.statements):
            raise Unpreserved(nest, violation, f"{start.name} would read it before that write.")
    item = item_of(update)
    assert isinstance(step, Op) and item is not None
    name = "add" if step.name == total.name else "sub"
    changed = [
        replace(start, values=(seed,)),
        replace(update, values=(replace(step, name=name, args=(state, item)),)),
        with_reads(reader, {total: state}),
    ]
    return nest.with_program(rebuilt(nest, nest.order, changed))


def _is_within(nest: Nest, start: Statement, update: Statement) -> bool:
    """Whether each update is to the element that the same iteration starts."""
    path = nest.paths[start.name]
    return loop_values(update, path) == loop_values(start, path) == tuple(map(Var, start.iterators))


def unseeded_sum(nest: Nest, array: str) -> tuple[Statement, Statement, Statement, Op] | None:
    """The statements that start a sum, add to it and read it, and the one operation that takes it."""
    users = sorted(users_of(nest.program.statements, array), key=lambda user: nest.rank[user.name])
    if len(users) != 3 or nest.program.arrays[array].role is not Role.TEMPORARY:
        return None
    start, update, reader = users
    match start.targets, start.values:
        case (state,), (Const(0),) if update.targets == (state,) and item_of(update) is not None:
            path = nest.paths[start.name]
        case _:
            return None
    if nest.paths[update.name][: len(path)] != path or start.guard != TRUE or reader.guard != TRUE:
        return None
    expressions = (*update.expressions, *reader.expressions)
    if any(load.array == array and load != state for load in loads(*expressions)) or state in reader.targets:
        return None
    match [node for node in walk(*reader.expressions) if state in node.children]:
        case [Op("add" | "sub" as name, (left, right)) as total] if state not in reader.values:
            seed = left if right == state else right if name == "add" else state
            is_plain = state not in loads(seed) and not may_fault(seed, state)
            has_choice = any(isinstance(node, Select) for node in walk(*reader.expressions))
            return (start, update, reader, total) if is_plain and not has_choice else None
    return None
