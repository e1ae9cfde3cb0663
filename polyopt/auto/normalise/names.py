"""What the scalars of a program stand for, and which statements are updates once they are written out."""

from __future__ import annotations

from functools import partial
from itertools import combinations

from polyopt.auto.analysis.strides import users
from polyopt.auto.plan import Plan
from polyopt.model.analysis.affine_choices import settled
from polyopt.model.analysis.reductions import folding
from polyopt.model.expr import (
    FALSE,
    SLOW_OPERATIONS,
    TRUE,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Select,
    Var,
    loads,
    may_fault,
    replace_nodes,
    select,
    walk,
)
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.schedule.data.staging import with_reads

MOST_NODES = 400  # in a value that is forwarded

Names = dict[Load, Expr]


def is_scalar(plan: Plan, element: Load) -> bool:
    array = plan.nest.program.arrays[element.array]
    return array.role is Role.TEMPORARY and not array.shape


def writers(plan: Plan, element: Load) -> list[Statement]:
    return [user for user in users(plan, element.array) if element.array in user.arrays_written]


def readers(plan: Plan, element: Load) -> list[Statement]:
    """Those that do not write it too."""
    return [user for user in users(plan, element.array) if element.array not in user.arrays_written]


def keeps_errors(plan: Plan, array: str) -> bool:
    """Whether each of its values that can raise an error would still be computed, once inlined."""
    for writer, later in combinations(users(plan, array), 2):
        if array in writer.arrays_written and may_fault(*writer.expressions):
            if later.guard != TRUE or any(isinstance(node, Select) for node in walk(*later.expressions)):
                return False
            if len(writer.iterators) != len(later.iterators):
                return False
            if not writer.domain.reset_tuple_id().is_subset(later.domain.reset_tuple_id()):
                return False
    return True


def named_values(plan: Plan) -> Names:
    """The last value of each scalar that is private to an iteration, in terms of no other such scalar."""
    names: Names = {}
    kept: set[Load] = set()
    for statement in plan.nest.program.statements:
        for target, value in zip(statement.targets, statement.values, strict=True):
            if not statement.iterators or statement.pinned or target in kept or not is_scalar(plan, target):
                continue
            is_private = all(target.variables.issuperset(each.iterators) for each in writers(plan, target))
            whole = replace_nodes(select(statement.guard, value, target) if target in names else value, names)
            if is_private and whole.size <= MOST_NODES:
                names[target] = whole
            else:
                names.pop(target, None)
                kept.add(target)
    return names


def work(value: Expr) -> int:
    """Its operations, apart from those of subscripts. A slow one counts as several."""
    subscripts = set(walk(*(index for load in loads(value) for index in load.indices)))
    found = (node for node in walk(value) if isinstance(node, Op | Raising) and node not in subscripts)
    return sum(8 if node.name in SLOW_OPERATIONS else 1 for node in found)


def is_update(statement: Statement) -> bool:
    """Whether it folds the items of some loop into its target, or else is a product in all but its order."""
    if len(statement.targets) != 1 or statement.targets[0].variables.issuperset(statement.iterators):
        return False
    if statement.guard == TRUE and statement.targets[0] not in loads(*statement.values):
        return False
    return folding(statement) is not None or is_product(statement) or second_iteration(statement) is not None


def second_iteration(statement: Statement) -> int | None:
    """Where an update begins to be a reduction, if it starts itself, as `if j == 0 or x > best` does."""
    for node in walk(statement.guard, *statement.values):
        match node:
            case Op("eq", (Var(name), Const(first))) if (name,) == statement.iterators[-1:]:
                rest = with_reads(statement, {node: FALSE}).rewritten(partial(settled, statement))
                is_summed = len(rest.targets) == 1 and name not in rest.targets[0].variables
                return first + 1 if is_summed and folding(rest) else None
    return None


def is_product(update: Statement) -> bool:
    """Whether two of its operands each serve a whole row or column of targets."""
    (target,) = update.targets
    summed = set(update.iterators) - target.variables
    reads = loads(update.guard, *update.values)
    kept = [read.variables & target.variables for read in reads if read.variables & summed]
    return any(one - other and other - one for one, other in combinations(kept, 2))
