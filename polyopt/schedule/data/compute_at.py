"""Moves the computation of a temporary to where it is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import islpy as isl

from polyopt import limits
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.dataflow import ArrayFlow, Flow
from polyopt.model.analysis.expansion import loop_values, redirected
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import TRUE, Expr, Load, Var, loads, op, select, substitute
from polyopt.model.polyhedra.affine import IN, OUT, Scope, isl_name, set_expr, tuple_map
from polyopt.model.polyhedra.lexopt import as_function, extreme
from polyopt.model.program import Array, Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop, Node
from polyopt.schedule.data.staging import (
    Place,
    domain_of,
    find_array,
    functions_of,
    rebuilt,
    require_rewritable,
    tidied,
    united,
    users_of,
    with_reads,
    without_target,
)
from polyopt.schedule.data.substitution import substituted
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.legality.preservation import Timeline, Unpreserved, later_write, write_crossed
from polyopt.schedule.names import listed
from polyopt.schedule.nest import Nest


def inline(nest: Nest, tensor: str) -> Nest:
    """Replace each read of `tensor` by the expression that computed the value.

        for i in range(n):
            T[i] = 2 * A[i]                         for i in range(n - 1):
        for i in range(n - 1):              ->          B[i] = 2 * A[i] + 2 * A[i + 1]
            B[i] = T[i] + T[i + 1]

    A temporary disappears. An argument or an output is still written, since the caller sees it.
    """
    array = find_array(nest, tensor)
    require_rewritable(nest, users_of(nest.program.statements, tensor))
    changed = substituted(nest, tensor) or _inlined(nest, array)
    order = tree.restrict(nest.order, set(nest.paths) - {each.name for each in changed if not each.targets})
    return nest.with_program(rebuilt(nest, order, map(_within_limits, changed)))


def _inlined(nest: Nest, array: Array) -> list[Statement]:
    """The statements that change."""
    flows = ArrayFlow(replace(nest.program, order=nest.order), array.name)
    _require_plain_definition(flows)
    timeline = Timeline(nest.order)
    replacements: dict[Statement, dict[Expr, Expr]] = defaultdict(dict)
    for flow in flows.of_reads:
        reader, reference = flow.statement, flow.access.reference
        assert reference is not None
        pieces = [
            (_recomputed(nest, timeline, flow, nest.program.by_name[source], pairs), pairs.range())
            for source, pairs in flow.sources.items()
        ]
        for value, instances in _merged(reader, pieces):
            known = replacements[reader]
            is_last = reference not in known and _is_all_written(flows, reader, reference)
            where = (
                TRUE if is_last else set_expr(instances.gist(reader.domain), [*map(Var, reader.iterators)])
            )
            known[reference] = select(where, value, known.get(reference, reference))
    is_seen = array.role is not Role.TEMPORARY
    if is_seen and not replacements:
        raise ScheduleError(f"nothing reads the values that are written to {array.name}")
    changed = [with_reads(reader, new) for reader, new in replacements.items()]
    return changed if is_seen else changed + [without_target(w, array.name) for w in flows.writers]


def _merged(reader: Statement, pieces: list[tuple[Expr, isl.Set]]) -> list[tuple[Expr, isl.Set]]:
    """Values and the instances that read them, without an `A[0]` that `A[i - 1]` takes in."""

    def agree(one: Expr, other: Expr) -> bool:
        if (
            one.dtype is other.dtype is INDEX
            and (equal := reader.scope.where(op("eq", one, other))) is not None
        ):
            return bool(pieces[0][1].is_subset(equal))
        if type(one) is not type(other) or len(one.children) != len(other.children):
            return False
        return one.with_children(other.children) == other and all(map(agree, one.children, other.children))

    if len(pieces) == 2 and agree(pieces[0][0], pieces[1][0]):
        return [(pieces[1][0], pieces[0][1].union(pieces[1][1]))]
    return pieces


def _require_plain_definition(flows: ArrayFlow) -> None:
    array = flows.array
    if not flows.writers:
        raise ScheduleError(f"{array} is an input: no statement computes it")
    for writer in flows.writers:
        if array in writer.arrays_read or sum(target.array == array for target in writer.targets) > 1:
            raise ScheduleError(
                f"{writer.name} updates {array} in place, so no one expression gives its value; "
                "compute_at can move the whole computation"
            )
    for flow in flows.of_reads:
        if not flow.access.exact:
            raise ScheduleError(f"{flow.statement.name} reads {array} at a subscript that is not affine")


def _is_all_written(flows: ArrayFlow, reader: Statement, reference: Load) -> bool:
    reads = (f for f in flows.of_reads if f.statement is reader and f.access.reference == reference)
    return all(flow.unwritten.is_empty() for flow in reads)


def _recomputed(nest: Nest, timeline: Timeline, flow: Flow, producer: Statement, pairs: isl.Map) -> Expr:
    """The producer's value in terms of the reader's iterators. `pairs` says which instance each read sees."""
    (value,) = (
        v for t, v in zip(producer.targets, producer.values, strict=True) if t.array == flow.access.array
    )
    reader = flow.statement
    for access in replace(producer, targets=(), values=(value,)).accesses:
        if violation := write_crossed(timeline, producer, access, pairs, nest.program.statements):
            raise Unpreserved(nest, violation, f"{reader.name} would read it again after that write.")
    instance = functions_of(pairs.reverse(), reader.iterators)
    return substitute(value, dict(zip(producer.iterators, instance, strict=True)))


def _within_limits(statement: Statement) -> Statement:
    for expr in statement.expressions:
        if expr.depth > limits.MAX_EXPRESSION_DEPTH or expr.size > limits.MAX_EXPRESSION_NODES:
            raise ScheduleError(
                f"{statement.name} would pass the limits on an expression: {limits.MAX_EXPRESSION_NODES} "
                f"parts, nested {limits.MAX_EXPRESSION_DEPTH} deep"
            )
    return statement


def compute_at(nest: Nest, tensor: str, loop: LoopRef, slide: bool = False) -> Nest:
    """Compute, in each iteration of `loop`, the part of the temporary `tensor` that the iteration reads.

        for i in range(n):                          for i in range(n - 1):
            T[i] = 2 * A[i]                             for i_2 in range(i, i + 2):
        for i in range(n - 1):              ->              T[i_2 - i] = 2 * A[i_2]
            B[i] = T[i] + T[i + 1]                      B[i] = T[0] + T[1]

    Where the parts overlap they are computed again, so the iterations stay independent. With `slide`, an
    iteration computes only what no earlier one of `loop` did, and the temporary becomes a rolling buffer.
    Temporaries that only serve `tensor`, in its own loops, move with it.
    """
    place, array = Place.inside(nest, loop), find_array(nest, tensor)
    if array.role is not Role.TEMPORARY:
        raise ScheduleError(
            f"{tensor} is not a temporary: the caller sees all of it. "
            f"fuse can bring its loops and {loop!r} together"
        )
    if not isinstance(slide, bool):
        raise ScheduleError(f"slide is True or False, not {slide!r}")
    producers, arrays = _producers(nest, tensor, place)
    consumers = _consumers(place, producers, arrays, loop)
    require_rewritable(nest, [*producers, *consumers])
    needed = _needed_instances(place, producers, consumers, arrays)
    if slide:
        needed = {name: _first_needed(place, instances) for name, instances in needed.items()}

    owners = place.loops[:-1] if slide else place.loops  # each iteration of these has its own values
    grown = {array.name: replace(array, expanded=array.expanded + len(owners)) for array in arrays}
    moved = [_moved(place, producer, needed[producer.name]) for producer in producers]
    subtree = _moved_tree(place, producers, moved)
    _require_same_values(place, producers, consumers, needed, grown, slide)

    changed = [_with_leading(s, grown, tuple(map(Var, s.iterators[: len(owners)]))) for s in moved]
    changed += [_with_leading(s, grown, loop_values(s, owners)) for s in consumers]
    emptied = tree.restrict(nest.order, set(nest.order.statements) - {p.name for p in producers})
    there = Place(replace(nest, order=emptied), tree.paths(emptied)[consumers[0].name][: len(place.loops)])
    order = there.surrounding({consumer.name for consumer in consumers}, subtree, None, moved)
    return nest.with_program(rebuilt(nest, order, changed, grown.values()))


def _producers(nest: Nest, tensor: str, place: Place) -> tuple[list[Statement], list[Array]]:
    """The statements that move, in the order printed, and the arrays that they write."""
    program = nest.program
    statements = [program.by_name[name] for name in nest.paths]
    arrays: set[str] = set()
    more = {tensor}
    while more:
        arrays |= more
        group = [s for s in statements if s.arrays_written & arrays]
        own_loops = {loop for s in group for loop in nest.paths[s.name] if loop not in place.loops}
        read = {name for s in group for name in s.arrays_read} - arrays
        more = {name for s in group for name in s.arrays_written} - arrays
        more |= {name for name in read if _only_serves(nest, name, group, own_loops)}
    if not group:
        raise ScheduleError(f"no statement computes {tensor}")
    for name in sorted(arrays):
        if program.arrays[name].role is not Role.TEMPORARY:
            raise ScheduleError(f"{tensor} is computed together with {name}, which is not a temporary")
    return group, [program.arrays[name] for name in sorted(arrays)]


def _only_serves(nest: Nest, array: str, group: list[Statement], loops: Collection[Loop]) -> bool:
    """Whether a temporary is written inside some of `loops`, and read only for the group."""
    others = [user for user in users_of(nest.program.statements, array) if user not in group]
    return nest.program.arrays[array].role is Role.TEMPORARY and all(
        array in user.arrays_written and any(loop in loops for loop in nest.paths[user.name])
        for user in others
    )


def _consumers(
    place: Place, producers: list[Statement], arrays: list[Array], loop: LoopRef
) -> list[Statement]:
    consumers: dict[Statement, None] = {}
    for array in arrays:
        readers = [s for s in users_of(place.nest.program.statements, array.name) if s not in producers]
        if outside := [reader.name for reader in readers if reader.name not in place.body.statements]:
            raise ScheduleError(
                f"{array.name} is read by {listed(outside)} outside the loop {loop!r}; "
                "every reader must be inside"
            )
        consumers |= dict.fromkeys(readers)
    if not consumers:
        raise ScheduleError(f"no other statement inside the loop {loop!r} reads {arrays[0].name}")
    return list(consumers)


def _needed_instances(
    place: Place, producers: list[Statement], consumers: list[Statement], arrays: list[Array]
) -> dict[str, isl.Map]:
    """For each producer, the map from iterations of the place to the instances that they need.

    An element needs every instance that writes it, and those need every element that they touch.
    """
    names = {array.name for array in arrays}
    elements: dict[str, isl.Map] = {}

    def need(statement: Statement, instances: isl.Map) -> bool:
        has_grown = False
        for access in statement.accesses:
            if access.array in names:
                new, known = instances.apply_range(access.relation), elements.get(access.array)
                if known is None or not new.is_subset(known):
                    elements[access.array] = new if known is None else united((known, new))
                    has_grown = True
        return has_grown

    for consumer in consumers:
        need(consumer, place.iteration(consumer).reverse())
    needed: dict[str, isl.Map] = {}
    for _ in range(len(producers) + 2):
        growing = []
        for producer in reversed(producers):
            writes = [a for a in producer.accesses if a.is_write and a.array in elements]
            if writes:
                needed[producer.name] = united(
                    elements[w.array].apply_range(w.relation.reverse()) for w in writes
                )
            if not writes or need(producer, needed[producer.name]):
                growing.append(producer)
        if not growing:
            return needed
    raise ScheduleError(
        f"{growing[0].name} is a recurrence: each element needs all that came before, so a part cannot be "
        "computed alone. Choose a loop further out, or fuse the loops"
    )


def _first_needed(place: Place, instances: isl.Map) -> isl.Map:
    """Each instance only at the first iteration of the innermost loop that needs it."""
    last = len(place.loops) - 1
    by_instance = instances.reverse().move_dims(IN, 0, OUT, 0, last)
    first = extreme(by_instance, greatest=place.loops[-1].descending)
    return first.move_dims(OUT, 0, IN, 0, last).reverse().set_tuple_name(OUT, instances.get_tuple_name(OUT))


def _moved(place: Place, producer: Statement, instances: isl.Map) -> Statement:
    """The producer with an instance for each pair of an iteration of the place and an instance it needs."""
    iterators = place.iterators(producer.iterators)
    domain = domain_of(producer.name, iterators, tidied(instances.wrap().flatten()))
    return replace(producer, iterators=iterators, domain=domain)


def _origin(moved: Statement, producer: Statement) -> isl.Map:
    """The map from a moved statement's instances to those that they repeat."""
    values = (moved.scope.value(Var(name)) for name in producer.iterators)
    return tuple_map(moved.scope.universe(), values, producer.name)


def _moved_tree(place: Place, producers: list[Statement], moved: list[Statement]) -> Node:
    """The producers' own loops round the moved statements, less those that now run only once."""
    new = {statement.name: statement for statement in moved}
    origins = {p.name: as_function(_origin(new[p.name], p)) for p in producers}
    outer = {
        s.name: tuple_map(s.domain, (s.scope.value(Var(name)) for name in s.iterators[: len(place.loops)]))
        for s in moved
    }

    def visit(node: Node, known: Mapping[str, isl.Map]) -> Node:
        if isinstance(node, Leaf):
            return node
        if not isinstance(node, Loop):
            return tree.sequence(visit(child, known) for child in node.children)
        positions = {
            name: node.positions[name].pullback_pw_multi_aff(origins[name]) for name in node.statements
        }
        values = {name: isl.Map.from_pw_aff(position) for name, position in positions.items()}
        if united(values[name].apply_domain(known[name]) for name in values).is_single_valued():
            return visit(node.body, known)
        inner = {name: known[name].flat_range_product(values[name]) for name in values}
        # If the loop is a copy of one that it moves into, handles must not mean both.
        identity = node.identity.difference(*(loop.identity for loop in place.loops)) or tree.new_identity()
        return replace(node, positions=positions, body=visit(node.body, inner), identity=identity)

    return visit(tree.restrict(place.nest.order, new), outer)


def _with_leading(statement: Statement, arrays: Collection[str], leading: tuple[Expr, ...]) -> Statement:
    references = (load for load in loads(*statement.expressions) if load.array in arrays)
    return redirected(statement, {load: load.with_children((*leading, *load.indices)) for load in references})


def _require_same_values(
    place: Place,
    producers: list[Statement],
    consumers: list[Statement],
    needed: Mapping[str, isl.Map],
    arrays: Collection[str],
    slide: bool,
) -> None:
    """Readers will find finished elements, and the producers will read their inputs at another time."""
    nest, now = place.nest, Timeline(place.nest.order)
    for reader in [*consumers, *producers] if slide else consumers:
        for read in reader.accesses:
            is_taken = read.array in arrays and read.reference not in reader.targets
            if is_taken and (violation := later_write(now, reader, read, producers)):
                raise Unpreserved(
                    nest, violation, f"The element would be finished before {reader.name} reads it."
                )

    # One instance stands for all that an iteration computes, in a tree that has the producers as they were.
    iterators = place.iterators(())
    stand_in = Statement("$moved", iterators, Scope("$moved", iterators).universe())
    both = Timeline(place.surrounding({c.name for c in consumers}, Leaf(stand_in.name), None, [stand_in]))
    for producer in producers:
        moves = needed[producer.name].reverse().set_tuple_name(OUT, isl_name(stand_in.name))
        for read in producer.accesses:
            if read.array in arrays:
                continue
            if violation := write_crossed(both, producer, read, moves, nest.program.statements):
                raise Unpreserved(
                    nest, violation, f"{producer.name} would move to the other side of that write."
                )
