"""Reductions that feed reductions, as in attention: the online form, with the rows of a block in the lanes.

Both products are then register tiles whose other operand is read in place, an element at a time. No sum
or maximum crosses the lanes, and nothing that is stored grows with the number of items.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain

from polyopt.auto.analysis.contractions import is_contiguous
from polyopt.auto.nest_walk import optimise_region
from polyopt.auto.plan import Plan, Threads
from polyopt.auto.strategy import Region
from polyopt.codegen.python import expression_text
from polyopt.errors import ScheduleError
from polyopt.model import tree
from polyopt.model.expr import SLOW_OPERATIONS, Expr, Load, Op, Raising, Select, loads, walk
from polyopt.model.polyhedra.affine import size_set
from polyopt.model.statement import Statement
from polyopt.model.tree import Leaf, Loop
from polyopt.schedule.data.online.cascade import Cascade, find_cascade
from polyopt.schedule.data.online.definitions import Definitions, Fold, fold_kind
from polyopt.schedule.data.online.primitive import OnlineLoops
from polyopt.schedule.data.staging import Place

FEWEST_ROWS, FEWEST_ITEMS = 8, 17
BLOCK_ITEMS = 64
MANY_ROWS = 768
LONG_ROW = 768  # items, for rows that run one at a time
LONG_ROW_BLOCK, SHARED_BLOCK = 2048, 128
SHARING_ROWS = 256  # that use one packed block of the items' operand
TYPICAL_TERMS = 64


def run_cascades_online(plan: Plan) -> None:
    if plan.nest.strict_fp or not (plan.options.tile and plan.options.fuse):
        return
    for name in _seeds(plan):
        for depth, loop in enumerate(plan.nest.paths.get(name, ())[:-1]):
            # Inside a loop, such as one over layers, the statements round a cascade are less in its way.
            if plan.all_or_nothing(_run_online, plan, name, depth) or len(loop.statements) < 4:
                break


def _seeds(plan: Plan) -> list[str]:
    """The extrema and then the sums that may be part of a cascade, by a quick look at the statements."""
    definitions = Definitions(Place(plan.nest, ()), lambda *_: False)
    deepest: dict[str, int] = {}  # for each array, the most loops round a sum whose values reach it
    curved: set[str] = set()  # the arrays that those reach through more than arithmetic
    extrema, sums = [], []
    folds = [each for each in plan.nest.program.statements if definitions.is_fold(each)]
    for statement in plan.nest.program.statements if len(folds) > 1 else ():
        own = len(statement.iterators)
        depth = max((deepest.get(array, 0) for array in statement.arrays_read), default=0)
        is_curved = bool(depth) and (not curved.isdisjoint(statement.arrays_read) or _is_curved(statement))
        if statement not in folds:
            deepest |= dict.fromkeys(statement.arrays_written, depth)
            curved |= statement.arrays_written if is_curved else set()
            continue
        is_sum, is_plain = fold_kind(statement) == "add", len(definitions.summed(statement)) == 1
        deepest[statement.targets[0].array] = own if is_sum else 0
        if is_plain and not is_sum and any(len(other.iterators) > own for other in folds) and _has_exp(plan):
            extrema.append(statement.name)
        elif is_plain and is_sum and is_curved and depth >= max(own, 3):
            sums.append(statement.name)
    return extrema + sums


def _is_curved(statement: Statement) -> bool:
    kinds = {"max", "min", "maximum", "minimum", *SLOW_OPERATIONS} - {"div"}
    return any(
        isinstance(n, Select) or (isinstance(n, Op | Raising) and n.name in kinds)
        for n in walk(*statement.values)
    )


def _has_exp(plan: Plan) -> bool:
    values = (value for statement in plan.nest.program.statements for value in statement.values)
    return any(isinstance(node, Op | Raising) and node.name in ("exp", "exp2") for node in walk(*values))


def _run_online(plan: Plan, name: str, depth: int) -> bool:
    seed, path = plan.statement(name), plan.nest.paths[name]
    if tuple(loop.name for loop in path) != seed.iterators:
        return False
    place, loops = Place(plan.nest, path[:depth]), dict(zip(seed.iterators, path, strict=True))
    definitions = Definitions(place, lambda *_: False)
    item, *others = definitions.summed(seed) or [""]
    if others or item not in seed.iterators[depth:]:
        return False
    rows = [row for row in reversed(definitions.kept(seed)) if row not in seed.iterators[:depth]]
    few: str | None = None  # rows that share operands, but would fill little of a vector
    for lane in (*rows, None):
        try:
            cascade = find_cascade(place, seed, item, lane)
        except ScheduleError:
            continue
        if not _gains(plan, cascade, loops[item]):
            continue
        if lane is None:
            is_long = _length(plan, loops[item]) > LONG_ROW and any(
                f.columns for f in cascade.members.values()
            )
            # With fewer rows than cores, the threads must share the items, as they do in plain products.
            tasks = math.prod(plan.extent(loops[row]) or plan.cores for row in rows if row != few)
            return (
                is_long
                and bool(rows)
                and tasks >= min(plan.cores, 2)
                and _row_by_row(plan, place, name, item, few)
            )
        count = _length(plan, loops[lane])
        if count < FEWEST_ROWS:
            few = few or (lane if count > 1 and _shares_operands(cascade) else None)
            continue
        batch = math.prod(plan.extent(loops[row]) or plan.cores for row in rows if row != lane)
        folds = (*cascade.scores.values(), *cascade.members.values())
        register = plan.target.lanes(min(fold.node.dtype.working.itemsize for fold in folds))
        # Fewer lanes waste less at the last row and at the edge of a mask. More read the items less often.
        vectors = 4 if plan.target.vector_registers >= 32 and (count > MANY_ROWS or register < 16) else 2
        while vectors > 1 and (count <= vectors // 2 * register or batch * count <= vectors * register):
            vectors //= 2
        vectors = plan.choose("online vectors", vectors)
        blocks = {lane: vectors * register, item: plan.choose("online items", BLOCK_ITEMS)}
        if found := plan.online(name, blocks, *place.loops[-1:]):
            plan.explain(
                f"{name} and the sums that wait for it take {blocks[item]} items at a time, "
                f"for {blocks[lane]} values of {lane} in the lanes"
            )
            return bool(found.items) and _across_lanes(plan, found, blocks[lane], vectors, count)
    return False


def _length(plan: Plan, loop: Loop) -> float:
    return plan.extent(loop) or plan.typical(loop) or math.inf


def _gains(plan: Plan, cascade: Cascade, items: Loop) -> bool:
    """Whether it has a product, whose other side would be stored for each row and item."""
    products = [*cascade.scores.values(), *(fold for fold in cascade.members.values() if fold.columns)]
    if not products or (plan.extent(items) or FEWEST_ITEMS) < FEWEST_ITEMS:
        return False
    if fold_kind(cascade.seed) != "add":
        return len(cascade.members) > 1
    scores = [fold.name for fold in cascade.scores.values()]
    if not scores or len(set(scores)) < len(scores):  # a stencil would compute a product once for each tap
        return False
    # Without an extremum it may be two layers of a network, whose hidden values take little room.
    width = sum(_width(plan, fold) for fold in products)
    is_masked = any(
        isinstance(node, Select) and size_set(node.condition) is not None
        for node in walk(*(fold.item for fold in cascade.members.values()))
    )
    return width > 16 and (is_masked or (plan.typical(items) or 0) >= 4 * width)


def _shares_operands(cascade: Cascade) -> bool:
    """Whether the lanes have an operand of a product in common."""
    folds = (*cascade.scores.values(), *(fold for fold in cascade.members.values() if fold.columns))
    reads = loads(*(fold.item for fold in folds))
    return any(cascade.item in read.variables and cascade.lane not in read.variables for read in reads)


def _width(plan: Plan, fold: Fold) -> int:
    """The terms of a score, or the columns of a sum, in a typical call."""
    (target,), path = plan.statement(fold.name).targets, plan.nest.paths[fold.name]
    columns = [loop for loop in path if loop.name in target.indices[-1].variables] if fold.columns else []
    terms = [loop for loop in path if loop.name not in target.variables]
    return math.prod(plan.typical(loop) or TYPICAL_TERMS for loop in columns or terms)


def _across_lanes(plan: Plan, loops: OnlineLoops, lanes: int, vectors: int, rows: float) -> bool:
    # Sixteen sums hide the latency of a multiply-add, and leave registers for the operands.
    height = plan.choose("online tile", min(plan.target.vector_registers // 2 // vectors, 8))
    outer = list(loops.rows)
    operands = [(x, loop) for loop in loops.products for x in _operands_to_pack(plan, loop)]
    if operands:
        outer[-1] = _share_blocks(plan, loops, int(min(SHARING_ROWS, rows / (2 * plan.cores)) // lanes))
    for operand, product in operands:
        _pack(plan, operand, loops.items[0], product)
    for loop in loops.products:
        plan.unroll_and_jam(loop, height)
    for loop in plan.copies(*loops.lanes):
        plan.vectorize(loop, lanes)
    for loop in map(plan.loop, loops.copies):
        if loop.inner_loops and loads(*plan.statements(loop)[0].values):
            optimise_region(plan, Region([loop], Threads.TAKEN, in_tile=True))
        elif not loop.inner_loops:
            plan.vectorize(loop)
    return _finish(plan, outer)


def _operands_to_pack(plan: Plan, product: Loop) -> Iterator[Expr]:
    """Those that all lanes share, if they take arithmetic or if each term of a score is in another row."""
    (terms,) = (loop for loop in product.inner_loops if not loop.inner_loops)
    (update,) = plan.statements(terms)
    lane = plan.nest.outer_loops(product)[-1].name
    is_score = len(product.statements) == 2

    def shared(node: Expr) -> Iterator[Expr]:
        if lane in node.variables:
            yield from (() if isinstance(node, Load) else chain.from_iterable(map(shared, node.children)))
        elif terms.name in node.variables and loads(node):
            yield node

    for operand in shared(update.values[0]):
        if not isinstance(operand, Load) or (is_score and not is_contiguous(plan, operand, terms.name)):
            yield operand


def _share_blocks(plan: Plan, loops: OnlineLoops, count: int) -> Loop:
    """Several blocks of rows take each block of items in turn. Returns the loop over such groups."""

    def steps() -> Loop | None:
        halves = plan.split(loops.rows[-1], count)
        return halves.outer if halves and plan.reorder(loops.items[0], halves.inner) else None

    return (count > 1 and plan.all_or_nothing(steps)) or loops.rows[-1]


def _pack(plan: Plan, operand: Expr, items: Loop, product: Loop) -> None:
    """In the order of its own elements, so that the copy runs in vectors."""
    product = plan.loop(product)
    layout = sorted((product, *product.inner_loops), key=lambda loop: is_contiguous(plan, operand, loop.name))
    if copy := plan.precompute(expression_text(operand), at=items, layout=layout):
        plan.vectorize(copy[-1])


def _row_by_row(plan: Plan, place: Place, name: str, item: str, sharing: str | None) -> bool:
    """Vectors run along the terms and the columns. The rows of `sharing` take each block in turn."""
    size = plan.choose("online items", SHARED_BLOCK if sharing else LONG_ROW_BLOCK)
    loops = plan.online(name, {item: size}, *place.loops[-1:])
    if not loops or not loops.items:
        return False
    plan.explain(f"{name} and the sums that wait for it take {size} items at a time")
    *outer, last = loops.rows
    steps = [plan.inside(loops.items[0]), *([x] for x in plan.inside(last) if x.name != loops.items[0].name)]
    if not (outer and last.name == sharing and plan.reorder(loops.items[0], last)):
        outer.append(last)
    for step in steps:
        optimise_region(plan, Region(step, Threads.TAKEN, in_tile=True, regroup=len(step) > 1))
    return _finish(plan, outer)


def _finish(plan: Plan, rows: list[Loop]) -> bool:
    whole = plan.loop(rows[0])
    for loop in tree.all_loops(whole):
        if (
            isinstance(loop.body, Leaf)
            and loop.body.statement in plan.nest.rare
            and plan.statements(loop)[0].reduction
        ):
            plan.vectorize(loop)
    if plan.options.threads and not plan.parallel(*rows):
        plan.parallel(rows[-1])
    plan.finished.update(whole.statements)
    return True
