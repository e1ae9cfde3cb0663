"""Takes the statements of a cascade out of the program, and proves that one nest may stand for them all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.conflicts import may_conflict, same_iteration
from polyopt.model.analysis.dataflow import elements
from polyopt.model.expr import loads, may_fault
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Node
from polyopt.schedule.data.online.cascade import Cascade
from polyopt.schedule.data.online.faults import require_same_faults
from polyopt.schedule.data.online.points import Points
from polyopt.schedule.data.staging import tidied
from polyopt.schedule.legality.check import find_violation


@dataclass(frozen=True)
class Gap:
    """The body of the place, without the cascade. Its new statements go between the two parts."""

    before: Node
    after: Node
    removed: frozenset[str]
    changed: tuple[Statement, ...]


def gap_for(cascade: Cascade, usual: Points) -> Gap:
    nest, place = cascade.nest, cascade.place
    read = {element.array for element in loads(*cascade.formulas)}
    staying = {
        s.name: s for s in (*nest.program.statements, *cascade.changed) if s.name not in cascade.inside
    }
    _drop_unread(cascade, staying, read)
    removed = nest.paths.keys() - staying.keys()
    if kept := {node.statement for node in cascade.scores} - removed:
        raise ScheduleError(f"other statements need what {min(kept)} sums, which would be computed twice")
    require_same_faults(cascade, [each for each in nest.program.statements if each.name in removed], usual)

    items = tree.items(place.body)
    using = [n for n, item in enumerate(items) if not cascade.inside.keys().isdisjoint(item.statements)]
    span = tree.sequence(items[using[0] : using[-1] + 1])
    waiting: list[Statement] = []
    for statement in map(nest.program.by_name.__getitem__, span.statements):
        is_late = statement.name not in removed and any(may_conflict(each, statement) for each in waiting)
        waiting += [statement] if is_late or statement.name in cascade.inside else []
    own = removed.intersection(span.statements)
    late = {each.name for each in waiting} - own
    parts = [tree.restrict(span, names) for names in (set(span.statements) - own - late, own, late)]
    head, tail = items[: using[0]], items[using[-1] + 1 :]
    if len(own) < len(span.statements):
        trial = nest.with_node(place.body, tree.sequence([*head, *parts, *tail]))
        if violation := find_violation(trial, nest):
            raise IllegalTransform(
                f"online: {violation.first.name} and {violation.second.name} would change places; "
                "choose a loop further in"
            )
    _require_same_operands(cascade, read, late)
    before, after = (tree.restrict(tree.sequence(p), staying) for p in ([*head, parts[0]], [parts[2], *tail]))
    starts = list(_with_fewer_starts(cascade, [staying[name] for name in before.statements], read))
    idle = {each.name for each in starts if each.domain.is_empty()}
    before = tree.restrict(before, staying.keys() - idle)
    return Gap(before, after, frozenset(removed | idle), (*cascade.changed, *starts))


def _drop_unread(cascade: Cascade, staying: dict[str, Statement], read: set[str]) -> None:
    """Drop the writers of the temporaries that only the cascade used, and does not read any more."""
    arrays = cascade.nest.program.arrays
    pending = {array for each in cascade.inside.values() for array in each.arrays_read | each.arrays_written}
    while pending:
        array = pending.pop()
        users = [s for s in staying.values() if array in s.arrays_read or array in s.arrays_written]
        is_dead = all(
            s.arrays_written == {array} and not s.pinned and not may_fault(*s.targets) for s in users
        )
        if arrays[array].role is Role.TEMPORARY and array not in read and is_dead:
            for user in users:
                pending |= staying.pop(user.name).arrays_read - {array}


def _require_same_operands(cascade: Cascade, read: set[str], late: set[str]) -> None:
    """What the formulas read must hold in the gap what it held for the statement that read it."""
    definitions = cascade.definitions
    for reader, element, hidden in definitions.leaves:
        writers = {each.name for each in definitions.writers(element.array)}
        if element.array not in read:
            continue
        if reader.name not in cascade.inside:
            is_same = definitions.is_final(reader, element) and writers.isdisjoint({*late, *cascade.inside})
        elif writers.isdisjoint(cascade.inside):
            continue
        else:  # an element that is updated in place, and stored once
            stores = sum(store.target.array == element.array for store in cascade.stores)
            is_same = element in reader.targets and stores == 1
            is_same = is_same and not any(each.name in cascade.inside for each in hidden)
        if not is_same:
            raise IllegalTransform(f"online: {element.array} changes after {reader.name} has read it")


def _with_fewer_starts(cascade: Cascade, earlier: list[Statement], read: set[str]) -> Iterator[Statement]:
    """The statements that set a result to zero, for just the elements that no store writes."""
    for store in cascade.stores:
        array, source = store.target.array, store.source
        users = [each for each in earlier if array in each.arrays_read or array in each.arrays_written]
        if not users or array in read or may_fault(store.target) or array not in source.arrays_written:
            continue
        start = users[-1]
        is_plain = len(start.targets) == 1 and array not in start.arrays_read and not start.pinned
        if is_plain and not may_fault(*start.expressions):
            pairs = elements(start, array, True).apply_range(elements(source, array, True).reverse())
            hidden = same_iteration(pairs, cascade.place.loops, start.name, source.name).domain()
            rest = start.domain.subtract(hidden).intersect_params(cascade.context)
            yield replace(start, domain=tidied(rest))
