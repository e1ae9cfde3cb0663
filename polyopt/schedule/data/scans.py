"""Primitives on the values that a loop hands from one iteration to the next."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.conflicts import conflicts, same_iteration
from polyopt.model.analysis.dataflow import ArrayFlow, accesses_to
from polyopt.model.analysis.expansion import redirected
from polyopt.model.analysis.marks import may_outrun_its_array
from polyopt.model.analysis.scans import update_as_scan
from polyopt.model.expr import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Load,
    Op,
    Var,
    cast,
    const,
    loads,
    may_fault,
    op,
    select,
    walk,
)
from polyopt.model.linear import simplify
from polyopt.model.polyhedra.affine import IN, OUT, tuple_map
from polyopt.model.program import Array, fresh_name
from polyopt.model.statement import Access, Statement
from polyopt.schedule.data.staging import (
    buffer_name,
    find_array,
    functions_of,
    new_buffer,
    users_of,
    with_reads,
)
from polyopt.schedule.data.sweeps import Sweep
from polyopt.schedule.handles import LoopRef
from polyopt.schedule.nest import Nest

FARTHEST_CARRY = 4  # iterations


def scan(nest: Nest, scalar: str, loop: LoopRef) -> Nest:
    """Gather what a loop does to a scalar that it carries into one statement, which vectors can run.

        for i in range(n):                          for i in range(n):
            B[i] = A[i] - last          ->              last_new = A[i]
            last = A[i]                                 last_old, last = last, last_new
                                                        B[i] = A[i] - last_old

    The new value must not depend on the old, unless one statement updates it by an integer sum, an extremum
    or a bitwise operator, or under a condition. What the new value needs moves to the top of the loop.
    """
    sweep = Sweep.of(nest, loop)
    state, writers = _carried_scalar(sweep, scalar)
    buffers = [_private(sweep, f"{scalar}_{age}", state) for age in ("old", "new")]
    old, new = (buffer.at(*sweep.values) for buffer in buffers)
    fresh = [
        s for s in writers if s.guard == TRUE and sweep.is_always_run(s) and state not in loads(*s.values)
    ]
    turn = sweep.statements.index(fresh[-1] if fresh else writers[0])
    body = [redirected(each, {state: old if n < turn else new}) for n, each in enumerate(sweep.statements)]
    if fresh:
        body.append(
            handover := sweep.inside(
                fresh_name(f"{scalar}_scan", nest.program.names), (old, state), (state, new)
            )
        )
    else:
        value = _update(sweep, state, writers)
        if update_as_scan(state, value) is None:
            raise IllegalTransform(f"scan: each value of {scalar} depends on the one before in another way")
        targets, values = (old, new, state), (state, value, value)
        body[turn] = handover = replace(
            writers[0], targets=targets, values=values, guard=TRUE, reduction=None
        )
        if may_outrun_its_array(nest.program, handover):
            raise IllegalTransform(
                f"scan: {scalar} decides what is read, and the array may end where that stops"
            )
    body = [
        each if each is handover else replace(each, reduction=None) if scalar in was.arrays_written else each
        for each, was in zip(body, (*sweep.statements, handover), strict=False)
    ]
    early = _needed_by(sweep, body[: body.index(handover) + 1], old.array)
    if users := users_of(early[:-1], old.array):
        raise IllegalTransform(
            f"scan: the next value of {scalar} has to wait for {users[0].name}, which uses the last"
        )
    return sweep.rewritten([*early, *(each for each in body if each not in early)], buffers)


def _carried_scalar(sweep: Sweep, name: str) -> tuple[Load, list[Statement]]:
    """The one element of the array that the loop uses, and the statements that write it."""
    find_array(sweep.nest, name)
    elements = {each for s in sweep.statements for each in loads(*s.expressions) if each.array == name}
    writers = [each for each in sweep.statements if name in each.arrays_written]
    state = next(iter(elements), None)
    if state is None or len(elements) > 1 or not writers or may_fault(state):
        raise ScheduleError(
            f"the loop {sweep.loop.name!r} must write one element of {name}, and use no other"
        )
    if not state.variables.isdisjoint(sweep.values[-1].variables):
        raise ScheduleError(f"each iteration of {sweep.loop.name!r} has its own {name}")
    return state, writers


def _private(sweep: Sweep, wanted: str, like: Expr) -> Array:
    return new_buffer(buffer_name(sweep.nest, None, wanted, ()), like.dtype, len(sweep.values))


def _update(sweep: Sweep, state: Load, writers: Sequence[Statement]) -> Expr:
    """The scalar's value after an iteration, if one statement gives it."""
    writer, *others = writers
    if others or len(writer.targets) > 1 or not sweep.is_always_run(writer):
        raise IllegalTransform(f"{state.array} must be updated by one statement, which sets nothing else")
    return select(writer.guard, writer.values[0], state)


def _needed_by(sweep: Sweep, statements: Sequence[Statement], apart_from: str) -> list[Statement]:
    """The last statement, after those that must run before it in an iteration."""
    needed = [statements[-1]]
    for first in reversed(statements[:-1]):
        found = (each for second in needed for each in conflicts(first, second) if each.array != apart_from)
        same = first.domain.reset_tuple_id().identity()
        if any(not each.relation.reset_tuple_id(IN).reset_tuple_id(OUT).is_disjoint(same) for each in found):
            needed.insert(0, first)
    return needed


def carry(nest: Nest, array: str, loop: LoopRef) -> Nest:
    """Keep in scalars the elements that a loop reads a few iterations after it has written them.

                                                A_last = A[0]
    for i in range(1, n):                       for i in range(1, n):
        B[i] = A[i - 1]             ->              B[i] = A_last
        A[i] = C[i]                                 A[i] = C[i]
                                                    A_last = A[i]
    """
    sweep = Sweep.of(nest, loop)
    dtype = find_array(nest, array).dtype
    flows = ArrayFlow(
        replace(nest.program, order=tree.restrict(nest.order, set(sweep.loop.statements))), array
    )
    found: dict[Load, dict[tuple[str, Load], int]] = {}  # by the element written, the distance of each read
    for reader in sweep.statements:
        for read in accesses_to(reader, array, False):
            if read.reference and (source := _source(sweep, flows, reader, read)):
                found.setdefault(source[0], {})[reader.name, read.reference] = source[1]
    if not found:
        raise ScheduleError(
            f"every iteration of {sweep.loop.name!r} must read an element of {array} that it wrote, "
            f"with no condition, at most {FARTHEST_CARRY} iterations before"
        )
    body, starts, buffers = {each.name: each for each in sweep.statements}, [], []
    taken = {*nest.program.names, *(each.name for each in nest.loops)}

    def named(wanted: str) -> str:
        taken.add(name := fresh_name(wanted, taken))
        return name

    for written, reads in found.items():
        chain = [
            new_buffer(named(f"{array}_last"), dtype, len(sweep.place.loops))
            for _ in range(max(reads.values()))
        ]
        kept = [written, *(buffer.at(*sweep.values[:-1]) for buffer in chain)]
        for (name, reference), distance in reads.items():
            body[name] = with_reads(body[name], {reference: kept[distance]})
        for age in range(len(chain), 0, -1):
            name = named(f"{kept[age].array}_next")
            body[name] = sweep.inside(name, [kept[age]], [kept[age - 1]])
            # It is loaded only if the loop gets as far as the iteration that reads it.
            distance = min(each for each in reads.values() if each >= age)
            reading = sweep.first.apply_range(sweep.back(distance - age).reverse())
            starts.append(
                sweep.beside(
                    named(f"{kept[age].array}_init"), kept[age], sweep.earlier(written, distance), reading
                )
            )
        buffers += chain
    return sweep.rewritten(list(body.values()), buffers, before=starts)


def _source(sweep: Sweep, flows: ArrayFlow, reader: Statement, read: Access) -> tuple[Load, int] | None:
    """The target that a read sees in every iteration but the first few, and how many iterations later."""
    if not (read.exact and read.certain) or not sweep.iterations.is_subset(
        read.relation.domain().reset_tuple_id()
    ):
        return None
    sources = flows.last_writes(reader, read).sources.items()
    inside = {name: same_iteration(pairs, sweep.place.loops, name, reader.name) for name, pairs in sources}
    inside = {name: pairs for name, pairs in inside.items() if not pairs.is_empty()}
    if len(inside) != 1:
        return None
    ((name, pairs),) = inside.items()
    writer = sweep.nest.program.by_name[name]
    write, *others = accesses_to(writer, read.array, True)
    if others or not (write.exact and write.certain and write.reference and sweep.is_always_run(writer)):
        return None
    back = pairs.reverse().reset_tuple_id(IN).reset_tuple_id(OUT)
    for distance in range(1, FARTHEST_CARRY + 1):
        then = sweep.earlier(write.reference, distance)
        elements = tuple_map(read.relation.domain(), map(reader.scope.value, then.children), read.array)
        if back.is_equal(sweep.back(distance)) and elements.is_equal(read.relation):
            return write.reference, distance
    return None


def extrapolate(nest: Nest, scalar: str, loop: LoopRef) -> Nest:
    """Compute from the loop's variable a float to which each iteration adds the same amount.

        for i in range(n):                          for i in range(n):
            x += dx                     ->              A[i] = x + (i + 1) * dx
            A[i] = x                                x += n * dx

    The result has two roundings in place of one for each iteration, so `strict_fp` forbids it. A float whose
    sign changes in each iteration is computed too, and exactly.
    """
    sweep = Sweep.of(nest, loop)
    state, writers = _carried_scalar(sweep, scalar)
    value = _update(sweep, state, writers)
    amount = increment(state, value)
    if not alternates(state, value) and (amount is None or not sweep.is_invariant(amount)):
        raise ScheduleError(
            f"{scalar} is no float to which each iteration of {sweep.loop.name!r} adds the same amount"
        )
    if nest.strict_fp and amount is not None:
        raise IllegalTransform(f"extrapolate: {scalar} would be rounded differently, which strict_fp forbids")
    starts = sweep.by_place(sweep.iterations).reverse().apply_range(sweep.first)
    (own,) = sweep.values[-1].variables
    start = functions_of(starts, sweep.scope.iterators)[sweep.scope.iterators.index(own)]
    done = simplify((Var(own) - start) * (1 if sweep.step > 0 else -1) // abs(sweep.step))

    def after(count: Expr) -> Expr:
        if amount is None:
            return select(simplify(op("eq", count % 2, ZERO)), state, op("neg", state))
        return op("add", state, op("mul", cast(simplify(count), state.dtype), amount))

    # Zero times an infinite amount is not zero.
    is_finite = amount is None or (isinstance(amount, Const) and math.isfinite(amount.value))
    before = after(done) if is_finite else select(op("eq", done, ZERO), state, after(done))
    turn = sweep.statements.index(writers[0])
    body = [
        with_reads(each, {state: before if n < turn else after(done + 1)})
        for n, each in enumerate(sweep.statements)
        if n != turn
    ]
    if not body:
        raise ScheduleError(f"the loop {sweep.loop.name!r} does nothing but add to {scalar}")
    final = sweep.beside(
        fresh_name(f"{scalar}_final", nest.program.names), state, after(done + 1), sweep.last
    )
    return sweep.rewritten(body, (), after=[final])


def increment(state: Load, value: Expr) -> Expr | None:
    """What an update adds to a float, if that is all that it does."""
    if state.dtype.is_float and not state.dtype.is_half and not may_fault(value):
        for amount in _added(state, value):
            return None if state in walk(amount) else amount
    return None


def alternates(state: Load, value: Expr) -> bool:
    """Whether an update only changes the sign of a float."""
    if not state.dtype.is_float or state.dtype.is_half:
        return False
    minus_one = const(-1, state.dtype)
    return value in (op("neg", state), op("mul", state, minus_one), op("mul", minus_one, state))


def _added(state: Load, value: Expr) -> Iterator[Expr]:
    match value:
        case Op("add", (one, other)) if state in (one, other):
            yield other if one == state else one
        case Op("sub", (one, other)) if one == state:
            yield op("neg", other)
