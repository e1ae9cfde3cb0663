"""Finds chains of stencils over pictures, and runs each by rows, with the stages stored that are worth it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, starmap
from typing import Any

from polyopt.auto.cost.stages import StageCosts
from polyopt.auto.plan import Plan
from polyopt.model import tree
from polyopt.model.budgets.work import OverBudget, allowance, budget, seconds_left
from polyopt.model.expr import Expr, Load, Op, Raising, Var, loads, substitute, walk
from polyopt.model.linear import constant_value, linear
from polyopt.model.operators import OPERATORS
from polyopt.model.program import Array, Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Node
from polyopt.schedule.pipelines.formulas import Formula
from polyopt.schedule.pipelines.indices import (
    FARTHEST_REACH,
    Span,
    Unsupported,
    indices_in,
    is_index,
    is_straight,
)
from polyopt.schedule.pipelines.pictures import (
    CHANNEL,
    COLUMN,
    MOST_CHANNELS,
    ROW,
    Pictures,
    is_batch,
    repeated,
)
from polyopt.schedule.pipelines.pipeline import is_picture, pictures_of, stages_of, without_preparations
from polyopt.schedule.pipelines.reading import MOST_TAPS
from polyopt.schedule.pipelines.stages import Stages, Unstorable, values_in

USUAL_ROWS, USUAL_COLUMNS = 1080, 1920
NARROWEST = 97  # elements in a row. Below this, the borders are much of it, and the picture is in cache.
ROWS_PER_OVERLAP, FEWEST_ROWS, STRIPS_PER_CORE = 24, 16, 8
SCRATCH_SHARE = 12  # the buffers of two threads take at most this part of the input
FEWEST_COLUMNS, CACHED_COLUMNS = 128, 384  # of a tile that saves scratch, and of one that saves time
WHOLE_PICTURE = 0.5  # cycles for a pixel, to write one to memory and to read it back
MOST_UNROLLED_OPERATIONS = 400
MOST_ATTEMPTS, MOST_CANDIDATES = 12, 64


class _Cut(Exception):
    """The nests are better off as two pipelines, of which the second starts here."""

    def __init__(self, place: int) -> None:
        self.place = place


def schedule_pipelines(plan: Plan) -> None:
    nest = plan.nest
    if not (plan.options.fuse and plan.options.tile) or nest.inner or nest.rare:
        return
    pending, attempts = list(_runs(plan, tree.items(nest.order))), 0
    while pending and attempts < MOST_ATTEMPTS:
        nests = without_preparations(plan.nest, pending.pop(0))[1]
        if not _has_stencil(plan, nests):
            continue
        attempts += 1
        before = plan.snapshot()
        try:
            with budget(allowance(len(nest.paths)), seconds_left() / 2):
                _schedule(plan, nests)
        except OverBudget:
            plan.restore(before)
        except _Cut as cut:
            pending[:0] = nests[: cut.place], nests[cut.place :]
        except Unsupported as refusal:
            if refusal.culprit in nests:
                place = nests.index(refusal.culprit)
                pending[:0] = nests[:place], nests[place + 1 :]


def _runs(plan: Plan, nests: Sequence[Node]) -> Iterator[list[Node]]:
    """They are cut at what plainly is no stage: a sum over a picture, or a grid that is updated in place."""
    run: list[Node] = []
    arrays = plan.nest.program.arrays
    for node in nests:
        statements = plan.statements(node)
        writes = {name for s in statements for name in s.arrays_written}
        reads = {name for s in statements for name in s.arrays_read}
        is_stage = any(is_picture(plan.nest, name) for name in writes)
        made = {name for each in run for s in plan.statements(each) for name in s.arrays_written}
        is_in_place = any(arrays[name].role is Role.ARGUMENT for name in (writes & reads) - made)
        is_finished = not plan.finished.isdisjoint(node.statements)
        if (
            is_finished
            or (is_stage and is_in_place)
            or (not is_stage and any(is_picture(plan.nest, name) for name in made & reads))
        ):
            yield run
            run = []
        else:
            run.append(node)
    yield run


def _has_stencil(plan: Plan, nests: Sequence[Node]) -> bool:
    statements = [statement for node in nests for statement in plan.statements(node)]
    reads: dict[str, dict[Expr, None]] = {}
    for statement in statements:
        names = {name: Var(f"${n}") for n, name in enumerate(statement.iterators)}
        for element in _pixels(plan, statement):
            reads.setdefault(element.array, {})[substitute(element, names)] = None
    pairs = (pair for elements in reads.values() for pair in combinations([*elements][:32], 2))
    return any(starmap(_are_shifted, pairs)) or any(_reads_neighbours(plan, s) for s in statements)


def _pixels(plan: Plan, statement: Statement) -> list[Load]:
    elements = loads(statement.guard, *statement.values)
    return [element for element in elements if is_picture(plan.nest, element.array)]


def _reads_neighbours(plan: Plan, statement: Statement) -> bool:
    """Whether a subscript slides with a tap, over more elements than lie between two windows."""
    placed = {name for target in statement.targets for i in target.indices for name in i.variables}
    taps = {loop.name: loop for loop in plan.nest.paths[statement.name]}
    for index in (index for element in _pixels(plan, statement) for index in element.indices):
        moving = index.variables & taps.keys()
        if len(moving) > 1 or moving - placed:
            extents = [extent for name in sorted(moving) if (extent := plan.extent(taps[name]))]
            if any(_step(index) < extent <= MOST_TAPS for extent in extents):
                return True
    return False


def _are_shifted(one: Expr, other: Expr) -> bool:
    """Whether one reads, for some pixel, what the other reads for a neighbour of that."""

    def are_neighbours(first: Expr, second: Expr) -> bool:
        gap = linear(first - second)
        is_bent = any(
            not isinstance(term, Var) and term.variables & first.variables & second.variables
            for term in gap.terms
        )
        return is_bent or (not gap.terms and _step(first) <= abs(gap.constant) <= FARTHEST_REACH)

    pairs = zip(one.children, other.children, strict=True)
    return any(are_neighbours(first, second) for first, second in pairs if first.variables & second.variables)


def _step(index: Expr) -> int:
    return max(map(abs, linear(index).terms.values()), default=1)


def _schedule(plan: Plan, nests: list[Node]) -> bool:
    pictures = pictures_of(plan.nest, nests)
    first = pictures.results[0]
    channels = len(values_in(first.spans[CHANNEL])) if CHANNEL in first.spans else 1
    width = _typical(plan, first.spans[COLUMN]) or USUAL_COLUMNS
    if width * channels < NARROWEST or pictures.mixes_planes or _has_weights_by_plane(pictures):
        return False
    if len(nests) == 1 and _reads_across_rows(pictures):  # the general strategies transpose in tiles
        return False
    if _is_one_sweep(pictures) and sum(map(_operations, pictures.formulas)) > MOST_UNROLLED_OPERATIONS:
        return False
    cycles, stages = _chosen_stages(plan, nests, pictures, width)
    options: dict[str, Any] = {}
    if pictures.separated is not pictures:
        with suppress(_Cut, Unsupported):
            if (other := _chosen_stages(plan, nests, pictures.separated, width))[0] < cycles:
                pictures, stages, options = pictures.separated, other[1], {"separate": True}
    if not options and not _gains(pictures, stages):
        return False
    height = _typical(plan, first.spans[ROW]) or USUAL_ROWS
    stored = [stage.formula for stage in stages.all if stage.formula]
    columns = plan.choose("tile columns", _tile_columns(plan, stages, width))
    try:
        stages = stages_of(pictures, stored, columns < width)
    except Unsupported:
        columns = width
    names = [stage.name for stage in reversed(stages.all) if stage.formula]
    rows = plan.choose("strip rows", _strip_rows(plan, stages, height))
    ends = nests[0].statements[0], nests[-1].statements[-1]
    options |= {"columns": columns} if columns < width else {}
    if not (loops := plan.pipeline(*ends, store=names, rows=rows, **options)):
        return False
    kept = f"rolling buffers hold {', '.join(names)}" if names else "every stage is inlined"
    plan.explain(f"{first.target.array} is computed row by row, with the borders apart; {kept}")
    for loop in loops.interiors:
        plan.vectorize(loop, _lanes(plan, plan.statements(loop)[0]))
    if plan.options.threads:
        plan.parallel(*loops.strips)
    plan.finished.update(loops.strips[0].statements)
    return True


def _typical(plan: Plan, span: Span) -> int | None:
    length = plan.typical_value(span.high - span.low + 1)
    return None if length is None else max(length, 1)


def _inputs(pictures: Pictures) -> Iterator[tuple[Array, list[set[str]]]]:
    """For each load, the variables that move each of its subscripts."""
    for formula in pictures.formulas:
        axes = dict(zip(formula.variables, pictures.axes[formula], strict=True))
        for element in (e for e in loads(formula.body) if all(map(is_index, e.indices))):
            roles = [{axes[name].variable for name in i.variables & axes.keys()} for i in element.indices]
            yield pictures.nest.program.arrays[element.array], roles


def _has_weights_by_plane(pictures: Pictures) -> bool:
    """As a depthwise convolution has."""
    moving = ((array, set().union(*roles)) for array, roles in _inputs(pictures))
    return any(array.rank > 1 and used and all(map(is_batch, used)) for array, used in moving)


def _reads_across_rows(pictures: Pictures) -> bool:
    def is_across(array: Array, roles: list[set[str]]) -> bool:
        long = [n for n in array.inner_axes if (constant_value(array.shape[n]) or math.inf) > MOST_CHANNELS]
        return any(COLUMN in roles[n] for n in long[1:])

    return any(starmap(is_across, _inputs(pictures)))


def _chosen_stages(plan: Plan, nests: list[Node], pictures: Pictures, width: int) -> tuple[float, Stages]:
    """A stage that no rolling buffer can hold is inlined or, if that is slow, kept as a whole picture."""
    costs, required = StageCosts(pictures, plan.target.vector_bytes, width), pictures.required
    useful = repeated(pictures) | required
    allowed = [formula for formula in pictures.stages.values() if formula in useful]
    stored = costs.best(allowed, required)
    if costs.is_too_large(stored):  # a stage that is used in one place can still keep an expression small
        if len(pictures.stages) > MOST_CANDIDATES:
            return _as_the_source_has_them(plan, nests, pictures, stored)
        stored = costs.best(allowed := list(pictures.stages.values()), required)
    least = costs.total(stored)
    while True:
        try:
            return costs.total(stored), stages_of(pictures, stored, False)
        except Unstorable as refusal:
            assert refusal.formula
            allowed.remove(refusal.formula)
            stored, owner = costs.best(allowed, required), refusal.formula.owner
        place = max(
            n for n, node in enumerate(nests) if any(owner in s.arrays_written for s in plan.statements(node))
        )
        if place + 1 < len(nests) and costs.total(stored) > least + WHOLE_PICTURE:
            raise _Cut(place + 1)


def _as_the_source_has_them(
    plan: Plan, nests: list[Node], pictures: Pictures, stored: frozenset[Formula]
) -> tuple[float, Stages]:
    """A sorting network has too many shared values to choose among, so the source's variables are stored."""
    if len(nests) == 1 and not any(CHANNEL in result.spans for result in pictures.results):
        raise Unsupported("one sweep is better off with its variables in registers")
    named = (formula for name, formula in pictures.stages.items() if name in plan.nest.program.arrays)
    return math.inf, stages_of(pictures, stored.union(named), False)


def _is_one_sweep(pictures: Pictures) -> bool:
    """Whether the source has no temporary pictures, and passes over its results once."""
    nest = pictures.nest
    written = [name for name in pictures.values if is_picture(nest, name)]
    return (
        len(written) == len(pictures.results)
        and len({nest.paths[name][:1] for name in pictures.statements}) == 1
    )


def _operations(formula: Formula) -> int:
    return (
        OPERATORS[formula.body.name].cost
        if isinstance(formula.body, Op | Raising) and formula.body.name in OPERATORS
        else 0
    )


def _gains(pictures: Pictures, stages: Stages) -> bool:
    """One sweep of a plain stencil has no borders and no scratch, and is left to the general strategies."""
    if len(stages.all) > len(pictures.results) or not _is_one_sweep(pictures):
        return True
    indices = (index for stage in stages.all for index in indices_in(stage.value))
    has_channels = any(CHANNEL in result.spans for result in pictures.results)
    return has_channels or any(not is_straight(index, COLUMN) for index in indices)


def _strip_rows(plan: Plan, stages: Stages, height: int) -> int:
    """Strips of one height for every core, which are high beside the rows that each computes again."""
    overlaps = [(s.reach[ROW].last - s.reach[ROW].first) / s.rates[ROW] for s in stages.all]
    least = max(ROWS_PER_OVERLAP * sum(overlaps) / len(overlaps), FEWEST_ROWS)
    planes = math.prod(_typical(plan, span) or 1 for span in stages.pictures.batch.values())
    tasks = plan.cores // math.gcd(plan.cores, planes)
    return math.ceil(height / (tasks * min(max(height // (least * tasks), 1), STRIPS_PER_CORE)))


def _tile_columns(plan: Plan, stages: Stages, width: int) -> int:
    """Tiles keep the rows in use in the first cache, if they can, and the buffers small beside the input."""
    arrays = plan.nest.program.arrays
    buffers = in_use = 0.0  # bytes for a column
    inputs: set[str] = set()
    for stage in stages.all:
        share = abs(stage.rates[COLUMN]) * (
            len(values_in(stage.spans[CHANNEL])) if CHANNEL in stage.spans else 1
        )
        pixels = [e for e in loads(stage.value) if is_picture(plan.nest, e.array)]
        rows = {(e.array, *(i for i in e.indices if COLUMN not in i.variables)) for e in pixels}
        in_use += share * sum(arrays[str(name)].dtype.itemsize for name, *_ in rows)
        inputs.update(e.array for e in pixels)
        if stage.formula:
            buffers += share * stage.kept_rows * stage.formula.stored_type.itemsize
        else:
            in_use += share * stage.value.dtype.itemsize
    size = sum(
        arrays[name].dtype.itemsize
        * math.prod(plan.typical_value(e) or USUAL_ROWS for e in arrays[name].shape)
        for name in inputs
    )
    cache, in_use = plan.target.l1_bytes, in_use + buffers
    tiles = buffers * width / min(max(size / (2 * SCRATCH_SHARE), cache / 2), plan.target.l2_bytes / 2)
    if buffers and in_use * width > 1.1 * cache and in_use * CACHED_COLUMNS < 1.5 * cache:
        tiles = max(tiles, min(in_use * width / (0.85 * cache), width // CACHED_COLUMNS))
    return max(-(-width // (64 * math.ceil(tiles))) * 64, FEWEST_COLUMNS) if tiles > 1 else width


def _lanes(plan: Plan, statement: Statement) -> int:
    """Several registers, if the work is light, is one long chain, or fills one only with narrow elements."""
    column = statement.iterators[-1]
    elements = [e for e in loads(*statement.expressions) if column in e.variables]
    work = [node for node in walk(*statement.values) if isinstance(node, Op) and not is_index(node)]
    floats = [node for node in work if node.dtype.is_inexact and column in node.variables]
    narrowest, widest = (
        min(e.dtype.itemsize for e in elements),
        max(e.dtype.itemsize for e in (*elements, *floats)),
    )
    lookups = sum(bool(loads(*e.indices)) for e in elements)  # each is long in machine code
    is_short = len(work) + 100 * lookups <= MOST_UNROLLED_OPERATIONS
    registers = 2 if len(work) <= 16 or (narrowest < widest and is_short) else 1
    if (
        floats
        and len(work) <= 64
        and max(value.depth for value in statement.values) >= len(floats) // 2 + 8 >= 16
    ):
        registers = 4 if plan.target.vector_registers >= 32 else 2
    return min(plan.target.lanes(widest) * plan.choose("vector registers", registers), 128)
