"""Stores an accumulator in the element that its result goes to, so that it needs no scratch memory."""

from __future__ import annotations

from polyopt.auto.analysis.short_nests import short_nest
from polyopt.auto.analysis.strides import is_short, references, users
from polyopt.auto.normalise.names import is_product, is_update
from polyopt.auto.plan import Plan
from polyopt.model.expr import Load, Var
from polyopt.model.linear import linear
from polyopt.model.polyhedra.affine import isl_name
from polyopt.model.program import Array, Role
from polyopt.model.statement import Statement
from polyopt.schedule.data.accumulators import unseeded_sum

MOST_USERS = 32  # of the array that takes an accumulator in; the proof looks at each pair of them


def accumulate_in_place(plan: Plan) -> None:
    """An accumulator that starts from the element that it ends in is that element."""
    for array in _accumulators(plan):
        if parts := unseeded_sum(plan.nest, array.name):
            _, update, reader, total = parts
            # Apart from these, a product gains nothing by it, and may lose accuracy.
            is_wanted = not update.arrays_read.isdisjoint(reader.arrays_written) or is_update(reader)
            if is_wanted and is_product(update) and reader.targets[0] in total.args:
                plan.all_or_nothing(
                    lambda name: plan.seed_sum(name) and _store_in_result(plan, name), array.name
                )
            continue
        first, *_, last = users(plan, array.name)
        copies = zip(first.targets, first.values, strict=True)
        if any(target.array == array.name and value in last.targets for target, value in copies):
            plan.all_or_nothing(_store_in_result, plan, array.name)


def store_in_place(plan: Plan) -> None:
    for array in _accumulators(plan):
        if any(_is_long_sum(plan, s, array) for s in users(plan, array.name)):
            plan.all_or_nothing(_store_in_result, plan, array.name, is_shared=False)


def align_slices(plan: Plan) -> None:
    """The sums for a slice `[i:]` are numbered from 0. Numbered from `i`, they have its subscripts."""
    for array in _accumulators(plan):
        if array.shape:
            sinks = (user for user in users(plan, array.name) if array.name not in user.arrays_written)
            offsets = {
                _offset(read) for sink in sinks for read in references(sink) if read.array == array.name
            }
            if len(offsets) == 1 and (axis := offsets.pop()) is not None:
                names = [f"x{n}" for n in range(array.rank)]
                places = [*names[:-1], f"{names[-1]} + {names[axis]}"]
                plan.layout(array.name, f"{{ [{', '.join(names)}] -> [{', '.join(places)}] }}")


def _offset(element: Load) -> int | None:
    """The axis whose subscript is taken from the last, as `i` is in `T[i, j - i]`."""
    terms = linear(element.indices[-1]).terms
    return next((n for n, index in enumerate(element.indices[:-1]) if terms.get(index) == -1), None)


def _accumulators(plan: Plan) -> list[Array]:
    program = plan.nest.program
    updated = {
        s.targets[0].array for s in program.statements if s.name not in plan.nest.rare and is_update(s)
    }
    found = (array for array in program.arrays.values() if array.name in updated)
    return [
        a
        for a in found
        if a.role is Role.TEMPORARY and a.expanded and a.rank > 1 and len(users(plan, a.name)) > 2
    ]


def _is_long_sum(plan: Plan, statement: Statement, array: Array) -> bool:
    """A short one is unrolled, and stays in a register."""
    if array.name not in statement.arrays_written or not is_update(statement):
        return False
    path = plan.nest.paths[statement.name]
    if all(is_short(plan, loop) for loop in path[array.expanded :]):
        return False
    return not any(short_nest(plan, loop) for loop in path[: array.expanded])


def _store_in_result(plan: Plan, array: str, is_shared: bool = True) -> bool:
    """With `is_shared`, several sums may take turns in one element."""
    for statement in users(plan, array):
        if len(statement.targets) > 1 and not (
            statement.reduction is None and plan.split_targets(statement.name)
        ):
            return False
    last = [user for user in users(plan, array) if array not in user.arrays_written]
    if len(last) != 1 or len(last[0].targets) != 1:
        return False
    sums, (target,) = {load for load in references(last[0]) if load.array == array}, last[0].targets
    if len(sums) != 1 or plan.nest.program.arrays[target.array].role is Role.TEMPORARY:
        return False
    element = sums.pop()
    if len(users(plan, target.array)) > MOST_USERS:
        return False
    if not is_shared and not element.variables <= target.variables:
        return False
    layout = _layout(element, target, last[0])
    plan.explain(f"{array} is accumulated in place, in {target.array}")
    return layout is not None and plan.layout(array, layout)


def _layout(element: Load, target: Load, reader: Statement) -> str | None:
    """The map from the accumulator's subscripts to the target's, if those are linear in them."""
    names = [
        index.name for index in element.indices if isinstance(index, Var) and index.name in reader.iterators
    ]
    forms = [linear(index) for index in target.indices]
    if len(set(names)) < len(element.indices) or not target.variables.isdisjoint(
        set(reader.iterators) - set(names)
    ):
        return None
    places = []
    for form in forms:
        terms = [(atom.name, factor) for atom, factor in form.terms.items() if isinstance(atom, Var)]
        if len(terms) < len(form.terms):
            return None
        parts = [isl_name(name) if factor == 1 else f"{factor} * {isl_name(name)}" for name, factor in terms]
        places.append(" + ".join([*parts, str(form.constant)] if form.constant or not parts else parts))
    return f"{{ [{', '.join(map(isl_name, names))}] -> {isl_name(target.array)}[{', '.join(places)}] }}"
