"""How a statement moves through memory along each of its loops, and what that costs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from polyopt.auto.plan import Plan
from polyopt.codegen.passes.value_ranges import Ranges, narrowest
from polyopt.model import tree
from polyopt.model.analysis.affine_choices import settled
from polyopt.model.body import group_of, ungrouped
from polyopt.model.dtypes import BOOL, INDEX, DType
from polyopt.model.expr import (
    SLOW_OPERATIONS,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Raising,
    Var,
    is_draw,
    loads,
    walk,
)
from polyopt.model.linear import constant_value, linear, step_along
from polyopt.model.polyhedra.affine import SET, value_expr
from polyopt.model.program import Array, Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop, Node

FAR = 1000  # the stride of anything that leaves the row
SHORT_LOOP = 7  # iterations; a loop this short cannot fill vectors
LONG_LOOP = 512
# In loads: an element from a cache line of its own, and one from a line that the next iteration uses too.
MISS_COST, GATHER_COST = 4.0, 1.2


def iterators(plan: Plan, name: str) -> dict[Loop, str]:
    """The iterator that each loop steps through one by one. A loop over tiles has none."""
    statement, path = plan.statement(name), plan.nest.paths[name]
    return dict(plan.nest.memory.recall("iterators", (statement, path), lambda: _iterators(plan, statement)))


def _iterators(plan: Plan, statement: Statement) -> dict[Loop, str]:
    found: dict[Loop, str] = {}
    for loop in plan.nest.paths[statement.name]:
        form = linear(position(plan, loop, statement))
        moving = [i for i in statement.iterators if Var(i) in form.terms and i not in found.values()]
        if moving:
            found[loop] = moving[-1]
    return found


def position(plan: Plan, loop: Loop, statement: Statement) -> Expr:
    value = loop.positions[statement.name]
    variables = [Var(iterator) for iterator in statement.iterators]
    return plan.nest.memory.recall("expr", (value,), lambda: value_expr(value, variables))


def free_loops(plan: Plan, name: str, depth: int) -> dict[Loop, str]:
    """The statement's loops from `depth` inwards that have more than one iteration, with their iterators."""
    inner = plan.nest.paths[name][depth:]
    return {loop: i for loop, i in iterators(plan, name).items() if loop in inner and plan.extent(loop) != 1}


def is_long(plan: Plan, loop: Loop) -> bool:
    """Whether its length is open, or as great as an open one is taken to be."""
    return (plan.extent(loop) or LONG_LOOP) >= LONG_LOOP


def is_short(plan: Plan, loop: Loop) -> bool:
    """Whether the loop has few iterations, or runs over a convolution's window, which is seldom long."""
    extent = plan.extent(loop)
    if extent is not None and not SHORT_LOOP < extent <= 2 * SHORT_LOOP + 1:
        return extent <= SHORT_LOOP
    objects = (plan.nest.program, *plan.nest.outer_loops(loop), loop)
    return plan.nest.memory.recall("window", objects, lambda: _is_window(plan, loop))


def has_long_loops_inside(plan: Plan, loop: Loop) -> bool:
    return not all(is_short(plan, inner) for inner, _ in tree.loops(loop.body))


def _is_window(plan: Plan, loop: Loop) -> bool:
    """Whether the loop sums over `k` in a subscript such as `i + k`, where the target has `i`."""
    for statement in plan.statements(loop):
        iterator = iterators(plan, statement.name).get(loop)
        placed = frozenset().union(*(t.variables for t in statement.targets)) & set(statement.iterators)
        subscripts = [i for load in references(statement) for i in load.indices if iterator in i.variables]
        if iterator not in placed and any(_slides(i, placed) for i in subscripts):
            return not depends_on_outer_loops(plan, loop)
    return False


def _slides(index: Expr, placed: frozenset[str]) -> bool:
    """In `i * n + k`, the values of `i` have rows of their own. Random subscripts have no order."""
    if any(map(is_draw, walk(index))):
        return False
    terms = linear(index.index if isinstance(index, Checked) else index).terms
    return any(term.variables & placed and getattr(term, "name", "") != "mul" for term in terms)


def depends_on_outer_loops(plan: Plan, loop: Loop, outer: Iterable[Loop] | None = None) -> bool:
    """Whether the source bounds the loop's iterator by that of a loop round it."""
    around = list(plan.nest.outer_loops(loop) if outer is None else outer)
    for statement in plan.statements(loop):
        moved = iterators(plan, statement.name)
        if loop in moved:
            own = statement.iterators.index(moved[loop])
            others = [statement.iterators.index(moved[other]) for other in around if other in moved]
            if any(own in tie and other in tie for tie in _ties(plan, statement) for other in others):
                return True
    return False


def _ties(plan: Plan, statement: Statement) -> list[set[int]]:
    """The iterators of each constraint of the domain."""

    def compute() -> list[set[int]]:
        pieces = statement.domain.remove_divs().get_basic_sets()
        count = len(statement.iterators)
        constraints = (constraint for piece in pieces for constraint in piece.get_constraints())
        return [{n for n in range(count) if c.involves_dims(SET, n, 1)} for c in constraints]

    return plan.nest.memory.recall("ties", (statement,), compute)


@lru_cache(maxsize=1024)
def references(statement: Statement) -> tuple[Load, ...]:
    parts = (statement.values[0], *statement.targets) if group_of(statement) else statement.expressions
    expressions = (settled(statement, expr) for expr in parts)
    return tuple(load for load in loads(*expressions) if load.indices)


def stride(plan: Plan, element: Load, iterator: str) -> int:
    """How many elements apart consecutive iterations are."""
    if iterator not in element.variables:
        return 0
    array = plan.nest.program.arrays[element.array]
    axis = array.contiguous_axis
    if array.strides:
        steps = [step_along(index, iterator) for index in element.indices]
        moves = [
            (step or 0) * known for step, known in zip(steps, array.known_strides, strict=True) if step != 0
        ]
        if all(moves):
            return min(abs(sum(moves)), FAR)
    if array.role is Role.TEMPORARY and (step := _stride_across_short_rows(array, element, iterator)):
        return step
    # Storage drops an axis of a temporary that only repeats another.
    repeated = element.indices[-1] if array.role is Role.TEMPORARY else None
    others = (index for n, index in enumerate(element.indices) if n != axis and index != repeated)
    if any(iterator in index.variables for index in others):
        return FAR
    assert axis is not None
    return min(abs(step_along(_unshifted(element.indices[axis], iterator), iterator) or FAR), FAR)


def _stride_across_short_rows(array: Array, element: Load, iterator: str) -> int | None:
    """A temporary is dense, so its last axis but one steps by the last extent, which `keepdims` makes 1."""
    if len(array.shape) < 2 or [iterator in index.variables for index in element.indices].count(True) > 1:
        return None
    length, step = constant_value(array.shape[-1]), step_along(element.indices[-2], iterator)
    return abs(step) * length if step and length and length <= SHORT_LOOP else None


def _unshifted(index: Expr, iterator: str) -> Expr:
    """A tested `i + shift` or `(i + shift) % n` steps as `i` does, nearly always."""
    match index.plain if isinstance(index, Raising) else index:
        case Checked(Op("mod", (value, modulus))) if iterator not in modulus.variables:
            return _unshifted(value, iterator)
        case Checked(value):
            return _unshifted(value, iterator)
        case Op("add" | "sub", (left, right)) as whole:
            return whole.with_children((_unshifted(left, iterator), _unshifted(right, iterator)))
    return index


def stored_stride(plan: Plan, element: Load, iterator: str) -> int:
    """The same within a tile, where the last subscript of a packed copy, such as `j % 8`, steps by one."""
    is_packed = not plan.nest.program.arrays[element.array].shape
    return 1 if is_packed and iterator in element.indices[-1].variables else stride(plan, element, iterator)


def lanes(plan: Plan, statements: Iterable[Statement]) -> int:
    """How many of the widest data fit a register."""

    ranges = Ranges()

    def is_stored(expr: Expr) -> bool:
        """An int64 variable, like int64 arithmetic, is often narrowed to fit the data that it comes from."""
        array = plan.nest.program.arrays.get(expr.array) if isinstance(expr, Load) else None
        return bool(array and array.shape)

    def widest(expr: Expr) -> int:
        inside = 1 if isinstance(expr, Load) else max(map(widest, expr.children), default=1)
        if expr.dtype in (DType.INT32, DType.UINT32) and not isinstance(expr, Load) and expr.children:
            return max(inside, narrowest(ranges.of(expr), expr.dtype, least_bits=16).itemsize)
        if isinstance(expr, Const) and expr.dtype.is_integer:
            return 1
        return max(inside, expr.dtype.real.itemsize if expr.dtype is not INDEX or is_stored(expr) else 1)

    # The index that an argmax keeps beside its value does not set the pace.
    data = (e for s in ungrouped(*statements) for e in (*s.values[:1], *s.targets[:1], s.guard))
    return plan.target.lanes(max(map(widest, data), default=8))


def needs_single_registers(statements: Iterable[Statement]) -> bool:
    """LLVM takes apart a vector of truth values that is wider than a register."""
    return any(target.dtype is BOOL for statement in ungrouped(*statements) for target in statement.targets)


@lru_cache(maxsize=1024)
def operations(statement: Statement) -> int:
    if group := group_of(statement):
        return sum(map(operations, group.members))
    found = [node for node in walk(statement.guard, *statement.values) if isinstance(node, Op | Raising)]
    subscripts = set(walk(*(index for load in references(statement) for index in load.indices)))
    return sum(_cost(node) for node in found if node not in subscripts)


def _cost(node: Op | Raising) -> int:
    if not node.dtype.is_complex:
        return 8 if node.name in SLOW_OPERATIONS else int(node.name not in ("real", "imag"))
    return 32 if node.name in SLOW_OPERATIONS else {"mul": 4, "complex": 0, "conj": 1}.get(node.name, 2)


def is_private(plan: Plan, array: str, loop: Loop) -> bool:
    """Whether storage will give each iteration of the loop its own part of a temporary."""
    program = plan.nest.program
    if program.arrays[array].role is not Role.TEMPORARY:
        return False
    axes: set[int] = set(range(program.arrays[array].rank))
    for statement in users(plan, array):
        iterator = iterators(plan, statement.name).get(loop)
        for load in references(statement):
            if load.array == array:
                axes &= {n for n, index in enumerate(load.indices) if index.variables == {iterator}}
    return bool(axes)


def is_rolling(plan: Plan, array: str, loop: Loop) -> bool:
    """Whether it is a temporary table that the loop fills from itself, and of which a row at most is kept."""
    table = plan.nest.program.arrays[array]
    if table.role is not Role.TEMPORARY or table.rank != 2:
        return False
    inside = [s for s in users(plan, array) if s.name in loop.statements]
    readers = (s for s in users(plan, array) if s.name not in loop.statements and array in s.arrays_read)
    is_filled = any(array in s.arrays_written and array in s.arrays_read for s in inside)
    return is_filled and all(len(s.iterators) < 2 for s in readers)


def is_border(plan: Plan, loop: Loop) -> bool:
    """Whether it only sets edges of grids, whose insides other statements set at least as often."""

    def moving(statement: Statement, target: Load) -> set[int]:
        return {n for n, index in enumerate(target.indices) if index.variables & set(statement.iterators)}

    def is_edge(statement: Statement, target: Load) -> bool:
        array, own = plan.nest.program.arrays[target.array], moving(statement, target)
        long = {n for n, extent in enumerate(array.shape, array.expanded) if extent.variables}
        return any(
            own < (theirs := moving(other, element)) and (theirs - own) & long
            for other in users(plan, array.name)
            if len(other.iterators) > len(statement.iterators)
            for element in other.targets
            if element.array == array.name
        )

    is_flat = not tree.top_loops(loop.body)
    return is_flat and all(
        not each.reduction and each.targets and all(is_edge(each, target) for target in each.targets)
        for each in plan.statements(loop)
    )


def users(plan: Plan, array: str) -> list[Statement]:
    program = plan.nest.program

    def compute() -> dict[str, list[Statement]]:
        found: dict[str, list[Statement]] = {}
        for statement in program.statements:
            for name in statement.arrays_read | statement.arrays_written:
                found.setdefault(name, []).append(statement)
        return found

    return plan.nest.memory.recall("users", (program,), compute).get(array, [])


def cost(plan: Plan, name: str, loop: Loop, in_vectors: bool, is_innermost: bool = True) -> float:
    """Roughly the loads and operations for each instance, if `loop` is the one that moves fastest."""
    statement = plan.statement(name)
    moved = iterators(plan, name)
    width = lanes(plan, [statement]) if in_vectors else 1
    inside = (other for other in moved if plan.depth(other) > plan.depth(loop))
    inner = [moved[other] for other in inside if not is_innermost or is_short(plan, other)]
    total = operations(statement) / width * (1 if in_vectors else 2)
    for element in references(statement):
        step = stride(plan, element, moved[loop]) if loop in moved else 0
        array = plan.nest.program.arrays[element.array]
        if not array.shape or (not is_innermost and is_private(plan, array.name, loop)):
            continue
        if step <= 4:
            total += min(step, width) / width
        else:
            total += GATHER_COST if any(stride(plan, element, i) == 1 for i in inner) else MISS_COST
    return total


def deepest(plan: Plan, node: Node) -> list[str]:
    """The statements that have the most long loops in the node, and so take nearly all of its time."""
    counts = {
        name: sum(not is_short(plan, loop) and loop in iterators(plan, name) for loop in path)
        for name, path in tree.paths(node).items()
    }
    most = max(counts.values(), default=0)
    return [name for name, count in counts.items() if count == most]
