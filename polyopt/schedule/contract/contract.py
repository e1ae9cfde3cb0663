"""The primitive: checks its arguments, and puts the new nest in the place of the old statements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from polyopt import limits
from polyopt.errors import IllegalTransform, ScheduleError
from polyopt.model import tree
from polyopt.model.analysis.constant_sizes import with_constant_sizes, without_passed_tests
from polyopt.model.polyhedra.affine import PARAM, size_names
from polyopt.model.program import Role
from polyopt.model.tree import LoopKind
from polyopt.schedule.arguments import Misuse, integer
from polyopt.schedule.contract.blocks import Blocking
from polyopt.schedule.contract.ends import ends_of
from polyopt.schedule.contract.nests import Writer, Written
from polyopt.schedule.contract.products import Product, product_of
from polyopt.schedule.data.staging import rebuilt, require_rewritable
from polyopt.schedule.names import find_statements, listed, unknown
from polyopt.schedule.nest import Nest


def contract(
    nest: Nest,
    statement: str,
    columns: Sequence[str],
    vectors: int = 1,
    rows: Mapping[str, int] | None = None,
    blocks: Mapping[str, int] | None = None,
    sums: Sequence[str] | None = None,
    unfold: Sequence[str] = (),
) -> tuple[Nest, Written]:
    """Run a sum of products, such as a convolution, as blocks of a matrix product. Its sizes must be fixed.

    A tile is `vectors` registers along the `columns`, which are indices of the result laid end to end, by
    some `rows` of one other index. Each of the `blocks` first copies what it needs of a factor, borders
    included, through the factor's subscripts. The taps of a window share that copy, unless they are listed
    in `unfold`. `sums` orders the summed indices. What starts and finishes each element moves into the store.

        for k, y, x:                           for y_block:
            s = b[k]                               for c, y, x:
            for c, r, q:                               P[c, 10 * y + x] = A[c, 4 * y_block + y - 1, x - 1]
                if inside:               ->        for k_tile:
                    s += A[...] * W[...]               for column_tile, c, r, q, k, vector, lane:
            B[k, y, x] = max(s, 0)                         T[k, n] += P[c, n + 10 * r + q] * W[...]
                                                       for k, y, x:
                                                           B[...] = max(b[...] + T[k, 10 * y + x], 0)

        contract("S1", ["y", "x"], 3, rows={"k": 8}, blocks={"y": 4})

    A term that the source skips becomes a product with zero. A tile in which that gives NaN is summed again.
    """
    nest = at_fixed_sizes(nest)
    *_, update = find_statements(nest, statement)
    require_rewritable(nest, [update])
    try:
        product = product_of(nest, update)
    except ScheduleError as error:
        raise ScheduleError(f"{update.name} is not a contraction: {error}") from None
    if nest.strict_fp and product.target.dtype.is_float:
        raise IllegalTransform(
            f"contract: {update.name} would be rounded differently, which strict_fp forbids"
        )
    blocking = _blocking(nest, product, columns, vectors, rows or {}, blocks or {}, unfold)
    order = product.summed if sums is None else _indices(sums, product.summed, "summed")
    if len(order) < len(product.summed):
        raise Misuse(f"sums must list all of {listed(product.summed)}")
    ends = ends_of(nest, product)
    if any(loop.kind is not LoopKind.SERIAL for each in ends.statements for loop in nest.paths[each.name]):
        raise ScheduleError(
            f"a loop round {update.name} is mapped to the machine already; take this step first"
        )
    writer = Writer(nest, blocking, order, ends)
    whole = tree.sequence([ends.before, writer.node(), ends.after])
    if len(whole.statements) > limits.MAX_STATEMENTS:
        raise ScheduleError(f"this would make more than the limit of {limits.MAX_STATEMENTS} statements")
    written = writer.written
    result = nest.with_program(rebuilt(nest, whole, writer.statements.values(), writer.arrays))
    copies = nest.copies.union(written.clears, written.packs)
    return replace(result, copies=copies, rare=nest.rare.union(written.repairs)), written


def at_fixed_sizes(nest: Nest) -> Nest:
    """The nest with numbers for the sizes that `specialize` has fixed."""
    program = nest.program
    values = (program.context.plain_get_val_if_fixed(PARAM, n) for n in range(program.context.dim(PARAM)))
    named = zip(size_names(program.context), values, strict=True)
    fixed = {name: value.to_python() for name, value in named if value.is_int()}
    if not fixed or program.has_control or nest.inner:
        return nest
    constant = without_passed_tests(with_constant_sizes(replace(program, order=nest.order), fixed))
    # A call finds the sizes in the shapes of its arguments, and tests them.
    seen = {name: array for name, array in program.arrays.items() if array.role is not Role.TEMPORARY}
    arrays = {**constant.arrays, **seen}
    return nest.with_program(
        replace(program, statements=constant.statements, order=constant.order, arrays=arrays)
    )


def _blocking(
    nest: Nest,
    product: Product,
    columns: Sequence[str],
    vectors: int,
    rows: Mapping[str, int],
    blocks: Mapping[str, int],
    unfold: Sequence[str],
) -> Blocking:
    if not isinstance(rows, Mapping) or not isinstance(blocks, Mapping) or len(rows) > 1:
        raise Misuse('rows gives a size to one index and blocks to any, as in {"k": 6}')
    free = [index for index in product.kept if index not in product.phases]
    columns = _indices(columns, free, "possible column")
    if not columns:
        raise Misuse("name at least 1 column", free)
    others = [index for index in free if index not in columns]
    row = next(iter(_indices([*rows], others, "possible row")), None)
    sizes = dict(product.extents)
    for index in _indices(
        [*blocks], [index for index in sizes if index not in product.taps], "possible block"
    ):
        sizes[index] = min(integer(blocks[index], f"the block of {index}", least=1), sizes[index])
    return Blocking(
        product,
        row,
        integer(rows[row], "the number of rows", least=1) if row else 1,
        columns,
        integer(vectors, "the number of vectors", least=1),
        nest.target.lanes(product.target.dtype.itemsize),
        sizes,
        _indices(unfold, product.summed, "summed"),
    )


def _indices(given: Sequence[str], valid: Sequence[str], kind: str) -> tuple[str, ...]:
    if not isinstance(given, list | tuple):
        raise Misuse(f"give a list of indices, such as {list(valid)}, not {given!r}", valid)
    for n, index in enumerate(given):
        if index not in valid:
            raise unknown(f"{index!r} is not a {kind} index", f"{kind} indices", valid, str(index))
        if index in given[:n]:
            raise Misuse(f"the index {index!r} is named twice")
    return tuple(given)
