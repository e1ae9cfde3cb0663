"""Runs convolutions, and other sums of products over many indices, as packed matrix products."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable
from dataclasses import replace

from polyopt.auto.analysis.strides import FAR, users
from polyopt.auto.cpu.product_blocks import Chooser, order_of_sums
from polyopt.auto.plan import Plan
from polyopt.auto.strategies.integer_products import has_dot_products
from polyopt.codegen.passes.transposes import columns_in_group
from polyopt.errors import ScheduleError
from polyopt.model.budgets.work import OverBudget, budget
from polyopt.model.expr import TRUE, Cast, Expr, Load, Select, Var, loads
from polyopt.model.linear import constant_value
from polyopt.model.polyhedra.affine import PARAM
from polyopt.model.program import Role
from polyopt.model.statement import Statement
from polyopt.model.tree import Loop
from polyopt.schedule.contract.blocks import Blocking
from polyopt.schedule.contract.ends import ends_of
from polyopt.schedule.contract.nests import Written
from polyopt.schedule.contract.products import Product, factors_of, product_of, strides_of

LEAST_TERMS = 2000  # in all the sums together
LEAST_SHARE, SAMPLES = 0.1, 100  # of the terms, which are not skipped
INLINING_OPERATIONS = 1_500_000  # isl may take long to invert a flattened subscript
MOST_GROWTH = 16
MOST_COPIES = 4  # temporaries between a factor and its source
SHORT_RUN = 9  # elements of a transposed copy that are written out


def contract_convolutions(plan: Plan) -> frozenset[str]:
    """Returns the statements that need no more steps."""
    before = set(plan.nest.paths)
    for name in list(plan.nest.paths) if plan.options.tile else ():
        if name in plan.nest.paths and _may_be_one(plan.statement(name)):
            plan.all_or_nothing(_contract, plan, name)
    return frozenset(plan.nest.paths.keys() - before)


def _may_be_one(statement: Statement) -> bool:
    is_sum = len(statement.iterators) >= 3 and not statement.arrays_written.isdisjoint(statement.arrays_read)
    return is_sum and not statement.domain.drop_unused_params().dim(PARAM)


def _contract(plan: Plan, name: str) -> bool:
    try:
        with budget(INLINING_OPERATIONS):
            _inline_copies(plan, name)
    except OverBudget:
        return False
    if not factors_of(plan.statement(name)):
        return False
    try:
        product = product_of(plan.nest, plan.statement(name))
        if not _is_convolution(product) or (plan.nest.strict_fp and product.target.dtype.is_float):
            return False
        if plan.all_or_nothing(_leave_to_dot_instructions, plan, product):
            return True
        *_, result = ends_of(plan.nest, product).stores
    except ScheduleError:
        return False
    if _needs_much_scratch(plan, product, result):
        return False
    stores = strides_of(plan.nest.program, result)
    stores = {index: stores.get(index, FAR) for index in product.kept}
    cores = plan.cores if plan.options.threads else 1
    blocking = _tuned(plan, Chooser(product, stores, plan.target, cores).best())
    sums, unrolled = order_of_sums(blocking)
    blocks = {index: size for index, size in blocking.sizes.items() if size < product.extents[index]}
    rows = {blocking.row: blocking.height} if blocking.row else {}
    written = plan.contract(
        name, blocking.columns, blocking.vectors, rows, blocks, sums, [*blocking.unfolded]
    )
    if written is None:
        return False
    plan.explain(
        f"{name} is a contraction: {blocking.height} x {blocking.width} of {product.target.array} stay in "
        f"registers along {', '.join(sums)}, with vectors along {', '.join(blocking.columns)}"
    )
    _map_to_machine(plan, blocking, written, unrolled)
    if plan.options.threads and (count := len(blocks.keys() & product.kept)):
        plan.parallel(*plan.nest.paths[written.update][:count])
    return True


def _inline_copies(plan: Plan, name: str) -> None:
    """Packing does the work of a padded copy or of a matrix of patches, and of a name for part of a term."""
    for _ in range(2 * MOST_COPIES):
        statement = plan.statement(name)
        arrays = (plan.nest.program.arrays[load.array] for load in loads(statement.guard, *statement.values))
        temporaries = [
            a.name for a in arrays if a.role is Role.TEMPORARY and a.name not in statement.arrays_written
        ]
        if not any(_is_copy(plan, array, statement) and plan.inline(array) for array in temporaries):
            return


def _is_copy(plan: Plan, array: str, reader: Statement) -> bool:
    writers = [each for each in users(plan, array) if each is not reader]
    if not all(array in each.arrays_written and array not in each.arrays_read for each in writers):
        return False
    is_name = all(plan.nest.paths[each.name] == plan.nest.paths[reader.name] for each in writers)
    return is_name or all(
        e.guard == TRUE and not e.pinned and all(map(_only_moves, e.values)) for e in writers
    )


def _only_moves(value: Expr) -> bool:
    if isinstance(value, Select):
        return not loads(value.condition) and _only_moves(value.then) and _only_moves(value.otherwise)
    return (
        _only_moves(value.value) if isinstance(value, Cast) else isinstance(value, Load) or not loads(value)
    )


def _is_convolution(product: Product) -> bool:
    """Plain matrix products have a strategy of their own, and so have filters of one channel."""
    one, other = (factor.strides.keys() & product.kept for factor in product.factors)
    windows = [index for factor in product.factors for index in factor.windows]
    has_channels = bool(one and other) or len(product.summed) > len(windows) > 0
    if not has_channels or (one & other).intersection(windows):
        return False
    if math.prod(product.extents.values()) < LEAST_TERMS or product.phases.issuperset(product.kept):
        return False
    if _real_share(product) < LEAST_SHARE:
        return False
    has_many_indices = bool(one - other and other - one) and len(one ^ other) + len(product.summed) > 3
    return has_many_indices or (bool(windows) and len(product.extents) > 3)


def _leave_to_dot_instructions(plan: Plan, product: Product) -> bool:
    """Their strategy packs narrow integers itself, once the loops are whole."""
    one, other = (factor.strides.keys() & product.kept for factor in product.factors)
    name = product.update.name
    if not product.target.dtype.is_integer or not (one - other and other - one) or product.phases:
        return False
    return (not product.is_masked or plan.fill_border(name)) and has_dot_products(
        plan, plan.nest.paths[name][0]
    )


def _needs_much_scratch(plan: Plan, product: Product, result: Load) -> bool:
    """Whether the source keeps few of the results at a time, and all of them would dwarf its arrays."""
    arrays = plan.nest.program.arrays
    sizes = (math.prod(constant_value(extent) or 1 for extent in array.shape) for array in arrays.values())
    count = math.prod(product.extents[index] for index in product.kept)
    return bool(arrays[result.array].expanded) and count > MOST_GROWTH * max(sizes)


def _real_share(product: Product) -> float:
    """About what part of the box of terms the source computes, by a sample."""
    limits = [*product.edges, *(mask for factor in product.factors for mask in factor.masks)]
    draw = random.Random(0).randrange
    points: Iterable[dict[Expr, int]] = (
        {Var(index): draw(n) for index, n in product.extents.items()} for _ in range(SAMPLES)
    )
    values = (
        [f.constant + sum(n * point[v] for v, n in f.terms.items()) for f in limits] for point in points
    )
    return sum(min(each) >= 0 for each in values) / SAMPLES if limits else 1


def _tuned(plan: Plan, blocking: Blocking) -> Blocking:
    height = plan.choose("tile rows", blocking.height) if blocking.row else 1
    return replace(blocking, height=height, vectors=plan.choose("tile vectors", blocking.vectors))


def _map_to_machine(plan: Plan, blocking: Blocking, written: Written, unrolled: int) -> None:
    inside = 2 + bool(blocking.row)
    for name, count in (written.start, inside), (written.update, inside + unrolled):
        *loops, lanes = plan.nest.paths[name][-count:]
        plan.vectorize(lanes, blocking.lanes)
        for loop in loops:
            if plan.extent(plan.loop(loop)) != 1:
                plan.unroll(loop)
    for name in (*written.clears, *([written.search] if written.search else ())):
        plan.vectorize(plan.nest.paths[name][-1], blocking.lanes)
    for name in written.packs:
        _copy_in_vectors(
            plan, name, strides_of(plan.nest.program, plan.statement(name).values[0]), blocking.lanes
        )
    strides = strides_of(plan.nest.program, plan.statement(written.store).targets[-1])
    _copy_in_vectors(plan, written.store, strides, blocking.lanes)


def _copy_in_vectors(plan: Plan, name: str, strides: dict[str, int], lanes: int) -> None:
    """The buffer lies along the innermost loop, and the caller's array has these strides."""
    path = plan.nest.paths[name]
    own = [loop for loop in path if loop.statements == (name,)]
    if not own:
        return
    *others, inner = own
    extent = plan.extent(inner) or lanes
    if extent <= 4 and others and (plan.extent(others[-1]) or 0) >= lanes and plan.unroll(inner):
        plan.vectorize(others[-1], lanes)  # a few interleaved channels
        return
    width = min(lanes, 1 << extent.bit_length() - 1)
    step, (run, length) = strides.get(inner.name, 0), _run(plan, others, strides)
    group = columns_in_group(plan.statement(name).targets[0].dtype.itemsize)
    if step > 4 or 1 < step == length:
        if run and length > SHORT_RUN:
            halves = plan.split(run[-1], group)
            run = [halves.inner] if halves else []
        if length < min(group, step) or not run:
            return
        path = plan.nest.paths[name]
        run, inner = [plan.loop(loop) for loop in run], plan.loop(inner)
        below = path[min(map(path.index, run)) :]
        if plan.reorder(*(loop for loop in below if loop not in run), *run):
            for loop in run:
                plan.unroll(loop)
    if width > 1:
        plan.vectorize(inner, width)


def _run(plan: Plan, loops: list[Loop], strides: dict[str, int]) -> tuple[list[Loop], int]:
    """The loops that go through adjacent elements, outermost first, and how many those are."""
    found: list[Loop] = []
    length = 1
    while loop := next((x for x in loops if strides.get(x.name) == length and x not in found), None):
        extent = plan.extent(loop) or 1
        if found and length * extent > SHORT_RUN:
            break
        found, length = [loop, *found], length * extent
    return found, length
