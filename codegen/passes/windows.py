"""Picks columns that lie close together from a window of their row, as a resize does, without gathers.

    A[y, checked(x0[x])]      ->      window(A[y, first:], x0[x] - first), if every lane is in that window

The window starts at the first lane's column, and is moved to lie within the row. So its one test stands for
the tests of all those subscripts, and every row and channel shares the places that it finds.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import count, groupby

from polyopt.codegen import ir
from polyopt.codegen.backend import Backend
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import (
    ZERO,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    all_of,
    cast,
    const,
    loads,
    may_fault,
    op,
    replace_nodes,
    walk,
)
from polyopt.model.linear import constant_value, linear
from polyopt.model.program import Array, Role

LONGEST_RECORD = 4  # elements of a pixel; with more, a window holds too few
_SCALING = frozenset({"floordiv", "truncdiv", "shr"})


@dataclass(frozen=True)
class _Rows:
    """Rows of so many records, of which a window holds `room` and touches `reach`."""

    extent: Expr
    step: int
    room: int
    reach: int
    registers: int


@dataclass(frozen=True)
class _Column:
    """A gather that has `subscript` in `axis`. Within a record, it takes the element at `field`."""

    element: Load
    axis: int
    subscript: Checked
    field: int
    rows: _Rows


def gather_from_windows(function: ir.Function, backend: Backend) -> ir.Block:
    if not any(isinstance(node, Checked) and node.lanes > 1 for node in walk(*ir.expressions(function.body))):
        return function.body
    numbers = count()

    def in_block(block: ir.Block) -> ir.Block:
        result: ir.Block = ()
        for is_straight, group in groupby(block, lambda node: isinstance(node, ir.Assign)):
            if is_straight:
                result += _with_windows(tuple(group), function.arrays, backend, numbers)
            else:
                result += tuple(node if _has_mask(node) else ir.map_blocks(node, in_block) for node in group)
        return result

    return in_block(function.body)


def _has_mask(node: ir.Stmt) -> bool:
    return ir.is_masked(node) or (isinstance(node, ir.While) and node.lanes > 1)


def _with_windows(
    run: ir.Block, arrays: Mapping[str, Array], backend: Backend, numbers: Iterator[int]
) -> ir.Block:
    targets = [target for node in run if isinstance(node, ir.Assign) for target in node.targets]
    written = {target.array for target in targets if isinstance(target, Load)}
    values = [value for node in run if isinstance(node, ir.Assign) for value in node.values]
    groups: dict[_Rows, list[_Column]] = {}
    for node in ir.always_evaluated(values):
        column = _as_column(node, arrays[node.array], backend) if isinstance(node, Load) else None
        if column and all(_is_steady(each, written) for each in column.subscript.children):
            groups.setdefault(column.rows, []).append(column)
    if not groups:
        return run
    before: list[ir.Stmt] = []
    tests: list[Expr] = []
    picked: dict[Expr, Expr] = {}
    for rows, columns in groups.items():
        first = ir.Register(f"$window{next(numbers)}", INDEX)
        indices = list(dict.fromkeys(column.subscript.index for column in columns))
        lowest = _extreme("min", (ir.Shuffle((index,), (0,)) for index in indices))
        before.append(ir.Assign((first,), (op("max", op("min", lowest, rows.extent - rows.reach), ZERO),)))
        # As an unsigned number, a column before the window is huge.
        places = {index: Cast(index, DType.UINT64) - Cast(first, DType.UINT64) for index in indices}
        tests.append(op("ge", rows.extent, const(rows.reach)))
        for lanes in {index.lanes for index in indices}:
            farthest = _extreme("max", (x for x in places.values() if x.lanes == lanes))
            tests.append(op("eq", ir.LanesOn(op("ge", farthest, const(rows.room, DType.UINT64))), ZERO))
        for column in columns:
            offsets = cast(places[column.subscript.index], DType.INT32) * rows.step + column.field
            picked[column.element] = ir.Window(_start(column, first), offsets, rows.registers)
    # The rows are tested here too, so that no branch keeps their windows from being shared.
    starts = [window.children[0] for window in picked.values()]
    steady = (index for start in starts for index in walk(*start.children) if isinstance(index, Checked))
    plain = {
        index: ir.Opaque(index.index, INDEX)
        for index in steady
        if all(_is_steady(x, written) for x in index.children)
    }
    tests += [all_of(op("ge", index.index, ZERO), op("lt", index.index, index.extent)) for index in plain]
    picked = {element: replace_nodes(window, plain) for element, window in picked.items()}
    quick = tuple(
        replace(node, values=tuple(replace_nodes(value, picked) for value in node.values))
        for node in run
        if isinstance(node, ir.Assign)
    )
    return *before, ir.If(all_of(*tests), quick, run, hint=ir.Hint.USUAL)


def _extreme(name: str, values: Iterable[Expr]) -> Expr:
    return reduce(partial(op, name), values)


def _is_steady(index: Expr, written: set[str]) -> bool:
    """Whether it can be evaluated before the statements."""
    has_registers = any(isinstance(node, ir.Register) for node in walk(index))
    return not (has_registers or may_fault(index)) and written.isdisjoint(e.array for e in loads(index))


def _start(column: _Column, first: Expr) -> Load:
    """The first element of the window's first record."""
    indices, axis = column.element.indices, column.axis
    moved = replace_nodes(indices[axis], {column.subscript: first})
    rest = (ZERO,) if column.rows.step > 1 else indices[axis + 1 :]
    return column.element.with_children((*indices[:axis], moved, *rest))


def _as_column(element: Load, array: Array, backend: Backend) -> _Column | None:
    size = element.dtype.itemsize
    if element.lanes * max(size, 4) != backend.vector_bytes or not (element.dtype.is_integer or size >= 4):
        return None
    match [axis for axis, index in enumerate(element.indices) if index.lanes > 1]:
        case [axis] if any(not isinstance(index, Const) for index in element.indices[:axis]):
            moving = [
                (atom, factor)
                for atom, factor in linear(element.indices[axis]).terms.items()
                if atom.lanes > 1
            ]
        case _:
            return None  # a table that data picks from, or lanes in several rows
    match moving:
        case [(Checked() as subscript, 1)] if subscript.extent.lanes == 1 and _is_of_column(subscript.index):
            step = _record_length(array, axis)
        case _:
            return None
    field = constant_value(element.indices[-1]) if step > 1 else 0
    if not step or field is None:
        return None
    # Enough for a row that shrinks to half its length.
    registers = min(
        max(1 << (-(-2 * step * size // max(size, 4)) - 1).bit_length(), 2), backend.window_registers
    )
    elements = registers * backend.vector_bytes // size
    return _Column(
        element,
        axis,
        subscript,
        field,
        _Rows(subscript.extent, step, elements // step, -(-elements // step), registers),
    )


def _is_of_column(index: Expr) -> bool:
    """Whether it is the same in every row, and so is likely to rise steadily. Pixels are not."""
    tables = [element for element in loads(index) if element.lanes > 1]
    return all(sum(not isinstance(each, Const) for each in table.indices) == 1 for table in tables) and (
        bool(tables) or any(isinstance(node, Op) and node.name in _SCALING for node in walk(index))
    )


def _record_length(array: Array, axis: int) -> int:
    """How many elements lie side by side for each value of the axis, or 0 if they have gaps or are many."""
    if axis == array.contiguous_axis:
        return 1
    if axis != array.rank - 2 or array.contiguous_axis != array.rank - 1:
        return 0
    length = constant_value(array.shape[-1]) or 0
    is_dense = array.role is Role.TEMPORARY or array.known_strides[axis] == length
    return length if is_dense and length <= LONGEST_RECORD else 0
