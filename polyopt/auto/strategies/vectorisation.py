"""Strategies that choose the vector loop and its width, and what to unroll inside it."""

from __future__ import annotations

from itertools import count
from math import lcm, prod

from polyopt.auto.analysis.dependence_graph import Carries, carries, recurrent
from polyopt.auto.analysis.short_nests import short_nest
from polyopt.auto.analysis.strides import (
    FAR,
    cost,
    deepest,
    depends_on_outer_loops,
    free_loops,
    has_long_loops_inside,
    is_border,
    is_long,
    is_private,
    is_short,
    iterators,
    lanes,
    needs_single_registers,
    operations,
    references,
    stride,
)
from polyopt.auto.cost.trips import USUAL_EXTENT
from polyopt.auto.cpu.halos import share_with_halos
from polyopt.auto.cpu.peeling import peel_borders
from polyopt.auto.cpu.prefetching import stream_inner_loops
from polyopt.auto.cpu.threads import share_out, suits_threads, wants_chunks
from polyopt.auto.cpu.unroll_and_jam import is_jammed
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategies.general import descend
from polyopt.auto.strategies.recurrences import split_at_source
from polyopt.auto.strategies.scatters import vectorize_before_scatter
from polyopt.auto.strategy import Outcome, Site
from polyopt.auto.structure.fusion import fuse_neighbours
from polyopt.auto.structure.interchange import CLEAR_GAIN
from polyopt.codegen.passes.elementary import has_functions
from polyopt.model import tree
from polyopt.model.analysis.offsets import rising_rows
from polyopt.model.analysis.rotations import rotation
from polyopt.model.analysis.scans import scan_of
from polyopt.model.body import ungrouped
from polyopt.model.dtypes import BOOL, INDEX
from polyopt.model.expr import EXTREMA, Cast, Checked, Op, loads, walk
from polyopt.model.linear import constant_value, step_along
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop

MOST_UNROLLED_OPERATIONS = 400
FEWEST_LANES = 4
SORTING_OPERATIONS = 32
CHUNK = 8192  # iterations of an innermost loop that a thread takes at a time
LONGEST_PERIOD = 4  # of subscripts such as `j // 2`, for which a loop is split
CHECKED_COST = 6  # operations that vectors must save for each store whose subscript is not affine


def innermost_loop(plan: Plan, site: Site) -> Outcome | None:
    """A loop with only short loops inside it: peel its borders, and vectorise or else unroll it."""
    if has_long_loops_inside(plan, site.loop) or site.contractions:
        return None
    if is_border(plan, site.loop):
        # Threads and gathers would take far longer to compile than they could save.
        if 2 * (strides := _strides(plan, site.loop)).count(FAR) > len(strides):
            return Outcome()
        site = Site(plan, site.loop, Threads.TAKEN)
    loop = site.loop if is_short(plan, site.loop) else peel_borders(plan, site.loop)
    if plan.all_or_nothing(_vectorize_innermost, plan, loop, site.threads):
        return Outcome()
    if outcome := plan.all_or_nothing(split_at_source, plan, Site(plan, loop, site.threads)):
        return outcome
    if any(tree.loops(loop.body)):
        return descend(plan, loop, site.threads.uncollapsed)
    if 1 < (plan.extent(loop) or 0) <= 4:
        plan.unroll(loop)
        return Outcome()
    if _has_chunks(plan, loop, site.threads) and suits_threads(plan, loop, site.threads):
        loop = share_out(plan, loop, CHUNK)
    plan.all_or_nothing(vectorize_before_scatter, plan, plan.loop(loop))
    return Outcome()


def _has_chunks(plan: Plan, loop: Loop, threads: Threads) -> bool:
    return (plan.extent(loop) or 2 * CHUNK) >= 2 * CHUNK and wants_chunks(plan, loop, threads)


def outer_loop(plan: Plan, site: Site) -> Outcome | None:
    """Vectorise across a loop whose inner loops are recurrences or stride through memory."""
    if site.is_recurrence:
        return None
    loop, depth, heavy = site.loop, plan.depth(site.loop), deepest(plan, site.loop)
    across = within = 0.0
    for name in heavy:
        inner = [other for other in free_loops(plan, name, depth + 1) if not is_short(plan, other)]
        if loop not in iterators(plan, name) or not inner:
            return None
        if any(depends_on_outer_loops(plan, other, [loop]) for other in inner):
            return None
        across += cost(plan, name, loop, in_vectors=True, is_innermost=False)
        within += min(
            cost(plan, name, other, name not in recurrent(plan, other), other is inner[-1]) for other in inner
        )
    if across >= CLEAR_GAIN * within or is_short(plan, loop):
        return None
    nests = (short_nest(plan, inner) for inner, _ in tree.loops(loop.body))
    if max(_strides(plan, loop), default=0) > 4 and any(nest and nest.within().vectors for nest in nests):
        return None  # vectors along the rows of small matrices need no gathers
    register = lanes(plan, plan.statements(loop))
    # Down columns, whole cache lines at a time. Along rows every lane is a stream, and few can be followed.
    is_strided = FAR in _strides(plan, loop)
    width = max(register, 8) if is_strided else 4 * register
    # Many cores need more tasks than they need wide ones.
    is_short_of_tasks = site.threads is Threads.FREE and plan.cores > 4
    per_core = (plan.typical(loop) or USUAL_EXTENT) // plan.cores if is_short_of_tasks else 2 * width
    while width > max(per_core, register):
        width //= 2
    width = plan.choose("outer lanes", width)
    if not plan.allows(plan.vectorize, loop, width):
        return None
    vector = (
        loop
        if site.threads is Threads.TAKEN
        else share_out(plan, loop, width * (1 + (per_core >= 2 * width)))
    )
    plan.explain(f"{loop.name}: its iterations are vectorised, because the loops inside it cannot be")
    if not plan.vectorize(vector, width):
        return None
    inside = [item for item in tree.items(plan.loop(vector).body) if isinstance(item, Loop)]
    if _share_a_test(plan, inside):
        fuse_neighbours(plan, inside, products=False)
    stream_inner_loops(plan, plan.loop(vector))
    return Outcome()


def _share_a_test(plan: Plan, loops: list[Loop]) -> bool:
    """As the sum and the count of a selection do."""
    parts = [set(walk(*(e for s in plan.statements(loop) for e in s.expressions))) for loop in loops]
    shared = set.intersection(*parts) if len(parts) > 1 else ()
    return any(node.dtype is BOOL and loads(node) for node in shared)


def _strides(plan: Plan, loop: Loop) -> list[int]:
    """Along the loop, of the references that are to memory rather than to registers or lanes."""
    return [
        stride(plan, element, iterator)
        for statement in plan.statements(loop)
        if (iterator := iterators(plan, statement.name).get(loop))
        for element in references(statement)
        if not is_private(plan, element.array, loop)
    ]


def _vectorize_innermost(plan: Plan, loop: Loop, threads: Threads) -> bool:
    """Vectorise a loop that has only short loops inside it, and unroll those."""
    depth, statements = plan.depth(loop), plan.statements(loop)
    register, extent = _usual_lanes(plan, statements), plan.extent(loop)
    work = sum(map(operations, statements))
    strides = _strides(plan, loop)
    if (extent or register) * 2 <= register or extent == 1:
        return False
    period = _period(plan, loop)
    if period == 1 and 2 * work < 3 * strides.count(FAR) and 2 * strides.count(FAR) > len(strides):
        return False
    if work < CHECKED_COST * _checked_along(plan, loop):
        return False
    parts = 2 if any(target.dtype.is_complex for each in statements for target in each.targets) else 1
    registers = 1 if FAR in strides else max(_registers(plan, loop, work) // parts, 1)  # for each part
    width = register * plan.choose("vector registers", registers)
    # Straight code in fewer registers is faster than a short loop in more.
    unrolled = work * max(_copies(plan, each, depth + 1) for each in loop.statements)
    widest = register * MOST_UNROLLED_OPERATIONS // max(unrolled, 1)
    least = 2 * register if any(statement.reduction for statement in statements) else register  # for latency
    while width > register and ((extent or width) < width or least <= widest < width):
        width //= 2
    if extent and register < extent <= 8 * register and _is_ragged(plan, loop):
        # In a tile of a triangle, a scalar remainder would be much of each row. Aligned vectors take masks.
        width = min(4 * register, 1 << extent.bit_length() - 1)
        halves = plan.split(loop, width)
        return halves is not None and plan.vectorize(halves.inner, width)
    candidates = dict.fromkeys((width, register))
    width = next((w for w in candidates if plan.allows(plan.vectorize, loop, w)), 0)
    if not width and register > FEWEST_LANES and plan.allows(plan.vectorize, loop, FEWEST_LANES):
        # A recurrence such as `b[i] = b[i - 4] + a[i]` is several, side by side.
        narrower = (register >> n for n in count(1))
        return plan.vectorize(loop, next(w for w in narrower if plan.allows(plan.vectorize, loop, w)))
    if not width:
        return False
    if _walks_backwards(plan, loop) and plan.reverse(loop):
        loop = plan.loop(loop)
    if _has_chunks(plan, loop, threads):
        is_tied = threads is Threads.FREE and carries(plan, loop) is Carries.DEPENDENCE
        detached = plan.all_or_nothing(share_with_halos, plan, loop, CHUNK) if is_tied else None
        loop = detached or share_out(plan, loop, CHUNK)
    if period > 1 and (halves := plan.split(loop, period)):
        loop = halves.outer
    _unroll_short_loops(plan, plan.loop(loop), work * width // register)
    return plan.vectorize(loop, width)


def _walks_backwards(plan: Plan, loop: Loop) -> bool:
    """Whether it counts down through memory for no reason. Each vector would then be turned round, twice."""
    if not loop.descending or loop.inner_loops or carries(plan, loop) is not Carries.NOTHING:
        return False
    steps = [
        step_along(index, iterators(plan, statement.name).get(loop, ""))
        for statement in plan.statements(loop)
        for element in references(statement)
        if not is_private(plan, element.array, loop)
        for index in element.indices
    ]
    return steps.count(1) > steps.count(-1)


def _usual_lanes(plan: Plan, statements: list[Statement]) -> int:
    """A conversion at the end of a sorting network does not set its pace."""
    nodes = walk(*(value for statement in ungrouped(*statements) for value in statement.values))
    sizes = [
        node.dtype.itemsize
        for node in nodes
        if isinstance(node, Op) and node.name in EXTREMA and node.dtype is not INDEX
    ]
    is_sort = len(sizes) >= SORTING_OPERATIONS and 10 * len(sizes) >= 9 * sum(map(operations, statements))
    return max(lanes(plan, statements), plan.target.lanes(max(sizes)) if is_sort else 1)


def _is_ragged(plan: Plan, loop: Loop) -> bool:
    """Whether its bounds move with an outer loop, and it only walks along the rows of the arguments."""
    arrays = plan.nest.program.arrays
    if any(tree.loops(loop.body)) or not depends_on_outer_loops(plan, loop):
        return False
    return carries(plan, loop) is Carries.NOTHING and all(
        stride(plan, element, iterators(plan, statement.name).get(loop, "")) <= 1
        for statement in plan.statements(loop)
        for element in references(statement)
        if arrays[element.array].role is not Role.TEMPORARY
    )


def _registers(plan: Plan, loop: Loop, work: int) -> int:
    """How many registers wide to make the vectors: enough to hide a sum's latency, or the loop's overhead."""
    states = sum(len(s.targets) for s in plan.statements(loop) if s.reduction)
    if not any(tree.loops(loop.body)) and carries(plan, loop) is not Carries.REDUCTION:
        states = 0
    subscripts = ((s, i) for s in plan.statements(loop) for e in references(s) for i in e.indices)
    if any(isinstance(index, Checked) and rising_rows(statement, index) for statement, index in subscripts):
        return 1  # the rows of a packed triangle are of every length, and would have long remainders
    scans = filter(None, map(scan_of, plan.statements(loop)))
    if needs_single_registers(plan.statements(loop)) or any(scan.merge for scan in scans):
        return 1
    values = [value for statement in ungrouped(*plan.statements(loop)) for value in statement.values]
    if has_functions(*values) and any(isinstance(n, Cast) and n.dtype.is_half for n in walk(*values)):
        return plan.target.vector_registers // 4  # each rounding to a half lengthens the chain
    if (
        work > 24
    ):  # the chains of a function are too long for the processor to overlap those of two iterations
        return 2 if has_functions(*values) else 1
    if is_jammed(plan, loop):
        return 1 if states > 1 else 2
    is_long_and_light = work <= 3 and is_long(plan, loop)
    return 4 if states == 1 or (not states and is_long_and_light) else 2


def _period(plan: Plan, loop: Loop) -> int:
    """A split by this makes subscripts such as `j // 2` step evenly."""
    divisors = {
        constant_value(node.args[1]) or 1
        for statement in plan.statements(loop)
        for node in walk(*(index for element in references(statement) for index in element.indices))
        if isinstance(node, Op) and node.name in ("floordiv", "mod")
        if iterators(plan, statement.name).get(loop) in node.variables
    }
    period = lcm(*divisors)
    return period if period <= LONGEST_PERIOD and not any(tree.loops(loop.body)) else 1


def _checked_along(plan: Plan, loop: Loop) -> int:
    """How many subscripts of stores would be followed lane by lane. A gather costs what its loads do."""
    return sum(
        isinstance(index, Checked)
        and not rotation(index)
        and (iterator := iterators(plan, statement.name).get(loop)) in index.variables
        and step_along(index.index, iterator or "") is None
        for statement in plan.statements(loop)
        for element in statement.targets
        for index in element.children
    )


def _copies(plan: Plan, name: str, depth: int) -> int:
    return prod(plan.extent(loop) or 1 for loop in plan.nest.paths[name][depth:])


def _unroll_short_loops(plan: Plan, loop: Loop, work: int) -> None:
    for handle, _ in reversed(list(tree.loops(loop.body))):
        short = plan.loop(handle)
        copies = _copies(plan, short.statements[0], plan.depth(short))
        if plan.extent(short) not in (None, 1) and copies * work <= MOST_UNROLLED_OPERATIONS:
            plan.unroll(short)
